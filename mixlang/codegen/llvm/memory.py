"""A kernel's buffers: constants in NumPy arrays, and the rest in heap scratch space that each call owns."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mixlang.codegen.graph import layout
from mixlang.codegen.graph.layout import check_range
from mixlang.codegen.graph.nodes import Node
from mixlang.codegen.graph.simplify import get_array_key
from mixlang.codegen.llvm.writer import Register, Writer, format_address

SCRATCH = "%scratch"


@dataclass(frozen=True)
class Buffer:
    """The `length` elements that start `offset` elements after the pointer `base`."""

    base: Register
    offset: int
    length: int

    def get_pointer(self, writer: Writer, element_count: int) -> Register:
        """Emit the start address with `writer`, for an access to the first `element_count` elements."""
        check_range(0, element_count - 1, self.length)
        return writer.offset_pointer(self.base, self.offset)


class Memory:
    """Assigns buffers at compile time."""

    def __init__(self) -> None:
        self.constants: dict[Hashable, NDArray[Any]] = {}  # must outlive the machine code
        self.buffers: dict[Node, Buffer] = {}
        self.scratch_length = 0
        self._free_lists: dict[int, list[Buffer]] = {}

    def add_constant(self, array: NDArray[Any], dtype: type[np.generic]) -> Buffer:
        """Return a read-only copy of `array`, which must be one-dimensional and have `dtype`."""
        if array.dtype != dtype or array.ndim != 1:
            expected, actual = f"a vector of {np.dtype(dtype)}", f"{array.dtype} of shape {array.shape}"
            raise TypeError(f"`array` must be {expected}, got {actual}.")
        key = len(array), get_array_key(array)
        if key not in self.constants:
            # A copy is contiguous and aligned, and the caller cannot change it after the bounds checks.
            self.constants[key] = array.copy()
            self.constants[key].flags.writeable = False
        return Buffer(format_address(self.constants[key].ctypes.data), 0, len(array))

    def allocate_buffer(self, node: Node) -> Buffer:
        """Assign uninitialised scratch space to `node`."""
        # A multiple of the cache line, with space for an unaligned vector at the last element.
        length = (layout.get_padded_size(node.shape) // layout.MAX_LANES + 2) * layout.MAX_LANES
        if self._free_lists.get(length):
            self.buffers[node] = self._free_lists[length].pop()
        else:
            self.buffers[node] = Buffer(SCRATCH, self.scratch_length, length)
            self.scratch_length += length
        return self.buffers[node]

    def allocate_zeros(self, writer: Writer, node: Node) -> None:
        """Assign scratch space to `node` and zero it with `writer`, unless `node` has a buffer."""
        if node not in self.buffers:
            size = layout.get_padded_size(node.shape)
            pointer = self.allocate_buffer(node).get_pointer(writer, size)
            args = ("ptr", pointer), ("i8", "0"), ("i64", str(8 * size)), ("i1", "false")
            writer.emit(writer.format_call("llvm.memset.p0.i64", "void", *args))

    def release_buffer(self, node: Node) -> None:
        """Make the buffer of `node`, if any, reusable, which keeps the scratch space in cache."""
        if buffer := self.buffers.pop(node, None):
            self._free_lists.setdefault(buffer.length, []).append(buffer)


def copy_buffer(writer: Writer, source: Buffer, target: Buffer, element_count: int) -> None:
    """Emit with `writer` a copy of `element_count` doubles from `source` to `target`."""
    pointers = (("ptr", buffer.get_pointer(writer, element_count)) for buffer in (target, source))
    args = *pointers, ("i64", str(8 * element_count)), ("i1", "false")
    writer.emit(writer.format_call("llvm.memcpy.p0.p0.i64", "void", *args))
