"""The PyMC backend: `pm.sample` on the exported model."""

import logging
import signal
import sys
import threading
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stdout
from dataclasses import replace
from time import perf_counter
from types import FrameType
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from numpy.typing import NDArray

from mixlang.backends.pymc.centering import find_hierarchical_priors, select_noncentered
from mixlang.backends.pymc.model import PyMCExport, export_model
from mixlang.common.arrays import Floats
from mixlang.common.errors import MixlangError
from mixlang.common.parallel import count_available_cores
from mixlang.inference.chain_rng import derive_chain_rng
from mixlang.inference.native.compiled_posterior import InitialValues, find_initial_values
from mixlang.inference.posterior import Posterior, Settings
from mixlang.inference.progress import suspend_wait
from mixlang.inference.pymc_trace import read_settings, read_stats, read_values, validate_trace
from mixlang.ir.model import CheckedModel

# The native sampler reaches this rate only on a second attempt, which here would compile the model again.
DEFAULT_TARGET_ACCEPT = 0.95
INITIAL_POINTS_PER_CHAIN = 8

_PYMC_ONLY_OPTIONS = ("callback", "init")
_MAX_DEPTH_KEYWORDS = {"numpyro": "max_tree_depth", "blackjax": "max_num_doublings"}
_PYTENSOR_LOCK = threading.Lock()  # compilation changes PyTensor's process-wide configuration

type Arrays = dict[str, NDArray[Any]]


def create_pymc_model(model: CheckedModel, optimize: bool) -> pm.Model:
    """Return the PyMC model of `model`. `optimize` non-centres the priors that sample better that way."""
    if optimize and find_hierarchical_priors(model):
        return export_model(model, select_noncentered(model, find_initial_values(model, 1).mode_values)).model
    return export_model(model).model


def sample_with_pymc(
    model: CheckedModel,
    settings: Settings,
    *,
    cores: int | None,
    progress: bool,
    stop: threading.Event | None = None,
) -> Posterior:
    """Sample `model` with `pm.sample`. `stop` is checked between calls, since nutpie takes no callback."""
    if cores is None:
        # PyMC's own NUTS runs chains in processes, which import a script again if it has no `__main__` guard.
        cores = 1 if _select_sampler(settings.sampler_options) == "pymc" else count_available_cores()
    with _PYTENSOR_LOCK:
        _raise_if_stopped(stop)
        start_time = perf_counter()
        rng = derive_chain_rng(model, settings.seed)
        point_count = INITIAL_POINTS_PER_CHAIN * settings.chains
        initial = find_initial_values(model, point_count, int(rng.integers(2**63)))
        noncentered = select_noncentered(model, initial.mode_values) if settings.optimize else []
        export = export_model(model, noncentered)
        prepare_seconds = perf_counter() - start_time
        runs: list[tuple[Arrays, Arrays]] = []
        for chain_count, points in _group_chains_by_mode(initial, settings):
            _raise_if_stopped(stop)
            run_settings = replace(settings, chains=chain_count, seed=int(rng.integers(2**63)))
            runs.append(_sample_chains(export, run_settings, points, cores, progress))
    values, stats = (
        {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        for parts in zip(*runs, strict=True)
    )
    timings = {"prepare": prepare_seconds, "sample": perf_counter() - start_time - prepare_seconds}
    settings = replace(settings, sampler=_describe_sampler(settings.sampler_options))
    return Posterior(values, stats, settings, timings, modes=initial.modes)


def import_trace(model: CheckedModel, trace: object, seed: int) -> Posterior:
    """Convert a user's `trace` of `model`. The mode search lets diagnostics name a mode that it missed."""
    export = export_model(model)
    tree = validate_trace(trace, export)
    values, settings = read_values(tree, export), read_settings(tree, seed)
    stats = read_stats(tree, settings.max_depth)
    timings = {"prepare": 0.0, "sample": float(tree["posterior"].attrs.get("sampling_time", 0.0))}
    return Posterior(values, stats, settings, timings, modes=find_initial_values(model, 1).modes)


def _raise_if_stopped(stop: threading.Event | None) -> None:
    if stop is not None and stop.is_set():
        raise InterruptedError


def _group_chains_by_mode(
    initial: InitialValues, settings: Settings
) -> Iterator[tuple[int, Sequence[Mapping[str, Floats]]]]:
    """Yield the chain count and the candidate initial points of each mode.

    `pm.sample` cannot give nutpie different `initvals` for each chain, so each mode needs its own call.
    """
    if "initvals" in settings.sampler_options:
        yield settings.chains, ()
        return
    for mode_index, chain_count in enumerate(np.bincount(initial.mode_indices[: settings.chains])):
        if chain_count:
            pairs = zip(initial.values, initial.mode_indices, strict=True)
            yield int(chain_count), [point for point, index in pairs if index == mode_index]


def _sample_chains(
    export: PyMCExport, settings: Settings, points: Sequence[Mapping[str, Floats]], cores: int, progress: bool
) -> tuple[Arrays, Arrays]:
    """Call `pm.sample` once, and return the thinned draws and statistics."""
    arguments = _build_arguments(export, settings, points)
    is_interactive = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
    show_progress = progress and is_interactive
    with suspend_wait(), _propagate_interrupt(), _redirect_pymc_output(show_progress):
        try:
            trace = pm.sample(model=export.model, cores=cores, progressbar=show_progress, **arguments)
        except MemoryError:
            raise
        except Exception as error:
            fix = "check `sampler_options`" if settings.sampler_options else 'use backend="native"'
            raise MixlangError(f"pm.sample raised {type(error).__name__}: {error}", fix=fix) from error
    if not _is_complete(trace, settings):  # a `callback` raised KeyboardInterrupt, which PyMC catches
        raise KeyboardInterrupt
    values, stats = read_values(trace, export), read_stats(trace, settings.max_depth)
    # Thinning must not hide a divergence.
    diverging = stats["diverging"].reshape(settings.chains, settings.draws, settings.thin).any(axis=-1)
    retained = slice(settings.thin - 1, None, settings.thin)
    return (
        {name: array[:, retained] for name, array in values.items()},
        {name: array[:, retained] for name, array in stats.items()} | {"diverging": diverging},
    )


def _is_complete(trace: xr.DataTree, settings: Settings) -> bool:
    sizes = trace["posterior"].sizes
    return (sizes["chain"], sizes["draw"]) == (settings.chains, settings.draws * settings.thin)


def _select_sampler(options: Mapping[str, Any]) -> str:
    """Return the `nuts_sampler` that accepts `options`, preferring nutpie as `pm.sample` does."""
    needs_pymc = any(name in options for name in _PYMC_ONLY_OPTIONS)
    needs_pymc |= not isinstance(options.get("initvals", {}), dict)
    return str(options.get("nuts_sampler") or ("pymc" if needs_pymc else "nutpie"))


def _build_arguments(
    export: PyMCExport, settings: Settings, points: Sequence[Mapping[str, Floats]]
) -> dict[str, Any]:
    """Map `settings` to keywords of `pm.sample`, with each chain starting at one of `points`."""
    options, sampler = dict(settings.sampler_options), _select_sampler(settings.sampler_options)
    nuts = {
        "target_accept": settings.target_accept or DEFAULT_TARGET_ACCEPT,
        _MAX_DEPTH_KEYWORDS.get(sampler, "max_treedepth"): settings.max_depth,
        **options.get("nuts", {}),
    }
    if points:
        # The points are jittered on the posterior's scale. PyMC's uniform jitter could leave the mode.
        options["initvals"] = _build_initvals(export, points)
        if sampler == "nutpie":
            options["compile_kwargs"] = {"jitter_rvs": set(), **options.get("compile_kwargs", {})}
        elif sampler == "pymc":
            options.setdefault("init", "adapt_diag")
        else:
            nuts.setdefault("jitter", False)
    return options | {
        "draws": settings.draws * settings.thin,
        "tune": settings.warmup or Settings.warmup,  # an imported trace may not record its warm-up
        "chains": settings.chains,
        "random_seed": settings.seed,
        "nuts_sampler": sampler,
        "nuts": nuts,
        "var_names": [export.variable_names[name] for name in export.checked.parameters],
        "compute_convergence_checks": False,
    }


def _build_initvals(export: PyMCExport, points: Sequence[Mapping[str, Floats]]) -> dict[str, Any]:
    """Return symbolic initial values that select one of `points` at random. PyMC reseeds them by chain."""
    converted = [export.convert_point(point) for point in points]
    _, index = pt.random.integers(0, len(points), rng=pt.random.shared_rng(seed=0), return_next_rng=True)
    return {name: pt.constant(np.stack([each[name] for each in converted]))[index] for name in converted[0]}


def _describe_sampler(options: Mapping[str, Any]) -> str:
    """Return the text that a fit file records. It omits objects, whose `repr` may hold paths or data."""

    def format_value(value: object) -> str:
        if isinstance(value, Mapping):
            return "{" + ", ".join(f"{key}={format_value(item)}" for key, item in value.items()) + "}"
        return repr(value) if isinstance(value, str | int | float | None) else f"<{type(value).__name__}>"

    merged = {**options, "nuts_sampler": _select_sampler(options)}
    keywords = ", ".join(f"{name}={format_value(value)}" for name, value in sorted(merged.items()))
    return f"PyMC {pm.__version__} ({keywords})"


@contextmanager
def _propagate_interrupt() -> Iterator[None]:
    """Raise `KeyboardInterrupt` after Ctrl-C, which `pm.sample` catches to return a partial trace."""
    previous_handler, interrupted = signal.getsignal(signal.SIGINT), False
    if threading.current_thread() is not threading.main_thread() or not callable(previous_handler):
        yield
        return

    def record_interrupt(signal_number: int, axis_data: FrameType | None) -> None:
        nonlocal interrupted
        try:
            previous_handler(signal_number, axis_data)
        except KeyboardInterrupt:
            interrupted = True
            raise

    signal.signal(signal.SIGINT, record_interrupt)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous_handler)
        if interrupted:
            raise KeyboardInterrupt from None


@contextmanager
def _redirect_pymc_output(show_progress: bool) -> Iterator[None]:
    """Silence PyMC's log, and move its progress bar off stdout, where commands write their results."""
    logger = logging.getLogger("pymc")
    previous_level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with redirect_stdout(sys.stderr if show_progress else sys.stdout), warnings.catch_warnings():
            # Only the initial point is computed by the C linker, which this warning is about.
            warnings.filterwarnings("ignore", "PyTensor could not link to a BLAS")
            yield
    finally:
        logger.setLevel(previous_level)
