"""The final graph passes: expansion of compound functions, and common subexpression elimination."""

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mixlang.codegen.graph import layout
from mixlang.codegen.graph import nodes as graph
from mixlang.codegen.graph.nodes import Node, apply_op

type Rules = Mapping[str, Callable[[Node], Node]]

_STIRLING_MINIMUM = 8
_BERNOULLI_NUMBERS = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6)
_MIN_LOG_PRODUCT_SIZE = 256
_LOG1P_LINEAR_LIMIT = 2.0**-22


def _compute_exp_negative_abs(x: Node) -> Node:
    return apply_op("exp", -apply_op("abs", x))


def _expand_sigmoid(x: Node) -> Node:
    exponential = _compute_exp_negative_abs(x)
    return apply_op("select", apply_op("lt", x, 0.0), exponential, 1.0) * (1.0 / (exponential + 1.0))


def _expand_softplus(x: Node) -> Node:
    positive_part = apply_op("select", apply_op("lt", x, 0.0), 0.0, x)
    return positive_part + apply_op("log1p", _compute_exp_negative_abs(x))


def _evaluate_polynomial(x: Node, coefficients: Sequence[float]) -> Node:
    total = graph.make_constant(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = total * x + coefficient
    return total


def _shift_for_stirling(x: Node) -> tuple[Node, Node, Node]:
    """Return z = `x` + n in the range of Stirling's series, x (x + 1) ... (z - 1), and its derivative."""
    product, derivative = x, graph.make_constant(1.0)
    for step in range(1, _STIRLING_MINIMUM):
        product, derivative = product * (x + step), derivative * (x + step) + product
    is_small = apply_op("lt", x, _STIRLING_MINIMUM)
    return (
        apply_op("select", is_small, x + _STIRLING_MINIMUM, x),
        apply_op("select", is_small, product, 1.0),
        apply_op("select", is_small, derivative, 0.0),
    )


def _extend_to_negatives(op: str, x: Node, series: Node) -> Node:
    """Return `series`, which holds for `x` >= 0, with the result of `op` for any negative element."""
    return series if graph.is_nonnegative(x) else Node(op, x.shape, (x, series))


def _expand_gammaln(x: Node) -> Node:
    z, product, _ = _shift_for_stirling(x)
    r = 1.0 / z
    coefficients = [b / (2 * k * (2 * k - 1)) for k, b in enumerate(_BERNOULLI_NUMBERS, 1)]
    tail = _evaluate_polynomial(r * r, coefficients) * r
    series = (z - 0.5) * apply_op("log", z) - z + 0.5 * math.log(2 * math.pi) + tail
    return _extend_to_negatives("gammaln_if_negative", x, series - apply_op("log", product))


def _expand_psi(x: Node) -> Node:
    z, product, derivative = _shift_for_stirling(x)
    r = 1.0 / z
    tail = _evaluate_polynomial(r * r, [b / (2 * k) for k, b in enumerate(_BERNOULLI_NUMBERS, 1)]) * r
    series = apply_op("log", z) - (tail + 0.5) * r
    return _extend_to_negatives("psi_if_negative", x, series - derivative / product)


def _expand_expm1(x: Node) -> Node:
    series = _evaluate_polynomial(x, [1 / math.factorial(k) for k in range(1, 13)]) * x
    return apply_op("select", apply_op("lt", apply_op("abs", x), 0.25), series, apply_op("exp", x) - 1.0)


_LOGISTIC_RULES: Rules = {"sigmoid": _expand_sigmoid, "softplus": _expand_softplus}
"""After expansion, the sigmoid and softplus of x and of -x share one exponential."""

_VECTOR_RULES: Rules = {"gammaln": _expand_gammaln, "psi": _expand_psi, "expm1": _expand_expm1}
"""For arrays, where a library call for each element would dominate the loop."""


def simplify_graph(outputs: Sequence[Node], *, vectorize: bool) -> list[Node]:
    """Return simplified equivalents of `outputs`. `vectorize` adds the rewrites for SIMD loops."""

    def expand_node(node: Node) -> Node:
        rules = _VECTOR_RULES if vectorize and node.shape and node.op in _VECTOR_RULES else _LOGISTIC_RULES
        return rules[node.op](*node.args) if node.op in rules else node

    outputs = _rewrite_graph(outputs, expand_node)
    if vectorize:
        outputs = _rewrite_graph(outputs, _rewrite_sum_of_logs)
    canonical_nodes: dict[Hashable, Node] = {}
    return _rewrite_graph(outputs, lambda node: canonical_nodes.setdefault(_get_node_key(node), node))


def _rewrite_sum_of_logs(node: Node) -> Node:
    """Rewrite a long sum of logarithms as the logarithm of a product, which saves a logarithm per row."""
    is_sum = node.op == "scatter" and not node.shape and len(node.args) == 1
    if not is_sum or math.prod(node.args[0].shape) < _MIN_LOG_PRODUCT_SIZE:
        return node
    terms, mask = node.args[0], graph.make_constant(1.0)
    if terms.op == "mul" and terms.args[1].op == "constant" and np.isin(terms.args[1].value, (0, 1)).all():
        terms, mask = terms.args
    remainder, log_sum = _extract_logs(terms, max_depth=12, is_scaled=False, mask=mask)
    if graph.get_uniform_value(log_sum) == 0:
        return node
    return graph.materialize_node(graph.sum_elements(remainder * mask) + log_sum)


def _extract_logs(node: Node, max_depth: int, is_scaled: bool, mask: Node) -> tuple[Node, Node]:
    """Return an array and a scalar whose sum equals the sum of `node`, both over the elements in `mask`.

    `is_scaled` says that `node` is multiplied by a parameter, which may amplify its absolute error.
    """
    if node.op in ("log", "log1p"):
        return graph.make_constant(0.0, node.shape), _sum_logs(node, is_scaled, mask)
    scales = [graph.get_scalar(arg) if node.op == "mul" else None for arg in node.args]
    if not max_depth or not (node.op in ("add", "sub", "neg") or any(scales)):
        return node, graph.make_constant(0.0)
    is_scaled = is_scaled or any(scale.op != "constant" for scale in scales if scale)
    parts = [
        (arg, scale) if scale else _extract_logs(arg, max_depth - 1, is_scaled, mask)
        for arg, scale in zip(node.args, scales, strict=True)
    ]
    remainders, log_sums = zip(*parts, strict=True)
    if remainders == node.args:
        return node, graph.make_constant(0.0)
    return apply_op(node.op, *remainders), apply_op(node.op, *log_sums)


def _sum_logs(node: Node, is_scaled: bool, mask: Node) -> Node:
    """Return the sum of the `log` or `log1p` array `node`. See `_extract_logs` for `is_scaled`, `mask`."""
    x = apply_op("select", mask, node.args[0], float(node.op == "log"))
    offsets = np.broadcast_to(np.int64(0), node.shape)
    log_product = Node("scatter", (), (x + float(node.op == "log1p"),), (offsets,), "log")
    if node.op == "log" or not is_scaled:
        return log_product
    # 1 + x rounds a tiny x to 0, which would erase nu * log1p(z^2 / nu) for a large nu.
    norm = graph.sum_elements(x if graph.is_nonnegative(x) else apply_op("abs", x))
    return apply_op("select", apply_op("lt", norm, _LOG1P_LINEAR_LIMIT), graph.sum_elements(x), log_product)


def _rewrite_graph(outputs: Sequence[Node], rewrite_node: Callable[[Node], Node]) -> list[Node]:
    replacements: dict[Node, Node] = {}
    for node in graph.sort_topologically(outputs):
        args = tuple(map(replacements.__getitem__, node.args))
        updated = node if args == node.args else Node(node.op, node.shape, args, node.offsets, node.value)
        replacements[node] = rewrite_node(updated)
    return [replacements[output] for output in outputs]


def get_array_key(array: NDArray[Any]) -> Hashable:
    """Return a dictionary key for the contents of `array`, ignoring the lengths of broadcast axes."""
    compact = layout.undo_broadcast(array)
    return compact.shape, compact.dtype, compact.tobytes()


def _get_node_key(node: Node) -> Hashable:
    if node.op == "input":
        return node
    args = frozenset(node.args) if node.op in ("add", "mul") else node.args
    value = get_array_key(node.value) if node.op == "constant" else node.value
    return node.op, node.shape, args, value, *map(get_array_key, node.offsets)
