"""The skew-normal family, by location and scale or by mean and sd."""

from dataclasses import dataclass
from math import log, pi, sqrt
from typing import Any

import numpy as np

from mixlang.common.arrays import Floats
from mixlang.common.deferred import pt, special, stats
from mixlang.common.log_space import LOG_2, LOG_SQRT_2PI, log_ndtr, log_sum_exp
from mixlang.common.tensors import Tensor, select_where
from mixlang.distributions.base import Distribution, Shape, UnivariateDistribution
from mixlang.distributions.families.location_scale import Normal
from mixlang.distributions.family import Example, Family
from mixlang.distributions.signature import ArgumentSpec, DistributionSpec

_SKEWNESS = ArgumentSpec("alpha", synonyms=("shape",))


@dataclass(frozen=True, eq=False)
class SkewNormal(UnivariateDistribution):
    """The skew-normal distribution."""

    xi: Floats
    omega: Floats
    alpha: Floats

    @staticmethod
    def compute_standard_mean(alpha: Floats) -> Floats:
        mean: Floats = np.sqrt(2 / np.pi) * alpha / np.hypot(1, alpha)
        return mean

    def draw(self, rng: np.random.Generator, shape: Shape) -> Floats:
        half_normal, normal = np.abs(rng.standard_normal(shape)), rng.standard_normal(shape)
        return self.xi + self.omega * (self.alpha * half_normal + normal) / np.hypot(1, self.alpha)

    def mean(self) -> Floats:
        return self.xi + self.omega * self.compute_standard_mean(self.alpha)

    def log_tail(self, y: Floats, upper: bool) -> Floats:
        sign = -1 if upper else 1
        z = sign * (y - self.xi) / self.omega
        return np.log((special.ndtr(z) - 2 * special.owens_t(z, sign * self.alpha)).clip(0, 1))

    def mean_between(self, low: Floats, high: Floats) -> Floats:
        def compute_density(z: Floats) -> Floats:
            return np.where(
                np.isinf(z), 0, 2 * np.exp(-z * z / 2 - LOG_SQRT_2PI) * special.ndtr(self.alpha * z)
            )

        scaled_normal = Normal(self.xi, self.omega / np.hypot(1, self.alpha))
        moment = self.compute_standard_mean(self.alpha) * np.exp(scaled_normal.log_mass(low, high))
        moment = (
            moment
            + compute_density((low - self.xi) / self.omega)
            - compute_density((high - self.xi) / self.omega)
        )
        return self.xi + self.omega * moment / np.exp(self.log_mass(low, high))


class _SkewNormalDensity(Family):
    """The density of both parameterizations."""

    def _standardize_value(self, y: Tensor) -> tuple[Tensor, Tensor]:
        """Return the standardised `y` and the log of the scale."""
        if "xi" in self.args:
            return (y - self.args["xi"].value) * self.args["omega"].reciprocal, self.args["omega"].log
        alpha, sd = self.args["alpha"].value, self.args["sd"]
        mean_z = sqrt(2 / pi) * alpha / pt.sqrt(1 + pt.square(alpha))
        sd_z = pt.sqrt(1 - pt.square(mean_z))
        return (y - self.args["mean"].value) * (sd_z * sd.reciprocal) + mean_z, sd.log - pt.log(sd_z)

    @staticmethod
    def _build_standard_log_density(z: Tensor, alpha: Tensor) -> Tensor:
        return log_ndtr(alpha * z) - 0.5 * pt.square(z) + (LOG_2 - LOG_SQRT_2PI)

    def _build_log_density(self, y: Tensor) -> Tensor:
        z, log_scale = self._standardize_value(y)
        return self._build_standard_log_density(z, self.args["alpha"].value) - log_scale

    def _build_log_tail(self, y: Tensor, upper: bool) -> Tensor:
        sign = -1.0 if upper else 1.0
        z, alpha = sign * self._standardize_value(y)[0], sign * self.args["alpha"].value
        central_value = pt.log(0.5 * pt.erfc(-sqrt(0.5) * z) - 2 * pt.owens_t(z, alpha))
        # In the tail that difference cancels. There the density falls almost exponentially, which suits
        # Gauss-Laguerre quadrature.
        curvature = 1 + pt.square(pt.maximum(alpha, 0))
        rate = -z * curvature
        tail_value = log_sum_exp(
            [
                self._build_standard_log_density(z - node / rate, alpha) + (node + log(weight))
                for node, weight in zip(*np.polynomial.laguerre.laggauss(6), strict=True)
            ]
        )
        return select_where(z * pt.sqrt(curvature) < -5, tail_value - pt.log(rate), central_value)


class SkewNormalFamily(_SkewNormalDensity):
    """The skew-normal family with location `xi` and scale `omega`."""

    spec = DistributionSpec(
        "SkewNormal",
        (ArgumentSpec("xi", synonyms=("location",)), ArgumentSpec("omega", "scale", ("scale",)), _SKEWNESS),
        location="xi",
        scale="omega",
    )
    example = Example({"xi": 1.5, "omega": 2, "alpha": 3}, (-30, 90))

    @staticmethod
    def build_numpy(xi: Floats, omega: Floats, alpha: Floats) -> Distribution:
        return SkewNormal(xi, omega, alpha)

    @staticmethod
    def build_scipy(xi: Floats, omega: Floats, alpha: Floats) -> Any:
        return stats.skewnorm(alpha, xi, omega)


class SkewNormalMeanFamily(_SkewNormalDensity):
    """The skew-normal family by its mean and sd."""

    spec = DistributionSpec(
        "SkewNormalMean",
        (ArgumentSpec("mean"), ArgumentSpec("sd", "scale", ("sigma",)), _SKEWNESS),
        location="mean",
        scale="sd",
        variant_of="SkewNormal",
        dispersion_arguments=("sd", "alpha"),
    )
    example = Example({"mean": 1.5, "sd": 2, "alpha": -3}, (-15, 10))

    @staticmethod
    def build_numpy(mean: Floats, sd: Floats, alpha: Floats) -> Distribution:
        standard_mean = SkewNormal.compute_standard_mean(alpha)
        omega = sd / np.sqrt(1 - standard_mean**2)
        return SkewNormal(mean - omega * standard_mean, omega, alpha)

    @staticmethod
    def build_scipy(mean: Floats, sd: Floats, alpha: Floats) -> Any:
        omega = sd / stats.skewnorm(alpha).std()
        return stats.skewnorm(alpha, mean - omega * stats.skewnorm(alpha).mean(), omega)
