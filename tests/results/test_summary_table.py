import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from mixlang.common.errors import MixlangError
from mixlang.results.summary_table import summarize_blocks, summarize_draws

DRAWS = np.random.default_rng(1).gamma(2, size=(301, 3))
NAMES = ["a", "b", "c"]


def test_default_columns_are_mean_sd_and_equal_tails():
    table = summarize_draws(DRAWS, NAMES)
    assert list(table.columns) == ["Estimate", "Est.Error", "Q2.5", "Q97.5"]
    expected = [DRAWS.mean(0), DRAWS.std(0, ddof=1), *np.quantile(DRAWS, [0.025, 0.975], axis=0)]
    np.testing.assert_allclose(table.to_numpy().T, expected)


def test_robust_is_median_and_scaled_mad():
    table = summarize_draws(DRAWS, NAMES, robust=True)
    np.testing.assert_allclose(table["Estimate"], np.median(DRAWS, axis=0))
    np.testing.assert_allclose(table["Est.Error"], stats.median_abs_deviation(DRAWS, scale="normal"), 1e-5)


@given(st.floats(0, 1), st.integers(2, 40))
def test_any_quantile_equals_numpys(prob, size):
    table = summarize_draws(DRAWS[:size], NAMES, probs=prob)
    np.testing.assert_allclose(table.iloc[:, 2], np.quantile(DRAWS[:size], prob, axis=0))


def test_blocks_give_the_table_of_the_whole():
    assert summarize_blocks([DRAWS[:, :1], DRAWS[:, 1:]], NAMES).equals(summarize_draws(DRAWS, NAMES))


def test_unsummarised_draws_are_a_labelled_copy():
    draws = summarize_draws(DRAWS, NAMES, summary=False)
    np.testing.assert_array_equal(draws["b"], DRAWS[:, 1])
    assert not np.shares_memory(draws.to_numpy(), DRAWS)


def test_constant_has_zero_error_and_nan_propagates():
    table = summarize_draws(np.array([[0.1, 1], [0.1, np.nan], [0.1, 3]]), ["k", "x"])
    assert list(table.loc["k"]) == [0.1, 0, 0.1, 0.1]
    assert table.loc["x"].isna().all()


@pytest.mark.parametrize("probs", [95, (0.1, -1), "0.5", None, [np.nan]])
def test_invalid_probs_are_rejected(probs):
    with pytest.raises(MixlangError, match="from 0 to 1"):
        summarize_draws(DRAWS, NAMES, probs=probs)


"""Summary tables, against NumPy and SciPy."""
