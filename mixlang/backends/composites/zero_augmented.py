"""The lowering of `ZeroInflated(p, D)` and `Hurdle(p, D)`."""

from typing import TYPE_CHECKING

from mixlang.backends.composites.base import Composite
from mixlang.backends.composites.truncated import TruncatedComposite
from mixlang.common.deferred import pm
from mixlang.common.log_space import log_sum_exp
from mixlang.common.tensors import (
    Condition,
    Tensor,
    combine_conditions,
    is_equal,
    is_greater,
    is_greater_equal,
    select_where,
)
from mixlang.distributions.base import Distribution
from mixlang.distributions.combinators import build_hurdle, build_zero_inflated
from mixlang.distributions.family import Density, PyMCDistribution
from mixlang.distributions.registry import FAMILIES
from mixlang.ir.distributions import HurdleNode, ZeroInflatedNode
from mixlang.ir.expressions import Const

if TYPE_CHECKING:
    from mixlang.backends.numpy import NumPyBuilder
    from mixlang.backends.pymc.native_distributions import NativeBuilder
    from mixlang.backends.pytensor.arguments import LoweredArgument
    from mixlang.backends.pytensor.log_density import DensityBuilder


_PROBABILITY_LABEL = "The probability of a zero"


class _ZeroAugmentedComposite[Node](Composite[Node]):
    """Zero with probability `p`, and otherwise a value of `base`."""

    def __init__(self, p: LoweredArgument, base: Density, base_has_zeros: bool) -> None:
        self.p = p
        self.base = base
        self.is_discrete = base.is_discrete
        self.base_has_zeros = base_has_zeros

    @property
    def has_valid_arguments(self) -> Condition:
        return combine_conditions(self.p.is_probability, self.base.has_valid_arguments)

    def build_log_density(self, y: Tensor) -> Tensor:
        is_zero = is_equal(y, 0)
        if self.base_has_zeros:
            log_base = self.p.log1m + self.base.build_log_density(y)
            return select_where(is_zero, log_sum_exp([self.p.log, log_base]), log_base)
        # Keep log(0) out of the branch that is not taken: PyTensor's gradient would make it NaN.
        nonzero_y = select_where(is_zero, 0.5 + self.is_discrete / 2, y)
        return select_where(is_zero, self.p.log, self.p.log1m + self.base.build_log_density(nonzero_y))

    def build_log_tail(self, y: Tensor, upper: bool, strict: bool = False) -> Tensor:
        log_base = self.p.log1m + self.base.build_log_tail(y, upper, strict)
        log_total = log_sum_exp([self.p.log, log_base])
        zero_is_below = (is_greater if strict else is_greater_equal)(y, 0)
        if upper:
            return select_where(zero_is_below, log_base, log_total)
        return select_where(zero_is_below, log_total, log_base)


class ZeroInflatedComposite(_ZeroAugmentedComposite[ZeroInflatedNode]):
    """Structural zeros in addition to those of the base."""

    @classmethod
    def build_density(cls, node: ZeroInflatedNode, builder: DensityBuilder) -> Density:
        base = builder.build_density(node.base)
        base_has_zeros = base.is_discrete or isinstance(base, _ZeroAugmentedComposite)
        return cls(builder.lower_argument(node.p), base, base_has_zeros)

    @staticmethod
    def build_numpy(node: ZeroInflatedNode, builder: NumPyBuilder) -> Distribution:
        p = builder.evaluate_probability(node.p, _PROBABILITY_LABEL)
        return build_zero_inflated(p, builder.build_univariate(node.base))

    @staticmethod
    def build_pymc(node: ZeroInflatedNode, builder: NativeBuilder) -> PyMCDistribution | None:
        spec = node.base.family_spec
        class_name = spec and FAMILIES[spec.name].pymc_zero_inflated
        if class_name and (base := builder.find_distribution(node.base)):
            return getattr(pm, class_name), {"psi": 1 - builder.lowerer(node.p), **base[1]}
        return None


class HurdleComposite(_ZeroAugmentedComposite[HurdleNode]):
    """Structural zeros in place of those of the base."""

    @classmethod
    def build_density(cls, node: HurdleNode, builder: DensityBuilder) -> Density:
        base = builder.build_density(node.base)
        if base.is_discrete:
            base = TruncatedComposite(base, builder.lower_argument(Const(1.0)), None)
        return cls(builder.lower_argument(node.p), base, base_has_zeros=False)

    @staticmethod
    def build_numpy(node: HurdleNode, builder: NumPyBuilder) -> Distribution:
        p = builder.evaluate_probability(node.p, _PROBABILITY_LABEL)
        return build_hurdle(p, builder.build_univariate(node.base))
