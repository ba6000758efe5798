"""Expansion of special functions into arithmetic that runs on vectors, instead of a SciPy call per lane."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import cache

import numpy as np
from scipy import special

from mixlang.codegen.graph import nodes as graph
from mixlang.codegen.graph.nodes import Node, apply_op
from mixlang.codegen.graph.simplify import simplify_graph

ERFCX_CENTER = 3.75  # of the map from [0, inf) to [-1, 1), as in Shepherd and Laframboise (1981)
ERFCX_DEGREE = 21


def evaluate_polynomial(x: Node, coefficients: Sequence[float]) -> Node:
    """Return the polynomial in `x` with ascending `coefficients`, by Estrin's scheme."""
    terms = [graph.make_constant(coefficient) for coefficient in coefficients]
    while len(terms) > 1:
        pairs = zip(terms[::2], terms[1::2], strict=False)
        terms, x = [high * x + low for low, high in pairs] + terms[len(terms) // 2 * 2 :], x * x
    return terms[0]


@cache
def _interpolate_erfcx() -> list[float]:
    """Return the polynomial in t = (x - c) / (x + c) that interpolates (x + c) erfcx(x)."""
    nodes = np.polynomial.chebyshev.chebpts1(4 * ERFCX_DEGREE)
    x = ERFCX_CENTER * (1 + nodes) / (1 - nodes)
    series = np.polynomial.chebyshev.chebfit(nodes, (x + ERFCX_CENTER) * special.erfcx(x), ERFCX_DEGREE)
    return [float(coefficient) for coefficient in np.polynomial.chebyshev.cheb2poly(series)]


def _expand_erfcx_abs(x: Node) -> Node:
    reciprocal = 1.0 / (apply_op("abs", x) + ERFCX_CENTER)
    return evaluate_polynomial(1.0 - reciprocal * (2 * ERFCX_CENTER), _interpolate_erfcx()) * reciprocal


def _expand_erfcx(x: Node) -> Node:
    value = _expand_erfcx_abs(x)
    return apply_op("select", apply_op("lt", x, 0.0), apply_op("exp", x * x) * 2.0 - value, value)


def _expand_ndtr(z: Node) -> Node:
    tail = _expand_erfcx_abs(z * math.sqrt(0.5)) * apply_op("exp", z * z * -0.5) * 0.5
    return apply_op("select", apply_op("lt", z, 0.0), tail, 1.0 - tail)


def _expand_log_ndtr(z: Node) -> Node:
    scaled, exponent = _expand_erfcx_abs(z * math.sqrt(0.5)) * 0.5, z * z * -0.5
    upper = apply_op("log1p", -scaled * apply_op("exp", exponent))
    return apply_op("select", apply_op("lt", z, 0.0), apply_op("log", scaled) + exponent, upper)


def _expand_power(base: Node, exponent: Node) -> Node:
    if not graph.is_nonnegative(base):
        return Node("pow", base.shape, (base, exponent))
    is_one = apply_op("or", apply_op("eq", exponent, 0.0), apply_op("eq", base, 1.0))
    return apply_op("select", is_one, 1.0, apply_op("exp", exponent * apply_op("log", base)))


_RULES: Mapping[str, Callable[..., Node]] = {
    "pow": _expand_power,
    "erfcx": _expand_erfcx,
    "ndtr": _expand_ndtr,
    "log_ndtr": _expand_log_ndtr,
}


def simplify_row_graph(outputs: Sequence[Node]) -> list[Node]:
    """Return simplified equivalents of `outputs`, with powers and the normal CDF's forms expanded."""
    replacements: dict[Node, Node] = {}
    for node in graph.sort_topologically(outputs):
        args = tuple(replacements[arg] for arg in node.args)
        if node.shape and node.op in _RULES:
            replacements[node] = _RULES[node.op](*args)
        else:
            is_unchanged = args == node.args
            replacements[node] = (
                node if is_unchanged else Node(node.op, node.shape, args, node.offsets, node.value)
            )
    return simplify_graph([replacements[output] for output in outputs], vectorize=True)
