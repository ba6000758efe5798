"""Formulas, errors, and the methods of a fit with dependent rows."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import mixlang
from mixlang import MixlangError, Model, prior
from tests.dependence.structures import CASES, compute_mean, iter_series, simulate_panel

DATA = simulate_panel().assign(h="a")
pytestmark = pytest.mark.filterwarnings("ignore::mixlang.MixlangWarning")


@pytest.mark.parametrize(
    ("term", "priors", "expected_lines"),
    [
        ("ar(t, g, p=2)", [], ["AR(N(mu[i], sigma), ar[.], p=2, time=t[i], by=g[i])", "ar[.] ~ flat()"]),
        (
            "ma(t, gr=g:h)",
            [prior("normal(0, 1)", "ma")],
            ["time=t[i], by=[g[i], h[i]])", "ma[.] ~ normal(0, 1)"],
        ),
        ("arma(t, g, 0, 2)", [], ["~ MA(N(mu[i], sigma), ma[.], q=2,"]),
        ("ar()", [prior("constant(0.5)", "ar")], ["AR(N(mu[i], sigma), [0.5], time=row[i])"]),
        ("arma(t, g, cov=TRUE)", [prior("N(0, 1)", "ar")], ["StationaryARMA(", "ar[.] ~ N(0, 1) T[-1, 1]"]),
        ("cosy(t, g)", [], ["CompoundSymmetry(N(mu[i], sigma), cosy,", "cosy ~ Uniform(0, 1)"]),
        ("unstr(t, g)", [], ["Unstructured(N(mu[i], sigma), cortime,", "cortime ~ LKJCorr(1)"]),
        ("unstr(t, g)", [prior("lkj(3)", "cortime")], ["cortime ~ lkj(3)"]),
    ],
)
def test_expansion(term, priors, expected_lines):
    model = mixlang.formula(f"y ~ x + {term}", DATA, priors=priors)
    assert [line for line in expected_lines if line not in model.source] == []
    assert "residuals over" in str(model.check(DATA))
    assert r"\text{time} = " in model.latex()


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ ar(t, g) + cosy(t, g)", {}, "at most one autocorrelation term"),
        ("y ~ x:ar(t, g)", {}, "in this position"),
        (["y ~ x", "sigma ~ ar(t, g)"], {}, "in this position"),
        ("y ~ ar(t, g, p=1.5)", {}, "`p` must be an integer from 1 to 24, got 1.5"),
        ("y ~ ar(t, g, p=7)", {}, "more than 7 rows, but the longest has 7"),
        ("y ~ ar(t, g, p=2, cov=TRUE)", {}, "one lag of each kind, got 2"),
        ("y ~ ar(t, g, lag=2)", {}, "arguments of `ar\\(\\)`"),
        ("y ~ ar(g, t)", {}, "`g` has no order"),
        ("y ~ unstr(t)", {}, "needs `time` and `gr`"),
        ("t ~ ar(x, g)", {"family": "poisson"}, "needs the family gaussian or student, got `poisson`"),
        ("y | weights(t) ~ ar(t, g)", {}, "dependent rows takes no `weight`"),
        ("y | trunc(lb=-9) ~ ar(t, g)", {}, "cannot be combined with `trunc"),
    ],
)
def test_invalid_formula(formula, options, message):
    with pytest.raises(MixlangError, match=message):
        mixlang.formula(formula, DATA, **options).check(DATA)


@pytest.mark.parametrize(
    ("right", "message"),
    [
        ("AR(N(0, 1), a, by=g[i])", "invalid arguments"),
        ("AR(N(0, 1), a * x[i], time=t[i], by=g[i])", "has many values"),
        ("AR(N(0, 1), a, time=a, by=g[i])", "must be made of data"),
        ("AR(N(0, 1), a, p=2, time=t[i], by=g[i])", "`p` is 2, but the number of coefficients is 1"),
        ("AR(N(0, 1) T[-9, ], a, time=t[i], by=g[i])", "no truncation or censoring"),
        ("AR(N(0, 1), a, time=t[i], by=g[i]) T[-9, ]", "outermost call"),
        ("StationaryAR(N(0, 1), a, time=t[i], by=g[i])", "between -1 and 1"),
        ("CompoundSymmetry(N(0, 1), a, time=t[i], by=g[i])", "between 0 and 1"),
        ("Unstructured(N(0, 1), a, time=t[i], by=g[i])", "is a correlation matrix"),
    ],
)
def test_invalid_equations(right, message):
    with pytest.raises(MixlangError, match=message):
        Model(f"y[i] ~ {right}\na ~ N(0, 1)").check(DATA)


@pytest.mark.parametrize("term", ["ar", "cosy", "unstr"])
def test_duplicate_times_name_their_rows(term):
    data = {"y": [1, 2, 4, 3, 5], "t": [1, 2, 2, 1, 2], "g": list("abaab")}
    with pytest.raises(MixlangError, match="`t` = 1 occurs for `g` = a in rows 1 and 4"):
        mixlang.formula(f"y ~ {term}(t, g)", data).check(data)


def test_draws_do_not_depend_on_row_order():
    model = Model(CASES[0].source)
    first, second = (
        model.fit(data, chains=1, warmup=30, draws=20, seed=1, optimize=False, progress=False).draws()
        for data in (DATA, DATA[::-1])
    )
    pd.testing.assert_frame_equal(first, second)


def test_summary_and_brms_names():
    fit = CASES[-1].make_fit(DATA)
    summary = fit.summary()
    assert len(summary.correlation) == 21 and summary.other.empty and "Correlation structures" in str(summary)
    assert fit.hypothesis("cortime__8__10 > 0")["Estimate"].item() == pytest.approx(-0.7)
    assert CASES[0].make_fit(DATA).hypothesis("phi[2] > 0")["Estimate"].item() == pytest.approx(-0.3)


def test_each_response_has_its_own_parameters():
    model = mixlang.formula(["y ~ ar(t, g)", "x ~ unstr(t, g)"], DATA, rescor=False)
    assert {"ar_y", "cortime_x"} <= model.build_checked_model(DATA).parameters.keys()


def test_lag_coefficients_are_not_group_effects():
    fit = CASES[0].make_fit(DATA)
    assert not fit.checked_model.group_effects and list(fit.summary().correlation.index) == [
        "phi[1]",
        "phi[2]",
    ]


def test_methods_that_need_independent_rows_raise_errors():
    fit = CASES[0].make_fit(DATA)
    with pytest.raises(MixlangError, match="a refit must leave out whole series"):
        fit.kfold(3)
    with pytest.raises(MixlangError, match="a refit must leave out whole series"):
        fit.kfold(3, by="t")
    with pytest.raises(MixlangError, match="LOO-PIT needs independent rows"):
        fit.pp_check("loo_pit")
    with pytest.raises(MixlangError, match="does not support AR residuals over t within g"):
        Model(CASES[0].source).fit_ml(DATA)
    with pytest.raises(MixlangError, match="condition each row on different rows"):
        mixlang.loo_compare({"ar": fit, "unstructured": CASES[-1].make_fit(DATA)})


def test_pareto_warning_suggests_kfold_by_series():
    loo = CASES[0].make_fit(DATA).loo()
    [warning] = replace(loo, _pointwise=loo.pointwise.assign(pareto_k=1.5)).warnings
    assert "kfold(by=)" in warning.fix and "refit" not in warning.fix


def test_kfold_by_series_scores_the_joint_density_of_a_new_series():
    """Only the group effect is unknown, so a held-out series is normal with its variance added."""
    case = CASES[2]
    source = """
    y[i] ~ ARMA(N(1 - 0.7 * x[i] + u[g[i]], exp(0.3 * w[i])), 0.6, [0.5, -0.4, 0.3], time=t[i], by=g[i])
    u[.] ~ N(0, 0.8)"""
    fit = Model(source).fit(DATA, chains=2, warmup=100, draws=500, seed=1, progress=False)
    scores = fit.kfold(2, by="g", cores=1, progress=False).pointwise
    expected = [
        stats.multivariate_normal.logpdf(rows["y"], compute_mean(rows), case.compute_covariance(rows) + 0.64)
        for rows in iter_series(DATA)
    ]
    assert (np.abs(scores["elpd"] - expected) < 4 * scores["mcse"] + 1e-6).all()
