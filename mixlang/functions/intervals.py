"""Interval arithmetic. A result contains every defined value, but need not be tight."""

from collections.abc import Callable
from math import inf
from typing import Any

import numpy as np

type Interval = tuple[float, float]

REAL_LINE: Interval = (-inf, inf)


def add_intervals(left: Interval, right: Interval) -> Interval:
    """Return the interval of `left + right`."""
    return left[0] + right[0], left[1] + right[1]


def negate_interval(operand: Interval) -> Interval:
    """Return the interval of `-operand`."""
    return -operand[1], -operand[0]


def multiply_intervals(left: Interval, right: Interval) -> Interval:
    """Return the interval of `left * right`. An infinite bound times 0 is 0."""
    corners = [a * b if a and b else 0.0 for a in left for b in right]
    return min(corners), max(corners)


def divide_intervals(numerator: Interval, denominator: Interval) -> Interval:
    """Return the interval of `numerator / denominator`, unbounded if `denominator` can be negative."""
    lower, upper = denominator
    reciprocal = (1 / upper, 1 / lower if lower else inf) if lower >= 0 and upper > 0 else REAL_LINE
    return multiply_intervals(numerator, reciprocal)


def compute_abs_interval(operand: Interval) -> Interval:
    """Return the interval of `abs(operand)`."""
    lower, upper = operand
    return max(lower, -upper, 0.0), max(upper, -lower)


def compute_power_interval(base: Interval, exponent: Interval) -> Interval:
    """Return the interval of `base ^ exponent`."""
    is_even = exponent[0] == exponent[1] and exponent[0] % 2 == 0
    lower, upper = compute_abs_interval(base) if is_even else base
    if lower < 0:
        return REAL_LINE
    corners = np.power([lower, lower, upper, upper], [*exponent, *exponent])
    return float(corners.min()), float(corners.max())


def make_increasing_rule(function: Callable[..., Any], infimum: float) -> Callable[[Interval], Interval]:
    """Return the interval rule of the increasing `function`, which has no value below `infimum`."""

    def map_bounds(operand: Interval) -> Interval:
        lower, upper = function(np.array(operand))  # NaN for a bound outside the domain
        return (infimum if np.isnan(lower) else float(lower)), (inf if np.isnan(upper) else float(upper))

    return map_bounds
