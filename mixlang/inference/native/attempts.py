"""The configurations of the sampler that a fit tries in turn, and the tests of their draws."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mixlang.common.arrays import Floats
from mixlang.common.autocorrelation import compute_indicator_ess
from mixlang.inference.native.chain_config import ChainConfig, ChainTrace
from mixlang.inference.native.compiled_posterior import CompiledPosterior
from mixlang.inference.posterior import Settings

# From this many parameters on, their number is what limits a leapfrog step. With fewer, the leapfrog's
# better reach into long tails counts for more.
MIN_SPLIT_SIZE = 500
SHORT_WARMUP = 200
# Acceptance rates with the largest step sizes, for 2 and for 4 steps. The mean acceptance rate can hide a
# small region in which the first steps are too long, as where an sd near 0 leaves its correlations free.
SHORT_STEP_LIMITS = ((0.93, 1.15), (0.98, 0.5))
MIN_SHORT_ITERATIONS = 100  # of warm-up and of draws; fewer cannot show that short trajectories suffice
MIN_SHORT_ESS_RATIO = 0.2  # to the number of draws; below it, the draws of short trajectories are discarded
MAX_TESTED_ELEMENTS = 40  # of each parameter


@dataclass(frozen=True)
class Attempt:
    """The options of one run of all chains; `ChainConfig` describes them."""

    target_accept: float
    warmup: int
    split: bool = False
    short_step_limit: float | None = None
    raises_on_divergence: bool = False


def list_attempts(target: CompiledPosterior, settings: Settings) -> list[Attempt]:
    """Return the attempts with full NUTS trajectories for `target` and `settings`, the safest last."""
    if settings.target_accept:
        return [Attempt(settings.target_accept, settings.max_warmup)]
    split = target.center is not None and target.density.size >= MIN_SPLIT_SIZE
    return [Attempt(0.8, settings.max_warmup, split), Attempt(0.95, settings.max_warmup)]


def list_short_attempts(settings: Settings) -> list[Attempt]:
    """Return the attempts for a nearly standard normal posterior, unless `settings` exclude them."""
    warmup = SHORT_WARMUP if settings.is_warmup_adaptive else settings.warmup
    requests_nuts = settings.target_accept or settings.max_depth != Settings.max_depth
    if requests_nuts or min(warmup, settings.draws * settings.thin) < MIN_SHORT_ITERATIONS:
        return []
    return [
        Attempt(rate, warmup, True, limit, raises_on_divergence=True) for rate, limit in SHORT_STEP_LIMITS
    ]


def configure_chains(
    targets: Sequence[CompiledPosterior], settings: Settings, root_rng: np.random.Generator, attempt: Attempt
) -> list[ChainConfig]:
    """Return a chain for each of `targets`, with `settings` and the options of `attempt`.

    Each has its own generator from `root_rng`, so that the draws do not depend on the cores.
    """
    return [
        ChainConfig(
            target.density,
            target.transform,
            target.draw_start(rng),
            int(rng.integers(2**63)),
            draws=settings.draws * settings.thin,
            max_depth=settings.max_depth,
            **vars(attempt),
        )
        for target, rng in zip(targets, root_rng.spawn(len(targets)), strict=True)
    ]


def has_mixed_well(target: CompiledPosterior, traces: Sequence[ChainTrace]) -> bool:
    """Return whether a sample of the elements of each parameter of `target` has a high ESS in `traces`."""
    elements = [part.ravel() for part in target.transform.split(np.arange(float(target.transform.out_size)))]
    rng = np.random.default_rng(0)
    columns = np.concatenate([rng.permutation(part)[:MAX_TESTED_ELEMENTS] for part in elements]).astype(int)
    values = np.stack([trace.draws.T[columns] for trace in traces], axis=1)
    # Halving the chains makes a drift count as a difference between chains.
    halves = values[..., : values.shape[-1] // 2 * 2].reshape(len(values), 2 * len(traces), -1)
    return compute_min_quantile_ess(halves) >= MIN_SHORT_ESS_RATIO * len(traces) * len(traces[0].draws)


def compute_min_quantile_ess(values: Floats) -> float:
    """Return the least ESS of the 5, 50 and 95% points of `values`, with axes (element, chain, draw)."""
    values = values[np.ptp(values, axis=(1, 2)) > 0]
    if not len(values):
        return 0.0
    ordered = np.sort(values.reshape(len(values), -1))
    limits = (ordered[:, int(level * (ordered.shape[1] - 1)), None, None] for level in (0.05, 0.5, 0.95))
    return float(min(compute_indicator_ess(values <= limit).min() for limit in limits))
