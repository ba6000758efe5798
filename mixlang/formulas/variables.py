"""Resolves a formula's variables to columns, and writes the statements that derive or declare them."""

import warnings
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from mixlang.common.arrays import Floats
from mixlang.common.diagnostic_collector import DiagnosticCollector
from mixlang.common.errors import Diagnostic, MixlangError, MixlangWarning
from mixlang.common.messages import find_closest_name, format_list
from mixlang.compiler.limits import MAX_POLYNOMIAL_LEVELS
from mixlang.compiler.resolve.declarations import collect_declarations
from mixlang.compiler.resolve.resolver import Resolver
from mixlang.compiler.resolve.scopes import ROW_SCOPE
from mixlang.data.levels import drop_unused_levels
from mixlang.data.table import CategoricalColumn, NumericColumn, Table
from mixlang.formulas.factor_calls import expand_factor_calls, recode_factor, sets_levels
from mixlang.formulas.factor_calls import unwrap_factor_call as unwrap_factor_call
from mixlang.formulas.name_allocator import NameAllocator, format_name
from mixlang.formulas.r_functions import R_TRUTH_VALUES, iter_value_names, translate_r_expression
from mixlang.ir.contrasts import (
    CODINGS,
    MATRIX_CODING,
    Coding,
    create_matrix_coding,
    create_named_coding,
    read_stored_coding,
)
from mixlang.ir.data_expressions import COMPARISON_OPERATORS, DataExpr
from mixlang.ir.design_spec import FactorDeclaration, create_empty_state
from mixlang.model_data.evaluator import REDUCTIONS, DataEvaluator, describe_dropped_contrasts
from mixlang.syntax import ast
from mixlang.syntax.identifiers import format_brms_label, quote_string
from mixlang.syntax.printer import format_expression, format_number
from mixlang.syntax.tree import map_operands

# A boolean is the number 0 or 1, which is its treatment coding under its own name.
_BOOLEAN_CODING = create_matrix_coding(("FALSE", "TRUE"), [(0.0, 1.0)])


@dataclass(frozen=True, eq=False)
class FormulaVariable:
    """A column of the data, or one derived from them. A factor has `labels`, and any other `values`.

    R treats a boolean as a factor, so it has `labels` too.
    """

    name: str
    values: Floats
    labels: CategoricalColumn | None = None
    coding: Coding | None = None
    source_expr: ast.Expr | None = None  # as the formula has it, unless it is a special term

    @property
    def row_reference(self) -> str:
        """Return the source text of the variable at row `i`."""
        return f"{format_name(self.name)}[i]"

    @property
    def is_boolean(self) -> bool:
        """Test whether the model uses the variable as 0 or 1, without declaring it a factor."""
        return self.coding is _BOOLEAN_CODING

    def count_columns(self, *, indicators: bool) -> int:
        """Return the number of its coded columns: one for each level with `indicators`."""
        return 1 if self.coding is None else len(self.coding.levels if indicators else self.coding.suffixes)

    def generate_columns(self, *, indicators: bool) -> Iterator[tuple[str, Floats | None]]:
        """Yield each coded column's name and its value at each level, or None for the variable itself."""
        if self.coding is None or (self.is_boolean and not indicators):
            yield self.name, None
        elif indicators:
            for index, level in enumerate(self.coding.levels):
                yield self.name + level, 1.0 * (np.arange(len(self.coding.levels)) == index)
        else:
            for index, suffix in enumerate(self.coding.suffixes):
                yield self.name + suffix, self.coding.get_weights(index)

    def format_r_label(self, name: str, *, indicators: bool) -> str:
        """Return R's label for the coded column `name`, which `generate_columns` yields."""
        if self.coding is None or indicators:
            return name
        if self.is_boolean:
            return name + "TRUE"
        is_poly = self.coding.name == "poly"
        return (
            self.name + get_r_suffixes(self.coding)[int(name.removeprefix(self.name)) - 1]
            if is_poly
            else name
        )

    def evaluate_rows(self, rows: slice, weights: Floats | None) -> Floats:
        """Return the values on `rows`: the `weights` of each row's level, or the variable itself if None."""
        return (
            self.values[rows] if self.labels is None or weights is None else weights[self.labels.codes[rows]]
        )


class RCodings(dict[str, str]):
    """The codings of single factors, with defaults for the rest as in R's `options(contrasts=)`."""

    unordered = "treatment"  # booleans too
    ordered = "poly"


def get_r_suffixes(coding: Coding) -> tuple[str, ...]:
    """Return what follows a factor's name in R's names of the coefficients of `coding`."""
    if coding.name != "poly":
        return coding.suffixes
    return (".L", ".Q", ".C", *(f"^{degree}" for degree in range(4, len(coding.levels))))[
        : len(coding.suffixes)
    ]


def select_complete_rows(table: Table, expressions: Iterable[ast.Expr], *, drop_missing: bool) -> Table:
    """Return the rows of `table` that are complete in `expressions`; levels and default priors use them.

    Raise an error for a missing value unless `drop_missing`.
    """
    column_references = {
        name.id: name for expr in expressions for name in iter_value_names(expr) if name.id in table.columns
    }
    missing_masks = {name: rows for name in column_references if (rows := table.columns[name].missing).any()}
    if missing_masks and not drop_missing:
        evaluator = DataEvaluator(table, {}, create_empty_state(), validate_labels=False)
        fix = 'pass `missing="drop"` or `--drop-missing` to leave such rows out, with the line `missing drop`'
        raise MixlangError(
            Diagnostic(
                f"Column `{name}` has no value in {evaluator.format_row_location(rows)}.",
                column_references[name].span,
                fix,
            )
            for name, rows in missing_masks.items()
        )
    if missing_masks:
        table = table.take(np.flatnonzero(~np.logical_or.reduce(list(missing_masks.values()))))
    if not len(table):
        raise MixlangError(
            f"There are no complete rows in {table.origin}.", fix="check the formula's columns"
        )
    return table


class VariableRegistry:
    """Evaluates a formula's expressions as the checker will, and collects the statements that they need.

    `table` holds the complete rows of `source_table`.
    """

    def __init__(
        self, table: Table, source_table: Table, names: NameAllocator, coding: str | Mapping[str, str]
    ) -> None:
        self.table, self._source_table, self._names = table, source_table, names
        self._default_coding, self._codings = ("sum", coding) if isinstance(coding, Mapping) else (coding, {})
        self._ordered_coding, self._boolean_coding = self._default_coding, "treatment"
        if isinstance(coding, RCodings):
            self._default_coding = self._boolean_coding = coding.unordered
            self._ordered_coding = coding.ordered
        for name in (self._default_coding, *self._codings.values()):
            if name not in CODINGS:
                raise MixlangError(
                    f"`{name}` is not a coding.",
                    fix=f"use {format_list(CODINGS, conjunction='or')}",
                )
        self._evaluator = DataEvaluator(table, {}, create_empty_state(), validate_labels=True)
        self._variables: dict[ast.Expr, FormulaVariable] = {}
        self._derived_names: dict[ast.Expr, str] = {}
        self._coded_names: dict[tuple[str, str, bytes], str] = {}
        self._factor_clauses: dict[str, dict[str, str]] = {}
        self._definitions: list[str] = []
        self._used_coding_keys: set[str] = set()

    def write_statements(self) -> list[str]:
        """Return the `factor` declarations and derived columns. Raise an error for an unused coding."""
        for name in self._codings.keys() - self._used_coding_keys:
            closest_name = find_closest_name(name, self._used_coding_keys)
            fix = (
                f"did you mean `{closest_name}`?"
                if closest_name
                else f"remove it, or write `factor({name})` in the formula"
            )
            raise MixlangError(
                f"A coding is given for `{name}`, which is no factor among the terms.", fix=fix
            )
        declarations = (
            " ".join(["factor", format_name(name), *sorted(parts.values(), reverse=True)])
            for name, parts in self._factor_clauses.items()
        )
        return [*declarations, *self._definitions]

    def declare_factor(self, name: str, **clauses: str) -> None:
        """Add `clauses`, such as `levels` or `coding`, to the declaration of the factor `name`."""
        self._factor_clauses.setdefault(name, {}).update(
            {key: f"{key}({text})" for key, text in clauses.items()}
        )

    def translate_expression(self, expr: ast.Expr) -> ast.Expr:
        """Translate the R expression `expr` to a row-wise model expression."""
        row_expr = translate_r_expression(expand_factor_calls(expr, self), self.table.columns)
        has_dropped_rows = len(self.table) < len(self._source_table)
        return self._summarize_before_dropping(row_expr) if has_dropped_rows else row_expr

    def _summarize_before_dropping(self, expr: ast.Expr) -> ast.Expr:
        """Replace each summary in `expr` by its value in R: that of all rows with its columns."""
        match expr := map_operands(expr, self._summarize_before_dropping):
            case ast.Call(ast.Name(("scale" | "center",)), (_,), ()):
                return self._scale_before_dropping(expr)
            case ast.Call(function, (_,), ()) if function.id in REDUCTIONS:
                rows = select_complete_rows(self._source_table, [expr], drop_missing=True)
                if len(rows) > len(self.table):
                    evaluator = DataEvaluator(rows, {}, create_empty_state(), validate_labels=False)
                    value = float(np.ravel(evaluator.evaluate_numeric(self._resolve_data_expr(expr)))[0])
                    magnitude = ast.Number(abs(value), span=expr.span)
                    return ast.Unary("-", magnitude, span=expr.span) if value < 0 else magnitude
        return expr

    def _scale_before_dropping(self, call: ast.Call) -> ast.Expr:
        """Expand the `scale(x)` or `center(x)` in `call` as R does: on all rows with `x`, dropped or not."""
        (operand,) = call.args
        values = self._evaluate_source_rows(operand)
        if len(values) <= len(self.table):
            return call
        mean, sd = (
            ast.Number(float(value), span=call.span) for value in (abs(values.mean()), values.std(ddof=1))
        )
        centered = ast.Sum((operand, mean), ("+", "+" if values.mean() < 0 else "-"), span=call.span)
        return centered if call.function.id == "center" else ast.Binary("/", centered, sd, span=call.span)

    def _evaluate_source_rows(self, row_expr: ast.Expr) -> Floats:
        evaluator = DataEvaluator(self._source_table, {}, create_empty_state(), validate_labels=False)
        column = evaluator.evaluate_column(self._resolve_data_expr(row_expr))
        return column.values[np.isfinite(column.values)] if isinstance(column, NumericColumn) else np.empty(0)

    def evaluate_before_dropping(self, expr: ast.Expr) -> Floats:
        """Return the finite values of the R expression `expr` on all rows, dropped or not."""
        return self._evaluate_source_rows(self.translate_expression(expr))

    def evaluate_labels_before_dropping(self, expr: ast.Expr) -> CategoricalColumn:
        """Evaluate `expr` as a categorical column on all rows that have its columns, dropped or not."""
        rows = select_complete_rows(self._source_table, [expr], drop_missing=True)
        return VariableRegistry(rows, self._source_table, self._names, "treatment").evaluate_categorical(expr)

    def _build_data_expr(self, expr: ast.Expr) -> DataExpr:
        return self._resolve_data_expr(self.translate_expression(expr))

    def _resolve_data_expr(self, row_expr: ast.Expr) -> DataExpr:
        diagnostics = DiagnosticCollector()
        resolver = Resolver(
            collect_declarations(ast.Program(()), diagnostics), self.table.columns, diagnostics
        )
        data_expr = resolver.resolve_data(row_expr, ROW_SCOPE, "A term")
        diagnostics.raise_if_errors()
        assert data_expr is not None
        return data_expr

    def evaluate_numeric(self, expr: ast.Expr) -> Floats:
        """Evaluate `expr` to one number per row."""
        return np.broadcast_to(self._evaluator.evaluate_numeric(self._build_data_expr(expr)), len(self.table))

    def is_factor(self, expr: ast.Expr) -> bool:
        """Test whether `expr` is categorical or a call of `factor`."""
        return unwrap_factor_call(expr) is not expr or self._evaluator.is_factor(self._build_data_expr(expr))

    def evaluate_categorical(self, expr: ast.Expr) -> CategoricalColumn:
        """Evaluate `expr` as a categorical column, including its unused levels."""
        data_expr = self._build_data_expr(unwrap_factor_call(expr))
        if not data_expr.is_rowwise:
            raise MixlangError(
                f"`{format_expression(expr)}` is one value, where a column is needed.",
                expr.span,
                "name a column, unquoted",
            )
        column = DataEvaluator(
            self.table, {data_expr.name: FactorDeclaration()}, create_empty_state(), validate_labels=True
        ).evaluate_categorical(data_expr)
        return recode_factor(expr, column, self)

    def ensure_column(self, expr: ast.Expr) -> str:
        """Return the name of the column that holds `expr`, and define a derived column if necessary."""
        if isinstance(expr, ast.Name) and expr.id in self.table.columns:
            return expr.id
        if expr not in self._derived_names:
            body = format_expression(self.translate_expression(unwrap_factor_call(expr)))
            self._derived_names[expr] = self.define_column(format_brms_label(format_expression(expr)), body)
        return self._derived_names[expr]

    def define_column(self, requested_name: str, body: str) -> str:
        """Define a derived column as `body`, and return the variant of `requested_name` that it gets."""
        name = self._names.allocate_column_name(requested_name)
        self._definitions.append(f"{format_name(name)}[i] = {body}")
        return name

    def register_variable(self, expr: ast.Expr, variable: FormulaVariable) -> None:
        """Make `variable` that of `expr`, a special term."""
        self._variables[expr] = variable

    def ensure_grouping_column(self, expr: ast.Expr) -> str:
        """Validate `expr` as a grouping factor, and return the name of its column."""
        self.evaluate_categorical(expr)
        return self.ensure_column(unwrap_factor_call(expr))

    def get_variable(self, expr: ast.Expr) -> FormulaVariable:
        """Return the variable for `expr`, which is created on first use."""
        if expr not in self._variables:
            if self.is_factor(expr):
                self._variables[expr] = self._create_factor_variable(expr)
            else:
                self._variables[expr] = (
                    self._create_boolean_variable(expr)
                    if self.is_boolean(expr)
                    else self._create_numeric_variable(expr)
                )
        return self._variables[expr]

    def is_boolean(self, expr: ast.Expr) -> bool:
        """Test whether `expr` is a boolean column or a condition."""
        match expr:
            case ast.Name() if expr.id in self.table.columns:
                return isinstance(column := self.table.columns[expr.id], NumericColumn) and column.is_boolean
            case ast.Name():
                return expr.id in R_TRUTH_VALUES
            case ast.Binary(op) | ast.Unary(op):
                return op in (*COMPARISON_OPERATORS, "and", "or", "not")
            case ast.Call(ast.Name(("I",)), branches) | ast.Call(ast.Name(("ifelse",)), (_, *branches)):
                return all(map(self.is_boolean, branches))
        return False

    def _create_numeric_variable(self, expr: ast.Expr) -> FormulaVariable:
        values = self.evaluate_numeric(expr)
        return FormulaVariable(self.ensure_column(expr), values, source_expr=expr)

    def _create_boolean_variable(self, expr: ast.Expr) -> FormulaVariable:
        key, values = _get_coding_key(expr), self.evaluate_numeric(expr)
        if self._codings.get(key, self._boolean_coding) != "treatment":
            return self._create_factor_variable(expr)
        self._used_coding_keys.add(key)
        return FormulaVariable(
            self.ensure_column(expr),
            values,
            CategoricalColumn(values.astype(np.int64), _BOOLEAN_CODING.levels),
            _BOOLEAN_CODING,
            expr,
        )

    def _create_factor_variable(self, expr: ast.Expr) -> FormulaVariable:
        labels = drop_unused_levels(self.evaluate_categorical(expr))
        if len(labels.levels) < 2:
            message = (
                f'`{format_expression(expr)}` is "{labels.levels[0]}" in every row, '
                "so it has no effect to estimate."
            )
            raise MixlangError(message, expr.span, "remove the term")
        coding = self._select_coding(expr, labels)
        if coding.name == "poly" and len(labels.levels) > MAX_POLYNOMIAL_LEVELS:
            raise MixlangError(
                f"`poly` codes at most {MAX_POLYNOMIAL_LEVELS} levels, got {len(labels.levels):,}.",
                expr.span,
                "choose another coding",
            )
        name = self.ensure_column(expr)
        self.declare_factor(name, coding=_format_coding(coding))
        if coding.name == MATRIX_CODING or sets_levels(expr):
            self._declare_levels(name, labels)
        return FormulaVariable(name, np.empty(0), labels, coding, expr)

    def _select_coding(self, expr: ast.Expr, labels: CategoricalColumn) -> Coding:
        """Return the coding given for this factor, else the one stored on it, else that of all factors."""
        self._used_coding_keys.add(key := _get_coding_key(expr))
        default_coding = self._ordered_coding if labels.ordered else self._default_coding
        if key not in self._codings or (isinstance(expr, ast.Call) and expr.function.id == "C"):
            if stored := read_stored_coding(key, labels, expr.span):
                return stored
            if (column := self.evaluate_categorical(expr)).contrasts:
                diagnostic = describe_dropped_contrasts(key, column, default_coding, expr.span)
                warnings.warn(str(diagnostic), MixlangWarning, stacklevel=1)
        return create_named_coding(self._codings.get(key, default_coding), labels.levels)

    def _declare_levels(self, name: str, labels: CategoricalColumn) -> None:
        if "levels" not in self._factor_clauses[name]:
            self.declare_factor(name, levels=", ".join(map(quote_string, labels.levels)))

    def define_coded_column(self, factor: FormulaVariable, requested_name: str, weights: Floats) -> str:
        """Return the name of a derived column that holds the `weights` of the levels of `factor`."""
        assert factor.labels is not None
        key = (factor.name, requested_name, weights.tobytes())
        if key not in self._coded_names:
            name = self._coded_names[key] = self._names.allocate_column_name(requested_name, factor.name)
            if factor.is_boolean:
                # Linear in the boolean, so that a prediction at its mean averages the two values.
                body = factor.row_reference if weights[1] else f"1 - {factor.row_reference}"
            else:
                body = _format_contrast_sum(factor, factor.labels.levels, weights)
                # Otherwise an unknown level in new data would be treated as one whose columns are all 0.
                self._declare_levels(factor.name, factor.labels)
            self._definitions.append(f"{format_name(name)}[i] = {body}")
        return self._coded_names[key]


def _get_coding_key(expr: ast.Expr) -> str:
    operand = unwrap_factor_call(expr)
    return operand.id if isinstance(operand, ast.Name) else format_expression(operand)


def _format_coding(coding: Coding) -> str:
    if coding.name != MATRIX_CODING:
        return coding.name
    vectors = [
        f"[{', '.join(format_number(weight + 0.0) for weight in column)}]" for column in coding.columns
    ]
    if coding != create_matrix_coding(coding.levels, coding.columns):
        vectors = [
            f"{format_name(name)}={vector}" for name, vector in zip(coding.suffixes, vectors, strict=True)
        ]
    return ", ".join(vectors)


def _format_contrast_sum(factor: FormulaVariable, levels: tuple[str, ...], weights: Floats) -> str:
    weighted_conditions = [
        (weights[index], f"{factor.row_reference} == {quote_string(levels[index])}")
        for index in np.flatnonzero(weights)
    ]
    if len(weighted_conditions) == 1 and weighted_conditions[0][0] == 1:
        return weighted_conditions[0][1]
    text = ""
    for weight, condition in weighted_conditions:
        multiplier = "" if abs(weight) == 1 else f"{format_number(abs(weight))} * "
        text += f" {'-' if weight < 0 else '+'} {multiplier}({condition})"
    return text.removeprefix(" +").strip() or f"0 * ({factor.row_reference} == {quote_string(levels[0])})"
