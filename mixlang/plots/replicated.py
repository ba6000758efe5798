"""Predictive checks that compare the distribution of the data with those of its replicates."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from math import ceil
from numbers import Real
from typing import NamedTuple, TypedDict, Unpack

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection

from mixlang.common.arrays import Floats, Ints
from mixlang.common.errors import MixlangError
from mixlang.inference.posterior import Posterior
from mixlang.ir.model import CheckedModel
from mixlang.plots.canvas import (
    BLUE,
    DARK,
    LIGHT,
    Plot,
    add_caption,
    add_legend,
    label_axes,
    label_ticks,
    share_axis_limits,
)
from mixlang.plots.density import estimate_density
from mixlang.plots.outcomes import PlottedOutcome, RowSelector, prepare_outcomes, split_into_panels
from mixlang.plots.selection import NameSelection, validate_names
from mixlang.results.variables import count_draws

MAX_DEFAULT_VALUES = 20_000_000  # values drawn for a plot by default
MIN_DEFAULT_DRAWS = 20
MAX_BARS = 60
TAIL_PROBABILITY_LABEL = "P(replicated ≥ observed)"
STATISTICS: Mapping[str, Callable[[Floats], object]] = {
    "mean": np.mean,
    "sd": lambda y: np.std(y, ddof=1) if len(y) > 1 else np.nan,
    "var": lambda y: np.var(y, ddof=1) if len(y) > 1 else np.nan,
    "median": np.median,
    "min": np.min,
    "max": np.max,
    "zeros": lambda y: np.mean(y == 0),
}


class PredictiveCheckOptions(TypedDict, total=False):
    """The keywords that select the panels, rows, outcome and draws of a predictive check."""

    by: str | None
    levels: NameSelection
    rows: RowSelector
    response: str | None
    ndraws: int | None
    seed: int | None


class _Annotations(NamedTuple):
    """The axis labels, legend entries and caption note of one outcome's panels."""

    x_label: str
    y_label: str
    entries: dict[str, Artist]
    note: str = ""


type _DrawFunction = Callable[[PlottedOutcome, Sequence[Ints], Sequence[Axes]], _Annotations]


def plot_density_check(
    model: CheckedModel, posterior: Posterior, **options: Unpack[PredictiveCheckOptions]
) -> Plot:
    """Plot the densities of the data and of its replicates, on the rows that `options` select.

    An outcome with few values gets bars, whose intervals need more replicates than curves do.
    """

    def has_few_values(outcome: PlottedOutcome) -> bool:
        return bool(outcome.categories or (outcome.is_discrete and np.ptp(outcome.observed) < MAX_BARS / 2))

    outcomes = prepare_outcomes(
        model,
        posterior,
        split_into_panels(model, None, None, None, response=options.get("response")).rows,
        options.get("response"),
        1,
        None,
    )
    bar_outcomes = {outcome.name for outcome in outcomes if has_few_values(outcome)}

    def draw_outcome(
        outcome: PlottedOutcome, panel_rows: Sequence[Ints], panels: Sequence[Axes]
    ) -> _Annotations:
        return (_draw_bars if outcome.name in bar_outcomes else _draw_densities)(outcome, panel_rows, panels)

    return _plot_check(
        model, posterior, draw_outcome, 500 if len(bar_outcomes) == len(outcomes) else 50, options
    )


def plot_bars_check(
    model: CheckedModel, posterior: Posterior, **options: Unpack[PredictiveCheckOptions]
) -> Plot:
    """Plot the count of each value in the data and its replicates, on the rows that `options` select."""
    return _plot_check(model, posterior, _draw_bars, 500, options)


def plot_rootogram(
    model: CheckedModel, posterior: Posterior, **options: Unpack[PredictiveCheckOptions]
) -> Plot:
    """Plot a hanging rootogram of a discrete outcome, on the rows that `options` select."""
    return _plot_check(model, posterior, _draw_rootogram, 500, options)


def plot_statistic_check(
    model: CheckedModel,
    posterior: Posterior,
    *,
    stat: str | Callable[[Floats], object] = "mean",
    **options: Unpack[PredictiveCheckOptions],
) -> Plot:
    """Plot `stat` of the data against its distribution over replicates, on the rows that `options` select."""
    if not callable(stat):
        validate_names([str(stat)], STATISTICS, "statistic")
    function = stat if callable(stat) else STATISTICS[stat]
    name = getattr(stat, "__name__", "statistic").replace("<lambda>", "statistic") if callable(stat) else stat
    return _plot_check(model, posterior, partial(_draw_statistic, function, name), 1000, options)


def _plot_check(
    model: CheckedModel,
    posterior: Posterior,
    draw_outcome: _DrawFunction,
    default_draw_count: int,
    options: PredictiveCheckOptions,
) -> Plot:
    panel_split = split_into_panels(
        model, options.get("by"), options.get("levels"), options.get("rows"), response=options.get("response")
    )
    if (ndraws := options.get("ndraws")) is None:
        ndraws = min(
            count_draws(posterior.draws),
            default_draw_count,
            max(MIN_DEFAULT_DRAWS, MAX_DEFAULT_VALUES // len(panel_split.rows)),
        )
    outcomes = prepare_outcomes(
        model, posterior, panel_split.rows, options.get("response"), ndraws, options.get("seed")
    )
    figure, grid = panel_split.create_layout([outcome.name for outcome in outcomes])
    annotations = [
        draw_outcome(outcome, list(panel_split.panel_indices.values()), panels)
        for outcome, panels in zip(outcomes, grid, strict=True)
    ]
    panel_annotations = [annotation for annotation in annotations for _ in panel_split.panel_indices]
    label_axes(
        [axes for panels in grid for axes in panels],
        (annotation.x_label for annotation in panel_annotations),
        (annotation.y_label for annotation in panel_annotations),
    )
    add_legend(
        figure, {label: artist for annotation in annotations for label, artist in annotation.entries.items()}
    )
    source = "prior" if posterior.settings.prior_only else "posterior"
    notes = [f"{ndraws:,} replicates from the {source}.", annotations[0].note, *panel_split.notes]
    if any(outcome.prediction.get_censored_mask().any() for outcome in outcomes):
        notes.append("Censored values in the data are drawn from the model, beyond their limits.")
    add_caption(figure, notes)
    return figure


def _measure_replicates[T](
    outcome: PlottedOutcome, panel_rows: Sequence[Ints], measure: Callable[[Floats], T]
) -> list[tuple[list[T], list[T]]]:
    """Return, for each panel, `measure` of the data (for each draw, if censored) and of each replicate."""
    measurements: list[tuple[list[T], list[T]]] = [([], []) for _ in panel_rows]
    censored = outcome.prediction.get_censored_mask().any()
    for data, replicate in outcome.iter_replicates():
        for rows, (observed, replicated) in zip(panel_rows, measurements, strict=True):
            if censored or not observed:
                observed.append(measure(data[rows]))
            replicated.append(measure(replicate[rows]))
    return measurements


def _draw_densities(
    outcome: PlottedOutcome, panel_rows: Sequence[Ints], panels: Sequence[Axes]
) -> _Annotations:
    measured = _measure_replicates(
        outcome, panel_rows, lambda values: np.column_stack(estimate_density(values))
    )
    for axes, rows, (observed, replicated) in zip(panels, panel_rows, measured, strict=True):
        replicated_lines = LineCollection(replicated, colors=LIGHT, linewidths=0.7, alpha=0.6)
        observed_lines = LineCollection(observed, colors=DARK, linewidths=1.8 if len(observed) == 1 else 0.4)
        axes.add_collection(replicated_lines)
        axes.add_collection(observed_lines)
        if not len(observed[0]):
            axes.axvline(outcome.observed[rows[0]], color=DARK)
        # Medians keep outlying replicates from setting the axis limits.
        extents = [
            np.median([(curve[0, 0], curve[-1, 0], curve[:, 1].max()) for curve in curves], axis=0)
            for densities in (observed, replicated)
            if (curves := [curve for curve in densities if len(curve)])
        ]
        if extents:
            lows, highs, max_densities = np.transpose(extents)
            margin = 0.04 * (highs.max() - lows.min())
            axes.set(xlim=(lows.min() - margin, highs.max() + margin), ylim=(0, 1.3 * max_densities.max()))
        axes.set_yticks([])
    share_axis_limits(panels, "x")
    return _Annotations(outcome.name, "Density", {"observed": observed_lines, "replicated": replicated_lines})


def _count_frequencies(
    outcome: PlottedOutcome, panel_rows: Sequence[Ints], panels: Sequence[Axes]
) -> list[tuple[Floats, Floats]]:
    """Return, for each panel, the observed and replicated counts in each bar.

    The outer bars include all values beyond them.
    """
    if not outcome.is_discrete:
        fix = 'use "dens", or choose a discrete outcome with `response`'
        raise MixlangError(f"`{outcome.name}` is continuous, so its values cannot be counted.", fix=fix)
    low, high = int(outcome.observed.min()), int(outcome.observed.max())
    low, high = (
        (0, len(outcome.categories) - 1) if outcome.categories else (low * (low > MAX_BARS / 4), high + 1)
    )
    width = 1 if outcome.categories else ceil((high - low + 1) / MAX_BARS)
    bar_count = ceil((high - low) / width) + 1

    def count_values(values: Floats) -> Floats:
        positions = np.clip((values[~np.isnan(values)] - low) / width, 0, bar_count - 1)
        return np.bincount(positions.astype(int), minlength=bar_count).astype(float)

    frequencies = [
        (np.mean(data, axis=0), np.array(replicated))
        for data, replicated in _measure_replicates(outcome, panel_rows, count_values)
    ]
    starts = range(low, low + bar_count * width, width)
    labels = list(outcome.categories) or [f"{k}–{k + width - 1}" if width > 1 else str(k) for k in starts]
    if not outcome.categories:
        labels[0], labels[-1] = f"≤{low + width - 1}" if low else labels[0], f"≥{starts[-1]}"
        if bar_count > 2 and not any(data[-1] or replicated[:, -1].any() for data, replicated in frequencies):
            labels, frequencies = (
                labels[:-1],
                [(data[:-1], replicated[:, :-1]) for data, replicated in frequencies],
            )
    for axes in panels:
        label_ticks(axes.xaxis, labels, len(labels) if outcome.categories else 16 if len(panels) < 3 else 6)
    return frequencies


def _draw_bars(outcome: PlottedOutcome, panel_rows: Sequence[Ints], panels: Sequence[Axes]) -> _Annotations:
    for axes, (observed, replicated) in zip(
        panels, _count_frequencies(outcome, panel_rows, panels), strict=True
    ):
        positions = np.arange(len(observed))
        low, middle, high = np.quantile(replicated, [0.05, 0.5, 0.95], axis=0)
        bar = axes.bar(positions, observed, color=LIGHT)[0]
        size = 4 if len(positions) * len(panels) <= MAX_BARS else 2
        axes.vlines(positions, low, high, color=DARK, linewidth=size**2 / 11)
        points = axes.plot(positions, middle, "o", color=DARK, ms=size)[0]
    return _Annotations(outcome.name, "Rows", {"observed": bar, "replicated: median and 90%": points})


def _draw_rootogram(
    outcome: PlottedOutcome, panel_rows: Sequence[Ints], panels: Sequence[Axes]
) -> _Annotations:
    for axes, (observed, replicated) in zip(
        panels, _count_frequencies(outcome, panel_rows, panels), strict=True
    ):
        positions, expected = np.arange(len(observed)), np.sqrt(replicated.mean(axis=0))
        bar = axes.bar(positions, np.sqrt(observed), bottom=expected - np.sqrt(observed), color=LIGHT)[0]
        low, high = np.sqrt(np.quantile(replicated, [0.05, 0.95], axis=0))
        axes.fill_between(positions, low, high, color=BLUE, alpha=0.2, linewidth=0)
        line = axes.plot(positions, expected, "o-", color=DARK, ms=3, linewidth=1.2)[0]
        axes.axhline(0, color=DARK, linewidth=0.7)
        axes.use_sticky_edges = False
    return _Annotations(outcome.name, "√ rows", {"observed, hanging": bar, "expected, with 90%": line})


def _draw_statistic(
    function: Callable[[Floats], object],
    name: str,
    outcome: PlottedOutcome,
    panel_rows: Sequence[Ints],
    panels: Sequence[Axes],
) -> _Annotations:
    def compute_statistic(values: Floats) -> float:
        with np.errstate(all="ignore"):
            result = np.asarray(function(values))
        if result.size != 1 or not isinstance(number := result.item(), Real):
            fix = "give a function from an array of outcomes to a number, such as lambda y: y.max()"
            raise MixlangError("`stat` must return one number.", fix=fix)
        return float(number)

    for axes, measured in zip(
        panels, _measure_replicates(outcome, panel_rows, compute_statistic), strict=True
    ):
        observed, replicated = (np.array(values) for values in measured)
        entries = {"replicated": _draw_histogram(axes, replicated, LIGHT)}
        if len(observed) == 1:
            entries["observed"] = axes.axvline(observed[0], color=DARK, linewidth=2)
        else:
            entries["observed"] = _draw_histogram(axes, observed, DARK, alpha=0.6)
        if (is_valid := ~np.isnan(replicated + 0 * observed)).any():
            probability = (replicated >= observed)[is_valid].mean()
            text = f"{TAIL_PROBABILITY_LABEL if len(panels) == 1 else 'P'} = {probability:.2f}"
            axes.text(0.99, 0.99, text, transform=axes.transAxes, ha="right", va="top", fontsize=7.5)
        axes.margins(y=0.15)
    subject = f"the position of {outcome.name}, from 0" if outcome.categories else outcome.name
    return _Annotations(
        f"{name} of {subject}", "Replicates", entries, f"P is {TAIL_PROBABILITY_LABEL}." * (len(panels) > 1)
    )


def _draw_histogram(axes: Axes, values: Floats, color: str, alpha: float = 1) -> Artist:
    finite = values[np.abs(values) < 1e150]
    is_constant = len(finite) > 0 and np.ptp(finite) <= 1e-12 * np.abs(finite).max()
    limits = finite[0] + np.array([-1, 1]) * max(0.5, 1e-6 * abs(finite[0])) if is_constant else None
    edges = np.histogram_bin_edges(finite, 31, None if limits is None else (limits[0], limits[1]))
    # A statistic of counts lies on a lattice, and bins that are not aligned with it would alias.
    gaps = np.diff(np.unique(finite))
    gaps = gaps[gaps > 1e-9 * np.ptp(edges)]
    if not is_constant and len(gaps) and (step := gaps.min()) > np.ptp(edges) / 300:
        width = step * ceil((edges[1] - edges[0]) / step)
        edges = np.arange(edges[0] - step / 2, edges[-1] + width, width)
    counts = np.histogram(finite, edges)[0]
    return axes.stairs(counts, edges, fill=True, color=color, alpha=alpha)
