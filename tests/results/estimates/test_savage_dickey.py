"""Bayes factors of point hypotheses against closed forms and quadrature. All data are simulated."""

import numpy as np
import pytest
from scipy import special, stats

import mixlang
from mixlang.results.estimates.umbrella_sampling import _has_unmixed_roots

pytestmark = pytest.mark.filterwarnings("ignore::mixlang.MixlangWarning")


def fit_model(source, data, **options):
    return mixlang.Model(source).fit(data, **{"seed": 1, "progress": False, "warmup": 300} | options)


def assert_bayes_factor(fit, text, expected_log_ratio, max_error=0.15):
    row = fit.hypothesis(text).iloc[0]
    error = row["Evid.Error"] / row["Evid.Ratio"]
    assert not row["Evid.Bound"]
    assert error < max_error
    assert np.log(row["Evid.Ratio"]) == pytest.approx(expected_log_ratio, abs=4 * error)
    assert row["Post.Prob"] == pytest.approx(row["Evid.Ratio"] / (1 + row["Evid.Ratio"]))


def compute_spike_density(x):
    return 0.5 * stats.norm.pdf(x, 0, 0.02) + 0.5 * stats.norm.pdf(x)


@pytest.mark.parametrize(
    ("prior_text", "prior_density", "observation"),
    [
        ("N(0, 1)", stats.norm.pdf, 0.05),
        ("N(0, 1000)", stats.norm(0, 1000).pdf, 0.25),
        ("N(0, 1)", stats.norm.pdf, -1.0),
        ("Uniform(-0.002, 5)", stats.uniform(-0.002, 5.002).pdf, 0.0),
        ("Uniform(-0.02, 5)", stats.uniform(-0.02, 5.02).pdf, 0.4),
        ("Laplace(0, 0.05)", stats.laplace(0, 0.05).pdf, 0.15),
        ("Mixture([0.5, 0.5], N(0, 0.02), N(0, 1))", compute_spike_density, 0.1),
    ],
)
def test_one_parameter_matches_quadrature(prior_text, prior_density, observation):
    grid = np.linspace(-3, 3, 600_001)
    marginal_likelihood = np.trapezoid(stats.norm.pdf(observation, grid, 0.1) * prior_density(grid), grid)
    expected = stats.norm.logpdf(observation, 0, 0.1) - np.log(marginal_likelihood)

    fit = fit_model(f"y[i] ~ N(m, 0.1)\nm ~ {prior_text}", {"y": [observation]})

    assert_bayes_factor(fit, "m = 0", expected)


@pytest.fixture(scope="module")
def regression(tmp_path_factory):
    """Return a loaded fit with a centred prior, and its exact prior and posterior."""
    rng = np.random.default_rng(0)
    x = rng.normal(50, 1, 30)
    y = 0.5 * (x - 50) + rng.normal(size=30)
    path = tmp_path_factory.mktemp("fits") / "fit.nc"
    source = "y[i] ~ N(a + b * x[i], 1)\ncentered(a) ~ N(0, 0.5)\nb ~ N(0, 2)"
    fit_model(source, {"x": x, "y": y}).save(path)
    uncenter, design = np.array([[1, -x.mean()], [0, 1]]), np.column_stack([np.ones(30), x])
    prior = uncenter @ np.diag([0.25, 4]) @ uncenter.T
    posterior = np.linalg.inv(np.linalg.inv(prior) + design.T @ design)
    return mixlang.load(path), prior, posterior @ design.T @ y, posterior


@pytest.mark.parametrize(
    ("text", "weights", "point"),
    [
        ("a = 0", [1, 0], 0),
        ("a + 50 * b = 1", [1, 50], 1),
        ("exp(b) = 1", [0, 1], 0),
        ("b^3 = 0.125", [0, 1], 0.5),
    ],
)
def test_linear_combination_under_centred_prior(regression, text, weights, point):
    fit, prior, mean, posterior = regression
    before, after = (np.sqrt(weights @ covariance @ weights) for covariance in (prior, posterior))
    expected = stats.norm.logpdf(point, weights @ mean, after) - stats.norm.logpdf(point, 0, before)
    assert_bayes_factor(fit, text, expected)


def test_function_with_two_roots(regression):
    fit, _, mean, posterior = regression
    after = stats.norm.pdf([-0.5, 0.5], mean[1], np.sqrt(posterior[1, 1])).sum()
    assert_bayes_factor(fit, "abs(b) = 0.5", np.log(after / (2 * stats.norm.pdf(0.5, 0, 2))))


def test_unreachable_point_has_upper_bound(regression):
    fit, _, mean, posterior = regression
    sd = np.sqrt(posterior[1, 1])
    row = fit.hypothesis(f"b = {mean[1] + 60 * sd}").iloc[0]
    assert row["Evid.Bound"]
    assert np.isnan(row["Evid.Error"])
    assert 0 < row["Evid.Ratio"] < 1e4 * stats.norm.pdf(6) / stats.norm.pdf(mean[1] + 60 * sd, 0, 2) / sd


def test_correlation_matches_quadrature():
    y = np.random.default_rng(0).multivariate_normal([0, 0], [[1, 0.6], [0.6, 1]], 50)
    grid = np.linspace(-0.999, 0.999, 1999)
    log_likelihoods = np.array(
        [stats.multivariate_normal([0, 0], [[1, r], [r, 1]]).logpdf(y).sum() for r in grid]
    )
    log_marginal = special.logsumexp(log_likelihoods, b=stats.beta.pdf(grid, 2, 2, -1, 2) * 0.001)
    source = "[u[i], v[i]] ~ MVNormal([0, 0], diag(1, 1) * R * diag(1, 1))\nR ~ LKJCorr(2)"

    fit = fit_model(source, {"u": y[:, 0], "v": y[:, 1]})

    assert_bayes_factor(fit, f"{fit.parameters().index[0]} = 0", log_likelihoods[999] - log_marginal)


@pytest.fixture(scope="module")
def multilevel():
    """Return a fit whose group-level slope is far narrower given the group effects than marginally."""
    rng = np.random.default_rng(2)
    groups, w = np.repeat(np.arange(20), 10), np.resize([-1.0, 1.0], 20)
    y = (1.6 * w + rng.normal(size=20))[groups] + rng.normal(0, 0.3, 200)
    source = "y[i] ~ N(a + b * w[i] + u[g[i]], 0.3)\nu[.] ~ N(0, tau)\na, b ~ N(0, 3)\ntau ~ Exp(1)"
    return fit_model(source, {"y": y, "w": w[groups], "g": groups}), w, y.reshape(20, 10).mean(axis=1)


def test_multilevel_coefficient_in_far_tail(multilevel):
    fit, w, group_means = multilevel
    taus = np.linspace(0.01, 8, 400)

    def compute_log_evidence(slope_variance):
        covariances = (9 + slope_variance * np.outer(w, w) + (tau**2 + 0.009) * np.eye(20) for tau in taus)
        return special.logsumexp(
            [stats.multivariate_normal(cov=x).logpdf(group_means) for x in covariances] - taus
        )

    slope = fit.fixef().loc["b"]
    assert slope["Estimate"] > 5 * slope["Est.Error"]
    assert_bayes_factor(fit, "b = 0", compute_log_evidence(0) - compute_log_evidence(9))


def test_prior_density_with_pole_has_no_ratio(multilevel):
    """The density of a difference of two effects is proportional to the prior mean of 1 / tau."""
    assert multilevel[0].hypothesis(["u[1] = u[2]", "u[1] = 0"])["Evid.Ratio"].isna().all()


def test_prior_fit_has_no_evidence():
    fit = fit_model("y[i] ~ N(m, 1)\nm ~ N(0, 1)", {"y": [3.0]}, prior_only=True)
    assert fit.hypothesis("m = 2")["Evid.Ratio"].item() == 1


def test_point_that_data_exclude_has_upper_bound():
    fit = fit_model("y[i] ~ Uniform(0, t)\nt ~ LogNormal(0, 1)", {"y": [1.0, 2.0, 3.0]})
    row = fit.hypothesis("t = 1").iloc[0]
    assert row["Evid.Bound"]
    assert row["Evid.Ratio"] < 0.05


def test_fit_with_few_draws_samples_more():
    fit = fit_model("y[i] ~ N(m, 1)\nm ~ N(0, 1)", {"y": [0.0]}, chains=1, draws=100)
    assert_bayes_factor(fit, "m = 0", np.log(2) / 2)


def test_each_level_has_its_own_ratio():
    """The sd of the effects is fixed by its prior, so each level's mean is normal."""
    y = np.array([0.2, -1.0, 4.0])
    source = "y[i] ~ N(a + u[g[i]], 1)\nu[.] ~ N(0, tau)\na ~ N(0, 1)\ntau ~ LogNormal(0, 0.001)"
    prior = 1 + np.eye(3)
    posterior = np.linalg.inv(np.linalg.inv(prior) + np.eye(3))
    expected = stats.norm.pdf(0, posterior @ y, np.sqrt(np.diag(posterior))) / stats.norm.pdf(
        0, 0, np.sqrt(2)
    )

    table = fit_model(source, {"y": y, "g": list("pqr")}).hypothesis("a = 0", group="g")

    assert (np.abs(table["Evid.Ratio"] - expected) < 4 * table["Evid.Error"]).all()
    assert (table["Evid.Error"] < 0.15 * expected).all()


def test_window_with_slow_moves_between_roots_is_detected():
    rng = np.random.default_rng(0)
    distances, slow_signs = rng.normal(0.5, 0.1, (4, 1000)), np.tile([-1, 1], (4, 2)).repeat(250, axis=1)
    assert _has_unmixed_roots(distances, (slow_signs * distances)[None])
    assert not _has_unmixed_roots(distances, (rng.choice([-1, 1], (4, 1000)) * distances)[None])
    assert not _has_unmixed_roots(distances, np.array([distances + slow_signs, -slow_signs]))  # their sum
