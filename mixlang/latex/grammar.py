"""The Lark grammar of LaTeX mathematics, and the token type that the reader's stages share."""

from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

import lark
from lark.lark import PostLex
from lark.lexer import BasicLexer

from mixlang.common.errors import MixlangError, Span

# Later stages recurse over the tree, with several stack frames per level.
MAX_NESTING_DEPTH = 40
_MAX_TREE_DEPTH = 3 * MAX_NESTING_DEPTH

OPENING_TYPES = frozenset({"LPAR", "LSQB", "LSET", "LBRACE", "LFUNCTION", "BEGIN"})
CLOSING_TYPES = frozenset({"RPAR", "RSQB", "RSET", "RBRACE", "RFUNCTION", "END"})
OPERATOR_TYPES = frozenset({"PLUS", "MINUS", "TIMES", "DIVIDE"})
RELATION_TYPES = frozenset({"SIM", "EQUALS"})


class Token(NamedTuple):
    """A token of the grammar. `font` is "operator" or "verbatim" for two kinds of `TEXT`.

    It is "index" for a `NUMBER` that is a value of a summation index.
    """

    type: str
    value: str
    span: Span
    font: str = ""


def join_spans(first: Span, last: Span) -> Span:
    """Return the span from the start of `first` to the end of `last`."""
    return Span(first.source, first.start, max(first.end, last.end))


def make_nesting_error(span: Span) -> MixlangError:
    """Return the error for mathematics that nests too deeply at `span`."""
    fix = "each bracket, brace and font is a level: write it with fewer"
    return MixlangError(f"This nests deeper than the limit of {MAX_NESTING_DEPTH} levels.", span, fix)


def iter_depths(tokens: Sequence[Token]) -> Iterator[tuple[Token, int]]:
    """Yield each of `tokens` with the number of brackets around it."""
    depth = 0
    for token in tokens:
        depth = max(0, depth - (token.type in CLOSING_TYPES))
        yield token, depth
        depth += token.type in OPENING_TYPES
        if depth > MAX_NESTING_DEPTH:
            raise make_nesting_error(token.span)


def make_chain_error(span: Span) -> MixlangError:
    """Return the error for the second right side at `span`."""
    return MixlangError("A chain of equalities is not read.", span, "keep one right side")


class _LexemePostLexer(PostLex):
    """Lark drops the terminals that no rule uses, unless a post-lexer asks for them."""

    always_accept = ("COMMAND", "LETTERS", "DIGITS", "DOTS", "SPACE", "NEWLINE", "COMMENT", "CHARACTER")

    def process(self, stream: Iterator[lark.Token]) -> Iterator[lark.Token]:
        """Return `stream` unchanged."""
        return stream


@cache
def _load_parser() -> lark.Lark:
    package_directory = Path(__file__).parent
    checkout_path = package_directory.parents[1] / "grammar" / "latex.lark"
    path = checkout_path if checkout_path.is_file() else package_directory / "latex.lark"
    grammar = path.read_text(encoding="utf-8")
    parser = lark.Lark(grammar, parser="lalr", lexer="basic", start="statement", postlex=_LexemePostLexer())
    parser.lexer = BasicLexer(parser.lexer_conf)  # otherwise `Lark.lex` builds a lexer on every call
    return parser


def iter_lexemes(span: Span) -> Iterator[Token]:
    """Yield the unclassified lexemes of `span`."""
    for lexeme in _load_parser().lex(span.text):
        start = span.start + (lexeme.start_pos or 0)
        yield Token(lexeme.type, str(lexeme), Span(span.source, start, start + len(lexeme)))


def parse_statement(tokens: Sequence[Token]) -> lark.Tree[lark.Token]:
    """Parse `tokens` as one statement. The value of each leaf is its `Token`."""
    parser = _load_parser().parse_interactive(start="statement")
    for token in tokens:
        leaf = lark.Token(token.type, token.value)
        leaf.value = token  # the constructor would call `str` on it, which formats the whole source
        try:
            parser.feed_token(leaf)
        except lark.UnexpectedToken:
            raise _describe_unexpected_token(token) from None
    try:
        tree: lark.Tree[lark.Token] = parser.feed_token(lark.Token("$END", ""))
    except lark.UnexpectedToken:
        span = join_spans(tokens[0].span, tokens[-1].span)
        fix = r"write `left = right` or `left \sim distribution`, and close each bracket"
        raise MixlangError("This is not a complete statement.", span, fix) from None
    level = [tree]
    for _ in range(_MAX_TREE_DEPTH):
        if not (
            level := [child for node in level for child in node.children if isinstance(child, lark.Tree)]
        ):
            return tree
    raise make_nesting_error(tokens[0].span)


_FIXES = {
    "ELLIPSIS": r"write out every term; only a range such as `j = 1, \dots, J` may have dots",
    "COMPARE": r"to bound a parameter, truncate its prior: `\mathcal{N}(0, 1)\ \text{T}[0, \infty]`",
    "GIVEN": "remove the condition if it only lists parameters",
    "EQUALS": "write one `=` in each statement",
    "SIM": r"separate statements with `\\`, a comma or `\quad`",
    "RBRACE": "check for an empty group, a missing operand or an unclosed bracket",
}


def _describe_unexpected_token(token: Token) -> MixlangError:
    fix = _FIXES.get(token.type, "check the operands and brackets before it")
    return MixlangError(f"`{token.span.text[:40]}` is not expected here.", token.span, fix)
