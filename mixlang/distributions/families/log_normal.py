"""The log-normal family, with and without a shift."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from mixlang.common.arrays import Floats
from mixlang.common.deferred import pm, pt, stats
from mixlang.common.log_space import LOG_SQRT_2PI, log_ndtr
from mixlang.common.tensors import Tensor
from mixlang.distributions.base import ZERO, Distribution, Shape, UnivariateDistribution
from mixlang.distributions.families.location_scale import Normal
from mixlang.distributions.family import Example, Family, PyMCDistribution
from mixlang.distributions.signature import POSITIVE, VARIANCE_POWERS, ArgumentSpec, DistributionSpec, Support

_MEANLOG = ArgumentSpec("mu", synonyms=("meanlog",))
_SDLOG = ArgumentSpec("sd", "scale", ("sigma", "sdlog"), VARIANCE_POWERS)


@dataclass(frozen=True, eq=False)
class LogNormal(UnivariateDistribution):
    """`shift` plus the exponential of `normal`."""

    normal: Normal
    shift: Floats

    def _compute_shifted_log(self, y: Floats) -> Floats:
        logs: Floats = np.log(np.maximum(y - self.shift, 0))
        return logs

    def draw(self, rng: np.random.Generator, shape: Shape) -> Floats:
        return self.shift + np.exp(self.normal.draw(rng, shape))

    def mean(self) -> Floats:
        return self.shift + np.exp(self.normal.location + self.normal.scale**2 / 2)

    def log_tail(self, y: Floats, upper: bool) -> Floats:
        return self.normal.log_tail(self._compute_shifted_log(y), upper)

    def inverse_tail(self, log_p: Floats, upper: bool) -> Floats:
        return self.shift + np.exp(self.normal.inverse_tail(log_p, upper))

    def mean_between(self, low: Floats, high: Floats) -> Floats:
        mu, sd, logs = (
            self.normal.location,
            self.normal.scale,
            (self._compute_shifted_log(low), self._compute_shifted_log(high)),
        )
        log_mass_ratio = Normal(mu + sd**2, sd).log_mass(*logs) - self.normal.log_mass(*logs)
        return self.shift + np.exp(mu + sd**2 / 2 + log_mass_ratio)


class _LogNormalDensity(Family):
    """The density of both families."""

    def _standardize_log_value(self, y: Tensor) -> tuple[Tensor, Tensor]:
        """Return the log of `y` minus any shift, and that log standardised."""
        log_y = pt.log(y - self.args["shift"].value if "shift" in self.args else y)
        return log_y, (log_y - self.args["mu"].value) * self.args["sd"].reciprocal

    def _build_log_density(self, y: Tensor) -> Tensor:
        log_y, z = self._standardize_log_value(y)
        return -0.5 * pt.square(z) - log_y - (self.args["sd"].log + LOG_SQRT_2PI)

    def _build_log_tail(self, y: Tensor, upper: bool) -> Tensor:
        z = self._standardize_log_value(y)[1]
        return log_ndtr(-z if upper else z)


class LogNormalFamily(_LogNormalDensity):
    """The log-normal family."""

    spec = DistributionSpec(
        "LogNormal",
        (_MEANLOG, _SDLOG),
        POSITIVE,
        center=("exp", "mu"),
        log_location_scale=("mu", "sd"),
        unconstrained_approximation=("mu", "sd"),
    )
    example = Example({"mu": 0.5, "sd": 0.6}, (1e-12, 1e12))

    @staticmethod
    def build_numpy(mu: Floats, sd: Floats) -> Distribution:
        return LogNormal(Normal(mu, sd), ZERO)

    @staticmethod
    def build_scipy(mu: Floats, sd: Floats) -> Any:
        return stats.lognorm(sd, 0, np.exp(mu))

    @staticmethod
    def build_pymc(mu: Tensor, sd: Tensor) -> PyMCDistribution:
        return pm.LogNormal, {"mu": mu, "sigma": sd}


class ShiftedLogNormalFamily(_LogNormalDensity):
    """`shift` plus a log-normal variable."""

    spec = DistributionSpec(
        "ShiftedLogNormal",
        (_MEANLOG, _SDLOG, ArgumentSpec("shift", synonyms=("ndt",))),
        Support(lower="shift", open=True),
        shifted_log_arguments=("mu", "sd", "shift"),
    )
    example = Example({"mu": 0.5, "sd": 0.6, "shift": 0.2})

    @staticmethod
    def build_numpy(mu: Floats, sd: Floats, shift: Floats) -> Distribution:
        return LogNormal(Normal(mu, sd), shift)

    @staticmethod
    def build_scipy(mu: Floats, sd: Floats, shift: Floats) -> Any:
        return stats.lognorm(sd, shift, np.exp(mu))
