"""Data drawn from a model, on a design that the user gives."""

from collections.abc import Mapping
from copy import deepcopy
from dataclasses import replace
from graphlib import TopologicalSorter

import numpy as np
import pandas as pd

from mixlang.backends.dependence.series import ResidualModel
from mixlang.backends.numpy import build_numpy_distribution
from mixlang.common.arrays import Floats
from mixlang.common.diagnostic_collector import DiagnosticCollector
from mixlang.common.errors import MixlangError
from mixlang.common.rng import derive_rng
from mixlang.common.validation import resolve_seed
from mixlang.compiler.elaborate.row_selection import select_columns
from mixlang.compiler.pipeline import check_model, recheck_model
from mixlang.compiler.resolve.program import find_used_columns, resolve_program
from mixlang.data.pandas_export import to_dataframe
from mixlang.data.table import Column, NumericColumn, Table
from mixlang.inference.posterior import Settings
from mixlang.inference.prior_sampling import sample_prior
from mixlang.ir.data_expressions import DataExpr, walk_data_exprs
from mixlang.ir.distributions import (
    DistributionNode,
    iter_argument_exprs,
)
from mixlang.ir.evaluate import Draws
from mixlang.ir.expressions import Data, Expr, find_refs, walk_expression
from mixlang.ir.model import CheckedModel, Likelihood
from mixlang.model_data.evaluator import DataEvaluator
from mixlang.notation.desugar import desugar_program
from mixlang.results.fingerprints import hash_axis_data, hash_table
from mixlang.results.simulation.conditional_parameters import find_conditional_parameters
from mixlang.results.simulation.outcome_inverse import solve_for_column
from mixlang.results.simulation.parameter_values import parse_parameter_values, validate_parameter_values
from mixlang.results.variables import collect_variables
from mixlang.syntax.ast import Program


def simulate_data(
    program: Program, table: Table, params: object = None, seed: int | None = None
) -> pd.DataFrame:
    """Return `table` with each outcome of `program` drawn on its column's scale, except in excluded rows.

    `params` gives values by the names that `parameters()` reports (`A1`, `S[17]`, `R[Intercept,A1]`), or for
    a whole vector or matrix. The rest come from their priors. `attrs["params"]` of the result holds every
    true value, and `attrs["seed"]` the seed.

    A row that the design marks as censored is censored again if its new value passes the recorded one. A
    flag such as `left=y[i] <= 0` censors every row at its limit.
    """
    program = desugar_program(program, table.columns)
    table = _add_measured_columns(program, table)
    seed, model = resolve_seed(seed), check_model(program, table, has_outcomes=False)
    for likelihood in model.likelihoods:
        if likelihood.weight:
            message = (
                f"`{likelihood.name}` cannot be simulated: a weight does not say how rows are generated."
            )
            raise MixlangError(message, likelihood.span, "simulate from the model without that clause")
    fixed_values = parse_parameter_values(model, {} if params is None else params)
    validate_parameter_values(model, {name: value[None] for name, value in fixed_values.items()})
    truth = sample_prior(model, Settings(chains=1, draws=1, seed=seed), fixed_values).draws
    validate_parameter_values(model, truth)
    selected_rows = np.flatnonzero(np.isin(table.row_numbers, model.table.row_numbers))
    design = simulated = table.take(selected_rows)
    rows_key = _hash_design(model, design)
    conditional_columns = find_conditional_parameters(model, fixed_values)
    for likelihood_index, has_dependencies in _sort_likelihoods(model, conditional_columns):
        current_model = _recheck_with_outcomes(model, simulated) if has_dependencies else model
        if conditional_columns and has_dependencies:
            retained = {name: values[0] for name, values in truth.items() if name not in conditional_columns}
            truth = sample_prior(current_model, Settings(chains=1, draws=1, seed=seed), retained).draws
        rng = derive_rng(seed, "simulate", rows_key, str(likelihood_index))
        with np.errstate(all="ignore"):
            simulated = _simulate_outcome(
                current_model, current_model.likelihoods[likelihood_index], simulated, truth, rng
            )
    simulated_columns = {
        name: column for name, column in simulated.columns.items() if column is not design.columns.get(name)
    }
    result = _merge_simulated_columns(
        program, table, to_dataframe(replace(simulated, columns=simulated_columns)).set_axis(selected_rows)
    )
    if (index := table.source_index) is not None:
        # Assigning the result to the design aligns by label. A named index is among the columns already.
        result.index = index.set_names([None] * index.nlevels)
    result.attrs["params"] = {
        name: value
        for variable in collect_variables(model, truth)
        for name, value in zip(variable.names, variable.values[0].tolist(), strict=True)
    }
    result.attrs["seed"] = seed
    return result


def _add_measured_columns(program: Program, table: Table) -> Table:
    """Return `table` with a placeholder for each absent auxiliary outcome of `program`."""
    resolved = resolve_program(program, table.columns, DiagnosticCollector(), has_outcomes=False)
    measurements = (each for each in resolved.likelihoods if each.clauses.is_auxiliary)
    names = find_used_columns(*(outcome for each in measurements for outcome in each.outcomes))
    placeholder = NumericColumn(np.arange(1.0, len(table) + 1))
    return _replace_columns(table, {name: placeholder for name in names if name not in table.columns})


def _hash_design(model: CheckedModel, design: Table) -> str:
    """Return a digest of `design` without its outcomes and censoring flags, which the simulation replaces."""
    replaced_columns = find_used_columns(
        *(
            model.design_spec.data_exprs[key]
            for key in model.design_spec.outcome_keys | model.design_spec.censoring_keys
        )
    )
    return hash_table(
        select_columns(design, design.columns.keys() - replaced_columns.keys())
    ) + hash_axis_data(model.design.rows)


def _merge_simulated_columns(program: Program, table: Table, simulated_columns: pd.DataFrame) -> pd.DataFrame:
    """Return `table` with `simulated_columns`. Excluded rows stay, as `where` needs their labels."""
    result = to_dataframe(table)
    filter_columns = find_used_columns(
        *resolve_program(program, table.columns, DiagnosticCollector(), has_outcomes=False).filters
    )
    for name in simulated_columns:
        if name in filter_columns and len(simulated_columns) < len(
            result
        ):  # the filter must exclude them again
            result[name] = pd.concat([simulated_columns[name], result[name].drop(simulated_columns.index)])
        else:
            result[name] = simulated_columns[name]
    return result


def _find_data_exprs(model: CheckedModel, *exprs: Expr) -> list[DataExpr]:
    parts = [part for expr in exprs for part in walk_expression(expr)]
    values = [model.design_spec.data_exprs[part.key] for part in parts if isinstance(part, Data)]
    codes = [ref.index for ref in find_refs(*exprs) if isinstance(ref.index, str)]
    return values + [index for code in codes for index in model.design_spec.index_specs[code].key]


def _sort_likelihoods(
    model: CheckedModel, conditional_columns: Mapping[str, frozenset[str]]
) -> list[tuple[int, bool]]:
    """Return the likelihood indices in dependency order, each with whether it reads another outcome.

    `conditional_columns` has the outcome columns that each parameter's prior reads.
    """
    graph = {}
    for likelihood_index, likelihood in enumerate(model.likelihoods):
        exprs = list(iter_argument_exprs(likelihood.distribution))
        used_columns = set(find_used_columns(*_find_data_exprs(model, *exprs))).union(
            *(conditional_columns.get(ref.name, ()) for ref in find_refs(*exprs))
        )
        others = enumerate(model.likelihoods)
        graph[likelihood_index] = [
            other_index
            for other_index, other in others
            if other_index != likelihood_index and used_columns >= set(other.columns)
        ]
    return [
        (likelihood_index, bool(graph[likelihood_index]))
        for likelihood_index in TopologicalSorter(graph).static_order()
    ]


def _recheck_with_outcomes(model: CheckedModel, table: Table) -> CheckedModel:
    """Recheck `model` on `table`, so that centring and scaling use the simulated values, as a fit will."""
    transform_state = deepcopy(model.transform_state)
    transform_state["statistics"], transform_state["by_group"] = {}, {}
    rechecked_model = recheck_model(model.program, table, transform_state, has_outcomes=False)
    for name, dimension in model.design.dimensions.items():
        if rechecked_model.design.dimensions[name].labels != dimension.labels:
            message = f"The simulated outcomes give `{name}` other levels than the design has."
            raise MixlangError(
                message, fix=f"use more rows, or make `{name}` a coded factor instead of an index"
            )
    return rechecked_model


def _create_evaluator(model: CheckedModel, table: Table) -> DataEvaluator:
    return DataEvaluator(
        table, model.design_spec.factors, deepcopy(model.transform_state), validate_labels=False
    )


def _replace_columns(table: Table, columns: Mapping[str, Column]) -> Table:
    return replace(table, columns={**table.columns, **columns})


def _simulate_outcome(
    model: CheckedModel, likelihood: Likelihood, table: Table, truth: Draws, rng: np.random.Generator
) -> Table:
    distribution, original_evaluator = likelihood.distribution, _create_evaluator(model, table)
    if likelihood.dependence:
        series = ResidualModel.from_likelihood(likelihood).sort_rows(model.design.rows)
        outcome_draws = series.draw_outcomes(truth, rng, 1)
    else:
        outcome_draws = build_numpy_distribution(
            distribution, model.design.rows, truth, likelihood.span
        ).draw(rng, (1, len(table)))
    predictor_exprs = _find_data_exprs(model, *iter_argument_exprs(distribution))
    for key, values in zip(likelihood.outcomes, np.atleast_3d(outcome_draws)[0].T, strict=True):
        outcome = model.design_spec.data_exprs[key]
        if distribution.is_censored:
            values, table = _apply_censoring(model, distribution, outcome, values, table)
        column = _select_output_column(outcome, table, predictor_exprs)
        _reject_derived_variance(model, distribution, outcome, column)
        table = _replace_columns(
            table, {column: solve_for_column(outcome, values, column, original_evaluator)}
        )
        _reject_unreachable_values(
            outcome,
            values,
            DataEvaluator(
                table, original_evaluator.factors, original_evaluator.transform_state, validate_labels=False
            ),
        )
    # In Binomial(hits[i] + misses[i], p) the trials stay as they were, so the misses are recomputed.
    for trials in _find_data_exprs(model, *filter(None, [distribution.trials])):
        if trials.columns & {*likelihood.columns} and (
            other_columns := sorted(trials.columns - {*likelihood.columns})
        ):
            table = _replace_columns(
                table,
                {
                    other_columns[0]: solve_for_column(
                        trials,
                        original_evaluator.evaluate_numeric(trials),
                        other_columns[0],
                        _create_evaluator(model, table),
                    )
                },
            )
    return table


def _reject_derived_variance(
    model: CheckedModel, distribution: DistributionNode, outcome: DataExpr, column: str
) -> None:
    """Raise if writing `column` would change the sampling variance that `outcome` was drawn with."""
    exprs = [expr for expr in iter_argument_exprs(distribution.uncensored) if expr != distribution.trials]
    for data_expr in _find_data_exprs(model, *exprs):
        if column in data_expr.columns:
            raise MixlangError(
                f"`{outcome.display_name}` cannot be simulated: `{data_expr.display_name}` is computed "
                f"from `{column}` too.",
                data_expr.span,
                "give the effect size and its variance as two columns of the design",
            )


def _select_output_column(outcome: DataExpr, table: Table, predictor_exprs: list[DataExpr]) -> str:
    """Return the column to write for an `outcome` such as `post - pre`: absent, or else not a predictor."""
    names = [part.name for part in walk_data_exprs(outcome) if part.kind == "column"]
    names.sort(
        key=lambda name: (
            name in table.columns,
            any(name in data_expr.columns for data_expr in predictor_exprs),
        )
    )
    if names[1:] and names[1] not in table.columns:
        message = f"`{outcome.display_name}` needs `{names[0]}` or `{names[1]}` in the design."
        raise MixlangError(message, outcome.span, "add one of them; the other is then simulated")
    return names[0]


def _reject_unreachable_values(outcome: DataExpr, values: Floats, evaluator: DataEvaluator) -> None:
    recomputed = evaluator.evaluate_column(outcome)
    if isinstance(recomputed, NumericColumn):
        is_unreachable = ~(
            np.isclose(recomputed.values, values, 1e-6, 1e-6 * np.abs(values).max()) & np.isfinite(values)
        )
        if is_unreachable.any():
            raise MixlangError(
                f"The model drew {values[is_unreachable.argmax()]:.4g} for `{outcome.display_name}` in "
                f"{evaluator.format_row_location(is_unreachable)}, which no data can give.",
                outcome.span,
                "choose values in `params`, narrow the priors, or truncate the distribution",
            )


def _apply_censoring(
    model: CheckedModel, distribution: DistributionNode, outcome: DataExpr, values: Floats, table: Table
) -> tuple[Floats, Table]:
    if distribution.censoring_interval is not None:
        message = (
            f"`{outcome.display_name}` cannot be simulated: the model does not say how its intervals arise."
        )
        raise MixlangError(
            message, outcome.span, "simulate without `Censored`, and group the values yourself"
        )
    evaluator, flags = _create_evaluator(model, table), {}
    for is_right, expr in enumerate(distribution.censoring_flags):
        for flag in _find_data_exprs(model, expr) if expr else ():
            while flag.kind == "derived":
                flag = flag.args[0]
            if flag.name in ("<=", ">=", "==") and len(flag.args) == 2 and outcome in flag.args:
                limit = evaluator.evaluate_numeric(flag.args[flag.args[0] == outcome])
                values = np.minimum(values, limit) if is_right else np.maximum(values, limit)
            elif flag.columns & outcome.columns:
                fix = (
                    f"write it as {outcome.display_name} {'>=' if is_right else '<='} limit, or use a column"
                )
                raise MixlangError(
                    f"`{flag.key}` does not say where to censor a simulated value.", flag.span, fix
                )
            else:
                flags[bool(is_right)] = flag
    if not flags:
        return values, table
    required_columns = outcome.columns.union(*(flag.columns for flag in flags.values()))
    if all(name in table.columns and not table.columns[name].missing.any() for name in required_columns):
        masks = {is_right: evaluator.evaluate_numeric(flag) != 0 for is_right, flag in flags.items()}
        if not (is_flagged := np.any(list(masks.values()), axis=0)).all():
            limits = evaluator.evaluate_numeric(outcome)
            remains_censored = np.any(
                [mask & ((values > limits) == side) for side, mask in masks.items()], axis=0
            )
            # A row that is no longer censored takes its flags from one that never was.
            source_rows = np.where(is_flagged & ~remains_censored, is_flagged.argmin(), np.arange(len(table)))
            names = sorted(required_columns - outcome.columns)
            return np.where(remains_censored, limits, values), _replace_columns(
                table, {n: table.columns[n].take(source_rows) for n in names}
            )
    for flag in flags.values():
        name = _select_output_column(flag, table, [])
        table = _replace_columns(table, {name: solve_for_column(flag, np.zeros(len(table)), name, evaluator)})
    return values, table
