"""A sparse border of a blocked matrix, and its products over the pairs of entries that share a block."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy import sparse

from mixlang.common.arrays import Floats, Ints

_CHUNK_PAIRS = 4_000_000  # more pairs than this are indexed again for each product, to bound the memory


@dataclass(frozen=True, eq=False)
class _PairChunk:
    """Each entry of `entries`, paired with itself and then with the later entries of its block."""

    entries: slice
    pointers: Ints  # to the first pair of each entry
    partners: Ints
    cells: Ints  # in the upper triangle of the flat trailing part


class SparseBorder:
    """A border stored as entries: one column of one block each, in the order of `keys`.

    An array of entries has one row for each key, and `block_size` columns.
    """

    def __init__(self, keys: Ints, block_count: int, block_size: int, trailing_size: int) -> None:
        self.keys, self._trailing_size = keys, trailing_size
        self.blocks, self._columns = np.divmod(keys, trailing_size)
        pointers = np.searchsorted(self.blocks, np.arange(block_count + 1))
        self.block_sums = sparse.csr_array((np.ones(len(keys)), np.arange(len(keys)), pointers))
        self._rows = (self.blocks[:, None] * block_size + np.arange(block_size)).ravel()
        self._shape = block_count * block_size, trailing_size
        self._pair_counts = pointers[self.blocks + 1] - np.arange(len(keys))
        totals = np.cumsum(self._pair_counts)
        self._chunk_starts = np.flatnonzero(np.diff(totals // _CHUNK_PAIRS, prepend=-1)).tolist()
        self._only_chunk = self._index_pairs(0, len(keys)) if len(self._chunk_starts) == 1 else None

    def _index_pairs(self, start: int, stop: int) -> _PairChunk:
        counts = self._pair_counts[start:stop]
        pointers = np.concatenate([[0], np.cumsum(counts)])
        partners = np.repeat(np.arange(start, stop) - pointers[:-1], counts)
        partners += np.arange(pointers[-1])
        cells = np.repeat(self._columns[start:stop] * self._trailing_size, counts)
        cells += self._columns.take(partners)
        return _PairChunk(slice(start, stop), pointers, partners, cells)

    def _iter_chunks(self) -> Iterable[_PairChunk]:
        if self._only_chunk:
            return [self._only_chunk]
        return (self._index_pairs(*bounds) for bounds in pairwise([*self._chunk_starts, len(self.keys)]))

    def build_matrix(self, entries: Floats) -> sparse.coo_array[np.float64]:
        """Return the matrix whose nonzero values are `entries`."""
        columns = self._columns.repeat(entries.shape[1])
        return sparse.coo_array((entries.ravel(), (self._rows, columns)), self._shape)

    def add_upper_product(self, total: Floats, left: Floats, right: Floats) -> None:
        """Add to `total` the upper triangle of `left.T @ right`, which are arrays of entries."""
        for chunk in self._iter_chunks():
            shape = total.size, len(chunk.pointers) - 1
            for first, second in zip(left.T, right.T, strict=True):
                matrix = sparse.csc_array((second.take(chunk.partners), chunk.cells, chunk.pointers), shape)
                total += (matrix @ first[chunk.entries]).reshape(total.shape)

    def multiply_on_pattern(self, entries: Floats, symmetric: Floats) -> Floats:
        """Return the product of `entries` and `symmetric` at the entries. Read only its upper triangle."""
        result = -entries * symmetric.diagonal()[self._columns, None]  # both triangles include the diagonal
        for chunk in self._iter_chunks():
            shape = len(chunk.pointers) - 1, len(entries)
            upper = sparse.csr_array((symmetric.take(chunk.cells), chunk.partners, chunk.pointers), shape)
            result[chunk.entries] += np.asarray(upper @ entries, float)
            result += np.asarray(upper.T @ entries[chunk.entries], float)
        return result
