import numpy as np
import pytest

from mixlang import MixlangError, Model
from tests.results.synthetic_fits import SLOPES, make_synthetic_fit, simulate_study


@pytest.fixture(scope="module")
def fit():
    return make_synthetic_fit(SLOPES)


def test_table_has_true_values_and_estimates(fit):
    table = fit.recovery({"sigma": 0.5, "A1": 3, "L": {7: 0.4}, "S": [1, 2, 3, 4], "R": np.eye(2)})
    draws = fit.posterior.draws["A1"]
    assert table.loc["A1", "z"] == pytest.approx((draws.mean() - 3) / draws.std(ddof=1))
    assert list(table.loc[["sigma", "A1"], "covered"]) == [True, False]
    assert list(table.loc[["L[7]", "S[r]"], "Truth"]) == [0.4, 3]
    assert len(table) == 8


def test_simulated_data_carries_every_true_value(fit):
    table = fit.recovery(Model(SLOPES).simulate(simulate_study(), params={"sigma": 3}, seed=1))
    assert list(table.index) == list(fit.parameters().index)
    assert table.loc["sigma", "Truth"] == 3


@pytest.mark.parametrize(
    ("truth", "expected_message"),
    [
        ({"sgima": 1}, "did you mean `sigma`"),
        ({"L": [1, 2]}, "3 values"),
        ({"sigma": "big"}, "finite number"),
        (simulate_study(), "true values of none"),
    ],
)
def test_invalid_truth_raises(fit, truth, expected_message):
    with pytest.raises(MixlangError, match=expected_message):
        fit.recovery(truth)


"""Parameter recovery tables, on synthetic draws."""
