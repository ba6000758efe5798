"""Translation of a PyTensor graph whose shapes follow from the static shapes of its inputs."""

import operator
from collections.abc import Callable, Mapping, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np
from pytensor.compile.builders import OpFromGraph
from pytensor.graph.basic import Constant
from pytensor.raise_op import CheckAndRaise
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import Elemwise
from pytensor.tensor.subtensor import AdvancedSubtensor, IncSubtensor, Subtensor

from mixlang.codegen.graph import nodes as graph
from mixlang.codegen.graph import tensors
from mixlang.codegen.graph.nodes import Node, apply_op
from mixlang.codegen.graph.operations import UnsupportedOperationError
from mixlang.codegen.graph.tensors import Tensor
from mixlang.codegen.scalar_ops import SCALAR_OPS, is_unequal, truncate_toward_zero

type Variable = Any
type Value = Tensor | Any
"""A compile-time constant stays a NumPy value, because it may be used as an index or a shape."""

_REARRANGING_OPS = frozenset(
    {"DimShuffle", "Subtensor", "AdvancedSubtensor", "Reshape", "ExtractDiag", "Repeat"}
)
_IDENTITY_OPS = frozenset({"SpecifyShape", "ScalarFromTensor", "TensorFromScalar", "ViewOp"})
_BATCHED_OPS = frozenset({"Dot", "Cholesky", "SolveTriangular"})


class GraphVisitor:
    """Computes a value for each variable on demand, without recursion.

    A key of `givens` has the value of its replacement.
    """

    def __init__(self, inputs: Mapping[Variable, Value], givens: Mapping[Variable, Variable] | None = None):
        self.values = dict(inputs)
        self.givens = givens or {}

    def get_value(self, variable: Variable) -> Value:
        """Return the value of `variable`, visiting its ancestors first."""
        stack = [variable]
        while stack:
            current = stack[-1]
            if current in self.values:
                stack.pop()
            elif isinstance(current, Constant):
                self.values[current] = self._visit_constant(current)
            elif unvisited := [arg for arg in self._get_dependencies(current) if arg not in self.values]:
                stack.extend(unvisited)
            elif current in self.givens:
                self.values[current] = self.values[self.givens[current]]
            else:
                owner = current.owner
                results = self._visit_apply(owner, [self.values[arg] for arg in owner.inputs])
                self.values.update(zip(owner.outputs, results, strict=True))
        return self.values[variable]

    def _get_dependencies(self, variable: Variable) -> Sequence[Variable]:
        if variable in self.givens:
            return [self.givens[variable]]
        if variable.owner is None:
            raise ValueError(f"The graph depends on {variable}, which is not in `inputs` or `givens`.")
        return list(variable.owner.inputs)

    def _visit_constant(self, constant: Variable) -> Value:
        raise NotImplementedError

    def _visit_apply(self, owner: Any, args: list[Value]) -> Sequence[Value]:
        raise NotImplementedError


class Translator(GraphVisitor):
    """Translates variables to tensors, and collects the conditions of their parameter checks."""

    def __init__(self, inputs: Mapping[Variable, Value], givens: Mapping[Variable, Variable] | None = None):
        super().__init__(inputs, givens)
        self.is_valid = graph.make_constant(1.0)

    def get_tensor(self, variable: Variable) -> Tensor:
        """Return the translation of `variable`."""
        return _to_tensor(self.get_value(variable))

    def get_checked_density(self, logp: Variable) -> Node:
        """Return the translation of the log density `logp`, which is -inf if a parameter check fails."""
        density = self.get_tensor(logp).node
        return apply_op("select", self.is_valid, density, -np.inf)

    def _visit_constant(self, constant: Variable) -> Value:
        return constant.data

    def _visit_apply(self, owner: Any, args: list[Value]) -> Sequence[Value]:
        op = owner.op
        if isinstance(op, CheckAndRaise):
            self._add_conditions(*(_to_tensor(condition).node for condition in args[1:]))
            return args[:1]
        if isinstance(op, OpFromGraph):
            inner = Translator(dict(zip(op.inner_inputs, args, strict=True)))
            results = [inner.get_value(output) for output in op.inner_outputs]
            self._add_conditions(inner.is_valid)
            return results
        if _is_supported_elemwise(owner):
            return [_unwrap_constant(_translate_elemwise(owner, args), owner.outputs[0])]
        is_batched = isinstance(op, Blockwise) and type(op.core_op).__name__ in _BATCHED_OPS
        if not is_batched and not _has_tensor(args):
            return _perform_op(owner, args)
        return [_unwrap_constant(_translate_array_op(owner, args), owner.outputs[0])]

    def _add_conditions(self, *conditions: Node) -> None:
        self.is_valid = reduce(partial(apply_op, "and"), conditions, self.is_valid)


def _has_tensor(values: Sequence[Value]) -> bool:
    return any(isinstance(value, Tensor) for value in values)


def _to_tensor(value: Value) -> Tensor:
    return value if isinstance(value, Tensor) else tensors.make_constant(np.asarray(value, float))


def _to_boolean(tensor: Tensor) -> Tensor:
    return tensors.map_elements(lambda node: is_unequal(node, 0.0), tensor)


def _unwrap_constant(result: Value, output: Variable) -> Value:
    """Return `result` as a NumPy array of the dtype of `output` if it is constant."""
    if not isinstance(result, Tensor) or result.node.op != "constant":
        return result
    value = result.node.value.reshape(result.shape)
    return value if _is_float(output) else value.astype(output.dtype)


def _perform_op(owner: Any, args: Sequence[Any]) -> list[Any]:
    storage: list[list[Any]] = [[None] for _ in owner.outputs]
    owner.op.perform(owner, list(args), storage)
    return [value for (value,) in storage]


def _is_boolean(variable: Variable) -> bool:
    return bool(variable.dtype == "bool")


def _is_float(variable: Variable) -> bool:
    return bool(variable.dtype.startswith("float"))


def _get_scalar_op_name(owner: Any) -> str:
    return type(owner.op.scalar_op).__name__.lower()


def _is_supported_elemwise(owner: Any) -> bool:
    if not isinstance(owner.op, Elemwise) or (name := _get_scalar_op_name(owner)) not in SCALAR_OPS:
        return False
    if any(variable.dtype.startswith("complex") for variable in (*owner.inputs, *owner.outputs)):
        return False
    return name not in ("and", "or", "invert") or _is_boolean(owner.outputs[0])  # bitwise on integers


def _translate_elemwise(owner: Any, args: Sequence[Value]) -> Tensor:
    name, operands, (output,) = _get_scalar_op_name(owner), [*map(_to_tensor, args)], owner.outputs
    if name == "switch" and not _is_boolean(owner.inputs[0]):
        operands[0] = _to_boolean(operands[0])
    result = tensors.map_elements(SCALAR_OPS[name], *operands)
    if name in ("cast", "add") and _is_boolean(output):
        return _to_boolean(result)
    if name == "cast" and _is_float(owner.inputs[0]) and not _is_float(output):
        return tensors.map_elements(truncate_toward_zero, result)
    return result


def _translate_array_op(owner: Any, args: Sequence[Value]) -> Value:
    op = owner.op.core_op if isinstance(owner.op, Blockwise) else owner.op
    name = type(op).__name__
    if name in _REARRANGING_OPS and not _has_tensor(args[1:]):
        return args[0].rearrange(lambda offsets: np.asarray(_perform_op(owner, [offsets, *args[1:]])[0], int))
    if op is owner.op and name in _IDENTITY_OPS:
        return args[0]
    if name not in _ARRAY_OPS or (op is not owner.op and name not in _BATCHED_OPS):
        raise UnsupportedOperationError(str(owner.op))
    return _ARRAY_OPS[name](op, owner, *args)


def _get_axes(op: Any, tensor: Tensor) -> Sequence[int]:
    return range(len(tensor.shape)) if op.axis is None else list(op.axis)


def _translate_all(op: Any, owner: Any, tensor: Tensor) -> Tensor:
    tensor, axes = tensor if _is_boolean(owner.inputs[0]) else _to_boolean(tensor), _get_axes(op, tensor)
    if len(tensor.shape) == len(axes) == 1 and graph.is_scalar_stack(tensor.node):
        elements = (graph.make_gather(tensor.node, offset) for offset in tensor.offsets)
        return Tensor(reduce(partial(apply_op, "and"), elements), ())
    negate = partial(tensors.map_elements, SCALAR_OPS["not"])
    return negate(_reduce_any(negate(tensor), axes))


def _translate_any(op: Any, owner: Any, tensor: Tensor) -> Tensor:
    return _reduce_any(tensor if _is_boolean(owner.inputs[0]) else _to_boolean(tensor), _get_axes(op, tensor))


def _reduce_any(tensor: Tensor, axes: Sequence[int]) -> Tensor:
    return _to_boolean(tensor.sum(axes)) if tensor.node.shape else tensor.sum(axes)


def _translate_alloc(op: Any, owner: Any, value: Value, *shape: Any) -> Tensor:
    if _has_tensor(shape):
        raise UnsupportedOperationError(f"{op} with a shape that depends on the inputs")
    return _to_tensor(value).broadcast(tuple(map(int, shape)))


def _translate_cumsum(op: Any, owner: Any, tensor: Tensor) -> Tensor:
    if op.mode != "add":
        raise UnsupportedOperationError(str(op))
    return tensors.compute_cumsum(tensor, op.axis)


def _translate_solve_triangular(op: Any, owner: Any, matrix: Value, right_side: Value) -> Tensor:
    if op.unit_diagonal:
        raise UnsupportedOperationError(str(op))
    a, b = _to_tensor(matrix), _to_tensor(right_side)
    inverse = tensors.invert_triangular(a) if op.lower else tensors.invert_triangular(a.mT).mT
    if op.b_ndim == 2:
        is_identity = b.shape[-1] == b.shape[-2] and b.node.op == "constant"
        if is_identity and (b.node.value.reshape(b.shape) == np.eye(b.shape[-1])).all():
            return inverse.broadcast(np.broadcast_shapes(inverse.shape, b.shape))
        return inverse @ b
    return (inverse * b.rearrange(lambda array: array[..., None, :])).sum([-1])


def _translate_cholesky(op: Any, owner: Any, matrix: Value) -> Tensor:
    a = _to_tensor(matrix)
    return tensors.compute_cholesky(a) if op.lower else tensors.compute_cholesky(a.mT).mT


def _translate_subtensor_update(op: Any, owner: Any, base: Value, update: Value, *indices: Value) -> Tensor:
    """Translate `set_subtensor` and `inc_subtensor`."""
    if _has_tensor(indices) or getattr(op, "ignore_duplicates", False):
        raise UnsupportedOperationError(str(op))
    base, update = _to_tensor(base), _to_tensor(update)
    read_op = (Subtensor if isinstance(op, IncSubtensor) else AdvancedSubtensor)(op.idx_list)
    read_node = read_op.make_node(owner.inputs[0], *owner.inputs[2:])
    offsets = np.asarray(_perform_op(read_node, [base.offsets, *indices])[0])
    if not op.set_instead_of_inc:
        return tensors.map_elements(operator.add, base, tensors.scatter_values(update, offsets, base.shape))
    unique_offsets, reversed_indices = np.unique(offsets.ravel()[::-1], return_index=True)
    if unique_offsets.size < offsets.size:  # the last assignment takes effect, as in NumPy
        update = update.broadcast(offsets.shape).rearrange(
            lambda array: array.ravel()[::-1][reversed_indices]
        )
        offsets = unique_offsets
    is_updated = tensors.scatter_values(tensors.make_constant(1.0), offsets, base.shape)
    return tensors.select_elements(is_updated, tensors.scatter_values(update, offsets, base.shape), base)


_ARRAY_OPS: Mapping[str, Callable[..., Value]] = {
    "Shape": lambda op, owner, tensor: np.array(tensor.shape, dtype="int64"),
    "Shape_i": lambda op, owner, tensor: np.array(tensor.shape[op.i], dtype="int64"),
    "Alloc": _translate_alloc,
    "MakeVector": lambda op, owner, *args: tensors.concatenate_tensors(
        [_to_tensor(x).broadcast((1,)) for x in args]
    ),
    "Join": lambda op, owner, *args: tensors.concatenate_tensors([*map(_to_tensor, args)], op.axis),
    "Sum": lambda op, owner, tensor: tensor.sum(_get_axes(op, tensor)),
    "All": _translate_all,
    "Any": _translate_any,
    "Dot": lambda op, owner, left, right: _to_tensor(left) @ _to_tensor(right),
    "CumOp": _translate_cumsum,
    "Cholesky": _translate_cholesky,
    "SolveTriangular": _translate_solve_triangular,
    "IncSubtensor": _translate_subtensor_update,
    "AdvancedIncSubtensor": _translate_subtensor_update,
}
