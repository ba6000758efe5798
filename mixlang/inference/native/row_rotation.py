"""Rotation of the rows of a normal likelihood to the R of a QR decomposition.

Where the residuals are linear in columns of data, with coefficients that all rows of a cell share, the
likelihood depends on the cell's rows only through their cross-products. A rotation preserves those.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from mixlang.backends.pytensor.expressions import MAX_ELEMENTWISE_COLUMNS
from mixlang.backends.pytensor.matrix_product import MAX_SPARSE_FRACTION
from mixlang.common.arrays import Floats, Ints
from mixlang.inference.native.compressed_likelihood import (
    MAX_RETAINED_FRACTION,
    CompressedLikelihood,
    assign_cells,
    select_used_arrays,
)
from mixlang.ir.algebra import ZERO, Symbol, list_keys
from mixlang.ir.evaluate import evaluate_expression
from mixlang.ir.expressions import Apply, AxisData, Const, Data, Expr, Linear, Ref, Term, find_refs

MAX_DISTRIBUTED_TERMS = 8  # of a sum that multiplies another one; each term gets a copy of its columns


class _NonlinearError(Exception):
    """An expression is not linear in the columns of data."""


@dataclass
class _Column:
    data: Data
    values: Floats
    is_varying: bool = False  # its coefficient differs between the levels of a factor


class _ColumnCollector:
    """Rewrites expressions on `axis_data` as linear functions, without constants, of new `columns`.

    The coefficients may read `cell_keys`, whose values all rows of a cell share.
    """

    def __init__(self, axis_data: AxisData, cell_keys: Sequence[str]) -> None:
        self._axis_data, self._cell_keys = axis_data, set(cell_keys)
        self.columns: dict[bytes, _Column] = {}

    def add_column(self, values: Floats, is_varying: bool) -> Data:
        key, data = values.tobytes(), Data(f"\0{len(self.columns)}")  # no column of data has such a key
        column = self.columns.setdefault(key, _Column(data, np.frombuffer(key)))
        column.is_varying |= is_varying
        return column.data

    def _evaluate(self, expr: Expr) -> Floats:
        return np.asarray(evaluate_expression(expr, self._axis_data, {})[0])

    def rewrite(self, expr: Expr, factor: Floats, is_varying: bool = False) -> Symbol:
        """Return `expr` times the column `factor`. With `is_varying`, a group effect multiplies it."""
        if not factor.any():
            return ZERO
        if not find_refs(expr):
            values = factor * self._evaluate(expr)
            return Symbol(self.add_column(values, is_varying)) if values.any() else ZERO
        match expr:
            case Ref():
                return self.rewrite(Linear((Term(expr),)), factor, is_varying)
            case Linear():
                return self._rewrite_linear(expr, factor, is_varying)
            case Apply("+" | "-" as operator, (left, right)):
                a, b = (self.rewrite(operand, factor, is_varying) for operand in (left, right))
                return a + b if operator == "+" else a - b
            case Apply("neg", (operand,)):
                return -self.rewrite(operand, factor, is_varying)
            case Apply("/", (left, right)):
                return self._rewrite_product(Apply("reciprocal", (right,)), left, factor, is_varying)
            case Apply("*", (left, right)):
                return self._rewrite_product(left, right, factor, is_varying)
        return self._rewrite_multiple(expr, Const(1.0), factor, is_varying)

    def _rewrite_linear(self, expr: Linear, factor: Floats, is_varying: bool) -> Symbol:
        terms = tuple(
            replace(term, column=self.add_column(values, is_varying or isinstance(term.ref.index, str)))
            for term in expr.terms
            if (values := factor * self._evaluate(term.column)).any()
        )
        return (Symbol(Linear(terms)) if terms else ZERO) + self.rewrite(expr.offset, factor, is_varying)

    def _rewrite_product(self, left: Expr, right: Expr, factor: Floats, is_varying: bool) -> Symbol:
        orders = (left, right), (right, left)
        for first, second in orders:
            if not find_refs(first):
                return self.rewrite(second, factor * self._evaluate(first), is_varying)
        for first, second in orders:
            if self._is_shared(first):
                return self._rewrite_multiple(first, second, factor, is_varying)
        for first, second in orders:
            if isinstance(first, Linear) and len(first.terms) <= MAX_DISTRIBUTED_TERMS:
                total = self.rewrite(second, factor * self._evaluate(first.offset), is_varying)
                for term in first.terms:
                    coefficient = (Symbol(term.ref) * Symbol(term.scale or Const(1.0))).expr
                    column = factor * self._evaluate(term.column)
                    total += self._rewrite_multiple(coefficient, second, column, is_varying)
                return total
        raise _NonlinearError

    def _is_shared(self, expr: Expr) -> bool:
        return self._cell_keys.issuperset(list_keys(expr)[0])

    def _rewrite_multiple(self, coefficient: Expr, expr: Expr, factor: Floats, is_varying: bool) -> Symbol:
        if not self._is_shared(coefficient):
            raise _NonlinearError
        return Symbol(coefficient) * self.rewrite(expr, factor, is_varying or bool(list_keys(coefficient)[1]))


def rotate_normal_rows(rows: CompressedLikelihood) -> list[CompressedLikelihood] | None:
    """Return the rotated `rows` and their zero rows, or None unless they are normal and that saves time."""
    likelihood, axis_data = rows.likelihood, rows.axis_data
    marginals = likelihood.distribution.marginals or (likelihood.distribution,)
    if not all(marginal.is_normal for marginal in marginals):
        return None
    scales = select_used_arrays(axis_data, [each.scale for each in marginals if each.scale])
    scale_cells = assign_cells([*scales.codes.values(), *scales.values.values()], axis_data.size)
    if scale_cells.max() >= MAX_RETAINED_FRACTION * axis_data.size:
        return None
    weights = np.ones(axis_data.size) if rows.counts is None else rows.counts
    collector, roots = _ColumnCollector(axis_data, list(scales.values)), np.sqrt(weights)
    try:
        means = [collector.rewrite(each.location or Const(0.0), roots).expr for each in marginals]
    except _NonlinearError:
        return None
    outcomes = [collector.add_column(roots * axis_data.values[key], False).key for key in likelihood.outcomes]
    columns = sorted(collector.columns.values(), key=lambda column: not column.is_varying)
    cells = assign_cells([scale_cells, *(axis_data.codes[key] for key in list_keys(*means)[1])], len(roots))
    if not _is_rotation_cheaper(columns, cells, scale_cells):
        return None
    sources, matrix = _rotate_columns(columns, cells, scale_cells)
    kept = replace(axis_data, values=scales.values).take(sources)
    values = {column.data.key: each for column, each in zip(columns, matrix.T, strict=True)}

    def build_piece(means: Sequence[Expr], data: AxisData, counts: Floats | None) -> CompressedLikelihood:
        distribution = likelihood.distribution.replace_means(means)
        reduced = replace(likelihood, outcomes=tuple(outcomes), distribution=distribution)
        return CompressedLikelihood(reduced, data, counts)

    # A rotated row has no weight, so these rows of zeros make up the weighted count. That may be negative.
    zero_counts = np.bincount(scale_cells, weights) - np.bincount(scale_cells[sources])
    zero_rows = scales.take(np.unique(scale_cells, return_index=True)[1])
    zeros = dict.fromkeys(outcomes, np.zeros(zero_rows.size))
    return [
        build_piece(means, replace(kept, values={**kept.values, **values}), None),
        build_piece(
            [Const(0.0)] * len(means), replace(zero_rows, values={**zero_rows.values, **zeros}), zero_counts
        ),
    ]


def _is_rotation_cheaper(columns: Sequence[_Column], cells: Ints, scale_cells: Ints) -> bool:
    """Return whether the rotated `columns` have fewer rows, and cost no more although they are dense."""
    varying_count, size = sum(column.is_varying for column in columns), len(cells)
    pooled_count = np.minimum(np.bincount(scale_cells), len(columns) - varying_count).sum()
    row_count = np.minimum(np.bincount(cells), varying_count).sum() + pooled_count
    cost = sum(min(size, np.count_nonzero(column.values) / MAX_SPARSE_FRACTION) for column in columns)
    is_dense_cheaper = len(columns) <= MAX_ELEMENTWISE_COLUMNS or row_count * len(columns) <= cost
    is_finite = all(np.isfinite(column.values).all() for column in columns)
    return bool(row_count <= MAX_RETAINED_FRACTION * size and is_dense_cheaper and is_finite)


def _rotate_columns(columns: Sequence[_Column], cells: Ints, scale_cells: Ints) -> tuple[Ints, Floats]:
    """Return a source row for each rotated row of `columns`, and those rows.

    The varying columns come first, so the later rows of a cell's R are 0 in them. Those rows are then
    pooled within `scale_cells`, and rotated again.
    """
    matrix = np.column_stack([column.values for column in columns])
    varying_count = sum(column.is_varying for column in columns)
    sources, ranks, rotated = _factorize_cells(matrix, cells)
    is_kept = ranks < varying_count
    if is_kept.all() or not varying_count:
        return sources, rotated
    pooled_sources = sources[~is_kept]
    indices, _, pooled = _factorize_cells(rotated[~is_kept, varying_count:], scale_cells[pooled_sources])
    pooled = np.pad(pooled, ((0, 0), (varying_count, 0)))
    return np.r_[sources[is_kept], pooled_sources[indices]], np.vstack([rotated[is_kept], pooled])


def _factorize_cells(matrix: Floats, cells: Ints) -> tuple[Ints, Ints, Floats]:
    """Return the rows of the R of `matrix` in each of `cells`, after their source rows and indices in R."""
    sizes = np.bincount(cells)
    order, starts = np.argsort(cells, kind="stable"), np.cumsum(sizes) - sizes

    def generate_batches() -> Iterator[tuple[Ints, Ints, Floats]]:
        for size in np.unique(sizes[sizes > 0]):
            rows = order[starts[sizes == size, None] + np.arange(size)]
            triangles = np.linalg.qr(matrix[rows], mode="r").swapaxes(0, 1)
            ranks = np.repeat(np.arange(len(triangles)), len(rows))
            yield rows[:, : len(triangles)].T.ravel(), ranks, np.concatenate(triangles)

    sources, ranks, rotated = map(np.concatenate, zip(*generate_batches(), strict=True))
    return sources, ranks, rotated
