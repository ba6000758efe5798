"""The exponentially modified Gaussian family."""

from dataclasses import dataclass
from math import sqrt
from typing import Any

import numpy as np

from mixlang.common.arrays import Floats
from mixlang.common.deferred import pt, special, stats
from mixlang.common.log_space import log_diff_exp, log_ndtr, log_sum_exp
from mixlang.common.tensors import Tensor, select_where
from mixlang.distributions import base
from mixlang.distributions.base import Distribution, Shape, UnivariateDistribution
from mixlang.distributions.families.location_scale import Normal
from mixlang.distributions.family import Example, Family
from mixlang.distributions.signature import SD, ArgumentSpec, DistributionSpec

_TAU = ArgumentSpec("tau", "scale", ("beta",), {"rate": -1.0})


@dataclass(frozen=True, eq=False)
class ExGaussian(UnivariateDistribution):
    """The sum of `normal` and an exponential with mean `tau`."""

    normal: Normal
    tau: Floats

    def draw(self, rng: np.random.Generator, shape: Shape) -> Floats:
        return self.normal.draw(rng, shape) + self.tau * rng.standard_exponential(shape)

    def mean(self) -> Floats:
        return self.normal.location + self.tau

    def _compute_log_correction(self, y: Floats) -> Floats:
        """Return log P(normal component <= `y` < sum), which equals log(tau * density)."""
        z, ratio = (y - self.normal.location) / self.normal.scale, self.normal.scale / self.tau
        scaled = np.log(special.erfcx((ratio - z) / np.sqrt(2)) / 2) - z * z / 2
        return np.where(ratio > z, scaled, ratio * (ratio / 2 - z) + special.log_ndtr(z - ratio))

    def log_tail(self, y: Floats, upper: bool) -> Floats:
        normal, log_correction = self.normal.log_tail(y, upper), self._compute_log_correction(y)
        return np.logaddexp(normal, log_correction) if upper else base.log_diff_exp(normal, log_correction)

    def mean_between(self, low: Floats, high: Floats) -> Floats:
        log_mass = self.log_mass(low, high)
        boundary_terms = [
            np.where(np.isinf(y), 0, y * np.exp(self._compute_log_correction(y) - log_mass))
            for y in (low, high)
        ]
        mass_ratio = np.exp(self.normal.log_mass(low, high) - log_mass)
        return (
            mass_ratio * self.normal.mean_between(low, high)
            + boundary_terms[0]
            - boundary_terms[1]
            + self.tau
        )


class _ExGaussianDensity(Family):
    """The density of both parameterizations."""

    def _build_terms(self, y: Tensor) -> tuple[Tensor, Tensor]:
        """Return `y` standardised by the normal component, and log(tau * density)."""
        sd, tau = self.args["sd"], self.args["tau"]
        mu = self.args["mu"].value if "mu" in self.args else self.args["mean"].value - tau.value
        z, ratio = (y - mu) * sd.reciprocal, sd.value * tau.reciprocal
        difference = ratio - z
        # For a small tau the two terms of the second form are huge and cancel; erfcx has them combined.
        scaled = pt.log(0.5 * pt.erfcx(sqrt(0.5) * pt.maximum(difference, -1))) - 0.5 * pt.square(z)
        direct = ratio * (0.5 * ratio - z) + pt.log1p(-0.5 * pt.erfc(-sqrt(0.5) * pt.minimum(difference, 1)))
        return z, select_where(difference > 0, scaled, direct)

    def _build_log_density(self, y: Tensor) -> Tensor:
        return self._build_terms(y)[1] - self.args["tau"].log

    def _build_log_tail(self, y: Tensor, upper: bool) -> Tensor:
        z, log_correction = self._build_terms(y)
        return (
            log_sum_exp([log_ndtr(-z), log_correction])
            if upper
            else log_diff_exp(log_ndtr(z), log_correction)
        )


class ExGaussianFamily(_ExGaussianDensity):
    """The family by the `mu` and `sd` of its normal component; the mean is `mu + tau`."""

    spec = DistributionSpec(
        "ExGaussian", (ArgumentSpec("mu"), SD, _TAU), location="mu", dispersion_arguments=("sd",)
    )
    example = Example({"mu": 1.5, "sd": 2, "tau": 3}, (-90, 3000))

    @staticmethod
    def build_numpy(mu: Floats, sd: Floats, tau: Floats) -> Distribution:
        return ExGaussian(Normal(mu, sd), tau)

    @staticmethod
    def build_scipy(mu: Floats, sd: Floats, tau: Floats) -> Any:
        return stats.exponnorm(tau / sd, mu, sd)


class ExGaussianMeanFamily(_ExGaussianDensity):
    """The family by its mean."""

    spec = DistributionSpec(
        "ExGaussianMean",
        (ArgumentSpec("mean"), SD, _TAU),
        location="mean",
        variant_of="ExGaussian",
        dispersion_arguments=("sd", "tau"),
    )
    example = Example({"mean": 1.5, "sd": 2, "tau": 0.01}, (-40, 40))

    @staticmethod
    def build_numpy(mean: Floats, sd: Floats, tau: Floats) -> Distribution:
        return ExGaussian(Normal(mean - tau, sd), tau)

    @staticmethod
    def build_scipy(mean: Floats, sd: Floats, tau: Floats) -> Any:
        return stats.exponnorm(tau / sd, mean - tau, sd)
