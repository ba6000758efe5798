"""How the whole model uses each symbol, which decides between the readings of a juxtaposition or script."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field

from mixlang.latex.names import NameFormatter
from mixlang.latex.nodes import Node, Symbol
from mixlang.syntax import ast

_ROW_LETTERS = frozenset("it")


@dataclass
class SymbolTable:
    """The flattened names in a model. `index_columns` maps each bound index to its column."""

    index_columns: Mapping[str, str]
    left_names: set[str] = field(default_factory=set)
    right_names: set[str] = field(default_factory=set)
    # Left sides without their subscripts: `gamma_alpha` for `\gamma_0^\alpha`.
    left_stems: set[str] = field(default_factory=set)
    row_stems: set[str] = field(default_factory=set)
    subscripted_stems: set[str] = field(default_factory=set)
    # Vectors with a prior on `p[.]` or `p[j]`.
    bracketed_vectors: set[str] = field(default_factory=set)
    functions: set[str] = field(default_factory=set)

    def has_name(self, name: str) -> bool:
        """Return whether `name` is a symbol of its own anywhere in the model."""
        return name in self.left_names or name in self.right_names

    def add_native_statements(self, statements: Iterable[ast.Statement]) -> None:
        """Record the names in `statements`, which are plain mixlang."""
        for statement in statements:
            if not isinstance(statement, ast.Tilde | ast.Definition):
                continue
            self.right_names |= {
                node.id for node in ast.list_nodes(statement.right) if isinstance(node, ast.Name)
            }
            for left in statement.left if isinstance(statement, ast.Tilde) else (statement.left,):
                for item in left.items if isinstance(left, ast.Vector) else (left,):
                    match item:
                        case ast.Name():
                            self.left_names.add(item.id)
                        case ast.Index(name, indices) if indices != (ast.Name(("i",)),):
                            self.bracketed_vectors.add(name.id)
                        case ast.Call(function, (ast.Dot(),)):
                            self.functions.add(function.id)

    def add_math_statement(self, statement: Node, formatter: NameFormatter) -> None:
        """Record the symbols in `statement`, named by `formatter`."""
        left, *right_sides = statement.children
        for item in left.children:
            match [child.kind for child in (item, *item.children)]:
                case ["juxtaposition", _, "brackets"] if head := item.children[0].symbol:
                    if [each.kind for each in item.children[1].children] == ["DOT"]:
                        is_call = item.children[1].value == "LPAR"
                        name = formatter.find_label(item.children[0]) or head.stem
                        (self.functions if is_call else self.bracketed_vectors).add(name)
        # The `E` of `E(r) = 0` is not a name that the statement defines.
        is_call = left.kind == "juxtaposition" and left.children[-1].has_brackets("LPAR")
        for symbol in iter_symbols(left.children[-1] if is_call else left):
            self._add_symbol(symbol, formatter, is_left=True)
        for symbol in (symbol for side in right_sides for symbol in iter_symbols(side)):
            self._add_symbol(symbol, formatter, is_left=False)

    def _add_symbol(self, symbol: Symbol, formatter: NameFormatter, *, is_left: bool) -> None:
        labels, indices = formatter.split_subscript(symbol)
        has_label_superscript = is_left and not has_numeric_superscript(symbol)
        name = formatter.find_name(symbol, labels, has_label_superscript=has_label_superscript) or ""
        if not indices:
            (self.left_names if is_left else self.right_names).add(name)
        elif (
            is_left and [index.value for index in indices] != ["i"] and not formatter.is_level_at_row(symbol)
        ):
            self.bracketed_vectors.add(name)
        if is_left and has_label_superscript and symbol.superscript:
            self.left_stems.add(formatter.find_name(symbol, (), has_label_superscript=True) or "")
        if symbol.subscript and not symbol.accent:
            self.subscripted_stems.add(symbol.stem)
            letters = "".join(formatter.find_label(item) or "?" for item in (*labels, *indices))
            if (
                re.fullmatch("[a-z]{1,4}", letters)
                and set(letters) & _ROW_LETTERS - self.index_columns.keys()
            ):
                self.row_stems.add(symbol.stem)


def has_numeric_superscript(symbol: Symbol) -> bool:
    """Return whether the superscript of `symbol` has a sign, or is a number other than a literal 0."""
    content = symbol.superscript and symbol.superscript.get_content()
    if content and content.kind == "NUMBER":
        return content.value != "0" or content.font == "index"
    return bool(content and content.kind == "unary")


def iter_symbols(root: Node) -> Iterator[Symbol]:
    """Yield the symbols in `root`, without those in the scripts of another symbol."""
    stack = [root]
    while stack:
        node = stack.pop()
        if node.symbol:
            yield node.symbol
        else:
            stack += node.children
