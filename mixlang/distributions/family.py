"""The base classes of a distribution family.

To add a family, define a subclass in a module of `families/`, with `spec`, `example`, `build_scipy`,
`_build_log_density` and, for truncation and censoring, `_build_log_tail`. Everything else has a default.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import inf
from typing import TYPE_CHECKING, Any, ClassVar

from mixlang.common.arrays import Bools, Floats
from mixlang.common.deferred import pt
from mixlang.common.errors import MixlangError
from mixlang.common.tensors import (
    Condition,
    Tensor,
    combine_conditions,
    is_greater,
    is_greater_equal,
    is_increasing,
    is_scalar_zero,
    make_constant,
    mask_log_density,
    select_where,
)
from mixlang.distributions.base import Distribution
from mixlang.distributions.scipy_adapter import SciPyDistribution
from mixlang.distributions.signature import ArgumentSpec, DistributionSpec

if TYPE_CHECKING:
    from mixlang.backends.pytensor.arguments import LoweredArgument


type PyMCDistribution = tuple[Any, dict[str, Any]]
"""A PyMC distribution class and its keyword arguments."""

type ArgumentCheck = tuple[Bools, Floats, str]
"""Where a requirement holds, the value to report where it does not, and the requirement's text."""


@dataclass(frozen=True)
class Example:
    """Argument values at which the tests compare a family with `build_scipy`."""

    args: Mapping[str, float | tuple[float, ...]]
    tail_points: tuple[float, ...] = ()  # one value in the extreme lower tail and one in the upper
    has_mean: bool = True


class Density(ABC):
    """A distribution whose arguments are tensors. The value of a joint one is a list of tensors."""

    is_discrete = False

    @property
    @abstractmethod
    def has_valid_arguments(self) -> Condition:
        """Return whether the arguments meet their constraints, which the other methods assume."""

    @abstractmethod
    def build_log_density(self, y: Tensor) -> Tensor:
        """Return the normalised log density or log mass at `y`."""

    def build_log_tail(self, y: Tensor, upper: bool, strict: bool = False) -> Tensor:
        """Return log P(Y <= `y`), or log P(Y > `y`) if `upper`. With `strict`, `y` is in the upper tail."""
        raise MixlangError("Only a distribution of one number can be truncated or censored.")


class Family(Density):
    """One registered distribution.

    The class holds the spec and the conversions to NumPy, SciPy and PyMC, which take the spec's arguments
    by name. An instance is the PyTensor density of one call; its formulas need hold only inside the support.
    """

    spec: ClassVar[DistributionSpec]
    example: ClassVar[Example]
    pymc_zero_inflated: ClassVar[str | None] = None  # the name of PyMC's zero-inflated class

    @staticmethod
    def build_scipy(*args: Any, **kwargs: Any) -> Any:
        """Return the equivalent frozen `scipy.stats` distribution, which is the tests' reference."""
        raise NotImplementedError

    @classmethod
    def build_numpy(cls, *args: Any, **kwargs: Any) -> Distribution:
        """Return the distribution that gives draws, means and quantiles; by default, SciPy's."""
        return SciPyDistribution(cls.build_scipy, kwargs)

    @staticmethod
    def build_pymc(*args: Any, **kwargs: Any) -> PyMCDistribution:
        """Return PyMC's equivalent. Define it only if PyMC's density is accurate in the tails."""
        raise NotImplementedError

    @classmethod
    def has_pymc_form(cls) -> bool:
        """Return whether this class defines `build_pymc`; an inherited one is another family's."""
        return "build_pymc" in vars(cls)

    @staticmethod
    def iter_argument_checks(args: Mapping[str, Any]) -> Iterable[ArgumentCheck]:
        """Yield the requirements on the arrays `args` that involve more than one argument."""
        return ()

    @classmethod
    def compute_quantiles(
        cls, p: Floats, args: Mapping[str, Floats], lower: Floats, upper: Floats, size: int
    ) -> Floats:
        """Return the quantiles `p` at `args`, between `lower` and `upper`; `size` is a matrix's order.

        Only a joint or improper prior defines it; the others have the quantiles of `build_numpy`.
        """
        raise NotImplementedError

    def __init__(
        self,
        args: Mapping[str, LoweredArgument],
        vector_args: Mapping[str, Sequence[LoweredArgument]],
        evaluate_data: Callable[[LoweredArgument], Floats],
    ) -> None:
        """Store the lowered arguments; `evaluate_data` returns the array of one that has no parameter."""
        self.args = args
        self.vector_args = vector_args
        self.evaluate_data = evaluate_data
        self.is_discrete = self.spec.is_discrete

    @abstractmethod
    def _build_log_density(self, y: Tensor) -> Tensor:
        """Return the log density at a `y` inside the support."""

    def _build_log_tail(self, y: Tensor, upper: bool) -> Tensor:
        """Return the log of the lower or `upper` tail at a `y` inside the support."""
        raise MixlangError(f"`{self.spec.display_name}` has no CDF, so it cannot be truncated or censored.")

    @cached_property
    def has_valid_arguments(self) -> Condition:
        return combine_conditions(*map(self._build_argument_condition, self.spec.arguments))

    def _build_argument_condition(self, argument: ArgumentSpec) -> Condition:
        name = argument.name
        match argument.constraint:
            case "positive" if self.is_discrete:
                return self.args[name].is_non_negative  # an exposure of 0 gives a count of 0
            case "scale" | "positive" if name in self.args:
                return self.args[name].is_positive
            case "probability":
                return self.args[name].is_probability
            case "concentrations":
                return combine_conditions(*(arg.is_positive for arg in self.vector_args[name]))
            case "ordered":
                return is_increasing([arg.value for arg in self.vector_args[name]])
            case _:
                return True

    def _get_bound_tensor(self, bound: float | str) -> Tensor:
        return self.args[bound].value if isinstance(bound, str) else make_constant(bound)

    def build_log_density(self, y: Tensor) -> Tensor:
        support = self.spec.support
        if not self.spec.is_univariate:
            return self._build_log_density(y)
        compare = is_greater if support.open else is_greater_equal
        in_support = combine_conditions(
            support.lower == -inf or compare(y, self._get_bound_tensor(support.lower)),
            support.upper == inf or compare(self._get_bound_tensor(support.upper), y),
        )
        return mask_log_density(in_support, self._build_log_density(y))

    def build_log_tail(self, y: Tensor, upper: bool, strict: bool = False) -> Tensor:
        support = self.spec.support
        if self.is_discrete:
            y = pt.ceil(y) - 1 if strict else pt.floor(y)
        compare = is_greater if self.is_discrete else is_greater_equal
        is_below = compare(self._get_bound_tensor(support.lower), y)
        is_above = is_greater_equal(y, self._get_bound_tensor(support.upper))
        below, above = (0.0, -inf) if upper else (-inf, 0.0)
        return select_where(is_below, below, select_where(is_above, above, self._build_log_tail(y, upper)))


class LocationScaleFamily(Family):
    """A family that a subclass defines by the distribution of z = (y - location) / scale."""

    @abstractmethod
    def _build_log_kernel(self, z: Tensor) -> Tensor:
        """Return the terms of the standard log density that depend on `z`."""

    def _build_log_constant(self) -> Tensor | float:
        """Return the other terms, which are computed outside the loop over rows."""
        return 0.0

    @abstractmethod
    def _build_standard_log_cdf(self, z: Tensor) -> Tensor:
        """Return log P(Z <= `z`)."""

    def _build_standard_log_survival(self, z: Tensor) -> Tensor:
        """Return log P(Z > `z`). An asymmetric family overrides this reflection."""
        return self._build_standard_log_cdf(-z)

    def _standardize_value(self, y: Tensor) -> Tensor:
        location = self.args.get(self.spec.location or "")
        centered = y if location is None or is_scalar_zero(location.value) else y - location.value
        return centered * self.args[str(self.spec.scale)].reciprocal

    def _build_log_density(self, y: Tensor) -> Tensor:
        log_scale = self.args[str(self.spec.scale)].log
        return self._build_log_kernel(self._standardize_value(y)) + (self._build_log_constant() - log_scale)

    def _build_log_tail(self, y: Tensor, upper: bool) -> Tensor:
        z = self._standardize_value(y)
        return self._build_standard_log_survival(z) if upper else self._build_standard_log_cdf(z)
