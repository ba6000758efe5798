"""Identifies the fitted rows of a model with measurement error in new data, whatever their position."""

import numpy as np

from mixlang.common.arrays import Ints
from mixlang.data.table import NumericColumn, Table
from mixlang.ir.model import CheckedModel
from mixlang.syntax import ast


def match_measured_rows(model: CheckedModel, table: Table) -> Ints:
    """Return the row numbers of `table`, or that of the one row of `model` with the same numeric values."""
    pairs = [
        (fitted, table.columns.get(name))
        for name, fitted in model.table.columns.items()
        if isinstance(fitted, NumericColumn)
    ]
    columns = [np.r_[fitted.values, new.values] for fitted, new in pairs if isinstance(new, NumericColumn)]
    if not _has_measurements(model) or len(columns) < len(pairs):
        return table.row_numbers
    inverse = np.unique(np.column_stack(columns), axis=0, return_inverse=True)[1]
    fitted_codes, codes = np.split(inverse, [len(model.table)])
    counts = np.bincount(fitted_codes, minlength=len(inverse))
    numbers = np.bincount(fitted_codes, model.table.row_numbers, len(inverse)).astype(np.int64)
    return np.where(counts[codes] == 1, numbers[codes], table.row_numbers)


def _has_measurements(model: CheckedModel) -> bool:
    """Test the source of `model` for an auxiliary likelihood, which a restricted model no longer holds."""
    statements = (each for each in model.program.statements if isinstance(each, ast.Tilde))
    return any(clause.keyword == "auxiliary" for each in statements for clause in each.clauses)
