"""Compiled row graphs, and the validation of the arrays that they read and write."""

import ctypes
import threading
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from mixlang.codegen.graph.layout import MAX_LANES, check_range
from mixlang.codegen.llvm.jit import compile_assembly
from mixlang.codegen.rowwise.emitter import RowEmitter
from mixlang.codegen.rowwise.special import simplify_row_graph
from mixlang.codegen.rowwise.tracing import Array, TracedArray, create_input, get_width, to_node
from mixlang.common.arrays import Floats, Ints

_PROTOTYPE = ctypes.CFUNCTYPE(None, ctypes.c_int64, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_void_p)
_CACHE_LOCK = threading.Lock()


@dataclass(frozen=True, eq=False)
class IndexedRows:
    """`table[indices]`, which a kernel reads without a copy."""

    table: Floats
    indices: Ints

    def __len__(self) -> int:
        return len(self.indices)

    @property
    def shape(self) -> tuple[int, int]:
        """Return the shape of `table[indices]`."""
        return len(self.indices), self.table.shape[1]


type Operand = Floats | IndexedRows


def take_rows(operand: Operand, indices: Ints) -> IndexedRows:
    """Return the rows `indices` of `operand`, without a copy."""
    if isinstance(operand, IndexedRows):
        return IndexedRows(operand.table, operand.indices[indices])
    return IndexedRows(operand, indices)


class RowKernel:
    """Machine code that computes the traced `outputs` from the traced `inputs`. It is thread-safe."""

    def __init__(self, inputs: Sequence[TracedArray], outputs: Sequence[Array]) -> None:
        input_nodes, output_nodes = [x.node for x in inputs], simplify_row_graph([*map(to_node, outputs)])
        emitter = RowEmitter(input_nodes, output_nodes)
        self._input_widths = [*map(get_width, input_nodes)]
        self._output_widths = [*map(get_width, output_nodes)]
        self._scratch_length = emitter.scratch_length + MAX_LANES
        engine = _compile_module(emitter.format_module())
        self._owners = engine, emitter.constants  # keep the code and its constants alive
        self._constant_addresses = np.array([x.ctypes.data for x in emitter.constants], np.int64)
        self._function = _PROTOTYPE(engine.get_function_address("kernel"))

    def __call__(
        self, row_count: int, inputs: Sequence[Operand], out: Sequence[Operand] = ()
    ) -> list[Floats]:
        """Return the outputs for `row_count` rows of `inputs`. `out` holds the arrays of the first ones.

        Rows run in order, so one may read what an earlier one wrote to the table of an `IndexedRows`.
        """
        new_arrays = [np.empty((row_count, width)) for width in self._output_widths[len(out) :]]
        outputs = [*(x.table if isinstance(x, IndexedRows) else x for x in out), *new_arrays]
        if not all(array.flags.writeable for array in outputs):
            raise ValueError("`out` must be writeable.")
        if not row_count:
            return outputs
        operands: list[Operand] = [*inputs, *out, *new_arrays]
        widths = self._input_widths + self._output_widths
        layouts = np.array(
            [_get_layout(x, (row_count, width)) for x, width in zip(operands, widths, strict=True)]
        )
        addresses = np.arange(row_count)[:, None] * layouts[:, 1] + layouts[:, 0]
        for index, operand in enumerate(operands):
            if isinstance(operand, IndexedRows):
                addresses[:, index] = operand.indices * layouts[index, 1] + layouts[index, 0]
        scratch = np.zeros(self._scratch_length)
        tables = addresses.ctypes.data, self._constant_addresses.ctypes.data
        self._function(row_count, *tables, -(-scratch.ctypes.data // 64) * 64)
        return outputs


@lru_cache(maxsize=32)
def _compile_module(assembly: str) -> Any:
    return compile_assembly(assembly, optimize=True)


def _get_layout(operand: Operand, shape: tuple[int, int]) -> tuple[int, int]:
    """Return the address and the row stride of `operand`, or raise unless it is an array of `shape`."""
    array = operand.table if isinstance(operand, IndexedRows) else operand
    is_contiguous = array.ndim == 2 and (shape[1] == 1 or array.strides[1] == 8) and array.flags.aligned
    if not is_contiguous or operand.shape != shape or array.dtype != np.float64:
        raise ValueError(
            f"An operand must be float64 with shape {shape} and contiguous rows, "
            f"got {array.dtype} with shape {operand.shape} and strides {array.strides}."
        )
    if isinstance(operand, IndexedRows):
        check_range(int(operand.indices.min()), int(operand.indices.max()), len(array))
    return array.ctypes.data, array.strides[0]


def run_compiled(
    function: Callable[..., Sequence[Array]],
    *inputs: Operand,
    out: Sequence[Floats] = (),
    **constants: Hashable,
) -> list[Floats]:
    """Return `function(*inputs, **constants)`, compiled once for these widths and `constants`.

    `out` holds the arrays of the first outputs.
    """
    with _CACHE_LOCK:
        kernel = _compile_function(function, tuple(x.shape[1] for x in inputs), **constants)
    return kernel(len(inputs[0]), inputs, out)


@lru_cache(maxsize=64)
def _compile_function(
    function: Callable[..., Sequence[Array]], widths: tuple[int, ...], **constants: Hashable
) -> RowKernel:
    inputs = [*map(create_input, widths)]
    return RowKernel(inputs, function(*inputs, **constants))
