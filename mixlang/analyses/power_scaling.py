"""The power-scaling sensitivity of many parameters to many log densities.

The values are those of ArviZ's `psense`, which sorts a parameter's draws four times for each log density. A
model with a prior line for each parameter has a quadratic number of such pairs, so here each is sorted once.
"""

from collections.abc import Sequence

import numpy as np

from mixlang.common.arrays import Floats
from mixlang.common.autocorrelation import compute_indicator_ess
from mixlang.common.parallel import map_in_threads
from mixlang.inference.progress import report_wait_progress
from mixlang.results.criteria.psis import smooth_tails

POWERS = (0.99, 1.01)
MIN_LOG_DENSITY_RANGE = 1e-9  # a flat prior is the same at any power
# Of d^k / b^(k - 1), k = 2, 3, 4, in the divergence between the CDF values b and b + d.
SERIES_COEFFICIENTS = (1 / 4, -1 / 8, 7 / 96)
MAX_SERIES_DEVIATION = 0.1  # relative, of any weight; the series then has a relative error under 2e-4
VALUES_PER_BLOCK = 1 << 15  # the temporaries of a block fit in the CPU cache


def compute_sensitivities(values: Floats, log_densities: Sequence[Floats]) -> Floats:
    """Return the sensitivity of each row of draws in `values` to each of `log_densities`, as a column."""
    result = np.zeros((len(values), len(log_densities)))
    rows = np.flatnonzero(np.ptp(values, axis=1) > 0)
    columns = [index for index, x in enumerate(log_densities) if np.ptp(x) > MIN_LOG_DENSITY_RANGE]
    if not columns:
        return result
    weights = np.vstack([_compute_weights(log_densities[index]) for index in columns])
    deviations = weights - 1 / weights.shape[1]
    is_small = np.abs(deviations).max(axis=1) * weights.shape[1] < MAX_SERIES_DEVIATION
    groups = deviations[is_small], deviations[~is_small]
    positions = np.argsort(np.argsort(~is_small, kind="stable"))  # of each row of `weights` in `groups`
    row_distances = map_in_threads(lambda row: _compute_distances(values[row], *groups)[positions], rows)
    for row, distances in zip(rows, row_distances, strict=True):
        result[row, columns] = (distances.reshape(-1, len(POWERS)) / np.abs(np.log2(POWERS))).mean(axis=1)
        report_wait_progress(int(row), len(values))
    return result


def _compute_weights(log_density: Floats) -> Floats:
    """Return a row of Pareto-smoothed importance weights for `log_density` raised to each of `POWERS`."""
    draw_count, half = len(log_density), len(log_density) // 2
    halves = np.stack([log_density[:half], log_density[-half:]])
    is_below = halves <= np.quantile(log_density, [0.05, 0.95])[:, None, None]
    r_eff = np.fmin.reduce(compute_indicator_ess(is_below) / halves.size, initial=np.inf)
    r_eff = r_eff if np.isfinite(r_eff) else 1.0
    length = min(int(3 * np.sqrt(draw_count / r_eff) if draw_count * r_eff > 225 else draw_count / 5), half)
    log_weights = np.outer(np.subtract(POWERS, 1), log_density - log_density.mean())
    weights = np.exp(log_weights - log_weights.max(axis=1, keepdims=True))
    indices = np.argsort(log_weights, axis=1)[:, : -length - 2 : -1]
    tails = smooth_tails(np.take_along_axis(weights, indices, 1), np.full(len(POWERS), length))[0]
    np.put_along_axis(weights, indices, tails, 1)
    return np.asarray(weights / weights.sum(axis=1, keepdims=True))


def _compute_distances(draws: Floats, small_deviations: Floats, large_deviations: Floats) -> Floats:
    """Return the cumulative Jensen-Shannon distance of `draws` from their version under each row of weights.

    It is the larger of the distances between the CDFs and between the survival functions. The weights are
    given as deviations from equal ones.
    """
    order = np.argsort(draws)
    widths, cdf = np.diff(draws[order]), np.arange(1, len(draws)) / len(draws)
    bases, signs = np.array([cdf, 1 - cdf]), np.array([[1.0], [-1.0]])
    series = [
        (coefficient * signs**power * widths / bases ** (power - 1)).T
        for power, coefficient in enumerate(SERIES_COEFFICIENTS, 2)
    ]

    def sum_series(shifts: Floats) -> Floats:
        powers, totals = shifts.copy(), np.zeros((len(shifts), 2))
        for factors in series:
            totals += np.multiply(powers, shifts, out=powers) @ factors
        return totals

    def sum_logs(shifts: Floats) -> Floats:
        weighted = np.maximum(bases + signs * shifts[:, None], np.finfo(float).tiny)
        inverse_mean = 2 / (bases + weighted)
        terms = bases * np.log(bases * inverse_mean) + weighted * np.log(weighted * inverse_mean)
        return np.asarray(terms @ widths)

    step, divergences = max(1, VALUES_PER_BLOCK // len(draws)), []
    for deviations, sum_terms in ((small_deviations, sum_series), (large_deviations, sum_logs)):
        for start in range(0, len(deviations), step):
            shifts = deviations[start : start + step].take(order[:-1], axis=1).cumsum(axis=1)
            areas = 2 * bases @ widths + (shifts @ widths)[:, None] * signs.T
            divergences.append((sum_terms(shifts) / (np.log(2) * areas)).max(axis=1))
    return np.sqrt(np.concatenate(divergences).clip(min=0))
