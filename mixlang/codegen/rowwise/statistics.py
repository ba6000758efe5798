"""The mean, sd and extreme quantiles of many rows of draws, from compiled kernels and without a full sort."""

import math
from collections.abc import Sequence

import numpy as np

from mixlang.codegen.rowwise.kernel import run_compiled
from mixlang.codegen.rowwise.primitives import select_largest
from mixlang.codegen.rowwise.tracing import Array
from mixlang.common.arrays import Floats

MIN_TAIL_LENGTH = 8


def compute_tail_length(draw_count: int, probs: Sequence[float]) -> int | None:
    """Return how many values at each end determine the quantiles `probs`, or None if a sort is cheaper."""
    length = math.ceil(max((min(p, 1 - p) for p in probs), default=0) * (draw_count - 1)) + 2
    length = max(length, MIN_TAIL_LENGTH)
    return length if 6 * length <= draw_count else None


def compute_moments_and_tails(values: Floats, tail_length: int) -> tuple[Floats, Floats, Floats]:
    """Return the mean and sd of each row of `values`, and its `tail_length` extremes at each end, ascending.

    The sd is NaN in a row that needs a full sort, such as one that is not finite.
    """
    mean, squares, lowest, highest = run_compiled(_trace_summary, values, tail_length=tail_length)
    lowest.sort()
    highest.sort()
    tails = np.hstack([-lowest[:, : -tail_length - 1 : -1], highest[:, -tail_length:]])
    is_complete = np.isfinite(squares[:, 0] + tails[:, 0] + tails[:, -1])
    sd = np.where(is_complete, np.sqrt(squares[:, 0] / (values.shape[1] - 1)), np.nan)
    is_constant = is_complete & (tails[:, 0] == tails[:, -1])  # its mean is then exact, and its sd is 0
    return np.where(is_constant, tails[:, 0], mean[:, 0]), np.where(is_constant, 0, sd), tails


def _trace_summary(values: Array, tail_length: int) -> list[Array]:
    mean = values.mean(axis=1, keepdims=True)
    squares = np.square(values - mean).sum(axis=1, keepdims=True)
    capacity = tail_length * 3 // 2 + 24
    return [
        mean,
        squares,
        *(select_largest(x, tail_length, tail_length, capacity)[0] for x in (-values, values)),
    ]
