"""Splits a document into mathematics and plain mixlang lines. Prose is skipped."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from mixlang.common.errors import MixlangError, Source, Span
from mixlang.latex import commands
from mixlang.latex.tokens import make_unknown_command_error
from mixlang.syntax.parser import parse_valid_statements

DIRECTIVE_PREFIX = "% mixlang: "
_DIRECTIVE = re.compile(r"%[ \t]*+mixlang:[ \t]*+")
_MARKUP = re.compile(r"%[^\n]*+|\\(?:begin|end)[ \t]*+\{[^{}\n]{0,40}\}|\\(?:[A-Za-z]++|.)|\$\$?", re.DOTALL)
_CLOSING_DELIMITERS = {"$$": "$$", "$": "$", r"\[": r"\]", r"\(": r"\)"}
_QUOTED = re.compile(r'"[^"\n]*+"|`[^`\n]*+`|(?<!\\)#.*')
_RELATION = re.compile(r"[=∼<>≤≥]|\\(?:sim|le|leq|ge|geq|in|equiv|approx|propto)(?![A-Za-z])")
_NATIVE_RELATION = re.compile(r"[=∼<>]|\s~|~\s|~[A-Za-z][\w-]*+\s*+[(+]")
_KEYWORD_LINE = re.compile(r"(?:index|factor|data|matrix|missing|responses|where)\s")
_MARKDOWN_HEADING = re.compile(r">|(?:> )?(\*\*?)[^\W\d_][^*=~∼<>+_]*+\1(?:[\w ()]*+:)?")
_HEADING_REMARK = re.compile(r"\((?:sd|SD|n|N) ?= ?[0-9.,]++\)")
_EMPHASIZED_LINE = re.compile(r"(?:> )?(\*\*?)[^\W\d_][^*]*+\1:?")
_FIRST_DELIMITER = re.compile(r"(?<![\w\\])\$|\\[(\[]")
_DELIMITER = re.compile(r"\$\$?|\\[()\[\]]")
_HTML_TAG = re.compile(r"</?(?:div|p|center|br)>")
_MAX_WORDS_IN_KEYWORD_LINE = 4


@dataclass(frozen=True)
class Segment:
    """A part of a document. "bare" mathematics has no delimiters, and "inline" mathematics is in prose."""

    kind: Literal["plain", "display", "inline", "bare"]
    span: Span


def is_latex(text: str) -> bool:
    """Return whether `text` has LaTeX markup outside mixlang's quotes and comments."""
    return bool(re.search(r"\\|(?<!\w)\$|^[ \t]*+%(?!in%)", _QUOTED.sub("", text), re.MULTILINE))


def has_open_math(text: str) -> bool:
    """Return whether `text` ends inside a math delimiter or environment."""
    source, position = Source(text), 0
    while markup := _MARKUP.search(text, position):
        position = markup.end()
        if _is_opening(markup[0]):
            if (closing := _find_closing(source, markup, [])) is None:
                return True
            position = closing.end()
    return False


def split_document(source: Source) -> list[Segment]:
    """Return the segments of `source`, in order."""
    segments, position, text = list[Segment](), 0, source.text
    while position < len(text):
        position = _read_line(source, position, segments)
    return sorted(_merge_continuations(segments), key=lambda segment: segment.span.start)


def _find_line_end(text: str, position: int) -> int:
    return end if (end := text.find("\n", position)) >= 0 else len(text)


def _get_environment(markup: str) -> str:
    return markup.partition("{")[2].rstrip("}*")


def _is_opening(markup: str) -> bool:
    is_environment = (
        markup.startswith(r"\begin") and _get_environment(markup) in commands.DISPLAY_ENVIRONMENTS
    )
    return is_environment or markup in _CLOSING_DELIMITERS


def _add_directive(source: Source, comment: re.Match[str], segments: list[Segment]) -> None:
    if prefix := _DIRECTIVE.match(comment[0]):
        segments.append(Segment("plain", Span(source, comment.start() + prefix.end(), comment.end())))


def _find_closing(source: Source, opening: re.Match[str], segments: list[Segment]) -> re.Match[str] | None:
    """Return the delimiter that closes `opening`, and add the directives before it to `segments`."""
    depth, expected = 1, _CLOSING_DELIMITERS.get(opening[0])
    for markup in _MARKUP.finditer(source.text, opening.end()):
        _add_directive(source, markup, segments)
        if expected is None and markup[0].endswith("}") and markup[0][0] != "%" and "{" in markup[0]:
            depth += 1 if markup[0].startswith(r"\begin") else -1
        if markup[0] == expected or not depth:
            return markup
    return None


def _read_line(source: Source, start: int, segments: list[Segment]) -> int:
    """Add the segments of the line at `start`, with any mathematics that it opens. Return the next start."""
    text = source.text
    end = _find_line_end(text, start)
    line = Span(source, start, end)
    if not is_latex(line.text) and not re.search(r"\^\{|_\{[^}]{0,80}[\[,]", line.text):
        return _read_native_lines(line, segments)
    outside, maths, position = list[Span](), list[Segment](), start
    while True:
        markup = next(
            (
                each
                for each in _MARKUP.finditer(text, position, end)
                if each[0][0] == "%" or _is_opening(each[0])
            ),
            None,
        )
        outside.append(Span(source, position, markup.start() if markup else end))
        if markup is None or markup[0][0] == "%":
            if markup:
                _add_directive(source, markup, segments)
            break
        if (closing := _find_closing(source, markup, segments)) is None:
            span = Span(source, *markup.span())
            raise MixlangError(f"`{markup[0]}` is not closed.", span, "add the matching delimiter")
        is_delimiter = markup[0] in _CLOSING_DELIMITERS
        bounds = (markup.end(), closing.start()) if is_delimiter else (markup.start(), closing.end())
        maths.append(Segment("inline" if markup[0] in ("$", r"\(") else "display", Span(source, *bounds)))
        position = closing.end()
        end = end if position <= end else _find_line_end(text, position)
    if not maths and _is_bare_math(outside[0].text):
        segments.append(Segment("bare", Span(source, start, end)))
        return end + 1
    # In a later line of the mathematics, the `>` of a Markdown quotation would be a comparison.
    if text.startswith("> ", start) and end == line.end:
        outside[0] = Span(source, start + 1, outside[0].end)
    for prose in outside:
        _validate_prose(prose)
    has_prose = any(re.search(r"\w", prose.text) for prose in outside)
    for segment in maths:
        if segment.kind == "display" or _RELATION.search(segment.span.text):
            segments.append(segment if has_prose else Segment("display", segment.span))
    return end + 1


def _is_bare_math(line: str) -> bool:
    first = _MARKUP.search(line)
    if first is None or first[0][1:] in commands.TEXT_COMMANDS:
        return bool(line.strip()) and (
            first is None or bool(_RELATION.search(line)) or line.lstrip()[0] == "\\"
        )
    is_prose = first[0][1:] in commands.PROSE_COMMANDS - {"quad", "qquad", "dots", "ldots"}
    return not (
        is_prose or _get_environment(first[0]) in commands.PROSE_ENVIRONMENTS or first[0] in (r"\%", r"\&")
    )


def _validate_prose(prose: Span) -> None:
    """Raise if `prose` has an unknown command, or an equation that would be skipped with it."""
    for markup in _MARKUP.finditer(prose.source.text, prose.start, prose.end):
        is_known = markup[0][1:] in commands.PROSE_COMMANDS or not markup[0][1].isalpha()
        if not (is_known or _get_environment(markup[0]) in commands.PROSE_ENVIRONMENTS):
            raise make_unknown_command_error(Span(prose.source, *markup.span()))
    is_preamble = prose.text.lstrip().startswith((r"\usepackage", r"\documentclass"))
    if not is_preamble and _NATIVE_RELATION.search(_HTML_TAG.sub("", prose.text)):
        fix = "put it between `$` signs, or on a line of its own as plain mixlang"
        raise MixlangError("This equation is outside the mathematics.", prose, fix)


def _read_native_lines(line: Span, segments: list[Segment]) -> int:
    """Add `line`, which has no LaTeX command, unless it is prose. Return the start of the next line."""
    source, text = line.source, line.text.strip()
    _validate_comment(line)
    if not text or text.startswith(("#", "```")) or _is_markdown_heading(line):
        return line.end + 1
    is_statement = bool(_KEYWORD_LINE.match(text)) and (
        len(text.split()) <= _MAX_WORDS_IN_KEYWORD_LINE or bool(re.search(r'["(=<>]', text))
    )
    if _KEYWORD_LINE.match(text) or "~" in text:
        is_statement = is_statement or not parse_valid_statements(text)[1]
    previous = segments[-1] if segments and segments[-1].span.end + 1 == line.start else None
    if previous and previous.kind in ("plain", "bare") and text[0] in "+-−*/" and not _RELATION.search(text):
        segments[-1] = Segment(previous.kind, Span(source, previous.span.start, line.end))
    elif previous and previous.kind == "bare" and not (is_statement or "~" in text or text[-1] == ":"):
        segments.append(Segment("bare", line))
    elif is_statement or "~" in text or "∼" in text or _NATIVE_RELATION.search(text):
        if not (is_statement or _NATIVE_RELATION.search(text)):
            return line.end + 1  # a non-breaking space in prose
        line = _extend_incomplete_statement(line)
        is_math = not is_statement and "~" not in text and bool(parse_valid_statements(line.text)[1])
        segments.append(Segment("bare" if is_math else "plain", line))
    elif text[0] in "+-−*/" or not re.search(r"[^\W\d_]{2}", text):
        raise MixlangError("This line is neither a statement nor prose.", line, "join it to its equation")
    return line.end + 1


def _validate_comment(line: Span) -> None:
    """Raise if `line` is a heading or prose with an equation after its `#`, where a comment would start."""
    code, _, comment = line.text.partition("#")
    if _NATIVE_RELATION.search(code) or "~" in code or _KEYWORD_LINE.match(code.lstrip()):
        return
    opening = _FIRST_DELIMITER.search(comment)
    if opening and any(map(_RELATION.search, _DELIMITER.split(comment[opening.start() :])[1::2])):
        message = "Mathematics after `#` has two readings: a part of the model, and a comment."
        raise MixlangError(message, line, "put it on a line of its own, or start a comment with `%`")


def _is_markdown_heading(line: Span) -> bool:
    """Return whether `line` is a heading in bold or italics. Raise if it may state a part of the model."""
    text = _HEADING_REMARK.sub("", line.text.strip())
    if _MARKDOWN_HEADING.fullmatch(text):
        return True
    if _EMPHASIZED_LINE.fullmatch(text) and _NATIVE_RELATION.search(text.removeprefix(">")):
        message = "A relation in a heading has two readings: a part of the model, and a remark on it."
        raise MixlangError(message, line, "put it on a line of its own, or remove it")
    return False


def _extend_incomplete_statement(line: Span) -> Span:
    """Return `line` with the plain lines that follow it inside a bracket or after an operator."""
    text, end, last_line, depth = line.source.text, line.end, line.text, 0
    while end < len(text):
        code = _QUOTED.sub("x", last_line.partition("#")[0]).rstrip()
        depth += sum(map(code.count, "([")) - sum(map(code.count, ")]"))
        next_end = _find_line_end(text, end + 1)
        last_line = text[end + 1 : next_end]
        if (
            (depth <= 0 and not code.endswith(tuple("+-*/,=~")))
            or is_latex(last_line)
            or not last_line.strip()
        ):
            break
        end = next_end
    return Span(line.source, line.start, end)


def _merge_continuations(segments: list[Segment]) -> Iterator[Segment]:
    """Yield `segments`, with consecutive lines of bare mathematics joined."""
    current: Segment | None = None
    for segment in segments:
        if current and current.kind == segment.kind == "bare" and current.span.end + 1 == segment.span.start:
            current = Segment("bare", Span(segment.span.source, current.span.start, segment.span.end))
            continue
        if current:
            yield current
        current = segment
    if current:
        yield current
