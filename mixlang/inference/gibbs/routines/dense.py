"""Updates of a block's dense coordinates, with the effects of its factor integrated out."""

from dataclasses import dataclass

import numpy as np

from mixlang.codegen.routines import Matrix, Vector
from mixlang.inference.gibbs.routines.covariances import refresh_covariance
from mixlang.inference.gibbs.routines.linear_algebra import (
    add_matrix_product,
    add_noise,
    add_row_combination,
    add_scaled,
    compute_dot,
    copy_vector,
    overwrite_with_cholesky,
    scale_vector,
    solve_lower,
    solve_transposed,
)
from mixlang.inference.gibbs.routines.records import (
    UPDATES_SCALES,
    Block,
    Chain,
    Partner,
    Population,
    ScalarPrior,
)
from mixlang.inference.gibbs.routines.slice_sampling import MAX_SHRINK_COUNT, draw_slice_step, evaluate_prior


@dataclass(frozen=True, eq=False)
class _RescalingTarget:
    """The log of a multiplier c of an sd and its effects. The log-likelihood is quadratic in c - 1."""

    prior: ScalarPrior
    sd: float
    score: float
    information: float


def update_dense(block: Block, information: Matrix, scores: Vector, step: Vector, chain: Chain) -> None:
    """Move the dense coordinates of `block`, and store the move in `step`, which must be 0.

    The log-likelihood of a move is `scores @ step - step @ information @ step / 2`.
    """
    population, size = chain.population, len(step)
    root, mean = np.empty((size, size)), np.empty(size)
    copy_vector(root.ravel(), information.ravel())
    copy_vector(mean, scores)
    for index in range(len(population.values)):
        root[index, index] += population.precisions[index]
        mean[index] += population.precisions[index] * (population.means[index] - population.values[index])
    for partner in block.partners:
        _add_partner_prior(partner, root, mean)
    overwrite_with_cholesky(root)
    solve_lower(root, mean)
    solve_transposed(root, mean)
    _draw_step(population, root, mean, step, chain.rng)
    add_scaled(population.values, 1.0, step[: len(population.values)])
    for partner in block.partners:
        effects = partner.factor.effects.ravel()
        add_row_combination(
            effects, 1.0, step[partner.start : partner.start + len(partner.basis)], partner.basis
        )
        if len(partner.basis) == len(effects) and chain.options[UPDATES_SCALES] > 0:
            _rescale_partner(partner, information, scores, step, chain)


def _add_partner_prior(partner: Partner, precision: Matrix, gradient: Vector) -> None:
    factor, start, stop = partner.factor, partner.start, partner.start + len(partner.basis)
    term_count = len(factor.effects)
    weighted = np.zeros((term_count, len(factor.effects[0])))
    for term in range(term_count):
        add_row_combination(weighted[term], 1.0, factor.precision[term], factor.effects)
    add_matrix_product(gradient[start:stop], -1.0, partner.basis, weighted.ravel())
    for pair in range(term_count * term_count):
        for index in range(start, stop):
            overlap = partner.overlaps[pair, index - start]
            add_scaled(precision[index, start:stop], factor.precision.ravel()[pair], overlap)


def compute_population_log_prior(population: Population, step: Vector) -> float:
    """Return the log prior of the coefficients of `population` after `step`."""
    total = _sum_corrections(population, step)
    for index in range(len(step)):
        deviation = population.values[index] + step[index] - population.means[index]
        total -= population.precisions[index] * deviation * deviation / 2
    return total


def _sum_corrections(population: Population, step: Vector) -> float:
    """Return the log ratio of the priors of `population` to their normal surrogates, after `step`."""
    total = 0.0
    for correction in population.corrections:
        index = correction.index
        value = population.values[index] + step[index]
        deviation = value - population.means[index]
        total += evaluate_prior(correction.prior, value + correction.offset)
        total += population.precisions[index] * deviation * deviation / 2
    return total


def _draw_step(
    population: Population, root: Matrix, mean: Vector, step: Vector, rng: np.random.Generator
) -> None:
    """Move `step` under the normal with `mean` and the precision's Cholesky `root`, times the corrections.

    An independence proposal suits a weak prior. Elliptical slice sampling (Murray, Adams and MacKay 2010)
    follows, and moves under any prior.
    """
    vectors = np.zeros((3, len(step)))
    proposal, noise, offset = vectors[0], vectors[1], vectors[2]
    add_noise(proposal, 1.0, rng)
    solve_transposed(root, proposal)
    add_scaled(proposal, 1.0, mean)
    if not np.log(rng.random()) >= _sum_corrections(population, proposal) - _sum_corrections(
        population, step
    ):
        copy_vector(step, proposal)
    if len(population.corrections) == 0:
        return
    add_noise(noise, 1.0, rng)
    solve_transposed(root, noise)
    offset[:] = step - mean
    level = _sum_corrections(population, step) + np.log(1 - rng.random())
    angle = 2 * np.pi * rng.random()
    lower, upper = angle - 2 * np.pi, angle
    for _ in range(MAX_SHRINK_COUNT):
        step[:] = mean + np.cos(angle) * offset + np.sin(angle) * noise
        if _sum_corrections(population, step) >= level:
            return
        if angle < 0:
            lower = angle
        else:
            upper = angle
        angle = lower + (upper - lower) * rng.random()
    scale_vector(step, np.nan)


def _rescale_partner(
    partner: Partner, information: Matrix, scores: Vector, step: Vector, chain: Chain
) -> None:
    """Update each sd of `partner` with its standardized effects fixed."""
    factor = partner.factor
    level_count = len(factor.effects[0])
    products = np.empty(len(step))
    for covariance in factor.covariances:
        for index in range(len(covariance.priors)):
            term, root_row = covariance.start + index, covariance.root[index]
            effects, start = factor.effects[term], partner.start + term * level_count
            stop = start + level_count
            for column in range(len(step)):
                products[column] = compute_dot(information[column, start:stop], effects)
            target = _RescalingTarget(
                covariance.priors[index],
                np.sqrt(compute_dot(root_row, root_row)),
                compute_dot(scores[start:stop], effects) - compute_dot(products, step),
                compute_dot(products[start:stop], effects),
            )
            multiplier = np.exp(draw_slice_step(_evaluate_rescaling, target, partner.widths[term:], chain))
            add_scaled(step[start:stop], multiplier - 1, effects)
            scale_vector(effects, multiplier)
            scale_vector(root_row, multiplier)
        refresh_covariance(covariance, factor.precision)


def _evaluate_rescaling(target: _RescalingTarget, x: float) -> float:
    change = np.exp(x) - 1
    likelihood = change * (target.score - change * target.information / 2)
    return float(likelihood + evaluate_prior(target.prior, target.sd * np.exp(x)) + x)
