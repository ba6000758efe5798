"""Reduction of a row-wise column to one value for each level of a dimension."""

from collections.abc import Sequence

import numpy as np

from mixlang.common.arrays import Ints
from mixlang.common.errors import MixlangError
from mixlang.common.messages import format_list
from mixlang.ir.data_expressions import DataExpr
from mixlang.model_data.evaluator import DataEvaluator


def reduce_to_levels[T: np.generic](
    evaluator: DataEvaluator,
    column: np.typing.NDArray[T],
    indices: Sequence[Ints],
    labels: Sequence[str],
    dimension: str,
    source: DataExpr,
) -> np.typing.NDArray[T]:
    """Return the value of `column` in each level of `dimension`, which must be constant within the level.

    Each array in `indices` maps rows to `labels`. `evaluator` and `source` locate an error.
    """
    level_values = np.zeros(len(labels), column.dtype)
    for codes in indices:
        level_values[codes] = column
    for codes in indices:
        if (is_mismatch := level_values[codes] != column).any():
            level = codes[is_mismatch.argmax()]
            is_conflicting = np.any([other_codes == level for other_codes in indices], axis=0) & (
                column == level_values[level]
            )
            rows = sorted(evaluator.table.row_numbers[[is_mismatch.argmax(), is_conflicting.argmax()]])
            raise MixlangError(
                f"`{source.display_name}` must be constant within each level of `{dimension}`, "
                "but it differs "
                f'between rows {format_list(list(map(str, rows)), "")}, which are both "{labels[level]}".',
                source.span,
                f"use it row by row in the predictor, or summarise it, as in mean(x, by={dimension})",
            )
    return level_values
