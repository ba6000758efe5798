"""Observed outcomes and their replicates, split into panels."""

from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from mixlang.common.arrays import Bools, Floats, Ints
from mixlang.common.errors import MixlangError
from mixlang.common.rng import derive_rng
from mixlang.data.levels import encode_levels
from mixlang.data.table import CategoricalColumn, Column, NumericColumn
from mixlang.distributions.base import UnivariateDistribution
from mixlang.inference.posterior import Posterior
from mixlang.ir.evaluate import evaluate_expression
from mixlang.ir.expressions import AxisData
from mixlang.ir.model import CheckedModel, Likelihood
from mixlang.ir.row_weights import find_observed_rows, find_subset_rows
from mixlang.plots.canvas import Plot, create_panels
from mixlang.plots.selection import NameSelection, to_name_list, validate_names
from mixlang.results.estimates.effects import get_effects_by_group
from mixlang.results.prediction.intervals import draw_in_intervals, find_censoring_intervals
from mixlang.results.prediction.request import PredictionRequest, prepare_prediction
from mixlang.results.row_blocks import count_entries, find_likelihood
from mixlang.results.variables import count_draws

CHUNK_SIZE = 1 << 18  # values drawn at a time, unless one replicate is longer
MAX_PANELS = 100
TRUNCATED_PANEL_COUNT = 25  # for a column with more than MAX_PANELS levels

type RowSelector = Iterable[Hashable] | None


@dataclass(frozen=True, eq=False)
class PlottedOutcome:
    """One outcome on the plotted rows. `entry` is its index in a multivariate outcome, or None."""

    name: str
    prediction: PredictionRequest
    entry: int | None

    @property
    def categories(self) -> tuple[str, ...]:
        """Return the categories of a categorical outcome, or an empty tuple."""
        return self.prediction.likelihood.categories if self.prediction.is_categorical else ()

    @property
    def observed(self) -> Floats:
        """Return the observed values on the plotted rows."""
        return self.prediction.axis_data.values[self.prediction.likelihood.outcomes[self.entry or 0]]

    @property
    def is_discrete(self) -> bool:
        """Test whether the outcome is discrete."""
        return self.prediction.likelihood.distribution.is_discrete

    def select_entry(self, values: Floats) -> Floats:
        """Return this outcome's entry of `values`, as draws by rows."""
        return np.asarray(values if self.entry is None else values[..., self.entry], float)

    def get_censored_mask(self, upper: bool) -> Bools:
        """Return the mask of right-censored rows if `upper`, else of left-censored rows."""
        distribution, axis_data = self.prediction.likelihood.distribution, self.prediction.axis_data
        left_flag, right_flag = distribution.censoring_flags
        flag = right_flag if upper else left_flag
        return np.broadcast_to(
            flag is not None and evaluate_expression(flag, axis_data, {})[0] != 0, axis_data.size
        )

    def iter_replicates(self) -> Iterator[tuple[Floats, Floats]]:
        """Yield the data and a replicate of it for each draw.

        The data's censored values are drawn from beyond their limits (Gelman et al. 2005), since the limits
        of the other rows are unknown and so a replicate cannot be censored alike.
        """
        prediction, observed = self.prediction, self.observed
        censored_rows = {upper: np.flatnonzero(self.get_censored_mask(upper)) for upper in (False, True)}
        censored_data: dict[bool, AxisData] = {
            is_upper: prediction.axis_data.take(rows) for is_upper, rows in censored_rows.items() if len(rows)
        }
        has_interval, limits = find_censoring_intervals(
            prediction.likelihood.distribution, prediction.axis_data
        )
        interval_data = prediction.axis_data.take(np.flatnonzero(has_interval))
        rng = derive_rng(prediction.seed, "replicates", prediction.likelihood.name)
        step = max(1, CHUNK_SIZE // (len(observed) * count_entries(prediction.likelihood)))
        for start in range(0, count_draws(prediction.draws), step):
            chunk = replace(
                prediction, draws={name: x[start : start + step] for name, x in prediction.draws.items()}
            )
            shape = (count_draws(chunk.draws), len(observed))
            data = (
                np.tile(observed, (shape[0], 1))
                if censored_data or interval_data.size
                else np.broadcast_to(observed, shape)
            )
            with np.errstate(all="ignore"):
                replicates = self.select_entry(
                    prediction.series.draw_outcomes(prediction.axis_data, slice(start, start + step))
                    if prediction.series
                    else chunk.build_distribution(prediction.axis_data).draw(rng, shape)
                )
                for upper, axis_data in censored_data.items():
                    distribution = chunk.build_distribution(axis_data)
                    assert isinstance(distribution, UnivariateDistribution)
                    tail = distribution.log_tail(observed[None, censored_rows[upper]], upper)
                    log_uniform = -rng.exponential(size=(shape[0], axis_data.size))
                    data[:, censored_rows[upper]] = distribution.inverse_tail(tail + log_uniform, upper)
                if interval_data.size:
                    data[:, has_interval] = draw_in_intervals(
                        chunk.build_distribution(interval_data),
                        observed[has_interval],
                        limits[has_interval],
                        rng,
                        shape[0],
                    )
            yield from zip(data, replicates, strict=True)


@dataclass(frozen=True, eq=False)
class PanelSplit:
    """The plotted `rows`, as indices into the model's table, and each panel's indices into `rows`."""

    rows: Ints
    panel_indices: dict[str, Ints]
    notes: tuple[str, ...]

    def create_layout(self, names: list[str]) -> tuple[Plot, list[list[Axes]]]:
        """Return a figure and its panels, indexed by outcome in `names` and then by level."""
        figure, panels = create_panels([title for _ in names for title in self.panel_indices])
        return figure, [
            panels[k : k + len(self.panel_indices)] for k in range(0, len(panels), len(self.panel_indices))
        ]


def get_model_column(model: CheckedModel, name: object) -> Column:
    """Return the column `name` of the model's table, or raise if there is none."""
    validate_names([str(name)], model.table.columns, "column that the model uses called")
    return model.table.columns[str(name)]


def is_factor(model: CheckedModel, name: str) -> bool:
    """Test whether `model` uses the column `name` as a factor."""
    is_index = (
        name in model.design_spec.factors
        or name in model.design.dimensions
        or name in get_effects_by_group(model)
    )
    return is_index or not isinstance(model.table.columns[name], NumericColumn)


def get_factor_column(model: CheckedModel, name: str) -> CategoricalColumn:
    """Return the column `name` as a factor, in the level order that `model` declares, if any."""
    labels, declared = get_model_column(model, name).to_categorical(), model.design_spec.factors.get(name)
    return (
        CategoricalColumn(encode_levels(labels, declared.levels), declared.levels)
        if declared and declared.levels
        else labels
    )


def split_into_panels(
    model: CheckedModel,
    by: str | None,
    levels: NameSelection,
    rows: RowSelector,
    max_rows: int | None = None,
    seed: int = 0,
    *,
    response: str | None = None,
) -> PanelSplit:
    """Split `rows` into a panel for each of the `levels` of `by`.

    A panel with more than `max_rows` rows is subsampled with `seed`. Rows without `response` are omitted.
    """
    selected_rows, notes = _resolve_row_indices(model, rows), []
    if not (is_observed := find_response_rows(model, response)[selected_rows]).all():
        if not is_observed.any():
            raise MixlangError("No row to plot has every outcome.", fix="choose one with `response`")
        notes.append(f"Rows whose outcome is missing or excluded are omitted: {(~is_observed).sum():,}.")
        selected_rows = selected_rows[is_observed]
    panel_rows = {"": selected_rows}
    if by is not None:
        labels = get_factor_column(model, by)
        level_indices = pd.Series(selected_rows).groupby(labels.codes[selected_rows]).indices
        level_rows = {
            labels.levels[int(str(code))]: selected_rows[indices] for code, indices in level_indices.items()
        }
        validate_names(
            requested_levels := to_name_list(levels) or list(level_rows),
            level_rows,
            f"level of `{by}` called",
        )
        if len(requested_levels) > MAX_PANELS:
            notes.append(
                f"The first {TRUNCATED_PANEL_COUNT} of {len(requested_levels):,} levels; "
                "choose others with `levels`."
            )
            requested_levels = requested_levels[:TRUNCATED_PANEL_COUNT]
        panel_rows = {f"{by} = {level}": level_rows[level] for level in requested_levels}
    elif levels is not None:
        raise MixlangError("`levels` needs `by`.", fix="name the column that they are levels of, with `by`")
    if max_rows is not None and any(len(row_indices) > max_rows for row_indices in panel_rows.values()):
        rng, row_count = derive_rng(seed, "rows shown"), sum(map(len, panel_rows.values()))
        panel_rows = {
            title: np.sort(rng.permutation(row_indices)[:max_rows])
            for title, row_indices in panel_rows.items()
        }
        notes.append(f"{sum(map(len, panel_rows.values())):,} of {row_count:,} rows, chosen at random.")
    ends = np.cumsum([len(row_indices) for row_indices in panel_rows.values()])
    indices = {
        title: np.arange(end - len(panel_rows[title]), end)
        for title, end in zip(panel_rows, ends, strict=True)
    }
    return PanelSplit(np.concatenate(list(panel_rows.values())), indices, tuple(notes))


def _resolve_row_indices(model: CheckedModel, rows: RowSelector) -> Ints:
    if rows is None:
        return np.arange(len(model.table))
    index = model.table.index
    fix = "give labels from fit.data.index, or a condition on fit.data with one value for each row"
    if isinstance(rows, pd.Series) and pd.api.types.is_bool_dtype(rows):
        # As in pandas, a boolean Series is aligned by label.
        if not rows.index.equals(index) and not (rows.index.is_unique and index.isin(rows.index).all()):
            raise MixlangError("The condition in `rows` is not labelled like the fitted rows.", fix=fix)
        rows = (rows if rows.index.equals(index) else rows.loc[index]).fillna(False)
    requested_rows = list(rows) if isinstance(rows, Iterable) and not isinstance(rows, str) else [rows]
    if not all(isinstance(row, Hashable) for row in requested_rows):
        raise MixlangError("`rows` must be a flat list.", fix=fix)
    if all(isinstance(row, bool | np.bool_) for row in requested_rows):
        if len(requested_rows) != len(index) or not any(requested_rows):
            raise MixlangError("`rows` chooses no fitted rows.", fix=fix)
        return np.flatnonzero(np.array(requested_rows))
    labels = index.to_flat_index()
    for row in requested_rows:
        if row not in labels:
            raise MixlangError(f"Row {row} was not fitted.", fix=fix)
    return np.flatnonzero(labels.isin(requested_rows))


def list_outcome_entries(
    model: CheckedModel, response: str | None
) -> list[tuple[str, Likelihood, int | None]]:
    """Return the name, likelihood and multivariate entry index of each outcome that `response` selects."""
    likelihoods = model.response_likelihoods if response is None else (find_likelihood(model, response),)
    entries: list[tuple[str, Likelihood, int | None]] = []
    for likelihood in likelihoods:
        likelihood_entries = [(name, likelihood, index) for index, name in enumerate(likelihood.outcomes)]
        entries += (
            likelihood_entries if len(likelihood_entries) > 1 else [(likelihood.name, likelihood, None)]
        )
    return [entry for entry in entries if entry[0] == response] or entries


def find_response_rows(model: CheckedModel, response: str | None) -> Bools:
    """Return the mask of the fitted rows that have every outcome that `response` selects."""
    likelihoods = (likelihood for _, likelihood, _ in list_outcome_entries(model, response))
    return np.asarray(np.all([find_observed_rows(each, model.design.rows) for each in likelihoods], axis=0))


def prepare_outcomes(
    model: CheckedModel,
    posterior: Posterior,
    rows: Ints,
    response: str | None,
    ndraws: int | None,
    seed: int | None,
) -> list[PlottedOutcome]:
    """Return the outcomes that `response` selects, ready to predict on `rows` with `ndraws` and `seed`."""
    outcomes = []
    for name, likelihood, entry in list_outcome_entries(model, response):
        prediction = prepare_prediction(model, posterior, response=likelihood.name, ndraws=ndraws, seed=seed)
        indices = np.cumsum(find_subset_rows(likelihood, model.design.rows))[rows] - 1
        outcomes.append(
            PlottedOutcome(
                name,
                replace(
                    prediction,
                    axis_data=prediction.axis_data.take(indices),
                    row_labels=prediction.row_labels[indices],
                ),
                entry,
            )
        )
    return outcomes
