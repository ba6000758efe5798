"""The human-readable formats: text, Markdown, LaTeX and HTML."""

import html
import re
from collections.abc import Callable, Iterable

from mixlang.tables.cells import FormattedColumn, format_columns
from mixlang.tables.display_table import DisplayTable
from mixlang.tables.escape import (
    escape_control_characters,
    escape_latex,
    escape_markdown,
    escape_multiline_text,
)


def render_text(table: DisplayTable) -> str:
    """Render `table` as aligned text."""
    columns = [_pad_column(_align_decimal_points(column)) for column in _format_visible_columns(table)]
    rows = ["  ".join(row).rstrip() for row in zip(*columns, strict=True)]
    lines = [escape_control_characters(table.title), *rows, *map(escape_multiline_text, table.notes)]
    return "\n".join(filter(None, lines))


def render_markdown(table: DisplayTable) -> str:
    """Render `table` as a Markdown pipe table."""
    columns = []
    for column in _format_visible_columns(table):
        heading, *texts = _pad_column(_escape_column(column, escape_markdown, str), min_width=3)
        dashes = "-" * (_measure_width(heading) - 1)
        columns.append([heading, dashes + ":" if column.is_numeric else ":" + dashes, *texts])
    body = "\n".join(f"| {' | '.join(row)} |" for row in zip(*columns, strict=True))
    title = table.title and f"**{escape_markdown(escape_control_characters(table.title.strip()))}**"
    return "\n\n".join(filter(None, [title, body, *map(escape_markdown, _split_note_lines(table))]))


def render_latex(table: DisplayTable) -> str:
    """Render `table` as a LaTeX `tabular` that needs no package."""
    blocks = [table.title and rf"\noindent\textbf{{{escape_latex(escape_control_characters(table.title))}}}"]
    if formatted_columns := _format_visible_columns(table):
        columns = [
            _pad_column(_escape_column(column, escape_latex, _format_latex_number))
            for column in formatted_columns
        ]
        heading, *rows = [" & ".join(row) + r" \\" for row in zip(*columns, strict=True)]
        alignment = "".join("r" if column.is_numeric else "l" for column in formatted_columns)
        lines = [rf"\begin{{tabular}}{{{alignment}}}", r"\hline", heading, r"\hline", *rows, r"\hline"]
        blocks.append("\n".join([*lines, r"\end{tabular}"]))
    return "\n\n".join(filter(None, [*blocks, *map(escape_latex, _split_note_lines(table))]))


def render_html(table: DisplayTable) -> str:
    """Render `table` as an HTML fragment."""
    # The classes stop a notebook's MathJax from typesetting a label with dollar signs.
    parts = ['<div class="mixlang-grid tex2jax_ignore mathjax_ignore">']
    if table.title:
        parts.append(
            f'<p class="title"><strong>{html.escape(escape_control_characters(table.title))}</strong></p>'
        )
    if formatted_columns := _format_visible_columns(table):
        heading = _render_html_row("th", formatted_columns, (column.heading for column in formatted_columns))
        rows = [
            _render_html_row("td", formatted_columns, row)
            for row in zip(*(column.texts for column in formatted_columns), strict=True)
        ]
        parts += ["<table>", f"<thead>{heading}</thead>", "<tbody>", *rows, "</tbody>", "</table>"]
    parts += [f'<p class="note">{html.escape(line)}</p>' for line in _split_note_lines(table)]
    return "\n".join([*parts, "</div>"])


def _render_html_row(tag: str, columns: list[FormattedColumn], texts: Iterable[str]) -> str:
    cells = (
        f'<{tag} style="text-align:{"right" if column.is_numeric else "left"}">{html.escape(text)}</{tag}>'
        for column, text in zip(columns, texts, strict=True)
    )
    return f"<tr>{''.join(cells)}</tr>"


def _format_visible_columns(table: DisplayTable) -> list[FormattedColumn]:
    return format_columns(table) if len(table.frame.columns) else []


def _split_note_lines(table: DisplayTable) -> list[str]:
    return [
        line.strip()
        for note in table.notes
        for line in escape_multiline_text(note).split("\n")
        if line.strip()
    ]


def _escape_column(
    column: FormattedColumn, escape_text: Callable[[str], str], escape_number: Callable[[str], str]
) -> FormattedColumn:
    texts = list(map(escape_number if column.is_numeric else escape_text, column.texts))
    return FormattedColumn(escape_text(column.heading), texts, column.is_numeric)


def _format_latex_number(text: str) -> str:
    text = re.sub(r"e([+-]\d+)", lambda match: rf"\times 10^{{{int(match[1])}}}", text)
    return text and "${}$".format(text.replace("Inf", r"\infty"))


def _align_decimal_points(column: FormattedColumn) -> FormattedColumn:
    """Pad the numbers of `column` on the right so that their decimal points align."""
    if not column.is_numeric:
        return column
    fraction_widths = [len(text) - text.index(".") if "." in text else 0 for text in column.texts]
    max_fraction_width = max(fraction_widths, default=0)
    texts = [
        text + " " * (max_fraction_width - fraction_width)
        for text, fraction_width in zip(column.texts, fraction_widths, strict=True)
    ]
    return FormattedColumn(column.heading, texts, is_numeric=True)


def _measure_width(text: str) -> int:
    if text.isascii():
        return len(text)
    from wcwidth import wcswidth

    return wcswidth(text)


def _pad_column(column: FormattedColumn, min_width: int = 0) -> list[str]:
    texts = [column.heading, *column.texts]
    width = max(min_width, *map(_measure_width, texts))
    if column.is_numeric:
        return [" " * (width - _measure_width(text)) + text for text in texts]
    return [text + " " * (width - _measure_width(text)) for text in texts]
