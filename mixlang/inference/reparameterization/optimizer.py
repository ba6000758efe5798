"""Local maximisation of a log density by L-BFGS.

Importing SciPy's optimisers takes longer than a whole mode search, and they stop at a value that is not
finite, which is how a density marks the edge of its support.
"""

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from mixlang.common.arrays import Floats
from mixlang.inference.reparameterization.hessian import LogDensityFunction

HISTORY_LENGTH = 8
EXCLUSION_INTERVAL = 50  # iterations
TOLERANCE = 1e-6  # of the predicted gain in log density
MIN_VALLEY_DEPTH = 0.02  # in log density; a shallower one is within the optimiser's error


@dataclass(frozen=True, eq=False)
class Maximum:
    point: Floats
    log_density: float


@dataclass(frozen=True, eq=False)
class Subspace:
    """The points `origin` plus a combination of the columns of `basis`, which moves only `part`."""

    origin: Floats
    part: slice
    basis: Floats

    def get_point(self, coordinates: Floats) -> Floats:
        """Return the point at `coordinates` in the basis."""
        point = self.origin.copy()
        point[self.part] += self.basis @ coordinates
        return point


def maximize_in_subspace(
    density: LogDensityFunction, subspace: Subspace, max_iterations: int = 100
) -> Maximum:
    """Maximise `density` from the origin of `subspace`, whose basis is also the preconditioner."""

    def evaluate_restricted(coordinates: Floats) -> tuple[float, Floats]:
        value, gradient = density(subspace.get_point(coordinates))
        return value, gradient[subspace.part] @ subspace.basis

    result = maximize_density(evaluate_restricted, np.zeros(subspace.basis.shape[1]), max_iterations)
    return Maximum(subspace.get_point(result.point), result.log_density)


def maximize_density(
    density: LogDensityFunction,
    start: Floats,
    max_iterations: int = 100,
    is_excluded: Callable[[Floats], bool] | None = None,
) -> Maximum:
    """Maximise `density` from `start`.

    The result's log density is -inf if `start` is outside the support, or if a long search reaches a point
    for which `is_excluded` is true.
    """
    point, (value, gradient) = start, density(start)
    if not np.isfinite(value + gradient.sum()):
        return Maximum(start, -np.inf)
    history: deque[tuple[Floats, Floats, float]] = deque(maxlen=HISTORY_LENGTH)
    for iteration in range(1, max_iterations + 1):
        if is_excluded and not iteration % EXCLUSION_INTERVAL and is_excluded(point):
            return Maximum(point, -np.inf)
        direction = _compute_direction(gradient, history)
        slope = float(direction @ gradient)
        if slope < TOLERANCE and history and gradient @ gradient > TOLERANCE * 100:
            history.clear()  # the curvature is from a much narrower region
            continue
        if slope < TOLERANCE / 100 or (slope < TOLERANCE and history):
            break
        if (accepted := _search_line(density, point, value, direction, slope)) is None:
            break
        step, decrease = accepted[0] - point, gradient - accepted[2]
        if (product := float(step @ decrease)) > 0:
            history.append((step, decrease, product))
        point, value, gradient = accepted
    return Maximum(point, value)


def _compute_direction(gradient: Floats, history: Sequence[tuple[Floats, Floats, float]]) -> Floats:
    if not history:
        return np.asarray(gradient / max(1.0, float(np.linalg.norm(gradient))))
    direction, factors = gradient, []
    for step, decrease, product in reversed(history):
        factors.append(step @ direction / product)
        direction = direction - factors[-1] * decrease
    _, decrease, product = history[-1]
    direction = direction * (product / (decrease @ decrease))
    for (step, decrease, product), factor in zip(history, reversed(factors), strict=True):
        direction = direction + (factor - decrease @ direction / product) * step
    return direction


def _search_line(
    density: LogDensityFunction, point: Floats, value: float, direction: Floats, slope: float
) -> tuple[Floats, float, Floats] | None:
    """Return a point along `direction` with a sufficient gain over `value`, its value and its gradient."""
    length, best = 1.0, None
    for _ in range(40):
        trial = point + length * direction
        trial_value, gradient = density(trial)
        trial_slope = float(gradient @ direction)
        threshold = value + 1e-4 * length * slope if best is None else best[1]
        if trial_value > threshold and np.isfinite(trial_value + trial_slope):
            best = trial, trial_value, gradient
            if length < 1 or trial_slope < 0.9 * slope:
                break
            length *= 4
        elif best is None:
            length /= 4
        else:
            break
    return best


def select_distinct(density: LogDensityFunction, maxima: Sequence[Maximum]) -> list[Maximum]:
    """Return the `maxima` that a valley of `density` separates from every higher one, highest first."""
    distinct: list[Maximum] = []
    for maximum in sorted(maxima, key=lambda maximum: -maximum.log_density):
        if np.isfinite(maximum.log_density) and all(_has_valley(density, maximum, m) for m in distinct):
            distinct.append(maximum)
    return distinct


def _has_valley(density: LogDensityFunction, lower: Maximum, higher: Maximum) -> bool:
    limit, difference = lower.log_density - MIN_VALLEY_DEPTH, higher.point - lower.point
    fractions = (0.5, 0.25, 0.75, 0.1, 0.9, 0.02, 0.98)
    return any(not density(lower.point + fraction * difference)[0] >= limit for fraction in fractions)


def restrict_basis(basis: Floats, constraints: Floats) -> Floats:
    """Return the directions in the span of `basis` that leave each row of `constraints` constant."""
    rotation = np.linalg.qr((constraints @ basis).T, mode="complete").Q
    return np.asarray(basis @ rotation[:, len(constraints) :])
