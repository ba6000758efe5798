"""Data expressions that give each row a series and a time, on fitted and on new rows."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from mixlang.common.arrays import Floats
from mixlang.common.errors import MixlangError
from mixlang.data.levels import drop_unused_levels, encode_levels, is_numeral
from mixlang.data.table import CategoricalColumn
from mixlang.ir.data_expressions import DataExpr

if TYPE_CHECKING:
    from mixlang.model_data.evaluator import DataEvaluator


def make_level_code(columns: Sequence[DataExpr]) -> DataExpr:
    """Return the index of each row's combination of `columns`, which is 0 if there are none."""
    return DataExpr(f"level({', '.join(column.key for column in columns)})", "level", args=tuple(columns))


def make_timestamp(column: DataExpr) -> DataExpr:
    """Return the numbers or ISO 8601 dates in the factor `column` as numbers."""
    return DataExpr(f"timestamp({column.key})", "timestamp", args=(column,), span=column.span)


def evaluate_series_expr(expr: DataExpr, evaluator: DataEvaluator) -> Floats:
    """Return the level code or timestamp `expr` on the rows of `evaluator`.

    Labels that the fitted rows lack get the codes after those of the fitted labels.
    """
    if not expr.args:
        return np.zeros(len(evaluator.table))
    if expr.kind == "timestamp":
        if (timestamps := parse_timestamps(evaluator.evaluate_categorical(expr.args[0]))) is None:
            message = f"The values of `{expr.args[0].display_name}` must be all numbers or all ISO dates."
            raise MixlangError(message, expr.span, "write the times as in the fitted rows")
        return timestamps
    column, learned = evaluator.evaluate_grouping(expr.args), evaluator.transform_state["levels"]
    if expr.key not in learned:
        learned[expr.key] = list(drop_unused_levels(column).levels)
    codes = encode_levels(column, learned[expr.key])
    return np.where(codes < 0, len(learned[expr.key]) + column.codes, codes).astype(float)


def parse_timestamps(column: CategoricalColumn) -> Floats | None:
    """Return the labels of `column` as numbers, or as seconds if they are ISO 8601 dates, or else None."""
    column = drop_unused_levels(column)
    if all(map(is_numeral, column.levels)):
        return np.array(column.levels, float)[column.codes]
    dates = pd.to_datetime(list(column.levels), format="ISO8601", utc=True, errors="coerce")
    if dates.hasnans:
        return None
    return np.asarray((dates - pd.Timestamp(0, tz="UTC").as_unit("s")).total_seconds(), float)[column.codes]
