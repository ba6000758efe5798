"""Expressions of data alone. A model stores them, so that they can be evaluated on new rows."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from math import isinf
from typing import Literal

from mixlang.common.errors import Span
from mixlang.data.table import format_label
from mixlang.functions.operators import COMPARISON_SPECS
from mixlang.functions.registry import FUNCTIONS
from mixlang.functions.spec import ATOM_PRECEDENCE
from mixlang.ir.bases import BasisSpec
from mixlang.syntax.identifiers import quote_column_name

type DataExprKind = Literal[
    "number",
    "text",
    "column",
    "derived",
    "row",
    "operation",
    "statistic",
    "contrast",
    "category",
    "level",
    "timestamp",
    "missing",
    "basis",
]

COMPARISON_OPERATORS = tuple(spec.name for spec in COMPARISON_SPECS)
OPERATOR_PRECEDENCE = {name: spec.precedence for name, spec in FUNCTIONS.items() if spec.is_operator}

type IndexKey = tuple[DataExpr, ...]
"""The index columns in `p[g[i], h[i]]`."""


@dataclass(frozen=True)
class DataExpr:
    """An expression of data. `key`, its text, identifies it and names its values in an `AxisData`."""

    key: str
    kind: DataExprKind = field(compare=False)
    name: str = field(default="", compare=False)  # of a column, function or statistic; a text's value
    args: tuple[DataExpr, ...] = field(default=(), compare=False, repr=False)
    value: float = field(default=0.0, compare=False)  # a number's value; a contrast's position
    span: Span | None = field(default=None, compare=False, repr=False)
    is_abbreviated: bool = field(default=False, compare=False)  # the key is a call such as scale(x)
    basis: BasisSpec | None = field(default=None, compare=False, repr=False)  # `value` is the column's index

    @property
    def row_args(self) -> tuple[DataExpr, ...]:
        """Return the arguments that are read per row. A statistic is stored, and reads only its groups."""
        return self.args[1:] if self.kind == "statistic" else self.args

    @cached_property
    def is_rowwise(self) -> bool:
        """Return whether the value can differ between rows."""
        return self.kind in ("column", "derived", "row") or any(arg.is_rowwise for arg in self.row_args)

    @cached_property
    def names(self) -> frozenset[str]:
        """Return the columns, derived ones included, on which a row's value depends."""
        own_names = frozenset([self.name] if self.kind in ("column", "derived") else [])
        return own_names.union(*(arg.names for arg in self.row_args))

    @cached_property
    def columns(self) -> frozenset[str]:
        """Return the table's columns on which a row's value depends."""
        own_names = frozenset([self.name] if self.kind == "column" else [])
        return own_names.union(*(arg.columns for arg in self.row_args))

    @cached_property
    def size(self) -> int:
        """Return the node count, with a derived column as one node."""
        return 1 if self.kind == "derived" else 1 + sum(arg.size for arg in self.args)

    @cached_property
    def depth(self) -> int:
        """Return the height of the expression tree."""
        return 1 + max((arg.depth for arg in self.args), default=0)

    @cached_property
    def has_infinite_literal(self) -> bool:
        """Return whether the expression contains the literal `inf`."""
        return isinf(self.value) or any(arg.has_infinite_literal for arg in self.args)

    @property
    def precedence(self) -> int:
        """Return the precedence of `key` as an operand."""
        if self.kind == "number" and self.value < 0:
            return OPERATOR_PRECEDENCE["neg"]
        is_operation = self.kind == "operation" and not self.is_abbreviated
        return FUNCTIONS[self.name].precedence if is_operation else ATOM_PRECEDENCE

    @property
    def display_name(self) -> str:
        """Return the name for messages: a column's unquoted name, otherwise `key`."""
        return self.name if self.kind in ("column", "derived") else self.key


def walk_data_exprs(*exprs: DataExpr) -> Iterator[DataExpr]:
    """Yield each distinct expression among `exprs` and their subexpressions, in preorder."""
    visited, pending = set(), list(reversed(exprs))
    while pending:
        if (expr := pending.pop()) not in visited:
            visited.add(expr)
            pending += reversed(expr.args)
            yield expr


def make_literal(value: float, span: Span | None = None) -> DataExpr:
    """Return the number `value`."""
    key = format_label(float(value)) if abs(value) < 1e15 else repr(float(value))
    return DataExpr(key, "number", value=float(value), span=span)


def make_text(value: str, span: Span | None = None) -> DataExpr:
    """Return the string literal `value`."""
    return DataExpr('"' + value.replace('"', '""') + '"', "text", value, span=span)


def make_column(name: str, span: Span | None = None) -> DataExpr:
    """Return a reference to the table's column `name`."""
    return DataExpr(quote_column_name(name), "column", name, span=span)


def make_derived_column(name: str, body: DataExpr, span: Span | None = None) -> DataExpr:
    """Return the column `name` that the model defines as `body`."""
    return DataExpr(quote_column_name(name), "derived", name, (body,), span=span)


def make_row_number(span: Span | None = None) -> DataExpr:
    """Return the expression whose value is each row's number."""
    return DataExpr("row", "row", "row", span=span)


def make_statistic(
    function: str, argument: DataExpr, by: Sequence[DataExpr] = (), span: Span | None = None
) -> DataExpr:
    """Return the reduction `function` of `argument`, computed within the groups of `by`."""
    groups = "".join(f", by={group.key}" for group in by)
    return DataExpr(f"{function}({argument.key}{groups})", "statistic", function, (argument, *by), span=span)


def make_contrast(factor: DataExpr, position: int, suffix: str) -> DataExpr:
    """Return the contrast column of `factor` at `position`, named by `suffix`."""
    return DataExpr(f"{factor.key}[{suffix}]", "contrast", suffix, (factor,), position, factor.span)


def make_basis_column(
    basis: BasisSpec, inputs: Sequence[DataExpr], index: int, span: Span | None = None
) -> DataExpr:
    """Return the column at `index` of `basis`, evaluated at `inputs`."""
    return DataExpr(f"{basis.key}[basis {index + 1}]", "basis", "", tuple(inputs), index, span, basis=basis)


def make_category_code(outcome: DataExpr) -> DataExpr:
    """Return the index of the value of `outcome` among its categories."""
    return DataExpr(f"category({outcome.key})", "category", args=(outcome,), span=outcome.span)


def make_missing_indicator(name: str, span: Span | None = None) -> DataExpr:
    """Return the expression that is 1 where the column `name` has no value, and otherwise 0."""
    column = make_column(name, span)
    return DataExpr(f"missing({column.key})", "missing", args=(column,), span=span)


def make_operation(function: str, *args: DataExpr, span: Span | None = None) -> DataExpr:
    """Return the registered `function` applied to `args`. `+` and `*` take any number of `args`."""
    if function == "neg" and args[0].kind == "number":
        return make_literal(-args[0].value, span)
    if function not in OPERATOR_PRECEDENCE:
        key = f"{function}({', '.join(arg.key for arg in args)})"
    else:
        operands = [
            f"({arg.key})" if arg.precedence <= OPERATOR_PRECEDENCE[function] else arg.key for arg in args
        ]
        key = {"neg": "-", "not": "not "}.get(function, "") + f" {function} ".join(operands)
    return DataExpr(key, "operation", function, args, span=span)


def make_product(factors: Sequence[DataExpr]) -> DataExpr:
    """Return the product of `factors`, sorted so that their order does not change the key."""
    sorted_factors = sorted((factor for factor in factors if factor != ONE), key=lambda factor: factor.key)
    if len(sorted_factors) < 2:
        return sorted_factors[0] if sorted_factors else ONE
    return make_operation("*", *sorted_factors, span=sorted_factors[0].span)


ZERO, ONE = make_literal(0), make_literal(1)


def format_index_key(key: IndexKey) -> str:
    """Return the column names in `key`, joined by colons."""
    return ":".join(index.display_name for index in key)
