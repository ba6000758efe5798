"""A blocked Cholesky factor of the group effects' precision, and its inverse on the same sparsity pattern.

The largest factors lead. Their coefficients form a block-diagonal matrix, with one block for each connected
set of levels, padded to a common size. The other factors trail, and their Schur complement is dense. The
border between the two parts is dense or sparse. A matrix is a flat buffer: blocks, border, trailing part.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import combinations_with_replacement

import numpy as np
from scipy import sparse
from scipy.linalg import blas, lapack

from mixlang.common.arrays import Floats, Ints
from mixlang.common.errors import MixlangError
from mixlang.inference.likelihood.factors import GroupFactor
from mixlang.inference.likelihood.sparse_border import SparseBorder

MAX_DENSE_ELEMENTS = 100_000_000
_SMALL_TRAILING_SIZE = 100  # up to here, merging factors into larger blocks cannot save time
_MAX_SPARSE_DENSITY = 0.05
_MIN_SPARSE_ELEMENTS = 100_000
_MAX_KEPT_INVERSE_SIZE = 2000
_NO_ELEMENTS: Floats = np.empty((0, 0))
_EPSILON = float(np.finfo(float).eps)


@dataclass(frozen=True, eq=False)
class FactorPair:
    """The combinations of levels of two factors that occur in the rows."""

    first: int
    second: int
    codes: Ints  # the combination of each row
    indices: Ints  # in the buffer: (terms of first, terms of second, combinations)
    transposed_indices: Ints | None  # of the symmetric elements, where these are stored apart
    upper_indices: Ints | None  # in the upper triangle of the trailing part, if both factors trail


class BlockLayout:
    """The order of the coefficients of `factors`, and where a buffer holds each nonzero element."""

    def __init__(self, factors: Sequence[GroupFactor]) -> None:
        self.leading_count, level_blocks = _choose_leading_factors(factors)
        self.block_count = max((int(blocks.max()) + 1 for blocks in level_blocks), default=0)
        offsets, sizes = [], np.zeros(self.block_count, np.int64)
        for factor, blocks in zip(factors, level_blocks, strict=False):
            offsets.append(sizes[blocks] + _rank_within_groups(blocks) * factor.term_count)
            sizes += np.bincount(blocks, minlength=self.block_count) * factor.term_count
        self.block_size = int(sizes.max(initial=1))
        self.leading_size = self.size = self.block_count * self.block_size
        self.positions: list[Ints] = []  # of each factor's coefficients, as (terms, levels)
        for index, factor in enumerate(factors):
            if index < self.leading_count:
                starts = level_blocks[index] * self.block_size + offsets[index]
            else:
                starts = self.size + np.arange(factor.level_count) * factor.term_count
                self.size += factor.level_count * factor.term_count
            self.positions.append(starts + np.arange(factor.term_count)[:, None])
        self.trailing_size = self.size - self.leading_size
        self.keeps_inverse = self.trailing_size <= _MAX_KEPT_INVERSE_SIZE  # for `compute_trace_products`
        if self.leading_size * self.block_size + self.trailing_size**2 > MAX_DENSE_ELEMENTS:
            raise MixlangError(
                f"Maximum likelihood supports {int(MAX_DENSE_ELEMENTS**0.5):,} group effects that are "
                f"crossed with the largest factor `{factors[0].name}`, got {self.trailing_size:,}.",
                fix="sample the model with `fit`",
            )
        self._index_pairs(factors)

    def _index_pairs(self, factors: Sequence[GroupFactor]) -> None:
        combinations = {}
        for first, second in combinations_with_replacement(range(len(factors)), 2):
            level_count = factors[second].level_count
            if first == second:
                codes, levels = factors[first].codes, (np.arange(level_count),) * 2
            else:
                keys = factors[first].codes * level_count + factors[second].codes
                keys, codes = _encode_keys(keys, factors[first].level_count * level_count)
                levels = np.divmod(keys, level_count)
            rows, columns = self.positions[first][:, None, levels[0]], self.positions[second][:, levels[1]]
            combinations[first, second] = codes, rows, columns[None]
        self.sparse_border = self._build_sparse_border(
            self._compute_border_keys(rows[0], columns).ravel()
            for (first, second), (_, rows, columns) in combinations.items()
            if first < self.leading_count <= second
        )
        self.border_start = self.leading_size * self.block_size
        entry_count = len(self.sparse_border.keys) if self.sparse_border else None
        self.trailing_start = self.border_start + self.block_size * (
            entry_count or self.block_count * self.trailing_size
        )
        self.pairs = []
        for (first, second), (codes, rows, columns) in combinations.items():
            if first < self.leading_count <= second:
                indices, transposed = self._locate_in_border(rows, columns), None
            else:
                locate = self._locate_in_blocks if second < self.leading_count else self._locate_in_trailing
                indices, transposed = (
                    locate(rows, columns),
                    None if first == second else locate(columns, rows),
                )
            upper = None
            if first >= self.leading_count:
                upper = self._locate_in_trailing(np.minimum(rows, columns), np.maximum(rows, columns))
                upper -= self.trailing_start
            self.pairs.append(FactorPair(first, second, codes, indices, transposed, upper))

    def _build_sparse_border(self, keys: Iterable[Ints]) -> SparseBorder | None:
        element_count = self.block_count * self.trailing_size
        if element_count * self.block_size < _MIN_SPARSE_ELEMENTS:
            return None
        distinct, _ = _encode_keys(np.concatenate(list(keys)), element_count)
        if len(distinct) >= _MAX_SPARSE_DENSITY * element_count:
            return None
        return SparseBorder(distinct, self.block_count, self.block_size, self.trailing_size)

    def _compute_border_keys(self, rows: Ints, columns: Ints) -> Ints:
        return rows // self.block_size * self.trailing_size + columns - self.leading_size

    def _locate_in_blocks(self, rows: Ints, columns: Ints) -> Ints:
        return rows * self.block_size + columns % self.block_size

    def _locate_in_border(self, rows: Ints, columns: Ints) -> Ints:
        if self.sparse_border is None:
            return self.border_start + rows * self.trailing_size + columns - self.leading_size
        entries = np.searchsorted(self.sparse_border.keys, self._compute_border_keys(rows[0], columns))
        return self.border_start + entries * self.block_size + rows % self.block_size

    def _locate_in_trailing(self, rows: Ints, columns: Ints) -> Ints:
        return (
            self.trailing_start
            + (rows - self.leading_size) * self.trailing_size
            + columns
            - self.leading_size
        )

    def split_buffer(self, buffer: Floats) -> tuple[Floats, Floats, Floats]:
        """Return views of the blocks, the flat border and the trailing part of `buffer`."""
        blocks = buffer[: self.border_start].reshape(self.block_count, self.block_size, self.block_size)
        trailing = buffer[self.trailing_start :].reshape(self.trailing_size, self.trailing_size)
        return blocks, buffer[self.border_start : self.trailing_start], trailing


class BlockedCholesky:
    """Factors the identity plus the matrix whose elements are `products`, one array per pair of `layout`.

    Raises `LinAlgError` if the sum is not positive definite.
    """

    def __init__(self, layout: BlockLayout, products: Sequence[Floats]) -> None:
        self._layout = layout
        buffer = np.zeros(layout.trailing_start + layout.trailing_size**2)
        for pair, product in zip(layout.pairs, products, strict=True):
            buffer[pair.indices] = product
            if pair.transposed_indices is not None:
                buffer[pair.transposed_indices] = product
        blocks, border, trailing = layout.split_buffer(buffer)
        largest = max(blocks.max(initial=1.0), trailing.diagonal().max(initial=1.0))
        self.rounding_error = _EPSILON * float(largest)  # relative to the identity
        self._inverse_roots = _invert_roots(blocks + _get_identity(layout.block_size))
        self.log_determinant = -2 * float(np.log(self._inverse_roots.diagonal(0, 1, 2)).sum())
        if not layout.trailing_size:
            return
        self._border: Floats | sparse.coo_array[np.float64]
        if pattern := layout.sparse_border:
            entries = border.reshape(-1, layout.block_size)
            self._entries = np.einsum("eij,ej->ei", self._inverse_roots[pattern.blocks], entries)
            self._border = pattern.build_matrix(self._entries)
            pattern.add_upper_product(trailing, -self._entries, self._entries)  # all that `dpotrf` reads
        else:
            self._border = dense = _multiply_blocks(
                self._inverse_roots, border.reshape(layout.leading_size, -1)
            )
            trailing -= dense.T @ dense
        buffer[layout.trailing_start :: layout.trailing_size + 1] += 1.0
        self._trailing_root, status = lapack.dpotrf(trailing.T, lower=True, overwrite_a=True)
        if status:
            raise np.linalg.LinAlgError("The Schur complement is not positive definite.")
        self.log_determinant += 2 * float(np.log(self._trailing_root.diagonal()).sum())

    def solve_system(self, right: Floats) -> Floats:
        """Return the inverse times the vector or matrix `right`."""
        layout = self._layout
        if not right.size:
            return right
        leading = _multiply_blocks(self._inverse_roots, right[: layout.leading_size])
        trailing = right[layout.leading_size :]
        if layout.trailing_size:
            trailing, _ = lapack.dpotrs(self._trailing_root, trailing - self._border.T @ leading, lower=True)
            leading -= self._border @ trailing
        leading = _multiply_blocks(self._inverse_roots.mT, leading)
        return np.concatenate([leading, trailing]) if layout.trailing_size else leading

    def compute_selected_inverse(self) -> list[Floats]:
        """Return the elements of the inverse at each pair of the layout."""
        layout, roots = self._layout, self._inverse_roots
        buffer, upper = np.zeros(layout.trailing_start), _NO_ELEMENTS
        blocks, border = buffer[: layout.border_start].reshape(roots.shape), buffer[layout.border_start :]
        if layout.trailing_size:
            upper = lapack.dpotri(self._trailing_root, lower=True)[0].T  # the other triangle is 0
            if pattern := layout.sparse_border:
                product = pattern.multiply_on_pattern(self._entries, upper)
                outer = (product[:, :, None] * self._entries[:, None]).reshape(len(product), -1)
                blocks += (pattern.block_sums @ outer).reshape(blocks.shape)
                border -= np.einsum("eji,ej->ei", roots[pattern.blocks], product).ravel()
            else:
                shape = layout.block_count, layout.block_size, -1
                dense = np.asarray(self._border)
                product = _multiply_by_symmetric(dense, upper)
                blocks += np.matmul(product.reshape(shape), dense.reshape(shape).mT)
                border -= _multiply_blocks(roots.mT, product).ravel()
        blocks += _get_identity(layout.block_size)
        if layout.keeps_inverse:
            self._inverse_parts = blocks.copy(), upper
        blocks[:] = blocks * roots**2 if layout.block_size == 1 else roots.mT @ blocks @ roots
        return [
            buffer.take(pair.indices) if pair.upper_indices is None else upper.take(pair.upper_indices)
            for pair in layout.pairs
        ]

    def compute_trace_products(self, directions: Sequence[Floats]) -> Floats:
        """Return tr(inv(H) N_i inv(H) N_j) for each i and j, after `compute_selected_inverse`.

        N_i is block diagonal, and repeats `directions[factor][i]` for each level of a factor.
        """
        layout, roots, count = self._layout, self._inverse_roots, len(directions[0])
        blocks, upper = self._inverse_parts
        trailing = upper + upper.T
        np.fill_diagonal(trailing, upper.diagonal())
        leading = np.zeros((count, layout.border_start))
        products = np.zeros((count, *trailing.shape))  # the Schur complement's derivatives times its inverse
        for pair in (pair for pair in layout.pairs if pair.first == pair.second):
            direction = directions[pair.first]
            if pair.first < layout.leading_count:
                leading[:, pair.indices] = direction[..., None]
                continue
            rows = layout.positions[pair.first] - layout.leading_size
            part = trailing.take(rows, axis=0)
            for index in np.flatnonzero(direction.any(axis=(1, 2))):
                products[index, rows] = (direction[index] @ part.reshape(len(part), -1)).reshape(part.shape)
        whitened = roots @ leading.reshape(count, *roots.shape) @ roots.mT
        if layout.trailing_size:
            self._add_border_products(products, whitened, trailing, np.flatnonzero(leading.any(axis=1)))
        weighted = whitened @ (2 * blocks - _get_identity(layout.block_size))
        total = whitened.reshape(count, -1) @ weighted.reshape(count, -1).T
        return total + products.reshape(count, -1) @ products.mT.reshape(count, -1).T

    def _add_border_products(self, products: Floats, blocks: Floats, trailing: Floats, indices: Ints) -> None:
        """Add B' `blocks[i]` B times the inverse `trailing` to `products[i]`, for each i in `indices`."""
        if pattern := self._layout.sparse_border:
            for index in indices:
                upper = np.zeros(trailing.shape)
                right = np.einsum("eij,ej->ei", blocks[index][pattern.blocks], self._entries)
                pattern.add_upper_product(upper, self._entries, right)
                products[index] += blas.dsymm(1.0, upper.T, trailing.T, side=1, lower=1).T
        else:
            border = np.asarray(self._border)
            solved = border @ trailing
            for index in indices:
                products[index] += _multiply_blocks(blocks[index], border).T @ solved


@lru_cache(maxsize=4)
def _get_identity(size: int) -> Floats:
    return np.eye(size)


def _invert_roots(blocks: Floats) -> Floats:
    """Return the inverse of the lower Cholesky factor of each of `blocks`."""
    if blocks.shape[1] > 1:
        return np.asarray(np.linalg.inv(np.linalg.cholesky(blocks)), float)
    if not (blocks > 0).all():
        raise np.linalg.LinAlgError("A block is not positive definite.")
    return 1 / np.sqrt(blocks)


def _multiply_by_symmetric(left: Floats, upper: Floats) -> Floats:
    """Return `left` times the symmetric matrix whose upper triangle is that of `upper`."""
    return np.asarray(blas.dsymm(1.0, upper.T, left.T, lower=1).T)


def _multiply_blocks(blocks: Floats, right: Floats) -> Floats:
    if blocks.shape[1] == 1:
        return right * (blocks[:, 0, 0] if right.ndim == 1 else blocks[:, 0])
    return (blocks @ right.reshape(*blocks.shape[:2], -1)).reshape(right.shape)


def _encode_keys(keys: Ints, limit: int) -> tuple[Ints, Ints]:
    """Return the distinct `keys`, which are below `limit`, and the index of each key among them."""
    if limit > 4 * len(keys):
        return np.unique(keys, return_inverse=True)
    is_present = np.zeros(limit, bool)
    is_present[keys] = True
    return np.flatnonzero(is_present), (np.cumsum(is_present) - 1)[keys]


def _rank_within_groups(groups: Ints) -> Ints:
    order = np.argsort(groups, kind="stable")
    ranks = np.empty_like(order)
    ranks[order] = np.arange(len(groups)) - np.searchsorted(groups[order], groups[order])
    return ranks


def _choose_leading_factors(factors: Sequence[GroupFactor]) -> tuple[int, list[Ints]]:
    """Return the number of leading `factors` with the lowest operation count, and each level's block."""
    candidates = []
    for count in range(1, len(factors) + 1):
        leading = factors[:count]
        blocks = _find_connected_levels(leading)
        term_counts = np.repeat([f.term_count for f in leading], [f.level_count for f in leading])
        sizes = np.bincount(np.concatenate(blocks), term_counts)
        trailing_size = sum(factor.level_count * factor.term_count for factor in factors[count:])
        block_cost = 10 * len(sizes) * sizes.max() ** 2 * (sizes.max() + trailing_size)
        candidates.append((block_cost + float(trailing_size) ** 3, count, blocks))
        if trailing_size <= _SMALL_TRAILING_SIZE or len(sizes) == 1:
            break
    return min(candidates, key=lambda candidate: candidate[0])[1:] if candidates else (0, [])


def _find_connected_levels(factors: Sequence[GroupFactor]) -> list[Ints]:
    """Return, for each of `factors`, the connected component of each level, where a row joins its levels."""
    if len(factors) == 1:
        return [np.arange(factors[0].level_count)]
    from scipy.sparse.csgraph import connected_components

    ends = np.cumsum([factor.level_count for factor in factors])
    sources = np.tile(factors[0].codes, len(factors) - 1)
    targets = np.concatenate([factor.codes + start for factor, start in zip(factors[1:], ends, strict=False)])
    edges = sparse.coo_array((np.ones(len(sources)), (sources, targets)), shape=(ends[-1], ends[-1]))
    return np.split(connected_components(edges, directed=False)[1].astype(np.int64), ends[:-1])
