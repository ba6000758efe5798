"""The hierarchically centred update of a factor in which another is nested."""

import numpy as np

from mixlang.inference.gibbs.routines.covariances import refresh_covariance, update_direction
from mixlang.inference.gibbs.routines.records import SIGMA, UPDATES_SCALES, Chain, Direction, Factor, Nesting


def update_parent(nesting: Nesting, child: Factor, chain: Chain) -> None:
    """Update the sd and the effects of the parent in `nesting`, holding their sums with those of `child`.

    The likelihood does not change. The sums act as data for the parent, with the child's sd as the error.
    """
    parent, parents, weight = nesting.parent, nesting.parents, child.precision[0, 0]
    covariance, effects, deviations = parent.covariances[0], parent.effects[0], child.effects[0]
    counts, sums, z = np.zeros(len(effects)), np.zeros((1, len(effects))), np.empty((1, len(effects)))
    scale = weight * chain.scalars[SIGMA] * chain.scalars[SIGMA]  # `update_direction` divides by the variance
    for level in range(len(deviations)):
        counts[parents[level]] += scale
        sums[0, parents[level]] += scale * deviations[level]
    if chain.options[UPDATES_SCALES] > 0:
        z[0] = effects * covariance.inverse_root[0, 0]
        axis = covariance.directions[0].axis
        update_direction(covariance, Direction(axis, axis, sums, counts, nesting.widths), z, sums, chain)
        refresh_covariance(covariance, parent.precision)
    steps = z[0]
    for level in range(len(effects)):
        precision = counts[level] * weight / scale + parent.precision[0, 0]
        gradient = sums[0, level] * weight / scale - parent.precision[0, 0] * effects[level]
        steps[level] = gradient / precision + chain.rng.standard_normal() / np.sqrt(precision)
        effects[level] += steps[level]
    for level in range(len(deviations)):
        deviations[level] -= steps[parents[level]]
