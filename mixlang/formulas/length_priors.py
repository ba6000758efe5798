"""The default prior of a Gaussian process's length scale."""

import numpy as np

from mixlang.common.arrays import Floats
from mixlang.model_data.bases.processes import compute_diameter

TAIL_PROBABILITY = 0.01
_MIN_DISTANCE_RATIO = 0.01


def format_length_prior(points: Floats) -> str | None:
    """Return brms's prior: an inverse gamma with 1% beyond the least and the greatest distance in `points`.

    Return None if those distances are equal.
    """
    from scipy.optimize import brentq
    from scipy.spatial import KDTree
    from scipy.special import gammaincinv

    distinct = np.unique(points, axis=0)
    upper = compute_diameter(distinct)
    lower = max(float(KDTree(distinct).query(distinct, k=2)[0][:, 1].min()), _MIN_DISTANCE_RATIO * upper)
    if lower > 0.99 * upper:
        return None

    def compute_ratio_error(shape: float) -> float:
        low, high = gammaincinv(shape, [TAIL_PROBABILITY, 1 - TAIL_PROBABILITY])
        return float(np.log(low / high * upper / lower))

    shape = brentq(compute_ratio_error, 1.0, 1e6)
    return f"InvGamma({shape:.7g}, {upper * gammaincinv(shape, TAIL_PROBABILITY):.6g})"
