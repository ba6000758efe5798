"""Writes the baseline hazard of the family `cox`, with brms's knots."""

from collections.abc import Mapping

import numpy as np

from mixlang.common.arrays import Floats
from mixlang.common.errors import MixlangError
from mixlang.compiler.elaborate.function_arguments import MAX_KNOTS
from mixlang.syntax import ast
from mixlang.syntax.printer import format_expression, format_number

_DEFAULT_DF, _MIN_DF = 5, 4
_MARGIN = 1 / 50  # of the range of the times


def format_knots(times: Floats, addition: Mapping[str, ast.Expr], response: ast.Expr) -> str:
    """Return the knots for `times`, the values of `response`, under the `bhaz()` `addition`."""
    df = addition.get("df", ast.Number(_DEFAULT_DF))
    if not isinstance(df, ast.Number) or df.value not in range(_MIN_DF, MAX_KNOTS + 3):
        message = (
            f"`df` must be a whole number from {_MIN_DF} to {MAX_KNOTS + 2}, got `{format_expression(df)}`."
        )
        raise MixlangError(message, df.span, "write `bhaz(df=5)`")
    knots = np.quantile(times, np.linspace(0, 1, int(df.value) - 2))
    margin = _MARGIN * np.ptp(times)
    knots[0], knots[-1] = max(knots[0] - margin, 0), knots[-1] + margin
    if not (np.diff(knots) > 0).all():
        message = (
            f"`{format_expression(response)}` has too few distinct positive times for {df.value:g} splines."
        )
        raise MixlangError(message, response.span, "write `bhaz(df=4)`, or use a parametric family")
    return f"[{', '.join(format_number(float(f'{knot:.14g}')) for knot in knots)}]"
