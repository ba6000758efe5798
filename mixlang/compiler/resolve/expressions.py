"""Expressions after name resolution and inlining, before any data value is read."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property

from mixlang.common.errors import Span
from mixlang.ir.data_expressions import DataExpr, IndexKey
from mixlang.syntax.identifiers import MultipartName, NameParts


@dataclass(frozen=True)
class LevelIndex:
    """The `j` in the prior or definition of the vector `owner`."""

    owner: str


@dataclass(frozen=True)
class LabelIndex:
    """A literal subscript, as in `p["a"]`."""

    label: str


@dataclass(frozen=True)
class FullSlice:
    """All elements of a vector that is an argument of a distribution, such as thresholds."""


type ResolvedIndex = IndexKey | LevelIndex | LabelIndex | FullSlice | None


@dataclass(frozen=True, eq=False)
class _Node:
    span: Span | None = field(default=None, kw_only=True)

    @property
    def children(self) -> tuple[ResolvedExpr, ...]:
        """Return the direct subexpressions."""
        return ()

    @cached_property
    def size(self) -> int:
        """Return the node count of the expression."""
        return 1 + sum(child.size for child in self.children)

    @cached_property
    def depth(self) -> int:
        """Return the nesting depth of the expression."""
        return 1 + max((child.depth for child in self.children), default=0)

    @cached_property
    def is_rowwise(self) -> bool:
        """Return whether the value varies by row or by level."""
        is_indexed = isinstance(self, ParameterReference) and isinstance(self.index, tuple | LevelIndex)
        return is_indexed or any(child.is_rowwise for child in self.children)

    @cached_property
    def names(self) -> frozenset[str]:
        """Return the names of the columns in the expression, except those in subscripts."""
        return frozenset[str]().union(*(child.names for child in self.children))


@dataclass(frozen=True, eq=False)
class ParameterReference(_Node, MultipartName):
    """A parameter. `columns` pairs the parts of its name with the columns that they multiply."""

    parts: NameParts
    index: ResolvedIndex = None
    columns: tuple[tuple[str, DataExpr], ...] = ()
    scaled_term: str | None = None  # the canonical name of the term beside it, in `sigma_C:L * C:L[L[i]]`


@dataclass(frozen=True, eq=False)
class ResolvedCall(_Node):
    """A call of a function or operator, "vector" or "softmax". `+` takes any number of arguments."""

    function: str
    args: tuple[ResolvedExpr, ...]

    @property
    def children(self) -> tuple[ResolvedExpr, ...]:
        return self.args


@dataclass(frozen=True, eq=False)
class FunctionCall(ResolvedCall):
    """A call of a function that has a prior. `args` are `first_column` and the `hyperparameters`."""

    first_column: DataExpr  # of its basis
    hyperparameters: Mapping[str, tuple[ResolvedExpr, ...]]
    prior_span: Span | None


@dataclass(frozen=True, eq=False)
class InlinedDefinition(_Node):
    """An inlined definition whose body contains parameters."""

    name: str
    body: ResolvedExpr
    is_row_definition: bool

    @property
    def children(self) -> tuple[ResolvedExpr, ...]:
        return (self.body,)


type ResolvedExpr = DataExpr | ParameterReference | ResolvedCall | InlinedDefinition


def unwrap_definitions(expr: ResolvedExpr) -> ResolvedExpr:
    """Return `expr` without the `InlinedDefinition` nodes at its root."""
    while isinstance(expr, InlinedDefinition):
        expr = expr.body
    return expr


def is_vector(expr: ResolvedExpr) -> bool:
    """Return whether `expr` is a vector literal or a softmax."""
    expr = unwrap_definitions(expr)
    return isinstance(expr, ResolvedCall) and expr.function in ("vector", "softmax")


def iter_leaves(*exprs: ResolvedExpr) -> Iterator[DataExpr | ParameterReference]:
    """Yield the data and parameters of `exprs` in source order, visiting each definition once."""
    seen, pending = set(), list(reversed(exprs))
    while pending:
        expr = pending.pop()
        if isinstance(expr, DataExpr | ParameterReference):
            yield expr
        elif expr not in seen:
            seen.add(expr)
            pending += reversed(expr.children)


def iter_product_factors(expr: ResolvedExpr, is_divisor: bool = False) -> Iterator[tuple[ResolvedExpr, bool]]:
    """Yield the factors of the product `expr`, each with whether it is a divisor."""
    expr = unwrap_definitions(expr)
    if isinstance(expr, ResolvedCall) and expr.function in ("*", "/"):
        yield from iter_product_factors(expr.args[0], is_divisor)
        yield from iter_product_factors(expr.args[1], is_divisor != (expr.function == "/"))
    else:
        yield expr, is_divisor


ERROR_EXPR = ParameterReference(("",))
"""A placeholder for an expression whose error is already reported."""
