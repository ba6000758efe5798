"""Rows that are rotated onto the components of correlated levels keep their total log-likelihood."""

import numpy as np
import pytest

import mixlang
from mixlang.inference.native.compiled_posterior import build_total_log_likelihood
from mixlang.inference.native.level_rotation import rotate_level_rows
from mixlang.inference.reparameterization.partition import partition_parameters
from mixlang.inference.reparameterization.unconstrained_space import UnconstrainedSpace
from tests.terms.catalog import DATA, LEVEL_COUNT, MATRICES

ROWS = {"balanced": DATA, "unbalanced": DATA[:31], "single": DATA[:LEVEL_COUNT]}


@pytest.mark.parametrize(
    ("terms", "rows", "is_rotated"),
    [
        ("z + offset(x) + (1 | gr(g, cov=A))", "unbalanced", True),
        ("z + x + (1 | gr(g, cov=A))", "single", True),
        ("0 + (1 | gr(g, cov=A))", "unbalanced", True),
        ("s(x, k=4) + car(W, gr=g, type='icar')", "unbalanced", True),
        ("z + (1 | gr(g, cov=A)) + (1 | copy)", "balanced", True),
        ("z + (1 | gr(g, cov=A)) + (1 | copy)", "unbalanced", False),
        ("z + (1 | gr(g, cov=A)) + (1 | h)", "balanced", False),
        ("z + (z | gr(g, cov=A))", "balanced", False),
    ],
)
def test_the_total_is_unchanged(terms, rows, is_rotated):
    data2 = {name: matrix for name, matrix in MATRICES.items() if name in terms}
    data = ROWS[rows].assign(copy=ROWS[rows]["g"])
    model = mixlang.formula(f"y ~ {terms}", data, data2=data2).build_checked_model()
    space = UnconstrainedSpace(model, partition_parameters(model))
    pieces = rotate_level_rows(model.likelihoods[0], model.design.rows, space.build_component_bases())
    assert (pieces is not None) == is_rotated
    totals = [build_total_log_likelihood(space, optimize) for optimize in (True, False)]
    actual, expected = space.evaluate_at(np.random.default_rng(0).normal(size=space.size), totals)
    assert actual == pytest.approx(expected, rel=1e-9)
