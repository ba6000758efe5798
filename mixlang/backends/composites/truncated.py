"""The lowering of `D T[lower, upper]`."""

from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from mixlang.backends.composites.base import Composite
from mixlang.common.deferred import pm, pt
from mixlang.common.log_space import LOG_2, log_diff_exp
from mixlang.common.tensors import (
    Condition,
    Tensor,
    combine_conditions,
    is_greater,
    is_greater_equal,
    make_constant,
    mask_log_density,
    select_where,
)
from mixlang.distributions.base import Distribution
from mixlang.distributions.combinators import Truncated
from mixlang.distributions.family import Density, Family, PyMCDistribution
from mixlang.distributions.signature import Support
from mixlang.ir.distributions import DistributionCall, TruncatedNode, is_finite_bound
from mixlang.ir.expressions import Const

if TYPE_CHECKING:
    from mixlang.backends.numpy import NumPyBuilder
    from mixlang.backends.pymc.native_distributions import NativeBuilder
    from mixlang.backends.pytensor.arguments import LoweredArgument
    from mixlang.backends.pytensor.log_density import DensityBuilder


def _convert_to_uniform(node: TruncatedNode) -> DistributionCall | None:
    """Return the uniform distribution that `node` equals, if it is a flat prior between finite bounds."""
    spec = node.base.family_spec
    if spec and spec.is_improper and is_finite_bound(node.lower) and is_finite_bound(node.upper):
        return DistributionCall("Uniform", {"lower": node.lower, "upper": node.upper})
    return None


def _drop_inactive_bound(base: Density, bound: LoweredArgument | None, upper: bool) -> LoweredArgument | None:
    """Return `bound`, or None if it is a constant that excludes no value of `base`."""
    if bound is None or not isinstance(bound.expr, Const):
        return bound
    support = base.spec.support if isinstance(base, Family) else Support()
    limit = support.upper if upper else support.lower
    if isinstance(limit, str):
        return bound
    return None if (bound.expr.value >= limit if upper else bound.expr.value <= limit) else bound


def build_interval_log_mass(
    base: Density, low: Tensor | None, low_strict: bool, high: Tensor | None, high_strict: bool
) -> Tensor:
    """Return the log probability of `base` between `low` and `high`. A strict limit is in the upper tail."""
    build_tail = base.build_log_tail
    if low is None:
        return build_tail(high, False, high_strict)
    if high is None:
        return build_tail(low, True, low_strict)
    # Subtract in the nearer tail: in the other, both probabilities round to 1.
    log_lower_tail = build_tail(low, False, low_strict)
    from_below = log_diff_exp(build_tail(high, False, high_strict), log_lower_tail)
    from_above = log_diff_exp(build_tail(low, True, low_strict), build_tail(high, True, high_strict))
    return select_where(log_lower_tail < -LOG_2, from_below, from_above)


class TruncatedComposite(Composite[TruncatedNode]):
    """`base`, renormalised between inclusive bounds."""

    def __init__(self, base: Density, lower: LoweredArgument | None, upper: LoweredArgument | None) -> None:
        self.base = base
        self.is_discrete = base.is_discrete
        self.lower = _drop_inactive_bound(base, lower, upper=False)
        self.upper = _drop_inactive_bound(base, upper, upper=True)

    @classmethod
    def build_density(cls, node: TruncatedNode, builder: DensityBuilder) -> Density:
        if uniform := _convert_to_uniform(node):
            return builder.build_density(uniform)
        lower, upper = (builder.lower_argument(bound) if bound else None for bound in node.truncation_bounds)
        return cls(builder.build_density(node.base), lower, upper)

    @staticmethod
    def build_numpy(node: TruncatedNode, builder: NumPyBuilder) -> Distribution:
        if uniform := _convert_to_uniform(node):
            return builder.build_distribution(uniform)
        lower = np.array(-np.inf) if node.lower is None else builder.evaluate_expr(node.lower)
        upper = np.array(np.inf) if node.upper is None else builder.evaluate_expr(node.upper)
        builder.validate_values(lower <= upper, lower, "A lower bound must be below the upper one")
        return Truncated(builder.build_univariate(node.base), lower, upper)

    @staticmethod
    def build_pymc(node: TruncatedNode, builder: NativeBuilder) -> PyMCDistribution | None:
        base, lowerer = node.base, builder.lowerer
        if not isinstance(base, DistributionCall):
            return None
        if node.truncation_bounds == (Const(0.0), None):
            if base.is_improper:
                return pm.HalfFlat, {}
            if base.spec.half_family and base.location == Const(0.0):
                args = {name: value for name, value in base.args.items() if name != base.spec.location}
                return builder.find_distribution(DistributionCall(base.spec.half_family, args))
        if base.is_normal and (normal := builder.find_distribution(base)):
            bounds = {
                "lower": node.lower and lowerer(node.lower),
                "upper": node.upper and lowerer(node.upper),
            }
            return pm.TruncatedNormal, normal[1] | bounds
        return None

    @property
    def has_valid_arguments(self) -> Condition:
        if self.lower and self.upper:
            compare = is_greater_equal if self.is_discrete else is_greater
            return combine_conditions(
                self.base.has_valid_arguments, compare(self.upper.value, self.lower.value)
            )
        return self.base.has_valid_arguments

    @cached_property
    def log_mass(self) -> Tensor:
        """Return the log probability that the base gives to the values between the bounds."""
        base, bounds = self.base, [bound for bound in (self.lower, self.upper) if bound]
        if not bounds or (isinstance(base, Family) and base.spec.is_improper):
            return make_constant(0.0)
        if len(bounds) == 1:
            if (
                isinstance(base, Family)
                and base.spec.is_symmetric
                and bounds[0].expr == base.args[str(base.spec.location)].expr
            ):
                return make_constant(-LOG_2)
            if self.is_discrete and self.lower and self.lower.expr == Const(1.0):
                return pt.log1mexp(base.build_log_density(make_constant(0.0)))
        return build_interval_log_mass(
            self.base, self.lower and self.lower.value, True, self.upper and self.upper.value, False
        )

    def build_log_density(self, y: Tensor) -> Tensor:
        in_bounds = combine_conditions(
            not self.lower or is_greater_equal(y, self.lower.value),
            not self.upper or is_greater_equal(self.upper.value, y),
        )
        return mask_log_density(in_bounds, self.base.build_log_density(y) - self.log_mass)

    def build_log_tail(self, y: Tensor, upper: bool, strict: bool = False) -> Tensor:
        if upper:
            log_tail = build_interval_log_mass(self.base, y, strict, self.upper and self.upper.value, False)
        else:
            log_tail = build_interval_log_mass(self.base, self.lower and self.lower.value, True, y, strict)
        return pt.minimum(log_tail - self.log_mass, 0)
