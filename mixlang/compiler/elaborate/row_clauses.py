"""Validates the weight, the condition and the missing rows of a likelihood, and adds them to its IR."""

from dataclasses import replace

import numpy as np

from mixlang.common.arrays import Bools
from mixlang.common.errors import MixlangError
from mixlang.common.messages import format_float, format_source_span
from mixlang.compiler.elaborate.dimensions import DimensionResolver
from mixlang.compiler.resolve.program import ResolvedLikelihood
from mixlang.ir.data_expressions import DataExpr, make_derived_column
from mixlang.ir.model import Likelihood
from mixlang.model_data.evaluator import DataEvaluator
from mixlang.model_data.incomplete_data import select_evaluator_rows


def select_observed_rows(likelihood: ResolvedLikelihood, evaluator: DataEvaluator) -> DataEvaluator:
    """Validate the clauses of `likelihood`, and return `evaluator` on the rows where it has an outcome."""
    clauses, rows = likelihood.clauses, np.ones(len(evaluator.table), bool)
    if clauses.condition:
        rows &= _evaluate_condition(clauses.condition, evaluator)
    if clauses.missing:
        rows &= evaluator.evaluate_numeric(clauses.missing) == 0
    # `substitute_imputed_vectors` has checked that an outcome without any value is a latent predictor.
    if not rows.any() and (clauses.condition or not clauses.missing):
        message = f"No row is left for the likelihood of `{likelihood.outcomes[0].display_name}`."
        raise MixlangError(message, likelihood.span, "check its condition and missing values")
    selected = evaluator if rows.all() else select_evaluator_rows(evaluator, rows)
    if clauses.weight:
        _validate_weights(clauses.weight, selected)
    return selected


def _evaluate_condition(condition: DataExpr, evaluator: DataEvaluator) -> Bools:
    if evaluator.is_factor(condition) or not np.isin(evaluator.evaluate_numeric(condition), (0, 1)).all():
        message = f"`{format_source_span(condition.span)}` is not true or false."
        raise MixlangError(message, condition.span, "compare it with something, as in where age[i] >= 18")
    return np.asarray(evaluator.evaluate_numeric(condition) == 1)


def _validate_weights(weight: DataExpr, evaluator: DataEvaluator) -> None:
    values = np.broadcast_to(evaluator.evaluate_numeric(weight), len(evaluator.table))
    if (is_invalid := (values < 0) | np.isinf(values)).any():
        raise MixlangError(
            f"The weight `{weight.display_name}` is {format_float(values[is_invalid.argmax()])} in "
            f"{evaluator.format_row_location(is_invalid)}, but must be finite and not negative.",
            weight.span,
            "correct the data; a weight of 0 leaves a row out",
        )
    if not values.any():
        message = f"The weight `{weight.display_name}` is 0 in every row."
        raise MixlangError(message, weight.span, "give at least one row a positive weight")


def attach_clauses(
    built: Likelihood, resolved: ResolvedLikelihood, dimensions: DimensionResolver
) -> Likelihood:
    """Return `built` with the clauses of `resolved`, which are registered in `dimensions`."""

    def register_column(expr: DataExpr | None) -> str | None:
        if expr is None:
            return None
        return dimensions.register_data(expr if expr.is_rowwise else make_derived_column(expr.key, expr)).key

    clauses = resolved.clauses
    if resolved.dependence and clauses.data_exprs:
        message = "A likelihood with dependent rows takes no `weight`, `where` or imputation."
        raise MixlangError(message, resolved.span, "remove one of the two")
    return replace(
        built,
        weight=register_column(clauses.weight),
        condition=register_column(clauses.condition),
        missing=register_column(clauses.missing),
        is_auxiliary=clauses.is_auxiliary,
    )
