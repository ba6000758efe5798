"""Sums of squares of a linear predictor over the rows, from one QR decomposition of its columns.

This costs nothing for each pair of a row and a draw, but needs coefficients that are the same in all rows.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from mixlang.common.arrays import Floats
from mixlang.ir.evaluate import Draws, evaluate_expression
from mixlang.ir.expressions import AxisData, Const, Expr, Linear
from mixlang.results.variables import count_draws


def sum_linear_squares(
    expr: Expr, rows: AxisData, center: Draws, variants: Sequence[Draws]
) -> list[Floats] | None:
    """Return sums of squares over `rows` by draw, or None unless `expr` has row-invariant coefficients.

    The first is that of `expr` at `center`, without its offset, about its mean. The others are those of the
    change in `expr` from `center` to each of `variants`.
    """
    if not isinstance(expr, Linear) or not expr.terms:
        return None
    vectors = {term.ref.name for term in expr.terms if isinstance(term.ref.index, str)}
    if any((at[name] != at[name][:, :1]).any() for at in (center, *variants) for name in vectors):
        return None
    columns = [Const(1.0), *(term.column for term in expr.terms)]
    matrix = np.vstack([np.broadcast_to(evaluate_expression(x, rows, {}), (1, rows.size)) for x in columns])
    factor = np.linalg.qr(matrix.T, mode="r")[:, 1:]  # its first row is the projection on the constant
    first_row = rows.take(np.arange(1))
    coefficient_exprs = [Linear((replace(term, column=Const(1.0)),)) for term in expr.terms]

    def evaluate_coefficients(draws: Draws) -> Floats:
        values = (evaluate_expression(x, first_row, draws)[:, 0] for x in coefficient_exprs)
        return np.vstack([np.broadcast_to(x, count_draws(draws)) for x in values])

    coefficients = evaluate_coefficients(center)
    return [
        np.square(factor[1:] @ coefficients).sum(axis=0),
        *(np.square(factor @ (evaluate_coefficients(at) - coefficients)).sum(axis=0) for at in variants),
    ]
