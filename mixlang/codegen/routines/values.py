"""The types that routines are annotated with, and the compile-time values that represent them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, get_args, get_origin

import numpy as np
from numpy.typing import NDArray

from mixlang.codegen.compile import CompiledTransform, Kernel
from mixlang.codegen.llvm.writer import Register, VectorBuilder

type Vector = NDArray[np.float64]
type Matrix = NDArray[np.float64]
type Cube = NDArray[np.float64]
type Indices = NDArray[np.int32]

ARRAY_TYPES: dict[Any, tuple[str, int]] = {
    Vector: ("double", 1),
    Matrix: ("double", 2),
    Cube: ("double", 3),
    Indices: ("i32", 1),
}
SCALAR_TYPES: dict[Any, str] = {float: "double", int: "i64"}


@dataclass(frozen=True)
class ScalarDensity:
    """A native `kernel` of size 1 that routines can call."""

    kernel: Kernel

    def __post_init__(self) -> None:
        if self.kernel.size != 1 or not self.kernel.is_native:
            raise ValueError(f"`kernel` must be native and of size 1, got size {self.kernel.size}.")

    def __call__(self, x: float) -> float:
        """Return the log density at `x`."""
        return self.kernel(np.array([x]))[0]


@dataclass(frozen=True)
class VectorDensity:
    """A native `kernel` of any size that routines can call."""

    kernel: Kernel

    def __call__(self, x: Vector, gradient: Vector) -> float:
        """Return the log density at `x` and fill `gradient`. Return NaN unless both are finite."""
        value, gradient[:] = self.kernel(x)
        return value if np.isfinite(value) and np.isfinite(gradient).all() else np.nan


@dataclass(frozen=True)
class VectorTransform:
    """A native `kernel` from one vector to another that routines can call."""

    kernel: CompiledTransform

    def __call__(self, x: Vector, out: Vector) -> None:
        """Fill `out` with the concatenated outputs at `x`."""
        out[:] = np.concatenate([part.ravel() for part in self.kernel(x)])


KERNEL_TYPES = (ScalarDensity, VectorDensity, VectorTransform)


@dataclass(frozen=True)
class Scalar:
    type: str  # "double", "i64" or "i1"
    register: Register


@dataclass(frozen=True)
class ArrayView:
    element: str  # "double" or "i32"
    pointer: Register
    shape: tuple[Register, ...]


@dataclass(frozen=True)
class VectorExpression:
    """A vector that is not stored. `emit_elements` computes the lanes that start at an index."""

    length: Register
    emit_elements: Callable[[VectorBuilder, Register], Register]
    has_gather: bool = False


@dataclass(frozen=True)
class Reference:
    """A record, a `Generator` or one of `KERNEL_TYPES`."""

    kind: type
    pointer: Register


@dataclass(frozen=True)
class RecordTuple:
    kind: type
    pointer: Register  # to the records' pointers
    length: Register


@dataclass(frozen=True)
class Static:
    """A Python object that is known at compile time: a module, a class or a function."""

    value: Any


type Value = Scalar | ArrayView | VectorExpression | Reference | RecordTuple | Static


def build_value(annotation: Any, read_slot: Callable[[str], Register]) -> Value:
    """Return a value of the type `annotation`, calling `read_slot` with the LLVM type of each slot."""
    if annotation in SCALAR_TYPES:
        return Scalar(SCALAR_TYPES[annotation], read_slot(SCALAR_TYPES[annotation]))
    if annotation in ARRAY_TYPES:
        element, rank = ARRAY_TYPES[annotation]
        return ArrayView(element, read_slot("ptr"), tuple(read_slot("i64") for _ in range(rank)))
    if get_origin(annotation) is tuple:
        return RecordTuple(get_args(annotation)[0], read_slot("ptr"), read_slot("i64"))
    return Reference(annotation, read_slot("ptr"))


def list_slots(value: Value) -> list[tuple[str, Register]]:
    """Return the LLVM type and the register of each slot of `value`, in the order of `build_value`."""
    match value:
        case Scalar(kind, register):
            return [(kind, register)]
        case ArrayView(_, pointer, shape):
            return [("ptr", pointer), *(("i64", size) for size in shape)]
        case Reference(_, pointer):
            return [("ptr", pointer)]
        case RecordTuple(_, pointer, length):
            return [("ptr", pointer), ("i64", length)]
        case Static():
            return []
    raise TypeError("A vector expression has no slots.")


def replace_registers(value: Value, registers: Iterator[Register]) -> Value:
    """Return a value of the same type as `value`, in the next `registers`."""
    match value:
        case Scalar(kind, _):
            return Scalar(kind, next(registers))
        case ArrayView(element, _, shape):
            return ArrayView(element, next(registers), tuple(next(registers) for _ in shape))
        case Reference(kind, _):
            return Reference(kind, next(registers))
        case RecordTuple(kind, _, _):
            return RecordTuple(kind, next(registers), next(registers))
    return value
