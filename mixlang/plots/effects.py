"""Marginal means along a predictor: lines with ribbons, or points with intervals."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from mixlang.common.errors import MixlangError
from mixlang.data.table import format_label
from mixlang.plots.canvas import (
    GREY,
    add_caption,
    create_panels,
    escape_plot_text,
    get_color,
    label_ticks,
)
from mixlang.plots.intervals import describe_intervals, get_interval_columns

# Series differ in dashes and markers as well as in colour, so that they are distinct in greyscale.
_LINE_STYLES: tuple[Any, ...] = ("-", "--", ":", "-.", (0, (8, 2)), (0, (5, 1, 1, 1, 1, 1)), (0, (1, 3)))
_MARKERS = "os^DvPX*"
MAX_SERIES_COUNT = 24
_DODGE_WIDTH = 0.5


@dataclass(frozen=True, eq=False)
class EffectPanel:
    """A summary `table` whose first index level is the x axis, and whose other levels define the series.

    `observations` is indexed by predictors as `table` is. `group_means` has further levels for the groups.
    """

    table: pd.DataFrame
    is_curve: bool
    y_label: str
    title: str = ""
    observations: pd.Series[float] | None = None
    group_means: pd.DataFrame | None = None


def plot_effect_panels(panels: Sequence[EffectPanel], notes: Sequence[str]) -> Figure:
    """Draw `panels`, with `notes` as the caption."""
    figure, all_axes = create_panels([panel.title for panel in panels])
    for axes, panel in zip(all_axes, panels, strict=True):
        _draw_panel(axes, panel)
        axes.set_xlabel(escape_plot_text(panel.table.index.names[0], 80))
        axes.set_ylabel(escape_plot_text(panel.y_label, 80))
    has_intervals = bool(get_interval_columns(panels[0].table))
    add_caption(
        figure, [f"Each estimate has its {describe_intervals(panels[0].table)}." * has_intervals, *notes]
    )
    return figure


def iter_series(table: pd.DataFrame, levels: Sequence[int]) -> Iterator[tuple[tuple[str, ...], pd.DataFrame]]:
    """Yield the labels and rows of each combination of the index `levels` of `table`, in row order."""
    rows_by_key: dict[tuple[str, ...], list[int]] = {}
    for index, key in enumerate(_get_row_keys(table.index, levels)):
        rows_by_key.setdefault(key, []).append(index)
    return ((key, table.iloc[rows]) for key, rows in rows_by_key.items())


def _get_row_keys(index: pd.Index[Any], levels: Sequence[int]) -> list[tuple[str, ...]]:
    columns = [list(map(format_label, index.get_level_values(level))) for level in levels]
    return list(zip(*columns, strict=True)) if columns else [()] * len(index)


def _draw_panel(axes: Axes, panel: EffectPanel) -> None:
    table, levels = panel.table, range(1, panel.table.index.nlevels)
    series = dict(iter_series(table, levels))
    legend_title = ", ".join(map(str, table.index.names[1:]))
    if len(series) > MAX_SERIES_COUNT:
        message = f"`{legend_title}` gives {len(series):,} series, above the limit of {MAX_SERIES_COUNT}."
        raise MixlangError(message, fix="select some with at=, or draw the groups with group_lines=")
    ticks = {key: index for index, key in enumerate(dict.fromkeys(_get_row_keys(table.index, [0])))}
    spacing = 0.0 if panel.is_curve else _DODGE_WIDTH / len(series)
    series_indices = {key: index for index, key in enumerate(series)}

    def get_positions(index: pd.Index[Any], series_index: int | None) -> Any:
        if panel.is_curve:
            return np.asarray(index.get_level_values(0), float)
        offset = 0.0 if series_index is None else spacing * (series_index - (len(series) - 1) / 2)
        return np.array([ticks.get(key, np.nan) for key in _get_row_keys(index, [0])]) + offset

    if panel.observations is not None:
        rng = np.random.default_rng(0)
        observed = panel.observations.to_frame("value")
        for key, rows in iter_series(observed, range(1, observed.index.nlevels)):
            index = series_indices.get(key)
            axes.scatter(
                get_positions(rows.index, index) + rng.uniform(-0.3, 0.3, len(rows)) * spacing,
                rows["value"],
                s=9,
                color=GREY if index is None else get_color(index),
                marker=_MARKERS[(index or 0) % len(_MARKERS)],
                alpha=float(np.clip(8 / np.sqrt(len(observed)), 0.05, 0.5)),
                linewidths=0,
                rasterized=len(observed) > 5000,
            )
    if (means := panel.group_means) is not None:
        segments, colors = [], []
        for _, rows in iter_series(means, range(1, means.index.nlevels)):
            series_levels = [means.index.names.index(name) for name in table.index.names[1:]]
            index = series_indices.get(_get_row_keys(rows.index[:1], series_levels)[0])
            segments.append(np.column_stack([get_positions(rows.index, index), rows["Estimate"]]))
            colors.append(GREY if index is None else get_color(index))
        axes.add_collection(LineCollection(segments, colors=colors, linewidths=0.6, alpha=0.45))
    handles = [
        _draw_series(axes, get_positions(rows.index, index), rows, index, panel.is_curve)
        for index, rows in enumerate(series.values())
    ]
    if not panel.is_curve:
        label_ticks(axes.xaxis, [label for (label,) in ticks])
        axes.set_xlim(-0.5, len(ticks) - 0.5)
    if levels:
        # The texts are set afterwards, since matplotlib hides a label that starts with an underscore.
        legend = axes.legend(
            handles,
            ["."] * len(handles),
            title=escape_plot_text(legend_title),
            fontsize=8,
            title_fontsize=8,
            handlelength=3,
            framealpha=0.7,
            edgecolor="none",
        )
        for text, key in zip(legend.get_texts(), series, strict=True):
            text.set_text(escape_plot_text(", ".join(key)))


def _draw_series(axes: Axes, positions: Any, rows: pd.DataFrame, index: int, is_curve: bool) -> Artist:
    color, order = get_color(index), np.argsort(positions)
    positions, rows = positions[order], rows.iloc[order]
    for (low, high), width in zip(get_interval_columns(rows), (1.3, 3.0), strict=False):
        if is_curve:
            axes.fill_between(positions, rows[low], rows[high], color=color, alpha=0.18, linewidth=0)
        else:
            axes.vlines(positions, rows[low], rows[high], color=color, linewidth=width, zorder=3)
    style: dict[str, Any] = (
        {"linestyle": _LINE_STYLES[index % len(_LINE_STYLES)], "linewidth": 2}
        if is_curve
        else {"linestyle": "", "marker": _MARKERS[index % len(_MARKERS)], "mfc": "white", "mew": 1.5}
    )
    return axes.plot(positions, rows["Estimate"].to_numpy(), color=color, zorder=4, **style)[0]
