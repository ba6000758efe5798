"""The ratio of two normalising constants from draws of both densities, by Bennett's acceptance ratio."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from mixlang.common.arrays import Floats

MIN_OVERLAP = 10  # in draws of either density
_BRACKET_MARGIN = 30.0  # draws outside the other density's support move the root beyond the finite ratios


@dataclass(frozen=True, eq=False)
class Bridge:
    """`log_ratio` is that of the target's constant to the base's.

    Its Monte Carlo error is that of the mean of `base_influence` plus the mean of `target_influence`.
    """

    log_ratio: float
    base_influence: Floats
    target_influence: Floats


def solve_bridge(base_log_ratios: Floats, target_log_ratios: Floats) -> Bridge | None:
    """Return the bridge between two densities, or None if their draws hardly overlap.

    The arguments are log(target / base) at the draws of the base and at those of the target.
    """
    ratios = np.concatenate([base_log_ratios.ravel(), target_log_ratios.ravel()])
    if not len(ratios := ratios[np.isfinite(ratios)]):
        return None
    lower, upper = ratios.min() - _BRACKET_MARGIN, ratios.max() + _BRACKET_MARGIN
    for _ in range(2200):  # enough to halve any interval of floats down to the tolerance
        log_ratio = (lower + upper) / 2
        forward = special.expit(base_log_ratios - log_ratio)
        backward = special.expit(log_ratio - target_log_ratios)
        if upper - lower < 1e-13 * max(1.0, abs(log_ratio)):
            break
        lower, upper = (log_ratio, upper) if forward.mean() > backward.mean() else (lower, log_ratio)
    if not min(forward.sum(), backward.sum()) > MIN_OVERLAP:
        return None
    return Bridge(float(log_ratio), np.asarray(forward / forward.mean(), float), -backward / backward.mean())
