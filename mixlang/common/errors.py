"""Source spans, diagnostics and their rendering."""

import unicodedata
import warnings
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

EXCERPT_WIDTH = 110


@dataclass(frozen=True)
class Source:
    """A program's text and the name that messages use for it.

    If the text is a translation, `origins` maps the text of each line to its position in the original.
    """

    text: str
    name: str = "model"
    origins: dict[str, LineOrigin] = field(default_factory=dict, compare=False, repr=False)


@dataclass(frozen=True)
class Span:
    """The characters `start:end` of a source."""

    source: Source
    start: int
    end: int

    @property
    def text(self) -> str:
        """Return the source text that the span covers."""
        return self.source.text[self.start : self.end]

    @property
    def line(self) -> int:
        """Return the 1-based line number of the start."""
        return self.source.text.count("\n", 0, self.start) + 1

    @property
    def column(self) -> int:
        """Return the 1-based column number of the start."""
        return self.start - self.source.text.rfind("\n", 0, self.start)

    @property
    def line_text(self) -> str:
        """Return the full line that contains the start."""
        return self.source.text.split("\n")[self.line - 1]

    @property
    def origin(self) -> Span | None:
        """Return the span in the original from which this one was translated, or None."""
        origin = self.source.origins.get(self.line_text) if self.source.origins else None
        return origin.parts.get(self.text, origin.statement) if origin else None


@dataclass(frozen=True)
class LineOrigin:
    """The position of a translated `statement` in the original, and of its `parts` by their translation."""

    statement: Span
    parts: Mapping[str, Span]


@dataclass(frozen=True)
class Diagnostic:
    """An error or warning, with an optional source span and suggested fix."""

    message: str
    span: Span | None = None
    fix: str | None = None

    def __str__(self) -> str:
        lines = [self.message]
        if self.span:
            span = self.span.origin or self.span
            gutter = f"{span.line:>4} | "
            before, highlighted, after = _extract_excerpt(span)
            lines = [
                f"{span.source.name}, line {span.line}: {self.message}",
                gutter + before + highlighted + after,
                " " * (len(gutter) + _measure_width(before)) + "^" * max(1, _measure_width(highlighted)),
            ]
            if span.line_text.strip() != self.span.line_text.strip():
                lines.append("  read as: " + "".join(_extract_excerpt(self.span)))
        if self.fix:
            lines.append(f"  fix: {self.fix}")
        return _escape_unprintable("\n".join(lines))


def _extract_excerpt(span: Span) -> tuple[str, str, str]:
    """Split the first line of `span` into the text before, in and after it, truncated to `EXCERPT_WIDTH`."""
    line, start = span.line_text, span.column - 1
    end = min(len(line), start + min(span.end - span.start, EXCERPT_WIDTH))
    context_width = EXCERPT_WIDTH - (end - start)
    window_start = max(0, min(start - context_width // 2, len(line) - EXCERPT_WIDTH))
    window_end = window_start + EXCERPT_WIDTH
    before = "..." * (window_start > 0) + line[window_start:start]
    after = line[end:window_end] + "..." * (window_end < len(line))
    return _escape_unprintable(before), _escape_unprintable(line[start:end]), _escape_unprintable(after)


def _escape_unprintable(text: str) -> str:
    """Escape control and invisible characters in `text`, since models and data are untrusted."""

    def escape_character(character: str) -> str:
        if character == "\n" or character.isprintable():
            return character
        is_space = character == "\t" or unicodedata.category(character) == "Zs"
        return " " if is_space else character.encode("unicode_escape").decode()

    return "".join(map(escape_character, text))


def _measure_width(text: str) -> int:
    """Return the width of `text` in terminal cells."""
    return sum(1 + (unicodedata.east_asian_width(c) in "WF") for c in text if not unicodedata.combining(c))


class MixlangError(Exception):
    """An error in a model, its data or a call, built from one `message` or several diagnostics."""

    def __init__(
        self, message: str | Iterable[Diagnostic], span: Span | None = None, fix: str | None = None
    ) -> None:
        self.diagnostics = (Diagnostic(message, span, fix),) if isinstance(message, str) else tuple(message)
        super().__init__(self.diagnostics)

    def __str__(self) -> str:
        return "\n\n".join(map(str, self.diagnostics))


class MixlangWarning(UserWarning):
    """A condition that is valid but may make the results misleading."""


def issue_warnings(diagnostics: Iterable[Diagnostic]) -> None:
    """Issue each of `diagnostics` as a warning attributed to the first caller outside the package."""
    for diagnostic in diagnostics:
        warnings.warn(str(diagnostic), MixlangWarning, skip_file_prefixes=(str(Path(__file__).parents[1]),))
