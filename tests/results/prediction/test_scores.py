"""Scores of a censored outcome, against those of the same simulated rows before censoring."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import mixlang

PRIORS = "\na ~ N(1, 0.0001)\nb ~ N(2, 0.0001)\ns ~ N(1.5, 0.0001)"
ROW_COUNT = 4000


def fit_true_parameters(likelihood, data):
    return mixlang.Model(likelihood + PRIORS).fit(data, prior_only=True, chains=1, draws=400, seed=1)


@pytest.mark.parametrize("sides", ["right=above[i]", "left=below[i]", "left=below[i], right=above[i]"])
def test_censoring_does_not_bias_scores(sides):
    rng = np.random.default_rng(0)
    x = rng.normal(size=ROW_COUNT)
    y = 1 + 2 * x + rng.normal(0, 1.5, ROW_COUNT)
    lower, upper = -0.5 if "left" in sides else -np.inf, 2 if "right" in sides else np.inf
    data = pd.DataFrame({"x": x, "y": y.clip(lower, upper), "below": y <= lower, "above": y > upper})
    complete = fit_true_parameters("y[i] ~ N(a + b * x[i], s)", {"x": x, "y": y})

    censored = fit_true_parameters(f"y[i] ~ Censored(N(a + b * x[i], s), {sides})", data)

    # The tolerances are about four standard errors of the difference between the two data sets.
    assert_allclose(censored.bayes_R2()["Estimate"], complete.bayes_R2()["Estimate"], atol=0.02)
    assert_allclose(censored.accuracy(), complete.accuracy(), atol=0.065)
    assert_allclose(censored.calibration(), complete.calibration(), atol=0.025)
