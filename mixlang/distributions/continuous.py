"""The NumPy base class of symmetric location-scale distributions."""

from abc import abstractmethod
from dataclasses import dataclass

import numpy as np

from mixlang.common.arrays import Floats
from mixlang.distributions.base import Shape, UnivariateDistribution


@dataclass(frozen=True, eq=False)
class Symmetric(UnivariateDistribution):
    """`location + scale * z`, where a subclass defines a z that is symmetric about 0."""

    location: Floats
    scale: Floats

    @abstractmethod
    def _draw_standard(self, rng: np.random.Generator, shape: Shape) -> Floats: ...

    @abstractmethod
    def _compute_log_cdf(self, z: Floats) -> Floats: ...

    @abstractmethod
    def _invert_log_cdf(self, log_p: Floats) -> Floats: ...

    @abstractmethod
    def _compute_partial_moment(self, z: Floats, log_mass: Floats) -> Floats:
        """Return an antiderivative of `z` times its density, divided by exp(`log_mass`)."""

    def _standardize_value(self, y: Floats) -> Floats:
        return (y - self.location) / self.scale

    def draw(self, rng: np.random.Generator, shape: Shape) -> Floats:
        return self.location + self.scale * self._draw_standard(rng, shape)

    def mean(self) -> Floats:
        return self.location

    def log_tail(self, y: Floats, upper: bool) -> Floats:
        return self._compute_log_cdf(-self._standardize_value(y) if upper else self._standardize_value(y))

    def inverse_tail(self, log_p: Floats, upper: bool) -> Floats:
        return self.location + (-self.scale if upper else self.scale) * self._invert_log_cdf(log_p)

    def mean_between(self, low: Floats, high: Floats) -> Floats:
        log_mass = self.log_mass(low, high)
        moment = self._compute_partial_moment(
            self._standardize_value(high), log_mass
        ) - self._compute_partial_moment(self._standardize_value(low), log_mass)
        return self.location + self.scale * moment
