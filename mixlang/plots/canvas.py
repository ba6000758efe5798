"""Figures that are not registered with pyplot, and their common style.

ArviZ's plots are not used: they make their figures through pyplot, and take all draws by all rows at once.
"""

import io
import textwrap
from collections.abc import Callable, Iterable, Mapping, Sequence
from math import ceil, sqrt
from typing import Literal

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import FixedLocator

from mixlang.common.errors import MixlangError
from mixlang.inference.progress import suspend_wait
from mixlang.plots.panel_axes import PanelAxes
from mixlang.plots.target_axes import get_target_axes
from mixlang.tables.escape import escape_control_characters

DARK, BLUE, LIGHT, GREY, RED = "#14213d", "#2166ac", "#92bfdf", "#8a8f98", "#d6402b"
_PALETTE = (BLUE, "#e08214", "#1b9e77", "#c51b7d", "#7b5ab6", "#8c6d31", "#56b4e9", "#555555")
MAX_LABEL_LENGTH = 48
FIGURE_WIDTH = 7.0  # inches, of a figure with one panel
PANEL_OPTIONS = {"axes_class": PanelAxes}


class Plot(Figure):
    """A figure that shows itself in a notebook, and in a window on `show()`."""

    def show(self, warn: bool = True) -> None:
        """Open a window and, outside an interactive session, wait until it is closed."""
        from matplotlib import pyplot

        pyplot.figure(self)
        with suspend_wait():
            pyplot.show()
        if not pyplot.isinteractive():
            pyplot.close(self)

    def _repr_png_(self) -> bytes:
        buffer = io.BytesIO()
        self.savefig(buffer, format="png")
        return buffer.getvalue()


def get_color(index: int) -> str:
    """Return the palette color at `index`, cyclically."""
    return _PALETTE[index % len(_PALETTE)]


def escape_plot_text(text: object, max_length: int = MAX_LABEL_LENGTH) -> str:
    """Return `text` escaped for matplotlib, with its middle elided if it exceeds `max_length`."""
    line = escape_control_characters(str(text))
    if len(line) > max_length:
        line = f"{line[: max_length // 2]}…{line[1 - max_length // 2 :]}"
    return line.replace("$", r"\$")


def create_figure(width: float, height: float) -> Plot:
    """Return an empty figure of `width` by `height` inches."""
    return Plot(figsize=(width, height), layout="constrained")


def style_axes(axes: Axes) -> Axes:
    """Apply the common style to `axes`, and return it."""
    axes.spines[["top", "right"]].set_visible(False)
    axes.spines[["left", "bottom"]].set_color(GREY)
    axes.tick_params(labelsize=8.5, color=GREY)
    return axes


def add_panels(panel_count: int, create_axes: Callable[[], Iterable[Axes]]) -> list[Axes]:
    """Return `panel_count` panels: the axes passed as `ax` if any, or else those of `create_axes`, styled."""
    if not (targets := get_target_axes()):
        return [style_axes(axes) for axes in create_axes()]
    if len(targets) != panel_count:
        message = (
            f"`ax` must hold one Axes for each panel: this plot needs {panel_count}, got {len(targets)}."
        )
        raise MixlangError(message, fix=f"pass the axes of pyplot.subplots({panel_count}), or leave out `ax`")
    return list(targets)


def add_stacked_panels(figure: Figure, heights: Sequence[float]) -> list[Axes]:
    """Return a column of panels of `figure`, with the relative `heights`."""
    return add_panels(
        len(heights),
        lambda: (
            figure.subplots(len(heights), squeeze=False, height_ratios=heights, subplot_kw=PANEL_OPTIONS).flat
        ),
    )


def create_panels(titles: Sequence[str]) -> tuple[Plot, list[Axes]]:
    """Return a figure with a panel for each of `titles`, in row-major order."""
    column_count = len(titles) if len(titles) < 4 else ceil(sqrt(len(titles)))
    row_count = ceil(len(titles) / column_count)
    width = max(FIGURE_WIDTH / column_count, 3.0 if column_count < 4 else 2.1)
    figure = create_figure(width * column_count, row_count * min(3.6, 0.75 * width) + 0.8)
    grid = figure.add_gridspec(row_count, column_count)
    panels = add_panels(
        len(titles),
        lambda: (figure.add_subplot(grid[index], **PANEL_OPTIONS) for index in range(len(titles))),
    )
    for axes, title in zip(panels, titles, strict=True):
        # An explicit y skips matplotlib's slow automatic placement.
        if title or not get_target_axes():
            axes.set_title(escape_plot_text(title, int(12 * width)), fontsize=9.5, y=1)
        if column_count > 2:
            axes.locator_params(nbins=4)
    return figure, panels


def label_axes(panels: Sequence[Axes], x_labels: Iterable[str], y_labels: Iterable[str]) -> None:
    """Apply `x_labels` and `y_labels` to `panels`; only to the outer ones if all labels are equal."""
    labels = list(zip(panels, x_labels, y_labels, strict=False))
    same_x, same_y = (len({row[k] for row in labels}) == 1 and not get_target_axes() for k in (1, 2))
    column_count = sum(1 for axes in panels if (cell := axes.get_subplotspec()) and cell.is_first_row())
    for index, (axes, x, y) in enumerate(labels):
        if not same_x or index >= len(panels) - column_count:
            axes.set_xlabel(escape_plot_text(x, 80))
        if not same_y or index % column_count == 0:
            axes.set_ylabel(escape_plot_text(y, 80))


def share_axis_limits(panels: Sequence[Axes], axis: Literal["x", "y"]) -> None:
    """Give `panels` the same limits on `axis`. Matplotlib's axis sharing is slow for many panels."""
    limits = np.array([axes.get_xlim() if axis == "x" else axes.get_ylim() for axes in panels])
    for axes in panels:
        axes.set(**{f"{axis}lim": (limits.min(), limits.max())})


def select_tick_positions(label_count: int, max_tick_count: int) -> list[int]:
    """Return the positions 0, 1, ... of `label_count` labels, evenly thinned to about `max_tick_count`."""
    step = ceil(label_count / max_tick_count)
    # The last may be an overflow bin, so it is always labelled.
    return [*range(0, label_count - 1 - step // 2, step), label_count - 1]


def label_ticks(axis: Axis, labels: Sequence[object], max_tick_count: int = 30) -> None:
    """Put `labels` at positions 0, 1, ... of `axis`, evenly thinned to about `max_tick_count`."""
    positions = select_tick_positions(len(labels), max_tick_count)
    texts = [escape_plot_text(labels[position]) for position in positions]
    assert axis.axes is not None
    shared_axes = axis.axes.get_shared_x_axes() if axis is axis.axes.xaxis else axis.axes.get_shared_y_axes()
    if (
        len(shared_axes.get_siblings(axis.axes)) > 1
        and isinstance(axis.get_major_locator(), FixedLocator)
        and axis.get_major_formatter().format_ticks(list(axis.get_majorticklocs())) != texts
    ):
        message = "`ax` shares an axis between panels whose tick labels differ."
        raise MixlangError(message, fix="create the axes without sharex or sharey")
    max_characters = 75 * axis.axes.get_position().width  # along the axis
    is_rotated = axis is axis.axes.xaxis and max(map(len, texts)) * len(texts) > max_characters
    axis.set_ticks(positions, texts, rotation=90 * is_rotated)


def add_legend(figure: Figure, entries: Mapping[str, Artist]) -> None:
    """Add a legend of `entries` above the panels of `figure`, or inside the first Axes of `ax`."""
    max_characters, widths = (
        int(12 * figure.get_figwidth()),
        [min(len(label), MAX_LABEL_LENGTH) + 7 for label in entries],
    )
    column_count = len(widths) if sum(widths) <= max_characters else max(1, max_characters // max(widths))
    # The texts are set afterwards, since matplotlib may hide a label that starts with an underscore.
    handles, placeholders = list(entries.values()), ["."] * len(entries)
    if targets := get_target_axes():
        legend = targets[0].legend(handles, placeholders, fontsize=8, framealpha=0.7, edgecolor="none")
    else:
        legend = figure.legend(
            handles, placeholders, loc="outside upper center", ncols=column_count, frameon=False, fontsize=9
        )
    for text, label in zip(legend.get_texts(), entries, strict=True):
        text.set_text(escape_plot_text(label))


def add_caption(figure: Figure, notes: Iterable[str]) -> None:
    """Add the non-empty `notes` below the panels of `figure`."""
    lines = textwrap.wrap(
        escape_control_characters(" ".join(filter(None, notes))), int(15 * figure.get_figwidth())
    )
    if lines:
        figure.supxlabel(
            "\n".join(escape_plot_text(line, len(line)) for line in lines), fontsize=8, color="#555555"
        )
