"""Properties of the results of likelihood fits, on generated designs that are often singular."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special

import mixlang

pytestmark = pytest.mark.filterwarnings("ignore:The fit is singular")

GROUP_TERMS = ("(1 | g)", "(x | g)", "(x || g) + (1 | h)", "(x + B | g)", "(1 | h / g)")
FAMILIES = ("gaussian", "gaussian", "poisson", "bernoulli")


def generate_case(seed):
    """Return a formula, a family and simulated data."""
    rng = np.random.default_rng(seed)
    row_count, level_count = rng.integers(150, 300), rng.integers(6, 20)
    g, x = rng.integers(level_count, size=row_count), rng.normal(1, 1, row_count)
    a, b = rng.choice(3, row_count, p=rng.dirichlet([20] * 3)), rng.integers(2, size=row_count)
    intercepts, slopes = rng.normal(size=(2, level_count)) * rng.choice([0, 0.3, 0.7], (2, 1))
    mean, family = 0.2 * a * b + intercepts[g] + 0.5 * slopes[g] * x, FAMILIES[seed % len(FAMILIES)]
    outcomes = {
        "gaussian": rng.normal(mean),
        "poisson": rng.poisson(np.exp(mean)),
        "bernoulli": rng.binomial(1, special.expit(mean)),
    }
    factors = {"A": np.array(list("abc"))[a], "B": np.array(list("uv"))[b], "g": g, "h": g % 4}
    data = pd.DataFrame(factors | {"x": x, "y": outcomes[family]})
    return f"y ~ A * B * x + {GROUP_TERMS[seed % len(GROUP_TERMS)]}", family, data


@pytest.mark.parametrize("seed", [*range(6), 12, 17])
def test_results_do_not_depend_on_coding_or_units(seed):
    formula, family, data = generate_case(seed)
    fit = mixlang.formula(formula, data, family=family).fit_ml()
    rescaled = data.assign(x=1e6 * data.x)
    other = mixlang.formula(formula, rescaled, family=family, coding="treatment").fit_ml()
    assert_allclose(other.anova(), fit.anova(), rtol=5e-3, atol=1e-4)
    assert_allclose(other.contrasts("A", "B"), fit.contrasts("A", "B"), rtol=5e-3, atol=1e-4)
    assert_allclose(other.slopes("x").p, fit.slopes("x").p, rtol=5e-3, atol=1e-4)
    assert np.isfinite(fit.slopes("x").p).all()
    # Under sum coding, the type III test of a term with one coefficient is that coefficient's test.
    assert_allclose(fit.anova().p[["B", "x", "B:x"]], fit.fixef().p[["B1", "x", "B1:x"]], rtol=1e-4)


@pytest.mark.parametrize("seed", range(5))
def test_profile_intervals_contain_the_estimates(seed):
    formula, family, data = generate_case(seed)
    fit = mixlang.formula(formula.replace("A * B * x", "x"), data, family=family).fit_ml(reml=False)
    table = fit.confint()
    assert table.Estimate.between(table["Q2.5"], table["Q97.5"]).all()
    assert np.isfinite(table).all(axis=None)
    assert np.isfinite(fit.marginal_means(target="population").iloc[:, :2]).all(axis=None)
    assert np.isfinite(fit.simulate(2, seed=1)).all(axis=None)
