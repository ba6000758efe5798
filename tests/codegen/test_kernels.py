"""Compiled values and gradients against PyTensor's own, computed in pure Python."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from scipy import special

from mixlang.codegen import build_elementwise_function, compile_density, compile_transform
from tests.codegen.oracle import compile_reference

RNG = np.random.default_rng(1)


def assert_matches_pytensor(shapes, build_logp, low=0.2, high=1.8):
    """Compare `build_logp` on inputs of `shapes` at a point drawn between `low` and `high`."""
    inputs = [pt.tensor(shape=shape) for shape in shapes]
    logp = build_logp(*inputs)
    kernel = compile_density(inputs, logp)
    assert kernel.is_native
    point = np.random.default_rng(2).uniform(low, high, kernel.size)
    value, gradient = kernel(point)
    expected_value, expected_gradient = compile_reference(inputs, logp)(point)
    assert value == pytest.approx(expected_value, rel=1e-12, abs=1e-12)
    np.testing.assert_allclose(gradient, expected_gradient, rtol=1e-9, atol=1e-11)


UNARY_FUNCTIONS = [
    *(pt.exp, pt.log, pt.log1p, pt.expm1, pt.log2, pt.log10, pt.sqrt, pt.abs, pt.sin, pt.cos, pt.tanh),
    *(pt.arctan, pt.sigmoid, pt.softplus, pt.gammaln, pt.gamma, pt.erf, pt.erfc, pt.erfcx, pt.reciprocal),
    lambda x: pt.log1mexp(-x),
    lambda x: pt.erfinv(x / 2) + pt.erfcinv(x) + pt.arctanh(x / 2),
    lambda x: x**x + x**-2 + x**3,
    lambda x: pt.maximum(x, 1) + pt.minimum(x, 0.7) ** 2 + pt.clip(x, 0.5, 1.5) ** 3,
    lambda x: pt.owens_t(x, x / 2),
    lambda x: pt.betainc(2.0, 3.0, x / 2) + pt.gammainc(2.5, x) + 3 * pt.gammaincc(1.5, x),
]


@pytest.mark.parametrize("shape", [(), (13,)])
def test_scalar_functions(shape):
    assert_matches_pytensor(
        [shape] * len(UNARY_FUNCTIONS),
        lambda *xs: sum(f(x).sum() for f, x in zip(UNARY_FUNCTIONS, xs, strict=True)),
    )


@pytest.mark.parametrize("row_count", [1, 2, 3, 4, 5, 8, 9, 12, 17, 100])
def test_gathers_products_and_sums_at_every_length(row_count):
    codes, design = RNG.integers(0, 5, row_count), RNG.normal(size=(row_count, 3))

    def build_logp(u, b, s):
        mean = u[codes, 0] + u[:, 1][codes] * design[:, 0] + pt.dot(design, b)
        return pm.logp(pm.StudentT.dist(4, mu=mean, sigma=s), design[:, 1]).sum() + (u.sum(0) ** 2).sum()

    assert_matches_pytensor([(5, 2), (3,), ()], build_logp)


def test_long_sums_of_logarithms():
    sizes = 10.0 ** RNG.uniform(-100, 100, 1003)
    assert_matches_pytensor(
        [(), ()], lambda a, b: (b * pt.log(a * sizes) - pt.log1p(b * sizes) + a * np.log(sizes)).sum()
    )
    x = pt.tensor(shape=(300,))
    kernel = compile_density([x], pt.log(x).sum())
    for invalid in (0.0, -1.0, np.inf, np.nan):
        assert not np.isfinite(kernel(np.r_[np.ones(290), invalid, invalid, np.ones(8)])[0])


def test_rearranging_ops():
    def build_logp(a, b, c):
        joined = pt.concatenate([a.T.reshape((-1,)), pt.stack([c, c**2, 1.0]), b[::-1]])
        updated = pt.set_subtensor(pt.exp(a)[1:, [0, 2]], b[:2]) + pt.inc_subtensor(a[0], c)
        weights = np.arange(19.0)
        return (pt.cumsum(joined) ** 2 * weights).sum() + (updated**2).sum() + pt.diagonal(a[:3]).sum()

    assert_matches_pytensor([(4, 3), (4,), ()], build_logp)


@pytest.mark.parametrize("shape", [(1, 1), (2, 2), (5, 5), (2, 3, 3), (11, 4, 4), (6, 1, 1), (1, 3, 3)])
def test_cholesky_and_triangular_solves(shape):
    weights = RNG.normal(size=shape)

    def build_logp(a, b):
        lower = pt.linalg.cholesky(a @ a.mT + np.eye(shape[-1]))
        solution = pt.linalg.solve_triangular(lower, b, lower=True)
        upper = pt.linalg.solve_triangular((2 * lower).mT, b[..., 0], lower=False, b_ndim=1)
        return (solution * weights).sum() + (lower * weights).sum() + (upper**2).sum()

    assert_matches_pytensor([shape, shape], build_logp)


@pytest.mark.parametrize(
    ("function", "exact_function", "points"),
    [
        (pt.exp, np.exp, np.r_[RNG.uniform(-700, 709, 500), 0, -800, 800, np.inf, -np.inf, np.nan]),
        (pt.log, np.log, np.r_[10 ** RNG.uniform(-300, 300, 500), 1 + 1e-12, 1, 0, -1, np.inf, np.nan]),
        (pt.log1p, np.log1p, np.r_[10 ** RNG.uniform(-30, 30, 500), -RNG.random(100), 0, -1, -2, np.inf]),
        (pt.expm1, np.expm1, np.r_[RNG.normal(size=500), 1e-20, -50, np.inf, -np.inf]),
        (pt.softplus, lambda x: np.logaddexp(0, x), np.r_[RNG.normal(0, 100, 500), np.inf, -np.inf]),
        (pt.sigmoid, special.expit, np.r_[RNG.normal(0, 100, 500), np.inf, -np.inf]),
        (pt.psi, special.psi, 10 ** np.r_[RNG.uniform(-9, 0, 200), RNG.uniform(0.4, 200, 200)]),
        (pt.gammaln, special.gammaln, 10 ** np.r_[RNG.uniform(-9, -0.3, 200), RNG.uniform(0.5, 200, 200)]),
    ],
)
def test_vectorized_functions_are_accurate_over_their_range(function, exact_function, points):
    x = pt.tensor(shape=points.shape)
    (actual,) = compile_transform([x], [function(x)])(points)
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(actual, exact_function(points), rtol=3e-14)


def test_shape_derivatives_of_incomplete_functions():
    x = pt.tensor(shape=(3,))
    kernel = compile_density([x], pt.log(pt.betainc(x[0], x[1], 0.3)) + pt.log(pt.gammaincc(x[2], 40.0)))
    point = np.array([2.0, 3.5, 1.5])
    steps = 1e-4 * np.eye(3)
    expected = [(kernel(point + step)[0] - kernel(point - step)[0]) / 2e-4 for step in steps]
    np.testing.assert_allclose(kernel(point)[1], expected, rtol=1e-6)


def test_an_untaken_branch_has_no_derivative():
    x = pt.tensor(shape=(5,))
    value, gradient = compile_density([x], pt.switch(x > 0, pt.sqrt(x), x).sum())(
        np.array([4.0, -1, 0, 1, -2])
    )
    assert value == 0
    np.testing.assert_array_equal(gradient, [0.25, 1, 1, 0.5, 1])


def test_invalid_parameters_have_no_density():
    rate = pt.tensor(shape=(3,))
    kernel = compile_density([rate], pm.logp(pm.Poisson.dist(rate), np.zeros(3, int)).sum())
    assert kernel(np.array([1.0, 2, 3]))[0] == pytest.approx(-6)
    assert kernel(np.array([1.0, -3, 3]))[0] == -np.inf


def test_threads_share_a_kernel():
    x = pt.tensor(shape=(20_000,))
    kernel = compile_density([x], (pt.exp(x)[::-1] * x).sum())
    points = RNG.normal(size=(40, 20_000))
    with ThreadPoolExecutor(4) as pool:
        values = [value for value, _ in pool.map(kernel, points)]
    np.testing.assert_allclose(values, (np.exp(points)[:, ::-1] * points).sum(1), rtol=1e-9)


def test_mapper_returns_arrays_in_their_shapes():
    a, c = pt.tensor(shape=(2, 3)), pt.dscalar()
    actual = compile_transform([a, c], [a.T * c, c, pt.constant([1.0, 2.0])])(np.arange(7.0))
    for array, expected in zip(actual, [np.arange(6.0).reshape(2, 3).T * 6, 6, [1, 2]], strict=True):
        np.testing.assert_array_equal(array, expected)


def test_elementwise_broadcasts_and_checks_each_element():
    y, mu, sd = pt.dscalars("y", "mu", "sd")
    logp = pm.logp(pm.Normal.dist(mu, sd), y)
    actual = build_elementwise_function([y, mu, sd], logp)(
        np.array([[0.0, 1.0]]), 0.5, np.array([[2.0], [-1.0]])
    )
    expected = pytensor.function([y, mu, sd], logp, mode="FAST_COMPILE")(0.0, 0.5, 2.0)
    np.testing.assert_allclose(actual, [[expected, expected], [-np.inf, -np.inf]])


def map_point(build_output, point):
    """Return the compiled value of `build_output` at the array `point`."""
    x = pt.tensor(shape=point.shape)
    mapper = compile_transform([x], [build_output(x)])
    assert mapper.is_native
    return mapper(point.ravel())[0]


@pytest.mark.parametrize("length", [2, 4, 41])
@pytest.mark.parametrize("name", ["gammaln", "gamma", "psi"])
def test_gamma_functions_of_negative_arguments(name, length):
    point = np.linspace(-9.3, 4.4, length)
    np.testing.assert_allclose(map_point(getattr(pt, name), point), getattr(special, name)(point), rtol=1e-11)


@pytest.mark.parametrize("name", ["maximum", "minimum"])
def test_extrema_propagate_nan(name):
    def apply_function(module, x):
        function = getattr(module, name)
        return module.stack([function(x, x[::-1]), function(0.5, x), function(x, 0.5)])

    point = np.array([np.nan, 1.0, -1.0, 0.0])
    np.testing.assert_array_equal(
        map_point(lambda x: apply_function(pt, x), point), apply_function(np, point)
    )


def test_the_last_of_repeated_assignments_takes_effect():
    actual = map_point(lambda x: pt.set_subtensor(x[[0, 2, 0]], 10 * x), np.array([1.0, 2, 3]))
    np.testing.assert_array_equal(actual, [30, 2, 20])


def test_a_long_cumulative_sum_is_unaffected_by_later_elements():
    point = np.r_[RNG.random(5000), np.inf]
    np.testing.assert_allclose(map_point(pt.cumsum, point), np.cumsum(point), rtol=1e-13)


@pytest.mark.parametrize("nu", [3.0, 1e6, 1e9, 1e10, 1e13, 1e18])
def test_a_scaled_sum_of_log1p_keeps_its_relative_precision(nu):
    squares, x = RNG.chisquare(1, 1000), pt.dscalar()
    value, _ = compile_density([x], (x * pt.log1p(squares / x)).sum())(np.array([nu]))
    assert value == pytest.approx(nu * np.log1p(squares / nu).sum(), rel=1e-7)
