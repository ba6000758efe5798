"""The NumPy interface of a scalar distribution, implemented by `scipy.stats`."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from mixlang.common.arrays import Bools, Floats
from mixlang.common.deferred import special
from mixlang.distributions.base import Shape, UnivariateDistribution
from mixlang.distributions.combinators import Truncated

MIN_LOG_PROBABILITY = -700.0  # SciPy's quantile functions take a probability, which underflows below this
LOG_NEGLIGIBLE_MASS = np.array(-40.0)
QUADRATURE_STEP = 0.125
QUADRATURE_NODES = np.arange(-28, 29) * QUADRATURE_STEP


@dataclass(frozen=True, eq=False)
class SciPyDistribution(UnivariateDistribution):
    """The frozen SciPy distribution `factory(**args)`."""

    factory: Callable[..., Any]
    args: Mapping[str, Floats]

    @cached_property
    def _frozen(self) -> Any:
        return self.factory(**self.args)

    @property
    def discrete(self) -> bool:
        return hasattr(self._frozen, "logpmf")

    def draw(self, rng: np.random.Generator, shape: Shape) -> Floats:
        return np.asarray(self._frozen.rvs(size=shape, random_state=rng), float)

    def mean(self) -> Floats:
        return np.asarray(self._frozen.mean(), float)

    def log_tail(self, y: Floats, upper: bool) -> Floats:
        return np.asarray(self._frozen.logsf(y) if upper else self._frozen.logcdf(y))

    def inverse_tail(self, log_p: Floats, upper: bool) -> Floats:
        if self.discrete or np.any(np.isfinite(log_p) & (log_p < MIN_LOG_PROBABILITY)):
            return super().inverse_tail(log_p, upper)
        return np.asarray((self._frozen.isf if upper else self._frozen.ppf)(np.exp(log_p)))

    def mean_between(self, low: Floats, high: Floats) -> Floats:
        if self.discrete:
            mean = self._sum_masses(low, high)
        else:
            mean = self._integrate_quantiles(Truncated(self, low, high))
        # A finite sum would hide the divergence of a tail that has no mean.
        minimum, maximum = self._frozen.support()
        is_bounded = np.isfinite(np.maximum(low, minimum)) & np.isfinite(np.minimum(high, maximum))
        return np.where(is_bounded | np.isfinite(self.mean()), mean, np.nan)

    def select_elements(self, mask: Bools) -> Self:
        return replace(
            self, args={name: np.broadcast_to(x, mask.shape)[mask] for name, x in self.args.items()}
        )

    @staticmethod
    def _integrate_quantiles(distribution: UnivariateDistribution) -> Floats:
        """Return the mean of `distribution`, by tanh-sinh quadrature of its quantile function."""
        total = np.zeros(())
        for node in QUADRATURE_NODES:
            log_odds = np.pi * np.sinh(abs(node))
            log_tail = np.asarray(special.log_expit(-log_odds))
            weight = QUADRATURE_STEP * np.pi * np.cosh(node) * np.exp(2 * log_tail + log_odds)
            total = total + weight * distribution.inverse_tail(log_tail, upper=bool(node > 0))
        return total

    def _sum_masses(self, low: Floats, high: Floats) -> Floats:
        """Return the mean of the counts in the interval, omitting tails of negligible mass."""
        truncated, log_mass = Truncated(self, np.floor(low) + 1, high), self.log_mass(low, high)
        first, last = (truncated.inverse_tail(LOG_NEGLIGIBLE_MASS, upper) for upper in (False, True))
        total = np.zeros(())
        for offset in range(int(np.max(last - first, initial=0)) + 1):
            count = first + offset
            total = total + np.where(count <= last, count * np.exp(self._frozen.logpmf(count) - log_mass), 0)
        return total
