"""Builds the arguments that are not numbers or ordinary vectors: functions, and the knots of a spline."""

from itertools import pairwise
from math import inf, isnan

from mixlang.common.errors import MixlangError
from mixlang.compiler.elaborate.linear_expansion import LinearExpander, build_balanced_tree
from mixlang.compiler.resolve.expressions import ResolvedCall, ResolvedExpr, iter_leaves, unwrap_definitions
from mixlang.ir.data_expressions import DataExpr, walk_data_exprs
from mixlang.ir.expressions import Apply, Const, Expr
from mixlang.ir.free_variable import FREE_VARIABLE

MAX_KNOTS = 50


def build_function_argument(expr: ResolvedExpr, expander: LinearExpander) -> Expr:
    """Return the IR of `expr`, whose free variable is NaN. `expander` builds the parts without it."""
    data = walk_data_exprs(*(leaf for leaf in iter_leaves(expr) if isinstance(leaf, DataExpr)))
    if not any(part.kind == "number" and isnan(part.value) for part in data):
        return expander.expand_expression(expr)
    match expr:
        case DataExpr(_, "operation", "identity", (DataExpr(kind="number"),)):
            return FREE_VARIABLE
        case ResolvedCall(function, args) | DataExpr(_, "operation", function, args):
            operands = tuple(build_function_argument(arg, expander) for arg in args)
            return (
                build_balanced_tree(function, operands)
                if function in ("+", "*")
                else Apply(function, operands)
            )
    message = "A density's outcome and a quantile's `p` cannot be summarised or coded."
    raise MixlangError(message, expr.span, "use arithmetic and elementwise functions")


def build_knots(expr: ResolvedExpr, expander: LinearExpander) -> tuple[Expr, ...]:
    """Return the vector `expr`, validated as increasing, non-negative constants."""
    vector = unwrap_definitions(expr)
    is_vector = isinstance(vector, ResolvedCall) and vector.function == "vector"
    knots = tuple(
        map(expander.expand_expression, vector.args if isinstance(vector, ResolvedCall) and is_vector else ())
    )
    values = [knot.value for knot in knots if isinstance(knot, Const)]
    is_increasing = all(low < high for low, high in pairwise([*values, inf]))
    if not (2 <= len(values) == len(knots) <= MAX_KNOTS and is_increasing and values[0] >= 0):
        message = f"`knots` must be 2 to {MAX_KNOTS} increasing numbers, from 0 or more."
        raise MixlangError(message, expr.span, "write the boundaries and the interior knots: [0, 2, 10]")
    return knots
