"""The whitening of factors with few levels, on simulated data."""

import numpy as np
import pandas as pd
import pytest

import mixlang
from mixlang.inference.native.compiled_posterior import compile_posterior
from tests.inference.reparameterization.test_jacobians import (
    compile_original_density,
    compute_finite_differences,
    get_free_values,
)


def test_few_levels_without_variance_are_whitened_for_a_large_sd_too():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"g": np.arange(300) % 3, "y": np.repeat(rng.poisson(2, 100), 3)})
    model = mixlang.formula("y ~ (1|g)", data, family="poisson").build_checked_model(data)
    target = compile_posterior(model, optimize=True)
    point = target.center + np.eye(5)[0] * 4  # an sd of 55 times its mode
    products = [target.density(point - step)[1] - target.density(point + step)[1] for step in np.eye(5) / 2e3]
    np.testing.assert_allclose(np.linalg.eigvalsh(1e3 * np.array(products)[1:, 1:]), 1, atol=0.5)


@pytest.mark.parametrize(("groups", "family"), [("(1|g) + (1|h)", "student"), ("(x|g)", "poisson")])
def test_jointly_whitened_density_is_the_written_one_with_the_jacobian(groups, family):
    rng = np.random.default_rng(1)
    data = pd.DataFrame({"g": np.arange(120) % 3, "h": rng.integers(0, 4, 120), "x": rng.normal(size=120)})
    data["y"] = rng.poisson(np.exp(1 + data.g / 2 + data.h / 4))
    model = mixlang.formula(f"y ~ x + {groups}", data, family=family).build_checked_model(data)
    target = compile_posterior(model, optimize=True)
    point = rng.normal(size=target.density.size)
    jacobian = compute_finite_differences(lambda x: get_free_values(model, target.transform(x)), point)
    expected = compile_original_density(model)(target.transform(point)) + np.linalg.slogdet(jacobian)[1]
    assert target.density(point)[0] == pytest.approx(expected, abs=1e-4)
