"""The `Fit` class. Its methods, grouped into mixins, delegate to `mixlang.results` and `mixlang.analyses`."""

from __future__ import annotations  # lets `inspect.signature` work with deferred imports

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self, Unpack

import pandas as pd

from mixlang.api.fit_criteria import CriteriaMixin
from mixlang.api.fit_estimates import EstimatesMixin
from mixlang.api.fit_reporting import ReportingMixin
from mixlang.api.waits import track_public_methods
from mixlang.common.validation import resolve_seed
from mixlang.data.pandas_export import to_dataframe
from mixlang.results.base import TabularResult
from mixlang.results.criteria.observations import get_fitted_table
from mixlang.results.diagnostics.report import Diagnostics, diagnose_fit
from mixlang.results.fit_summary import FitSummary, summarize_fit
from mixlang.results.summary_table import DEFAULT_PROBS, StatisticOptions, validate_probs
from mixlang.tables import DisplayTable

if TYPE_CHECKING:
    import xarray as xr
    from matplotlib.figure import Figure

    from mixlang.api.model import Model
    from mixlang.storage.netcdf import FilePath


@track_public_methods
@dataclass(frozen=True, eq=False, repr=False)
class Fit(EstimatesMixin, CriteriaMixin, ReportingMixin, TabularResult):
    """A fitted model, returned by `Model.fit` and `mixlang.load`.

    Methods that return a summary table take `probs=`, `robust=` (median and MAD), `interval="hdi"`,
    `p_direction=True`, `rope=(lower, upper)` and `summary=False` (draws).
    Those that predict take `newdata`, `ndraws=`, `response=`, `groups=`, `new_levels=` and `seed=`.
    """

    model: Model  # has no data in a loaded fit

    def __post_init__(self) -> None:
        for array in (*self.posterior.values.values(), *self.posterior.stats.values()):
            array.setflags(write=False)

    def __getstate__(self) -> dict[str, Any]:
        """Omit cached results and the model's source table, which hold the index and unused columns."""
        model = self.model
        if matrices := self.checked_model.program.matrices:
            model = replace(model, data2=matrices)
        if model.data is not None:
            # Applying `where` again to the fitted rows could select different rows.
            model = (
                replace(model, base_directory=None, data=None)
                if self.checked_model.rows_filtered
                else replace(model, data=self.checked_model.export_table())
            )
        return {"checked_model": self.checked_model, "posterior": self.posterior, "model": model}

    def __copy__(self) -> Self:
        return self  # immutable, and a copy through __getstate__ would lose the index

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        self.__post_init__()

    @property
    def data(self) -> pd.DataFrame:
        """Return the used columns of the fitted rows, with a pandas source's index or numbered from 1."""
        return to_dataframe(get_fitted_table(self.checked_model)).set_axis(self.checked_model.table.index)

    @property
    def nobs(self) -> int:
        """Return the number of fitted rows."""
        return len(self.checked_model.table)

    @property
    def timings(self) -> dict[str, float]:
        """Return the elapsed seconds under the keys "prepare" and "sample"."""
        return dict(self.posterior.timings)

    @property
    def idata(self) -> xr.DataTree:
        """Return the draws and sampler statistics for ArviZ, as a new tree on each access."""
        from mixlang.results.datatree import build_datatree

        return build_datatree(self._collect_variables(), self.posterior)

    def to_arviz(self, groups: str | Iterable[str] | None = None, *, seed: int | None = None) -> xr.DataTree:
        """Return the draws, data, log-likelihood and predictions as a DataTree for ArviZ.

        `groups` selects among those, "prior", "prior_predictive" and "log_prior".
        `seed` is by default the fit's.
        """
        from mixlang.analyses.arviz_export import export_tree

        return export_tree(
            self.checked_model, self.posterior, groups, self.seed if seed is None else resolve_seed(seed)
        )

    def summary(self, **options: Unpack[StatisticOptions]) -> FitSummary:
        """Summarize the model, the main estimates with R-hat and ESS, and any warnings.

        `probs` sets the quantiles. `robust` selects the median and MAD. `interval`, `p_direction` and `rope`
        are those of every summary table.
        """
        options["probs"] = validate_probs(options.get("probs", DEFAULT_PROBS))
        return summarize_fit(
            self.checked_model,
            self.posterior,
            self._collect_variables(),
            self.diagnostics(),
            options,
        )

    def grids(self) -> list[DisplayTable]:
        """Return the tables of the default summary."""
        return self.summary().grids()

    def diagnostics(self) -> Diagnostics:
        """Return the convergence checks, with the cause and fix of each problem."""
        return self._diagnostics

    def plot(self, kind: str = "forest", **options: Any) -> Figure:
        """Draw a plot of type `kind`.

        The kinds are "trace", "forest", "ranef", "pairs", "prior_posterior", "lines" and "pareto_k".
        Of the `options`, `ax` is an Axes or an array with one for each panel, and `xlabel` and `ylabel` are
        each a string or a list with one for each panel.
        """
        from mixlang.plots import plot_fit

        cached_options = {"loo": self._loo} if kind == "pareto_k" else {}
        return plot_fit(self.checked_model, self.posterior, kind, **cached_options | options)

    def pp_check(self, kind: str = "dens", **options: Any) -> Figure:
        """Plot the data against posterior predictive replicates.

        `kind` is "dens", "stat", "intervals", "rootogram", "bars" or "loo_pit".
        The `options` include `ax`, `xlabel` and `ylabel`, as in `plot`.
        """
        from mixlang.plots import plot_predictive_check

        return plot_predictive_check(self.checked_model, self.posterior, kind, **options)

    def save(self, path: FilePath) -> None:
        """Write a netCDF file to `path`, replacing an existing fit but no other kind of file."""
        from mixlang.storage.netcdf import save_fit

        save_fit(self.checked_model, self.posterior, path)

    @cached_property
    def _diagnostics(self) -> Diagnostics:
        return diagnose_fit(self.checked_model, self.posterior, self._collect_variables())
