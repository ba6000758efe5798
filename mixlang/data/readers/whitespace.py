"""Tables separated by spaces: those of R's `write.table`, and data frames printed by R or pandas."""

import re
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from mixlang.common.errors import MixlangError
from mixlang.data.detection.numbers import is_number

type Rows = list[list[str]]

_SAMPLE_LINES = 100
_QUOTED = r'"(?:\\"|""|[^"])*"(?= |$)'  # write.table escapes a quote with a backslash
_TIMESTAMP = r"\d{4}-\d\d-\d\d \d\d:\d\d\S*"  # write.table does not quote one
_TOKEN = re.compile(rf"{_QUOTED}|[^ ]+")
_TOKEN_OR_TIMESTAMP = re.compile(rf"{_QUOTED}|{_TIMESTAMP}|[^ ]+")
# The start of write.table's output: several quoted names, or one above a quoted row name and a value.
_QUOTED_START = re.compile(r'"[^"]*"(( "[^"]*")+ *(\n|$)|\n"[^"]*" \S)')
# A console prompt, a comment, the column types of a tibble or data.table, or the size that pandas prints.
_DECORATION = re.compile(r"> .*|>|#( .*)?|[ *]*(<(?!NA>)[\w<>+, ]+> *)+|\[\d+ rows x \d+ columns\]|Key: <.*>")
_TRUNCATION = re.compile(
    r" *(\[ reached .*|#.* \d[\d,]* more (row|variable).*|--- *"
    r"|(.* )?\.\.\.( .*)?|\.\.( +\.\.\.?)+ *|.*\S…( .*)?)"
)


def is_space_separated(lines: Sequence[str], separators: str) -> bool:
    """Test whether spaces clearly separate the cells of `lines`, and none of the other `separators`."""
    content = _sample_content(lines)
    if _QUOTED_START.match("\n".join(content[:2])):
        return True
    if len(content) < 2 or set(separators) & set(content[0]):
        return False
    if any(sum(sep in line for line in content) > len(content) / 2 for sep in separators if sep != ","):
        return False
    if sum("," in line for line in content[1:]) > len(content) / 2 and not content[0].startswith(" "):
        return False
    header, *rows = map(_TOKEN.findall, content)
    if len(header) < 2 or all(is_number(line.strip()) for line in content[1:]):
        return False
    # In a single column, labels may hold spaces too, but they are rarely as regular as a table.
    widths = [{len(row) for row in rows}, {line.count(" ") + 1 for line in content[1:]}]
    is_regular = {len(header)} in widths or {len(header) + 1} in widths
    has_numbers = all(any(map(is_number, row)) for row in rows[:2])
    return has_numbers and (is_regular or "  " in content[0] or content[0].startswith(" "))


def normalize_spacing(lines: Sequence[str], origin: str) -> list[str]:
    """Rewrite `lines` with one space between cells, and quotes around cells that hold spaces.

    Each line keeps its number. `origin` names the file in an error.
    """
    if _is_single_spaced(lines):
        return list(lines)
    lines = _strip_line_ends(lines)
    content_indices = [index for index, line in enumerate(lines) if _is_content(line)]
    content = [lines[index] for index in content_indices]
    if not content[0].startswith('"'):
        _reject_truncated_output(lines, origin)
    rows = _split_wrapped(content) or _split_tokens(content)
    rewritten = dict(zip(content_indices, map(" ".join, rows), strict=False))
    return [rewritten.get(index, "") + "\n" for index in range(len(lines))]


def _strip_line_ends(lines: Sequence[str]) -> list[str]:
    return [line.rstrip("\r\n") for line in lines]


def _sample_content(lines: Sequence[str]) -> list[str]:
    return list(filter(_is_content, _strip_line_ends(lines[:_SAMPLE_LINES])))


def _is_content(line: str) -> bool:
    return bool(line.strip()) and not _DECORATION.fullmatch(line)


def _is_single_spaced(lines: Sequence[str]) -> bool:
    """Test whether `lines` need no rewriting. Two adjacent spaces then enclose an empty cell."""
    if not (sample := _sample_content(lines)):
        return True
    text = "".join(lines)
    if "  " in sample[0] or sample[0].startswith(" ") or '\\"' in text:
        return False
    if ":" in text and re.search(_TIMESTAMP, text):
        return False
    widths = {re.sub(_QUOTED, "x", line).count(" ") for line in sample[1:]}
    return len(widths) == 1 or not ("  " in text or "\n " in text)


def _reject_truncated_output(lines: Sequence[str], origin: str) -> None:
    for line in lines:
        if _TRUNCATION.fullmatch(line):
            raise MixlangError(
                f"{origin} is a printed table with rows, columns or text omitted: {line.strip()[:80]!r}.",
                fix="export the whole table, as with write.csv(data, path) or data.to_csv(path)",
            )


def _split_tokens(lines: Sequence[str]) -> Rows:
    header, *rows = map(_TOKEN.findall, lines)
    has_row_numbers = all(row[0].rstrip(":") == str(number) for number, row in enumerate(rows, 1))
    width = len(header) + (has_row_numbers or lines[0].startswith(" "))
    if lines[0].startswith('"') or any(len(row) > width for row in rows):
        rows = list(map(_TOKEN_OR_TIMESTAMP.findall, lines[1:]))
    return [list(map(_quote_cell, row)) for row in (header, *rows)]


def _quote_cell(cell: str) -> str:
    if re.fullmatch(_QUOTED, cell):
        return '"' + cell[1:-1].replace(r"\"", '""') + '"'
    return '"' + cell.replace('"', '""') + '"' if not cell or " " in cell or '"' in cell else cell


def _split_wrapped(lines: Sequence[str]) -> Rows | None:
    """Split aligned `lines`, joining the blocks of columns into which R wraps a wide data frame."""
    starts = [index for index, line in enumerate(lines) if line.startswith(" ")]
    if len(starts) < 2 or starts[0] or starts[1] == 1:
        return _split_aligned(lines)
    blocks = [_split_aligned(lines[start:end]) for start, end in pairwise([*starts, len(lines)])]
    valid_blocks = [block for block in blocks if block and block[0][0] == '""']
    if len(valid_blocks) < len(blocks) or len({tuple(row[0] for row in block) for block in valid_blocks}) > 1:
        return _split_aligned(lines)
    return [
        [parts[0][0], *(cell for part in parts for cell in part[1:])]
        for parts in zip(*valid_blocks, strict=True)
    ]


def _split_aligned(lines: Sequence[str]) -> Rows | None:
    """Split `lines` whose columns are right-aligned under their names, or return None if they are not."""
    header, *rows = lines
    if not rows or header.startswith('"') or any(len(row) != len(header) for row in rows):
        return None
    is_blank = np.array([line + " " for line in lines]).view("U1").reshape(len(lines), -1) == " "
    is_gap = is_blank.all(axis=0)
    names = list(re.finditer(r"[^ ]+", header))
    ends = [name.end() for name in names if is_gap[name.end()] and not is_blank[1:, name.end() - 1].all()]
    if not ends or ends[-1] != len(header):
        return None
    if not is_blank[:, 0].all():
        gaps = np.flatnonzero(is_gap[: names[0].start()]).tolist()
        ends = [gap for gap in gaps if _ends_row_names(rows, gap)][:1] + ends
    spans = list(pairwise([0, *ends]))
    cells = [[line[start:end] for start, end in spans] for line in lines]
    if any(
        cell.strip() and (cell.endswith(" ") or "  " in cell.strip()) for row in cells for cell in row[1:]
    ):
        return None
    return [[_quote_cell(cell.strip()) for cell in row] for row in cells]


def _ends_row_names(rows: Sequence[str], offset: int) -> bool:
    """Test whether the text of `rows` before `offset` is row names: distinct, and left-aligned or `1:`."""
    names = [row[:offset] for row in rows]
    is_aligned = all(not name.startswith(" ") or name.endswith(":") for name in names)
    return is_aligned and len(set(names)) == len(names)
