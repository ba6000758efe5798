"""Reads delimited text files, such as CSV and TSV."""

import csv
import io
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import chardet
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from mixlang.common.errors import MixlangError
from mixlang.data.detection.header import (
    HEADER_SEARCH_ROWS,
    PADDING_CHARACTERS,
    build_table_from_cells,
    find_header,
    find_modal_width,
    is_note_row,
)
from mixlang.data.detection.numbers import is_number, match_pattern
from mixlang.data.options import ReadOptions, format_option_usage
from mixlang.data.readers.whitespace import is_space_separated, normalize_spacing
from mixlang.data.table import Table
from mixlang.tables.escape import MISSING

# A few labels are too little text to tell code pages apart, so only the most common is considered.
_ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")
_SEPARATORS = ",;\t|"
_QUOTED_CELL = re.compile(r'(?<![^,;\t| \r\n])"(?:[^"]|"")*+"(?![^,;\t| \r\n])')
_SKIP_FIX = f"say how many lines lie above it, as in {format_option_usage('skip', 2)}"
_DIALECT_SAMPLE_SIZE = 8_000  # characters; finding a dialect is slow on more


@dataclass(frozen=True)
class _Header:
    """The parsed header of a delimited file."""

    names: list[str]
    width: int  # of the rows below the header
    last_line: int  # the header's last line
    is_quoted: bool


def read_delimited(path: Path, options: ReadOptions) -> Table:
    """Read the text file `path`, detecting the encoding, separator and header that `options` omit."""
    content = _decode_text(path.read_bytes(), path.name, options.encoding).encode()
    skip = options.skip or 0
    lines = list(islice(_iterate_lines(content), skip + 3 * HEADER_SEARCH_ROWS))
    sep = options.sep or _detect_separator(lines[skip:], path)
    if sep == " ":
        lines[skip:] = normalize_spacing(list(_iterate_lines(content))[skip:], path.name)
        content = "".join(lines).encode()
    header = _parse_header(lines, sep, path.name, options.skip)
    if options.sep is None and sep == "," and ";" in _QUOTED_CELL.sub("", lines[header.last_line - 1]):
        # Commas in the names can line up with decimal commas in the rows.
        raise _make_ambiguous_separator_error(path.name, ",;")
    body = content[len("".join(lines[: header.last_line]).encode()) :] or b"\n"
    cells = _parse_cells(body, header, sep, path.name, options)
    _reject_unclosed_quotes(cells, sep, path.name)
    cells = list(map(_trim_cells, cells))
    return build_table_from_cells(
        _align_column_names(header, cells, sep, path.name), cells, path.name, options, sep
    )


def _iterate_lines(content: bytes) -> Iterator[str]:
    return io.TextIOWrapper(io.BytesIO(content), encoding="utf-8", newline="")


def _decode_text(raw: bytes, origin: str, encoding: str | None) -> str:
    encoding = (
        encoding
        or chardet.detect(raw, max_bytes=len(raw) + 1, prefer_superset=False, include_encodings=_ENCODINGS)[
            "encoding"
        ]
    )
    if encoding is None:
        raise MixlangError(
            f"{origin} is not a text file.",
            fix="give CSV or TSV text, or a file named .xlsx, .parquet, .rds, .rda, .sav or .dta",
        )
    try:
        return raw.decode(encoding).removeprefix("\ufeff")
    except UnicodeError, LookupError:
        fix = f"name its encoding, as in {format_option_usage('encoding', 'cp1252')}"
        raise MixlangError(f"{origin} cannot be read as text in the encoding {encoding}.", fix=fix) from None


def _detect_separator(lines: list[str], path: Path) -> str:
    if is_space_separated(lines, _SEPARATORS):
        return " "
    text = "".join(lines)
    sample = text[:_DIALECT_SAMPLE_SIZE].rpartition("\n")[0] or text
    allowed_separators = _SEPARATORS if path.suffix.lower() in (".csv", ".tsv") else _SEPARATORS + " "
    unquoted = _QUOTED_CELL.sub("", sample)
    candidates = [sep for sep in allowed_separators if sep in unquoted]
    if len(candidates) < 2:
        return (candidates or [","])[0]
    import clevercsv  # takes longer to import than most files take to read

    dialect = clevercsv.Detector().detect(sample, delimiters=candidates)
    if dialect is None or not dialect.delimiter:
        raise _make_ambiguous_separator_error(path.name, candidates)
    return str(dialect.delimiter)


def _make_ambiguous_separator_error(origin: str, candidates: Iterable[str]) -> MixlangError:
    return MixlangError(
        f"The cells of {origin} could be separated by {' or '.join(map(repr, candidates))}.",
        fix=f"say which, as in {format_option_usage('sep', ';')}",
    )


def _iterate_records(lines: list[str], sep: str) -> Iterator[tuple[list[str], int]]:
    reader = csv.reader(lines, delimiter=sep, skipinitialspace=sep != " ")
    return ((record, reader.line_num) for record in reader)


def _parse_header(lines: list[str], sep: str, origin: str, skip: int | None) -> _Header:
    lines = lines[skip or 0 :]
    numbered_records = list(islice(_iterate_records(lines, sep), HEADER_SEARCH_ROWS))
    records = [record for record, _ in numbered_records]
    header_index = find_header(records, origin, has_skip_option=skip is not None)
    names, last_line = numbered_records[header_index]
    body_width = find_modal_width(
        [record for record in records[header_index + 1 :] if len(record) > 1] or [names]
    )
    named_width = max(number for number, name in enumerate(names, 1) if name.strip())
    return _Header(
        names, max(body_width, named_width), (skip or 0) + last_line, lines[last_line - 1].startswith('"')
    )


def _parse_cells(body: bytes, header: _Header, sep: str, origin: str, options: ReadOptions) -> list[pa.Array]:
    ragged_rows: list[pyarrow.csv.InvalidRow] = []

    def record_ragged_row(row: pyarrow.csv.InvalidRow) -> str:
        ragged_rows.append(row)
        return "skip"

    names = list(map(str, range(header.width)))
    table = pyarrow.csv.read_csv(
        pa.BufferReader(body),
        # On one thread pyarrow reports the number of each invalid row.
        pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=min(len(body), 2**30)),
        pyarrow.csv.ParseOptions(
            delimiter=sep,
            newlines_in_values=True,
            ignore_empty_lines=False,
            invalid_row_handler=record_ragged_row,
        ),
        # R quotes a level called NA, and leaves a missing value unquoted.
        pyarrow.csv.ConvertOptions(
            column_types=dict.fromkeys(names, pa.string()),
            null_values=MISSING if options.na is None else [],
            strings_can_be_null=True,
            quoted_strings_can_be_null=False,
            check_utf8=False,
        ),
    )
    cells = [column.combine_chunks() for column in table.columns]
    _reject_ragged_rows(ragged_rows, cells, header, sep, origin, options)
    return cells


def _reject_ragged_rows(
    rows: list[pyarrow.csv.InvalidRow],
    cells: list[pa.Array],
    header: _Header,
    sep: str,
    origin: str,
    options: ReadOptions,
) -> None:
    """Raise an error for ragged `rows`, whose values may be in the wrong columns. Notes are exempt."""
    for skipped_count, row in enumerate(rows):
        preceding_row_count = row.number - 1 - skipped_count  # excludes ragged rows
        if not row.text.strip(sep + " \t\u00a0\x1a") or row.text.startswith("# "):
            continue
        if options.rows is not None and preceding_row_count >= options.rows:
            return
        record, _ = next(_iterate_records(row.text.splitlines(), sep))
        is_at_end = not any(match_pattern(column[preceding_row_count:], r"\S").any() for column in cells)
        if is_at_end and is_note_row(record) and " " in record[0].strip():
            continue
        fix = "correct the line: quote any cell that holds the separator, and close every quote"
        if is_at_end:
            fix += f"; if the table ends above it, use {format_option_usage('rows', preceding_row_count)}"
        else:
            fix += f"; if the header is not line {header.last_line}, {_SKIP_FIX}"
        raise MixlangError(
            f"Line {header.last_line + row.number} of {origin} has {row.actual_columns} cells "
            f"separated by {sep!r} where the others have {header.width}: {row.text[:80]!r}.",
            fix=fix,
        )


def _reject_unclosed_quotes(cells: list[pa.Array], sep: str, origin: str) -> None:
    """Raise an error if an unclosed quote has merged the following rows into one of `cells`."""
    for column in cells:
        if b"\n" not in (column.buffers()[2] or pa.py_buffer(b"")).to_pybytes():
            continue
        for cell in column.filter(pc.match_substring(column, "\n")).to_pylist():
            first, *others = cell.splitlines()
            rows = [line.split(sep) for line in others]
            if any(len(row) == len(cells) and any(is_number(text.strip()) for text in row) for row in rows):
                raise MixlangError(
                    f"In {origin}, the quote before {first[:40]!r} is not closed on its line, "
                    "so the rows below it would become part of one cell.",
                    fix='close the quote, or remove it; a quote inside a quoted cell is written ""',
                )


def _trim_cells(column: pa.Array) -> pa.Array:
    trimmed = pc.utf8_trim(column, PADDING_CHARACTERS)
    if trimmed.equals(column):
        return column
    # The parser recognizes neither quotes nor NA in a padded cell.
    is_padded = pc.not_equal(trimmed, column)
    missing = pc.and_(is_padded, pc.is_in(trimmed, pa.array(MISSING)))
    unquoted = pc.utf8_trim_whitespace(pc.replace_substring_regex(trimmed, '^"(.*)"$', r"\1"))
    return pc.if_else(missing, None, pc.if_else(is_padded, unquoted, column))


def _align_column_names(header: _Header, cells: list[pa.Array], sep: str, origin: str) -> list[str]:
    """Return the names in `header`, shifted right by one if R wrote an unnamed column of row names."""
    extra_columns = cells[len(header.names) :]
    if not any(column.null_count or match_pattern(column, ".").any() for column in extra_columns):
        return header.names
    first_column = cells[0].filter(pc.not_equal(cells[0], ""))
    # Between commas, unquoted numbers with one cell too many are as likely to have decimal commas.
    could_be_decimals = (
        sep == ","
        and not (header.is_quoted and len(header.names) > 1)
        and match_pattern(first_column, r"^-?\d+$").all()
    )
    if len(extra_columns) == 1 and len(first_column.unique()) == len(first_column) and not could_be_decimals:
        return ["", *header.names]
    raise MixlangError(
        f"The header of {origin} (line {header.last_line}) has {len(header.names)} names, but its rows have "
        f"{header.width} cells separated by {sep!r}.",
        fix="name every column; if this is one column with decimal commas, use "
        f"{format_option_usage('sep', ';')}; "
        f"if the header is on another line, {_SKIP_FIX}",
    )
