"""The lowering of `Censored(D, left=, right=, interval=, upper=)`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from mixlang.backends.composites.base import Composite
from mixlang.backends.composites.truncated import build_interval_log_mass
from mixlang.common.tensors import Condition, Tensor, is_equal, select_where
from mixlang.distributions.base import Distribution
from mixlang.distributions.family import Density
from mixlang.ir.distributions import CensoredNode

if TYPE_CHECKING:
    from mixlang.backends.numpy import NumPyBuilder
    from mixlang.backends.pytensor.arguments import LoweredArgument
    from mixlang.backends.pytensor.log_density import DensityBuilder


class CensoredComposite(Composite[CensoredNode]):
    """`base`, with a tail probability in place of the density in each flagged row."""

    def __init__(
        self,
        base: Density,
        left: LoweredArgument | None,
        right: LoweredArgument | None,
        interval: Sequence[LoweredArgument] = (),
    ) -> None:
        self.interval = interval
        self.base = base
        self.is_discrete = base.is_discrete
        self.flags = {False: left, True: right}  # by whether the flag selects the upper tail

    @classmethod
    def build_density(cls, node: CensoredNode, builder: DensityBuilder) -> Density:
        left, right = (builder.lower_argument(flag) if flag else None for flag in node.censoring_flags)
        interval = list(map(builder.lower_argument, node.interval or ()))
        return cls(builder.build_density(node.base), left, right, interval)

    @staticmethod
    def build_numpy(node: CensoredNode, builder: NumPyBuilder) -> Distribution:
        """Return the base of `node`: censoring affects how a value is recorded, not how it is drawn."""
        return builder.build_distribution(node.base)

    @property
    def has_valid_arguments(self) -> Condition:
        return self.base.has_valid_arguments

    def build_log_density(self, y: Tensor) -> Tensor:
        logp = self.base.build_log_density(y)
        for upper, flag in self.flags.items():
            if flag and (is_exact := is_equal(flag.value, 0)) is not True:
                logp = select_where(is_exact, logp, self.base.build_log_tail(y, upper))
        if self.interval and (is_exact := is_equal(self.interval[0].value, 0)) is not True:
            # Keep an empty interval out of the other rows: PyTensor's gradient would make it NaN.
            high = select_where(is_exact, y + 1, self.interval[1].value)
            logp = select_where(is_exact, logp, build_interval_log_mass(self.base, y, False, high, False))
        return logp

    def build_log_tail(self, y: Tensor, upper: bool, strict: bool = False) -> Tensor:
        return self.base.build_log_tail(y, upper, strict)
