"""Every example fits cleanly on the default settings, and recovers the true values of its data."""

import runpy
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import mixlang

EXAMPLES = Path(__file__).resolve().parents[1] / "examples"
NAMES = sorted(path.stem for path in EXAMPLES.glob("*.mix"))
SIMULATION = runpy.run_path(str(EXAMPLES / "simulate.py"))
TRUTH = SIMULATION["TRUTH"]


@cache
def fit_example(name):
    return mixlang.Model.from_file(EXAMPLES / f"{name}.mix").fit(seed=1, progress=False)


@pytest.mark.parametrize("name", NAMES)
def test_diagnostics_are_clean(name):
    diagnostics = fit_example(name).diagnostics()
    assert diagnostics.ok, str(diagnostics)


@pytest.mark.parametrize("name", TRUTH)
def test_true_values_are_recovered(name):
    # Some 40 values are tested, so a right posterior misses one of these intervals about 4% of the time.
    table = fit_example(name).recovery(TRUTH[name], probs=(0.0005, 0.9995))
    assert set(table.index) == set(TRUTH[name])
    assert table["covered"].all(), str(table)


def test_measurement_error_corrects_the_flat_slope_of_least_squares():
    data = pd.read_csv(EXAMPLES / "measurement_error.csv")
    naive = np.polyfit(data["x_obs"], data["y"], 1)[0]
    assert (fit_example("measurement_error").draws()["beta"] > naive).mean() > 0.9


def test_eight_schools_agrees_with_numerical_integration():
    data = pd.read_csv(EXAMPLES / "eight_schools.csv")
    mu, tau = np.meshgrid(np.linspace(-25, 30, 221), np.arange(0.05, 80, 0.1))
    marginal = stats.norm.logpdf(data["y"], mu[..., None], np.hypot(tau[..., None], data["se"].to_numpy()))
    weights = np.exp(marginal.sum(axis=-1)) * stats.norm.pdf(mu, 0, 5) * stats.halfcauchy.pdf(tau, 0, 5)
    fit = fit_example("eight_schools")
    for name, grid in {"mu": mu, "tau": tau}.items():
        error = fit.diagnostics().parameters.loc[name, "MCSE"]
        assert fit.draws()[name].mean() == pytest.approx(np.average(grid, weights=weights), abs=4 * error)


def test_the_script_reproduces_the_committed_data(tmp_path):
    SIMULATION["write_data_sets"](tmp_path)
    assert {path.stem.removesuffix("_matrix") for path in tmp_path.iterdir()} == set(NAMES) - {
        "eight_schools"
    }
    for path in tmp_path.iterdir():
        assert path.read_text() == (EXAMPLES / path.name).read_text(), path.name


@pytest.mark.parametrize("name", NAMES)
def test_each_example_is_listed_and_says_whether_it_is_simulated(name):
    assert f"[{name}.mix]({name}.mix)" in (EXAMPLES / "README.md").read_text()
    assert ("simulated" in (EXAMPLES / f"{name}.mix").read_text()) == (name in TRUTH)
