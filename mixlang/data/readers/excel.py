"""Reads spreadsheets: xlsx, xls and ods."""

from collections.abc import Sequence
from datetime import datetime
from pathlib import Path

import pyarrow as pa
from python_calamine import CalamineSheet, CalamineWorkbook, CellError, SheetTypeEnum, SheetVisibleEnum

from mixlang.common.errors import MixlangError
from mixlang.data.detection.header import (
    HEADER_SEARCH_ROWS,
    PADDING_CHARACTERS,
    build_table_from_cells,
    find_header,
)
from mixlang.data.options import ReadOptions, format_option_usage
from mixlang.data.table import Table, format_label

MAX_CELLS = 50_000_000


def read_workbook(path: Path, options: ReadOptions) -> Table:
    """Read the sheet of `path` that `options` select, or its only visible non-empty sheet."""
    with CalamineWorkbook.from_path(path) as workbook:
        sheet = _select_sheet(workbook, path.name, options.sheet)
        if sheet.height * sheet.width > MAX_CELLS:
            raise MixlangError(
                f"Sheet {sheet.name!r} of {path.name} spans more than {MAX_CELLS:,} cells.",
                fix="delete unused cells far from the table, or save the sheet as CSV",
            )
        first_row = sheet.start[0] if sheet.start else 0
        rows = sheet.to_python(preserve_errors=True)[max(0, (options.skip or 0) - first_row) :]
    leading_rows = [[_format_cell(cell, options) for cell in row] for row in rows[:HEADER_SEARCH_ROWS]]
    header_index = find_header(leading_rows, path.name, has_skip_option=options.skip is not None)
    body = rows[header_index + 1 :]
    cells = [
        _build_column([row[index] for row in body], options)
        for index in range(len(leading_rows[header_index]))
    ]
    return build_table_from_cells(leading_rows[header_index], cells, path.name, options)


def _select_sheet(
    workbook: CalamineWorkbook, origin: str, requested_sheet: str | int | None
) -> CalamineSheet:
    sheets = [sheet for sheet in workbook.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
    names = [sheet.name for sheet in sheets]
    if requested_sheet is not None:
        choices = {str(number): name for number, name in enumerate(names, 1)} | {name: name for name in names}
        if str(requested_sheet) not in choices:
            fix = f"use one of {', '.join(map(repr, names))}, or its number from 1"
            raise MixlangError(f"{origin} has no sheet {requested_sheet!r}.", fix=fix)
        return workbook.get_sheet_by_name(choices[str(requested_sheet)], load_merged_cells=False)
    visible_sheets = (
        workbook.get_sheet_by_name(sheet.name, load_merged_cells=False)
        for sheet in sheets
        if sheet.visible == SheetVisibleEnum.Visible
    )
    candidates = [sheet for sheet in visible_sheets if sheet.height]
    if len(candidates) > 1:
        raise MixlangError(
            f"{origin} has {len(candidates)} sheets: {', '.join(repr(sheet.name) for sheet in candidates)}.",
            fix=f"choose one, as in {format_option_usage('sheet', candidates[0].name)}",
        )
    if not candidates:
        raise MixlangError(f"There is no table in {origin}.")
    return candidates[0]


def _is_number(cell: object) -> bool:
    return type(cell) in (int, float)


def _format_cell(cell: object, options: ReadOptions) -> str:
    if _is_number(cell):
        return format_label(cell).replace(".", options.decimal or ".")
    if isinstance(cell, datetime):
        return format_label(cell)
    return cell.value if isinstance(cell, CellError) else str(cell).strip(PADDING_CHARACTERS)


def _build_column(cells: Sequence[object], options: ReadOptions) -> pa.Array:
    if options.na is None and all(_is_number(cell) or cell == "" for cell in cells):
        return pa.array([None if cell == "" else cell for cell in cells], pa.float64())
    return pa.array([_format_cell(cell, options) for cell in cells], pa.string())
