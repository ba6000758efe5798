"""The intermediate representation: a graph of arrays with static shapes.

Besides inputs and constants there are six kinds of node: an elementwise operation on equal shapes; `gather`,
which reads an array at given offsets; `scatter`, its adjoint, which adds arrays at given offsets; `cholesky`;
the triangular `inverse`, with the adjoint of the two combined; and a `call` of another kernel. Shapes have no
axes of length 1, and an empty array is always a constant. The constructors fold constants and apply algebraic
identities.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from mixlang.codegen.graph import layout
from mixlang.codegen.graph.layout import Shape, check_range
from mixlang.codegen.graph.operations import NUMPY_FUNCTIONS
from mixlang.common.arrays import Floats, Ints

type Operand = Node | float

MATRIX_OPS = ("cholesky", "inverse", "inverse_cholesky_adjoint", "call")
"""The operations that read and write whole buffers."""
MATERIALIZED_OPS = ("input", "scatter", *MATRIX_OPS)


@dataclass(frozen=True, eq=False, repr=False, slots=True)
class Node:
    op: str
    shape: Shape
    args: tuple[Node, ...] = ()
    offsets: tuple[Ints, ...] = ()  # gather: into its argument; scatter: into itself, for each argument
    # constant: its array; scatter: "log" if it adds its argument's logarithms; call: (address, is_density)
    value: Any = None

    def __add__(self, other: Operand) -> Node:
        return apply_op("add", self, other)

    def __sub__(self, other: Operand) -> Node:
        return apply_op("sub", self, other)

    def __rsub__(self, other: Operand) -> Node:
        return apply_op("sub", other, self)

    def __mul__(self, other: Operand) -> Node:
        return apply_op("mul", self, other)

    def __truediv__(self, other: Operand) -> Node:
        return apply_op("div", self, other)

    def __rtruediv__(self, other: Operand) -> Node:
        return apply_op("div", other, self)

    def __neg__(self) -> Node:
        return apply_op("neg", self)

    __radd__ = __add__
    __rmul__ = __mul__


def make_constant(value: Floats | float, shape: Shape | None = None) -> Node:
    """Return a constant node for `value`, broadcast to `shape` if that is given."""
    array = np.asarray(value, float)
    if not (array.ndim or shape):
        return Node("constant", (), value=array)
    array = array.squeeze() if shape is None else np.broadcast_to(array, shape)
    compact = layout.undo_broadcast(array)
    if compact.size > 1 and (compact == compact.flat[0]).all():
        array = np.broadcast_to(compact.flat[0], array.shape)
    return Node("constant", array.shape, value=array)


def get_uniform_value(node: Node) -> float | None:
    """Return the value of `node` if it is a constant whose elements are all equal."""
    if node.op == "constant" and node.value.size and not any(node.value.strides):
        return float(node.value.flat[0])
    return None


def get_scalar(node: Node) -> Node | None:
    """Return the scalar of which `node` is a broadcast, if there is one."""
    if not node.shape:
        return node
    if (value := get_uniform_value(node)) is not None:
        return make_constant(value)
    if node.op == "gather" and not any(node.offsets[0].strides):
        return make_gather(node.args[0], node.offsets[0].flat[0])
    return None


def is_nonnegative(node: Node, max_depth: int = 8) -> bool:
    """Return whether the top `max_depth` operations of `node` prove that it has no negative element."""
    if node.op == "constant":
        return bool((layout.undo_broadcast(node.value) >= 0).all())
    if node.op == "mul" and node.args[0] is node.args[1]:
        return True
    if node.op in ("add", "mul", "div", "gather") and max_depth:
        return all(is_nonnegative(arg, max_depth - 1) for arg in node.args)
    return node.op in ("exp", "abs", "sqrt", "sigmoid", "softplus")


def broadcast_scalar(node: Node, shape: Shape) -> Node:
    """Return `node`, which is a scalar or already has `shape`, as an array of `shape`."""
    if node.shape == shape:
        return node
    if node.shape:
        raise ValueError(f"`node` must be a scalar or have shape {shape}, got shape {node.shape}.")
    offsets = _get_zero_offsets(shape)
    if node.op in ("constant", "gather") or not offsets.size or 1 in shape:
        return make_gather(node, offsets)
    return Node("gather", shape, (node,), (offsets,))


@lru_cache(maxsize=256)
def _get_zero_offsets(shape: Shape) -> Ints:
    return np.broadcast_to(np.int64(0), shape)


def apply_op(op: str, *operands: Operand) -> Node:
    """Apply the elementwise `op` to `operands`, which are scalars or arrays of one shape."""
    args = [arg if isinstance(arg, Node) else make_constant(arg) for arg in operands]
    shape = max((arg.shape for arg in args), key=len)
    if all(arg.op == "constant" for arg in args):
        with np.errstate(all="ignore"):
            result = NUMPY_FUNCTIONS[op](*(layout.undo_broadcast(arg.value) for arg in args))
        return make_constant(result, shape)
    scalars = [scalar for arg in args if (scalar := get_scalar(arg))]
    if shape and len(scalars) == len(args):
        return broadcast_scalar(apply_op(op, *scalars), shape)
    if op in _IDENTITIES and (simplified := _IDENTITIES[op](*args)):
        return broadcast_scalar(simplified, shape)
    return Node(op, shape, tuple(broadcast_scalar(arg, shape) for arg in args))


def _simplify_product(a: Node, b: Node) -> Node | None:
    for factor, other in ((a, b), (b, a)):
        if get_uniform_value(factor) == 1:
            return other
        if get_uniform_value(factor) == -1:
            return -other
    return None


def _simplify_quotient(a: Node, b: Node) -> Node | None:
    if a.shape and (divisor := b if b.op == "constant" else get_scalar(b)):
        return a * (1.0 / divisor)
    return None


def _simplify_power(a: Node, b: Node) -> Node | None:
    match get_uniform_value(b):
        case 1:
            return a
        case 2:
            return a * a
        case 3:
            return a * a * a
        case 0.5:
            return apply_op("sqrt", a)
        case -0.5 | -1 | -2:
            return 1.0 / apply_op("pow", a, -b)
    return None


def _simplify_select(condition: Node, a: Node, b: Node) -> Node | None:
    value = get_uniform_value(condition)
    return None if value is None else a if value else b


def _make_absorption_rule(absorbing_value: float) -> Callable[[Node, Node], Node | None]:
    def simplify_logical(a: Node, b: Node) -> Node | None:
        for operand, other in ((a, b), (b, a)):
            if (value := get_uniform_value(operand)) is not None:
                return operand if value == absorbing_value else other
        return None

    return simplify_logical


def _is_zero(node: Node) -> bool:
    return get_uniform_value(node) == 0


_IDENTITIES: dict[str, Callable[..., Node | None]] = {
    "add": lambda a, b: b if _is_zero(a) else a if _is_zero(b) else None,
    "sub": lambda a, b: -b if _is_zero(a) else a if _is_zero(b) else None,
    "mul": _simplify_product,
    "div": _simplify_quotient,
    "pow": _simplify_power,
    "neg": lambda a: a.args[0] if a.op == "neg" else None,
    "abs": lambda a: apply_op("abs", a.args[0]) if a.op == "neg" else a if a.op == "exp" else None,
    "log": lambda a: a.args[0] if a.op == "exp" else None,
    "select": _simplify_select,
    "and": _make_absorption_rule(0),
    "or": _make_absorption_rule(1),
}


def _check_offsets(offsets: Ints, shape: Shape) -> None:
    """Raise unless `offsets` are integers within an array of `shape`."""
    if offsets.dtype != np.int64:
        raise TypeError(f"`offsets` must have dtype int64, got {offsets.dtype}.")
    compact = layout.undo_broadcast(offsets)
    minimum, maximum = (compact.item(),) * 2 if compact.size == 1 else (compact.min(), compact.max())
    check_range(int(minimum), int(maximum), layout.get_padded_size(shape))


def make_gather(node: Node, offsets: Ints | np.int64) -> Node:
    """Return the elements of `node` at `offsets`. A broadcast view of offsets is not expanded."""
    offsets = np.asarray(offsets).squeeze()
    shape, compact = offsets.shape, layout.undo_broadcast(offsets)
    if not offsets.size:
        return make_constant(0.0, shape)
    _check_offsets(compact, node.shape)
    if node.op == "constant":
        value = get_uniform_value(node)
        return make_constant(layout.flatten_padded(node.value)[compact] if value is None else value, shape)
    if node.op == "gather":
        index = np.unravel_index(compact, layout.pad_shape(node.shape), order="F") if node.shape else ()
        return make_gather(node.args[0], np.broadcast_to(node.offsets[0][index], shape))
    if shape == node.shape and np.array_equal(offsets, layout.get_offsets(shape)):
        return node
    if (compact == compact.flat[0]).all():
        if node.shape and is_scalar_stack(node):
            parts = zip(node.args, node.offsets, strict=True)
            terms = (arg for arg, offset in parts if offset == compact.flat[0])
            return broadcast_scalar(sum(terms, make_constant(0.0)), shape)
        offsets = np.broadcast_to(compact.flat[0], shape)
    return Node("gather", shape, (node,), (offsets,))


def is_scalar_stack(node: Node) -> bool:
    """Return whether `node` is a scatter of scalars."""
    return node.op == "scatter" and not any(arg.shape for arg in node.args)


def make_scatter(parts: Iterable[tuple[Node, Ints]], shape: Shape) -> Node:
    """Return zeros of `shape`, with each (node, offsets) pair of `parts` added."""
    terms = [(node, np.asarray(at).squeeze()) for node, at in parts if np.size(at) and not _is_zero(node)]
    for node, offsets in terms:
        if offsets.shape != node.shape:
            raise ValueError(f"`offsets` must have the node's shape {node.shape}, got {offsets.shape}.")
        _check_offsets(offsets, shape)
    if all(node.op == "constant" for node, _ in terms):
        memory = np.zeros(layout.get_padded_size(shape))
        for node, offsets in terms:
            np.add.at(memory, offsets, node.value)
        return make_constant(memory[layout.get_offsets(shape)], shape)
    if not shape and len(terms) > 1:
        return sum((make_scatter([term], ()) for term in terms), make_constant(0.0))
    (node, offsets), *other_terms = terms
    if not other_terms and node.shape == shape and np.array_equal(offsets, layout.get_offsets(shape)):
        return node
    if not shape and (total := _simplify_sum(node)):
        return total
    return Node("scatter", shape, tuple(node for node, _ in terms), tuple(offsets for _, offsets in terms))


def _simplify_sum(node: Node) -> Node | None:
    if scalar := get_scalar(node):
        return scalar * float(math.prod(node.shape))
    is_parameter_check = node.op == "select" and get_uniform_value(node.args[2]) == -np.inf
    if is_parameter_check and (is_valid := get_scalar(node.args[0])):  # hoisted out of the loop
        return apply_op("select", is_valid, sum_elements(node.args[1]), -np.inf)
    return sum(node.args, make_constant(0.0)) if is_scalar_stack(node) else None


def materialize_node(node: Node) -> Node:
    """Return a node with the values of `node` and a buffer of its own."""
    if node.op in MATERIALIZED_OPS:
        return node
    return Node("scatter", node.shape, (node,), (layout.get_offsets(node.shape),))


def sum_elements(node: Node) -> Node:
    """Return the sum of all elements of `node`."""
    return make_scatter([(node, _get_zero_offsets(node.shape))], ())


def sort_topologically(outputs: Sequence[Node]) -> list[Node]:
    """Return `outputs` and their ancestors, each after its arguments."""
    visited: dict[Node, None] = {}
    stack = list(reversed(outputs))
    while stack:
        if unvisited := [arg for arg in stack[-1].args if arg not in visited]:
            stack.extend(reversed(unvisited))
        else:
            visited[stack.pop()] = None
    return list(visited)
