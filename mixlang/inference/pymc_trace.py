"""Validation of a PyMC trace, and its conversion to the arrays of a `Posterior`."""

import json
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from mixlang.backends.pymc.model import CHECKSUM_NAME, PyMCExport, compute_checksum
from mixlang.common.arrays import Floats
from mixlang.common.errors import MixlangError
from mixlang.inference.posterior import ARVIZ_STAT_NAMES, IMPORTED_SAMPLER, Settings

SAMPLE_DIMS = ("chain", "draw")
_RESAMPLE_FIX = "pass the result of pm.sample(model=model.to_pymc(data)), with the same model and data"


def validate_trace(trace: object, export: PyMCExport) -> xr.DataTree:
    """Return `trace` if it holds posterior draws and nothing in it contradicts the model and data."""
    if not isinstance(trace, xr.DataTree):
        raise MixlangError(f"`trace` must be a DataTree, got {type(trace).__name__}.", fix=_RESAMPLE_FIX)
    if "posterior" not in trace.children:
        raise MixlangError("`trace` has no `posterior` group.", fix=_RESAMPLE_FIX)
    observed = _get_group(trace, "observed_data")
    for name, expected in export.observed_values.items():
        if name in observed and not _are_close(observed[name].to_numpy(), expected):
            raise MixlangError(f"The observed `{name}` in `trace` differs from `data`.", fix=_RESAMPLE_FIX)
    checksum = _get_group(trace, "constant_data").get(CHECKSUM_NAME)
    if checksum is not None and checksum.item() != compute_checksum(export.checked):
        message = "`trace` was sampled with different equations or data: its checksum does not match."
        raise MixlangError(message, fix=_RESAMPLE_FIX)
    if not (observed.data_vars or checksum is not None):
        message = "`trace` has no `observed_data` group, so it cannot be checked against `data`."
        raise MixlangError(message, fix=_RESAMPLE_FIX)
    if checksum is None and set(observed.data_vars) != set(export.observed_values):
        message = f"`trace` observes {list(observed.data_vars)}, expected {list(export.observed_values)}."
        raise MixlangError(message, fix=_RESAMPLE_FIX)
    return trace


def read_values(trace: xr.DataTree, export: PyMCExport) -> dict[str, Floats]:
    """Return a copy of each parameter's draws in `trace`, with the levels in the model's order."""
    return {name: _read_parameter(trace, export, name) for name in export.checked.parameters}


def read_stats(trace: xr.DataTree, max_depth: int) -> dict[str, NDArray[Any]]:
    """Return a copy of the NUTS statistics in `trace`, which nutpie and PyMC name differently."""
    group, posterior = _get_group(trace, "sample_stats"), _get_group(trace, "posterior")
    stats: dict[str, NDArray[Any]] = {}
    for name, arviz_name in ARVIZ_STAT_NAMES.items():
        array = group.get(name, group.get(arviz_name))
        if array is None and name == "maxdepth_reached":  # the JAX samplers omit it
            stats[name] = stats["depth"] >= max_depth
        elif array is None or set(array.dims) != set(SAMPLE_DIMS):
            message = f"`trace` has no `{arviz_name}` for each draw, so its convergence cannot be checked."
            raise MixlangError(message, fix="sample every variable with one NUTS step, as pm.sample does")
        elif not all(np.array_equal(array[dim], posterior[dim]) for dim in SAMPLE_DIMS):
            message = "`posterior` and `sample_stats` in `trace` have different chains or draws."
            raise MixlangError(message, fix="select from the whole tree, as in trace.sel(chain=[0, 1])")
        else:
            stats[name] = np.array(array.transpose(*SAMPLE_DIMS))
    stats["n_steps"] = stats["n_steps"].astype(np.int64)  # PyMC stores it as a float
    return stats


def read_settings(trace: xr.DataTree, seed: int) -> Settings:
    """Return the settings that `trace` records, with `seed` for later predictions and refits."""
    posterior = trace["posterior"]
    settings = Settings(
        chains=posterior.sizes["chain"],
        warmup=int(posterior.attrs.get("tuning_steps", 0)),
        draws=posterior.sizes["draw"],
        seed=seed,
        backend="pymc",
        sampler=IMPORTED_SAMPLER,
    )
    if text := _get_group(trace, "sample_stats").attrs.get("inference_library_settings"):
        nutpie_settings: Mapping[str, Any] = json.loads(text)["settings"]
        return replace(settings, max_depth=int(nutpie_settings.get("maxdepth", settings.max_depth)))
    # PyMC's own NUTS does not record its limit, but it flags the draws that reach it.
    stats = _get_group(trace, "sample_stats")
    if {"reached_max_treedepth", "tree_depth"} <= set(stats) and stats["reached_max_treedepth"].any():
        return replace(settings, max_depth=int(stats["tree_depth"].max()))
    return settings


def _get_group(trace: xr.DataTree, name: str) -> xr.Dataset:
    return trace.children[name].to_dataset() if name in trace.children else xr.Dataset()


def _are_close(actual: Floats, expected: Floats) -> bool:
    return actual.shape == expected.shape and np.allclose(actual, expected, rtol=1e-12, atol=0)


def _read_parameter(trace: xr.DataTree, export: PyMCExport, name: str) -> Floats:
    model, variable_name = export.checked, export.variable_names[name]
    parameter, array = model.parameters[name], _get_group(trace, "posterior").get(variable_name)
    if array is None:
        raise MixlangError(f"`trace` has no draws of `{variable_name}`.", fix="sample without `var_names`")
    if not set(SAMPLE_DIMS) <= set(array.dims) or not array.size:
        message = f"`{variable_name}` in `trace` must have chains and draws, got sizes {dict(array.sizes)}."
        raise MixlangError(message, fix=_RESAMPLE_FIX)
    array = array.transpose(*SAMPLE_DIMS, ...)
    if array.shape[2:] != model.get_shape(name):
        message = (
            f"`{variable_name}` in `trace` has shape {array.shape[2:]}, expected {model.get_shape(name)}."
        )
        raise MixlangError(message, fix=_RESAMPLE_FIX)
    for dim in array.dims[2:]:
        indices = {str(label): index for index, label in enumerate(array[dim].to_numpy())}
        labels = model.design.dimensions[str(parameter.dimension)].labels
        if missing := [label for label in labels if label not in indices]:
            raise MixlangError(
                f"`{variable_name}` in `trace` has no level {missing[0]!r}.", fix=_RESAMPLE_FIX
            )
        array = array.isel({dim: [indices[label] for label in labels]})
    values = np.array(array, np.float64)
    if not np.isfinite(values).all():
        message = f"`{variable_name}` in `trace` has non-finite draws, as an interrupted run leaves."
        raise MixlangError(message, fix="sample again, and let every chain finish")
    if parameter.kind == "correlation":
        if not np.allclose(values, values.mT):
            message = f"`{variable_name}` in `trace` must be a correlation matrix, but is not symmetric."
            raise MixlangError(message, fix="store L @ L.T, since pm.LKJCorr returns the Cholesky factor L")
        values = np.where(np.eye(values.shape[-1], dtype=bool), 1.0, values)
    return values
