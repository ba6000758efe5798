"""Locates the table in a text file or a sheet: titles, header, row names, notes and summary rows."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import zip_longest

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mixlang.common.arrays import Bools, Floats
from mixlang.common.errors import MixlangError
from mixlang.data.detection.assemble import assemble_table
from mixlang.data.detection.column_types import TextColumn, read_text_columns, replace_with_null
from mixlang.data.detection.numbers import is_number, match_pattern, to_boolean_mask
from mixlang.data.detection.summary_rows import Cells, find_subtotal_row, find_summary_row
from mixlang.data.options import ReadOptions, format_option_usage
from mixlang.data.table import NumericColumn, Table
from mixlang.tables.escape import MISSING, unescape_spreadsheet_formula

HEADER_SEARCH_ROWS = 100  # the number of leading rows that are searched
PADDING_CHARACTERS = " \t\r\n\0\u00a0\u2009\u200b\u202f\u3000\ufeff"

type CellRow = Sequence[str]


def is_note_row(record: CellRow) -> bool:
    """Test whether `record` has only one cell of text, in its first column."""
    first = record[0].strip()
    return bool(first) and not is_number(first) and not any(cell.strip() for cell in record[1:])


def find_modal_width(records: Sequence[CellRow]) -> int:
    """Return the most frequent length among the `records` with several non-empty cells."""
    counts = Counter(len(record) for record in records if _count_filled_cells(record) > 1)
    return max(counts, key=lambda width: (counts[width], width), default=len(records[0]) or 1)


def _count_filled_cells(record: CellRow) -> int:
    return sum(map(bool, map(str.strip, record)))


def _count_text_cells(record: CellRow) -> int:
    return sum(text not in ("", *MISSING) and not is_number(text) for text in map(str.strip, record))


def find_header(records: Sequence[CellRow], origin: str, has_skip_option: bool) -> int:
    """Return the index of the header in `records`: the first non-empty one if `has_skip_option`.

    Otherwise it is the wide row with the most text cells, down to the first row with a number. `origin` names
    the source in errors.
    """
    filled_counts = list(map(_count_filled_cells, records))
    nonempty_indices = [index for index, count in enumerate(filled_counts) if count]
    if not nonempty_indices:
        raise MixlangError(f"There is no table in {origin}{' below the skipped lines' * has_skip_option}.")
    if has_skip_option:
        return nonempty_indices[0]
    width = find_modal_width(records)
    max_filled_count = max(
        count for count, record in zip(filled_counts, records, strict=True) if len(record) <= width
    )
    candidates = []
    for index in nonempty_indices:
        record = records[index]
        # The header cell above row names is empty.
        is_wide = 2 * (filled_counts[index] + (not record[0].strip())) > max_filled_count
        if is_wide and len(record) >= width - 1 and filled_counts[index] <= width and not _is_comment(record):
            candidates.append(index)
            if any(is_number(cell.strip()) for cell in record):
                break
    header = max(
        candidates,
        key=lambda index: (_count_text_cells(records[index]), index + 1 in nonempty_indices),
        default=nonempty_indices[0],
    )
    preceding_indices = [index for index in nonempty_indices if index < header]
    if _count_text_cells(records[header]) == 0 and preceding_indices:
        return preceding_indices[-1]
    if all(is_number(cell.strip()) for cell in records[header]):
        raise MixlangError(
            f"{origin} has no header: its first row holds only numbers.",
            fix="add a first row of column names; if these are the names, use "
            f"{format_option_usage('skip', header)}",
        )
    return header


def _is_comment(record: CellRow) -> bool:
    return record[0].startswith("# ") and len(record[0]) > 2 and not record[0].startswith("# of")


def build_table_from_cells(
    names: CellRow, cells: Sequence[pa.Array], origin: str, options: ReadOptions, sep: str | None = None
) -> Table:
    """Build a table from the header `names` and the columns `cells`, each of trimmed text or numbers.

    `origin` names the source in errors. `options` and the separator `sep` guide type inference.
    """
    content_masks = [_has_content(column) for column in cells]
    is_data_row = _select_data_rows(cells, content_masks, options)
    named_cells = []
    for index, (name, column, content_mask) in enumerate(
        zip_longest(names[: len(cells)], cells, content_masks)
    ):
        column = column if is_data_row.all() else column.filter(is_data_row)
        if name := (name or "").strip(PADDING_CHARACTERS) or _generate_column_name(
            index, column, content_mask
        ):
            named_cells.append((name, column))
    sources = [
        column.to_numpy(zero_copy_only=False)
        if pa.types.is_floating(column.type)
        else TextColumn.from_cells(name, _unescape_cells(replace_with_null(column, [""])), options)
        for name, column in named_cells
    ]
    if options.rows is None and named_cells:
        is_blank = ~np.logical_or.reduce(content_masks)
        if (row_count := _count_data_rows(sources, is_data_row, is_blank, origin, options)) is not None:
            return build_table_from_cells(names, cells, origin, replace(options, rows=row_count), sep)
    texts = [source for source in sources if isinstance(source, TextColumn)]
    parsed_columns = iter(read_text_columns(texts, options, sep))
    columns = [
        (
            unescape_spreadsheet_formula(name),
            next(parsed_columns) if isinstance(source, TextColumn) else NumericColumn(source),
        )
        for (name, _), source in zip(named_cells, sources, strict=True)
    ]
    return assemble_table(columns, origin)


def _unescape_cells(cells: pa.Array) -> pa.Array:
    if not pc.starts_with(cells, "'").true_count:
        return cells
    return pa.array([cell and unescape_spreadsheet_formula(cell) for cell in cells.to_pylist()], cells.type)


def _count_data_rows(
    sources: Sequence[TextColumn | Floats],
    is_data_row: Bools,
    is_blank: Bools,
    origin: str,
    options: ReadOptions,
) -> int | None:
    """Count the rows above the summary rows, if there are any. Raise an error for an uncertain one."""
    columns = [
        Cells(source.get_numbers(options.decimal), source.cells)
        if isinstance(source, TextColumn)
        else Cells(source)
        for source in sources
    ]
    row_indices = np.flatnonzero(is_data_row)
    follows_blank = np.append(False, is_blank[:-1])[row_indices]
    subtotal = find_subtotal_row(columns)
    summary = find_summary_row(columns, follows_blank)
    if subtotal and (summary is None or subtotal.index < summary.index):
        summary, fix = subtotal, "delete the subtotal rows"
    elif summary is None:
        return None
    elif summary.is_certain:
        return int(row_indices[summary.index - 1]) + 1
    else:
        fix = f"leave it out with {format_option_usage('rows', int(row_indices[summary.index - 1]) + 1)}"
    raise MixlangError(
        f"Row {summary.index + 1} of {origin} {summary.evidence}, so it looks like a summary.",
        fix=f"{fix}; if it is an observation, use --rows {len(is_data_row)} or rows={len(is_data_row)}",
    )


def _has_content(column: pa.Array) -> Bools:
    """Mask the non-empty cells of `column`. Null is an explicit NA in text, but empty in numbers."""
    return (
        to_boolean_mask(column.is_valid())
        if pa.types.is_floating(column.type)
        else ~to_boolean_mask(pc.equal(column, ""))
    )


def _select_data_rows(
    cells: Sequence[pa.Array], content_masks: Sequence[Bools], options: ReadOptions
) -> Bools:
    """Return a mask that excludes empty rows, and notes that follow an empty row below the table."""
    is_data_row: Bools = np.logical_or.reduce(content_masks)
    if len(cells) == 1:
        # With one column an empty row is a missing value, down to the last row that has one.
        is_data_row = np.maximum.accumulate(is_data_row[::-1])[::-1]
    elif (has_later_cells := np.logical_or.reduce(content_masks[1:])).any():
        end = int(has_later_cells.nonzero()[0][-1]) + 1
        tail = np.flatnonzero(is_data_row[end:]) + end
        if (
            len(tail)
            and not is_data_row[end]
            and all(is_note_row([str(cells[0][row].as_py() or 0)]) for row in tail)
        ):
            is_data_row[end:] = False
    if options.rows is not None:
        is_data_row[options.rows :] = False
    return is_data_row


def _generate_column_name(index: int, column: pa.Array, content_mask: Bools) -> str | None:
    """Return a name for the unnamed `column` at `index`, or None if it is empty or holds row numbers."""
    if not content_mask.any():
        return None
    if index:
        return f"column_{index + 1}"
    return (
        None if pa.types.is_floating(column.type) or match_pattern(column, r"^\d*:?$").all() else "rownames"
    )
