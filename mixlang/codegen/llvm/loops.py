"""Emission of a scheduled graph: one nest of SIMD loops for each group of fused steps."""

import math
from collections.abc import Container, Hashable, Iterator, Sequence
from contextlib import ExitStack

import numpy as np

from mixlang.codegen.graph import layout
from mixlang.codegen.graph import nodes as graph
from mixlang.codegen.graph.nodes import Node
from mixlang.codegen.graph.operations import LOGICAL_OPS
from mixlang.codegen.llvm import instructions
from mixlang.codegen.llvm.access import Access, make_access, make_contiguous_access
from mixlang.codegen.llvm.calls import emit_call
from mixlang.codegen.llvm.instructions import LogSumAccumulator, SumAccumulator
from mixlang.codegen.llvm.linalg import emit_matrix_function
from mixlang.codegen.llvm.memory import Buffer, Memory
from mixlang.codegen.llvm.schedule import (
    Loop,
    ScatterStep,
    Step,
    get_operands,
    is_matrix_function,
    schedule_functions,
)
from mixlang.codegen.llvm.writer import Register, VectorBuilder, Writer

MIN_WIDE_LOOP_SIZE = 1000
MAX_WIDE_LOOP_STEPS = 250


def emit_functions(memory: Memory, groups: Sequence[Sequence[Node]]) -> dict[Writer, frozenset[int]]:
    """Return function bodies, each with the indices of the `groups` of materialized outputs that need it.

    A group's functions, run in order, compute it in `memory`. The input node must already have a buffer.
    """
    users: dict[Node, frozenset[int]] = {}
    for index, group in enumerate(groups):
        for node in graph.sort_topologically(group):
            users[node] = users.get(node, frozenset()) | {index}
    # An argument has all the users of its node, so it is in the same phase or an earlier one.
    functions = [
        (loops, phase)
        for phase in sorted(dict.fromkeys(users.values()), key=len, reverse=True)
        for loops in schedule_functions([node for node in users if users[node] == phase])
    ]
    outputs = [node for group in groups for node in group]
    last_readers: dict[Step, Loop] = {
        source: loop for loops, _ in functions for loop in loops for source in _iterate_sources(loop)
    }
    return {_emit_function(memory, loops, last_readers, outputs): phase for loops, phase in functions}


def _emit_function(
    memory: Memory, loops: Sequence[Loop], last_readers: dict[Step, Loop], outputs: Sequence[Node]
) -> Writer:
    writer, function_loops = Writer(), set(loops)
    scalars: dict[Node, Register] = {}
    for loop in loops:
        node = loop.steps[0]
        if isinstance(node, Node) and is_matrix_function(node):
            memory.allocate_zeros(writer, node)
            emit = emit_call if node.op == "call" else emit_matrix_function
            emit(writer, node, *(memory.buffers[each] for each in (*node.args, node)))
        else:
            # A vector stays in registers within its loop, and a scalar within its function.
            scope = {loop} if loop.shape else function_loops
            escaping_steps = {step for step in loop.steps if last_readers.get(step, loop) not in scope}
            _LoopEmitter(writer, memory, loop, scalars).emit_loops(escaping_steps)
        for source in _iterate_sources(loop):
            if last_readers[source] is loop and source not in outputs:
                memory.release_buffer(source)
    return writer


def _iterate_sources(loop: Loop) -> Iterator[Node]:
    for step in loop.steps:
        for operand in get_operands(step):
            yield operand.args[0] if operand.op == "gather" else operand


def _choose_width(loop: Loop) -> int:
    """Return the vector width of `loop`, which divides the lane count of its shape.

    Wide vectors take twice as long to compile, which only a long loop repays. In a long body they spill.
    """
    is_wide = math.prod(loop.shape) >= MIN_WIDE_LOOP_SIZE and len(loop.steps) <= MAX_WIDE_LOOP_STEPS
    return min(layout.get_lane_count(loop.shape), layout.MAX_LANES if is_wide else layout.MAX_LANES // 2)


class _LoopEmitter:
    """Emits one loop nest. The first axis is innermost and vectorized."""

    def __init__(self, writer: Writer, memory: Memory, loop: Loop, scalars: dict[Node, Register]) -> None:
        self.writer, self.memory, self.loop, self.scalars = writer, memory, loop, scalars
        self.simd = VectorBuilder(writer, _choose_width(loop))
        self.scalar = VectorBuilder(writer, 1)
        self.counters: list[Register] = ["0"] * len(loop.shape)
        self.values: dict[Node, Register] = {} if loop.shape else scalars
        self.masks: dict[Node, Register] = {}
        self.table_entries: dict[Hashable, list[Register]] = {}
        self.active_lanes: Register | None = None

    def emit_loops(self, escaping_steps: Container[Step]) -> None:
        """Emit the nest, and store the results of `escaping_steps` in buffers."""
        shape, simd = self.loop.shape, self.simd
        scatter_steps = [step for step in self.loop.steps if isinstance(step, ScatterStep)]
        accesses = {step: make_access(step.target.offsets[step.arg_index]) for step in scatter_steps}
        accumulators = {
            step: (LogSumAccumulator if step.target.value else SumAccumulator)(simd)
            for step in scatter_steps
            if accesses[step].is_loop_invariant
        }
        variables = [variable for accumulator in accumulators.values() for variable in accumulator.variables]
        for scatter_step in scatter_steps:
            self.memory.allocate_zeros(self.writer, scatter_step.target)
        with ExitStack() as outer_loops:
            for axis in reversed(range(1, len(shape))):
                self.counters[axis] = outer_loops.enter_context(self.writer.emit_loop(shape[axis]))
            with ExitStack() as inner_loop:
                if shape and (length := layout.pad_shape(shape)[0]) > simd.width:
                    vector_loop = self.writer.emit_loop(length, step=simd.width, variables=variables)
                    self.counters[0] = inner_loop.enter_context(vector_loop)
                for step in self.loop.steps:
                    if isinstance(step, ScatterStep):
                        self._emit_scatter(step, accesses[step], accumulators.get(step))
                    else:
                        self._emit_elementwise(step, is_stored=step in escaping_steps)
            for step, accumulator in accumulators.items():
                (pointer,) = self._get_pointers(self.memory.buffers[step.target], accesses[step])
                self.scalar.accumulate(accumulator.reduce_lanes(), pointer)

    def _emit_elementwise(self, node: Node, is_stored: bool) -> None:
        simd = self.simd
        if node.op in LOGICAL_OPS:
            get_operand = self._get_mask if node.op in ("and", "or", "not") else self._get_value
            self.masks[node] = instructions.emit_logical(simd, node.op, [*map(get_operand, node.args)])
            result = simd.select(self.masks[node], 1.0, 0.0)
        elif node.op == "select":
            result = simd.select(self._get_mask(node.args[0]), *map(self._get_value, node.args[1:]))
        else:
            result = instructions.emit_arithmetic(simd, node.op, [*map(self._get_value, node.args)])
        self.values[node] = result
        if is_stored:
            buffer = self.memory.allocate_buffer(node)
            simd.store(result, *self._get_pointers(buffer, make_contiguous_access(node.shape)))

    def _emit_scatter(self, step: ScatterStep, access: Access, accumulator: SumAccumulator | None) -> None:
        identity = accumulator.identity if accumulator else 0.0
        value = self._mask_padding(self._get_value(*get_operands(step)), identity)
        if accumulator:
            accumulator.add(value)
            return
        pointers = self._get_pointers(self.memory.buffers[step.target], access)
        if access.is_indexed_by_lane:
            for lane, pointer in zip(self.simd.unpack(value), pointers, strict=True):
                self.scalar.accumulate(lane, pointer)
        elif access.is_uniform_in_vector:
            self.scalar.accumulate(self.simd.sum_lanes(value), *pointers)
        else:
            self.simd.accumulate(value, *pointers)

    def _mask_padding(self, value: Register, identity: float) -> Register:
        """Return `value` with `identity` in the lanes beyond the end of the first axis."""
        shape, simd = self.loop.shape, self.simd
        if layout.pad_shape(shape) == shape:
            return value
        if self.active_lanes is None:
            remaining_count = simd.splat(self.writer.assign(f"sub i64 {shape[0]}, {self.counters[0]}"), "i64")
            lanes = ", ".join(f"i64 {lane}" for lane in range(simd.width))
            comparison = f"icmp sgt {simd.get_type('i64')} {remaining_count}, <{lanes}>"
            self.active_lanes = self.writer.assign(comparison)
        return simd.select(self.active_lanes, value, identity)

    def _get_mask(self, node: Node) -> Register:
        if node not in self.masks:
            self.masks[node] = self.simd.compare("une", self._get_value(node), 0.0)
        return self.masks[node]

    def _get_value(self, node: Node) -> Register:
        if node not in self.values:
            self.values[node] = self._load_node(node)
        return self.values[node]

    def _load_node(self, node: Node) -> Register:
        if (value := graph.get_uniform_value(node)) is not None:
            return self.simd.format_double(value)
        if node.op == "constant":
            compact = layout.undo_broadcast(node.value)
            access = make_access(np.broadcast_to(layout.get_offsets(compact.shape), node.shape))
            buffer = self.memory.add_constant(layout.flatten_padded(compact), np.float64)
            return self._load_vector(buffer, access)
        if node.op != "gather":
            return self._load_vector(self.memory.buffers[node], make_contiguous_access(node.shape))
        (source,) = node.args
        if source in self.scalars:
            return self.simd.splat(self.scalars[source])
        return self._load_vector(self.memory.buffers[source], make_access(node.offsets[0]))

    def _load_vector(self, buffer: Buffer, access: Access) -> Register:
        pointers = self._get_pointers(buffer, access)
        if access.is_indexed_by_lane:
            return self.simd.pack([self.scalar.load(pointer) for pointer in pointers])
        if access.is_loop_invariant or access.is_uniform_in_vector:
            return self.simd.splat(self.scalar.load(*pointers))
        return self.simd.load(*pointers)

    def _get_pointers(self, buffer: Buffer, access: Access) -> list[Register]:
        """Return a pointer into `buffer` for each lane if `access` needs that, or else for the first lane.

        Every load and store of a loop gets its address here, so this is where its bounds are checked.
        """
        access.check_bounds(self.loop.shape, buffer.length)
        writer = self.writer
        # Outer axes first, so that their part of the address is hoisted out of the inner loop.
        start = buffer.base
        for term in reversed(list(zip(self.counters, access.strides, strict=True))):
            start = writer.offset_pointer(start, writer.compute_index([term]))
        start = writer.offset_pointer(start, buffer.offset + access.offset)
        if access.table is None:
            return [start]
        table = self.memory.add_constant(access.table, np.int32).base
        key = table, access.table_strides
        if key not in self.table_entries or not access.is_indexed_by_lane:
            index = writer.compute_index(list(zip(self.counters, access.table_strides, strict=True)))
            first_entry = writer.offset_pointer(table, index, "i32")
            lanes = range(self.simd.width if access.is_indexed_by_lane else 1)
            pointers = (writer.offset_pointer(first_entry, lane, "i32") for lane in lanes)
            entries = [writer.assign(f"load i32, ptr {pointer}") for pointer in pointers]
            self.table_entries[key] = [writer.assign(f"zext i32 {entry} to i64") for entry in entries]
        return [writer.offset_pointer(start, entry) for entry in self.table_entries[key]]
