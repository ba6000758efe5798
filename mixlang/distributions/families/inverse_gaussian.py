"""The inverse Gaussian family."""

from typing import Any

import numpy as np

from mixlang.common.arrays import Floats
from mixlang.common.deferred import pt, stats
from mixlang.common.log_space import LOG_SQRT_2PI, log_diff_exp, log_ndtr, log_sum_exp
from mixlang.common.tensors import Tensor
from mixlang.distributions.base import Shape
from mixlang.distributions.family import Example, Family
from mixlang.distributions.scipy_adapter import SciPyDistribution
from mixlang.distributions.signature import MEAN, POSITIVE, ArgumentSpec, DistributionSpec


class _InverseGaussian(SciPyDistribution):
    """SciPy's distribution, with draws and a mean that a kernel can compute."""

    def draw(self, rng: np.random.Generator, shape: Shape) -> Floats:
        return rng.wald(self.args["mean"], self.args["shape"], shape)

    def mean(self) -> Floats:
        return self.args["mean"]


class InverseGaussianFamily(Family):
    """The inverse Gaussian distribution, with variance `mean^3 / shape`."""

    spec = DistributionSpec(
        "InvGaussian",
        (MEAN, ArgumentSpec("shape", "scale", ("lambda",))),
        POSITIVE,
        aliases=("InverseGaussian", "Wald"),
        center="mean",
        dispersion_arguments=("shape",),
    )
    example = Example({"mean": 2, "shape": 5}, (0.004, 900))

    @classmethod
    def build_numpy(cls, **args: Floats) -> SciPyDistribution:
        return _InverseGaussian(cls.build_scipy, args)

    @staticmethod
    def build_scipy(mean: Floats, shape: Floats) -> Any:
        return stats.invgauss(mean / shape, scale=shape)

    def _build_log_density(self, y: Tensor) -> Tensor:
        shape, deviation = self.args["shape"], y * self.args["mean"].reciprocal - 1
        kernel = shape.value * deviation**2 / (2 * y) + 1.5 * pt.log(y)
        return (0.5 * shape.log - LOG_SQRT_2PI) - kernel

    def _build_log_tail(self, y: Tensor, upper: bool) -> Tensor:
        shape, reciprocal = self.args["shape"].value, self.args["mean"].reciprocal
        root, ratio = pt.sqrt(shape / y), y * reciprocal
        reflection = 2 * shape * reciprocal + log_ndtr(-root * (ratio + 1))
        if upper:
            return log_diff_exp(log_ndtr(root * (1 - ratio)), reflection)
        return log_sum_exp([log_ndtr(root * (ratio - 1)), reflection])
