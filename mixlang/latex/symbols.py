"""Reads one symbol as a name, an indexed name, a mean, a power or a product of letters."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace

from mixlang.common.errors import MixlangError, Span
from mixlang.latex.names import NameFormatter, create_name
from mixlang.latex.nodes import Node, Symbol, iter_nodes
from mixlang.latex.symbol_table import SymbolTable, has_numeric_superscript
from mixlang.syntax import ast

_SUMMARY_STEMS = frozenset({"sigma", "tau", "mu", "rho", "Sigma"})


class SymbolReader:
    """Translates symbols. `translate` reads the expressions in their scripts.

    `group_means` collects the definitions of the derived columns that barred symbols need, and
    `combined_coefficients` the vectors that each symbol with several indices adds up.
    """

    def __init__(
        self, formatter: NameFormatter, table: SymbolTable, translate: Callable[[Node], ast.Expr]
    ) -> None:
        self._formatter = formatter
        self._table = table
        self._translate = translate
        self._is_explicit = formatter.explicit_indices is not None
        self._uses_superscript: dict[str, bool] = {}
        self.group_means: dict[str, ast.Definition] = {}
        self.combined_coefficients: dict[tuple[str, ...], None] = {}
        self._gamma_spans: dict[str, Span] = {}

    def read_factors(self, symbol: Symbol) -> list[ast.Expr]:
        """Return the value of `symbol`, or one value for each letter if it is their product."""
        if not self._is_letter_product(symbol):
            return [self.read_value(symbol)]
        letters, last = symbol.stem[:-1], symbol.stem[-1]
        return [
            *(create_name(letter, symbol) for letter in letters),
            self.read_value(replace(symbol, stem=last)),
        ]

    def _is_letter_product(self, symbol: Symbol) -> bool:
        word, table = symbol.stem, self._table
        is_letter_run = (
            symbol.head.kind == "WORD" and not symbol.is_greek and re.fullmatch("[A-Za-z]{2,}", word)
        )
        if not is_letter_run or symbol.accent or self._is_explicit or word == "inf":
            return False
        labels, _ = self._formatter.split_subscript(symbol)
        name = self._formatter.find_name(symbol, labels, has_label_superscript=False)
        if name in table.left_names or word in table.left_names or word in table.bracketed_vectors:
            return False
        is_unused = word[0] in table.left_names and word[0] not in table.right_names
        if is_unused and (len(word) == 2 or (len(word) == 3 and set(word) <= table.left_names)):
            return True  # as one name, it would leave that parameter unused
        if table.has_name(word[0]) and (len(word) == 2 or all(map(table.has_name, word[:-1]))):
            message = (
                f"`{word[:40]}` has two readings, since `{word[0]}` is a symbol too: one name, and a product."
            )
            fix = rf"write `\text{{{word[:40]}}}` for the name, or `{' '.join(word[:40])}` for the product"
            raise MixlangError(message, symbol.span, fix)
        return False

    def read_value(self, symbol: Symbol) -> ast.Expr:
        """Return `symbol` as an expression, with a superscript that is not a label as its exponent."""
        if symbol.superscript is None or self._has_label_superscript(symbol):
            return self._read_base(symbol)
        content = symbol.superscript.get_content()
        if (
            content.value in ("T", "top")
            and not self._is_explicit
            and not self._table.has_name(content.value)
        ):
            if symbol.stem.isupper() and symbol.stem in self._table.left_names and not symbol.subscript:
                return create_name(f"{symbol.stem}_prime", symbol)  # as `D'` is named
            fix = "write the product as a sum of terms"
            raise MixlangError("Products of vectors and matrices are not read.", symbol.span, fix)
        exponent = self._translate(symbol.superscript)
        if self._is_euler_number(symbol):
            return ast.Call(create_name("exp", symbol), (exponent,), span=symbol.span)
        return ast.Binary("^", self._read_base(replace(symbol, superscript=None)), exponent, span=symbol.span)

    def _is_euler_number(self, symbol: Symbol) -> bool:
        is_letter = symbol.stem == "e" and not (symbol.subscript or symbol.accent or self._is_explicit)
        if is_letter and "e" in self._table.left_names:
            fix = r"write `\exp(...)`, or rename the parameter `e`"
            raise MixlangError("`e` has two readings: the parameter, and Euler's number.", symbol.span, fix)
        return is_letter

    def _has_label_superscript(self, symbol: Symbol) -> bool:
        if not symbol.superscript or self._is_explicit or has_numeric_superscript(symbol):
            return False
        content, table = symbol.superscript.get_content(), self._table
        label = self._formatter.find_label(content)
        if label is None or content.value in ("T", "top") or (symbol.stem == "e" and not symbol.subscript):
            return False
        labels, _ = self._formatter.split_subscript(symbol)
        name = self._formatter.find_name(symbol, labels, has_label_superscript=True)
        stem = self._formatter.find_name(symbol, (), has_label_superscript=True)
        if name in table.left_names or stem in table.left_stems or label == "0":
            return True
        if content.has_brackets("LPAR") or (content.kind == "TEXT" and not table.has_name(label)):
            return not table.has_name(label)
        # Without a prior to decide, `\beta^{age}` and equatiomatic's `\gamma_0^\alpha` are still names.
        inner = content.symbol
        if not (symbol.is_greek and inner) or symbol.is_braced or table.has_name(label):
            return False
        return bool(symbol.subscript) if inner.is_greek else len(inner.stem) > 1 and inner.is_bare

    def _read_base(self, symbol: Symbol) -> ast.Expr:
        if symbol.accent in ("bar", "overline") and (mean := self._read_mean(symbol)):
            return mean
        if dummy := self._read_dummy(symbol):
            return dummy
        labels, indices = self._formatter.split_subscript(symbol)
        if not indices and labels and (column := self._find_subscripted_column(symbol, labels[-1])):
            labels, indices = labels[:-1], [column]
        name = self._formatter.format_name(symbol, labels, has_label_superscript=True)
        if self._uses_superscript.setdefault(name, bool(symbol.superscript)) != bool(symbol.superscript):
            message = f"Two symbols, one with a superscript and one without, would both be named `{name}`."
            raise MixlangError(message, symbol.span, "rename one of the two")
        if not indices:
            return create_name(name, symbol)
        nested = [index for index in indices if index.kind == "juxtaposition"]
        if self._is_explicit or name in self._table.bracketed_vectors or nested != indices:
            return self.create_index(create_name(name, symbol), indices, symbol)
        terms = [self._read_level(symbol, labels, index) for index in indices]
        if len(terms) == 1:
            return terms[0]
        # equatiomatic writes the sum of two group effects as one symbol with two indices.
        if all(term.name.id in self._table.left_names for term in terms):
            self.combined_coefficients[tuple(term.name.id for term in terms)] = None
            return ast.Sum(tuple(terms), ("+",) * len(terms), span=symbol.span)
        return self.create_index(create_name(name, symbol), indices, symbol)

    def _read_dummy(self, symbol: Symbol) -> ast.Expr | None:
        r"""Return `sex == "male"` for equatiomatic's `\operatorname{sex}_{\operatorname{male}}`."""
        label = symbol.subscript and symbol.subscript.get_content()
        if (
            not label
            or not symbol.head.font == label.font == "operator"
            or symbol.accent
            or symbol.superscript
        ):
            return None
        if label.value in ("i", "j", "ij") or f"{symbol.stem}_{label.value}" in self._table.left_names:
            return None
        column = re.sub(r"^(?:as\.)?factor\(([^(),]++)\)$", r"\1", symbol.stem)
        text = {"TRUE": "1", "FALSE": "0"}.get(label.value, label.value)
        is_number = re.fullmatch(r"(?:0|[1-9][0-9]{0,14})(?:\.[0-9]+)?", text)
        value = ast.Number(float(text)) if is_number else ast.Text(text)
        return ast.Binary("==", create_name(column, symbol.head), value, span=symbol.span)

    def _read_level(self, symbol: Symbol, labels: Sequence[Node], index: Node) -> ast.Index:
        """Return `alpha_j[i]` for `symbol` with the subscript `labels` and the nested `index` `j[i]`."""
        name = self._formatter.format_name(symbol, [*labels, index.children[0]], has_label_superscript=True)
        if symbol.stem == "gamma" and symbol.superscript and name not in self._table.left_names:
            # equatiomatic declares `\gamma_{1k[i]}^\alpha` as `\gamma_{1k}`.
            short_name = self._formatter.format_name(
                symbol, [*labels, index.children[0]], has_label_superscript=False
            )
            if short_name in self._table.left_names:
                name = short_name
                if self._gamma_spans.setdefault(name, symbol.span) != symbol.span:
                    message = f"`{name}` is declared as the coefficient of two terms."
                    raise MixlangError(message, symbol.span, "give each coefficient its own number")
        return self.create_index(create_name(name, symbol), index.children[-1].children, symbol)

    def _find_subscripted_column(self, symbol: Symbol, item: Node) -> Node | None:
        r"""Return `g[i]` if `item` is the `g_i` of `\alpha_{g_i}`, and not a label as in `\sigma_{e_i}`."""
        inner = item.symbol
        if (
            self._is_explicit
            or not inner
            or not inner.subscript
            or inner.is_greek
            or symbol.stem in _SUMMARY_STEMS
        ):
            return None
        if self._formatter.find_label(inner.subscript) != "i" or "i" in self._table.index_columns:
            return None
        return Node("juxtaposition", item.span, (inner.head, replace(inner.subscript, value="LSQB")))

    def create_index(self, name: ast.Name, indices: Sequence[Node], owner: Node | Symbol) -> ast.Index:
        """Return `name[indices]` at the span of `owner`."""
        return ast.Index(name, tuple(map(self._read_index, indices)), span=owner.span)

    def _read_index(self, node: Node) -> ast.Expr:
        if node.kind == "juxtaposition" and len(node.children) == 2 and node.children[1].has_brackets("LSQB"):
            name = self._translate_index_name(node.children[0])
            if isinstance(name, ast.Name):
                return self.create_index(name, node.children[1].children, node)
        return self._translate_index_name(node)

    def _translate_index_name(self, node: Node) -> ast.Expr:
        return self.read_value(node.symbol) if node.symbol else self._translate(node)

    def _read_mean(self, symbol: Symbol) -> ast.Expr | None:
        r"""Return the mean that `\bar{x}` or `\bar{x}_{\cdot j}` denotes, or None if it is a name."""
        table, column = self._table, create_name(symbol.stem, symbol)
        if self._is_explicit:
            if symbol.accent == "bar":
                return None
            return ast.Call(create_name("mean", symbol), (self._read_base(replace(symbol, accent="")),))
        leaves = (
            [node for node in iter_nodes(symbol.subscript) if not node.children] if symbol.subscript else []
        )
        letters = "".join(leaf.value for leaf in leaves if leaf.kind != "DOT")
        name = "_".join(filter(None, (symbol.stem, "bar", letters)))
        has_dot = any(leaf.kind == "DOT" for leaf in leaves)
        if symbol.is_greek or name in table.left_names or symbol.superscript:
            return None
        if symbol.stem not in table.row_stems and not (has_dot and letters):
            if symbol.stem in table.subscripted_stems and not letters:
                message = f"The mean of `{symbol.stem}` has two readings: over rows, and over groups."
                raise MixlangError(message, symbol.span, "write the number, or centre the column in the data")
            return None
        if not letters:
            return ast.Call(create_name("mean", symbol), (column,), span=symbol.span)
        if letters not in table.index_columns:
            fix = f"add a line such as `index {letters} = school`"
            if has_dot:
                raise MixlangError(f"The index `{letters}` of this mean has no column.", symbol.span, fix)
            return None
        group = create_name(table.index_columns[letters], symbol)
        derived = f"{symbol.stem}_{group.id}_mean"
        self.group_means[derived] = ast.Definition(
            ast.Index(create_name(derived, symbol), (ast.Name(("i",)),)),
            ast.Call(create_name("mean", symbol), (column,), ((ast.Name(("by",)), group),)),
            span=symbol.span,
        )
        return create_name(f"{derived}_{letters}", symbol)
