"""Type aliases for the arrays that cross module boundaries, and tests on index arrays."""

import numpy as np
from numpy.typing import NDArray

type Floats = NDArray[np.float64]
type Ints = NDArray[np.int64]
type Bools = NDArray[np.bool_]


def find_parent_indices(child_codes: Ints, parent_codes: Ints, child_level_count: int) -> Ints | None:
    """Return the parent of each of `child_level_count` levels, or None unless `child_codes` is nested."""
    parent_indices = np.zeros(child_level_count, np.int64)
    parent_indices[child_codes] = parent_codes
    return parent_indices if np.array_equal(parent_indices[child_codes], parent_codes) else None
