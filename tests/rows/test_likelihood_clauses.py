"""Weights, subsets and imputation in equations, against SciPy and closed forms, on simulated data."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import mixlang
from mixlang import MixlangError, Model
from mixlang.syntax.parser import parse_program
from mixlang.syntax.printer import format_program

SETTINGS = {"chains": 2, "warmup": 300, "draws": 600, "seed": 1, "progress": False}
REGRESSION = "y[i] ~ N(a + b * x[i], 1) {}\na, b ~ N(0, 2)"
IMPUTATION = """
missing impute x
y[i] ~ N(a + 2 * x[i], 1)
x[i] ~ N(m + z[i], 1)
a, m ~ N(0, 2)
"""


def simulate_rows(seed=0, row_count=40):
    rng = np.random.default_rng(seed)
    z = rng.normal(size=row_count)
    x = rng.normal(z)
    weights = rng.choice([0, 0.5, 1, 3], row_count)
    return pd.DataFrame({"y": rng.normal(1 + 2 * x), "x": x, "z": z, "w": weights, "keep": z > -0.3})


def simulate_incomplete_rows():
    data = simulate_rows()
    return data.assign(x=data["x"].mask(data.index % 4 == 1))


@cache
def fit_imputation():
    return Model(IMPUTATION).fit(simulate_incomplete_rows(), **SETTINGS)


def assert_normal_posterior(fit, names, design, outcome, weights, prior_precisions):
    precision = design.T @ (weights[:, None] * design) + np.diag(prior_precisions)
    means = np.linalg.solve(precision, design.T @ (weights * outcome))
    sds = np.sqrt(np.diag(np.linalg.inv(precision)))
    errors = fit.diagnostics().parameters.loc[names, "MCSE"].to_numpy()
    np.testing.assert_array_less(np.abs(fit.draws()[names].mean() - means), 4.5 * errors)
    np.testing.assert_allclose(fit.draws()[names].std(), sds, rtol=0.15)


@pytest.mark.parametrize("optimize", [True, False])
def test_weights_and_condition_give_the_conjugate_posterior(optimize):
    data = simulate_rows()
    weights, design = (data["w"] * data["keep"]).to_numpy(), np.c_[np.ones(len(data)), data["x"]]
    incomplete = data.assign(x=data["x"].where(data["keep"]), y=data["y"].where(data["keep"]))
    model = Model(REGRESSION.format("weight w[i] where keep[i]"))
    fit = model.fit(incomplete, **SETTINGS, optimize=optimize)
    assert_normal_posterior(fit, ["a", "b"], design, data["y"].to_numpy(), weights, [0.25, 0.25])
    expected = weights * stats.norm.logpdf(data["y"], fit.draws()[["a", "b"]].to_numpy() @ design.T)
    np.testing.assert_allclose(fit.log_lik(), expected, atol=1e-9)
    assert list(fit.fitted().index) == list(data.index[data["keep"]])
    assert np.isfinite(fit.loo().elpd)


def test_pymc_model_has_the_weighted_density():
    data = simulate_rows()
    model = Model(REGRESSION.format("weight w[i] where keep[i]")).to_pymc(data)
    expected = (data["w"] * data["keep"] * stats.norm.logpdf(data["y"], 0.5 + 1.5 * data["x"])).sum()
    expected += stats.norm.logpdf([0.5, 1.5], 0, 2).sum()
    assert model.compile_logp(mode="FAST_COMPILE")({"a": 0.5, "b": 1.5}) == pytest.approx(expected)


def test_imputation_gives_the_joint_normal_posterior():
    data = simulate_incomplete_rows()
    is_missing, ones, zeros = data["x"].isna().to_numpy(), np.ones(len(data)), np.zeros(len(data))
    indicators, observed = np.eye(len(data))[:, is_missing], data["x"].fillna(0)
    design = np.r_[np.c_[ones, zeros, 2 * indicators], np.c_[zeros, ones, -indicators]]
    outcome = np.r_[data["y"] - 2 * observed, observed - data["z"]]
    names = ["a", "m", *(f"x_imputed[{index + 1}]" for index in np.flatnonzero(is_missing))]
    precisions = [0.25, 0.25, *[0] * is_missing.sum()]
    assert_normal_posterior(fit_imputation(), names, design, outcome, np.ones(len(outcome)), precisions)


def test_imputed_fit_predicts_scores_and_reloads(tmp_path):
    fit, data = fit_imputation(), simulate_incomplete_rows()
    complete = data.dropna().sample(frac=1, random_state=0)
    fitted = fit.fitted(response="y")
    pd.testing.assert_frame_equal(
        fit.fitted(complete, response="y"), fitted.loc[complete.index], check_names=False
    )
    assert fitted.loc[1, "Estimate"] == pytest.approx(fit.draws().eval("a + 2 * `x_imputed[2]`").mean())
    assert list(fit.residuals(response="x").index) == list(data.dropna().index)
    draw = fit.draws().iloc[0]
    expected = stats.norm.logpdf(data.loc[1, "y"], draw["a"] + 2 * draw["x_imputed[2]"])
    assert fit.log_lik().iloc[0, 1] == pytest.approx(expected)
    fit.save(tmp_path / "fit.nc")
    pd.testing.assert_frame_equal(mixlang.load(tmp_path / "fit.nc").fitted(response="y"), fitted)
    with pytest.raises(MixlangError, match="no value in row 2"):
        fit.fitted(data, response="y")


def test_statistics_of_an_imputed_column_use_its_observed_values():
    data = simulate_incomplete_rows()
    model = Model(IMPUTATION.replace("2 * x[i]", "scale(x)")).build_checked_model(data)
    expected = {"mean(x)": data["x"].mean(), "sd(x)": data["x"].std()}
    assert model.transform_state["statistics"] == pytest.approx(expected)


def test_imputed_values_have_the_support_of_their_distribution():
    data = simulate_incomplete_rows().assign(x=lambda rows: np.exp(rows["x"] / 3))
    fit = Model(IMPUTATION.replace("N(m + z[i]", "LogNormal(m + z[i]")).fit(data, **SETTINGS)
    assert (fit.draws().filter(like="x_imputed") > 0).all(axis=None)


def test_fits_with_different_weights_are_not_compared():
    data = simulate_rows()
    fits = [Model(REGRESSION.format(clause)).fit(data, **SETTINGS) for clause in ("", "weight 2")]
    with pytest.raises(MixlangError, match="weights, total 80"):
        mixlang.loo_compare(*fits)


@pytest.mark.parametrize(("formula", "family"), [("y", "gaussian"), ("count", "poisson")])
def test_maximum_likelihood_weights_equal_repeated_rows(formula, family):
    rng, data = np.random.default_rng(1), simulate_rows(row_count=60)
    data = data.assign(w=rng.integers(0, 4, 60), g=data.index % 6, y=data["y"] + data.index % 6)
    data["count"] = rng.poisson(np.exp(data["y"] / 4))
    weighted = mixlang.formula(f"{formula} | weights(w) ~ x + (1 | g)", data, family=family).fit_ml()
    repeated = data.loc[data.index.repeat(data["w"])]
    expected = mixlang.formula(f"{formula} ~ x + (1 | g)", repeated, family=family).fit_ml(reml=False)
    columns = ["Estimate", "Est.Error"]
    np.testing.assert_allclose(weighted.fixef()[columns], expected.fixef()[columns], rtol=5e-3)
    assert weighted.estimate.log_likelihood == pytest.approx(expected.estimate.log_likelihood)


def test_marginal_slope_of_an_imputed_predictor_is_its_coefficient():
    assert fit_imputation().slopes("x", response="y")["Estimate"].iloc[0] == pytest.approx(2)


def test_clauses_print_as_they_parse_and_reserve_no_word():
    source = (
        "missing impute weight\nresponses weight, where\n"
        "weight[i] ~ N(auxiliary, where) T[0, ] weight weight[i] where where[i] > 1 auxiliary\n"
    )
    assert format_program(parse_program(source, "model")) == source


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (REGRESSION.format("weight z[i]"), r"weight `z` is -0.13\d* in row 2"),
        (REGRESSION.format("weight 0 * w[i]"), "0 in every row"),
        (REGRESSION.format("weight a"), "must be made of data"),
        (REGRESSION.format("weight w[i] weight w[i]"), "given twice"),
        (REGRESSION.format("where w[i]"), "not true or false"),
        (REGRESSION.format("where w[i] > 9"), "No row is left"),
        (REGRESSION.format("") + " weight 2", "this is a prior"),
        (REGRESSION.format("\nmissing impute x"), "has no likelihood"),
        (REGRESSION.format("where keep[i]"), "`x` has no value in row"),
        (IMPUTATION.replace("2 * x[i]", "(x[i] > 0)"), "has imputed values"),
        (IMPUTATION.replace("2 * x[i]", "x") + "x ~ N(0, 1)", "has imputed values"),
        (IMPUTATION.replace("z[i], 1)", "z[i], 1) T[-9, ]"), "cannot be sampled"),
    ],
)
def test_invalid_clauses_are_rejected(source, message):
    data = simulate_incomplete_rows() if "impute" in source or "keep" in source else simulate_rows()
    with pytest.raises(MixlangError, match=message):
        Model(source).check(data)
