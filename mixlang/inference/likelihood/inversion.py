"""Solves an expression for its one unknown: a link for its predictor, or an sd for its parameter."""

import numpy as np

from mixlang.common.arrays import Floats
from mixlang.functions.registry import FUNCTIONS
from mixlang.ir.evaluate import evaluate_expression
from mixlang.ir.expressions import Apply, AxisData, Expr, Ref, find_refs


def find_unknown(expr: Expr) -> Ref | None:
    """Return the only parameter in `expr`, or None if `solve_expression` cannot isolate one."""
    while isinstance(expr, Apply):
        indices = [index for index, arg in enumerate(expr.args) if find_refs(arg)]
        if len(indices) != 1 or len(expr.args) > 2 or indices[0] >= len(FUNCTIONS[expr.function].inverses):
            return None
        expr = expr.args[indices[0]]
    return expr if isinstance(expr, Ref) else None


def solve_expression(expr: Expr, result: Floats | float, frame: AxisData | None = None) -> Floats:
    """Return the value of `find_unknown(expr)` at which `expr` equals `result` on the rows of `frame`."""
    value = np.asarray(result, float)
    while isinstance(expr, Apply):
        index = next(index for index, arg in enumerate(expr.args) if find_refs(arg)) if expr.args[1:] else 0
        known = [
            evaluate_expression(arg, frame or AxisData(1), {}).squeeze()
            for arg in expr.args[:index] + expr.args[index + 1 :]
            if not find_refs(arg)
        ]
        with np.errstate(all="ignore"):
            value = FUNCTIONS[expr.function].inverses[index](value, *known)
        expr = expr.args[index]
    return value
