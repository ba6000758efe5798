"""`fit.summary()`: the model, its main estimates and its diagnostics."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from mixlang.common.arrays import Floats
from mixlang.common.messages import format_count
from mixlang.inference.posterior import IMPORTED_SAMPLER, SPLIT_SAMPLER, Posterior, Settings
from mixlang.ir.distributions import iter_argument_exprs
from mixlang.ir.expressions import Ref, find_refs
from mixlang.ir.model import CheckedModel
from mixlang.ir.row_weights import find_imputed_parameters
from mixlang.results.base import TabularResult, make_text_block
from mixlang.results.dependence import find_dependence_parameters
from mixlang.results.diagnostics.convergence import compute_convergence_table
from mixlang.results.diagnostics.report import Diagnostics
from mixlang.results.estimates.effects import evaluate_scalars, get_effects_by_group
from mixlang.results.estimates.functions import find_function_sections
from mixlang.results.estimates.variance_components import VarianceComponents, find_variance_components
from mixlang.results.summary_table import StatisticOptions, summarize_draws
from mixlang.results.variables import (
    ReportedVariable,
    format_element_name,
    get_level_labels,
    get_scalar_names,
)
from mixlang.syntax import ast
from mixlang.syntax.printer import format_statement
from mixlang.tables import DisplayTable

MAX_SUMMARY_VECTOR_LENGTH = 30  # longer vectors appear only in `parameters()`, unless population effects


@dataclass(frozen=True, eq=False, repr=False)
class FitSummary(TabularResult):
    """`groups`, `population`, `family` and `other` are summary tables with R-hat and ESS."""

    heading: Mapping[str, str]
    groups: Mapping[str, pd.DataFrame]
    levels: Mapping[str, int]
    population: pd.DataFrame
    family: pd.DataFrame
    other: pd.DataFrame
    diagnostics: Diagnostics
    correlation: pd.DataFrame = field(default_factory=pd.DataFrame)  # of the residual structures
    functions: Mapping[str, pd.DataFrame] = field(default_factory=dict)  # by the title of their section

    def grids(self) -> list[DisplayTable]:
        """Return the heading, the non-empty tables and the diagnostic status."""
        tables = {
            f"Group effects of {group} ({format_count(self.levels[group], 'level')}):": table
            for group, table in self.groups.items()
        }
        tables["Correlation structures:"] = self.correlation
        tables |= {f"{title}:": table for title, table in self.functions.items()}
        tables["Population effects:"] = self.population
        tables["Family parameters:"] = self.family
        tables["Other parameters and definitions:"] = self.other
        display_tables = [DisplayTable(table, title) for title, table in tables.items() if len(table)]
        return [format_heading(self.heading), *display_tables, *self.diagnostics.build_status_blocks()]


def summarize_fit(
    model: CheckedModel,
    posterior: Posterior,
    variables: Sequence[ReportedVariable],
    diagnostics: Diagnostics,
    options: StatisticOptions,
) -> FitSummary:
    """Return the summary of `variables`, with the statistics that `options` select."""

    def summarize_columns(values: Floats, names: Sequence[str]) -> pd.DataFrame:
        statistics = compute_convergence_table([values], names, posterior.settings.chains).drop(
            columns="MCSE"
        )
        return pd.concat([summarize_draws(values, names, **options), statistics], axis=1)

    def summarize_group(components: VarianceComponents) -> pd.DataFrame:
        names = [
            format_element_name(model, sd) if isinstance(sd, Ref) else "" for sd in components.sds.values()
        ]
        names += [matrix for matrix, _, _ in components.correlations.values()]
        return summarize_columns(components.evaluate_draws(model, draws), components.names).assign(
            Parameter=names
        )

    def summarize_remaining(selected_variables: list[ReportedVariable]) -> pd.DataFrame:
        values = np.hstack(
            [variables[0].values[:, :0], *(variable.values for variable in selected_variables)]
        )
        return summarize_columns(values, get_scalar_names(selected_variables)).drop(
            list(reported_names), errors="ignore"
        )

    draws, components_by_group = posterior.draws, find_variance_components(model)
    effects = [effect.ref for effect in model.population_effects]
    population = summarize_columns(
        evaluate_scalars(effects, model, draws), [effect.label for effect in model.population_effects]
    )
    if any(descriptions := [model.parameters[ref.name].description for ref in effects]):
        population["Level"] = descriptions
    sds = [
        sd
        for components in components_by_group.values()
        for sd in components.sds.values()
        if isinstance(sd, Ref)
    ]
    reported_names = {format_element_name(model, ref) for ref in (*effects, *sds)}
    group_parameters = {effect.parameter for effect in model.group_effects}
    group_parameters |= {
        entry[0] for components in components_by_group.values() for entry in components.correlations.values()
    }
    structure_names = find_dependence_parameters(model)
    group_parameters |= structure_names
    sections = find_function_sections(model)
    group_parameters |= model.basis_coefficients.union(*sections.values())
    group_parameters |= find_imputed_parameters(model)
    remaining_variables = [
        variable
        for variable in variables
        if variable.name not in group_parameters and _is_short(model, variable)
    ]
    family = _find_family_parameters(model)
    return FitSummary(
        _build_heading(model, posterior.settings),
        {group: summarize_group(components) for group, components in components_by_group.items()},
        {
            group: len(get_level_labels(model, members[0].parameter))
            for group, members in get_effects_by_group(model).items()
        },
        population,
        summarize_remaining([variable for variable in remaining_variables if variable.name in family]),
        summarize_remaining([variable for variable in remaining_variables if variable.name not in family]),
        diagnostics,
        correlation=summarize_remaining(
            [variable for variable in variables if variable.name in structure_names]
        ),
        functions={
            title: summarize_remaining([variable for variable in variables if variable.name in names])
            for title, names in sections.items()
        },
    )


def _is_short(model: CheckedModel, variable: ReportedVariable) -> bool:
    if variable.name not in model.parameters:
        return variable.dimension is None
    return len(variable.labels) <= MAX_SUMMARY_VECTOR_LENGTH


def _find_family_parameters(model: CheckedModel) -> set[str]:
    distributions = [likelihood.distribution for likelihood in model.likelihoods]
    argument_names = {
        ref.name for distribution in distributions for ref in find_refs(*iter_argument_exprs(distribution))
    }
    return argument_names.union(filter(None, (node.correlation_name for node in distributions)))


def format_heading(heading: Mapping[str, str]) -> DisplayTable:
    """Return the entries of `heading` as text, aligned at their colons."""
    width = max(map(len, heading))
    lines = [
        f"{'' if line_index else key + ':':>{width + 1}} {line}"
        for key, text in heading.items()
        for line_index, line in enumerate(text.split("\n"))
    ]
    return make_text_block(*lines)


def build_model_heading(model: CheckedModel) -> dict[str, str]:
    """Return the entries of a heading that describe the equations and the rows of `model`."""
    rows = [format_count(len(model.table), "row")]
    if model.rows_filtered:
        rows.append(f"{model.rows_filtered:,} left out by `where`")
    if model.rows_dropped:
        rows.append(f"{model.rows_dropped:,} dropped for missing values")
    for likelihood in model.likelihoods:
        if likelihood.missing and (count := int(model.design.rows.values[likelihood.missing].sum())):
            rows.append(f"{count:,} with {likelihood.name} imputed")
    return {
        "Model": "\n".join(_format_equations(model)),
        "Data": f"{model.table.origin} ({'; '.join(rows)})",
    }


def _build_heading(model: CheckedModel, settings: Settings) -> dict[str, str]:
    sampling = f"{format_count(settings.chains, 'chain')} of {format_count(settings.draws, 'draw')}"
    if settings.prior_only:
        sampling += " from the PRIOR alone, which ignore the outcome"
    elif settings.warmup:
        sampling += f" after {settings.warmup:,} of warm-up"
    if settings.thin > 1:
        sampling += f", thinned by {settings.thin}"
    if settings.sampler not in ("", SPLIT_SAMPLER):
        sampling += f", from {settings.sampler}"
    return build_model_heading(model) | {
        "Draws": sampling if settings.sampler == IMPORTED_SAMPLER else f"{sampling}; seed {settings.seed}",
    }


def _format_equations(model: CheckedModel) -> Iterator[str]:
    """Yield the likelihoods and row-wise definitions of `model`, without the priors."""
    spans = {likelihood.span for likelihood in model.likelihoods if likelihood.span}
    for statement in model.program.statements:
        is_likelihood = isinstance(statement, ast.Tilde) and statement.span in spans
        if is_likelihood or (
            isinstance(statement, ast.Definition) and not isinstance(statement.left, ast.Name)
        ):
            yield format_statement(statement)
