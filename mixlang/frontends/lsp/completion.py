"""Completion of columns, levels, distributions, functions and the model's own names."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from mixlang.data.table import CategoricalColumn
from mixlang.frontends.builtin_names import iter_distribution_names
from mixlang.frontends.lsp.analysis import Analysis
from mixlang.frontends.lsp.hover import describe_column
from mixlang.frontends.lsp.symbols import iter_occurrences
from mixlang.functions.registry import FUNCTION_ARITY
from mixlang.syntax.identifiers import LINE_BREAKS, quote_identifier, quote_string
from mixlang.syntax.printer import format_expression

MAX_LEVEL_CANDIDATES = 500

_NAME = r"`(?:[^`]|``)+`|[^\W\d][\w.]*"
_COMPLETE_LITERAL = re.compile(r"""`[^`]*`|"[^"]*"|'[^']*'""")
_PARTIAL_NAME = re.compile(r"(?:`[^`]*|(?<![\w.])[^\W\d][\w.]*)?$")


class Candidate(NamedTuple):
    """A completion. `kind` is "column", "level", "distribution", "function" or "variable"."""

    text: str
    kind: str
    detail: str = ""


def find_completions(analysis: Analysis, offset: int) -> tuple[int, int, list[Candidate]]:
    """Return the start and end of the text to replace at `offset`, and its candidates, best first."""
    line_start = analysis.text.rfind("\n", 0, offset) + 1
    prefix = analysis.text[line_start:offset]
    masked_prefix = _COMPLETE_LITERAL.sub(lambda match: " " * len(match[0]), prefix)
    if delimiter := re.search(r"""[#"']""", masked_prefix.partition("`")[0]):
        if delimiter[0] == "#":
            return offset, offset, []
        # An editor may already have inserted the closing quote.
        rest = re.match(rf"[^\s,()\[\]{delimiter[0]}]*{delimiter[0]}", analysis.text[offset : offset + 200])
        levels = _iter_levels(analysis, prefix[: delimiter.start()], prefix[delimiter.end() :])
        return line_start + delimiter.start(), offset + (rest.end() if rest else 0), list(levels)
    partial_name = _PARTIAL_NAME.search(masked_prefix[-200:])
    start = offset - (len(partial_name[0]) if partial_name else 0)
    return start, offset, list(_iter_names(analysis, masked_prefix[: start - line_start], offset))


def _iter_levels(analysis: Analysis, prefix: str, partial_label: str) -> Iterator[Candidate]:
    """Yield the levels that contain `partial_label`, of the last factor that `prefix` names."""
    columns = analysis.table.columns if analysis.table else {}
    names = (word.strip("`").replace("``", "`") for word in re.findall(_NAME, re.sub('"[^"]*"', "", prefix)))
    factors = [(name, each) for name in names if isinstance(each := columns.get(name), CategoricalColumn)]
    for name, column in factors[-1:]:
        levels = [level for level in column.levels if partial_label.casefold() in level.casefold()]
        for level in levels[:MAX_LEVEL_CANDIDATES]:
            if not set(level) & set(LINE_BREAKS):
                yield Candidate(quote_string(level), "level", f"level of {name}")


def _iter_names(analysis: Analysis, prefix: str, offset: int) -> Iterator[Candidate]:
    distributions = [Candidate(name, "distribution", detail) for name, detail in iter_distribution_names()]
    if re.search(r"[~∼]\s*$", prefix):
        yield from distributions
        return
    columns = analysis.table.columns if analysis.table else {}
    for name, column in columns.items():
        if name and not set(name) & set(LINE_BREAKS):
            yield Candidate(quote_identifier(name), "column", describe_column(column))
    variables = (
        each.span.text if each.subscript else format_expression(each.name)
        for each in iter_occurrences(analysis)
        if each.key[0] == "variable" and each.name.id not in columns and each.span.end != offset
    )
    yield from (Candidate(name, "variable") for name in dict.fromkeys(variables))
    yield from (Candidate(name, "function") for name in FUNCTION_ARITY)
    yield from distributions if re.search("[~∼]", prefix) else ()
