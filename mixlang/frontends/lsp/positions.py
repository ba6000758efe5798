"""Conversion between protocol positions and offsets in the text that the parser reads."""

import re
from bisect import bisect_right
from itertools import accumulate

from lsprotocol import types
from pygls.workspace import PositionCodec

# The protocol has only these line breaks, whereas pygls splits at form feeds and Unicode separators too.
_LINE_BREAK = re.compile(r"\r\n?|\n")


class LineIndex:
    """The `text` of a client's document with `\\n` line breaks, and its positions in the client's units."""

    def __init__(self, client_text: str, codec: PositionCodec) -> None:
        # The parser would remove a byte-order mark and shift the offsets; it ignores a word joiner.
        self._lines = _LINE_BREAK.split(client_text.replace("\ufeff", "\u2060"))
        self._starts = [0, *accumulate(len(line) + 1 for line in self._lines[:-1])]
        self._codec = codec
        self._line_break = match[0] if (match := _LINE_BREAK.search(client_text)) else "\n"
        self.text = "\n".join(self._lines)

    def get_offset(self, position: types.Position) -> int:
        """Return the offset of `position`, limited to the end of its line or of the text."""
        if position.line >= len(self._lines):
            return len(self.text)
        unit_counts = list(accumulate(map(self._codec.client_num_units, self._lines[position.line])))
        return self._starts[position.line] + bisect_right(unit_counts, position.character)

    def get_range(self, start: int, end: int) -> types.Range:
        """Return the protocol range of the offsets `start:end`."""
        return types.Range(self._get_position(start), self._get_position(end))

    def create_edit(self, start: int, end: int, text: str) -> types.TextEdit:
        """Return the edit that replaces the offsets `start:end` by `text`, with the client's line breaks."""
        return types.TextEdit(self.get_range(start, end), text.replace("\n", self._line_break))

    def _get_position(self, offset: int) -> types.Position:
        line = bisect_right(self._starts, offset) - 1
        prefix = self._lines[line][: offset - self._starts[line]]
        return types.Position(line, self._codec.client_num_units(prefix))
