"""Operations on traced arrays that NumPy has no function for."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from mixlang.codegen.graph import nodes as graph
from mixlang.codegen.graph.nodes import Node
from mixlang.codegen.rowwise.special import simplify_row_graph
from mixlang.codegen.rowwise.tracing import Array, TracedArray, create_input, get_width, to_node

MAX_SHIFT = 64  # the number of zeros that follow each scratch buffer
BISECTION_STEPS = 10


@dataclass(frozen=True, eq=False)
class LoopBody:
    """The graph of one iteration, from the state `inputs` to the state `outputs`."""

    inputs: Sequence[Node]
    outputs: Sequence[Node]


def iterate_while(step: Callable[..., Sequence[Array]], *state: Array | float) -> Array:
    """Apply `step` to each element's `state` while `state[0]` is true, and return its final `state[1]`.

    `state[0]` must become false after NaN, too. What does not depend on `state` is computed before the loop.
    """
    nodes = [*map(to_node, state)]
    inputs = [create_input(max(map(get_width, nodes))) for _ in state]
    is_active, result, *others = step(*inputs)
    outputs = [inputs[0] & is_active, np.where(inputs[0], result, inputs[1]), *others]
    shape = inputs[0].node.shape
    body, invariants = _extract_invariants(
        [x.node for x in inputs], [graph.broadcast_scalar(to_node(x), shape) for x in outputs]
    )
    args = tuple(graph.broadcast_scalar(x, shape) for x in [*nodes, *invariants])
    return TracedArray(Node("while", shape, args, value=body))


def _extract_invariants(inputs: Sequence[Node], outputs: Sequence[Node]) -> tuple[LoopBody, list[Node]]:
    """Return the body from `inputs` to `outputs`, and the outer nodes that it reads as further state."""
    inner_nodes, placeholders = {node: node for node in inputs}, dict[Node, Node]()

    def get_inner_node(node: Node) -> Node:
        if node in inner_nodes or graph.get_uniform_value(node) is not None:
            return inner_nodes.get(node, node)
        return placeholders.setdefault(node, Node("input", node.shape))

    for node in graph.sort_topologically(outputs):
        if any(arg in inner_nodes for arg in node.args):
            inner_nodes[node] = replace(node, args=tuple(map(get_inner_node, node.args)))
    inner_outputs = simplify_row_graph([*map(get_inner_node, outputs)])
    return LoopBody([*inputs, *placeholders.values()], [*inner_outputs, *placeholders.values()]), [
        *placeholders
    ]


def shift_columns(x: Array, offset: int) -> Array:
    """Return `x[:, offset:]` followed by `offset` columns of zeros."""
    if not 0 <= offset <= MAX_SHIFT:
        raise ValueError(f"`offset` must be from 0 to {MAX_SHIFT}, got {offset}.")
    return TracedArray(Node("slice", x.node.shape, (x.node,), value=offset))


def sum_logs(x: Array) -> Array:
    """Return the sum of log(`x`) in each row, from products of many factors. It is infinite on overflow."""
    return TracedArray(Node("log_sum", (), (x.node,)))


def select_largest(x: Array, count: Array | int, max_count: int, capacity: int) -> tuple[Array, Array]:
    """Return `capacity` unordered candidates for the `count` largest values in each row, and a threshold.

    The candidates are the values of `x` above the threshold, padded with the threshold, and at least `count`
    values reach it. They include NaN if they exceed `capacity`; there are typically under 1.4 times `count`.
    `count` must not exceed `max_count`, nor `capacity` or twice `max_count` the width of the finite `x`.
    """
    # A threshold that `count` of the maxima of disjoint groups reach is reached by `count` values.
    group_size = x.shape[1] // (2 * max_count)
    group_count = x.shape[1] // group_size
    parts = (x[:, k * group_count : (k + 1) * group_count] for k in range(group_size))
    maxima: Array = reduce(lambda a, b: np.where(a > b, a, b), parts)
    low, high = maxima.min(axis=1, keepdims=True), maxima.max(axis=1, keepdims=True)
    for _ in range(BISECTION_STEPS):
        middle = 0.5 * low + 0.5 * high
        is_reached = (maxima >= middle).sum(axis=1, keepdims=True) >= count
        low, high = np.where(is_reached, middle, low), np.where(is_reached, high, middle)
    # Rounding up to a value of `x` keeps its ties out of the candidates.
    threshold: Array = np.where(maxima >= low, maxima, np.inf).min(axis=1, keepdims=True)
    return TracedArray(Node("compress", (capacity,), (x.node, threshold.node))), threshold
