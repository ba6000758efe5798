"""The Bayes factor for a point hypothesis: the posterior's density at the point over the prior's.

A point in a tail is reached by umbrella sampling. Each window overlaps the one before it, and bridge
sampling gives the ratio of their normalising constants. The last window surrounds the point.
"""

from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from mixlang.common.arrays import Floats
from mixlang.inference.posterior import Posterior
from mixlang.ir.expressions import Expr, find_refs
from mixlang.ir.model import CheckedModel
from mixlang.results.estimates.bridge import solve_bridge
from mixlang.results.estimates.density_ratio import compute_mcse, compute_robust_sd, estimate_log_density
from mixlang.results.estimates.getters import evaluate_scalar
from mixlang.results.estimates.prior_density import (
    MAX_ERROR,
    PriorDensity,
    PriorSampler,
    compute_prior_density,
)

if TYPE_CHECKING:
    from mixlang.results.estimates.umbrella_sampling import UmbrellaSampler

MAX_WINDOWS = 30
WINDOW_WIDTH = 1.5  # in posterior sds
WINDOW_STEP = 1.8  # between the medians of successive windows, in sds of the earlier one
MAX_DISTANCE = 40.0  # in posterior sds; a normal density underflows beyond it
BOUND_WINDOWS = 4  # sampled towards a point that is beyond MAX_DISTANCE
MIN_NEAR_FRACTION = 0.05  # of the draws within a quarter of an sd of the point, for an estimate from them
MIN_NEAR_COUNT = 30
MIN_SD_RATIO = 1e-4  # a window this much narrower than the posterior has met the edge of its support
BOUND_DRAW_COUNT = 40  # the draws nearest to the point, which give a bound
SMALLEST_BOUND = 1e-300


class BayesFactor(NamedTuple):
    """The evidence for the point with its Monte Carlo error or, if `is_bound`, an upper bound on it."""

    ratio: float = np.nan
    mcse: float = np.nan
    is_bound: bool = False


@dataclass(eq=False)
class _Window:
    """Draws (chains by draws) from the posterior times a normal window, which by default is flat."""

    values: Floats
    center: float = 0.0
    width: float = np.inf
    log_constant: float = 0.0  # of the windowed posterior, relative to the posterior's
    influence: Floats = field(default_factory=lambda: np.zeros((1, 1)))  # of the draws on the final estimate

    def compute_log_bias(self, values: Floats) -> Floats:
        """Return the log of the window function at `values`."""
        return -0.5 * ((values - self.center) / self.width) ** 2

    def surrounds_zero(self) -> bool:
        """Return whether enough draws are near 0 to estimate the density there."""
        return self.count_near_zero() >= max(MIN_NEAR_COUNT, MIN_NEAR_FRACTION * self.values.size)

    def count_near_zero(self) -> int:
        """Return the number of draws within a quarter of a robust sd of 0."""
        return int((np.abs(self.values) < compute_robust_sd(self.values) / 4).sum())


@dataclass(frozen=True, eq=False)
class SavageDickey:
    """Computes Bayes factors for one fit, and shares the prior draws and the sampler among them."""

    model: CheckedModel
    posterior: Posterior

    @cached_property
    def _prior_sampler(self) -> PriorSampler:
        return PriorSampler(self.posterior.settings)

    @cached_property
    def _umbrella_sampler(self) -> UmbrellaSampler:
        from mixlang.results.estimates.umbrella_sampling import UmbrellaSampler  # slow to import

        return UmbrellaSampler(self.model, self.posterior.settings)

    def compute_bayes_factor(self, expr: Expr, max_windows: int = MAX_WINDOWS) -> BayesFactor:
        """Return the evidence that the scalar `expr` is 0, sampling at most `max_windows` windows."""
        settings = self.posterior.settings
        values = evaluate_scalar(expr, self.posterior.draws).reshape(settings.chains, -1)
        if not find_refs(expr) or not 0 < (sd := compute_robust_sd(values)) < np.inf:
            return BayesFactor()
        with np.errstate(all="ignore"):
            prior = compute_prior_density(expr, self.model, self._prior_sampler, sd / 1000)
            if prior is None:
                return BayesFactor()
            if settings.prior_only:
                return BayesFactor(1.0, 0.0)
            if np.abs(values).min() > MAX_DISTANCE * sd:
                max_windows = min(max_windows, BOUND_WINDOWS)
            windows = [_Window(values)]
            while len(windows) <= max_windows and not windows[-1].surrounds_zero():
                center, width = _choose_next_window(windows[-1])
                draws = self._umbrella_sampler.sample(expr, center, width, len(windows))
                if draws is None or not compute_robust_sd(draws) > MIN_SD_RATIO * sd:
                    break
                if not _bridge_windows(windows[-1], window := _Window(draws, center, width)):
                    break
                windows.append(window)
            return _estimate_ratio(windows, prior) or _bound_ratio(windows, prior)


def _choose_next_window(window: _Window) -> tuple[float, float]:
    """Return the centre and width that move the draws of `window` one step towards 0."""
    median, sd = float(np.median(window.values)), compute_robust_sd(window.values)
    if abs(median) < sd:  # 0 is in a trough between modes
        return 0.0, sd / 2
    shift = float(np.clip(-median, -WINDOW_STEP * sd, WINDOW_STEP * sd))
    center, width = window.center, window.width
    if np.isinf(width):
        center, width = median + shift, WINDOW_WIDTH * sd
    return center + shift * (width / sd) ** 2, width


def _bridge_windows(previous: _Window, window: _Window) -> bool:
    """Set the constant of `window` by Bennett's acceptance ratio, and return whether the two overlap."""
    previous_log_ratios, current_log_ratios = (
        window.compute_log_bias(x) - previous.compute_log_bias(x) for x in (previous.values, window.values)
    )
    if (bridge := solve_bridge(previous_log_ratios, current_log_ratios)) is None:
        return False
    window.log_constant = previous.log_constant + bridge.log_ratio
    previous.influence, window.influence = previous.influence + bridge.base_influence, bridge.target_influence
    return True


def _compute_total_mcse(windows: list[_Window], last_influence: Floats, prior: PriorDensity) -> float:
    influences = [*(window.influence for window in windows[:-1]), windows[-1].influence + last_influence]
    return float(np.linalg.norm([prior.mcse, *map(compute_mcse, influences)]))


def _estimate_ratio(windows: list[_Window], prior: PriorDensity) -> BayesFactor | None:
    last_window = windows[-1]
    if (
        last_window.count_near_zero() < 10
        or (density := estimate_log_density(last_window.values, prior.base)) is None
    ):
        return None
    mcse = _compute_total_mcse(windows, density.influence, prior)
    if mcse > MAX_ERROR and (len(windows) > 1 or not last_window.surrounds_zero()):
        return None
    log_density = density.value + last_window.log_constant - last_window.compute_log_bias(np.zeros(()))
    ratio = float(np.exp(log_density - prior.log_density))
    return (
        BayesFactor(ratio, ratio * mcse)
        if ratio > SMALLEST_BOUND
        else BayesFactor(SMALLEST_BOUND, np.nan, True)
    )


def _bound_ratio(windows: list[_Window], prior: PriorDensity) -> BayesFactor:
    """Return the bound that holds if the density at 0 is at most its mean from there to the nearest draws."""
    last_window = windows[-1]
    distances = np.abs(last_window.values)
    limit = np.sort(distances, axis=None)[min(BOUND_DRAW_COUNT, distances.size // 10)]
    log_weights = np.where(distances <= limit, -last_window.compute_log_bias(last_window.values), -np.inf)
    weights = np.exp(log_weights - log_weights.max())
    log_probability = last_window.log_constant + log_weights.max() + np.log(weights.mean())
    margin = 3 * _compute_total_mcse(windows, weights / weights.mean(), prior)
    ratio = np.exp(log_probability + margin - np.log(limit) - prior.log_density)
    return BayesFactor(max(float(ratio), SMALLEST_BOUND), np.nan, True)
