"""Intervals of bounded expectations, and priors that a likelihood fit ignores."""

import numpy as np
import pytest
from scipy import special

import mixlang

RNG = np.random.default_rng(0)
X = RNG.normal(size=60)
DATA = {"x": X, "g": np.arange(60) % 6, "y": X + RNG.normal(size=60), "n": np.full(60, 3)}
DATA["k"] = RNG.binomial(3, special.expit(X))


@pytest.mark.parametrize(
    ("formula", "family", "inverse_link", "trial_count"),
    [("k | trials(n) ~ x", "binomial", special.expit, 3), ("k ~ x", "poisson", np.exp, 1)],
)
def test_limits_are_those_of_the_link_scale_transformed(formula, family, inverse_link, trial_count):
    fit, rows, limits = (
        mixlang.formula(formula, DATA, family=family).fit_ml(),
        {"x": [4.0], "n": [3]},
        ["Q2.5", "Q97.5"],
    )
    expected = inverse_link(fit.fitted(rows, scale="linear")[limits].to_numpy())

    np.testing.assert_allclose(fit.fitted(rows)[limits], trial_count * expected, rtol=1e-4)
    np.testing.assert_allclose(fit.marginal_means(at={"x": 4})[limits], expected, rtol=1e-4)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("y[i] ~ N(u[g[i]], s)\nu[.] ~ N(0, 0.1)", "line 2: The prior of `u` has no parameter"),
        ("y[i] ~ N(b * x[i], s)\nb ~ Uniform(-1, 0)", "line 2: The estimate of `b` is outside"),
    ],
)
def test_ignored_prior_that_changes_the_model_is_reported(source, message):
    with pytest.warns(mixlang.MixlangWarning, match=message):
        mixlang.Model(source).fit_ml(DATA)
