"""Runs of all chains on short trajectories, for a fit and for extra chains after it."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np

from mixlang.common.parallel import count_available_cores
from mixlang.inference.native.attempts import Attempt, configure_chains, has_mixed_well, list_short_attempts
from mixlang.inference.native.chain_config import ChainConfig, ChainTrace, DivergenceError
from mixlang.inference.native.chains import run_chains
from mixlang.inference.native.compiled_posterior import CompiledPosterior
from mixlang.inference.posterior import Settings

type ChainRunner = Callable[[Sequence[ChainConfig]], list[ChainTrace]]


def iter_short_runs(
    target: CompiledPosterior,
    settings: Settings,
    get_rng: Callable[[], np.random.Generator],
    run: ChainRunner,
) -> Iterator[tuple[Attempt, list[ChainTrace]]]:
    """Yield each short attempt of `settings` that `run` completes on `target` without a divergence."""
    for attempt in list_short_attempts(settings):
        try:
            traces = run(configure_chains([target] * settings.chains, settings, get_rng(), attempt))
        except DivergenceError:
            continue
        yield attempt, traces


def try_short_trajectories(
    target: CompiledPosterior, settings: Settings, rng: np.random.Generator
) -> list[ChainTrace] | None:
    """Return chains of `target` with `settings` that mixed well and did not diverge, or else None."""
    run = partial(run_chains, cores=count_available_cores(), report_progress=lambda *_: None)
    runs = iter_short_runs(target, settings, lambda: rng, run)
    return next((traces for _, traces in runs if has_mixed_well(target, traces)), None)
