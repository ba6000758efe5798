"""The positive halves of the normal, Cauchy and Student's t families."""

from typing import Any

from mixlang.common.arrays import Floats
from mixlang.common.deferred import pm, pt, stats
from mixlang.common.log_space import LOG_2
from mixlang.common.tensors import Tensor
from mixlang.distributions.base import INFINITY, ONE, ZERO, Distribution
from mixlang.distributions.combinators import Truncated
from mixlang.distributions.families.location_scale import (
    CauchyDensity,
    Normal,
    NormalDensity,
    StudentT,
    StudentTDensity,
)
from mixlang.distributions.family import Example, LocationScaleFamily, PyMCDistribution
from mixlang.distributions.signature import NON_NEGATIVE, NU, SCALE, SD, DistributionSpec


class _HalfFamily(LocationScaleFamily):
    """A mixin: the positive half of the symmetric family that follows it among a class's bases."""

    def _build_log_density(self, y: Tensor) -> Tensor:
        return super()._build_log_density(y) + LOG_2

    def _build_log_tail(self, y: Tensor, upper: bool) -> Tensor:
        log_survival = super()._build_log_tail(y, upper=True) + LOG_2
        return log_survival if upper else pt.log1mexp(log_survival)


class HalfNormalFamily(_HalfFamily, NormalDensity):
    """The half-normal family."""

    spec = DistributionSpec(
        "HalfNormal",
        (SD,),
        NON_NEGATIVE,
        scale="sd",
        zero_at=0,
        unconstrained_approximation=(("log", "sd"), 1.0),
    )
    example = Example({"sd": 2}, (1e-5, 90))

    @staticmethod
    def build_numpy(sd: Floats) -> Distribution:
        return Truncated(Normal(ZERO, sd), ZERO, INFINITY)

    @staticmethod
    def build_scipy(sd: Floats) -> Any:
        return stats.halfnorm(0, sd)

    @staticmethod
    def build_pymc(sd: Tensor) -> PyMCDistribution:
        return pm.HalfNormal, {"sigma": sd}


class HalfCauchyFamily(_HalfFamily, CauchyDensity):
    """The half-Cauchy family."""

    spec = DistributionSpec(
        "HalfCauchy",
        (SCALE,),
        NON_NEGATIVE,
        scale="scale",
        zero_at=0,
        unconstrained_approximation=(("log", "scale"), 1.0),
    )
    example = Example({"scale": 2}, (1e-5, 1e4), has_mean=False)

    @staticmethod
    def build_numpy(scale: Floats) -> Distribution:
        return Truncated(StudentT(ZERO, scale, ONE), ZERO, INFINITY)

    @staticmethod
    def build_scipy(scale: Floats) -> Any:
        return stats.halfcauchy(0, scale)

    @staticmethod
    def build_pymc(scale: Tensor) -> PyMCDistribution:
        return pm.HalfCauchy, {"beta": scale}


class HalfTFamily(_HalfFamily, StudentTDensity):
    """The half-t family."""

    spec = DistributionSpec(
        "HalfT",
        (NU, SCALE),
        NON_NEGATIVE,
        aliases=("half_student_t",),
        scale="scale",
        zero_at=1,
        unconstrained_approximation=(("log", "scale"), 1.0),
    )
    example = Example({"nu": 5.5, "scale": 2}, (1e-5, 1e4))

    @staticmethod
    def build_numpy(nu: Floats, scale: Floats) -> Distribution:
        return Truncated(StudentT(ZERO, scale, nu), ZERO, INFINITY)

    @staticmethod
    def build_scipy(nu: Floats, scale: Floats) -> Any:
        return stats.truncate(scale * stats.make_distribution(stats.t)(df=nu), lb=0)

    @staticmethod
    def build_pymc(nu: Tensor, scale: Tensor) -> PyMCDistribution:
        return pm.HalfStudentT, {"nu": nu, "sigma": scale}
