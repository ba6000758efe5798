"""Second modes of single group effects, as when a level's rows form two clusters under a t likelihood."""

from collections.abc import Iterator
from itertools import product

import numpy as np

from mixlang.common.arrays import Floats
from mixlang.inference.reparameterization.mode_finder import BlockState, ModeFinder
from mixlang.inference.reparameterization.optimizer import Subspace, maximize_in_subspace

MAX_LOG_RATIO = 9.0  # of the first mode's density to the second's
MAX_REFINED_LEVELS = 32
MIN_SEPARATION = 4.0  # in conditional sds; the sampler moves between closer modes unaided
_OFFSETS = 3 * np.sinh(np.linspace(0, 7.5, 51))  # in conditional sds


def find_level_alternatives(finder: ModeFinder) -> Iterator[Floats]:
    """Yield the point of `finder` with group effects moved to other modes.

    The first has every level that gains moved, and the second also flips the level with the most even modes.
    """
    if not finder.blocks:
        return
    gains, offsets = _scan_blocks(finder)
    for index in np.argsort(-gains)[: min(MAX_REFINED_LEVELS, np.isfinite(gains).sum())]:
        gains[index], offsets[index] = _refine_offset(finder, int(index), offsets[index])
    if (is_gain := gains > 0).any():
        yield finder.point + offsets * is_gain
    if np.abs(gains[even_index := int(np.argmin(np.abs(gains)))]) < MAX_LOG_RATIO:
        is_gain[even_index] = not is_gain[even_index]
        yield finder.point + offsets * is_gain


def _scan_blocks(finder: ModeFinder) -> tuple[Floats, Floats]:
    """Return the approximate gain and the offset of each level's best other mode, at the term that moves."""
    gains, offsets = np.full(finder.space.size, -np.inf), np.zeros(finder.space.size)
    for block in finder.blocks:
        block_gains, block_offsets = block.get_view(gains), block.get_view(offsets)
        for term, sign in product(range(block.term_count), (-1.0, 1.0)):
            gain, offset = _scan_term(finder, block, term, sign)
            is_better = gain > block_gains.max(axis=1)
            block_gains[is_better], block_offsets[is_better] = -np.inf, 0.0
            block_gains[is_better, term], block_offsets[is_better, term] = gain[is_better], offset[is_better]
    return gains, offsets


def _scan_term(finder: ModeFinder, block: BlockState, term: int, sign: float) -> tuple[Floats, Floats]:
    """Return each level's gain where its density rises again in the direction `sign`, and the offset.

    The levels share no rows, so all move at once, and integrating each one's gradient gives its profile.
    """
    point, sds = finder.point.copy(), sign * block.sds[:, term]
    profile, previous_gradient = np.zeros((2, len(sds)))
    has_fallen = np.zeros(len(sds), bool)
    best_gain, best_offset = np.full(len(sds), -np.inf), np.zeros(len(sds))
    for step, offset in zip(np.diff(_OFFSETS), _OFFSETS[1:], strict=True):
        block.get_view(point)[:, term] = block.get_view(finder.point)[:, term] + offset * sds
        prior_gradient = -block.compute_negative_prior_gradient(point)[:, term] * sds
        gradient = block.get_view(finder.unaveraged_likelihood(point)[1])[:, term] * sds + prior_gradient
        profile += step * (gradient + previous_gradient) / 2
        is_best = has_fallen & (gradient > 0) & (profile > best_gain)
        best_gain[is_best], best_offset[is_best] = profile[is_best], (offset * sds)[is_best]
        has_fallen, previous_gradient = has_fallen | (gradient < 0), gradient
        if not (prior_gradient * offset > -100).any():  # the prior alone now excludes every level
            break
    return best_gain, best_offset


def _refine_offset(finder: ModeFinder, index: int, offset: float) -> tuple[float, float]:
    """Return the exact gain and offset of the maximum along coordinate `index` that is nearest `offset`."""
    block = next(
        block for block in finder.blocks if block.point_slice.start <= index < block.point_slice.stop
    )

    def evaluate_conditional(point: Floats) -> tuple[float, Floats]:
        value, gradient = finder.unaveraged_likelihood(point)
        prior_gradient = -block.compute_negative_prior_gradient(point)
        block.get_view(gradient)[:] += prior_gradient
        return value + float(np.vdot(block.get_view(point), prior_gradient)) / 2, gradient

    start, basis = finder.point.copy(), np.full((1, 1), block.sds.flat[index - block.point_slice.start])
    start[index] += offset
    maximum = maximize_in_subspace(evaluate_conditional, Subspace(start, slice(index, index + 1), basis), 8)
    offset = maximum.point[index] - finder.point[index]
    if abs(offset) < MIN_SEPARATION * basis[0, 0]:
        return -np.inf, 0.0
    return maximum.log_density - evaluate_conditional(finder.point)[0], offset
