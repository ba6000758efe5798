"""Distribution nodes of the IR: a family with its arguments, or a wrapper around other nodes.

Passes query the capabilities of `BaseDistributionNode`; they do not test a node's type or a family's name.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self, TypeGuard, cast

from mixlang.distributions.spec import DISTRIBUTION_SPECS, DistributionSpec, Formula
from mixlang.ir.expressions import Apply, Const, Data, Expr

type NodeTransform = Callable[[DistributionNode], DistributionNode]


class BaseDistributionNode(ABC):
    """The capabilities of every distribution node."""

    is_censored: ClassVar[bool] = False
    is_truncated: ClassVar[bool] = False
    is_mixture: ClassVar[bool] = False

    @property
    @abstractmethod
    def display_name(self) -> str:
        """Return the name of the family or the wrapper, as users write it."""

    @property
    @abstractmethod
    def own_exprs(self) -> tuple[Expr, ...]:
        """Return the argument expressions of this node, without those of its children."""

    @property
    def children(self) -> tuple[DistributionNode, ...]:
        """Return the nodes that this node wraps."""
        return ()

    def map_children(self, transform: NodeTransform) -> Self:
        """Return this node with `transform` applied to each child."""
        return self

    def walk_nodes(self) -> Iterator[DistributionNode]:
        """Yield this node and its descendants, in preorder."""
        yield cast("DistributionNode", self)
        for child in self.children:
            yield from child.walk_nodes()

    @property
    def family_calls(self) -> tuple[DistributionCall, ...]:
        """Return the calls of registered families among this node and its descendants."""
        return tuple(node for node in self.walk_nodes() if isinstance(node, DistributionCall))

    @property
    def family_spec(self) -> DistributionSpec | None:
        """Return the spec of an unwrapped family, or None for a wrapper or an MVNormal."""
        return None

    def get_argument(self, name: str | None) -> Expr | None:
        """Return the scalar argument `name` of an unwrapped family, or None if there is none."""
        return None

    @property
    def uncensored(self) -> DistributionNode:
        """Return this node without an outermost censoring."""
        return cast("DistributionNode", self.children[0] if self.is_censored else self)

    @property
    def untruncated(self) -> DistributionNode:
        """Return this node without an outermost truncation."""
        return cast("DistributionNode", self.children[0] if self.is_truncated else self)

    @property
    def censoring_flags(self) -> tuple[Expr | None, Expr | None]:
        """Return the left and the right censoring flag."""
        return None, None

    @property
    def censoring_interval(self) -> tuple[Expr, Expr] | None:
        """Return the flag of the interval-censored rows, and their upper limit."""
        return None

    @property
    def truncation_bounds(self) -> tuple[Expr | None, Expr | None]:
        """Return the lower and the upper bound of an outermost truncation."""
        return None, None

    @property
    def zero_probability(self) -> Expr | None:
        """Return the probability of a structural zero, if this node adds one."""
        return None

    @property
    def correlation_name(self) -> str | None:
        """Return the name of the correlation matrix of an unwrapped MVNormal."""
        return None

    @property
    def marginals(self) -> tuple[DistributionCall, ...]:
        """Return the distribution of each entry of an unwrapped MVNormal."""
        return ()

    def replace_means(self, means: Sequence[Expr]) -> Self:
        """Return this unwrapped family or MVNormal with `means` as the location of each entry."""
        raise TypeError(f"{self.display_name} has no location.")

    @property
    def location(self) -> Expr | None:
        """Return the location argument of an unwrapped family."""
        return self.get_argument(self.family_spec.location if self.family_spec else None)

    @property
    def scale(self) -> Expr | None:
        """Return the scale argument of an unwrapped family."""
        return self.get_argument(self.family_spec.scale if self.family_spec else None)

    @property
    def trials(self) -> Expr | None:
        """Return the number of trials of the first family in this node, if it has one."""
        return next((call.get_argument(call.spec.trials) for call in self.family_calls), None)

    @property
    def is_discrete(self) -> bool:
        """Return whether every value is an integer or a category."""
        calls = self.family_calls
        return bool(calls) and all(call.spec.is_discrete for call in calls)

    @property
    def is_joint(self) -> bool:
        """Return whether a value is a vector or a matrix."""
        return any(child.is_joint for child in self.children)

    @property
    def is_improper(self) -> bool:
        """Return whether the density has an infinite integral."""
        return any(child.is_improper for child in self.children)

    @property
    def is_normal(self) -> bool:
        """Return whether this node is an unwrapped univariate normal."""
        return self.family_spec is not None and self.family_spec.is_normal

    @property
    def has_heavy_tails(self) -> bool:
        """Return whether any family in this node has polynomial tails on both sides."""
        return any(call.spec.has_heavy_tails for call in self.family_calls)

    @property
    def has_kink(self) -> bool:
        """Return whether the log density of any family in this node has a kink at its location."""
        return any(call.spec.has_kink for call in self.family_calls)

    @property
    def is_circular(self) -> bool:
        """Return whether a value is an angle."""
        return any(call.spec.is_circular for call in self.family_calls)

    @property
    def has_categories(self) -> bool:
        """Return whether a value is the index of a category, ordered or not."""
        return any(call.spec.has_categories for call in self.family_calls)

    @property
    def has_unordered_categories(self) -> bool:
        """Return whether a value is the index of a category that has no order."""
        return any(call.spec.has_categories and not call.spec.is_ordinal for call in self.family_calls)


@dataclass(frozen=True)
class DistributionCall(BaseDistributionNode):
    """A call of a registered family, under the names that its spec gives to it and to its arguments.

    A vector argument (thresholds, concentrations, the entries of a `softmax`) is a tuple.
    """

    name: str
    args: Mapping[str, Expr | tuple[Expr, ...]]

    @property
    def spec(self) -> DistributionSpec:
        """Return the spec of the family."""
        return DISTRIBUTION_SPECS[self.name]

    @property
    def family_spec(self) -> DistributionSpec:
        return self.spec

    @property
    def display_name(self) -> str:
        return self.spec.display_name

    @property
    def own_exprs(self) -> tuple[Expr, ...]:
        return tuple(
            expr for value in self.args.values() for expr in (value if isinstance(value, tuple) else (value,))
        )

    def get_argument(self, name: str | None) -> Expr | None:
        value = self.args.get(name or "")
        return None if isinstance(value, tuple) else value

    def replace_means(self, means: Sequence[Expr]) -> Self:
        return replace(self, args={**self.args, str(self.spec.location): means[0]})

    @property
    def is_joint(self) -> bool:
        return self.spec.is_joint

    @property
    def is_improper(self) -> bool:
        return self.spec.is_improper

    @property
    def center(self) -> Expr | None:
        """Return the location, or else the mean or median, if the family states one."""
        formula = self.spec.location or self.spec.center
        return None if formula is None else self.instantiate_formula(formula)

    def instantiate_formula(self, formula: Formula) -> Expr:
        """Return `formula` as an expression of this call's arguments."""
        if isinstance(formula, tuple):
            function, *operands = formula
            return Apply(function, tuple(map(self.instantiate_formula, operands)))
        return cast(Expr, self.args[formula]) if isinstance(formula, str) else Const(formula)


@dataclass(frozen=True)
class MVNormalNode(BaseDistributionNode):
    """A multivariate normal with covariance `diag(sds) * R * diag(sds)`, where `correlation` names R.

    With `nu`, which only a likelihood can have, it is the multivariate t with that scale matrix.
    """

    mean: tuple[Expr, ...]
    sds: tuple[Expr, ...]
    correlation: str
    nu: Expr | None = None

    @property
    def display_name(self) -> str:
        return "MVStudentT" if self.nu else "MVNormal"

    @property
    def own_exprs(self) -> tuple[Expr, ...]:
        return (*self.mean, *self.sds, *filter(None, [self.nu]))

    @property
    def correlation_name(self) -> str:
        return self.correlation

    def replace_means(self, means: Sequence[Expr]) -> Self:
        return replace(self, mean=tuple(means))

    @property
    def marginals(self) -> tuple[DistributionCall, ...]:
        pairs = zip(self.mean, self.sds, strict=True)
        if self.nu:
            return tuple(DistributionCall("StudentT", {"nu": self.nu, "mu": m, "scale": s}) for m, s in pairs)
        return tuple(DistributionCall("Normal", {"mu": mu, "sd": sd}) for mu, sd in pairs)

    @property
    def is_joint(self) -> bool:
        return True


@dataclass(frozen=True)
class GaussianProcessNode(BaseDistributionNode):
    """A Matérn process with mean 0, over levels at `coordinates`. Each coordinate has one of `lengths`."""

    sd: Expr
    lengths: tuple[Expr, ...]
    coordinates: tuple[Data, ...]
    smoothness: float  # 0.5, 1.5, 2.5, or infinite for the exponentiated quadratic

    @property
    def display_name(self) -> str:
        return "GP"

    @property
    def own_exprs(self) -> tuple[Expr, ...]:
        return (self.sd, *self.lengths, *self.coordinates)

    @property
    def is_joint(self) -> bool:
        return True


class _WrapperNode(BaseDistributionNode):
    """A node with the single child `base`."""

    base: DistributionNode

    @property
    def display_name(self) -> str:
        return type(self).__name__.removesuffix("Node")

    @property
    def children(self) -> tuple[DistributionNode, ...]:
        return (self.base,)

    def map_children(self, transform: NodeTransform) -> Self:
        return cast(Self, replace(cast(Any, self), base=transform(self.base)))


@dataclass(frozen=True)
class TruncatedNode(_WrapperNode):
    """`base`, renormalised between inclusive bounds."""

    base: DistributionNode
    lower: Expr | None
    upper: Expr | None
    is_truncated = True

    @property
    def own_exprs(self) -> tuple[Expr, ...]:
        return tuple(filter(None, self.truncation_bounds))

    @property
    def truncation_bounds(self) -> tuple[Expr | None, Expr | None]:
        return self.lower, self.upper

    @property
    def is_improper(self) -> bool:
        return self.base.is_improper and not all(map(is_finite_bound, self.truncation_bounds))


@dataclass(frozen=True)
class CensoredNode(_WrapperNode):
    """`base` with 0/1 flags: the value is at most (`left`), or more than (`right`), the recorded one."""

    base: DistributionNode
    left: Expr | None
    right: Expr | None
    interval: tuple[Expr, Expr] | None = None  # a flag and a limit: recorded value < value <= limit
    is_censored = True

    @property
    def own_exprs(self) -> tuple[Expr, ...]:
        return (*filter(None, self.censoring_flags), *(self.interval or ()))

    @property
    def censoring_interval(self) -> tuple[Expr, Expr] | None:
        return self.interval

    @property
    def censoring_flags(self) -> tuple[Expr | None, Expr | None]:
        return self.left, self.right


@dataclass(frozen=True)
class _ZeroAugmentedNode(_WrapperNode):
    """A structural zero with probability `p`, and otherwise a value from `base`."""

    p: Expr
    base: DistributionNode
    dpar: ClassVar[str]  # brms's name for `p`

    @property
    def own_exprs(self) -> tuple[Expr, ...]:
        return (self.p,)

    @property
    def zero_probability(self) -> Expr:
        return self.p


@dataclass(frozen=True)
class ZeroInflatedNode(_ZeroAugmentedNode):
    """Zero with probability `p`, and otherwise any value of `base`."""

    dpar = "zi"


@dataclass(frozen=True)
class HurdleNode(_ZeroAugmentedNode):
    """Zero with probability `p`, and otherwise a nonzero value of `base`."""

    dpar = "hu"


@dataclass(frozen=True)
class MixtureNode(BaseDistributionNode):
    """A finite mixture of `components`, with `weights` that sum to 1."""

    weights: tuple[Expr, ...]
    components: tuple[DistributionNode, ...]
    is_mixture = True

    @property
    def display_name(self) -> str:
        return "Mixture"

    @property
    def own_exprs(self) -> tuple[Expr, ...]:
        return self.weights

    @property
    def children(self) -> tuple[DistributionNode, ...]:
        return self.components

    def map_children(self, transform: NodeTransform) -> Self:
        return replace(self, components=tuple(map(transform, self.components)))


type DistributionNode = (
    DistributionCall
    | MVNormalNode
    | GaussianProcessNode
    | TruncatedNode
    | CensoredNode
    | ZeroInflatedNode
    | HurdleNode
    | MixtureNode
)


def is_finite_bound(bound: Expr | None) -> TypeGuard[Expr]:
    """Return whether `bound` is present and is not an infinite constant."""
    return bound is not None and not (isinstance(bound, Const) and abs(bound.value) == float("inf"))


def iter_argument_exprs(distribution: DistributionNode) -> Iterator[Expr]:
    """Yield the argument expressions of `distribution` and of its descendants, in source order."""
    nested = [expr for child in distribution.children for expr in iter_argument_exprs(child)]
    if distribution.is_truncated or distribution.is_censored:
        yield from (*nested, *distribution.own_exprs)
    else:
        yield from (*distribution.own_exprs, *nested)
