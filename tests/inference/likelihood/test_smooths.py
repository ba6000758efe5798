"""Penalised smooths under `fit_ml`, against dense linear algebra on simulated data."""

import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import linalg, optimize, stats

import mixlang
from mixlang.common.errors import MixlangError


def simulate_data(seed, row_count=120, frequency=6):
    rng = np.random.default_rng(seed)
    x, z, group = rng.uniform(size=row_count), rng.uniform(size=row_count), rng.integers(8, size=row_count)
    mean = np.sin(frequency * x) + np.cos(5 * z) + 0.5 * rng.normal(size=8)[group]
    columns = {"x": x, "z": z, "g": [f"g{k}" for k in group], "f": rng.choice(["p", "q"], row_count)}
    return pd.DataFrame(columns | {"y": rng.normal(mean, 0.4), "count": rng.poisson(np.exp(mean))})


def fit_formula(formula, data, family="gaussian", **options):
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*singular")
        return mixlang.formula(formula, data, family=family).fit_ml(**options)


def build_dense_design(fit):
    """Return X, the Z of each sd by its name, and the names of the sds of smooths."""
    model = fit.checked_model
    rows, likelihood = model.design.rows, model.likelihoods[0].distribution
    predictor = likelihood.location or next(iter(likelihood.args.values())).args[0]
    sd_names = {p.names[0]: p.distribution.scale.name for p in model.priors if model.get_shape(p.names[0])}
    population, penalized = [], {}
    for term in predictor.terms:
        column = rows.values[term.column.key] if hasattr(term.column, "key") else np.ones(rows.size)
        if isinstance(term.ref.index, str):
            column = np.eye(model.get_shape(term.ref.name)[0])[rows.codes[term.ref.index]]
        name = sd_names.get(term.ref.name)
        (penalized.setdefault(name, []) if name else population).append(column)
    smooth_names = [sd_names[vector] for vector in model.basis_coefficients]
    return np.column_stack(population), {k: np.column_stack(v) for k, v in penalized.items()}, smooth_names


def compute_restricted_likelihood(outcome, matrix, blocks, sds, sigma):
    covariance = sigma**2 * np.eye(len(outcome))
    covariance += sum(sd**2 * block @ block.T for sd, block in zip(sds, blocks, strict=True))
    weighted = np.linalg.solve(covariance, matrix)
    mean = matrix @ np.linalg.solve(matrix.T @ weighted, weighted.T @ outcome)
    correction = np.linalg.slogdet(matrix.T @ weighted / (2 * np.pi))[1] / 2
    return stats.multivariate_normal.logpdf(outcome, mean, covariance) - correction


@pytest.mark.parametrize(
    "terms", ["s(x)", "s(x) + s(z) + (1 | g)", "f + s(x, by=f)", "t2(x, z, k=4) + (1 | g)"]
)
def test_reml_fit_matches_penalised_least_squares(terms):
    data = simulate_data(1)
    fit = fit_formula(f"y ~ {terms}", data)
    matrix, blocks, smooth_names = build_dense_design(fit)
    estimates = fit.parameters()["Estimate"]
    sds = estimates[[*blocks, "sigma"]].to_numpy()

    def compute_loss(sds):
        return -compute_restricted_likelihood(data.y, matrix, blocks.values(), sds[:-1], sds[-1])

    assert fit.converged
    assert_allclose(fit.log_likelihood, -compute_loss(sds), atol=1e-5)
    assert optimize.minimize(compute_loss, sds, options={"maxiter": 3}).fun > compute_loss(sds) - 1e-4
    joint = np.hstack([matrix, *(estimates[name] * block for name, block in blocks.items())])
    penalty = linalg.block_diag(np.zeros([matrix.shape[1]] * 2), np.eye(joint.shape[1] - matrix.shape[1]))
    covariance = np.linalg.inv(joint.T @ joint / sds[-1] ** 2 + penalty)
    kept = np.hstack([matrix, *((k in smooth_names) * estimates[k] * each for k, each in blocks.items())])
    fitted = fit.fitted(data[:20], groups="none")
    assert_allclose(fitted["Estimate"], (kept @ covariance @ joint.T @ data.y / sds[-1] ** 2)[:20], atol=1e-5)
    assert_allclose(fitted["Est.Error"], np.diag(kept @ covariance @ kept.T)[:20] ** 0.5, rtol=1e-3)
    assert sorted(fit.summary().smooths.index) == sorted(smooth_names)


@pytest.mark.parametrize("seed", range(8))
def test_fit_finds_the_highest_of_several_maxima(seed):
    data = simulate_data(seed, 60, frequency=14)
    fit = fit_formula("y ~ s(x)", data)
    matrix, blocks, _ = build_dense_design(fit)
    grid = [(sd, sigma) for sd in np.geomspace(0.01, 100, 15) for sigma in np.linspace(0.7, 1.3, 7)]
    values = [compute_restricted_likelihood(data.y, matrix, blocks.values(), [a], b) for a, b in grid]
    assert fit.log_likelihood > max(values) - 1e-6


def test_poisson_fit_matches_a_dense_laplace_approximation():
    data = simulate_data(2)
    fit = fit_formula("count ~ s(x) + s(z) + (1 | g)", data, "poisson")
    matrix, blocks, _ = build_dense_design(fit)
    estimates = fit.parameters()["Estimate"]
    scaled = np.hstack([estimates[name] * block for name, block in blocks.items()])
    offset, modes = matrix @ fit.fixef()["Estimate"].to_numpy(), np.zeros(scaled.shape[1])
    for _ in range(50):
        rates = np.exp(offset + scaled @ modes)
        precision = scaled.T * rates @ scaled + np.eye(len(modes))
        modes += np.linalg.solve(precision, scaled.T @ (data["count"] - rates) - modes)
    penalty = (modes @ modes + np.linalg.slogdet(precision)[1]) / 2
    assert_allclose(fit.log_likelihood, stats.poisson.logpmf(data["count"], rates).sum() - penalty)
    assert_allclose(fit.fitted()["Estimate"], rates, rtol=1e-5)


def test_saved_fit_has_the_same_marginal_means(tmp_path):
    fit = fit_formula("y ~ f + s(x) + (1 | g)", simulate_data(3))
    fit.save(tmp_path / "fit.nc")
    expected = fit.marginal_means("x", at={"x": [0.2, 0.8]})
    assert expected.notna().all(axis=None)
    assert_allclose(mixlang.load(tmp_path / "fit.nc").marginal_means("x", at={"x": [0.2, 0.8]}), expected)
    assert list(fit.anova().index) == ["f"]


@pytest.mark.parametrize(
    "options", [{"method": "profile"}, {"method": "bootstrap", "replicates": 20, "seed": 1}]
)
def test_interval_of_a_smooth_sd_contains_its_estimate(options):
    fit = fit_formula("y ~ s(x)", simulate_data(4, 400))
    ((estimate, lower, upper),) = fit.confint("sds_sx_1", **options).to_numpy()
    assert 0 <= lower < 0.8 * estimate < estimate < upper < 5 * estimate


def test_quadrature_rejects_a_smooth():
    with pytest.raises(MixlangError, match="must be 1 for a model with a smooth"):
        fit_formula("count ~ s(x) + (1 | g)", simulate_data(5), "poisson", quadrature_points=5)
