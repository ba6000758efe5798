"""The families with a constant density: uniform and flat."""

from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any

import numpy as np

from mixlang.common.arrays import Floats
from mixlang.common.deferred import pm, pt, stats
from mixlang.common.tensors import Condition, Tensor, is_greater, make_constant
from mixlang.distributions.base import Distribution, Shape
from mixlang.distributions.continuous import Symmetric
from mixlang.distributions.family import ArgumentCheck, Example, Family, PyMCDistribution
from mixlang.distributions.signature import ArgumentSpec, DistributionSpec, Support


class Uniform(Symmetric):
    """The uniform distribution on `location` ± `scale`."""

    def _draw_standard(self, rng: np.random.Generator, shape: Shape) -> Floats:
        return rng.uniform(-1, 1, shape)

    def _compute_log_cdf(self, z: Floats) -> Floats:
        return np.asarray(np.log((np.clip(z, -1.0, 1.0) + 1) / 2))

    def _invert_log_cdf(self, log_p: Floats) -> Floats:
        return np.asarray(2 * np.exp(log_p) - 1)

    def _compute_partial_moment(self, z: Floats, log_mass: Floats) -> Floats:
        return np.asarray(np.clip(z, -1.0, 1.0) ** 2 / 4 / np.exp(log_mass))


class UniformFamily(Family):
    """The uniform family."""

    spec = DistributionSpec(
        "Uniform",
        (ArgumentSpec("lower", synonyms=("min",)), ArgumentSpec("upper", synonyms=("max",))),
        Support(lower="lower", upper="upper"),
        aliases=("U", "unif"),
        center=("/", ("+", "lower", "upper"), 2.0),
        is_uniform=True,
    )
    example = Example({"lower": -1, "upper": 4})

    @staticmethod
    def build_numpy(lower: Floats, upper: Floats) -> Distribution:
        return Uniform((lower + upper) / 2, (upper - lower) / 2)

    @staticmethod
    def build_scipy(lower: Floats, upper: Floats) -> Any:
        return stats.uniform(lower, upper - lower)

    @staticmethod
    def build_pymc(lower: Tensor, upper: Tensor) -> PyMCDistribution:
        return pm.Uniform, {"lower": lower, "upper": upper}

    @staticmethod
    def iter_argument_checks(args: Mapping[str, Any]) -> Iterable[ArgumentCheck]:
        yield (
            args["lower"] <= args["upper"],
            args["lower"],
            "The `lower` of Uniform must be below its `upper`",
        )

    @cached_property
    def has_valid_arguments(self) -> Condition:
        return is_greater(self.args["upper"].value, self.args["lower"].value)

    def _build_log_density(self, y: Tensor) -> Tensor:
        return -pt.log(self.args["upper"].value - self.args["lower"].value)

    def _build_log_tail(self, y: Tensor, upper: bool) -> Tensor:
        return pt.log(
            self.args["upper"].value - y if upper else y - self.args["lower"].value
        ) + self._build_log_density(y)


class FlatFamily(Family):
    """The improper prior with log density 0. It has no draws."""

    spec = DistributionSpec("Flat", (), is_uniform=True, is_improper=True)

    @staticmethod
    def build_pymc() -> PyMCDistribution:
        return pm.Flat, {}

    @classmethod
    def compute_quantiles(
        cls, p: Floats, args: Mapping[str, Floats], lower: Floats, upper: Floats, size: int
    ) -> Floats:
        return lower + p * (upper - lower) if np.isfinite(upper - lower) else np.where(p < 0.5, lower, upper)

    def _build_log_density(self, y: Tensor) -> Tensor:
        return make_constant(0.0)
