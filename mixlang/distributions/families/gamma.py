"""The powers of a gamma variable: the exponential, gamma, inverse gamma and Weibull families."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mixlang.common.arrays import Floats
from mixlang.common.deferred import pm, pt, special, stats
from mixlang.common.log_space import log_gammainc, log_gammaincc, log_inv_cloglog
from mixlang.common.tensors import Tensor, sum_tensors
from mixlang.distributions.base import ONE, Distribution, Shape, UnivariateDistribution, is_traced
from mixlang.distributions.family import Example, Family, PyMCDistribution
from mixlang.distributions.signature import (
    MEAN,
    NON_NEGATIVE,
    POSITIVE,
    SCALE,
    SHAPE,
    ArgumentSpec,
    DistributionSpec,
    Formula,
)

_INVERSE_SQRT_SHAPE: Formula = ("/", 1.0, ("sqrt", "shape"))


@dataclass(frozen=True, eq=False)
class PowerGamma(UnivariateDistribution):
    """`scale * G^power` for a standard gamma G: the gamma, inverse gamma, exponential and Weibull."""

    shape: Floats
    scale: Floats
    power: Floats

    def _is_decreasing(self) -> bool:
        return not is_traced(self.power) and bool(np.any(self.power < 0))  # a negative power is a constant

    def draw(self, rng: np.random.Generator, shape: Shape) -> Floats:
        # `abs` lets a kernel compute the power by exp and log.
        # A small shape can underflow to 0, which is outside the support.
        standard = np.abs(rng.standard_gamma(self.shape, shape)) ** self.power
        y: Floats = np.maximum(self.scale * standard, np.finfo(float).tiny)
        return y

    def mean(self) -> Floats:
        return np.where(
            self.shape + self.power > 0, self.scale * special.poch(self.shape, self.power), np.inf
        )

    def _standardize_value(self, y: Floats) -> Floats:
        x: Floats = np.abs(np.maximum(y, 0) / self.scale) ** (1 / self.power)
        return x

    def log_tail(self, y: Floats, upper: bool) -> Floats:
        tail = special.gammaincc if upper != self._is_decreasing() else special.gammainc
        return np.log(tail(self.shape, self._standardize_value(y)))

    def inverse_tail(self, log_p: Floats, upper: bool) -> Floats:
        inverse = special.gammainccinv if upper != self._is_decreasing() else special.gammaincinv
        return np.asarray(self.scale * inverse(self.shape, np.exp(log_p)) ** self.power)

    def mean_between(self, low: Floats, high: Floats) -> Floats:
        log_mass = self.log_mass(low, high)
        if not self._is_decreasing():
            size_biased = replace(self, shape=self.shape + self.power)
            return self.mean() * np.exp(size_biased.log_mass(low, high) - log_mass)

        # The inverse gamma, by parts: between bounds it has a mean even when its shape is at most 1.
        def compute_moment(y: Floats) -> Floats:
            x, a = self._standardize_value(y), self.shape
            boundary_term = np.where(np.isinf(x), 0, np.exp(special.xlogy(a - 1, x) - x - special.gammaln(a)))
            return np.where(a == 1, special.exp1(x), (special.gammaincc(a, x) - boundary_term) / (a - 1))

        return np.asarray(self.scale * (compute_moment(high) - compute_moment(low)) / np.exp(log_mass))


class ExponentialFamily(Family):
    """The exponential family."""

    spec = DistributionSpec(
        "Exponential",
        (ArgumentSpec("rate", "positive", (), {"mean": -1.0, "scale": -1.0}),),
        NON_NEGATIVE,
        aliases=("Exp",),
        center=("/", 1.0, "rate"),
        unconstrained_approximation=(("log", ("/", 1.0, "rate")), 1.0),
    )
    example = Example({"rate": 0.5}, (1e-20, 2000))

    @staticmethod
    def build_numpy(rate: Floats) -> Distribution:
        return PowerGamma(ONE, 1 / rate, ONE)

    @staticmethod
    def build_scipy(rate: Floats) -> Any:
        return stats.expon(0, 1 / rate)

    @staticmethod
    def build_pymc(rate: Tensor) -> PyMCDistribution:
        return pm.Exponential, {"lam": rate}

    def _build_log_density(self, y: Tensor) -> Tensor:
        return self.args["rate"].log - self.args["rate"].value * y

    def _build_log_tail(self, y: Tensor, upper: bool) -> Tensor:
        log_survival = -self.args["rate"].value * y
        return log_survival if upper else pt.log1mexp(log_survival)


class _GammaDensity(Family):
    """The density of both parameterizations of the gamma family."""

    def _build_rate(self) -> tuple[Tensor, Tensor]:
        """Return the rate and its log."""
        if "rate" in self.args:
            return self.args["rate"].value, self.args["rate"].log
        shape, mean = self.args["shape"], self.args["mean"]
        return shape.value * mean.reciprocal, shape.log - mean.log

    def _build_log_density(self, y: Tensor) -> Tensor:
        shape, (rate, log_rate) = self.args["shape"].value, self._build_rate()
        return sum_tensors([shape * log_rate, -pt.gammaln(shape), (shape - 1) * pt.log(y), -rate * y])

    def _build_log_tail(self, y: Tensor, upper: bool) -> Tensor:
        return (log_gammaincc if upper else log_gammainc)(self.args["shape"].value, self._build_rate()[0] * y)


class GammaFamily(_GammaDensity):
    """The gamma family by shape and rate."""

    spec = DistributionSpec(
        "Gamma",
        (SHAPE, ArgumentSpec("rate", "positive", ("beta",), {"scale": -1.0})),
        POSITIVE,
        center=("/", "shape", "rate"),
        unconstrained_approximation=(("log", ("/", "shape", "rate")), _INVERSE_SQRT_SHAPE),
    )
    example = Example({"shape": 2.5, "rate": 1.5}, (1e-150, 900))

    @staticmethod
    def build_numpy(shape: Floats, rate: Floats) -> Distribution:
        return PowerGamma(shape, 1 / rate, ONE)

    @staticmethod
    def build_scipy(shape: Floats, rate: Floats) -> Any:
        return stats.gamma(shape, 0, 1 / rate)

    @staticmethod
    def build_pymc(shape: Tensor, rate: Tensor) -> PyMCDistribution:
        return pm.Gamma, {"alpha": shape, "beta": rate}


class GammaMeanFamily(_GammaDensity):
    """The gamma family by mean and shape."""

    spec = DistributionSpec(
        "GammaMean",
        (MEAN, SHAPE),
        POSITIVE,
        variant_of="Gamma",
        center="mean",
        unconstrained_approximation=(("log", "mean"), _INVERSE_SQRT_SHAPE),
        dispersion_arguments=("shape",),
    )
    example = Example({"mean": 2, "shape": 3}, (1e-9, 90))

    @staticmethod
    def build_numpy(mean: Floats, shape: Floats) -> Distribution:
        return PowerGamma(shape, mean / shape, ONE)

    @staticmethod
    def build_scipy(mean: Floats, shape: Floats) -> Any:
        return stats.gamma(shape, 0, mean / shape)

    @staticmethod
    def build_pymc(mean: Tensor, shape: Tensor) -> PyMCDistribution:
        return pm.Gamma, {"alpha": shape, "beta": shape / mean}


class InvGammaFamily(Family):
    """The inverse gamma family."""

    spec = DistributionSpec(
        "InvGamma",
        (SHAPE, ArgumentSpec("scale", "scale", ("beta",))),
        POSITIVE,
        aliases=("inverse_gamma",),
        scale="scale",
        unconstrained_approximation=(("log", ("/", "scale", "shape")), _INVERSE_SQRT_SHAPE),
    )
    example = Example({"shape": 5.5, "scale": 7}, (5e-3, 1e4))

    @staticmethod
    def build_numpy(shape: Floats, scale: Floats) -> Distribution:
        return PowerGamma(shape, scale, -ONE)

    @staticmethod
    def build_scipy(shape: Floats, scale: Floats) -> Any:
        return stats.invgamma(shape, 0, scale)

    @staticmethod
    def build_pymc(shape: Tensor, scale: Tensor) -> PyMCDistribution:
        return pm.InverseGamma, {"alpha": shape, "beta": scale}

    def _build_log_density(self, y: Tensor) -> Tensor:
        shape, scale = self.args["shape"].value, self.args["scale"]
        return shape * scale.log - pt.gammaln(shape) - (shape + 1) * pt.log(y) - scale.value / y

    def _build_log_tail(self, y: Tensor, upper: bool) -> Tensor:
        return (log_gammainc if upper else log_gammaincc)(
            self.args["shape"].value, self.args["scale"].value / y
        )


class _WeibullDensity(Family):
    """The density of both parameterizations of the Weibull family."""

    def _build_log_hazard(self, y: Tensor) -> Tensor:
        """Return the log of the cumulative hazard at `y`."""
        shape = self.args["shape"]
        if "scale" in self.args:
            return shape.value * (pt.log(y) - self.args["scale"].log)
        return shape.value * (pt.log(y) - self.args["mean"].log + pt.gammaln(1 + shape.reciprocal))

    def _build_log_density(self, y: Tensor) -> Tensor:
        log_hazard = self._build_log_hazard(y)
        return self.args["shape"].log - pt.log(y) + log_hazard - pt.exp(log_hazard)

    def _build_log_tail(self, y: Tensor, upper: bool) -> Tensor:
        return -pt.exp(self._build_log_hazard(y)) if upper else log_inv_cloglog(self._build_log_hazard(y))


class WeibullFamily(_WeibullDensity):
    """The Weibull family by shape and scale."""

    spec = DistributionSpec(
        "Weibull",
        (SHAPE, SCALE),
        POSITIVE,
        scale="scale",
        unconstrained_approximation=(("log", "scale"), ("/", 1.0, "shape")),
    )
    example = Example({"shape": 1.5, "scale": 2}, (1e-30, 300))

    @staticmethod
    def build_numpy(shape: Floats, scale: Floats) -> Distribution:
        return PowerGamma(ONE, scale, 1 / shape)

    @staticmethod
    def build_scipy(shape: Floats, scale: Floats) -> Any:
        return stats.weibull_min(shape, 0, scale)

    @staticmethod
    def build_pymc(shape: Tensor, scale: Tensor) -> PyMCDistribution:
        return pm.Weibull, {"alpha": shape, "beta": scale}


class WeibullMeanFamily(_WeibullDensity):
    """The Weibull family by mean and shape."""

    spec = DistributionSpec(
        "WeibullMean",
        (MEAN, SHAPE),
        POSITIVE,
        variant_of="Weibull",
        center="mean",
        unconstrained_approximation=(("log", "mean"), ("/", 1.0, "shape")),
        dispersion_arguments=("shape",),
    )
    example = Example({"mean": 3, "shape": 2})

    @staticmethod
    def build_numpy(mean: Floats, shape: Floats) -> Distribution:
        return PowerGamma(ONE, mean / special.gamma(1 + 1 / shape), 1 / shape)

    @staticmethod
    def build_scipy(mean: Floats, shape: Floats) -> Any:
        return stats.weibull_min(shape, 0, mean / stats.weibull_min(shape).mean())

    @staticmethod
    def build_pymc(mean: Tensor, shape: Tensor) -> PyMCDistribution:
        return pm.Weibull, {"alpha": shape, "beta": mean / pt.gamma(1 + 1 / shape)}
