"""A triangular map of each level's whitened effects that removes the cubic terms of their log density.

Those terms are small in each level of a non-linear model, but their errors add up and shorten
the steps. Adding `c * a * b` to the coordinate `z` cancels the term `c * a * b * z`. Each factor saturates,
so the map is a bijection. It has a Jacobian, so a poor estimate of `c` costs only speed.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import combinations_with_replacement
from operator import mul

import numpy as np
import pytensor.tensor as pt

from mixlang.codegen import Kernel
from mixlang.common.arrays import Floats, Ints
from mixlang.common.tensors import Tensor, make_constant

MIN_LEVELS, MAX_TERMS = 10, 3  # of a block
PROBE_COUNT = 40  # pairs of opposite points
MIN_CUBIC_VARIANCE = 4.0  # of the gradient of a block's cubic terms; less does not repay the map's cost
WIDTH = 3.0  # in sds, at which a factor saturates
MAX_COEFFICIENT = 0.7 / (2 * WIDTH)  # keeps each slope above 0.3
MAX_PRODUCT_COEFFICIENT = 0.3


@dataclass(frozen=True, eq=False)
class LevelWarp:
    """The cubic terms of one block: for sorted triples of terms, the coefficient of each level."""

    indices: Ints  # in the point, with axes (term, level)
    coefficients: dict[tuple[int, int, int], Floats]

    def build_values(self, point: Tensor) -> tuple[Tensor, Tensor]:
        """Return the block's warped coordinates in `point`, term after term, and the log-Jacobian."""
        inputs = [point[row] for row in self.indices]
        radii = [pt.sqrt(x * x + make_constant(WIDTH**2)) for x in inputs]
        factors = [make_constant(WIDTH) * x / radius for x, radius in zip(inputs, radii, strict=True)]
        values, slopes = [], []
        for term, (x, radius, factor) in enumerate(zip(inputs, radii, factors, strict=True)):
            skews = 2 * np.clip(self.coefficients[term, term, term], -MAX_COEFFICIENT, MAX_COEFFICIENT)
            value = x + make_constant(WIDTH * skews) * (radius - make_constant(WIDTH))
            slope = 1 + make_constant(skews) * factor
            for other in range(term):  # a positive factor, with the slope `c` at 0
                limit = 2 * MAX_COEFFICIENT
                scale = (
                    1
                    + make_constant(self.coefficients[other, term, term].clip(-limit, limit)) * factors[other]
                )
                value, slope = value * scale, slope * scale
            for a, b in combinations_with_replacement(range(term), 2):
                shifts = self.coefficients[a, b, term].clip(-MAX_PRODUCT_COEFFICIENT, MAX_PRODUCT_COEFFICIENT)
                value += make_constant(shifts) * factors[a] * factors[b]
            values.append(value)
            slopes.append(slope)
        return pt.concatenate(values), pt.log(reduce(mul, slopes)).sum()


def find_level_warps(density: Kernel, center: Floats, blocks: Sequence[Ints]) -> list[LevelWarp]:
    """Return the warps worth applying around `center` of `density`, for `blocks` of indices (term, level)."""
    blocks = [each for each in blocks if len(each) <= MAX_TERMS and each.shape[1] >= MIN_LEVELS]
    if not blocks:
        return []
    indices, rng = np.concatenate([each.ravel() for each in blocks]), np.random.default_rng(0)
    steps, even_parts = np.zeros((2, PROBE_COUNT, len(center)))
    steps[:, indices] = rng.normal(size=(PROBE_COUNT, len(indices)))
    for index, step in enumerate(steps):
        even_parts[index] = (density(center + step)[1] + density(center - step)[1]) / 2
    if not np.isfinite(even_parts).all():
        return []
    fits = (_fit_cubic_terms(each, steps[:, each].T, even_parts[:, each].T) for each in blocks)
    return [warp for warp, variance in fits if variance >= MIN_CUBIC_VARIANCE]


def _fit_cubic_terms(indices: Ints, steps: Floats, even_parts: Floats) -> tuple[LevelWarp, float]:
    """Regress the gradient's `even_parts` on products of `steps`, both with axes (level, term, probe).

    Return the warp of `indices`, and the variance that the products explain beyond chance.
    """
    pairs = list(combinations_with_replacement(range(len(indices)), 2))
    products = np.stack([steps[:, a] * steps[:, b] for a, b in pairs], axis=1)
    products -= products.mean(axis=2, keepdims=True)
    projections = products @ even_parts.mT
    slopes = np.linalg.solve(products @ products.mT, projections)
    explained = float((slopes * projections).sum()) / PROBE_COUNT
    chance = (float(even_parts.var(axis=2).sum()) - explained) * len(pairs) / (PROBE_COUNT - 1 - len(pairs))
    coefficients = {
        (a, b, term): slopes[:, position, term] / (a, b, term).count(term)
        for position, (a, b) in enumerate(pairs)
        for term in range(b, len(indices))
    }
    return LevelWarp(indices, coefficients), explained - chance
