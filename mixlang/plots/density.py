"""Kernel density estimation."""

import numpy as np

from mixlang.common.arrays import Floats

BIN_COUNT = 512


def estimate_density(values: Floats) -> tuple[Floats, Floats]:
    """Return the grid and densities of a Gaussian kernel estimate of `values`, with Silverman's bandwidth.

    The kernels are reflected at the extremes, so that no mass lies beyond a bound such as 0. Far outliers
    count in the total but lie off the curve. Constant values give empty arrays.
    """
    finite = values[np.isfinite(values) & (np.abs(values) < 1e150)]
    if not len(finite):
        return np.empty(0), np.empty(0)
    minimum, first_percentile, lower_quartile, upper_quartile, last_percentile, maximum = np.quantile(
        finite, [0, 0.01, 0.25, 0.75, 0.99, 1]
    )
    margin = (last_percentile - first_percentile) or np.inf
    start, stop = max(minimum, first_percentile - margin), min(maximum, last_percentile + margin)
    step = (stop - start) / BIN_COUNT
    if step <= 4 * np.spacing(max(abs(start), abs(stop), 1e-290)):
        return np.empty(0), np.empty(0)
    counts, edges = np.histogram(finite, BIN_COUNT, (start, stop))
    scale = min(finite.std(), (upper_quartile - lower_quartile) / 1.34 or np.inf)
    bandwidth = np.clip(0.9 * scale * len(finite) ** -0.2 / step, 0.5, BIN_COUNT / 4)
    kernel_radius = int(4 * bandwidth)
    kernel = np.exp(-0.5 * (np.arange(-kernel_radius, kernel_radius + 1) / bandwidth) ** 2)
    smoothed_counts = np.convolve(np.pad(counts, kernel_radius, "symmetric"), kernel / kernel.sum(), "valid")
    return edges[:-1] + step / 2, smoothed_counts / (len(values) * step)
