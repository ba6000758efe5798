"""Compilation of expressions and distributions to kernels over blocks of rows, for large results.

The kernels trace the same NumPy code that small results run. Arrays here have the axes (row, draw).
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from mixlang.backends.numpy import NumPyBuilder
from mixlang.codegen.rowwise.kernel import IndexedRows, Operand, RowKernel, take_rows
from mixlang.codegen.rowwise.random import TracedGenerator, encode_counters
from mixlang.codegen.rowwise.tracing import Array, TracedArray, create_input, to_node
from mixlang.common.arrays import Bools, Floats, Ints
from mixlang.functions.registry import FUNCTIONS
from mixlang.ir.evaluate import Draws, evaluate_expression
from mixlang.ir.expressions import Apply, AxisData, Const, Data, Expr, Linear, Ref, is_scalar
from mixlang.results.variables import count_draws

MAX_FUSED_COLUMNS = 12  # more dense columns than this go through one matrix product

type InputReader = Callable[[int, AxisData], Operand]
"""Returns a kernel's input, given the index of a block's first row and the block."""

type BlockKernel = Callable[[int, AxisData], Floats | None]
"""Returns a block's values with axes (row, entry, draw), or None if an argument is out of range."""


@dataclass(frozen=True, eq=False)
class SumTerms:
    """The terms of weighted sums. A term is one of the `rows` of a block, at one of `points`."""

    sum_indices: Ints  # ascending from 0, without gaps
    rows: Ints
    weights: Floats
    points: Floats  # with axes (term, dimension)


type SumKernel = Callable[[AxisData, SumTerms], Floats | None]
"""Returns sums over a block with axes (sum, entry, draw), or None if an argument is out of range."""


class BlockTracer:
    """Records computations on `draws` and on a block of rows that is not known yet."""

    def __init__(self, draws: Draws) -> None:
        self.draws, self.draw_count = draws, count_draws(draws)
        self.is_valid: Array = np.True_
        self._inputs: list[tuple[TracedArray, InputReader]] = []
        self._values: dict[Expr, Array] = {}

    def add_input(self, width: int, read: InputReader) -> Array:
        """Return an input of `width` columns, which `read` supplies for each block."""
        self._inputs.append((array := create_input(width), read))
        return array

    def with_draws(self, draws: Draws) -> BlockTracer:
        """Return a tracer of equally many `draws`, whose results this one can compile."""
        tracer = BlockTracer(draws)
        tracer._inputs = self._inputs
        return tracer

    def bind_expr(self, expr: Expr, value: Array) -> None:
        """Use `value` for `expr`."""
        self._values[expr] = value

    def create_generator(self, rng: np.random.Generator) -> TracedGenerator:
        """Return a generator seeded by `rng`, whose variates depend on the row's index and not its block."""

        def read_states(start: int, block: AxisData) -> Floats:
            return encode_counters(np.arange(start, start + block.size)[:, None] * self.draw_count)

        return TracedGenerator(rng, self.add_input(1, read_states), self.draw_count)

    def trace_expr(self, expr: Expr) -> Array:
        """Return `expr`, as a NumPy array if it is the same in all rows."""
        if expr not in self._values:
            self._values[expr] = self._trace_node(expr)
        return self._values[expr]

    def _trace_node(self, expr: Expr) -> Array:
        if is_scalar(expr):
            return evaluate_expression(expr, AxisData(1), self.draws).T
        match expr:
            case Data(key):
                return self.add_input(1, lambda _, block: np.asarray(block.values[key], float)[:, None])
            case Ref(name, index):
                table = np.ascontiguousarray(self.draws[name].T, float)
                return self.add_input(table.shape[1], lambda _, x: IndexedRows(table, x.codes[str(index)]))
            case Apply(function, args):
                return FUNCTIONS[function].numpy(*map(self.trace_expr, args))
        assert isinstance(expr, Linear)
        return self._trace_linear(expr)

    def _trace_linear(self, expr: Linear) -> Array:
        parts, terms = [self.trace_expr(expr.offset)], expr.terms
        dense = Linear(tuple(t for t in terms if isinstance(t.column, Data) and is_scalar(t.ref)))
        if len(dense.terms) > MAX_FUSED_COLUMNS:
            terms = tuple(t for t in terms if not (isinstance(t.column, Data) and is_scalar(t.ref)))
            columns = [term.column for term in dense.terms]
            coefficients = np.vstack(
                [self.trace_expr(Linear((replace(term, column=Const(1.0)),))) for term in dense.terms]
            )

            def multiply_columns(_: int, block: AxisData) -> Floats:
                return np.asarray(
                    np.vstack([evaluate_expression(x, block, {}) for x in columns]).T @ coefficients
                )

            parts.append(self.add_input(coefficients.shape[1], multiply_columns))
        for term in terms:
            scale = 1.0 if term.scale is None else self.trace_expr(term.scale)
            parts.append(self.trace_expr(term.ref) * scale * self.trace_expr(term.column))
        return sum(sorted(parts, key=lambda part: isinstance(part, TracedArray)))  # constants fold first

    def compile_entries(self, entries: Sequence[Array]) -> BlockKernel:
        """Return the kernel whose entries are `entries`."""
        zeros = TracedArray(to_node(np.zeros(self.draw_count)))
        kernel = self._compile_outputs([], [zeros + x for x in entries])
        readers = [read for _, read in self._inputs]
        shape = len(entries), self.draw_count

        def compute_block(start: int, block: AxisData) -> Floats | None:
            values = np.empty((block.size, *shape))
            outputs = kernel(block.size, [read(start, block) for read in readers], [*values.swapaxes(0, 1)])
            return None if outputs[-1].any() else values

        return compute_block

    def compile_sums(self, entries: Sequence[Array], point: Sequence[Array] = ()) -> SumKernel:
        """Return the kernel of weighted sums of `entries`, which read a term's point from `point`."""
        weight, totals = create_input(1), [create_input(self.draw_count) for _ in entries]
        outputs = [total + weight * entry for total, entry in zip(totals, entries, strict=True)]
        kernel = self._compile_outputs([*point, weight, *totals], outputs)
        readers, shape = [read for _, read in self._inputs], (len(entries), self.draw_count)

        def sum_block(block: AxisData, terms: SumTerms) -> Floats | None:
            # The terms of a sum run in turn, so its total stays in the cache. The total alternates between
            # two arrays, since the last vector of a row may overlap the one before it, and ends in the first.
            ends = np.bincount(terms.sum_indices).cumsum()
            remaining_counts = ends[terms.sum_indices] - np.arange(len(terms.rows))
            sums = np.zeros((2 * len(ends), *shape))
            sources, targets = (
                [IndexedRows(x, counts % 2 * len(ends) + terms.sum_indices) for x in sums.swapaxes(0, 1)]
                for counts in (remaining_counts, remaining_counts - 1)
            )
            inputs: list[Operand] = [take_rows(read(0, block), terms.rows) for read in readers]
            inputs += [column[:, None] for column in (*terms.points.T, terms.weights)]
            error_counts = kernel(len(terms.rows), [*inputs, *sources], targets)[-1]
            return None if error_counts.any() else sums[: len(ends)]

        return sum_block

    def _compile_outputs(self, extra_inputs: Sequence[TracedArray], outputs: Sequence[Array]) -> RowKernel:
        """Return the kernel of `outputs` and an error count, whose last inputs are `extra_inputs`."""
        error_count = (1 - TracedArray(to_node(self.is_valid))).sum(axis=1, keepdims=True)
        return RowKernel([*(x for x, _ in self._inputs), *extra_inputs], [*outputs, error_count])


@dataclass(frozen=True, eq=False)
class TracingBuilder(NumPyBuilder):
    """Builds distributions of traced arrays, and records their argument checks in `tracer`."""

    tracer: BlockTracer

    def evaluate_expr(self, expr: Expr) -> Array:
        return self.tracer.trace_expr(expr)

    def validate_values(self, is_valid: Bools, values: Floats, requirement: str) -> None:
        self.tracer.is_valid = self.tracer.is_valid & (
            is_valid.all() if isinstance(is_valid, np.ndarray) else is_valid
        )
