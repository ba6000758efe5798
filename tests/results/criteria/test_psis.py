import numpy as np
import pytest
from arviz_stats.base import array_stats
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from scipy.signal import lfilter
from scipy.special import logsumexp

from mixlang.results.criteria.psis import compute_psis_loo, compute_psis_weights


def simulate_normal_log_lik(y, draws, seed=0, phi=0.0):
    """Return the log-likelihood of `y ~ N(mu, 1)` under a flat prior, from autocorrelated draws of `mu`."""
    noise = lfilter([np.sqrt(1 - phi**2)], [1, -phi], np.random.default_rng(seed).normal(size=draws))
    return stats.norm.logpdf(y[:, None], y.mean() + noise / np.sqrt(len(y)))


@settings(max_examples=20)
@given(st.integers(0, 999), st.sampled_from([400, 1000, 4000]), st.floats(0, 0.9), st.floats(1, 30))
def test_equals_arviz_given_the_same_tail(seed, draws, phi, spread):
    log_lik = simulate_normal_log_lik(spread * np.random.default_rng(seed).normal(size=9), draws, seed, phi)
    result, weights = compute_psis_loo(log_lik, 4), compute_psis_weights(log_lik, 4)
    for row, values in enumerate(log_lik):
        r_eff = array_stats.ess(np.exp(values - values.max()).reshape(4, -1), method="identity") / draws
        length = int(np.ceil(min(draws / 5, 3 * np.sqrt(draws / r_eff))))  # R rounds up, ArviZ down
        log_weights, shape = array_stats._ps_tail(-values, draws, length, True, "right", True)
        elpd = logsumexp(log_weights + values)
        variance = (np.exp(2 * log_weights) * np.expm1(values - elpd) ** 2).sum() / r_eff
        assert result.r_eff[row] == pytest.approx(r_eff)
        assert result.pareto_k[row] == pytest.approx(shape, abs=1e-7)
        assert result.elpd[row] == pytest.approx(elpd)
        assert result.mcse[row] == pytest.approx(np.sqrt(np.log1p(variance)), rel=1e-5)
        assert result.ess[row] == pytest.approx(r_eff / np.exp(2 * log_weights).sum())
        np.testing.assert_allclose(weights[row], np.exp(log_weights), rtol=1e-6)


def test_matches_the_closed_form_within_its_own_monte_carlo_error():
    y = np.random.default_rng(3).normal(size=30)
    expected = stats.norm.logpdf(y, (y.sum() - y) / 29, np.sqrt(1 + 1 / 29))
    results = [compute_psis_loo(simulate_normal_log_lik(y, 2000, seed, 0.5), 4) for seed in range(60)]
    errors = np.array([(result.elpd - expected) / result.mcse for result in results])
    assert np.sqrt((errors**2).mean()) == pytest.approx(1, abs=0.3)


def test_rows_of_a_block_are_independent():
    baseline = simulate_normal_log_lik(np.array([0.0, 1, 3]), 1000)
    block = np.vstack([baseline, 60 * baseline[2:], simulate_normal_log_lik(np.arange(3.0), 1000, phi=0.95)])
    np.testing.assert_allclose(
        compute_psis_loo(block, 4).pareto_k[:3], compute_psis_loo(baseline, 4).pareto_k
    )


def test_constant_row_is_exact():
    result = compute_psis_loo(np.full((1, 400), -2.0), 4)
    assert (result.elpd[0], result.pareto_k[0], result.ess[0]) == (-2, 0, 400)


@pytest.mark.filterwarnings("error")
def test_extreme_range_is_flagged_and_finite():
    result = compute_psis_loo(-1e4 * np.random.default_rng(0).normal(size=(2, 400)) ** 2, 4)
    assert np.isfinite(result.elpd).all()
    assert (result.pareto_k > 1).all()


@pytest.mark.parametrize("draws", [2, 4, 20])
def test_too_few_draws_for_a_tail_are_flagged(draws):
    assert np.isinf(compute_psis_loo(simulate_normal_log_lik(np.arange(3.0), draws), 1).pareto_k).all()


"""Pareto-smoothed importance sampling, against ArviZ and closed forms."""
