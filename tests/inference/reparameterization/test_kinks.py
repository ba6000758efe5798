"""Likelihoods with a kink in each row are whitened by their average curvature."""

import numpy as np
import pytest
from scipy import stats

import mixlang
from mixlang.inference.native.compiled_posterior import compile_posterior

GROUP_COUNT = 30
DISTRIBUTIONS = {
    "Laplace({}, 0.7)": stats.laplace(scale=0.7),
    "AsymLaplace({}, 0.4, 0.2)": stats.laplace_asymmetric(0.5),
}


def simulate_rows(noise, row_count):
    rng = np.random.default_rng(row_count)
    g = rng.integers(0, GROUP_COUNT, row_count)
    return {"y": 2 + rng.normal(size=GROUP_COUNT)[g] + noise.rvs(row_count, random_state=rng), "g": g}


@pytest.mark.parametrize("call", DISTRIBUTIONS)
@pytest.mark.parametrize("row_count", [300, 3000])
def test_whitened_coordinates_have_about_unit_scale(call, row_count):
    source = f"y[i] ~ {call.format('a + u[g[i]]')}\nu[.] ~ N(0, tau)\na, tau ~ N(0, 5)"
    model = mixlang.Model(source).build_checked_model(simulate_rows(DISTRIBUTIONS[call], row_count))
    target = compile_posterior(model, optimize=True)
    steps = np.eye(target.density.size)
    values = np.array(
        [[target.density(target.center + sign * step)[0] for step in steps] for sign in (-1, 1)]
    )
    curvatures = 2 * target.density(target.center)[0] - values.sum(axis=0)
    assert 0.5 < np.median(curvatures) < 2
    assert curvatures.max() < 100


@pytest.mark.parametrize("call", DISTRIBUTIONS)
def test_location_matches_quadrature(call):
    y = simulate_rows(DISTRIBUTIONS[call], 1500)["y"]
    fit = mixlang.Model(f"y[i] ~ {call.format('a')}\na ~ N(0, 5)").fit({"y": y}, seed=1, progress=False)
    draws = fit.draws()["a"]
    grid = np.linspace(draws.mean() - 0.5, draws.mean() + 0.5, 1001)
    log_weights = DISTRIBUTIONS[call].logpdf(y - grid[:, None]).sum(axis=1) + stats.norm.logpdf(grid, 0, 5)
    expected = np.average(grid, weights=np.exp(log_weights - log_weights.max()))
    assert abs(draws.mean() - expected) < 5 * draws.std() / fit.diagnostics().parameters.Bulk_ESS.min() ** 0.5
