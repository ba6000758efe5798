"""The native sampler: from a checked model to its posterior draws."""

import math
import threading
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from time import perf_counter

import numpy as np
import pytensor
from threadpoolctl import threadpool_limits

from mixlang.common.parallel import count_available_cores
from mixlang.inference.chain_rng import derive_chain_rng
from mixlang.inference.chain_threads import PREPARATION_LOCK
from mixlang.inference.native.attempts import (
    Attempt,
    compute_min_quantile_ess,
    configure_chains,
    has_mixed_well,
    list_attempts,
    list_short_attempts,
)
from mixlang.inference.native.chain_config import SAMPLER_STATS, ChainTrace, DivergenceError
from mixlang.inference.native.chains import run_chains
from mixlang.inference.native.compiled_posterior import (
    MIN_WARPED_ROWS,
    CompiledPosterior,
    SamplingPlan,
    plan_sampling,
)
from mixlang.inference.native.latent_integration import draw_latent_values, integrate_latent_values
from mixlang.inference.native.short_runs import ChainRunner, iter_short_runs
from mixlang.inference.native.split_hmc import compile_transitions
from mixlang.inference.posterior import SPLIT_SAMPLER, Posterior, Settings
from mixlang.inference.prior_sampling import sample_prior
from mixlang.inference.progress import open_progress_bar
from mixlang.ir.model import CheckedModel

MIN_ESS_RATIO = 0.15  # to the number of draws; below it, a model within these limits is sampled with thinning
MAX_THINNED_SIZE, MAX_THINNED_ROWS, MAX_THINNED_STEPS, MIN_THINNED_DRAWS = 100, 2000, 64, 500
MAX_THIN = 10


def sample_posterior(
    model: CheckedModel,
    settings: Settings,
    *,
    cores: int | None,
    progress: bool,
    stop: threading.Event | None = None,
) -> Posterior:
    """Sample `model` with `settings` on `cores` threads. Setting `stop` raises `InterruptedError`."""
    if settings.prior_only:
        return sample_prior(model, settings)
    # In a smaller model the latent values cost less than the full trajectories that their absence selects.
    is_integrable = settings.optimize and len(model.table) >= MIN_WARPED_ROWS
    if not (is_integrable and (integrated := integrate_latent_values(model))):
        return _sample_parameters(model, settings, cores, progress, stop)
    posterior = _sample_parameters(integrated.marginal, settings, cores, progress, stop)
    start_time = perf_counter()
    rng = derive_chain_rng(model, settings.seed)  # the chains use only its children
    values = draw_latent_values(integrated, posterior.values, rng, cores)
    timings = {**posterior.timings, "sample": posterior.timings["sample"] + perf_counter() - start_time}
    return replace(posterior, values=values, timings=timings)


def _sample_parameters(
    model: CheckedModel, settings: Settings, cores: int | None, progress: bool, stop: threading.Event | None
) -> Posterior:
    with open_progress_bar(progress) as report_progress:
        report_progress("Preparing", 0, 1)
        start_time = perf_counter()
        # On one thread the small matrices here are quicker, and their rounding is the same on every run.
        # PyTensor would record the stack for each variable, which takes a third of the time of building it.
        with PREPARATION_LOCK, threadpool_limits(1, "blas"), pytensor.config.change_flags(traceback__limit=0):
            if stop and stop.is_set():
                raise InterruptedError
            plan = plan_sampling(model, settings.optimize)
            warped = _compile_warped_target(plan, settings)
        prepared_time, target = perf_counter(), plan.targets[0]
        run = partial(
            run_chains,
            cores=cores or count_available_cores(),
            report_progress=partial(report_progress, "Sampling"),
            cancel=stop,
        )
        result = warped and _sample_with_short_trajectories(model, warped, settings, run)
        traces, settings = result or _sample_with_full_trajectories(model, plan, settings, run)
    retained = slice(settings.thin - 1, None, settings.thin)
    by_element = np.empty((target.transform.out_size, settings.chains, settings.draws))
    np.stack([trace.draws[retained].T for trace in traces], axis=1, out=by_element)
    values = target.transform.split(np.moveaxis(by_element, 0, -1))  # as `Posterior` keeps them
    stats = {name: np.stack([trace.stats[name][retained] for trace in traces]) for name in SAMPLER_STATS}
    # Thinning must not hide a divergence.
    stats["diverging"] = np.stack([t.stats["diverging"].reshape(-1, settings.thin).any(1) for t in traces])
    timings = {"prepare": prepared_time - start_time, "sample": perf_counter() - prepared_time}
    return Posterior(dict(zip(model.parameters, values, strict=True)), stats, settings, timings, plan.modes)


def _compile_warped_target(plan: SamplingPlan, settings: Settings) -> CompiledPosterior | None:
    """Return the target of `plan` for short trajectories, if it has one and `settings` allow them."""
    warp = plan.targets[0].warp
    if not (list_short_attempts(settings) and warp and (target := warp())):
        return None
    compile_transitions()
    return target


def _sample_with_short_trajectories(
    model: CheckedModel, target: CompiledPosterior, settings: Settings, run: ChainRunner
) -> tuple[list[ChainTrace], Settings] | None:
    """Return traces and their settings, or None unless the warped `target` is nearly normal."""
    last_step_limit = list_short_attempts(settings)[-1].short_step_limit or 0
    get_rng = partial(derive_chain_rng, model, settings.seed)
    for attempt, traces in iter_short_runs(target, settings, get_rng, run):
        if has_mixed_well(target, traces):
            return traces, replace(settings, warmup=attempt.warmup, sampler=SPLIT_SAMPLER)
        if np.mean([trace.stats["step_size"] for trace in traces]) < last_step_limit:
            break  # the steps were already short
    return None


def _sample_with_full_trajectories(
    model: CheckedModel, plan: SamplingPlan, settings: Settings, run: ChainRunner
) -> tuple[list[ChainTrace], Settings]:
    settings = replace(settings, warmup=settings.max_warmup)
    traces = _sample_until_no_divergence(model, plan, settings, run)
    if (thin := _choose_thinning(model, settings, traces)) > settings.thin:
        settings = replace(settings, thin=thin)
        traces = _sample_until_no_divergence(model, plan, settings, run)
    return traces, settings


def _sample_until_no_divergence(
    model: CheckedModel, plan: SamplingPlan, settings: Settings, run: ChainRunner
) -> list[ChainTrace]:
    targets = [plan.targets[index] for index in plan.assign_chains(settings.chains)]

    def run_attempt(attempt: Attempt) -> list[ChainTrace]:
        return run(configure_chains(targets, settings, derive_chain_rng(model, settings.seed), attempt))

    *attempts, last_attempt = list_attempts(plan.targets[0], settings)
    for attempt in attempts:
        with suppress(DivergenceError):
            return run_attempt(replace(attempt, raises_on_divergence=True))
    return run_attempt(last_attempt)


def _choose_thinning(model: CheckedModel, settings: Settings, traces: Sequence[ChainTrace]) -> int:
    """Return a larger `thin` if `traces` are strongly autocorrelated and a longer run is cheap."""
    is_default = settings.optimize and settings.thin == 1 and not settings.target_accept
    is_cheap = (
        traces[0].draws.shape[1] <= MAX_THINNED_SIZE
        and len(model.table) <= MAX_THINNED_ROWS
        and np.mean([trace.stats["n_steps"] for trace in traces]) <= MAX_THINNED_STEPS
    )
    if not (is_default and is_cheap and settings.draws >= MIN_THINNED_DRAWS):
        return settings.thin
    ess = compute_min_quantile_ess(np.stack([trace.draws.T for trace in traces], axis=1))
    ratio = ess / (settings.chains * settings.draws)
    # Chains in separate modes have about one effective draw each, however long they run.
    if ratio > MIN_ESS_RATIO or ess < 4 * settings.chains:
        return settings.thin
    return min(MAX_THIN, math.ceil(2 * MIN_ESS_RATIO / ratio))
