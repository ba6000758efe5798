"""The quickly measured axes get the layout that Matplotlib's own axes get."""

import numpy as np
import pytest
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

from mixlang.plots.panel_axes import PanelAxes


def compute_positions(axes_class, seed):
    rng, figure = np.random.default_rng(seed), Figure(figsize=(7, 5), layout="constrained")
    canvas, positions = FigureCanvasAgg(figure), []
    panels = figure.subplots(2, 2, subplot_kw={"axes_class": axes_class}).ravel()
    for axes in panels:
        axes.plot(*rng.normal(size=(2, 9)) * 10 ** rng.uniform(-4, 5, (2, 1)))
    for label in ("one line", "two\nlines"):  # a change after a draw is measured again
        panels[0].set(xlabel=label, ylabel=label, title=label)
        canvas.draw()
        positions.append([axes.bbox.extents for axes in panels])
    return positions


@pytest.mark.parametrize("seed", range(3))
def test_layout_is_within_a_few_pixels_of_matplotlibs(seed):
    np.testing.assert_allclose(compute_positions(PanelAxes, seed), compute_positions(Axes, seed), atol=8)
