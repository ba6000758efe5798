"""Evaluation by PyTensor, for graphs with an operation that the code generator lacks.

The Python linker is used because it needs no compiler and, unlike the Numba linker, checks every index.
"""

import ctypes
import math
import threading
import traceback
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pytensor
import pytensor.tensor as pt
from pytensor.compile.mode import Mode
from pytensor.graph.replace import vectorize_graph
from pytensor.raise_op import CheckAndRaise

from mixlang.codegen.from_pytensor import GraphVisitor, Variable
from mixlang.codegen.graph.layout import Shape
from mixlang.codegen.graph.operations import UnsupportedOperationError
from mixlang.codegen.llvm.entry_point import DENSITY_PROTOTYPE, GRADIENT_OFFSET, MAPPER_PROTOTYPE, Status
from mixlang.common.arrays import Floats

type Givens = Mapping[Variable, Variable] | None


class FallbackWarning(RuntimeWarning):
    """A graph is evaluated by PyTensor, with the same results as machine code but far slower."""


def warn_fallback(error: UnsupportedOperationError) -> None:
    """Issue a `FallbackWarning` for the operation that `error` names."""
    message = f"No machine code for {error}; using PyTensor's Python linker, which is much slower."
    warnings.warn(message, FallbackWarning, stacklevel=3)


class _GraphCloner(GraphVisitor):
    """Clones a graph with `givens` substituted, and collects parameter checks instead of raising."""

    def __init__(self, inputs: Mapping[Variable, Variable], givens: Givens) -> None:
        super().__init__(inputs, givens)
        self.conditions: list[Variable] = []

    def _visit_constant(self, constant: Variable) -> Variable:
        return constant

    def _visit_apply(self, owner: Any, args: list[Variable]) -> Sequence[Variable]:
        if isinstance(owner.op, CheckAndRaise):
            self.conditions += args[1:]
            return args[:1]
        return list(owner.clone_with_new_inputs(args, strict=False).outputs)

    def apply_checks(self, logp: Variable) -> Variable:
        """Return the cloned `logp`, replaced by -inf where any collected condition is false."""
        for condition in self.conditions:
            logp = pt.switch(condition, logp, -np.inf)
        return logp


def _split_point(inputs: Sequence[Variable], givens: Givens) -> tuple[Variable, _GraphCloner]:
    """Return a vector that holds all `inputs`, and a cloner that reads them from it."""
    sizes = [math.prod(variable.type.shape) for variable in inputs]
    point = pt.vector(shape=(sum(sizes),), dtype="float64")
    slices = {
        variable: point[end - size : end].reshape(variable.type.shape)
        for variable, size, end in zip(inputs, sizes, np.cumsum(sizes), strict=True)
    }
    return point, _GraphCloner(slices, givens)


def _link_graph(inputs: Sequence[Variable], outputs: Sequence[Variable]) -> Callable[..., list[Floats]]:
    mode = Mode(linker="py", optimizer="merge")
    function = pytensor.function(list(inputs), list(outputs), mode=mode, on_unused_input="ignore")
    lock = threading.Lock()  # a PyTensor function keeps its arguments in shared storage

    def call_function(*arrays: Floats) -> list[Floats]:
        with lock, np.errstate(all="ignore"):
            return [np.array(result, float) for result in function(*arrays)]

    return call_function


def link_density(inputs: Sequence[Variable], logp: Variable, givens: Givens) -> Callable[[Floats], Floats]:
    """Return a function from the concatenated `inputs` to `logp` and its gradient, in one vector."""
    point, cloner = _split_point(inputs, givens)
    density = cloner.get_value(logp)
    gradient = pytensor.grad(density, point, disconnected_inputs="ignore")
    function = _link_graph([point], [cloner.apply_checks(density), gradient + GRADIENT_OFFSET])
    return lambda x: np.hstack(function(x))


def link_mapper(
    inputs: Sequence[Variable], outputs: Sequence[Variable], givens: Givens
) -> tuple[Callable[[Floats], Floats], tuple[Shape, ...]]:
    """Return a function from the concatenated `inputs` to the concatenated `outputs`, and their shapes."""
    point, cloner = _split_point(inputs, givens)
    function = _link_graph([point], [cloner.get_value(output) for output in outputs])
    expected_shapes = tuple(array.shape for array in function(np.zeros(point.type.shape)))

    def map_point(x: Floats) -> Floats:
        arrays = function(x)
        if (shapes := tuple(array.shape for array in arrays)) != expected_shapes:
            raise ValueError(f"`outputs` must have the constant shapes {expected_shapes}, got {shapes}.")
        return np.concatenate([array.ravel() for array in arrays])

    return map_point, expected_shapes


def link_elementwise(inputs: Sequence[Variable], logp: Variable) -> Callable[..., Floats]:
    """Return a function that evaluates `logp`, a function of the scalar `inputs`, on broadcast arrays."""
    cloner = _GraphCloner({variable: variable for variable in inputs}, None)
    density = cloner.apply_checks(cloner.get_value(logp))
    vectors = [pt.dvector() for _ in inputs]
    function = _link_graph(vectors, [vectorize_graph(density, dict(zip(inputs, vectors, strict=True)))])

    def evaluate_arrays(*arrays: Floats | float) -> Floats:
        shape = np.broadcast_shapes(*map(np.shape, arrays))
        (result,) = function(*(np.broadcast_to(array, shape).astype(float).ravel() for array in arrays))
        return np.broadcast_to(result, math.prod(shape)).reshape(shape).copy()

    return evaluate_arrays


def _view_doubles(address: int, length: int) -> Floats:
    return np.frombuffer((ctypes.c_double * length).from_address(address), float)


def _guard_callback(callback: Callable[..., Status]) -> Callable[..., Status]:
    def call_guarded(*args: int) -> Status:
        try:
            return callback(*args)
        except BaseException:  # ctypes would return an undefined status, which could read as success
            traceback.print_exc()
            return Status.EXCEPTION

    return call_guarded


def make_density_callback(function: Callable[[Floats], Floats], expected_size: int) -> Any:
    """Return a C function pointer to a `function` from `link_density` with `expected_size` inputs."""

    def compute_density(size: int, x: int, gradient: int, logp: int, unused: int) -> Status:
        if size != expected_size:
            return Status.SIZE_MISMATCH
        result = function(_view_doubles(x, size).copy())
        _view_doubles(logp, 1)[:], _view_doubles(gradient, size)[:] = result[0], result[1:]
        return Status.OK if np.isfinite(result).all() else Status.NOT_FINITE

    return DENSITY_PROTOTYPE(_guard_callback(compute_density))


def make_mapper_callback(function: Callable[[Floats], Floats], expected_sizes: tuple[int, int]) -> Any:
    """Return a C function pointer to a `function` from `link_mapper`. `expected_sizes` are in and out."""

    def map_point(size: int, out_size: int, x: int, out: int, unused: int) -> Status:
        if (size, out_size) != expected_sizes:
            return Status.SIZE_MISMATCH
        _view_doubles(out, out_size)[:] = function(_view_doubles(x, size).copy())
        return Status.OK

    return MAPPER_PROTOTYPE(_guard_callback(map_point))
