"""Normal outcomes against the dense multivariate normal likelihood and closed forms, on simulated data."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats

import mixlang
from mixlang.inference.likelihood import cholesky, normal, sparse_border
from mixlang.inference.likelihood.estimator import Estimator

pytestmark = pytest.mark.filterwarnings("ignore:The fit is singular")


def simulate_data(seed, row_count=120, level_count=12):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame({"x": rng.normal(1, 1, row_count), "se": rng.uniform(0.3, 1.5, row_count)})
    data["g"], data["h"] = rng.permutation(row_count) % level_count, rng.integers(7, size=row_count)
    data["k"] = 3 * data.g + rng.integers(3, size=row_count)
    intercepts, slopes, crossed, nested = rng.normal(size=(4, 3 * level_count))
    effects = intercepts[data.g] + 0.6 * slopes[data.g] * data.x + crossed[data.h] + nested[data.k]
    return data.assign(y=2 + 0.5 * data.x + effects + rng.normal(size=row_count))


def compute_dense_fit(data, covariance, reml):
    """Return the log-likelihood, coefficients and their covariance of y ~ x under `covariance`."""
    design, precision = np.column_stack([np.ones(len(data)), data.x]), np.linalg.inv(covariance)
    information = design.T @ precision @ design
    coefficients = np.linalg.solve(information, design.T @ precision @ data.y)
    log_likelihood = stats.multivariate_normal(design @ coefficients, covariance).logpdf(data.y)
    if reml:
        log_likelihood += np.log(2 * np.pi) - np.linalg.slogdet(information)[1] / 2
    return log_likelihood, coefficients, np.linalg.inv(information)


def match_levels(data, column):
    return np.equal.outer(*[data[column].to_numpy()] * 2)


def build_correlated_covariance(data, values):
    columns = np.column_stack([np.full(len(data), values["sigma_g"]), values["sigma_x:g"] * data.x])
    correlation = values.get("R[Intercept,x]", 0.0)
    return columns @ np.array([[1, correlation], [correlation, 1]]) @ columns.T * match_levels(data, "g")


def build_intercept_covariance(data, values, columns):
    return sum(values[f"sigma_{column}"] ** 2 * match_levels(data, column) for column in columns)


MODELS = {
    "y ~ x + (x | g) + (1 | h)": lambda data, values: (
        build_correlated_covariance(data, values)
        + build_intercept_covariance(data, values, "h")
        + values["sigma"] ** 2 * np.eye(len(data))
    ),
    "y ~ x + (x || g)": lambda data, values: (
        build_correlated_covariance(data, values) + values["sigma"] ** 2 * np.eye(len(data))
    ),
    "y ~ x + (1 | g) + (1 | h) + (1 | k)": lambda data, values: (
        build_intercept_covariance(data, values, "ghk") + values["sigma"] ** 2 * np.eye(len(data))
    ),
    "y | se(se) ~ x + (1 | g)": lambda data, values: (
        build_intercept_covariance(data, values, "g") + np.diag(data.se**2)
    ),
    "y | se(se, sigma=TRUE) ~ x + (1 | g)": lambda data, values: (
        build_intercept_covariance(data, values, "g") + np.diag(data.se**2 + values["sigma"] ** 2)
    ),
    ("y ~ x + (1 | g)", "sigma ~ x"): lambda data, values: (
        build_intercept_covariance(data, values, "g")
        + np.diag(np.exp(2 * (values["Intercept_sigma"] + values["x_sigma"] * data.x)))
    ),
}


@pytest.mark.parametrize("reml", [False, True])
@pytest.mark.parametrize("formula", MODELS, ids=str)
def test_estimate_maximizes_dense_likelihood(formula, reml):
    data = simulate_data(1)
    fit = mixlang.formula(formula, data).fit_ml(reml=reml)
    values = fit.parameters()["Estimate"].to_dict()
    log_likelihood, coefficients, covariance = compute_dense_fit(data, MODELS[formula](data, values), reml)
    assert fit.converged
    assert fit.log_likelihood == pytest.approx(log_likelihood, abs=1e-7)
    np.testing.assert_allclose(fit.fixef()["Estimate"][:2], coefficients, rtol=1e-7)
    np.testing.assert_allclose(fit.fixef()["Est.Error"][:2], np.sqrt(covariance.diagonal()), rtol=1e-6)
    for name in values.keys() - {"Intercept", "x"}:
        for shift in (-1e-3, 1e-3):
            shifted = MODELS[formula](data, values | {name: values[name] + shift})
            assert compute_dense_fit(data, shifted, reml)[0] < log_likelihood


@pytest.mark.parametrize("formula", ["y ~ x + (x | g) + (1 | h)", "y ~ x + (1 | k) + (x | g) + (1 | h)"])
@pytest.mark.parametrize("is_sparse", [False, True])
def test_layout_does_not_change_estimate(monkeypatch, formula, is_sparse):
    model = mixlang.formula(formula, simulate_data(2, 600, 60))
    monkeypatch.setattr(cholesky, "_SMALL_TRAILING_SIZE", 1000)
    expected = model.fit_ml()
    monkeypatch.setattr(cholesky, "_SMALL_TRAILING_SIZE", 0)
    monkeypatch.setattr(cholesky, "_MIN_SPARSE_ELEMENTS", 1 if is_sparse else 10**9)
    monkeypatch.setattr(cholesky, "_MAX_SPARSE_DENSITY", 2.0)
    monkeypatch.setattr(sparse_border, "_CHUNK_PAIRS", 100)
    layout = cholesky.BlockLayout(Estimator(model.build_checked_model()).design.factors)
    assert (layout.leading_count, bool(layout.sparse_border)) == (1 + ("k" in formula), is_sparse)
    fit = model.fit_ml()
    pd.testing.assert_frame_equal(fit.parameters(), expected.parameters(), rtol=1e-4)
    pd.testing.assert_frame_equal(fit.ranef().to_frame(), expected.ranef().to_frame(), atol=1e-6)


@pytest.mark.parametrize("reml", [False, True])
@pytest.mark.parametrize("is_sparse", [False, True])
@pytest.mark.parametrize("terms", ["(x | g)", "(x | g) + (1 | h)", "(1 | k) + (x || g) + (1 | h)"])
def test_exact_hessian_matches_finite_differences(monkeypatch, terms, is_sparse, reml):
    model, calls = mixlang.formula(f"y ~ x + {terms}", simulate_data(2, 600, 60)), []
    monkeypatch.setattr(cholesky, "_SMALL_TRAILING_SIZE", 0)
    monkeypatch.setattr(cholesky, "_MIN_SPARSE_ELEMENTS", 1 if is_sparse else 10**9)
    monkeypatch.setattr(cholesky, "_MAX_SPARSE_DENSITY", 2.0)
    compute = normal.compute_ml_information
    monkeypatch.setattr(normal, "compute_ml_information", lambda *args: calls.append(1) or compute(*args))
    exact = model.fit_ml(reml=reml)
    assert calls
    monkeypatch.setattr(normal, "_MIN_EXACT_PARAMETERS", 100)
    expected = model.fit_ml(reml=reml)
    pd.testing.assert_frame_equal(exact.parameters(), expected.parameters(), rtol=1e-3)
    pd.testing.assert_series_equal(exact.fixef()["df"], expected.fixef()["df"], rtol=1e-3)


def test_balanced_design_matches_anova():
    data = simulate_data(3)
    fit = mixlang.formula("y ~ 1 + (1 | g)", data).fit_ml()
    means = data.groupby("g").y.mean()
    between, within = 10 * means.var(), data.groupby("g").y.var().mean()
    assert fit.reml
    assert fit.VarCorr()["g"].sd["Estimate"].item() ** 2 == pytest.approx((between - within) / 10, rel=1e-4)
    test = stats.ttest_1samp(means, 0)
    row = fit.fixef().loc["Intercept"]
    expected = [test.df, test.statistic, test.pvalue, *test.confidence_interval()]
    assert list(row[["df", "t", "p", "Q2.5", "Q97.5"]]) == pytest.approx(expected, rel=3e-3)
    shrinkage, effects = 1 - within / between, fit.ranef()["g"]["Intercept"]
    np.testing.assert_allclose(effects["Estimate"], shrinkage * (means - means.mean()), rtol=1e-4)
    np.testing.assert_allclose(effects["Est.Error"], np.sqrt(shrinkage * within / 10), rtol=1e-4)
    assert fit.aic == pytest.approx(6 - 2 * fit.log_likelihood)
    assert fit.bic == pytest.approx(3 * np.log(120) - 2 * fit.log_likelihood)


@pytest.mark.parametrize("ratio", [1e3, 1e5])
def test_large_group_variance_keeps_degrees_of_freedom(ratio):
    data = simulate_data(3)
    fit = mixlang.formula("y ~ 1 + (1 | g)", data.assign(y=data.y + ratio * np.sin(data.g))).fit_ml()
    assert fit.converged
    assert fit.fixef().loc["Intercept", "df"] == pytest.approx(11, rel=0.01)


def test_outcome_constant_within_levels_does_not_converge():
    data = simulate_data(3)
    with pytest.warns(mixlang.MixlangWarning) as records:
        fit = mixlang.formula("y ~ 1 + (1 | g)", data.assign(y=np.sin(data.g))).fit_ml()
    assert not fit.converged
    assert "did not converge" in str(records[0].message)


def test_model_without_groups_matches_least_squares():
    data = simulate_data(4)
    row = mixlang.formula("y ~ x + offset(se)", data).fit_ml().fixef().loc["x"]
    expected = stats.linregress(data.x, data.y - data.se)
    assert list(row[["Estimate", "Est.Error", "df"]]) == pytest.approx([expected.slope, expected.stderr, 118])


@pytest.mark.parametrize(
    "equations",
    [
        "mu[i] = a + b * x[i] + u[g[i]]\nu[.] ~ N(0, tau)",
        "mu[i] = b * x[i] + u[g[i]]\nu[.] ~ N(a, tau)",
        "mu[i] = a + b * x[i] + tau * u[g[i]]\nu[.] ~ N(0, 1)",
        "mu[i] = a + b * x[i] + u[g[i]]\nu[.] ~ N(0, var=v)\nb ~ N+(50, 0.1)\nv ~ Uniform(0, 0.001)",
    ],
)
def test_spellings_without_priors_agree(equations):
    data = simulate_data(5)
    fit = mixlang.Model(f"y[i] ~ N(mu[i], sigma)\n{equations}").fit_ml(data)
    expected = mixlang.formula("y ~ x + (1 | g)", data).fit_ml()
    np.testing.assert_allclose(fit.fixef().loc[["a", "b"]], expected.fixef(), rtol=1e-4)
    np.testing.assert_allclose(fit.VarCorr().to_frame(), expected.VarCorr().to_frame(), rtol=1e-4)
    np.testing.assert_allclose(fit.ranef().to_frame(), expected.ranef().to_frame(), rtol=1e-4)


def test_factor_call_is_labelled_by_its_column():
    data = simulate_data(5).assign(dose=np.arange(120) // 60 + 1)
    fit = mixlang.formula("y ~ x * factor(dose) + (factor(dose) | g)", data, coding="treatment").fit_ml()
    assert list(fit.fixef().index) == ["Intercept", "x", "dose2", "x:dose2"]
    assert list(fit.ranef()["g"]) == ["Intercept", "dose2"]
    assert np.isfinite(fit.fixef()["df"]).all()


@pytest.mark.parametrize("log_sd", ["c", "c + d * x[i]"])
def test_bounded_prior_under_link_is_ignored(log_sd):
    data, equations = simulate_data(5), f"y[i] / 100 ~ N(a, exp({log_sd}))"
    fit = mixlang.Model(f"{equations}\nc{', d' * ('d' in log_sd)} ~ Exp(1)").fit_ml(data)
    assert fit.parameters().loc["c", "Estimate"] < -3
    assert fit.log_likelihood == pytest.approx(mixlang.Model(equations).fit_ml(data).log_likelihood)


def test_nested_means_equal_added_effects():
    data = simulate_data(6)
    equations = "y[i] ~ N(u[k[i]] + b * x[i], sigma)\nu[j] ~ N(v[g[j]], sigma_k)\nv[.] ~ N(a, sigma_g)"
    expected = mixlang.formula("y ~ x + (1 | g) + (1 | k)", data).fit_ml()
    assert mixlang.Model(equations).fit_ml(data).log_likelihood == pytest.approx(expected.log_likelihood)


def test_shared_sd_maximizes_dense_likelihood():
    data = simulate_data(7)
    equations = "y[i] ~ N(a + b * x[i] + u[g[i]] + v[h[i]] * x[i], sigma * se[i])\nu[.], v[.] ~ N(0, tau)"
    shared = match_levels(data, "g") + match_levels(data, "h") * np.outer(data.x, data.x)

    def compute_deviance(log_variances):
        group, residual = np.exp(log_variances)
        return -compute_dense_fit(data, group * shared + np.diag(residual * data.se**2), reml=True)[0]

    expected = -optimize.minimize(compute_deviance, [0.0, 0.0]).fun
    assert mixlang.Model(equations).fit_ml(data).log_likelihood == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("factor", [1e6, 1e-6])
@pytest.mark.parametrize("formula", ["y ~ x + (x | g) + (1 | h)", "y ~ x + (x || g)"])
def test_rescaled_predictor_changes_nothing_else(formula, factor):
    data = simulate_data(8)
    expected, fit = (
        mixlang.formula(formula, data.assign(x=data.x * f)).fit_ml(reml=False) for f in (1, factor)
    )
    assert fit.log_likelihood == pytest.approx(expected.log_likelihood, abs=1e-8)
    assert fit.estimate.problems == expected.estimate.problems
    np.testing.assert_allclose(fit.fixef()[["df", "t"]], expected.fixef()[["df", "t"]], rtol=1e-5)


def test_zero_variance_is_reported_with_its_term():
    data = simulate_data(9)
    data["y"] -= data.groupby("g").y.transform("mean") - 1
    with pytest.warns(mixlang.MixlangWarning, match="singular: the sd of `Intercept` by `g` is 0"):
        fit = mixlang.formula("y ~ 1 + (1 | g)", data).fit_ml()
    assert fit.converged
    assert fit.estimate.singular_terms == (("g", "Intercept"),)
    assert fit.parameters().loc["sigma_g", "Estimate"] == 0
    assert list(fit.fixef().loc["Intercept", ["Est.Error", "df"]]) == pytest.approx(
        [data.y.sem(), 119], rel=1e-4
    )


def test_unidentified_covariance_is_reported():
    data = simulate_data(10, 400, 40)
    with pytest.warns(mixlang.MixlangWarning) as records:
        fit = mixlang.formula("y ~ z + (z | g)", data.assign(z=data.g % 2)).fit_ml()
    assert any("The likelihood is flat in" in str(record.message) for record in records)
    assert np.isnan(fit.parameters().loc["sigma_z:g", "Est.Error"])
    assert fit.fixef().loc["Intercept", "df"] == pytest.approx(19, rel=1e-2)


@pytest.mark.parametrize(
    ("label", "value"),
    [
        ("x", 1.2),
        ("sigma_g", 0.5),
        ("sigma_x:g", 0.0),
        ("sigma_x:g", 1.5),
        ("R[Intercept,x]", 1.0),
        ("sigma", 2.0),
        ("R[Intercept,x]", -0.7),
    ],
)
def test_profile_matches_dense_optimization(label, value):
    data, formula = simulate_data(11, 80, 10), "y ~ x + (x | g)"
    estimator = Estimator(mixlang.formula(formula, data).build_checked_model(), reml=False)
    estimate = estimator.fit_model()
    free = {
        key.label: each
        for key, each in zip(estimate.keys, estimate.estimates, strict=True)
        if key.label != label
    }

    def compute_deviance(point):
        values = dict(zip(free, point, strict=True)) | {label: value}
        covariance = build_correlated_covariance(data, values) + values["sigma"] ** 2 * np.eye(len(data))
        return -stats.multivariate_normal(values["Intercept"] + values["x"] * data.x, covariance).logpdf(
            data.y
        )

    bounds = [(-1, 1) if name[0] == "R" else (0.01 if "sigma" in name else None, None) for name in free]
    expected = -optimize.minimize(compute_deviance, list(free.values()), bounds=bounds).fun
    profile = estimator.profile_parameter(label, value, estimate)
    assert profile.converged
    assert profile.log_likelihood == pytest.approx(expected, abs=1e-4)


def test_refit_equals_fit_of_new_outcome():
    data, formula = simulate_data(12), "y ~ x + (x | g) + (1 | h)"
    outcome = data.y + np.random.default_rng(0).normal(size=len(data))
    estimator = Estimator(mixlang.formula(formula, data).build_checked_model())
    refit = estimator.refit_outcome(outcome.to_numpy(), estimator.fit_model())
    expected = mixlang.formula(formula, data.assign(y=outcome)).fit_ml()
    np.testing.assert_allclose(refit.estimates, expected.estimate.estimates, atol=1e-3)


@pytest.mark.parametrize(
    ("equations", "options", "message"),
    [
        ("y[i] ~ N(a + b * x[i] + c * (2 * x[i] + 1), s)", {}, "rank deficient: the column of `c`"),
        ("y[i] ~ N(a + u[g[i]], s)\nu[.] ~ t(3, 0, tau)", {}, "`u`, whose distribution is not normal"),
        ("y[i] ~ N(a * exp(b * x[i]), s)", {}, "non-linear in"),
        ("y[i] ~ Laplace(a, s)", {}, "`Laplace`, whose log density"),
        ("y[i] ~ N(a, s)\nx[i] ~ N(b, s)", {}, "more than one outcome"),
        ("y[i] ~ N(a + u[row[i]], s)\nu[.] ~ N(0, tau)", {}, "one row per level"),
        ("y[i] ~ N(a + u[g[i]], s)", {}, "`u` has no prior"),
        ("y[i] ~ t(4, a, s)", {"reml": True}, "`reml=True` requires a normal outcome"),
        ("y[i] ~ t(4, a, s)", {"quadrature_points": 5}, "requires exactly one group effect"),
        ("y[i] ~ N(a, s)", {"quadrature_points": 0}, "quadrature_points"),
    ],
)
def test_unsupported_model_is_named(equations, options, message):
    with pytest.raises(mixlang.MixlangError, match=message):
        mixlang.Model(equations).fit_ml(simulate_data(13), **options)
