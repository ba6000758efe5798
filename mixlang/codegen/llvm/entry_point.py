"""The C calling convention of kernels, and the LLVM module that implements it for a graph."""

import ctypes
import math
from collections.abc import Mapping
from dataclasses import dataclass
from enum import IntEnum
from itertools import chain, islice

from mixlang.codegen.graph import nodes as graph
from mixlang.codegen.graph.nodes import Node
from mixlang.codegen.graph.simplify import simplify_graph
from mixlang.codegen.llvm.loops import emit_functions
from mixlang.codegen.llvm.memory import SCRATCH, Buffer, Memory, copy_buffer
from mixlang.codegen.llvm.writer import Writer


class Status(IntEnum):
    """A kernel's return value. nutpie treats a positive one as a divergence, and stops at a negative one."""

    OK = 0
    NOT_FINITE = 3
    OUT_OF_MEMORY = -1
    SIZE_MISMATCH = -2
    EXCEPTION = -3


_POINTER, _SIZE = ctypes.c_void_p, ctypes.c_size_t
DENSITY_PROTOTYPE = ctypes.CFUNCTYPE(ctypes.c_int64, _SIZE, _POINTER, _POINTER, _POINTER, _POINTER)
"""`status f(size, x, gradient, logp, unused)`"""
MAPPER_PROTOTYPE = ctypes.CFUNCTYPE(ctypes.c_int64, _SIZE, _SIZE, _POINTER, _POINTER, _POINTER)
"""`status f(size, out_size, x, out, unused)`"""

GRADIENT_OFFSET = 1e-100
"""Added to each gradient, because nutpie panics at an exact zero, as on a plateau."""

_DECLARATIONS = """
declare noalias ptr @malloc(i64)
declare void @free(ptr)
declare ptr @llvm.ptrmask.p0.i64(ptr, i64)
"""
_ENTRY = """
define i64 @{name}({parameters}, ptr %x, {output_parameters}, ptr %unused) nounwind {{
check_sizes:
%is_size_valid = icmp eq i64 %size, {size}
%is_out_size_valid = {out_size_check}
%are_sizes_valid = and i1 %is_size_valid, %is_out_size_valid
br i1 %are_sizes_valid, label %allocate, label %size_mismatch
size_mismatch:
ret i64 {status.SIZE_MISMATCH:d}
allocate:
%block = call ptr @malloc(i64 {byte_count})
%unaligned = getelementptr i8, ptr %block, i64 63
{scratch} = call ptr @llvm.ptrmask.p0.i64(ptr %unaligned, i64 -64)
%is_null = icmp eq ptr %block, null
br i1 %is_null, label %out_of_memory, label %entry
out_of_memory:
ret i64 {status.OUT_OF_MEMORY:d}
{body}
call void @free(ptr %block)
%is_finite = fcmp oeq double {sentinel}, 0.0
%status = select i1 %is_finite, i64 {status.OK:d}, i64 {status.NOT_FINITE:d}
ret i64 %status
}}
"""


@dataclass(frozen=True, eq=False)
class EntryPoint:
    """A function `name` that returns `Status.NOT_FINITE` unless the scalar `sentinel` is 0.

    `results` maps its output pointer parameters to vectors or scalars. A single result has the mapper's
    prototype.
    """

    name: str
    results: Mapping[str, Node]
    sentinel: Node

    @property
    def outputs(self) -> dict[str, Node]:
        """The results that are not empty."""
        return {name: node for name, node in self.results.items() if math.prod(node.shape)}


def build_module(point: Node, *entries: EntryPoint) -> tuple[str, Memory]:
    """Return the assembly of `entries`, functions of the input `point`, and the memory that it refers to.

    What several entries compute is emitted once.
    """
    roots = [[*entry.outputs.values(), entry.sentinel] for entry in entries]
    nodes = iter(simplify_graph([*map(graph.materialize_node, chain(*roots))], vectorize=True))
    groups, memory = [list(islice(nodes, len(group))) for group in roots], Memory()
    size, point_buffer = math.prod(point.shape), memory.allocate_buffer(point)
    functions = emit_functions(memory, groups)
    writers, definitions = [Writer() for _ in entries], []
    for entry_index, (entry, writer, group) in enumerate(zip(entries, writers, groups, strict=True)):
        copy_buffer(writer, Buffer("%x", 0, size), point_buffer, size)
        for index, users in enumerate(functions.values()):
            if entry_index in users:
                writer.emit(f"call void @part{index}(ptr {SCRATCH})")
        definitions.append(_format_entry(entry, size, writer, memory, group))
    declarations = set().union(*(writer.declarations for writer in (*writers, *functions)))
    parts = map(_format_function, range(len(functions)), functions, strict=True)
    return "\n".join([_DECLARATIONS, *sorted(declarations), *parts, *definitions]), memory


def _format_entry(entry: EntryPoint, size: int, writer: Writer, memory: Memory, outputs: list[Node]) -> str:
    """Return the definition of `entry`, whose instructions in `writer` compute `outputs` in `memory`."""
    sizes = {name: math.prod(node.shape) for name, node in entry.results.items()}
    for name, output in zip(entry.outputs, outputs[:-1], strict=True):
        copy_buffer(writer, memory.buffers[output], Buffer(name, 0, sizes[name]), sizes[name])
    sentinel_value = writer.assign(f"load double, ptr {memory.buffers[outputs[-1]].get_pointer(writer, 1)}")
    is_mapper = len(sizes) == 1
    return _ENTRY.format(
        name=entry.name,
        parameters="i64 %size, i64 %out_size" if is_mapper else "i64 %size",
        output_parameters=", ".join(f"ptr {name}" for name in sizes),
        size=size,
        out_size_check=f"icmp eq i64 %out_size, {sum(sizes.values())}" if is_mapper else "and i1 true, true",
        byte_count=8 * memory.scratch_length + 64,
        scratch=SCRATCH,
        body="\n".join(writer.lines),
        sentinel=sentinel_value,
        status=Status,
    )


def _format_function(index: int, writer: Writer) -> str:
    header = f"define internal void @part{index}(ptr noalias align 64 {SCRATCH}) nounwind noinline {{"
    return "\n".join([header, *writer.lines, "ret void", "}"])
