"""Formatting of table values as text, rounded according to their scale."""

import math
import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from mixlang.tables.display_table import DisplayTable
from mixlang.tables.escape import escape_control_characters

_ON_ESTIMATE_SCALE = re.compile(
    r"Estimate|Est\.Error|Q[\d.]+|[lu]-[\d.]+% (CI|HDI)|CI\.(Lower|Upper)|[Tt]ruth|True"
)
_SAMPLE_SIZE = re.compile(r"(?i)(bulk|tail)[_ ]ess|ess[_ ](bulk|tail)|ess")
_RHAT = re.compile(r"(?i)r[_-]?hat")
_MAX_DECIMALS = 6
_MAX_FIXED_POINT = 1e10


@dataclass(frozen=True)
class FormattedColumn:
    """A column's heading and cells as text."""

    heading: str
    texts: list[str]
    is_numeric: bool


def format_rounded(value: float, precision: float | None = None) -> str:
    """Format `value` to the second significant digit of `precision`, which defaults to `value`."""
    if not math.isfinite(value):
        return "" if math.isnan(value) else "Inf" if value > 0 else "-Inf"
    if precision is None or not 0 < precision < math.inf:
        precision = abs(value) or 1.0
    last_digit_exponent = _get_decimal_exponent(precision) - 1
    if value and (-last_digit_exponent > _MAX_DECIMALS or abs(value) >= _MAX_FIXED_POINT):
        return f"{value:.{min(15, max(1, _get_decimal_exponent(value) - last_digit_exponent))}e}"
    # Two decimals, as in brms, suffice for an error of 0.05 or more.
    decimals = 0 if last_digit_exponent >= 2 else 2 if precision >= 0.05 else -last_digit_exponent
    return f"{value:z.{min(decimals, _MAX_DECIMALS)}f}"


def _get_decimal_exponent(value: float) -> int:
    return math.floor(math.log10(abs(value)))


def is_missing(value: Any) -> bool:
    """Return whether `value` is None, `pd.NA` or NaN."""
    return value is None or value is pd.NA or (isinstance(value, float) and math.isnan(value))


def format_columns(table: DisplayTable) -> list[FormattedColumn]:
    """Format every column of `table`, rounding each estimate according to its row's `Est.Error`."""
    columns = table.get_columns()
    errors = next(
        (
            _convert_to_floats(series)
            for name, series in columns
            if name == "Est.Error" and series.dtype.kind == "f"
        ),
        None,
    )
    formatted_columns = []
    for index, (heading, values) in enumerate(columns):
        is_numeric = index >= table.label_count and values.dtype.kind in "iuf"
        if is_numeric and values.dtype.kind == "f":
            texts = _format_float_column(
                heading, _convert_to_floats(values), errors, table.decimals.get(heading)
            )
        else:
            texts = [
                _format_value(value, round_floats=index >= table.label_count) for value in values.tolist()
            ]
        formatted_columns.append(FormattedColumn(escape_control_characters(heading), texts, is_numeric))
    return formatted_columns


def _convert_to_floats(values: pd.Series) -> list[float]:
    return list(values.to_numpy(dtype=float, na_value=np.nan).tolist())


def _format_float_column(
    heading: str, values: list[float], errors: list[float] | None, decimals: int | None
) -> list[str]:
    if decimals is None:
        if errors is not None and _ON_ESTIMATE_SCALE.fullmatch(heading):
            return list(map(format_rounded, values, errors, strict=True))
        all_integers = all(
            value.is_integer() and abs(value) < 1e15 for value in values if math.isfinite(value)
        )
        decimals = (
            2 if _RHAT.fullmatch(heading) else 0 if all_integers or _SAMPLE_SIZE.fullmatch(heading) else None
        )
    if decimals is None:
        return list(map(format_rounded, values))
    return [f"{value:z.{decimals}f}" if math.isfinite(value) else format_rounded(value) for value in values]


def _format_value(value: object, round_floats: bool) -> str:
    if is_missing(value):
        return ""
    if isinstance(value, tuple):
        return ", ".join(_format_value(part, round_floats) for part in value)
    return (
        format_rounded(value)
        if round_floats and isinstance(value, float)
        else escape_control_characters(str(value))
    )
