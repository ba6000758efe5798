"""Writes the thresholds of an ordinal family: flexible, equidistant or by group, and `cs()` effects."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from mixlang.common.errors import MixlangError
from mixlang.compiler.limits import MAX_CATEGORIES
from mixlang.data.levels import drop_unused_levels, find_level_indices
from mixlang.formulas.default_priors import ResponseScale, format_slope_priors
from mixlang.formulas.families import FormulaFamily
from mixlang.formulas.model_matrix import build_coded_terms, materialize_column
from mixlang.formulas.name_allocator import NameAllocator, format_name
from mixlang.formulas.priors import PriorMatcher, PriorSelector, add_prior_bounds, get_constant_value
from mixlang.formulas.term_algebra import FormulaTerm, RightSide, TermList, parse_right_side
from mixlang.formulas.variables import VariableRegistry, unwrap_factor_call
from mixlang.syntax import ast
from mixlang.syntax.identifiers import format_brms_label, quote_string
from mixlang.syntax.parser import parse_expression
from mixlang.syntax.printer import format_expression

_CUMULATIVE_NAMES = {"logit": "OrderedLogistic", "probit": "OrderedProbit"}

type NamedPriors = list[tuple[str, str]]


def _is_specific_call(expr: ast.Expr) -> bool:
    return isinstance(expr, ast.Call) and expr.function.id in ("cs", "cse")


def split_specific_terms(right: RightSide, family: FormulaFamily) -> tuple[RightSide, TermList | None]:
    """Return `right` without its `cs()` terms, and the terms inside them."""
    calls = [expr for expr in right.iter_expressions() if _is_specific_call(expr)]
    if not calls:
        return right, None
    if not family.has_specific_effects:
        message = f"`cs()` is not supported for the family `{family.name}`."
        raise MixlangError(message, calls[0].span, 'use the family "sratio", "cratio" or "acat"')
    remaining = tuple(term for term in right.population.terms if not (len(term) == 1 and term[0] in calls))
    right = replace(right, population=replace(right.population, terms=remaining))
    for expr in filter(_is_specific_call, right.iter_expressions()):
        message = "`cs()` is not supported in a group term or an interaction."
        raise MixlangError(message, expr.span, "write it as a population term, such as `cs(a * b)`")
    terms: list[FormulaTerm] = []
    for call in calls:
        assert isinstance(call, ast.Call)
        inner = len(call.args) == 1 and parse_right_side(call.args[0], (), reserves_intercept=False)
        if call.keywords or not inner or inner.groups or inner.offsets or not inner.population.terms:
            raise MixlangError("`cs()` takes population terms.", call.span, "write `cs(x)` or `cs(x + z)`")
        if set(map(frozenset, inner.population.terms)) & set(map(frozenset, remaining)):
            message = f"A term of `{format_expression(call)}` also has a common effect, which it includes."
            raise MixlangError(message, call.span, "keep one of the two")
        terms += inner.population.terms
    return right, TermList(True, tuple(sorted(dict.fromkeys(terms), key=len)), calls[0].span)


@dataclass(frozen=True)
class _ThresholdGroup:
    """The rows that share a set of thresholds."""

    level: str | None
    condition: str  # empty for all rows
    step_count: int


class ThresholdWriter:
    """Writes the arguments of an ordinal distribution that depend on its thresholds, and their priors."""

    def __init__(
        self, family: FormulaFamily, variables: VariableRegistry, names: NameAllocator, priors: PriorMatcher
    ) -> None:
        self._family, self._variables, self._names, self._priors = family, variables, names, priors
        self._groups: list[_ThresholdGroup] = []
        self._thresholds, self._step_count = "", 0

    def read_steps(self, response: ast.Expr, levels: Sequence[str], addition: Mapping[str, ast.Expr]) -> None:
        """Count the thresholds of `response`, whose scale is `levels`, under the `thres()` `addition`."""
        variables, offset = self._variables, self._family.unranked_category_count
        labels = variables.evaluate_categorical(response)
        if not variables.is_factor(response) and (offset or "x" in addition):
            levels = self._declare_integer_scale(response, addition.get("x"))
        steps = find_level_indices(labels.levels, levels)[labels.codes] - offset
        if "x" in addition:
            counts = variables.evaluate_numeric(addition["x"])
            if (counts < steps).any() or (counts % 1).any() or counts.max() != len(levels) - 1 - offset:
                message = (
                    f"`{format_expression(addition['x'])}` is not the number of thresholds of this response."
                )
                raise MixlangError(message, addition["x"].span, "give the number of categories minus 1")
            steps = counts.astype(np.int64)
        if "gr" not in addition:
            self._groups = [_ThresholdGroup(None, "", len(levels) - 1 - offset)]
        else:
            groups = drop_unused_levels(variables.evaluate_categorical(addition["gr"]))
            name, is_factor = variables.ensure_grouping_column(addition["gr"]), variables.is_factor
            format_level = quote_string if is_factor(unwrap_factor_call(addition["gr"])) else str
            for code, level in enumerate(groups.levels):
                condition = f"({format_name(name)}[i] == {format_level(level)})"
                self._groups.append(_ThresholdGroup(level, condition, int(steps[groups.codes == code].max())))
        self._step_count = len(levels) - 1 - offset
        for group in (group for group in self._groups if group.step_count < 1):
            location = f' in the group "{group.level}"' if group.level else ""
            message = f"`{format_expression(response)}` has only its lowest category{location}."
            raise MixlangError(message, response.span, "give the number of thresholds, as in `thres(3)`")

    def _declare_integer_scale(self, response: ast.Expr, count: ast.Expr | None) -> list[str]:
        """Declare the levels of a numeric `response` as brms counts them: from 1, or 0 with a hurdle."""
        values, first = self._variables.evaluate_numeric(response), 1 - self._family.unranked_category_count
        last = max(values.max(), 0 if count is None else self._variables.evaluate_numeric(count).max() + 1)
        if (values % 1).any() or values.min() < first or last > MAX_CATEGORIES:
            message = (
                f"`{format_expression(response)}` must be whole numbers from {first} to {MAX_CATEGORIES}."
            )
            raise MixlangError(message, response.span, "recode it, or make it an ordered categorical")
        levels = [str(level) for level in range(first, int(last) + 1)]
        name = self._variables.ensure_column(response)
        self._variables.declare_factor(name, levels=", ".join(map(quote_string, levels)))
        return levels

    def write_priors(self, name: str, distribution: str, has_slopes: bool) -> NamedPriors:
        """Return the priors of the thresholds `name`. As in brms, those by group are not centred."""
        is_equidistant, is_grouped = self._family.threshold == "equidistant", bool(self._groups[0].condition)
        if not is_equidistant and not is_grouped:
            return self._write_flexible_priors(name, distribution, has_slopes)
        priors, columns = [], []
        for group in self._groups:
            suffix = f"_{format_brms_label(group.level)}" if group.level else ""
            first = self._allocate_name(name + suffix) if is_grouped else name
            prior = distribution
            if is_grouped:
                prior = self._priors.assign_prior(PriorSelector("Intercept", group=group.level), distribution)
            if is_equidistant:
                delta = self._allocate_name(f"delta{suffix}")
                target = f"centered({first})" if has_slopes and not is_grouped else first
                priors += [(target, prior), (delta, self._find_spacing_prior(group))]
                entries = [first, *(f"{first} + {k} * {delta}" for k in range(1, self._step_count))]
            else:
                priors.append(
                    (f"ordered({first}[.])" if self._family.is_cumulative else f"{first}[.]", prior)
                )
                # A threshold that a group lacks is not used, but must keep the order.
                entries = [f"{first}[{k + 1}]" for k in range(group.step_count)]
                entries += [f"{entries[-1]} + {k + 1}" for k in range(self._step_count - group.step_count)]
            columns.append([f"{group.condition} * ({entry})" for entry in entries] if is_grouped else entries)
        self._thresholds = f"[{', '.join(map(' + '.join, zip(*columns, strict=True)))}]"
        return priors

    def _write_flexible_priors(self, name: str, distribution: str, has_slopes: bool) -> NamedPriors:
        """Return the prior of the vector `name`, or of scalars if a threshold has a prior of its own."""
        selectors = [PriorSelector("Intercept", coef=str(k + 1)) for k in range(self._step_count)]
        chosen = [self._priors.find_prior(selector) or distribution for selector in selectors]
        template = "centered({})" if has_slopes else "{}"
        if set(chosen) == {distribution}:
            self._thresholds = name
            return [(template.format(f"{name}[.]"), distribution)]
        names = [self._allocate_name(f"{name}_{selector.coef}") for selector in selectors]
        self._thresholds, targets = f"[{', '.join(names)}]", list(map(template.format, names))
        texts = list(map(self._priors.record_prior, selectors, chosen, strict=True))
        if self._family.is_cumulative and len(names) > 1:
            return [(f"ordered({', '.join(targets)})", f"[{', '.join(texts)}]")]
        return list(zip(targets, texts, strict=True))

    def _allocate_name(self, name: str) -> str:
        return format_name(*self._names.allocate_parameter_name(self._names.allocate_column_name(name)))

    def _find_spacing_prior(self, group: _ThresholdGroup) -> str:
        prior = self._priors.assign_prior(PriorSelector("delta", group=group.level), "flat()")
        if get_constant_value(parse_expression(prior)) is not None:
            message = "`constant` is not supported for the class `delta`."
            raise MixlangError(message, fix="expand the formula and edit its equations")
        return add_prior_bounds(prior, "0" * self._family.is_cumulative, "")

    def write_specific_effects(self, terms: TermList | None) -> tuple[str, NamedPriors]:
        """Return the argument `cs=` for `terms`, and the priors of its coefficients."""
        if terms is None:
            return "", []
        if self._groups[0].condition:
            message = "`cs()` cannot be combined with thresholds by group."
            raise MixlangError(message, terms.span, "remove `cs()` or `thres(gr=)`")
        effects = build_coded_terms(terms, self._variables, NameAllocator(()), "", ())[1:]
        columns = [column for effect in effects for column in effect.columns]
        row_count = len(self._variables.table)
        defaults = format_slope_priors(effects, row_count, ResponseScale(), 0.0, is_centered=True)
        labels = [(column.label, column.r_label) for column in columns]
        chosen = self._priors.find_for_coefficients(PriorSelector("b"), labels)
        names = [
            self._allocate_name("bcs_" + format_brms_label(label).replace(":", "_")) for _, label in labels
        ]
        factors = [
            " * ".join(
                f"{format_name(part)}[i]" for part in materialize_column(column, self._variables).parts
            )
            for column in columns
        ]
        entries = (
            " + ".join(f"{name}[{step + 1}] * {factor}" for name, factor in zip(names, factors, strict=True))
            for step in range(self._step_count)
        )
        priors = [
            (f"{name}[.]", self._priors.record_prior(PriorSelector("b"), text or default, column))
            for name, column, text, default in zip(names, columns, chosen, defaults, strict=True)
        ]
        return f", cs=[{', '.join(entries)}]", priors

    def format_arguments(self) -> dict[str, str]:
        """Return the values of the ordinal placeholders in the family's template."""
        link, options = self._family.link, ""
        if self._groups[0].condition:  # this is 0, which is an error, for an unknown group in new data
            options = ", steps=" + " + ".join(f"{g.step_count} * {g.condition}" for g in self._groups)
        has_own_name = self._family.name == "cumulative" and link in _CUMULATIVE_NAMES and not options
        if not has_own_name and link != "logit":
            options += f", link={quote_string(link)}"
        cumulative = _CUMULATIVE_NAMES[link] if has_own_name else "Cumulative"
        return {"cumulative": cumulative, "thresholds": self._thresholds, "options": options}
