"""The directions in which the effects of two factors are confounded, so that alternating updates are slow."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from mixlang.common.arrays import Floats
from mixlang.inference.gibbs.selection import MAX_PARTNER_SIZE
from mixlang.inference.gibbs.system import FactorSystem, MixedSystem, Sparse

MIN_SQUARED_CORRELATION = 0.7  # the lag-one autocorrelation of alternating updates
MAX_FREE_FLOPS = 5000  # for which a small factor joins a block whatever the correlations are
POWER_ITERATION_COUNT = 3

type PartnerBases = Sequence[dict[int, Floats]]
"""For each factor's block, an orthonormal basis of effects by the index of the other factor."""


def find_partner_bases(system: MixedSystem, penalties: Sequence[Floats]) -> PartnerBases:
    """Return the effects of smaller factors to update jointly with each factor of `system`.

    `penalties` has each factor's prior precision times the residual variance. The choice affects speed only.
    """
    factors = system.factors
    bases: list[dict[int, Floats]] = [{} for _ in factors]
    if len(factors) < 2:
        return bases
    whitenings = list(map(_build_whitening, factors, penalties, strict=True))
    order = sorted(range(len(factors)), key=lambda index: factors[index].size)
    for position, small in enumerate(order):
        size, part, whitening = factors[small].size, factors[small].part, whitenings[small]
        # Every block includes the population coefficients, which covers these directions.
        covered = np.linalg.qr(whitening @ system.zx[part][:, : size // 2]).Q
        for large in order[position + 1 :]:
            if factors[large].size * (size + len(system.xx)) ** 2 <= MAX_FREE_FLOPS:
                bases[large][small] = np.eye(size)
                continue
            cross = whitenings[large] @ system.zz[factors[large].part, part] @ whitening.T
            directions = _find_correlated_directions(cross, covered)
            if directions.size and size <= MAX_PARTNER_SIZE:
                bases[large][small] = np.eye(size)
            elif 0 < directions.shape[1] < MAX_PARTNER_SIZE:  # a part of many directions would not help
                bases[large][small] = np.linalg.qr(whitening.T @ directions).Q.T.copy()
    return bases


def _build_whitening(factor: FactorSystem, penalty: Floats) -> Sparse:
    """Return the inverse Cholesky factor of the conditional precision of the effects of `factor`."""
    inverses = np.linalg.inv(np.linalg.cholesky(np.moveaxis(factor.gram, -1, 0) + penalty))
    levels, rows, columns = np.nonzero(inverses)
    indices = rows * len(inverses) + levels, columns * len(inverses) + levels
    return sparse.csr_array((inverses[levels, rows, columns], indices), shape=(factor.size, factor.size))


def _find_correlated_directions(cross: Sparse, covered: Floats) -> Floats:
    """Return the leading right singular vectors of `cross` outside `covered`, by subspace iteration."""
    size = cross.shape[1]
    vectors = np.random.default_rng(0).normal(size=(size, min(size - covered.shape[1], MAX_PARTNER_SIZE)))
    for _ in range(POWER_ITERATION_COUNT):
        vectors = cross.T @ (cross @ vectors)
        vectors = np.linalg.qr(np.hstack([covered, vectors])).Q[:, covered.shape[1] :]
    images = cross @ vectors
    values, rotation = np.linalg.eigh(images.T @ images)
    return np.asarray(vectors @ rotation[:, values > MIN_SQUARED_CORRELATION])
