"""Writes the default priors of formulas for the parameters of equations that have none."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache

import numpy as np

from mixlang.common.arrays import Floats, Ints
from mixlang.common.errors import MixlangError
from mixlang.common.messages import format_list
from mixlang.compiler.implicit_priors import check_with_implicit_priors
from mixlang.data.table import Table
from mixlang.distributions.spec import bind_arguments
from mixlang.formulas.default_priors import (
    ResponseScale,
    compute_response_scale,
    format_intercept_prior,
    format_slope_priors,
)
from mixlang.formulas.families import FORMULA_FAMILIES, AuxiliaryParameter
from mixlang.formulas.model_matrix import CodedTerm, DesignColumn
from mixlang.functions.registry import LINK_NAMES
from mixlang.ir.distributions import DistributionCall
from mixlang.ir.expressions import Apply, AxisData, Const, Data, Expr, Linear, Ref, Term, is_scalar
from mixlang.ir.model import CheckedModel, Likelihood
from mixlang.syntax import ast
from mixlang.syntax.parser import parse_expression
from mixlang.syntax.printer import format_expression, format_number

_MEAN_ARGUMENT = AuxiliaryParameter("mu", "", "", "")
_DEFAULT_SCALE = ResponseScale()


@dataclass(frozen=True)
class _Default:
    """The prior of one parameter, or of its square root if `is_variance`."""

    distribution: str
    is_centered: bool = False
    is_variance: bool = False


@dataclass(frozen=True, eq=False)
class _StoredColumn(DesignColumn):
    values: Floats = field(default_factory=lambda: np.ones(0))

    def compute_values(self, rows: slice) -> Floats:
        """Return the values on `rows`."""
        return self.values[rows]


def write_default_priors(program: ast.Program, table: Table) -> list[str]:
    """Return the statements that give each parameter of `program` without a prior its default on `table`.

    Raise if one has no counterpart in a formula, such as a parameter of a non-linear predictor.
    """
    model = check_with_implicit_priors(program, table)
    placeholders = [
        statement
        for statement in model.program.statements
        if isinstance(statement, ast.Tilde) and statement.span and statement.span.source != program.source
    ]
    defaults = _DefaultCollector(model).collect_defaults() if placeholders else {}
    lines, unmatched_names = [], []
    for statement in placeholders:
        target = format_expression(statement.left[0])
        names = [name for prior in model.priors if prior.span == statement.span for name in prior.names]
        if names and all(name in defaults for name in names):
            lines += _format_prior(target, defaults[names[0]])
        else:
            unmatched_names.append(target)
    if unmatched_names:
        listing = format_list(unmatched_names, max_items=len(unmatched_names))
        message = f"There is no default prior for {listing}: formulas have no such parameter."
        raise MixlangError(message, fix="write those priors, and the others then get their defaults")
    return lines


def _format_prior(target: str, default: _Default) -> list[str]:
    if default.is_variance:
        sd = format_expression(ast.Name((f"sd_{target}".replace("`", ""),)))
        return [f"{target} = {sd}^2", f"{sd} ~ {default.distribution} T[0, ]"]
    return [f"{f'centered({target})' if default.is_centered else target} ~ {default.distribution}"]


@cache
def _index_formula_arguments() -> Mapping[tuple[str, str], AuxiliaryParameter]:
    """Map each distribution and argument to the parameter that formulas write there."""
    parameters: dict[tuple[str, str], AuxiliaryParameter] = {}
    for family in FORMULA_FAMILIES.values():
        candidates = {each.name: each for each in (_MEAN_ARGUMENT, *family.auxiliaries)}
        with suppress(MixlangError):  # wrappers and ordinal templates are no plain calls
            call = parse_expression(re.sub("[{}]", "", family.distribution_template))
            assert isinstance(call, ast.Call)
            keywords = {name.id: value for name, value in call.keywords}
            spec, bound = bind_arguments(call.function.id, call.args, keywords, None, is_zero=lambda _: False)
            for each in bound:
                if parameter := candidates.get(format_expression(each.value)):
                    parameters.setdefault((spec.name, each.argument.name), parameter)
    return parameters


class _DefaultCollector:
    """Finds the role of each parameter of `model`, and the prior that a formula gives to that role."""

    def __init__(self, model: CheckedModel) -> None:
        self._model, self._row_count = model, model.design.rows.size
        self._groups = {effect.parameter: effect for effect in model.group_effects}
        self._priors = {name: prior for prior in model.priors for name in prior.names}
        self._defaults = {
            name: _Default("LKJCorr(1)")
            for name, each in model.parameters.items()
            if each.kind == "correlation"
        }

    def collect_defaults(self) -> Mapping[str, _Default]:
        """Return the default prior of each parameter that has one."""
        for likelihood in self._model.likelihoods:
            for node in likelihood.distribution.walk_nodes():
                if isinstance(node.zero_probability, Ref):
                    self._defaults[node.zero_probability.name] = _Default("Beta(1, 1)")
            calls = likelihood.distribution.marginals or likelihood.distribution.family_calls
            for call, outcome in zip(calls, likelihood.outcomes, strict=False):
                if len(calls) == len(likelihood.outcomes):  # a mixture's defaults also order its components
                    self._add_call(call, likelihood, outcome)
        return self._defaults

    def _add_call(self, call: DistributionCall, likelihood: Likelihood, outcome: str) -> None:
        response = None if likelihood.categories else self._model.design.rows.values[outcome]
        if response is not None and call.trials is not None:
            response = None
        residual_link = "log" if call.spec.log_location_scale else "identity"
        residual_scale = format_number(compute_response_scale(response, residual_link).scale)
        minimum = format_number(0 if response is None else float(response.min()))
        thresholds = call.args.get("theta")
        for name, expr in call.args.items():
            if isinstance(expr, tuple):
                continue
            parameter = _index_formula_arguments().get((call.spec.name, name))
            if parameter is None and call.spec.location and name == call.spec.scale:
                parameter = FORMULA_FAMILIES["gaussian"].auxiliaries[0]
            expr, log_exposure = self._split_exposure(expr)
            link, predictor = _split_link(expr)
            if parameter is _MEAN_ARGUMENT or (parameter is None and name in ("mu", "eta")):
                link = residual_link if link == "identity" else link
                has_bounded_mean = name != "mu" and not thresholds and predictor is expr
                if not has_bounded_mean:
                    self._add_predictor(
                        predictor, compute_response_scale(response, link), None, thresholds, log_exposure
                    )
            elif parameter and predictor is expr:
                bounds = f" T[{parameter.lower}, ]" if parameter.lower not in ("", "0") else ""
                self._add_scale(expr, parameter.prior.format(scale=residual_scale, minimum=minimum) + bounds)
            elif parameter and link == parameter.link:
                intercept_prior = parameter.intercept_prior.format(scale=format_number(_DEFAULT_SCALE.scale))
                self._add_predictor(predictor, _DEFAULT_SCALE, intercept_prior, None, log_exposure)

    def _split_exposure(self, expr: Expr) -> tuple[Expr, float]:
        """Return `exp(eta)` and the mean of log(n) for `n[i] * exp(eta)`, and otherwise `expr` and 0."""
        match expr:
            case Apply("*", (Data(key), Apply("exp") as rate) | (Apply("exp") as rate, Data(key))):
                if ((exposure := self._model.design.rows.values[key]) > 0).all():
                    return rate, float(np.log(exposure).mean())
        return expr, 0.0

    def _add_scale(self, expr: Expr | None, distribution: str, *, is_multiplier: bool = False) -> None:
        match expr:
            case Ref(name, None) | Linear((Term(Ref(name, None), Const(1.0), None),), Const(0.0)):
                self._defaults.setdefault(name, _Default(distribution + " T[0, ]" * is_multiplier))
            case Apply("sqrt", (Ref(name, None),)) | Apply("^", (Ref(name, None), Const(0.5))):
                self._defaults.setdefault(name, _Default(distribution, is_variance=True))
            case Apply("sqrt", (Apply("^", (sd, Const(2.0))),)) | Apply(
                "^", (Apply("^", (sd, Const(2.0))), Const(0.5))
            ):
                self._add_scale(sd, distribution, is_multiplier=True)

    def _add_predictor(
        self,
        predictor: Expr,
        scale: ResponseScale,
        intercept_prior: str | None,
        thresholds: object,
        offset: float,
    ) -> None:
        rows, row_indices = self._model.design.rows, np.arange(self._row_count)
        columns: dict[str, Floats] = defaultdict(lambda: np.zeros(self._row_count))
        for name, values in self._iter_columns(predictor, rows, row_indices, np.ones(self._row_count), scale):
            columns[name] += values
        intercepts = [name for name, values in columns.items() if (values == 1).all()]
        if len(intercepts) > 1 or not (isinstance(predictor, Ref | Linear | Const)):
            return
        offset += (
            float(np.mean(_get_values(predictor.offset, rows))) if isinstance(predictor, Linear) else 0.0
        )
        terms = defaultdict(list)  # the coded columns of one written name share a prior
        for name in (name for name in columns if name not in intercepts):
            terms[self._priors[name].span].append(_StoredColumn((name,), values=columns[name]))
        effects = [CodedTerm((), tuple(group)) for group in terms.values()]
        is_centered = bool(intercepts or thresholds)
        slope_priors = format_slope_priors(effects, self._row_count, scale, offset, is_centered=is_centered)
        slopes = [column.label for effect in effects for column in effect.columns]
        for name, distribution in zip(slopes, slope_priors, strict=True):
            self._defaults.setdefault(name, _Default(distribution))
        if isinstance(thresholds, tuple) and isinstance(thresholds[0], Ref):
            intercepts = [thresholds[0].name]
        for name in intercepts:
            distribution = intercept_prior or format_intercept_prior(scale, offset)
            self._defaults.setdefault(name, _Default(distribution, is_centered=bool(slopes)))

    def _iter_columns(
        self, expr: Expr, axis_data: AxisData, indices: Ints, multiplier: Floats, scale: ResponseScale
    ) -> Iterator[tuple[str, Floats]]:
        """Yield each coefficient of `expr` with its column on the rows, which are at `indices` of its axis.

        A group effect stands for its location, and its sd gets the default for `scale`.
        """
        terms = expr.terms if isinstance(expr, Linear) else (Term(expr),) if isinstance(expr, Ref) else ()
        for term in terms:
            values = multiplier * _get_values(term.column, axis_data)[indices]
            if (group := self._groups.get(term.ref.name)) and isinstance(term.ref.index, str):
                distribution = f"t(3, 0, {format_number(scale.scale)})"
                self._add_scale(group.sd, distribution, is_multiplier=group.multiplier is not None)
                if term.scale is None:
                    level_data = self._model.design.dimensions[group.group].axis_data
                    level_indices = axis_data.codes[term.ref.index][indices]
                    yield from self._iter_columns(group.location, level_data, level_indices, values, scale)
            elif term.scale is None and is_scalar(term.ref):
                yield term.ref.name, values


def _split_link(expr: Expr) -> tuple[str, Expr]:
    if isinstance(expr, Apply) and expr.function in LINK_NAMES and expr.function not in ("sqrt", "identity"):
        return LINK_NAMES[expr.function], expr.args[0]
    return "identity", expr


def _get_values(column: Const | Data, axis_data: AxisData) -> Floats:
    return (
        np.full(axis_data.size, column.value) if isinstance(column, Const) else axis_data.values[column.key]
    )
