"""Distributions in NumPy: draws, expectations and quantiles, for arrays of arguments that broadcast."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, fields, replace
from typing import Any, ClassVar, Self

import numpy as np

from mixlang.common.arrays import Bools, Floats

type Shape = tuple[int, ...]

MAX_EXACT_COUNT = 2.0**53
ZERO, ONE, INFINITY = np.array(0.0), np.array(1.0), np.array(np.inf)


@dataclass(frozen=True, eq=False)
class Distribution(ABC):
    """An array of distributions. The draws and the mean of a joint one have an extra last axis."""

    @abstractmethod
    def draw(self, rng: np.random.Generator, shape: Shape) -> Floats:
        """Draw an array of `shape` from `rng`."""

    @abstractmethod
    def mean(self) -> Floats:
        """Return the mean (infinite or NaN if undefined), or the probability of each category."""


@dataclass(frozen=True, eq=False)
class UnivariateDistribution(Distribution):
    """A scalar distribution. An interval is `low < Y <= high`.

    Infinite intermediate values are expected, so callers suppress NumPy's warnings.
    """

    is_integer_valued: ClassVar[bool] = False

    @property
    def discrete(self) -> bool:
        return self.is_integer_valued

    @abstractmethod
    def log_tail(self, y: Floats, upper: bool) -> Floats:
        """Return log P(Y <= `y`), or log P(Y > `y`) if `upper`."""

    @abstractmethod
    def mean_between(self, low: Floats, high: Floats) -> Floats:
        """Return the mean conditional on `low` < Y <= `high`."""

    def inverse_tail(self, log_p: Floats, upper: bool) -> Floats:
        """Return the smallest y whose log lower tail is >= `log_p`, or whose `upper` tail is <= it."""

        def is_reached(y: Floats) -> Bools:
            return self.log_tail(y, True) <= log_p if upper else self.log_tail(y, False) >= log_p

        shape = is_reached(np.zeros(())).shape
        if self.discrete:
            low, high = np.full(shape, -1.0), np.zeros(shape)
            while (is_too_low := ~is_reached(high) & (high < MAX_EXACT_COUNT)).any():
                low, high = np.where(is_too_low, high, low), np.where(is_too_low, 4 * high + 3, high)
            while (is_unresolved := (high - low > 1) & (high < MAX_EXACT_COUNT)).any():
                middle = np.where(is_unresolved, (low + high) // 2, high)
                is_sufficient = is_reached(middle)
                low, high = np.where(is_sufficient, low, middle), np.where(is_sufficient, middle, high)
            return high
        # Floats of one sign are ordered as their bits are, so 63 halvings need no starting bracket.
        sign = np.where(is_reached(np.full(shape, -np.finfo(float).tiny)), -1.0, 1.0)
        bits = np.zeros(shape, np.int64)
        for bit in reversed(range(63)):
            candidate = np.asarray(np.minimum(bits | 1 << bit, np.array(np.inf).view(np.int64)))
            bits = np.where(is_reached(sign * candidate.view(float)) == (sign < 0), candidate, bits)
        return np.asarray(sign * bits.view(float))

    def draw_nonzero(self, rng: np.random.Generator, shape: Shape) -> Floats | None:
        """Draw an array of `shape` from `rng` given Y > 0, or return None if that has no closed form."""
        return None

    def quantile(self, p: Floats) -> Floats:
        """Return the quantile at probability `p`."""
        return self.inverse_tail(np.log(p), upper=False)

    def log_mass(self, low: Floats, high: Floats) -> Floats:
        """Return log P(`low` < Y <= `high`)."""
        if is_known_true(high == np.inf):
            return self.log_tail(low, True)
        log_lower_tail = self.log_tail(low, False)
        from_below = log_diff_exp(self.log_tail(high, False), log_lower_tail)
        if is_known_true(log_lower_tail < np.log(0.5)):
            return from_below
        from_above = log_diff_exp(self.log_tail(low, True), self.log_tail(high, True))
        return np.where(log_lower_tail < np.log(0.5), from_below, from_above)

    def select_elements(self, mask: Bools) -> Self:
        """Return the distributions at which `mask` is true, as a flat array."""

        def select_value(value: Any) -> Any:
            if isinstance(value, tuple):
                return tuple(map(select_value, value))
            if isinstance(value, UnivariateDistribution):
                return value.select_elements(mask)
            return np.broadcast_to(value, mask.shape)[mask]

        return replace(
            self, **{field.name: select_value(getattr(self, field.name)) for field in fields(self)}
        )


def is_traced(value: object) -> bool:
    """Return whether `value` stands for an array or a generator in code that is being compiled."""
    return not isinstance(value, np.ndarray | np.generic | np.random.Generator | float | int)


def is_known_true(condition: Bools) -> bool:
    """Return whether every element of `condition` is true. A traced one is unknown, and gives False."""
    return not is_traced(condition) and bool(np.all(condition))


def log_diff_exp(a: Floats, b: Floats) -> Floats:
    """Return log(exp(`a`) - exp(`b`)), or -inf unless `a` > `b`."""
    return np.where(a > b, a + np.log(-np.expm1(b - a)), -np.inf)


def draw_category_indices(rng: np.random.Generator, shape: Shape, weights: tuple[Floats, ...]) -> Floats:
    """Draw an array of `shape` of indices into `weights`, which sum to 1."""
    remainder, index = rng.random(shape), np.zeros(shape)
    for weight in weights[:-1]:
        remainder -= weight
        index += remainder >= 0
    return index


def stack_last_axis(parts: tuple[Floats, ...]) -> Floats:
    """Broadcast `parts` and stack them along a new last axis."""
    return np.stack(np.broadcast_arrays(*parts), axis=-1)
