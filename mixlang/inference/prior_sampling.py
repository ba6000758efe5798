"""Independent draws from the priors, each given those of the parameters that it refers to."""

from collections.abc import Mapping
from time import perf_counter

import numpy as np

from mixlang.backends.dependence.latent_series import LatentSeries
from mixlang.backends.numpy import build_numpy_distribution, draw_ordered
from mixlang.common.arrays import Floats
from mixlang.common.errors import MixlangError
from mixlang.common.rng import derive_rng
from mixlang.distributions.base import stack_last_axis
from mixlang.distributions.joint import MVNormal, draw_correlations
from mixlang.inference.correlated_levels import correlate_samples
from mixlang.inference.posterior import Posterior, Settings
from mixlang.ir.distributions import iter_argument_exprs
from mixlang.ir.evaluate import Draws, evaluate_expression
from mixlang.ir.expressions import AxisData
from mixlang.ir.model import CheckedModel, Prior
from mixlang.ir.ordered_members import build_elementwise_distribution, has_identical_members

type FixedValues = Mapping[str, Floats]
"""Fixed values, each in its parameter's shape. An element that is NaN is still drawn."""


def sample_prior(model: CheckedModel, settings: Settings, fixed: FixedValues | None = None) -> Posterior:
    """Draw from the priors of `model`. A value in `fixed` replaces its prior, but not its hyperpriors."""
    start_time, draw_count = perf_counter(), settings.chains * settings.draws
    draws: dict[str, Floats] = {}
    with np.errstate(all="ignore"):
        for prior in model.priors:
            fixed_values = [
                (fixed or {}).get(name, np.full(model.get_shape(name), np.nan)) for name in prior.names
            ]
            dimension = model.parameters[prior.names[0]].dimension
            labels = model.design.dimensions[dimension].labels if dimension else ()
            rng = derive_rng(settings.seed, "prior", *prior.names, *labels)  # other levels get other effects
            draws.update(
                zip(
                    prior.names,
                    _draw_from_prior(prior, model, draws, fixed_values, rng, draw_count),
                    strict=True,
                )
            )
    shape = (settings.chains, settings.draws)
    values = {name: draws[name].reshape(*shape, *model.get_shape(name)) for name in model.parameters}
    return Posterior(values, {}, settings, {"prepare": 0.0, "sample": perf_counter() - start_time})


def draw_prior_levels(
    prior: Prior, axis_data: AxisData, draws: Draws, rng: np.random.Generator, draw_count: int
) -> Floats:
    """Draw from `prior` given `draws`, as `draw_count` by the levels of `axis_data` by the prior's names."""
    samples = build_numpy_distribution(prior.distribution, axis_data, draws, prior.span).draw(
        rng, (draw_count, axis_data.size)
    )
    return np.atleast_3d(samples) - _evaluate_shift(prior, axis_data, draws)[..., None]


def _evaluate_shift(prior: Prior, axis_data: AxisData, draws: Draws) -> Floats:
    return np.zeros((1, 1)) if prior.shift is None else evaluate_expression(prior.shift, axis_data, draws)


def _draw_from_prior(
    prior: Prior,
    model: CheckedModel,
    draws: Draws,
    fixed_values: list[Floats],
    rng: np.random.Generator,
    draw_count: int,
) -> list[Floats]:
    parameter, shape = model.parameters[prior.names[0]], model.get_shape(prior.names[0])
    if not any(np.isnan(value).any() for value in fixed_values):
        return [np.broadcast_to(value, (draw_count, *shape)).copy() for value in fixed_values]
    axis_data = model.design.get_axis_data(parameter.dimension)
    if parameter.kind == "correlation":
        eta = evaluate_expression(next(iter_argument_exprs(prior.distribution)), AxisData(1), draws)[:, 0]
        return [draw_correlations(rng, np.broadcast_to(eta, draw_count), shape[0])]
    if parameter.kind == "simplex":
        return [draw_prior_levels(prior, AxisData(1), draws, rng, draw_count)[:, 0]]
    if prior.members:
        return _draw_ordered_members(prior, draws, np.ravel(fixed_values), rng, draw_count)
    if prior.ordered or parameter.kind == "ordered":
        element_axis = AxisData(len(fixed_values)) if prior.ordered else axis_data
        values = draw_ordered(
            prior.distribution,
            lambda: draw_prior_levels(prior, element_axis, draws, rng, draw_count)[..., 0],
            np.ravel(fixed_values),
            prior.span,
        )
        return list(values.T) if prior.ordered else [values]
    samples, fixed_matrix = (
        draw_prior_levels(prior, axis_data, draws, rng, draw_count),
        np.stack(fixed_values, -1).reshape(axis_data.size, -1),
    )
    if prior.dependence:
        if not np.isnan(fixed_matrix).all():
            message = f"The values of `{prior.names[0]}` are correlated in time."
            raise MixlangError(message, prior.span, "fix all of its levels, or none")
        series = LatentSeries.from_prior(prior, axis_data)
        return [series.correlate_samples(samples[..., 0], series.evaluate_phi(draws))]
    if prior.covariance:
        samples = correlate_samples(prior, axis_data, draws, samples, fixed_matrix)
    elif not np.isnan(fixed_matrix).all():
        if isinstance(
            distribution := build_numpy_distribution(prior.distribution, axis_data, draws), MVNormal
        ):
            samples = _condition_draws(distribution, samples, fixed_matrix)
        samples = np.where(np.isnan(fixed_matrix), samples, fixed_matrix)
    return [samples[..., k].reshape(draw_count, *shape) for k in range(len(fixed_values))]


def _draw_ordered_members(
    prior: Prior, draws: Draws, fixed_values: Floats, rng: np.random.Generator, draw_count: int
) -> list[Floats]:
    """Draw the members of `prior`, whose centred values increase; NaN in `fixed_values` is a free one."""
    axis_data, is_free = AxisData(1), np.isnan(fixed_values)
    shifts = np.hstack(np.broadcast_arrays(*(_evaluate_shift(x, axis_data, draws) for x in prior.members)))

    def propose_centered() -> Floats:
        columns = [draw_prior_levels(x, axis_data, draws, rng, draw_count)[..., 0] for x in prior.members]
        return np.asarray(np.where(is_free, np.hstack(columns), fixed_values) + shifts)

    can_sort = has_identical_members(prior) and is_free.all()
    node = prior.distribution if can_sort else build_elementwise_distribution(prior)[0]
    values = draw_ordered(node, propose_centered, np.full(len(is_free), np.nan), prior.span) - shifts
    return list(np.where(is_free, values, fixed_values).T)


def _condition_draws(distribution: MVNormal, samples: Floats, fixed_matrix: Floats) -> Floats:
    """Condition `samples` of `distribution` on the entries of `fixed_matrix` that are not NaN, by kriging."""
    sds, is_fixed = stack_last_axis(distribution.sds), ~np.isnan(fixed_matrix)
    residuals = np.where(is_fixed, (fixed_matrix - samples) / sds, 0)
    for pattern in np.unique(is_fixed[is_fixed.any(axis=1)], axis=0):
        levels, cross_correlation = (is_fixed == pattern).all(axis=1), distribution.correlation[:, pattern]
        residuals[:, levels] = residuals[:, levels][..., pattern] @ np.linalg.solve(
            cross_correlation[..., pattern], cross_correlation
        )
    return samples + sds * residuals
