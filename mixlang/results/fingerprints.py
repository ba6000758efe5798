"""Digests of draws and rows, which key the random streams of predictions and simulations.

A digest covers values and not names, so that renaming a column or a parameter changes no result.
"""

from collections.abc import Iterable
from hashlib import blake2b
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from mixlang.data.table import CategoricalColumn, Column, NumericColumn, Table
from mixlang.ir.evaluate import Draws
from mixlang.ir.expressions import AxisData
from mixlang.ir.model import CheckedModel


def hash_draws(model: CheckedModel, draws: Draws) -> str:
    """Return a digest of the first and last of the `draws` of each parameter of `model`."""
    return _hash_arrays(draws[name][[0, -1]] for name in model.parameters)


def hash_axis_data(axis_data: AxisData) -> str:
    """Return a digest of the value and index arrays of `axis_data`."""
    return _hash_arrays([*axis_data.values.values(), *axis_data.codes.values()])


def hash_table(table: Table) -> str:
    """Return a digest of the row labels of `table` and of every column, whether or not a model uses it."""
    labels = pd.util.hash_pandas_object(table.index, categorize=False).to_numpy()
    return _hash_arrays([labels, *map(_encode_column, table.columns.values())])


def _encode_column(column: Column) -> NDArray[Any]:
    if isinstance(column, NumericColumn) and column.source_labels is None:
        return np.where(column.missing, np.nan, column.values + 0.0)  # one bit pattern for NaN and for 0
    labels = (
        column.to_categorical() if isinstance(column, NumericColumn | CategoricalColumn) else column.labels
    )
    level_hashes = pd.util.hash_array(np.array(labels.levels, object), categorize=False)
    return np.append(level_hashes, np.uint64(0))[labels.codes]


def _hash_arrays(arrays: Iterable[NDArray[Any]]) -> str:
    """Return a digest of `arrays` that does not depend on their order."""
    digests = sorted(blake2b(np.ascontiguousarray(array).data, digest_size=16).digest() for array in arrays)
    return blake2b(b"".join(digests), digest_size=16).hexdigest()
