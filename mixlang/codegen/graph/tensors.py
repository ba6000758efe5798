"""NumPy semantics on top of nodes: axes of length 1, broadcasting, reductions and matrix functions."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from mixlang.codegen.graph import layout
from mixlang.codegen.graph import nodes as graph
from mixlang.codegen.graph.layout import Shape
from mixlang.codegen.graph.nodes import Node
from mixlang.common.arrays import Floats, Ints

_SCAN_RADIX = 16


@dataclass(frozen=True)
class Tensor:
    """A node and its shape including axes of length 1."""

    node: Node
    shape: Shape

    @property
    def offsets(self) -> Ints:
        """Return the memory offset of each element."""
        return get_offsets(self.shape)

    def rearrange(self, transform: Callable[[Ints], Ints]) -> Tensor:
        """Apply `transform`, an array function that only selects, repeats and reorders elements."""
        offsets = np.asarray(transform(self.offsets))
        return Tensor(graph.make_gather(self.node, offsets), offsets.shape)

    def broadcast(self, shape: Shape) -> Tensor:
        """Broadcast the tensor to `shape`."""
        if shape == self.shape:
            return self
        if not self.node.shape and len(self.shape) <= len(shape):
            return Tensor(graph.broadcast_scalar(self.node, layout.squeeze_shape(shape)), shape)
        return self.rearrange(lambda array: np.broadcast_to(array, shape))

    def reshape(self, shape: Shape) -> Tensor:
        """Reshape the tensor to `shape`, in C order."""
        return self.rearrange(lambda array: array.reshape(shape))

    @property
    def mT(self) -> Tensor:
        """Transpose the last two axes."""
        return self.rearrange(lambda array: array.mT)

    def sum(self, axes: Sequence[int]) -> Tensor:
        """Sum over `axes`."""
        axes = [axis % len(self.shape) for axis in axes]
        keepdims_shape = tuple(1 if axis in axes else size for axis, size in enumerate(self.shape))
        offsets = np.broadcast_to(get_offsets(keepdims_shape), self.shape)
        shape = tuple(size for axis, size in enumerate(self.shape) if axis not in axes)
        return Tensor(graph.make_scatter([(self.node, offsets)], layout.squeeze_shape(shape)), shape)

    def __mul__(self, other: Tensor) -> Tensor:
        return map_elements(Node.__mul__, self, other)

    def __matmul__(self, other: Tensor) -> Tensor:
        if self.shape[-1] != other.shape[-2]:
            raise ValueError(f"Cannot multiply matrices of shapes {self.shape} and {other.shape}.")
        left = self.rearrange(lambda array: array[..., None])
        right = other.rearrange(lambda array: array[..., None, :, :])
        return (left * right).sum([-2])


def get_offsets(shape: Shape) -> Ints:
    """Return the memory offset of each element of a tensor of `shape`."""
    return layout.get_offsets(layout.squeeze_shape(shape)).reshape(shape)


def make_constant(value: Floats | float) -> Tensor:
    """Return a constant tensor for `value`."""
    return Tensor(graph.make_constant(value), np.shape(value))


def map_elements(function: Callable[..., Node], *args: Tensor) -> Tensor:
    """Apply the elementwise `function` to the nodes of `args`, after broadcasting."""
    shapes = {arg.shape for arg in args}
    shape = shapes.pop() if len(shapes) == 1 else np.broadcast_shapes(*shapes)
    result = function(*(arg.broadcast(shape).node for arg in args))
    return Tensor(graph.broadcast_scalar(result, layout.squeeze_shape(shape)), shape)


def select_elements(condition: Tensor, if_true: Tensor, if_false: Tensor) -> Tensor:
    """Select `if_true` where the Boolean `condition` holds, and `if_false` elsewhere."""
    return map_elements(lambda *args: graph.apply_op("select", *args), condition, if_true, if_false)


def scatter_values(values: Tensor, offsets: Ints, shape: Shape) -> Tensor:
    """Return zeros of `shape`, with `values` added at `offsets`."""
    parts = [(values.broadcast(offsets.shape).node, offsets)]
    return Tensor(graph.make_scatter(parts, layout.squeeze_shape(shape)), shape)


def concatenate_tensors(parts: Sequence[Tensor], axis: int = 0) -> Tensor:
    """Concatenate `parts` along `axis`."""
    parts = [part for part in parts if part.shape[axis]] or parts[:1]
    if all(part.node.op == "gather" and part.node.args == parts[0].node.args for part in parts):
        offsets = np.concatenate([part.node.offsets[0].reshape(part.shape) for part in parts], axis)
        return Tensor(graph.make_gather(parts[0].node.args[0], offsets), offsets.shape)
    end_indices = np.cumsum([part.shape[axis] for part in parts])
    shape = list(parts[0].shape)
    shape[axis] = int(end_indices[-1])
    part_offsets = np.split(get_offsets(tuple(shape)), end_indices[:-1], axis)
    terms = [(part.node, offsets) for part, offsets in zip(parts, part_offsets, strict=True)]
    return Tensor(graph.make_scatter(terms, layout.squeeze_shape(tuple(shape))), tuple(shape))


def compute_cumsum(tensor: Tensor, axis: int) -> Tensor:
    """Return the cumulative sums of `tensor` along `axis`, by a Hillis-Steele scan in O(n log n)."""
    length, stride = tensor.shape[axis], 1
    while stride < length:
        indices = np.arange(length)[:, None] - np.arange(0, length, stride)[:_SCAN_RADIX]
        offsets = tensor.offsets.take(indices.clip(0), axis)
        windows = Tensor(graph.make_gather(tensor.node, offsets), offsets.shape)
        mask = (indices >= 0).reshape(indices.shape + (1,) * (len(tensor.shape) - axis - 1))
        tensor = select_elements(make_constant(mask.astype(float)), windows, make_constant(0.0)).sum(
            [axis + 1]
        )
        stride *= _SCAN_RADIX
    return tensor


def compute_cholesky(matrices: Tensor) -> Tensor:
    """Return the lower Cholesky factors of `matrices`, of which only the lower triangles are read."""
    if matrices.shape[-2:] == (1, 1):
        return map_elements(lambda x: graph.apply_op("sqrt", x), matrices)
    return _apply_matrix_function("cholesky", matrices, np.linalg.cholesky)


def invert_triangular(matrices: Tensor) -> Tensor:
    """Return the inverses of the lower triangles of `matrices`."""
    if matrices.shape[-2:] == (1, 1):
        return map_elements(lambda x: 1.0 / x, matrices)
    return _apply_matrix_function("inverse", matrices, lambda value: np.linalg.inv(np.tril(value)))


def _apply_matrix_function(op: str, matrices: Tensor, fold: Callable[[Floats], Floats]) -> Tensor:
    node = matrices.node
    if matrices.shape[-1] != matrices.shape[-2]:
        raise ValueError(f"`matrices` must be square for {op}, got shape {matrices.shape}.")
    if node.op == "constant":
        return Tensor(graph.make_constant(fold(node.value)), matrices.shape)
    if len(node.shape) > 3:  # the machine code loops over one batch axis
        batch = matrices.reshape((-1, *matrices.shape[-2:]))
        return _apply_matrix_function(op, batch, fold).reshape(matrices.shape)
    source = graph.materialize_node(node) if node.op == "gather" else node
    return Tensor(Node(op, node.shape, (source,)), matrices.shape)
