"""The warp of levels finds known cubic terms, and its density has the Jacobian of its map."""

import numpy as np
import pytensor.tensor as pt
import pytest

from mixlang.codegen import compile_density, compile_transform
from mixlang.inference.native.level_warp import find_level_warps
from mixlang.inference.native.marginal_warp import warp_marginals

LEVEL_COUNT = 12
INDICES = 1 + np.arange(3 * LEVEL_COUNT).reshape(3, -1)
SIZE = 1 + INDICES.size


def compile_cubic_density(coefficients):
    point = pt.tensor("point", shape=(SIZE,))
    terms = [point[row] for row in INDICES]
    cubic = sum((terms[a] * terms[b] * terms[c] * values).sum() for (a, b, c), values in coefficients.items())
    return compile_density([point], cubic - (point**2).sum() / 2), compile_transform([point], [point])


def test_a_normal_density_has_no_warp():
    assert not find_level_warps(compile_cubic_density({})[0], np.zeros(SIZE), [INDICES])


def test_cubic_terms_are_recovered_and_the_warp_has_its_jacobian():
    rng = np.random.default_rng(0)
    triples = [(0, 0, 0), (0, 0, 1), (0, 1, 1), (0, 1, 2), (1, 2, 2), (2, 2, 2)]
    coefficients = {triple: rng.normal(0, 0.3, LEVEL_COUNT) for triple in triples}  # many exceed the limits
    (density, transform), center = compile_cubic_density(coefficients), rng.normal(0, 0.1, SIZE)
    warps = find_level_warps(density, center, [INDICES])
    for triple, values in warps[0].coefficients.items():
        np.testing.assert_allclose(values, coefficients.get(triple, 0.0), atol=1e-9)

    warped, warped_transform = warp_marginals(density, transform, center, [0], [], level_warps=warps)
    point, steps = rng.normal(0, 4, SIZE), 1e-5 * np.eye(SIZE)
    jacobian = (
        np.array([warped_transform(point + x)[0] - warped_transform(point - x)[0] for x in steps]) / 2e-5
    )
    value, gradient = warped(point)
    assert (jacobian.diagonal() > 0).all()
    expected = density(warped_transform(point)[0])[0] + np.linalg.slogdet(jacobian).logabsdet
    assert value == pytest.approx(expected, abs=1e-5)
    differences = [(warped(point + x)[0] - warped(point - x)[0]) / 2e-5 for x in steps]
    np.testing.assert_allclose(gradient, differences, atol=1e-4)
