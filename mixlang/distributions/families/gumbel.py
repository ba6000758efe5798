"""The Gumbel family."""

from typing import Any

import numpy as np

from mixlang.common.arrays import Floats
from mixlang.common.deferred import pm, pt, stats
from mixlang.common.log_space import log_inv_cloglog
from mixlang.common.tensors import Tensor
from mixlang.distributions.base import Shape
from mixlang.distributions.family import Example, LocationScaleFamily, PyMCDistribution
from mixlang.distributions.scipy_adapter import SciPyDistribution
from mixlang.distributions.signature import MODE, SCALE, DistributionSpec


class _Gumbel(SciPyDistribution):
    """SciPy's distribution, with draws and a mean that a kernel can compute."""

    def draw(self, rng: np.random.Generator, shape: Shape) -> Floats:
        return self.args["mu"] - self.args["scale"] * np.log(rng.standard_exponential(shape))

    def mean(self) -> Floats:
        return self.args["mu"] + np.euler_gamma * self.args["scale"]


class GumbelFamily(LocationScaleFamily):
    """The extreme value distribution of maxima, with mode `mu`."""

    spec = DistributionSpec("Gumbel", (MODE, SCALE), location="mu", scale="scale")
    example = Example({"mu": 1.5, "scale": 2}, (-8, 2000))

    @classmethod
    def build_numpy(cls, **args: Floats) -> SciPyDistribution:
        return _Gumbel(cls.build_scipy, args)

    @staticmethod
    def build_scipy(mu: Floats, scale: Floats) -> Any:
        return stats.gumbel_r(mu, scale)

    @staticmethod
    def build_pymc(mu: Tensor, scale: Tensor) -> PyMCDistribution:
        return pm.Gumbel, {"mu": mu, "beta": scale}

    def _build_log_kernel(self, z: Tensor) -> Tensor:
        return -z - pt.exp(-z)

    def _build_standard_log_cdf(self, z: Tensor) -> Tensor:
        return -pt.exp(-z)

    def _build_standard_log_survival(self, z: Tensor) -> Tensor:
        return log_inv_cloglog(-z)
