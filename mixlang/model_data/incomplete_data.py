"""Evaluates data expressions on fitted rows that lack values: imputed ones, and ones outside a subset."""

from dataclasses import replace

import numpy as np

from mixlang.common.arrays import Bools, Floats
from mixlang.common.errors import MixlangError
from mixlang.data.table import Column, NumericColumn, Table
from mixlang.ir.data_expressions import DataExpr, walk_data_exprs
from mixlang.model_data.evaluator import DataEvaluator


def fill_missing_values(table: Table) -> Table:
    """Return `table` with each missing value replaced by the first value of its column, as a placeholder."""
    return replace(table, columns={name: _fill_column(column) for name, column in table.columns.items()})


def _fill_column(column: Column) -> Column:
    missing = column.missing
    if not missing.any():
        return column
    if missing.all():  # a latent variable; this value is in the support of every continuous family
        return NumericColumn(np.full(len(missing), 0.5))
    return column.take(np.where(missing, missing.argmin(), np.arange(len(missing))))


class IncompleteDataEvaluator(DataEvaluator):
    """Reads a missing value as a placeholder, which keeps the design arrays finite and has weight 0."""

    def _read_column(self, expr: DataExpr) -> Column:
        return _fill_column(super()._read_column(expr))

    def _evaluate_statistic(self, expr: DataExpr) -> Floats:
        """Learn the statistic `expr` from the rows that have its columns, so that no placeholder counts."""
        is_complete = np.ones(len(self.table), bool)
        for part in walk_data_exprs(expr):
            if part.kind == "column":
                is_complete &= ~self.table.columns[part.name].missing
        if not is_complete.any():
            raise MixlangError(f"No row has the values for `{expr.key}`.", expr.span, "check the data")
        if not is_complete.all():
            select_evaluator_rows(self, is_complete).evaluate_column(expr)
        return super()._evaluate_statistic(expr)


def select_evaluator_rows(evaluator: DataEvaluator, rows: Bools) -> DataEvaluator:
    """Return an evaluator of the masked `rows` that shares the transform state of `evaluator`."""
    table = evaluator.table.take(np.flatnonzero(rows))
    return type(evaluator)(table, evaluator.factors, evaluator.transform_state, validate_labels=False)
