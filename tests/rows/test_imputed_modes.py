"""The diagnostics report a missing value whose second root the chains do not visit."""

import numpy as np
import pytest
from scipy import stats

import mixlang

pytestmark = pytest.mark.filterwarnings("ignore::mixlang.MixlangWarning")
SOURCE = """
missing impute x
y[i] ~ N(a + c * {}, sigma)
x[i] ~ N(m, tau)
a, c, m, sigma, tau ~ N(0, 5)
"""


def list_missed_modes(term, x, sd):
    y = 1 + x**2 + np.random.default_rng(0).normal(0, sd, len(x))
    fit = mixlang.Model(SOURCE.format(term)).fit({"x": np.r_[np.nan, x[1:]], "y": y}, seed=1, progress=False)
    draws = fit.draws()["x_imputed[1]"]
    return draws, [each.message for each in fit.diagnostics().failures if "miss a mode" in each.message]


@pytest.mark.parametrize("term", ["x[i]^2", "x[i] * x[i]"])
def test_a_second_root_is_sampled_or_reported(term):
    # The root at -1.8 has the probability 1 / (1 + exp(3.6)) = 0.027.
    draws, messages = list_missed_modes(
        term, np.r_[1.8, stats.norm(1).ppf(np.linspace(0.002, 0.998, 300))], 0.25
    )
    assert bool(messages) == (draws > 0).all()


@pytest.mark.parametrize("sd", [0.01, 1])
def test_a_curved_mean_with_one_plausible_root_is_not_reported(sd):
    assert not list_missed_modes("x[i]^2", np.random.default_rng(1).normal(8, 1, 200), sd)[1]
