"""Updates of a factor's covariance, one direction at a time, with the effects along it integrated out.

Write a level's effects as `b = root @ z`, with `z` standard normal. Their coordinate along a direction is
`weights @ z + tau * e`, where `e` is one component of `z` and `weights` are orthogonal to it. An update holds
the other components fixed and integrates `e` out, so it has no funnel at an sd of 0.

With K terms, an LKJ prior and a prior p on each sd, the density of (weights, tau) is proportional to
`tau ** (2 * eta - 1)` times the product of `p(sd) * sd ** -(K + 2 * eta - 2)` over the terms.
"""

from dataclasses import dataclass

import numpy as np

from mixlang.codegen.routines import Matrix, Vector
from mixlang.inference.gibbs.routines.linear_algebra import (
    add_matrix_product,
    add_noise,
    add_outer_product,
    add_row_combination,
    add_scaled,
    compute_dot,
    copy_vector,
    overwrite_with_cholesky,
    scale_vector,
    solve_lower,
    solve_transposed,
)
from mixlang.inference.gibbs.routines.records import SIGMA, Chain, Covariance, Direction, Factor
from mixlang.inference.gibbs.routines.slice_sampling import draw_slice_step, evaluate_prior


@dataclass(frozen=True, eq=False)
class _Row:
    """A direction during its update, when `covariance.root` lacks the part along `axis`.

    A level's log-likelihood in its coordinate s is `scores * s - information * s**2 / 2`.
    """

    covariance: Covariance
    axis: Vector
    information: Vector
    scores: Vector
    weights: Vector
    means: Vector  # `weights @ z`


@dataclass(frozen=True, eq=False)
class _ScaleTarget:
    """The log of a multiplier of `tau`. The weights are multiplied by its power `exponent`, 0 or 1."""

    row: _Row
    tau: float
    exponent: float


def refresh_covariance(covariance: Covariance, precision: Matrix) -> None:
    """Make the root of `covariance` triangular, and recompute its inverse and its part of `precision`."""
    root, inverse, start = covariance.root, covariance.inverse_root, covariance.start
    size = len(root)
    product = np.empty((size, size))
    for row in range(size):
        for column in range(row + 1):
            product[row, column] = compute_dot(root[row], root[column])
    overwrite_with_cholesky(product)
    for row in range(size):
        for column in range(size):
            root[row, column], inverse[row, column] = 0.0, 0.0
        copy_vector(root[row, : row + 1], product[row, : row + 1])
        inverse[row, row] = 1.0
        solve_transposed(root, inverse[row, : row + 1])
    for row in range(size):
        for column in range(size):
            total = 0.0
            for index in range(row, size):
                total += inverse[index, row] * inverse[index, column]
            precision[start + row, start + column] = total


def standardize_effects(target: Matrix, covariance: Covariance, factor: Factor) -> None:
    """Add the standardized effects of the terms of `covariance` in `factor` to `target`."""
    for row in range(len(target)):
        add_row_combination(
            target[row], 1.0, covariance.inverse_root[row], factor.effects[covariance.start :]
        )


def update_covariance(covariance: Covariance, factor: Factor, residuals: Matrix, chain: Chain) -> None:
    """Update `covariance`, and with it `residuals`, the products of the factor's columns with the residuals.

    `factor.effects` are not updated: the caller must draw them from their conditional distribution.
    """
    z = np.zeros((len(covariance.root), len(residuals[0])))
    standardize_effects(z, covariance, factor)
    for direction in covariance.directions:
        update_direction(covariance, direction, z, residuals, chain)
    refresh_covariance(covariance, factor.precision)


def update_direction(
    covariance: Covariance, direction: Direction, z: Matrix, residuals: Matrix, chain: Chain
) -> None:
    """Update `covariance` along `direction`. With several terms, also update `z` and `residuals`."""
    root, inverse, axis = covariance.root, covariance.inverse_root, direction.axis
    size, level_count, precision = len(z), len(z[0]), 1 / (chain.scalars[SIGMA] * chain.scalars[SIGMA])
    vectors, by_level = np.zeros((4, size)), np.zeros((4, level_count))
    unit, weights, old_row, change = vectors[0], vectors[1], vectors[2], vectors[3]
    noise, coordinates, scores, means = by_level[0], by_level[1], by_level[2], by_level[3]

    add_matrix_product(unit, 1.0, inverse, axis)
    tau = 1 / np.sqrt(compute_dot(unit, unit))
    scale_vector(unit, tau)
    add_row_combination(old_row, 1.0, direction.dual, root)
    add_outer_product(root, -1.0, axis, old_row)
    add_row_combination(coordinates, 1.0, old_row, z)
    information = precision * direction.information
    add_row_combination(scores, precision, axis, residuals[covariance.start :])
    scores += information * coordinates
    row = _Row(covariance, axis, information, scores, weights, means)
    if size > 1:
        add_row_combination(noise, 1.0, unit, z)
        add_outer_product(z, -1.0, unit, noise)
        copy_vector(weights, old_row)
        add_scaled(weights, -tau, unit)
        _update_weights(row, tau, unit, z, chain.rng)
        add_row_combination(means, 1.0, weights, z)
        tau *= np.exp(
            draw_slice_step(_evaluate_scale, _ScaleTarget(row, tau, 0.0), direction.widths[1:], chain)
        )
    multiplier = np.exp(
        draw_slice_step(_evaluate_scale, _ScaleTarget(row, tau, 1.0), direction.widths, chain)
    )
    tau *= multiplier
    scale_vector(weights, multiplier)
    add_scaled(weights, tau, unit)
    add_outer_product(root, 1.0, axis, weights)
    if len(residuals) == 1:
        return

    for level in range(level_count):
        mean, shrinkage = multiplier * means[level], 1 / (1 + information[level] * tau * tau)
        noise[level] = (scores[level] - information[level] * mean) * tau * shrinkage
        noise[level] += np.sqrt(shrinkage) * chain.rng.standard_normal()
        coordinates[level] -= mean + tau * noise[level]
    for term in range(len(residuals)):
        residuals[term] += direction.gram[term] * coordinates
    add_outer_product(z, 1.0, unit, noise)
    add_scaled(old_row, -1.0, weights)  # Sherman-Morrison
    add_row_combination(change, 1.0, old_row, inverse)
    add_outer_product(inverse, 1 / tau, unit, change)


def _compute_variance(row: _Row, term: int, weights: Vector, multiplier: float, tau: float) -> float:
    """Return the prior variance of `term` if the direction has `multiplier * weights` and `tau`."""
    loading, base = row.axis[term], row.covariance.root[term]
    scale = loading * multiplier
    return float((base + scale * weights) @ (base + scale * weights) + loading * loading * tau * tau)


def _sum_priors(row: _Row, weights: Vector, multiplier: float, tau: float, power: float) -> float:
    """Return the log of the product of `p(sd) * sd ** -power` over the terms that the direction changes."""
    total = 0.0
    for term in range(len(weights)):
        if row.axis[term] != 0:
            sd = np.sqrt(_compute_variance(row, term, weights, multiplier, tau))
            total += evaluate_prior(row.covariance.priors[term], sd) - power * np.log(sd)
    return total


def _evaluate_scale(target: _ScaleTarget, x: float) -> float:
    row = target.row
    information, scores, means, size = row.information, row.scores, row.means, len(row.weights)
    multiplier, tau, eta = np.exp(target.exponent * x), target.tau * np.exp(x), row.covariance.eta
    variance = tau * tau
    likelihood = np.sum(
        (scores * scores * variance + multiplier * means * (2 * scores - multiplier * means * information))
        / (1 + information * variance)
        - np.log(1 + information * variance)
    )
    prior = _sum_priors(row, row.weights, multiplier, tau, size + 2 * eta - 2)
    return float(likelihood / 2 + prior + (2 * eta + target.exponent * (size - 1)) * x)


def _update_weights(row: _Row, tau: float, unit: Vector, z: Matrix, rng: np.random.Generator) -> None:
    """Update the weights by regression on `z`, and correct for the sds' priors by a Metropolis step.

    A gamma auxiliary variable for each sd turns its negative power into a normal kernel.
    """
    size, level_count = len(z), len(z[0])
    gram, proposal, weighted, ridge = np.empty((size, size)), np.zeros(size), np.empty(level_count), 0.0
    for term in range(size):
        if row.axis[term] != 0:
            gamma = rng.standard_gamma(size / 2 + row.covariance.eta - 1)
            precision = 2 * gamma / _compute_variance(row, term, row.weights, 1.0, tau)
            ridge += precision * row.axis[term] * row.axis[term]
            add_scaled(proposal, -precision * row.axis[term], row.covariance.root[term])
    shrinkage = 1 / (1 + row.information * (tau * tau))
    add_matrix_product(proposal, 1.0, z, row.scores * shrinkage)
    for term in range(size):
        weighted[:] = z[term] * row.information * shrinkage
        for other in range(term + 1):
            gram[term, other] = weighted @ z[other]
        gram[term, term] += ridge
    overwrite_with_cholesky(gram)
    solve_lower(gram, proposal)
    add_noise(proposal, 1.0, rng)
    solve_transposed(gram, proposal)
    add_scaled(proposal, -compute_dot(proposal, unit), unit)
    log_ratio = _sum_priors(row, proposal, 1.0, tau, 0.0) - _sum_priors(row, row.weights, 1.0, tau, 0.0)
    if not np.log(rng.random()) >= log_ratio:  # accepts NaN, which the caller of the chain detects
        copy_vector(row.weights, proposal)
