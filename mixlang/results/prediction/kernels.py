"""Compiled forms of the quantities of a large prediction."""

import threading
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from operator import mul
from typing import Any, cast

import numpy as np

from mixlang.codegen.graph.operations import UnsupportedOperationError
from mixlang.codegen.rowwise.tracing import Array, TracedArray, TracedStack, create_input
from mixlang.common.arrays import Floats, Ints
from mixlang.distributions.base import Distribution
from mixlang.ir.distributions import DistributionNode
from mixlang.ir.evaluate import Draws
from mixlang.ir.expressions import AxisData, Data, Expr
from mixlang.results.prediction.tracing import BlockTracer, SumTerms, TracingBuilder
from mixlang.results.variables import count_draws

type KernelOperand = DistributionNode | tuple[Expr, ...]
"""Expressions, or a distribution that stands for its mean."""

type LinearForms = Mapping[Expr, Sequence[Floats]]
"""For each expression, its value at the origin and its slope along each axis, all with axes (row, draw)."""


class PredictionKernels:
    """Compiles each quantity of `distribution` under `draws` at its first use.

    A method returns values with axes (draw, row[, entry]), or None if NumPy must compute the block: because
    the quantity has no traced form, or because an argument is out of range and needs an error message.
    """

    def __init__(self, distribution: DistributionNode, draws: Draws) -> None:
        self.distribution, self.draws = distribution, draws
        self.can_leave_pending = False
        self._kernels: dict[Hashable, object] = {}
        self._lock = threading.Lock()

    def evaluate_exprs(self, exprs: tuple[Expr, ...], block: AxisData) -> Floats | None:
        """Return `exprs` in `block`, with an entry for each."""
        return self._run_kernel(exprs, partial(_trace_operand, exprs), 0, block)

    def compute_mean(self, node: DistributionNode, block: AxisData) -> Floats | None:
        """Return the mean of `node`, which has the mean of `distribution`, in `block`."""
        return self._run_kernel("mean", partial(_trace_mean, node), 0, block)

    def sum_over_rows(
        self, operand: KernelOperand, block: AxisData, codes: Ints, weights: Floats
    ) -> Floats | None:
        """Return the sum of `operand` times `weights` over the rows of `block` that have each of `codes`."""
        kernel = self._get_kernel("sums", partial(_trace_operand, operand), BlockTracer.compile_sums)
        order = np.argsort(codes, kind="stable")
        terms = SumTerms(codes[order], order, weights[order], np.empty((block.size, 0)))
        return _reorder_axes(kernel(block, terms)) if kernel else None

    def sum_deviations(
        self, node: DistributionNode, outcome: str, origin: Floats, block: AxisData
    ) -> Floats | None:
        """Return the sums over `block` of d, e, d² and e², with axes (draw, 1, sum).

        d is the mean of `node` and e the column `outcome` minus that mean, each less its row of `origin`,
        which must be the same in every call. A category counts as its index.
        """

        def trace_deviations(tracer: BlockTracer) -> Array:
            mean = _trace_mean(node, tracer)
            if isinstance(mean, TracedStack):
                mean = sum(index * part for index, part in enumerate(mean.parts))
            deviations = mean - origin[0], tracer.trace_expr(Data(outcome)) - mean - origin[1]
            return TracedStack((*deviations, *(x * x for x in deviations)))

        kernel = self._get_kernel("deviations", trace_deviations, BlockTracer.compile_sums)
        rows = np.arange(block.size)
        terms = SumTerms(0 * rows, rows, np.ones(block.size), np.empty((block.size, 0)))
        return _reorder_axes(kernel(block, terms)) if kernel else None

    def sum_over_nodes(
        self, operand: KernelOperand, forms: LinearForms, block: AxisData, points: Floats, weights: Floats
    ) -> Floats | None:
        """Return the sum of `operand` times `weights` over `points`, on which `forms` depend, in `block`."""
        shape, size = (block.size, count_draws(self.draws)), points.shape[1]
        # No column has such a name.
        keys = {expr: [f"\0{index}.{k}" for k in range(size + 1)] for index, expr in enumerate(forms)}
        arrays = {
            key: np.broadcast_to(values, shape)
            for expr, form in forms.items()
            for key, values in zip(keys[expr], form, strict=True)
        }
        point = [create_input(1) for _ in range(size)]

        def trace_at_point(tracer: BlockTracer) -> Array:
            for expr, names in keys.items():
                centre, *slopes = (tracer.add_input(shape[1], partial(_read_values, key)) for key in names)
                tracer.bind_expr(expr, sum(map(mul, point, slopes, strict=True), centre))
            return _trace_operand(operand, tracer)

        compile_sums = partial(BlockTracer.compile_sums, point=point)
        if not (kernel := self._get_kernel((tuple(forms), size), trace_at_point, compile_sums)):
            return None
        rows, indices = np.divmod(np.arange(block.size * len(points)), len(points))
        terms = SumTerms(rows, rows, weights[indices], points[indices])
        return _reorder_axes(kernel(replace(block, values={**block.values, **arrays}), terms))

    def draw_outcomes(
        self, rng: Callable[[], np.random.Generator], start: int, block: AxisData
    ) -> Floats | None:
        """Draw outcomes for `block`, whose first row has the index `start`. `rng()` seeds all the blocks.

        If `can_leave_pending`, an outcome is NaN where the caller must draw it.
        """

        def trace_outcomes(tracer: BlockTracer) -> Array:
            generator: Any = tracer.create_generator(rng())
            outcomes = _build_distribution(self.distribution, tracer).draw(generator, (1, 1))
            self.can_leave_pending = isinstance(generator.is_pending, TracedArray)
            return np.where(generator.is_pending, np.nan, outcomes) if self.can_leave_pending else outcomes

        return self._run_kernel("outcomes", trace_outcomes, start, block)

    def _run_kernel(
        self, key: Hashable, trace: Callable[[BlockTracer], Array], start: int, block: AxisData
    ) -> Floats | None:
        kernel = self._get_kernel(key, trace, BlockTracer.compile_entries)
        return _reorder_axes(kernel(start, block)) if kernel else None

    def _get_kernel[K](
        self,
        key: Hashable,
        trace: Callable[[BlockTracer], Array],
        compile_entries: Callable[[BlockTracer, Sequence[Array]], K],
    ) -> K | None:
        with self._lock:
            if key not in self._kernels:
                self._kernels[key] = self._compile_kernel(trace, compile_entries)
        return cast(K | None, self._kernels[key])

    def _compile_kernel[K](
        self,
        trace: Callable[[BlockTracer], Array],
        compile_entries: Callable[[BlockTracer, Sequence[Array]], K],
    ) -> K | None:
        tracer = BlockTracer(self.draws)
        try:
            with np.errstate(all="ignore"):
                result = trace(tracer)
        except Exception:  # SciPy fails on traced arrays in many ways; NumPy raises any real error again
            return None
        if isinstance(result, np.ndarray):  # it is the same in all rows, so NumPy computes it once
            return None
        try:
            return compile_entries(tracer, result.parts if isinstance(result, TracedStack) else [result])
        except UnsupportedOperationError:
            return None


def _reorder_axes(values: Floats | None) -> Floats | None:
    """Return `values`, with axes (row, entry, draw), as (draw, row[, entry])."""
    if values is None:
        return None
    return values[:, 0].T if values.shape[1] == 1 else values.transpose(2, 0, 1)


def _read_values(key: str, _: int, block: AxisData) -> Floats:
    return block.values[key]


def _trace_operand(operand: KernelOperand, tracer: BlockTracer) -> Array:
    if isinstance(operand, tuple):
        return TracedStack(tuple(map(tracer.trace_expr, operand)))
    return _trace_mean(operand, tracer)


def _trace_mean(node: DistributionNode, tracer: BlockTracer) -> Array:
    """Return the mean of `node`. Where it is not finite, NumPy may still find that of a truncation."""
    mean = _build_distribution(node, tracer).mean()
    if isinstance(mean, TracedArray):
        tracer.is_valid = tracer.is_valid & np.isfinite(mean)
    return mean


def _build_distribution(node: DistributionNode, tracer: BlockTracer) -> Distribution:
    return TracingBuilder(AxisData(1), tracer.draws, None, tracer).build_distribution(node)
