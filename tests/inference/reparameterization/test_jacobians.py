"""Each change of coordinates against the determinant of its map, taken by differences."""

from functools import cache

import numpy as np
import pytensor.tensor as pt
import pytest

from mixlang.backends.pytensor.log_density import build_log_likelihood, build_log_prior
from mixlang.codegen import compile_density, compile_transform
from mixlang.inference.native.compiled_posterior import (
    build_total_log_likelihood,
    build_whitened_log_density,
    compile_posterior,
)
from mixlang.inference.native.mode_search import find_mode_candidates
from mixlang.inference.reparameterization.approximation import build_normal_approximation
from mixlang.inference.reparameterization.partition import build_unwhitened_partition, partition_parameters
from mixlang.inference.reparameterization.unconstrained_space import UnconstrainedSpace
from mixlang.inference.reparameterization.whitening import build_whitening
from tests.codegen.oracle import compile_reference
from tests.inference.reparameterization.models import MODELS, check_source


@cache
def get_compiled_posterior(name, optimize):
    model = check_source(MODELS[name])
    return model, compile_posterior(model, optimize)


def get_free_values(model, values):
    """The parameters without the elements that the others determine."""
    pieces = []
    for parameter, value in zip(model.parameters.values(), values, strict=True):
        if parameter.kind == "correlation":
            value = value[np.tril_indices(len(value), -1)]
        pieces.append(value[:-1] if parameter.kind == "simplex" else np.ravel(value))
    return np.concatenate(pieces)


def compile_original_density(model):
    """The model's log density on all its rows, in the user's parameters."""
    inputs = {name: pt.tensor(shape=model.get_shape(name)) for name in model.parameters}
    values = {
        name: pt.linalg.cholesky(value) if model.parameters[name].kind == "correlation" else value
        for name, value in inputs.items()
    }
    logp = build_log_prior(model.priors, model, values)
    logp += sum(
        build_log_likelihood(likelihood, model.design.rows, values).sum() for likelihood in model.likelihoods
    )
    kernel = compile_density(list(inputs.values()), logp)
    return lambda values: kernel(np.concatenate([np.ravel(value) for value in values]))[0]


def compute_finite_differences(function, point, step=1e-5):
    steps = step * np.eye(len(point))
    return np.array(
        [function(point + step_vector) - function(point - step_vector) for step_vector in steps]
    ) / (2 * step)


@pytest.mark.parametrize("optimize", [True, False])
@pytest.mark.parametrize("name", MODELS)
def test_sampled_density_is_the_original_times_the_jacobian(name, optimize):
    model, target = get_compiled_posterior(name, optimize)
    original_density, rng = compile_original_density(model), np.random.default_rng(3)
    for _ in range(3):
        z = rng.normal(size=target.density.size)
        jacobian = compute_finite_differences(
            lambda point: get_free_values(model, target.transform(point)), z
        )
        expected = original_density(target.transform(z)) + np.linalg.slogdet(jacobian).logabsdet
        assert target.density(z)[0] == pytest.approx(expected, rel=1e-10, abs=1e-5)


@pytest.mark.parametrize("name", MODELS)
def test_the_compiled_density_and_gradient_are_pytensors(name):
    from pytensor.graph.replace import graph_replace

    model = check_source(MODELS[name])
    space = UnconstrainedSpace(model, partition_parameters(model))
    likelihood = build_total_log_likelihood(space, optimize=True)
    whitening = build_whitening(
        space, build_normal_approximation(find_mode_candidates(space, likelihood).mode_finders[0])
    )
    logp = build_whitened_log_density(space, likelihood, whitening)
    kernel = compile_density([whitening.point], logp, whitening.givens)
    for _ in range(2):  # the replacements themselves use the outer coordinates
        logp = graph_replace(logp, whitening.givens, strict=False)
    z = np.random.default_rng(4).normal(size=space.size)
    (value, gradient), (expected_value, expected_gradient) = (
        kernel(z),
        compile_reference([whitening.point], logp)(z),
    )
    assert value == pytest.approx(expected_value, rel=1e-11)
    np.testing.assert_allclose(gradient, expected_gradient, rtol=1e-7, atol=1e-7)


@pytest.mark.parametrize("name", ["crossed", "nested thrice, centred", "correlated and nested"])
def test_the_density_is_finite_far_out_in_the_variances(name):
    """A Cholesky factor that failed there would cut those values from the posterior without a sign."""
    model, target = get_compiled_posterior(name, True)
    hyper = UnconstrainedSpace(model, partition_parameters(model)).unwhitened_slice
    rng = np.random.default_rng(5)
    for _ in range(200):
        z = rng.normal(size=target.density.size)
        z[hyper] = rng.uniform(-4, 4, hyper.stop)
        value, gradient = target.density(z)
        assert np.isfinite(value) and np.isfinite(gradient).all()


def compute_extreme_eigenvalues(kernel, point, part):
    hessian = compute_finite_differences(lambda z: kernel(z)[1], point)[part, part]
    values = np.linalg.eigvalsh(-hessian)
    return values[0], values[-1]


@pytest.mark.parametrize("name", ["raw years", "nested thrice, centred", "pooled scalars"])
@pytest.mark.parametrize("log_scale", [-3.0, -1.0, 0.0])
def test_a_normal_posterior_comes_out_nearly_standard_whatever_the_variances(name, log_scale):
    model, target = get_compiled_posterior(name, True)
    space = UnconstrainedSpace(model, partition_parameters(model))
    z = np.zeros(space.size)
    z[space.unwhitened_slice], z[space.dispersion_slice] = log_scale, 1.0
    minimum, maximum = compute_extreme_eigenvalues(
        target.density, z, slice(space.coefficient_slice.start, None)
    )
    assert 0.2 < minimum <= maximum < 2


def test_unwhitened_partition_is_centred():
    model = check_source(MODELS["nested thrice, centred"])
    space = UnconstrainedSpace(model, build_unwhitened_partition(model))
    point = np.random.default_rng(6).normal(size=space.size)
    (rooms,) = compile_transform(space.inputs, [space["r"]])(point)
    np.testing.assert_array_equal(rooms, point[space.slices["r"]])
