"""The lowering of an exact Gaussian process over the levels of a dimension."""

from dataclasses import dataclass
from functools import cached_property
from math import isinf, sqrt
from typing import TYPE_CHECKING, Any

import numpy as np

from mixlang.backends.composites.base import Composite
from mixlang.common.arrays import Floats
from mixlang.common.deferred import pm, pt
from mixlang.common.log_space import LOG_SQRT_2PI
from mixlang.common.tensors import Condition, Tensor, combine_conditions, make_constant
from mixlang.distributions.base import Distribution, Shape
from mixlang.distributions.family import Density, PyMCDistribution
from mixlang.ir.distributions import GaussianProcessNode
from mixlang.ir.evaluate import Draws, evaluate_expression
from mixlang.ir.expressions import AxisData

if TYPE_CHECKING:
    from mixlang.backends.numpy import NumPyBuilder
    from mixlang.backends.pymc.native_distributions import NativeBuilder
    from mixlang.backends.pytensor.expressions import ExpressionLowerer
    from mixlang.backends.pytensor.log_density import DensityBuilder

JITTER = 1e-8  # on the diagonal of the correlation matrix, which is otherwise singular to rounding error


def _compute_correlation(xp: Any, node: GaussianProcessNode, axis_data: AxisData, lengths: list[Any]) -> Any:
    """Return the correlation matrix of `node` at `lengths`, with the array library `xp`."""
    convert = np.asarray if xp is np else make_constant
    coordinates = [axis_data.values[coordinate.key] for coordinate in node.coordinates]
    first, *rest = (
        convert(np.subtract.outer(x, x) ** 2) / (length * length)
        for x, length in zip(coordinates, lengths, strict=True)
    )
    squared = sum(rest, first)
    if isinf(node.smoothness):
        correlation = xp.exp(-0.5 * squared)
    else:
        radius = sqrt(2 * node.smoothness) * xp.sqrt(squared + 1e-30)  # the gradient of sqrt(0) is infinite
        polynomial = {0.5: 1.0, 1.5: 1 + radius, 2.5: 1 + radius + radius * radius / 3}[node.smoothness]
        correlation = polynomial * xp.exp(-radius)
    return correlation + convert(JITTER * np.eye(axis_data.size))


def build_correlation_factor(node: GaussianProcessNode, lowerer: ExpressionLowerer) -> Tensor:
    """Return the lower Cholesky factor of the correlation matrix of `node`."""
    return pt.linalg.cholesky(
        _compute_correlation(pt, node, lowerer.axis_data, list(map(lowerer, node.lengths)))
    )


def draw_conditional_values(
    node: GaussianProcessNode, axis_data: AxisData, known: Floats, draws: Draws, rng: np.random.Generator
) -> Floats:
    """Draw `node` at the last levels of `axis_data`, given its `known` values at the first for `draws`."""
    from scipy.linalg import cholesky, solve_triangular

    draw_count, known_count = known.shape
    sds, *lengths = (
        np.broadcast_to(evaluate_expression(expr, AxisData(1), draws)[:, 0], draw_count)
        for expr in (node.sd, *node.lengths)
    )
    values = rng.standard_normal((draw_count, axis_data.size - known_count)) * sds[:, None]
    for index, row in enumerate(values):
        correlation = _compute_correlation(np, node, axis_data, [length[index] for length in lengths])
        factor = cholesky(correlation, lower=True, check_finite=False)
        whitened = solve_triangular(factor[:known_count, :known_count], known[index], lower=True)
        row[:] = factor[known_count:] @ np.r_[whitened, row]
    return values


@dataclass(frozen=True, eq=False)
class _ProcessDistribution(Distribution):
    """The values of a process, by draws and levels. `sd` and `lengths` have a row for each draw, or one."""

    node: GaussianProcessNode
    axis_data: AxisData
    sd: Floats
    lengths: list[Floats]

    def draw(self, rng: np.random.Generator, shape: Shape) -> Floats:
        values = rng.standard_normal(shape)
        lengths = np.broadcast_to(
            np.hstack(np.broadcast_arrays(*self.lengths)), (len(values), len(self.lengths))
        )
        for row, row_lengths in zip(values, lengths, strict=True):
            row[:] = (
                np.linalg.cholesky(_compute_correlation(np, self.node, self.axis_data, list(row_lengths)))
                @ row
            )
        return self.sd * values

    def mean(self) -> Floats:
        return np.zeros((1, self.axis_data.size))


class GaussianProcessComposite(Composite[GaussianProcessNode]):
    """The density of each level given the earlier ones."""

    def __init__(self, node: GaussianProcessNode, builder: DensityBuilder) -> None:
        self.factor = build_correlation_factor(node, builder.lowerer)
        self.sd, *self.lengths = map(builder.lower_argument, (node.sd, *node.lengths))

    @classmethod
    def build_density(cls, node: GaussianProcessNode, builder: DensityBuilder) -> Density:
        return cls(node, builder)

    @staticmethod
    def build_numpy(node: GaussianProcessNode, builder: NumPyBuilder) -> Distribution:
        sd, *lengths = map(builder.evaluate_expr, (node.sd, *node.lengths))
        for values in (sd, *lengths):
            builder.validate_values(values >= 0, values, "The `sd` and `length` of GP must be positive")
        return _ProcessDistribution(node, builder.axis_data, sd, [length.clip(1e-100) for length in lengths])

    @staticmethod
    def build_pymc(node: GaussianProcessNode, builder: NativeBuilder) -> PyMCDistribution:
        factor = builder.lowerer(node.sd) * build_correlation_factor(node, builder.lowerer)
        return pm.MvNormal, {"mu": np.zeros(builder.lowerer.axis_data.size), "chol": factor}

    @cached_property
    def has_valid_arguments(self) -> Condition:
        return combine_conditions(*(argument.is_positive for argument in (self.sd, *self.lengths)))

    def build_log_density(self, y: Tensor) -> Tensor:
        whitened = pt.linalg.solve_triangular(self.factor, y * self.sd.reciprocal, lower=True)
        return -0.5 * pt.square(whitened) - pt.log(pt.diagonal(self.factor)) - (self.sd.log + LOG_SQRT_2PI)
