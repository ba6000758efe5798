"""The NumPy base class of counts, and the NumPy distribution of categories."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from itertools import pairwise

import numpy as np

from mixlang.common.arrays import Floats
from mixlang.distributions.base import (
    Distribution,
    Shape,
    UnivariateDistribution,
    draw_category_indices,
    is_known_true,
    stack_last_axis,
)


@dataclass(frozen=True, eq=False)
class Count(UnivariateDistribution):
    """A distribution on the non-negative integers."""

    is_integer_valued = True

    @abstractmethod
    def _compute_tail(self, k: Floats, upper: bool) -> Floats:
        """Return the lower or `upper` tail probability at a count `k` below the maximum."""

    @abstractmethod
    def _build_size_biased(self) -> Count:
        """Return the distribution of Y - 1 when each value of Y is weighted by its size."""

    def _get_maximum(self) -> Floats | float:
        return np.inf

    def log_tail(self, y: Floats, upper: bool) -> Floats:
        if is_known_true(y < 0):
            return np.full(np.shape(y), 0.0 if upper else -np.inf)
        inside = np.where(y >= self._get_maximum(), not upper, self._compute_tail(np.floor(y), upper))
        return np.log(np.where(y < 0, upper, inside))

    def mean_between(self, low: Floats, high: Floats) -> Floats:
        mass_ratio = np.exp(self._build_size_biased().log_mass(low - 1, high - 1) - self.log_mass(low, high))
        return self.mean() * mass_ratio


@dataclass(frozen=True, eq=False)
class Categorical(Distribution):
    """A distribution whose draws are category indices."""

    probabilities: tuple[Floats, ...]

    def draw(self, rng: np.random.Generator, shape: Shape) -> Floats:
        return draw_category_indices(rng, shape, self.probabilities)

    def mean(self) -> Floats:
        return stack_last_axis(self.probabilities)


def compute_softmax(logits: tuple[Floats, ...]) -> tuple[Floats, ...]:
    """Return the probability of each of `logits`."""
    largest = reduce(np.maximum, logits)
    weights = [np.exp(logit - largest) for logit in logits]
    reciprocal = 1 / reduce(np.add, weights)
    return tuple(weight * reciprocal for weight in weights)


def build_ordinal(
    cdf: Callable[[Floats], Floats], eta: Floats, theta: tuple[Floats, ...], disc: Floats | float = 1.0
) -> Categorical:
    """Return the distribution with P(Y <= k) = `cdf`(`disc` * (`theta`[k] - `eta`))."""
    cutpoints = [disc * (threshold - eta) for threshold in theta]
    # A symmetric cdf is precise below 0, so each cutpoint keeps its smaller tail.
    tails = [(cutpoint > 0, cdf(-np.abs(cutpoint))) for cutpoint in cutpoints]
    boundaries = [(np.array(False), np.zeros(())), *tails, (np.array(True), np.zeros(()))]
    return Categorical(
        tuple(
            np.where(low_is_positive, low - high, np.where(high_is_positive, 1 - low - high, high - low))
            for (low_is_positive, low), (high_is_positive, high) in pairwise(boundaries)
        )
    )
