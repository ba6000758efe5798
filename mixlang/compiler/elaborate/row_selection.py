"""Selects the rows to fit: `where`, then `missing drop`."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from mixlang.common.arrays import Bools
from mixlang.common.diagnostic_collector import DiagnosticCollector
from mixlang.common.errors import MixlangError, Span
from mixlang.common.messages import format_list, format_source_span
from mixlang.compiler.elaborate.censoring import fill_unused_limits
from mixlang.compiler.resolve.program import ResolvedProgram, find_used_columns, iter_data_exprs
from mixlang.data.levels import drop_unused_levels, is_numeral
from mixlang.data.table import AmbiguousColumn, Column, NumericColumn, Table
from mixlang.ir.data_expressions import DataExpr, walk_data_exprs
from mixlang.ir.design_spec import FactorDeclaration, create_empty_state
from mixlang.model_data.evaluator import DataEvaluator


@dataclass(frozen=True)
class RowSelection:
    """The selected rows, with the counts that `where` and `missing drop` removed."""

    table: Table
    filtered_count: int
    dropped_count: int


class _FilterEvaluator(DataEvaluator):
    """An evaluator that accepts infinite values, since a condition may exist to remove them."""

    def _read_column(self, data_expr: DataExpr) -> Column:
        return self.table.columns[data_expr.name]


def select_columns(table: Table, names: Collection[str]) -> Table:
    """Return `table` with only the columns in `names`."""
    return replace(table, columns={name: column for name, column in table.columns.items() if name in names})


def select_rows(
    resolved: ResolvedProgram,
    table: Table,
    used_columns: Mapping[str, Span | None],
    collector: DiagnosticCollector,
    extra_columns: Collection[str] = (),
) -> RowSelection:
    """Select the rows of `table` that pass the filters and have a value in all `used_columns`.

    The `extra_columns` are retained even if they have missing values.
    """
    if not len(table):
        raise MixlangError(f"There are no rows in {table.origin}.", fix="give data with at least one row")
    factors = resolved.declarations.factors
    table = fill_unused_limits(resolved, table, partial(_evaluate_filter, table=table, factors=factors))
    required_columns = {**find_used_columns(*resolved.filters), **used_columns}
    for name in required_columns.keys() - table.columns.keys():
        message = f"The outcome `{name}` is also read here, so the data must have it."
        raise MixlangError(message, required_columns[name], f"add a column `{name}`")
    passes_filters = np.ones(len(table), bool)
    for condition in resolved.filters:
        with collector.catch_errors(condition.span):
            passes_filters &= _evaluate_filter(condition, table, resolved.declarations.factors)
            if not passes_filters.any():
                fix = "check the condition against the data"
                collector.add(
                    f"No row is left after `where {format_source_span(condition.span)}`.", condition.span, fix
                )
                collector.raise_if_errors()
    is_complete = passes_filters.copy()
    incomplete_columns, optional_rows = [], _find_optional_rows(resolved, table)
    for name, span in required_columns.items():
        missing = table.columns[name].missing & passes_filters
        if (missing := missing & ~optional_rows[name] if name in optional_rows else missing).any():
            is_complete &= ~missing
            incomplete_columns.append(name)
            if not resolved.declarations.drops_missing:
                location = DataEvaluator(
                    table, {}, create_empty_state(), validate_labels=False
                ).format_row_location(missing)
                fix = "fill it in, or add the line `missing drop` to leave such rows out"
                collector.add(f"Column `{name}` has no value in {location}.", span, fix)
    if incomplete_columns and not is_complete.any() and resolved.declarations.drops_missing:
        collector.add(
            f"No row is left: each lacks a value in {format_list(incomplete_columns, conjunction='or')}.",
            used_columns.get(incomplete_columns[0]),
            "use columns with fewer missing values",
        )
    selected = select_columns(table, {*used_columns, *extra_columns})
    if not is_complete.all():
        selected = selected.take(np.flatnonzero(is_complete))
        selected = replace(
            selected,
            columns={name: _reinfer_column_type(column) for name, column in selected.columns.items()},
        )
    return RowSelection(selected, int((~passes_filters).sum()), int((passes_filters & ~is_complete).sum()))


def _find_optional_rows(resolved: ResolvedProgram, table: Table) -> dict[str, Bools]:
    """Map columns to the rows of `table` that may lack them: imputed, or read only under a false `where`."""
    optional_rows: dict[str, Bools] = {}
    conditions = [each.clauses.condition for each in resolved.likelihoods if each.clauses.condition]
    if conditions and find_used_columns(*conditions).keys() <= table.columns.keys():
        for likelihood in resolved.likelihoods:
            is_excluded = np.zeros(len(table), bool)
            if condition := likelihood.clauses.condition:
                is_excluded = ~_evaluate_filter(condition, table, resolved.declarations.factors)
            inputs = iter_data_exprs(*likelihood.distribution.iter_arguments())
            for name in find_used_columns(*likelihood.outcomes, *likelihood.clauses.data_exprs, *inputs):
                optional_rows[name] = optional_rows.get(name, is_excluded) & is_excluded
        level_exprs = [expr for prior in resolved.priors for expr in prior.distribution.iter_arguments()]
        level_inputs = iter_data_exprs(*level_exprs, *resolved.reported_definitions.values())
        for name in find_used_columns(*resolved.filters, *conditions, *level_inputs):
            optional_rows.pop(name, None)
    imputed = resolved.declarations.imputed.keys() - find_used_columns(*resolved.filters).keys()
    return optional_rows | dict.fromkeys(imputed, np.ones(len(table), bool))


def _evaluate_filter(condition: DataExpr, table: Table, factors: Mapping[str, FactorDeclaration]) -> Bools:
    """Return False for rows where `condition` fails. Rows with missing inputs are left to `missing drop`."""
    for part in walk_data_exprs(condition):
        if part.kind == "derived" and any(node.kind == "statistic" for node in walk_data_exprs(part)):
            raise MixlangError(
                f"`{part.name}` is computed from the rows that are kept, so it cannot choose them.",
                part.span,
                "write the expression in the condition itself, where it is computed from all rows",
            )
    table = select_columns(table, find_used_columns(condition))
    is_complete = np.ones(len(table), bool)
    for column in table.columns.values():
        is_complete &= ~column.missing
    passes = ~is_complete
    if is_complete.any():
        undeclared = dict.fromkeys(
            factors, FactorDeclaration()
        )  # rows outside the levels may be on their way out
        evaluator = _FilterEvaluator(
            table.take(np.flatnonzero(is_complete)), undeclared, create_empty_state(), validate_labels=True
        )
        if (
            evaluator.is_factor(condition)
            or not np.isin(values := evaluator.evaluate_numeric(condition), (0, 1)).all()
        ):
            fix = 'compare it with something, as in where age >= 18 or where group != "a"'
            raise MixlangError(
                f"`{format_source_span(condition.span)}` is not true or false.", condition.span, fix
            )
        passes[is_complete] = values == 1
    return passes


def _reinfer_column_type(column: Column) -> Column:
    """Return `column` as numeric if all its non-numeric values were in removed rows."""
    if not isinstance(column, AmbiguousColumn) or all(map(is_numeral, column.labels.levels)):
        return column
    remaining = drop_unused_levels(column.labels)
    if not all(map(is_numeral, remaining.levels)):
        return column
    return NumericColumn(np.array([*map(float, remaining.levels), np.nan])[remaining.codes], remaining)
