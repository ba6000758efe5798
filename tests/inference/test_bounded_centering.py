"""A centred prior with bounds restricts the predictor at the means of its columns, not the intercept."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import mixlang

RNG = np.random.default_rng(2)
TABLE = pd.DataFrame({"x": RNG.normal(10, 1, 16)})
TABLE["y"] = 2 * (TABLE.x - TABLE.x.mean()) + RNG.normal(size=16)


def build_model(prior):
    return mixlang.Model(f"y[i] ~ N(a + b * x[i], 1)\ncentered(a) ~ {prior}\nb ~ N(0, 10)")


@pytest.mark.parametrize(
    ("prior", "lower", "upper"), [("flat() T[0, ]", 0, np.inf), ("Uniform(-0.2, 0.1)", -0.2, 0.1)]
)
def test_posterior_of_the_centered_intercept_is_a_truncated_normal(prior, lower, upper):
    draws = build_model(prior).fit(TABLE, chains=2, draws=1000, seed=1, progress=False).draws()
    centered, mean = draws["a"] + draws["b"] * TABLE.x.mean(), TABLE.y.mean()
    expected = stats.truncnorm(4 * (lower - mean), 4 * (upper - mean), mean, 0.25)
    assert lower < centered.min() and centered.max() < upper and draws["a"].max() < -5
    assert centered.mean() == pytest.approx(expected.mean(), abs=4 * expected.std() / 500**0.5)
    assert centered.std() == pytest.approx(expected.std(), rel=0.15)


def test_prior_draws_of_the_centered_intercept_follow_its_prior():
    draws = build_model("Gamma(3, 2)").fit(TABLE, prior_only=True, seed=1, progress=False).draws()
    centered = draws["a"] + draws["b"] * TABLE.x.mean()
    assert stats.kstest(centered, stats.gamma(3, scale=0.5).cdf).pvalue > 0.01
