"""The likelihood integrated over standard normal variates, for every draw of the other parameters at once.

Draws from the prior would nearly all miss the narrow mode that many rows give. So Newton's method finds each
draw's mode, and importance sampling from a Student t around it corrects the Laplace approximation.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import combinations
from math import lgamma, log

import numpy as np

from mixlang.common.arrays import Floats, Ints
from mixlang.inference.reparameterization.hessian import make_positive_definite

DIFFERENCE_STEP = 0.02  # of the finite differences
MAX_NEWTON_STEP = 4.0
MAX_ITERATIONS = 30
MAX_BACKTRACKS = 4
MAX_CONDITION_NUMBER = 1e10
MODE_TOLERANCE = 0.05  # a squared distance from the mode, in posterior sds
ANTITHETIC_PAIR_COUNT = 2  # of importance samples, for each draw


@dataclass(frozen=True, eq=False)
class Integrand:
    """A log-likelihood that is a sum over cells, each of which depends on few of the z values.

    `slots` is cells by slots: the z value that the cell takes from that slot, or -1. No z value is in two
    slots, so perturbing one slot gives every cell's derivative in one evaluation.
    """

    log_lik: Callable[[Floats], Floats]  # from draws by z values, to draws by cells
    slots: Ints

    @property
    def size(self) -> int:
        """Return the number of z values."""
        return int(self.slots.max()) + 1


def estimate_log_marginal_likelihood(
    integrand: Integrand, draw_count: int, rng: np.random.Generator
) -> Floats:
    """Return the log of an unbiased estimate of the mean of `integrand`, for each of `draw_count` draws."""
    mode, factor = _find_mode(integrand, draw_count)
    size = integrand.size
    degrees_of_freedom = 6 + 2 * size
    constant = (
        lgamma((degrees_of_freedom + size) / 2)
        - lgamma(degrees_of_freedom / 2)
        - size / 2 * log(degrees_of_freedom / 2)
    )
    log_normalizer = constant + np.log(np.diagonal(factor, axis1=1, axis2=2)).sum(axis=1)
    log_weights = []
    for _ in range(ANTITHETIC_PAIR_COUNT):
        t = rng.standard_normal((draw_count, size)) / np.sqrt(
            rng.chisquare(degrees_of_freedom, (draw_count, 1)) / degrees_of_freedom
        )
        offset = np.linalg.solve(factor.mT, t[..., None])[..., 0]
        log_proposal = log_normalizer - (degrees_of_freedom + size) / 2 * np.log1p(
            (t**2).sum(axis=1) / degrees_of_freedom
        )
        log_weights += [
            _compute_log_joint(z, integrand.log_lik(z)) - log_proposal for z in (mode + offset, mode - offset)
        ]
    return np.asarray(np.logaddexp.reduce(log_weights, axis=0) - log(len(log_weights)))


def _compute_log_joint(z_values: Floats, cell_log_lik: Floats) -> Floats:
    total = cell_log_lik.sum(axis=1) - (z_values**2).sum(axis=1) / 2
    return np.where(np.isnan(total), -np.inf, total)


def _find_mode(integrand: Integrand, draw_count: int) -> tuple[Floats, Floats]:
    """Return each draw's mode and the Cholesky factor of its precision.

    An inexact mode costs precision, and adds no bias.
    """
    z_values = np.zeros((draw_count, integrand.size))
    cell_log_lik = integrand.log_lik(z_values)
    for _ in range(MAX_ITERATIONS):
        gradient, precision = _compute_derivatives(integrand, z_values, cell_log_lik)
        precision, factor = _factorize_precision(precision)
        step = np.linalg.solve(precision, gradient[..., None])[..., 0]
        if not (is_unconverged := (step * gradient).sum(axis=1) > MODE_TOLERANCE).any():
            return z_values + step, factor
        step /= np.maximum(1, np.abs(step).max(axis=1, keepdims=True) / MAX_NEWTON_STEP)
        has_moved = np.zeros(draw_count, bool)
        for _ in range(MAX_BACKTRACKS):
            trial_log_lik = integrand.log_lik(z_values + step)
            is_improved = ~has_moved & (
                _compute_log_joint(z_values + step, trial_log_lik)
                > _compute_log_joint(z_values, cell_log_lik)
            )
            z_values[is_improved], cell_log_lik[is_improved] = (
                (z_values + step)[is_improved],
                trial_log_lik[is_improved],
            )
            if not (is_unconverged & ~(has_moved := has_moved | is_improved)).any():
                break
            step /= 3
        if not (is_unconverged & has_moved).any():
            break
    return z_values, factor


def _compute_derivatives(
    integrand: Integrand, z_values: Floats, cell_log_lik: Floats
) -> tuple[Floats, Floats]:
    """Return the gradient and the negative Hessian at `z_values`, including the standard normal prior."""
    slots, size = integrand.slots.T, integrand.size
    offsets = [DIFFERENCE_STEP * np.isin(np.arange(size), slot) for slot in slots]
    forward, backward = (
        [integrand.log_lik(z_values + sign * offset) for offset in offsets] for sign in (1, -1)
    )
    gradient, precision = -z_values.T.copy(), np.eye(size)[..., None].repeat(len(z_values), axis=2)

    def accumulate(total: Floats, values: Floats, *indices: Ints) -> None:
        is_used = np.min(indices, axis=0) >= 0
        np.add.at(
            total, tuple(p[is_used] for p in indices), np.nan_to_num(values.T[is_used], posinf=0, neginf=0)
        )

    for k, slot in enumerate(slots):
        accumulate(gradient, (forward[k] - backward[k]) / (2 * DIFFERENCE_STEP), slot)
        accumulate(precision, (2 * cell_log_lik - forward[k] - backward[k]) / DIFFERENCE_STEP**2, slot, slot)
    for j, k in combinations(range(len(slots)), 2):
        if ((slots[j] >= 0) & (slots[k] >= 0)).any():
            mixed = (
                forward[j] + forward[k] - cell_log_lik - integrand.log_lik(z_values + offsets[j] + offsets[k])
            ) / DIFFERENCE_STEP**2
            accumulate(precision, mixed, slots[j], slots[k])
            accumulate(precision, mixed, slots[k], slots[j])
    return gradient.T, precision.transpose(2, 0, 1)


def _factorize_precision(precision: Floats) -> tuple[Floats, Floats]:
    """Return `precision` made positive definite, and its Cholesky factor.

    Where the log density is not concave, as in the tail of a Student t, eigenvalues are at least the prior's,
    1.
    """
    try:
        return precision, np.asarray(np.linalg.cholesky(precision), float)
    except np.linalg.LinAlgError:
        # The floor grows with the norm, to bound the condition number.
        floors = np.maximum(1, np.linalg.matrix_norm(precision, ord=np.inf) / MAX_CONDITION_NUMBER)
        repaired = make_positive_definite(
            precision, 1.0, np.broadcast_to(floors[:, None], precision.shape[:2])
        )
        return repaired, np.asarray(np.linalg.cholesky(repaired), float)
