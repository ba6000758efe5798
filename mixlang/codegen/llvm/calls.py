"""Calls from one kernel to another."""

import math

from mixlang.codegen.graph.nodes import Node
from mixlang.codegen.llvm.memory import Buffer
from mixlang.codegen.llvm.writer import Writer, format_address


def emit_call(writer: Writer, node: Node, source: Buffer, target: Buffer) -> None:
    """Emit with `writer` the call `node` on the point in `source`.

    `target` receives the callee's status and then its outputs: a log density and its gradient, or a vector.
    """
    (address, is_density), size, out_size = node.value, math.prod(node.args[0].shape), node.shape[0] - 1
    if is_density and out_size != size + 1:
        raise ValueError(f"`node` must have {size + 2} elements for a density, got {out_size + 1}.")
    point, status_pointer = source.get_pointer(writer, size), target.get_pointer(writer, out_size + 1)
    outputs = writer.offset_pointer(status_pointer, 1)
    if is_density:
        arguments = f"i64 {size}, ptr {point}, ptr {writer.offset_pointer(outputs, 1)}, ptr {outputs}"
    else:
        arguments = f"i64 {size}, i64 {out_size}, ptr {point}, ptr {outputs}"
    status = writer.assign(f"call i64 {format_address(address)}({arguments}, ptr null)")
    writer.emit(f"store double {writer.assign(f'sitofp i64 {status} to double')}, ptr {status_pointer}")
