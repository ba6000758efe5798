"""Other outcomes against SciPy's densities and numerical integration, on simulated data."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import mixlang
from mixlang.inference.likelihood.estimator import Estimator
from mixlang.inference.likelihood.initialization import compute_start
from mixlang.inference.likelihood.parameters import ParameterMap
from tests.generated.mixed_models import simulate_outcome

LEVEL_COUNT = 12


def simulate_data(family, seed=1):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame({"x": rng.normal(size=180), "g": np.arange(180) % LEVEL_COUNT})
    data["n"], data["h"] = rng.integers(1, 9, 180), rng.integers(6, size=180)
    predictor = 0.4 * data.x.to_numpy() + rng.normal(0, 0.8, LEVEL_COUNT)[data.g]
    return data.assign(y=simulate_outcome(family, predictor, data, rng))


def compute_ordinal_density(y, eta, values):
    thresholds = np.array([-np.inf, *(values[f"Intercept[{index}]"] for index in (1, 2, 3)), np.inf])
    return np.log(special.expit(thresholds[y] - eta) - special.expit(thresholds[y - 1] - eta))


LOG_DENSITIES = {
    "bernoulli": lambda y, eta, values: stats.bernoulli.logpmf(y, special.expit(eta)),
    "poisson": lambda y, eta, values: stats.poisson.logpmf(y, np.exp(eta)),
    "negbinomial": lambda y, eta, values: stats.nbinom.logpmf(
        y, values["shape"], values["shape"] / (values["shape"] + np.exp(eta))
    ),
    "gamma": lambda y, eta, values: stats.gamma.logpdf(
        y, values["shape"], scale=np.exp(eta) / values["shape"]
    ),
    "beta": lambda y, eta, values: stats.beta.logpdf(
        y, special.expit(eta) * values["phi"], special.expit(-eta) * values["phi"]
    ),
    "student": lambda y, eta, values: stats.t.logpdf(y, values["nu"], eta, values["sigma"]),
    "zero_inflated_poisson": lambda y, eta, values: np.log(
        values["zi"] * (y == 0) + (1 - values["zi"]) * stats.poisson.pmf(y, np.exp(eta))
    ),
    "cumulative": compute_ordinal_density,
}


def integrate_likelihood(family, data, values, laplace=False):
    """Return the log-likelihood of y ~ x + (1 | g) from a grid over each level's effect."""
    grid, spacing = np.linspace(-5, 5, 2001 if laplace else 201, retstep=True)
    eta = values.get("Intercept", 0.0) + values["x"] * data.x.to_numpy() + values["sigma_g"] * grid[:, None]
    rows = LOG_DENSITIES[family](data.y.to_numpy(), eta, values)
    joint = rows.reshape(len(grid), -1, LEVEL_COUNT).sum(axis=1) + stats.norm.logpdf(grid)[:, None]
    if not laplace:
        return special.logsumexp(joint, axis=0, b=spacing).sum()
    left, centre, right = (
        joint[joint.argmax(axis=0) + shift, np.arange(LEVEL_COUNT)] for shift in (-1, 0, 1)
    )
    return (centre + np.log(2 * np.pi * spacing**2 / (2 * centre - left - right)) / 2).sum()


@pytest.mark.parametrize("family", LOG_DENSITIES)
def test_quadrature_maximizes_integrated_likelihood(family):
    data = simulate_data(family)
    fit = mixlang.formula("y ~ x + (1 | g)", data, family=family).fit_ml(quadrature_points=25)
    table = fit.parameters().loc[[key.label for key in fit.estimate.keys]]
    values = table["Estimate"].to_dict()
    expected = integrate_likelihood(family, data, values)
    assert fit.converged
    assert fit.log_likelihood == pytest.approx(expected, abs=1e-4)
    curvatures = np.linalg.inv(fit.estimate.covariance).diagonal()
    for name, curvature in zip(values, curvatures, strict=True):
        step = 0.02 / np.sqrt(curvature)
        lower, upper = (
            integrate_likelihood(family, data, values | {name: values[name] + s}) for s in (-step, step)
        )
        assert [expected - lower, expected - upper] == pytest.approx([2e-4, 2e-4], rel=0.1)


@pytest.mark.parametrize("family", LOG_DENSITIES)
def test_laplace_approximation_matches_grid(family):
    data = simulate_data(family)
    fit = mixlang.formula("y ~ x + (1 | g)", data, family=family).fit_ml()
    expected = integrate_likelihood(family, data, fit.parameters()["Estimate"].to_dict(), laplace=True)
    assert not fit.reml
    assert fit.log_likelihood == pytest.approx(expected, abs=3e-3)


@pytest.mark.parametrize(
    ("family", "formulas", "quadrature_points"),
    [
        ("negbinomial", "y ~ x + (x | g) + (1 | h)", 1),
        ("student", ["y ~ x + (1 | p | g) + (1 | h)", "sigma ~ x + (1 | p | g) + (1 | h)"], 1),
        ("cumulative", "y ~ x + (1 | g)", 3),
    ],
)
def test_gradient_matches_differences(family, formulas, quadrature_points):
    model = mixlang.formula(formulas, simulate_data(family), family=family)
    estimator = Estimator(model.build_checked_model(), quadrature_points=quadrature_points)
    start = compute_start(estimator.design, ParameterMap(estimator.design))
    objective = estimator._build_laplace(estimator.design, start)
    point = start.point + np.random.default_rng(0).normal(0, 0.1, len(start.point))

    def evaluate_exactly(point):
        return objective.evaluate_point(point, objective.evaluate_point(point, None).state)

    differences = [
        evaluate_exactly(point + step).deviance - evaluate_exactly(point - step).deviance
        for step in 1e-4 * np.eye(len(point))
    ]
    np.testing.assert_allclose(evaluate_exactly(point).gradient, np.divide(differences, 2e-4), atol=1e-3)


def test_poisson_without_groups_matches_closed_form():
    data = simulate_data("poisson")
    row = mixlang.Model("y[i] ~ Poisson(exp(a) * n[i])").fit_ml(data).parameters().loc["a"]
    assert list(row) == pytest.approx([np.log(data.y.sum() / data.n.sum()), data.y.sum() ** -0.5], rel=1e-4)


def test_separation_is_reported():
    data = simulate_data("bernoulli")
    data["z"] = (data.y == 1) & (data.h == 0)
    with pytest.warns(mixlang.MixlangWarning, match="The likelihood is flat in `b`"):
        fit = mixlang.Model("y[i] ~ Bernoulli(logistic(a + b * z[i]))").fit_ml(data)
    assert fit.fixef()["Est.Error"].isna().tolist() == [False, True]


def test_profile_and_refit_equal_direct_fits():
    data = simulate_data("poisson")
    estimator = Estimator(mixlang.formula("y ~ x + (1 | g)", data, family="poisson").build_checked_model())
    estimate = estimator.fit_model()
    expected = mixlang.formula("y ~ offset(0.3 * x) + (1 | g)", data, family="poisson").fit_ml()
    assert estimator.profile_parameter("x", 0.3, estimate).log_likelihood == pytest.approx(
        expected.log_likelihood
    )
    expected = mixlang.formula("y ~ x", data, family="poisson").fit_ml()
    assert estimator.profile_parameter("sigma_g", 0.0, estimate).log_likelihood == pytest.approx(
        expected.log_likelihood
    )
    outcome = np.random.default_rng(0).poisson(data.y + 0.1)
    expected = mixlang.formula("y ~ x + (1 | g)", data.assign(y=outcome), family="poisson").fit_ml()
    assert estimator.refit_outcome(outcome, estimate).log_likelihood == pytest.approx(expected.log_likelihood)


@pytest.mark.parametrize(("name", "reference"), [("Gumbel", stats.gumbel_r), ("Logistic", stats.logistic)])
def test_location_scale_family_matches_scipy(name, reference):
    outcome = reference.rvs(3, 2, size=200, random_state=1)
    fit = mixlang.Model(f"y[i] ~ {name}(mu, scale)").fit_ml({"y": outcome})
    assert fit.estimate.estimates == pytest.approx(reference.fit(outcome), rel=1e-4)
