"""Cholesky factors and triangular inverses, of one matrix or of a batch with one matrix per SIMD lane."""

from collections.abc import Callable
from itertools import batched

from mixlang.codegen.graph import layout
from mixlang.codegen.graph.nodes import Node
from mixlang.codegen.llvm.memory import Buffer
from mixlang.codegen.llvm.writer import LoopVariable, Register, VectorBuilder, Writer

type Addresser = Callable[[Register, Register, Register], Register]
"""Maps a matrix pointer, a row and a column to the pointer to that element."""


def emit_matrix_function(writer: Writer, node: Node, *buffers: Buffer) -> None:
    """Emit with `writer` the matrix function `node`, from its arguments' `buffers` to the last of them.

    Only the lower triangle is written. It must be zeroed, because the dot products include elements that
    are not yet written.
    """
    shape = node.shape
    if len(shape) not in (2, 3) or shape[-1] != shape[-2] or any(arg.shape != shape for arg in node.args):
        raise ValueError(f"`node` must be a square matrix or a vector of them, got shape {shape}.")
    pointers = [buffer.get_pointer(writer, layout.get_padded_size(shape)) for buffer in buffers]
    is_batched = len(shape) == 3
    simd = VectorBuilder(writer, layout.get_lane_count(shape) if is_batched else 1)
    row_stride, column_stride = layout.get_strides(shape)[-2:]
    with writer.emit_loop(shape[0] if is_batched else 1, step=simd.width) as batch_index:

        def locate(matrix: Register, row: Register, column: Register) -> Register:
            index = writer.compute_index([(row, row_stride), (column, column_stride)], batch_index)
            return writer.offset_pointer(matrix, index)

        _EMITTERS[node.op](simd, shape[-1], locate, *pointers)


def _emit_dot(
    simd: VectorBuilder, first: Register | int, last: Register, get_pointers: Callable[[Register], list[str]]
) -> Register:
    """Return the sum from `first` to `last` of the products of each pair in the list from `get_pointers`."""
    total = LoopVariable(simd.type, simd.format_double(0.0))
    with simd.writer.emit_loop(simd.writer.assign(f"add i64 {last}, 1"), first, variables=[total]) as k:
        (a, b), *other_pairs = batched(map(simd.load, get_pointers(k)), 2, strict=True)
        term = simd.compute("mul", a, b)
        for a, b in other_pairs:
            term = simd.multiply_add(a, b, term)
        total.value = simd.compute("add", term, total.value)
    return total.value


def _emit_cholesky(simd: VectorBuilder, size: int, locate: Addresser, matrix: str, lower: str) -> None:
    def emit_residual(i: Register, j: Register) -> Register:
        dot = _emit_dot(simd, 0, j, lambda k: [locate(lower, i, k), locate(lower, j, k)])
        return simd.compute("sub", simd.load(locate(matrix, i, j)), dot)

    with simd.writer.emit_loop(size) as j:
        scale = simd.compute("div", 1.0, simd.call_intrinsic("sqrt", emit_residual(j, j)))
        with simd.writer.emit_loop(size, j) as i:
            simd.store(simd.compute("mul", emit_residual(i, j), scale), locate(lower, i, j))


def _emit_inverse(simd: VectorBuilder, size: int, locate: Addresser, lower: str, inverse: str) -> None:
    with simd.writer.emit_loop(size) as i:
        scale = simd.compute("div", -1.0, simd.load(locate(lower, i, i)))
        with simd.writer.emit_loop(simd.writer.assign(f"add i64 {i}, 1")) as j:
            dot = _emit_dot(simd, j, i, lambda k: [locate(lower, i, k), locate(inverse, k, j)])
            simd.store(simd.compute("mul", dot, scale), locate(inverse, i, j))
        simd.store(simd.compute("sub", 0.0, scale), locate(inverse, i, i))


def _emit_inverse_cholesky_adjoint(
    simd: VectorBuilder, size: int, locate: Addresser, root: str, adjoint: str, result: str
) -> None:
    """Emit the adjoint of a matrix, given the inverse `root` K of its Cholesky factor and the `adjoint` of K.

    With F the lower triangle and half the diagonal, it is F(K'T + T'K) for T = -F(adjoint K') K. Each of
    the three passes overwrites only elements of `result` that it no longer reads.
    """

    def emit_pass(emit_element: Callable[[Register, Register], Register], diagonal_scale: float) -> None:
        with simd.writer.emit_loop(size) as i:
            with simd.writer.emit_loop(simd.writer.assign(f"add i64 {i}, 1")) as j:
                simd.store(emit_element(i, j), locate(result, i, j))
            diagonal = locate(result, i, i)
            simd.store(simd.compute("mul", simd.load(diagonal), diagonal_scale), diagonal)

    def emit_inner(i: Register, j: Register) -> Register:
        dot = _emit_dot(simd, 0, j, lambda k: [locate(adjoint, i, k), locate(root, j, k)])
        return simd.compute("mul", dot, -1.0)

    def emit_right_product(i: Register, j: Register) -> Register:
        return _emit_dot(simd, j, i, lambda k: [locate(result, i, k), locate(root, k, j)])

    def emit_symmetric_product(i: Register, j: Register) -> Register:
        factors = (root, i), (result, j), (result, i), (root, j)
        return _emit_dot(simd, i, str(size - 1), lambda k: [locate(x, k, column) for x, column in factors])

    emit_pass(emit_inner, 0.5)
    emit_pass(emit_right_product, 1.0)
    emit_pass(emit_symmetric_product, 0.5)


_EMITTERS: dict[str, Callable[..., None]] = {
    "cholesky": _emit_cholesky,
    "inverse": _emit_inverse,
    "inverse_cholesky_adjoint": _emit_inverse_cholesky_adjoint,
}
