"""Evaluates data expressions on a table. Statistics and levels are learned once and then reused."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from functools import reduce
from math import isnan
from typing import Any

import numpy as np

from mixlang.common.arrays import Bools, Floats, Ints
from mixlang.common.errors import Diagnostic, MixlangError, Span
from mixlang.common.messages import find_closest_name, format_count, format_float, format_list
from mixlang.data.levels import (
    cross_factors,
    drop_unused_levels,
    encode_levels,
    find_level_indices,
    merge_levels,
)
from mixlang.data.table import AmbiguousColumn, CategoricalColumn, Column, NumericColumn, Table
from mixlang.functions.registry import FUNCTIONS
from mixlang.ir.bases import BasisSpec
from mixlang.ir.contrasts import Coding, create_named_coding, read_stored_coding, restore_coding
from mixlang.ir.data_expressions import DataExpr
from mixlang.ir.design_spec import FactorDeclaration, TransformState
from mixlang.model_data.bases.evaluation import evaluate_basis
from mixlang.model_data.series import evaluate_series_expr

REDUCTIONS: Mapping[str, Callable[[Floats], Any]] = {
    "mean": np.mean,
    "sd": lambda x: np.std(x, ddof=1) if len(x) > 1 else np.nan,
    "median": np.median,
    "min": np.min,
    "max": np.max,
    "sum": np.sum,
}


def get_coding(
    factor: DataExpr, factors: Mapping[str, FactorDeclaration], transform_state: TransformState
) -> Coding:
    """Return the coding of `factor` under the declarations `factors` and `transform_state`."""
    if record := transform_state.get("codings", {}).get(factor.key):
        return restore_coding(record)
    coding = factors.get(factor.name, FactorDeclaration()).coding or create_named_coding("sum", ())
    return coding.select_levels(transform_state["levels"][factor.key])


class DataEvaluator:
    """Evaluates data expressions on `table`, and adds what it learns to `transform_state`.

    A value that does not vary by row is a column of length 1. With `validate_labels`, which the first check
    of a model sets, comparing a column with a label that no row has is an error.
    """

    def __init__(
        self,
        table: Table,
        factors: Mapping[str, FactorDeclaration],
        transform_state: TransformState,
        *,
        validate_labels: bool,
    ) -> None:
        self.table, self.factors, self.transform_state = table, factors, transform_state
        self._is_first_check = validate_labels
        self.warnings: list[Diagnostic] = []
        self._column_cache: dict[DataExpr, Column] = {}
        self._categorical_cache: dict[DataExpr, CategoricalColumn] = {}
        self._code_cache: dict[DataExpr, Ints] = {}
        self._coding_cache: dict[DataExpr, Coding] = {}
        self._basis_cache: dict[BasisSpec | None, Floats] = {}

    @property
    def is_first_check(self) -> bool:
        """Return whether the model is being checked against its data for the first time."""
        return self._is_first_check

    def evaluate_numeric(self, expr: DataExpr) -> Floats:
        """Return the values of `expr`, which must be finite unless it contains the literal `inf`."""
        if expr.kind == "number" and not isnan(expr.value):
            return np.array([expr.value])
        values = self._evaluate_floats(expr)
        is_invalid = np.isnan(values) if expr.has_infinite_literal else ~np.isfinite(values)
        if is_invalid.any():
            raise self._make_undefined_error(expr, is_invalid)
        return values

    def evaluate_scalar(self, expr: DataExpr) -> float:
        """Return the value of `expr`, which does not vary by row."""
        is_literal = expr.kind == "number" and not isnan(expr.value)
        return expr.value if is_literal else float(self.evaluate_numeric(expr)[0])

    def is_factor(self, expr: DataExpr) -> bool:
        """Return whether `expr` evaluates to a categorical column."""
        return isinstance(self.evaluate_column(expr), CategoricalColumn)

    def evaluate_categorical(self, expr: DataExpr) -> CategoricalColumn:
        """Return `expr` as a categorical column, including declared and other levels that no row has."""
        if expr not in self._categorical_cache:
            if isinstance(self.evaluate_column(expr), NumericColumn):
                self.evaluate_numeric(expr)
            self._categorical_cache[expr] = self.evaluate_column(expr).to_categorical()
        return self._categorical_cache[expr]

    def evaluate_grouping(self, exprs: Sequence[DataExpr]) -> CategoricalColumn:
        """Return the factor whose levels are the combinations of the values of `exprs`."""
        return cross_factors([self.evaluate_categorical(expr) for expr in exprs])

    def get_coding(self, factor: DataExpr) -> Coding:
        """Return the coding of `factor`: the declared one, else the one stored in the data, else sum."""
        if factor.key not in self.transform_state["levels"]:
            levels = self.transform_state["levels"][factor.key] = list(
                drop_unused_levels(self.evaluate_categorical(factor)).levels
            )
            if stored := self._read_stored_coding(factor):
                self.freeze_coding(factor, stored.select_levels(levels))
        if factor not in self._coding_cache:
            self._coding_cache[factor] = get_coding(factor, self.factors, self.transform_state)
        return self._coding_cache[factor]

    def freeze_coding(self, factor: DataExpr, coding: Coding) -> None:
        """Make `coding` that of `factor`, on new rows and in saved fits too."""
        self.transform_state.setdefault("codings", {})[factor.key] = asdict(coding)
        self._coding_cache[factor] = coding

    def _read_stored_coding(self, factor: DataExpr) -> Coding | None:
        if self.factors.get(factor.name, FactorDeclaration()).coding:
            return None
        column = (
            self._evaluate_derived(factor) if factor.kind == "derived" else self.table.columns[factor.name]
        )
        if not isinstance(column, CategoricalColumn):
            return None
        stored = read_stored_coding(factor.name, observed := drop_unused_levels(column), factor.span)
        if column.contrasts and not observed.contrasts:
            self.warnings.append(describe_dropped_contrasts(factor.name, column, "sum", factor.span))
        return stored

    def format_row_location(self, rows: Bools) -> str:
        """Return the number of the first row in the mask `rows`, and the count of the others."""
        other_count = int(rows.sum()) - 1
        first = f"row {self.table.row_numbers[rows.argmax()]}"
        return f"{first} (and {format_count(other_count, 'other row')})" if other_count else first

    def evaluate_column(self, expr: DataExpr) -> Column:
        """Return the column for `expr`, memoised. The result is not checked for finiteness."""
        if expr not in self._column_cache:
            with np.errstate(all="ignore"):
                self._column_cache[expr] = self._compute_column(expr)
        return self._column_cache[expr]

    def _compute_column(self, expr: DataExpr) -> Column:
        match expr.kind:
            case "number":
                return NumericColumn(np.array([expr.value]))
            case "text":
                return CategoricalColumn(np.zeros(1, np.int64), (expr.name,))
            case "column":
                return self._apply_declaration(expr, self._read_column(expr))
            case "derived":
                return self._apply_declaration(expr, self._evaluate_derived(expr))
            case "row":
                return NumericColumn(self.table.row_numbers.astype(float))
            case "statistic":
                return NumericColumn(self._evaluate_statistic(expr))
            case "contrast":
                coding = self.get_coding(expr.args[0])
                weights = coding.get_weights(int(expr.value))
                return NumericColumn(weights[self._encode_factor(expr.args[0], coding.levels)])
            case "category":
                return NumericColumn(
                    self._encode_factor(expr.args[0], self.transform_state["levels"][expr.key]).astype(float)
                )
            case "level" | "timestamp":
                return NumericColumn(evaluate_series_expr(expr, self))
            case "basis":
                return NumericColumn(self._evaluate_basis(expr)[:, int(expr.value)])
            case "missing":
                self.evaluate_column(expr.args[0])  # new data must have the column, and every value of it
                return NumericColumn(self.table.columns[expr.args[0].name].missing.astype(float))
            case "operation":
                return self._evaluate_operation(expr)

    def _evaluate_basis(self, expr: DataExpr) -> Floats:
        if expr.basis not in self._basis_cache:
            self._basis_cache[expr.basis] = evaluate_basis(self, expr)
        return self._basis_cache[expr.basis]

    def _read_column(self, expr: DataExpr) -> Column:
        column = self.table.columns[expr.name]
        if isinstance(column, NumericColumn) and (is_invalid := np.isinf(column.values)).any():
            raise MixlangError(
                f"Column `{expr.name}` is infinite in {self.format_row_location(is_invalid)}.",
                expr.span,
                f"correct the data, or keep the other rows: where abs({expr.key}) < inf",
            )
        return column

    def _evaluate_derived(self, expr: DataExpr) -> Column:
        column = self.evaluate_column(expr.args[0])
        return column if expr.args[0].is_rowwise else column.take(np.zeros(len(self.table), np.int64))

    def _apply_declaration(self, expr: DataExpr, column: Column) -> Column:
        if (declaration := self.factors.get(expr.name)) is None:
            return column
        if (
            expr.kind == "derived"
            and isinstance(column, NumericColumn)
            and not np.isfinite(column.values).all()
        ):
            self.evaluate_numeric(expr.args[0])
        labels = column.to_categorical()
        if declaration.levels is None:
            return labels
        codes = encode_levels(labels, declaration.levels)
        if (codes < 0).any():
            unknown_code = labels.codes[codes.argmin()]
            raise MixlangError(
                f'Column `{expr.name}` has "{labels.levels[unknown_code]}" in '
                f"{self.format_row_location(labels.codes == unknown_code)}, "
                "which is not among its declared levels.",
                declaration.span,
                f'add "{labels.levels[unknown_code]}" to levels(...), or leave those rows out with `where`',
            )
        return CategoricalColumn(codes, declaration.levels, has_explicit_order=True, ordered=True)

    def _encode_factor(self, factor: DataExpr, levels: Sequence[str]) -> Ints:
        if factor not in self._code_cache:
            self._code_cache[factor] = self.encode_known_levels(
                factor.display_name, self.evaluate_categorical(factor), levels, factor.span
            )
        return self._code_cache[factor]

    def encode_known_levels(
        self, display_name: str, column: CategoricalColumn, levels: Sequence[str], span: Span | None
    ) -> Ints:
        """Return the indices in `levels` of the labels of `column`, and raise at `span` for any other."""
        codes = encode_levels(column, tuple(levels))
        if (codes < 0).any():
            raise self.make_unknown_level_error(
                display_name, column, codes, span, "use " + format_list(levels, '"', conjunction="or")
            )
        return codes

    def make_unknown_level_error(
        self, display_name: str, column: CategoricalColumn, codes: Ints, span: Span | None, fix: str
    ) -> MixlangError:
        """Return the error for the first label of `column` whose entry in `codes` is negative."""
        unknown_code = column.codes[codes.argmin()]
        return MixlangError(
            f'`{display_name}` is "{column.levels[unknown_code]}" in '
            f"{self.format_row_location(column.codes == unknown_code)}, "
            "a level that the fitted data did not have.",
            span,
            fix,
        )

    def _evaluate_floats(self, expr: DataExpr) -> Floats:
        match self.evaluate_column(expr):
            case NumericColumn(values):
                return values
            case AmbiguousColumn(_, cause, fix):
                raise MixlangError(cause, expr.span, fix)
            case CategoricalColumn(_, levels):
                if expr.kind == "text":
                    fix = f"compare a column with it, as in g[i] == {expr.key}"
                    raise MixlangError(f"{expr.key} is text, where a number is needed.", expr.span, fix)
                raise MixlangError(
                    f"`{expr.display_name}` is a factor, with levels {format_list(levels, '"', 4)}, "
                    "where a number is needed.",
                    expr.span,
                    f'compare it ({expr.key}[i] == "{"".join(levels[:1])}"), use it as an index '
                    f"(a[{expr.key}[i]]), or write `{expr.display_name}` alone as a term",
                )

    def _evaluate_statistic(self, expr: DataExpr) -> Floats:
        argument, *by = expr.args
        if not by:
            if expr.key not in self.transform_state["statistics"]:
                self.transform_state["statistics"][expr.key] = float(
                    REDUCTIONS[expr.name](self.evaluate_numeric(argument))
                )
            return np.array([self.transform_state["statistics"][expr.key]])
        groups = self.evaluate_grouping(by)
        if expr.key not in self.transform_state["by_group"]:
            values = _reduce_by_group(expr.name, self.evaluate_numeric(argument), groups.codes)
            self.transform_state["by_group"][expr.key] = dict(
                zip(groups.levels, values.tolist(), strict=True)
            )
        group_statistics = self.transform_state["by_group"][expr.key]
        codes = encode_levels(groups, tuple(group_statistics))
        if (codes < 0).any():
            fix = f"`{expr.key}` is not known for it: give the derived column itself in the new data"
            raise self.make_unknown_level_error(
                ":".join(g.display_name for g in by), groups, codes, expr.span, fix
            )
        return np.array(list(group_statistics.values()))[codes]

    def _evaluate_operation(self, expr: DataExpr) -> Column:
        function, args = expr.name, expr.args
        if function in ("==", "!=") and any(
            isinstance(self.evaluate_column(arg), CategoricalColumn) for arg in args
        ):
            return NumericColumn(1.0 * (self._compare_labels(*args) == (function == "==")))
        if function == "ifelse" and all(
            isinstance(self.evaluate_column(arg), CategoricalColumn) for arg in args[1:]
        ):
            levels = merge_levels([self.evaluate_categorical(arg) for arg in args[1:]])
            true_codes, false_codes = (
                encode_levels(self.evaluate_categorical(arg), levels) for arg in args[1:]
            )
            return CategoricalColumn(
                np.where(self.evaluate_numeric(args[0]) != 0, true_codes, false_codes), levels
            )
        values = [self._evaluate_floats(arg) for arg in args]
        spec = FUNCTIONS[function]
        result = np.asarray(reduce(spec.numpy, values) if spec.is_variadic else spec.numpy(*values), float)
        if spec.category == "test":
            # NumPy would turn the NaN of log(-1) into true or false.
            for condition in values[: 1 if function == "ifelse" else None]:
                result = np.where(np.isnan(condition), np.nan, result)
        return NumericColumn(result)

    def _compare_labels(self, left: DataExpr, right: DataExpr) -> Bools:
        if not left.is_rowwise:
            left, right = right, left
        column = self.evaluate_categorical(left)
        codes = encode_levels(
            self.evaluate_categorical(right), column.levels, across_types=not right.is_rowwise
        )
        if self._is_first_check and left.is_rowwise and not right.is_rowwise:
            declared_levels = self.factors.get(left.name, FactorDeclaration()).levels
            valid_labels = (
                declared_levels
                or (column if column.has_explicit_order else drop_unused_levels(column)).levels
            )
            label = self.evaluate_categorical(right).levels[self.evaluate_categorical(right).codes[0]]
            if find_level_indices([label], valid_labels)[0] < 0:
                closest_label = find_closest_name(label, valid_labels[:2000])
                fix = (
                    f'did you mean "{closest_label}"?'
                    if closest_label
                    else f"its labels are {format_list(valid_labels, '"')}"
                )
                raise MixlangError(f'No row has "{label}" in `{left.display_name}`.', right.span, fix)
        return np.asarray(column.codes == codes)

    def _make_undefined_error(self, expr: DataExpr, is_invalid: Bools) -> MixlangError:
        """Return the error at the innermost non-finite part of `expr` in the first row of `is_invalid`."""
        row = int(is_invalid.argmax())

        def get_row_value(subexpr: DataExpr) -> float:
            column = self.evaluate_column(subexpr)
            return (
                float(column.values[row if subexpr.is_rowwise else 0])
                if isinstance(column, NumericColumn)
                else 0.0
            )

        while nonfinite_args := [
            arg for arg in expr.row_args if not (np.isfinite(get_row_value(arg)) or arg.kind == "number")
        ]:
            expr = nonfinite_args[0]
        message = (
            f"`{expr.display_name}` is {'not a number' if np.isnan(get_row_value(expr)) else 'infinite'}"
        )
        if not expr.is_rowwise:
            return MixlangError(f"{message}.", expr.span, "change it to something finite")
        inputs = [arg for arg in expr.args if arg.kind != "number" and expr.kind == "operation"]
        input_description = " and ".join(
            f"`{arg.display_name}` is {format_float(get_row_value(arg))}" for arg in inputs[:3]
        )
        message += f" in {self.format_row_location(is_invalid)}" + (
            f", where {input_description}." if input_description else "."
        )
        return MixlangError(message, expr.span, "change the expression, or leave such rows out with `where`")


def describe_dropped_contrasts(
    factor: str, column: CategoricalColumn, coding: str, span: Span | None
) -> Diagnostic:
    """Return the warning that `coding` replaces the contrasts on `column`, since a level has no rows."""
    observed = set(drop_unused_levels(column).levels)
    unused = format_list([level for level in column.levels if level not in observed], '"', conjunction="or")
    return Diagnostic(
        f"The contrasts stored on `{factor}` are replaced by {coding} coding, since no row has {unused}.",
        span,
        f"store contrasts for the remaining levels, or choose a coding for `{factor}`",
    )


def _reduce_by_group(function: str, values: Floats, codes: Ints) -> Floats:
    counts = np.bincount(codes)
    if function in ("sum", "mean", "sd"):
        sums = np.bincount(codes, values)
        if function == "sd":
            return np.sqrt(np.bincount(codes, (values - (sums / counts)[codes]) ** 2) / (counts - 1))
        return np.asarray(sums if function == "sum" else sums / counts, float)
    sorted_values, starts = values[np.lexsort((values, codes))], np.cumsum(counts) - counts
    if function == "median":
        return np.asarray(
            (sorted_values[starts + (counts - 1) // 2] + sorted_values[starts + counts // 2]) / 2
        )
    return np.asarray(sorted_values[starts if function == "min" else starts + counts - 1])
