"""Evaluates hypotheses about the parameters, such as `Intercept + A1 > 150`, on the posterior draws."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Unpack

import numpy as np
import pandas as pd

from mixlang.common.arrays import Floats
from mixlang.common.errors import MixlangError
from mixlang.common.messages import format_name_list, format_source_span, suggest_names
from mixlang.data.table import format_label
from mixlang.functions.registry import FUNCTION_ALIASES, FUNCTION_ARITY, FUNCTIONS
from mixlang.inference.posterior import Posterior
from mixlang.ir.evaluate import Draws, evaluate_expression
from mixlang.ir.expressions import Apply, AxisData, Const, Data, Expr
from mixlang.ir.model import CheckedModel
from mixlang.results.estimates.effects import EffectScope, get_effects_by_group
from mixlang.results.estimates.getters import ExprGetter, combine_operands
from mixlang.results.estimates.name_lookup import build_level_getters, build_scalar_getters
from mixlang.results.estimates.savage_dickey import MAX_WINDOWS, SavageDickey
from mixlang.results.summary_table import SummaryOptions, summarize_draws
from mixlang.results.variables import count_draws, get_level_labels
from mixlang.syntax import ast
from mixlang.syntax.parser import parse_expression

RELATIONS = ("==", "<", ">", "<=", ">=")
_SYNTAX_FIX = 'write a comparison such as "Intercept + A1 = 0" or "A1 > 0"'
WINDOWS_PER_HYPOTHESIS = 150  # of umbrella sampling, shared among the levels of a group
_QUOTED_OR_EQUALS = re.compile(r"""("[^"]*"|'[^']*'|`[^`]*`)|(?<![<>=!])=(?!=)""")


@dataclass(frozen=True)
class Hypothesis:
    """A parsed hypothesis, with the meaning of each name that it may use."""

    comparison: ast.Binary
    getters: Mapping[str, ExprGetter]
    constant_effects: frozenset[str] = frozenset()  # population effects that have no deviation in this group

    def compute_difference(self, draws: Draws) -> Floats:
        """Return the left side minus the right side in `draws`, as draws by one or more columns."""
        getters: list[ExprGetter] = []

        def add_placeholder(getter: ExprGetter) -> Expr:
            getters.append(getter)
            return Data(str(len(getters) - 1))

        expr = self._translate_difference(add_placeholder)
        axis_data = AxisData(1, {str(index): getter(draws) for index, getter in enumerate(getters)})
        with np.errstate(all="ignore"):
            values = evaluate_expression(expr, axis_data, {})
        return values.reshape(values.shape[-2:])

    def get_scalar_expr(self, column: int) -> Expr:
        """Return the expression of the parameters that gives `column` of `difference`."""
        return self._translate_difference(lambda getter: getter.get_scalar_expr(column))

    def _translate_difference(self, translate_name: Callable[[ExprGetter], Expr]) -> Expr:
        def translate_call(function: str, *args: ast.Expr) -> Expr:
            return Apply(function, tuple(map(translate_node, args)))

        def translate_node(node: ast.Expr) -> Expr:
            match node:
                case ast.Number(number):
                    return Const(number)
                case ast.Name(("pi",)) if "pi" not in self.getters:
                    return Const(np.pi)
                case ast.Name() | ast.Index():
                    return translate_name(self.getters[self._resolve_name(node)])
                case ast.Unary(op, operand):
                    return translate_call("neg" if op == "-" else op, operand)
                case ast.Binary(op, left, right):
                    return translate_call(op, left, right)
                case ast.Sum(terms, signs):
                    pairs = zip(terms, signs, strict=True)
                    return combine_operands(
                        "+", *(translate_node(t) if s == "+" else translate_call("neg", t) for t, s in pairs)
                    )
                case ast.Call(function, args, ()):
                    name = FUNCTION_ALIASES.get(function.id, function.id)
                    if FUNCTION_ARITY.get(name) == len(args):
                        return translate_call(name, *args)
            fix = f"use arithmetic and {', '.join(FUNCTION_ARITY)}"
            raise MixlangError(f"A hypothesis cannot hold `{format_source_span(node.span)}`.", node.span, fix)

        return translate_call("-", self.comparison.left, self.comparison.right)

    def _resolve_name(self, node: ast.Name | ast.Index) -> str:
        spellings = _list_spellings(node)
        if spellings[0] in self.constant_effects:
            message = f"`{spellings[0]}` does not vary in this group, so it has no deviations."
            raise MixlangError(message, node.span, 'write scope="coef", or leave it out')
        if matching_name := next((spelling for spelling in spellings if spelling in self.getters), None):
            return matching_name
        normalized_names = list(map(_normalize_name_order, spellings))
        if matching_name := next(
            (name for name in self.getters if _normalize_name_order(name) in normalized_names), None
        ):
            return matching_name
        stem = node.name.id if isinstance(node, ast.Index) else node.id
        if elements := [name for name in self.getters if name.startswith(f"{stem}[")]:
            problem = "has no such element" if isinstance(node, ast.Index) else "is a vector"
            raise MixlangError(
                f"`{stem}` {problem}.", node.span, f"write one of {format_name_list(elements)}"
            )
        message = f"The fit has no parameter `{spellings[0]}`."
        raise MixlangError(message, node.span, suggest_names(spellings[0], self.getters))


def evaluate_hypotheses(
    model: CheckedModel,
    posterior: Posterior,
    hypotheses: str | Iterable[str] | Mapping[str, str],
    group: str | None,
    scope: EffectScope | None,
    **options: Unpack[SummaryOptions],
) -> pd.DataFrame:
    """Return the summary and evidence of each of `hypotheses` under `posterior`.

    With `group` or `scope`, each hypothesis is evaluated for every level of that grouping factor of
    `model`.
    """
    labels, texts = normalize_hypotheses(hypotheses)
    parsed_hypotheses, differences, index = _evaluate_differences(
        model,
        posterior.draws,
        pd.Index(labels, name="hypothesis"),
        list(map(parse_hypothesis, texts)),
        group,
        scope,
    )
    table = summarize_draws(np.hstack(differences), index, **options)
    if options.get("summary", True):
        estimator = SavageDickey(model, posterior)
        evidence = [
            _compute_evidence(*pair, estimator) for pair in zip(parsed_hypotheses, differences, strict=True)
        ]
        table["Evid.Ratio"], table["Post.Prob"], mcse, is_bound = np.hstack(evidence)
        if any(hypothesis.comparison.op == "==" for hypothesis in parsed_hypotheses):
            table["Evid.Error"], table["Evid.Bound"] = mcse, is_bound > 0
    return table


def derive_quantities(
    model: CheckedModel,
    draws: Draws,
    expressions: str | Iterable[str] | Mapping[str, str],
    group: str | None,
    scope: EffectScope | None,
) -> tuple[Floats, pd.Index]:
    """Return the values of `expressions` in `draws`, and their labels. Names are those of a hypothesis."""
    labels, texts = normalize_hypotheses(expressions, "An expression", 'write derive("exp(b)")')
    nodes = (parse_expression(text, name="expression") for text in texts)
    comparisons = [ast.Binary(">", node, ast.Number(0), span=node.span) for node in nodes]
    _, values, index = _evaluate_differences(
        model, draws, pd.Index(labels, name="quantity"), comparisons, group, scope
    )
    return np.hstack(values), index


def _evaluate_differences(
    model: CheckedModel,
    draws: Draws,
    labels: pd.Index,
    comparisons: list[ast.Binary],
    group: str | None,
    scope: EffectScope | None,
) -> tuple[list[Hypothesis], list[Floats], pd.Index]:
    """Return the hypothesis and the left minus right side of each of `comparisons`, and the column labels."""
    getters, constant_effects, levels = build_scalar_getters(model, draws), frozenset[str](), None
    if group is not None or scope is not None:
        group, scope = _resolve_group_and_scope(model, group, scope)
        terms = build_level_getters(model, group, scope)
        getters, levels = (
            getters | terms,
            get_level_labels(model, get_effects_by_group(model)[group][0].parameter),
        )
        if scope == "ranef":
            constant_effects = frozenset(effect.label for effect in model.population_effects).difference(
                terms
            )
    parsed_hypotheses = [Hypothesis(node, getters, constant_effects) for node in comparisons]
    shape = (count_draws(draws), len(levels) if levels else 1)
    differences = [
        validate_difference(hypothesis, np.broadcast_to(hypothesis.compute_difference(draws), shape))
        for hypothesis in parsed_hypotheses
    ]
    if levels:
        labels = pd.MultiIndex.from_product([list(labels), levels], names=[labels.name, "level"])
    return parsed_hypotheses, differences, labels


def normalize_hypotheses(
    hypotheses: object, kind: str = "A hypothesis", fix: str = _SYNTAX_FIX
) -> tuple[list[str], list[str]]:
    """Return the labels and texts of `hypotheses`: a string, an iterable of them, or a mapping."""
    entries = hypotheses.values() if isinstance(hypotheses, Mapping) else hypotheses
    texts = list(entries) if isinstance(entries, Iterable) and not isinstance(entries, str) else [entries]
    if not texts or not all(isinstance(text, str) for text in texts):
        raise MixlangError(f"{kind} is text, not {hypotheses!r}.", fix=fix)
    labels = hypotheses if isinstance(hypotheses, Mapping) else texts
    return [str(label).strip() for label in labels], list(map(str, texts))


def _resolve_group_and_scope(
    model: CheckedModel, group: str | None, scope: EffectScope | None
) -> tuple[str, EffectScope]:
    groups = list(get_effects_by_group(model))
    if scope not in (None, "coef", "ranef"):
        raise MixlangError(f"There is no scope {scope!r}.", fix='write scope="coef" or scope="ranef"')
    if not groups:
        raise MixlangError("The model has no group effects.", fix="leave out group= and scope=")
    if group is None and len(groups) > 1:
        raise MixlangError(
            "A scope needs a grouping factor.", fix=f"give group= one of {format_name_list(groups)}"
        )
    if group is not None and group not in groups:
        raise MixlangError(f"There is no grouping factor `{group}`.", fix=suggest_names(str(group), groups))
    return group or groups[0], scope or "coef"


def parse_hypothesis(text: str) -> ast.Binary:
    """Parse `text` as one comparison, in which `=` means `==`."""
    node = parse_expression(_QUOTED_OR_EQUALS.sub(lambda match: match[1] or "==", text), name="hypothesis")
    if not (isinstance(node, ast.Binary) and node.op in RELATIONS):
        raise MixlangError(
            "A hypothesis compares two sides with one `=`, `<` or `>`.", node.span, _SYNTAX_FIX
        )
    return node


def _list_spellings(node: ast.Name | ast.Index) -> list[str]:
    """Return the candidate names for `node`. Source text precedes numeric form, so `007` is not `7`."""
    if isinstance(node, ast.Name):
        return [node.id]
    source_labels = [
        index.value if isinstance(index, ast.Text) else index.id if isinstance(index, ast.Name) else
        index.span.text if index.span else ""
        for index in node.indices
    ]  # fmt: skip
    numeric_labels = [
        format_label(i.value) if isinstance(i, ast.Number) else t
        for i, t in zip(node.indices, source_labels, strict=True)
    ]
    return [
        f"{node.name.id}[{separator.join(parts)}]"
        for parts in (source_labels, numeric_labels)
        for separator in ",:"
    ]


def _normalize_name_order(name: str) -> tuple[list[str], str]:
    """Return a key for `name` that is equal for `A1:G1` and `G1:A1`."""
    stem, _, index = name.partition("[")
    return sorted(stem.split(":")), index


def validate_difference(hypothesis: Hypothesis, difference: Floats) -> Floats:
    """Return `difference`, and raise at the span of `hypothesis` if it is NaN in any draw."""
    if undefined_count := int(np.isnan(difference).any(axis=1).sum()):
        raise MixlangError(
            f"This is undefined in {undefined_count:,} of {len(difference):,} draws.",
            hypothesis.comparison.span,
            "keep the argument of each log, root and power within its domain",
        )
    return difference


def _compute_evidence(hypothesis: Hypothesis, difference: Floats, estimator: SavageDickey) -> Floats:
    """Return the odds, probability, error and bound flag of each column of `difference`."""
    column_count = difference.shape[1]
    with np.errstate(divide="ignore"):
        if hypothesis.comparison.op == "==":
            max_windows = min(MAX_WINDOWS, WINDOWS_PER_HYPOTHESIS // column_count)
            exprs = list(map(hypothesis.get_scalar_expr, range(column_count)))
            factors = {x: estimator.compute_bayes_factor(x, max_windows) for x in dict.fromkeys(exprs)}
            ratio, mcse, is_bound = np.array([factors[expr] for expr in exprs]).T
            return np.array([ratio, 1 / (1 + 1 / ratio), mcse, is_bound])
        probability = FUNCTIONS[hypothesis.comparison.op].numpy(difference, 0).mean(axis=0)
        odds = probability / (1 - probability)
        return np.array([odds, probability, np.full(column_count, np.nan), np.zeros(column_count)])
