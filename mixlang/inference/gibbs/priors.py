"""The scalar priors of a linear mixed model: their compiled densities and their quantiles."""

from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

import numpy as np
import pytensor.tensor as pt

from mixlang.backends.numpy import compute_prior_quantiles, get_plausible_range
from mixlang.backends.pytensor.expressions import ExpressionLowerer
from mixlang.backends.pytensor.log_density import build_log_density
from mixlang.codegen import compile_density
from mixlang.codegen.routines import ScalarDensity
from mixlang.common.arrays import Floats
from mixlang.inference.gibbs.routines.records import ScalarPrior
from mixlang.inference.gibbs.structure import require_property
from mixlang.ir.distributions import DistributionCall, DistributionNode
from mixlang.ir.evaluate import evaluate_expression
from mixlang.ir.expressions import AxisData, Const, Expr

_NORMAL_95_WIDTH = 3.92  # in sds
_NEAR_ZERO_RATIO = 0.01  # to the median


@dataclass(frozen=True, eq=False)
class ConstantPrior:
    """A univariate `distribution` with constant arguments."""

    distribution: DistributionNode

    @cached_property
    def log_density(self) -> ScalarPrior:
        """The compiled log density. Priors that differ in location, scale or truncation share a kernel."""
        lower, upper = self.distribution.truncation_bounds
        bounds = _evaluate_constant(lower or Const(-np.inf)), _evaluate_constant(upper or Const(np.inf))
        (call,) = self.distribution.family_calls
        spec = call.spec
        if not (spec.is_symmetric and spec.location and spec.scale and call.location and call.scale):
            return ScalarPrior(get_constant_prior(call).untruncated_density, 0.0, 1.0, *bounds)
        standard = replace(call, args={**call.args, spec.location: Const(0.0), spec.scale: Const(1.0)})
        location, scale = _evaluate_constant(call.location), _evaluate_constant(call.scale)
        return ScalarPrior(get_constant_prior(standard).untruncated_density, location, scale, *bounds)

    @cached_property
    def untruncated_density(self) -> ScalarDensity:
        """The compiled log density without the truncation."""
        x, lowerer = pt.tensor("x", shape=()), ExpressionLowerer(AxisData(1), {})
        kernel = compile_density([x], build_log_density(self.distribution.untruncated, lowerer, [x]))
        require_property(kernel.is_native, "priors that compile")
        return ScalarDensity(kernel)

    @cached_property
    def quantiles(self) -> Floats:
        """The 0.1, 2.5, 50, 97.5 and 99.9% points."""
        return compute_prior_quantiles(self.distribution, [0.001, 0.025, 0.5, 0.975, 0.999])

    @cached_property
    def plausible_range(self) -> tuple[float, float]:
        """The range outside which an estimate conflicts with this prior. It includes a peak at 0."""
        lower, _, median, _, upper = self.quantiles.tolist()
        reaches_zero = (
            0 <= lower < _NEAR_ZERO_RATIO * median and get_plausible_range(self.distribution)[0] == -np.inf
        )
        return 0.0 if reaches_zero else lower, upper

    @property
    def needs_correction(self) -> bool:
        """Whether `normal_surrogate` differs from the prior."""
        return not (self.distribution.is_normal or self.distribution.is_improper)

    @cached_property
    def normal_surrogate(self) -> tuple[float, float]:
        """The mean and precision of this prior if it is normal or flat, else of a normal of similar width."""
        distribution = self.distribution
        if distribution.is_improper:
            return 0.0, 0.0
        if distribution.is_normal and distribution.location and distribution.scale:
            mean, sd = _evaluate_constant(distribution.location), _evaluate_constant(distribution.scale)
        else:
            mean, sd = self.quantiles[2], (self.quantiles[3] - self.quantiles[1]) / _NORMAL_95_WIDTH
        require_property(np.isfinite(mean) and 1e-100 < sd < 1e100, "priors of a finite width")
        return float(mean), float(sd**-2)


def get_constant_prior(distribution: DistributionNode) -> ConstantPrior:
    """Return the prior for `distribution`. Equal distributions share one, so it is compiled once."""
    return _get_cache_entry(repr(distribution)).setdefault("prior", ConstantPrior(distribution))


@lru_cache(maxsize=64)
def _get_cache_entry(_text: str) -> dict[str, ConstantPrior]:
    return {}


def _evaluate_constant(expr: Expr) -> float:
    return float(evaluate_expression(expr, AxisData(1), {}).item())


def build_reference_prior(unit: float) -> ScalarPrior:
    """Return a weak prior for an sd of at most about `unit`."""
    standard = DistributionCall("StudentT", {"nu": Const(3.0), "mu": Const(0.0), "scale": Const(1.0)})
    return ScalarPrior(get_constant_prior(standard).untruncated_density, 0.0, unit, 0.0, np.inf)
