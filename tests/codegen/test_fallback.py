"""Graphs with an operation that the code generator lacks are evaluated by PyTensor."""

import threading

import numpy as np
import pytensor.tensor as pt
import pytest
from pytensor.raise_op import Assert
from scipy import special, stats

from mixlang.codegen import build_elementwise_function, compile_density, compile_transform, evaluate_tensors
from mixlang.codegen.fallback import FallbackWarning
from mixlang.codegen.llvm.entry_point import DENSITY_PROTOTYPE, Status
from mixlang.inference.native.chain_config import ChainConfig
from mixlang.inference.native.nutpie_adapter import run_chain

X = pt.tensor(shape=(3,))
POINT = np.array([0.5, 2.0, 1.5])


def compile_with_fallback(compile_function, *args):
    """Return `compile_function(*args)`, which must warn of the fallback."""
    with pytest.warns(FallbackWarning, match="No machine code"):
        return compile_function(*args)


def call_address(kernel, point):
    """Return the status of the C entry point of `kernel` at `point`."""
    out = np.empty(point.size + 1)
    pointers = (array.ctypes.data for array in (point, out[1:], out))
    return DENSITY_PROTOTYPE(kernel.address)(point.size, *pointers, None)


@pytest.mark.parametrize(
    ("logp", "expected_value", "expected_gradient"),
    [
        (pt.sinh(X).sum(), np.sinh(POINT).sum(), np.cosh(POINT)),
        (X.prod(), 1.5, 1.5 / POINT),
        (X[pt.argmax(X)] ** 2, 4, [0, 4, 0]),
        (X[X > 1].sum(), 3.5, [0, 1, 1]),
        (X[0] * (X[1].astype("int64") | 1), 1.5, [3, 0, 0]),
    ],
)
def test_value_and_gradient(logp, expected_value, expected_gradient):
    kernel = compile_with_fallback(compile_density, [X], logp)
    assert not kernel.is_native
    value, gradient = kernel(POINT)
    np.testing.assert_allclose([value, *gradient], [expected_value, *expected_gradient], atol=1e-14)


def test_nested_givens_and_parameter_checks():
    a, b = pt.dscalars("a", "b")
    kernel = compile_with_fallback(compile_density, [X], Assert()(pt.sinh(a), a > 0), {a: 2 * b, b: X[0]})
    assert kernel(POINT)[0] == pytest.approx(np.sinh(1))
    assert kernel(-POINT)[0] == -np.inf
    assert [call_address(kernel, x) for x in (POINT, -POINT)] == [Status.OK, Status.NOT_FINITE]
    assert call_address(kernel, np.ones(2)) == Status.SIZE_MISMATCH


def test_an_index_that_depends_on_the_point_is_checked(capsys):
    kernel = compile_with_fallback(compile_density, [X], X[X[1].astype("int64")])
    assert kernel(POINT)[0] == 1.5
    with pytest.raises(IndexError):
        kernel(100 * POINT)
    assert call_address(kernel, 100 * POINT) == Status.EXCEPTION
    assert "IndexError" in capsys.readouterr().err


def test_numpy_evaluation():
    x, y = pt.dscalars("x", "y")
    function = compile_with_fallback(build_elementwise_function, [x, y], Assert()(pt.i0(x) + y, y > 0))
    np.testing.assert_allclose(function(POINT, np.array([[1], [-1]])), [special.i0(POINT) + 1, [-np.inf] * 3])
    np.testing.assert_allclose(evaluate_tensors([pt.i0(X)], {X: POINT})[0], special.i0(POINT))


def test_the_sampler_calls_the_fallback():
    """Sample x with sinh(x) standard normal."""
    x = pt.dscalar()
    density = compile_with_fallback(compile_density, [x], pt.log(pt.cosh(x)) - pt.sinh(x) ** 2 / 2)
    mapper = compile_with_fallback(compile_transform, [x], [pt.sinh(x)])
    chain = ChainConfig(
        density, mapper, np.array([0.1]), seed=1, warmup=200, draws=1500, target_accept=0.9, max_depth=6
    )
    draws = run_chain(chain, lambda count: None, threading.Event()).draws
    assert stats.kstest(draws[::5, 0], "norm").pvalue > 0.001
