"""Univariate slice sampling by stepping out and shrinkage (Neal 2003)."""

from collections.abc import Callable

import numpy as np

from mixlang.codegen.routines import Vector
from mixlang.inference.gibbs.routines.records import IS_TUNING, Chain, ScalarPrior

MAX_STEP_COUNT = 12
MAX_SHRINK_COUNT = 200
WIDTH_PER_JUMP = 5.0  # the tuned width, as a multiple of the mean absolute jump
TUNING_RATE = 0.05


def evaluate_prior(prior: ScalarPrior, x: float) -> float:
    """Return the log density of `prior` at `x`."""
    if x < prior.lower or x > prior.upper:
        return -np.inf
    return prior.density((x - prior.location) / prior.unit)


def draw_slice_step[T](
    log_density: Callable[[T, float], float], target: T, width: Vector, chain: Chain
) -> float:
    """Return the next value of a coordinate that is now 0, or NaN if `log_density` of `target` is not finite.

    `width` holds the initial interval's width, which adapts while `chain` is tuning.
    """
    rng, step = chain.rng, width[0]
    level = log_density(target, 0.0) + np.log(1 - rng.random())
    if not abs(level) < np.inf:
        return np.nan
    lower = -step * rng.random()
    upper, lower_count = lower + step, MAX_STEP_COUNT * rng.random()
    for index in range(1, MAX_STEP_COUNT):
        if index > lower_count or not log_density(target, lower) > level:
            break
        lower -= step
    for index in range(MAX_STEP_COUNT - 1, 0, -1):
        if index <= lower_count or not log_density(target, upper) > level:
            break
        upper += step
    for _ in range(MAX_SHRINK_COUNT):
        x = lower + (upper - lower) * rng.random()
        if log_density(target, x) >= level:
            width[0] += chain.options[IS_TUNING] * TUNING_RATE * (WIDTH_PER_JUMP * abs(x) - step)
            return float(x)
        if x < 0:
            lower = x
        else:
            upper = x
    return np.nan
