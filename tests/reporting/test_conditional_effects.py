import numpy as np
import pandas as pd
import pytest
from matplotlib.collections import LineCollection, PathCollection
from matplotlib.figure import Figure

import mixlang


def test_lines_and_ribbons_equal_the_linear_predictor(fit, trials):
    (axes,) = fit.conditional_effects("x:g").axes
    intercept, slope, shift, slope_change = fit.fixef(summary=False).to_numpy().T[..., None]
    for level, (line, ribbon) in enumerate(zip(axes.lines, axes.collections, strict=True)):
        x = line.get_xdata()
        expected = intercept + slope * x + level * (shift + slope_change * x)
        np.testing.assert_allclose(line.get_ydata(), expected.mean(axis=0), atol=1e-9)
        upper_limit = ribbon.get_paths()[0].vertices[:, 1].max()
        assert upper_limit == pytest.approx(np.quantile(expected, 0.975, axis=0).max())
        assert (x[0], x[-1]) == pytest.approx((trials.x.min(), trials.x.max()))
    assert len({line.get_linestyle() for line in axes.lines}) == 2
    assert {text.get_text() for text in axes.get_legend().get_texts()} == {r"_a\$1\$", "<b>&\\x"}


def test_points_and_group_lines_are_drawn_in_the_given_axes(fit, trials, tmp_path):
    figure = Figure()
    axes = figure.add_subplot()
    assert fit.conditional_effects("x:g", points=True, group_lines="subject", ax=axes, ylabel="Y") is figure
    points = np.vstack([c.get_offsets() for c in axes.collections if isinstance(c, PathCollection)])
    np.testing.assert_allclose(points[points[:, 0].argsort()], trials.sort_values("x")[["x", "y"]])
    (lines,) = (c for c in axes.collections if isinstance(c, LineCollection))
    assert (len(lines.get_segments()), axes.get_ylabel()) == (24, "Y")
    figure.savefig(tmp_path / "figure.svg")


def test_default_draws_every_term(fit):
    assert sorted(axes.get_xlabel() for axes in fit.conditional_effects().axes) == ["g", "x", "x"]


def test_marginal_means_of_a_numeric_predictor_plot_as_curves(fit):
    table = fit.marginal_means("x", at={"x": [0, 1, 2, 3]})
    (line,) = table.plot().axes[0].lines
    np.testing.assert_allclose(line.get_xydata(), np.column_stack([range(4), table["Estimate"]]))


@pytest.mark.filterwarnings("ignore::mixlang.MixlangWarning")
def test_category_probabilities_sum_to_one(trials):
    data = trials.assign(y=pd.qcut(trials.y, 3, labels=False) + 1)
    model = mixlang.formula("y ~ x + g", data, family="cumulative")
    fit = model.fit(chains=1, warmup=150, draws=100, seed=1, progress=False)
    panels = fit.conditional_effects("x:g").axes
    assert [len(axes.lines) for axes in panels] == [3, 3]
    np.testing.assert_allclose(sum(line.get_ydata() for line in panels[0].lines), 1)
    with pytest.raises(mixlang.MixlangError, match="`points` needs"):
        fit.conditional_effects("x", points=True)


@pytest.mark.parametrize(
    ("options", "message"),
    [({"effects": "x:h"}, "`h` is not a predictor"), ({"group_lines": "x"}, "grouping"), ({"ax": 1}, "`ax`")],
)
def test_invalid_arguments_are_rejected(fit, options, message):
    with pytest.raises(mixlang.MixlangError, match=message):
        fit.conditional_effects(**options)
