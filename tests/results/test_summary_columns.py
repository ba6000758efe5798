"""Highest-density intervals, the probability of direction and the ROPE fraction."""

import numpy as np
import pytest
from scipy import stats

from mixlang import MixlangError, plot_intervals
from mixlang.results.summary_table import summarize_draws
from tests.results.synthetic_fits import SLOPES, make_synthetic_fit

PROBABILITIES = (np.arange(20_000) + 0.5) / 20_000


def test_columns_match_closed_forms():
    draws = np.column_stack([stats.expon.ppf(PROBABILITIES), stats.norm.ppf(PROBABILITIES, -1)])
    table = summarize_draws(draws, ["a", "b"], interval="hdi", p_direction=True, rope=(-0.5, 0.5))
    expected = [
        [0, -np.log(0.05), 1, stats.expon.cdf(0.5)],
        [-2.96, 0.96, stats.norm.cdf(1), stats.norm.cdf(1.5) - stats.norm.cdf(0.5)],
    ]
    np.testing.assert_allclose(table[["l-95% HDI", "u-95% HDI", "pd", "ROPE"]], expected, atol=2e-3)


def test_every_table_takes_the_options():
    fit, options = make_synthetic_fit(SLOPES), {"interval": "hdi", "p_direction": True, "rope": (0, 0.5)}
    tables = [
        fit.summary(**options).population,
        fit.ranef(**options).to_frame(),
        fit.VarCorr(**options).to_frame(),
    ]
    tables += [fit.hypothesis("A1 > 0", **options), fit.marginal_means("A", **options)]
    tables += [
        method(**options) for method in (fit.fixef, fit.parameters, fit.fitted, fit.predict, fit.bayes_R2)
    ]
    assert all({"l-95% HDI", "u-95% HDI", "pd", "ROPE"} <= set(table) for table in tables)
    (axes,) = plot_intervals(table := fit.fixef(**options)).axes
    assert "95% HDI" in axes.get_xlabel()
    assert axes.collections[0].get_segments()[0][0, 0] == table["l-95% HDI"].iloc[0]


@pytest.mark.parametrize(
    "options",
    [
        {"interval": "hpd"},
        {"interval": "hdi", "probs": (0.1, 0.5)},
        {"rope": (1, 0)},
        {"rope": 1},
        {"null_value": "0"},
    ],
)
def test_invalid_options_are_rejected(options):
    with pytest.raises(MixlangError, match=f"`{list(options)[-1]}` must be"):
        summarize_draws(np.ones((5, 1)), ["a"], **options)
