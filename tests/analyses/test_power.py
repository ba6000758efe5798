import numpy as np
import pytest
from scipy import stats

import mixlang
from mixlang import MixlangError

SIZE, EFFECT, REPLICATES = 20, 0.7, 100
TRUTH = {"a": 0, "b": EFFECT, "sigma": 1}
TWO_GROUPS = mixlang.Model("""
y[i] ~ N(a + b * (group[i] == "treated"), sigma)
a, b ~ N(0, 100)
sigma ~ LogNormal(0, 10)
""")
ROWS = mixlang.design(group=["control", "treated"], repeats=SIZE)


@pytest.fixture(scope="module")
def result():
    return TWO_GROUPS.power(ROWS, TRUTH, ["b = 0", "b > 0"], replicates=REPLICATES, seed=1)


def test_power_is_that_of_the_t_test(result):
    """Under these priors the posterior of b is, very nearly, the t distribution of the classical test."""
    table, freedom = result.to_frame(), 2 * SIZE - 2
    t, limits = stats.nct(freedom, EFFECT * (SIZE / 2) ** 0.5), stats.t.ppf([0.975, 0.95], freedom)
    expected = {
        "power": [t.sf(limits[0]) + t.cdf(-limits[0]), t.sf(limits[1])],
        "width": 2 * limits[0] * (2 / SIZE) ** 0.5 * stats.chi.mean(freedom) / freedom**0.5,
        "coverage": 0.95,
        "bias": 0,
    }
    for name, value in expected.items():
        assert (np.abs(table[name] - value) < 3 * table[f"{name}_mcse"]).all(), name
    binomial = np.sqrt(table["power"] * (1 - table["power"]) / REPLICATES)
    assert table["power_mcse"].tolist() == pytest.approx(binomial.tolist(), rel=0.05)


def test_each_replicate_can_be_simulated_again(result):
    for row in result.replicates.iloc[:20:2].itertuples():
        y = TWO_GROUPS.simulate(ROWS, TRUTH, seed=row.seed).y
        interval = stats.ttest_ind(y[SIZE:], y[:SIZE]).confidence_interval()
        assert (row.lower, row.upper) == pytest.approx(tuple(interval), abs=0.1)


@pytest.mark.parametrize(
    ("params", "hypothesis", "options", "message"),
    [
        ({"c": 1}, "b > 0", {}, "no parameter `c`"),
        ({"sigma": -1}, "b > 0", {}, "must be at least 0, got -1"),
        (TRUTH, "c > 0", {}, "`c`"),
        (TRUTH, "b > 0", {"level": 95}, "`level`"),
        (TRUTH, "b > 0", {"replicates": 0}, "`replicates`"),
    ],
)
def test_invalid_options_are_rejected(params, hypothesis, options, message):
    with pytest.raises(MixlangError, match=message):
        TWO_GROUPS.power(ROWS, params, hypothesis, **options)


def test_crossed_and_nested_factors():
    nested = {"room": "school", "school": "arm"}
    rows = mixlang.design(arm=["new", "old", "none"], school=2, room=3, item=4, nested=nested, repeats=2)
    assert rows.nunique().to_dict() == {"arm": 3, "school": 6, "room": 18, "item": 4}
    assert set(rows.groupby("room")[["school", "arm"]].nunique().stack()) == {1}
    assert rows.value_counts(["room", "item"]).tolist() == [2] * 72
    assert rows.arm.cat.categories.tolist() == ["new", "old", "none"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "named factors"),
        ({"a": 0}, "`a`"),
        ({"a": ["x", "x"]}, "repeated"),
        ({"a": 2, "nested": {"a": "b"}}, "no factor `b`"),
        ({"a": 2, "b": 2, "nested": {"a": "b", "b": "a"}}, "nested in itself"),
        ({"a": 10**4, "b": 10**4}, "100,000,000 rows"),
    ],
)
def test_invalid_designs_are_rejected(options, message):
    with pytest.raises(MixlangError, match=message):
        mixlang.design(**options)
