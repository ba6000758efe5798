"""Distributions that the model defines by a log density and, for predictions, a quantile function."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from mixlang.common.arrays import Floats
from mixlang.common.deferred import special
from mixlang.common.errors import MixlangError
from mixlang.common.tensors import Tensor
from mixlang.distributions.base import Distribution, Shape
from mixlang.distributions.family import Example, Family
from mixlang.distributions.signature import COUNTS, ArgumentSpec, DistributionSpec

_ARGUMENTS = (ArgumentSpec("log_density", "function"), ArgumentSpec("quantile", "function", optional=True))
_STEP = 0.125
_NODES = np.arange(-24, 25) * _STEP  # the outermost probabilities are 2e-14 from 0 and 1
_MAX_TAIL_SHARE = 1e-4
_TAIL_PROBABILITY = 1e-12
_MAX_COUNT_RANGE = 10_000

type ArrayFunction = Callable[[Floats], Floats]


@dataclass(frozen=True, eq=False)
class CustomDistribution(Distribution):
    """The distribution with `log_density` and `quantile`."""

    log_density: ArrayFunction
    quantile: ArrayFunction | None

    def _compute_quantiles(self, p: Floats | float) -> Floats:
        if self.quantile is None:
            raise MixlangError(
                "The model's own density has no quantile function, so it gives no predictions.",
                fix="add `quantile=`, the value below which a share `p` of the distribution lies",
            )
        return self.quantile(np.asarray(p))

    def draw(self, rng: np.random.Generator, shape: Shape) -> Floats:
        return np.broadcast_to(self._compute_quantiles(rng.random(shape)), shape).copy()

    def mean(self) -> Floats:
        """Integrate the quantile function by tanh-sinh quadrature; NaN if the tails do not vanish."""
        total = magnitude = edge = np.zeros(())
        for node in _NODES:
            log_odds = np.pi * np.sinh(node)
            p = special.expit(log_odds)
            term = _STEP * np.pi * np.cosh(node) * p * special.expit(-log_odds) * self._compute_quantiles(p)
            total, magnitude = total + term, magnitude + np.abs(term)
            edge = edge + np.abs(term) * (abs(node) == _NODES[-1])
        return np.where(edge <= _MAX_TAIL_SHARE * magnitude, total, np.nan)


class CustomCounts(CustomDistribution):
    """The same on the non-negative integers."""

    def mean(self) -> Floats:
        first, last = map(self._compute_quantiles, (_TAIL_PROBABILITY, 1 - _TAIL_PROBABILITY))
        if not (count_range := np.max(last - first)) <= _MAX_COUNT_RANGE:
            message = f"The mean of `Mass` needs a sum over {count_range:,.0f} counts."
            raise MixlangError(f"{message} The limit is {_MAX_COUNT_RANGE:,}.", fix="average draws instead")
        total = np.zeros(())
        for offset in range(int(count_range) + 1):
            count = first + offset
            total = total + np.where(count <= last, count * np.exp(self.log_density(count)), 0)
        return total


class DensityFamily(Family):
    """A continuous distribution with the normalised `log_density`."""

    spec = DistributionSpec("Density", _ARGUMENTS, has_cdf=False)
    example = Example({})

    @staticmethod
    def build_numpy(log_density: ArrayFunction, quantile: ArrayFunction | None = None) -> Distribution:
        return CustomDistribution(log_density, quantile)

    def _build_log_density(self, y: Tensor) -> Tensor:
        return self.args["log_density"].substitute_variable(y)


class MassFamily(DensityFamily):
    """A distribution of counts with the normalised log mass `log_density`."""

    spec = DistributionSpec("Mass", _ARGUMENTS, COUNTS, has_cdf=False)

    @staticmethod
    def build_numpy(log_density: ArrayFunction, quantile: ArrayFunction | None = None) -> Distribution:
        return CustomCounts(log_density, quantile)
