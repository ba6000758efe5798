"""Emission of a row graph as LLVM assembly.

The function is `void kernel(row_count, addresses, constants, scratch)`. `addresses` has the axes (row,
operand), and points to that row of each input and output. `constants` points to each constant vector, so
graphs that differ only in those share their code. A reduction or a rearrangement ends a stage; the vector
operations of one stage and width share a loop.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from itertools import accumulate

import numpy as np

from mixlang.codegen.graph import nodes as graph
from mixlang.codegen.graph.layout import MAX_LANES, check_range
from mixlang.codegen.graph.nodes import Node
from mixlang.codegen.graph.operations import UnsupportedOperationError
from mixlang.codegen.llvm.instructions import emit_arithmetic
from mixlang.codegen.llvm.writer import LoopVariable, Register, VectorBuilder, Writer
from mixlang.codegen.rowwise.branches import find_branches
from mixlang.codegen.rowwise.instructions import ValueEmitter, emit_compression, emit_lane_mask
from mixlang.codegen.rowwise.primitives import MAX_SHIFT
from mixlang.common.arrays import Floats

_REDUCTION_IDENTITIES = {"sum": 0.0, "log_sum": 1.0, "max": -math.inf, "min": math.inf}
_STAGE_BOUNDARIES = frozenset({*_REDUCTION_IDENTITIES, "slice", "concatenate", "compress"})
_MEMORY_OPS = frozenset({"input", "constant", "slice", "concatenate", "compress"})
_MODULE = """
{declarations}
define void @kernel(
i64 %row_count, ptr noalias %addresses, ptr noalias %constants, ptr noalias %scratch
) nounwind {{
{body}
ret void
}}
"""


class RowEmitter:
    """Emits the function that computes `outputs` from `inputs`. Its scratch space must start as zeros."""

    def __init__(self, inputs: Sequence[Node], outputs: Sequence[Node]) -> None:
        self.writer, self.constants = Writer(), list[Floats]()
        self.simd = VectorBuilder(self.writer, MAX_LANES)
        self.scalars = ValueEmitter(VectorBuilder(self.writer, 1), self._load_scalar)
        self.scratch_length = 0
        self.pointers: dict[Node, Register] = {}
        self.output_pointers: defaultdict[Node, list[Register]] = defaultdict(list)
        self.nodes = graph.sort_topologically(outputs)
        self.stages: dict[Node, int] = {}
        for node in self.nodes:
            if node.shape and node.shape[0] < MAX_LANES:
                raise UnsupportedOperationError(f"a row of width {node.shape[0]}")
            stage = max((self.stages[arg] for arg in node.args), default=0)
            self.stages[node] = stage + (node.op in _STAGE_BOUNDARIES)
        with self.writer.emit_loop("%row_count") as row:
            start = self.writer.assign(f"mul i64 {row}, {len(inputs) + len(outputs)}")
            entries = self.writer.offset_pointer("%addresses", start, "ptr")
            for index, node in enumerate([*inputs, *outputs]):
                pointer = self.writer.assign(
                    f"load ptr, ptr {self.writer.offset_pointer(entries, index, 'ptr')}"
                )
                if index < len(inputs):
                    self.pointers[node] = pointer
                else:
                    self.output_pointers[node].append(pointer)
            self._emit_row()

    def format_module(self) -> str:
        """Return the assembly of the module."""
        declarations = "\n".join(sorted(self.writer.declarations))
        return _MODULE.format(declarations=declarations, body="\n".join(self.writer.lines))

    def _emit_row(self) -> None:
        self._allocate_buffers()
        for stage in range(max(self.stages.values()) + 1):
            loops: defaultdict[int, list[Node]] = defaultdict(list)
            for node in self.nodes:
                if node.op in _REDUCTION_IDENTITIES:
                    if self.stages[node] == stage + 1:
                        loops[node.args[0].shape[0]].append(node)
                elif self.stages[node] == stage:
                    self._prepare_node(node)
                    is_computed = node.op not in _MEMORY_OPS and node.op != "gather"
                    if node.shape and (is_computed or self._get_destinations(node)):
                        loops[node.shape[0]].append(node)
            for width, nodes in loops.items():
                self._emit_loop(width, nodes)
        for node, pointers in self.output_pointers.items():
            for pointer in () if node.shape else pointers:
                self.scalars.simd.store(self.scalars.get_value(node), pointer)

    def _allocate_buffers(self) -> None:
        """Assign scratch space to each computed vector that is read outside its own loop."""
        self.buffers: dict[Node, Register] = {}
        for node in self.nodes:
            stage = self.stages[node] - (node.op in _REDUCTION_IDENTITIES)
            if node.op == "compress":
                self._allocate_buffer(node, node.args[0].shape[0])
            if node.op == "concatenate":  # each part is stored directly in the whole
                offsets = [0, *accumulate(arg.shape[0] for arg in node.args)]
                check_range(0, node.shape[0] - 1, offsets[-1])
                self.pointers[node] = start = self._allocate_scratch(offsets[-1])
                for arg, offset in zip(node.args, offsets, strict=False):
                    self.output_pointers[arg].append(self.writer.offset_pointer(start, offset))
                continue
            for arg in node.args:
                if not arg.shape or arg in self.buffers:
                    continue
                if node.op == "slice" and node.value + node.shape[0] > arg.shape[0]:
                    check_range(0, node.value + node.shape[0] - 1, arg.shape[0] + MAX_SHIFT)
                    self._allocate_buffer(arg, arg.shape[0])  # only scratch space is followed by zeros
                elif node.op in ("slice", "compress"):
                    if arg.op not in ("input", "slice"):
                        self._allocate_buffer(arg, arg.shape[0])
                elif self.stages[arg] < stage and arg.op not in _MEMORY_OPS and arg.op != "gather":
                    self._allocate_buffer(arg, arg.shape[0])

    def _allocate_buffer(self, node: Node, width: int) -> None:
        self.buffers[node] = self._allocate_scratch(width)

    def _allocate_scratch(self, width: int) -> Register:
        pointer = self.writer.offset_pointer("%scratch", self.scratch_length)
        self.scratch_length += math.ceil((width + MAX_SHIFT) / MAX_LANES) * MAX_LANES
        return pointer

    def _get_pointer(self, node: Node) -> Register:
        return self.buffers.get(node) or self.pointers[node]

    def _get_destinations(self, node: Node) -> list[Register]:
        is_buffered = node in self.buffers and node.op != "compress"
        return self.output_pointers.get(node, []) + ([self.buffers[node]] if is_buffered else [])

    def _prepare_node(self, node: Node) -> None:
        """Emit the part of `node` that precedes the loops of its stage."""
        if not node.shape:
            self.scalars.get_value(node)
        elif node.op == "constant" and graph.get_uniform_value(node) is None:
            entry = self.writer.offset_pointer("%constants", len(self.constants), "ptr")
            self.pointers[node] = self.writer.assign(f"load ptr, ptr {entry}")
            self.constants.append(np.array(node.value, np.float64))  # a private, contiguous copy
        elif node.op == "slice":
            self.pointers[node] = self.writer.offset_pointer(self._get_pointer(node.args[0]), node.value)
        elif node.op == "compress":
            source, threshold = node.args
            check_range(0, node.shape[0] - 1, source.shape[0])
            self.pointers[node] = self.buffers[node]
            pointers = self._get_pointer(source), self.buffers[node]
            emit_compression(
                self.simd, *pointers, self.scalars.get_value(threshold), source.shape[0], node.shape[0]
            )

    def _load_scalar(self, node: Node) -> Register | None:
        return self.scalars.simd.load(self.pointers[node]) if node.op == "input" else None

    def _emit_loop(self, width: int, nodes: Sequence[Node]) -> None:
        simd, writer, members = self.simd, self.writer, set(nodes)
        accumulators = {
            node: LoopVariable(simd.type, simd.format_double(_REDUCTION_IDENTITIES[node.op]))
            for node in nodes
            if node.op in _REDUCTION_IDENTITIES
        }
        with writer.emit_loop(width, step=simd.width, variables=[*accumulators.values()]) as counter:
            # The last vector overlaps the one before it, so that no access passes the end of the row.
            column, is_new = emit_lane_mask(simd, counter, width)

            def load_vector(node: Node) -> Register | None:
                if node.op == "gather":
                    return simd.splat(self.scalars.get_value(node.args[0]))
                if node in members and node.op not in _MEMORY_OPS:
                    return None
                return simd.load(writer.offset_pointer(self.pointers.get(node) or self.buffers[node], column))

            branches = find_branches(
                nodes, [x for x in nodes if x in accumulators or self._get_destinations(x)]
            )
            conditional_nodes = {node for branch_nodes in branches.values() for node in branch_nodes}
            vectors = ValueEmitter(simd, load_vector, branches)
            for node in (x for x in nodes if x not in conditional_nodes):
                if node in accumulators:
                    value = vectors.get_value(node.args[0])
                    value = simd.select(is_new, value, _REDUCTION_IDENTITIES[node.op]) if is_new else value
                    accumulators[node].value = _combine_values(simd, node.op, accumulators[node].value, value)
                    continue
                value = vectors.get_value(node)
                for pointer in self._get_destinations(node):
                    simd.store(value, writer.offset_pointer(pointer, column))
        for node, accumulator in accumulators.items():
            self.scalars.values[node] = _reduce_lanes(simd, node.op, accumulator.value)


def _combine_values(simd: VectorBuilder, op: str, total: Register, value: Register) -> Register:
    if op in ("sum", "log_sum"):
        return simd.compute("add" if op == "sum" else "mul", total, value)
    return simd.select(simd.compare("ogt" if op == "max" else "olt", value, total), value, total)


def _reduce_lanes(simd: VectorBuilder, op: str, vector: Register) -> Register:
    if op == "log_sum":
        return simd.sum_lanes(emit_arithmetic(simd, "log", [vector]))
    if op == "sum":
        return simd.sum_lanes(vector)
    name = f"llvm.vector.reduce.f{op}.v{simd.width}f64"
    return simd.writer.assign(simd.writer.format_call(name, "double", (simd.type, vector), flags="nnan"))
