"""Memory access patterns of loops, and their bounds checks.

An access uses strides along the axes where its offsets are regular, and an index table for the others.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from mixlang.codegen.graph import layout
from mixlang.codegen.graph.layout import Shape, check_range
from mixlang.common.arrays import Ints

_MAX_TABLE_ENTRY = 2**31 - 1


@dataclass(frozen=True, eq=False)
class Access:
    """The offset `offset + counters . strides + table[counters . table_strides]`. `strides[0]` is 0 or 1."""

    offset: int
    strides: Shape
    table: NDArray[np.int32] | None = None  # in memory order
    table_strides: Shape = ()
    is_uniform_in_vector: bool = False  # whether the lanes of each vector share one table entry

    @property
    def is_indexed_by_lane(self) -> bool:
        """Return whether each lane of a vector needs its own table lookup."""
        return any(self.table_strides[:1]) and not self.is_uniform_in_vector

    @property
    def is_loop_invariant(self) -> bool:
        """Return whether the offset is constant in the innermost loop."""
        return not any(self.table_strides[:1]) and not any(self.strides[:1])

    def check_bounds(self, loop_shape: Shape, buffer_length: int) -> None:
        """Raise IndexError unless a loop over `loop_shape` stays within `buffer_length` elements.

        The check covers the padding lanes of the last vector, and the reads of the table itself.
        """
        minimum, maximum = _get_offset_range(self.strides, loop_shape)
        if self.table is not None:
            check_range(*_get_offset_range(self.table_strides, loop_shape), len(self.table))
            # Table entries are zero-extended, so a negative entry is a large offset.
            maximum += int(self.table.view(np.uint32).max())
        check_range(self.offset + minimum, self.offset + maximum, buffer_length)


def _get_offset_range(strides: Shape, loop_shape: Shape) -> tuple[int, int]:
    spans = [stride * (size - 1) for stride, size in zip(strides, layout.pad_shape(loop_shape), strict=True)]
    return sum(min(span, 0) for span in spans), sum(max(span, 0) for span in spans)


def make_contiguous_access(shape: Shape) -> Access:
    """Return the access to every element of an array of `shape`, in order."""
    return Access(0, layout.get_strides(shape))


def make_access(offsets: Ints) -> Access:
    """Return the access that visits `offsets` in a loop over their shape."""
    residual = layout.undo_broadcast(offsets)
    strides = [0] * offsets.ndim
    for axis in range(offsets.ndim):
        steps = np.diff(residual, axis=axis)
        if steps.size and (steps == steps.flat[0]).all() and (axis or steps.flat[0] in (0, 1)):
            strides[axis], residual = int(steps.flat[0]), residual.take([0], axis)
    offset = int(residual.min())
    if residual.size == 1:
        return Access(offset, tuple(strides))
    check_range(0, int(residual.max()) - offset, _MAX_TABLE_ENTRY + 1)
    sizes_and_strides = zip(residual.shape, layout.get_strides(residual.shape), strict=True)
    table_strides = tuple(stride if size > 1 else 0 for size, stride in sizes_and_strides)
    # With the offset subtracted, all terms of a grouping factor share one table.
    table = layout.flatten_padded((residual - offset).astype(np.int32))
    vectors = table.reshape(-1, layout.get_lane_count(residual.shape))
    is_uniform_in_vector = len(residual) > 1 and bool((vectors == vectors[:, :1]).all())
    return Access(offset, tuple(strides), table, table_strides, is_uniform_in_vector)
