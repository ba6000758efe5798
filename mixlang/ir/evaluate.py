"""The value of a checked expression in NumPy, for many draws at once."""

from collections.abc import Mapping

import numpy as np

from mixlang.common.arrays import Floats
from mixlang.functions.registry import FUNCTIONS
from mixlang.ir.expressions import Apply, AxisData, Const, Data, Expr, Linear, Ref, Term

type Draws = Mapping[str, Floats]
"""Each parameter's values, with one leading axis of draws."""


def evaluate_expression(expr: Expr, axis_data: AxisData, draws: Draws) -> Floats:
    """Return the values of `expr` on `axis_data` for each of `draws`.

    The result has two axes and broadcasts to (draw count, `axis_data.size`). Draws are adjacent in memory.
    """
    match expr:
        case Const(value):
            return np.full((1, 1), value)
        case Data(key):
            return axis_data.values[key][None]
        case Ref(name, None):
            return draws[name][:, None]
        case Ref(name, int(element_index)):
            return draws[name][:, element_index, None]
        case Ref(name, index):
            return draws[name].T[axis_data.codes[str(index)]].T  # `take` would first copy all the levels
        case Apply(function, args):
            return np.asarray(
                FUNCTIONS[function].numpy(*(evaluate_expression(arg, axis_data, draws) for arg in args)),
                float,
            )
        case Linear():
            return _evaluate_linear(expr, axis_data, draws)


def _evaluate_linear(expr: Linear, axis_data: AxisData, draws: Draws) -> Floats:
    def evaluate_coefficient(term: Term) -> Floats:
        value = evaluate_expression(term.ref, axis_data, draws)
        return value if term.scale is None else value * evaluate_expression(term.scale, axis_data, draws)

    total = evaluate_expression(expr.offset, axis_data, draws)
    dense_terms = [t for t in expr.terms if isinstance(t.column, Data) and not isinstance(t.ref.index, str)]
    if dense_terms:
        columns = np.vstack([evaluate_expression(term.column, axis_data, draws) for term in dense_terms])
        total = total + np.dot(columns.T, np.vstack([evaluate_coefficient(term).T for term in dense_terms])).T
    for term in expr.terms:
        if term.column == Const(1.0):
            total = total + evaluate_coefficient(term)
        elif isinstance(term.column, Const) or isinstance(term.ref.index, str):
            total = total + evaluate_coefficient(term) * evaluate_expression(term.column, axis_data, draws)
    return total
