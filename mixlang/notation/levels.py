"""Rewrites subscripts as the indices of the core AST: `x[i]`, `u[school[i]]` and `u[j]`."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

from mixlang.common.errors import MixlangError, Span
from mixlang.common.messages import format_list, format_source_span
from mixlang.notation.subscripts import IndexSystem, Reference, Subscript
from mixlang.notation.symbols import Symbol, SymbolTable
from mixlang.syntax import ast
from mixlang.syntax.tree import (
    ROW_VARIABLE,
    Equation,
    create_index,
    get_left_sides,
    is_summary,
    iter_variables,
    map_equation,
    map_operands,
    select_equations,
)

_LEVEL_VARIABLE = "j"


@dataclass(frozen=True)
class _Scope:
    """What the left side of an equation runs over. `variable` is its index in the core AST."""

    variable: str | None
    subscript: Subscript = ()
    symbol: Symbol | None = None
    is_in_summary: bool = False


class SubscriptRewriter:
    """Rewrites the equations in `statements`, and collects what they assert about the data."""

    def __init__(
        self, statements: Sequence[ast.Statement], system: IndexSystem, columns: Collection[str]
    ) -> None:
        equations = select_equations(statements)
        self._system, self._symbols = system, SymbolTable(equations, system, columns)
        self._columns_by_vector: dict[Symbol, tuple[str, ...]] = {}
        self._counts = {
            each.left: each.right
            for each in equations
            if isinstance(each, ast.Definition) and isinstance(each.right, ast.Number)
        }
        self.assertions: list[ast.DataAssertion] = []

    def rewrite_equation(self, equation: Equation) -> Iterator[Equation]:
        """Yield `equation` in the core notation, as one prior for each left side if their indices differ."""
        scopes = [self._find_scope(left, equation) for left in get_left_sides(equation)]
        for index_range in equation.ranges:
            self._record_range(index_range, scopes)
        equations: list[Equation] = [equation]
        if isinstance(equation, ast.Tilde) and len({(each.variable, each.subscript) for each in scopes}) > 1:
            equations = [replace(equation, left=(left,)) for left in equation.left]
        for each, scope in zip(equations, scopes, strict=False):
            rewrite = partial(self._rewrite_expression, scope=scope)
            yield replace(map_equation(each, rewrite, rewrite), ranges=())

    def _find_scope(self, left: ast.Expr, equation: Equation) -> _Scope:
        variables = list(iter_variables(left))
        found = list(filter(None, map(self._symbols.find_symbol, variables)))
        if not found:
            if any(isinstance(node, ast.Index) and node.indices == (ast.Dot(),) for node in variables):
                return _Scope(".")
            return _Scope(ROW_VARIABLE if self._symbols.is_row_equation(equation) else None)
        symbol, reference = found[0]
        if symbol.kind != "vector":
            if symbol.is_outcome or (isinstance(equation, ast.Tilde) and not symbol.is_error_term):
                self._record_outcome(symbol, reference)
            return _Scope(ROW_VARIABLE, reference.subscript)
        for _, other in found[1:]:
            if set(other.subscript) != set(reference.subscript):
                message = f"`{other.name.id}` and `{reference.name.id}` have different subscripts."
                raise MixlangError(message, other.node.span, "give the entries of a stack one subscript")
        return _Scope(_LEVEL_VARIABLE, reference.subscript, symbol)

    def _record_outcome(self, symbol: Symbol, reference: Reference) -> None:
        """Assert that the rows are the units of an outcome whose subscript has no letter for the rows."""
        if not all(index in self._system.bindings for index in reference.subscript):
            return
        groups, span = self._system.get_columns(reference), reference.node.span
        if len(groups) == 1:
            self.assertions.append(ast.RowCount(1, groups, span=span))
        else:  # cells may have replicates
            self.assertions.append(ast.UnrepeatedOutcome(symbol.name.id, groups, span=span))

    def _record_range(self, index_range: ast.IndexRange, scopes: Sequence[_Scope]) -> None:
        letter, span, bindings = index_range.variable.id, index_range.span, self._system.bindings
        count = self._counts.get(index_range.count, index_range.count)
        if not isinstance(count, ast.Number):
            return
        if not count.value.is_integer():
            raise MixlangError("A range must end at a whole number.", span, "write the number of levels")
        for scope in scopes:
            groups = self._system.list_columns(
                each for each in scope.subscript if each in bindings and each != letter
            )
            if scope.symbol and scope.subscript == (letter,):
                self.assertions.append(ast.LevelCount(int(count.value), scope.symbol.name.id, span=span))
            elif letter in bindings:
                if len(self._system.list_columns((letter,))) > 1:
                    message = f"The count of `{bindings[letter]}` is checked only on the prior of a vector."
                    raise MixlangError(message, span, "move the range to that prior")
                self.assertions.append(
                    ast.LevelCount(int(count.value), None, bindings[letter], groups, span=span)
                )
            elif self._system.is_row_subscript((letter,)):
                self.assertions.append(ast.RowCount(int(count.value), groups, allows_total=True, span=span))
            else:
                message = f"The index `{letter}` is bound to no column, so its range cannot be checked."
                raise MixlangError(message, span, f"add a line such as `index {letter} = school`")

    def _rewrite_expression(self, expr: ast.Expr, scope: _Scope) -> ast.Expr:
        if found := self._symbols.find_symbol(expr):
            return self._rewrite_reference(*found, scope)
        if isinstance(expr, ast.Index):
            name = (
                named[0].name
                if (named := self._symbols.find_symbol(expr.name)) and named[0].kind == "vector"
                else expr.name
            )
            indices = tuple(
                index if isinstance(index, ast.Name) else self._rewrite_expression(index, scope)
                for index in expr.indices
            )
            return replace(expr, name=replace(name, span=expr.name.span), indices=indices)
        if is_summary(expr):
            self._reject_ambiguous_summary(expr, scope)
            scope = replace(scope, is_in_summary=True)
        return map_operands(expr, partial(self._rewrite_expression, scope=scope))

    def _reject_ambiguous_summary(self, call: ast.Expr, scope: _Scope) -> None:
        assert isinstance(call, ast.Call)
        text = format_source_span(call.span)
        for _, reference in filter(None, map(self._symbols.find_symbol, iter_variables(*call.args))):
            if reference.is_bracketed:
                continue
            if not self._system.is_row_subscript(reference.subscript):
                message = f"`{text}` has two readings: a summary of the rows, and of the levels."
                fix = f"for the rows write `{reference.stem.id}`; put a summary of the levels in the data"
                raise MixlangError(message, call.span, fix)
            if scope.symbol and not scope.symbol.is_latent and not call.keywords:
                message = f"`{text}` has two readings: a summary of all rows, and of each level's rows."
                fix = f"for all rows write `{reference.stem.id}`; for each level add `by=` and its column"
                raise MixlangError(message, call.span, fix)

    def _rewrite_reference(self, symbol: Symbol, reference: Reference, scope: _Scope) -> ast.Expr:
        span, text = reference.node.span, format_source_span(reference.node.span)
        if scope.is_in_summary and symbol.kind != "vector":
            return replace(symbol.name, span=span)
        if scope.variable is None:
            fix = "put a subscript on the left too, or use a summary such as mean(x)"
            raise MixlangError(f"`{text}` has many values, but the left side has one.", span, fix)
        is_row_scope = scope.variable == ROW_VARIABLE
        if reference.selector and not is_row_scope and reference.selector not in scope.subscript:
            message = f"`{text}` has the index `{reference.selector}`, but the left side does not."
            raise MixlangError(message, span, f"write `{reference.name.id}`")
        if reference.selector and reference.selector not in (ROW_VARIABLE, *scope.subscript):
            message = f"`{text}` has the index `{reference.selector}`, which is not that of the rows."
            raise MixlangError(message, span, f"write `{reference.name.id}[i]`")
        if symbol.kind != "vector":
            self._validate_row_value(symbol, reference, scope)
            return create_index(symbol.name, scope.variable, span)
        is_same_level = set(reference.subscript) == set(scope.subscript) and not reference.selector
        if not is_row_scope and is_same_level:
            if (
                scope.symbol
                and len(scope.subscript) > 1
                and scope.symbol.first.subscript != symbol.first.subscript
            ):
                message = f"The indices of `{symbol.first.name.id}` are in another order on the left side."
                raise MixlangError(message, span, "write the letters in one order")
            return create_index(symbol.name, scope.variable, span)
        indices = tuple(
            create_index(ast.Name((column,)), scope.variable, span)
            for column in self._get_vector_columns(symbol, reference)
        )
        return ast.Index(replace(symbol.name, span=span), indices, span=span)

    def _validate_row_value(self, symbol: Symbol, reference: Reference, scope: _Scope) -> None:
        span, subscript = reference.node.span, reference.subscript
        is_row = self._system.is_row_subscript(subscript)
        if (
            is_row
            and scope.symbol
            and not scope.symbol.is_latent
            and not set(subscript) <= set(scope.subscript)
        ):
            raise MixlangError(
                f"`{format_source_span(span)}` has a value for each row, but `{scope.symbol.first.name.id}` "
                "has one for each level.",
                span,
                "for a column that is constant within each level, write the subscript of the left side",
            )
        if not is_row and (scope.variable == ROW_VARIABLE or set(subscript) != set(scope.subscript)):
            groups = self._system.get_columns(reference)
            self.assertions.append(ast.ConstantColumn(symbol.name.id, groups, span=span))

    def _get_vector_columns(self, symbol: Symbol, reference: Reference) -> tuple[str, ...]:
        """Return the columns whose levels `reference` selects from `symbol`."""
        if symbol.is_latent and not all(each in self._system.bindings for each in symbol.first.subscript):
            return ("row",)
        if not symbol.declaration:
            self._reject_combined_subscript(reference)
        if set(reference.subscript) == set(symbol.first.subscript):
            reference = replace(reference, subscript=symbol.first.subscript)
        columns = self._system.get_columns(reference)
        if (first_columns := self._columns_by_vector.setdefault(symbol, columns)) != columns:
            raise _make_shared_vector_error(symbol, (*first_columns, *columns), reference.node.span)
        return columns

    def _reject_combined_subscript(self, reference: Reference) -> None:
        vectors = self._symbols.list_vectors(reference.stem.id)
        names = [
            each.first.name.id for each in vectors if set(each.first.subscript) < set(reference.subscript)
        ]
        if len(names) > 1:
            raise MixlangError(
                f"`{format_source_span(reference.node.span)}` has two readings: one value for each "
                f"combination of levels, and the sum of {format_list(names)}.",
                reference.node.span,
                f"for the sum write {' + '.join(f'{name}[i]' for name in names)}, "
                "with a mean of 0 for all but one",
            )


def _make_shared_vector_error(symbol: Symbol, columns: Sequence[str], span: Span | None) -> MixlangError:
    name = symbol.first.stem.id
    return MixlangError(
        f"`{symbol.first.name.id}` has two readings: one vector over the labels of "
        f"{format_list(columns)}, and one vector for each.",
        span,
        f"for one vector write {name}[{columns[0]}[i]] and {name}[{columns[-1]}[i]]; "
        "for two, give each its own prior",
    )
