"""Special terms of non-linear parameters, correlated t responses and `me()`, on simulated data."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import mixlang
from mixlang import MixlangError, prior
from tests.results.synthetic_fits import CHAINS, DRAWS, make_synthetic_fit
from tests.rows.test_formulas import DATA, SETTINGS

MEASUREMENT_PRIORS = [prior("normal(0, 1)", "meanme"), prior("normal(0, 1)", "sdme")]


@pytest.mark.parametrize(
    "terms", ["mo(g) * z", "poly(x, 2) + (poly(x, 2) | A)", "ns(z, df=2)", "me(x, se) * z"]
)
def test_a_nonlinear_parameter_takes_the_terms_of_a_linear_formula(terms):
    priors = [prior("normal(0, 1)", nlpar="k"), *MEASUREMENT_PRIORS * ("me(" in terms)]
    nonlinear = mixlang.formula(["y_a ~ k * x", f"k ~ {terms}"], DATA, nl=True, priors=priors)
    linear = mixlang.formula(f"y_a ~ {terms}", DATA, priors=priors[1:])
    fit = nonlinear.fit(prior_only=True, **SETTINGS)
    values = {
        name.replace("_k", ""): draws.reshape(2, 300, *draws.shape[1:])
        for name, draws in fit.posterior.draws.items()
    }
    linear_fit = linear.fit(prior_only=True, **SETTINGS)
    assert values.keys() == linear_fit.posterior.draws.keys()
    values = {name: np.resize(x, (CHAINS, DRAWS, *x.shape[2:])) for name, x in values.items()}
    expected = make_synthetic_fit(linear.source, DATA, values).posterior_epred()[:600] * DATA["x"].to_numpy()
    np.testing.assert_allclose(fit.posterior_epred(), expected, atol=1e-9)


def test_correlated_student_responses_have_the_multivariate_t_distribution():
    model = mixlang.formula("mvbind(x, z) ~ 1", DATA, family="student", priors=prior("gamma(3, 0.2)", "nu"))
    assert "nu ~ gamma(3, 0.2) T[1, ]" in model.source
    correlation = np.array([[1, 0.6], [0.6, 1]])
    constants = {
        "Intercept_x": 1,
        "Intercept_z": -1,
        "sigma_x": 2,
        "sigma_z": 3,
        "nu": 4,
        "rescor": correlation,
    }
    values = {name: np.ones((CHAINS, DRAWS, *np.shape(x))) * x for name, x in constants.items()}
    fit, shape = make_synthetic_fit(model.source, DATA, values), correlation * np.outer([2, 3], [2, 3])
    expected = stats.multivariate_t([1, -1], shape, df=4).logpdf(DATA[["x", "z"]])
    np.testing.assert_allclose(fit.log_lik().iloc[0], expected)
    deviations = fit.posterior_predict(DATA[:1]).to_numpy() - [1, -1]
    distances = (deviations * np.linalg.solve(shape, deviations.T).T).mean(axis=1)
    assert stats.kstest(distances, stats.f(2, 4).cdf).pvalue > 0.001


def test_the_multivariate_t_is_rejected_as_a_prior():
    with pytest.raises(MixlangError, match="whole right side of a likelihood"):
        mixlang.Model("x[i] ~ N(a + c, 1)\n[a, c] ~ MVStudentT(3, 0, Sigma)").check(DATA)


@pytest.mark.parametrize("terms", ["me(gaps, se)", "me(gaps, se) + me(z, se)"])
def test_a_subset_restricts_the_measurements(terms):
    formulas = [f"y_a | subset(g != 2) ~ {terms}", "b ~ 1"]
    checked = mixlang.formula(formulas, DATA, rescor=False).build_checked_model()
    (measurement,) = (each for each in checked.likelihoods if each.name == "gaps")
    assert len(checked.table) == len(DATA)
    assert list(checked.design.rows.values[measurement.condition] != 0) == list(DATA["g"] != 2)


@pytest.mark.parametrize("terms", ["me(x, se)", "me(x, se) + me(z, se)"])
def test_simulated_measurements_have_the_covariance_of_the_latent_model(terms):
    model = mixlang.formula(f"y_a ~ {terms}", DATA, priors=MEASUREMENT_PRIORS)
    params = {"Intercept": 0, "mexse": 3, "sigma": 1, "meanme_mex": 5, "sdme_mex": 2}
    params |= {"mezse": 0} if "z" in terms else {}
    simulated = model.simulate(pd.DataFrame({"se": np.full(4000, 1.5)}), params, seed=1)
    np.testing.assert_allclose(simulated[["x", "y_a"]].mean(), [5, 15], rtol=0.03)
    np.testing.assert_allclose(simulated[["x", "y_a"]].cov(), [[6.25, 12], [12, 37]], rtol=0.1)
