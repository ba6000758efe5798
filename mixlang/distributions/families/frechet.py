"""The Fréchet family, by shape and scale or by mean and shape."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from mixlang.common.arrays import Floats
from mixlang.common.deferred import pt, special, stats
from mixlang.common.log_space import log_inv_cloglog
from mixlang.common.tensors import Condition, Tensor, combine_conditions, is_greater
from mixlang.distributions.base import Shape
from mixlang.distributions.family import ArgumentCheck, Example, Family
from mixlang.distributions.scipy_adapter import SciPyDistribution
from mixlang.distributions.signature import MEAN, POSITIVE, SCALE, SHAPE, DistributionSpec

_SHAPE = replace(SHAPE, synonyms=("alpha", "nu"))


class _FrechetDistribution(SciPyDistribution):
    """SciPy's distribution, with draws and a mean that a kernel can compute."""

    def draw(self, rng: np.random.Generator, shape: Shape) -> Floats:
        power = -1 / self.args["shape"]
        scale = self.args["mean"] / special.gamma(1 + power) if "mean" in self.args else self.args["scale"]
        y: Floats = scale * np.exp(power * np.log(rng.standard_exponential(shape)))
        return y

    def mean(self) -> Floats:
        if "mean" in self.args:
            return self.args["mean"]
        shape = self.args["shape"]
        return np.where(shape > 1, self.args["scale"] * special.gamma(1 - 1 / shape), np.inf)


class _FrechetDensity(Family):
    """The density of both parameterizations: P(Y <= y) = exp(-(y / scale)^-shape)."""

    @classmethod
    def build_numpy(cls, **args: Floats) -> SciPyDistribution:
        return _FrechetDistribution(cls.build_scipy, args)

    def _build_exponent(self, y: Tensor) -> Tensor:
        """Return log(-log P(Y <= `y`))."""
        shape = self.args["shape"]
        if "scale" in self.args:
            return shape.value * (self.args["scale"].log - pt.log(y))
        return shape.value * (self.args["mean"].log - pt.gammaln(1 - shape.reciprocal) - pt.log(y))

    def _build_log_density(self, y: Tensor) -> Tensor:
        exponent = self._build_exponent(y)
        return self.args["shape"].log - pt.log(y) + exponent - pt.exp(exponent)

    def _build_log_tail(self, y: Tensor, upper: bool) -> Tensor:
        exponent = self._build_exponent(y)
        return log_inv_cloglog(exponent) if upper else -pt.exp(exponent)


class FrechetFamily(_FrechetDensity):
    """The Fréchet family by shape and scale."""

    spec = DistributionSpec("Frechet", (_SHAPE, SCALE), POSITIVE, center="scale")
    example = Example({"shape": 4.5, "scale": 2}, (0.55, 1e9))

    @staticmethod
    def build_scipy(shape: Floats, scale: Floats) -> Any:
        return stats.invweibull(shape, scale=scale)


class FrechetMeanFamily(_FrechetDensity):
    """The Fréchet family by its mean, which is finite if the shape is above 1."""

    spec = DistributionSpec("FrechetMean", (MEAN, _SHAPE), POSITIVE, variant_of="Frechet", center="mean")
    example = Example({"mean": 2, "shape": 4.5})

    @staticmethod
    def build_scipy(mean: Floats, shape: Floats) -> Any:
        return stats.invweibull(shape, scale=mean / special.gamma(1 - 1 / shape))

    @staticmethod
    def iter_argument_checks(args: Mapping[str, Any]) -> Iterable[ArgumentCheck]:
        yield args["shape"] > 1, args["shape"], "The `shape` of Frechet(mean=, shape=) must be above 1"

    @cached_property
    def has_valid_arguments(self) -> Condition:
        return combine_conditions(self.args["mean"].is_positive, is_greater(self.args["shape"].value, 1))
