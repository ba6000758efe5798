"""The records of the arithmetic operators and of the tests."""

from collections.abc import Callable
from typing import Any

import numpy as np

from mixlang.functions import intervals
from mixlang.functions.spec import FunctionSpec

ARITHMETIC_SPECS = (
    FunctionSpec(
        "+",
        numpy=np.add,
        pytensor=lambda pt, a, b: a + b,
        interval=intervals.add_intervals,
        derivative=lambda call, y, *terms: [1] * len(terms),
        inverses=(np.subtract, np.subtract),
        arity=2,
        is_variadic=True,
        category="arithmetic",
        precedence=5,
    ),
    FunctionSpec(
        "-",
        numpy=np.subtract,
        pytensor=lambda pt, a, b: a - b,
        interval=lambda a, b: intervals.add_intervals(a, intervals.negate_interval(b)),
        derivative=lambda call, y, a, b: [1, -1],
        inverses=(np.add, lambda y, a: a - y),
        arity=2,
        category="arithmetic",
        precedence=5,
    ),
    FunctionSpec(
        "*",
        numpy=np.multiply,
        pytensor=lambda pt, a, b: a * b,
        interval=intervals.multiply_intervals,
        derivative=lambda call, y, *factors: [
            call("*", *factors[:index], *factors[index + 1 :]) for index in range(len(factors))
        ],
        inverses=(np.divide, np.divide),
        arity=2,
        is_variadic=True,
        category="arithmetic",
        precedence=6,
        latex=r"\cdot",
    ),
    FunctionSpec(
        "/",
        numpy=np.divide,
        pytensor=lambda pt, a, b: a / b,
        interval=intervals.divide_intervals,
        derivative=lambda call, y, a, b: [call("/", 1, b), call("neg", call("/", y, b))],
        inverses=(np.multiply, lambda y, a: a / y),
        arity=2,
        category="arithmetic",
        precedence=6,
    ),
    FunctionSpec(
        "^",
        numpy=np.power,
        pytensor=lambda pt, a, b: a**b,
        interval=intervals.compute_power_interval,
        derivative=lambda call, y, a, b: [
            call("*", b, call("^", a, call("-", b, 1))),
            call("*", y, call("log", a)),
        ],
        inverses=(lambda y, b: y ** (1 / b), lambda y, a: np.log(y) / np.log(a)),
        arity=2,
        category="arithmetic",
        precedence=8,
    ),
    FunctionSpec(
        "neg",
        numpy=np.negative,
        pytensor=lambda pt, x: -x,
        interval=intervals.negate_interval,
        derivative=lambda call, y, x: [-1],
        inverses=(np.negative,),
        category="arithmetic",
        precedence=7,
        latex="-",
    ),
)


def _define_test(
    name: str, numpy: np.ufunc, pytensor: Callable[..., Any], latex: str, precedence: int = 4
) -> FunctionSpec:
    """Return the record of the Boolean operator `name`, whose result is the number 0 or 1."""
    return FunctionSpec(
        name,
        numpy=numpy,
        pytensor=lambda pt, *args: pytensor(pt, *args).astype("float64"),
        interval=lambda *args: (0.0, 1.0),
        derivative=None,
        arity=numpy.nin,
        category="test",
        precedence=precedence,
        latex=latex,
    )


COMPARISON_SPECS = (
    _define_test("==", np.equal, lambda pt, a, b: pt.eq(a, b), "="),
    _define_test("!=", np.not_equal, lambda pt, a, b: pt.neq(a, b), r"\neq"),
    _define_test("<", np.less, lambda pt, a, b: pt.lt(a, b), "<"),
    _define_test("<=", np.less_equal, lambda pt, a, b: pt.le(a, b), r"\leq"),
    _define_test(">", np.greater, lambda pt, a, b: pt.gt(a, b), ">"),
    _define_test(">=", np.greater_equal, lambda pt, a, b: pt.ge(a, b), r"\geq"),
)
LOGICAL_SPECS = (
    _define_test("and", np.logical_and, lambda pt, a, b: pt.neq(a, 0) & pt.neq(b, 0), r"\ \text{and}\ ", 2),
    _define_test("or", np.logical_or, lambda pt, a, b: pt.neq(a, 0) | pt.neq(b, 0), r"\ \text{or}\ ", 1),
    _define_test("not", np.logical_not, lambda pt, x: pt.eq(x, 0), r"\text{not}\ ", 3),
    FunctionSpec(
        "ifelse",
        numpy=np.where,
        pytensor=lambda pt, condition, a, b: pt.switch(pt.neq(condition, 0), a, b),
        interval=lambda condition, a, b: (min(a[0], b[0]), max(a[1], b[1])),
        derivative=None,
        arity=3,
        category="test",
    ),
)
