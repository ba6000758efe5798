"""Contrast matrices, as R builds them: a row for each level and a column for each coefficient."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np

from mixlang.common.arrays import Floats
from mixlang.common.errors import MixlangError, Span
from mixlang.data.levels import find_level_indices
from mixlang.data.table import CategoricalColumn

CODINGS = ("sum", "half", "treatment", "helmert", "successive", "poly")
MATRIX_CODING = "matrix"
R_CONTRAST_FUNCTIONS = {
    "contr.sum": "sum",
    "contr.treatment": "treatment",
    "contr.helmert": "helmert",
    "contr.sdif": "successive",
    "contr.poly": "poly",
}


@dataclass(frozen=True)
class Coding:
    """The contrast matrix of a factor with these `levels`."""

    name: str  # one of `CODINGS`, or `MATRIX_CODING`
    levels: tuple[str, ...]
    suffixes: tuple[str, ...]  # what follows the factor's name in each coefficient's
    columns: tuple[tuple[float, ...], ...] = ()  # only under `MATRIX_CODING`

    def get_weights(self, column_index: int) -> Floats:
        """Return the value at each level of the coded column at `column_index`."""
        if self.name == MATRIX_CODING:
            return np.array(self.columns[column_index], float)
        return build_contrast_column(self.name, len(self.levels), column_index)

    def select_levels(self, levels: Sequence[str]) -> Coding:
        """Return this coding for a subset of its `levels`, or for another order. A matrix keeps its rows."""
        if self.name != MATRIX_CODING:
            return create_named_coding(self.name, levels)
        rows = find_level_indices(levels, self.levels)
        columns = tuple(tuple(column[row] for row in rows) for column in self.columns)
        return replace(self, levels=tuple(levels), columns=columns)

    def describe_column(self, factor: str, index: int) -> str:
        """Describe the coefficient at `index` of the factor named `factor`."""
        levels = self.levels
        match self.name:
            case "sum" | "half":
                return f"{factor} = {levels[index]}"
            case "treatment":
                return f"{factor} = {levels[index + 1]} vs {levels[0]}"
            case "helmert":
                return f"{factor} = {levels[index + 1]} vs {'earlier levels' if index else levels[0]}"
            case "successive":
                return f"{factor} = {levels[index + 1]} vs {levels[index]}"
            case "poly":
                degrees = ("linear", "quadratic", "cubic")
                return f"{factor}, {degrees[index] if index < 3 else f'degree {index + 1}'}"
        return f"{factor}, contrast {index + 1}"


def create_named_coding(name: str, levels: Sequence[str]) -> Coding:
    """Return the coding `name`, one of `CODINGS`, for `levels`."""
    suffixes = levels[1:] if name == "treatment" else map(str, range(1, len(levels)))
    return Coding(name, tuple(levels), tuple(suffixes))


def create_matrix_coding(
    levels: Sequence[str], columns: Sequence[Sequence[float]], names: Sequence[str] = ()
) -> Coding:
    """Return the coding of `levels` by `columns`, which are numbered unless all have distinct `names`."""
    if len(set(names) - {""}) != len(columns):
        names = [str(column_index + 1) for column_index in range(len(columns))]
    return Coding(MATRIX_CODING, tuple(levels), tuple(names), tuple(map(tuple, columns)))


def restore_coding(record: Mapping[str, Any]) -> Coding:
    """Return the coding whose fields `record` holds as JSON values."""
    columns = tuple(map(tuple, record["columns"]))
    return Coding(record["name"], tuple(record["levels"]), tuple(record["suffixes"]), columns)


def read_stored_coding(factor: str, column: CategoricalColumn, span: Span | None) -> Coding | None:
    """Return the coding that an R file stores on `column`, if any. `factor` and `span` are for errors."""
    if (stored := column.contrasts) is None:
        return None
    if stored.matrix is not None:
        columns = list(zip(*stored.matrix, strict=True))
        return create_matrix_coding(column.levels, columns, stored.column_names or ())
    if stored.function_name == "contr.SAS":
        return create_matrix_coding(
            column.levels, np.eye(len(column.levels))[:-1].tolist(), column.levels[:-1]
        )
    if stored.function_name not in R_CONTRAST_FUNCTIONS:
        raise MixlangError(
            f"The contrasts stored on `{factor}` name the R function `{stored.function_name}`, "
            "which is not supported.",
            span,
            f"store its matrix, as in contrasts(d${factor}) <- {stored.function_name}({len(column.levels)}), "
            f"or choose a coding for `{factor}`",
        )
    return create_named_coding(R_CONTRAST_FUNCTIONS[stored.function_name], column.levels)


def build_contrast_column(coding: str, level_count: int, column_index: int) -> Floats:
    """Return column `column_index` of the contrast matrix of `coding` for `level_count` levels."""
    level = np.arange(level_count)
    is_current, is_next, is_up_to_current = (
        np.where(test, 1.0, 0.0)
        for test in (level == column_index, level == column_index + 1, level <= column_index)
    )
    match coding:
        case "sum":
            return np.where(level == level_count - 1, -1.0, is_current)
        case "half":
            return build_contrast_column("sum", level_count, column_index) / 2
        case "treatment":
            return is_next
        case "helmert":
            return (column_index + 1.0) * is_next - is_up_to_current
        case "successive":
            return (column_index + 1.0) / level_count - is_up_to_current
        case _:
            return _build_orthonormal_polynomials(level_count)[column_index + 1]


@lru_cache(maxsize=8)
def _build_orthonormal_polynomials(level_count: int) -> tuple[Floats, ...]:
    # Orthogonalising x times the previous polynomial stays accurate at degrees where a QR of powers fails.
    x = np.arange(level_count) - (level_count - 1) / 2
    polynomials = [np.full(level_count, level_count**-0.5)]
    for _ in range(level_count - 1):
        basis, residual = np.array(polynomials), x * polynomials[-1]
        for _ in range(2):
            residual = residual - basis.T @ (basis @ residual)
        polynomials.append(residual / np.linalg.norm(residual))
    return tuple(polynomials)
