"""Infers the type of a text column: numeric, boolean, categorical or ambiguous."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mixlang.common.arrays import Bools, Floats, Ints
from mixlang.data.dates import normalize_date_label
from mixlang.data.detection.numbers import (
    NumberParser,
    dictionary_encode,
    match_pattern,
    may_be_number,
    to_boolean_mask,
)
from mixlang.data.options import ReadOptions, format_option_usage
from mixlang.data.table import AmbiguousColumn, CategoricalColumn, Column, NumericColumn
from mixlang.tables.escape import MISSING

# Among labels these may be valid responses, so they are missing only among numbers.
MISSING_AMONG_NUMBERS = (*MISSING, "N/A", "n/a", "na", "nan", "NAN", "null", ".", r"\N")
# The error values of Excel and LibreOffice in any language, such as #DIV/0!, #NAME?, #WERT! and Err:502.
_ERROR_VALUE = r"^(#[¡¿]?\p{Lu}[\p{Lu}/0_.]+[!?]|#N/[ABD]|#NV|#GETTING_DATA|Err:5\d\d)$"
_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_TIME = r"\d{1,2}:\d\d(:\d\d([.,]\d+)?)? ?([ap]m|z|utc|[-+]\d\d:?\d\d)?"
_DAY = (
    r"\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.](\d\d|\d{4})|(19|20)\d\d-(0[1-9]|1[0-2])"
    rf"|\d\d?\.?[- ]{_MONTH}([- ]\d{{2,4}})?|{_MONTH} \d\d?,? \d{{4}}"
)
_DATE = rf"(?i)^(({_DAY})([ t]{_TIME})?|{_TIME})$"
_AMOUNT = r"[-+−]?\d[\d.,]*"
_CURRENCY_OR_PERCENTAGE = rf"^[-−(]?(\p{{Sc}}[\s\pZ]?{_AMOUNT}|{_AMOUNT}[\s\pZ]?[%\p{{Sc}}])\)?$"
_QUANTITY_WITH_UNIT = rf"^{_AMOUNT}[\s\pZ]?[\pL°][\pL/²³]{{0,7}}$"
# No number, date, quantity or error value starts like this.
_WORD_LABEL = re.compile(rf"(?ai)(?!inf|nan|err:|{_MONTH} )[a-z]")
_MAX_LEVELS_WITH_UNIT = 10  # "5 mg" and "10 mg" name conditions; dozens of such cells are measurements


def build_sorted_categorical(codes: Ints, names: Sequence[str]) -> CategoricalColumn:
    """Build a column from `codes` into `names`, with levels sorted (numerically if possible) and merged."""
    levels = sorted(set(names))
    if all(map(may_be_number, levels)):
        parser = NumberParser(pa.array(levels, pa.string()))
        if not np.isnan(numbers := parser.expand_to_rows(parser.parse_values("."))).any():
            levels = [levels[index] for index in np.argsort(numbers, kind="stable")]
    return build_categorical(codes, names, levels)


def build_categorical(codes: Ints, names: Sequence[str], levels: Sequence[str]) -> CategoricalColumn:
    """Recode `codes` into `names` as codes into `levels`. A name that is not a level becomes missing."""
    code_by_level = {level: code for code, level in enumerate(levels)}
    return CategoricalColumn(
        np.array([*(code_by_level.get(name, -1) for name in names), -1], np.int64)[codes], tuple(levels)
    )


def replace_with_null(cells: pa.Array, texts: Sequence[str]) -> pa.Array:
    """Return `cells` with each of `texts` replaced by null."""
    if not texts:
        return cells
    is_match = pc.is_in(cells, pa.array(texts, cells.type))
    return pc.if_else(is_match, None, cells) if is_match.true_count else cells


def _drop_error_values(cells: pa.Array) -> pa.Array:
    if not any(pc.starts_with(cells, prefix).true_count for prefix in ("#", "Err:")):
        return cells
    return pc.if_else(match_pattern(cells, _ERROR_VALUE), None, cells)


def build_date_column(name: str, labels: CategoricalColumn) -> AmbiguousColumn:
    """Mark `labels` of the column `name` as dates. Different formats of one date become one level."""
    normalized = list(map(normalize_date_label, labels.levels))
    if len(set(normalized)) < len(normalized):
        labels = build_sorted_categorical(labels.codes, normalized)
    return AmbiguousColumn(
        labels,
        f"Column {name} holds dates or times{_format_example_cell(labels, ~labels.missing)}.",
        f"turn them into numbers, such as days since the start, or declare `factor {name}`",
    )


def _format_example_cell(labels: CategoricalColumn, rows: Bools) -> str:
    if not rows.any():
        return ""
    row = int(rows.argmax())
    return f", such as {labels.levels[labels.codes[row]][:60]!r} in row {row + 1}"


@dataclass(frozen=True, eq=False)
class TextColumn:
    """A column of text whose type is not yet inferred."""

    name: str
    cells: pa.Array
    number_parser: NumberParser

    @classmethod
    def from_cells(cls, name: str, cells: pa.Array, options: ReadOptions) -> TextColumn:
        """Create the column `name` from `cells`, with error values and those of `options.na` as null."""
        cells = replace_with_null(_drop_error_values(cells), options.na or ())
        missing = MISSING_AMONG_NUMBERS if options.na is None else ()
        return cls(
            name, cells, NumberParser(replace_with_null(pc.utf8_trim_whitespace(cells), ("", *missing)))
        )

    def to_categorical(self) -> CategoricalColumn:
        """Return the cells as labels."""
        return _encode_labels(self.cells)

    def get_numbers(self, decimal: str | None) -> Floats:
        """Return each cell as a number or NaN, under `decimal` or else the column's likeliest mark."""
        return self.number_parser.expand_to_rows(
            self.number_parser.parse_values(decimal or (*self.number_parser.decimal_marks, ".")[0])
        )

    def parse_cells(self, decimal: str | None) -> Column:
        """Infer the column's type under the mark `decimal`, which is None if it is ambiguous."""
        parser = self.number_parser
        values = parser.expand_to_rows(parser.parse_values(decimal or "."))
        is_numeric = ~np.isnan(values)
        is_invalid = to_boolean_mask(parser.cells.is_valid()) & ~is_numeric
        if not is_numeric.any() or is_invalid.sum() > is_numeric.sum():
            return self._read_non_numeric(values, is_invalid)
        if is_invalid.any():
            return self._build_mixed_column(is_invalid)
        if decimal is None:
            return self._build_ambiguous_mark_column()
        return NumericColumn(values, _encode_labels(parser.cells) if parser.is_lossy(decimal) else None)

    def _read_non_numeric(self, values: Floats, is_invalid: Bools) -> Column:
        parser, name = self.number_parser, self.name
        if self.cells.null_count == len(self.cells):
            return NumericColumn(np.full(len(self.cells), np.nan))
        labels, texts = self.to_categorical(), parser.texts
        if parser.cells.null_count == len(self.cells):
            return labels
        if match_pattern(texts, "(?i)^(true|false)$").all():
            return NumericColumn(parser.expand_to_rows(match_pattern(texts, "(?i)^true$")), is_boolean=True)
        if not parser.may_contain_numbers:
            return labels
        if self._find_majority_match(_DATE) is not None:
            return build_date_column(name, labels)
        pattern = _CURRENCY_OR_PERCENTAGE
        # The pattern of a unit takes milliseconds to compile, so its prefix is tested first.
        if len(texts) > _MAX_LEVELS_WITH_UNIT and match_pattern(texts, f"^{_AMOUNT}").any():
            pattern += f"|{_QUANTITY_WITH_UNIT}"
        if (rows := self._find_majority_match(pattern)) is not None:
            cause = f"Column {name} holds numbers with a unit{_format_example_cell(labels, rows)}."
            return AmbiguousColumn(
                labels, cause, f"remove the unit from the cells, or declare `factor {name}`"
            )
        # Most rows can say "absent" in a column whose values are nearly all numbers.
        if len(np.unique(values[~np.isnan(values)])) > 2 * len(texts) / 3:
            return self._build_mixed_column(is_invalid)
        return labels

    def _find_majority_match(self, pattern: str) -> Bools | None:
        """Return the mask of rows that match `pattern`, or None unless most non-null rows do."""
        cells = self.number_parser.cells
        rows = self.number_parser.expand_to_rows(match_pattern(self.number_parser.texts, pattern)) == 1
        return rows if 2 * rows.sum() > len(cells) - cells.null_count else None

    def _build_mixed_column(self, is_invalid: Bools) -> AmbiguousColumn:
        row, count = int(is_invalid.argmax()), int(is_invalid.sum())
        cell = self.number_parser.cells[row].as_py()[:60]
        count_note = f" ({count} cells in all are not numbers)" if count > 1 else ""
        return AmbiguousColumn(
            self.to_categorical(),
            f"Column {self.name} is mostly numbers, but row {row + 1} holds {cell!r}{count_note}.",
            "correct the cell; if it means a missing value, use "
            f"{format_option_usage('na', repr(cell)[1:-1])}; "
            f"if the column holds labels, declare `factor {self.name}`",
        )

    def _build_ambiguous_mark_column(self) -> AmbiguousColumn:
        cell = self.number_parser.texts_with_marks[0].as_py()
        row = pc.index(self.number_parser.cells, cell).as_py()
        mark = "," if "," in cell else "."
        return AmbiguousColumn(
            self.to_categorical(),
            f"In column {self.name}, {cell!r} (row {row + 1}) has two readings: "
            f"{mark!r} may be a decimal mark or may separate thousands.",
            f"for a decimal mark use {format_option_usage('decimal', mark)}; "
            f"for thousands use {format_option_usage('thousands', mark)}",
        )


def read_word_labels(cells: pa.Array) -> CategoricalColumn | None:
    """Return `cells` as labels if each is a word, which spares the detection of other types; else None."""
    if not _WORD_LABEL.match(next(filter(None, cells[:3].to_pylist()), "")):
        return None
    labels = _encode_labels(cells)
    return labels if all(map(_WORD_LABEL.match, labels.levels)) else None


def _encode_labels(cells: pa.Array) -> CategoricalColumn:
    codes, texts = dictionary_encode(cells)
    return build_sorted_categorical(codes, [unicodedata.normalize("NFC", text) for text in texts.to_pylist()])


def read_text_columns(columns: Sequence[TextColumn], options: ReadOptions, sep: str | None) -> list[Column]:
    """Parse the `columns` of one file with separator `sep`.

    Unless `options` sets the decimal mark, an ambiguous one is inferred from the other columns.
    """
    if options.decimal:
        return [column.parse_cells(options.decimal) for column in columns]
    marks = [column.number_parser.decimal_marks for column in columns]
    unambiguous_columns = {
        index: column.parse_cells(mark[0] if mark else ".")
        for index, (column, mark) in enumerate(zip(columns, marks, strict=True))
        if len(mark) < 2
    }
    observed_marks = {
        mark
        for index, parsed_column in unambiguous_columns.items()
        if isinstance(parsed_column, NumericColumn)
        for mark in marks[index]
    }
    return [
        unambiguous_columns[index]
        if index in unambiguous_columns
        else column.parse_cells(_infer_decimal_mark(column, observed_marks, sep))
        for index, column in enumerate(columns)
    ]


def _infer_decimal_mark(column: TextColumn, observed_marks: set[str], sep: str | None) -> str | None:
    has_only_points = not match_pattern(column.number_parser.texts_with_marks, ",").any()
    # Semicolons between cells indicate a locale in which the point of 1.234 separates thousands.
    if has_only_points and (sep == "," or (sep != ";" and not observed_marks)):
        return "."
    # Between commas, a quoted "1,2" may be a list of responses, so it is no evidence of a decimal comma.
    return next(iter(observed_marks)) if len(observed_marks) == 1 and observed_marks != {sep} else None
