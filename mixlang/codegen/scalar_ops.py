"""Translation of PyTensor's scalar operations to nodes."""

import math
import operator
from collections.abc import Callable, Mapping
from functools import partial, reduce

from mixlang.codegen.graph import nodes as graph
from mixlang.codegen.graph.nodes import Node, Operand, apply_op
from mixlang.codegen.graph.operations import NUMPY_FUNCTIONS

_is_less = partial(apply_op, "lt")
_select = partial(apply_op, "select")


def is_unequal(a: Operand, b: Operand) -> Node:
    """Return the Boolean node `a != b`."""
    return apply_op("not", apply_op("eq", a, b))


def truncate_toward_zero(x: Node) -> Node:
    """Round `x` toward zero, as a cast to an integer type does."""
    return _select(_is_less(x, 0.0), -apply_op("floor", -x), apply_op("floor", x))


def _compute_log1mexp(x: Node) -> Node:
    tail = apply_op("log1p", -apply_op("exp", x))
    return _select(_is_less(x, -math.log(2)), tail, apply_op("log", -apply_op("expm1", x)))


def _select_extremum(a: Node, b: Node, *, is_maximum: bool) -> Node:
    """Return the maximum or minimum of `a` and `b`. A tie selects `a`, and NaN in either gives NaN."""
    comparands = (a, b) if is_maximum else (b, a)
    if math.isfinite(_get_constant_or_nan(a)):
        return _select(apply_op("le", *reversed(comparands)), a, b)
    return _select(apply_op("or", _is_less(*comparands), is_unequal(b, b)), b, a)


def _get_constant_or_nan(node: Node) -> float:
    value = graph.get_uniform_value(node)
    return math.nan if value is None else value


def _compute_sign(x: Node) -> Node:
    if x.op == "exp":
        return graph.make_constant(1.0)
    return _select(is_unequal(x, x), math.nan, _is_less(0.0, x) - _is_less(x, 0.0))


def _compute_gamma(x: Node) -> Node:
    magnitude = apply_op("exp", apply_op("gammaln", x))
    if graph.is_nonnegative(x):
        return magnitude
    has_odd_floor = is_unequal(apply_op("floor", x * 0.5) * 2.0, apply_op("floor", x))
    return _select(apply_op("and", _is_less(x, 0.0), has_odd_floor), -magnitude, magnitude)


def _make_variadic(function: Callable[[Node, Node], Node]) -> Callable[..., Node]:
    return lambda *args: reduce(function, args)


SCALAR_OPS: Mapping[str, Callable[..., Node]] = {
    **{name: partial(apply_op, name) for name in NUMPY_FUNCTIONS},
    "add": _make_variadic(operator.add),
    "mul": _make_variadic(operator.mul),
    "maximum": _make_variadic(partial(_select_extremum, is_maximum=True)),
    "minimum": _make_variadic(partial(_select_extremum, is_maximum=False)),
    "truediv": operator.truediv,
    "switch": _select,
    "invert": partial(apply_op, "not"),
    "arctan": partial(apply_op, "atan"),
    "gt": lambda a, b: _is_less(b, a),
    "ge": lambda a, b: apply_op("le", b, a),
    "neq": is_unequal,
    "isnan": lambda a: is_unequal(a, a),
    "isinf": lambda a: apply_op("eq", apply_op("abs", a), math.inf),
    "sign": _compute_sign,
    "sqr": lambda a: a * a,
    "reciprocal": lambda a: 1.0 / a,
    "ceil": lambda a: -apply_op("floor", -a),
    "clip": lambda a, low, high: _select(_is_less(a, low), low, _select(_is_less(high, a), high, a)),
    "log2": lambda a: apply_op("log", a) / math.log(2),
    "log10": lambda a: apply_op("log", a) / math.log(10),
    "log1mexp": _compute_log1mexp,
    "gamma": _compute_gamma,
    "arctanh": lambda a: (apply_op("log1p", a) - apply_op("log1p", -a)) * 0.5,
    "identity": lambda a: a,
    "cast": lambda a: a,
    "second": lambda a, b: b,
}
"""Keyed by the lower-case class name of the scalar op. All arithmetic is in double precision."""
