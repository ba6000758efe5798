"""Sparse and dense design products, and the softmax of many categories, against NumPy and SciPy."""

import numpy as np
import pytensor.tensor as pt
import pytest
from scipy import special

from mixlang.backends.pytensor.matrix_product import build_matrix_product
from mixlang.codegen import compile_density, compile_transform
from mixlang.common.log_space import log_softmax_denominator
from mixlang.common.tensors import make_constant, select_by_index


@pytest.mark.parametrize("seed", range(6))
def test_product_and_gradient_match_numpy(seed):
    rng = np.random.default_rng(seed)
    fractions = rng.choice([[0.0], [0.003], [0.0, 0.05, 1.0]][seed % 3], 30)
    matrix, weights = rng.normal(size=(203, 30)) * (rng.random((203, 30)) < fractions), rng.normal(size=203)
    coefficients, point = pt.tensor("coefficients", shape=(30,)), rng.normal(size=30)
    product = build_matrix_product(list(matrix.T), coefficients)
    value, gradient = compile_density([coefficients], (product * weights).sum(), tune=False)(point)
    assert value == pytest.approx(weights @ matrix @ point)
    np.testing.assert_allclose(gradient, weights @ matrix, atol=1e-12)


@pytest.mark.parametrize("scale", [1e-3, 1.0, 1e4])
def test_log_softmax_of_many_categories_matches_scipy(scale):
    rng = np.random.default_rng(0)
    x, y, point = rng.normal(size=50), rng.integers(0, 15, 50), rng.normal(0, scale, 15)
    slopes = pt.tensor("slopes", shape=(15,))
    logits = [slopes[k] * make_constant(x) for k in range(15)]
    logp = select_by_index(make_constant(y), logits) - log_softmax_denominator(logits)
    value, gradient = compile_density([slopes], logp.sum(), tune=False)(point)
    expected = special.log_softmax(np.outer(x, point), axis=1)
    assert value == pytest.approx(expected[np.arange(50), y].sum())
    np.testing.assert_allclose(gradient, x @ (np.eye(15)[y] - np.exp(expected)), atol=1e-9)


@pytest.mark.parametrize("first_value", [1.0, 1e30])  # the second hides the other columns in a row's sum
def test_repeated_sparse_rows(first_value):
    rng = np.random.default_rng(0)
    patterns = np.vstack([np.eye(40), np.full(40, -1.0), np.zeros(40)])
    patterns[:2, 0] = first_value
    matrix, values = patterns[rng.permutation(420) % 42], np.r_[0.0, rng.normal(size=39)]
    coefficients = pt.tensor(shape=(40,))
    kernel = compile_transform([coefficients], [build_matrix_product(list(matrix.T), coefficients)])
    np.testing.assert_allclose(kernel(values)[0], matrix @ values, atol=1e-12)
