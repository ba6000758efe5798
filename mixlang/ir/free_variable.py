"""The free variable of an argument that is a function: the outcome of a density, or a quantile's `p`.

It is the constant NaN, which no model can write, so the expression depends on no outcome column.
"""

from collections.abc import Callable
from math import isnan, nan
from typing import Any

from mixlang.ir.expressions import Apply, Const, Expr, walk_expression

FREE_VARIABLE = Const(nan)


def is_free_variable(expr: Expr) -> bool:
    """Return whether `expr` is the free variable."""
    return isinstance(expr, Const) and isnan(expr.value)


def substitute_variable(
    expr: Expr, value: Any, evaluate: Callable[[Expr], Any], call: Callable[..., Any]
) -> Any:
    """Return `expr` at the free variable's `value`, using `call(name, *args)` and, elsewhere, `evaluate`."""
    if is_free_variable(expr):
        return value
    if isinstance(expr, Apply) and any(map(is_free_variable, walk_expression(expr))):
        return call(expr.function, *(substitute_variable(arg, value, evaluate, call) for arg in expr.args))
    return evaluate(expr)
