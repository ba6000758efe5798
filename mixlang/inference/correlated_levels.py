"""Draws and densities of group effects whose levels have a known covariance."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from mixlang.common.arrays import Floats, Ints
from mixlang.common.errors import MixlangError
from mixlang.data.levels import find_level_indices
from mixlang.ir.evaluate import Draws, evaluate_expression
from mixlang.ir.expressions import AxisData
from mixlang.ir.level_covariance import LevelCovariance, get_normal_means
from mixlang.ir.model import Prior


def _evaluate_means(prior: Prior, axis_data: AxisData, draws: Draws) -> Floats:
    """Return the means of `prior`, broadcastable to draws by the levels of `axis_data` by its names."""
    means = [evaluate_expression(mean, axis_data, draws) for mean in get_normal_means(prior.distribution)]
    return np.stack(np.broadcast_arrays(*means), axis=-1)


def _multiply_levels(matrix: Floats, values: Floats) -> Floats:
    """Multiply the level axis of `values`, which are draws by levels by names, by `matrix`."""
    return np.moveaxis(np.tensordot(matrix, values, axes=(1, 1)), 0, 1)


def correlate_samples(
    prior: Prior, axis_data: AxisData, draws: Draws, samples: Floats, fixed_values: Floats
) -> Floats:
    """Give the independent `samples` of `prior` its covariance, conditioned on the non-NaN `fixed_values`."""
    assert prior.covariance is not None
    factor, means = prior.covariance.factor, _evaluate_means(prior, axis_data, draws)
    samples = means + _multiply_levels(factor, samples - means)
    is_fixed = ~np.isnan(fixed_values)
    if not (levels := is_fixed.any(axis=1)).any():
        return samples
    if not is_fixed[levels].all():
        message = f"The values of `{prior.names[0]}` and its stack are correlated between levels."
        raise MixlangError(message, prior.span, "fix every entry of the stack at a level, or none")
    cross_covariance = factor[levels] @ factor.T
    weights = np.asarray(np.linalg.solve(cross_covariance[:, levels], cross_covariance).T, float)
    samples += _multiply_levels(weights, fixed_values[levels] - samples[:, levels])
    return np.where(is_fixed, fixed_values, samples)


def decorrelate_draws(prior: Prior, axis_data: AxisData, draws: Draws) -> tuple[Prior, Draws]:
    """Return `prior` without its covariance, and the `draws` at which its density is the same.

    The two log densities differ by the constant `log_determinant` for each name.
    """
    assert prior.covariance is not None
    means, result = _evaluate_means(prior, axis_data, draws), dict(draws)
    for index, name in enumerate(prior.names):
        deviations = draws[name] - means[..., index]
        result[name] = means[..., index] + prior.covariance.solve_factor(deviations.T).T
    return replace(prior, covariance=None), result


def condition_new_levels(
    prior: Prior, axis_data: AxisData, labels: Sequence[str], draws: Draws, samples: Floats
) -> Floats:
    """Turn the independent `samples` of the last levels of `axis_data` into draws given the other levels.

    `draws` holds the effects of the other levels, which are the fitted ones or none. A level whose entry of
    `labels` is not in the matrix is unrelated to all others.
    """
    assert prior.covariance is not None
    covariance, known_count = prior.covariance, axis_data.size - samples.shape[1]
    means = _evaluate_means(prior, axis_data, draws)
    means = np.broadcast_to(means, (len(samples), axis_data.size, len(prior.names)))
    indices = find_level_indices(labels[known_count:], covariance.matrix.labels)
    deviations, is_related = samples - means[:, known_count:], indices >= 0
    deviations[:, ~is_related] *= covariance.unrelated_sd
    # In the matrix's order, so that the draws do not depend on the order of the new rows.
    related = np.flatnonzero(is_related)[np.argsort(indices[is_related])]
    if len(related):
        weights, root = _compute_conditional(covariance, indices[related], is_conditioned=known_count > 0)
        known = np.stack([draws[name][:, :known_count] for name in prior.names], -1) - means[:, :known_count]
        deviations[:, related] = _multiply_levels(root, deviations[:, related]) + _multiply_levels(
            weights, known
        )
    return np.asarray(means[:, known_count:] + deviations)


def _compute_conditional(
    covariance: LevelCovariance, indices: Ints, *, is_conditioned: bool
) -> tuple[Floats, Floats]:
    """Return the regression weights on the fitted levels of the levels `indices`, and a covariance root."""
    values = covariance.matrix.values
    residual, weights = values[np.ix_(indices, indices)], np.zeros((len(indices), 0))
    if is_conditioned:
        projection = covariance.solve_factor(values[np.ix_(covariance.indices, indices)])
        residual = residual - projection.T @ projection
        weights = covariance.solve_factor(projection, transpose=True).T
    eigenvalues, vectors = np.linalg.eigh(residual)
    return weights, (vectors * np.sqrt(eigenvalues.clip(min=0))) @ vectors.T
