"""The symmetric location-scale families: normal, Student's t, Cauchy, Laplace and logistic."""

from dataclasses import dataclass
from math import log, pi
from typing import Any

import numpy as np

from mixlang.common.arrays import Floats
from mixlang.common.deferred import pm, pt, special, stats
from mixlang.common.log_space import LOG_2, LOG_SQRT_2PI, log_betainc, log_gamma_ratio, log_ndtr, log_sigmoid
from mixlang.common.tensors import Tensor, make_constant, select_where
from mixlang.distributions.base import ONE, Distribution, Shape
from mixlang.distributions.continuous import Symmetric
from mixlang.distributions.family import Example, LocationScaleFamily, PyMCDistribution
from mixlang.distributions.signature import MODE, MU, NU, SCALE, SD, DistributionSpec


class Normal(Symmetric):
    """The normal distribution."""

    def _draw_standard(self, rng: np.random.Generator, shape: Shape) -> Floats:
        return rng.standard_normal(shape)

    def _compute_log_cdf(self, z: Floats) -> Floats:
        return special.log_ndtr(z)

    def _invert_log_cdf(self, log_p: Floats) -> Floats:
        return special.ndtri_exp(log_p)

    def _compute_partial_moment(self, z: Floats, log_mass: Floats) -> Floats:
        moment: Floats = -np.exp(-z * z / 2 - LOG_SQRT_2PI - log_mass)
        return moment


class NormalDensity(LocationScaleFamily):
    """The density that the normal and half-normal families share."""

    def _build_log_kernel(self, z: Tensor) -> Tensor:
        return -0.5 * pt.square(z)

    def _build_log_constant(self) -> float:
        return -LOG_SQRT_2PI

    def _build_standard_log_cdf(self, z: Tensor) -> Tensor:
        return log_ndtr(z)


class NormalFamily(NormalDensity):
    """The normal family."""

    spec = DistributionSpec(
        "Normal",
        (MU, SD),
        aliases=("N", "gaussian"),
        location="mu",
        scale="sd",
        half_family="HalfNormal",
        dispersion_arguments=("sd",),
        is_normal=True,
        is_symmetric=True,
    )
    example = Example({"mu": 1.5, "sd": 2}, (-90, 90))

    @staticmethod
    def build_numpy(mu: Floats, sd: Floats) -> Distribution:
        return Normal(mu, sd)

    @staticmethod
    def build_scipy(mu: Floats, sd: Floats) -> Any:
        return stats.norm(mu, sd)

    @staticmethod
    def build_pymc(mu: Tensor, sd: Tensor) -> PyMCDistribution:
        return pm.Normal, {"mu": mu, "sigma": sd}


@dataclass(frozen=True, eq=False)
class StudentT(Symmetric):
    """Student's t distribution."""

    nu: Floats

    def mean(self) -> Floats:
        """Return the location, as brms does, even where `nu` is too small for a mean to exist."""
        return self.location

    def _draw_standard(self, rng: np.random.Generator, shape: Shape) -> Floats:
        return rng.standard_t(self.nu, shape)

    def _compute_log_cdf(self, z: Floats) -> Floats:
        tail_probability = special.stdtr(self.nu, -np.abs(z))
        return np.where(z < 0, np.log(tail_probability), np.log1p(-tail_probability))

    def _invert_log_cdf(self, log_p: Floats) -> Floats:
        smaller_tail = np.minimum(np.exp(log_p), -np.expm1(log_p))
        distance = np.where(smaller_tail > 0, np.abs(special.stdtrit(self.nu, smaller_tail)), np.inf)
        return np.where(log_p < np.log(0.5), -distance, distance)

    def _compute_partial_moment(self, z: Floats, log_mass: Floats) -> Floats:
        nu, log_kernel = self.nu, np.log1p(z * z / self.nu)
        coefficient = np.exp(np.log(nu) / 2 - special.betaln(nu / 2, 0.5) - log_mass)
        return coefficient * np.where(nu == 1, log_kernel / 2, np.exp((1 - nu) / 2 * log_kernel) / (1 - nu))


class StudentTDensity(LocationScaleFamily):
    """The density that the t and half-t families share."""

    def _build_log_kernel(self, z: Tensor) -> Tensor:
        nu = self.args["nu"]
        return (-0.5 * (nu.value + 1)) * pt.log1p(pt.square(z) * nu.reciprocal)

    def _build_log_constant(self) -> Tensor:
        return log_gamma_ratio(self.args["nu"].value / 2, 0.5) - LOG_SQRT_2PI

    def _build_standard_log_cdf(self, z: Tensor) -> Tensor:
        nu = self.args["nu"].value
        ratio = pt.square(z) / nu
        tail_value = log_betainc(nu / 2, make_constant(0.5), -pt.log1p(ratio), -pt.log1p(1 / ratio)) - LOG_2
        # At the centre that form has no derivative, so a series replaces it.
        central_value = pt.log(0.5 + pt.exp(self._build_log_constant()) * z * (1 - (nu + 1) * ratio / 6))
        return select_where(
            (nu + 1) * ratio < 1e-5, central_value, select_where(z < 0, tail_value, pt.log1mexp(tail_value))
        )


class StudentTFamily(StudentTDensity):
    """Student's t family."""

    spec = DistributionSpec(
        "StudentT",
        (NU, MU, SCALE),
        aliases=("t", "student"),
        location="mu",
        scale="scale",
        half_family="HalfT",
        dispersion_arguments=("scale",),
        is_symmetric=True,
        has_heavy_tails=True,
    )
    example = Example({"nu": 5.5, "mu": 1.5, "scale": 2}, (-1e4, 1e4))

    @staticmethod
    def build_numpy(nu: Floats, mu: Floats, scale: Floats) -> Distribution:
        return StudentT(mu, scale, nu)

    @staticmethod
    def build_scipy(nu: Floats, mu: Floats, scale: Floats) -> Any:
        return stats.t(nu, mu, scale)

    @staticmethod
    def build_pymc(nu: Tensor, mu: Tensor, scale: Tensor) -> PyMCDistribution:
        return pm.StudentT, {"nu": nu, "mu": mu, "sigma": scale}


class CauchyDensity(LocationScaleFamily):
    """The density that the Cauchy and half-Cauchy families share."""

    def _build_log_kernel(self, z: Tensor) -> Tensor:
        return -pt.log1p(pt.square(z))

    def _build_log_constant(self) -> float:
        return -log(pi)

    def _build_standard_log_cdf(self, z: Tensor) -> Tensor:
        return pt.log(select_where(z < -1, pt.arctan(-1 / z), pi / 2 + pt.arctan(z)) / pi)


class CauchyFamily(CauchyDensity):
    """The Cauchy family."""

    spec = DistributionSpec(
        "Cauchy",
        (MODE, SCALE),
        location="mu",
        scale="scale",
        half_family="HalfCauchy",
        dispersion_arguments=("scale",),
        is_symmetric=True,
        has_heavy_tails=True,
    )
    example = Example({"mu": 1.5, "scale": 2}, (-1e4, 1e4), has_mean=False)

    @staticmethod
    def build_numpy(mu: Floats, scale: Floats) -> Distribution:
        return StudentT(mu, scale, ONE)

    @staticmethod
    def build_scipy(mu: Floats, scale: Floats) -> Any:
        return stats.cauchy(mu, scale)

    @staticmethod
    def build_pymc(mu: Tensor, scale: Tensor) -> PyMCDistribution:
        return pm.Cauchy, {"alpha": mu, "beta": scale}


class Laplace(Symmetric):
    """The Laplace distribution."""

    def _draw_standard(self, rng: np.random.Generator, shape: Shape) -> Floats:
        return rng.laplace(size=shape)

    def _compute_log_cdf(self, z: Floats) -> Floats:
        return np.where(z < 0, z - np.log(2), np.log1p(-np.exp(-z) / 2))

    def _invert_log_cdf(self, log_p: Floats) -> Floats:
        return np.where(log_p < np.log(0.5), log_p + np.log(2), -np.log(-2 * np.expm1(log_p)))

    def _compute_partial_moment(self, z: Floats, log_mass: Floats) -> Floats:
        return np.where(np.isinf(z), 0, -(1 + np.abs(z)) * np.exp(-np.abs(z) - log_mass) / 2)


class LaplaceFamily(LocationScaleFamily):
    """The Laplace family."""

    spec = DistributionSpec(
        "Laplace",
        (MU, SCALE),
        aliases=("double_exponential",),
        has_kink=True,
        location="mu",
        scale="scale",
        dispersion_arguments=("scale",),
        is_symmetric=True,
    )
    example = Example({"mu": 1.5, "scale": 2}, (-900, 900))

    @staticmethod
    def build_numpy(mu: Floats, scale: Floats) -> Distribution:
        return Laplace(mu, scale)

    @staticmethod
    def build_scipy(mu: Floats, scale: Floats) -> Any:
        return stats.laplace(mu, scale)

    @staticmethod
    def build_pymc(mu: Tensor, scale: Tensor) -> PyMCDistribution:
        return pm.Laplace, {"mu": mu, "b": scale}

    def _build_log_kernel(self, z: Tensor) -> Tensor:
        return -pt.abs(z)

    def _build_log_constant(self) -> float:
        return -LOG_2

    def _build_standard_log_cdf(self, z: Tensor) -> Tensor:
        return select_where(z < 0, z - LOG_2, pt.log1p(-0.5 * pt.exp(-z)))


class Logistic(Symmetric):
    """The logistic distribution."""

    def _draw_standard(self, rng: np.random.Generator, shape: Shape) -> Floats:
        return rng.logistic(size=shape)

    def _compute_log_cdf(self, z: Floats) -> Floats:
        return special.log_expit(z)

    def _invert_log_cdf(self, log_p: Floats) -> Floats:
        return log_p - np.log(-np.expm1(log_p))

    def _compute_partial_moment(self, z: Floats, log_mass: Floats) -> Floats:
        distance = np.abs(z)
        moment = special.log_expit(distance) - distance * special.expit(-distance)
        return np.where(np.isinf(z), 0, moment / np.exp(log_mass))


class LogisticFamily(LocationScaleFamily):
    """The logistic family."""

    spec = DistributionSpec(
        "Logistic",
        (MU, SCALE),
        location="mu",
        scale="scale",
        dispersion_arguments=("scale",),
        is_symmetric=True,
    )
    example = Example({"mu": 1.5, "scale": 2}, (-2000, 2000))

    @staticmethod
    def build_numpy(mu: Floats, scale: Floats) -> Distribution:
        return Logistic(mu, scale)

    @staticmethod
    def build_scipy(mu: Floats, scale: Floats) -> Any:
        return stats.logistic(mu, scale)

    @staticmethod
    def build_pymc(mu: Tensor, scale: Tensor) -> PyMCDistribution:
        return pm.Logistic, {"mu": mu, "s": scale}

    def _build_log_kernel(self, z: Tensor) -> Tensor:
        return log_sigmoid(z) + log_sigmoid(-z)

    def _build_standard_log_cdf(self, z: Tensor) -> Tensor:
        return log_sigmoid(z)
