"""A fit as a complete ArviZ tree: draws, data, log-likelihood and predictions."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import xarray as xr
from numpy.typing import NDArray

from mixlang.analyses.arguments import to_value_list
from mixlang.analyses.sensitivity import evaluate_log_prior
from mixlang.common.arrays import Floats
from mixlang.common.errors import Diagnostic, MixlangError, issue_warnings
from mixlang.common.messages import suggest_names
from mixlang.data.pandas_export import to_dataframe
from mixlang.inference.posterior import ARVIZ_STAT_NAMES, Posterior
from mixlang.inference.prior_sampling import sample_prior
from mixlang.ir.model import CheckedModel, Likelihood
from mixlang.ir.row_weights import find_observed_rows, find_subset_rows
from mixlang.results.criteria.log_likelihood import iter_log_lik_blocks
from mixlang.results.criteria.observations import DENSITY_MEASURE, classify_row_measures, get_fitted_table
from mixlang.results.datatree import SAMPLE_DIMS, assign_datatree_names, build_datatree, escape_text
from mixlang.results.prediction.request import prepare_prediction
from mixlang.results.variables import collect_variables

DATA_GROUPS = ("observed_data", "constant_data")
PRIOR_GROUPS = ("prior", "prior_predictive")
DEFAULT_GROUPS = ("posterior", "sample_stats", *DATA_GROUPS, "log_likelihood", "posterior_predictive")
ALL_GROUPS = (*DEFAULT_GROUPS, *PRIOR_GROUPS, "log_prior")
CGROUP_MEMORY_LIMIT = Path("/sys/fs/cgroup/memory.max")


def export_tree(
    model: CheckedModel, posterior: Posterior, groups: str | Iterable[str] | None, seed: int
) -> xr.DataTree:
    """Return the DataTree with `groups`, drawing predictions and prior values from `seed`."""
    names = _validate_groups(groups, posterior.settings.prior_only)
    _check_memory(model, posterior, names)
    if "observed_data" in names and not {"posterior_predictive", "prior_predictive"}.isdisjoint(names):
        issue_warnings(_diagnose_censoring(model))
    builder = _GroupBuilder(model, posterior, seed)
    return xr.DataTree.from_dict({name: builder.build_group(name) for name in names})


def _diagnose_censoring(model: CheckedModel) -> Iterator[Diagnostic]:
    for likelihood in model.likelihoods:
        if likelihood.distribution.is_censored:
            yield Diagnostic(
                f"`{likelihood.name}` is censored in `observed_data` but not in the predictions, and ArviZ "
                "ignores that, so its predictive checks and LOO-PIT show a misfit that is not there.",
                likelihood.span,
                "use fit.pp_check() or fit.calibration()",
            )


def get_available_memory() -> int:
    """Return the number of bytes that this process can still allocate, within any container's limit."""
    available = int(psutil.virtual_memory().available)
    try:
        limit = int(CGROUP_MEMORY_LIMIT.read_bytes())
    except OSError, ValueError:  # no cgroup, or the limit "max"
        return available
    return min(available, limit - int(psutil.Process().memory_info().rss))


def _validate_groups(groups: object, prior_only: bool) -> list[str]:
    allowed = (*PRIOR_GROUPS, *DATA_GROUPS) if prior_only else ALL_GROUPS
    if groups is None:
        return list(allowed if prior_only else DEFAULT_GROUPS)
    names = to_value_list(groups)
    if not names:
        raise MixlangError("`groups` is empty.", fix=f"choose from {', '.join(allowed)}")
    for name in names:
        if not isinstance(name, str) or name not in ALL_GROUPS:
            raise MixlangError(
                f"`groups` has the unknown group {name!r}.", fix=suggest_names(str(name), allowed)
            )
        if name not in allowed:
            message = f"A fit with prior_only=True has no group {name!r}."
            raise MixlangError(message, fix=f"choose from {', '.join(allowed)}")
    return list(dict.fromkeys(map(str, names)))


def _check_memory(model: CheckedModel, posterior: Posterior, groups: Sequence[str]) -> None:
    row_count = len(model.table)
    outcome_count = row_count * sum(len(likelihood.outcomes) for likelihood in model.likelihoods)
    derived_count = sum(model.design.get_axis_data(derived.dimension).size for derived in model.derived)
    parameter_count = sum(prod(model.get_shape(name)) for name in model.parameters)
    values_per_draw = {
        "posterior": derived_count,  # the parameters are shared with the fit
        "log_likelihood": row_count,
        "posterior_predictive": outcome_count,
        "prior": parameter_count + derived_count,
        "prior_predictive": parameter_count + outcome_count,
    }
    draw_count = posterior.settings.chains * posterior.settings.draws
    sizes = {name: 8 * draw_count * values_per_draw.get(name, 0) for name in groups}
    if (required := sum(sizes.values())) > (available := get_available_memory()):
        details = ", ".join(f"{name} {_format_size(size)}" for name, size in sizes.items() if size)
        raise MixlangError(
            f"The requested groups need {_format_size(required)} of memory ({details}), "
            f"and {_format_size(available)} is available.",
            fix='request fewer, as in groups=["posterior", "sample_stats"]; fit.loo() needs none of them',
        )


def _format_size(byte_count: int) -> str:
    return f"{byte_count / 1e9:,.1f} GB" if byte_count >= 1e9 else f"{byte_count / 1e6:,.1f} MB"


class _GroupBuilder:
    """Builds the groups of one DataTree, with shared names and prior draws."""

    def __init__(self, model: CheckedModel, posterior: Posterior, seed: int) -> None:
        self.model, self.posterior, self.seed = model, posterior, seed
        self.sample_shape = (posterior.settings.chains, posterior.settings.draws)
        self.names = assign_datatree_names(
            [*(likelihood.name for likelihood in model.likelihoods), *model.table.columns]
        )
        self.row_dim = assign_datatree_names(["row"], [*self.names.values()])["row"]

    def build_group(self, name: str) -> xr.Dataset:
        """Return the dataset of the group `name`."""
        match name:
            case "posterior" | "prior":
                draws = self.posterior if name == "posterior" else self._prior
                return build_datatree(collect_variables(self.model, draws.draws), draws)[
                    "posterior"
                ].to_dataset()
            case "sample_stats":
                stats = self.posterior.stats
                return self._create_dataset({ARVIZ_STAT_NAMES[k]: (SAMPLE_DIMS, x) for k, x in stats.items()})
            case "observed_data":
                return self._build_observed_data()
            case "constant_data":
                return self._build_constant_data()
            case "log_likelihood":
                return self._build_log_likelihood()
            case "log_prior":
                return self._build_log_prior()
            case _:
                return self._build_predictive(self._prior if name == "prior_predictive" else self.posterior)

    @cached_property
    def _prior(self) -> Posterior:
        settings = self.posterior.settings
        if settings.prior_only:
            return self.posterior
        return sample_prior(self.model, replace(settings, seed=self.seed, prior_only=True))

    def _create_dataset(self, arrays: Mapping[str, Any]) -> xr.Dataset:
        dataset = xr.Dataset(arrays, attrs={"inference_library": "mixlang"})
        coords: dict[str, Any] = dict(zip(SAMPLE_DIMS, map(np.arange, self.sample_shape), strict=True))
        coords[self.row_dim] = self.model.table.row_numbers
        return dataset.assign_coords({dim: labels for dim, labels in coords.items() if dim in dataset.dims})

    def _wrap_outcome(
        self, likelihood: Likelihood, values: NDArray[Any], sample_dims: Sequence[str] = ()
    ) -> xr.DataArray:
        """Label `values`, whose axes are `sample_dims`, the rows and any multivariate entries."""
        if len(likelihood.outcomes) == 1:
            attrs = (
                {"categories": list(map(escape_text, likelihood.categories))} if likelihood.categories else {}
            )
            return xr.DataArray(values, dims=(*sample_dims, self.row_dim), attrs=attrs)
        entry_name = f"{self.names[likelihood.name]}_entry"
        entry_dim = assign_datatree_names([entry_name], self.names.values())[entry_name]
        coords = {entry_dim: list(map(escape_text, likelihood.outcomes))}
        return xr.DataArray(values, coords, (*sample_dims, self.row_dim, entry_dim))

    def _is_discrete(self, likelihood: Likelihood) -> bool:
        """Test whether the outcome is an integer. ArviZ chooses a plot by the dtype."""
        rows = self.model.design.rows
        distribution = likelihood.distribution.uncensored
        return bool((classify_row_measures(distribution, np.ones(rows.size), rows) != DENSITY_MEASURE).all())

    def _build_observed_data(self) -> xr.Dataset:
        arrays = {}
        for likelihood in self.model.likelihoods:
            values = np.column_stack([self.model.design.rows.values[key] for key in likelihood.outcomes])
            values = values.astype(np.int64 if self._is_discrete(likelihood) else np.float64)
            if not (is_observed := find_observed_rows(likelihood, self.model.design.rows)).all():
                values = np.where(is_observed[:, None], values, np.nan)
            values = values[:, 0] if len(likelihood.outcomes) == 1 else values
            arrays[self.names[likelihood.name]] = self._wrap_outcome(likelihood, values)
        return self._create_dataset(arrays)

    def _build_constant_data(self) -> xr.Dataset:
        outcomes = {
            name for likelihood in self.model.likelihoods for name in (likelihood.name, *likelihood.outcomes)
        }
        arrays = {}
        for name, column in to_dataframe(get_fitted_table(self.model)).items():
            if name not in outcomes:
                values = column.to_numpy(copy=True)
                if values.dtype.kind not in "biuf":
                    values = np.array([escape_text(str(label)) for label in values], object)
                arrays[self.names[str(name)]] = (self.row_dim, values)
        return self._create_dataset(arrays)

    def _build_log_likelihood(self) -> xr.Dataset:
        """Sum over the outcomes, as `Fit.loo` does: `arviz.loo` rejects a group with several variables."""
        values = np.empty((prod(self.sample_shape), len(self.model.table)), order="F")  # as the blocks are
        for rows, block in iter_log_lik_blocks(self.model, self.posterior.draws):
            values[:, rows] = block
        name = " + ".join(self.names[likelihood.name] for likelihood in self.model.response_likelihoods)
        dims = (*SAMPLE_DIMS, self.row_dim)
        return self._create_dataset({name: (dims, values.reshape(*self.sample_shape, -1))})

    def _build_log_prior(self) -> xr.Dataset:
        draws = self.posterior.draws
        densities = {
            ", ".join(prior.names): evaluate_log_prior(self.model, prior, draws)
            for prior in self.model.priors
        }
        return self._create_dataset(
            {
                tree_name: (SAMPLE_DIMS, densities[name].reshape(self.sample_shape))
                for name, tree_name in assign_datatree_names(densities).items()
            }
        )

    def _build_predictive(self, posterior: Posterior) -> xr.Dataset:
        arrays = {}
        for likelihood in self.model.likelihoods:
            prediction = prepare_prediction(self.model, posterior, response=likelihood.name, seed=self.seed)
            values = self._collect_blocks(likelihood, prediction.map_blocks(prediction.draw_outcomes))
            arrays[self.names[likelihood.name]] = self._wrap_outcome(likelihood, values, SAMPLE_DIMS)
        return self._create_dataset(arrays)

    def _collect_blocks(self, likelihood: Likelihood, blocks: Iterator[Floats]) -> NDArray[Any]:
        """Join `blocks` of draws by rows into one array of chains by draws by rows."""
        entry_shape = (len(likelihood.outcomes),) if len(likelihood.outcomes) > 1 else ()
        shape = (len(self.model.table), *entry_shape)
        dtype = np.int64 if self._is_discrete(likelihood) else np.float64
        # The draws of a row are adjacent in memory, as in the blocks, so copying does not transpose.
        values: NDArray[Any] = np.moveaxis(np.empty((*shape, prod(self.sample_shape)), dtype), -1, 0)
        start, rows = 0, np.flatnonzero(find_subset_rows(likelihood, self.model.design.rows))
        if len(rows) < len(self.model.table):
            values = np.full_like(values, np.nan, float)
        for block in blocks:
            if values.dtype == np.int64 and not (np.abs(block) < 2**63).all():  # a wide prior can overflow
                values = values.astype(np.float64)
            values[:, rows[start : start + block.shape[1]]] = block
            start += block.shape[1]
        return values.reshape(*self.sample_shape, *shape)
