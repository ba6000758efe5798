"""Dispatch from a format name to its renderer."""

from collections.abc import Iterable

from mixlang.common.errors import MixlangError
from mixlang.tables.display_table import DisplayTable
from mixlang.tables.human_readable import render_html, render_latex, render_markdown, render_text
from mixlang.tables.machine_readable import render_csv, render_json

_MACHINE_READABLE = {"json": render_json, "csv": render_csv}
_HUMAN_READABLE = {
    "text": render_text,
    "markdown": render_markdown,
    "latex": render_latex,
    "html": render_html,
}
FORMATS = (*_HUMAN_READABLE, *_MACHINE_READABLE)


def render(tables: DisplayTable | Iterable[DisplayTable], format: str = "text") -> str:
    """Render `tables` in `format`, one of `FORMATS`, with no final newline."""
    tables = [tables] if isinstance(tables, DisplayTable) else list(tables)
    if format in _MACHINE_READABLE:
        return _MACHINE_READABLE[format](tables)
    if format not in _HUMAN_READABLE:
        raise MixlangError(f"Unknown table `format` {format!r}.", fix=f"use one of {', '.join(FORMATS)}")
    return "\n\n".join(filter(None, map(_HUMAN_READABLE[format], tables)))
