"""The syntax tree of an R expression, and its parser."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any, cast

from lark import Lark, Token, Tree, UnexpectedToken
from lark.lark import PostLex
from lark.lexer import BasicLexer

from mixlang.common.errors import MixlangError, Source, Span
from mixlang.syntax.parser import MAX_NESTING_DEPTH

_ESCAPE = re.compile(r"\\(?:[uU]\{([0-9a-fA-F]{1,5})\}|u([0-9a-fA-F]{4})|(.))", re.DOTALL)
_ESCAPED_CHARACTERS = {"n": "\n", "t": "\t", "r": "\r"} | {character: character for character in "\\\"'` \n"}


@dataclass(frozen=True)
class RNode:
    """The base of all nodes. `span` takes no part in equality."""

    span: Span | None = field(default=None, compare=False, repr=False, kw_only=True)


@dataclass(frozen=True)
class RNumber(RNode):
    """A number."""

    value: float


@dataclass(frozen=True)
class RString(RNode):
    """A string, with its escapes decoded."""

    value: str


@dataclass(frozen=True)
class RName(RNode):
    """A symbol, without its backticks and package."""

    id: str


@dataclass(frozen=True)
class RCall(RNode):
    """A call. As in R, an operator, `(` and `[` are functions. An omitted argument is `RName("")`."""

    function: str
    args: tuple[RNode, ...] = ()
    keywords: tuple[tuple[str, RNode], ...] = ()


@dataclass(frozen=True)
class RSum(RNode):
    """Two or more terms, kept flat so that long formulas do not nest. The first sign is "+"."""

    terms: tuple[RNode, ...]
    signs: tuple[str, ...]


def get_children(node: RNode) -> tuple[RNode, ...]:
    """Return the arguments or terms of `node`."""
    if isinstance(node, RCall):
        return (*node.args, *(value for _, value in node.keywords))
    return node.terms if isinstance(node, RSum) else ()


def iter_nodes(node: RNode) -> Iterator[RNode]:
    """Yield `node` and all its descendants."""
    pending = [node]
    while pending:
        yield (current := pending.pop())
        pending += get_children(current)


def substitute_names(node: RNode, replacements: Mapping[str, RNode]) -> RNode:
    """Return `node` with the names in `replacements` replaced, in parentheses unless they are atoms."""
    match node:
        case RName(name) if name in replacements:
            value = replacements[name]
            is_operation = isinstance(value, RSum) or (
                isinstance(value, RCall) and not (value.function[0].isalpha() or value.function in "($")
            )
            return RCall("(", (value,), span=value.span) if is_operation else value
        case RSum(terms):
            return replace(node, terms=tuple(substitute_names(term, replacements) for term in terms))
        case RCall(function, args, keywords) if function != "$":
            return replace(
                node,
                args=tuple(substitute_names(arg, replacements) for arg in args),
                keywords=tuple((key, substitute_names(value, replacements)) for key, value in keywords),
            )
    return node


def tokenize_source(source: Source) -> list[Token]:
    """Return the tokens of `source`, without comments."""
    return list(_load_parser().lex(source.text))


def get_span(source: Source, first: Token, last: Token) -> Span:
    """Return the span of `source` from the token `first` to the token `last`."""
    return Span(source, first.start_pos or 0, last.end_pos or 0)


def parse_tokens(source: Source, tokens: Sequence[Token], span: Span | None = None) -> RNode:
    """Parse the `tokens` of one expression in `source`. `span`, if given, replaces the span of every node."""
    tokens = [token for token in tokens if token.type != "NEWLINE"]
    if not tokens:
        raise MixlangError("An R expression is missing here.", span)
    parser = _load_parser().parse_interactive()
    token = tokens[0]
    try:
        for token in tokens:
            parser.feed_token(token)
        tree = parser.feed_token(Token.new_borrow_pos("$END", "", token))
    except UnexpectedToken:
        fix = "use names, literals, operators and calls; functions and control flow are never run"
        raise MixlangError(
            f"Cannot read the R code at `{token[:40]}`.", span or get_span(source, token, token), fix
        ) from None
    return _TreeBuilder(source, span).build_node(tree, 0)


def decode_quoted(text: str, span: Span | None = None) -> str:
    """Return the string or name that the token `text` denotes. `span` is for errors."""

    def decode_escape(match: re.Match[str]) -> str:
        if code_point := match[1] or match[2]:
            return chr(int(code_point, 16))
        if match[3] not in _ESCAPED_CHARACTERS:
            raise MixlangError(f"The escape `{match[0]}` is not supported.", span, "write the character")
        return _ESCAPED_CHARACTERS[match[3]]

    return _ESCAPE.sub(decode_escape, text[1:-1]) if text[0] in "\"'`" else str(text)


class _ScriptPostLexer(PostLex):
    """Lark drops the terminals that no rule uses, unless a post-lexer asks for them."""

    always_accept = ("LBRACE", "RBRACE", "NEWLINE", "SEMICOLON", "STRAY", "RIGHT_ASSIGN", "RAW_STRING")

    def process(self, stream: Iterator[Token]) -> Iterator[Token]:
        """Return `stream` unchanged."""
        return stream


@cache
def _load_parser() -> Lark:
    package_directory = Path(__file__).parent
    checkout_path = package_directory.parents[2] / "grammar" / "r.lark"
    path = checkout_path if checkout_path.is_file() else package_directory / "r.lark"
    parser = Lark(
        path.read_text(encoding="utf-8"),
        parser="lalr",
        lexer="basic",
        start="expression",
        postlex=_ScriptPostLexer(),
    )
    parser.lexer = BasicLexer(parser.lexer_conf)  # otherwise `Lark.lex` builds a lexer on every call
    return parser


class _TreeBuilder:
    """Converts Lark's tree to nodes, and enforces the nesting limit."""

    def __init__(self, source: Source, span: Span | None) -> None:
        self._source, self._span = source, span

    def build_node(self, tree: Tree[Token], depth: int) -> RNode:
        """Return the node for `tree`, which is `depth` levels below the root."""
        if depth > MAX_NESTING_DEPTH:
            token = next(
                child for node in tree.iter_subtrees() for child in node.children if _is_token(child)
            )
            raise MixlangError(
                f"This nests deeper than the limit of {MAX_NESTING_DEPTH} levels.",
                self._get_span([token]),
                "each bracket, call and product is a level: write it with fewer",
            )
        parts: list[Any] = [
            self.build_node(child, depth + 1)
            if isinstance(child, Tree) and child.data != "arguments"
            else child
            for child in tree.children
        ]
        span = self._get_span(parts)
        match tree.data, parts:
            case "number", [token]:
                return RNumber(float(token.removesuffix("L")), span=span)
            case "string", [token]:
                return RString(decode_quoted(token, span), span=span)
            case "name" | "qualified_name", [*_, token]:
                return RName(decode_quoted(token, span), span=span)
            case "parentheses", [_, operand, _]:
                return RCall("(", (operand,), span=span)
            case "assignment", [_, token, _, value, _]:
                return RCall("<-", (RName(decode_quoted(token, span), span=span), value), span=span)
            case "unary", [operator, operand]:
                return RCall(str(operator), (operand,), span=span)
            case "binary", [left, operator, right]:
                return RCall("^" if operator == "**" else str(operator), (left, right), span=span)
            case "sum", _:
                return RSum(tuple(parts[::2]), ("+", *map(str, parts[1::2])), span=span)
        args, keywords = self._build_arguments(parts[-2], depth)
        if tree.data != "call":
            return RCall("[", (*parts[:-3], *args), keywords, span=span)
        if not isinstance(parts[0], RName):
            raise MixlangError("Only a function's name can be called.", span, "write the name")
        return RCall(parts[0].id, () if args == (RName(""),) else args, keywords, span=span)

    def _build_arguments(
        self, tree: Tree[Token], depth: int
    ) -> tuple[tuple[RNode, ...], tuple[tuple[str, RNode], ...]]:
        args, keywords = [], []
        for argument in cast(list[Tree[Any]], tree.children[::2]):
            key, value = argument.children[0], argument.children[-1]
            node = RName("") if value is None else self.build_node(value, depth + 1)
            if key is None:
                args.append(node)
            else:
                keywords.append((decode_quoted(str(key), node.span), node))
        return tuple(args), tuple(keywords)

    def _get_span(self, parts: Sequence[Any]) -> Span:
        first, last = (
            get_span(self._source, part, part) if _is_token(part) else part.span
            for part in (parts[0], parts[-1])
        )
        return self._span or Span(self._source, first.start, last.end)


def _is_token(value: object) -> bool:
    return isinstance(value, Token)
