"""Fits of generated models against grid integration: `python -m tests.generated.posteriors --count 500`."""

import argparse
import sys
import warnings
from collections import Counter
from dataclasses import dataclass

import numpy as np
from scipy import ndimage, special

import mixlang
from tests.generated.posterior_cases import generate_case

GRID_SIZES = {1: 4000, 2: 400, 3: 90}  # for each axis, by the number of parameters
MAX_ERRORS = 5.0  # Monte Carlo standard errors; a run makes thousands of comparisons
GRID_TOLERANCE = 0.01  # in probability, and in posterior sds
MIN_CLEAN_FRACTION = 0.95


@dataclass(frozen=True)
class GridPosterior:
    """Cells in unconstrained coordinates: the logarithm for a positive parameter."""

    edges: list
    log_density: np.ndarray
    masses: np.ndarray

    def get_marginal(self, axis):
        return self.masses.sum(axis=tuple(k for k in range(self.masses.ndim) if k != axis))

    def has_dominant_mode(self):
        """Return whether one connected region holds nearly all of each highest-density set."""
        order = np.argsort(-self.log_density, axis=None)
        cumulative = np.cumsum(self.masses.flat[order])
        for level in (0.5, 0.9, 0.99, 0.999):
            threshold = self.log_density.flat[order[np.searchsorted(cumulative, level)]]
            labels, _ = ndimage.label(self.log_density >= threshold, np.ones((3,) * self.masses.ndim))
            masses = np.bincount(labels.ravel(), self.masses.ravel())[1:]
            if masses.max() < 0.999 * masses.sum():
                return False
        return True


def get_midpoints(edges):
    return (edges[1:] + edges[:-1]) / 2


def create_initial_edges(parameter, size):
    """Cover the prior's components, the data and the interval between them."""
    levels = special.expit(np.linspace(-14, 14, size // 3))
    points = [np.concatenate([each.ppf(levels) for each in parameter.components])]
    data_range = parameter.data_range
    if parameter.is_positive:
        points, data_range = [np.log(points[0][points[0] > 0])], np.log(data_range)
    median, width = np.median(points[0]), np.ptp(data_range)
    points += [np.linspace(*data_range, size // 2), np.linspace(median, np.mean(data_range), size // 5)]
    reach = np.sinh(np.linspace(-6, 6, size // 5))
    points.append(np.mean(data_range) + reach * (0.4 if parameter.is_positive else width))
    return np.unique(np.concatenate(points))


def evaluate_grid(case, edges):
    coordinates = np.ix_(*map(get_midpoints, edges))
    values = [np.exp(x) if p.is_positive else x for p, x in zip(case.parameters, coordinates, strict=True)]
    with np.errstate(all="ignore"):
        log_density = case.compute_log_likelihood(*values)
        for parameter, coordinate, value in zip(case.parameters, coordinates, values, strict=True):
            log_density = (
                log_density + parameter.compute_log_prior(value) + parameter.is_positive * coordinate
            )
    log_density = np.nan_to_num(log_density, nan=-np.inf, neginf=-np.inf)
    log_volumes = sum(np.ix_(*(np.log(np.diff(each)) for each in edges)))
    return GridPosterior(edges, log_density, special.softmax(log_density + log_volumes))


def refine_edges(grid, axis, size, power):
    """Space the edges by the marginal masses to `power`, so that minor modes and tails keep some."""
    edges, masses = grid.edges[axis], ndimage.maximum_filter1d(grid.get_marginal(axis), 3)
    weights = masses**power / np.sum(masses**power) + 0.05 / len(masses)
    cumulative = np.r_[0, np.cumsum(weights)]
    return np.unique(np.interp(np.linspace(0, cumulative[-1], size), cumulative, edges))


def integrate_posterior(case):
    size = GRID_SIZES[len(case.parameters)]
    grid = evaluate_grid(case, [create_initial_edges(parameter, size) for parameter in case.parameters])
    for power in (0.1, 0.3):
        grid = evaluate_grid(case, [refine_edges(grid, axis, size, power) for axis in range(len(grid.edges))])
    return grid


def find_errors(case, grid, fit):
    """Yield each way in which the draws of `fit` differ from `grid` by more than Monte Carlo error."""
    for axis, parameter in enumerate(case.parameters):
        draws = fit.draws()[parameter.name].to_numpy()
        draws = np.log(draws) if parameter.is_positive else draws
        ess = min(len(draws), *fit.diagnostics().parameters.loc[parameter.name, ["Bulk_ESS", "Tail_ESS"]])
        masses, edges = grid.get_marginal(axis), grid.edges[axis]
        cdf = np.clip(np.cumsum(masses), 0, 1)
        deviations = np.abs(np.searchsorted(np.sort(draws), edges[1:]) / len(draws) - cdf)
        if (deviations > MAX_ERRORS * np.sqrt(cdf * (1 - cdf) / ess) + GRID_TOLERANCE).any():
            yield f"{parameter.name}: the CDF is off by {deviations.max():.3f}"
        mean = masses @ get_midpoints(edges)
        sd = np.sqrt(masses @ (get_midpoints(edges) - mean) ** 2)
        if abs(draws.mean() - mean) > (MAX_ERRORS / np.sqrt(ess) + GRID_TOLERANCE) * sd:
            yield f"{parameter.name}: mean {draws.mean():.5g}, expected {mean:.5g} (sd {sd:.3g})"


def check_case(seed):
    """Return the outcome of the case `seed`, whether it has a dominant mode, and the details."""
    case = generate_case(seed)
    grid = integrate_posterior(case)
    with warnings.catch_warnings(action="ignore", category=mixlang.MixlangWarning):
        fit = mixlang.Model(case.source).fit(case.data, seed=seed, cores=1, progress=False)
    if not fit.diagnostics().ok:
        return "diagnosed", grid.has_dominant_mode(), [p.message for p in fit.diagnostics().problems]
    errors = list(find_errors(case, grid, fit))
    return "wrong" if errors else "right", grid.has_dominant_mode(), errors


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("seeds", nargs="*", type=int, help="cases to run in place of --count")
    parser.add_argument("--count", type=int, default=500)
    parser.add_argument("--first", type=int, default=0)
    arguments = parser.parse_args()
    counts = Counter()
    for seed in arguments.seeds or range(arguments.first, arguments.first + arguments.count):
        outcome, is_dominant, details = check_case(seed)
        counts[outcome, is_dominant] += 1
        if outcome == "wrong" or (outcome == "diagnosed" and is_dominant):
            print(f"{seed}: {outcome}: {generate_case(seed).source!r}", *details, sep="\n    ", flush=True)
    for is_dominant, title in ((True, "one dominant mode"), (False, "several modes")):
        print(
            f"{title}:", ", ".join(f"{counts[x, is_dominant]} {x}" for x in ("right", "diagnosed", "wrong"))
        )
    is_clean = counts["right", True] >= MIN_CLEAN_FRACTION * (
        counts["right", True] + counts["diagnosed", True]
    )
    return int(counts["wrong", True] + counts["wrong", False] > 0 or not is_clean)


if __name__ == "__main__":
    sys.exit(main())
