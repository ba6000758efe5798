"""Applies what a script says about its data: row filters, factor conversions and contrasts."""

import unicodedata
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np

from mixlang.common.arrays import Floats
from mixlang.common.errors import Diagnostic, MixlangError
from mixlang.compiler.resolve.calls import SUMMARY_FUNCTIONS
from mixlang.data.levels import drop_unused_levels, encode_levels, is_numeral
from mixlang.data.table import CategoricalColumn, Column, NumericColumn, StoredContrasts, Table
from mixlang.formulas.name_allocator import NameAllocator
from mixlang.formulas.r_calls.data_argument import DataArgumentReader, is_file_read
from mixlang.formulas.r_calls.formula_text import FormulaPrinter
from mixlang.formulas.r_calls.row_numbers import ROW_NUMBER_COLUMN, read_row_numbers
from mixlang.formulas.r_calls.script import Assignment, CallSite, RScript
from mixlang.formulas.r_calls.syntax import RCall, RName, RNode, RNumber, RString, iter_nodes
from mixlang.formulas.r_calls.values import NULL, ValueReader, match_arguments
from mixlang.formulas.r_functions import translate_r_expression
from mixlang.formulas.variables import (
    RCodings,
    VariableRegistry,
    get_r_suffixes,
    select_complete_rows,
    unwrap_factor_call,
)
from mixlang.ir.contrasts import R_CONTRAST_FUNCTIONS, read_stored_coding
from mixlang.syntax import ast
from mixlang.syntax.parser import parse_expression
from mixlang.syntax.printer import format_expression

_FACTOR_FUNCTIONS = ("factor", "as.factor", "ordered", "as.ordered", "relevel")
_DROPPING_ACTIONS = ("na.omit", "na.exclude")


class DataSteps:
    """The table of the call at `site` of `script`, after the steps that are understood."""

    def __init__(self, script: RScript, site: CallSite, values: ValueReader, table: Table) -> None:
        self._script, self._site, self._values = script, site, values
        self._printer = FormulaPrinter(values, table.columns, "base")
        self.table = table
        self.codings = RCodings()
        self.conditions: list[ast.Expr] = []
        self.reordered_columns: set[str] = set()
        self.table_name: str | None = None
        self.selected_columns = tuple(table.columns)
        self._droplevels_index: int | None = None
        self._unrun_steps: list[tuple[str | None, Assignment]] = []  # with the column that each one changes
        for name, column in table.columns.items():
            if isinstance(column, CategoricalColumn) and not column.has_explicit_order:
                self._sort_levels(name, column)

    def _sort_levels(self, name: str, column: CategoricalColumn) -> None:
        """Order text as R does in an English locale, where `a` precedes `B`."""
        if all(map(is_numeral, column.levels)):
            return
        levels = tuple(sorted(column.levels, key=_get_collation_key))
        if levels != column.levels:
            codes = encode_levels(column, levels, across_types=False)
            self._set_column(name, CategoricalColumn(codes, levels, has_explicit_order=True))

    def _set_column(self, name: str, column: CategoricalColumn) -> None:
        self.table = replace(self.table, columns={**self.table.columns, name: column})
        self.reordered_columns.add(name)

    def read_data_argument(self, node: RNode) -> None:
        """Read the table's name and the row filters from the argument `data`."""
        reader = DataArgumentReader(self._script, self._values, self.table.columns)
        reader.read_expression(node)
        self.table_name, self.selected_columns = reader.table_name, tuple(reader.columns)
        self._droplevels_index = reader.droplevels_index
        for condition in reader.conditions:
            self._add_condition(condition, "data")

    def read_subset_argument(self, node: RNode) -> None:
        """Read the row filters from the argument `subset`."""
        reader = DataArgumentReader(self._script, self._values, self.table.columns)
        is_column = isinstance(node, RName) and node.id in self.table.columns
        numbered_rows = (
            None if self.conditions or is_column else read_row_numbers(self._values, node, self.table.columns)
        )
        for condition in numbered_rows or reader.iter_conjuncts(node):
            self._add_condition(condition, "subset")

    def _add_condition(self, node: RNode, argument: str) -> None:
        """Keep the rows for which `node`, a part of `argument`, is true."""
        if ROW_NUMBER_COLUMN not in self.table.columns and any(
            part == RName(ROW_NUMBER_COLUMN) and part.span for part in iter_nodes(node)
        ):  # `read_row_numbers` gives its names no span, so this one is the script's
            raise MixlangError(f"The data has no column `{ROW_NUMBER_COLUMN}`.", node.span)
        self._printer.table_names.clear()
        condition = parse_expression(self._printer.format_value(node), argument)
        if owners := self._printer.table_names - {self.table_name, ".data", "."}:
            message = f"`{argument}` selects rows by an element of `{min(owners)}`, which is not the data."
            raise MixlangError(message, node.span, "write its value, or select the rows in the data")
        names = {part.id for part in iter_nodes(node) if isinstance(part, RName)} & self.table.columns.keys()
        # R keeps a row where `NA | TRUE`, and mixlang's `where` drops it.
        has_missing = any(self.table.columns[name].missing.any() for name in names)
        is_partial = any(isinstance(part, RCall) and part.function in ("|", "!") for part in iter_nodes(node))
        if not self._create_registry(condition).is_boolean(condition) or (has_missing and is_partial):
            message = f"`{argument}` must select rows by comparing columns that have no missing value."
            raise MixlangError(message, node.span, "select the rows in the data")
        # Each `where` reads all rows, and a summary of a missing value is missing in R.
        functions = {part.function for part in iter_nodes(node) if isinstance(part, RCall)}
        if (summaries := functions.intersection(SUMMARY_FUNCTIONS)) and (self.conditions or has_missing):
            message = (
                f"`{min(summaries)}()` in `{argument}` must precede other conditions, on complete columns."
            )
            raise MixlangError(message, node.span, "select the rows in the data")
        self.conditions.append(condition)

    def _create_registry(self, expr: ast.Expr) -> VariableRegistry:
        numbers = NumericColumn(self.table.row_numbers.astype(float))
        numbered_table = replace(self.table, columns={ROW_NUMBER_COLUMN: numbers, **self.table.columns})
        table = select_complete_rows(numbered_table, [expr], drop_missing=True)
        return VariableRegistry(table, table, NameAllocator(()), "treatment")

    def select_rows(self) -> Table:
        """Return the `selected_columns` of `table`, in the rows that pass all `conditions`."""
        table = self._filter_rows(self.conditions)
        if self._droplevels_index is None:
            return table
        columns = dict(table.columns)
        for name, column in self._filter_rows(self.conditions[: self._droplevels_index]).columns.items():
            if isinstance(column, CategoricalColumn) and column.contrasts is None:
                levels = drop_unused_levels(column).levels
                codes = encode_levels(columns[name].to_categorical(), levels, across_types=False)
                columns[name] = replace(column, codes=codes, levels=levels)
        return replace(table, columns=columns)

    def _filter_rows(self, conditions: Sequence[ast.Expr]) -> Table:
        is_selected = np.ones(len(self.table), bool)
        for condition in conditions:
            registry = self._create_registry(condition)
            selected_numbers = registry.table.row_numbers[registry.evaluate_numeric(condition) != 0]
            is_selected &= np.isin(self.table.row_numbers, selected_numbers)
        table = replace(
            self.table, columns={name: self.table.columns[name] for name in self.selected_columns}
        )
        return table if is_selected.all() else table.take(np.flatnonzero(is_selected))

    def reset_contrasts(self) -> None:
        """Remove the stored contrasts of every factor if `data` calls `droplevels`, as R does."""
        for name, column in self.table.columns.items() if self._droplevels_index is not None else ():
            if isinstance(column, CategoricalColumn) and column.contrasts:
                self._set_column(name, replace(column, contrasts=None))

    def format_filters(self) -> list[str]:
        """Return a `where` statement for each of the `conditions`."""
        columns = {*self.table.columns, ROW_NUMBER_COLUMN}
        return [
            "where " + format_expression(translate_r_expression(condition, columns, unindexed=True))
            for condition in self.conditions
        ]

    def apply_assignments(self) -> None:
        """Apply the factor conversions and contrasts that precede the call, and record the other changes."""
        position = self._site.span.start
        assignments = self._script.get_assignments(self.table_name or "", position)
        whole_indices = [index for index, item in enumerate(assignments) if len(item.target) == 1]
        original_columns = self.table.columns
        for assignment in assignments[max(whole_indices, default=0) :]:
            columns = [
                name for name in self._script.get_names(assignment.target)[1:] if name in original_columns
            ]
            try:
                target = self._script.parse_range(assignment.target)
                value = self._script.parse_range(assignment.value) if assignment.value else NULL
            except MixlangError:
                target = value = NULL
            if assignment.is_by_reference:
                self._unrun_steps.append((None, assignment))
                self._restore_columns(columns, original_columns)
            elif len(assignment.target) == 1:
                if not is_file_read(value):
                    self._unrun_steps.append((None, assignment))
            elif not columns:
                # Unless it adds a column by name, it may change any, as `d[, 2]` and `names(d)` do.
                if not (isinstance(target, RCall) and target.function == "$"):
                    self._unrun_steps.append((None, assignment))
            elif not (assignment.is_certain_at(position) and self._apply_step(columns[-1], target, value)):
                self._unrun_steps += [(column, assignment) for column in columns]
                # The data holds this step's result, which supersedes the earlier conversions.
                self._restore_columns(columns, original_columns)

    def _restore_columns(self, names: Sequence[str], original_columns: Mapping[str, Column]) -> None:
        restored = {name: original_columns[name] for name in names}
        self.table = replace(self.table, columns={**self.table.columns, **restored})

    def _apply_step(self, column: str, target: RNode, value: RNode) -> bool:
        """Apply `target <- value` to `column` if it converts it to a factor or sets its contrasts."""
        reference = RCall("$", (RName(self.table_name or ""), RName(column)))
        if target == RCall("contrasts", (reference,)):
            self.store_contrasts(column, value)
            return True
        if target != reference or not (isinstance(value, RCall) and value.function in _FACTOR_FUNCTIONS):
            return False
        try:
            expr = parse_expression(self._printer.format_value(value))
            if unwrap_factor_call(expr) != ast.Name((column,)):
                return False
            labels = self._create_registry(expr).evaluate_categorical(expr)
        except MixlangError:
            return False  # the warning says that the data must have the result
        codes = np.full(len(self.table), -1)
        codes[~self.table.columns[column].missing] = labels.codes
        contrasts = labels.contrasts if value.function.startswith("as.") else None
        self._set_column(column, replace(labels, codes=codes, has_explicit_order=True, contrasts=contrasts))
        return True

    def iter_warnings(self, used_columns: Collection[str]) -> Iterator[Diagnostic]:
        """Yield a warning for each step that is not run and may change any of the `used_columns`."""
        for column, assignment in self._unrun_steps:
            if column is None or column in used_columns or column in self._printer.used_columns:
                message = f"This R code sets `{column or self.table_name}` and is not run."
                yield Diagnostic(message, assignment.span, "check that the data holds its result")
        if self._site.is_piped:
            yield Diagnostic(
                "The pipeline before this call is not run.",
                self._site.span,
                "check that the data holds its result",
            )

    def read_contrast_options(self, call: RCall) -> None:
        """Set the default codings from the `contrasts` of a `call` of `options`."""
        if (node := dict(call.keywords).get("contrasts")) is None:
            return
        value = self._values.reduce_node(node)
        items = (
            (*value.args, *dict(value.keywords).values())
            if isinstance(value, RCall) and value.function == "c"
            else ()
        )
        names = [
            R_CONTRAST_FUNCTIONS.get(item.value) if isinstance(item, RString) else None for item in items
        ]
        match names:
            case [str(unordered), str(ordered)]:
                self.codings.unordered, self.codings.ordered = unordered, ordered
            case _:
                raise self._values.make_value_error(
                    value, "contrasts", 'two names, as in c("contr.sum", "contr.poly")'
                )

    def read_contrasts_argument(self, node: RNode) -> None:
        """Read the argument `contrasts`, a list with an entry for some factors."""
        if not (isinstance(node, RCall) and node.function == "list" and not node.args):
            raise self._values.make_value_error(node, "contrasts", "a named list")
        for name, item in node.keywords:
            if name not in self.table.columns:
                raise MixlangError(f"`contrasts` names `{name}`, which is not a column.", item.span)
            match self._values.reduce_node(item):
                case RName(function) | RString(function) if function in R_CONTRAST_FUNCTIONS:
                    self.codings[name] = R_CONTRAST_FUNCTIONS[function]
                case value:
                    self.store_contrasts(name, value)

    def store_contrasts(self, name: str, node: RNode) -> None:
        """Store the contrasts `node` on the column `name`, as `contrasts<-` does."""
        column = self.table.columns[name].to_categorical()
        match value := self._values.reduce_node(node):
            case RName(function) | RString(function) if function.startswith("contr."):
                stored = StoredContrasts(function_name=function)
            case _:
                matrix, column_names = self._read_matrix(value, column)
                if matrix.shape != (expected_shape := (len(column.levels), len(column.levels) - 1)):
                    message = f"The `contrasts` of `{name}` must be {expected_shape}, got {matrix.shape}."
                    raise MixlangError(message, node.span, "give a row for each level, and one column fewer")
                stored = StoredContrasts(tuple(map(tuple, matrix.tolist())), column_names)
        self._set_column(name, replace(column, contrasts=stored, has_explicit_order=True))

    def _read_matrix(self, node: RNode, column: CategoricalColumn) -> tuple[Floats, tuple[str, ...] | None]:
        """Return the matrix that `node` denotes for the levels of `column`, and any column names."""
        values = self._values
        match node := values.reduce_node(node):
            case RCall("-", (operand,)):
                matrix, names = self._read_matrix(operand, column)
                return -matrix, names
            case RCall("*" | "/" as operator, (left, right)):
                if operator == "*" and isinstance(values.reduce_node(left), RNumber):
                    left, right = right, left
                matrix, names = self._read_matrix(left, column)
                if factor := values.read_number(right, "contrasts"):
                    return matrix * (factor if operator == "*" else 1 / factor), names
            case RCall("c", items, ()):
                return np.array([[values.read_number(item, "contrasts")] for item in items]), None
            case RCall("cbind", args, keywords):
                vectors = [self._read_matrix(item, column)[0] for item in (*args, *dict(keywords).values())]
                if len({len(vector) for vector in vectors}) == 1 and not (args and keywords):
                    return np.hstack(vectors), tuple(dict(keywords)) or None
            case RCall("matrix"):
                arguments = match_arguments(node, ["data", "nrow", "ncol", "byrow"])
                entries = self._read_matrix(arguments.get("data", NULL), column)[0].ravel()
                is_by_row = values.read_boolean(arguments.get("byrow", RName("FALSE")), "byrow")
                if len(entries) % len(column.levels) == 0:
                    return entries.reshape((len(column.levels), -1), order="C" if is_by_row else "F"), None
            case RCall("contr.treatment") if node.args[1:] or node.keywords:
                arguments = match_arguments(node, ["n", "base"])
                base = values.read_number(arguments.get("base", RNumber(1)), "base")
                level_count = len(column.levels)
                size = values.reduce_node(arguments.get("n", NULL))
                if base in range(1, level_count + 1) and size == RNumber(level_count):
                    indices = [index for index in range(level_count) if index + 1 != base]
                    return np.eye(level_count)[:, indices], tuple(str(index + 1) for index in indices)
            case RCall(function, (size,), ()) if function in R_CONTRAST_FUNCTIONS:
                if isinstance(size := values.reduce_node(size), RNumber) and size.value != len(column.levels):
                    message = (
                        f"`contrasts` is for {size.value:g} levels, but the column has {len(column.levels)}."
                    )
                    raise MixlangError(message, node.span)
                return _build_contrast_matrix(
                    function, column, is_named=isinstance(size, RCall) and size.function == "levels"
                )
        raise values.make_value_error(node, "contrasts", "a `contr.` function or a matrix of numbers")


def _build_contrast_matrix(
    function: str, column: CategoricalColumn, *, is_named: bool
) -> tuple[Floats, tuple[str, ...]]:
    """Return the result of R's `function` for `column`. Unless `is_named`, the levels are numbered."""
    levels = column.levels if is_named else tuple(str(index + 1) for index in range(len(column.levels)))
    stored = CategoricalColumn(column.codes, levels, contrasts=StoredContrasts(function_name=function))
    coding = read_stored_coding("", stored, None)
    assert coding is not None
    names = get_r_suffixes(coding)
    if coding.name == "successive":
        names = tuple(f"{high}-{low}" for low, high in pairwise(levels))
    return np.array([coding.get_weights(index) for index in range(len(names))]).T, names


def _get_collation_key(label: str) -> tuple[str, str, str]:
    decomposed = unicodedata.normalize("NFD", label)
    letters = "".join(character for character in decomposed if not unicodedata.combining(character))
    return letters.casefold(), decomposed.casefold(), decomposed.swapcase()


def read_missing_rule(values: ValueReader, arguments: Mapping[str, RNode]) -> str:
    """Return the `missing` of `mixlang.formula` that the `na.action` among `arguments` stands for."""
    match value := values.reduce_node(arguments.get("na.action", RName("na.omit"))):
        case RName(name) | RString(name) if name in (*_DROPPING_ACTIONS, "na.fail", "na.pass"):
            return "drop" if name in _DROPPING_ACTIONS else "error"
    raise values.make_value_error(value, "na.action", "`na.omit`, `na.exclude` or `na.fail`")
