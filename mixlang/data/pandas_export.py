"""Converts a `Table` to a pandas DataFrame."""

import numpy as np
import pandas as pd

from mixlang.data.table import AmbiguousColumn, Column, DuplicateColumn, NumericColumn, Table


def to_dataframe(table: Table) -> pd.DataFrame:
    """Convert `table`: integral columns to integers, and labels to text or, if ordered, categoricals."""
    columns = {
        name: _convert_to_series(column)
        for name, column in table.columns.items()
        if not isinstance(column, DuplicateColumn)
    }
    return pd.DataFrame(columns, index=pd.RangeIndex(len(table)))


def _convert_to_series(column: Column) -> pd.Series:
    # Only integers keep their source labels: measurements must remain numeric.
    if isinstance(column, NumericColumn) and (
        column.source_labels is None or (column.values > np.floor(column.values)).any()
    ):
        values = column.values
        if column.is_boolean:
            return pd.Series(values).astype("boolean" if column.missing.any() else "bool")
        is_integer = np.all((np.abs(values) < 2**53) & (values == np.round(values)))
        return pd.Series(values.astype(np.int64) if is_integer else values)
    labels = column.to_categorical()
    levels = pd.Index(labels.levels, dtype="str")
    # A categorical would be read back as a factor with an explicit order.
    if isinstance(column, NumericColumn | AmbiguousColumn) or not labels.has_explicit_order:
        return pd.Series(levels.array.take(labels.codes, allow_fill=True))
    return pd.Series(pd.Categorical.from_codes(labels.codes, levels, ordered=labels.ordered))
