"""`centered(Intercept) ~ D`: the prior is on the population-level predictor at the means of its columns."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import replace

import numpy as np

from mixlang.common.arrays import Floats
from mixlang.common.errors import MixlangError
from mixlang.compiler.analyze.effect_roles import (
    find_ordinal_predictors,
    iter_additive_parts,
    iter_linear_parts,
)
from mixlang.compiler.elaborate.priors import sort_priors_topologically
from mixlang.ir.distributions import iter_argument_exprs
from mixlang.ir.evaluate import evaluate_expression
from mixlang.ir.expressions import Apply, AxisData, Const, Expr, Linear, Ref, Term
from mixlang.ir.model import CheckedModel, Parameter, Prior
from mixlang.ir.printer import format_ir_expression
from mixlang.ir.row_weights import find_subset_rows

type _ColumnMeans = dict[Term, float]  # each population effect, with the mean of all that it multiplies


def apply_centering_shifts(model: CheckedModel, names: Collection[str]) -> CheckedModel:
    """Return `model` with a shift on the prior of each parameter in `names`."""
    if not names:
        return model

    def apply_shift(prior: Prior) -> Prior:
        if prior.members:
            return replace(prior, members=tuple(map(apply_shift, prior.members)))
        return replace(prior, shift=_build_shift(model, prior)) if prior.names[0] in names else prior

    priors = sort_priors_topologically(list(map(apply_shift, model.priors)))
    shifted = {
        prior.names[0]: _shift_bounds(model.parameters[prior.names[0]], prior.shift)
        for prior in priors
        if prior.shift is not None
    }
    return replace(model, priors=priors, parameters={**model.parameters, **shifted})


def _shift_bounds(parameter: Parameter, shift: Expr) -> Parameter:
    """Return `parameter` with the support in which its value plus `shift` is within its prior's bounds."""
    lower, upper = (bound and Apply("-", (bound, shift)) for bound in (parameter.lower, parameter.upper))
    return replace(parameter, lower=lower, upper=upper)


def _build_shift(model: CheckedModel, prior: Prior) -> Expr | None:
    name, parameter = prior.names[0], model.parameters[prior.names[0]]
    fix = f"write {name}{'[.]' * bool(parameter.dimension)} ~ ..."
    is_thresholds = parameter.kind == "ordered" or bool(_find_threshold_predictors(model, name))
    predictor_means = (
        _compute_threshold_means(model, name) if is_thresholds else _compute_intercept_means(model, name)
    )
    if not predictor_means and not is_thresholds:
        message = f"`{name}` cannot be centred: it is not the intercept of a row-wise predictor."
        raise MixlangError(message, prior.span, fix)
    if any(means != predictor_means[0] for means in predictor_means):
        raise MixlangError(
            f"`{name}` cannot be centred: it is the intercept of two predictors.", prior.span, fix
        )
    terms = []
    for term, mean in predictor_means[0].items() if predictor_means else ():
        key = f"centre of {format_ir_expression(Linear((term,)), model)} for {name}"
        stored_mean = model.transform_state["statistics"].setdefault(key, mean)
        terms.append(replace(term, column=Const(-stored_mean if is_thresholds else stored_mean)))
    return Linear(tuple(terms)) if terms else None


def _find_threshold_predictors(model: CheckedModel, name: str) -> list[Linear]:
    """Return the ordinal predictors of which `name` locates all the thresholds, or is one."""
    parts = [part for part, thresholds in find_ordinal_predictors(model).items() if thresholds == name]
    for call in (call for likelihood in model.likelihoods for call in likelihood.distribution.family_calls):
        thresholds, eta = call.args.get("theta"), call.get_argument("eta")
        if eta and isinstance(thresholds, tuple) and all(isinstance(x, Ref) for x in thresholds):
            parts += iter_additive_parts(eta) if Ref(name) in thresholds else ()
    return list(dict.fromkeys(parts))


def _compute_threshold_means(model: CheckedModel, name: str) -> list[_ColumnMeans]:
    return [_compute_column_means(model, part) for part in _find_threshold_predictors(model, name)]


def _compute_intercept_means(model: CheckedModel, name: str) -> list[_ColumnMeans]:
    arguments = (
        expr for likelihood in model.likelihoods for expr in iter_argument_exprs(likelihood.distribution)
    )
    predictor_means, intercept = [], Term(Ref(name))
    for part in dict.fromkeys(part for expr in arguments for part in iter_linear_parts(expr)):
        columns = [
            column
            for term, _, column in _iter_population_terms(model, part, model.design.rows)
            if term == intercept
        ]
        if columns and np.all(sum(columns) == 1):
            predictor_means.append(
                {term: mean for term, mean in _compute_column_means(model, part).items() if term != intercept}
            )
    return predictor_means


def _select_predictor_rows(model: CheckedModel, part: Linear) -> AxisData:
    """Return the rows of the likelihood that has the predictor `part`, which its `where` may restrict."""
    rows = model.design.rows
    for likelihood in filter(lambda each: each.condition, model.likelihoods):
        if any(part in iter_linear_parts(expr) for expr in iter_argument_exprs(likelihood.distribution)):
            # A design to simulate on has 0 for the condition, and uses all rows.
            return (
                rows.take(np.flatnonzero(mask))
                if (mask := find_subset_rows(likelihood, rows)).any()
                else rows
            )
    return rows


def _compute_column_means(model: CheckedModel, part: Linear) -> _ColumnMeans:
    means: _ColumnMeans = defaultdict(float)
    for term, axis_data, column in _iter_population_terms(model, part, _select_predictor_rows(model, part)):
        if isinstance(index := term.ref.index, str):
            weights = np.broadcast_to(column, axis_data.size) / axis_data.size
            for level, weight in enumerate(np.bincount(axis_data.codes[index], weights).tolist()):
                means[replace(term, ref=Ref(term.ref.name, level))] += weight
        else:
            means[term] += float(column.mean())
    return means


def _iter_population_terms(
    model: CheckedModel, part: Linear, axis_data: AxisData
) -> Iterator[tuple[Term, AxisData, Floats]]:
    """Yield each term of `part` and its column separately. A group effect is replaced by its location."""
    pooled = {group.parameter: group for group in model.group_effects}
    uncentered = {name for function in model.functions for name in (*function.coefficients, *function.slopes)}
    for term in (term for term in part.terms if term.ref.name not in uncentered):
        column = evaluate_expression(term.column, axis_data, {})[0]
        if (group := pooled.get(term.ref.name)) is None:
            yield Term(term.ref, scale=term.scale), axis_data, column
        elif term.scale is None:
            index = term.ref.index
            codes = axis_data.codes[index] if isinstance(index, str) else np.full(axis_data.size, index)
            for location in iter_additive_parts(group.location):
                level_data = model.design.get_axis_data(model.parameters[group.parameter].dimension).take(
                    codes
                )
                yield from (
                    (t, f, column * c) for t, f, c in _iter_population_terms(model, location, level_data)
                )
