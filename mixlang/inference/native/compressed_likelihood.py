"""A likelihood on fewer rows than the data, and the cells of rows that its reductions share."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mixlang.common.arrays import Floats, Ints
from mixlang.ir.algebra import list_keys
from mixlang.ir.expressions import AxisData, Expr
from mixlang.ir.model import Likelihood

MAX_RETAINED_FRACTION = 0.75  # of the rows; a smaller reduction is not worth its cost


@dataclass(frozen=True, eq=False)
class CompressedLikelihood:
    """A likelihood over `axis_data`, whose rows are weighted by `counts`."""

    likelihood: Likelihood
    axis_data: AxisData
    counts: Floats | None = None  # the number of original rows for each row


def select_used_arrays(axis_data: AxisData, exprs: Iterable[Expr]) -> AxisData:
    """Return those arrays of `axis_data` that `exprs` read."""
    value_keys, code_keys = list_keys(*exprs)
    values = {key: axis_data.values[key] for key in value_keys}
    return AxisData(axis_data.size, values, {key: axis_data.codes[key] for key in code_keys})


def assign_cells(columns: Iterable[NDArray[Any]], size: int) -> Ints:
    """Return an index for each of `size` rows, equal for the rows that agree in all `columns`."""
    cells = np.zeros(size, np.int64)
    for column in columns:
        distinct, codes = np.unique(column, return_inverse=True)
        cell_keys, cells = np.unique(cells * len(distinct) + codes, return_inverse=True)
        if len(cell_keys) > MAX_RETAINED_FRACTION * size:
            return np.arange(size)
    return cells
