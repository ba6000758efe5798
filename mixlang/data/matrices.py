"""Reads and validates labelled matrices."""

import os
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from mixlang.common.arrays import Floats
from mixlang.common.errors import MixlangError, Span
from mixlang.common.labelled_matrix import LabelledMatrix
from mixlang.common.paths import resolve_local_path
from mixlang.data.levels import find_level_indices

MAX_MATRIX_SIZE = 3_000
SYMMETRY_TOLERANCE = 1e-8  # relative to the largest entry
_SEPARATORS = {".csv": ",", ".tsv": "\t"}
_LAYOUT_FIX = "label the rows in the first column or the index, and the columns with the same labels"


@dataclass(frozen=True, eq=False)
class MatrixSources(Mapping[str, LabelledMatrix]):
    """The matrices of a model by name. A file is read on each access, and an error points at its span."""

    sources: Mapping[str, tuple[object, Span | None]]

    def __getitem__(self, name: str) -> LabelledMatrix:
        source, span = self.sources[name]
        try:
            return read_matrix(name, source)
        except MixlangError as error:
            raise MixlangError(replace(diagnostic, span=span) for diagnostic in error.diagnostics) from None

    def __iter__(self) -> Iterator[str]:
        return iter(self.sources)

    def __len__(self) -> int:
        return len(self.sources)


def validate_data2(data2: object) -> Mapping[str, object]:
    """Return `data2` if it is a mapping with text keys, and an empty mapping for None."""
    if data2 is None:
        return {}
    if not (isinstance(data2, Mapping) and all(isinstance(name, str) for name in data2)):
        message = f"`data2` must map names to matrices, got {type(data2).__name__}."
        raise MixlangError(message, fix='write data2={"A": "matrix.csv"}')
    return data2


def read_matrix(name: str, source: object) -> LabelledMatrix:
    """Read the matrix `name` from `source`: a DataFrame, or a file whose first column has the row labels."""
    if isinstance(source, LabelledMatrix):
        return source
    if isinstance(source, str | os.PathLike):
        return _convert_frame(name, _read_frame(name, os.fspath(source)))
    if not isinstance(source, pd.DataFrame):
        message = f"The matrix `{name}` must be a DataFrame or a path, got {type(source).__name__}."
        raise MixlangError(message, fix="write pd.DataFrame(values, index=labels, columns=labels)")
    return _convert_frame(name, source)


def _read_frame(name: str, path: str) -> pd.DataFrame:
    file: Path = resolve_local_path(path)
    if (separator := _SEPARATORS.get(file.suffix.lower())) is None:
        message = f"The file of the matrix `{name}` must end in .csv or .tsv, got {path}."
        raise MixlangError(message, fix="export it with write.csv, or pass a DataFrame in `data2`")
    if not file.is_file():
        raise MixlangError(f"The file of the matrix `{name}`, {path}, does not exist.", fix="check the path")
    try:
        _validate_size(name, pd.read_csv(file, sep=separator, nrows=0).shape[1] - 1)
        frame = pd.read_csv(
            file, sep=separator, converters={0: str}, keep_default_na=False, nrows=MAX_MATRIX_SIZE + 1
        )
    except (OSError, ValueError) as error:
        message = f"The matrix `{name}` cannot be read from {path}: {str(error).strip()[:200]}."
        raise MixlangError(message, fix=_LAYOUT_FIX) from None
    return frame.set_index(frame.columns[0])


def _validate_size(name: str, size: int) -> None:
    if size > MAX_MATRIX_SIZE:
        raise MixlangError(
            f"The matrix `{name}` has {size:,} columns; the limit of a dense matrix is {MAX_MATRIX_SIZE:,}.",
            fix="keep only the levels that are fitted or predicted, or approximate it by nested group "
            "effects, such as (1 | family/genus)",
        )


def _convert_frame(name: str, frame: pd.DataFrame) -> LabelledMatrix:
    _validate_size(name, frame.shape[1])
    if frame.shape[0] != frame.shape[1] or frame.empty:
        message = f"The matrix `{name}` must be square, got {frame.shape[0]:,} by {frame.shape[1]:,}."
        raise MixlangError(message, fix=_LAYOUT_FIX)
    if isinstance(frame.index, pd.RangeIndex) and frame.index.start == 0:
        message = f"The matrix `{name}` has no row labels: its index is the default 0, 1, ..."
        raise MixlangError(message, fix=f"{_LAYOUT_FIX}; if the levels are 0, 1, ..., pass them as a list")
    labels, column_labels = (_get_labels(name, axis) for axis in (frame.index, frame.columns))
    order = find_level_indices(labels, column_labels)
    if (order < 0).any() or len(np.unique(order)) < len(order):
        label = labels[int(order.argmin())]
        raise MixlangError(f'The matrix `{name}` has a row "{label}" but no such column.', fix=_LAYOUT_FIX)
    frame = frame.iloc[:, order]
    values = _convert_values(frame)
    if (is_invalid := ~np.isfinite(values)).any():
        row, column = np.argwhere(is_invalid)[0]
        raise MixlangError(
            f'`{name}["{labels[row]}", "{labels[column]}"]` must be a finite number, '
            f"got {str(frame.iat[row, column])[:50]!r}.",
            fix="fill in every entry, both triangles included",
        )
    return _symmetrize_matrix(name, LabelledMatrix(labels, values))


def _convert_values(frame: pd.DataFrame) -> Floats:
    """Return the entries of `frame`, with NaN for each that is not a number."""
    if not all(map(pd.api.types.is_numeric_dtype, frame.dtypes)):
        frame = frame.apply(pd.to_numeric, errors="coerce")
    return frame.to_numpy(np.float64, na_value=np.nan)


def _get_labels(name: str, axis: Sequence[object] | pd.Index) -> tuple[str, ...]:
    labels = tuple(str(label).strip() for label in axis)
    label, count = Counter(labels).most_common(1)[0]
    if count > 1:
        raise MixlangError(f'The matrix `{name}` has the label "{label}" {count} times.', fix=_LAYOUT_FIX)
    return labels


def _symmetrize_matrix(name: str, matrix: LabelledMatrix) -> LabelledMatrix:
    values = matrix.values
    differences = np.abs(values - values.T)
    if differences.max() > SYMMETRY_TOLERANCE * np.abs(values).max():
        row, column = divmod(int(differences.argmax()), len(values))
        raise MixlangError(
            f"The matrix `{name}` is not symmetric: {matrix.format_entry(name, row, column)}, but "
            f"{matrix.format_entry(name, column, row)}.",
            fix="correct one of the two entries",
        )
    return replace(matrix, values=np.ascontiguousarray((values + values.T) / 2))
