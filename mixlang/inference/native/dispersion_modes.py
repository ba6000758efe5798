"""The modes of a dispersion's marginal posterior, which need not be modes of the joint density.

With few rows for each coefficient, the data can be signal (a small residual sd, and coefficients far in their
priors' tails) or noise. The volume of the coefficients decides, so they are integrated out on a grid.
"""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from mixlang.common.arrays import Floats
from mixlang.inference.posterior import Mode, ModeSearch, ParameterElement
from mixlang.inference.reparameterization.mode_finder import ModeFinder

MAX_COEFFICIENTS, MAX_DISPERSIONS = 200, 3
GRID_STEP, MAX_STEPS = 0.5, 40  # on the unconstrained scale, in each direction
NEGLIGIBLE_DROP = 15.0  # in log probability
MIN_VALLEY_DEPTH = 1.0  # below the lesser peak, in log probability
MIN_WEIGHT = 1e-3  # the error of Laplace's method makes a smaller weight meaningless
_CONVERGED_CHANGE = 0.05


def may_have_dispersion_modes(finder: ModeFinder, prior_cost: float) -> bool:
    """Return whether a larger dispersion can cost the rows as little as the data's estimates cost the prior.

    `prior_cost` is the fall of the log prior from its medians to those estimates.
    """
    coefficient_count, dispersion_count = map(len, finder.bases)
    is_small = 1 < coefficient_count <= MAX_COEFFICIENTS and 0 < dispersion_count <= MAX_DISPERSIONS
    residual_count = len(finder.space.model.table) - coefficient_count
    return is_small and prior_cost > max(coefficient_count / 2, residual_count / 2)


def find_dispersion_modes(finder: ModeFinder) -> ModeSearch:
    """Return the modes of the first scalar dispersion that has several, starting from the mode `finder`."""
    space = finder.space
    for name in (name for name in space.partition.dispersions if not space.model.get_shape(name)):
        index = space.slices[name].start
        below, above = (list(_iter_profile(finder, index, step)) for step in (-GRID_STEP, GRID_STEP))
        grid, log_densities = np.reshape([*below[:0:-1], *above], (-1, 2)).T
        modes = []
        for weight, coordinates in _summarize_peaks(grid, log_densities):
            points = np.tile(finder.point, (len(coordinates), 1))
            points[:, index] = coordinates
            lower, median, upper = sorted(float(space.evaluate_at(x, [space[name]])[0]) for x in points)
            modes.append(Mode(weight, weight > MIN_WEIGHT, ((lower, median, upper),)))
        if len(modes) > 1 and modes[1].is_relevant:
            return ModeSearch((ParameterElement(name, 0),), tuple(modes))
    return ModeSearch()


def _iter_profile(finder: ModeFinder, index: int, step: float) -> Iterator[tuple[float, float]]:
    """Yield the coordinate `index` and its marginal log density, from `finder` outwards by `step`."""
    start, highest, previous = finder.point[index], -np.inf, None
    for coordinate in start + step * np.arange(MAX_STEPS):
        point = finder.point.copy()
        point[index] = coordinate
        try:
            finder = finder.fix_dispersions(point)
        except np.linalg.LinAlgError:
            return
        if not np.isfinite(log_density := _estimate_log_evidence(finder)):
            return
        yield coordinate, log_density
        # Once the coefficients neither move nor widen, they are at the data or at their priors for good.
        point[:], point[index] = finder.point, start
        current = finder.prior(point)[0], np.linalg.slogdet(finder.bases[0]).logabsdet
        if previous and log_density < highest - NEGLIGIBLE_DROP:
            prior_change, volume_change = np.subtract(current, previous)
            if max(abs(prior_change), volume_change) < _CONVERGED_CHANGE:
                return
        highest, previous = max(highest, log_density), current


def _estimate_log_evidence(finder: ModeFinder) -> float:
    """Return the evidence of `finder` under flat priors on the group sds, which vary with the dispersion."""
    variances = (
        1 / np.diagonal(block.precision, 0, -2, -1) for block in finder.blocks if block.is_scale_unknown
    )
    return finder.estimate_log_evidence() + sum(float(np.log(each).sum()) / 2 for each in variances)


def _summarize_peaks(grid: Floats, log_densities: Floats) -> list[tuple[float, Floats]]:
    """Return the weight and the 16, 50 and 84% points of each separate peak, the heaviest first."""
    from scipy.interpolate import Akima1DInterpolator
    from scipy.signal import find_peaks

    if len(grid) < 5:
        return []
    fine_grid = np.linspace(grid[0], grid[-1], 50 * len(grid))
    profile = Akima1DInterpolator(grid, log_densities - log_densities.max(), method="makima")(fine_grid)
    peaks, _ = find_peaks(profile, prominence=MIN_VALLEY_DEPTH)
    valleys = [left + int(profile[left:right].argmin()) for left, right in pairwise(peaks)]
    masses = np.exp(profile) / np.exp(profile).sum()
    summaries = [
        (float(mass.sum()), np.interp(np.multiply([0.16, 0.5, 0.84], mass.sum()), mass.cumsum(), coordinates))
        for mass, coordinates in zip(np.split(masses, valleys), np.split(fine_grid, valleys), strict=True)
    ]
    return sorted(summaries, key=lambda summary: -summary[0])
