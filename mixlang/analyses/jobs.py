"""Independent fits, on local threads or on any executor."""

import threading
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import TypedDict

from threadpoolctl import threadpool_limits

from mixlang.common.errors import Diagnostic, MixlangError
from mixlang.common.parallel import count_available_cores
from mixlang.common.rng import derive_rng
from mixlang.common.validation import validate_boolean, validate_integer
from mixlang.inference.engine import run_inference
from mixlang.inference.posterior import Posterior, Settings
from mixlang.inference.progress import open_progress_bar
from mixlang.ir.model import CheckedModel
from mixlang.results.diagnostics.report import diagnose_fit
from mixlang.results.variables import collect_variables

type StopEvent = threading.Event | None
type Job[R] = Callable[[StopEvent], R]
"""Picklable, and seeded already, so that it gives the same result wherever it runs."""


class JobOptions(TypedDict, total=False):
    """The keywords of every method that fits many times."""

    executor: Executor | None
    cores: int | None
    progress: bool


@dataclass(frozen=True)
class JobResults[R]:
    """The `results` of successful jobs and the messages of `failures`, both by zero-based job index."""

    results: Mapping[int, R]
    failures: Mapping[int, str]


def run_jobs[R](
    title: str,
    jobs: Sequence[Job[R]],
    *,
    backend: str = "native",
    executor: Executor | None = None,
    cores: int | None = None,
    progress: bool = True,
) -> JobResults[R]:
    """Run `jobs` on `executor`, or else on threads, which need no `__main__` guard.

    With `backend="pymc"` they run in turn on the calling thread instead: PyTensor compiles one model at a
    time, and only the main thread can interrupt `pm.sample`.
    """
    thread_count = count_available_cores() if cores is None else validate_integer("cores", cores, 1)
    raw_executor: object = executor
    if raw_executor is not None and not isinstance(raw_executor, Executor):
        raise MixlangError(
            f"`executor` must be an Executor, got {type(raw_executor).__name__}.",
            fix="give a concurrent.futures executor; for a Dask client, that is client.get_executor()",
        )
    stop, futures = threading.Event(), list[Future[R]]()
    with open_progress_bar(validate_boolean("progress", progress)) as update_progress, ExitStack() as stack:
        if executor is None and backend == "pymc":
            for job in jobs:
                update_progress(title, len(futures), len(jobs))
                futures.append(_run_inline(job))
            return _collect_results(futures)
        if executor is None:
            stack.enter_context(threadpool_limits(1, "blas"))  # the jobs themselves use every core
        pool = stack.enter_context(ThreadPoolExecutor(thread_count)) if executor is None else executor
        try:
            job_stop = stop if type(pool) is ThreadPoolExecutor else None  # an event cannot leave the process
            futures.extend(_submit_job(pool, job, job_stop) for job in jobs)
            pending = set(futures)
            while pending:
                update_progress(title, len(jobs) - len(pending), len(jobs))
                pending = {future for future in wait(pending, 0.1).not_done if not future.cancelled()}
        finally:  # on Ctrl-C too
            for future in futures:
                future.cancel()
            stop.set()
    return _collect_results(futures)


def _run_inline[R](job: Job[R]) -> Future[R]:
    future = Future[R]()
    try:
        future.set_result(job(None))
    except Exception as error:
        future.set_exception(error)
    return future


def _collect_results[R](futures: Sequence[Future[R]]) -> JobResults[R]:
    failures = {index: cause for index, future in enumerate(futures) if (cause := _describe_failure(future))}
    return JobResults({k: future.result() for k, future in enumerate(futures) if k not in failures}, failures)


def _submit_job[R](pool: Executor, job: Job[R], stop: StopEvent) -> Future[R]:
    try:
        return pool.submit(job, stop)
    except RuntimeError as error:  # what an executor raises once it is shut down or broken
        raise MixlangError(f"The executor takes no jobs: {error}", fix="start a new one") from None


def _describe_failure[R](future: Future[R]) -> str | None:
    if future.cancelled():
        return "The job was cancelled."
    error = future.exception()
    if isinstance(error, MixlangError):
        return error.diagnostics[0].message
    return None if error is None else f"{type(error).__name__}: {error}"


def derive_job_seed(seed: int, purpose: str, number: int) -> int:
    """Return the seed of job `number` for `purpose`, derived from `seed`."""
    return int(derive_rng(seed, purpose, str(number)).integers(2**62))


def refit_model(
    model: CheckedModel, settings: Settings, seed: int, stop: StopEvent
) -> tuple[Posterior, tuple[Diagnostic, ...]]:
    """Fit `model` with `settings` and `seed` on one core; return the posterior and its failed diagnostics."""
    # Initial values have the shapes of the original data's levels.
    options = {name: value for name, value in settings.sampler_options.items() if name != "initvals"}
    settings = replace(settings, seed=seed, sampler_options=options)
    posterior = run_inference(model, settings, cores=1, progress=False, stop=stop)
    problems = diagnose_fit(model, posterior, collect_variables(model, posterior.draws)).failures
    return posterior, tuple(problem for problem in problems if problem not in model.warnings)
