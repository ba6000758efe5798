"""Reads sources with typed columns: pandas, polars and Arrow tables, and dicts."""

from collections.abc import Iterable, Mapping, Set
from dataclasses import replace
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from mixlang.common.errors import MixlangError
from mixlang.data.detection.assemble import assemble_table
from mixlang.data.detection.column_types import (
    TextColumn,
    build_categorical,
    build_date_column,
    build_sorted_categorical,
    read_text_columns,
    read_word_labels,
)
from mixlang.data.detection.numbers import match_pattern
from mixlang.data.options import ReadOptions, format_option_usage
from mixlang.data.table import AmbiguousColumn, CategoricalColumn, Column, NumericColumn, Table, format_label

_NUMERIC_KINDS = ("integer", "floating", "mixed-integer-float", "decimal", "boolean", "empty")
_TEMPORAL_KINDS = ("datetime64", "datetime", "date", "timedelta64", "timedelta", "time", "period")


def read_dataframe(frame: pd.DataFrame, origin: str, options: ReadOptions) -> Table:
    """Read `frame` under `options`; named index levels become columns. `origin` names it in errors."""
    index = frame.index
    index_columns = [
        (name, pd.Series(index.get_level_values(level)))
        for level, name in enumerate(index.names)
        if name is not None and name not in frame.columns
    ]
    columns = [(_format_column_name(name), series) for name, series in [*index_columns, *frame.items()]]
    return assemble_table([(name, read_series(name, series, options)) for name, series in columns], origin)


def read_arrow_table(table: pa.Table, origin: str, options: ReadOptions) -> Table:
    """Read the Arrow `table` under `options`. `origin` names it in errors."""
    return read_dataframe(_convert_arrow_table(table), origin, options)


def _convert_arrow_table(table: pa.Table) -> pd.DataFrame:
    for index, field in enumerate(table.schema):
        # Unlike its Enum, polars' Categorical lists its levels in order of first occurrence.
        if any(key.startswith(b"_PL_CATEGORICAL") for key in field.metadata or ()):
            names = table.column(index).to_pandas().astype("str")
            table = table.set_column(index, field.name, pa.array(names))
    # The default conversion would round long ids to floats wherever one is missing.
    nullable_dtypes = {pa.int64(): pd.Int64Dtype(), pa.uint64(): pd.UInt64Dtype()}
    frame: pd.DataFrame = table.to_pandas(types_mapper=nullable_dtypes.get)
    return frame


def read_mapping(data: Mapping[Any, Any], origin: str, options: ReadOptions) -> Table:
    """Read the columns in `data` under `options`, broadcasting scalars. `origin` names it in errors."""
    columns = {name: _convert_to_series(name, values) for name, values in data.items() if _is_column(values)}
    lengths = {name: len(series) for name, series in columns.items()}
    if len(set(lengths.values())) > 1:
        details = ", ".join(f"{name} has {length}" for name, length in lengths.items())
        raise MixlangError(f"The columns differ in length: {details}.", fix="give each a value for every row")
    indexes = [values.index for values in data.values() if isinstance(values, pd.Series)]
    if not all(index.equals(indexes[0]) for index in indexes):
        raise MixlangError(
            "The columns are pandas Series with different indexes, so their rows can be paired in two ways.",
            fix="pass pd.DataFrame(data) to pair them by index, or arrays to pair them by position",
        )
    row_count = max(lengths.values(), default=1)
    series = {
        name: columns[name] if name in columns else _convert_to_series(name, [data[name]] * row_count)
        for name in data
    }
    return assemble_table(
        [
            (_format_column_name(name), read_series(_format_column_name(name), values, options))
            for name, values in series.items()
        ],
        origin,
    )


def _is_column(values: object) -> bool:
    return (
        isinstance(values, Iterable)
        and not isinstance(values, str | bytes)
        and getattr(values, "ndim", 1) > 0
    )


def _convert_to_series(name: object, values: Any) -> pd.Series:
    if isinstance(values, Set) or getattr(values, "ndim", 1) > 1:
        raise MixlangError(
            f"Column {name} is not a sequence of single values.", fix="give a list or a 1-D array"
        )
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return _convert_arrow_table(pa.table({"values": values})).iloc[:, 0]
    if type(values).__module__.startswith("polars"):
        return _convert_arrow_table(pa.table(values.to_frame())).iloc[:, 0]
    if hasattr(values, "dtype"):
        return pd.Series(values)
    # As objects, long ids beside a None are not rounded to floats.
    return pd.Series(values if isinstance(values, Mapping) else list(values), dtype=object)


def _format_column_name(name: object) -> str:
    return "_".join(filter(None, map(str, name))) if isinstance(name, tuple) else str(name)


def read_series(name: str, series: pd.Series, options: ReadOptions) -> Column:
    """Convert `series` to the column `name`, according to its dtype and `options`."""
    if isinstance(series.dtype, pd.ArrowDtype) and pa.types.is_dictionary(series.dtype.pyarrow_dtype):
        series = pa.array(series).to_pandas()
    if options.na:
        series = series.mask(series.astype(object).map(format_label).isin(options.na))
    if isinstance(series.dtype, pd.StringDtype) and series.dtype.storage == "pyarrow":
        return _read_text_cells(name, pa.array(series.array), options)
    if isinstance(series.dtype, pd.CategoricalDtype):
        names = list(map(format_label, series.cat.categories))
        labels = build_categorical(np.asarray(series.cat.codes, np.int64), names, list(dict.fromkeys(names)))
        return replace(labels, has_explicit_order=True, ordered=bool(series.cat.ordered))
    if isinstance(series.dtype, np.dtype) and series.dtype.kind in "fiu":
        return _read_numeric_series(series)
    kind = pd.api.types.infer_dtype(series.dropna() if series.dtype == object else series)
    if kind in _NUMERIC_KINDS or (kind.startswith("mixed") and series.dropna().map(_is_number).all()):
        return replace(_read_numeric_series(series), is_boolean=kind == "boolean")
    if kind in _TEMPORAL_KINDS or series.dtype.kind in "mM":
        return build_date_column(name, _encode_labels(series))
    if kind == "string":
        return _read_text_cells(name, pa.array(series.astype("str"), pa.string()), options)
    if kind == "bytes" or series.dropna().map(_is_text_or_number).all():
        return _read_text_cells(
            name,
            pa.array(series.astype(object).map(_format_cell, na_action="ignore").astype("str"), pa.string()),
            options,
        )
    example = next(value for value in series.dropna() if not _is_text_or_number(value))
    cause = f"Column {name} holds values of type {type(example).__name__}, such as {str(example)[:40]!r}."
    return AmbiguousColumn(
        _encode_labels(series), cause, f"convert them to numbers or text, or declare `factor {name}`"
    )


def _is_number(value: object) -> bool:
    return isinstance(value, Real | Decimal | np.bool_)


def _is_text_or_number(value: object) -> bool:
    return isinstance(value, str) or _is_number(value)


def _format_cell(value: object) -> str:
    return value.decode(errors="backslashreplace") if isinstance(value, bytes) else format_label(value)


def _encode_labels(series: pd.Series) -> CategoricalColumn:
    codes, unique_labels = pd.factorize(series.astype(object).map(format_label, na_action="ignore"))
    return build_sorted_categorical(codes.astype(np.int64), list(unique_labels))


def _read_numeric_series(series: pd.Series) -> NumericColumn:
    if isinstance(series.dtype, np.dtype) and series.dtype.kind in "fiu":
        values = np.asarray(series.values).astype(float)
    else:
        values = series.to_numpy(dtype=float, na_value=np.nan, copy=True)
    if series.dtype.kind == "f" and getattr(series.dtype, "itemsize", 8) == 4:
        # Converting through the shortest decimal text maps a float32 0.1 to the float64 0.1.
        values = pa.array(values.astype(np.float32)).cast(pa.string()).cast(pa.float64()).to_numpy()
    is_lossy = series.dtype.kind != "f" and (np.abs(values[np.isfinite(values)]) >= 2**53).any()
    return NumericColumn(values, _encode_labels(series) if is_lossy else None)


def _read_text_cells(name: str, cells: pa.Array | pa.ChunkedArray, options: ReadOptions) -> Column:
    """Read `cells` as labels. Non-integer numbers as text are ambiguous unless `options` cover them."""
    cells = cells.combine_chunks() if isinstance(cells, pa.ChunkedArray) else cells
    if not options.na and (word_labels := read_word_labels(cells)):
        return word_labels
    cells = cells.cast(pa.string())
    text_column = TextColumn.from_cells(name, cells, options)
    (column,) = read_text_columns([text_column], options, sep=None)
    if not isinstance(column, NumericColumn) or cells.null_count == len(cells):
        return column
    labels = text_column.to_categorical()
    has_only_integers = (
        len(text_column.number_parser.texts_with_marks) == 0 and (column.missing == labels.missing).all()
    )
    if (has_only_integers and not options.decimal) or match_pattern(
        text_column.number_parser.texts, "(?i)^(true|false)$"
    ).any():
        return labels
    if options.decimal or options.na:
        return column
    is_missing_marker = column.missing != labels.missing
    row = int((is_missing_marker if is_missing_marker.any() else ~labels.missing).argmax())
    mark = text_column.number_parser.decimal_marks[0] if text_column.number_parser.decimal_marks else "."
    return AmbiguousColumn(
        labels,
        f"Column {name} holds numbers as text: row {row + 1} is {cells[row].as_py()!r}.",
        f"convert it to numbers, or use {format_option_usage('decimal', mark).replace('path', 'data')}; "
        f"if it holds labels, declare `factor {name}`",
    )
