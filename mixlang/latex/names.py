r"""Turns symbols into names and indices: `\beta_{0j}` is `beta_0j`, and `L_{[\bullet]}` is `L[.]`."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import pairwise

from mixlang.common.errors import MixlangError
from mixlang.latex.nodes import Node, Symbol
from mixlang.syntax import ast

# Separates the parts of a name such as `A:L` while it is one string. No name can contain it.
PART_SEPARATOR = "\n"
_COMMON_INDEX_LETTERS = frozenset("ijklt")
_ROW_LETTER = "i"


def create_name(text: str, node: Node | Symbol) -> ast.Name:
    """Return the name `text`, which may have several parts, at the span of `node`."""
    return ast.Name(tuple(text.split(PART_SEPARATOR)), span=node.span)


def is_index_list(node: Node) -> bool:
    """Return whether `node` is square brackets around indices: letters, dots, labels or `g[i]`."""

    def is_index(item: Node) -> bool:
        if item.kind == "juxtaposition":
            return (
                len(item.children) == 2 and bool(item.children[0].symbol) and is_index_list(item.children[1])
            )
        return item.kind in ("DOT", "STRING") or (item.kind in ("WORD", "TEXT") and len(item.value) == 1)

    return node.has_brackets("LSQB") and all(map(is_index, node.children))


class NameFormatter:
    """Flattens scripts into names.

    With `explicit_indices`, as in the output of `Model.latex`, exactly those letters are indices. Otherwise
    the notation pass finds the indices in a name, since it knows the data's columns. `bound_indices` are the
    names in `index` statements and ranges.
    """

    def __init__(self, explicit_indices: Collection[str] | None, bound_indices: Collection[str]) -> None:
        self.explicit_indices = explicit_indices
        self._index_letters = _COMMON_INDEX_LETTERS | set(bound_indices)
        self._labels: dict[Node, str | None] = {}

    def format_name(self, symbol: Symbol, label_items: Sequence[Node], *, has_label_superscript: bool) -> str:
        """Return the name of `symbol` with the subscript `label_items`. Raise if a script is not a label."""
        name = self.find_name(symbol, label_items, has_label_superscript=has_label_superscript)
        if name is None:
            fix = "use letters, digits and indices such as `j[i]`; a lag needs a column of its own"
            raise MixlangError("The scripts of this symbol are neither labels nor indices.", symbol.span, fix)
        return name

    def find_name(
        self, symbol: Symbol, label_items: Sequence[Node], *, has_label_superscript: bool
    ) -> str | None:
        """Return the result of `format_name`, or None in place of its error."""
        accent = "bar" if symbol.accent == "overline" else symbol.accent
        superscript = symbol.superscript and has_label_superscript and self.find_label(symbol.superscript)
        subscript = self._join_labels(label_items)
        if subscript is None or (symbol.superscript and has_label_superscript and not superscript):
            return None
        head = "_".join(part for part in (symbol.stem, accent, superscript) if part)
        if self.explicit_indices is not None and label_items and _starts_with_number(label_items[0]):
            return head + subscript
        return f"{head}_{subscript}" if subscript else head

    def find_label(self, node: Node) -> str | None:
        """Return the text of the script `node`, or None if it has operators or indices in brackets."""
        if node not in self._labels:
            self._labels[node] = self._compute_label(node)
        return self._labels[node]

    def _compute_label(self, node: Node) -> str | None:
        if node.kind == "NUMBER":
            return node.value
        if symbol := node.symbol:
            items = symbol.subscript.children if symbol.subscript else ()
            return self.find_name(symbol, items, has_label_superscript=True)
        if node.kind == "interaction":
            parts = [self.find_label(child) for child in node.children]
            return None if None in parts else PART_SEPARATOR.join(filter(None, parts))
        if node.kind == "product" and all(operator.value == "*" for operator in node.children[1::2]):
            pieces = [self.find_label(child) for child in node.children[::2]]
            return None if None in pieces else "_x_".join(filter(None, pieces))
        if node.kind == "juxtaposition" or node.has_brackets("LBRACE", "LPAR"):
            return self._join_labels(node.children) or None
        return None

    def _join_labels(self, items: Sequence[Node]) -> str | None:
        labels = [label for item in items if (label := self.find_label(item))]
        if len(labels) < len(items):
            return None
        pieces = labels[:1]
        for previous, label in pairwise(labels):
            pieces += [label] if self._is_adjacent(previous, label) else ["_", label]
        return "".join(pieces)

    def _is_adjacent(self, previous: str, label: str) -> bool:
        if self.explicit_indices is not None:
            return False
        if label.isdigit():
            return previous.isdigit() and len(previous) == len(label) == 1
        is_index = set(label) <= self._index_letters
        return is_index and set(previous.lstrip("0123456789")) <= self._index_letters

    def split_subscript(self, symbol: Symbol) -> tuple[list[Node], list[Node]]:
        r"""Return the items in the subscript of `symbol` that are labels, and those that are indices.

        `\beta_{1j[i]}` has the label `1` and the index `j[i]`. The `j` of `\beta_{1j}` counts as a label.
        """
        items = list(symbol.subscript.children) if symbol.subscript else []
        items = [item.get_content() if item.symbol is None else item for item in items]
        for position, item in enumerate(items):
            pieces = list(item.children) if item.kind == "juxtaposition" else [item]
            last = pieces[-1]
            is_nested = len(pieces) > 1 and _is_row_or_level_index(last) and pieces[-2].symbol
            if is_nested and not (
                pieces[-2].symbol and pieces[-2].symbol.is_greek and self.explicit_indices is None
            ):
                index = replace(item, children=(pieces[-2], replace(last, value="LSQB")))
                return [*items[:position], *pieces[:-2]], [index, *items[position + 1 :]]
            if len(pieces) == 2 and pieces[0].kind == "interaction" and last.has_brackets("LSQB"):
                return items[:position], items[position:]
            if last.has_brackets("LSQB") and position == len(items) - 1:
                return [*items[:position], *pieces[:-1]], list(last.children)
            if item.kind in ("DOT", "STRING") or self._is_explicit_index(item):
                return items[:position], items[position:]
        return items, []

    def is_level_at_row(self, symbol: Symbol) -> bool:
        r"""Return whether `symbol` is like `\alpha_{g[i]}`, in a model whose indices are not explicit."""
        _, indices = self.split_subscript(symbol)
        if self.explicit_indices is not None or [index.kind for index in indices] != ["juxtaposition"]:
            return False
        return [item.value for item in indices[0].children[-1].children] == [_ROW_LETTER]

    def _is_explicit_index(self, item: Node) -> bool:
        return item.kind == "WORD" and item.value in (self.explicit_indices or ())


def _starts_with_number(node: Node) -> bool:
    return (node.children[0] if node.kind == "interaction" else node).kind == "NUMBER"


def _is_row_or_level_index(node: Node) -> bool:
    """Return whether `node` is the `[i]` of `j[i]`, or the `(i)` of `j(i)`."""
    if node.has_brackets("LPAR"):
        return [item.value for item in node.children] == [_ROW_LETTER]
    return node.has_brackets("LSQB")
