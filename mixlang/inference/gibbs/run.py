"""From a checked model to posterior draws by the Gibbs sampler."""

import math
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from time import perf_counter
from typing import Any

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from mixlang.codegen.routines import compile_routine
from mixlang.common.arrays import Floats, Ints
from mixlang.common.autocorrelation import compute_ess
from mixlang.common.parallel import count_available_cores
from mixlang.inference.chain_rng import derive_chain_rng
from mixlang.inference.chain_threads import PREPARATION_LOCK, run_in_threads
from mixlang.inference.gibbs.blocks import build_blocks
from mixlang.inference.gibbs.chain import GibbsChain, StateLayout, build_model_priors
from mixlang.inference.gibbs.confounding import find_partner_bases
from mixlang.inference.gibbs.draws import extract_values
from mixlang.inference.gibbs.preliminary_run import PreliminaryRun, run_preliminary_chain
from mixlang.inference.gibbs.routines.records import LOG_DENSITY
from mixlang.inference.gibbs.routines.sweeps import advance_chain
from mixlang.inference.gibbs.structure import LinearMixedModel, require_property
from mixlang.inference.gibbs.system import build_system
from mixlang.inference.posterior import GIBBS_SAMPLER, Posterior, Settings
from mixlang.inference.progress import ProgressCallback, open_progress_bar
from mixlang.ir.model import CheckedModel

ADAPTIVE_WARMUP = 250
DISCARDED_FRACTION = 0.2  # of the warm-up, before the autocorrelation is measured
MAX_MONITORED_COUNT = 16  # of each factor's effects, and of each covariance's root
MAX_AUTOCORRELATION_TIME = 60.0  # in sweeps; chains in separate modes exceed it
TARGET_ESS_RATIO, MIN_ESS_RATIO = 0.2, 0.12  # to the number of draws
CHEAP_ITERATION_NANOSECONDS = 40_000  # further sweeps within this time cost little beside the rest of a fit
MIN_CHECKED_DRAWS = 200


@dataclass(frozen=True, eq=False)
class _Runner:
    """Runs all chains, and reports their progress."""

    chains: list[GibbsChain]
    cores: int
    report_progress: ProgressCallback
    stop: threading.Event | None

    def run(self, stage: str, states: Floats, rows: Ints | slice, sweep_count: int, is_tuning: bool) -> None:
        """Fill `states` (element, chain, iteration) with the elements `rows` of the next iterations."""

        def run_chain(index: int, report_progress: Callable[[int], None], stop: threading.Event) -> None:
            start = 0
            while start < states.shape[2] and not stop.is_set():
                batch = self.chains[index].run_batch(
                    states.shape[2] - start, sweep_count, is_tuning=is_tuning
                )
                states[:, index, start : (start := start + len(batch))] = batch[:, rows].T
                report_progress(start)

        tasks = [partial(run_chain, index) for index in range(len(self.chains))]
        total = math.prod(states.shape[1:])
        run_in_threads(tasks, self.cores, lambda count: self.report_progress(stage, count, total), self.stop)


def sample_with_gibbs(
    model: CheckedModel,
    mixed_model: LinearMixedModel,
    settings: Settings,
    *,
    cores: int | None,
    progress: bool,
    stop: threading.Event | None,
) -> Posterior:
    """Sample `model`, in the form `mixed_model`, or raise an `UnsuitableModelError`."""
    start_time = perf_counter()
    warmup = ADAPTIVE_WARMUP if settings.is_warmup_adaptive else settings.warmup
    with open_progress_bar(progress) as report_progress, np.errstate(all="ignore"):
        report_progress("Preparing", 0, 1)
        # On one thread the rounding is the same on every run.
        with PREPARATION_LOCK, threadpool_limits(1, "blas"):
            rng = derive_chain_rng(model, settings.seed)
            layout, chains, cost = _prepare_chains(mixed_model, settings.chains, rng, stop)
        prepared_time = perf_counter()
        runner = _Runner(chains, cores or count_available_cores(), report_progress, stop)
        states, sweep_count = _sample_states(runner, layout, cost, warmup, settings)
    values, stats = extract_values(model, layout, states), _build_stats(layout, states, sweep_count)
    timings = {"prepare": prepared_time - start_time, "sample": perf_counter() - prepared_time}
    return Posterior(values, stats, replace(settings, warmup=warmup, sampler=GIBBS_SAMPLER), timings)


def _prepare_chains(
    model: LinearMixedModel, chain_count: int, root_rng: np.random.Generator, stop: threading.Event | None
) -> tuple[StateLayout, list[GibbsChain], float]:
    """Return the layout of the states, the chains, and the cost of a sweep."""

    def check_stop() -> None:
        if stop and stop.is_set():
            raise InterruptedError

    check_stop()
    system = build_system(model)
    require_property(system.factors, "a factor, or coefficients that are updated like one")
    compile_routine(advance_chain)  # LLVM then runs beside the rest of the preparation
    layout, priors = StateLayout(system), build_model_priors(system)
    preliminary_rng, *rngs = root_rng.spawn(1 + chain_count)
    blocks = build_blocks(system, [{} for _ in system.factors])
    preliminary = run_preliminary_chain(layout, blocks, preliminary_rng, check_stop)
    if any(bases := find_partner_bases(system, preliminary.penalties)):
        blocks = build_blocks(system, bases)
    chains = [
        GibbsChain(layout, blocks, priors, dict(_draw_scales(layout, preliminary, index, rng)), rng)
        for index, rng in enumerate(rngs)
    ]
    return layout, chains, chains[0].cost


def _draw_scales(
    layout: StateLayout, preliminary: PreliminaryRun, chain_index: int, rng: np.random.Generator
) -> Iterator[tuple[str, float]]:
    """Yield dispersed initial sds. Odd chains give all variation to the residuals or to the groups."""
    shifted = layout.system.model.shifted_outcome
    for name, median in preliminary.scales.items():
        if shifted and name == shifted.name:
            lower, upper = layout.system.priors[name].plausible_range
            lower, upper = max(lower, shifted.lower), min(upper, shifted.upper)
            value = shifted.minimum - (shifted.minimum - median) * np.exp(rng.uniform(-1, 1))
            yield name, float(value if lower < value < upper else np.clip(median, lower, upper))
            continue
        is_sigma, unit = name == layout.system.model.sigma, preliminary.units[name]
        value = median
        if chain_index % 4 == 1:
            value = 3 * unit if is_sigma else median / 30
        elif chain_index % 4 == 3:
            value = median if is_sigma else 10 * max(unit, median)
        value *= np.exp(rng.uniform(-1, 1))
        yield name, float(np.clip(value, *layout.system.priors[name].plausible_range))


def _sample_states(
    runner: _Runner, layout: StateLayout, cost: float, warmup: int, settings: Settings
) -> tuple[Floats, int]:
    """Return the states (element, chain, draw), and the number of sweeps between two of them."""
    rows = _select_monitored_rows(layout)
    monitored = np.empty((len(rows), settings.chains, warmup))
    runner.run("Warming up", monitored, rows, 1, is_tuning=True)
    time = _estimate_autocorrelation_time(monitored[..., int(DISCARDED_FRACTION * warmup) :])
    require_property(time <= MAX_AUTOCORRELATION_TIME, "chains that mix")
    cheap_count = min(round(time), int(CHEAP_ITERATION_NANOSECONDS / cost))
    sweep_count = max(math.ceil(time * TARGET_ESS_RATIO), cheap_count) * settings.thin
    states = np.empty((layout.size, settings.chains, settings.draws))
    while True:
        runner.run("Sampling", states, slice(None), sweep_count, is_tuning=False)
        if settings.draws < MIN_CHECKED_DRAWS:
            return states, sweep_count
        time = _estimate_autocorrelation_time(states[rows])
        if time * MIN_ESS_RATIO <= 1:
            return states, sweep_count
        require_property(
            time * sweep_count <= 2 * MAX_AUTOCORRELATION_TIME * settings.thin, "chains that mix"
        )
        sweep_count = math.ceil(sweep_count * time * TARGET_ESS_RATIO)


def _select_monitored_rows(layout: StateLayout) -> Ints:
    """Return the indices in a state of the scalars, the sds' rows and a sample of the other elements."""
    start, parts = len(layout.system.xx), list(layout.root_slices.values())
    parts += (slice(start + factor.part.start, start + factor.part.stop) for factor in layout.system.factors)
    samples = [np.linspace(part.start, part.stop - 1, MAX_MONITORED_COUNT).astype(int) for part in parts]
    indices = np.arange(layout.size, dtype=float)
    diagonals = [layout.get_root(indices, terms).diagonal().astype(int) for terms in layout.root_slices]
    scalars = layout.coefficient_count + np.arange(LOG_DENSITY + 1)
    return np.unique(
        np.concatenate([np.arange(min(start, MAX_MONITORED_COUNT)), scalars, *diagonals, *samples])
    )


def _estimate_autocorrelation_time(values: Floats) -> float:
    """Return the greatest autocorrelation time in the ranks of `values` (element, chain, iteration)."""
    flat = values.reshape(len(values), -1)
    flat = flat[np.ptp(flat, axis=1) > 0]
    ranks = np.empty_like(flat)
    np.put_along_axis(ranks, np.argsort(flat, axis=1), np.linspace(-1, 1, flat.shape[1]), axis=1)
    series = ranks.reshape(-1, *values.shape[1:])
    return float(flat.shape[1] / compute_ess(np.concatenate([series, np.abs(series)])).min())


def _build_stats(layout: StateLayout, states: Floats, sweep_count: int) -> dict[str, NDArray[Any]]:
    """Return the statistics under NUTS's names. There is no trajectory, so the energy is the potential."""
    logp = states[layout.coefficient_count + LOG_DENSITY].copy()
    return {
        "diverging": np.zeros(logp.shape, bool),
        "depth": np.zeros(logp.shape, np.uint64),
        "maxdepth_reached": np.zeros(logp.shape, bool),
        "n_steps": np.full(logp.shape, sweep_count, np.uint64),
        "step_size": np.zeros(logp.shape),
        "energy": -logp,
        "logp": logp,
    }
