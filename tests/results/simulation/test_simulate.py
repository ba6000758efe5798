import numpy as np
import pandas as pd
import pytest
from scipy import stats

from mixlang.common.errors import MixlangError
from mixlang.data.read import read_table
from mixlang.results.simulation.simulate import simulate_data
from mixlang.syntax.parser import parse_program
from tests.backends import models
from tests.backends.models import DATA

DESIGN = pd.DataFrame({"x": np.linspace(-1, 1, 2000)})


def run_simulation(source, design=DESIGN, params=None, seed=1):
    result = simulate_data(parse_program(source), read_table(design), params, seed)
    models.check_source(source, result)  # it can be fitted as it is
    return result


def is_normal(values, mean=0, sd=1):
    return stats.kstest(values, stats.norm(mean, sd).cdf).pvalue > 1e-3


@pytest.mark.parametrize(
    "source", [models.HEIGHT, models.ORDINAL, models.MIXTURE, models.CENSORED, models.COUNTS, models.STACK]
)
def test_params_and_seed_reproduce_the_data(source):
    first = run_simulation(source, DATA)
    assert list(first) == list(DATA)
    pd.testing.assert_frame_equal(run_simulation(source, DATA, first.attrs["params"]), first)
    assert not run_simulation(source, DATA, seed=2).equals(first)


def test_params_accept_coded_names():
    params = {"Intercept": 100, "A1": 10, "sigma": 1e-9, "S": 0, "L": {301: 5}, "R": 0.5, "A1:L[300]": 2}
    result = run_simulation(models.HEIGHT, DATA.drop(columns="y"), params)
    true_values, a = result.attrs["params"], np.where(result.A == "a", 1, -1)
    assert (true_values["L[301]"], true_values["A1:L[300]"], true_values["R[Intercept,A1]"]) == (5, 2, 0.5)
    effects = np.array([[true_values[f"{name}[{level}]"] for level in result.L] for name in ("L", "A1:L")])
    np.testing.assert_allclose(result.y, 100 + effects[0] + a * (10 + effects[1]), atol=1e-5)


@pytest.mark.parametrize(
    ("left", "transformed"),
    [
        ("log(y[i])", lambda d: np.log(d.y)),
        ("(3 - 1000 / y[i]) / 2", lambda d: (3 - 1000 / d.y) / 2),
        ("logit(y[i] / 10)", lambda d: np.log(d.y / (10 - d.y))),
        ("y[i] - x[i]", lambda d: d.y - d.x),
    ],
)
def test_transformed_outcome_is_inverted_to_its_column(left, transformed):
    result = run_simulation(f"z[i] = {left}\nz[i] ~ N(m, 0.5)\nm ~ N(0, 1)", params={"m": 1})
    assert is_normal(transformed(result), 1, 0.5)


def test_simulated_labels_are_those_of_the_column():
    source = '(G[i] == "f") ~ Bernoulli(p)\np ~ Beta(1, 1)'
    result = run_simulation(source, DESIGN.assign(G=["f", "m"] * 1000), {"p": 0.2})
    assert stats.binomtest((result.G == "f").sum(), 2000, 0.2).pvalue > 1e-3
    assert set(result.G) == {"f", "m"}
    source = 'factor r levels("low", "mid", "high")\nr[i] ~ OrderedLogistic(0, theta)\ntheta[.] ~ N(0, 1)'
    result = run_simulation(source, params={"theta": [-30, 0]})
    assert list(result.r.cat.categories) == ["low", "mid", "high"]
    assert set(result.r) == {"mid", "high"}


def test_an_outcome_that_predicts_another_is_drawn_first():
    source = "y[i] ~ N(b * center(m), 1)\nm[i] ~ N(10 * x[i] + 5, 1)\nb ~ N(0, 1)"
    result = run_simulation(source, DESIGN.assign(m=DESIGN.x), {"b": 3})
    assert is_normal(result.m - 10 * result.x, 5)
    assert is_normal(result.y - 3 * (result.m - result.m.mean()))


def test_trials_are_kept():
    source = "hits[i] ~ Binomial(hits[i] + misses[i], p)\np ~ Beta(1, 1)"
    result = run_simulation(source, DESIGN.assign(hits=1, misses=9), {"p": 0.8})
    assert (result.hits + result.misses == 10).all()
    assert stats.binomtest(result.hits.sum(), 20_000, 0.8).pvalue > 1e-3


def test_simulated_values_are_censored_at_their_limits():
    result = run_simulation("y[i] ~ Censored(N(m, 1), left=y[i] <= 0)\nm ~ N(0, 1)", params={"m": 0})
    assert stats.binomtest((result.y == 0).sum(), 2000).pvalue > 1e-3
    source = 'y[i] ~ Censored(N(m, 1), right=status[i] == "lost")\nm ~ N(0, 1)'
    result = run_simulation(source, DESIGN.assign(y=0.0, status=["lost", "seen"] * 1000), {"m": 0})
    assert ((result.status == "lost") == (result.y == 0)).all()
    assert result.y[::2].max() == 0
    assert is_normal(result.y[1::2])
    assert not run_simulation(models.CENSORED).flag.any()


def test_filtered_rows_stay_without_an_outcome():
    source = 'where C != "m"\ny[i] ~ N(e[row[i]], 0.00001)\ne[.] ~ N(0, s)\ns ~ Exp(1)'
    result = run_simulation(source, DATA, {"s": 1})
    assert (result.y.isna() == (DATA.C == "m")).all()
    latent = [result.attrs["params"].get(f"e[{k + 1}]", np.nan) for k in result.index]
    np.testing.assert_allclose(result.y, latent, atol=1e-4)
    result = run_simulation("where y > 0\ny[i] ~ Exp(r)\nr ~ Exp(1)", DATA)
    assert ((result.y == DATA.y) == (DATA.y <= 0)).all()


@pytest.mark.parametrize(
    ("source", "params", "expected_message"),
    [
        (models.HEIGHT, {"A": 1}, "give `A1`"),
        (models.HEIGHT, {"sigam": 1}, "did you mean `sigma`"),
        (models.HEIGHT, {"sigma": -1}, "`sigma` must be at least 0, got -1"),
        (models.HEIGHT, {"sigma": "1"}, "finite number"),
        (models.HEIGHT, {"L": [1, 2]}, "takes 6 values"),
        (models.HEIGHT, {"R": 1.5}, "positive definite"),
        (models.HEIGHT, [1], "must be a mapping, got list"),
        (models.ORDINAL, {"theta": [0, 2, 1]}, "do not increase"),
        (models.MIXTURE, {"w": [0.5, 0.6]}, "must sum to 1, got 1.1"),
        (models.MIXTURE, {"gap": 1}, "defined by the model"),
        ("sqrt(y[i]) ~ N(m, 1)\nm ~ N(0, 1)", {"m": 0}, "which no data can give"),
        ("abs(y[i]) ~ Exp(r)\nr ~ Exp(1)", {}, "does not tell what `y` is"),
    ],
)
def test_invalid_params_raise(source, params, expected_message):
    with pytest.raises(MixlangError, match=expected_message):
        run_simulation(source, DATA, params)


"""Simulation of outcomes from a model and parameter values."""
