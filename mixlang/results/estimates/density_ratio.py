"""The density at 0 of a scalar, from draws that surround 0, with its Monte Carlo influence function.

The density is a known base density times a smooth ratio, whose logarithm is fitted as a quadratic by local
likelihood (Hjort and Jones 1996). With the prior as the base, its bounds, cusps and spikes cause no bias.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from mixlang.common.arrays import Floats
from mixlang.common.autocorrelation import compute_ess

CELL_COUNT = 129  # odd, so that one cell is centred on 0
BANDWIDTHS = (1.0, 0.5, 0.25, 0.125)  # as fractions of the largest
MAX_BANDWIDTH = 2.0  # in robust sds
MIN_DRAW_COUNT = 20  # within a bandwidth
NEWTON_STEPS = 50

type BaseMeasure = Callable[[Floats], Floats]
"""From cell edges to the log mass of each cell, under a density that is 1 at 0."""


@dataclass(frozen=True, eq=False)
class LogEstimate:
    """A logarithm whose Monte Carlo error is that of the mean of `influence`, as chains by draws."""

    value: float
    influence: Floats


def compute_mcse(series: Floats) -> float:
    """Return the Monte Carlo standard error of the mean of `series`, which is chains by draws."""
    if not np.ptp(series):
        return 0.0
    return float(series.std() / np.sqrt(compute_ess(series[None])[0]))


def compute_robust_sd(values: Floats) -> float:
    """Return the sd of the normal distribution that has the interquartile range of `values`."""
    lower, upper = np.quantile(values, [0.25, 0.75])
    return float(upper - lower) / 1.349


def create_uniform_base(lower: float, upper: float) -> BaseMeasure:
    """Return the base measure whose density is 1 from `lower` to `upper`."""
    return lambda edges: np.log(np.diff(edges.clip(lower, upper)))


def estimate_log_density(values: Floats, base: BaseMeasure) -> LogEstimate | None:
    """Return the log density at 0 of `values` (chains by draws), or None if too few of them are near 0.

    The bandwidth is the largest whose estimate agrees with those of all smaller ones (Lepski's rule).
    """
    with np.errstate(all="ignore"):
        estimates = list(_fit_bandwidths(values, base))
    for index, estimate in enumerate(estimates):
        if all(
            abs(estimate.value - other.value) < 2.5 * compute_mcse(estimate.influence - other.influence)
            for other in estimates[index + 1 :]
        ):
            return estimate
    return None


def _fit_bandwidths(values: Floats, base: BaseMeasure) -> Iterator[LogEstimate]:
    radius = MAX_BANDWIDTH * compute_robust_sd(values)
    edges = np.linspace(-1, 1, CELL_COUNT + 1)
    log_masses, midpoints = base(radius * edges), (edges[1:] + edges[:-1]) / 2
    cells = np.searchsorted(radius * edges, values)  # 0 and CELL_COUNT + 1 are outside
    fractions = np.bincount(cells.ravel(), minlength=CELL_COUNT + 2)[1:-1] / values.size
    for bandwidth in BANDWIDTHS:
        kernel = (1 - np.abs(midpoints / bandwidth).clip(max=1) ** 3) ** 3 * np.isfinite(log_masses)
        if (
            fractions[kernel > 0].sum() * values.size < MIN_DRAW_COUNT
            or np.count_nonzero(fractions * kernel) < 4
        ):
            return
        basis = np.vander(midpoints / bandwidth, 3, increasing=True)
        in_window = kernel > 0
        if (
            solution := _fit_poisson(
                basis[in_window], kernel[in_window], fractions[in_window], log_masses[in_window]
            )
        ) is None:
            return
        coefficients, hessian = solution
        influence = np.pad(kernel * (basis @ np.linalg.pinv(hessian)[0]), 1)
        yield LogEstimate(float(coefficients[0]), influence[cells])


def _fit_poisson(
    basis: Floats, weights: Floats, fractions: Floats, offsets: Floats
) -> tuple[Floats, Floats] | None:
    """Return the coefficients and Hessian of a weighted Poisson regression, or None if it diverges."""
    roots = np.sqrt(weights * fractions)
    log_ratios = np.log(np.where(fractions > 0, fractions, 1)) - offsets
    coefficients = np.linalg.lstsq(basis * roots[:, None], log_ratios * roots)[0]
    for _ in range(NEWTON_STEPS):
        expected = np.exp(offsets + basis @ coefficients)
        if not np.isfinite(expected).all():
            return None
        hessian = basis.T @ (basis * (weights * expected)[:, None])
        step = np.linalg.pinv(hessian) @ (basis.T @ (weights * (fractions - expected)))
        if np.abs(step).max() < 1e-6:
            return coefficients, hessian
        coefficients = coefficients + step / max(1.0, np.abs(step).max() / 2)
    return None
