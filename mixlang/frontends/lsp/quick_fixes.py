"""Turns the fix of a diagnostic into edits, and keeps those that the checker confirms."""

import re
from collections.abc import Iterator
from contextlib import suppress

from mixlang.common.errors import Diagnostic, MixlangError, Span
from mixlang.common.messages import find_closest_name
from mixlang.compiler.resolve.incomplete_program import get_statement_keys
from mixlang.formulas.missing_priors import write_default_priors
from mixlang.frontends.lsp.analysis import Analysis, TextEdit
from mixlang.syntax.identifiers import quote_identifier, quote_string

_SUGGESTED_NAME = re.compile(r"did you mean (?:the column )?`(.+)`\?|^`(.+)` has a prior but is not used")
_SUGGESTED_LEVEL = re.compile(r'did you mean "(.*)"\?')
_SUGGESTED_CODE = re.compile(
    r"(?:^|for the column(?: itself)? )write(?: it in quotes:)? ([^;]+?)(?:, or |;|$)"
)
_SUGGESTED_LINE = re.compile(r"add the line `([^`]+)`")
_MISSING_PRIOR = re.compile(r"ha(?:s|ve) no prior")
_SUBSCRIPT = re.compile(r"_[ijklmt]{1,4}$")
_WORD = re.compile(r"\w+")
_TOKEN = re.compile(r"""`[^`]+`|"[^"]*"|'[^']*'|[^\W\d][\w.]*""")


def find_quick_fixes(analysis: Analysis, diagnostic: Diagnostic) -> Iterator[tuple[str, TextEdit]]:
    """Yield the title and edit of each fix that removes `diagnostic` and is not itself an error."""
    for title, edit in _iter_proposed_fixes(analysis, diagnostic):
        edited = analysis.apply_edits([edit])
        warnings = edited.checked_model.warnings if edited.checked_model else ()
        edit_end = edit.start + len(edit.text)
        if (edited.model or not analysis.model) and not any(
            each.message == diagnostic.message
            or (each.span and each.span.start < edit_end and edit.start < each.span.end)
            for each in (*edited.errors, *warnings)
        ):
            yield title, edit


def _iter_proposed_fixes(analysis: Analysis, diagnostic: Diagnostic) -> Iterator[tuple[str, TextEdit]]:
    fix, span, text = diagnostic.fix or "", diagnostic.span, analysis.text
    if match := _SUGGESTED_LINE.search(fix):
        yield f"Add the line {match[1]}", _append_lines(text, [match[1]])
    if analysis.model and analysis.table is not None and _MISSING_PRIOR.search(diagnostic.message):
        with suppress(MixlangError):  # a parameter may have no default
            priors = write_default_priors(analysis.model.program, analysis.table)
            yield "Add the default priors of a formula", _append_lines(text, priors)
    if span is None:
        return
    if match := _SUGGESTED_NAME.search(fix):
        name = match[1] or match[2]
        yield from _replace_closest_token(span, name, ":".join(map(quote_identifier, name.split(":"))))
    elif match := _SUGGESTED_LEVEL.search(fix):
        yield from _replace_closest_token(span, match[1], quote_string(match[1]))
    elif match := _SUGGESTED_CODE.search(fix):
        for code in match[1].split(" or "):
            # A suggestion that drops part of the text is an example, as `max(x)` is for `max(x[i], 0)`.
            if set(_WORD.findall(span.text)) - {"i"} <= set(_WORD.findall(code)):
                yield f"Write {code}", TextEdit(span.start, span.end, code.removesuffix(" ~ ..."))
    elif fix == "remove it" or fix.endswith("or remove its prior"):
        yield from (("Remove the statement", edit) for edit in _remove_statement(analysis, span))


def _append_lines(text: str, lines: list[str]) -> TextEdit:
    return TextEdit(len(text), len(text), "\n" * (not text.endswith("\n")) + "\n".join(lines) + "\n")


def _remove_statement(analysis: Analysis, span: Span) -> Iterator[TextEdit]:
    """Yield the edit that removes the statement around `span`, unless it declares other names too."""
    for statement in analysis.statements:
        extent = statement.span
        if extent and extent.start <= span.start < extent.end and len(get_statement_keys(statement)) == 1:
            yield TextEdit(extent.start, extent.end + analysis.text.startswith("\n", extent.end), "")


def _replace_closest_token(span: Span, value: str, code: str) -> Iterator[tuple[str, TextEdit]]:
    """Yield the edit that writes `code` for the token in `span` that most resembles `value`."""
    tokens = {match[0].strip("`\"'"): match for match in reversed(list(_TOKEN.finditer(span.text)))}
    closest = next(iter(tokens)) if len(tokens) == 1 else find_closest_name(value, tokens)
    start, end = tokens[closest].span() if closest is not None and ":" not in code else (0, len(span.text))
    # The fix for `SSE_ij` names the column without its subscript.
    if (subscript := _SUBSCRIPT.search(span.text, start, end)) and not value.endswith(subscript[0]):
        code += subscript[0]
    yield f"Change to {code}", TextEdit(span.start + start, span.start + end, code)
