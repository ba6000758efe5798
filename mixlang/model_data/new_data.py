"""Builds the design arrays for new data from the statistics, levels and codings of the fitted rows."""

from collections.abc import Collection, Iterable
from copy import deepcopy
from dataclasses import replace

import numpy as np

from mixlang.common.arrays import Bools, Floats, Ints
from mixlang.common.diagnostic_collector import DiagnosticCollector
from mixlang.common.errors import MixlangError
from mixlang.common.messages import find_closest_name, format_list
from mixlang.data.levels import cross_factors, drop_unused_levels, encode_levels, normalize_labels
from mixlang.data.table import CategoricalColumn, Column, NumericColumn, Table
from mixlang.ir.data_expressions import DataExpr, format_index_key
from mixlang.ir.design_spec import LEVEL_INDEX_KEY, IndexSpec
from mixlang.ir.distributions import iter_argument_exprs
from mixlang.ir.expressions import AxisData, Data, Expr, Ref, find_refs, walk_expression
from mixlang.ir.model import CheckedModel, Design, Dimension
from mixlang.model_data.evaluator import DataEvaluator
from mixlang.model_data.level_values import reduce_to_levels
from mixlang.model_data.measured_rows import match_measured_rows


def build_design(
    model: CheckedModel,
    table: Table,
    *,
    include_outcomes: bool = False,
    excluded_effects: Collection[str] = (),
    allow_new_levels: bool = False,
    exprs: Iterable[Expr] | None = None,
) -> Design:
    """Return the design arrays of `model` on the rows of `table`. No row's values depend on another row.

    Unless `include_outcomes`, the outcomes' keys are omitted and censoring flags are 0. `excluded_effects`
    names the vectors that the caller sets to their location: an index that only they use may be absent or
    unknown, and then has code 0. (If the location itself differs by level, the index is required and
    unknown labels are added.) With `allow_new_levels`, unknown labels of a pooled dimension are appended to
    it. `exprs` are the expressions that will be evaluated, by default the arguments of every likelihood.
    """
    if not len(table):
        raise MixlangError(f"There are no rows in {table.origin}.", fix="give data with at least one row")
    evaluator, diagnostics, design_spec = (
        _NewDataEvaluator(model, table),
        DiagnosticCollector(),
        model.design_spec,
    )
    level_encoder = _LevelEncoder(model, excluded_effects, allow_new_levels)
    values: dict[str, Floats] = {}
    codes: dict[str, Ints] = {}
    for key in model.design.rows.values:
        with diagnostics.catch_errors():
            if include_outcomes or key not in design_spec.outcome_keys | design_spec.censoring_keys:
                values[key] = evaluator.evaluate_numeric(design_spec.data_exprs[key])
            elif key in design_spec.censoring_keys:
                values[key] = np.zeros(len(table))
    if exprs is None:
        exprs = (
            expr for likelihood in model.likelihoods for expr in iter_argument_exprs(likelihood.distribution)
        )
    refs = find_refs(*exprs)
    for key in model.design.rows.codes:
        with diagnostics.catch_errors():
            codes[key] = level_encoder.encode_index(
                design_spec.index_specs[key], _find_indexed_parameters(key, refs), evaluator
            )
    diagnostics.raise_if_errors()
    return Design(AxisData(len(table), values, codes), level_encoder.dimensions)


def create_new_data_evaluator(model: CheckedModel, table: Table) -> DataEvaluator:
    """Return an evaluator of the data expressions of `model` on the new rows of `table`."""
    return _NewDataEvaluator(model, table)


def _find_indexed_parameters(key: str, refs: Iterable[Ref]) -> set[str]:
    return {ref.name for ref in refs if ref.index == key}


class _NewDataEvaluator(DataEvaluator):
    """Evaluates data expressions on new rows, and validates them against the fitted table."""

    def __init__(self, model: CheckedModel, table: Table) -> None:
        super().__init__(
            table, model.design_spec.factors, deepcopy(model.transform_state), validate_labels=False
        )
        self.model = model

    def _can_compute(self, expr: DataExpr) -> bool:
        visited, pending = set(), [expr]
        while pending:
            part = pending.pop()
            is_supplied = part.kind in ("column", "derived") and part.name in self.table.columns
            if part.kind == "column" and not is_supplied:
                return False
            if part not in visited and not is_supplied:
                visited.add(part)
                pending += part.row_args
        return True

    def _is_index(self, expr: DataExpr) -> bool:
        return any(expr in key for keys in self.model.design_spec.dimension_indices.values() for key in keys)

    def _compare_labels(self, left: DataExpr, right: DataExpr) -> Bools:
        """Compare `left` with `right`, and reject an unknown label, which would silently be unequal."""
        for side in (left, right):
            fitted = self.model.table.columns.get(side.name) if side.kind == "column" else None
            if (
                isinstance(fitted, CategoricalColumn)
                and side.name not in self.factors
                and not self._is_index(side)
            ):
                self.encode_known_levels(
                    side.display_name, self.evaluate_categorical(side), fitted.levels, side.span
                )
        return super()._compare_labels(left, right)

    def _read_column(self, expr: DataExpr) -> Column:
        if (column := self.table.columns.get(expr.name)) is None:
            closest_name = find_closest_name(
                expr.name, self.table.columns.keys() - self.model.table.columns.keys()
            )
            fix = f"is it `{closest_name}`? Then rename it" if closest_name else "add it"
            raise MixlangError(f"The new data has no column `{expr.name}`.", expr.span, fix)
        if column.missing.any():
            message = (
                f"Column `{expr.name}` of the new data has no value in "
                f"{self.format_row_location(column.missing)}."
            )
            raise MixlangError(message, expr.span, "fill it in, or remove the row")
        column = super()._read_column(expr)
        # A factor whose new labels all look like numbers is still a factor.
        is_factor = isinstance(self.model.table.columns.get(expr.name), CategoricalColumn)
        return column.to_categorical() if is_factor else column

    def _apply_declaration(self, expr: DataExpr, column: Column) -> Column:
        """Apply the declaration of `expr` to `column`. `_LevelEncoder` validates the labels of an index."""
        if expr.name in self.factors and self._is_index(expr):
            return column.to_categorical()
        return super()._apply_declaration(expr, column)

    def _evaluate_derived(self, expr: DataExpr) -> Column:
        if expr.name not in self.table.columns:
            return super()._evaluate_derived(expr)
        supplied = self._read_column(expr)
        if expr.columns and self._can_compute(expr.args[0]):
            try:
                computed = super()._evaluate_derived(expr)
            except MixlangError:
                return supplied
            if (is_mismatch := ~_compare_columns(supplied, computed)).any():
                raise MixlangError(
                    f"The new data has both `{expr.name}` and what it is made from, and they disagree in "
                    f"{self.format_row_location(is_mismatch)}.",
                    expr.span,
                    f"give either `{expr.name}` or {format_list(sorted(expr.columns))}",
                )
            return computed
        return supplied

    def evaluate_grouping(self, exprs: Collection[DataExpr]) -> CategoricalColumn:
        """Return the combinations of the values of `exprs`, labelled as in the fit."""
        return cross_factors(
            [
                self._label_rows() if expr.kind == "row" else self._normalize_to_fitted_labels(expr)
                for expr in exprs
            ]
        )

    def _normalize_to_fitted_labels(self, expr: DataExpr) -> CategoricalColumn:
        """Return `expr` with its labels spelled as in the fit, so that their combinations match too."""
        column, fitted = self.evaluate_categorical(expr), self.model.table.columns.get(expr.name)
        if isinstance(fitted, NumericColumn | None) and isinstance(self.evaluate_column(expr), NumericColumn):
            return column
        return column if fitted is None else normalize_labels(column, fitted.to_categorical().levels)

    def _label_rows(self) -> CategoricalColumn:
        """Label each row. It matches a fitted row only if the row number and all values are equal."""
        fitted, row_numbers = self.model.table, match_measured_rows(self.model, self.table)
        order = np.argsort(fitted.row_numbers)
        fitted_indices = order[
            np.searchsorted(fitted.row_numbers[order], row_numbers).clip(max=len(fitted) - 1)
        ]
        is_fitted_row = fitted.row_numbers[fitted_indices] == row_numbers
        for name, column in fitted.columns.items():
            supplied = self.table.columns.get(name)
            is_fitted_row &= supplied is not None and _compare_columns(supplied, column.take(fitted_indices))
        numbers = np.where(is_fitted_row, row_numbers, -self.table.row_numbers)
        distinct, codes = np.unique(numbers, return_inverse=True)
        return CategoricalColumn(codes, tuple(str(n) if n > 0 else f"new {-n}" for n in distinct.tolist()))


def _compare_columns(left: Column, right: Column) -> Bools:
    if isinstance(left, NumericColumn) and isinstance(right, NumericColumn):
        return np.asarray(np.isclose(left.values, right.values, rtol=1e-5, atol=1e-9))
    categorical = right.to_categorical()
    return np.asarray(encode_levels(left.to_categorical(), categorical.levels) == categorical.codes)


class _LevelEncoder:
    """Encodes the labels of new rows as level indices, and extends the dimensions with new levels."""

    def __init__(
        self, model: CheckedModel, excluded_effects: Collection[str], allow_new_levels: bool
    ) -> None:
        self._model, self._excluded_effects, self._allow_new_levels = (
            model,
            set(excluded_effects),
            allow_new_levels,
        )
        self._group_effects = {group.parameter: group for group in model.group_effects}
        self.dimensions = dict(model.design.dimensions)

    def _is_constant(self, name: str) -> bool:
        """Return whether the vector `name` is set to one value, so that its index is irrelevant."""
        if name not in self._excluded_effects:
            return False
        parts = walk_expression(self._group_effects[name].location) if name in self._group_effects else ()
        return all(
            self._is_constant(part.name)
            if isinstance(part, Ref) and isinstance(part.index, str)
            else not isinstance(part, Data)
            for part in parts
        )

    def encode_index(self, index_spec: IndexSpec, vectors: set[str], evaluator: _NewDataEvaluator) -> Ints:
        """Return each row's level index under `index_spec`, which indexes the parameters `vectors`."""
        is_index_unused = all(map(self._is_constant, vectors))
        try:
            column = evaluator.evaluate_grouping(index_spec.key)
        except MixlangError:
            if is_index_unused:
                return np.zeros(len(evaluator.table), np.int64)
            raise
        codes = encode_levels(column, self.dimensions[index_spec.dimension].labels)
        if is_index_unused or (codes >= 0).all():
            return codes.clip(min=0)
        unpooled = sorted(vectors - self._group_effects.keys() - self._excluded_effects)
        known_codes = codes if unpooled else np.where(self._find_matrix_rows(vectors, column), 0, codes)
        allows_unknown = self._allow_new_levels or vectors <= self._excluded_effects
        if unpooled or not (allows_unknown or (known_codes >= 0).all()):
            fix = 'pass new_levels="sample" to draw its effects, or groups="none" to leave them out'
            if unpooled:
                known_levels = format_list(
                    self._model.design.dimensions[index_spec.dimension].labels, '"', conjunction="or"
                )
                fix = f"use {known_levels}: `{unpooled[0]}` is not pooled, so it says nothing of other levels"
            raise evaluator.make_unknown_level_error(
                format_index_key(index_spec.key), column, known_codes, index_spec.key[0].span, fix
            )
        rows = np.flatnonzero(codes < 0)
        new_levels = drop_unused_levels(column.take(rows))
        codes[rows] = len(self.dimensions[index_spec.dimension].labels) + new_levels.codes
        self._extend_dimension(
            self.dimensions[index_spec.dimension],
            new_levels,
            _NewDataEvaluator(self._model, evaluator.table.take(rows)),
        )
        return codes

    def _find_matrix_rows(self, vectors: set[str], column: CategoricalColumn) -> Bools:
        """Return the rows of `column` whose level is in the matrices in the priors of `vectors`, if any."""
        masks = [
            encode_levels(column, prior.covariance.matrix.labels) >= 0
            for prior in self._model.priors
            if prior.covariance and vectors.intersection(prior.names)
        ]
        return np.asarray(np.all(masks, axis=0)) if masks else np.zeros(len(column.codes), bool)

    def _extend_dimension(
        self, dimension: Dimension, new_levels: CategoricalColumn, evaluator: _NewDataEvaluator
    ) -> None:
        model, axis_data, name = self._model, dimension.axis_data, dimension.name
        size = axis_data.size + len(new_levels.levels)
        values, codes = {}, {LEVEL_INDEX_KEY: np.arange(size)}
        for key, existing_values in axis_data.values.items():
            expr = model.design_spec.data_exprs[key]
            added_values = reduce_to_levels(
                evaluator, evaluator.evaluate_numeric(expr), [new_levels.codes], new_levels.levels, name, expr
            )
            values[key] = np.append(existing_values, added_values)
        priors = [prior for prior in model.priors if model.parameters[prior.names[0]].dimension == name]
        refs = find_refs(*(expr for prior in priors for expr in iter_argument_exprs(prior.distribution)))
        self.dimensions[name] = replace(dimension, labels=(*dimension.labels, *new_levels.levels))
        for key in axis_data.codes.keys() - {LEVEL_INDEX_KEY}:
            index_spec = model.design_spec.index_specs[key]
            parents = self.encode_index(index_spec, _find_indexed_parameters(key, refs), evaluator)
            added_codes = reduce_to_levels(
                evaluator, parents, [new_levels.codes], new_levels.levels, name, index_spec.key[0]
            )
            codes[key] = np.append(axis_data.codes[key], added_codes)
        self.dimensions[name] = replace(self.dimensions[name], axis_data=AxisData(size, values, codes))
