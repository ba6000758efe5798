"""Every named function inside a model, on simulated data."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from mixlang import Model
from mixlang.common.errors import MixlangError
from mixlang.functions.elementary import ELEMENTARY_SPECS
from mixlang.ir.printer import format_distribution
from mixlang.model_data.evaluator import DataEvaluator
from mixlang.results.simulation.outcome_inverse import solve_for_column

DATA = pd.DataFrame({"y": np.random.default_rng(0).uniform(0.2, 0.8, 20), "flag": np.arange(20) % 2})
SPECS = {spec.name: spec for spec in ELEMENTARY_SPECS}


def check_lines(*lines):
    return Model("\n".join(lines)).build_checked_model(DATA)


@pytest.mark.parametrize("name", SPECS)
def test_call_is_checked_and_printed(name):
    model = check_lines(f"y[i] ~ N({name}(a), 1)", "a ~ Beta(2, 2)")
    assert f"({name}(a), 1)" in format_distribution(model.likelihoods[0].distribution, model)
    with pytest.raises(MixlangError, match="1 argument"):
        check_lines(f"y[i] ~ N({name}(a, a), 1)", "a ~ Beta(2, 2)")


@pytest.mark.parametrize("name", [name for name, spec in SPECS.items() if spec.inverses])
def test_transformed_outcome_has_a_jacobian_and_an_inverse(name):
    model = check_lines(f"{name}(y[i]) ~ N(a, 1)", "a ~ N(0, 1)")
    (likelihood,), values, y = model.likelihoods, model.design.rows.values, DATA.y.to_numpy()
    derivative = (SPECS[name].numpy(y + 1e-6) - SPECS[name].numpy(y - 1e-6)) / 2e-6
    assert_allclose(values[likelihood.log_jacobian], np.log(derivative), atol=1e-7)
    (key,) = likelihood.outcomes
    evaluator = DataEvaluator(model.table, {}, model.transform_state, validate_labels=False)
    assert_allclose(
        solve_for_column(model.design_spec.data_exprs[key], values[key], "y", evaluator).values, y
    )


@pytest.mark.parametrize("name", [name for name, spec in SPECS.items() if spec.codomain != "real"])
def test_codomain_decides_whether_a_call_is_a_probability(name):
    check_lines(f"y[i] ~ N(0, {name}(a))", "a ~ N(0, 1)")
    lines = f"flag[i] ~ Bernoulli({name}(a))", "a ~ N(0, 1)"
    if SPECS[name].codomain == "probability" or SPECS[name].link:
        check_lines(*lines)
    else:
        with pytest.raises(MixlangError, match="between 0 and 1"):
            check_lines(*lines)


def test_one_fit_samples_and_predicts_through_every_function():
    """Compare the posterior mean of `a` with quadrature. One model keeps this to one compilation."""
    terms = " + ".join(f"{name}(a)" for name in SPECS)
    fit = Model(f"y[i] ~ N(({terms}) / 10, 0.5)\na ~ Beta(2, 2)").fit(DATA, chains=2, seed=1, progress=False)

    def compute_mean(a):
        return sum(spec.numpy(a) for spec in SPECS.values()) / 10

    grid = np.linspace(0, 1, 2001)[1:-1]
    squared_errors = ((DATA.y.to_numpy()[:, None] - compute_mean(grid)) ** 2).sum(axis=0)
    expected = np.average(grid, weights=grid * (1 - grid) * np.exp(-2 * squared_errors))
    draws = fit.parameters(summary=False)["a"].to_numpy()
    assert draws.mean() == pytest.approx(expected, abs=4 * draws.std() / np.sqrt(400))  # ESS exceeds 400
    assert_allclose(np.asarray(fit.fitted(DATA.head(1), summary=False))[:, 0], compute_mean(draws))
    for name, spec in SPECS.items():
        assert_allclose(fit.hypothesis(f"{name}(a) > 0", summary=False).iloc[:, 0], spec.numpy(draws))
