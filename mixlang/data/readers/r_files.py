"""Reads R's serialized files: `.rds` and `.RData`."""

import warnings
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from rdata.conversion import convert
from rdata.parser import RObject, RObjectType

from mixlang.common.arrays import Floats
from mixlang.common.errors import MixlangError
from mixlang.data.detection.assemble import assemble_table
from mixlang.data.detection.column_types import build_categorical
from mixlang.data.options import ReadOptions, format_option_usage
from mixlang.data.readers.dataframes import read_series
from mixlang.data.readers.r_parser import parse_r_file
from mixlang.data.readers.spss_stata import apply_value_labels
from mixlang.data.table import AmbiguousColumn, CategoricalColumn, Column, StoredContrasts, Table

_ATOMIC_TYPES = (RObjectType.LGL, RObjectType.INT, RObjectType.REAL, RObjectType.STR)


def read_r_file(path: Path, options: ReadOptions) -> Table:
    """Read the data frame in `path`. Other objects, such as functions and fitted models, stay unconverted."""
    with warnings.catch_warnings():
        # rdata warns of parts that it ignores, none of which is data.
        warnings.simplefilter("ignore", UserWarning)
        root = _Node(parse_r_file(path), options.encoding or "utf-8")
        frame = _select_frame(root, path, options.object)
        row_count = _count_rows(frame)
        columns = [
            pair for name, node in frame.get_items() for pair in _read_columns(name, node, row_count, options)
        ]
    return assemble_table(columns, path.name)


@dataclass(frozen=True)
class _Node:
    """A parsed R object. Only its atomic vectors are converted to Python values."""

    parsed: RObject
    encoding: str

    def get_items(self) -> list[tuple[str, _Node]]:
        """Return the named elements of a list or a pairlist."""
        if self.parsed.info.type == RObjectType.VEC:
            names = self.get_attribute("names") or []
            elements = zip(names, self.parsed.value, strict=False)
            return [(str(name), replace(self, parsed=element)) for name, element in elements]
        items, pair = [], self.parsed
        while pair.info.type == RObjectType.LIST and pair.tag is not None:
            name = convert(pair.tag, default_encoding=self.encoding)
            items.append((str(name), replace(self, parsed=pair.value[0])))
            pair = pair.value[1]
        return items

    def get_attribute_node(self, name: str) -> _Node | None:
        """Return the attribute `name` unconverted, or None."""
        attributes = self.parsed.attributes
        return attributes and dict(replace(self, parsed=attributes).get_items()).get(name)

    def get_attribute(self, name: str) -> list[Any] | None:
        """Return the values of the attribute `name`, or None unless it is an atomic vector."""
        node = self.get_attribute_node(name)
        return node.get_values().tolist() if node and node.is_atomic else None

    def get_column_names(self) -> tuple[str, ...] | None:
        """Return the column names of a matrix, or None."""
        dimnames = self.get_attribute_node("dimnames")
        names = dimnames and replace(self, parsed=dimnames.parsed.value[-1])
        return tuple(map(str, names.get_values())) if names and names.is_atomic else None

    def get_values(self) -> Any:
        """Return an atomic vector as a flat array, in which NA is masked, NaN or None."""
        stripped = replace(self.parsed, info=replace(self.parsed.info, object=False), attributes=None)
        return convert(stripped, default_encoding=self.encoding)

    def has_class(self, name: str) -> bool:
        """Test whether `name` is among the object's S3 classes."""
        return name in (self.get_attribute("class") or ())

    @property
    def is_atomic(self) -> bool:
        """Test whether the object is a logical, integer, real or character vector."""
        return self.parsed.info.type in _ATOMIC_TYPES


def _select_frame(root: _Node, path: Path, requested_name: str | None) -> _Node:
    objects = [(path.stem, root)] if root.has_class("data.frame") else root.get_items()
    frames = {name: node for name, node in objects if node.has_class("data.frame")}
    if not frames:
        raise MixlangError(f"{path.name} holds no data frame.", fix="save as.data.frame(x) from R")
    name = requested_name or (next(iter(frames)) if len(frames) == 1 else None)
    if name not in frames:
        raise MixlangError(
            f"{path.name} holds the data frames {', '.join(frames)}" + (f", but no {name}." if name else "."),
            fix=f"choose one, as in {format_option_usage('object', next(iter(frames)))}",
        )
    return frames[name]


def _count_rows(frame: _Node) -> int:
    names = frame.get_attribute("row.names") or []
    is_compact = len(names) == 2 and names[0] is None  # R stores 1:n as c(NA, -n)
    return abs(int(names[1])) if is_compact else len(names)


def _read_columns(
    name: str, node: _Node, row_count: int, options: ReadOptions
) -> Iterator[tuple[str, Column]]:
    """Yield the columns in `node`. Those of a matrix or a nested data frame are named as by `write.csv`."""
    if node.has_class("data.frame"):
        for suffix, inner in node.get_items():
            yield from _read_columns(f"{name}.{suffix}", inner, row_count, options)
    elif not node.is_atomic:
        labels = CategoricalColumn(np.arange(row_count), tuple(str(row + 1) for row in range(row_count)))
        cause = f"Column {name} is not a vector of numbers or text in R."
        yield name, AmbiguousColumn(labels, cause, "convert it in R, as with unlist() or as.numeric()")
    elif node.has_class("factor"):
        yield name, _read_factor(node, options)
    elif len(series := _read_vector(node)) == row_count:
        yield name, read_series(name, series, options)
    else:
        suffixes = node.get_column_names() or map(str, range(1, len(series) // row_count + 1))
        for index, suffix in enumerate(suffixes):
            part = series[index * row_count : (index + 1) * row_count]
            yield f"{name}.{suffix}", read_series(f"{name}.{suffix}", part, options)


def _read_factor(node: _Node, options: ReadOptions) -> CategoricalColumn:
    """Read a factor. An explicit NA level, as from `addNA`, is a level and not a missing value."""
    stored_levels = node.get_attribute("levels") or []
    na_label = "<NA>" if "NA" in stored_levels else "NA"
    names = [na_label if name is None else _decode_label(name) for name in stored_levels]
    levels = [name for name in dict.fromkeys(names) if name not in (options.na or ())]
    codes = np.ma.filled(node.get_values(), 0).astype(np.int64) - 1
    labels = build_categorical(codes, names, levels)
    contrasts = _read_contrasts(node.get_attribute_node("contrasts"), len(levels))
    return replace(labels, has_explicit_order=True, ordered=node.has_class("ordered"), contrasts=contrasts)


def _decode_label(name: str | bytes) -> str:
    return name.decode(errors="backslashreplace") if isinstance(name, bytes) else name


def _read_contrasts(node: _Node | None, level_count: int) -> StoredContrasts | None:
    if node is None or not node.is_atomic:
        return None
    if node.parsed.info.type == RObjectType.STR:
        return StoredContrasts(function_name=str(node.get_values()[0]))
    values = _to_floats(node.get_values())
    if (node.get_attribute("dim") or [len(values)])[0] != level_count:
        return None  # as in R, a factor that loses a level loses its contrasts
    matrix = values.reshape((level_count, -1), order="F")
    return StoredContrasts(tuple(map(tuple, matrix.tolist())), node.get_column_names())


def _read_vector(node: _Node) -> pd.Series:
    values = node.get_values()
    if node.has_class("Date"):
        return pd.Series(pd.to_datetime(np.floor(_to_floats(values)), unit="D"))
    if node.has_class("POSIXct"):
        return _read_timestamps(_to_floats(values), (node.get_attribute("tzone") or [""])[0])
    if node.has_class("integer64"):  # bit64 keeps its integers in the bits of doubles
        integers = np.ma.getdata(values).astype(np.float64).view(np.int64)
        return pd.Series(pd.arrays.IntegerArray(integers, integers == np.iinfo(np.int64).min))
    is_text = node.parsed.info.type == RObjectType.STR
    series = pd.Series(values.tolist(), dtype=object) if is_text else pd.Series(_to_floats(values))
    if node.parsed.info.type == RObjectType.LGL:
        return series.astype("boolean")
    return _apply_haven_attributes(series, node) if node.has_class("haven_labelled") else series


def _read_timestamps(seconds: Floats, zone: str) -> pd.Series:
    """Convert `seconds` since 1970 to timestamps in `zone`, or in UTC if it is unset or unknown."""
    instants = pd.to_datetime(seconds, unit="s").round("us")
    if zone not in ("", "UTC", "GMT"):
        with suppress(KeyError, ValueError):
            instants = instants.tz_localize("UTC").tz_convert(zone)
    return pd.Series(instants)


def _to_floats(values: Any) -> Floats:
    floats = np.ma.filled(np.ma.asarray(values, dtype=float), np.nan)
    return np.where(np.isnan(floats), np.nan, floats)  # R's NA is a signalling NaN, on which NumPy warns


def _apply_haven_attributes(series: pd.Series, node: _Node) -> pd.Series:
    """Apply the missing values and value labels of a column that haven read from SPSS or Stata."""
    series = series.mask(series.isin(node.get_attribute("na_values") or []))
    if bounds := node.get_attribute("na_range"):
        series = series.mask(series.between(*bounds))
    codes = node.get_attribute_node("labels")
    if codes is None or not (names := codes.get_attribute("names")):
        return series
    return apply_value_labels(series, dict(zip(codes.get_values().tolist(), names, strict=True)))
