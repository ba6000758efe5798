"""A binomial proportion with weights, and the links of auxiliary parameters, on simulated data."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import mixlang
from tests.distributions.test_brms_families import compute_model_log_likelihood
from tests.formulas.r_calls.simulated import simulate_table

TABLE = simulate_table().assign(p=lambda frame: frame.hits / frame.n)


@pytest.mark.parametrize("response", ["p", "hits / n"])
def test_weights_of_a_proportion_are_its_trials(response):
    model = mixlang.formula(f"{response} | weights(n) ~ 1", TABLE, family="binomial")

    actual = compute_model_log_likelihood(model.build_checked_model(), {"Intercept": 0.0})
    assert_allclose(actual, stats.binom.logpmf(TABLE.hits, TABLE.n, 0.5))
    assert "trials(n)" in model.to_brms()


def test_binary_response_keeps_its_weights():
    assert "weight n[i]" in mixlang.formula("binary | weights(n) ~ 1", TABLE, family="binomial").source


def test_fractional_success_count_is_rejected():
    with pytest.raises(mixlang.MixlangError, match="number of trials"):
        mixlang.formula("share | weights(n) ~ 1", TABLE, family="binomial")


@pytest.mark.parametrize(
    ("link", "inverse"), [("identity", lambda eta: eta), ("softplus", lambda eta: np.log1p(np.exp(eta)))]
)
def test_sigma_has_the_given_link(link, inverse):
    model = mixlang.formula(["y ~ 1", "sigma ~ share"], TABLE, family=f'gaussian(link_sigma="{link}")')
    values = {"Intercept": 1.0, "Intercept_sigma": 0.5, "share_sigma": 2.0}

    actual = compute_model_log_likelihood(model.build_checked_model(), values)
    assert_allclose(actual, stats.norm.logpdf(TABLE.y, 1, inverse(0.5 + 2 * TABLE.share)))
    assert f'link_sigma = "{link}"' in model.to_brms()
