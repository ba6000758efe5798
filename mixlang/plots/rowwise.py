"""Checks of single rows: predictive intervals, leave-one-out calibration and Pareto k."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from itertools import chain, islice, repeat

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes

from mixlang.common.arrays import Floats, Ints
from mixlang.common.errors import MixlangError
from mixlang.common.rng import derive_rng
from mixlang.data.table import NumericColumn
from mixlang.inference.posterior import Posterior
from mixlang.ir.model import CheckedModel
from mixlang.plots.canvas import (
    BLUE,
    DARK,
    LIGHT,
    RED,
    Plot,
    add_caption,
    add_legend,
    create_panels,
    label_axes,
    label_ticks,
    share_axis_limits,
)
from mixlang.plots.outcomes import (
    PanelSplit,
    PlottedOutcome,
    RowSelector,
    get_factor_column,
    get_model_column,
    is_factor,
    prepare_outcomes,
    split_into_panels,
)
from mixlang.plots.selection import NameSelection
from mixlang.results.criteria.loo_waic import Loo, compute_loo
from mixlang.results.criteria.psis import compute_psis_weights
from mixlang.results.dependence import reject_dependent_rows
from mixlang.results.prediction.intervals import find_censoring_intervals
from mixlang.results.variables import count_draws

MAX_INTERVALS = (150, 5000)  # rows in a panel by default, and when `rows` is given
MAX_PIT_ROWS = 5000
MAX_POINTS = 20_000
MAX_ANNOTATED_ROWS = 8
ROW_AXIS_LABEL = "Row of the data, from 1"
PIT_GRID = np.linspace(0, 1, 101)


def plot_predictive_intervals(
    model: CheckedModel,
    posterior: Posterior,
    *,
    x: str | None = None,
    by: str | None = None,
    levels: NameSelection = None,
    rows: RowSelector = None,
    response: str | None = None,
    ndraws: int | None = None,
    seed: int | None = None,
) -> Plot:
    """Plot each row's predictive intervals and observed value along `x`, in panels by `levels` of `by`."""
    panel_split = split_into_panels(
        model, by, levels, rows, MAX_INTERVALS[rows is not None], posterior.settings.seed, response=response
    )
    x_positions, tick_labels = _get_x_positions(model, x, panel_split.rows)
    outcomes = prepare_outcomes(model, posterior, panel_split.rows, response, ndraws, seed)
    figure, grid = panel_split.create_layout([outcome.name for outcome in outcomes])
    entries: dict[str, Artist] = {}
    for outcome, panels in zip(outcomes, grid, strict=True):
        quantiles = _compute_predictive_quantiles(outcome)
        for axes, row_indices in zip(panels, panel_split.panel_indices.values(), strict=True):
            entries["90% predicted"] = axes.vlines(
                x_positions[row_indices], *quantiles[[0, 4]][:, row_indices], color=LIGHT, lw=1
            )
            entries["50%"] = axes.vlines(
                x_positions[row_indices], *quantiles[[1, 3]][:, row_indices], color=LIGHT, lw=2.8
            )
            entries["median"] = axes.plot(
                x_positions[row_indices], quantiles[2, row_indices], "_", color=BLUE, ms=4
            )[0]
            entries |= draw_observed_points(axes, outcome, x_positions, row_indices)
            if tick_labels:
                label_ticks(axes.xaxis, tick_labels)
            if outcome.categories:
                label_ticks(axes.yaxis, outcome.categories)
        share_axis_limits(panels, "y")
        if x is not None:
            share_axis_limits(panels, "x")
    y_labels = [outcome.name for outcome in outcomes for _ in panel_split.panel_indices]
    label_axes([axes for panels in grid for axes in panels], repeat(x or ROW_AXIS_LABEL), y_labels)
    add_legend(figure, entries)
    add_caption(figure, ["Predictions from the prior." * posterior.settings.prior_only, *panel_split.notes])
    return figure


def draw_observed_points(
    axes: Axes,
    outcome: PlottedOutcome,
    x_positions: Floats,
    row_indices: Ints,
    alpha: float = 1,
    trials: Floats | int = 1,
) -> dict[str, Artist]:
    """Draw the rows `row_indices` of `outcome`, divided by `trials`, at `x_positions`.

    A censored value's marker points towards the true value.
    """
    right_censored, left_censored = (
        outcome.get_censored_mask(True)[row_indices],
        outcome.get_censored_mask(False)[row_indices],
    )
    has_interval = find_censoring_intervals(
        outcome.prediction.likelihood.distribution, outcome.prediction.axis_data
    )[0][row_indices]
    kinds = {
        "observed": (~right_censored & ~left_censored & ~has_interval, "o"),
        "start of an interval": (has_interval, "2"),
        "more than this": (right_censored, "^"),
        "at most this": (left_censored, "v"),
    }
    x, y = x_positions[row_indices], outcome.observed[row_indices] / trials
    return {
        name: axes.plot(
            x[selection],
            y[selection],
            marker,
            color=DARK,
            zorder=4,
            ms=3 if marker == "o" else 5,
            mew=0,
            alpha=alpha,
        )[0]
        for name, (selection, marker) in kinds.items()
        if selection.any()
    }


def jitter_codes(codes: Ints) -> Floats:
    """Return `codes` with a deterministic jitter, so that the rows of one level do not overlap."""
    occurrence_indices = pd.Series(codes).groupby(codes).cumcount().to_numpy()
    positions: Floats = codes + 0.6 * ((0.5 + occurrence_indices * (np.sqrt(5) - 1) / 2) % 1 - 0.5)
    return positions


def _get_x_positions(model: CheckedModel, x: str | None, rows: Ints) -> tuple[Floats, tuple[str, ...]]:
    if x is None:
        return model.table.row_numbers[rows].astype(float), ()
    if isinstance(values := get_model_column(model, x), NumericColumn) and not is_factor(model, x):
        return values.values[rows], ()
    labels = get_factor_column(model, x)
    present_codes, codes = np.unique(labels.codes[rows], return_inverse=True)
    return jitter_codes(codes), tuple(labels.levels[code] for code in present_codes)


def _compute_predictive_quantiles(outcome: PlottedOutcome) -> Floats:
    if outcome.prediction.likelihood.distribution.has_unordered_categories:
        raise MixlangError(f"The categories of `{outcome.name}` have no order to span.", fix='use "bars"')
    probs, prediction = [0.05, 0.25, 0.5, 0.75, 0.95], outcome.prediction
    blocks = prediction.map_blocks(
        lambda *block: np.quantile(
            outcome.select_entry(prediction.draw_outcomes(*block)), probs, axis=0, method="inverted_cdf"
        )
    )
    return np.hstack(list(blocks))


def plot_loo_pit(
    model: CheckedModel,
    posterior: Posterior,
    *,
    by: str | None = None,
    levels: NameSelection = None,
    rows: RowSelector = None,
    response: str | None = None,
    seed: int | None = None,
) -> Plot:
    """Plot the ECDF of the LOO-PIT values of `rows` minus the uniform CDF, in panels by `levels` of `by`."""
    max_rows = MAX_PIT_ROWS // (1 if by is None else 5)
    panel_split = split_into_panels(
        model, by, levels, rows, max_rows, posterior.settings.seed, response=response
    )
    outcomes = prepare_outcomes(model, posterior, panel_split.rows, response, None, seed)
    values = compute_loo_pit(model, posterior, outcomes, panel_split.rows)
    return _draw_loo_pit(posterior, panel_split, outcomes, values)


def prepare_loo_pit_plots(
    model: CheckedModel, posterior: Posterior, responses: Sequence[str]
) -> dict[str, Callable[[], Plot]]:
    """Return a function that draws `plot_loo_pit` for each of `responses`. They share one pass of PSIS."""
    groups: defaultdict[bytes, dict[str, PanelSplit]] = defaultdict(dict)
    for name in responses:
        split = split_into_panels(
            model, None, None, None, MAX_PIT_ROWS, posterior.settings.seed, response=name
        )
        groups[split.rows.tobytes()][name] = split
    plots: dict[str, Callable[[], Plot]] = {}
    for splits in groups.values():
        rows = next(iter(splits.values())).rows
        outcomes = {name: prepare_outcomes(model, posterior, rows, name, None, None) for name in splits}
        values = iter(compute_loo_pit(model, posterior, [*chain(*outcomes.values())], rows))
        for name, split in splits.items():
            own_values = np.array([*islice(values, len(outcomes[name]))])
            plots[name] = partial(_draw_loo_pit, posterior, split, outcomes[name], own_values)
    return plots


def _draw_loo_pit(
    posterior: Posterior, panel_split: PanelSplit, outcomes: Sequence[PlottedOutcome], pit_values: Floats
) -> Plot:
    figure, grid = panel_split.create_layout([outcome.name for outcome in outcomes])
    for values, panels in zip(pit_values, grid, strict=True):
        for axes, row_indices in zip(panels, panel_split.panel_indices.values(), strict=True):
            ecdf = np.searchsorted(np.sort(values[row_indices]), PIT_GRID, "right") / len(row_indices)
            half_widths = _compute_ecdf_band(len(row_indices))
            band = axes.fill_between(PIT_GRID, -half_widths, half_widths, color=LIGHT, alpha=0.5, linewidth=0)
            line = axes.plot(PIT_GRID, ecdf - PIT_GRID, color=DARK)[0]
    x_labels = [f"LOO-PIT of {outcome.name}" for outcome in outcomes for _ in panel_split.panel_indices]
    label_axes([axes for panels in grid for axes in panels], x_labels, repeat("ECDF − uniform"))
    add_legend(figure, {"observed": line, "95% band for the whole curve": band})
    add_caption(figure, ["Predictions from the prior." * posterior.settings.prior_only, *panel_split.notes])
    return figure


def compute_loo_pit(
    model: CheckedModel, posterior: Posterior, outcomes: Sequence[PlottedOutcome], rows: Ints
) -> Floats:
    """Return the leave-one-out PIT as `outcomes` by `rows`. Ties and censored values are randomised."""
    from mixlang.results.criteria.log_likelihood import map_log_lik_blocks  # slow to import

    reject_dependent_rows(model, "LOO-PIT", "plot the replicates, or use loo()")
    if count_draws(posterior.draws) < 2:
        raise MixlangError("LOO-PIT cannot be estimated from one draw.", fix="fit again with more draws")
    design = replace(model.design, rows=model.design.rows.take(rows))

    def compute_block(row_slice: slice, log_lik: Floats, is_compiled: bool) -> Floats:
        with np.errstate(all="ignore"):
            if posterior.settings.prior_only:  # no row was seen, so none needs leaving out
                weights = np.full(log_lik.shape, 1 / log_lik.shape[1])
            else:
                log_lik = np.ascontiguousarray(log_lik)
                weights = compute_psis_weights(log_lik, posterior.settings.chains, is_compiled=is_compiled)
            return np.array([_compute_cdf_limits(outcome, row_slice, weights) for outcome in outcomes])

    limits = np.concatenate(list(map_log_lik_blocks(compute_block, model, posterior.draws, design)), axis=-1)
    return np.array([_draw_pit_values(x, *pair) for x, pair in zip(outcomes, limits, strict=True)])


def _compute_cdf_limits(outcome: PlottedOutcome, rows: slice, weights: Floats) -> tuple[Floats, Floats]:
    """Return P(Y < y) and P(Y <= y) for `rows` of `outcome` under `weights`; for an interval, at its ends."""
    prediction, observed = outcome.prediction, outcome.observed[rows]
    block = prediction.axis_data.take(np.arange(rows.start, rows.stop))
    replicates = outcome.select_entry(prediction.draw_outcomes(rows, block))
    lower, upper = (
        np.einsum("rd,dr->r", weights, x) for x in (replicates < observed, replicates <= observed)
    )
    has_interval, limits = find_censoring_intervals(prediction.likelihood.distribution, block)
    if not has_interval.any():
        return lower, upper
    limit_cdf = np.einsum("rd,dr->r", weights, replicates <= limits)
    return np.where(has_interval, upper, lower), np.where(has_interval, limit_cdf, upper)


def _draw_pit_values(outcome: PlottedOutcome, lower_cdf: Floats, upper_cdf: Floats) -> Floats:
    right_censored, left_censored = outcome.get_censored_mask(True), outcome.get_censored_mask(False)
    low, high = (
        np.where(right_censored, upper_cdf, lower_cdf * ~left_censored),
        np.where(right_censored, 1, upper_cdf),
    )
    values: Floats = np.clip(
        low + derive_rng(outcome.prediction.seed, "pit").random(len(low)) * (high - low), 1e-12, 1
    )
    return values


@lru_cache(maxsize=128)
def _compute_ecdf_band(sample_size: int) -> Floats:
    """Return the half-widths of the simultaneous 95% band for the ECDF of `sample_size` uniform values."""
    error = np.sqrt(PIT_GRID * (1 - PIT_GRID) / sample_size)
    ecdf = (
        derive_rng(0, "band").multinomial(sample_size, np.diff(PIT_GRID), 2000).cumsum(axis=1)[:, :-1]
        / sample_size
    )
    max_deviations = (np.abs(ecdf - PIT_GRID[1:-1]) / error[1:-1]).max(axis=1)
    return error * float(np.quantile(max_deviations, 0.95))


def plot_pareto_k(model: CheckedModel, posterior: Posterior, *, loo: Loo | None = None) -> Plot:
    """Plot each row's Pareto k from `loo`, which is computed if it is None."""
    if loo is not None and not isinstance(loo, Loo):
        raise MixlangError(
            f"`loo` must be a Loo result, got {type(loo).__name__}.", fix="give fit.loo(), or leave it out"
        )
    loo = loo or compute_loo(model, posterior)
    rows, k_values = loo.observations.table.row_numbers, loo.pareto_k.to_numpy()
    is_infinite = ~np.isfinite(k_values)
    k_values = np.where(is_infinite, k_values[~is_infinite].max(initial=1) + 0.2, k_values)
    order = np.argsort(-k_values, kind="stable")
    # The highest values are all plotted, and the others are evenly thinned.
    plotted_indices = np.union1d(
        order[: MAX_POINTS // 2], np.arange(0, len(rows), 1 + 2 * len(rows) // MAX_POINTS)
    )
    plotted_indices = np.arange(len(rows)) if len(rows) <= MAX_POINTS else plotted_indices
    exceeds_threshold = k_values > loo.threshold
    figure, (axes,) = create_panels([""])
    for selection, color in (
        (plotted_indices[~exceeds_threshold[plotted_indices]], BLUE),
        (plotted_indices[exceeds_threshold[plotted_indices]], RED),
    ):
        axes.plot(
            rows[selection], k_values[selection], ".", color=color, ms=5, mew=0, alpha=0.7, rasterized=True
        )
    for index in order[: min(MAX_ANNOTATED_ROWS, exceeds_threshold.sum())]:
        point = (rows[index], k_values[index])
        axes.annotate(str(rows[index]), point, (3, 3), textcoords="offset points", fontsize=8)
    threshold_line = axes.axhline(loo.threshold, color=RED, linestyle="--", linewidth=0.9)
    axes.set(xlabel=ROW_AXIS_LABEL, ylabel="Pareto k")
    add_legend(
        figure,
        {f"k = {loo.threshold:.2g}: {exceeds_threshold.sum():,} of {len(rows):,} rows above": threshold_line},
    )
    notes = [
        "Infinite values are drawn at the top." * bool(is_infinite.any()),
        f"{len(plotted_indices):,} rows are drawn, the highest among them."
        * (len(plotted_indices) < len(rows)),
    ]
    add_caption(figure, notes)
    return figure
