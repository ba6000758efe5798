"""Row kernels agree with NumPy and SciPy, and reject arrays that they could overrun."""

import numpy as np
import pytest
from scipy import special, stats

from mixlang.codegen.graph.operations import UnsupportedOperationError
from mixlang.codegen.rowwise.kernel import IndexedRows, RowKernel, run_compiled
from mixlang.codegen.rowwise.primitives import iterate_while, select_largest, shift_columns, sum_logs
from mixlang.codegen.rowwise.random import TracedGenerator, encode_counters
from mixlang.codegen.rowwise.tracing import create_input


def compute_stages(x, scale):
    centered = x * scale - x.mean(axis=1, keepdims=True)
    maximum = centered.max(axis=1, keepdims=True)
    weights = np.exp(centered - maximum) + np.arange(x.shape[1])
    window = np.where(x[:, 1:] > x[:, :-1], weights[:, 1:], -1.0)
    return [x, weights, window, maximum, window.min(axis=1, keepdims=True), window.sum(axis=1, keepdims=True)]


@pytest.mark.parametrize("width", [9, 16, 17, 103])
def test_stages_equal_numpy(width):
    rng = np.random.default_rng(width)
    x, scale = rng.normal(size=(5, width)), rng.normal(size=(5, 1))

    for actual, expected in zip(
        run_compiled(compute_stages, x, scale), compute_stages(x, scale), strict=True
    ):
        np.testing.assert_allclose(actual, expected, rtol=1e-12)


def compute_branches(x, first, second):
    shared, weights = np.exp(x), np.arange(x.shape[1])
    inner = np.where(second > 0, special.gammainc(2, shared) * weights, np.log(shared + 1))
    outer = np.where(first > 0, inner + shared, np.where(x > 0, np.sin(x), weights))
    return [outer * x, np.where(second > 0, np.cos(outer), 0.0).sum(axis=1, keepdims=True)]


def test_branches_that_whole_rows_take_equal_numpy():
    arguments = [np.random.default_rng(width).normal(size=(40, width)) for width in (19, 2)]
    arguments = [arguments[0], *np.ascontiguousarray(arguments[1].T)[..., None]]

    for actual, expected in zip(
        run_compiled(compute_branches, *arguments), compute_branches(*arguments), strict=True
    ):
        np.testing.assert_allclose(actual, expected, rtol=1e-12, atol=1e-14)


def test_loop_reads_outer_arrays_and_kernels_keep_their_own_constants():
    def compile_loop(steps):
        def add_step(_, total):
            return [total + steps < np.exp(limit), total + steps]

        limit = create_input(16)
        return RowKernel([limit], [iterate_while(add_step, limit > -np.inf, 0.0)])

    all_steps, limits = [np.arange(1.0, 17), np.arange(16.0, 0, -1)], np.linspace(0.1, 5, 32).reshape(2, 16)

    for kernel, steps in zip([*map(compile_loop, all_steps)], all_steps, strict=True):
        np.testing.assert_array_equal(kernel(2, [limits])[0], np.ceil(np.exp(limits) / steps) * steps)


@pytest.mark.parametrize("name", ["ndtr", "log_ndtr", "erfcx", "expit", "log_expit"])
def test_special_functions_equal_scipy(name):
    function = getattr(special, name)
    x = np.r_[np.linspace(-25, 25, 2001), -1e100, 1e100, -np.inf, np.inf, np.nan][None]

    np.testing.assert_allclose(run_compiled(lambda x: [function(x)], x)[0], function(x), rtol=5e-13)


def test_shift_appends_zeros_and_sum_logs_equals_numpy():
    x = np.random.default_rng(0).uniform(0.5, 2, (3, 29))

    shifted, total = run_compiled(lambda x: [shift_columns(x, 11), sum_logs(x)], x)

    np.testing.assert_array_equal(shifted, np.pad(x[:, 11:], ((0, 0), (0, 11))))
    np.testing.assert_allclose(total[:, 0], np.log(x).sum(axis=1))


@pytest.mark.parametrize("width", [63, 65, 128, 1003])
def test_selection_is_exact_or_flagged(width):
    rng = np.random.default_rng(width)
    size = (20, width)
    x = np.vstack(
        [rng.normal(size=size), rng.poisson(1, size), np.ones(size), np.exp(40 * rng.normal(size=size))]
    )

    candidates = np.sort(run_compiled(lambda x: select_largest(x, 10, 10, 25), x)[0])

    is_complete = ~np.isnan(candidates[:, -1])
    assert is_complete[:60].mean() > 0.95
    np.testing.assert_array_equal(candidates[is_complete, -10:], np.sort(x)[is_complete, -10:])


def draw_variates(method, arguments, row_count=100, width=1001):
    states, *inputs = (create_input(1) for _ in range(len(arguments) + 1))
    generator = TracedGenerator(np.random.default_rng(0), states, width)
    kernel = RowKernel([states, *inputs], [getattr(generator, method)(*inputs)])
    columns = [np.full((row_count, 1), value, float) for value in arguments]
    return kernel(row_count, [encode_counters(np.arange(row_count)[:, None] * width), *columns])[0]


@pytest.mark.parametrize(
    ("method", "arguments", "reference"),
    [
        ("random", (), stats.uniform()),
        ("standard_normal", (), stats.norm()),
        ("standard_exponential", (), stats.expon()),
        *(("standard_t", (nu,), stats.t(nu)) for nu in (0.5, 4, np.inf)),
        *(("standard_gamma", (shape,), stats.gamma(shape)) for shape in (0.05, 1, 1.2, 30, 1e12)),
        *(("poisson", (rate,), stats.poisson(rate)) for rate in (0.01, 3, 40, 41, 1e4, 1e12)),
        *(
            ("binomial", (n, p), stats.binom(n, p))
            for n, p in ((5, 0.3), (3, 0.9), (80, 0.5), (90, 0.5), (1e5, 0.7))
        ),
        *(("beta", (a, b), stats.beta(a, b)) for a, b in ((0.1, 0.6), (3, 50))),
        ("logistic", (), stats.logistic()),
        ("laplace", (), stats.laplace()),
        ("chisquare", (5,), stats.chi2(5)),
        *(("wald", (mean, 2), stats.invgauss(mean / 2, scale=2)) for mean in (0.01, 3, 1e4)),
        *(("vonmises", (0, kappa), stats.vonmises(kappa)) for kappa in (1e-9, 0.7, 20, 1e6)),
    ],
)
def test_variates_are_independent_and_follow_scipy(method, arguments, reference):
    x = draw_variates(method, arguments)

    uniform = reference.cdf(x)
    if hasattr(reference, "pmf"):
        uniform -= np.random.default_rng(1).random(x.shape) * (uniform - reference.cdf(x - 1))
    assert stats.kstest(uniform.ravel(), "uniform").pvalue > 1e-3
    for values in (uniform, np.abs(uniform - 0.5)):
        for shift, axis in ((1, 0), (1, 1), (501, 1)):
            correlation = np.corrcoef(values.ravel(), np.roll(values, shift, axis).ravel())[0, 1]
            assert abs(correlation) < 4.5 / np.sqrt(x.size)


@pytest.mark.parametrize(("method", "arity"), [("poisson", 1), ("standard_gamma", 1), ("binomial", 2)])
@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf, -1.0, 0.0, 1e300])
def test_rejection_loops_end_for_any_argument(method, arity, value):
    assert draw_variates(method, (value, 0.5)[:arity], 2, 16).shape == (2, 16)


@pytest.mark.parametrize(
    ("operand", "error"),
    [
        (np.zeros((2, 15)), ValueError),
        (np.zeros((1, 16)), ValueError),
        (np.zeros((2, 16), np.float32), ValueError),
        (np.zeros((2, 32))[:, ::2], ValueError),
        (IndexedRows(np.zeros((3, 16)), np.array([0, 3])), IndexError),
        (IndexedRows(np.zeros((3, 16)), np.array([0, -1])), IndexError),
    ],
)
def test_invalid_operand_is_rejected(operand, error):
    x = create_input(16)

    with pytest.raises(error):
        RowKernel([x], [x + 1])(2, [operand])


@pytest.mark.parametrize("function", [bool, np.asarray, np.sort, np.any, lambda x: x.all(), lambda x: x[0]])
def test_operation_that_needs_values_is_unsupported(function):
    with pytest.raises(UnsupportedOperationError):
        function(create_input(16))
