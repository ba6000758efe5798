"""Compares the log densities of two models at random points."""

import numpy as np
import pytensor.tensor as pt
import pytest
from pytensor.compile.mode import Mode

import mixlang
from mixlang.backends.pytensor.log_density import build_log_likelihood, build_log_prior


def generate_point(model, rng):
    """Return positive values for the parameters of `model`, and a Cholesky factor for each correlation."""
    point = {}
    for name in sorted(model.parameters):
        value = rng.uniform(0.2, 1.2, model.get_shape(name))
        if model.parameters[name].kind == "correlation":
            value = np.tril(value) / np.linalg.norm(np.tril(value), axis=1, keepdims=True)
        point[name] = value
    return point


def compute_log_density(model, point):
    values = {name: pt.as_tensor(value) for name, value in point.items()}
    total = build_log_prior(model.priors, model, values)
    for likelihood in model.likelihoods:
        total += build_log_likelihood(likelihood, model.design.rows, values).sum()
    return float(total.eval(mode=Mode(linker="py", optimizer=None)))


def assert_same_density(source, twin_source, data, point_count=2):
    model, twin = (mixlang.Model(text).build_checked_model(data) for text in (source, twin_source))
    assert {name: model.get_shape(name) for name in model.parameters} == {
        name: twin.get_shape(name) for name in twin.parameters
    }
    rng = np.random.default_rng(1)
    for _ in range(point_count):
        point = generate_point(twin, rng)
        expected = compute_log_density(twin, point)
        assert np.isfinite(expected)
        assert compute_log_density(model, point) == pytest.approx(expected, rel=1e-11)
