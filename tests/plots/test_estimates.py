"""Plots of parameters, against NumPy and SciPy on simulated draws."""

from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import mixlang
from mixlang.plots.density import estimate_density
from tests.plots.figure_inspection import get_segment_ends, get_tick_labels
from tests.results.synthetic_fits import CHAINS, DRAWS, LINE, SLOPES, make_synthetic_fit, simulate_study

RNG = np.random.default_rng(0)
SHAPE = (CHAINS, DRAWS)
A, B = RNG.normal(1, 0.5, SHAPE), RNG.gamma(2, 1, SHAPE)
DIVERGING = np.zeros(SHAPE, bool)
DIVERGING[[0, 2], [7, 31]] = True
FIT = make_synthetic_fit(LINE, values={"a": A, "b": B}, diverging=DIVERGING)


@pytest.mark.parametrize(("robust", "centre"), [(False, np.mean), (True, np.median)])
def test_forest(robust, centre):
    axes = FIT.plot("forest", robust=robust).axes[0]
    assert get_tick_labels(axes.yaxis) == ["a", "b"]
    assert axes.lines[0].get_xdata() == pytest.approx([centre(A), centre(B)])
    for drawn, probs in zip(axes.collections, ([0.025, 0.975], [0.25, 0.75]), strict=True):
        np.testing.assert_allclose(get_segment_ends(drawn), [np.quantile(A, probs), np.quantile(B, probs)])


def test_parameters_of_different_scales_get_separate_axes():
    figure = make_synthetic_fit(LINE, values={"a": A + 1000, "b": B}).plot("forest")
    assert [get_tick_labels(axes.yaxis) for axes in figure.axes] == [["a"], ["b"], ["sigma"]]


@pytest.mark.parametrize(("scope", "shift"), [("ranef", 0), ("coef", 1)])
def test_ranef_keeps_each_level_with_its_values_when_sorted(scope, shift):
    levels, slopes = (RNG.normal(means, 1, (*SHAPE, 3)) for means in ([0, 5, -5], [1, 2, 3]))
    fit = make_synthetic_fit(SLOPES, values={"L": levels, "A1:L": slopes, "Intercept": A, "A1": B})
    figure = fit.plot("ranef", group="L", scope=scope)
    assert [axes.get_xlabel() for axes in figure.axes] == ["Intercept", "A1"]
    for axes, values, population in zip(figure.axes, (levels, slopes), (A, B), strict=True):
        expected = (values + shift * population[..., None]).reshape(-1, 3)[:, [1, 0, 2]]
        np.testing.assert_allclose(
            get_segment_ends(axes.collections[0]), np.quantile(expected, [0.025, 0.975], axis=0).T
        )
    assert get_tick_labels(figure.axes[0].yaxis) == ["7", "2", "30"]


def test_a_hundred_levels_are_all_named_and_do_not_overlap():
    figure = make_synthetic_fit(SLOPES, simulate_study(200).assign(S=np.arange(200) % 100)).plot(
        "ranef", group="S"
    )
    figure.draw_without_rendering()
    boxes = [label.get_window_extent() for label in figure.axes[0].get_yticklabels()]
    assert len(boxes) == 100 and not any(box.overlaps(next_box) for box, next_box in pairwise(boxes))


def test_trace_shows_each_chain_and_the_divergences():
    *chains, marks = FIT.plot("trace", parameters="b").axes[1].lines
    np.testing.assert_array_equal([line.get_ydata() for line in chains], B)
    assert marks.get_xdata().tolist() == [7, 31]


def test_pairs():
    axes = FIT.plot("pairs", parameters=["a", "b"]).axes[1]
    assert (axes.get_xlabel(), axes.get_ylabel()) == ("a", "b")
    np.testing.assert_array_equal(axes.lines[0].get_data(), [A.ravel(), B.ravel()])
    np.testing.assert_array_equal(axes.lines[1].get_data(), [A[DIVERGING], B[DIVERGING]])


def test_prior_and_posterior_densities():
    posterior, prior = FIT.plot("prior_posterior", parameters="a").axes[0].lines
    for line, distribution in ((posterior, stats.norm(1, 0.5)), (prior, stats.norm(0, 5))):
        # A kernel estimate from 1,000 draws has an error of about 4% of its peak, at each point.
        assert line.get_ydata() == pytest.approx(
            distribution.pdf(line.get_xdata()), abs=0.14 * distribution.pdf(distribution.mean())
        )


def test_density_is_scipys_inside_and_keeps_its_mass_at_a_bound():
    values = A.ravel()
    width = 0.9 * min(values.std(), stats.iqr(values) / 1.34) * len(values) ** -0.2
    points, heights = estimate_density(values)
    expected = stats.gaussian_kde(values, width / values.std(ddof=1))(points)
    assert heights[80:-80] == pytest.approx(expected[80:-80], abs=0.003)
    points, heights = estimate_density(stats.expon.ppf(np.linspace(0, 0.999, 5000)))
    assert points[0] > 0 and heights[0] > 0.85 and np.trapezoid(heights, points) == pytest.approx(1, abs=0.01)


def test_intervals_of_tables_are_matched_by_label():
    first = pd.DataFrame({"Estimate": [1, 5], "Q5": [0, 3], "Q95": [2, 9]}, ["p", "q"])
    axes = mixlang.plot_intervals({"one": first, "two": first[::-1] + 10}, sort=True).axes[0]
    assert get_tick_labels(axes.yaxis) == ["q", "p"] and axes.get_xlabel() == "Estimate, with 90% interval"
    segment_ends = [
        dict(zip(get_segment_ends(c, 1)[:, 0].round(), get_segment_ends(c).tolist(), strict=True))
        for c in axes.collections
    ]
    assert segment_ends == [{0: [3, 9], 1: [0, 2]}, {0: [13, 19], 1: [10, 12]}]


def test_one_quantity_across_fits():
    axes = mixlang.plot_intervals(
        {"first": FIT, "second": make_synthetic_fit(LINE, values={"b": A})}, "b"
    ).axes[0]
    assert get_tick_labels(axes.yaxis) == ["first", "second"]
    assert axes.lines[0].get_xdata() == pytest.approx([B.mean(), A.mean()])


def test_comparison():
    table = pd.DataFrame({"elpd_diff": [0, -10], "se_diff": [0, 3]}, ["best", "other"])
    axes = mixlang.plot_comparison(table).axes[0]
    assert get_tick_labels(axes.yaxis) == ["best", "other"]
    assert [get_segment_ends(drawn)[1].tolist() for drawn in axes.collections] == [[-16, -4], [-13, -7]]


@pytest.mark.parametrize(
    ("make_plot", "message"),
    [
        (lambda: FIT.plot("dens"), r'write pp_check\("dens"\)'),
        (lambda: FIT.plot("trace", parameter="a"), "its options are parameters"),
        (lambda: FIT.plot("forest", parameters="sigam"), "did you mean `sigma`"),
        (lambda: FIT.plot("forest", probs=[0.5]), "two probabilities"),
        (lambda: FIT.plot("ranef"), "no group effects"),
        (lambda: FIT.plot("lines", x="y"), "is the outcome"),
        (lambda: FIT.pp_check("rootogram"), "continuous"),
        (lambda: FIT.pp_check("stat", stat=np.sort), "one number"),
        (lambda: FIT.pp_check(by="absent"), "no column"),
        (lambda: FIT.pp_check(rows=[999]), "Row 999 was not fitted"),
        (lambda: FIT.pp_check(rows=[True]), "no fitted rows"),
        (lambda: FIT.pp_check(rows=pd.Series(True, range(100, 148))), "not labelled like"),
        (lambda: mixlang.plot_intervals(FIT.draws()), "summary table"),
        (lambda: mixlang.plot_comparison(FIT.fixef()), "loo_compare"),
    ],
)
def test_invalid_options_are_rejected(make_plot, message):
    with pytest.raises(mixlang.MixlangError, match=message):
        make_plot()
