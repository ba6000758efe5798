"""NumPy distributions that wrap other distributions."""

from dataclasses import dataclass
from functools import reduce
from typing import Any, cast

import numpy as np

from mixlang.common.arrays import Bools, Floats
from mixlang.distributions.base import (
    ZERO,
    Distribution,
    Shape,
    UnivariateDistribution,
    draw_category_indices,
    is_known_true,
    is_traced,
    log_diff_exp,
)

MIN_ACCEPTANCE_RATE = 0.15  # above this rate, rejection sampling is cheaper than inversion
MAX_TRACED_PROPOSALS = 32


@dataclass(frozen=True, eq=False)
class Truncated(UnivariateDistribution):
    """`base`, renormalised between inclusive bounds."""

    base: UnivariateDistribution
    lower: Floats
    upper: Floats

    @property
    def discrete(self) -> bool:
        return self.base.discrete

    @property
    def _exclusive_lower(self) -> Floats:
        """Return the lower bound as the open end of an interval."""
        return np.ceil(self.lower) - 1 if self.discrete else np.nextafter(self.lower, -np.inf)

    def _clip_to_bounds(self, y: Floats, log_mass: Floats) -> Floats:
        """Clip `y` to the bounds; where `log_mass` underflows, return the nearer bound."""
        lower, upper = (
            (self._exclusive_lower + 1, np.floor(self.upper)) if self.discrete else (self.lower, self.upper)
        )
        if np.any(has_underflow := log_mass == -np.inf):
            y = np.where(
                has_underflow,
                np.where(self.base.log_tail(self._exclusive_lower, False) < -1, upper, lower),
                y,
            )
        return np.asarray(np.clip(y, lower, upper))

    def draw(self, rng: np.random.Generator, shape: Shape) -> Floats:
        is_hurdle = self.discrete and is_known_true((self.lower == 1) & (self.upper == np.inf))
        if is_hurdle and (y := self.base.draw_nonzero(rng, shape)) is not None:
            return y

        def propose_values(generator: np.random.Generator) -> tuple[Floats, Bools]:
            values = self.base.draw(generator, shape)
            return values, (values < self.lower) | (values > self.upper)

        if is_traced(rng):
            return cast(Floats, cast(Any, rng).draw_accepted(propose_values, MAX_TRACED_PROPOSALS))
        y, outside = propose_values(rng)
        if count := int(outside.sum()):
            rejected = self.select_elements(outside)
            if count < (1 - MIN_ACCEPTANCE_RATE) * outside.size:
                y[outside] = rejected.draw(rng, (count,))
            else:
                y[outside] = rejected.inverse_tail(-rng.standard_exponential(count), upper=False)
        return y

    def mean(self) -> Floats:
        mean = self.base.mean_between(self._exclusive_lower, self.upper)
        if is_traced(mean) or np.isfinite(mean).all():  # a kernel leaves a mean that is not finite to NumPy
            return mean
        return self._clip_to_bounds(mean, self.base.log_mass(self._exclusive_lower, self.upper))

    def mean_between(self, low: Floats, high: Floats) -> Floats:
        return self.base.mean_between(np.maximum(low, self._exclusive_lower), np.minimum(high, self.upper))

    def log_tail(self, y: Floats, upper: bool) -> Floats:
        y = np.clip(y, self._exclusive_lower, self.upper)
        part = self.base.log_mass(y, self.upper) if upper else self.base.log_mass(self._exclusive_lower, y)
        return part - self.base.log_mass(self._exclusive_lower, self.upper)

    def inverse_tail(self, log_p: Floats, upper: bool) -> Floats:
        base, log_mass = self.base, self.base.log_mass(self._exclusive_lower, self.upper)
        complement = log_diff_exp(np.zeros(()), log_p)
        log_lower_tail, log_upper_tail = (complement, log_p) if upper else (log_p, complement)
        log_lower_tail = np.logaddexp(base.log_tail(self._exclusive_lower, False), log_lower_tail + log_mass)
        log_upper_tail = np.logaddexp(base.log_tail(self.upper, True), log_upper_tail + log_mass)
        log_lower_tail, log_upper_tail = np.broadcast_arrays(log_lower_tail, log_upper_tail)
        # Invert the smaller tail, which is the precise one.
        y, low = np.empty(log_lower_tail.shape), np.asarray(log_lower_tail < log_upper_tail)
        y[low] = base.select_elements(low).inverse_tail(log_lower_tail[low], upper=False)
        y[~low] = base.select_elements(np.asarray(~low)).inverse_tail(log_upper_tail[~low], upper=True)
        return self._clip_to_bounds(y, log_mass)


@dataclass(frozen=True, eq=False)
class PointMass(UnivariateDistribution):
    """The point mass at the integer `value`."""

    value: Floats
    is_integer_valued = True

    def draw(self, rng: np.random.Generator, shape: Shape) -> Floats:
        return np.broadcast_to(self.value, shape).copy()

    def mean(self) -> Floats:
        return self.value

    def mean_between(self, low: Floats, high: Floats) -> Floats:
        return self.value

    def log_tail(self, y: Floats, upper: bool) -> Floats:
        return np.where((y < self.value) == upper, 0.0, -np.inf)


@dataclass(frozen=True, eq=False)
class JointMixture(Distribution):
    """A mixture of vectors or of categories."""

    weights: tuple[Floats, ...]
    components: tuple[Distribution, ...]

    def draw(self, rng: np.random.Generator, shape: Shape) -> Floats:
        component_indices = draw_category_indices(rng, shape, self.weights)
        y = self.components[0].draw(rng, shape)
        for index, component in enumerate(self.components[1:], 1):
            y[component_indices == index] = component.draw(rng, shape)[component_indices == index]
        return y

    def mean(self) -> Floats:
        parts = zip(self.weights, self.components, strict=True)
        return np.asarray(sum(weight[..., None] * component.mean() for weight, component in parts))


@dataclass(frozen=True, eq=False)
class Mixture(JointMixture, UnivariateDistribution):
    """A mixture of scalar distributions."""

    components: tuple[UnivariateDistribution, ...]

    @property
    def discrete(self) -> bool:
        return all(component.discrete for component in self.components)

    def draw(self, rng: np.random.Generator, shape: Shape) -> Floats:
        component_indices = draw_category_indices(rng, shape, self.weights)
        y = self.components[0].draw(rng, shape)
        for index, component in enumerate(self.components[1:], 1):
            y = np.where(component_indices == index, component.draw(rng, shape), y)
        return y

    def mean(self) -> Floats:
        parts = zip(self.weights, self.components, strict=True)
        return reduce(np.add, (weight * component.mean() for weight, component in parts))

    def log_tail(self, y: Floats, upper: bool) -> Floats:
        total = np.array(-np.inf)
        for weight, component in zip(self.weights, self.components, strict=True):
            total = np.logaddexp(total, np.log(weight) + component.log_tail(y, upper))
        return total

    def mean_between(self, low: Floats, high: Floats) -> Floats:
        total, log_mass = np.zeros(()), self.log_mass(low, high)
        for weight, component in zip(self.weights, self.components, strict=True):
            mass_ratio = weight * np.exp(component.log_mass(low, high) - log_mass)
            total = total + np.where(mass_ratio == 0, 0, mass_ratio * component.mean_between(low, high))
        return total


def build_zero_inflated(p: Floats, base: UnivariateDistribution) -> Mixture:
    """Return zero with probability `p`, and otherwise a value of `base`."""
    return Mixture((p, 1 - p), (PointMass(ZERO), base))


def build_hurdle(p: Floats, base: UnivariateDistribution) -> Mixture:
    """Return zero with probability `p`, and otherwise a nonzero value of `base`."""
    return build_zero_inflated(p, Truncated(base, np.ones(()), np.array(np.inf)) if base.discrete else base)
