"""The machine-readable formats, JSON and CSV, which are unrounded."""

import json
import math
from collections.abc import Sequence

import numpy as np

from mixlang.tables.cells import is_missing
from mixlang.tables.display_table import DisplayTable
from mixlang.tables.escape import MISSING, escape_spreadsheet_formula

type Value = str | float | None


def render_json(tables: Sequence[DisplayTable]) -> str:
    """Render `tables` as a list of objects with the keys "title", "rows" and "notes"."""
    objects = [
        {"title": table.title, "rows": _build_records(table), "notes": table.notes} for table in tables
    ]
    return json.dumps(objects, indent=2, allow_nan=False)


def render_csv(tables: Sequence[DisplayTable]) -> str:
    """Render `tables` as one CSV table. With several, the first column holds their titles."""
    tables = [table for table in tables if len(table.frame.columns)]
    labels = dict.fromkeys(key for table in tables for key in _make_column_keys(table)[: table.label_count])
    keys = list(labels | dict.fromkeys(key for table in tables for key in _make_column_keys(table)))
    is_stacked = len(tables) > 1
    rows: list[Sequence[Value]] = [[_make_unique_name("table", keys)] * is_stacked + keys]
    for table in tables:
        rows += [[*[table.title] * is_stacked, *map(record.get, keys)] for record in _build_records(table)]
    return "\n".join(",".join(map(_format_cell, row)) or '""' * len(row) for row in rows)


def _format_cell(value: Value) -> str:
    """Format `value` for CSV. Unlike `csv.writer`, quote a label such as NA, which unquoted is missing."""
    if not isinstance(value, str) or value == "-Inf":
        return "" if value is None else str(value)
    text = escape_spreadsheet_formula(value)
    # Spreadsheets in some locales split at semicolons, and would run the text after one.
    needs_quotes = text in MISSING or any(character in text for character in ',;|"\t\n')
    return '"' + text.replace('"', '""') + '"' if needs_quotes else text


def _make_column_keys(table: DisplayTable) -> list[str]:
    """Return the headings of `table`, made unique so that no column overwrites another."""
    keys: list[str] = []
    for heading, _ in table.get_columns():
        keys.append(_make_unique_name(heading or "name", keys))
    return keys


def _make_unique_name(name: str, existing_names: list[str]) -> str:
    candidates = (name if suffix == 1 else f"{name}_{suffix}" for suffix in range(1, len(existing_names) + 2))
    return next(candidate for candidate in candidates if candidate not in existing_names)


def _build_records(table: DisplayTable) -> list[dict[str, Value]]:
    keys = _make_column_keys(table)
    columns = [map(_convert_to_json_value, values.tolist()) for _, values in table.get_columns()]
    return [dict(zip(keys, row, strict=True)) for row in zip(*columns, strict=True)]


def _convert_to_json_value(value: object) -> Value:
    if isinstance(value, np.generic):
        value = value.item()
    if is_missing(value):
        return None
    if isinstance(value, float) and math.isinf(value):
        return "Inf" if value > 0 else "-Inf"  # JSON has no infinity
    if isinstance(value, tuple):
        return ", ".join(map(str, value))
    return value if isinstance(value, int | float) else str(value)
