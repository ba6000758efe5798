"""Tables and paragraphs as a Word document."""

import io
import os
import zipfile
from collections.abc import Iterable
from copy import deepcopy
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import docx
from docx.enum.text import WD_ALIGN_PARAGRAPH
from docx.oxml import OxmlElement
from docx.oxml.ns import qn
from docx.shared import Pt

from mixlang.common.atomic_write import validate_output_path, write_output
from mixlang.common.errors import MixlangError
from mixlang.tables.cells import FormattedColumn, format_columns
from mixlang.tables.display_table import DisplayTable
from mixlang.tables.escape import escape_control_characters, escape_multiline_text

MAX_COLUMN_COUNT = 63  # Word's limit
_AUTHOR = "mixlang"
_TEXT_WIDTH = 432  # points, between the margins of python-docx's template


def validate_word_path(path: str | os.PathLike[str]) -> Path:
    """Return `path`, or raise unless it names a .docx file that is new or an unedited earlier export."""
    if not isinstance(path, str | os.PathLike) or Path(path).suffix.lower() != ".docx":
        raise MixlangError(f"`path` must end in .docx, got {path!r}.", fix='write "table.docx"')
    return validate_output_path(os.fspath(path), "an unedited mixlang export", _is_unedited_export)


def write_word(blocks: Iterable[DisplayTable | str], path: str | os.PathLike[str]) -> None:
    """Write the tables and paragraphs in `blocks` to `path`, replacing only an unedited earlier export."""
    output_path = validate_word_path(path)
    document = docx.Document()
    properties = document.core_properties
    properties.author = properties.last_modified_by = _AUTHOR
    properties.created = properties.modified = datetime.now(UTC)
    properties.comments = ""
    for block in blocks:
        if isinstance(block, str):
            document.add_paragraph(escape_multiline_text(block))
            continue
        if block.title:
            title = document.add_paragraph()
            title.add_run(escape_control_characters(block.title)).bold = True
            title.paragraph_format.keep_with_next = True
        if len(block.frame.columns):
            _add_table(document, format_columns(block), block.label_count)
        # Added even if empty, since Word merges adjacent tables.
        document.add_paragraph().add_run(escape_multiline_text("\n".join(block.notes))).font.size = Pt(9)
    buffer = io.BytesIO()
    document.save(buffer)
    write_output(output_path, buffer.getvalue())


def _is_unedited_export(path: Path) -> bool:
    """Return whether mixlang was the last to save `path`. A word processor records its own user."""
    try:
        with zipfile.ZipFile(path) as archive:
            return f"lastModifiedBy>{_AUTHOR}<".encode() in archive.read("docProps/core.xml")
    except zipfile.BadZipFile, KeyError:
        return False


def _add_table(document: Any, columns: list[FormattedColumn], label_count: int) -> None:
    if len(columns) > MAX_COLUMN_COUNT:
        message = f"The table has {len(columns):,} columns, and Word allows {MAX_COLUMN_COUNT}."
        raise MixlangError(message, fix="export a summary, or select some columns")
    texts = [[column.heading, *column.texts] for column in columns]
    lengths = [max(map(len, column)) + 3 for column in texts]
    widths = [Pt(length * min(6, _TEXT_WIDTH / sum(lengths))) for length in lengths]
    table = document.add_table(1, len(columns))
    for column, width in zip(table.columns, widths, strict=True):
        column.width = width
    for index, cell in enumerate(table.rows[0].cells):
        cell.width, paragraph = widths[index], cell.paragraphs[0]
        paragraph.add_run(" ").font.size = Pt(9)  # with a space, Word is told to preserve spaces
        paragraph.paragraph_format.space_after = Pt(2)
        if index >= label_count:
            paragraph.alignment = WD_ALIGN_PARAGRAPH.RIGHT
    # Copying a row's XML is many times faster than formatting each cell through python-docx.
    table._tbl.remove(template := table.rows[0]._tr)
    for row_texts in zip(*texts, strict=True):
        table._tbl.append(row := deepcopy(template))
        for element, text in zip(row.iter(qn("w:t")), row_texts, strict=True):
            element.text = text
    for row_index in {0, len(texts[0]) - 1}:
        for cell in table.rows[row_index].cells:
            _add_borders(cell, ["bottom"] if row_index else ["top", "bottom"])


def _add_borders(cell: Any, sides: list[str]) -> None:
    """Add a rule on the `sides` of `cell`. python-docx has no interface for borders."""
    borders = OxmlElement("w:tcBorders")
    for side in sides:
        borders.append(OxmlElement(f"w:{side}", {qn("w:val"): "single", qn("w:sz"): "6"}))
    cell._tc.get_or_add_tcPr().append(borders)
