"""Rejects an outcome that predicts itself: directly, through a summary, or through another outcome."""

from collections.abc import Collection, Iterator, Sequence
from graphlib import CycleError, TopologicalSorter

from mixlang.common.diagnostic_collector import DiagnosticCollector
from mixlang.common.messages import format_list
from mixlang.compiler.resolve.distributions import ResolvedDistribution
from mixlang.compiler.resolve.expressions import ResolvedCall, ResolvedExpr, unwrap_definitions
from mixlang.compiler.resolve.program import (
    ResolvedLikelihood,
    ResolvedProgram,
    find_used_columns,
    iter_data_exprs,
    iter_parameter_references,
)
from mixlang.ir.data_expressions import DataExpr, walk_data_exprs

_JOINT_OUTCOME_FIX = "if it predicts another outcome, use separate likelihoods, as with `set_rescor(FALSE)`"
_BOUND_ARGUMENTS = ("lower", "upper", "shift")
_SAMPLING_SDS = {"Normal": "sd", "StudentT": "scale", "MVNormal": "sds"}


def validate_outcome_dependencies(resolved: ResolvedProgram, collector: DiagnosticCollector) -> None:
    """Add to `collector` each outcome of `resolved` that its own distribution depends on."""
    likelihoods = resolved.likelihoods
    graph: dict[int, set[int]] = {}
    for index, likelihood in enumerate(likelihoods):
        inputs = _find_row_inputs(likelihood)
        columns = frozenset[str]().union(*inputs.values())
        for outcome in likelihood.outcomes:
            if outcome.columns and outcome.columns <= columns:
                span = next(
                    data_expr.span
                    for data_expr, input_columns in inputs.items()
                    if input_columns & outcome.columns
                )
                collector.add(
                    f"The outcome `{outcome.display_name}` is among its own predictors.",
                    span,
                    _JOINT_OUTCOME_FIX if likelihood.outcomes[1:] else "remove it here",
                )
        indirect_inputs = _find_indirect_inputs(resolved, likelihood)
        _validate_summaries(likelihood, indirect_inputs, columns, collector)
        columns = columns.union(find_used_columns(*indirect_inputs))
        graph[index] = {
            other_index
            for other_index, other in enumerate(likelihoods)
            if other is not likelihood and any(outcome.columns <= columns for outcome in other.outcomes)
        }
    try:
        TopologicalSorter(graph).prepare()
    except CycleError as error:
        names = [likelihoods[index].outcomes[0].display_name for index in error.args[1][1:]]
        fix = "let the dependence run one way, or model them jointly with MVNormal"
        collector.add(
            f"The outcomes {format_list(names)} predict each other.", likelihoods[error.args[1][0]].span, fix
        )


def _validate_summaries(
    likelihood: ResolvedLikelihood,
    indirect_inputs: Sequence[DataExpr],
    row_columns: frozenset[str],
    collector: DiagnosticCollector,
) -> None:
    for outcome in likelihood.outcomes:
        if outcome.columns <= row_columns or not outcome.columns <= row_columns.union(
            find_used_columns(*indirect_inputs)
        ):
            continue
        for data_expr in indirect_inputs:
            if (outcome.columns - row_columns).intersection(find_used_columns(data_expr)):
                collector.add(
                    f"`{data_expr.display_name}` is computed from the outcome "
                    f"`{outcome.display_name}`, and is among its "
                    "predictors.",
                    data_expr.span,
                    "remove it, and estimate that quantity with an intercept, a group effect or an sd",
                )
                break


def _walk_arguments(
    distribution: ResolvedDistribution,
) -> Iterator[tuple[ResolvedDistribution, str, ResolvedExpr]]:
    """Yield the arguments of `distribution` except flags and trials, which may contain the outcome."""
    if not distribution.is_censored:
        yield from ((distribution, name, expr) for name, expr in distribution.args.items() if name != "n")
    for child in distribution.children:
        yield from _walk_arguments(child)


def _find_row_inputs(likelihood: ResolvedLikelihood) -> dict[DataExpr, frozenset[str]]:
    """Map the data that `likelihood` uses to the columns that it reads outside a sampling variance."""
    arguments = list(_walk_arguments(likelihood.distribution))
    variances = {
        data_expr
        for distribution, name, expr in arguments
        if _SAMPLING_SDS.get(distribution.name) == name
        for data_expr in _find_sampling_variances(expr, likelihood.outcomes)
    }
    return {
        data_expr: _collect_columns(data_expr, variances)
        for data_expr in iter_data_exprs(*(expr for _, _, expr in arguments))
    }


def _find_sampling_variances(
    expr: ResolvedExpr, outcomes: Sequence[DataExpr], *, scaled: bool = False
) -> Iterator[DataExpr]:
    """Yield the data in the sd `expr` that is a known sampling variance of an effect size, or its root.

    It may be computed from the outcome's columns, as `1 / a + 1 / b` is for `log(a / b)`. If it reads the
    outcome itself, as that of Cohen's d does, it must read other data too and have no coefficient.
    """
    match unwrap_definitions(expr):
        case ResolvedCall("vector" | "sqrt" | "^" | "+" | "*" | "/" as function, args):
            for arg in args:
                yield from _find_sampling_variances(arg, outcomes, scaled=scaled or function in ("*", "/"))
        case DataExpr() as data_expr if data_expr.kind != "column" and _collect_columns(data_expr, outcomes):
            if not (scaled and set(outcomes).intersection(walk_data_exprs(data_expr))):
                yield data_expr
                if data_expr.kind == "derived" or data_expr.name in ("sqrt", "^"):
                    yield from _find_sampling_variances(data_expr.args[0], outcomes, scaled=scaled)


def _collect_columns(data_expr: DataExpr, excluded: Collection[DataExpr]) -> frozenset[str]:
    """Return the columns that `data_expr` reads row by row, outside the subexpressions in `excluded`."""
    if not excluded:
        return data_expr.columns
    visited, pending = set[DataExpr](), [data_expr]
    while pending:
        if (part := pending.pop()) not in visited and part not in excluded:
            visited.add(part)
            pending += part.row_args
    return frozenset(part.name for part in visited if part.kind == "column")


def _get_predictors(distribution: ResolvedDistribution) -> list[ResolvedExpr]:
    """Return the arguments of `distribution` except support bounds, such as a shift of `p * min(rt)`."""
    return [expr for _, name, expr in _walk_arguments(distribution) if name not in _BOUND_ARGUMENTS]


def _find_indirect_inputs(resolved: ResolvedProgram, likelihood: ResolvedLikelihood) -> list[DataExpr]:
    """Return the statistics among the predictors of `likelihood`, and the predictors of its group effects.

    A prior without parameters, such as `N(mean(y), 10 * sd(y))`, is scaled to the data and predicts nothing.
    """
    exprs = _get_predictors(likelihood.distribution)
    inputs = [part for part in walk_data_exprs(*iter_data_exprs(*exprs)) if part.kind == "statistic"]
    priors = {
        target.canonical_name: prior for prior in resolved.priors for target in prior.declaration.targets
    }
    pending = list(iter_parameter_references(*exprs))
    while pending:
        if prior := priors.pop(pending.pop().canonical_name, None):
            exprs = _get_predictors(prior.distribution)
            if parents := list(iter_parameter_references(*exprs)):
                inputs += [data_expr for data_expr in iter_data_exprs(*exprs) if data_expr.is_rowwise]
                pending += parents
    return inputs
