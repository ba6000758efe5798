"""The forest plot of a meta-analysis."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from mixlang.plots.canvas import DARK, GREY, add_caption, add_legend, create_panels, escape_plot_text
from mixlang.plots.intervals import compute_panel_height, draw_intervals, label_interval_rows
from mixlang.tables.cells import format_rounded


def plot_study_forest(
    labels: Sequence[str],
    reported: pd.DataFrame,
    estimated: pd.DataFrame,
    pooled: pd.DataFrame,
    notes: Sequence[str],
    xlabel: str,
) -> Figure:
    """Draw each study's `reported` and `estimated` effect beside its label, and `pooled` as a diamond."""
    figure, (axes,) = create_panels([""])
    row_count = len(labels)
    positions = np.arange(row_count, dtype=float)
    reported_marker = draw_intervals(axes, reported, positions - 0.17, GREY)
    reported_marker.update({"marker": "s", "markerfacecolor": GREY})
    estimated_marker = draw_intervals(axes, estimated, positions + 0.17)
    low, center, high = pooled.iloc[0][["Q2.5", "Estimate", "Q97.5"]]
    axes.fill([low, center, high, center], row_count + np.array([0, -0.3, 0, 0.3]), color=DARK)
    label_interval_rows(axes, [*labels, "Pooled"])
    texts = [
        "{} [{}, {}]".format(
            *(format_rounded(row[name], row["Est.Error"]) for name in ("Estimate", "Q2.5", "Q97.5"))
        )
        for _, row in pd.concat([estimated, pooled]).iterrows()
    ]
    numbers = axes.secondary_yaxis("right")
    numbers.set_ticks(range(row_count + 1), texts, fontsize=8.5)
    numbers.tick_params(length=0)
    numbers.spines["right"].set_visible(False)
    axes.set_xlabel(escape_plot_text(xlabel, 80))
    figure.set_figheight(1.3 * compute_panel_height(row_count + 1) + 1.5)
    add_legend(figure, {"reported, ± 1.96 SE": reported_marker, "estimated": estimated_marker})
    add_caption(figure, ["Numbers are the model's means and central 95% intervals.", *notes])
    return figure
