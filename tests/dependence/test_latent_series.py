"""Latent autoregressive residuals, against the covariance in brms 2.23's Stan code, on simulated data."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import mixlang
from mixlang.analyses.sensitivity import evaluate_log_prior
from mixlang.backends.pytensor.log_density import build_log_prior
from mixlang.codegen import evaluate_tensors
from mixlang.common.tensors import make_constant

RNG = np.random.default_rng(0)
TABLE = pd.DataFrame({"g": list("abaabba"), "t": [10, 3, 2, 7, 1, 20, 11], "k": RNG.poisson(3, 7)})
SOURCE = """
k[i] ~ Poisson(exp(e[g[i], t[i]]))
e[.] ~ StationaryAR({innovation}, phi, time=t[i], by=g[i])
sd ~ {sd}
phi ~ {phi}
"""
MODEL = mixlang.Model(SOURCE.format(innovation="N(0, sd)", sd="Uniform(0.499, 0.501)", phi="Uniform(-1, 1)"))


def compute_covariance(labels, phi, sd):
    levels = pd.DataFrame([label.split(":") for label in labels], columns=["g", "t"]).astype({"t": int})
    positions, groups = levels.groupby("g").t.rank().to_numpy(), levels.g.to_numpy(str)
    lags = np.abs(np.subtract.outer(positions, positions))
    return sd**2 / (1 - phi**2) * phi**lags * np.equal.outer(groups, groups)


@pytest.mark.parametrize("phi", [-0.8, 0.0, 0.6])
def test_each_log_density_is_the_multivariate_normal(phi):
    checked, effects = MODEL.build_checked_model(TABLE), RNG.normal(size=7)
    (prior,) = (prior for prior in checked.priors if prior.dependence)
    covariance = compute_covariance(checked.design.dimensions["g:t"].labels, phi, 0.5)
    expected = stats.multivariate_normal(cov=covariance).logpdf(effects)
    values = {"e": effects, "phi": np.array(phi), "sd": np.array(0.5)}
    tensors = {name: make_constant(value) for name, value in values.items()}
    assert evaluate_tensors([build_log_prior([prior], checked, tensors)], {})[0] == pytest.approx(expected)
    draws = {name: value[None] for name, value in values.items()}
    assert evaluate_log_prior(checked, prior, draws) == pytest.approx([expected])
    exported = MODEL.to_pymc(TABLE)
    point = {"e": effects, "phi_interval__": np.log((1 + phi) / (1 - phi)), "sd_interval__": 0.0}
    assert exported.compile_logp([exported["e"]], mode="FAST_COMPILE")(point) == pytest.approx(expected)


def test_prior_draws_and_forecasts_follow_the_autoregression():
    model = mixlang.Model(
        SOURCE.format(innovation="N(0, sd)", sd="Uniform(0.499, 0.501)", phi="Uniform(0.599, 0.601)")
    )
    fit = model.fit(TABLE, prior_only=True, seed=1, progress=False)
    rows = pd.concat([TABLE, pd.DataFrame({"g": list("aacc"), "t": [40, 30, 2, 1]})], ignore_index=True)
    effects = np.log(np.asarray(fit.posterior_epred(rows[["g", "t"]], new_levels="sample"))).reshape(-1, 11)
    expected = compute_covariance(rows.g + ":" + rows.t.astype(str), 0.6, 0.5)
    assert np.cov(effects.T) == pytest.approx(expected, abs=0.04)
    with pytest.raises(mixlang.MixlangError, match="precedes a fitted time"):
        fit.fitted({"g": ["a"], "t": [5]}, new_levels="sample")


@pytest.mark.parametrize(
    ("innovation", "phi", "message"),
    [("N(1, sd)", "Uniform(-1, 1)", r"must be N\(0, sd\)"), ("N(0, sd)", "N(0, 1)", "between -1 and 1")],
)
def test_invalid_latent_series_is_rejected(innovation, phi, message):
    with pytest.raises(mixlang.MixlangError, match=message):
        mixlang.Model(SOURCE.format(innovation=innovation, sd="Exp(1)", phi=phi)).check(TABLE)


def test_new_row_at_a_fitted_time_has_the_fitted_residual():
    priors = mixlang.prior("normal(0, 1)", "Intercept") + mixlang.prior("normal(0, 1)", "sderr")
    model = mixlang.formula("k ~ ar(t, g, cov=TRUE)", TABLE, family="poisson", priors=priors)
    fit = model.fit(prior_only=True, draws=50, seed=1, progress=False)
    reordered = fit.fitted(TABLE[["g", "t"]][::-1].reset_index(drop=True), new_levels="sample")
    assert reordered.Estimate[::-1].tolist() == pytest.approx(fit.fitted().Estimate.tolist())


def test_marginal_mean_integrates_over_the_stationary_distribution():
    source = SOURCE.format(innovation="N(0, sd)", sd="Uniform(0.499, 0.501)", phi="Uniform(0.599, 0.601)")
    model = mixlang.Model(source.replace("e[g[i], t[i]]", "b * t[i] + e[row[i]]") + "b ~ N(0, 0.1)")
    fit = model.fit(TABLE, prior_only=True, draws=50, seed=1, progress=False)
    means = fit.marginal_means("t", at={"t": [0]}, target="population")
    assert means["Estimate"].item() == pytest.approx(np.exp(0.25 / (1 - 0.36) / 2), rel=0.005)


def test_formula_has_the_default_priors_of_brms():
    source = mixlang.formula("k ~ ar(t, g, cov=TRUE)", TABLE, family="poisson").source
    assert "err[.] ~ StationaryAR(N(0, sderr), ar[.], p=1, time=t[i], by=g[i])" in source
    assert "sderr ~ t(3, 0, 2.5) T[0, ]\nar[.] ~ Uniform(-1, 1)" in source
