"""Reads a file or an in-memory data source as a `Table`."""

import os
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from mixlang.common.errors import MixlangError
from mixlang.common.paths import resolve_local_path
from mixlang.data.options import ReadOptions, parse_read_options
from mixlang.data.readers.dataframes import read_arrow_table, read_dataframe, read_mapping
from mixlang.data.table import Table

type FileReader = Callable[[Path, ReadOptions], Table]

# No binary format starts with a quote, or with printable text and then a tab.
_TEXT_START = re.compile(rb'"|[ -~]*\t[ -~]+[\t\r\n]')
_IN_MEMORY_ORIGIN = "the data"
_COMMON_OPTIONS = ("decimal", "na")


def read_table(data: object, **options: Any) -> Table:
    """Read `data`: a path, a pandas, polars or Arrow table, a dict of columns or a list of records.

    `options` override detection: `sep`, `decimal`, `thousands`, `encoding`, `sheet`,
    `object`, `skip`, `rows` and `na`.
    """
    read_options = parse_read_options(options)
    if isinstance(data, str | os.PathLike):
        return _read_file(os.fspath(data), read_options)
    if isinstance(data, Table):
        _reject_inapplicable_options(read_options, (), "data that is already read")
        return data
    _reject_inapplicable_options(read_options, _COMMON_OPTIONS, "data that is not a file")
    if isinstance(data, pd.DataFrame):
        return replace(read_dataframe(data, _IN_MEMORY_ORIGIN, read_options), source_index=data.index.copy())
    if isinstance(data, Mapping):
        return read_mapping(data, _IN_MEMORY_ORIGIN, read_options)
    if isinstance(data, np.ndarray) and data.dtype.names:
        return read_dataframe(pd.DataFrame(data), _IN_MEMORY_ORIGIN, read_options)
    if isinstance(data, list | tuple) and data and all(isinstance(row, Mapping) for row in data):
        return read_dataframe(pd.DataFrame(list(data), dtype=object), _IN_MEMORY_ORIGIN, read_options)
    if hasattr(data, "__arrow_c_stream__") and hasattr(data, "schema"):
        return read_arrow_table(pa.table(data), _IN_MEMORY_ORIGIN, read_options)
    fix = "give a path, a pandas, polars or Arrow table, or a dict of columns"
    if hasattr(data, "collect"):
        fix = "call its .collect() first"
    raise MixlangError(f"`data` cannot be of type {type(data).__name__}.", fix=fix)


def _read_file(name: str, options: ReadOptions) -> Table:
    path = resolve_local_path(name)
    reader, format_name, applicable_options = _select_reader(
        "" if _is_misnamed_text(path) else path.suffix.lower()
    )
    _reject_inapplicable_options(options, applicable_options, f"{format_name} such as {path.name}")
    try:
        # A device could be unbounded, and a library would read a directory as one data set.
        if not (path.is_file() or path.is_fifo()):
            problem = "is not a file" if path.exists() else "does not exist"
            raise MixlangError(f"The data file {name} {problem}.", fix=_suggest_file(path))
        return reader(path, options)
    except MixlangError, MemoryError:
        raise
    except Exception as error:  # each library raises its own exception types for a corrupt file
        reason = error.strerror if isinstance(error, OSError) and error.strerror else str(error)[:200]
        raise MixlangError(
            f"{name[:200]} cannot be read as {format_name}: {reason or 'it is damaged'}.",
            fix="check that it opens in the program that wrote it and that its name has the right extension",
        ) from None


def _is_misnamed_text(path: Path) -> bool:
    """Test whether `path` is text with a binary format's suffix, as from `write.table(data, "data.xls")`."""
    with suppress(OSError):  # reported when the file is read
        if path.is_file():
            with path.open("rb") as file:
                return _TEXT_START.match(file.read(256)) is not None
    return False


def _suggest_file(path: Path) -> str:
    from difflib import get_close_matches

    names = [other.name for other in path.parent.glob("*") if other.is_file()]
    close_matches = get_close_matches(path.name, names, n=1, cutoff=0.75)
    return (
        f"did you mean {path.with_name(close_matches[0])}?"
        if close_matches
        else "give the path of a data file"
    )


def _select_reader(suffix: str) -> tuple[FileReader, str, tuple[str, ...]]:
    """Return the reader for `suffix`, the format's name, and the options that apply to it."""
    match suffix:
        case ".xlsx" | ".xlsm" | ".xlsb" | ".xls" | ".ods":
            from mixlang.data.readers.excel import read_workbook

            return read_workbook, "a workbook", (*_COMMON_OPTIONS, "sheet", "skip", "rows")
        case ".rds" | ".rda" | ".rdata":
            from mixlang.data.readers.r_files import read_r_file

            return read_r_file, "an R file", (*_COMMON_OPTIONS, "object", "encoding")
        case ".sav" | ".zsav" | ".dta":
            from mixlang.data.readers.spss_stata import read_spss_or_stata

            return read_spss_or_stata, "an SPSS or Stata file", (*_COMMON_OPTIONS, "encoding")
        case ".parquet" | ".pq":
            return _read_parquet, "a Parquet file", _COMMON_OPTIONS
    from mixlang.data.readers.delimited import read_delimited

    return read_delimited, "a text file", (*_COMMON_OPTIONS, "sep", "encoding", "skip", "rows")


def _read_parquet(path: Path, options: ReadOptions) -> Table:
    from pyarrow.parquet import ParquetFile

    with path.open("rb") as file:
        return read_arrow_table(ParquetFile(file).read(), path.name, options)


def _reject_inapplicable_options(
    options: ReadOptions, applicable_options: tuple[str, ...], source: str
) -> None:
    for name, value in asdict(options).items():
        if value is not None and name not in applicable_options:
            raise MixlangError(f"The option {name} does not apply to {source}.", fix="leave it out")
