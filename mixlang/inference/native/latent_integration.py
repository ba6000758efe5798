"""A model without its latent normal values, and exact draws of those values given the other parameters.

Each row has a small linear Gaussian system, which a square-root Kalman filter solves. The filter runs once,
on expressions: its predictions are the marginal likelihoods, and its last state is the conditional posterior.
"""

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from mixlang.common.arrays import Floats, Ints
from mixlang.common.parallel import MAX_THREADS, count_available_cores
from mixlang.functions.registry import FUNCTIONS
from mixlang.inference.native.latent_rows import LatentRows, find_latent_rows
from mixlang.ir.algebra import ONE, ZERO, Symbol
from mixlang.ir.distributions import DistributionCall
from mixlang.ir.evaluate import Draws, evaluate_expression
from mixlang.ir.expressions import Apply, AxisData, Const, Data, Expr
from mixlang.ir.model import CheckedModel, Prior

MAX_EXPRESSION_SIZE = 10_000  # it grows exponentially with the likelihoods that share a vector
BLOCK_ELEMENTS = 2**16  # rows times draws, so that the temporaries stay in the cache


@dataclass(frozen=True, eq=False)
class IntegratedModel:
    """`marginal` is `model` without the vectors of `latent`.

    Given its parameters, a row's standardised deviations are `means` plus `root` times standard normals.
    """

    model: CheckedModel
    marginal: CheckedModel
    latent: LatentRows
    means: Sequence[Symbol]
    root: Sequence[Sequence[Symbol]]


def integrate_latent_values(model: CheckedModel) -> IntegratedModel | None:
    """Return `model` with its latent normal values integrated out, or None if it has no suitable ones."""
    if not (latent := find_latent_rows(model)):
        return None
    names, likelihoods = list(latent.levels), list(model.likelihoods)
    means, root = [ZERO] * len(names), [[ONE if a == b else ZERO for b in names] for a in names]
    # The expressions stay smallest if the likelihood that reads the most vectors comes last.
    for index, form in sorted(latent.means.items(), key=lambda pair: len(pair[1].slopes)):
        likelihood, slopes = likelihoods[index], [form.slopes.get(name, ZERO) for name in names]
        noise = Symbol(likelihood.distribution.scale or Const(1.0))
        loadings = [_multiply_vectors(slopes, column) for column in zip(*root, strict=True)]
        mean = form.offset + _multiply_vectors(slopes, means)
        variance = noise * noise + _multiply_vectors(loadings, loadings)
        if mean.size + variance.size > MAX_EXPRESSION_SIZE:
            return None
        normal = DistributionCall("Normal", {"mu": mean.expr, "sd": variance.sqrt().expr})
        likelihoods[index] = replace(likelihood, distribution=normal)
        # Potter's update, which keeps the covariance positive under rounding.
        residual, divisor = Symbol(Data(likelihood.outcomes[0])) - mean, variance + noise * variance.sqrt()
        for row, covariance in enumerate([_multiply_vectors(each, loadings) for each in root]):
            means[row] += covariance / variance * residual
            root[row] = [x - covariance / divisor * y for x, y in zip(root[row], loadings, strict=True)]
    marginal = replace(
        model,
        design=replace(model.design, rows=latent.rows),
        parameters={name: each for name, each in model.parameters.items() if name not in names},
        priors=tuple(prior for prior in model.priors if prior.names[0] not in names),
        likelihoods=tuple(likelihoods),
        group_effects=tuple(each for each in model.group_effects if each.parameter not in names),
    )
    return IntegratedModel(model, marginal, latent, means, root) if marginal.parameters else None


def _multiply_vectors(left: Sequence[Symbol], right: Sequence[Symbol]) -> Symbol:
    return sum((a * b for a, b in zip(left, right, strict=True)), ZERO)


def draw_latent_values(
    integrated: IntegratedModel, values: Mapping[str, Floats], rng: np.random.Generator, cores: int | None
) -> dict[str, Floats]:
    """Return the marginal `values`, with axes (chain, draw, ...), and a latent draw from `rng` for each.

    The draws do not depend on the number of `cores`.
    """
    model, shape = integrated.model, next(iter(values.values())).shape[:2]
    draws = {name: value.reshape(-1, *value.shape[2:]) for name, value in values.items()}
    draw_count = shape[0] * shape[1]
    draws |= {name: np.empty((*model.get_shape(name), draw_count)).T for name in integrated.latent.levels}
    block_size = max(1, BLOCK_ELEMENTS // draw_count)
    for name, levels in integrated.latent.levels.items():
        unobserved = np.setdiff1d(np.arange(model.get_shape(name)[0]), levels)
        draws[name].T[unobserved] = rng.standard_normal((len(unobserved), draw_count))
    blocks = _split_rows(integrated.latent, block_size)
    seeds = rng.integers(2**63, size=len(blocks))
    with ThreadPoolExecutor(min(cores or count_available_cores(), MAX_THREADS)) as pool:
        list(pool.map(partial(_draw_deviations, integrated, draws), blocks, seeds))
        for prior in integrated.latent.priors:
            (size,) = model.get_shape(prior.names[0])
            blocks = np.split(np.arange(size), range(block_size, size, block_size))
            list(pool.map(partial(_unstandardize_levels, model, prior, draws), blocks))
    return {name: draws[name].reshape(shape + model.get_shape(name)) for name in model.parameters}


def _split_rows(latent: LatentRows, block_size: int) -> list[Ints]:
    """Return the rows with a value of `latent`, in blocks of at most `block_size` with the same vectors."""
    patterns, codes = np.unique(np.column_stack([*latent.levels.values()]) >= 0, axis=0, return_inverse=True)
    groups = [np.flatnonzero(codes == code) for code in np.flatnonzero(patterns.any(axis=1))]
    return [rows[start : start + block_size] for rows in groups for start in range(0, len(rows), block_size)]


def _draw_deviations(integrated: IntegratedModel, draws: Draws, rows: Ints, seed: int) -> None:
    """Fill the latent vectors in `draws` with standardised deviations at `rows`, from the stream `seed`."""
    evaluate = _BlockEvaluator(integrated.latent.rows.take(rows), draws)
    # In these rows the other vectors have no level and no loading, so their columns of the root are 0.
    active = [(k, *pair) for k, pair in enumerate(integrated.latent.levels.items()) if pair[1][rows[0]] >= 0]
    shape = len(active), len(rows), len(draws[active[0][1]])
    normals = np.random.Generator(np.random.SFC64(seed)).standard_normal(shape)
    for row, name, levels in active:
        deviations = evaluate(integrated.means[row].expr)
        for (column, _, _), normal in zip(active, normals, strict=True):
            deviations = deviations + evaluate(integrated.root[row][column].expr) * normal.T
        draws[name].T[levels[rows]] = deviations.T


def _unstandardize_levels(model: CheckedModel, prior: Prior, draws: Draws, levels: Ints) -> None:
    """Turn the deviations in `draws` of the consecutive `levels` of `prior` in `model` into values."""
    name, distribution = prior.names[0], prior.distribution
    evaluate = _BlockEvaluator(
        model.design.get_axis_data(model.parameters[name].dimension).take(levels), draws
    )
    block = draws[name][:, levels[0] : levels[-1] + 1]
    block *= evaluate(distribution.scale or Const(1.0))
    block += evaluate(distribution.location or Const(0.0))


class _BlockEvaluator:
    """Evaluates each shared subexpression once on `axis_data` and `draws`, and a constant column once."""

    def __init__(self, axis_data: AxisData, draws: Draws) -> None:
        self._axis_data, self._draws = axis_data, draws
        self._cache: dict[int, tuple[Expr, Floats]] = {}  # by identity, since hashing visits a whole tree

    def __call__(self, expr: Expr) -> Floats:
        if id(expr) not in self._cache:
            self._cache[id(expr)] = expr, self._evaluate_node(expr)
        return self._cache[id(expr)][1]

    def _evaluate_node(self, expr: Expr) -> Floats:
        if isinstance(expr, Apply):
            # In this order of the axes, the draws of a broadcast result are adjacent in memory.
            return np.asarray(FUNCTIONS[expr.function].numpy(*(self(arg).T for arg in expr.args)), float).T
        values = evaluate_expression(expr, self._axis_data, self._draws)
        return values[:, :1] if isinstance(expr, Data) and (values == values[0, 0]).all() else values
