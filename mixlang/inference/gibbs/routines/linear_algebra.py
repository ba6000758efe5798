"""Small dense and sparse matrix operations."""

import numpy as np

from mixlang.codegen.routines import Matrix, Vector
from mixlang.inference.gibbs.routines.records import SparseMatrix

TILE_LENGTH = (
    256  # columns of a wide matrix that stay in the cache while all pairs of its rows are multiplied
)


def add_scaled(target: Vector, scale: float, source: Vector) -> None:
    """Add `scale` times `source` to `target`."""
    target += scale * source


def compute_dot(first: Vector, second: Vector) -> float:
    """Return the dot product of `first` and `second`. A call compiles faster than an inline `@`."""
    return float(first @ second)


def copy_vector(target: Vector, source: Vector) -> None:
    """Copy `source` to `target`."""
    target[:] = source


def scale_vector(target: Vector, scale: float) -> None:
    """Multiply `target` by `scale`."""
    target *= scale


def add_row_combination(target: Vector, scale: float, weights: Vector, matrix: Matrix) -> None:
    """Add `scale * weights @ matrix` to `target`."""
    for row in range(len(weights)):
        if weights[row] != 0:
            target += (scale * weights[row]) * matrix[row]


def add_matrix_product(target: Vector, scale: float, matrix: Matrix, vector: Vector) -> None:
    """Add `scale * matrix @ vector` to `target`."""
    for row in range(len(target)):
        target[row] += scale * (matrix[row] @ vector)


def add_outer_product(target: Matrix, scale: float, column: Vector, row: Vector) -> None:
    """Add `scale` times the outer product of `column` and `row` to `target`."""
    for index in range(len(column)):
        if column[index] != 0:
            target[index] += (scale * column[index]) * row


def subtract_gram(target: Matrix, matrix: Matrix) -> None:
    """Subtract `matrix @ matrix.T` from the symmetric `target`."""
    size, start = len(target), 0
    while size > 0 and start < len(matrix[0]):
        stop = start + TILE_LENGTH
        if stop > len(matrix[0]):
            stop = len(matrix[0])
        for row in range(size):
            part = matrix[row, start:stop]
            for column in range(row + 1):
                target[row, column] -= part @ matrix[column, start:stop]
        start = stop
    for row in range(size):
        for column in range(row):
            target[column, row] = target[row, column]


def multiply_sparse(target: Vector, matrix: SparseMatrix, vector: Vector) -> None:
    """Set `target` to `matrix @ vector`."""
    starts, columns, values = matrix.starts, matrix.columns, matrix.values
    for row in range(len(target)):
        start, stop = starts[row], starts[row + 1]
        target[row] = values[start:stop] @ vector[columns[start:stop]]


def overwrite_with_cholesky(matrix: Matrix) -> None:
    """Replace the lower triangle of `matrix` with its Cholesky factor, which has NaN if there is none."""
    for column in range(len(matrix)):
        pivot_row = matrix[column, :column]
        pivot = np.sqrt(matrix[column, column] - compute_dot(pivot_row, pivot_row))
        matrix[column, column] = pivot
        for row in range(column + 1, len(matrix)):
            matrix[row, column] = (matrix[row, column] - matrix[row, :column] @ pivot_row) * (1 / pivot)


def solve_lower(root: Matrix, vector: Vector) -> None:
    """Multiply `vector` by the inverse of the lower triangle of `root`."""
    for row in range(len(vector)):
        vector[row] = (vector[row] - compute_dot(root[row, :row], vector[:row])) / root[row, row]


def solve_transposed(root: Matrix, vector: Vector) -> None:
    """Multiply `vector` by the inverse of the transposed lower triangle of `root`."""
    for row in range(len(vector) - 1, -1, -1):
        vector[row] /= root[row, row]
        add_scaled(vector[:row], -vector[row], root[row, :row])


def add_noise(target: Vector, scale: float, rng: np.random.Generator) -> None:
    """Add independent normal noise with the sd `scale` to `target`."""
    for index in range(len(target)):
        target[index] += scale * rng.standard_normal()
