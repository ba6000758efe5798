"""The product of constant columns and a vector of coefficients."""

from collections.abc import Sequence

import numpy as np
import pytensor.tensor as pt

from mixlang.common.arrays import Floats, Ints
from mixlang.common.tensors import Tensor, make_constant, sum_tensors

MAX_SPARSE_FRACTION = 0.08  # of nonzero values in a column; an indexed value costs about 12 contiguous ones


def build_matrix_product(columns: Sequence[Floats], coefficients: Tensor) -> Tensor:
    """Return the sum of `columns`, each times its element of `coefficients`.

    The cost of sparse columns, such as those of a factor with many levels, follows their nonzero values.
    """
    is_sparse = np.array([np.count_nonzero(column) < MAX_SPARSE_FRACTION * len(column) for column in columns])
    parts = []
    if len(dense := np.flatnonzero(~is_sparse)):
        matrix = make_constant(np.column_stack([columns[index] for index in dense.tolist()]))
        parts.append(pt.dot(matrix, coefficients[dense] if is_sparse.any() else coefficients))
    if len(sparse := np.flatnonzero(is_sparse)):
        parts.append(
            _build_sparse_product([columns[index] for index in sparse.tolist()], coefficients[sparse])
        )
    return sum_tensors(parts)


def _build_sparse_product(columns: Sequence[Floats], coefficients: Tensor) -> Tensor:
    """Multiply each distinct row of `columns` once, if that saves work. Sum coding repeats a full row."""
    from scipy.sparse import csr_array

    row_lists = [np.flatnonzero(column) for column in columns]
    rows, values = np.concatenate(row_lists), np.concatenate([*map(np.take, columns, row_lists, strict=True)])
    indices, row_count = np.repeat(np.arange(len(columns)), [*map(len, row_lists)]), len(columns[0])
    matrix = csr_array((values, (rows, indices)), shape=(row_count, len(columns)))
    keys = matrix @ np.random.default_rng(0).random(len(columns))
    _, first, codes = np.unique(keys, return_index=True, return_inverse=True)
    distinct = matrix[first]
    if 2 * len(first) <= row_count and not (distinct[codes] != matrix).nnz:
        entries = distinct.tocoo()
        rows, indices = entries.row.astype(np.int64), entries.col.astype(np.int64)
        return _multiply_entries(rows, indices, entries.data, len(first), coefficients)[codes]
    return _multiply_entries(rows, indices, values, row_count, coefficients)


def _multiply_entries(
    rows: Ints, indices: Ints, values: Floats, row_count: int, coefficients: Tensor
) -> Tensor:
    """Gather the first of the `values` in each of `rows`, times its coefficient, and scatter the others."""
    nonempty_rows, first = np.unique(rows, return_index=True)
    first_indices, first_values = np.zeros(row_count, np.int64), np.zeros(row_count)
    first_indices[nonempty_rows], first_values[nonempty_rows] = indices[first], values[first]
    product = coefficients[first_indices] * make_constant(first_values)
    # Adjacent additions to one row or to one coefficient's gradient would wait for each other.
    others = np.random.default_rng(0).permutation(np.delete(np.arange(len(rows)), first))
    if not len(others):
        return product
    return pt.inc_subtensor(
        product[rows[others]], coefficients[indices[others]] * make_constant(values[others])
    )
