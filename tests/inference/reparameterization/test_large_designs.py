"""The paths of large designs: grouped rows, sparse columns and the low-rank root of the coefficients."""

import numpy as np
import pandas as pd
import pytest

import mixlang
from mixlang.inference.native.compiled_posterior import compile_posterior
from mixlang.inference.native.compression import compress_rows
from mixlang.inference.reparameterization import whitening
from mixlang.inference.reparameterization.low_rank_root import MAX_LOG_VARIANCE_ERROR, find_low_rank_root
from tests.inference.reparameterization.test_jacobians import (
    compile_original_density,
    compute_finite_differences,
    get_free_values,
)


@pytest.mark.parametrize("coding", ["sum", "treatment"])
def test_low_rank_root_whitens_a_factor(coding):
    size, rng = 200, np.random.default_rng(0)
    contrasts = np.vstack([np.eye(size - 1), np.full(size - 1, -1.0 if coding == "sum" else 0.0)])
    design = np.column_stack([np.ones(size), contrasts])
    precision = design.T @ (rng.uniform(5, 50, (size, 1)) * design)
    root = find_low_rank_root(np.linalg.cholesky(np.linalg.inv(precision)))
    matrix = root.scales[:, None] * (np.eye(size) + root.vectors * (root.factors - 1) @ root.vectors.T)
    assert len(root.factors) < 10
    assert np.abs(np.log(np.linalg.eigvalsh(matrix.T @ precision @ matrix))).max() <= MAX_LOG_VARIANCE_ERROR
    assert root.log_determinant == pytest.approx(np.linalg.slogdet(matrix).logabsdet)


def test_a_dense_covariance_has_no_low_rank_root():
    assert find_low_rank_root(np.random.default_rng(0).normal(size=(200, 200))) is None


@pytest.mark.parametrize("family", ["student", "bernoulli"])
def test_density_of_a_large_design_is_the_written_one_with_the_jacobian(family, monkeypatch):
    rng, roots = np.random.default_rng(0), []
    data = pd.DataFrame(
        {"f": np.arange(4800) % 160, "g": rng.integers(0, 7, 4800), "x": rng.normal(size=4800)}
    )
    latent = data.x + rng.normal(0, 0.3, 160)[data.f] + rng.normal(size=7)[data.g] + rng.logistic(size=4800)
    data = data.assign(f=data.f.map("f{:03}".format), y=latent if family == "student" else 1 * (latent > 0))
    model = mixlang.formula("y ~ x + f + (1|g)", data, family=family).build_checked_model(data)
    (rows,) = compress_rows(model.likelihoods[0], model.design.rows)
    assert rows.counts.min() == 0  # padding
    monkeypatch.setattr(
        whitening, "find_low_rank_root", lambda x: roots.append(find_low_rank_root(x)) or roots[-1]
    )
    posterior = compile_posterior(model, True)
    assert roots[0] is not None
    point = rng.normal(size=posterior.density.size)
    jacobian = compute_finite_differences(lambda x: get_free_values(model, posterior.transform(x)), point)
    expected = compile_original_density(model)(posterior.transform(point)) + np.linalg.slogdet(jacobian)[1]
    value, gradient = posterior.density(point)
    assert value == pytest.approx(expected, abs=1e-4)
    expected_gradient = compute_finite_differences(lambda x: posterior.density(x)[0], point)
    np.testing.assert_allclose(gradient, expected_gradient, atol=1e-4)
