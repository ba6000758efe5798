"""Predictions of dependent residuals.

A row after the last fitted time of its series is a forecast, which is conditioned on the fitted rows of that
series. If the structure predicts one step ahead, a row at a fitted time is conditioned on the earlier fitted
rows. Every other row belongs to a replicate of its series, with new residuals.
"""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from mixlang.backends.dependence.base import ResidualTransform
from mixlang.backends.dependence.series import ResidualModel, SortedSeries
from mixlang.common.arrays import Bools, Floats, Ints
from mixlang.common.errors import MixlangError
from mixlang.common.rng import derive_rng
from mixlang.data.table import Table
from mixlang.ir.evaluate import Draws, evaluate_expression
from mixlang.ir.expressions import AxisData
from mixlang.ir.model import CheckedModel, Likelihood
from mixlang.model_data.new_data import build_design
from mixlang.results.dependence import ROW_INDEX_KEY, RowPages, add_row_indices, slice_draws
from mixlang.results.variables import count_draws


@dataclass(frozen=True, eq=False)
class _Extension:
    """Predicted rows, merged with the fitted rows of their series into one slot for each distinct time."""

    indices: Ints  # among all predicted rows
    rows: AxisData
    slots: Ints
    history: SortedSeries
    history_slots: Ints
    transform: ResidualTransform[Any]
    is_forecast: bool


class SeriesPredictor:
    """The residuals of `likelihood` on the predicted `rows`, which `ROW_INDEX_KEY` identifies in any block.

    `fitted_model` and `fitted_draws` give the history of the fitted series. Unless `can_forecast`, it is not
    conditioned on. `table` holds the new data, or is None for the fitted rows. `rng_key` seeds the draws.
    """

    def __init__(
        self,
        likelihood: Likelihood,
        fitted_model: CheckedModel,
        fitted_draws: Draws,
        table: Table | None,
        rows: AxisData,
        draws: Draws,
        rng_key: tuple[int, str],
        *,
        can_forecast: bool,
    ) -> None:
        model = ResidualModel.from_likelihood(likelihood)
        self._model, self._fitted_model, self._fitted_draws = model, fitted_model, fitted_draws
        self._table, self._draws, self._rng_key = table, draws, rng_key
        self._can_forecast = can_forecast and (
            table is None or _has_series_columns(fitted_model, model, table)
        )
        self.rows = add_row_indices(rows)
        self._residuals = self._create_pages(is_random=True)
        self._means = self._create_pages(is_random=False)

    def _create_pages(self, *, is_random: bool) -> RowPages:
        return RowPages(
            partial(self._compute_chunk, is_random=is_random),
            count_draws(self._draws),
            self.rows.size,
            series_row_count=self.rows.size + len(self._fitted_model.table),
        )

    def draw_outcomes(self, block: AxisData, chunk: slice | None = None) -> Floats:
        """Return an outcome for each row of `block` and each draw, or each one in `chunk`."""
        self._reject_unknown_times()
        indices = block.codes[ROW_INDEX_KEY]
        if chunk is None:
            draws, residuals = self._draws, self._residuals.get_rows(indices)
        else:
            draws, residuals = (
                slice_draws(self._draws, chunk)[0],
                self._compute_chunk(chunk, is_random=True)[:, indices],
            )
        return evaluate_expression(self._model.location, block, draws) + residuals

    def compute_mean_residuals(self, block: AxisData) -> Floats | float:
        """Return the expected residuals in `block`, which are 0 in replicates."""
        if self._is_replicate.all():
            return 0.0
        return self._means.get_rows(block.codes[ROW_INDEX_KEY])

    @cached_property
    def _coordinates(self) -> Floats:
        """Return the series code and the time of each predicted row."""
        model, keys = self._fitted_model, self._model.dependence.keys
        if self._table is not None:
            rows = AxisData(len(model.table), {key: model.design.rows.values[key] for key in keys})
            design = build_design(replace(model, design=replace(model.design, rows=rows)), self._table)
            coordinates = _stack_coordinates(self._model, design.rows)
            if model.design_spec.data_exprs[self._model.dependence.time_key].kind == "row":
                # The row numbers of two tables are unrelated, so every series is a new one.
                coordinates[:, 0] += model.design.rows.values[self._model.dependence.series_key].max() + 1
            return coordinates
        return _stack_coordinates(self._model, model.design.rows)

    @cached_property
    def _is_unknown_time(self) -> Bools:
        name = self._model.dependence.structure.correlation_name
        return np.asarray(
            self._coordinates[:, 1] >= (self._fitted_model.get_shape(name)[0] if name else np.inf)
        )

    def _reject_unknown_times(self) -> None:
        if self._table is not None and self._is_unknown_time.any():
            raise MixlangError(
                f"The `{self._model.dependence.time_name}` in row "
                f"{self._table.row_numbers[self._is_unknown_time.argmax()]} of the new data is not among the "
                "fitted times, so its correlations are not known.",
                self._model.likelihood.span,
                "predict at the fitted times, or use fitted() for the expectation",
            )

    @cached_property
    def _is_forecast(self) -> Bools:
        if not self._can_forecast:
            return np.zeros(self.rows.size, bool)
        fitted = _stack_coordinates(self._model, self._fitted_model.design.rows)
        codes, fitted_codes = self._coordinates[:, 0].astype(np.int64), fitted[:, 0].astype(np.int64)
        last_times = np.full(max(codes.max(), fitted_codes.max()) + 1, np.nan)
        np.fmax.at(last_times, fitted_codes, fitted[:, 1])
        return np.asarray((self._coordinates[:, 1] > last_times[codes]) & ~self._is_unknown_time)

    @cached_property
    def _is_one_step(self) -> Bools:
        """Return the mask of the rows at a fitted time, if they are conditioned on the earlier rows."""
        if not (self._can_forecast and self._model.dependence.structure.predicts_one_step):
            return np.zeros(self.rows.size, bool)
        fitted = _stack_coordinates(self._model, self._fitted_model.design.rows)
        return np.isin(self._coordinates @ [1, 1j], fitted @ [1, 1j])  # one complex key for each pair

    @cached_property
    def _is_replicate(self) -> Bools:
        return ~(self._is_forecast | self._is_one_step)

    @cached_property
    def _one_step_rows(self) -> list[_Extension]:
        return self._extend_series(np.flatnonzero(self._is_one_step), is_forecast=True)

    @cached_property
    def _forecasts(self) -> list[_Extension]:
        return self._extend_series(np.flatnonzero(self._is_forecast), is_forecast=True)

    @cached_property
    def _replicates(self) -> list[_Extension]:
        return self._extend_series(np.flatnonzero(self._is_replicate), is_forecast=False)

    def _extend_series(self, indices: Ints, *, is_forecast: bool) -> list[_Extension]:
        if not len(indices):
            return []
        model, fitted_rows, coordinates = (
            self._model,
            self._fitted_model.design.rows,
            self._coordinates[indices],
        )
        is_member = np.isin(fitted_rows.values[model.dependence.series_key], coordinates[:, 0])
        history = model.sort_rows(fitted_rows.take(np.flatnonzero(is_member)))
        distinct, slots = np.unique(
            np.vstack([coordinates, _stack_coordinates(model, history.rows)]), axis=0, return_inverse=True
        )
        row_slots, history_slots = np.split(slots, [len(indices)])
        transform = model.build_transform(distinct[:, 0], distinct[:, 1])
        return [
            _Extension(
                indices, self.rows.take(indices), row_slots, history, history_slots, transform, is_forecast
            )
        ]

    def _compute_chunk(self, chunk: slice, *, is_random: bool) -> Floats:
        """Return the residuals of all rows for the draws `chunk`: random ones, or else their means."""
        model, (draws, draw_count) = self._model, slice_draws(self._draws, chunk)
        rng = derive_rng(*self._rng_key, "series", str(chunk.start))
        result = np.zeros((draw_count, self.rows.size))
        for part in self._one_step_rows:
            result[:, part.indices] = self._compute_one_step_means(part, chunk)
            if is_random:
                result[:, part.indices] += model.draw_innovations(part.rows, draws, rng, draw_count)
        for part in self._forecasts + (self._replicates if is_random else []):
            innovations = np.zeros((draw_count, len(part.transform.layout.times)))
            if part.history.rows.size:
                innovations[:, part.history_slots] = self._compute_history_innovations(part, chunk, rng)
            own = model.draw_innovations(part.rows, draws, rng, draw_count) if is_random else 0.0
            innovations[:, part.slots] = own
            if is_random and (student := model.get_student_series(part.transform.layout, draws)):
                is_observed = np.zeros(innovations.shape[1], bool)
                is_observed[part.history_slots] = part.is_forecast
                innovations = student.scale_innovations(innovations, is_observed, rng)
            residuals = part.transform.color_innovations(innovations, draws)[:, part.slots]
            if not model.dependence.structure.is_standardized:
                residuals += own - innovations[:, part.slots]  # rows that share a slot may differ in scale
            result[:, part.indices] = residuals * evaluate_expression(model.unit, part.rows, draws)
        return result

    def _compute_one_step_means(self, part: _Extension, chunk: slice) -> Floats:
        """Return the residual less the innovation at each row of `part`, whose slots are all fitted."""
        draws, draw_count = slice_draws(self._fitted_draws, chunk)
        residuals = part.history.compute_residuals(draws, draw_count)
        return (residuals - part.history.transform.whiten_residuals(residuals, draws)[0])[:, part.slots]

    def _compute_history_innovations(
        self, part: _Extension, chunk: slice, rng: np.random.Generator
    ) -> Floats:
        history, (draws, draw_count) = part.history, slice_draws(self._fitted_draws, chunk)
        if part.is_forecast:
            return history.transform.whiten_residuals(history.compute_residuals(draws, draw_count), draws)[0]
        return self._model.draw_innovations(history.rows, draws, rng, draw_count)


def _has_series_columns(fitted_model: CheckedModel, model: ResidualModel, table: Table) -> bool:
    """Return whether `table` has the columns of the series and the time of `model` in `fitted_model`."""
    exprs = (fitted_model.design_spec.data_exprs[key] for key in model.dependence.keys)
    columns = table.columns.keys()
    return all(
        part.columns <= columns or part.name in columns
        for expr in exprs
        for part in (expr.args if expr.kind == "level" else [expr])
    )


def _stack_coordinates(model: ResidualModel, rows: AxisData) -> Floats:
    return np.column_stack([rows.values[key] for key in model.dependence.keys])
