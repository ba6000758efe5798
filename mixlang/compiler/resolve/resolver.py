"""Resolves each name in an expression to a column, definition or parameter, and inlines definitions."""

from collections.abc import Collection
from math import inf, pi

from mixlang.common.diagnostic_collector import DiagnosticCollector, LimitExceededError
from mixlang.common.errors import MixlangError, Span
from mixlang.common.messages import find_closest_name, format_list, format_source_span
from mixlang.compiler.limits import MAX_EXPRESSION_DEPTH, MAX_NODE_COUNT
from mixlang.compiler.resolve.calls import apply_function, resolve_call
from mixlang.compiler.resolve.declarations import (
    ROW_VARIABLES,
    Declarations,
    DefinitionDeclaration,
    get_index_variables,
    get_literal_label,
)
from mixlang.compiler.resolve.expressions import (
    ERROR_EXPR,
    InlinedDefinition,
    LabelIndex,
    LevelIndex,
    ParameterReference,
    ResolvedCall,
    ResolvedExpr,
    is_vector,
    iter_leaves,
)
from mixlang.compiler.resolve.scopes import ResolutionScope
from mixlang.ir.data_expressions import (
    DataExpr,
    IndexKey,
    make_column,
    make_derived_column,
    make_literal,
    make_row_number,
    make_text,
)
from mixlang.syntax import ast
from mixlang.syntax.identifiers import canonicalize_name, quote_column_name

CONSTANTS = {"pi": pi, "π": pi, "inf": inf, "Inf": inf, "∞": inf}


class Resolver:
    """Translates AST expressions into resolved expressions, and records indices and inlined definitions."""

    def __init__(
        self, declarations: Declarations, columns: Collection[str], collector: DiagnosticCollector
    ) -> None:
        self.declarations, self.columns, self.collector = declarations, dict.fromkeys(columns), collector
        self.index_uses: list[tuple[str, IndexKey | LevelIndex, Span | None]] = []  # (vector, index, span)
        self.inlined_definitions: set[str] = set()  # the definitions that were substituted
        self.matrix_definitions: set[str] = set()  # the definitions that are parts of a covariance
        self.assumes_columns = False  # treat an unknown `x[i]` as a column
        self.priors = {
            target.canonical_name: target for prior in declarations.priors for target in prior.targets
        }
        self._body_cache: dict[tuple[str, IndexKey | LevelIndex | LabelIndex | None], ResolvedExpr] = {}
        self._inlining_stack: list[DefinitionDeclaration] = []
        self._depth = self._step_count = 0

    def resolve_expression(self, expr: ast.Expr, scope: ResolutionScope) -> ResolvedExpr:
        """Resolve the scalar or vector `expr` in `scope`. Return `ERROR_EXPR` after reporting an error."""
        self._depth, self._step_count = self._depth + 1, self._step_count + 1
        resolved: ResolvedExpr = ERROR_EXPR
        _validate_expression_size(self._depth, self._step_count // 4, expr.span)
        with self.collector.catch_errors(expr.span):
            resolved = self._resolve_node(expr, scope)
        self._depth -= 1
        _validate_expression_size(resolved.depth, resolved.size, expr.span)
        return resolved

    def resolve_numeric(self, expr: ast.Expr, scope: ResolutionScope) -> ResolvedExpr:
        """Resolve `expr` in `scope`, and report an error if it is a vector."""
        if is_vector(resolved := self.resolve_expression(expr, scope)):
            message = f"`{format_source_span(expr.span)}` is a vector, where a number is needed."
            self.collector.add(
                message, expr.span, "a vector or softmax(...) is an argument of a distribution"
            )
            return ERROR_EXPR
        return resolved

    def resolve_data(self, expr: ast.Expr, scope: ResolutionScope, role: str) -> DataExpr | None:
        """Resolve `expr`, which must contain only data, or return None. `role` describes it in errors."""
        resolved = self.resolve_numeric(expr, scope)
        if isinstance(resolved, DataExpr):
            return resolved
        references = [leaf for leaf in iter_leaves(resolved) if isinstance(leaf, ParameterReference)]
        if ERROR_EXPR not in references:
            reference = references[0]
            fix = (
                f"write {quote_column_name(reference.name)}[i] for the column"
                if reference.name in self.columns
                else None
            )
            message = f"{role} must be made of data, but `{reference.name}` is a parameter."
            self.collector.add(message, reference.span, fix or "use only columns and numbers here")
        return None

    def find_column(self, name: str, span: Span | None) -> DataExpr | None:
        """Return the column or derived column `name`, or None."""
        if name in self.columns:
            return make_column(name, span)
        if (definition := self._find_definition(name, "row")) and isinstance(
            body := self.inline_definition(definition, None, span), DataExpr
        ):
            return body
        return None

    def inline_definition(
        self,
        definition: DefinitionDeclaration,
        level: IndexKey | LevelIndex | LabelIndex | None,
        span: Span | None,
    ) -> ResolvedExpr:
        """Return the resolved body of `definition`, with its index variable bound to `level`."""
        target = definition.target
        self.inlined_definitions.add(target.canonical_name)
        if any(other is definition for other in self._inlining_stack):
            path = [
                other.target.name for other in self._inlining_stack[self._inlining_stack.index(definition) :]
            ]
            through = f", through {format_list(path[1:])}" if path[1:] else ""
            message = f"`{target.name}` is defined in terms of itself{through}."
            raise MixlangError(message, span, "a definition is an equation, not an update: use a new name")
        if (target.canonical_name, level) not in self._body_cache:
            self._inlining_stack.append(definition)
            body = self.resolve_expression(definition.right, ResolutionScope(target.index_variables, level))
            self._inlining_stack.pop()
            if definition.inverse_link and not is_vector(body):
                body = apply_function(definition.inverse_link, [body], definition.right.span)
            elif definition.inverse_link:
                raise MixlangError("A link cannot be applied to a vector.", target.span, "remove the link")
            self._body_cache[target.canonical_name, level] = body
        body, is_row_definition = (
            self._body_cache[target.canonical_name, level],
            target.index_variables == ROW_VARIABLES,
        )
        if not isinstance(body, DataExpr):
            return InlinedDefinition(target.name, body, is_row_definition, span=span)
        return make_derived_column(target.name, body, span) if is_row_definition else body

    def _find_definition(self, name: str, kind: str) -> DefinitionDeclaration | None:
        definition = self.declarations.definitions.get(name)
        return definition if definition and _get_definition_kind(definition) == kind else None

    def _resolve_node(self, expr: ast.Expr, scope: ResolutionScope) -> ResolvedExpr:
        match expr:
            case ast.Number(value):
                return make_literal(value, expr.span)
            case ast.Text(value):
                return make_text(value, expr.span)
            case ast.Name():
                return self._resolve_name(expr, scope)
            case ast.Index():
                return self._resolve_index(expr, scope)
            case ast.Call():
                return resolve_call(self, expr, scope)
            case ast.Unary(op, operand):
                return apply_function(
                    "neg" if op == "-" else op, [self.resolve_numeric(operand, scope)], expr.span
                )
            case ast.Binary(op, left, right):
                return apply_function(
                    op, [self.resolve_numeric(left, scope), self.resolve_numeric(right, scope)], expr.span
                )
            case ast.Sum(terms, signs):
                resolved_terms = [self.resolve_numeric(term, scope) for term in terms]
                signed = zip(resolved_terms, signs, strict=True)
                return apply_function(
                    "+", [f if s == "+" else apply_function("neg", [f], f.span) for f, s in signed], expr.span
                )
            case ast.Vector(items):
                return ResolvedCall(
                    "vector", tuple(self.resolve_numeric(item, scope) for item in items), span=expr.span
                )
        raise MixlangError(
            f"`{format_source_span(expr.span)}` is not a value.", expr.span, "it belongs after a ~"
        )

    def _resolve_name(self, name: ast.Name, scope: ResolutionScope) -> ResolvedExpr:
        key = canonicalize_name(name.parts)
        is_column = name.id in self.columns or self._find_definition(key, "row")
        if definition := self._find_definition(key, "scalar"):
            if name.id in self.columns and (scope.allows_unindexed or scope.variables == ROW_VARIABLES):
                message = f"`{name.id}` has two readings: the column, and the definition `{name.id} = ...`."
                raise MixlangError(message, name.span, "give the definition another name")
            return self.inline_definition(definition, None, name.span)
        if name.id in CONSTANTS and key not in self.priors and not (scope.allows_unindexed and is_column):
            return make_literal(CONSTANTS[name.id], name.span)
        if scope.allows_unindexed and (is_column or key not in self.priors):
            return self._resolve_row_value(name, name.span)
        definition = self.declarations.definitions.get(key)
        if definition and key not in self.priors and not self._is_term(definition, scope):
            index = "i" if _get_definition_kind(definition) == "row" else "g[i]"
            message = (
                f"`{name.id}` is defined for each {_get_definition_kind(definition)}, so it needs an index."
            )
            raise MixlangError(message, name.span, f"write {name.id}[{index}]")
        if name.id in scope.variables and key not in self.priors:
            fix = (
                "write row[i] for the row's number"
                if scope.variables == ROW_VARIABLES
                else "index a column with it"
            )
            raise MixlangError(f"`{name.id}` is an index, not a value.", name.span, fix)
        return ParameterReference(name.parts, span=name.span)

    def _is_term(self, definition: DefinitionDeclaration, scope: ResolutionScope) -> bool:
        """Return whether the unindexed name of `definition` may be the coefficient of a derived column."""
        if (
            _get_definition_kind(definition) != "row"
            or scope.variables != ROW_VARIABLES
            or definition in self._inlining_stack
        ):
            return False
        return isinstance(self.inline_definition(definition, None, None), DataExpr)

    def _resolve_row_value(self, name: ast.Name, span: Span | None) -> ResolvedExpr:
        if name.id in self.columns:
            return make_column(name.id, span)
        if definition := self._find_definition(canonicalize_name(name.parts), "row"):
            return self.inline_definition(definition, None, span)
        if name.id == "row":
            return make_row_number(span)
        if self.assumes_columns:
            self.columns[name.id] = None
            return make_column(name.id, span)
        raise self.make_unknown_column_error(name.id, span)

    def make_unknown_column_error(self, name: str, span: Span | None) -> MixlangError:
        """Return the error for `name[i]` at `span`, where `name` has no value for each row."""
        if other := self.declarations.definitions.get(name):
            fix = (
                f"write {name}[g[i]]"
                if other.target.index_variables
                else f"write {name}, or define {name}[i] = ..."
            )
            return MixlangError(f"`{name}` is not defined for each row.", span, fix)
        row_definitions = [
            d.target.name for d in self.declarations.definitions.values() if _get_definition_kind(d) == "row"
        ]
        closest_name = find_closest_name(name, [*self.columns, *row_definitions])
        fix = (
            f"did you mean `{closest_name}`?"
            if closest_name
            else f"the columns are {format_list(list(self.columns), max_items=12)}"
        )
        if prior := self.priors.get(name):
            fix = f"write {name}[g[i]] for a value per level of a column g, or {name}[row[i]] for one per row"
            fix = fix if prior.index_variables else f"`{name}` is one number: write it without an index"
        return MixlangError(f"`{name}` is neither a column nor defined for each row.", span, fix)

    def _resolve_index(self, expr: ast.Index, scope: ResolutionScope) -> ResolvedExpr:
        if (variables := get_index_variables(expr)) is not None:
            if variables != scope.variables:
                raise self._make_invalid_index_error(expr, variables, scope)
            return (
                self._resolve_row_value(expr.name, expr.span)
                if variables == ROW_VARIABLES
                else self._resolve_level_value(expr, scope)
            )
        labels = [get_literal_label(index) for index in expr.indices]
        if None not in labels:
            return self._resolve_vector_element(expr, LabelIndex(":".join(map(str, labels))))
        key = []
        index_expr: DataExpr | None
        for index in expr.indices:
            if (
                isinstance(index, ast.Index)
                and get_index_variables(index) == scope.variables != ROW_VARIABLES
            ):
                index_expr = self._resolve_level_column(index, scope)
            elif isinstance(index, ast.Name | ast.Dot):
                raise self._make_invalid_index_error(
                    expr, (index.id if isinstance(index, ast.Name) else ".",), scope
                )
            elif isinstance(index, ast.Sum) and any(isinstance(term, ast.Name) for term in index.terms):
                fix = "put the shifted values in a column of the data"
                raise MixlangError("An index cannot be shifted: rows have no order.", index.span, fix)
            elif (index_expr := self.resolve_data(index, scope, "An index")) is None:
                return ERROR_EXPR
            if not index_expr.is_rowwise:
                fix = 'index by columns, as in p[g[i], h[i]], or by labels, as in p["a", "b"]'
                raise MixlangError(
                    f"The index `{format_source_span(index.span)}` is not a column.", index.span, fix
                )
            key.append(index_expr)
        return self._resolve_vector_element(expr, tuple(key))

    def _resolve_level_column(self, index: ast.Index, scope: ResolutionScope) -> DataExpr:
        if (column := self.find_column(index.name.id, index.span)) is None:
            raise self.make_unknown_column_error(index.name.id, index.span)
        if isinstance(scope.level, LabelIndex):
            message = (
                f"`{format_source_span(index.span)}` is read from the rows, so it has no value at a "
                "fixed label."
            )
            raise MixlangError(message, index.span, "index the definition by a column")
        return column

    def _resolve_level_value(self, expr: ast.Index, scope: ResolutionScope) -> ResolvedExpr:
        name, key = expr.name.id, canonicalize_name(expr.name.parts)
        is_parameter = bool((prior := self.priors.get(key)) and prior.index_variables)
        is_column = name in self.columns or self._find_definition(key, "row") is not None
        if is_column and not (is_parameter or self._find_definition(key, "level")):
            return self._resolve_level_column(expr, scope)
        if is_column and name not in self.declarations.self_indexed:
            message = (
                f"`{format_source_span(expr.span)}` has two readings: the column, and the vector "
                "of that name."
            )
            raise MixlangError(message, expr.span, "give the vector another name")
        assert scope.level is not None
        return self._resolve_vector_element(expr, scope.level)

    def _resolve_vector_element(
        self, expr: ast.Index, index: IndexKey | LevelIndex | LabelIndex
    ) -> ResolvedExpr:
        key = canonicalize_name(expr.name.parts)
        if not isinstance(index, LabelIndex):
            self.index_uses.append((key, index, expr.span))
        if definition := self._find_definition(key, "level"):
            return self.inline_definition(definition, index, expr.span)
        if (other := self.declarations.definitions.get(key)) and key not in self.priors:
            name = other.target.name
            fix = f"define it as {name}[j] = ..."
            raise MixlangError(f"`{name}` is not defined for each level of a column.", expr.span, fix)
        return ParameterReference(expr.name.parts, index, span=expr.span)

    def _make_invalid_index_error(
        self, expr: ast.Index, variables: tuple[str, ...], scope: ResolutionScope
    ) -> MixlangError:
        name, index, text = expr.name.id, ", ".join(variables), format_source_span(expr.span)
        scope_index = ", ".join(scope.variables)
        if index in self.columns and index != "i":
            fix = f"write {name}[{quote_column_name(index)}[{scope_index or 'i'}]]"
            return MixlangError(f"The column `{index}` needs an index of its own.", expr.span, fix)
        if not scope.variables:
            fix = f"put [{index}] on the left too, or use a summary such as mean(x)"
            return MixlangError(f"`{text}` has many values, but the left side has one.", expr.span, fix)
        if scope.variables == ROW_VARIABLES:
            fix = f"write {name}[i] for a column, or {name}[g[i]] for the row's level of a column g"
            return MixlangError(f"`{text}` does not say which value a row takes.", expr.span, fix)
        fix = f"write {name}[j] on the right of p[j]; a column must be constant within each level"
        return MixlangError(
            f"`{text}` has the index `{index}`, but the left side has `{scope_index}`.", expr.span, fix
        )


def _get_definition_kind(definition: DefinitionDeclaration) -> str:
    variables = definition.target.index_variables
    return "row" if variables == ROW_VARIABLES else "level" if variables else "scalar"


def _validate_expression_size(depth: int, size: int, span: Span | None) -> None:
    if depth > MAX_EXPRESSION_DEPTH:
        message = f"With its definitions substituted, this is nested more than {MAX_EXPRESSION_DEPTH} deep."
        raise LimitExceededError(message, span, "use fewer layers of definitions")
    validate_node_count(size, span)


def validate_node_count(size: int, span: Span | None) -> None:
    """Raise `LimitExceededError` at `span` if `size` exceeds `MAX_NODE_COUNT`."""
    if size > MAX_NODE_COUNT:
        message = f"With its definitions substituted, the model has more than {MAX_NODE_COUNT:,} parts."
        raise LimitExceededError(
            message, span, "look for definitions that each use the one before more than once"
        )
