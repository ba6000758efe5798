"""The tridiagonal precision of a latent AR(1) series, and the inverse of its Cholesky factor.

Cyclic reduction eliminates every second level of each series at once, so the graph has a step for each
halving of the longest series instead of one for each level.
"""

from dataclasses import dataclass

import numpy as np
import pytensor.tensor as pt

from mixlang.backends.dependence.latent_series import LatentSeries
from mixlang.backends.pytensor.expressions import lower_expression
from mixlang.common.arrays import Ints
from mixlang.common.tensors import Tensor, make_constant, sum_tensors
from mixlang.inference.reparameterization.partition import RandomEffectBlock
from mixlang.inference.reparameterization.unconstrained_space import UnconstrainedSpace
from mixlang.ir.expressions import AxisData


def _take_or_zero(values: Tensor, indices: Ints) -> Tensor:
    """Return the rows of `values` at `indices`, and 0 where an index is -1."""
    mask = (indices >= 0).astype(float)
    return values[indices.clip(min=0)] * make_constant(mask[:, None])


def _invert_links(previous: Ints) -> Ints:
    """Return each level's successor, or -1, from its predecessor in `previous`."""
    following = np.full(len(previous), -1)
    following[previous[previous >= 0]] = np.flatnonzero(previous >= 0)
    return following


@dataclass(frozen=True, eq=False)
class SeriesPrecision:
    """A symmetric matrix with the columns `diagonal` and `coupling`, which is with the `previous` level."""

    diagonal: Tensor
    coupling: Tensor  # 0 at the start of a series
    previous: Ints  # -1 there
    positions: Ints  # of each level in its series

    def multiply(self, vectors: Tensor) -> Tensor:
        """Return this matrix times the columns `vectors`."""
        later = _take_or_zero(self.coupling * vectors, _invert_links(self.previous))
        return self.diagonal * vectors + self.coupling * vectors[self.previous.clip(min=0)] + later


def build_series_precision(
    space: UnconstrainedSpace, block: RandomEffectBlock, conditional_precision: Tensor
) -> SeriesPrecision | None:
    """Return the prior precision of `block` in `space`, or None unless it is a series within its parents.

    `conditional_precision` is the diagonal entry of a level with two neighbours.
    """
    prior = block.priors[0].prior
    if not prior.dependence or block.shape[1] > 1:
        return None
    series = LatentSeries.from_prior(prior, space.model.design.get_axis_data(block.dimension))
    has_previous, parents = series.previous >= 0, block.parent_indices
    crosses_parents = parents is not None and (parents != parents[series.previous])[has_previous].any()
    if crosses_parents or not has_previous.any() or len(series.order) < block.level_count:
        return None
    ranks, positions = np.arange(block.level_count), np.empty(block.level_count, np.int64)
    positions[series.order] = ranks - np.maximum.accumulate(ranks * ~has_previous[series.order])
    phi = lower_expression(series.phi, AxisData(1), space)
    starts = make_constant((~has_previous).astype(float)[:, None])
    # That of each level given the previous one.
    precisions = conditional_precision[..., 0] / (1 + phi * phi) * (1 - starts * phi * phi)
    coupling = -phi * (1 - starts) * precisions
    diagonal = precisions - phi * _take_or_zero(coupling, _invert_links(series.previous))
    return SeriesPrecision(diagonal, coupling, series.previous, positions)


@dataclass(frozen=True, eq=False)
class _Elimination:
    """The levels `odd` of a reduced system, regressed on their neighbours among the levels `even`."""

    odd: Ints
    even: Ints
    left: Ints  # the index in `even` of each odd level's neighbours, or -1
    right: Ints
    left_weights: Tensor
    right_weights: Tensor
    sds: Tensor

    def sum_neighbours(self, for_left: Tensor, for_right: Tensor) -> Tensor:
        """Return what each even level receives, where each odd one sends `for_left` and `for_right`."""
        return self.send_values(for_left, self.left) + self.send_values(for_right, self.right)

    def send_values(self, values: Tensor, targets: Ints) -> Tensor:
        """Return the `values` of the odd levels at their `targets` among the even ones, and 0 elsewhere."""
        sources = np.full(len(self.even), -1)
        sources[targets[targets >= 0]] = np.flatnonzero(targets >= 0)
        return _take_or_zero(values, sources)


class SeriesRoot:
    """A matrix `K` for which `K'K` is the inverse of `precision` plus the diagonal `information`."""

    def __init__(self, precision: SeriesPrecision, information: Tensor) -> None:
        diagonal, coupling = precision.diagonal + information, precision.coupling
        previous, positions = precision.previous, precision.positions
        self._steps: list[_Elimination] = []
        while positions.any():
            odd, even = np.flatnonzero(positions % 2), np.flatnonzero(positions % 2 == 0)
            following, indices = _invert_links(previous)[odd], np.r_[np.cumsum(positions % 2 == 0) - 1, -1]
            left, right, variances = coupling[odd], _take_or_zero(coupling, following), 1 / diagonal[odd]
            links = indices[previous[odd]], indices[following]
            step = _Elimination(odd, even, *links, left * variances, right * variances, pt.sqrt(variances))
            self._steps.append(step)
            diagonal = diagonal[even] - step.sum_neighbours(
                step.left_weights * left, step.right_weights * right
            )
            coupling = -step.send_values(step.right_weights * left, step.right)
            previous, positions = indices[np.r_[previous, -1][previous[even]]], positions[even] // 2
        self._last_sds = 1 / pt.sqrt(diagonal)
        all_sds = [*(step.sds for step in self._steps), self._last_sds]
        self.log_determinant = sum_tensors([pt.log(sds).sum() for sds in all_sds])

    def multiply(self, vectors: Tensor) -> Tensor:
        """Return `K` times the columns `vectors`."""
        parts = []
        for step in self._steps:
            odd = vectors[step.odd]
            parts.append(odd * step.sds)
            vectors = vectors[step.even] - step.sum_neighbours(
                step.left_weights * odd, step.right_weights * odd
            )
        result = vectors * self._last_sds
        for step, part in zip(self._steps[::-1], parts[::-1], strict=True):
            result = _interleave_levels(step, part, result)
        return result

    def multiply_transposed(self, vectors: Tensor) -> Tensor:
        """Return `K'` times the columns `vectors`."""
        parts = []
        for step in self._steps:
            parts.append(vectors[step.odd] * step.sds)
            vectors = vectors[step.even]
        result = vectors * self._last_sds
        for step, part in zip(self._steps[::-1], parts[::-1], strict=True):
            # A weight is 0 where there is no neighbour.
            means = (
                step.left_weights * result[step.left] + step.right_weights * result[step.right.clip(min=0)]
            )
            result = _interleave_levels(step, part - means, result)
        return result


def _interleave_levels(step: _Elimination, odd: Tensor, even: Tensor) -> Tensor:
    return pt.concatenate([odd, even])[np.argsort(np.r_[step.odd, step.even])]
