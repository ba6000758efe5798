import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import linprog
from scipy.signal import lfilter

from mixlang import Model
from mixlang.results.diagnostics.separation import find_separation
from tests.results.synthetic_fits import CHAINS, DRAWS, LINE, SLOPES, make_synthetic_fit, simulate_study

NOISE = np.random.default_rng(5).normal(size=(CHAINS, DRAWS))
LOGISTIC = "y[i] ~ Bernoulli(logistic(a + b * x[i] + c * z[i]))\na, c ~ N(0, 2)\nb ~ N(0, 2)"


def find_problem(fit, expected_text):
    [matches] = [problem for problem in fit.diagnostics().problems if expected_text in problem.message]
    assert matches.message in str(fit)
    assert matches.fix
    return matches


def test_converged_fit_prints_one_line():
    diagnostics = make_synthetic_fit(SLOPES).diagnostics()
    assert diagnostics.ok
    assert str(diagnostics).startswith("No problems found")
    assert "\n" not in str(diagnostics)
    assert diagnostics.parameters["ESS_ratio"].median() == pytest.approx(1, abs=0.15)


def test_clustered_divergences_name_the_scale():
    fit = make_synthetic_fit(SLOPES, values={"sigma_S": np.exp(NOISE)}, diverging=NOISE < -2)
    matches = find_problem(fit, "`sigma_S` is small")
    assert fit.diagnostics().divergences == (NOISE < -2).sum()
    assert "sigma_S ~" in matches.span.line_text
    assert "target_accept" in matches.fix


def test_scattered_divergences_name_no_parameter():
    assert (
        "gather" not in find_problem(make_synthetic_fit(SLOPES, diverging=NOISE < -2), "divergence").message
    )


def test_high_rhat_names_both_collinear_parameters():
    offsets = NOISE + 3 * np.arange(CHAINS)[:, None]
    matches = find_problem(make_synthetic_fit(LINE, values={"a": offsets, "b": -offsets}), "disagree")
    assert "trades off against" in matches.message
    assert matches.span.line_text.startswith("a, b ~")


def test_low_ess_names_parameter_and_line():
    fit = make_synthetic_fit(LINE, values={"sigma": 9 + lfilter([0.3], [1, -0.8], NOISE)})
    assert find_problem(fit, "effective draws of `sigma`").span.line_text == "sigma ~ Exp(1)"


def test_depth_and_energy_are_reported():
    energy = NOISE.cumsum(axis=1)
    fit = make_synthetic_fit(
        LINE, values={"sigma": np.exp(energy)}, energy=energy, maxdepth_reached=NOISE > 0
    )
    assert "max_depth=12" in find_problem(fit, "tree depth").fix
    assert "`sigma`" in find_problem(fit, "E-BFMI").fix


def test_constant_draws_are_reported():
    constant_draws = dict.fromkeys(["a", "b", "sigma"], np.ones((CHAINS, DRAWS)))
    assert find_problem(make_synthetic_fit(LINE, values=constant_draws), "never moved")


def test_drift_is_reported_only_for_flat_priors():
    values = {"b": np.exp(20 * NOISE)}
    assert find_problem(
        make_synthetic_fit(LINE.replace("N(0, 5)", "flat()"), values=values), "`b` drift without bound"
    )
    assert make_synthetic_fit(LINE, values=values).diagnostics().ok


def test_collinear_predictors_are_reported_for_converged_chains():
    data = simulate_study().assign(
        cm=lambda data_frame: data_frame.x, inches=lambda data_frame: data_frame.x / 2.54
    )
    fit = make_synthetic_fit(
        "y[i] ~ N(mu[i], 1)\nmu[i] = Intercept + cm + inches\nIntercept, cm, inches ~ N(0, 1)", data
    )
    assert "cm" in find_problem(fit, "inches").message


def test_complete_separation_is_named():
    data = simulate_study().assign(y=lambda data_frame: data_frame.x > 0, z=lambda data_frame: data_frame.L)
    assert "Only the prior" in find_problem(make_synthetic_fit(LOGISTIC, data), "Complete separation").message
    flat = find_problem(
        make_synthetic_fit(LOGISTIC.replace("b ~ N(0, 2)", "b ~ flat()"), data), "Complete separation"
    )
    assert flat.span.line_text == "b ~ flat()"


@pytest.mark.parametrize(
    "likelihood",
    [
        "Bernoulli(logistic(eta[i]))",
        "Poisson(exp(eta[i]))",
        "Binomial(3, Phi(eta[i]))",
        "NegBinomial(exp(eta[i]), 2)",
        "BetaBinomial(3, mean=logistic(eta[i]), phi=5)",
    ],
)
def test_a_cell_without_events_is_quasi_separation(likelihood):
    data = simulate_study().assign(y=lambda data_frame: (data_frame.y > 0) & (data_frame.A == "a"))
    fit = make_synthetic_fit(
        f"y[i] ~ {likelihood}\neta[i] = Intercept + A + x\nIntercept, A, x ~ N(0, 2)", data
    )
    matches = find_problem(fit, "Quasi-complete separation")
    assert "`Intercept` and `A1` can" in matches.message
    assert "24 of 48 rows" in matches.message


@settings(max_examples=60)
@given(st.integers(0, 9999), st.integers(6, 30))
def test_separation_agrees_with_a_linear_programme(seed, rows):
    rng = np.random.default_rng(seed)
    x, z = rng.normal(size=rows), np.arange(rows) % 4 == 0
    y = 2 * x + 2 * z + rng.logistic(size=rows) > 0
    model = Model(LOGISTIC).build_checked_model(pd.DataFrame({"x": x, "z": z, "y": y}))
    signed = np.column_stack([np.ones(rows), x, z]) * np.where(y, 1, -1)[:, None]
    separable = linprog(-signed.sum(axis=0), -signed, np.zeros(rows), bounds=(-1, 1)).fun < -1e-7
    assert bool(find_separation(model, model.likelihoods[0])[0]) == separable


"""The problems that the diagnostics report, on synthetic draws."""
