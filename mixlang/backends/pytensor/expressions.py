"""Lowers checked expressions to PyTensor graphs."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
import pytensor.tensor as pt

from mixlang.backends.pytensor.matrix_product import build_matrix_product
from mixlang.common.arrays import Ints, find_parent_indices
from mixlang.common.tensors import Tensor, make_constant, sum_tensors
from mixlang.functions.registry import FUNCTIONS
from mixlang.ir.expressions import Apply, AxisData, Const, Data, Expr, Linear, Ref, Term, walk_expression

MAX_ELEMENTWISE_COLUMNS = 24  # more dense columns than this go through one matrix product

type ParameterTensors = Mapping[str, Tensor]
"""Each parameter's value. That of a correlation matrix is its lower Cholesky factor."""


_SPECIALIZED_POWERS: Mapping[Expr, Callable[[Tensor], Tensor]] = {
    Const(2.0): pt.square,
    Const(0.5): pt.sqrt,
    Const(-1.0): pt.reciprocal,
}


def lower_expression(expr: Expr, axis_data: AxisData, values: ParameterTensors) -> Tensor:
    """Return `expr` at the parameter `values`, as a scalar or a vector of length `axis_data.size`."""
    return ExpressionLowerer(axis_data, values)(expr)


class ExpressionLowerer:
    """Lowers expressions along one axis, with memoisation."""

    def __init__(self, axis_data: AxisData, values: ParameterTensors) -> None:
        self.axis_data = axis_data
        self.values = values
        self._tensor_cache: dict[Expr, Tensor] = {}

    def __call__(self, expr: Expr) -> Tensor:
        if (tensor := self._tensor_cache.get(expr)) is None:
            tensor = self._tensor_cache[expr] = self._lower_node(expr)
        return tensor

    def _lower_node(self, expr: Expr) -> Tensor:
        match expr:
            case Const(value):
                return make_constant(value)
            case Apply("^", (base, power)) if power in _SPECIALIZED_POWERS:
                return _SPECIALIZED_POWERS[power](self(base))
            case Apply(function, args):
                return FUNCTIONS[function].pytensor(pt, *map(self._lower_operand, args))
            case _:
                return self.lower_leaf(expr)

    def _lower_operand(self, expr: Expr) -> Tensor:
        """Return the tensor of `expr`. A function of one group's effects alone is applied per level."""
        # A subclass replaces the leaves, so it has no levels.
        if type(self) is ExpressionLowerer and isinstance(expr, Apply) and (key := _find_only_index(expr)):
            levels, codes = np.unique(self.axis_data.codes[key], return_inverse=True)
            if 2 * len(levels) <= len(codes):
                return lower_expression(expr, AxisData(len(levels), {}, {key: levels}), self.values)[codes]
        return self(expr)

    def lower_leaf(self, expr: Data | Ref | Linear) -> Tensor:
        """Return the tensor of `expr`, a node that applies no function."""
        match expr:
            case Data(key):
                return make_constant(self.axis_data.values[key])
            case Ref(name, index):
                value = self.values[name]
                if index is None:
                    return value
                return value[self.axis_data.codes[index] if isinstance(index, str) else index]
            case Linear():
                return self._lower_linear(expr)

    def get_cholesky_entry(self, name: str, row: int, column: int) -> Tensor:
        """Return the element at `row` and `column` of the Cholesky factor of the correlation `name`."""
        return self.values[name][row, column]

    def _lower_linear(self, expr: Linear) -> Tensor:
        parts = [] if expr.offset == Const(0.0) else [self(expr.offset)]
        dense_terms = [
            (t, t.column.key) for t in expr.terms if isinstance(t.column, Data) and _is_scalar(t.ref)
        ]
        elementwise_terms = expr.terms
        if len(dense_terms) > MAX_ELEMENTWISE_COLUMNS:
            columns = [self.axis_data.values[key] for _, key in dense_terms]
            coefficients = pt.stack([self._lower_coefficient(t) for t, _ in dense_terms])
            parts.append(build_matrix_product(columns, coefficients))
            elementwise_terms = tuple(
                t for t in elementwise_terms if not (isinstance(t.column, Data) and _is_scalar(t.ref))
            )
        weighted_terms = [
            (t, t.column.value)
            for t in elementwise_terms
            if isinstance(t.column, Const) and _is_scalar(t.ref)
        ]
        if len(weighted_terms) > MAX_ELEMENTWISE_COLUMNS:  # as in the shift of a centred intercept
            coefficients = pt.stack([self._lower_coefficient(t) for t, _ in weighted_terms])
            parts.append((coefficients * make_constant([weight for _, weight in weighted_terms])).sum())
            elementwise_terms = tuple(
                t for t in elementwise_terms if not (isinstance(t.column, Const) and _is_scalar(t.ref))
            )
        terms_by_column: dict[Expr, list[Term]] = {}
        for term in elementwise_terms:
            terms_by_column.setdefault(term.column, []).append(term)
        for column, terms in terms_by_column.items():
            coefficient = sum_tensors(
                [self._lower_coefficient(term) for term in terms if _is_scalar(term.ref)]
                + self._gather_by_row([term for term in terms if not _is_scalar(term.ref)])
            )
            parts.append(coefficient if column == Const(1.0) else coefficient * self(column))
        return sum_tensors(parts)

    def _lower_coefficient(self, term: Term) -> Tensor:
        """Return the scaled parameter of `term`. Scaling per level is cheaper than per row."""
        value = self(term.ref) if _is_scalar(term.ref) else self.values[term.ref.name]
        return value if term.scale is None else value * self(term.scale)

    def _gather_by_row(self, terms: Sequence[Term]) -> list[Tensor]:
        """Return the coefficients of `terms` per row. Nested factors are summed first, to save a gather."""
        sums: list[tuple[Ints, Tensor]] = []
        indexed_coefficients = [
            (self.axis_data.codes[str(term.ref.index)], self._lower_coefficient(term)) for term in terms
        ]
        for codes, level_values in sorted(
            indexed_coefficients, key=lambda pair: -(pair[1].type.shape[0] or 0)
        ):
            for index, (child_codes, partial_sum) in enumerate(sums):
                level_count = partial_sum.type.shape[0]
                if level_count is None or 2 * level_count > len(codes):  # too few rows to save time
                    continue
                if (parent_indices := find_parent_indices(child_codes, codes, level_count)) is not None:
                    sums[index] = child_codes, partial_sum + level_values[parent_indices]
                    break
            else:
                sums.append((codes, level_values))
        return [level_values[codes] for codes, level_values in sums]


def _find_only_index(expr: Expr) -> str | None:
    """Return the key of the codes through which alone `expr` varies along its axis, if there is one."""
    parts = list(walk_expression(expr))
    keys = {part.index for part in parts if isinstance(part, Ref) and isinstance(part.index, str)}
    return keys.pop() if len(keys) == 1 and not any(isinstance(part, Data) for part in parts) else None


def _is_scalar(ref: Ref) -> bool:
    return not isinstance(ref.index, str)
