"""Validates the values of a stack of outcomes: shares sum to 1, and a decision is 0 or 1."""

from collections.abc import Sequence

import numpy as np

from mixlang.common.errors import MixlangError
from mixlang.ir.data_expressions import DataExpr, make_operation
from mixlang.model_data.evaluator import DataEvaluator


def validate_stack_values(kind: str, outcomes: Sequence[DataExpr], evaluator: DataEvaluator) -> None:
    """Raise if a row of `outcomes` is outside a joint support of `kind`."""
    if kind == "simplex":
        values = evaluator.evaluate_numeric(make_operation("+", *outcomes))
        is_invalid, subject, expected = np.abs(values - 1) >= 1e-6, "The sum of the shares", "1"
        fix = "divide each share by the sum of the row"
    elif kind == "decision":
        subject, expected = f"The decision `{outcomes[1].display_name}`", "0 or 1"
        fix = 'write a comparison, such as choice[i] == "upper"'
        values = evaluator.evaluate_numeric(outcomes[1])
        is_invalid = ~np.isin(values, (0, 1))
    else:
        return
    if is_invalid.any():
        actual = f"{values[is_invalid.argmax()]:.8g} in {evaluator.format_row_location(is_invalid)}"
        raise MixlangError(f"{subject} must be {expected}, but is {actual}.", outcomes[-1].span, fix)
