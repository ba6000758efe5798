"""Compiled routines, and the conversion of their arguments to native memory."""

import ctypes
import struct
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any, get_args, get_origin

import numpy as np

from mixlang.codegen.llvm.jit import compile_assembly
from mixlang.codegen.routines.expressions import get_field_layout
from mixlang.codegen.routines.frame import Frame
from mixlang.codegen.routines.statements import Module
from mixlang.codegen.routines.values import ARRAY_TYPES, KERNEL_TYPES, Reference, Scalar, build_value

_PROTOTYPE = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64)
_DTYPES = {"double": np.dtype(np.float64), "i32": np.dtype(np.int32)}


@dataclass(frozen=True, eq=False)
class Routine[T]:
    """The machine code of a function of a record and an integer. It runs without the GIL."""

    kind: type[T]
    engine: Any

    def bind(self, record: T, scratch_size: int) -> Callable[[int], None]:
        """Return the routine on `record`, with `scratch_size` doubles for its local arrays.

        The result holds one scratch space, so only one thread may call it at a time.
        """
        marshaller, scratch = _Marshaller(), np.empty(scratch_size)
        (address,) = marshaller.convert(self.kind, record)
        function = _PROTOTYPE(self.engine.get_function_address("routine"))

        def call_routine(argument: int, _owners: object = (self, marshaller)) -> None:
            start = scratch.ctypes.data
            context = np.array([0, start, start + scratch.nbytes], np.uint64)
            function(context.ctypes.data, address, argument)
            if context[0]:
                raise IndexError(f"A routine on {self.kind.__name__} exceeded an array or its scratch space.")

        return call_routine


@cache
def compile_routine[T](function: Callable[[T, int], None]) -> Routine[T]:
    """Compile `function` and those that it calls. The result is cached for the life of the process."""
    kind, module, frame = next(iter(function.__annotations__.values())), Module(), Frame()
    parameters = [build_value(kind, lambda _: "%record"), Scalar("i64", "%argument")]
    assert isinstance(parameters[0], Reference)
    module.emit_call(frame, function, parameters)
    module.add_function("void @routine", parameters, frame, "void")
    return Routine(kind, compile_assembly(module.format_assembly(), optimize=True, promote_locals=True))


class _Marshaller:
    """Converts values to 8-byte slots, and keeps all memory that they point to alive."""

    def __init__(self) -> None:
        self._owners: list[object] = []

    def convert(self, annotation: Any, value: Any) -> list[int]:
        self._owners.append(value)
        if annotation in (int, float):
            return list(struct.unpack("Q", struct.pack("q" if annotation is int else "d", value)))
        if annotation in ARRAY_TYPES:
            element, rank = ARRAY_TYPES[annotation]
            if (value.dtype, value.ndim) != (_DTYPES[element], rank) or not value.flags.carray:
                description = f"{value.dtype} array of shape {value.shape} and strides {value.strides}"
                raise TypeError(f"Expected a writable, C-contiguous {annotation}, got a {description}.")
            return [value.ctypes.data, *value.shape]
        if get_origin(annotation) is tuple:
            pointers = [self.convert(get_args(annotation)[0], item)[0] for item in value]
            return [self._store_slots(pointers), len(pointers)]
        if not isinstance(value, annotation):
            raise TypeError(f"Expected a {annotation.__name__}, got {type(value).__name__}.")
        if annotation is np.random.Generator:
            return [value.bit_generator.ctypes.bit_generator.value]
        if annotation in KERNEL_TYPES:
            return [value.kernel.address]
        layout = get_field_layout(annotation).items()
        slots = [slot for name, (kind, _) in layout for slot in self.convert(kind, getattr(value, name))]
        return [self._store_slots(slots)]

    def _store_slots(self, slots: list[int]) -> int:
        self._owners.append(array := np.array(slots, np.uint64))
        return int(array.ctypes.data)
