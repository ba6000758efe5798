"""Compiled functions with the C signatures that nutpie calls. They are thread-safe, so chains share them."""

import ctypes
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import numpy as np

from mixlang.codegen import fallback
from mixlang.codegen.from_pytensor import Translator, Variable
from mixlang.codegen.graph import layout, tensors
from mixlang.codegen.graph import nodes as graph
from mixlang.codegen.graph.autodiff import compute_gradient
from mixlang.codegen.graph.nodes import Node
from mixlang.codegen.graph.operations import UnsupportedOperationError
from mixlang.codegen.graph.tensors import Tensor
from mixlang.codegen.llvm.entry_point import (
    DENSITY_PROTOTYPE,
    GRADIENT_OFFSET,
    MAPPER_PROTOTYPE,
    EntryPoint,
    Status,
    build_module,
)
from mixlang.codegen.llvm.jit import compile_assembly
from mixlang.common.arrays import Floats


@dataclass(frozen=True)
class _CompiledFunction:
    size: int  # of the input vector
    find_address: Callable[[], int]  # waits for the compiler
    owners: tuple[Any, ...]  # keep the code at `address` and its constants alive
    # Python callers skip the C callback of a fallback, so that exceptions and Ctrl-C propagate.
    fallback_function: Callable[[Floats], Floats] | None = field(default=None, kw_only=True)

    @cached_property
    def address(self) -> int:
        """Return the address of the C function."""
        return self.find_address()

    @property
    def is_native(self) -> bool:
        """Return whether this is machine code, as opposed to the PyTensor fallback."""
        return self.fallback_function is None

    def _validate_point(self, x: Floats) -> Floats:
        """Return `x` as a contiguous, aligned float64 vector in native byte order."""
        x = np.asarray(x)
        if x.shape != (self.size,):
            raise ValueError(f"`x` must have shape ({self.size},), got {x.shape}.")
        if x.dtype.kind not in "fiu":
            raise TypeError(f"`x` must have a real dtype, got {x.dtype}.")
        return x.astype(np.float64, order="C")

    def _check_status(self, status: int) -> None:
        if status == Status.OUT_OF_MEMORY:
            raise MemoryError("Cannot allocate the kernel's scratch space.")
        if status < 0:
            raise RuntimeError(f"The kernel of size {self.size} returned {Status(status).name}.")


@dataclass(frozen=True)
class Kernel(_CompiledFunction):
    """A log density and its gradient: `int64 f(size, x, gradient, logp, unused)`."""

    def __call__(self, x: Floats) -> tuple[float, Floats]:
        """Return the log density and its gradient at the vector `x`."""
        x = self._validate_point(x)
        if self.fallback_function:
            result = self.fallback_function(x)
        else:
            result = np.empty(self.size + 1)
            function, logp_address = DENSITY_PROTOTYPE(self.address), result.ctypes.data
            self._check_status(function(self.size, x.ctypes.data, logp_address + 8, logp_address, None))
        return float(result[0]), result[1:]


@dataclass(frozen=True)
class CompiledTransform(_CompiledFunction):
    """Arrays computed from a point, concatenated in C order: `int64 f(size, out_size, x, out, unused)`."""

    shapes: tuple[layout.Shape, ...]

    @property
    def out_size(self) -> int:
        """Return the total number of output elements."""
        return sum(map(math.prod, self.shapes))

    def split(self, flat: Floats) -> list[Floats]:
        """Split the last axis of `flat`, which holds the concatenated outputs, into arrays of `shapes`."""
        parts = np.split(flat, np.cumsum([math.prod(shape) for shape in self.shapes])[:-1], axis=-1)
        return [part.reshape(flat.shape[:-1] + shape) for part, shape in zip(parts, self.shapes, strict=True)]

    def __call__(self, x: Floats) -> list[Floats]:
        """Return the outputs at the vector `x`."""
        x = self._validate_point(x)
        if self.fallback_function:
            return self.split(self.fallback_function(x))
        result, function = np.empty(self.out_size), MAPPER_PROTOTYPE(self.address)
        self._check_status(function(self.size, result.size, x.ctypes.data, result.ctypes.data, None))
        return self.split(result)


def compile_density(
    inputs: Sequence[Variable],
    logp: Variable,
    givens: Mapping[Variable, Variable] | None = None,
    *,
    tune: bool = True,
) -> Kernel:
    """Compile the scalar `logp` and its gradient, after substituting `givens`.

    The kernel's point is the concatenation of `inputs`, each in C order; they must have static shapes.
    Without `tune`, compilation takes a third of the time and the kernel runs at half the speed.
    """
    point, translator = _create_translator(inputs, givens)
    size = math.prod(point.shape)
    try:
        return Kernel(*_generate_code(point, [_translate_density(point, translator, logp)], tune)[0])
    except UnsupportedOperationError as error:
        fallback.warn_fallback(error)
    function = fallback.link_density(inputs, logp, givens)
    callback = fallback.make_density_callback(function, size)
    return Kernel(size, partial(_get_address, callback), (callback,), fallback_function=function)


def compile_transform(
    inputs: Sequence[Variable], outputs: Sequence[Variable], givens: Mapping[Variable, Variable] | None = None
) -> CompiledTransform:
    """Compile the function from the concatenated `inputs` to `outputs`, after substituting `givens`."""
    point, translator = _create_translator(inputs, givens)
    size = math.prod(point.shape)
    try:
        entry, shapes = _translate_outputs(translator, outputs)
        return CompiledTransform(*_generate_code(point, [entry], optimize=False)[0], shapes)
    except UnsupportedOperationError as error:
        fallback.warn_fallback(error)
    function, shapes = fallback.link_mapper(inputs, outputs, givens)
    callback = fallback.make_mapper_callback(function, (size, sum(map(math.prod, shapes))))
    return CompiledTransform(
        size, partial(_get_address, callback), (callback,), shapes, fallback_function=function
    )


def compile_density_and_transform(
    inputs: Sequence[Variable],
    logp: Variable,
    outputs: Sequence[Variable],
    givens: Mapping[Variable, Variable] | None = None,
) -> tuple[Kernel, CompiledTransform]:
    """Return `compile_density` of `logp` and `compile_transform` of `outputs`, which share their code."""
    point, translator = _create_translator(inputs, givens)
    try:
        density = _translate_density(point, translator, logp)
        transform, shapes = _translate_outputs(translator, outputs)
        first, second = _generate_code(point, [density, transform], optimize=True)
    except UnsupportedOperationError:
        return compile_density(inputs, logp, givens), compile_transform(inputs, outputs, givens)
    return Kernel(*first), CompiledTransform(*second, shapes)


def compose_kernels(
    density: Kernel, transform: CompiledTransform, source: Variable, inner: Variable, log_jacobian: Variable
) -> tuple[Kernel, CompiledTransform]:
    """Return `density` plus `log_jacobian`, and `transform`, at the function `inner` of the vector `source`.

    The results call the given kernels, which are not compiled again.
    """
    point, translator = _create_translator([source], None)
    tensor = translator.get_tensor(inner)
    if not tensor.shape == (density.size,) == (transform.size,):
        raise ValueError(f"`inner` must have shape ({density.size},) like both kernels, got {tensor.shape}.")
    argument, jacobian = graph.materialize_node(tensor.node), translator.get_tensor(log_jacobian).node

    def call_kernel(address: int, is_density: bool, out_size: int) -> tuple[Node, Node]:
        result = Node("call", (1 + out_size,), (argument,), value=(address, is_density))
        return graph.make_gather(result, np.int64(0)), graph.make_gather(result, np.arange(1, 1 + out_size))

    status, outputs = call_kernel(density.address, True, 1 + density.size)
    inner_gradient = graph.make_gather(outputs, np.arange(1, 1 + density.size))
    # A call has no derivative, so this is the chain rule with `inner_gradient` held constant.
    gradient = compute_gradient(graph.sum_elements(tensor.node * inner_gradient) + jacobian, point)
    entries = [_build_density_entry(gradient, graph.make_gather(outputs, np.int64(0)) + jacobian, status)]
    status, outputs = call_kernel(transform.address, False, transform.out_size)
    entries.append(EntryPoint("transform", {"%out": outputs}, status))
    first, second = _generate_code(point, entries, optimize=False, callees=(density, transform))
    return Kernel(*first), CompiledTransform(*second, transform.shapes)


def _get_address(callback: Any) -> int:
    return int(ctypes.cast(callback, ctypes.c_void_p).value or 0)


def _create_translator(
    inputs: Sequence[Variable], givens: Mapping[Variable, Variable] | None
) -> tuple[Node, Translator]:
    """Return the node of the concatenated `inputs`, and a translator that reads them from it."""
    for variable in inputs:
        if variable.dtype != "float64" or None in variable.type.shape:
            raise TypeError(f"`inputs` must be float64 with static shapes, got {variable.type}.")
    sizes = [math.prod(variable.type.shape) for variable in inputs]
    point = Node("input", layout.squeeze_shape((sum(sizes),)))
    values = {}
    for variable, size, end in zip(inputs, sizes, np.cumsum(sizes), strict=True):
        offsets = np.arange(end - size, end).reshape(variable.type.shape)
        values[variable] = Tensor(graph.make_gather(point, offsets), offsets.shape)
    return point, Translator(values, givens)


def _build_density_entry(gradient: Node, density: Node, status: Node | float = 0.0) -> EntryPoint:
    gradient += GRADIENT_OFFSET
    # This is 0 if the density and the gradient are finite, and NaN otherwise.
    sentinel = graph.sum_elements(gradient * 0.0) + density * 0.0 + status
    return EntryPoint("density", {"%gradient": gradient, "%logp": density}, sentinel)


def _translate_density(point: Node, translator: Translator, logp: Variable) -> EntryPoint:
    if logp.type.ndim:
        raise ValueError(f"`logp` must be a scalar, got shape {logp.type.shape}.")
    gradient = compute_gradient(translator.get_tensor(logp).node, point)
    return _build_density_entry(gradient, translator.get_checked_density(logp))


def _translate_outputs(
    translator: Translator, outputs: Sequence[Variable]
) -> tuple[EntryPoint, tuple[layout.Shape, ...]]:
    results = [translator.get_tensor(output) for output in outputs]
    flat = tensors.concatenate_tensors([result.rearrange(np.ravel) for result in results]).node
    entry = EntryPoint("transform", {"%out": flat}, graph.make_constant(0.0))
    return entry, tuple(result.shape for result in results)


def _generate_code(
    point: Node, entries: Sequence[EntryPoint], optimize: bool, callees: Sequence[_CompiledFunction] = ()
) -> list[tuple[int, Callable[[], int], tuple[Any, ...]]]:
    """Compile `entries`, which call `callees`, and return the fields of a `_CompiledFunction` for each."""
    assembly, memory = build_module(point, *entries)
    code = compile_assembly(assembly, optimize)
    size, owners = math.prod(point.shape), (code, *memory.constants.values(), *callees)
    return [(size, partial(code.get_function_address, entry.name), owners) for entry in entries]
