"""Plots of predictions. Most fits here have one value in every draw, so that SciPy gives the answer."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import mixlang
from mixlang.formulas.families import FORMULA_FAMILIES
from mixlang.plots.kinds import PREDICTIVE_CHECK_FUNCTIONS
from tests.formulas import simulated as formulas
from tests.formulas.test_families import RESPONSES
from tests.plots.figure_inspection import get_segment_ends, get_tick_labels
from tests.results.synthetic_fits import CHAINS, DRAWS, LINE, SLOPES, make_synthetic_fit, simulate_study

DATA = simulate_study()
COUNTS = pd.DataFrame({"k": np.random.default_rng(0).poisson(2, 200)})


def make_constant_fit(source, data, **values):
    """The slight noise keeps the importance weights of loo defined."""
    noise = np.random.default_rng(0).normal(0, 1e-6, (CHAINS, DRAWS))
    return make_synthetic_fit(source, data, {name: value + noise for name, value in values.items()})


FIT = make_constant_fit(LINE, DATA, a=0.2, b=1, sigma=1.5)
POISSON = make_constant_fit("k[i] ~ Poisson(rate)\nrate ~ Exp(1)", COUNTS, rate=2)


def test_lines_hold_each_panels_level_and_leave_out_other_groups():
    fit = make_synthetic_fit(SLOPES)
    figure, values = fit.plot("lines", group="L", ndraws=CHAINS * DRAWS), fit.posterior.draws
    assert [axes.get_title() for axes in figure.axes] == ["L = 2", "L = 7", "L = 30"]
    assert len({axes.get_ylim() for axes in figure.axes}) == 1
    for k, (axes, level) in enumerate(zip(figure.axes, (2, 7, 30), strict=True)):
        middle, slope = values["Intercept"] + values["L"][:, k], values["A1"] + values["A1:L"][:, k]
        np.testing.assert_allclose(
            get_segment_ends(axes.collections[0], 1).T, [middle + slope, middle - slope], atol=1e-12
        )
        np.testing.assert_array_equal(axes.lines[0].get_ydata(), DATA.y[level == DATA.L])


def test_lines_along_numeric_predictor():
    x, y = FIT.plot("lines").axes[0].collections[0].get_segments()[0].T
    assert (x[0], x[-1]) == (DATA.x.min(), DATA.x.max()) and y == pytest.approx(0.2 + x, abs=1e-4)


def test_successes_are_drawn_per_trial_along_a_real_predictor():
    frame = formulas.FRAME[["n", "k", "x"]]
    fit = make_constant_fit("k[i] ~ Binomial(n[i], logistic(b * x[i]))\nb ~ N(0, 1)", frame, b=-1)
    axes = fit.plot("lines").axes[0]
    assert (axes.get_xlabel(), axes.get_ylabel()) == ("x", "k per trial")
    x, y = axes.collections[0].get_segments()[0].T
    assert y == pytest.approx(stats.logistic.cdf(-x), abs=1e-4)
    np.testing.assert_array_equal(axes.lines[0].get_ydata(), frame.k / frame.n)


@pytest.mark.parametrize(("outcome", "family", "value"), [("hit", "bernoulli", 1), ("C", "categorical", "b")])
def test_observed_proportions(outcome, family, value):
    frame = formulas.FRAME
    fit = make_synthetic_fit(formulas.expand_to_text(f"{outcome} ~ A", family=family), frame)
    expected = (frame[outcome] == value).groupby(frame.A).mean()
    np.testing.assert_allclose(fit.plot("lines").axes[0].lines[0].get_ydata(), expected)


def test_the_bins_of_a_count_statistic_hold_equally_many_values():
    counts, edges, _ = POISSON.pp_check("stat", stat=np.sum).axes[0].patches[0].get_data()
    assert counts.sum() == 1000 and set(edges % 1) == {0.5}


def test_declared_levels_keep_their_order():
    fit = make_synthetic_fit('factor A levels("c", "a")\ny[i] ~ N(a + A, 1)\na, A ~ N(0, 1)')
    axes, values = fit.plot("lines", ndraws=CHAINS * DRAWS).axes[0], fit.posterior.draws
    assert (
        get_tick_labels(axes.xaxis)
        == ["c", "a"]
        == get_tick_labels(fit.pp_check("intervals", x="A").axes[0].xaxis)
    )
    np.testing.assert_allclose(get_segment_ends(axes.collections[0], 1)[:, 0], values["a"] + values["A1"])
    np.testing.assert_array_equal(axes.lines[0].get_xdata().round(), DATA.A == "a")
    assert [axes.get_title() for axes in fit.pp_check(by="A").axes] == ["A = c", "A = a"]


def test_predictive_intervals():
    axes = FIT.pp_check("intervals", x="x").axes[0]
    np.testing.assert_array_equal(axes.lines[-1].get_data(), [DATA.x, DATA.y])
    for drawn, probs in zip(axes.collections, ([0.05, 0.95], [0.25, 0.75]), strict=True):
        expected = stats.norm.ppf(probs, 0.2 + DATA.x.to_numpy()[:, None], 1.5)
        np.testing.assert_allclose(
            get_segment_ends(drawn, 1), expected, atol=0.4
        )  # four errors of the 5% point


def test_rows_are_selected_by_index_label():
    frame = DATA.set_axis([f"r{k}" for k in range(48)])
    fit = make_synthetic_fit("where x > -1\n" + LINE, frame)
    selected_rows = frame[frame.x > 0.5]
    for rows in (selected_rows.index, fit.data.x > 0.5, (frame.x > 0.5)[::-1], list(fit.data.x > 0.5)):
        np.testing.assert_array_equal(
            fit.pp_check("intervals", rows=rows).axes[0].lines[-1].get_ydata(), selected_rows.y
        )
    row_numbers = [x for line in fit.plot("pareto_k").axes[0].lines[:2] for x in line.get_xdata()]
    np.testing.assert_array_equal(sorted(row_numbers), np.flatnonzero(frame.x > -1) + 1)


def test_density_check():
    replicated, observed = FIT.pp_check("dens", ndraws=200).axes[0].collections
    x, y = observed.get_segments()[0].T
    assert np.average(x, weights=y) == pytest.approx(DATA.y.mean(), abs=0.05)
    means = [np.average(curve[:, 0], weights=curve[:, 1]) for curve in replicated.get_segments()]
    error = 1.5 / np.sqrt(48)
    assert np.mean(means) == pytest.approx(0.2 + DATA.x.mean(), abs=4 * error / np.sqrt(200))
    assert np.std(means) == pytest.approx(error, rel=0.2)


def test_stat_and_its_tail_probability():
    axes = FIT.pp_check("stat", stat=np.mean).axes[0]
    assert axes.get_xlabel() == "mean of y" and axes.lines[0].get_xdata()[0] == pytest.approx(DATA.y.mean())
    expected = stats.norm.sf(DATA.y.mean(), 0.2 + DATA.x.mean(), 1.5 / np.sqrt(48))
    assert float(axes.texts[0].get_text().split()[-1]) == pytest.approx(expected, abs=0.06)


def test_bars_and_rootogram():
    top = COUNTS.k.max() + 1
    observed = np.bincount(COUNTS.k, minlength=top + 1)
    shares = np.append(stats.poisson.pmf(range(top), 2), stats.poisson.sf(top - 1, 2))
    for kind in ("bars", "dens"):
        axes = POISSON.pp_check(kind).axes[0]
        assert [bar.get_height() for bar in axes.patches] == observed.tolist()
        assert get_tick_labels(axes.xaxis) == [*map(str, range(top)), f"≥{top}"]
        expected = stats.binom.ppf([0.05, 0.95], 200, shares[:, None])
        np.testing.assert_allclose(get_segment_ends(axes.collections[0], 1), expected, atol=2.5)
    axes = POISSON.pp_check("rootogram").axes[0]
    assert axes.lines[0].get_ydata() ** 2 == pytest.approx(200 * shares, abs=1.1)
    assert [bar.get_y() for bar in axes.patches] == pytest.approx(
        axes.lines[0].get_ydata() - np.sqrt(observed)
    )


def test_loo_pit_is_the_ecdf_of_the_true_quantiles():
    grid, drawn = FIT.pp_check("loo_pit").axes[0].lines[0].get_data()
    quantiles = stats.norm.cdf(DATA.y, 0.2 + DATA.x, 1.5)
    low, high = ((quantiles[:, None] <= grid + slack).mean(axis=0) for slack in (-0.05, 0.05))
    assert np.all((low - 1e-9 <= drawn + grid) & (drawn + grid <= high + 1e-9))


def test_the_band_holds_95_percent_of_uniform_samples():
    corners = POISSON.pp_check("loo_pit").axes[0].collections[0].get_paths()[0].vertices
    reach = pd.Series(corners[:, 1]).groupby(corners[:, 0]).max()
    grid, samples = reach.index.to_numpy(), np.random.default_rng(1).random((1000, 200, 1))
    inside = (np.abs((samples <= grid).mean(axis=1) - grid) <= reach.to_numpy() + 1e-9).all(axis=1)
    assert inside.mean() == pytest.approx(0.95, abs=0.03)


@pytest.mark.filterwarnings("ignore::mixlang.MixlangWarning")
def test_pareto_k_names_an_outlier():
    fit = make_synthetic_fit(LINE, DATA.assign(y=DATA.y.where(DATA.index != 9, 7)))
    axes, k = fit.plot("pareto_k").axes[0], fit.loo().pareto_k
    assert axes.texts[0].get_text() == "10" and axes.texts[0].xy == (10, k.iloc[9])
    assert sorted(y for line in axes.lines[:2] for y in line.get_ydata()) == sorted(k)


@pytest.mark.parametrize("family", FORMULA_FAMILIES.values(), ids=lambda family: family.name)
def test_every_family_is_plotted_or_rejected(family):
    response = RESPONSES.get(family.name, "k | trials(n)" if "trials" in family.additions else "k")
    frame = formulas.FRAME[:30].assign(rt=lambda d: d.rt + 1)
    values = {"nu": np.full((CHAINS, DRAWS), 3.0)} if family.name == "frechet" else None  # it must exceed 1
    fit = make_synthetic_fit(
        formulas.expand_to_text(f"{response} ~ x", frame, family=family.name), frame, values
    )
    words = (
        "poisson",
        "nomial",
        "nbinom",
        "geometric",
        "bernoulli",
        "cumulative",
        "categorical",
        "ratio",
        "acat",
    )
    rejected_kinds = set() if any(word in family.name for word in words) else {"bars", "rootogram"}
    rejected_kinds |= {"intervals"} if family.name == "categorical" else set()
    figures = [fit.plot("lines", ndraws=5)]
    for kind in PREDICTIVE_CHECK_FUNCTIONS:
        options = {} if kind == "loo_pit" else {"ndraws": 5}
        if kind in rejected_kinds:
            with pytest.raises(mixlang.MixlangError, match=r"continuous|no order"):
                fit.pp_check(kind, **options)
        else:
            figures.append(fit.pp_check(kind, **options))
    for axes in (figure.axes[0] for figure in figures):
        assert axes.get_xlabel() and axes.get_ylabel() and np.isfinite(axes.dataLim.get_points()).all()


def test_no_plot_loads_numba_or_pyplot(tmp_path):
    source = "k[i] ~ Poisson(exp(a * x[i] + u[g[i]]))\nu[.] ~ N(0, s)\na, s ~ N(0, 1)"
    make_synthetic_fit(source, formulas.FRAME).save(tmp_path / "fit.nc")
    code = """
import sys, mixlang
from mixlang.plots.kinds import PREDICTIVE_CHECK_FUNCTIONS as CHECKS, PLOT_FUNCTIONS as PLOTS
fit = mixlang.load("fit.nc")
figures = [*map(fit.plot, PLOTS), *map(fit.pp_check, CHECKS)]
print(len(figures), [name for name in ("numba", "matplotlib.pyplot") if name in sys.modules])
"""
    result = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True)
    assert result.stdout == "13 []\n", result.stderr
