"""The compiler's driver: the order of the passes from an AST and a table to a `CheckedModel`."""

from collections.abc import Collection, Sequence
from copy import deepcopy
from dataclasses import replace

from mixlang.common.diagnostic_collector import DiagnosticCollector, sort_diagnostics
from mixlang.common.errors import MixlangError
from mixlang.compiler.analyze.centering import apply_centering_shifts
from mixlang.compiler.analyze.data_assertions import validate_data_assertions
from mixlang.compiler.analyze.design_checks import DesignChecker
from mixlang.compiler.analyze.effect_roles import assign_effect_roles
from mixlang.compiler.analyze.interval_analysis import (
    validate_argument_intervals,
    validate_sign_identifiability,
)
from mixlang.compiler.elaborate.column_usage import find_named_columns, find_required_columns
from mixlang.compiler.elaborate.imputation import apply_imputation_prior, substitute_imputed_vectors
from mixlang.compiler.elaborate.likelihoods import reject_duplicate_outcomes
from mixlang.compiler.elaborate.model_builder import ModelBuilder
from mixlang.compiler.elaborate.multivariate_order import validate_multivariate_order
from mixlang.compiler.elaborate.outcome_leakage import validate_outcome_dependencies
from mixlang.compiler.elaborate.row_selection import select_rows
from mixlang.compiler.resolve.incomplete_program import report_missing_priors
from mixlang.compiler.resolve.program import ResolvedProgram, resolve_program
from mixlang.compiler.resolve.scale_arguments import validate_scale_arguments
from mixlang.data.table import Table
from mixlang.ir.design_spec import TransformState, create_empty_state
from mixlang.ir.model import CheckedModel
from mixlang.model_data.evaluator import DataEvaluator
from mixlang.model_data.incomplete_data import IncompleteDataEvaluator
from mixlang.notation.desugar import desugar_program, find_index_columns, suggest_subscripts
from mixlang.syntax.ast import Program, Statement


def check_model(
    program: Program, table: Table, *, has_outcomes: bool = True, extra_priors: Sequence[Statement] = ()
) -> CheckedModel:
    """Compile `program` on `table`, or raise a `MixlangError` with all errors of the first failing stage.

    If `has_outcomes` is false, `table` is a design to simulate on: its outcome columns may be absent or
    hold anything, and the model's design has zeros for them. `extra_priors` are in the core notation.
    """
    written_statements = program.statements
    program = append_statements(desugar_program(program, table.columns), extra_priors)
    resolved = resolve_names(program, table.columns, has_outcomes=has_outcomes)
    _reject_probable_mistakes(resolved)
    program = replace(program, matrices=dict(program.matrices))  # reads each file once
    index_columns = find_index_columns(written_statements, table.columns)
    evaluator = _bind_table(program, resolved, table, has_outcomes, index_columns)
    if program.is_desugared:  # loading desugars the text again, against these columns
        statements = (*written_statements, *program.statements)
        evaluator.transform_state["columns"] = find_named_columns(
            replace(program, statements=statements), table
        )
    model = _elaborate_and_analyze(program, resolved, evaluator, has_outcomes)
    validate_data_assertions(model, table, has_outcomes=has_outcomes)
    return model


def append_statements(program: Program, statements: Sequence[Statement]) -> Program:
    """Return `program` followed by `statements`."""
    return replace(program, statements=(*program.statements, *statements)) if statements else program


def recheck_model(
    program: Program, table: Table, frozen: TransformState, *, has_outcomes: bool = True
) -> CheckedModel:
    """Rebuild a checked model from a saved fit's desugared `program`, `table` and transform state `frozen`.

    No row is filtered or dropped. Statistics, coded levels, outcome categories and the means behind
    `centered` come from `frozen`. The original table (with its level order, number spellings and row
    numbers) gives the same model. A subset of its rows gives the same model with only their levels.
    """
    columns = [*table.columns, *frozen.get("columns", ())]
    resolved = resolve_names(program, columns, has_outcomes=has_outcomes)
    required_columns = find_required_columns(resolved, has_outcomes=has_outcomes)
    if missing := sorted(required_columns.keys() - table.columns.keys()):
        raise MixlangError(f"The fitted rows lack the column `{missing[0]}`.", fix="fit the model again")
    evaluator = _select_evaluator_class(resolved)(
        table, resolved.declarations.factors, deepcopy(frozen), validate_labels=False
    )
    return _elaborate_and_analyze(program, resolved, evaluator, has_outcomes)


def resolve_names(
    program: Program, columns: Collection[str], *, has_outcomes: bool = True
) -> ResolvedProgram:
    """Resolve `program` against the names in `columns`, and raise if that finds an error."""
    collector = DiagnosticCollector()
    resolved = resolve_program(program, columns, collector, has_outcomes=has_outcomes)
    if collector:
        report_missing_priors(resolved, collector)
        collector.raise_if_errors()
    if not resolved.likelihoods:
        fix = "add a line such as y[i] ~ N(mu[i], sigma)"
        raise MixlangError("The model has no likelihood.", fix=suggest_subscripts(program, columns) or fix)
    return resolved


def _reject_probable_mistakes(resolved: ResolvedProgram) -> None:
    """Raise if `resolved` is computable but probably not the intended model.

    `recheck_model` skips this, so that a fit loads even if it was saved before one of these rules existed.
    """
    collector = DiagnosticCollector()
    reject_duplicate_outcomes(resolved.likelihoods, collector)
    validate_outcome_dependencies(resolved, collector)
    validate_scale_arguments(resolved, collector)
    validate_multivariate_order(resolved, collector)
    collector.raise_if_errors()


def _bind_table(
    program: Program,
    resolved: ResolvedProgram,
    table: Table,
    has_outcomes: bool,
    index_columns: Collection[str],
) -> DataEvaluator:
    """Select the rows of `table` to fit, and return an evaluator over them with a new transform state.

    The `index_columns` are retained even if no equation reads them, since a refit checks their names.
    """
    collector = DiagnosticCollector()
    required_columns = find_required_columns(resolved, has_outcomes=has_outcomes)
    extra_columns = [*find_required_columns(resolved, has_outcomes=True), *index_columns]
    selection = select_rows(resolved, table, required_columns, collector, extra_columns)
    collector.raise_if_errors()
    state = create_empty_state()
    if program.matrices:
        state["matrices"] = list(program.matrices)
    state["columns"] = find_named_columns(program, table)
    state["rows_filtered"], state["rows_dropped"] = selection.filtered_count, selection.dropped_count
    return _select_evaluator_class(resolved)(
        selection.table, resolved.declarations.factors, state, validate_labels=True
    )


def _select_evaluator_class(resolved: ResolvedProgram) -> type[DataEvaluator]:
    is_incomplete = any(each.clauses.condition or each.clauses.missing for each in resolved.likelihoods)
    return IncompleteDataEvaluator if is_incomplete else DataEvaluator


def _elaborate_and_analyze(
    program: Program, resolved: ResolvedProgram, evaluator: DataEvaluator, has_outcomes: bool
) -> CheckedModel:
    """Build the IR of `resolved` from the values in `evaluator`, then run the passes that read the IR."""
    collector = DiagnosticCollector()
    resolved, imputed = (
        substitute_imputed_vectors(resolved, evaluator.table) if has_outcomes else (resolved, [])
    )
    elaboration = ModelBuilder(
        program, resolved, evaluator, collector, has_outcomes=has_outcomes
    ).build_model()
    model = assign_effect_roles(elaboration.model)

    design_checker = DesignChecker(model, resolved, evaluator, collector)
    design_checker.report_errors(elaboration.predictors)
    collector.raise_if_errors()

    validate_argument_intervals(model, elaboration.deferred_constraints, collector)
    validate_sign_identifiability(model, collector)
    collector.raise_if_errors()

    warnings = (
        *resolved.warnings,
        *evaluator.warnings,
        *design_checker.find_warnings(elaboration.predictors),
    )
    distinct_warnings = {warning.message: warning for warning in warnings}
    for vector in imputed:
        model = apply_imputation_prior(model, vector)
    model = apply_centering_shifts(model, elaboration.centered_names)
    return replace(model, warnings=sort_diagnostics(distinct_warnings.values()))
