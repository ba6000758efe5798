"""The summary of a likelihood fit."""

from collections.abc import Mapping
from dataclasses import dataclass

import pandas as pd

from mixlang.common.errors import Diagnostic
from mixlang.common.messages import format_count
from mixlang.inference.likelihood.estimate import LikelihoodEstimate
from mixlang.inference.likelihood.parameters import get_element
from mixlang.ir.model import CheckedModel
from mixlang.results.base import TabularResult, make_text_block
from mixlang.results.estimates.effects import get_effects_by_group
from mixlang.results.fit_summary import build_model_heading, format_heading
from mixlang.results.likelihood.delta_method import DeltaMethod, find_variance_names
from mixlang.results.likelihood.estimates import build_population_table, build_variance_tables
from mixlang.results.variables import get_level_labels
from mixlang.tables import DisplayTable


@dataclass(frozen=True, eq=False, repr=False)
class LikelihoodDiagnostics(TabularResult):
    """The `problems` of a fit: the checker's warnings, singular terms, and a failure to converge."""

    problems: tuple[Diagnostic, ...]

    @property
    def ok(self) -> bool:
        """Return whether there is no problem."""
        return not self.problems

    def grids(self) -> list[DisplayTable]:
        """Return the problems as text."""
        lines = [f"Warning: {problem}" for problem in self.problems]
        return [make_text_block(*lines or ["The fit converged and is not singular."])]


@dataclass(frozen=True, eq=False, repr=False)
class LikelihoodSummary(TabularResult):
    """`groups` has each grouping factor's sds and correlations, `smooths` their sds, and `family` others."""

    heading: Mapping[str, str]
    groups: Mapping[str, pd.DataFrame]
    levels: Mapping[str, int]
    population: pd.DataFrame
    family: pd.DataFrame
    diagnostics: LikelihoodDiagnostics
    smooths: pd.DataFrame

    def grids(self) -> list[DisplayTable]:
        """Return the heading, the non-empty tables and the diagnostics."""
        tables = {
            f"Group effects of {group} ({format_count(self.levels[group], 'level')}):": table
            for group, table in self.groups.items()
        }
        tables["Smooths:"] = self.smooths
        tables |= {"Population effects:": self.population, "Family parameters:": self.family}
        display_tables = [
            DisplayTable(table, title, decimals=TEST_DECIMALS)
            for title, table in tables.items()
            if len(table)
        ]
        return [format_heading(self.heading), *display_tables, *self.diagnostics.grids()]


TEST_DECIMALS = {"df": 1, "DenDF": 1, "t": 2, "z": 2, "F": 2, "Chisq": 2} | dict.fromkeys(
    ("AIC", "BIC", "logLik", "deviance"), 1
)


def summarize_likelihood_fit(
    delta: DeltaMethod, diagnostics: LikelihoodDiagnostics, level: float
) -> LikelihoodSummary:
    """Return the summary of the fit in `delta`, with `diagnostics` and intervals of coverage `level`."""
    model, estimate, variances = delta.model, delta.estimate, build_variance_tables(delta)
    effects_by_group = get_effects_by_group(model)
    heading = build_model_heading(model) | {
        "Method": describe_method(model, estimate),
        "Priors": "those of population parameters were ignored",
        "Fit": f"{'restricted ' * estimate.reml}log-likelihood {estimate.log_likelihood:.2f}, "
        f"AIC {estimate.aic:.1f}, BIC {estimate.compute_bic(len(model.table)):.1f}",
    }
    population, variance_names = (
        {get_element(e.ref) for e in model.population_effects},
        find_variance_names(model),
    )
    is_family = [
        (key.name, key.index) not in population and key.name not in variance_names for key in estimate.keys
    ]
    columns = {"Estimate": estimate.estimates, "Est.Error": estimate.covariance.diagonal() ** 0.5}
    table = pd.DataFrame(columns, pd.Index([key.label for key in estimate.keys]))
    smooth_names = {name for function in model.functions for name in function.hyperparameters}
    return LikelihoodSummary(
        heading,
        {group: variances[group].to_frame() for group in effects_by_group},
        {group: len(get_level_labels(model, each[0].parameter)) for group, each in effects_by_group.items()},
        build_population_table(delta, level),
        table.loc[is_family],
        diagnostics,
        table.loc[[key.name in smooth_names for key in estimate.keys]],
    )


def describe_method(model: CheckedModel, estimate: LikelihoodEstimate) -> str:
    """Return the criterion that `estimate` maximises, with its approximation of the integral in `model`."""
    method = "REML" if estimate.reml else "maximum likelihood"
    if estimate.quadrature_points > 1:
        return f"{method}, with adaptive quadrature on {estimate.quadrature_points} points"
    is_approximate = (model.group_effects or model.functions) and not estimate.satterthwaite
    return f"{method}, with the Laplace approximation" if is_approximate else method
