"""The von Mises family, of angles in radians."""

from dataclasses import dataclass
from math import log, pi
from typing import Any

import numpy as np

from mixlang.common.arrays import Floats
from mixlang.common.deferred import pt, stats
from mixlang.common.tensors import Tensor
from mixlang.distributions.base import Distribution, Shape, UnivariateDistribution
from mixlang.distributions.family import Example, Family
from mixlang.distributions.signature import MU, ArgumentSpec, DistributionSpec, Support

_MAX_SERIES_ARGUMENT = 20.0  # here both expansions of I0 have a relative error under 1e-13
_SERIES_TERMS, _ASYMPTOTIC_TERMS = 34, 14


@dataclass(frozen=True, eq=False)
class VonMises(UnivariateDistribution):
    """The von Mises distribution on [-pi, pi]."""

    mu: Floats
    kappa: Floats

    def draw(self, rng: np.random.Generator, shape: Shape) -> Floats:
        return rng.vonmises(self.mean(), self.kappa, shape)

    def mean(self) -> Floats:
        """Return the mean direction, which unlike the arithmetic mean rotates with the origin."""
        return (self.mu + pi) % (2 * pi) - pi

    def log_tail(self, y: Floats, upper: bool) -> Floats:
        # SciPy's CDF increases by 1 with each turn.
        low, high = (y.clip(-pi, pi), pi) if upper else (-pi, y.clip(-pi, pi))
        mass = stats.vonmises.cdf(high - self.mu, self.kappa) - stats.vonmises.cdf(low - self.mu, self.kappa)
        return np.asarray(np.log(np.clip(mass, 0, 1)))

    def mean_between(self, low: Floats, high: Floats) -> Floats:
        raise NotImplementedError("the compiler rejects a truncated VonMises")


def _build_log_scaled_bessel(x: Tensor) -> Tensor:
    """Return log(I0(`x`)) - `x`, from the power series for small `x` and the asymptotic one otherwise."""
    is_small = x < _MAX_SERIES_ARGUMENT
    small, large = pt.switch(is_small, x, 1.0), pt.switch(is_small, _MAX_SERIES_ARGUMENT, x)
    square, reciprocal = small * small / 4, 1 / (8 * large)
    series = asymptotic = 1.0
    for order in range(_SERIES_TERMS, 0, -1):
        series = 1 + series * square * np.float64(1 / order**2)
    for order in range(_ASYMPTOTIC_TERMS, 0, -1):
        asymptotic = 1 + asymptotic * reciprocal * np.float64((2 * order - 1) ** 2 / order)
    return pt.switch(is_small, pt.log(series) - small, pt.log(asymptotic) - 0.5 * pt.log(2 * pi * large))


class VonMisesFamily(Family):
    """The circular distribution with mean direction `mu` and concentration `kappa`."""

    spec = DistributionSpec(
        "VonMises",
        (MU, ArgumentSpec("kappa", "scale")),
        Support(lower=-pi, upper=pi),
        center="mu",
        dispersion_arguments=("kappa",),
        has_cdf=False,
        is_circular=True,
    )
    example = Example({"mu": 2.5, "kappa": 3})

    @staticmethod
    def build_numpy(mu: Floats, kappa: Floats) -> Distribution:
        return VonMises(mu, kappa)

    @staticmethod
    def build_scipy(mu: Floats, kappa: Floats) -> Any:
        return stats.vonmises(kappa, mu)

    def _build_log_density(self, y: Tensor) -> Tensor:
        kappa = self.args["kappa"].value
        log_constant = _build_log_scaled_bessel(kappa) + log(2 * pi)
        return -2 * kappa * pt.sin((y - self.args["mu"].value) / 2) ** 2 - log_constant
