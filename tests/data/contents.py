"""Converts tables to lists for comparison."""

import numpy as np

from mixlang.data.table import AmbiguousColumn, NumericColumn


def get_column_values(column):
    """Return `column` as a list, with None for missing values."""
    assert not isinstance(column, AmbiguousColumn), column.cause
    if isinstance(column, NumericColumn):
        return [None if np.isnan(value) else value for value in column.values.tolist()]
    return get_column_labels(column)


def get_column_labels(column):
    column = column.to_categorical()
    return [None if code < 0 else column.levels[code] for code in column.codes]


def get_table_contents(table):
    return {name: get_column_values(column) for name, column in table.columns.items()}
