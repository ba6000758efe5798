"""The NumPy form of every family either has no traced form, or has one that gives the same results."""

import numpy as np
import pytest
from scipy import stats

from mixlang.codegen.graph.operations import UnsupportedOperationError
from mixlang.codegen.rowwise.kernel import RowKernel
from mixlang.codegen.rowwise.random import TracedGenerator
from mixlang.codegen.rowwise.tracing import TracedStack, create_input
from mixlang.distributions.registry import FAMILIES

WIDTH = 20_000
EXAMPLES = {
    name: family.example.args
    for name, family in FAMILIES.items()
    if hasattr(family, "example") and not any(x.constraint == "function" for x in family.spec.arguments)
}
UNTRACED_MEANS = {"Cox", "HalfCauchy", "HalfT"}  # Cox is traced only with constant knots
UNTRACED_DRAWS = {"Cox"}


def build_distribution(name, one):
    args = {
        k: tuple(x * one for x in v) if isinstance(v, tuple) else v * one for k, v in EXAMPLES[name].items()
    }
    return FAMILIES[name].build_numpy(**args)


def run_traced(name, compute):
    one, states = create_input(WIDTH), create_input(1)
    try:
        result = compute(
            build_distribution(name, one), TracedGenerator(np.random.default_rng(0), states, WIDTH)
        )
    except UnsupportedOperationError:
        return None
    parts = result.parts if isinstance(result, TracedStack) else [result]
    kernel = RowKernel([one, states], [one * part for part in parts])
    return np.vstack(kernel(1, [np.ones((1, WIDTH)), np.zeros((1, 1))]))


@pytest.mark.parametrize("name", EXAMPLES)
def test_traced_mean_equals_numpy(name):
    with np.errstate(all="ignore"):
        actual = run_traced(name, lambda distribution, _: distribution.mean())
        expected = build_distribution(name, np.ones((1, 1))).mean()

    if actual is None:
        assert name in UNTRACED_MEANS
        return
    np.testing.assert_allclose(actual[:, -1], expected.ravel(), rtol=1e-12)


@pytest.mark.parametrize("name", EXAMPLES)
def test_traced_draws_follow_numpy(name):
    with np.errstate(all="ignore"):
        actual = run_traced(name, lambda distribution, rng: distribution.draw(rng, (1, 1)))
        expected = build_distribution(name, np.ones((1, 1))).draw(np.random.default_rng(1), (1, WIDTH))

    if actual is None:
        assert name in UNTRACED_DRAWS
        return
    for entry, expected_entry in zip(actual, expected.reshape(WIDTH, -1).T, strict=True):
        assert stats.ks_2samp(entry, expected_entry, method="asymp").pvalue > 1e-4
