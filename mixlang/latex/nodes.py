"""The parse tree of a statement, and the symbols in it: a name with its accent and scripts."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import cast

import lark

from mixlang.common.errors import MixlangError, Span
from mixlang.latex.commands import GREEK_NAMES
from mixlang.latex.grammar import CLOSING_TYPES, Token, join_spans

_PUNCTUATION_TYPES = CLOSING_TYPES | {"COMMA", "CELL", "ROW", "BEGIN", "COLON", "SIM", "TRUNCATED", "FRAC"}


@dataclass(frozen=True, eq=False)
class Node:
    """A rule of the grammar, with a lower-case `kind`, or a token, with its type as `kind`.

    The `value` of brackets is the type of the opening one, and that of an accent or function is its name.
    """

    kind: str
    span: Span
    children: tuple[Node, ...] = ()
    value: str = ""
    font: str = ""

    @cached_property
    def symbol(self) -> Symbol | None:
        """Return this node as a symbol, or None if it is not one."""
        return _parse_symbol(self)

    def get_content(self, *bracket_types: str) -> Node:
        """Return the node inside any braces, and brackets of `bracket_types`, that hold one item."""
        node = self
        while (
            node.kind == "brackets" and len(node.children) == 1 and node.value in ("LBRACE", *bracket_types)
        ):
            node = node.children[0]
        return node

    def has_brackets(self, *bracket_types: str) -> bool:
        """Return whether this node is a pair of brackets of one of `bracket_types`."""
        return self.kind == "brackets" and self.value in bracket_types


@dataclass(frozen=True, eq=False)
class Symbol:
    r"""A name with its decorations: `\bar{x}_{j}^{2}` has the stem `x`. A prime is part of the stem."""

    head: Node
    stem: str
    span: Span
    accent: str = ""
    subscript: Node | None = None
    superscript: Node | None = None
    is_braced: bool = False

    @property
    def is_greek(self) -> bool:
        """Return whether the head is a Greek letter."""
        return self.head.kind == "WORD" and self.head.value in GREEK_NAMES

    @property
    def is_bare(self) -> bool:
        """Return whether the symbol has no accent and no scripts."""
        return not (self.accent or self.subscript or self.superscript)


def build_node(tree: lark.Tree[lark.Token] | lark.Token) -> Node:
    """Return the node for `tree`, whose leaves hold `Token` values."""
    if isinstance(tree, lark.Token):
        token = cast(Token, tree.value)
        return Node(token.type, token.span, (), token.value, token.font)
    children = [build_node(child) for child in tree.children]
    span, kind, value = join_spans(children[0].span, children[-1].span), str(tree.data), ""
    if kind in ("brackets", "script"):
        value = children.pop(0).kind
    elif kind in ("accent", "function", "indicator", "unary", "clause"):
        value = children.pop(0).value
    elif kind in ("binary", "definition"):
        value = children.pop(1).value
    dropped_types = _PUNCTUATION_TYPES | {"LSQB"}
    return Node(kind, span, tuple(child for child in children if child.kind not in dropped_types), value)


def iter_nodes(root: Node) -> Iterator[Node]:
    """Yield `root` and all nodes below it."""
    stack = [root]
    while stack:
        yield (node := stack.pop())
        stack += reversed(node.children)


def _parse_symbol(node: Node) -> Symbol | None:
    if node.kind in ("WORD", "TEXT"):
        return Symbol(node, node.value, node.span)
    if node.has_brackets("LBRACE") and len(node.children) == 1:
        inner = node.children[0].symbol
        return inner and replace(inner, is_braced=True)
    if node.kind == "accent":
        inner = node.children[0].symbol
        if inner is None or inner.accent or inner.superscript:
            return None
        return replace(inner, accent=node.value, span=node.span, is_braced=False)
    if node.kind != "scripted":
        return None
    base, *scripts = node.children
    has_subscript = any(script.value == "SUB" for script in scripts)
    symbol = (base.get_content("LPAR") if has_subscript else base).symbol  # `(SES)_{ij}`
    for script in scripts:
        if symbol is None:
            return None
        if script.value == "PRIME":
            symbol = replace(symbol, stem=f"{symbol.stem}_prime")
        elif script.value == "SUP" and not symbol.superscript:
            symbol = replace(symbol, superscript=script.children[0])
        elif script.value == "SUB" and not symbol.subscript:
            symbol = replace(symbol, subscript=script.children[0], is_braced=False)
        elif script.value == "SUB":
            raise MixlangError("This symbol has two subscripts.", script.span, "join them: `x_{a,b}`")
        else:
            return None
    return symbol and replace(symbol, span=node.span)
