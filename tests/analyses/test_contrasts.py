"""Ratios, custom weights, trends, interactions and slopes, against arithmetic on marginal means."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import mixlang
from mixlang import MixlangError

DOSES = ["none", "low", "high", "max"]


def simulate_trial(seed=0):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(list(product(DOSES, ["f", "<b>m"])) * 30, columns=["dose", "sex"])
    data["dose"], data["x"] = pd.Categorical(data["dose"], DOSES), rng.normal(size=len(data))
    return data.assign(y=rng.integers(2, size=len(data)), rt=rng.lognormal(size=len(data)))


def draw_prior_fit(formula, family):
    priors = [mixlang.prior("normal(0, 0.4)", name) for name in ("b", "Intercept")]
    model = mixlang.formula(formula, simulate_trial(), family=family, priors=priors)
    return model.fit(prior_only=True, chains=1, draws=40, seed=1, progress=False)


@pytest.fixture(scope="module")
def fit():
    return draw_prior_fit("y ~ dose * sex * x", "bernoulli")


def test_ratios_divide_means_and_odds(fit):
    means = fit.marginal_means("dose", summary=False)
    for comparison, values in (("ratio", means), ("odds_ratio", means / (1 - means))):
        options = {"method": "reference", "comparison": comparison}
        ratios = fit.contrasts("dose", summary=False, **options)
        assert list(ratios) == ["low / none", "high / none", "max / none"]
        np.testing.assert_allclose(ratios, values[DOSES[1:]] / values[["none"]].to_numpy(), rtol=1e-12)
        expected = np.maximum((ratios > 1).mean(), (ratios < 1).mean())
        np.testing.assert_allclose(fit.contrasts("dose", p_direction=True, **options)["pd"], expected)


def test_linear_scale_ratio_exponentiates_the_contrast(fit):
    options = {"scale": "linear", "summary": False}
    ratios = fit.contrasts("sex", comparison="odds_ratio", **options)
    np.testing.assert_allclose(np.log(ratios), fit.contrasts("sex", **options))


def test_custom_and_polynomial_weights(fit):
    means = fit.marginal_means("dose", summary=False)
    custom = fit.contrasts("dose", method={"drug": {"low": 0.5, "max": 0.5, "none": -1}}, summary=False)
    np.testing.assert_allclose(custom["drug"], means @ [-1, 0.5, 0, 0.5], atol=1e-14)
    trends = fit.contrasts("dose", method="poly", summary=False)
    assert list(trends) == ["linear", "quadratic", "cubic"]
    np.testing.assert_allclose(trends, means @ np.array([[-3, -1, 1, 3], [1, -1, -1, 1], [-1, 3, -3, 1]]).T)


def test_interaction_is_a_difference_of_differences(fit):
    simple = fit.contrasts("dose", by="sex", method="poly", summary=False)
    table = fit.contrasts(["dose", "sex"], method=["poly", "pairwise"], interaction=True, summary=False)
    first, second = table.columns[0][1].split(" - ")
    assert table.columns.names == ["dose", "sex"]
    np.testing.assert_allclose(table, simple.xs(first, axis=1, level=1) - simple.xs(second, axis=1, level=1))


def test_slope_contrasts_subtract_slopes(fit):
    slopes = fit.slopes("x", by="dose", summary=False)
    table = fit.contrasts("dose", slope="x", method="successive", summary=False)
    np.testing.assert_allclose(table, np.diff(slopes), atol=1e-12)


@pytest.mark.parametrize(
    ("of", "options", "message"),
    [
        ("dose", {"comparison": "quotient"}, "unknown value"),
        ("dose", {"method": {"c": {"mid": 1}}}, "not among"),
        ("dose", {"method": {"c": {"low": "1"}}}, "finite weights"),
        ("dose", {"method": {"c": {"low": 1}}, "comparison": "ratio"}, "add up to 0"),
        ("dose", {"comparison": "ratio", "scale": "linear"}, "log link"),
        ("dose", {"comparison": "ratio", "slope": "x"}, "with `slope`"),
        ("dose", {"interaction": True}, "two or more"),
        ("x", {"method": "poly", "at": {"x": [0, 1, 10]}}, "equally spaced"),
        (["dose", "sex"], {"method": "poly"}, "one predictor"),
    ],
)
def test_invalid_contrasts_are_rejected(fit, of, options, message):
    with pytest.raises(MixlangError, match=message):
        fit.contrasts(of, **options)


@pytest.mark.parametrize(
    ("formula", "comparison", "message"),
    [
        ("rt ~ dose", "ratio", "positive"),
        ("rt ~ dose", "odds_ratio", "probability"),
        ("log(rt) ~ dose", "ratio", "not a ratio"),
    ],
)
def test_ratios_on_unsuitable_scales_are_rejected(formula, comparison, message):
    with pytest.raises(MixlangError, match=message):
        draw_prior_fit(formula, "gaussian").contrasts("dose", comparison=comparison)


def test_likelihood_odds_ratio_has_woolfs_interval():
    data = simulate_trial()
    table = (
        mixlang.formula("y ~ sex", data, family="bernoulli")
        .fit_ml()
        .contrasts("sex", comparison="odds_ratio")
    )
    first, second = table.index[0].split(" / ")
    log_odds = special.logit(data.groupby("sex")["y"].mean())
    estimate, error = log_odds[first] - log_odds[second], np.sqrt((1 / data.value_counts(["sex", "y"])).sum())
    expected = [*np.exp(estimate + error * stats.norm.ppf([0.5, 0.025, 0.975])), estimate / error]
    np.testing.assert_allclose(table[["Estimate", "Q2.5", "Q97.5", "z"]].iloc[0], expected, atol=1e-4)


def test_structural_zeros_have_no_rounding_error():
    fit = mixlang.formula("rt ~ dose + sex + x", simulate_trial()).fit_ml()
    for table in (fit.contrasts(["dose", "sex"], interaction=True), fit.contrasts("dose", slope="x")):
        assert (table["Estimate"] == 0).all()
        assert table["p"].isna().all()
