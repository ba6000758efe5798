"""Arithmetic on checked expressions, for passes that derive one model from another."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from mixlang.ir.expressions import Apply, Const, Data, Expr, Linear, Ref, Term, walk_expression


@dataclass(frozen=True)
class Symbol:
    """An expression with Python's operators, which fold the constants 0 and 1."""

    expr: Expr
    size: int = 1  # the number of operands and operators, in which `expr` as first given counts once

    @property
    def is_zero(self) -> bool:
        """Return whether this is the constant 0."""
        return self.expr == Const(0.0)

    def _apply(self, function: str, *others: Symbol) -> Symbol:
        operands = (self, *others)
        return Symbol(Apply(function, tuple(x.expr for x in operands)), 1 + sum(x.size for x in operands))

    def __add__(self, other: Symbol) -> Symbol:
        return other if self.is_zero else self if other.is_zero else self._apply("+", other)

    def __neg__(self) -> Symbol:
        return self if self.is_zero else self._apply("neg")

    def __sub__(self, other: Symbol) -> Symbol:
        return -other if self.is_zero else self if other.is_zero else self._apply("-", other)

    def __mul__(self, other: Symbol) -> Symbol:
        if self.is_zero or other.expr == Const(1.0):
            return self
        return other if other.is_zero or self.expr == Const(1.0) else self._apply("*", other)

    def __truediv__(self, other: Symbol) -> Symbol:
        return self if self.is_zero or other.expr == Const(1.0) else self._apply("/", other)

    def sqrt(self) -> Symbol:
        """Return the square root."""
        return self._apply("sqrt")


ZERO, ONE = Symbol(Const(0.0)), Symbol(Const(1.0))


def list_keys(*exprs: Expr) -> tuple[list[str], list[str]]:
    """Return the distinct keys of the value arrays and of the code arrays that `exprs` read."""
    nodes = [node for expr in exprs for node in walk_expression(expr)]
    value_keys = (node.key for node in nodes if isinstance(node, Data))
    code_keys = (node.index for node in nodes if isinstance(node, Ref) and isinstance(node.index, str))
    return list(dict.fromkeys(value_keys)), list(dict.fromkeys(code_keys))


def rename_keys(expr: Expr, rename_value: Callable[[str], str], rename_code: Callable[[str], str]) -> Expr:
    """Return `expr` with `rename_value` applied to its value keys, and `rename_code` to its code keys."""

    def rename_column(column: Const | Data) -> Const | Data:
        return Data(rename_value(column.key)) if isinstance(column, Data) else column

    def rename_ref(ref: Ref) -> Ref:
        return replace(ref, index=rename_code(ref.index)) if isinstance(ref.index, str) else ref

    match expr:
        case Const() | Data():
            return rename_column(expr)
        case Ref():
            return rename_ref(expr)
        case Apply(function, args):
            return Apply(function, tuple(rename_keys(arg, rename_value, rename_code) for arg in args))
        case Linear(terms, offset):
            renamed = (Term(rename_ref(term.ref), rename_column(term.column), term.scale) for term in terms)
            return Linear(tuple(renamed), rename_column(offset))
