"""Non-linear, multivariate, weighted and latent formulas, on simulated data, against SciPy."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import mixlang
from mixlang import MixlangError, prior

SETTINGS = {"chains": 2, "warmup": 300, "draws": 300, "seed": 1, "progress": False}


def simulate_rows(row_count=60):
    rng = np.random.default_rng(3)
    x, z, exposure = rng.normal(size=row_count), rng.normal(size=row_count), rng.uniform(1, 9, row_count)
    y = rng.normal(50 + 20 * x + 10 * z, 10)
    return pd.DataFrame(
        {
            "y_a": y,
            "b": rng.normal(0.3 * y - 40, 8),
            "x": x,
            "z": z,
            "gaps": np.where(np.arange(row_count) % 6 == 2, np.nan, x),
            "se": rng.uniform(0.1, 0.4, row_count),
            "n": rng.negative_binomial(3 * exposure, 0.5),
            "e": exposure,
            "g": np.arange(row_count) % 6,
            "A": rng.choice(list("pqr"), row_count),
            "keep": z > 0,
        }
    )


DATA = simulate_rows()


def get_estimate(fit, name):
    return fit.hypothesis(f"{name} > 0")["Estimate"].iloc[0]


def format_brms_scale(values):
    return f"{stats.median_abs_deviation(values) * 1.4826:.1f}".removesuffix(".0")


def test_nonlinear_parameters_multiply_their_columns_inside_a_product():
    priors = [prior("normal(0, 50)", nlpar="b"), prior("normal(50, 50)", nlpar="k")]
    model = mixlang.formula(["y_a ~ k + b * x", "b ~ x", "k ~ z + (1 | g)"], DATA, nl=True, priors=priors)
    assert f"t(3, 0, {format_brms_scale(DATA['y_a'])})" in model.source
    assert "centered" not in model.source
    fit = model.fit(**SETTINGS)
    k, slope, b, square = (
        get_estimate(fit, f"b_{name}") for name in ("k_Intercept", "k_z", "b_Intercept", "b_x")
    )
    expected = k + slope * DATA["z"] + (b + square * DATA["x"]) * DATA["x"]
    np.testing.assert_allclose(fit.fitted(groups="none")["Estimate"], expected)


def test_correlated_responses_have_the_multivariate_normal_density():
    model = mixlang.formula(["mvbind(y_a, b) ~ x", "sigma ~ z"], DATA, priors=prior("lkj(2)", "rescor"))
    fit = model.fit(**SETTINGS)
    draw, row = fit.draws().iloc[0], DATA.iloc[0]
    means = [draw[f"Intercept_{name}"] + draw[f"x_{name}"] * row["x"] for name in ("ya", "b")]
    sds = np.exp(
        [draw[f"Intercept_sigma_{name}"] + draw[f"z_sigma_{name}"] * row["z"] for name in ("ya", "b")]
    )
    correlation = fit.draws().filter(like="rescor").iloc[:, 0]
    covariance = np.outer(sds, sds) * [[1, correlation.iloc[0]], [correlation.iloc[0], 1]]
    expected = stats.multivariate_normal.logpdf([row["y_a"], row["b"]], means, covariance)
    assert fit.log_lik().iloc[0, 0] == pytest.approx(expected)
    assert get_estimate(fit, "rescor__ya__b") == pytest.approx(correlation.mean())
    assert get_estimate(fit, "b_sigma_ya_z") == pytest.approx(fit.draws()["z_sigma_ya"].mean())


def test_responses_share_a_correlated_block_and_keep_their_own_priors():
    formulas = ["y_a | subset(keep) ~ A + (1 | p | g)", "n ~ x + (1 | p | g)"]
    priors = prior("normal(0, 7)", resp="y_a") + prior("exponential(3)", "sd", resp="n")
    model = mixlang.formula(formulas, DATA, family=["gaussian", "poisson"], priors=priors)
    kept = DATA.loc[DATA["keep"], "y_a"]
    for line in (
        "[g_ya[.], g_n[.]] ~ MVNormal(0, Sigma)",
        "A_ya ~ normal(0, 7)",
        "sigma_g_n ~ exponential(3)",
        f"centered(Intercept_ya) ~ t(3, {kept.median():.1f}, {format_brms_scale(kept)})",
    ):
        assert line in model.source
    checked = model.build_checked_model()
    assert {"A1_ya", "A2_ya", "x_n"} <= {effect.label for effect in checked.population_effects}
    (centre,) = (value for key, value in checked.transform_state["statistics"].items() if "A1_ya" in key)
    assert centre == pytest.approx(DATA.loc[DATA["keep"], "A"].map({"p": 1, "q": 0, "r": -1}).mean())


def test_rate_multiplies_the_mean_and_the_shape():
    fit = mixlang.formula("n | rate(e) + weights(se, scale=TRUE) ~ 1", DATA, family="negbinomial").fit(
        **SETTINGS
    )
    mean, shape = np.exp(fit.draws()["Intercept"].iloc[0]), fit.draws()["shape"].iloc[0]
    expected = stats.nbinom.logpmf(DATA["n"], shape * DATA["e"], shape / (shape + mean))
    np.testing.assert_allclose(fit.log_lik().iloc[0], expected * DATA["se"] / DATA["se"].mean())


def test_subset_of_one_response_filters_the_rows():
    model = mixlang.formula("y_a | subset(g != 2) ~ gaps", DATA)
    assert len(model.build_checked_model().table) == 50


def test_measurement_error_has_the_density_of_a_latent_normal():
    model = mixlang.formula("y_a ~ me(x, se)", DATA).to_pymc(optimize=False)
    truth = DATA["x"].to_numpy() + 0.1
    point = {"Intercept": 50.0, "mexse": 20.0, "sigma_interval__": 2.0, "meanme_mex": 0.2, "x_true": truth}
    point = {name: point.get(name, value) for name, value in model.initial_point().items()}
    variables = [model["x"], model["x_true"]]
    expected = stats.norm.logpdf(DATA["x"], truth, DATA["se"]) + stats.norm.logpdf(truth, 0.2, 1)
    assert model.compile_logp(variables, mode="FAST_COMPILE")(point) == pytest.approx(expected.sum())


def test_measurement_error_predicts_new_rows_from_their_measurements():
    fit = mixlang.formula("y_a ~ me(x, se) * A", DATA).fit(**SETTINGS)
    assert {"mexse", "mexse:A1", "mexse:A2"} <= set(fit.fixef().index)
    newdata = pd.DataFrame({"x": [0.0, 1.0], "se": 1e-6, "A": "p"})
    difference = fit.fitted(newdata, new_levels="sample")["Estimate"].diff().iloc[1]
    assert difference == pytest.approx(get_estimate(fit, "bsp_mexse + `bsp_mexse:A1`"), rel=1e-4)
    assert fit.slopes("x", at={"A": "p"})["Estimate"].item() == pytest.approx(difference, rel=1e-4)
    subset = DATA.sample(9, random_state=1)
    np.testing.assert_allclose(fit.fitted(subset)["Estimate"], fit.fitted()["Estimate"][subset.index])
    means, sigma = fit.posterior_epred().iloc[0], fit.draws()["sigma"].iloc[0]
    np.testing.assert_allclose(fit.log_lik().iloc[0], stats.norm.logpdf(DATA["y_a"], means, sigma))


def test_new_rows_are_rejected_for_several_measured_columns():
    fit = mixlang.formula("y_a ~ me(x, se) + me(z, se)", DATA).fit(**SETTINGS)
    assert list(fit.fixef().index) == ["Intercept", "mexse", "mezse"]
    assert get_estimate(fit, "corme__mex__mez") == pytest.approx(DATA["x"].corr(DATA["z"]), abs=0.1)
    assert fit.slopes("z")["Estimate"].item() == pytest.approx(get_estimate(fit, "bsp_mezse"))
    with pytest.raises(MixlangError, match="would ignore the measurements"):
        fit.fitted(DATA.assign(x=0.0), new_levels="sample")
    np.testing.assert_allclose(fit.fitted(DATA[::-1])["Estimate"], fit.fitted()["Estimate"][::-1])


def test_imputed_predictor_has_the_default_priors_of_brms():
    model = mixlang.formula(["y_a ~ mi(gaps) * z", "gaps | mi() ~ b"], DATA, rescor=False)
    assert "centered(Intercept_gaps) ~ t(3, 0, 2.5)" in model.source
    fit = model.fit(**SETTINGS)
    assert get_estimate(fit, "bsp_ya_migaps") == pytest.approx(fit.fixef().loc["migaps_ya", "Estimate"])
    assert fit.draws().filter(like="gaps_imputed").shape[1] == 10


@pytest.mark.parametrize(
    ("formulas", "options", "message"),
    [
        ("y_a ~ k * x", {"nl": True}, "no name in the first formula"),
        (["y_a ~ k * q", "k ~ 1"], {"nl": True}, "no column `q`"),
        (["y_a ~ k * x", "k ~ 1", "m ~ 1"], {"nl": True}, "no parameter `m`"),
        (['y_a ~ k * (A == "p")', "k ~ A"], {"nl": True}, "in the expression and in a formula"),
        ("y_a ~ x", {"rescor": True}, "needs several responses"),
        ("mvbind(y_a, b) ~ x", {"family": ["student", "gaussian"], "rescor": True}, "rescor=False"),
        ("mvbind(y_a, b) ~ x", {"priors": prior("normal(0, 1)")}, 'resp="'),
        ("mvbind(y_a, b) ~ x", {"family": ["gaussian"] * 3}, "3 entries for 2 responses"),
        (["y_a ~ x", "y_a ~ z"], {}, "Two responses have the name"),
        (["y_a | weights(e) ~ x", "b ~ z"], {}, "same weights"),
        ("y_a | weights(x) ~ z", {}, "in row 2"),
        ("y_a | rate(e) ~ x", {}, "not supported for the family"),
        ("n | rate(x) ~ z", {"family": "poisson"}, "in row 2, but must be positive"),
        ("y_a | subset(g) ~ x", {}, "not true or false"),
        ("y_a | mi(se) ~ x", {"family": "student"}, "not supported for the family"),
        ("y_a ~ me(z, x)", {}, "in row 2, but must be positive"),
        ("y_a ~ (me(x, se) | g)", {}, "in a group term"),
        ("y_a ~ mi(x)", {}, "needs a formula"),
        (["y_a ~ gaps", "gaps | mi() ~ b"], {"rescor": False}, r"write `mi\(gaps\)`"),
    ],
)
def test_invalid_formulas_are_rejected(formulas, options, message):
    with pytest.raises(MixlangError, match=message):
        mixlang.formula(formulas, DATA, **options).check()


def test_coef_of_a_measured_predictor_is_its_true_values():
    fit = mixlang.formula("b ~ me(x, se)", simulate_rows(20)).fit(**SETTINGS)

    (table,) = fit.coef()["row"].values()

    np.testing.assert_allclose(table["Estimate"], fit.parameters().filter(like="x_true[", axis=0)["Estimate"])


def test_monotonic_interaction_with_a_measured_predictor_is_rejected():
    data = simulate_rows().assign(dose=np.arange(60) % 4)

    with pytest.raises(MixlangError, match=r"`mo\(dose\)` is not supported in an interaction"):
        mixlang.formula("b ~ me(x, se) * mo(dose)", data)
