"""The location and the width of each correlation coordinate, as smooth functions of its two sds.

The data determine a correlation only as far as both sds are large, so it forms a funnel with a weak one.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pytensor.tensor as pt
from scipy.special import expit

from mixlang.common.arrays import Floats, Ints
from mixlang.common.tensors import Tensor, make_constant
from mixlang.inference.reparameterization.hessian import LogDensityFunction
from mixlang.inference.reparameterization.unconstrained_space import UnconstrainedSpace
from mixlang.ir.expressions import Ref

PROBE_SCORES = np.array([-2.0, 2.0])  # the normal scores of an sd at which its correlations are measured
SIGMOID_CENTERS, SIGMOID_SLOPE = np.array([-1.0, 1.0]), 1.5  # of the basis in that score
INITIAL_WIDTH, MIN_WIDTH, MAX_WIDTH = 0.5, 0.005, 1.5
MAX_CORRELATIONS = 30  # each takes about 50 gradients to measure
MAX_ITERATIONS, TOLERANCE = 8, 0.15  # of a step, in widths


@dataclass(frozen=True, eq=False)
class CorrelationWarp:
    """For each correlation, a location and a log width: `intercepts` plus `weights` times the basis."""

    parents: Ints  # (correlations, 2): the indices of the sds in a point
    intercepts: Floats  # (correlations, 2)
    weights: Floats  # (correlations, 2, 2 * size of the basis)

    def build_values(self, scores: Tensor, standardized: Tensor) -> tuple[Tensor, Tensor]:
        """Return the coordinates for `standardized` at the point `scores`, and the log-Jacobian."""
        parents = self.parents.repeat(len(SIGMOID_CENTERS), axis=1)
        basis = pt.sigmoid(SIGMOID_SLOPE * (scores[parents] - make_constant(np.tile(SIGMOID_CENTERS, 2))))
        location, log_width = (
            make_constant(self.intercepts[:, k]) + (make_constant(self.weights[:, k]) * basis).sum(axis=1)
            for k in range(2)
        )
        return location + pt.exp(log_width) * standardized, log_width.sum()


def find_correlation_parents(space: UnconstrainedSpace) -> dict[int, tuple[int, int]]:
    """Return the coordinates in `space` of the two sds of each correlation between group effects."""
    parents: dict[int, tuple[int, int]] = {}
    for prior in (prior for block in space.partition.blocks for prior in block.priors if prior.correlation):
        names = [scale.name for scale in prior.scales if isinstance(scale, Ref) and scale.index is None]
        if len(names) == len(prior.scales) and {*names, prior.correlation} <= {*space.partition.unwhitened}:
            sds = [space.slices[name].start for name in names]
            pairs = zip(*np.tril_indices(len(sds), -1), strict=True)
            start = space.slices[prior.correlation or ""].start
            parents |= {index: (sds[row], sds[column]) for index, (row, column) in enumerate(pairs, start)}
    return parents if len(parents) <= MAX_CORRELATIONS else {}


def fit_normal(density: LogDensityFunction, point: Floats, index: int, width: float) -> tuple[float, float]:
    """Return the mean and sd of a normal that fits `density` along the coordinate `index` through `point`.

    It matches the gradients at one sd to either side, starting from the sd `width`.
    """
    point, mean = point.copy(), float(point[index])
    for _ in range(MAX_ITERATIONS):
        point[index] = mean - width
        below = density(point)[1][index]
        point[index] = mean + width
        above = density(point)[1][index]
        if not np.isfinite(below + above):
            break
        new_width = max((below - above) / (2 * width), MAX_WIDTH**-2) ** -0.5
        step = min(max((below + above) / 2 * new_width**2, -INITIAL_WIDTH), INITIAL_WIDTH)
        change = abs(step) + abs(new_width - width)
        mean, width = mean + step, max(new_width, MIN_WIDTH)
        if change < TOLERANCE * width:
            break
    return mean, width


def fit_correlation_warp(
    density: LogDensityFunction,
    center: Floats,
    parents: Mapping[int, tuple[int, int]],
    widths: Sequence[float],
    probes: Mapping[int, Floats],
) -> CorrelationWarp:
    """Measure the correlations `parents` of `density` with each sd at its `probes` in turn.

    `probes` are the quantiles at `PROBE_SCORES`. At `center` the correlations have the sds `widths`.
    """
    changes = np.empty((len(parents), 2, 2, len(PROBE_SCORES)))
    for row, ((index, pair), width) in enumerate(zip(parents.items(), widths, strict=True)):
        for position, parent in enumerate(pair):
            for column, value in enumerate(probes[parent]):
                point = center.copy()
                point[parent] = value
                mean, sd = fit_normal(density, point, index, width)
                changes[row, :, position, column] = mean - center[index], np.log(sd / width)
    basis = expit(SIGMOID_SLOPE * (np.r_[0.0, PROBE_SCORES][:, None] - SIGMOID_CENTERS))
    weights = changes @ np.linalg.inv(basis[1:] - basis[0]).T
    intercepts = np.column_stack([center[list(parents)], np.log(widths)]) - (weights @ basis[0]).sum(axis=2)
    return CorrelationWarp(np.array([*parents.values()]), intercepts, weights.reshape(len(parents), 2, -1))
