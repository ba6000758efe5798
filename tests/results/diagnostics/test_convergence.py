import numpy as np
import pytest
from arviz_stats.base import array_stats
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.signal import lfilter

from mixlang.common.autocorrelation import compute_ess
from mixlang.results.diagnostics.convergence import compute_convergence_table, compute_ebfmi


def simulate_autoregression(seed, chains, draws, phi):
    return lfilter([1], [1, -phi], np.random.default_rng(seed).normal(size=(chains, draws)))


def compute_statistics(*series):
    draws = np.column_stack([chains_array.ravel() for chains_array in series])
    return compute_convergence_table([draws], [str(k) for k in range(len(series))], len(series[0]))


def compute_arviz_statistics(series):
    return [
        array_stats.rhat(series),
        array_stats.ess(series, method="bulk"),
        array_stats.ess(series, method="tail", prob=(0.05, 0.95)),
        array_stats.mcse(series),
    ]


@settings(max_examples=40)
@given(st.integers(0, 999), st.integers(2, 5), st.integers(8, 400), st.floats(-0.9, 0.99))
def test_every_statistic_equals_arvizs(seed, chains, draws, phi):
    series = simulate_autoregression(seed, chains, draws, phi)
    kinds = [series, np.exp(series), series.round(), series + np.arange(chains)[:, None]]
    expected = [compute_arviz_statistics(kind) for kind in kinds]
    np.testing.assert_allclose(compute_statistics(*kinds), expected, rtol=1e-8)


def test_blocks_keep_their_order():
    series = [simulate_autoregression(k, 4, 1000, k / 80) for k in range(70)]
    table = compute_statistics(*series)
    for k in (0, 33, 69):
        np.testing.assert_allclose(table.iloc[k], compute_arviz_statistics(series[k]))


@pytest.mark.parametrize("scale", [1e-200, 1e-18, 1e200])
def test_statistics_are_scale_equivariant(scale):
    series = simulate_autoregression(0, 4, 200, 0.5)
    unscaled, scaled = compute_statistics(series, series * scale).to_numpy()
    np.testing.assert_allclose(scaled, unscaled * [1, 1, 1, scale], rtol=1e-4)


def test_ess_of_autoregression_matches_closed_form():
    series = np.array([simulate_autoregression(seed, 4, 2000, 0.5) for seed in range(20)])
    assert compute_ess(series).mean() == pytest.approx(8000 / 3, rel=0.05)


def test_one_chain_that_drifts_has_a_large_rhat():
    assert (
        compute_statistics(np.linspace(0, 9, 200) + simulate_autoregression(0, 1, 200, 0))["Rhat"].item()
        > 1.5
    )


def test_constants_infinities_and_tiny_samples_have_no_statistics():
    assert compute_statistics(np.ones((2, 50)), np.full((2, 50), np.inf)).isna().all(axis=None)
    assert compute_statistics(simulate_autoregression(0, 2, 3, 0)).isna().all(axis=None)


def test_chains_constant_at_different_values_have_large_rhat():
    assert compute_statistics(np.repeat([[1.0], [2.0]], 50, axis=1))["Rhat"].item() > 10


def test_ebfmi_is_twice_one_minus_the_autocorrelation():
    np.testing.assert_allclose(compute_ebfmi(simulate_autoregression(0, 3, 20_000, 0.8)), 0.4, rtol=0.06)


"""R-hat, ESS, MCSE and E-BFMI, against ArviZ and closed forms."""
