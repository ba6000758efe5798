"""The typed table that every reader returns, and its column types."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import datetime

import numpy as np
import pandas as pd

from mixlang.common.arrays import Bools, Floats, Ints
from mixlang.common.errors import MixlangError
from mixlang.data.dates import normalize_date_label


def format_label(value: object) -> str:
    """Format `value` as a level label, so that 308, 308.0 and "308" name the same level."""
    if isinstance(value, bool | np.bool_):
        return str(int(value))
    if isinstance(value, float | np.floating) and float(value).is_integer():
        return str(int(value))
    if isinstance(value, datetime | np.datetime64) and getattr(value, "tzinfo", None) is None:
        return normalize_date_label(str(value))
    return str(value)


@dataclass(frozen=True)
class StoredContrasts:
    """The `contrasts` attribute of an R factor: a `matrix`, or the `function_name` that generates one."""

    matrix: tuple[tuple[float, ...], ...] | None = None  # one row for each of the column's `levels`
    column_names: tuple[str, ...] | None = None
    function_name: str | None = None  # such as "contr.treatment"


@dataclass(frozen=True, eq=False)
class CategoricalColumn:
    """A categorical column. Code -1 is a missing value."""

    codes: Ints
    levels: tuple[str, ...]
    has_explicit_order: bool = False  # the source gave the order of the levels; otherwise they are sorted
    ordered: bool = False  # the source declares the levels ordinal
    contrasts: StoredContrasts | None = None

    @property
    def missing(self) -> Bools:
        """Return the mask of missing rows."""
        return self.codes < 0

    def to_categorical(self) -> CategoricalColumn:
        """Return the column itself."""
        return self

    def take(self, rows: Ints) -> CategoricalColumn:
        """Select the rows at the indices `rows`."""
        return replace(self, codes=self.codes[rows])


@dataclass(frozen=True, eq=False)
class NumericColumn:
    """A numeric or boolean column. NaN is a missing value; infinities are left for the checker to reject."""

    values: Floats
    source_labels: CategoricalColumn | None = None  # set if floats are lossy: `007`, or ids beyond 2^53
    is_boolean: bool = False  # the source holds truth values, which are 0 and 1 here

    @property
    def missing(self) -> Bools:
        """Return the mask of missing rows."""
        return np.isnan(self.values)

    def to_categorical(self) -> CategoricalColumn:
        """Return the source labels if there are any, and otherwise one level per distinct value."""
        if self.source_labels is not None:
            return self.source_labels
        unique_values = np.unique(self.values[~self.missing])
        codes = np.where(self.missing, -1, np.searchsorted(unique_values, self.values))
        return CategoricalColumn(codes, tuple(map(format_label, unique_values)))

    def take(self, rows: Ints) -> NumericColumn:
        """Select the rows at the indices `rows`."""
        return replace(
            self, values=self.values[rows], source_labels=self.source_labels and self.source_labels.take(rows)
        )


@dataclass(frozen=True, eq=False)
class AmbiguousColumn:
    """A column whose type is ambiguous: dates, or numbers mixed with text.

    Using it is an error, except as an index or a declared factor, which use its `labels`.
    """

    labels: CategoricalColumn
    cause: str  # shows the cell and its row
    fix: str

    @property
    def missing(self) -> Bools:
        """Return the mask of missing rows."""
        return self.labels.missing

    def to_categorical(self) -> CategoricalColumn:
        """Return the cells as labels."""
        return self.labels

    def take(self, rows: Ints) -> AmbiguousColumn:
        """Select the rows at the indices `rows`."""
        return replace(self, labels=self.labels.take(rows))


type Column = NumericColumn | CategoricalColumn | AmbiguousColumn


@dataclass(frozen=True, eq=False)
class Table:
    """Named columns of equal length, with the position of each row in the source."""

    columns: Mapping[str, Column]
    row_numbers: Ints  # each row's one-based position in the source
    origin: str = "the data"
    source_index: pd.Index | None = None  # a pandas source's labels for these rows

    def __len__(self) -> int:
        return len(self.row_numbers)

    @property
    def index(self) -> pd.Index:
        """Return the row index of results: that of the source in pandas, so that the two align."""
        return pd.Index(self.row_numbers - 1, name="row") if self.source_index is None else self.source_index

    def take(self, rows: Ints) -> Table:
        """Select the rows at the indices `rows`, preserving their source row numbers and index."""
        columns = {name: column.take(rows) for name, column in self.columns.items()}
        source_index = None if self.source_index is None else self.source_index[rows]
        return Table(columns, self.row_numbers[rows], self.origin, source_index)

    def drop_index_labels(self) -> Table:
        """Return the table without `source_index` unless it is integers: labels may identify people."""
        if (index := self.source_index) is None:
            return self
        # Rebuilt from NumPy arrays, since a categorical or multi-level index retains unused labels.
        levels = [
            pd.Index(index.get_level_values(level).to_numpy(), name=None if name is None else str(name))
            for level, name in enumerate(index.names)
        ]
        if any(level.dtype.kind not in "iu" for level in levels):
            return replace(self, source_index=None)
        return replace(self, source_index=pd.MultiIndex.from_arrays(levels) if levels[1:] else levels[0])


@dataclass(frozen=True, eq=False)
class DuplicateColumn(AmbiguousColumn):
    """A name that several different columns share. Any use of it is an error."""

    def to_categorical(self) -> CategoricalColumn:
        """Raise the error that reports the duplicate name."""
        raise MixlangError(self.cause, fix=self.fix)
