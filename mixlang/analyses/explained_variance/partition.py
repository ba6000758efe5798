"""The variance of a linear predictor by source, and the ICC and R² that follow from it.

A grouping factor's variance is the mean over the fitted rows of the variance of its effects' sum, which
includes varying slopes (Johnson 2014).
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from mixlang.analyses.explained_variance.linear_moments import sum_linear_squares
from mixlang.analyses.explained_variance.residual_variance import (
    create_family_error,
    find_latent_residual,
    sum_variances,
    validate_residuals,
)
from mixlang.analyses.latent_effects import find_effect_dependencies, set_effects_from_z
from mixlang.analyses.marginal_effects.quadrature import is_jointly_normal
from mixlang.common.arrays import Floats
from mixlang.common.errors import MixlangError
from mixlang.common.parallel import map_in_threads
from mixlang.ir.distributions import DistributionCall
from mixlang.ir.evaluate import Draws, evaluate_expression
from mixlang.ir.expressions import Apply, AxisData, Const, Expr, Linear, find_refs
from mixlang.ir.model import CheckedModel, Likelihood
from mixlang.results.prediction.linear_predictors import find_distribution_argument, remove_inverse_link
from mixlang.results.row_blocks import find_likelihood, is_worth_compiling, iter_row_blocks
from mixlang.results.variables import count_draws

LINEARITY_DRAW_COUNT = 4
_LINEARITY_Z = -1.7
_FIX = "use bayes_R2(), or read VarCorr()"


@dataclass(frozen=True, eq=False)
class VarianceRatios:
    """`values` has axes (draw, element of `labels`)."""

    title: str
    labels: pd.Index
    values: Floats
    notes: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class _VariancePartition:
    population: Floats
    groups: Mapping[str, Floats]
    residual: Floats
    scale: str
    note: str


def compute_icc(model: CheckedModel, draws: Draws, response: str | None) -> VarianceRatios:
    """Return each grouping factor's fraction of the variance that the population effects leave."""
    return _derive_icc(_partition_variance(model, draws, response, "The ICC"))


def compute_multilevel_r2(model: CheckedModel, draws: Draws, response: str | None) -> VarianceRatios:
    """Return the fraction of variance from the population effects, and from those and the group effects."""
    return _derive_r2(_partition_variance(model, draws, response, "Marginal and conditional R²"))


def compute_icc_and_r2(model: CheckedModel, draws: Draws, response: str | None) -> list[VarianceRatios]:
    """Return the results of `compute_icc` and `compute_multilevel_r2` from one pass over the rows."""
    parts = _partition_variance(model, draws, response, "The ICC")
    return [_derive_icc(parts), _derive_r2(parts)]


def _derive_icc(parts: _VariancePartition) -> VarianceRatios:
    if not parts.groups:
        raise MixlangError("The ICC requires group effects on the outcome's location.", fix="use bayes_R2()")
    variances = np.column_stack(list(parts.groups.values()))
    total, labels = variances.sum(axis=1, keepdims=True), list(parts.groups)
    if labels[1:]:
        variances, labels = np.hstack([variances, total]), [*labels, "all groups"]
    values = variances / (total + parts.residual[:, None])
    notes = ("Adjusted for the population effects.", parts.note)
    return VarianceRatios(
        f"Intraclass correlation of {parts.scale}", pd.Index(labels, name="group"), values, notes
    )


def _derive_r2(parts: _VariancePartition) -> VarianceRatios:
    explained = np.column_stack([parts.population, parts.population + sum(parts.groups.values())])
    values = explained / (explained[:, 1:] + parts.residual[:, None])
    return VarianceRatios(
        f"R² of {parts.scale}", pd.Index(["R2 marginal", "R2 conditional"]), values, (parts.note,)
    )


def _partition_variance(
    model: CheckedModel, draws: Draws, response: str | None, quantity: str
) -> _VariancePartition:
    likelihood = find_likelihood(model, response)
    family = validate_residuals(model, likelihood, quantity)
    if family.is_joint or family.has_unordered_categories:
        raise create_family_error(likelihood, quantity)
    argument = find_distribution_argument(model, likelihood, None)
    predictor = remove_inverse_link(argument)
    link = "identity" if predictor == argument else predictor.scale.partition("(")[0]
    if (residual := find_latent_residual(family, link)) is None:
        raise create_family_error(likelihood, quantity, link)
    expr, rows, draw_count = predictor.exprs[0], model.design.rows, count_draws(draws)
    groups = _find_varying_effects(model, likelihood, expr, quantity)
    if not _is_linear(model, draws, expr, list(groups)):
        message = f"{quantity} requires a predictor that is linear in the group effects."
        raise MixlangError(message, likelihood.span, _FIX)
    center_draws = _set_z_values(model, draws, dict.fromkeys(groups, 0.0))
    unit_draws = [_set_z_values(model, draws, {k: float(k == name) for k in groups}) for name in groups]
    sums = None if residual.is_count else sum_linear_squares(expr, rows, center_draws, unit_draws)
    squares, *variance_sums = sums or _sum_row_terms(expr, rows, center_draws, unit_draws, residual.is_count)
    count_sum = variance_sums.pop(0) if residual.is_count else None
    group_sums = {group: np.zeros(draw_count) for group in sorted(groups.values())}
    for group, variance_sum in zip(groups.values(), variance_sums, strict=True):
        group_sums[group] += variance_sum

    def sum_residual_variances(task: tuple[slice, AxisData]) -> Floats:
        with np.errstate(all="ignore"):
            return sum_variances(residual.variance, family, task[1], draws)

    blocks = map_in_threads(sum_residual_variances, iter_row_blocks(rows, draw_count))
    residual_variance = sum(blocks, np.zeros(draw_count)) / rows.size
    return _VariancePartition(
        squares / max(1, rows.size - 1),
        {group: values / rows.size for group, values in group_sums.items()},
        residual_variance if count_sum is None else np.log1p(rows.size / count_sum + residual_variance),
        likelihood.name + f", on the {link} scale" * (link != "identity"),
        f"The residual variance is {residual.description}.",
    )


def _sum_row_terms(
    expr: Expr, rows: AxisData, center_draws: Draws, unit_draws: Sequence[Draws], is_count: bool
) -> list[Floats]:
    """Return the sums of `sum_linear_squares` for any `expr`. With `is_count`, the total count is second."""
    population_expr, draw_count = _remove_offset(expr), count_draws(center_draws)
    origin = evaluate_expression(population_expr, rows.take(np.arange(1)), center_draws)

    def compute_terms(evaluate: Callable[[Expr, Draws], Any]) -> list[Any]:
        """Return the terms to sum over rows, with axes (row, draw). The variance of each effect is last."""
        center = evaluate(expr, center_draws)
        variances = [np.square(evaluate(expr, at) - center) for at in unit_draws]
        deviations = evaluate(population_expr, center_draws) - origin.T  # avoids cancellation
        counts = [np.exp(center + sum(variances) / 2)] if is_count else []
        return [deviations, np.square(deviations), *counts, *variances]

    is_compiled = is_worth_compiling(rows.size, draw_count)
    kernel = _compile_terms(compute_terms, center_draws) if is_compiled else None

    def sum_block(task: tuple[slice, AxisData]) -> Floats:
        block = task[1]
        with np.errstate(all="ignore"):
            if kernel and (values := kernel(0, block)) is not None:
                return np.tensordot(np.ones(block.size), values, 1)
            terms = compute_terms(lambda x, at: _evaluate_rows(x, block, at).T)
            return np.stack(np.broadcast_arrays(*(x.sum(axis=0) for x in terms)))

    total, squares, *others = np.asarray(sum(map_in_threads(sum_block, iter_row_blocks(rows, draw_count))))
    return [squares - total**2 / rows.size, *others]


def _compile_terms(
    compute_terms: Callable[[Callable[[Expr, Draws], Any]], list[Any]], draws: Draws
) -> Callable[[int, AxisData], Floats | None] | None:
    """Return the kernel of `compute_terms`, which evaluates expressions at variants of `draws`."""
    from mixlang.codegen.graph.operations import UnsupportedOperationError  # slow to import
    from mixlang.results.prediction.tracing import BlockTracer

    tracer = BlockTracer(draws)
    try:
        with np.errstate(all="ignore"):
            return tracer.compile_entries(compute_terms(lambda x, at: tracer.with_draws(at).trace_expr(x)))
    except UnsupportedOperationError:
        return None


def _evaluate_rows(expr: Expr, block: AxisData, draws: Draws) -> Floats:
    return np.broadcast_to(evaluate_expression(expr, block, draws), (count_draws(draws), block.size))


def _find_varying_effects(
    model: CheckedModel, likelihood: Likelihood, expr: Expr, quantity: str
) -> dict[str, str]:
    """Return the grouping factor of each group effect that `expr` depends on, by parameter name."""
    location_only = replace(
        likelihood, distribution=DistributionCall("Normal", {"mu": expr, "sd": Const(1.0)})
    )
    dependencies = find_effect_dependencies(
        replace(model, likelihoods=(location_only,)), model.design, model.design.rows
    )
    groups = {effect.parameter: effect.group for effect in model.group_effects}
    names = [name for name, _ in dependencies if name in groups]
    if len(set(names)) < len(names):
        message = f"{quantity} requires each row to be in one level of each grouping factor."
        raise MixlangError(message, likelihood.span, _FIX)
    if not is_jointly_normal(model, names):
        raise MixlangError(f"{quantity} requires normal group effects.", likelihood.span, _FIX)
    for prior in model.priors:
        if (covariance := prior.covariance) and prior.names[0] in names:
            variances = np.diagonal(covariance.matrix.values)[covariance.indices]
            if not np.allclose(variances, variances[0]):
                message = f"{quantity} requires equal variances for all levels of `{covariance.name}`."
                raise MixlangError(message, prior.span, _FIX)
    return {name: groups[name] for name in names}


def _set_z_values(model: CheckedModel, draws: Draws, z_values: Mapping[str, float]) -> Draws:
    """Return `draws` with every level of each effect at its standard normal value in `z_values`."""
    result = {name: values.copy(order="K") if name in z_values else values for name, values in draws.items()}
    levels = {name: np.arange(model.get_shape(name)[0]) for name in z_values}
    arrays = {name: np.full((1, 1), z) for name, z in z_values.items()}
    set_effects_from_z(model, model.design, result, levels, arrays)
    return result


def _is_linear(model: CheckedModel, draws: Draws, expr: Expr, names: list[str]) -> bool:
    """Test on a few of `draws` whether `expr` is linear in the z values of the effects `names`."""
    sample = {name: values[:LINEARITY_DRAW_COUNT] for name, values in draws.items()}

    def evaluate_at(z_values: Mapping[str, float]) -> Floats:
        point = _set_z_values(model, sample, dict.fromkeys(names, 0.0) | dict(z_values))
        return _evaluate_rows(expr, model.design.rows, point)

    with np.errstate(all="ignore"):
        center = evaluate_at({})
        expected = center + _LINEARITY_Z * sum(evaluate_at({name: 1.0}) - center for name in names)
        actual = evaluate_at(dict.fromkeys(names, _LINEARITY_Z))
    return np.allclose(actual, expected, rtol=0, atol=1e-9 * np.abs(expected).max())


def _remove_offset(expr: Expr) -> Expr:
    """Return the linear predictor `expr` without an offset or an exposure, which explains no variance."""
    match expr:
        case Linear():
            return replace(expr, offset=Const(0.0))
        case Apply("log" | "exp" | "*" | "+" as function, args):
            operands = tuple(_remove_offset(arg) for arg in args if find_refs(arg))
            if function in ("log", "exp") and operands:
                return Apply(function, operands)
            is_exposure = function == "*" and isinstance(operands[0], Apply) and operands[0].function == "exp"
            return operands[0] if len(operands) == 1 and (function == "+" or is_exposure) else expr
        case _:
            return expr
