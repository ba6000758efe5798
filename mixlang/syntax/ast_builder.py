"""Builds the syntax tree as the parser reduces each rule of the grammar."""

import math
import unicodedata
from dataclasses import replace
from itertools import batched, pairwise
from typing import Any

from lark import Token

from mixlang.common.errors import MixlangError, Source, Span
from mixlang.syntax import ast
from mixlang.syntax.identifiers import parse_identifier, parse_string_literal

_SYMBOLS = {"PLUS": "+", "MINUS": "-", "TIMES": "*", "DIVIDE": "/", "POWER": "^"}
_COMPARISONS = {"≤": "<=", "≥": ">=", "≠": "!="}

type Keyword = tuple[ast.Name, ast.Expr]


def _get_operator_symbol(token: Token) -> str:
    return _SYMBOLS.get(token.type) or _COMPARISONS.get(token, str(token))


class AstBuilder:
    """One method for each rule or alias of the grammar, which takes that rule's children."""

    def __init__(self, source: Source) -> None:
        self._source = source

    def _get_span(self, first: Token | ast.Node, last: Token | ast.Node | None = None) -> Span:
        last = first if last is None else last
        start = first.start_pos if isinstance(first, Token) else first.span.start if first.span else None
        end = last.end_pos if isinstance(last, Token) else last.span.end if last.span else None
        assert start is not None and end is not None
        return Span(self._source, start, end)

    def tilde(self, *children: Any) -> ast.Tilde:
        """Build `left, ... ~ right` from `children`, which end with its clauses and its ranges."""
        items, ranges = children[:-1], children[-1] or ()
        *left, right = (item for item in items if not isinstance(item, ast.Clause))
        clauses = tuple(item for item in items if isinstance(item, ast.Clause))
        for index, clause in enumerate(clauses):
            if clause.keyword in (other.keyword for other in clauses[:index]):
                raise MixlangError(f"`{clause.keyword}` is given twice.", clause.span, "keep one")
        return ast.Tilde(
            tuple(left), right, clauses, ranges, span=self._get_span(items[0], (*items, *ranges)[-1])
        )

    def ranges(self, *items: Token | ast.IndexRange) -> tuple[ast.IndexRange, ...]:
        """Return the ranges among `items`."""
        return tuple(item for item in items if isinstance(item, ast.IndexRange))

    def index_range(self, *items: Any) -> ast.IndexRange:
        """Build `column variable = 1, ..., count` from `items`."""
        *columns, variable, _, _, count = items
        count = self.number(count) if isinstance(count, Token) else count
        return ast.IndexRange(variable, count, *columns, span=self._get_span(items[0], count))

    def index_binding(self, word: Token, variable: ast.Name, _: Token, column: ast.Name) -> ast.IndexBinding:
        """Build `index variable = column`."""
        return ast.IndexBinding(variable, column, span=self._get_span(word, column))

    def clause(self, word: Token, value: ast.Expr | None = None) -> ast.Clause:
        """Build the clause `word value`."""
        return ast.Clause(str(word), value, span=self._get_span(word, value))

    def responses(self, word: Token, *names: ast.Name) -> ast.Responses:
        """Build the `responses` statement for `names`."""
        return ast.Responses(names, span=self._get_span(word, names[-1]))

    def definition(
        self, left: ast.Expr, _: Token, right: ast.Expr, ranges: tuple[ast.IndexRange, ...] | None
    ) -> ast.Definition:
        """Build `left = right` with its `ranges`."""
        return ast.Definition(
            left, right, ranges or (), span=self._get_span(left, ranges[-1] if ranges else right)
        )

    def data_file(self, word: Token, path: Token) -> ast.DataFile:
        """Build the `data` statement for `path`."""
        return ast.DataFile(parse_string_literal(path), span=self._get_span(word, path))

    def matrix_input(self, word: Token, name: ast.Name, path: Token | None = None) -> ast.MatrixInput:
        """Build the `matrix` statement for `name` and its optional `path`."""
        return ast.MatrixInput(
            name, path and parse_string_literal(path), span=self._get_span(word, path or name)
        )

    def where(self, word: Token, condition: ast.Expr) -> ast.Where:
        """Build the `where` statement for `condition`."""
        return ast.Where(condition, span=self._get_span(word, condition))

    def missing(self, word: Token, action: Token, column: ast.Name | None) -> ast.Statement:
        """Build `missing drop` or `missing impute column`, by `action`."""
        if action == "impute" and column:
            return ast.MissingImpute(column, span=self._get_span(word, column))
        if action != "drop" or column:
            fix = "write `missing drop`, or `missing impute x` for one column"
            raise MixlangError("Missing values are dropped or imputed.", self._get_span(action, column), fix)
        return ast.MissingDrop(span=self._get_span(word, action))

    def factor(self, word: Token, column: ast.Name, *clauses: ast.Call) -> ast.Factor:
        """Build the `factor` statement for `column` from its `levels` and `coding` `clauses`."""
        clauses_by_kind: dict[str, ast.Call] = {}
        for clause in clauses:
            kind = clause.function.id
            if kind in clauses_by_kind:
                raise MixlangError(f"`{kind}` is given twice.", clause.span, "keep one")
            if kind != "coding" and (kind != "levels" or clause.keywords or not clause.args):
                fix = 'write `factor C levels("a", "b") coding(treatment)`; both clauses are optional'
                raise MixlangError("`factor` takes a list of levels and a coding.", clause.span, fix)
            clauses_by_kind[kind] = clause
        span = self._get_span(word, (column, *clauses)[-1])
        coding: ast.Name | ast.Call | None
        match clauses_by_kind.get("coding"):
            case None:
                coding = None
            case ast.Call(_, (ast.Name() as name,), ()):
                coding = name
            case ast.Call(_, (ast.Text(value) as text,), ()):
                coding = ast.Name((value,), span=text.span)
            case ast.Call(_, (ast.Vector(), *_)) | ast.Call(_, (), ((_, ast.Vector()), *_)):
                coding = clauses_by_kind["coding"]
            case _:
                fix = "write, say, `coding(treatment)` or `coding([-0.5, 0.5])`"
                raise MixlangError("`coding` takes one name, or vectors of weights.", span, fix)
        return ast.Factor(
            column, clauses_by_kind["levels"].args if "levels" in clauses_by_kind else None, coding, span=span
        )

    def truncation(self, distribution: ast.Expr, *rest: Any) -> ast.Truncation:
        """Build `distribution T[lower, upper]` from the tokens and bounds in `rest`."""
        _, _, lower, upper, close = rest
        return ast.Truncation(distribution, lower, upper, span=self._get_span(distribution, close))

    def binary(self, left: ast.Expr, op: Token, right: ast.Expr) -> ast.Binary:
        """Build `left op right`."""
        return ast.Binary(_get_operator_symbol(op), left, right, span=self._get_span(left, right))

    def unary(self, op: Token, operand: ast.Expr) -> ast.Expr:
        """Build `op operand`. A unary plus is dropped."""
        if op.type == "PLUS":
            return operand
        return ast.Unary(_get_operator_symbol(op), operand, span=self._get_span(op, operand))

    def comparison(self, *items: Any) -> ast.Binary:
        """Build one comparison from `items`, and reject a chain of them."""
        if len(items) == 3:
            return self.binary(*items)
        a, first, b, second, c = (self._get_span(item).text for item in items[:5])
        raise MixlangError(
            "A chain of comparisons has two readings.",
            self._get_span(items[0], items[-1]),
            f"write `{a} {first} {b} and {b} {second} {c}` for both to hold, "
            f"or `({a} {first} {b}) {second} {c}` to compare the first result",
        )

    def sum(self, *items: Any) -> ast.Expr:
        """Build a flat sum from `items`, in which terms and signs alternate."""
        terms: tuple[ast.Expr, ...] = items[::2]
        if len(terms) == 1:
            return terms[0]
        return ast.Sum(
            terms, ("+", *map(_get_operator_symbol, items[1::2])), span=self._get_span(terms[0], terms[-1])
        )

    def superscript(self, base: ast.Expr, digits: Token) -> ast.Binary:
        """Build `base` to the power of the superscript `digits`."""
        return ast.Binary("^", base, self.number(digits), span=self._get_span(base, digits))

    def number(self, token: Token) -> ast.Number:
        """Build the finite number in `token`."""
        value = float(unicodedata.normalize("NFKC", token).replace("−", "-"))
        if math.isinf(value):
            raise MixlangError(
                f"The number `{token}` is too large for a 64-bit float.",
                self._get_span(token),
                "for no bound, write `inf`",
            )
        return ast.Number(value, span=self._get_span(token))

    def text(self, token: Token) -> ast.Text:
        """Build the string literal in `token`."""
        return ast.Text(parse_string_literal(token), span=self._get_span(token))

    def dot(self, token: Token) -> ast.Dot:
        """Build the index `.` from `token`."""
        return ast.Dot(span=self._get_span(token))

    def name(self, *words: Token) -> ast.Name:
        """Build a name from its colon-separated `words`."""
        parts = tuple(part for word in words for part in parse_identifier(word))
        span = self._get_span(words[0], words[-1])
        if not all(parts):
            raise MixlangError(
                "A colon in a name needs a part on each side.", span, "write, say, `sigma_{A:L}`"
            )
        return ast.Name(parts, span=span)

    def keyword(self, name: ast.Name, _: Token, value: ast.Expr) -> Keyword:
        """Build the keyword argument `name=value`."""
        return name, value

    def call(self, function: ast.Name, *items: Any) -> ast.Call:
        """Build a call of `function` from `items`: its parentheses and arguments."""
        arguments: tuple[ast.Expr | Keyword, ...] = items[1:-1]
        for previous, current in pairwise(arguments):
            if isinstance(previous, tuple) and not isinstance(current, tuple):
                message = f"An argument without a name follows `{previous[0].id}=`."
                raise MixlangError(message, current.span, "name it too, or put named arguments last")
        keywords = tuple(item for item in arguments if isinstance(item, tuple))
        keyword_names = set()
        for name, _ in keywords:
            if name in keyword_names:
                raise MixlangError(f"`{name.id}=` is given twice.", name.span, "keep one")
            keyword_names.add(name)
        args = tuple(item for item in arguments if not isinstance(item, tuple))
        return ast.Call(function, args, keywords, span=self._get_span(function, items[-1]))

    def half(self, name: ast.Name, plus: Token, *items: Any) -> ast.Expr:
        """Build `name+(...)`: a half-normal, or any other distribution truncated below at 0."""
        if name.id == "N":
            return self.call(ast.Name(("N+",), span=self._get_span(name, plus)), *items)
        call = self.call(name, *items)
        return ast.Truncation(call, ast.Number(0.0, span=self._get_span(plus)), None, span=call.span)

    def index(self, name: ast.Name, *items: Any) -> ast.Index:
        """Build `name[...]` from `items`: its brackets and indices."""
        return ast.Index(name, items[1:-1], span=self._get_span(name, items[-1]))

    def vector(self, *items: Any) -> ast.Vector:
        """Build a vector from `items`: its brackets and elements."""
        return ast.Vector(items[1:-1], span=self._get_span(items[0], items[-1]))

    def brackets(self, opening: Token, inner: ast.Expr, closing: Token) -> ast.Expr:
        """Build `inner` with a span that includes `opening` and `closing`."""
        return replace(inner, span=self._get_span(opening, closing))

    def formula(self, response: ast.Expr, additions: ast.Expr | None, terms: ast.Expr) -> ast.Formula:
        """Build `response | additions ~ terms`."""
        return ast.Formula(response, additions, terms, span=self._get_span(response, terms))

    def interaction(self, left: ast.Expr, right: ast.Expr) -> ast.Binary:
        """Build the formula term `left:right`."""
        return ast.Binary(":", left, right, span=self._get_span(left, right))

    def nesting(self, left: ast.Expr, right: ast.Expr) -> ast.Binary:
        """Build the formula term `left %in% right`, which is their interaction if `right` is one term."""
        if isinstance(right, ast.Sum | ast.Dot) or (isinstance(right, ast.Binary) and right.op != ":"):
            fix = "write `b %in% a:c` for one term, or `b:a + b:c` for two"
            raise MixlangError("The right side of `%in%` must be one term.", right.span, fix)
        return self.interaction(left, right)

    def membership(self, value: ast.Expr, options: ast.Call) -> ast.Expr:
        """Build `value %in% c(a, b)` as `value == a or value == b`."""
        span = self._get_span(value, options)
        if options.function.id != "c" or options.keywords or not options.args:
            raise MixlangError("`%in%` takes a list of values.", options.span, 'write `x %in% c("a", "b")`')
        if not isinstance(value, ast.Name | ast.Index) or "%in%" in self._get_span(value).text:
            raise MixlangError("`%in%` takes a column on its left.", value.span, "compare with `==` and `or`")
        tests: list[ast.Expr] = [ast.Binary("==", value, option, span=span) for option in options.args]
        while tests[1:]:  # joined pairwise, so that a long list does not nest deeply
            tests = [
                ast.Binary("or", *pair, span=span) if pair[1:] else pair[0]
                for pair in batched(tests, 2, strict=False)
            ]
        return tests[0]

    def correlated(self, *items: Any) -> ast.Call:
        """Build the group term `(terms | group)` from `items`."""
        return ast.Call(ast.Name(("|",)), items[1:-1], span=self._get_span(items[0], items[-1]))

    def uncorrelated(self, *items: Any) -> ast.Call:
        """Build the group term `(terms

        group)` from `items`.
        """
        return replace(self.correlated(*items), function=ast.Name(("||",)))
