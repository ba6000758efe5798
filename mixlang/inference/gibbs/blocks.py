"""The constant arrays of each factor's block, which the chains share."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from mixlang.common.arrays import Floats, Ints
from mixlang.inference.gibbs.confounding import PartnerBases
from mixlang.inference.gibbs.routines.records import Direction, SparseMatrix
from mixlang.inference.gibbs.structure import find_parent_levels, require_property
from mixlang.inference.gibbs.system import (
    MixedSystem,
    Sparse,
    compute_least_eigenvalue,
    validate_conditioning,
)

MIN_AXIS_EIGENVALUE = 0.4  # below it, a factor's columns are too correlated for updates term by term
ROW_PADDING = 4  # rows of whole SIMD vectors avoid a mispredicted remainder loop
ROW_OVERHEAD = 8  # the cost of a row of a sparse product, in elements


@dataclass(frozen=True, eq=False)
class BlockArrays:
    """The constant fields of a `Block`, with its partners' bases and its covariances' directions."""

    bases: dict[int, Floats]
    parent_levels: dict[int, Ints]  # by the index of each factor of a `Nesting`
    directions: list[list[Direction]]
    projection: Sparse  # from the products of all columns with the outcome to `response`
    response: Floats
    outer: SparseMatrix
    inner: SparseMatrix
    coupling: Floats
    dense_gram: Floats

    @property
    def cost(self) -> float:
        """A rough time for one update, in nanoseconds. It is not measured, so that draws are reproducible."""
        size, term_count, level_count = self.coupling.shape
        direction_count = sum(map(len, self.directions))
        loop_count = term_count * (term_count * (term_count / 6 + size / 2 + 4) + 4 * size)
        loop_count += direction_count * term_count * (term_count + 12)
        flops = level_count * (loop_count + term_count * size**2 / 2) + size**3 / 6
        sparse_count = len(self.outer.values) + len(self.inner.values)
        scalar_time = 3000 * (1 + direction_count) + level_count * (10 * term_count + 25 * direction_count)
        return float(flops / 4 + 5 * loop_count + sparse_count / 2 + scalar_time)


def build_blocks(system: MixedSystem, bases: PartnerBases) -> list[BlockArrays]:
    """Return the arrays of each factor of `system`, whose partners have `bases`."""
    return [_build_block(system, index, own) for index, own in enumerate(bases)]


def _find_nestings(system: MixedSystem, child_index: int) -> dict[int, Ints]:
    factors, nestings = system.model.factors, {}
    if child_index < len(factors) and len((child := factors[child_index]).columns) == 1:
        for index, parent in enumerate(factors):
            is_candidate = parent.level_count < child.level_count and np.array_equal(
                parent.columns, child.columns
            )
            if is_candidate and (levels := find_parent_levels(child, parent)) is not None:
                nestings[index] = levels
    return nestings


def _build_block(system: MixedSystem, factor_index: int, bases: dict[int, Floats]) -> BlockArrays:
    factor = system.factors[factor_index]
    part, dense_count, effect_count = factor.part, len(system.xx), len(system.zy)
    span = np.zeros((sum(map(len, bases.values())), effect_count))
    start = 0
    for index, basis in bases.items():
        span[start : (start := start + len(basis)), system.factors[index].part] = basis
    products = np.vstack([system.zx.T, (sparse.csr_array(span) @ system.zz).toarray()])
    dense_gram = np.hstack([np.vstack([system.xx, span @ system.zx]), products @ span.T])

    # Selects the other factors' effects from a chain's coefficients.
    others = np.r_[: part.start, part.stop : effect_count]
    selection = sparse.csr_array(
        (np.ones(len(others)), (others, dense_count + others)),
        shape=(effect_count, dense_count + effect_count),
    )
    dense_rows = sparse.csr_array(products) @ selection
    own_rows = system.zz[part] @ selection
    outer, inner = sparse.vstack([own_rows, dense_rows], format="csr"), own_rows[:0]
    if (
        system.z is not None and system.z.nnz + ROW_OVERHEAD * system.row_count < own_rows.nnz
    ):  # a pass over the rows
        inner = sparse.vstack([system.z @ selection, dense_rows], format="csr")
        outer = sparse.block_diag([system.z[:, part].T, sparse.eye_array(len(products))], format="csr")
    identity = sparse.eye_array(dense_count + effect_count, format="csr")
    effects = identity[dense_count:]
    projection = sparse.vstack(
        [effects[part], identity[:dense_count], sparse.csr_array(span) @ effects], format="csr"
    )
    return BlockArrays(
        bases,
        _find_nestings(system, factor_index),
        [_build_directions(factor.gram, terms) for terms in factor.term_slices],
        projection,
        projection @ np.r_[system.xy, system.zy],
        convert_sparse(outer),
        convert_sparse(inner),
        products[:, part].reshape(len(products), *factor.gram.shape[1:]).copy(),
        np.ascontiguousarray(dense_gram),
    )


def convert_sparse(matrix: Sparse) -> SparseMatrix:
    """Return `matrix` as a record, with each row padded to whole SIMD vectors."""
    counts = np.diff(matrix.indptr)
    starts = np.r_[0, np.cumsum(-(-counts // ROW_PADDING) * ROW_PADDING, dtype=np.int64)]
    require_property(starts[-1] < 2**31, "fewer than 2**31 cross-products")
    positions = np.arange(matrix.nnz) + np.repeat(starts[:-1] - matrix.indptr[:-1], counts)
    columns, values = np.zeros(starts[-1], np.int32), np.zeros(starts[-1])
    columns[positions], values[positions] = matrix.indices, matrix.data
    return SparseMatrix(starts.astype(np.int32), columns, values)


def _build_directions(gram: Floats, terms: slice) -> list[Direction]:
    """Return the axes of `terms` and, if their columns are correlated, directions with orthogonal columns."""
    total = gram[terms, terms].sum(axis=-1)
    validate_conditioning(total)
    pairs = [(row, row) for row in np.eye(len(total))]
    if compute_least_eigenvalue(total) < MIN_AXIS_EIGENVALUE:
        duals = np.linalg.cholesky(total).T
        duals /= duals.diagonal()[:, None].copy()
        pairs += zip(np.triu(np.linalg.inv(duals)).T, duals, strict=True)
    directions = []
    for axis, dual in pairs:
        products = np.ascontiguousarray(axis @ gram[:, terms])
        directions.append(Direction(axis.copy(), dual.copy(), products, axis @ products[terms], np.ones(2)))
    return directions
