"""A diagonal plus low-rank square root of the covariance of many coefficients.

The coefficients of a factor are nearly independent, apart from a few directions that its coding and the
intercept share. Multiplying by this root then takes linear time, where a dense one takes quadratic time.
"""

from dataclasses import dataclass

import numpy as np

from mixlang.common.arrays import Floats

MIN_SIZE = 150  # with fewer coefficients, a dense root is cheap
MAX_RANK_FRACTION = 0.15
MAX_LOG_VARIANCE_ERROR = 0.2  # of a direction that is left to the diagonal
MIN_EIGENVALUE = 1e-10  # of a correlation matrix; a smaller one is rounding error


@dataclass(frozen=True, eq=False)
class LowRankRoot:
    """The matrix `diag(scales) (I + vectors diag(factors - 1) vectors')`, with orthonormal `vectors`."""

    scales: Floats
    vectors: Floats
    factors: Floats

    @property
    def log_determinant(self) -> float:
        return float(np.log(self.scales).sum() + np.log(self.factors).sum())


def find_low_rank_root(root: Floats) -> LowRankRoot | None:
    """Return an approximate root of the covariance `root @ root.T`, or None if it needs a high rank."""
    if len(root) < MIN_SIZE:
        return None
    # Sum coding leaves the covariance nearly diagonal, and treatment coding the precision.
    for power in (1, -1):
        rows = root if power == 1 else np.linalg.inv(root).T
        norms = np.linalg.norm(rows, axis=1)
        normalized = rows / norms[:, None]
        values, vectors = np.linalg.eigh(normalized @ normalized.T)
        if values[0] < MIN_EIGENVALUE:
            continue
        is_kept = np.abs(np.log(values)) > MAX_LOG_VARIANCE_ERROR
        is_kept[0] = True
        if is_kept.mean() <= MAX_RANK_FRACTION:
            return LowRankRoot(norms**power, vectors[:, is_kept], values[is_kept] ** (power / 2))
    return None
