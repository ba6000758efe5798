"""Priors with a known covariance, against closed forms of the normal distribution."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import mixlang
from mixlang.analyses.sensitivity import evaluate_log_prior
from mixlang.backends.pymc.centering import create_constants
from mixlang.backends.pytensor.log_density import build_log_prior
from mixlang.codegen import evaluate_tensors

pytestmark = pytest.mark.filterwarnings("ignore::mixlang.MixlangWarning")

LEVEL_COUNT, FITTED_COUNT = 9, 7
LABELS = [f"s{index}" for index in range(LEVEL_COUNT)]
_rng = np.random.default_rng(1)
_positions = _rng.uniform(size=LEVEL_COUNT)
COVARIANCE = 2 * np.exp(-2 * np.abs(_positions[:, None] - _positions))
_order = _rng.permutation(LEVEL_COUNT)
MATRIX = pd.DataFrame(COVARIANCE, LABELS, LABELS).iloc[_order, _order[::-1]]
CODES = np.r_[np.arange(FITTED_COUNT), 0, 0, 0, 1, 4]
DATA = pd.DataFrame({"g": np.array(LABELS)[CODES], "y": _rng.normal(size=12), "x": _rng.normal(size=12)})
SOURCE = """
matrix A
y[i] ~ N(u[g[i]] {partner}, 0.7)
u[.] ~ MVNormal(0.5, tau^2 * A)
tau ~ LogNormal(0, 0.7)
"""


def create_model(has_partner=False):
    source = SOURCE.format(partner="+ v[g[i]]" * has_partner) + "v[.] ~ N(0, tau / 2)" * has_partner
    return mixlang.Model(source, data2={"A": MATRIX})


@cache
def fit_model(has_partner=False, **options):
    return create_model(has_partner).fit(DATA, chains=2, warmup=300, seed=1, progress=False, **options)


def compute_exact_moments(has_partner):
    """Return the posterior mean and sd of `u` at every label, by integration over `tau`."""
    indicators, residuals = np.eye(LEVEL_COUNT)[CODES], DATA["y"].to_numpy() - 0.5
    weights, means, squares = [], [], []
    for log_tau in np.linspace(-4, 3, 141):
        prior = np.exp(2 * log_tau) * COVARIANCE
        total = prior + has_partner * np.exp(2 * log_tau) / 4 * np.eye(LEVEL_COUNT)
        marginal = indicators @ total @ indicators.T + 0.49 * np.eye(len(CODES))
        gain = np.linalg.solve(marginal, indicators @ prior).T
        weights.append(
            stats.multivariate_normal(cov=marginal).pdf(residuals) * stats.norm.pdf(log_tau, 0, 0.7)
        )
        means.append(0.5 + gain @ residuals)
        squares.append(means[-1] ** 2 + np.diag(prior - gain @ indicators @ prior))
    mean, square = (np.average(values, axis=0, weights=weights) for values in (means, squares))
    return mean, np.sqrt(square - mean**2)


def assert_moments(draws, mean, sd, effective_size=500):
    np.testing.assert_array_less(np.abs(draws.mean(axis=0) - mean) / sd, 4 / np.sqrt(effective_size))
    np.testing.assert_allclose(draws.std(axis=0), sd, rtol=4 / np.sqrt(2 * effective_size))


@pytest.mark.parametrize("options", [{}, {"has_partner": True}, {"optimize": False}])
def test_posterior_matches_the_closed_form(options):
    mean, sd = compute_exact_moments(options.get("has_partner", False))
    assert_moments(fit_model(**options).posterior.draws["u"], mean[:FITTED_COUNT], sd[:FITTED_COUNT])


def test_unfitted_levels_are_predicted_from_their_relatives():
    assert_moments(
        np.asarray(fit_model().fitted({"g": LABELS}, summary=False)), *compute_exact_moments(False)
    )


def test_level_outside_the_matrix_needs_new_levels():
    with pytest.raises(mixlang.MixlangError, match="other"):
        fit_model().fitted({"g": ["s8", "other"]})
    draws = np.asarray(fit_model().fitted({"g": ["other"]}, new_levels="sample", summary=False))
    assert_moments((draws[:, 0] - 0.5) / fit_model().posterior.draws["tau"], 0, np.sqrt(2))


def test_saved_fit_holds_its_matrix(tmp_path):
    fit_model().save(tmp_path / "fit.nc")
    loaded = mixlang.load(tmp_path / "fit.nc")
    pd.testing.assert_frame_equal(loaded.fitted({"g": LABELS}), fit_model().fitted({"g": LABELS}))
    assert "matrix A" in str(loaded.model.check(DATA))


def test_stack_has_the_kronecker_covariance():
    source = """
    matrix A
    y[i] ~ N(u[g[i]] + v[g[i]] * x[i], 1)
    [u[.], v[.]] ~ MVNormal([1, -1], kron(Sigma, A))
    sigma_u, sigma_v ~ Exp(1)
    R ~ LKJCorr(2)
    """
    checked = mixlang.Model(source, data2={"A": MATRIX}).build_checked_model(DATA)
    (prior,) = (prior for prior in checked.priors if prior.covariance)
    points = np.random.default_rng(0).normal(size=(2, 2 * FITTED_COUNT))
    scalars = {"sigma_u": np.array(0.5), "sigma_v": np.array(2.0), "R": np.array([[1, 0.6], [0.6, 1]])}
    covariance = np.kron([[0.25, 0.6], [0.6, 4]], COVARIANCE[:FITTED_COUNT, :FITTED_COUNT])
    expected = stats.multivariate_normal(np.repeat([1, -1], FITTED_COUNT), covariance).logpdf(points)
    vectors = {"u": points[:, :FITTED_COUNT], "v": points[:, FITTED_COUNT:]}
    values = create_constants(checked, scalars | {name: x[0] for name, x in vectors.items()})
    assert evaluate_tensors([build_log_prior([prior], checked, values)], {})[0] == pytest.approx(expected[0])
    draws = vectors | {name: np.stack([x, x]) for name, x in scalars.items()}
    assert np.diff(evaluate_log_prior(checked, prior, draws)) == pytest.approx(np.diff(expected))


def test_prior_draws_have_the_covariance():
    draws = fit_model(prior_only=True).posterior.draws
    standardized = (draws["u"] - 0.5) / draws["tau"][:, None]
    expected = COVARIANCE[:FITTED_COUNT, :FITTED_COUNT]
    np.testing.assert_allclose(np.cov(standardized.T), expected, atol=4 * 2 * np.sqrt(2 / len(standardized)))


def test_pymc_draws_have_the_covariance():
    model = create_model().to_pymc(DATA)
    components = np.random.default_rng(0).normal(size=FITTED_COUNT)
    actual = model["u"].eval({model["u_standardized"]: components, model["tau"]: 1.5}, mode="FAST_COMPILE")
    factor = np.linalg.cholesky(COVARIANCE[:FITTED_COUNT, :FITTED_COUNT])
    np.testing.assert_allclose(actual, 0.5 + 1.5 * factor @ components)


def test_icar_density_penalizes_differences_between_neighbours():
    adjacency = np.eye(FITTED_COUNT, k=1) + np.eye(FITTED_COUNT, k=-1)
    frame = pd.DataFrame(adjacency, LABELS[:FITTED_COUNT], LABELS[:FITTED_COUNT])
    source = "matrix W\ny[i] ~ N(u[g[i]], 1)\nu[.] ~ ICAR(W, 2)"
    checked = mixlang.Model(source, data2={"W": frame}).build_checked_model(DATA)
    z = np.random.default_rng(0).normal(size=(2, FITTED_COUNT))
    z -= 0.999 * z.mean(axis=1, keepdims=True)
    expected = -0.5 * (np.diff(z) ** 2).sum(axis=1) + stats.norm.logpdf(
        z.sum(axis=1), 0, 0.001 * FITTED_COUNT
    )
    actual = evaluate_log_prior(checked, checked.priors[0], {"u": 2 * z})
    assert np.diff(actual) == pytest.approx(np.diff(expected))


def test_maximum_likelihood_is_rejected():
    with pytest.raises(mixlang.MixlangError, match="Maximum likelihood does not support"):
        mixlang.formula("y ~ (1 | gr(g, cov = A))", DATA, data2={"A": MATRIX}).fit_ml()
