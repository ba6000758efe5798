"""The cumulative ordinal families: P(Y <= k) = F(disc * (theta[k] - eta))."""

from abc import abstractmethod
from itertools import pairwise
from math import inf
from typing import Any

import numpy as np

from mixlang.common.deferred import pt, special, stats
from mixlang.common.log_space import log_ndtr, log_sigmoid
from mixlang.common.tensors import Tensor, is_greater, make_constant, select_by_index, select_where
from mixlang.distributions.base import Distribution
from mixlang.distributions.discrete import build_ordinal
from mixlang.distributions.family import Example, Family
from mixlang.distributions.signature import ArgumentSpec, DistributionSpec, Support

_ARGUMENTS = (
    ArgumentSpec("eta"),
    ArgumentSpec("theta", "ordered", ("thresholds", "cutpoints")),
    ArgumentSpec("disc", "scale", optional=True),
)


def _discretize_latent(latent: Any, eta: float, theta: tuple[float, ...], disc: float = 1.0) -> Any:
    """Return the SciPy distribution of the interval of `theta` in which `eta + latent / disc` lies."""
    probabilities = np.diff(latent.cdf(disc * (np.array([-inf, *theta, inf]) - eta)))
    return stats.rv_discrete(values=(range(len(probabilities)), probabilities))


class _CumulativeFamily(Family):
    """An ordinal family that a subclass defines by the mass between two cutpoints."""

    example = Example({"eta": 0.3, "theta": (-1, 0.5, 2), "disc": 1.7})

    @abstractmethod
    def _build_interval_log_mass(self, y: Tensor, low: Tensor, high: Tensor) -> Tensor:
        """Return the log mass of category `y`. The first ignores `low`, and the last ignores `high`."""

    @property
    def _thresholds(self) -> list[Tensor]:
        return [arg.value for arg in self.vector_args["theta"]]

    def _apply_discrimination(self, distance: Tensor) -> Tensor:
        return self.args["disc"].value * distance if "disc" in self.args else distance

    def _build_log_density(self, y: Tensor) -> Tensor:
        theta, eta = self._thresholds, self.args["eta"].value
        low, high = select_by_index(y, [theta[0], *theta]), select_by_index(y, [*theta, theta[-1]])
        return self._build_interval_log_mass(
            y, self._apply_discrimination(low - eta), self._apply_discrimination(high - eta)
        )


class OrderedLogisticFamily(_CumulativeFamily):
    """The cumulative family with a logit link."""

    spec = DistributionSpec("OrderedLogistic", _ARGUMENTS, Support("category"), aliases=("ordered_logit",))

    @staticmethod
    def build_numpy(**args: Any) -> Distribution:
        return build_ordinal(special.expit, **args)

    @staticmethod
    def build_scipy(**args: Any) -> Any:
        return _discretize_latent(stats.logistic, **args)

    def _build_interval_log_mass(self, y: Tensor, low: Tensor, high: Tensor) -> Tensor:
        # F(high) - F(low) = F(high) F(-low) (1 - exp(low - high)), and the last factor is free of eta.
        theta = self._thresholds
        differences = [a - b for a, b in pairwise(theta)]
        zero, placeholder = make_constant(0.0), make_constant(-1.0)
        if "disc" in self.args and self.args["disc"].value.ndim:
            is_interior = (y > 0) & (y < len(theta))
            width = select_where(
                is_interior,
                pt.log1mexp(
                    self._apply_discrimination(select_by_index(y, [placeholder, *differences, placeholder]))
                ),
                zero,
            )
        else:
            width = select_by_index(
                y,
                [
                    zero,
                    *(pt.log1mexp(self._apply_discrimination(difference)) for difference in differences),
                    zero,
                ],
            )
        log_lower_tail = select_where(is_greater(len(theta), y), log_sigmoid(high), zero)
        return log_lower_tail + select_where(is_greater(y, 0), log_sigmoid(-low), zero) + width


class OrderedProbitFamily(_CumulativeFamily):
    """The cumulative family with a probit link."""

    spec = DistributionSpec("OrderedProbit", _ARGUMENTS, Support("category"))

    @staticmethod
    def build_numpy(**args: Any) -> Distribution:
        return build_ordinal(special.ndtr, **args)

    @staticmethod
    def build_scipy(**args: Any) -> Any:
        return _discretize_latent(stats.norm, **args)

    def _build_interval_log_mass(self, y: Tensor, low: Tensor, high: Tensor) -> Tensor:
        # Mirror the interval into the lower tail, where Phi keeps its precision.
        is_last = pt.eq(y, len(self._thresholds))
        is_interior = (y > 0) & ~is_last
        is_mirrored = is_last | (is_interior & (low > 0))
        log_high, log_low = (
            log_ndtr(select_where(is_mirrored, -low, high)),
            log_ndtr(select_where(is_mirrored, -high, low)),
        )
        return log_high + pt.log1mexp(select_where(is_interior, log_low - log_high, -inf))
