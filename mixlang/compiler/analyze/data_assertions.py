"""Checks what subscripts and ranges assert about the data: counts, and columns constant within groups."""

from collections.abc import Sequence

import numpy as np

from mixlang.common.arrays import Ints
from mixlang.common.diagnostic_collector import DiagnosticCollector
from mixlang.common.errors import MixlangError
from mixlang.common.messages import format_count, format_list, format_source_span
from mixlang.data.table import Table
from mixlang.ir.model import CheckedModel
from mixlang.syntax import ast

_RANGE_FIX = "check the data and the number, or end the range with a name such as J"


def validate_data_assertions(model: CheckedModel, table: Table, *, has_outcomes: bool) -> None:
    """Raise if an assertion of `model` is false on its rows of `table`. Outcomes need `has_outcomes`."""
    if not model.program.assertions:
        return
    collector = DiagnosticCollector()
    row_indices = np.flatnonzero(np.isin(table.row_numbers, model.table.row_numbers))
    checker = _AssertionChecker(model, table, row_indices)
    for assertion in model.program.assertions:
        if has_outcomes or not isinstance(assertion, ast.UnrepeatedOutcome):
            with collector.catch_errors(assertion.span):
                checker.validate_assertion(assertion)
    collector.raise_if_errors()


class _AssertionChecker:
    def __init__(self, model: CheckedModel, table: Table, row_indices: Ints) -> None:
        self._model, self._table, self._row_indices = model, table, row_indices

    def validate_assertion(self, assertion: ast.DataAssertion) -> None:
        """Raise if `assertion` is false."""
        text = format_source_span(assertion.span)
        match assertion:
            case ast.ConstantColumn(column, groups) if column in self._table.columns:
                if self._count_levels(column, groups).max() > 1:
                    raise MixlangError(
                        f"`{text}` has one value for each level of {format_list(groups)}, but the column "
                        f"`{column}` varies within a level.",
                        fix="write the subscript of the rows",
                    )
            case ast.UnrepeatedOutcome(column, groups) if column in self._table.columns:
                value_counts = self._count_levels(column, groups)
                if value_counts.max() == 1 and len(value_counts) < len(self._row_indices):
                    raise MixlangError(
                        f"`{text}` has one value for each level of {format_list(groups)}, but the data "
                        "repeats it on several rows.",
                        fix="keep one row for each level, or add a letter for the rows to the subscript",
                    )
            case ast.LevelCount(count, str(vector)):
                if (level_count := self._count_elements(vector)) != count:
                    message = (
                        f"`{text}` has {count:,} levels, but `{vector}` has {level_count:,} in the data."
                    )
                    raise MixlangError(message, fix=_RANGE_FIX)
            case ast.LevelCount(count, None, str(column), groups):
                total = int(self._count_levels(column, ())[0])
                if total != count and (self._count_levels(column, groups) != count).any():
                    message = f"`{text}` has {count:,} levels, but `{column}` has {total:,} in the data."
                    raise MixlangError(message, fix=_RANGE_FIX)
            case ast.RowCount(count, groups, allows_total):
                row_counts, total = np.bincount(self._encode_groups(groups)), len(self._row_indices)
                if (row_counts != count).any() and not (allows_total and total == count):
                    actual = format_count(int(row_counts[row_counts != count][0]), "row")
                    owner = f"a level of {format_list(groups)}" if groups else "the data"
                    fix = (
                        _RANGE_FIX
                        if allows_total
                        else "add a letter for the rows to the subscript, as in y_ij"
                    )
                    message = f"`{text}` stands for {format_count(count, 'row')}, but {owner} has {actual}."
                    raise MixlangError(message, fix=fix)

    def _count_elements(self, vector: str) -> int:
        dimensions = {each.name: each.dimension for each in self._model.derived}
        dimensions |= {name: each.dimension for name, each in self._model.parameters.items()}
        if (dimension := dimensions.get(vector)) is None:
            raise MixlangError(
                f"The range of `{vector}` cannot be checked.", fix="end it with a name such as J"
            )
        return len(self._model.design.dimensions[dimension].labels)

    def _encode_groups(self, columns: Sequence[str]) -> Ints:
        """Return a code from 0 for each row's combination of `columns`."""
        codes = np.zeros(len(self._row_indices), dtype=np.intp)
        for name in columns:
            if name not in self._table.columns:
                message = f"This subscript or range cannot be checked on the derived column `{name}`."
                raise MixlangError(message, fix="put the column in the data")
            column = self._table.columns[name].take(self._row_indices).to_categorical()
            codes = np.unique(codes * (len(column.levels) + 1) + column.codes + 1, return_inverse=True)[1]
        return codes

    def _count_levels(self, column: str, groups: Sequence[str]) -> Ints:
        """Return the number of distinct values of `column` in each combination of `groups`."""
        _, first_rows = np.unique(self._encode_groups((*groups, column)), return_index=True)
        return np.bincount(self._encode_groups(groups)[first_rows])
