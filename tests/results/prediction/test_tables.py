import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import expit, softmax

from mixlang.common.errors import MixlangError
from mixlang.results.prediction.group_effects import resample_group_effects
from mixlang.results.prediction.scores import compute_accuracy, compute_bayes_r2, compute_calibration
from mixlang.results.prediction.tables import (
    build_joined_draws,
    compute_posterior_epred,
    compute_posterior_linpred,
    draw_posterior_predictive,
    summarize_fitted,
    summarize_predictions,
    summarize_residuals,
)
from tests.backends import models
from tests.backends.models import DATA, sample_prior_fit

X = DATA.x.to_numpy()
NESTED = """
y[i] ~ N(b[L[i]] + slope * scale(x), 1)
b[j] ~ N(a[school[j]], 0.5)
a[.] ~ N(m, 2)
m, slope ~ N(0, 1)
"""
CATEGORICAL = "C[i] ~ Categorical(softmax(0, a * x[i], b))\na, b ~ N(0, 1)"


@pytest.fixture(scope="module")
def height():
    return sample_prior_fit(models.HEIGHT, draws=4000)


def get_draw_column(fit, name):
    return fit[1].draws[name][:, None]


def test_groups_are_kept_or_set_to_their_location(height):
    v, a = height[1].draws, np.where(DATA.A == "a", 1, -1)
    population = get_draw_column(height, "Intercept") + get_draw_column(height, "A1") * a
    listeners = v["L"][:, DATA.L - 300] + v["A1:L"][:, DATA.L - 300] * a
    for groups, expected in (
        ("none", population),
        ("L", population + listeners),
        (["S"], population + v["S"][:, DATA.S]),
        ("all", population + listeners + v["S"][:, DATA.S]),
    ):
        np.testing.assert_allclose(compute_posterior_epred(*height, groups=groups), expected, atol=1e-9)
    np.testing.assert_allclose(
        compute_posterior_epred(*height, {"A": ["a"]}, groups="none"), population[:, :1]
    )


@pytest.mark.parametrize("source", [models.HEIGHT, NESTED, models.CENSORED, models.COUNTS])
def test_any_rows_in_any_order_reproduce_their_fitted_values(source):
    fit, rows = sample_prior_fit(source), [40, 3, 3, 17]
    actual = summarize_fitted(*fit, DATA.iloc[rows].drop(columns=["y", "k", "flag"]))
    np.testing.assert_allclose(actual, summarize_fitted(*fit).iloc[rows])
    assert list(actual.index) == rows


def test_a_new_level_is_drawn_once_whatever_the_other_rows(height):
    new_rows = pd.DataFrame({"A": "a", "L": ["q", "new", "new", "300"], "S": 0})
    with pytest.raises(MixlangError, match='new_levels="sample"'):
        summarize_fitted(*height, new_rows)
    actual = compute_posterior_epred(*height, new_rows, new_levels="sample").to_numpy()
    single_row = compute_posterior_epred(*height, new_rows[2:3], new_levels="sample").to_numpy()
    assert (actual[:, 1:3] == single_row).all()
    np.testing.assert_allclose(actual[:, 3], compute_posterior_epred(*height)[0])
    v = height[1].draws
    s1, s2 = v["sigma_L"], v["sigma_A1:L"]
    sd = np.sqrt(2 * (s1**2 + s2**2 + 2 * v["R"][:, 0, 1] * s1 * s2))
    assert stats.kstest((actual[:, 0] - actual[:, 1]) / sd, "norm").pvalue > 1e-3


def test_new_nested_levels_follow_their_parents():
    model, posterior = fit = sample_prior_fit(NESTED, draws=4000)
    v, new_rows = (
        posterior.draws,
        pd.DataFrame({"x": X.mean(), "L": [300, 1, 2], "school": ["north", "south", "west"]}),
    )
    sampled = compute_posterior_epred(*fit, new_rows, new_levels="sample")
    assert stats.kstest(sampled[1] - v["a"][:, 1], stats.norm(0, 0.5).cdf).pvalue > 1e-3
    assert stats.kstest(sampled[2] - v["m"], stats.norm(0, np.hypot(2, 0.5)).cdf).pvalue > 1e-3
    for groups, expected in (
        ("none", v["m"]),
        ("school", v["a"][:, 0]),
        ("L", v["m"] + v["b"][:, 0] - v["a"][:, 0]),
    ):
        np.testing.assert_allclose(
            compute_posterior_epred(*fit, new_rows[:1], groups=groups)[0], expected, atol=1e-12
        )
    repeated = resample_group_effects(model, model.design, v, 1, resampled={"b"})
    assert stats.kstest((repeated["b"] - v["b"])[:, 0], stats.norm(0, 0.5**0.5).cdf).pvalue > 1e-3


def test_linpred_removes_links_and_selects_dpar():
    fit = sample_prior_fit(models.COUNTS)
    eta = (
        get_draw_column(fit, "a")
        + get_draw_column(fit, "tau") * fit[1].draws["z"][:, DATA.L - 300]
        + np.log(DATA.rt.to_numpy())
    )
    unused = get_draw_column(fit, "c") * X
    np.testing.assert_allclose(compute_posterior_linpred(*fit), eta)
    np.testing.assert_allclose(compute_posterior_linpred(*fit, transform=True), np.exp(eta))
    np.testing.assert_allclose(compute_posterior_epred(*fit), np.exp(eta) * expit(-unused))
    np.testing.assert_allclose(compute_posterior_linpred(*fit, dpar="idle"), unused)
    np.testing.assert_allclose(compute_posterior_epred(*fit, dpar="zi"), expit(unused))
    assert "logit(idle)" in str(summarize_fitted(*fit, dpar="idle", scale="linear"))
    mixture = sample_prior_fit(models.MIXTURE)
    assert (compute_posterior_epred(*mixture, dpar="m2")[1] == mixture[1].draws["m2"]).all()


def test_predictive_draws_are_seeded_and_follow_the_distribution(height):
    outcome_draws = draw_posterior_predictive(*height)
    z = (outcome_draws - compute_posterior_epred(*height)).to_numpy() / get_draw_column(height, "sigma")
    assert (
        stats.kstest(stats.t.cdf(z[:, [0, 16, 47]], get_draw_column(height, "nu")).ravel(), "uniform").pvalue
        > 1e-3
    )
    assert abs(stats.spearmanr(z[:, 0], z[:, 16]).statistic) < 4 / np.sqrt(len(z))
    np.testing.assert_allclose(summarize_predictions(*height, probs=0.5)["Q50"], outcome_draws.median())
    assert not draw_posterior_predictive(*height, seed=2).equals(outcome_draws)
    subset = compute_posterior_epred(*height, ndraws=7)
    assert len(subset) == 7
    np.testing.assert_allclose(subset, compute_posterior_epred(*height).loc[subset.index])


def test_a_transformed_outcome_names_its_scale():
    fit = sample_prior_fit(models.CENSORED)
    assert "log(rt)" in str(summarize_predictions(*fit))
    assert compute_posterior_epred(*fit, response="rt").attrs["scale"] == "log(rt)"
    residuals = summarize_residuals(*fit)["Estimate"].to_numpy()
    expected = np.log(DATA.rt.to_numpy()) - summarize_fitted(*fit)["Estimate"].to_numpy()
    np.testing.assert_allclose(residuals, np.where(DATA.flag, np.nan, expected))


def test_categorical_predictions_are_labelled_by_category():
    fit = sample_prior_fit(CATEGORICAL, draws=4000, a=0.5, b=1)
    proportions = softmax(np.c_[0 * X, 0.5 * X, 1 + 0 * X], axis=1)
    np.testing.assert_allclose(summarize_fitted(*fit)["Estimate"].unstack()[["b", "g", "m"]], proportions)
    np.testing.assert_allclose(summarize_residuals(*fit).loc[0, "Estimate"], [1, 0, 0] - proportions[0])
    np.testing.assert_allclose(
        summarize_predictions(*fit)["P(Y = g)"], proportions[:, 1], atol=4 * 0.5 / np.sqrt(4000)
    )
    assert set(draw_posterior_predictive(*fit)[1]) == {"b", "g", "m"}
    assert set(draw_posterior_predictive(*sample_prior_fit(models.ORDINAL))[1]) == {1, 2, 3, 4}
    with pytest.raises(MixlangError, match="no order"):
        compute_bayes_r2(*fit)


def test_draws_are_joined_to_their_rows():
    fit = sample_prior_fit(CATEGORICAL)
    long = build_joined_draws(*fit, {"x": [0.0, 2.0], "draw": ["u", "v"]}, ndraws=5)
    assert list(long) == ["x", "draw", "row", "category", ".draw", "epred"]
    v = {name: values[long[".draw"]] for name, values in fit[1].draws.items()}
    logits = {"b": 0 * long.x, "g": v["a"] * long.x, "m": v["b"]}
    expected = softmax(np.column_stack(list(logits.values())), axis=1)
    np.testing.assert_allclose(long.epred, expected[long.index, long.category.map(list(logits).index)])


def test_models_with_several_outcomes_predict_each():
    fit = sample_prior_fit("y[i] ~ N(a * x[i], 1)\nk[i] ~ Poisson(exp(a * y2[i]))\na ~ N(0, 1)")
    with pytest.raises(MixlangError, match="response='y' or response='k'"):
        summarize_fitted(*fit)
    np.testing.assert_allclose(
        compute_posterior_epred(*fit, {"y2": [2]}, response="k"), np.exp(2 * get_draw_column(fit, "a"))
    )
    assert list(compute_bayes_r2(*fit).index) == ["R2 y", "R2 k"]
    multivariate = sample_prior_fit(models.STACK, draws=4000, a=1, b=0, s1=1, s2=2, R=[[1, 0.6], [0.6, 1]])
    outcome_draws = draw_posterior_predictive(*multivariate)[1]
    np.testing.assert_allclose(
        outcome_draws.cov().loc[["y", "y2"]], [[1, 1.2], [1.2, 4]], rtol=4 * 2 / np.sqrt(4000)
    )
    assert list(compute_accuracy(*multivariate).index) == ["y", "y2"]


def test_r2_is_merged_exactly_over_blocks(height):
    expected = compute_posterior_epred(*height).to_numpy()
    explained, left = expected.var(axis=1), (DATA.y.to_numpy() - expected).var(axis=1)
    np.testing.assert_allclose(compute_bayes_r2(*height, summary=False)["R2"], explained / (explained + left))


def test_true_model_has_nominal_scores():
    rng, rows = np.random.default_rng(3), 2000
    data = {"y": rng.normal(1, 2, rows), "k": rng.poisson(0.7, rows)}
    fit = sample_prior_fit(
        "y[i] ~ N(m, 2)\nk[i] ~ Poisson(r)\nm ~ N(0, 1)\nr ~ Exp(1)", data, 1000, m=1, r=0.7
    )
    errors = data["y"] - 1
    expected = [errors.mean(), np.sqrt(np.mean(errors**2)), np.mean(errors**2) / 4, np.median(abs(errors))]
    np.testing.assert_allclose(compute_accuracy(*fit).loc["y"], expected, rtol=0.01)
    np.testing.assert_allclose(
        compute_calibration(*fit), [[0.5, 0.5], [0.9, 0.9]], atol=4 * 0.5 / np.sqrt(rows)
    )
    wide = compute_calibration(*fit, 0.9, {"y": 2 * errors + 1}, response="y")
    assert wide["coverage"].item() == pytest.approx(
        2 * stats.norm.cdf(1.645 / 2) - 1, abs=4 * 0.5 / np.sqrt(rows)
    )


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ({"groups": "Q"}, "no grouping factor `Q`"),
        ({"groups": None}, "`groups` must be a string or an iterable of strings, got None"),
        ({"ndraws": 4001}, "from 1 to 4,000"),
        ({"new_levels": True}, "`new_levels` must be"),
        ({"dpar": "sigm"}, "did you mean `sigma`"),
        ({"response": "z"}, "no outcome `z`"),
        ({"newdata": {"A": ["a"]}}, "no column `L`"),
    ],
)
def test_invalid_options_raise(height, options, expected_message):
    with pytest.raises(MixlangError, match=expected_message):
        summarize_fitted(*height, **options)


"""Prediction tables and scores, against arithmetic on prior draws."""
