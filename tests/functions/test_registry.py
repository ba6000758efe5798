"""Properties of every record in the function registry, on simulated arguments."""

import subprocess
import sys
from math import prod
from pathlib import Path

import numpy as np
import pytensor.tensor as pt
import pytest
from latex2mathml.converter import convert
from numpy.testing import assert_allclose

from mixlang.codegen import compile_density, evaluate_tensors
from mixlang.functions.registry import FUNCTION_ARITY, FUNCTIONS
from mixlang.syntax.latex import format_latex_expression
from mixlang.syntax.parser import parse_expression

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning:numpy|mixlang.functions|tests.functions")


def parametrize_specs(predicate=lambda spec: True):
    specs = list(filter(predicate, FUNCTIONS.values()))
    return pytest.mark.parametrize("spec", specs, ids=[spec.name for spec in specs])


def draw_arguments(spec):
    """Return an array with one row for each argument of `spec`, and columns inside its domain."""
    rng = np.random.default_rng(0)
    args = rng.uniform(-2.5, 2.5, (spec.arity, 200))
    if spec.link == "sqrt":
        args = np.abs(args)  # the range of the link
    if spec.category == "test":
        args = args.round()  # gives ties and zeros
    return args[:, np.isfinite(spec.numpy(*args))][:, :24]


def call_numpy(name, *args):
    return prod(args) if name == "*" else FUNCTIONS[name].numpy(*args)


def compute_partials(spec, args):
    if spec.derivative is None:  # piecewise constant
        return np.zeros_like(args)
    partials = spec.derivative(call_numpy, spec.numpy(*args), *args)
    return np.array([np.broadcast_to(partial, args.shape[1]) for partial in partials])


@parametrize_specs()
def test_pytensor_form_equals_numpy_form(spec):
    args = draw_arguments(spec)
    (actual,) = evaluate_tensors([spec.pytensor(pt, *map(pt.constant, args))], {})
    assert_allclose(actual, spec.numpy(*args), rtol=1e-12, atol=1e-15)


@parametrize_specs()
def test_compiles_to_machine_code_with_the_declared_gradient(spec):
    args = draw_arguments(spec)
    inputs = [pt.tensor(shape=arg.shape) for arg in args]
    kernel = compile_density(inputs, spec.pytensor(pt, *inputs).sum())
    assert kernel.is_native
    value, gradient = kernel(args.ravel())
    assert_allclose(value, spec.numpy(*args).sum(), rtol=1e-10)
    if spec.derivative:
        assert_allclose(gradient, compute_partials(spec, args).ravel(), rtol=1e-9)


@parametrize_specs(lambda spec: spec.category != "test")
def test_derivative_equals_central_differences(spec):
    args = draw_arguments(spec)
    steps = 1e-5 * args  # relative, so that the truncation error stays small next to a pole at 0
    shifts = np.eye(spec.arity)[:, :, None] * steps
    expected = [spec.numpy(*args + shift) - spec.numpy(*args - shift) for shift in shifts] / (2 * steps)
    assert_allclose(compute_partials(spec, args), expected, rtol=1e-5, atol=1e-8)


@parametrize_specs(lambda spec: spec.inverses)
def test_inverse_recovers_each_argument(spec):
    args = draw_arguments(spec)
    assert len(spec.inverses) == spec.arity
    for index, inverse in enumerate(spec.inverses):
        assert_allclose(inverse(spec.numpy(*args), *np.delete(args, index, axis=0)), args[index], rtol=1e-8)


@parametrize_specs()
def test_interval_contains_every_defined_value(spec):
    rng = np.random.default_rng(1)
    endpoints = [-np.inf, -3.0, -2.0, -1.0, -0.3, 0.0, 0.4, 1.0, 2.0, 3.0, np.inf]
    for _ in range(300):
        bounds = np.sort(rng.choice(endpoints, (spec.arity, 2)))
        if np.isinf(bounds[bounds[:, 0] == bounds[:, 1]]).any():
            continue
        lower, upper = spec.interval(*map(tuple, bounds.tolist()))
        values = np.asarray(spec.numpy(*(rng.uniform(*pair.clip(-20, 20), 30) for pair in bounds)), float)
        values = values[np.isfinite(values)]
        assert ((lower <= values + 1e-9) & (values - 1e-9 <= upper)).all(), bounds


@parametrize_specs(lambda spec: spec.codomain != "real")
def test_codomain_is_the_image_of_the_real_line(spec):
    assert spec.interval((-np.inf, np.inf)) == (0, 1 if spec.codomain == "probability" else np.inf)
    assert (spec.numpy(np.linspace(-30, 30, 61)) > 0).all()


@pytest.mark.parametrize("name", FUNCTION_ARITY)
def test_latex_converts_to_mathml_without_unknown_commands(name):
    call = parse_expression(f"{name}({', '.join('abc'[: FUNCTION_ARITY[name]])})")
    assert "\\" not in convert(format_latex_expression(call))


@pytest.mark.parametrize(
    ("heading", "category"), [("Arithmetic", "arithmetic"), ("Tests", "test"), ("Functions", "function")]
)
def test_documentation_lists_the_registry(heading, category):
    page = (Path(__file__).parents[2] / "docs" / "language.md").read_text(encoding="utf-8")
    row = next(line for line in page.splitlines() if line.startswith(f"| {heading} | `"))
    documented = {word for code in row.split("`")[1::2] for word in code.partition("(")[0].split()}
    registered = {name for name, spec in FUNCTIONS.items() if spec.category == category}
    assert documented - {"pi", "inf"} == registered - {"neg"}


def test_registry_imports_neither_pytensor_nor_scipy():
    code = "import sys, mixlang.functions.registry; print(*{'pytensor', 'scipy'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == ""
