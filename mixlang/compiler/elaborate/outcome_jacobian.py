"""The Jacobian of an outcome that is a monotone function of one column."""

from collections.abc import Sequence

from mixlang.common.errors import MixlangError
from mixlang.functions.registry import FUNCTIONS
from mixlang.ir.data_expressions import ONE, ZERO, DataExpr, make_literal, make_operation, make_product
from mixlang.model_data.evaluator import DataEvaluator

_MAX_NODE_COUNT = 60  # of the outcome's expression; the product rule squares it


def derive_log_jacobian(
    outcome: DataExpr, point_masses: Sequence[DataExpr], evaluator: DataEvaluator
) -> DataExpr | None:
    """Return log |d `outcome` / d column|, or None for the column itself or a non-monotone `outcome`.

    It is 0 in the rows that one of `point_masses` marks: a probability does not change with the scale.
    `evaluator` checks monotonicity on the data.
    """
    if len(outcome.columns) != 1 or _count_expanded_nodes(outcome, _MAX_NODE_COUNT) > _MAX_NODE_COUNT:
        return None
    if (derivative := _differentiate_expr(outcome)) is None or derivative == ONE:
        return None

    def mask_point_masses(value: DataExpr) -> DataExpr:
        return (
            make_operation("ifelse", make_operation("+", *point_masses), ZERO, value)
            if point_masses
            else value
        )

    log_jacobian = mask_point_masses(make_operation("log", make_operation("abs", derivative)))
    try:
        evaluator.evaluate_numeric(log_jacobian)
        derivative_values = evaluator.evaluate_numeric(mask_point_masses(derivative))
    except MixlangError:
        return None
    return log_jacobian if (derivative_values >= 0).all() or (derivative_values <= 0).all() else None


def _count_expanded_nodes(expr: DataExpr, budget: int) -> int:
    size = 1
    for arg in expr.row_args:
        if size <= budget:
            size += _count_expanded_nodes(arg, budget - size)
    return size


def _differentiate_expr(expr: DataExpr) -> DataExpr | None:
    """Return the derivative of `expr` by its one column, or None unless all its functions are invertible."""
    if not expr.is_rowwise:
        return ZERO
    if expr.kind in ("column", "derived"):
        return _differentiate_expr(expr.args[0]) if expr.args else ONE
    if expr.kind != "operation":
        return None
    spec = FUNCTIONS[expr.name]
    inner_derivatives = [derivative for arg in expr.args if (derivative := _differentiate_expr(arg))]
    if spec.derivative is None or not spec.inverses or len(inner_derivatives) < len(expr.args):
        return None
    partials = spec.derivative(_build_call, expr, *expr.args)
    terms = [
        _build_call("*", partial, inner)
        for partial, inner in zip(partials, inner_derivatives, strict=True)
        if inner != ZERO
    ]
    if not terms:
        return None
    return make_operation("+", *terms) if terms[1:] else terms[0]


def _build_call(function: str, *args: DataExpr | float) -> DataExpr:
    operands = [arg if isinstance(arg, DataExpr) else make_literal(arg) for arg in args]
    return make_product(operands) if function == "*" else make_operation(function, *operands)
