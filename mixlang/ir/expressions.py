"""Checked expressions: definitions are substituted, and all that is made of data alone is a stored column.

An expression is scalar, or runs along one axis (the rows, or a dimension's levels), whose `AxisData` holds
the arrays that its keys name.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from mixlang.common.arrays import Floats, Ints


@dataclass(frozen=True, eq=False)
class AxisData:
    """The value and index arrays along one axis of length `size`."""

    size: int
    values: Mapping[str, Floats] = field(default_factory=dict)
    codes: Mapping[str, Ints] = field(default_factory=dict)  # indices into a dimension's levels

    def take(self, rows: Ints) -> AxisData:
        """Return the arrays at the indices `rows`."""
        return AxisData(
            len(rows),
            {key: column[rows] for key, column in self.values.items()},
            {key: column[rows] for key, column in self.codes.items()},
        )


@dataclass(frozen=True)
class Const:
    """A number."""

    value: float


@dataclass(frozen=True)
class Data:
    """A stored array of data."""

    key: str  # in `AxisData.values`


@dataclass(frozen=True)
class Ref:
    """A scalar parameter, one element of a vector (an int), or its elements at `AxisData.codes[index]`."""

    name: str
    index: int | str | None = None


@dataclass(frozen=True)
class Apply:
    """An operator or function applied elementwise."""

    function: str  # a key of `functions.registry.FUNCTIONS`
    args: tuple[Expr, ...]


@dataclass(frozen=True)
class Term:
    """`ref * column * scale`."""

    ref: Ref
    column: Const | Data = Const(1.0)
    scale: Expr | None = None  # scalar: the `tau` of `tau * z[g[i]]`


@dataclass(frozen=True)
class Linear:
    """An expanded linear predictor. Every maximal sum that is linear in the parameters is one."""

    terms: tuple[Term, ...]
    offset: Const | Data = Const(0.0)


type Expr = Const | Data | Ref | Apply | Linear


def walk_expression(expr: Expr) -> Iterator[Expr]:
    """Yield `expr` and all its subexpressions, in preorder."""
    yield expr
    if isinstance(expr, Apply):
        for arg in expr.args:
            yield from walk_expression(arg)
    elif isinstance(expr, Linear):
        yield expr.offset
        for term in expr.terms:
            yield from (term.ref, term.column)
            if term.scale is not None:
                yield from walk_expression(term.scale)


def find_refs(*exprs: Expr) -> list[Ref]:
    """Return the parameter references in `exprs`, with repetitions."""
    if len(exprs) == 1 and not isinstance(exprs[0], (Apply, Linear)):  # the commonest call by far
        return [exprs[0]] if isinstance(exprs[0], Ref) else []
    return [node for expr in exprs for node in walk_expression(expr) if isinstance(node, Ref)]


def is_scalar(expr: Expr) -> bool:
    """Return whether `expr` has one value along its whole axis."""
    return not any(
        isinstance(node, Data) or (isinstance(node, Ref) and isinstance(node.index, str))
        for node in walk_expression(expr)
    )
