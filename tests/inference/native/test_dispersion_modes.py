"""Simulated regressions with few rows for each coefficient, against quadrature over the residual sd."""

import warnings

import numpy as np
import pytest
from scipy import stats

import mixlang
from mixlang.inference.native.compiled_posterior import plan_sampling

THRESHOLD = 0.5  # between the two modes of sigma


def simulate_regression(coefficient_count, row_count, size, noise_sd, seed=0):
    """Return the model, its data, and the exact probability that sigma is below `THRESHOLD`."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(row_count, coefficient_count))
    y = x @ (size * rng.choice([-1, 1], coefficient_count)) + noise_sd * rng.normal(size=row_count)
    names = [f"x{index}" for index in range(coefficient_count)]
    source = f"y[i] ~ N(0 + {' + '.join(names)}, sigma)\n{', '.join(names)} ~ N(0, 1)\nsigma ~ t(3, 0, 25)"
    eigenvalues, vectors = np.linalg.eigh(x @ x.T)
    sigma = np.exp(np.linspace(-14, 6, 4000))
    variances = np.where(eigenvalues > 1e-9, eigenvalues, 0) + sigma[:, None] ** 2
    log_density = -(np.log(variances) + (vectors.T @ y) ** 2 / variances).sum(axis=1) / 2
    log_density += stats.t.logpdf(sigma / 25, 3) + np.log(sigma)
    weights = np.exp(log_density - log_density.max())
    data = dict(zip(names, x.T, strict=True), y=y)
    return mixlang.Model(source), data, weights[sigma < THRESHOLD].sum() / weights.sum()


@pytest.mark.parametrize("design", [(30, 36, 2.2, 0.02), (20, 25, 2.5, 0.003), (10, 13, 2.8, 1e-4)])
def test_both_modes_of_sigma_are_weighed(design):
    model, data, probability = simulate_regression(*design)
    modes = plan_sampling(model.build_checked_model(data), optimize=True).modes.modes
    small_weight = sum(mode.weight for mode in modes if mode.quantiles[0][1] < THRESHOLD)
    assert small_weight == pytest.approx(probability, abs=0.03)


def test_a_fit_is_right_or_diagnosed_on_generated_designs():
    rng, clean_count = np.random.default_rng(1), 0
    for seed in range(6):
        count = int(rng.integers(6, 25))
        design = count, count + int(rng.integers(3, 8)), rng.uniform(1, 3), 10 ** rng.uniform(-3.5, -1.5)
        model, data, probability = simulate_regression(*design, seed)
        with warnings.catch_warnings(action="ignore"):
            fit = model.fit(data, seed=1, progress=False)
        if fit.diagnostics().ok:
            clean_count += 1
            assert (fit.draws().sigma < THRESHOLD).mean() == pytest.approx(probability, abs=0.03), design
    assert clean_count >= 2


def test_a_missed_mode_is_diagnosed_beside_group_effects():
    model, data, _ = simulate_regression(30, 36, 2.2, 0.006)
    source = model.source.replace("0 +", "0 + u[g[i]] +", 1) + "\nu[.] ~ N(0, tau)\ntau ~ Exp(1)"
    with pytest.warns(mixlang.MixlangWarning, match="2 modes"):
        mixlang.Model(source).fit(data | {"g": np.arange(36) % 4}, seed=1, progress=False)


def test_a_regression_on_fifty_levels_without_group_effects_matches_least_squares():
    rng = np.random.default_rng(0)
    data = {"y": rng.normal(size=250), "f": [f"k{index:02}" for index in range(50)] * 5}
    fit = mixlang.formula("y ~ 0 + f", data).fit(seed=1, progress=False)
    level_means = data["y"].reshape(5, 50).mean(axis=0)
    np.testing.assert_allclose(fit.fixef()["Estimate"], level_means, atol=0.05)
