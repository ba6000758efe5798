"""Cyclic reduction agrees with dense linear algebra on shuffled series of unequal lengths."""

import numpy as np
import pytensor.tensor as pt
import pytest

from mixlang.codegen import evaluate_tensors
from mixlang.inference.reparameterization.series_precision import SeriesPrecision, SeriesRoot


@pytest.mark.parametrize("lengths", [[2], [1, 3, 1], [17], [8, 1, 5, 16, 2]])
def test_the_root_inverts_the_precision(lengths):
    size, rng = sum(lengths), np.random.default_rng(0)
    order, (positions, previous) = rng.permutation(size), np.empty((2, size), int)
    positions[order] = np.concatenate([*map(np.arange, lengths)])
    previous[order] = np.where(positions[order] > 0, np.roll(order, 1), -1)
    diagonal, information = rng.uniform(2, 3, (2, size, 1))
    coupling = rng.uniform(-1, 1, (size, 1)) * (previous >= 0)[:, None]
    matrix = np.zeros((size, size))
    matrix[np.arange(size), previous] = coupling[:, 0]
    matrix += matrix.T + np.diagflat(diagonal)

    precision = SeriesPrecision(pt.as_tensor(diagonal), pt.as_tensor(coupling), previous, positions)
    root, identity = SeriesRoot(precision, pt.as_tensor(information)), pt.as_tensor(np.eye(size))
    outputs = [each(identity) for each in (precision.multiply, root.multiply, root.multiply_transposed)]
    product, factor, transposed, log_determinant = evaluate_tensors([*outputs, root.log_determinant], {})
    np.testing.assert_allclose(product, matrix, atol=1e-12)
    np.testing.assert_allclose(transposed, factor.T, atol=1e-12)
    np.testing.assert_allclose(
        factor.T @ factor, np.linalg.inv(matrix + np.diagflat(information)), atol=1e-12
    )
    assert log_determinant == pytest.approx(np.linalg.slogdet(factor).logabsdet)
