"""Assembles named columns from any source into a `Table`."""

import unicodedata
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from mixlang.common.errors import MixlangError
from mixlang.data.table import Column, DuplicateColumn, NumericColumn, Table


def assemble_table(named_columns: Sequence[tuple[str, Column]], origin: str) -> Table:
    """Build a table from `named_columns`, numbering duplicate names. `origin` names the source in errors."""
    if not named_columns:
        raise MixlangError(f"There are no columns in {origin}.")
    columns_by_name: dict[str, list[Column]] = defaultdict(list)
    for name, column in named_columns:
        columns_by_name[" ".join(unicodedata.normalize("NFC", name).split())].append(column)
    columns: dict[str, Column] = {}
    for name, (first, *others) in columns_by_name.items():
        if all(_are_columns_equal(first, other) for other in others):
            columns[name] = first
            continue
        separator = "_"
        while any(f"{name}{separator}{number}" in columns_by_name for number in range(1, len(others) + 2)):
            separator += "_"
        copies = {f"{name}{separator}{number}": column for number, column in enumerate([first, *others], 1)}
        cause = f"The header {name} is a duplicate: {len(copies)} different columns of {origin} have it."
        fix = f"rename them, or write {' or '.join(list(copies)[:3])} to pick one, counting from the left"
        columns |= {name: DuplicateColumn(first.to_categorical(), cause, fix), **copies}
    return Table(columns, np.arange(1, len(named_columns[0][1].missing) + 1, dtype=np.int64), origin)


def _are_columns_equal(first: Column, second: Column) -> bool:
    first_labels, second_labels = first.to_categorical(), second.to_categorical()
    is_same_type = isinstance(first, NumericColumn) == isinstance(second, NumericColumn)
    return (
        is_same_type
        and first_labels.levels == second_labels.levels
        and np.array_equal(first_labels.codes, second_labels.codes)
    )
