"""The instructions of a row graph's elementwise operations, loops and compressions."""

import math
from collections.abc import Callable, Mapping, Sequence

from mixlang.codegen.graph import nodes as graph
from mixlang.codegen.graph.nodes import Node
from mixlang.codegen.graph.operations import LOGICAL_OPS
from mixlang.codegen.llvm.instructions import emit_arithmetic, emit_logical
from mixlang.codegen.llvm.writer import LoopVariable, Register, VectorBuilder
from mixlang.codegen.rowwise.branches import Branch
from mixlang.codegen.rowwise.primitives import LoopBody

_SPLITMIX_STEPS = ((30, 0xBF58476D1CE4E5B9 - 2**64), (27, 0x94D049BB133111EB - 2**64), (31, 1))
_COMPRESSION_LANES = 64


class ValueEmitter:
    """Emits each node once with `simd`. `load` returns the register of a node that is not computed here.

    The nodes of `branches` run only in the rows that select them.
    """

    def __init__(
        self,
        simd: VectorBuilder,
        load: Callable[[Node], Register | None],
        branches: Mapping[Branch, Sequence[Node]] | None = None,
    ) -> None:
        self.simd, self.load, self.branches = simd, load, branches or {}
        self.values: dict[Node, Register] = {}
        self.masks: dict[Node, Register] = {}

    def get_value(self, node: Node) -> Register:
        """Return the register of `node`. Visiting nodes in topological order keeps the recursion shallow."""
        if node not in self.values:
            if (value := graph.get_uniform_value(node)) is not None:
                return self.simd.format_double(value)
            self.values[node] = self.load(node) or self._emit_operation(node)
        return self.values[node]

    def get_mask(self, node: Node) -> Register:
        """Return the mask of the lanes in which `node` is not 0."""
        value = self.get_value(node)
        return self.masks.get(node) or self.simd.compare("une", value, 0.0)

    def _emit_operation(self, node: Node) -> Register:
        simd = self.simd
        if node.op in LOGICAL_OPS:
            get_operand = self.get_mask if node.op in ("and", "or", "not") else self.get_value
            self.masks[node] = emit_logical(simd, node.op, [*map(get_operand, node.args)])
            return simd.select(self.masks[node], 1.0, 0.0)
        if (node, 1) in self.branches or (node, 2) in self.branches:
            return self._emit_branches(node)
        if node.op == "select":
            return simd.select(self.get_mask(node.args[0]), *map(self.get_value, node.args[1:]))
        args = [*map(self.get_value, node.args)]
        if node.op == "while":
            return _emit_while(simd, node.value, self.get_mask(node.args[0]), args)
        return _emit_uniform(simd, *args) if node.op == "uniform" else emit_arithmetic(simd, node.op, args)

    def _emit_branches(self, select: Node) -> Register:
        """Emit `select`, whose condition is the same in all lanes, as a conditional jump."""
        writer, condition = self.simd.writer, _emit_any(self.simd, self.get_mask(select.args[0]))
        name, incoming = f"branch.{condition[1:]}", []
        writer.emit(f"br i1 {condition}, label %{name}.1, label %{name}.2")
        outer_values, outer_masks = self.values, self.masks
        for index in (1, 2):
            writer.block = f"{name}.{index}"
            writer.emit(f"{writer.block}:")
            self.values, self.masks = dict(outer_values), dict(outer_masks)
            for node in self.branches.get((select, index), ()):
                self.get_value(node)
            value = self.get_value(select.args[index])
            incoming.append(f"[{value}, %{writer.block}]")
            writer.emit(f"br label %{name}.end")
        self.values, self.masks, writer.block = outer_values, outer_masks, f"{name}.end"
        writer.emit(f"{writer.block}:")
        return writer.assign(f"phi {self.simd.type} {', '.join(incoming)}")


def _emit_any(simd: VectorBuilder, mask: Register) -> Register:
    bits = simd.writer.assign(f"bitcast {simd.get_type('i1')} {mask} to i{simd.width}")
    return simd.writer.assign(f"icmp ne i{simd.width} {bits}, 0")


def _emit_repetition(
    simd: VectorBuilder,
    condition: Register,
    variables: Sequence[LoopVariable],
    emit_body: Callable[[], Register],
) -> None:
    """Emit a while loop. `emit_body` updates `variables`, and returns the next value of `condition`."""
    writer = simd.writer
    preheader, name = writer.block, f"while{len(writer.lines)}.{condition[1:]}"
    initial_values = [variable.value for variable in variables]
    branch = f"label %{name}, label %{name}.end"
    writer.lines += [f"br i1 {condition}, {branch}", f"{name}:"]
    writer.block, header_index = name, len(writer.lines)
    for index, variable in enumerate(variables):
        variable.value = f"%{name}.c{index}"
    writer.lines += [f"br i1 {emit_body()}, {branch}", f"{name}.end:"]
    phis = [
        f"phi {variable.type} [{initial}, %{preheader}], [{variable.value}, %{writer.block}]"
        for variable, initial in zip(variables, initial_values, strict=True)
    ]
    writer.lines[header_index:header_index] = [f"%{name}.c{index} = {phi}" for index, phi in enumerate(phis)]
    writer.block = f"{name}.end"
    for variable, phi in zip(variables, phis, strict=True):
        variable.value = writer.assign(phi)


def _emit_while(
    simd: VectorBuilder, body: LoopBody, is_active: Register, state: Sequence[Register]
) -> Register:
    variables = [LoopVariable(simd.type, value) for value in state]

    def emit_iteration() -> Register:
        emitter = ValueEmitter(simd, dict(zip(body.inputs, [x.value for x in variables], strict=True)).get)
        for node in graph.sort_topologically(body.outputs):
            emitter.get_value(node)
        for variable, output in zip(variables, body.outputs, strict=True):
            variable.value = emitter.get_value(output)
        return _emit_any(simd, emitter.get_mask(body.outputs[0]))

    _emit_repetition(simd, _emit_any(simd, is_active), variables, emit_iteration)
    return variables[1].value


def _emit_uniform(simd: VectorBuilder, first: Register, second: Register) -> Register:
    """Apply SplitMix64's output function to the sum of two bit patterns, and map 52 bits to (0, 1)."""
    assign, kind, constant = simd.writer.assign, simd.get_type("i64"), simd.format_constant
    operands = [assign(f"bitcast {simd.type} {x} to {kind}") for x in (first, second)]
    bits = assign(f"add {kind} {', '.join(operands)}")
    for shift, multiplier in _SPLITMIX_STEPS:
        bits = assign(f"xor {kind} {bits}, {assign(f'lshr {kind} {bits}, {constant(shift)}')}")
        bits = assign(f"mul {kind} {bits}, {constant(multiplier)}")
    bits = assign(f"or {kind} {assign(f'lshr {kind} {bits}, {constant(12)}')}, {constant(1023 << 52)}")
    return simd.compute("sub", assign(f"bitcast {kind} {bits} to {simd.type}"), 1 - 2.0**-53)


def emit_lane_mask(simd: VectorBuilder, counter: Register, width: int) -> tuple[Register, Register | None]:
    """Return the column of the vector at `counter`, moved back to fit `width`, and its unvisited lanes."""
    if width % simd.width == 0:
        return counter, None
    writer, last_column = simd.writer, str(width - simd.width)
    column = writer.assign(writer.format_call("llvm.smin.i64", "i64", ("i64", counter), ("i64", last_column)))
    overlap = simd.splat(writer.assign(f"sub i64 {counter}, {column}"), "i64")
    lanes = ", ".join(f"i64 {lane}" for lane in range(simd.width))
    return column, writer.assign(f"icmp sle {simd.get_type('i64')} {overlap}, <{lanes}>")


def emit_compression(
    simd: VectorBuilder, source: Register, target: Register, threshold: Register, width: int, capacity: int
) -> None:
    """Copy the values above `threshold` from `source` to `target`, which both hold `width` values.

    Pad `target` with `threshold` to `capacity` values, and store NaN first if there are more.
    """
    writer, scalar = simd.writer, VectorBuilder(simd.writer, 1)
    with writer.emit_loop(capacity, step=simd.width) as column:  # scratch space is padded
        simd.store(simd.splat(threshold), writer.offset_pointer(target, column))
    count = LoopVariable("i64", "0")

    def emit_chunk(start: Register | int, lane_count: int) -> None:
        wide, chunk = VectorBuilder(writer, lane_count), writer.offset_pointer(source, start)
        mask = wide.compare("ogt", wide.load(chunk), wide.splat(threshold))
        kind = f"i{lane_count}"
        bits = LoopVariable(kind, writer.assign(f"bitcast {wide.get_type('i1')} {mask} to {kind}"))

        def copy_lowest_lane() -> Register:
            lane = writer.assign(
                writer.format_call(f"llvm.cttz.{kind}", kind, (kind, bits.value), ("i1", "true"))
            )
            lane = lane if kind == "i64" else writer.assign(f"zext {kind} {lane} to i64")
            scalar.store(
                scalar.load(writer.offset_pointer(chunk, lane)), writer.offset_pointer(target, count.value)
            )
            count.value = writer.assign(f"add i64 {count.value}, 1")
            bits.value = writer.assign(
                f"and {kind} {bits.value}, {writer.assign(f'sub {kind} {bits.value}, 1')}"
            )
            return writer.assign(f"icmp ne {kind} {bits.value}, 0")

        _emit_repetition(
            simd, writer.assign(f"icmp ne {kind} {bits.value}, 0"), [bits, count], copy_lowest_lane
        )

    remainder = width % _COMPRESSION_LANES
    if width > remainder:
        with writer.emit_loop(width - remainder, step=_COMPRESSION_LANES, variables=[count]) as column:
            emit_chunk(column, _COMPRESSION_LANES)
    if remainder:
        emit_chunk(width - remainder, remainder)
    has_overflow = writer.assign(f"icmp sgt i64 {count.value}, {capacity}")
    scalar.store(scalar.select(has_overflow, math.nan, scalar.load(target)), target)
