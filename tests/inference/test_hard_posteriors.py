"""Awkward scales and designs give the exact posterior, or a diagnostic that says why not."""

import numpy as np
import pytest
from scipy import special, stats

import mixlang

pytestmark = pytest.mark.filterwarnings("ignore::mixlang.MixlangWarning")


def fit_model(source, data, **options):
    return mixlang.Model(source).fit(data, seed=1, progress=False, **options)


def assert_moments(result, expected):
    """Within 4.5 Monte Carlo errors. That of an sd allows for tails heavier than a normal's."""
    assert result.diagnostics().ok, result.diagnostics()
    table, ess = result.parameters(), result.diagnostics().parameters
    for name, (mean, sd) in expected.items():
        size = min(ess.loc[name, "Bulk_ESS"], ess.loc[name, "Tail_ESS"])
        assert table.loc[name, "Estimate"] == pytest.approx(mean, abs=4.5 * sd / np.sqrt(size)), name
        assert table.loc[name, "Est.Error"] == pytest.approx(sd, rel=4.5 * np.sqrt(2 / size)), name


def compute_moments(weights, values, variances=0.0):
    mean = np.sum(weights * values)
    return mean, np.sqrt(np.sum(weights * ((values - mean) ** 2 + variances)))


def integrate_one_way_model(y, groups):
    """By quadrature over both sds, for y ~ N(a + u[g], sigma) with a, sigma, tau ~ N(0, 5)."""
    grid = (np.arange(500) + 0.5) / 500
    sigma, tau = np.meshgrid(20 * grid**2, 25 * grid**2)
    counts = np.bincount(groups)
    means = np.bincount(groups, y) / counts
    within = np.sum((y - means[groups]) ** 2)
    variances = tau[..., None] ** 2 + sigma[..., None] ** 2 / counts
    precision, weighted_sum = (1 / variances).sum(-1) + 1 / 25, (means / variances).sum(-1)
    log_weights = (
        -(len(y) - len(counts)) * np.log(sigma)
        - within / (2 * sigma**2)
        - 0.5 * (np.log(variances) + means**2 / variances).sum(-1)
        + 0.5 * (weighted_sum**2 / precision - np.log(precision))
        - (sigma**2 + tau**2) / 50
        + 0.5 * np.log(sigma * tau)  # the grid's own spacing
    )
    weights = special.softmax(log_weights)
    a = compute_moments(weights, weighted_sum / precision, 1 / precision)
    return {"a": a, "sigma": compute_moments(weights, sigma), "tau": compute_moments(weights, tau)}


@pytest.mark.parametrize(
    ("levels", "rows", "unit"),
    [(12, 100, 1e-6), (12, 100, 1e6), (40, 40, 1.0), (2, 60, 1.0)],
    ids=["scaled by 1e-6", "scaled by 1e6", "one row per group", "two groups"],
)
def test_varying_intercepts(levels, rows, unit):
    rng = np.random.default_rng(1)
    groups = np.r_[np.arange(levels), rng.integers(0, levels, rows - levels)]
    y = 3 + rng.normal(size=levels)[groups] + rng.normal(size=rows)
    source = f"y[i] ~ N(a + u[g[i]], sigma)\nu[.] ~ N(0, tau)\na, sigma, tau ~ N(0, {5 * unit})"
    expected = {name: np.multiply(pair, unit) for name, pair in integrate_one_way_model(y, groups).items()}
    assert_moments(fit_model(source, {"y": y * unit, "g": groups}), expected)


@pytest.mark.parametrize("unit", [1e-6, 1.0, 1e6])
def test_raw_years_and_their_squares_under_flat_priors(unit):
    rng = np.random.default_rng(2)
    year = rng.integers(1990, 2021, 200).astype(float)
    y = unit * (0.3 * (year - 2000) + rng.normal(size=200))
    q, r = np.linalg.qr(np.vander(year, 3, increasing=True))
    variance = np.sum((y - q @ (q.T @ y)) ** 2) / (200 - 3 - 3)
    means, sds = np.linalg.solve(r, q.T @ y), np.linalg.norm(np.linalg.inv(r), axis=1) * np.sqrt(variance)
    source = "y[i] ~ N(a + b * year[i] + c * year[i]^2, s)\na, b, c, s ~ flat()"
    assert_moments(
        fit_model(source, {"y": y, "year": year}), dict(zip("abc", zip(means, sds, strict=True), strict=True))
    )


def test_raw_years_in_a_logistic_model():
    rng = np.random.default_rng(3)
    year = rng.integers(1990, 2021, 300).astype(float)
    y = (0.1 * (year - 2005) + rng.logistic(size=300) > 0) * 1
    at_2005, b = np.meshgrid(np.linspace(-1, 1, 120), np.linspace(0, 0.25, 120))
    eta = at_2005[..., None] + b[..., None] * (year - 2005)
    weights = special.softmax(special.log_expit((2 * y - 1) * eta).sum(-1))
    result = fit_model("y[i] ~ Bernoulli(logistic(a + b * year[i]))\na, b ~ flat()", {"y": y, "year": year})
    assert_moments(
        result, {"a": compute_moments(weights, at_2005 - 2005 * b), "b": compute_moments(weights, b)}
    )


SEPARATED = {"x": np.linspace(-1, 1, 30), "y": (np.linspace(-1, 1, 30) > 0) * 1}


def test_complete_separation_under_proper_priors():
    a, b = np.meshgrid(np.linspace(-8, 8, 200), np.linspace(-2, 25, 200))
    eta = a[..., None] + b[..., None] * SEPARATED["x"]
    log_prior = stats.norm.logpdf(a, 0, 2.5) + stats.norm.logpdf(b, 0, 2.5)
    weights = special.softmax(special.log_expit((2 * SEPARATED["y"] - 1) * eta).sum(-1) + log_prior)
    result = fit_model("y[i] ~ Bernoulli(logistic(a + b * x[i]))\na, b ~ N(0, 2.5)", SEPARATED)
    mean, sd = compute_moments(weights, b)
    assert result.fixef().loc["b", "Estimate"] == pytest.approx(mean, abs=4.5 * sd / np.sqrt(1500))


def test_complete_separation_under_flat_priors_is_named():
    result = fit_model(
        "y[i] ~ Bernoulli(logistic(a + b * x[i]))\na, b ~ flat()", SEPARATED, warmup=200, draws=200
    )
    assert "separat" in str(result.diagnostics())


def test_two_modes_show_in_r_hat():
    y = np.random.default_rng(4).normal(np.repeat([-3.0, 3.0], 60))
    result = fit_model("y[i] ~ Mixture([0.5, 0.5], N(m1, 1), N(m2, 1))\nm1, m2 ~ N(0, 5)", {"y": y})
    assert result.diagnostics().parameters.loc["m1", "Rhat"] > 1.2


def test_a_posterior_with_no_valid_start_names_its_line_and_rows():
    source = "b ~ N+(0, 1)\ny[i] ~ Poisson(b * x[i])"
    with pytest.raises(mixlang.MixlangError, match=r"line 2: No starting point.*in rows 2, 4\."):
        fit_model(source, {"y": [1, 2, 0, 3], "x": [1.0, -1.0, 2.0, -2.0]})


def test_a_support_that_the_priors_centre_misses_is_found():
    y = 0.2 + np.random.default_rng(5).lognormal(-1, 0.5, 200)
    source = "y[i] ~ ShiftedLogNormal(mu, s, shift)\nmu, s ~ N(0, 2)\nshift ~ N+(0, 1)"
    shift = fit_model(source, {"y": y}).parameters().loc["shift"]
    assert shift["Q97.5"] < y.min()
    assert shift["Estimate"] == pytest.approx(0.2, abs=4 * shift["Est.Error"])


def test_optimized_and_unoptimized_coordinates_agree():
    from tests.inference.reparameterization.models import MODELS, simulate_dataset

    optimized, unoptimized = (
        fit_model(MODELS["crossed"], simulate_dataset(), optimize=flag) for flag in (True, False)
    )
    error = np.hypot(optimized.diagnostics().parameters["MCSE"], unoptimized.diagnostics().parameters["MCSE"])
    assert (
        (optimized.parameters()["Estimate"] - unoptimized.parameters()["Estimate"]).abs() < 4.5 * error
    ).all()
