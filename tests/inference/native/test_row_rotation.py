"""Rotated rows of normal likelihoods keep their total log-likelihood. The data is simulated."""

import numpy as np
import pandas as pd
import pytest

import mixlang
from mixlang.inference.native.compiled_posterior import build_total_log_likelihood
from mixlang.inference.native.compression import compress_rows
from mixlang.inference.reparameterization.partition import build_unwhitened_partition
from mixlang.inference.reparameterization.unconstrained_space import UnconstrainedSpace

ROW_COUNT = 400


def simulate_rows(seed):
    """Simulate shuffled rows in groups `g` of very unequal size, one of which has a single row."""
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(rng.normal(size=(ROW_COUNT, 4)), columns=["y", "v", "x", "z"])
    data["g"] = np.r_[8, rng.choice(8, ROW_COUNT - 1, p=rng.dirichlet(np.ones(8)))]
    data["h"], data["f"] = rng.integers(0, 2, ROW_COUNT), rng.choice(["a", "b", "c"], ROW_COUNT)
    data["t"], data["w"] = rng.permutation(ROW_COUNT), rng.uniform(-0.1, 2, ROW_COUNT).clip(0)
    return data.assign(o=rng.integers(0, 4, ROW_COUNT), k=(data.x > 0) * 1)


def count_rows_and_check_total(model, seed):
    space = UnconstrainedSpace(model, build_unwhitened_partition(model))
    totals = [build_total_log_likelihood(space, optimize) for optimize in (True, False)]
    actual, expected = space.evaluate_at(np.random.default_rng(seed).normal(0, 0.4, space.size), totals)
    assert np.isfinite(expected)
    assert actual == pytest.approx(expected, rel=1e-10)
    return sum(piece.axis_data.size for piece in compress_rows(model.likelihoods[0], model.design.rows))


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(
    ("formulas", "max_row_count"),
    [
        ("y ~ x + offset(z) + (1|g)", 16),
        ("y ~ x * z + (x|g) + (1|h)", 80),
        (["y ~ x + (1|g)", "sigma ~ f"], 60),
        (["y ~ x + z", "sigma ~ (1|h)"], 30),
        ("y | weights(w) ~ x + (1|g)", 16),
        ("y | subset(k) ~ z + (1|g)", 16),
        ("y ~ mo(o) * x + s(z, k=5) + (1|g)", 40),
        ("mvbind(y, v) ~ x + (z|g)", 40),
        ("y ~ x + ar(t)", 10),
        ("y ~ x + (z|g) + ar(t, g, p=3)", 100),
        ("y ~ x + (1|h) + ar(t, g)", 30),
        ("y ~ x + (1|g) + ar(t, g, cov=TRUE)", 40),
        (["y ~ x + ar(t, g)", "sigma ~ f"], 30),
        (["y ~ x + ar(t, g, cov=TRUE)", "sigma ~ f"], None),
        ("y ~ x + arma(t, g)", None),
        (["y ~ x", "sigma ~ z"], None),
    ],
)
def test_a_formula_keeps_its_total(formulas, max_row_count, seed):
    options = {"rescor": True} if "mvbind" in formulas else {}
    model = mixlang.formula(formulas, simulate_rows(seed), **options).build_checked_model()
    row_count = count_rows_and_check_total(model, seed)
    assert row_count <= max_row_count if max_row_count else row_count == ROW_COUNT


@pytest.mark.parametrize(
    ("mean", "is_rotated"),
    [
        ("a * (x[i] - b) / exp(c) - exp(u[g[i]]) * z[i]", True),
        ("-(a * b + u[g[i]] * c) * (x[i] + a * z[i])", True),
        ("exp(a + b * c + u[g[i]])", True),
        ("(a + x[i]) * (b + z[i]) + c + u[g[i]]", True),
        ("a + exp(b * x[i]) + c * u[g[i]]", False),
        ("a / (b + x[i]) + c * u[g[i]]", False),
    ],
)
def test_a_mean_is_rotated_if_it_is_linear_in_the_data(mean, is_rotated):
    source = f"y[i] ~ N({mean}, sigma)\nu[.] ~ N(1, 1)\na, b, c, sigma ~ N(0.5, 1)"
    row_count = count_rows_and_check_total(mixlang.Model(source).build_checked_model(simulate_rows(0)), 0)
    assert (row_count < ROW_COUNT) == is_rotated
