"""The beta family, by its two shapes or by mean and precision."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from mixlang.common.arrays import Floats
from mixlang.common.deferred import pm, pt, special, stats
from mixlang.common.log_space import log_betainc
from mixlang.common.tensors import Tensor
from mixlang.distributions.base import Distribution, Shape, UnivariateDistribution
from mixlang.distributions.family import Example, Family, PyMCDistribution
from mixlang.distributions.signature import (
    MEAN_PROBABILITY,
    PHI,
    SHAPE_A,
    SHAPE_B,
    UNIT_INTERVAL,
    DistributionSpec,
    Formula,
)

_COMPLEMENT: Formula = ("-", 1.0, "mean")


@dataclass(frozen=True, eq=False)
class Beta(UnivariateDistribution):
    """The beta distribution."""

    a: Floats
    b: Floats

    def draw(self, rng: np.random.Generator, shape: Shape) -> Floats:
        # Small shapes round to 0 or 1, which are outside the support.
        tiny = np.finfo(float).tiny
        return rng.beta(np.maximum(self.a, tiny), np.maximum(self.b, tiny), shape).clip(tiny, 1 - 2.0**-53)

    def mean(self) -> Floats:
        return self.a / (self.a + self.b)

    def log_tail(self, y: Floats, upper: bool) -> Floats:
        return np.log((special.betaincc if upper else special.betainc)(self.a, self.b, y.clip(0, 1)))

    def inverse_tail(self, log_p: Floats, upper: bool) -> Floats:
        return (special.betainccinv if upper else special.betaincinv)(self.a, self.b, np.exp(log_p))

    def mean_between(self, low: Floats, high: Floats) -> Floats:
        return self.mean() * np.exp(Beta(self.a + 1, self.b).log_mass(low, high) - self.log_mass(low, high))


def get_beta_shapes(family: Family) -> tuple[Tensor, Tensor]:
    """Return the two shapes of `family`, which has either `a` and `b` or `mean` and `phi`."""
    if "a" in family.args:
        return family.args["a"].value, family.args["b"].value
    mean, phi = family.args["mean"], family.args["phi"].value
    return mean.value * phi, pt.exp(mean.log1m) * phi


class _BetaDensity(Family):
    """The density of both parameterizations."""

    def _build_log_density(self, y: Tensor) -> Tensor:
        a, b = get_beta_shapes(self)
        concentration = (
            self.args["phi"].value if "phi" in self.args else a + b
        )  # a scalar phi needs one gammaln
        constant = pt.gammaln(concentration) - pt.gammaln(a) - pt.gammaln(b)
        return (a - 1) * pt.log(y) + (b - 1) * pt.log1p(-y) + constant

    def _build_log_tail(self, y: Tensor, upper: bool) -> Tensor:
        a, b = get_beta_shapes(self)
        logs = pt.log(y), pt.log1p(-y)
        return log_betainc(b, a, *logs[::-1]) if upper else log_betainc(a, b, *logs)


class BetaFamily(_BetaDensity):
    """The beta family by its two shapes."""

    spec = DistributionSpec(
        "Beta",
        (SHAPE_A, SHAPE_B),
        UNIT_INTERVAL,
        center=("/", "a", ("+", "a", "b")),
        unconstrained_approximation=(
            ("log", ("/", "a", "b")),
            ("sqrt", ("+", ("/", 1.0, "a"), ("/", 1.0, "b"))),
        ),
    )
    example = Example({"a": 2.5, "b": 40}, (1e-150, 1 - 1e-8))

    @staticmethod
    def build_numpy(a: Floats, b: Floats) -> Distribution:
        return Beta(a, b)

    @staticmethod
    def build_scipy(a: Floats, b: Floats) -> Any:
        return stats.beta(a, b)

    @staticmethod
    def build_pymc(a: Tensor, b: Tensor) -> PyMCDistribution:
        return pm.Beta, {"alpha": a, "beta": b}


class BetaMeanFamily(_BetaDensity):
    """The beta family by mean and precision."""

    spec = DistributionSpec(
        "BetaMean",
        (MEAN_PROBABILITY, PHI),
        UNIT_INTERVAL,
        variant_of="Beta",
        center="mean",
        unconstrained_approximation=(
            ("log", ("/", "mean", _COMPLEMENT)),
            ("/", 1.0, ("sqrt", ("*", "phi", ("*", "mean", _COMPLEMENT)))),
        ),
        dispersion_arguments=("phi",),
    )
    example = Example({"mean": 0.3, "phi": 10})

    @staticmethod
    def build_numpy(mean: Floats, phi: Floats) -> Distribution:
        return Beta(mean * phi, (1 - mean) * phi)

    @staticmethod
    def build_scipy(mean: Floats, phi: Floats) -> Any:
        return stats.beta(mean * phi, (1 - mean) * phi)

    @staticmethod
    def build_pymc(mean: Tensor, phi: Tensor) -> PyMCDistribution:
        return pm.Beta, {"mu": mean, "nu": phi}
