"""The asymmetric Laplace family, whose likelihood is that of quantile regression."""

from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any

import numpy as np

from mixlang.common.arrays import Floats
from mixlang.common.deferred import pt, stats
from mixlang.common.tensors import Tensor
from mixlang.distributions.base import Shape
from mixlang.distributions.family import ArgumentCheck, Example, LocationScaleFamily
from mixlang.distributions.scipy_adapter import SciPyDistribution
from mixlang.distributions.signature import MODE, SCALE, ArgumentSpec, DistributionSpec


class _AsymmetricLaplace(SciPyDistribution):
    """SciPy's distribution. Quadrature is applied to each side of the mode, where the density is smooth."""

    def draw(self, rng: np.random.Generator, shape: Shape) -> Floats:
        above, below, p = (
            rng.standard_exponential(shape),
            rng.standard_exponential(shape),
            self.args["quantile"],
        )
        return self.args["mu"] + self.args["scale"] * (above / p - below / (1 - p))

    def mean(self) -> Floats:
        p = self.args["quantile"]
        return self.args["mu"] + self.args["scale"] * (1 / p - 1 / (1 - p))

    def mean_between(self, low: Floats, high: Floats) -> Floats:
        middle, total = np.clip(self.args["mu"], low, high), np.zeros(())
        for start, end in ((low, middle), (middle, high)):
            weight = np.exp(self.log_mass(start, end) - self.log_mass(low, high))
            total = total + np.where(weight == 0, 0, weight * super().mean_between(start, end))
        return total


class AsymmetricLaplaceFamily(LocationScaleFamily):
    """The distribution with P(Y <= `mu`) = `quantile` and exponential tails (Yu and Moyeed 2001)."""

    spec = DistributionSpec(
        "AsymLaplace",
        (MODE, SCALE, ArgumentSpec("quantile", "probability")),
        aliases=("AsymmetricLaplace",),
        location="mu",
        scale="scale",
        has_kink=True,
    )
    example = Example({"mu": 1.5, "scale": 0.7, "quantile": 0.3}, (-600, 1500))

    @classmethod
    def build_numpy(cls, **args: Floats) -> SciPyDistribution:
        return _AsymmetricLaplace(cls.build_scipy, args)

    @staticmethod
    def build_scipy(mu: Floats, scale: Floats, quantile: Floats) -> Any:
        return stats.laplace_asymmetric(
            np.sqrt(quantile / (1 - quantile)), mu, scale / np.sqrt(quantile * (1 - quantile))
        )

    @staticmethod
    def iter_argument_checks(args: Mapping[str, Any]) -> Iterable[ArgumentCheck]:
        quantile = args["quantile"]
        yield (quantile > 0) & (quantile < 1), quantile, "The `quantile` of AsymLaplace must not be 0 or 1"

    @cached_property
    def _quantile(self) -> Tensor:
        return self.args["quantile"].value

    def _build_log_kernel(self, z: Tensor) -> Tensor:
        return -z * pt.switch(z < 0, self._quantile - 1, self._quantile)

    def _build_log_constant(self) -> Tensor:
        return self.args["quantile"].log + self.args["quantile"].log1m

    def _build_outer_log_tail(self, z: Tensor) -> Tensor:
        """Return the log probability of the values beyond `z`, on its side of 0."""
        quantile = self.args["quantile"]
        return pt.switch(z < 0, quantile.log, quantile.log1m) + self._build_log_kernel(z)

    def _build_standard_log_cdf(self, z: Tensor) -> Tensor:
        tail = self._build_outer_log_tail(z)
        return pt.switch(z < 0, tail, pt.log1mexp(tail))

    def _build_standard_log_survival(self, z: Tensor) -> Tensor:
        tail = self._build_outer_log_tail(z)
        return pt.switch(z < 0, pt.log1mexp(tail), tail)
