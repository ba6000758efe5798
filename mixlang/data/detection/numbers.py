"""Parses the numbers in a text column, under a decimal point and under a decimal comma."""

import re
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mixlang.common.arrays import Bools, Floats, Ints
from mixlang.data.options import DIGIT_GROUP_MARKS, THOUSANDS_MARK_BY_DECIMAL

_SAMPLE_ROWS = 200
_NUMBER_FRAGMENT = r"(?i)\d|inf"
_NUMBER_PREFIX = re.compile(r"(?i)\W*(\d|inf)")


def _build_number_pattern(decimal: str) -> str:
    mark, thousands_mark = re.escape(decimal), re.escape(THOUSANDS_MARK_BY_DECIMAL[decimal])
    grouped = rf"[1-9]\d{{0,2}}(({thousands_mark}\d{{3}})+|([{DIGIT_GROUP_MARKS}]\d{{3}})+)"
    return rf"^[-+−–]?(((\d+|{grouped})({mark}\d*)?|{mark}\d+)([eE][-+−]?\d+)?|(?i:inf|infinity))$"


_PATTERNS = {mark: _build_number_pattern(mark) for mark in THOUSANDS_MARK_BY_DECIMAL}
_ANY_NUMBER = re.compile("|".join(_PATTERNS.values()))


def is_number(text: str) -> bool:
    """Test whether `text` is a number under either decimal mark."""
    return _ANY_NUMBER.match(text) is not None


def may_be_number(text: str) -> bool:
    """Test a necessary condition for `NumberParser` to parse `text` as a number."""
    return _NUMBER_PREFIX.match(text) is not None


def to_boolean_mask(array: pa.Array) -> Bools:
    """Convert the boolean `array` to NumPy, with null as False."""
    return np.asarray((array.fill_null(False) if array.null_count else array).to_numpy(zero_copy_only=False))


def match_pattern(texts: pa.Array, pattern: str) -> Bools:
    """Return the mask of `texts` that contain a match of the regular expression `pattern`."""
    return to_boolean_mask(pc.match_substring_regex(texts, pattern))


def dictionary_encode(cells: pa.Array) -> tuple[Ints, pa.Array]:
    """Return the code of each of `cells` (-1 for null), and the distinct values."""
    encoded = cells.dictionary_encode()
    indices = encoded.indices.fill_null(-1) if encoded.null_count else encoded.indices
    return indices.to_numpy().astype(np.int64), encoded.dictionary


class NumberParser:
    """Parses each distinct cell of a text column once, unless Arrow can cast the whole column."""

    def __init__(self, cells: pa.Array) -> None:
        self.cells = cells
        self._values: dict[str, Floats] = {}
        self._codes: Ints | None = None
        try:
            # A failing cast reads every cell, so try short prefixes first.
            for row_count in (1, _SAMPLE_ROWS):
                cells[:row_count].cast(pa.float64())
            self._values["."] = cells.cast(pa.float64()).to_numpy(zero_copy_only=False)
            self.texts = cells
        except pa.ArrowInvalid:
            self._codes, self.texts = dictionary_encode(cells)

    def expand_to_rows(self, values: Floats | Bools) -> Floats:
        """Map `values`, one for each of `texts`, to the rows. A null row gets NaN."""
        if self._codes is None:
            return values.astype(float, copy=False)
        return np.append(values, np.nan)[self._codes]

    def parse_values(self, decimal: str) -> Floats:
        """Parse each of `texts` under the mark `decimal`, with NaN for a non-number."""
        if decimal not in self._values:
            if not self.may_contain_numbers:
                return np.full(len(self.texts), np.nan)
            texts = pc.if_else(match_pattern(self.texts, _PATTERNS[decimal]), self.texts, None)
            texts = pc.replace_substring_regex(
                texts, f"[{THOUSANDS_MARK_BY_DECIMAL[decimal]}{DIGIT_GROUP_MARKS}]", ""
            )
            texts = pc.replace_substring_regex(pc.replace_substring(texts, decimal, "."), "[−–]", "-")
            self._values[decimal] = texts.cast(pa.float64()).to_numpy(zero_copy_only=False)
        return self._values[decimal]

    @cached_property
    def may_contain_numbers(self) -> bool:
        """Test whether any text has a digit or `inf`: cheaper than the patterns, which Arrow recompiles."""
        return self._codes is None or bool(match_pattern(self.texts, _NUMBER_FRAGMENT).any())

    @cached_property
    def texts_with_marks(self) -> pa.Array:
        """Return the texts that contain a point or a comma."""
        return self.texts.filter(
            pc.or_(*(pc.match_substring(self.texts, mark) for mark in THOUSANDS_MARK_BY_DECIMAL))
        )

    @cached_property
    def decimal_marks(self) -> tuple[str, ...]:
        """Return the decimal marks under which most cells are numbers: two if the column is ambiguous."""
        if self._codes is None and self._has_unambiguous_point():
            return (".",)
        if not self.may_contain_numbers or len(self.texts_with_marks) == 0:
            return ()
        counts = {
            mark: int(match_pattern(self.texts_with_marks, pattern).sum())
            for mark, pattern in _PATTERNS.items()
        }
        return tuple(mark for mark, count in counts.items() if count == max(counts.values()) > 0)

    def _has_unambiguous_point(self) -> bool:
        sample = self.texts[:_SAMPLE_ROWS]
        if not pc.match_substring(sample, ".").true_count:
            return False
        return bool((match_pattern(sample, _PATTERNS["."]) & ~match_pattern(sample, _PATTERNS[","])).any())

    def is_lossy(self, decimal: str) -> bool:
        """Test whether parsing under `decimal` can merge labels: `007`, `1.10` and `1.1`, or long ids."""
        values = self.parse_values(decimal)
        if (np.abs(values[np.isfinite(values)]) >= 2**53).any():
            return True
        zero_prefixed = self.texts.filter(pc.starts_with(self.texts, "0"))
        if len(zero_prefixed) and match_pattern(zero_prefixed, r"^0\d").any():
            return True
        if not (is_fractional := values > np.floor(values)).any():
            return False
        has_trailing_zero = to_boolean_mask(pc.ends_with(self.texts, "0")) & is_fractional
        return bool(
            has_trailing_zero.any()
            and to_boolean_mask(
                pc.is_in(values[~has_trailing_zero], pa.array(values[has_trailing_zero]))
            ).any()
        )
