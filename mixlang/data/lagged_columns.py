"""Columns named `lag(x)` or `lag(x, 2)`, which hold the value of `x` from an earlier row."""

import re
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from mixlang.common.arrays import Ints
from mixlang.data.table import AmbiguousColumn, CategoricalColumn, Column, Table

_LAGGED_NAME = re.compile(r"lag\((.+?)(?:, ([1-9][0-9]{0,8}))?\)")


def format_lagged_name(column: str, row_count: int) -> str:
    """Return the name of `column` lagged by `row_count` rows."""
    return f"lag({column})" if row_count == 1 else f"lag({column}, {row_count})"


def get_source_column(name: str) -> str:
    """Return the column of which `name` is a lag, or else `name`."""
    return match[1] if (match := _LAGGED_NAME.fullmatch(name)) else name


def add_lagged_columns(table: Table, names: Iterable[str]) -> Table:
    """Return `table` with each of `names` that it lacks and that is the lag of one of its columns."""
    lagged = {
        name: _shift_column(table.columns[match[1]], np.arange(len(table)) - int(match[2] or 1))
        for name in sorted(set(names) - table.columns.keys())
        if (match := _LAGGED_NAME.fullmatch(name)) and match[1] in table.columns
    }
    return replace(table, columns={**table.columns, **lagged}) if lagged else table


def _shift_column(column: Column, indices: Ints) -> Column:
    """Return `column` at `indices`, with a missing value for each negative one."""
    if isinstance(column, AmbiguousColumn):
        return replace(column, labels=_shift_labels(column.labels, indices))
    if isinstance(column, CategoricalColumn):
        return _shift_labels(column, indices)
    values = np.where(indices < 0, np.nan, column.values[indices.clip(min=0)])
    labels = column.source_labels and _shift_labels(column.source_labels, indices)
    return replace(column, values=values, source_labels=labels)


def _shift_labels(column: CategoricalColumn, indices: Ints) -> CategoricalColumn:
    return replace(column, codes=np.where(indices < 0, -1, column.codes[indices.clip(min=0)]))
