"""Joins physical lines into statements, and drops headings."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby

from lark import Token

from mixlang.syntax.postlexer import (
    CLOSING_BRACKETS,
    OPENING_BRACKETS,
    OPERAND_ENDS,
    OPERATORS,
    RELATIONS,
    STATEMENT_KEYWORDS,
    is_equation,
    is_range_start,
    iter_top_level_tokens,
)


@dataclass
class _StatementBuffer:
    """The tokens of the statement being read, and the bracket depth at their end."""

    tokens: list[Token] = field(default_factory=list)
    depth: int = 0
    has_relation: bool = False

    def add_line(self, line: Sequence[Token]) -> None:
        """Append the tokens of `line`."""
        self.has_relation |= any(token.type in RELATIONS for token in iter_top_level_tokens(line, self.depth))
        self.depth += sum(
            (token.type in OPENING_BRACKETS) - (token.type in CLOSING_BRACKETS) for token in line
        )
        self.tokens += line

    def is_continued_by(self, line: Sequence[Token]) -> bool:
        """Return whether `line` belongs to this statement."""
        if not self.tokens or "HEADING" in (self.tokens[0].type, line[0].type):
            return False
        if self.depth > 0:
            # A `~` is invalid inside brackets, so it ends a statement with an unclosed bracket.
            top_level_tilde_count = sum(
                token.type == "_TILDE" for token in iter_top_level_tokens(line, self.depth)
            )
            return top_level_tilde_count == sum(token.type == "_TILDE" for token in line)
        if self.has_relation and is_range_start(line):
            return True
        if ends_with_operator(self.tokens):
            has_statement_form = self.has_relation or (
                self.tokens[0] == "where" and self.tokens[-1].type != "_COMMA"
            )
            return not (has_statement_form and is_equation(line))
        return (line[0].type in OPERATORS or line[0] in ("and", "or")) and not is_equation(line)


def split_statements(tokens: Iterable[Token]) -> Iterator[list[Token]]:
    """Split `tokens` into statements. A heading is yielded only if it could be a statement."""
    current = _StatementBuffer()
    for is_newline, group in groupby(tokens, lambda token: token.type == "NEWLINE"):
        if is_newline:
            continue
        line = list(group)
        if not current.is_continued_by(line):
            yield from _skip_heading(current.tokens)
            current = _StatementBuffer()
        current.add_line(line)
    yield from _skip_heading(current.tokens)


def _skip_heading(tokens: list[Token]) -> Iterator[list[Token]]:
    if tokens:
        first, *rest = tokens[0].removesuffix(":").split() or [""]
        if tokens[0].type != "HEADING" or (first in STATEMENT_KEYWORDS and first != "matrix" and rest):
            yield tokens


def ends_with_operator(tokens: Sequence[Token]) -> bool:
    """Return whether `tokens` end in an operator or comma, which requires an operand."""
    last = tokens[-1]
    if last in ("and", "or") and len(tokens) > 1:
        return tokens[-2].type in OPERAND_ENDS and tokens[-2] not in ("and", "or", "factor")
    return last.type in OPERATORS | RELATIONS | {"_COMMA"}


def find_unclosed_brackets(tokens: Sequence[Token]) -> list[Token]:
    """Return the brackets that are open at the end of `tokens`, outermost first."""
    stack = []
    for token in tokens:
        if token.type in OPENING_BRACKETS:
            stack.append(token)
        elif stack and token.type in CLOSING_BRACKETS:
            stack.pop()
    return stack
