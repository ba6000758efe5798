"""The likelihood's gradient and Hessian at a mode, in the forms that the whitening needs."""

from dataclasses import dataclass

import numpy as np

from mixlang.common.arrays import Floats
from mixlang.inference.reparameterization.hessian import (
    make_positive_definite,
)
from mixlang.inference.reparameterization.low_rank_correction import (
    LowRankCorrection,
    find_low_rank_correction,
)
from mixlang.inference.reparameterization.mode_finder import BlockState, ModeFinder


@dataclass(frozen=True, eq=False)
class CoefficientApproximation:
    """The coefficients as `basis @ b` from the mode. Both Hessians are diagonal in `b`."""

    basis: Floats
    information: Floats
    prior_precision: Floats
    gradient: Floats
    prior_gradient: Floats
    coupling: Floats  # the likelihood's Hessian between all deviations and `b`


@dataclass(frozen=True, eq=False)
class NormalApproximation:
    """The constants of a whitening, evaluated at the mode `point`."""

    point: Floats
    dispersion_basis: Floats
    coefficients: CoefficientApproximation
    gradient: Floats  # for all deviations
    hessian_blocks: tuple[Floats, ...]  # for each block: (levels, terms, its terms and then its ancestors')
    low_rank_correction: LowRankCorrection | None


def build_normal_approximation(finder: ModeFinder) -> NormalApproximation:
    """Evaluate the likelihood's gradient and Hessian at the mode of `finder`."""
    deviation_slice = finder.space.deviation_slice
    gradient = finder.evaluate_likelihood(finder.point)[1]
    coefficients, hessian_blocks = (
        _approximate_coefficients(finder, gradient, deviation_slice),
        _compute_hessian_blocks(finder),
    )
    correction = (
        find_low_rank_correction(finder, hessian_blocks, coefficients.coupling, coefficients.information)
        if hessian_blocks
        else None
    )
    return NormalApproximation(
        finder.point, finder.bases[1], coefficients, gradient[deviation_slice], hessian_blocks, correction
    )


def _approximate_coefficients(
    finder: ModeFinder, gradient: Floats, deviation_slice: slice
) -> CoefficientApproximation:
    part, basis = finder.space.coefficient_slice, finder.bases[0]
    products = finder.multiply_hessian(part, basis)
    information = basis.T @ products[part]
    # The basis whitens the sum of the two Hessians, so a rotation that diagonalises one does both.
    information_fractions, rotation = np.linalg.eigh((information + information.T) / 2)
    basis, information_fractions = basis @ rotation, np.clip(information_fractions, 1e-12, 1.0)
    prior_gradient = finder.prior(finder.point)[1][part]
    return CoefficientApproximation(
        basis,
        information_fractions,
        1 - information_fractions,
        basis.T @ gradient[part],
        basis.T @ prior_gradient,
        products[deviation_slice] @ rotation,
    )


def _compute_exact_diagonal(finder: ModeFinder, block: BlockState) -> Floats:
    """Return the negative Hessian of each level of the one-term `block`, whose levels share their rows."""
    part, sds = block.point_slice, block.sds[:, 0]
    products = finder.multiply_hessian(part, np.diag(sds))
    return np.asarray(np.diagonal(products[part]) / sds)[:, None, None]


def _compute_hessian_blocks(finder: ModeFinder) -> tuple[Floats, ...]:
    """Return each level's negative Hessian with itself and its ancestors, at the mode of `finder`.

    They are repaired from the innermost block outwards, so that a chain's whole matrix is positive definite.
    The whitening's Cholesky factors then exist for every value of the variances.
    """
    partition = finder.space.partition
    block_products = [finder.compute_hessian_vector_products(block) for block in finder.blocks]
    hessian_blocks: list[Floats] = []
    child_contributions: dict[int, Floats] = {}
    for k in reversed(range(len(block_products))):
        block, term_count = partition.blocks[k], partition.blocks[k].shape[1]
        pieces = [
            block_products[ancestor][0][finder.blocks[k].point_slice].reshape(*block.shape, -1)
            / block_products[ancestor][1][levels, None, :]
            for ancestor, levels in [(k, np.arange(block.level_count)), *partition.iter_ancestors(k)]
        ]
        if any(block_prior.shrinkage for block_prior in block.priors):
            pieces[0] = _compute_exact_diagonal(finder, finder.blocks[k])
        hessian_block = np.concatenate(pieces, axis=-1)
        contribution = child_contributions.get(
            k, np.zeros((block.level_count, hessian_block.shape[-1], hessian_block.shape[-1]))
        )
        diagonal = np.abs(np.diagonal(hessian_block, axis1=1, axis2=2)) + 1e-6 / finder.blocks[k].sds ** 2
        schur_complement = make_positive_definite(
            hessian_block[..., :term_count] - contribution[:, :term_count, :term_count], 1e-9, diagonal
        )
        hessian_block[..., :term_count] = schur_complement + contribution[:, :term_count, :term_count]
        hessian_blocks.insert(0, hessian_block)
        if block.parent is not None:
            cross = hessian_block[..., term_count:] - contribution[:, :term_count, term_count:]
            parent_contribution = contribution[:, term_count:, term_count:] + cross.mT @ np.linalg.solve(
                schur_complement, cross
            )
            child_contributions[block.parent] = np.zeros(
                (partition.blocks[block.parent].level_count, *parent_contribution.shape[1:])
            )
            np.add.at(
                child_contributions[block.parent], np.asarray(block.parent_indices), parent_contribution
            )
    return tuple(hessian_blocks)
