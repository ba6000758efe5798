"""Interval plots, with one estimate in each row."""

import re
from collections.abc import Mapping, Sequence
from numbers import Real

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from mixlang.common.arrays import Floats
from mixlang.common.errors import MixlangError
from mixlang.common.messages import suggest_names
from mixlang.common.validation import validate_boolean
from mixlang.plots.canvas import (
    BLUE,
    FIGURE_WIDTH,
    GREY,
    Plot,
    add_caption,
    add_legend,
    add_stacked_panels,
    create_figure,
    escape_plot_text,
    get_color,
    label_ticks,
    select_tick_positions,
)
from mixlang.plots.target_axes import TARGET_OPTION_NAMES, AxesOption, LabelOption, draw_plot

MAX_LABELED_ROWS = 150  # beyond this, labels are thinned
MAX_ROWS = 20_000
_GRID_COLOR = "#eeeeee"
_HDI_COLUMN = re.compile(r"[lu]-([\d.]+%) HDI")
_THINNED_LABEL_COUNT = 25  # for more than MAX_LABELED_ROWS rows


def compute_panel_height(row_count: int) -> float:
    """Return the height in inches of a panel with `row_count` rows, excluding the axis."""
    return 5.0 if row_count > MAX_LABELED_ROWS else max(0.16 * row_count, min(0.28 * row_count, 4.0))


def get_interval_columns(table: pd.DataFrame) -> list[tuple[str, str]]:
    """Return the columns of the outermost pair of quantiles in `table`, and of the next pair if any."""
    if hdi_names := [str(name) for name in table if _HDI_COLUMN.fullmatch(str(name))]:
        return list(zip(hdi_names[::2], hdi_names[1::2], strict=False))[:2]
    names = sorted(
        (c for c in table if re.fullmatch(r"Q\d+(\.\d+)?", str(c))), key=lambda c: float(str(c)[1:])
    )
    return [(str(names[k]), str(names[-1 - k])) for k in range(min(2, len(names) // 2))]


def describe_intervals(table: pd.DataFrame) -> str:
    """Return a description of the intervals in `table`, such as "50% and 95% intervals"."""
    if matches := [
        m for low, _ in reversed(get_interval_columns(table)) if (m := _HDI_COLUMN.fullmatch(low))
    ]:
        return f"{' and '.join(match[1] for match in matches)} HDI{'s' * (len(matches) > 1)}"
    ends = [(float(low[1:]), float(high[1:])) for low, high in reversed(get_interval_columns(table))]
    spans = [f"{b - a:g}%" if np.isclose(a + b, 100) else f"{a:g}% to {b:g}%" for a, b in ends]
    return f"{' and '.join(spans)} interval{'s' * (len(spans) > 1)}"


def draw_intervals(
    axes: Axes, table: pd.DataFrame, positions: Floats | None = None, color: str = BLUE
) -> Artist:
    """Draw each row of `table` at `positions`: a point, a thin outer and a thick inner interval."""
    positions = np.arange(len(table), dtype=float) if positions is None else positions
    is_dense = len(table) > MAX_LABELED_ROWS
    for (low, high), width in zip(get_interval_columns(table), (1.1, 3.0), strict=False):
        style = (
            {"linewidth": width / 3, "alpha": 0.35, "rasterized": True} if is_dense else {"linewidth": width}
        )
        axes.hlines(positions, table[low], table[high], color=color).set(**style)
    size, face_color = (1.5, color) if is_dense else (4.5, "white")
    return axes.plot(
        table["Estimate"].to_numpy(), positions, "o", ms=size, color=color, mfc=face_color, mew=1.2
    )[0]


def label_interval_rows(
    axes: Axes, labels: Sequence[object], reference: float | None = None, *, show_labels: bool = True
) -> None:
    """Label the rows of `axes` with `labels` from the top. Mark `reference`, or else 0 if it is in view.

    Without `show_labels`, draw only the grid lines, as one artist: Matplotlib's ticks are slow to draw.
    """
    max_tick_count = MAX_LABELED_ROWS if len(labels) <= MAX_LABELED_ROWS else _THINNED_LABEL_COUNT
    if show_labels:
        label_ticks(axes.yaxis, labels, max_tick_count)
    else:
        axes.set_yticks([])
        segments = [[(0, y), (1, y)] for y in select_tick_positions(len(labels), max_tick_count)]
        grid = LineCollection(segments, color=_GRID_COLOR, linewidth=0.8, zorder=0.5)
        axes.add_collection(grid, autolim=False).set_transform(axes.get_yaxis_transform())
    axes.set_ylim(len(labels) - 0.4, -0.6)
    axes.tick_params(axis="y", length=0)
    axes.grid(axis="y", color=_GRID_COLOR)
    axes.set_axisbelow(True)
    left, right = axes.get_xlim()
    if reference is not None or left < 0 < right:
        axes.axvline(reference or 0, color=GREY, linewidth=0.8, linestyle="--", zorder=0.8)


def plot_intervals(
    tables: object,
    quantity: object = None,
    *,
    sort: bool = False,
    reference: float | None = None,
    label: str | None = None,
    ax: AxesOption = None,
    xlabel: LabelOption = None,
    ylabel: LabelOption = None,
    **unknown_options: object,
) -> Figure:
    """Plot a summary table, or a dict of tables or fits side by side.

    `quantity` keeps the row with that label, or those in a list. `sort` orders the lines by their estimates,
    `reference` marks a value, and `label` names the axis. `ax`, `xlabel` and `ylabel` are as in `Fit.plot`.
    """
    for name in unknown_options:
        fix = suggest_names(name, ("quantity", "sort", "reference", "label", *TARGET_OPTION_NAMES))
        raise MixlangError(f"plot_intervals has no option `{name}`.", fix=fix)
    return draw_plot(lambda: _draw_tables(tables, quantity, sort, reference, label), ax, xlabel, ylabel)


def _draw_tables(
    tables: object, quantity: object, sort: bool, reference: float | None, label: str | None
) -> Plot:
    if reference is not None and not isinstance(reference, Real):
        raise MixlangError(f"`reference` must be a number, got {reference!r}.", fix="give a number")
    is_mapping = isinstance(tables, Mapping) and not hasattr(tables, "to_frame")
    sources = tables if is_mapping and isinstance(tables, Mapping) else {"": tables}
    summaries = {str(name): _to_summary_table(table, quantity) for name, table in sources.items()}
    if len({tuple(get_interval_columns(table)) for table in summaries.values()}) != 1:
        message = "The tables have different quantiles." if summaries else "There are no tables to plot."
        raise MixlangError(message, fix="give summary tables that were made with the same `probs`")
    row_labels = pd.Index(
        list(dict.fromkeys(row_label for table in summaries.values() for row_label in table.index))
    )
    first_table = next(iter(summaries.values()))
    axis_label = str(first_table.attrs.get("scale", "Estimate"))
    if is_mapping and len(row_labels) == 1:
        axis_label, first_table = str(row_labels[0]), pd.concat(summaries.values()).set_axis(list(summaries))
        summaries, row_labels = {"": first_table}, first_table.index
    if validate_boolean("sort", sort):
        row_labels = (
            first_table["Estimate"].reindex(row_labels).sort_values(ascending=False, kind="stable").index
        )
    figure = create_figure(
        FIGURE_WIDTH, min(30, compute_panel_height(len(row_labels)) * max(1, 0.6 * len(summaries))) + 1.1
    )
    (axes,) = add_stacked_panels(figure, [1])
    shifts = (np.arange(len(summaries)) - (len(summaries) - 1) / 2) * 0.7 / len(summaries)
    artists = {
        name: draw_intervals(
            axes, table, row_labels.get_indexer(table.index) + shifts[index], get_color(index)
        )
        for index, (name, table) in enumerate(summaries.items())
    }
    label_interval_rows(axes, list(row_labels), reference)
    axes.set_xlabel(
        escape_plot_text(
            f"{axis_label}, with {describe_intervals(first_table)}" if label is None else label, 100
        )
    )
    axes.set_ylabel(escape_plot_text(row_labels.name or first_table.index.name or ""))
    if len(artists) > 1:
        add_legend(figure, artists)
    return figure


def _to_summary_table(source: object, quantity: object) -> pd.DataFrame:
    """Return the rows of `source` that `quantity` selects, with unique string labels."""
    requested_rows = None if quantity is None else quantity if isinstance(quantity, list) else [quantity]
    if hasattr(source, "fixef") and hasattr(source, "parameters"):
        effects = source.fixef()
        has_all_rows = requested_rows is None or all(
            _format_row_label(name) in effects.index for name in requested_rows
        )
        source = effects if has_all_rows else effects.combine_first(source.parameters())
    elif isinstance(source, pd.Series):
        source = source.to_frame().T.infer_objects()
    elif not isinstance(source, pd.DataFrame) and hasattr(source, "to_frame"):
        source = source.to_frame()
    if not (
        isinstance(source, pd.DataFrame)
        and "Estimate" in source
        and get_interval_columns(source)
        and len(source)
    ):
        raise MixlangError(
            "An interval plot needs rows with an `Estimate` and two quantiles, such as `Q2.5` and `Q97.5`.",
            fix="give a summary table, such as fit.fixef(), or a dict of tables or fits",
        )
    if len(source) > MAX_ROWS and requested_rows is None:
        fix = f"choose at most {MAX_ROWS:,}"
        raise MixlangError(f"{len(source):,} rows are too many for an interval plot.", fix=fix)
    row_labels = pd.Series([_format_row_label(row) for row in source.index])
    repeats = row_labels.groupby(row_labels).cumcount()
    row_labels = row_labels.where(repeats == 0, row_labels + " (" + (repeats + 1).astype(str) + ")")
    title = ", ".join(str(name) for name in source.index.names if name is not None)
    table = source.set_axis(pd.Index(row_labels, name=title))
    for name in map(_format_row_label, requested_rows or ()):
        if name not in table.index:
            raise MixlangError(f"A table has no row `{name}`.", fix=suggest_names(name, row_labels))
    return table.loc[list(dict.fromkeys(map(_format_row_label, requested_rows)))] if requested_rows else table


def _format_row_label(label: object) -> str:
    return ", ".join(map(str, label)) if isinstance(label, tuple) else str(label)


def plot_comparison(
    table: pd.DataFrame, *, ax: AxesOption = None, xlabel: LabelOption = None, ylabel: LabelOption = None
) -> Figure:
    """Plot each model's elpd minus the best model's, from the `table` of `loo_compare`.

    `ax`, `xlabel` and `ylabel` are as in `Fit.plot`.
    """
    return draw_plot(lambda: _draw_comparison(table), ax, xlabel, ylabel)


def _draw_comparison(table: pd.DataFrame) -> Plot:
    if not (isinstance(table, pd.DataFrame) and {"elpd_diff", "se_diff"} <= set(table) and len(table)):
        raise MixlangError(
            "A comparison plot needs the columns `elpd_diff` and `se_diff`.",
            fix="give the table that loo_compare returns",
        )
    difference, error = table["elpd_diff"], table["se_diff"]
    # These are the normal quantiles at one and two standard errors.
    steps = {"Estimate": 0, "Q2.3": -2, "Q15.9": -1, "Q84.1": 1, "Q97.7": 2}
    figure = create_figure(FIGURE_WIDTH, compute_panel_height(len(table)) + 1.3)
    (axes,) = add_stacked_panels(figure, [1])
    draw_intervals(axes, pd.DataFrame({name: difference + step * error for name, step in steps.items()}))
    label_interval_rows(axes, list(table.index), 0)
    axes.set(xlabel="Difference in elpd from the best model", ylabel="Model")
    add_caption(figure, ["Higher is better. The lines reach one and two standard errors of the difference."])
    return figure
