"""The update of the shift of a log-normal outcome. Given the shift, the model is a linear mixed model.

Another shift changes the log outcome by nearly an affine map, so the other parameters all but determine it.
The update therefore applies that map to the coefficients, the effects and all sds as well.
"""

from dataclasses import dataclass

import numpy as np

from mixlang.codegen.routines import Vector
from mixlang.inference.gibbs.routines.covariances import refresh_covariance
from mixlang.inference.gibbs.routines.dense import compute_population_log_prior
from mixlang.inference.gibbs.routines.linear_algebra import (
    add_scaled,
    compute_dot,
    multiply_sparse,
    scale_vector,
)
from mixlang.inference.gibbs.routines.records import (
    RESIDUAL_SUM,
    SHIFT,
    SIGMA,
    UPDATES_SCALES,
    Chain,
    OutcomeShift,
)
from mixlang.inference.gibbs.routines.slice_sampling import draw_slice_step, evaluate_prior

_VALUE, _CENTER, _SPREAD, _LOG_SUM = range(4)
"""Indices in the moments of a log outcome."""


@dataclass(frozen=True, eq=False)
class _ShiftTarget:
    """The log of a multiplier of the distance from the shift to the least observation."""

    shift: OutcomeShift
    chain: Chain
    fitted: Vector  # less the part of the current center
    current: Vector  # the moments at the current shift
    proposed: Vector  # the moments at the last evaluation, as are the next two fields
    deviations: Vector  # of the log outcome from the part of its center
    step: Vector  # of the coefficients


def update_shift(shift: OutcomeShift, chain: Chain) -> None:
    """Update `shift` and rescale `chain`. Then recompute its responses and its residual sum of squares."""
    row_count, values = len(shift.observations), chain.population.values
    rows, moments, step = np.empty((2, row_count)), np.empty((2, 4)), np.empty(len(values))
    fitted, deviations, current, proposed = rows[0], rows[1], moments[0], moments[1]
    _compute_moments(shift, chain.scalars[SHIFT], deviations, current)
    multiply_sparse(fitted, shift.design, chain.coefficients)
    add_scaled(fitted, 1.0, shift.baseline)
    add_scaled(fitted, -current[_CENTER], shift.constant)
    target, x = _ShiftTarget(shift, chain, fitted, current, proposed, deviations, step), 0.0
    if chain.options[UPDATES_SCALES] > 0:
        x = draw_slice_step(_evaluate_shift, target, shift.widths, chain)
    _evaluate_shift(target, x)
    ratio = proposed[_SPREAD] / current[_SPREAD]
    add_scaled(values, 1.0, step)
    for block in chain.blocks:
        scale_vector(block.factor.effects.ravel(), ratio)
        for covariance in block.factor.covariances:
            scale_vector(covariance.root.ravel(), ratio)
            refresh_covariance(covariance, block.factor.precision)
    chain.scalars[SHIFT] = proposed[_VALUE]
    chain.scalars[SIGMA] *= ratio
    scale_vector(fitted, -ratio)
    add_scaled(fitted, 1.0, deviations)
    chain.scalars[RESIDUAL_SUM] = compute_dot(fitted, fitted)
    shift.log_density[0] = _compute_shift_terms(shift, proposed)
    add_scaled(deviations, proposed[_CENTER], shift.constant)
    add_scaled(deviations, -1.0, shift.baseline)
    products = np.empty(len(chain.coefficients))
    multiply_sparse(products, shift.transposed_design, deviations)
    multiply_sparse(shift.responses, shift.projection, products)


def _compute_moments(shift: OutcomeShift, value: float, deviations: Vector, moments: Vector) -> None:
    """Store the `moments` and the `deviations` of the log outcome at the shift `value`."""
    deviations[:] = np.log(shift.observations - value)
    moments[_VALUE], moments[_LOG_SUM] = value, np.sum(deviations)
    add_scaled(deviations, -1.0, shift.offset)
    moments[_CENTER] = compute_dot(deviations, shift.constant) / len(deviations)
    add_scaled(deviations, -moments[_CENTER], shift.constant)
    moments[_SPREAD] = np.sqrt(compute_dot(deviations, deviations))


def _compute_shift_terms(shift: OutcomeShift, moments: Vector) -> float:
    """Return the log prior of the shift, plus the log-Jacobians of its coordinate and of the outcome."""
    value = moments[_VALUE]
    return float(evaluate_prior(shift.prior, value) + np.log(shift.minimum - value) - moments[_LOG_SUM])


def _evaluate_shift(target: _ShiftTarget, x: float) -> float:
    shift, chain, current, proposed = target.shift, target.chain, target.current, target.proposed
    value, population = current[_VALUE], chain.population
    _compute_moments(shift, value - (shift.minimum - value) * (np.exp(x) - 1), target.deviations, proposed)
    ratio = proposed[_SPREAD] / current[_SPREAD]
    change, sigma = proposed[_CENTER] - ratio * current[_CENTER], ratio * chain.scalars[SIGMA]
    target.step[:] = (ratio - 1) * (population.values + shift.origins) + change * shift.constant_weights
    residual_sum = (target.deviations - ratio * target.fitted) @ (target.deviations - ratio * target.fitted)
    total = _compute_shift_terms(shift, proposed) - residual_sum / (2 * sigma * sigma)
    total += compute_population_log_prior(population, target.step) + evaluate_prior(chain.sigma_prior, sigma)
    # The Jacobian of the effects cancels the change in their prior.
    power = len(population.values) + 1 - chain.row_count
    for block in chain.blocks:
        for covariance in block.factor.covariances:
            for term in range(len(covariance.priors)):
                sd = ratio * np.sqrt(compute_dot(covariance.root[term], covariance.root[term]))
                total += evaluate_prior(covariance.priors[term], sd)
                power += 1
    return float(total + power * np.log(ratio))
