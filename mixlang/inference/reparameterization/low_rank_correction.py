"""The directions across many levels in which the marginal posterior has low precision.

An intercept is confounded with the mean of a factor's effects, a group-level predictor with their trend, and
a crossed factor possibly with more. Whitening level by level leaves such directions far too wide.
"""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from mixlang.common.arrays import Floats
from mixlang.inference.reparameterization.hessian import (
    make_positive_definite,
)
from mixlang.inference.reparameterization.mode_finder import BlockState, ModeFinder

MAX_RELATIVE_PRECISION = 0.25  # of a selected direction, to that from its levels alone
MAX_RANK = 40
MAX_COMPLETE_SIZE = 8  # so few deviations cost less to whiten together than by levels and a correction
MIN_IMPORTANCE = 1.5  # in sds; a basis vector whose omission widens the posterior less is dropped
VARIANCE_INFLATION = 4.0  # of the priors in the search, since the sampler visits larger variances too
MAX_FEW_LEVELS = 12
FEW_LEVELS_VARIANCE = 10.0  # added to such a prior's, in units of a level's sampling variance


@dataclass(frozen=True, eq=False)
class LowRankCorrection:
    """The low-precision directions. Each is a basis vector over one block's levels, for one term."""

    bases: tuple[Floats, ...]  # for each block: (levels, basis vectors)
    block_hessian_product: Floats  # the Hessian within chains of nested blocks, times the directions
    projected_block_hessian: Floats
    projected_hessian: Floats  # the whole Hessian
    coupling: Floats  # with the coefficients

    @property
    def is_complete(self) -> bool:
        """Whether the directions are the deviations themselves."""
        return all(b.shape[0] == b.shape[1] and np.array_equal(b, np.eye(len(b))) for b in self.bases)


def _assemble_sparse_hessian(finder: ModeFinder, hessian_blocks: Sequence[Floats]) -> Any:
    """Assemble `hessian_blocks` into a sparse matrix over all the deviations of `finder`."""
    from scipy import sparse

    deviation_slice = finder.space.deviation_slice
    index = [block.get_view(np.arange(finder.space.size) - deviation_slice.start) for block in finder.blocks]
    entries = []
    for k, hessian_block in enumerate(hessian_blocks):
        ancestor_indices = [
            index[ancestor][levels] for ancestor, levels in finder.space.partition.iter_ancestors(k)
        ]
        columns = np.hstack([index[k], *ancestor_indices])[:, None, : hessian_block.shape[-1]]
        values, rows, columns = np.broadcast_arrays(hessian_block, index[k][..., None], columns)
        ancestor_columns = (..., slice(index[k].shape[1], None))
        entries += [
            (values, rows, columns),
            (values[ancestor_columns], columns[ancestor_columns], rows[ancestor_columns]),
        ]
    values, rows, columns = (
        np.concatenate([part.ravel() for part in parts]) for parts in zip(*entries, strict=True)
    )
    return sparse.csc_array(
        (values, (rows, columns)), shape=(deviation_slice.stop - deviation_slice.start,) * 2
    )


def _widen_prior(block: BlockState, hessian_block: Floats) -> Floats:
    """Return a prior precision of `block` that is low, but within the posterior's range.

    Few levels leave an sd a long upper tail even if its estimate is 0.
    """
    if block.has_bases or not block.is_scale_unknown or len(block.signs) > MAX_FEW_LEVELS:
        return block.precision / VARIANCE_INFLATION
    information = np.diagonal(hessian_block, axis1=1, axis2=2).mean(axis=0)
    floor = np.diag(FEW_LEVELS_VARIANCE / information)
    return np.asarray(np.linalg.inv(VARIANCE_INFLATION * np.linalg.inv(block.precision) + floor), float)


def find_low_rank_correction(
    finder: ModeFinder, hessian_blocks: Sequence[Floats], coupling: Floats, coefficient_information: Floats
) -> LowRankCorrection | None:
    """Find the lowest eigenvectors of the deviations' marginal precision, relative to `hessian_blocks`.

    `coupling` and `coefficient_information` integrate the coefficients out at the mode of `finder`.
    """
    from scipy.linalg import block_diag

    deviation_slice = finder.space.deviation_slice
    units = np.concatenate([block.sds.ravel() for block in finder.blocks])[:, None]
    block_hessian = _assemble_sparse_hessian(finder, hessian_blocks)
    prior = _assemble_sparse_hessian(
        finder, list(map(_widen_prior, finder.blocks, hessian_blocks, strict=True))
    )

    def multiply_information(vectors: Floats) -> Floats:
        lengths = np.linalg.norm(vectors / units, axis=0) + 1e-300
        return np.asarray(
            finder.multiply_hessian(deviation_slice, vectors / lengths)[deviation_slice] * lengths
        )

    def multiply_marginal_precision(scaled: Floats) -> Floats:
        vectors = units * scaled
        return np.asarray(
            units * (multiply_information(vectors) + prior @ vectors - coupling @ (coupling.T @ vectors))
        )

    metric = block_hessian + prior
    values, scaled = _find_lowest_eigenvectors(
        multiply_marginal_precision, metric.multiply(units).multiply(units.T).tocsc()
    )
    is_low_precision = values < MAX_RELATIVE_PRECISION
    # The search's diagonal prior hides how freely the level of a process trades off against an intercept.
    is_low_precision[values.argmin()] |= any(block.has_bases for block in finder.blocks)
    if not is_low_precision.any():
        return None
    bases = _select_bases(
        finder, (units * scaled)[:, is_low_precision] / np.sqrt(np.abs(values[is_low_precision]) + 1e-9)
    )
    pairs = zip(bases, finder.blocks, strict=True)
    vectors = np.asarray(
        block_diag(*(np.kron(basis, np.eye(block.term_count)) for basis, block in pairs)), float
    )
    # The Hessian among them is repaired in the part that the coefficients do not account for.
    cross = vectors.T @ coupling
    explained = (cross / coefficient_information) @ cross.T
    schur_complement = make_positive_definite(
        vectors.T @ multiply_information(vectors) - explained, 1e-11, np.sum(vectors * (metric @ vectors), 0)
    )
    block_product = block_hessian @ vectors
    return LowRankCorrection(
        bases, block_product, vectors.T @ block_product, explained + schur_complement, cross
    )


def _select_bases(finder: ModeFinder, eigenvectors: Floats) -> tuple[Floats, ...]:
    """Return bases that span `eigenvectors` and, unlike them, stay valid when the variances change."""
    if len(eigenvectors) <= MAX_COMPLETE_SIZE or [len(block.signs) for block in finder.blocks] == [1]:
        return tuple(np.eye(len(block.signs)) for block in finder.blocks)
    pieces = np.split(eigenvectors, np.cumsum([block.signs.size for block in finder.blocks]))
    bases, importances = zip(
        *(_build_basis(piece, b.sds) for piece, b in zip(pieces, finder.blocks, strict=False)), strict=True
    )
    costs = np.repeat(
        [block.term_count for block in finder.blocks], [len(importance) for importance in importances]
    )
    order = np.argsort(-np.concatenate(importances))
    threshold = np.concatenate(importances)[order][np.cumsum(costs[order]) > MAX_RANK].max(
        initial=MIN_IMPORTANCE
    )
    return tuple(
        basis[:, (importance > threshold) | np.isinf(importance)]
        for basis, importance in zip(bases, importances, strict=True)
    )


def _build_basis(piece: Floats, sds: Floats) -> tuple[Floats, Floats]:
    """Return the constant vector and the rest of a basis of `piece`, with each vector's importance."""
    per_term = sds.mean(axis=0)
    weights = np.linalg.norm(per_term / sds, axis=1, keepdims=True) / np.sqrt(len(per_term))
    weighted = weights * (piece.reshape(*sds.shape, -1) / per_term[:, None]).reshape(len(sds), -1)
    constant = weights / np.linalg.norm(weights)
    others, sizes, _ = np.linalg.svd(weighted - constant @ (constant.T @ weighted), full_matrices=False)
    return np.hstack([constant, others]) / weights, np.r_[np.inf, sizes]


def _find_lowest_eigenvectors(product: Any, metric: Any) -> tuple[Floats, Floats]:
    from scipy import linalg

    size = metric.shape[0]
    if size <= 12 * MAX_RANK:
        matrix = product(np.eye(size))
        lowest = (0, min(size, MAX_RANK) - 1)
        return linalg.eigh((matrix + matrix.T) / 2, metric.toarray(), subset_by_index=lowest)

    from scipy.sparse.linalg import lobpcg, splu

    solve = splu(metric).solve
    for count in (8, MAX_RANK):
        start = np.random.default_rng(0).normal(size=(size, count))
        with warnings.catch_warnings(action="ignore"):  # only the weak ones need to have converged
            values, vectors = lobpcg(product, start, B=metric, M=solve, largest=False, tol=1e-4, maxiter=25)
        if values.max() > MAX_RELATIVE_PRECISION:
            break
    return values, vectors
