"""The plot of a posterior beside the likelihood fit of the same model."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from mixlang.plots.canvas import (
    FIGURE_WIDTH,
    Plot,
    add_caption,
    add_legend,
    add_stacked_panels,
    create_figure,
    get_color,
)
from mixlang.plots.intervals import describe_intervals, draw_intervals, label_interval_rows

_ROW_HEIGHT, _AXIS_HEIGHT, _MAX_HEIGHT = 0.32, 0.65, 30  # inches


def plot_method_comparison(table: pd.DataFrame, population_group: str, notes: Iterable[str]) -> Plot:
    """Plot `table` from `compare_ml`, with `notes`. `population_group` is the group of population effects."""
    titles = np.array([_choose_panel(group == population_group, name) for group, name in table.index])
    panels = {title: table[titles == title] for title in _PANEL_TITLES if title in titles}
    height = min(_MAX_HEIGHT, _ROW_HEIGHT * len(table) + _AXIS_HEIGHT * len(panels) + 1.0)
    figure = create_figure(FIGURE_WIDTH, height)
    all_axes = add_stacked_panels(figure, [len(rows) + 0.2 for rows in panels.values()])
    artists = {}
    for axes, (title, rows) in zip(all_axes, panels.items(), strict=True):
        for index, method in enumerate(rows.columns.unique(0)):
            summary, positions = (
                pd.DataFrame(rows[method]),
                np.arange(len(rows), dtype=np.float64) + 0.36 * (index - 0.5),
            )
            artists[str(method)] = draw_intervals(axes, summary, positions, get_color(index))
        labels = [
            name if group == population_group else f"{group.removesuffix('__')}: {name}"
            for group, name in rows.index
        ]
        label_interval_rows(axes, labels)
        axes.set_xlabel(f"{title}, with {describe_intervals(summary)}")
    add_legend(figure, artists)
    add_caption(figure, notes)
    return figure


# An intercept has a panel of its own, since it is often far from the other effects.
_PANEL_TITLES = ("Intercept", "Population effect", "Standard deviation", "Correlation")


def _choose_panel(is_population: bool, name: str) -> str:
    return _PANEL_TITLES[int(name != "Intercept") if is_population else 2 + name.startswith("cor(")]
