"""The ICC, R² and derived quantities, against closed forms on the same draws."""

import numpy as np
import pandas as pd
import pytest
from scipy import special

import mixlang
from mixlang import MixlangError
from mixlang.analyses.explained_variance.residual_variance import OUTCOME_VARIANCES, sum_variances
from mixlang.backends.numpy import build_numpy_distribution
from mixlang.distributions.registry import FAMILIES
from mixlang.ir.distributions import DistributionCall
from mixlang.ir.expressions import AxisData, Const
from tests.analyses.evidence_oracles import DATA, INTERCEPTS, ORACLES, X
from tests.results.synthetic_fits import make_synthetic_fit

ROWS = DATA.assign(success=DATA["k"] > 1, hours=np.resize([1.0, 2.0, 5.0], len(DATA)))


def make_fit(likelihood, effects="u[.] ~ N(0, tau)"):
    source = f"{likelihood}\neta[i] = a + b * x[i] + u[g[i]]\n{effects}\na, b ~ N(0, 2)\ntau ~ Exp(1)"
    return make_synthetic_fit(source + "\ns ~ Exp(1)" * (", s)" in source or "=s)" in source), ROWS)


def compute_mean_count(draws, hours=1.0):
    return (hours * np.exp(draws["b"][:, None] * X)).mean(axis=1) * np.exp(draws["a"] + draws["tau"] ** 2 / 2)


@pytest.mark.parametrize(
    ("likelihood", "compute_residual"),
    [
        ("y[i] ~ N(eta[i], s)", lambda d: d["s"] ** 2),
        ("y[i] ~ t(5, eta[i], s)", lambda d: d["s"] ** 2 * 5 / 3),
        ("rt[i] ~ LogNormal(eta[i], s)", lambda d: d["s"] ** 2),
        ("rt[i] ~ Gamma(mean=exp(eta[i]), shape=s)", lambda d: special.polygamma(1, d["s"])),
        ("success[i] ~ Bernoulli(logistic(eta[i]))", lambda d: np.pi**2 / 3),
        ("success[i] ~ Bernoulli(Phi(eta[i]))", lambda d: 1),
        ("k[i] ~ NegBinomial(exp(eta[i]), s)", lambda d: np.log1p(1 / compute_mean_count(d) + 1 / d["s"])),
        (
            "k[i] ~ Poisson(hours[i] * exp(eta[i]))",
            lambda d: np.log1p(1 / compute_mean_count(d, ROWS["hours"].to_numpy())),
        ),
        (
            "k[i] ~ Poisson(exp(eta[i] + log(hours[i])))",
            lambda d: np.log1p(1 / compute_mean_count(d, ROWS["hours"].to_numpy())),
        ),
    ],
)
def test_icc_and_r2_match_closed_forms(likelihood, compute_residual):
    fit = make_fit(likelihood)
    draws = fit.posterior.draws
    population, group, residual = draws["b"] ** 2 * X.var(ddof=1), draws["tau"] ** 2, compute_residual(draws)
    np.testing.assert_allclose(fit.icc(summary=False)["g"], group / (group + residual), rtol=1e-10)
    expected = np.stack([population, population + group]) / (population + group + residual)
    np.testing.assert_allclose(fit.multilevel_R2(summary=False), expected.T, rtol=1e-10)


def test_icc_of_nested_factors_and_varying_slopes():
    fit = make_synthetic_fit(ORACLES["nested"][0].replace("0.5)", "omega)\nomega ~ Exp(1)"), DATA)
    inner, outer, residual = (fit.posterior.draws[name] ** 2 for name in ("tau", "omega", "sigma"))
    expected = np.stack([inner, outer, inner + outer]) / (inner + outer + residual)
    np.testing.assert_allclose(fit.icc(summary=False)[["g", "school", "all groups"]], expected.T)
    source = ORACLES["correlated slopes"][0].replace("0.6, 0.3", "s0, s1") + "\ns0, s1 ~ Exp(1)"
    draws = (fit := make_synthetic_fit(source, DATA)).posterior.draws
    s0, s1 = draws["s0"], draws["s1"]
    group = s0**2 + 2 * draws["R"][:, 0, 1] * s0 * s1 * X.mean() + s1**2 * (X**2).mean()
    np.testing.assert_allclose(fit.icc(summary=False)["g"], group / (group + 1))


@pytest.mark.parametrize(
    ("likelihood", "effects", "message"),
    [
        ("y[i] ~ N(eta[i], s)", "u[.] ~ t(3, 0, tau)", "normal group effects"),
        ("y[i] ~ N(eta[i] + u[h[i]], s)", "u[.] ~ N(0, tau)", "one level"),
        ("y[i] ~ N(x[i] * tanh(eta[i]), s)", "u[.] ~ N(0, tau)", "linear in the group"),
        ("y[i] ~ N(exp(eta[i]), s)", "u[.] ~ N(0, tau)", "log link"),
        ("k[i] ~ ZeroInflated(0.1, Poisson(exp(eta[i])))", "u[.] ~ N(0, tau)", "ZeroInflated"),
    ],
)
def test_undefined_icc_is_rejected(likelihood, effects, message):
    with pytest.raises(MixlangError, match=message):
        make_fit(likelihood, effects).icc()


@pytest.mark.parametrize("name", OUTCOME_VARIANCES)
def test_outcome_variance_matches_simulation(name):
    values = {"nu": 12, "n": 7, "p": 0.3, "mean": 0.4, "mu": 0.2, "sd": 0.5}
    args = {spec.name: Const(float(values.get(spec.name, 1.7))) for spec in FAMILIES[name].spec.arguments}
    family, rng = DistributionCall(name, args), np.random.default_rng(0)
    sample = build_numpy_distribution(family, AxisData(1), {}, None).draw(rng, (100_000, 1))
    assert sum_variances(OUTCOME_VARIANCES[name], family, AxisData(1), {})[0] == pytest.approx(
        sample.var(), rel=0.05
    )


def test_model_r2_uses_the_binomial_variance():
    fit = make_fit("success[i] ~ Bernoulli(logistic(eta[i]))")
    p = fit.posterior_epred()
    expected = p.var(axis=1) / (p.var(axis=1) + (p * (1 - p)).mean(axis=1))
    np.testing.assert_allclose(fit.bayes_R2(method="model", summary=False)["R2"], expected)


def test_loo_r2_matches_the_hat_matrix():
    design, y = np.column_stack([np.ones(30), X[:30]]), DATA["y"].to_numpy()[:30]
    covariance = np.linalg.inv(design.T @ design)
    rng, coefficients = np.random.default_rng(1), covariance @ design.T @ y
    a, b = np.moveaxis(rng.multivariate_normal(coefficients, covariance, (4, 250)), -1, 0)
    fit = make_synthetic_fit("y[i] ~ N(a + b * x[i], 1)\na, b ~ N(0, 1000)", DATA[:30], {"a": a, "b": b})
    residuals = (y - design @ coefficients) / (1 - (design @ covariance * design).sum(axis=1))
    weights = rng.dirichlet(np.ones(30), 20_000)
    variances = [weights @ x**2 - (weights @ x) ** 2 for x in (residuals, y)]
    expected = pd.Series(1 - variances[0] / variances[1]).clip(-1, 1).agg(["mean", "std"])
    np.testing.assert_allclose(fit.loo_R2()[["Estimate", "Est.Error"]].iloc[0], expected, atol=0.02)


def test_derived_quantities_transform_each_draw():
    fit = make_synthetic_fit(INTERCEPTS, DATA)
    draws = fit.posterior.draws
    table = fit.derive({"ratio": "exp(b)", "share": "tau^2 / (tau^2 + sigma^2)"}, summary=False)
    np.testing.assert_allclose(table["ratio"], np.exp(draws["b"]))
    np.testing.assert_allclose(table["share"], fit.icc(summary=False)["g"])
    np.testing.assert_allclose(fit.fixef(exponentiate=True).loc["b"], fit.derive("exp(b)").iloc[0])
    with pytest.raises(MixlangError, match="undefined"):
        fit.derive("log(-b)")


def test_likelihood_icc_matches_the_anova_estimator():
    fit = mixlang.formula("y ~ 1 + (1 | g)", DATA).fit_ml(reml=True)
    within, between = DATA.groupby("g")["y"].var().mean(), 15 * DATA.groupby("g")["y"].mean().var()
    row = fit.icc().loc["g"]
    assert row["Estimate"] == pytest.approx((between - within) / (between + 14 * within), rel=1e-5)
    assert 0 < row["Q2.5"] < row["Estimate"] < row["Q97.5"] < 1
    columns = ["Estimate", "Q2.5", "Q97.5"]
    exponentials = fit.fixef(exponentiate=True)
    np.testing.assert_allclose(exponentials[columns], np.exp(fit.fixef()[columns]))
    assert fit.derive("exp(Intercept)")["Est.Error"].iloc[0] == pytest.approx(
        exponentials["Est.Error"].iloc[0], rel=1e-4
    )


def test_weighted_rows_are_rejected():
    model = mixlang.formula("y | weights(hours) ~ x + (1 | g)", ROWS)
    fit = make_synthetic_fit(model.source, ROWS)
    for method in (fit.icc, fit.multilevel_R2, fit.loo_R2, lambda: fit.bayes_R2(method="model")):
        with pytest.raises(MixlangError, match="weight"):
            method()


def test_group_level_predictors_are_population_variance():
    rows = ROWS.assign(w=pd.factorize(ROWS["g"])[0] ** 2)
    source = (
        "y[i] ~ N(a + b * x[i] + u[g[i]], s)\nu[j] ~ N(c * w[j], tau)\na, b, c ~ N(0, 2)\ns, tau ~ Exp(1)"
    )
    draws = (fit := make_synthetic_fit(source, rows)).posterior.draws
    population = (np.outer(draws["b"], X) + np.outer(draws["c"], rows["w"])).var(axis=1, ddof=1)
    expected = population / (population + draws["tau"] ** 2 + draws["s"] ** 2)
    np.testing.assert_allclose(fit.multilevel_R2(summary=False)["R2 marginal"], expected)
