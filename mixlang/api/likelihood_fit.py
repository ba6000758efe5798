"""The `LikelihoodFit` class. Its methods delegate to `mixlang.results.likelihood`."""

from __future__ import annotations  # lets `inspect.signature` work with deferred imports

from collections.abc import Callable, Iterable, Mapping
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, Unpack

import pandas as pd

from mixlang.api.waits import track_public_methods
from mixlang.api.wald_scales import convert_to_log_scale_wald, exponentiate_wald_table
from mixlang.common.errors import MixlangError, issue_warnings
from mixlang.common.validation import validate_boolean
from mixlang.compiler.implicit_priors import check_with_implicit_priors
from mixlang.data.pandas_export import to_dataframe
from mixlang.data.table import Table
from mixlang.inference.likelihood.estimate import LikelihoodEstimate
from mixlang.inference.likelihood.estimator import Estimator
from mixlang.ir.model import CheckedModel
from mixlang.results.base import TabularResult
from mixlang.results.criteria.observations import get_fitted_table
from mixlang.results.estimates.effects import GroupTables
from mixlang.results.estimates.variance_components import VarCorrTables
from mixlang.results.likelihood import estimates, prediction
from mixlang.results.likelihood.anova import compute_term_tests
from mixlang.results.likelihood.delta_method import DeltaMethod
from mixlang.results.likelihood.ignored_priors import diagnose_ignored_priors
from mixlang.results.likelihood.intervals import IntervalMethod, compute_intervals
from mixlang.results.likelihood.summary import (
    LikelihoodDiagnostics,
    LikelihoodSummary,
    summarize_likelihood_fit,
)
from mixlang.results.prediction.group_effects import GroupSelection
from mixlang.syntax import ast
from mixlang.tables import DisplayTable

if TYPE_CHECKING:
    from mixlang.analyses.marginal_effects.contrast_weights import Comparison, ContrastMethod
    from mixlang.analyses.marginal_effects.estimates import PredictorNames
    from mixlang.analyses.marginal_effects.query import MarginalQueryOptions
    from mixlang.api.model import Model
    from mixlang.storage.netcdf import FilePath


@track_public_methods
@dataclass(frozen=True, eq=False, repr=False)
class LikelihoodFit(TabularResult):
    """A model fitted by maximum likelihood or REML, returned by `Model.fit_ml` and `mixlang.load`.

    `level` is the coverage of an interval. `Est.Error` is NaN for a parameter on a boundary, and for a
    prediction that depends on conditional modes.
    """

    checked_model: CheckedModel
    estimate: LikelihoodEstimate
    model: Model  # without data

    def __reduce__(self) -> tuple[Any, ...]:
        """Omit the cached results from a pickle."""
        return type(self), (self.checked_model, self.estimate, self.model)

    def __deepcopy__(self, memo: object) -> LikelihoodFit:
        return self  # immutable, and a copy of the checked model would lose the index

    @property
    def data(self) -> pd.DataFrame:
        """Return the used columns of the fitted rows, with a pandas source's index or numbered from 1."""
        return to_dataframe(get_fitted_table(self.checked_model)).set_axis(self.checked_model.table.index)

    @property
    def reml(self) -> bool:
        """Return whether the restricted likelihood was maximised."""
        return self.estimate.reml

    @property
    def converged(self) -> bool:
        """Return whether the gradient and the Hessian show a maximum."""
        return self.estimate.converged

    @property
    def singular(self) -> bool:
        """Return whether a covariance matrix of group effects has reduced rank."""
        return bool(self.estimate.singular_terms)

    @property
    def nobs(self) -> int:
        """Return the number of fitted rows."""
        return len(self.checked_model.table)

    @property
    def log_likelihood(self) -> float:
        """Return the maximum of the log-likelihood, or of the restricted one for REML."""
        return self.estimate.log_likelihood

    @property
    def aic(self) -> float:
        """Return Akaike's information criterion."""
        return self.estimate.aic

    @property
    def bic(self) -> float:
        """Return the Bayesian information criterion."""
        return self.estimate.compute_bic(self.nobs)

    def summary(self, *, level: float = 0.95) -> LikelihoodSummary:
        """Summarize the model, the method, the estimates with intervals at `level`, and any warnings."""
        return summarize_likelihood_fit(self._delta_method, self.diagnostics(), level)

    def grids(self) -> list[DisplayTable]:
        """Return the tables of the default summary."""
        return self.summary().grids()

    def diagnostics(self) -> LikelihoodDiagnostics:
        """Return the model's warnings, the singular terms and any failure to converge."""
        return LikelihoodDiagnostics((*self.checked_model.warnings, *self.estimate.problems))

    def fixef(self, *, exponentiate: bool = False, level: float = 0.95) -> pd.DataFrame:
        """Return the population effects with Wald tests and intervals at `level`.

        A normal outcome with a linear mean gets t tests with Satterthwaite's `df`, and others get z tests.
        `exponentiate` gives the exponentials of the estimates and of the limits.
        """
        table = estimates.build_population_table(self._delta_method, level)
        return (
            exponentiate_wald_table(table, level) if validate_boolean("exponentiate", exponentiate) else table
        )

    def ranef(self) -> GroupTables:
        """Return each level's conditional mode and conditional sd, as `ranef()[group][term]`."""
        return estimates.build_mode_tables(self.checked_model, self.estimate)

    def coef(self) -> GroupTables:
        """Return each level's conditional mode plus the population effect, as `coef()[group][term]`."""
        return estimates.build_coefficient_tables(self.checked_model, self.estimate)

    def VarCorr(self) -> VarCorrTables:
        """Return the `sd`, `cor` and `cov` of each grouping factor's effects, and of `"residual__"`."""
        return estimates.build_variance_tables(self._delta_method)

    def parameters(self) -> pd.DataFrame:
        """Return each estimated parameter and each definition made of these, under the model's own names."""
        return estimates.build_parameter_table(self._delta_method)

    def derive(
        self, expressions: str | Iterable[str] | Mapping[str, str], *, level: float = 0.95
    ) -> pd.DataFrame:
        """Estimate `expressions` of the parameters, with intervals at `level` by the delta method."""
        from mixlang.results.estimates.hypothesis import derive_quantities

        values, index = derive_quantities(
            self.checked_model, self._delta_method.draws, expressions, None, None
        )
        return self._delta_method.summarize_values(values, index, level, include_tests=False)

    def icc(self, *, response: str | None = None, level: float = 0.95) -> pd.DataFrame:
        """Estimate the intraclass correlation of each grouping factor, on the link's scale."""
        from mixlang.analyses.explained_variance.partition import compute_icc
        from mixlang.analyses.explained_variance.tables import summarize_ratio_estimates

        return summarize_ratio_estimates(compute_icc, self.checked_model, self.estimate, response, level)

    def multilevel_R2(self, *, response: str | None = None, level: float = 0.95) -> pd.DataFrame:
        """Estimate the marginal and the conditional R², on the link's scale."""
        from mixlang.analyses.explained_variance.partition import compute_multilevel_r2
        from mixlang.analyses.explained_variance.tables import summarize_ratio_estimates

        return summarize_ratio_estimates(
            compute_multilevel_r2, self.checked_model, self.estimate, response, level
        )

    def confint(
        self,
        parameters: str | Iterable[str] | None = None,
        *,
        method: IntervalMethod = "profile",
        level: float = 0.95,
        replicates: int | None = None,
        seed: int | None = None,
    ) -> pd.DataFrame:
        """Return intervals at `level` for `parameters` (by default all), by `method`.

        "profile" refits a REML fit by ML. "bootstrap" refits `replicates` (500) simulations from `seed`.
        """
        return compute_intervals(
            self.checked_model, self.estimate, parameters, method, level, replicates, seed
        )

    def anova(self) -> pd.DataFrame:
        """Test each term by type III: with F for a normal outcome, and otherwise with Wald's chi-squared."""
        return compute_term_tests(self.checked_model, self.estimate)

    def fitted(
        self,
        newdata: object = None,
        *,
        dpar: str | None = None,
        scale: Literal["response", "linear"] = "response",
        back_transform: Literal["median", "mean"] | None = None,
        level: float = 0.95,
        **options: Unpack[prediction.RowOptions],
    ) -> pd.DataFrame:
        """Return the outcome's expectation, or the argument `dpar`, on `newdata` and on `scale`."""
        keywords = {"dpar": dpar, "scale": scale, "back_transform": back_transform, **options}
        return prediction.compute_fitted(self.checked_model, self.estimate, newdata, level, keywords)

    def predict(self, newdata: object = None, *, level: float = 0.95, **options: Any) -> pd.DataFrame:
        """Summarize new outcomes on `newdata`, treating the estimates as known.

        `options` are `groups`, `new_levels` and `seed`, as for `Fit.predict`.
        """
        if options.pop("back_transform", False):
            message = "`back_transform` is not available in `predict` of a likelihood fit."
            raise MixlangError(message, fix='write fitted(back_transform="median"), or use Model.fit')
        return prediction.predict_outcomes(self.checked_model, self.estimate, newdata, level, options)

    def residuals(self, newdata: object = None, **options: Unpack[prediction.RowOptions]) -> pd.DataFrame:
        """Return observed minus expected outcomes on `newdata`."""
        return prediction.compute_residuals(self.checked_model, self.estimate, newdata, **options)

    def simulate(
        self,
        nsim: int = 1,
        newdata: object = None,
        *,
        groups: GroupSelection = "none",
        seed: int | None = None,
    ) -> pd.DataFrame:
        """Draw `nsim` columns of outcomes on `newdata`, with new effects for the factors not in `groups`."""
        return prediction.simulate_outcomes(self.checked_model, self.estimate, nsim, newdata, groups, seed)

    def marginal_means(
        self,
        of: PredictorNames = None,
        by: PredictorNames = None,
        *,
        level: float = 0.95,
        **options: Unpack[MarginalQueryOptions],
    ) -> pd.DataFrame:
        """Estimate the outcome's expectation at each value of the predictors `of`, within `by`."""
        from mixlang.analyses.marginal_effects.estimates import compute_marginal_means

        return self._summarize_effects(compute_marginal_means, level, of=of, by=by, **options)

    def contrasts(
        self,
        of: str | Iterable[str],
        by: PredictorNames = None,
        *,
        method: ContrastMethod = "pairwise",
        comparison: Comparison = "difference",
        interaction: bool = False,
        slope: str | None = None,
        level: float = 0.95,
        **options: Unpack[MarginalQueryOptions],
    ) -> pd.DataFrame:
        """Test the contrasts `method` between the marginal means of `of`, within `by`, as a `comparison`.

        `interaction` crosses the contrasts of each predictor. `slope` compares slopes in that predictor.
        """
        from mixlang.analyses.marginal_effects.estimates import compute_contrasts

        table = self._summarize_effects(
            compute_contrasts,
            level,
            of=of,
            by=by,
            method=method,
            comparison=comparison,
            interaction=interaction,
            slope=slope,
            **options,
        )
        if comparison != "difference":
            convert_to_log_scale_wald(table, level)
        return table

    def slopes(
        self,
        of: str,
        by: PredictorNames = None,
        *,
        level: float = 0.95,
        **options: Unpack[MarginalQueryOptions],
    ) -> pd.DataFrame:
        """Test the change in the expectation per unit of the numeric predictor `of`, within `by`."""
        from mixlang.analyses.marginal_effects.estimates import compute_slopes

        return self._summarize_effects(compute_slopes, level, of=of, by=by, **options)

    def save(self, path: FilePath) -> None:
        """Write a netCDF file to `path`, replacing an existing fit but no other kind of file."""
        from mixlang.storage.likelihood_file import save_likelihood_fit

        save_likelihood_fit(self.checked_model, self.estimate, path)

    def _summarize_effects(
        self, compute: Callable[..., pd.DataFrame], level: float, /, **options: Any
    ) -> pd.DataFrame:
        from mixlang.analyses.likelihood_effects import summarize_effects

        return summarize_effects(compute, self.checked_model, self.estimate, level, options)

    @cached_property
    def _delta_method(self) -> DeltaMethod:
        return DeltaMethod(self.checked_model, self.estimate)


def shorten_factor_labels(model: CheckedModel) -> CheckedModel:
    """Return `model` with the effects of a formula's `factor(x)` labelled `x2`, not `factorx2`.

    Parameter names do not change, and neither does any label if two would become equal.
    """
    columns = model.table.columns
    declared = {line.column.id for line in model.program.statements if isinstance(line, ast.Factor)}
    names = tuple({f"factor{column}" for column in columns} & declared - columns.keys())

    def shorten_label(label: str) -> str:
        parts = label.split(":")
        return ":".join(part.removeprefix("factor") if part.startswith(names) else part for part in parts)

    labels = {effect.label for effect in model.population_effects} | {
        effect.term for effect in model.group_effects
    }
    if len(set(map(shorten_label, labels))) < len(labels):
        return model
    population = tuple(
        replace(effect, label=shorten_label(effect.label)) for effect in model.population_effects
    )
    groups = tuple(
        replace(
            each,
            term=shorten_label(each.term),
            population_label=each.population_label and shorten_label(each.population_label),
        )
        for each in model.group_effects
    )
    return replace(model, population_effects=population, group_effects=groups)


def _detach_data(model: Model) -> Model:
    """Return `model` without its table and directory. `replace` would parse the source again."""
    detached = copy(model)
    vars(detached).update(data=None, base_directory=None)
    return detached


def fit_likelihood(model: Model, table: Table, *, reml: bool | None, quadrature_points: int) -> LikelihoodFit:
    """Fit `model` to `table`, and warn of a singular fit or a failure to converge."""
    checked = shorten_factor_labels(check_with_implicit_priors(model.program, table))
    estimate = Estimator(checked, reml=reml, quadrature_points=quadrature_points).fit_model()
    issue_warnings((*checked.warnings, *diagnose_ignored_priors(checked, estimate), *estimate.problems))
    return LikelihoodFit(checked, estimate, _detach_data(model))
