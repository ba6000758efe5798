"""The log-likelihood of each draw and row, from the same graph that is sampled."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cache, partial, reduce

import numpy as np
from pytensor.graph.traversal import toposort

from mixlang.backends.pytensor.elementwise import CholeskyEntry, ElementwiseLowerer, Leaf
from mixlang.backends.pytensor.log_density import build_log_density
from mixlang.codegen import build_elementwise_function
from mixlang.codegen.graph.operations import UnsupportedOperationError
from mixlang.codegen.rowwise.densities import trace_density
from mixlang.common.arrays import Floats
from mixlang.common.parallel import map_in_threads
from mixlang.common.tensors import Tensor
from mixlang.distributions.joint import compute_cholesky
from mixlang.ir.evaluate import Draws, evaluate_expression
from mixlang.ir.expressions import AxisData, Data, is_scalar
from mixlang.ir.model import CheckedModel, Design, Likelihood
from mixlang.ir.row_weights import compute_row_weights
from mixlang.results.criteria.observations import DENSITY_MEASURE, classify_row_measures
from mixlang.results.dependence import add_row_indices, build_series_log_lik
from mixlang.results.prediction.tracing import BlockKernel, BlockTracer
from mixlang.results.row_blocks import count_entries, find_likelihood, is_worth_compiling, iter_row_blocks
from mixlang.results.variables import count_draws


def iter_log_lik_blocks(
    model: CheckedModel,
    draws: Draws,
    design: Design | None = None,
    *,
    response: str | None = None,
    sums_to_joint: bool = False,
) -> Iterator[tuple[slice, Floats]]:
    """Yield the slice of each block of rows and its log-likelihood under `draws`, with axes (draw, row).

    The likelihoods are summed unless `response` names one. A transformed outcome keeps its Jacobian. A
    `design` of new rows must hold their outcomes, and `draws` must cover any new levels in it.

    A dependent row is conditioned as `loo` needs, or with `sums_to_joint` on the earlier rows of its series.
    """
    return map_log_lik_blocks(
        lambda rows, values, _: (rows, values.T),
        model,
        draws,
        design,
        response=response,
        sums_to_joint=sums_to_joint,
    )


def map_log_lik_blocks[T](
    function: Callable[[slice, Floats, bool], T],
    model: CheckedModel,
    draws: Draws,
    design: Design | None = None,
    *,
    response: str | None = None,
    sums_to_joint: bool = False,
) -> Iterator[T]:
    """Yield `function(rows, log_lik, is_compiled)` for each block of `iter_log_lik_blocks`, on all cores.

    `log_lik` has axes (row, draw), and `is_compiled` says whether the whole result is worth compiling for.
    """
    axis_data, draw_count = (design or model.design).rows, count_draws(draws)
    likelihoods = model.response_likelihoods if response is None else (find_likelihood(model, response),)
    is_compiled = is_worth_compiling(axis_data.size * len(likelihoods), draw_count)
    parts = [
        build_series_log_lik(likelihood, axis_data, draws, sums_to_joint=sums_to_joint)
        if likelihood.dependence
        else build_log_lik_function(likelihood, axis_data, draws, is_compiled=is_compiled)
        for likelihood in likelihoods
    ]
    # A series caches its last rows, so its blocks are computed in order.
    is_ordered = any(likelihood.dependence for likelihood in likelihoods)

    def compute_total(block: AxisData) -> Floats:
        total, shape = reduce(np.add, (part(block) for part in parts)), (block.size, draw_count)
        return total if total.shape == shape else np.broadcast_to(total, shape).copy()

    def run_block(task: tuple[slice, AxisData | Floats]) -> T:
        rows, block = task
        return function(rows, compute_total(block) if isinstance(block, AxisData) else block, is_compiled)

    values_per_row = draw_count * (1 if is_compiled else count_entries(*likelihoods))
    blocks = iter_row_blocks(add_row_indices(axis_data), values_per_row, is_compiled=is_compiled)
    return map_in_threads(run_block, ((rows, compute_total(x) if is_ordered else x) for rows, x in blocks))


def build_log_lik_function(
    likelihood: Likelihood, axis_data: AxisData, draws: Draws, *, is_compiled: bool = False
) -> Callable[[AxisData], Floats]:
    """Return a function from a block of `axis_data` to the log density of `likelihood` under `draws`.

    The result has axes (row, draw), so that NumPy's inner loops run along the long axis. With
    `is_compiled`, it is machine code if the code generator has all its operations.
    """
    assert not likelihood.dependence, "`likelihood` must have independent rows"
    lowerer = ElementwiseLowerer(axis_data)
    logp = build_log_density(
        likelihood.distribution, lowerer, [lowerer(Data(key)) for key in likelihood.outcomes]
    )
    evaluate = partial(evaluate_leaf, draws=draws, factor=cache(lambda name: compute_cholesky(draws[name])))
    row_inputs = {leaf: tensor for leaf, tensor in lowerer.leaves.items() if not _is_scalar(leaf)}
    draw_inputs = {
        tensor: evaluate(leaf, axis_data) for leaf, tensor in lowerer.leaves.items() if leaf not in row_inputs
    }
    draw_inputs |= {
        tensor: build_elementwise_function(list(draw_inputs), tensor)(*draw_inputs.values())
        for tensor in _find_invariant_subgraphs(logp, row_inputs.values())
    }
    function = build_elementwise_function([*row_inputs.values(), *draw_inputs], logp)
    kernel = _compile_density(logp, row_inputs, draw_inputs, draws) if is_compiled else None

    def compute_block(block: AxisData) -> Floats:
        if kernel and (entries := kernel(0, block)) is not None:
            values = entries[:, 0]
        else:
            values = function(*(evaluate(leaf, block) for leaf in row_inputs), *draw_inputs.values())
        if likelihood.log_jacobian is None:
            return values
        # A censored row, or a hurdle's zero, has a probability, which no transformation changes.
        is_density = (
            classify_row_measures(likelihood.distribution, block.values[likelihood.outcomes[0]], block)
            == DENSITY_MEASURE
        )
        return values + np.where(is_density, block.values[likelihood.log_jacobian], 0)[:, None]

    def compute_weighted_block(block: AxisData) -> Floats:
        values, weights = compute_block(block), compute_row_weights(likelihood, block)
        return values if weights is None else np.where(weights[:, None] > 0, values, 0) * weights[:, None]

    return compute_weighted_block


def _compile_density(
    logp: Tensor, row_inputs: Mapping[Leaf, Tensor], draw_inputs: Mapping[Tensor, Floats], draws: Draws
) -> BlockKernel | None:
    """Return the kernel of `logp`, given its leaves that vary by row and the values of its other inputs."""
    tracer = BlockTracer(draws)
    try:
        values = {
            x: tracer.trace_expr(leaf)
            for leaf, x in row_inputs.items()
            if not isinstance(leaf, CholeskyEntry)
        }
        return tracer.compile_entries([trace_density(logp, {**values, **draw_inputs})])
    except UnsupportedOperationError:
        return None


def _is_scalar(leaf: Leaf) -> bool:
    return isinstance(leaf, CholeskyEntry) or is_scalar(leaf)


def evaluate_leaf(leaf: Leaf, axis_data: AxisData, draws: Draws, factor: Callable[[str], Floats]) -> Floats:
    """Return `leaf` with axes (row, draw). `factor` returns a correlation parameter's Cholesky factor."""
    if isinstance(leaf, CholeskyEntry):
        return np.ascontiguousarray(factor(leaf.name)[None, :, leaf.row, leaf.column])
    return np.ascontiguousarray(evaluate_expression(leaf, axis_data, draws).T)


def _find_invariant_subgraphs(output: Tensor, inputs: Iterable[Tensor]) -> list[Tensor]:
    """Return the maximal subgraphs of `output` that do not depend on `inputs`, to be computed only once."""
    dependent = set(inputs)
    subgraphs: dict[Tensor, None] = {}
    for node in toposort([output]):
        if dependent.intersection(node.inputs):
            dependent.update(node.outputs)
            subgraphs.update(
                {
                    tensor: None
                    for tensor in node.inputs
                    if tensor not in dependent and tensor.owner and tensor.dtype == "float64"
                }
            )
    return list(subgraphs)
