"""Validation of the sampler's settings."""

from collections.abc import Mapping
from numbers import Real
from typing import Any

from mixlang.common.errors import MixlangError
from mixlang.common.validation import MAX_SEED, validate_boolean, validate_integer
from mixlang.inference.engine import BACKENDS
from mixlang.inference.posterior import Settings

MAX_CHAINS = 256
MAX_TREE_DEPTH = 20
# Keywords of `pm.sample` and of its `nuts`, each with the keyword of `fit` that sets it.
MAPPED_SAMPLER_OPTIONS = {
    "chains": "chains",
    "cores": "cores",
    "draws": "draws",
    "max_treedepth": "max_depth",
    "maxdepth": "max_depth",
    "progressbar": "progress",
    "random_seed": "seed",
    "target_accept": "target_accept",
    "tune": "warmup",
}
# These need the PyMC model itself, or change what `pm.sample` returns.
UNSUPPORTED_SAMPLER_OPTIONS = (
    *("compute_convergence_checks", "discard_tuned_samples", "idata_kwargs", "model"),
    *("nuts_sampler_kwargs", "return_inferencedata", "step", "trace", "var_names"),
)


def validate_settings(given: Settings) -> Settings:
    """The same settings as plain Python values, each within its range."""
    accept = given.target_accept
    if accept is not None and not (isinstance(accept, Real) and 0 < accept < 1):
        raise MixlangError(f"`target_accept` cannot be {accept!r}.", fix="give a number between 0 and 1")
    return Settings(
        chains=validate_integer("chains", given.chains, 1, MAX_CHAINS),
        warmup=validate_integer("warmup", given.warmup, 0 if given.prior_only else 1),
        draws=validate_integer("draws", given.draws, 1),
        thin=validate_integer("thin", given.thin, 1),
        seed=validate_integer("seed", given.seed, 0, MAX_SEED),
        target_accept=None if accept is None else float(accept),
        max_depth=validate_integer("max_depth", given.max_depth, 1, MAX_TREE_DEPTH),
        optimize=validate_boolean("optimize", given.optimize),
        prior_only=validate_boolean("prior_only", given.prior_only),
        backend=given.backend,
        sampler_options=_validate_sampler_options(given.sampler_options, given.backend),
        is_warmup_adaptive=given.is_warmup_adaptive and given.backend == "native",
    )


def _validate_sampler_options(options: object, backend: object) -> dict[str, Any]:
    """Return a copy of `options`, if `backend` exists and accepts them."""
    if not isinstance(backend, str) or backend not in BACKENDS:
        raise MixlangError(f'`backend` must be "native" or "pymc", got {backend!r}.')
    if not isinstance(options, Mapping) or not all(isinstance(name, str) for name in options):
        message = f"`sampler_options` must be a dict of keywords for pm.sample, got {options!r}."
        raise MixlangError(message, fix='write sampler_options={"nuts_sampler": "pymc"}')
    if options and backend != "pymc":
        raise MixlangError(
            f"`sampler_options` has no effect on backend={backend!r}.", fix='add backend="pymc"'
        )
    if not isinstance(nuts := options.get("nuts", {}), Mapping):
        raise MixlangError(f"`nuts` in `sampler_options` must be a dict, got {nuts!r}.")
    for name in (*options, *nuts):
        if name in MAPPED_SAMPLER_OPTIONS:
            fix = f"pass the keyword `{MAPPED_SAMPLER_OPTIONS[name]}` instead"
            raise MixlangError(f"`sampler_options` cannot set `{name}`.", fix=fix)
        if name in UNSUPPORTED_SAMPLER_OPTIONS:
            fix = "call pm.sample on model.to_pymc(data), then model.from_trace(trace, data)"
            raise MixlangError(f"`sampler_options` cannot set `{name}`.", fix=fix)
    return dict(options)
