"""Marks the free variables of `Density` and `Mass`: the outcome in the log density, and `p` in `quantile`."""

from dataclasses import fields, replace
from math import nan
from typing import Any

from mixlang.common.errors import MixlangError
from mixlang.common.messages import format_source_span
from mixlang.distributions.spec import find_distribution_spec
from mixlang.syntax import ast


def mark_free_variables(outcome: ast.Expr, right: ast.Expr) -> ast.Expr:
    """Return the distribution `right` of `outcome` with NaN for each free variable, if it has any."""
    spec = find_distribution_spec(right.function.id) if isinstance(right, ast.Call) else None
    if not (isinstance(right, ast.Call) and spec and spec.is_custom):
        return right

    def mark_variable(expr: ast.Expr, variable: ast.Expr) -> Any:
        if (marked := _replace_node(expr, variable)) == expr:
            name = format_source_span(variable.span, "p")
            message = f"This argument of `{spec.name}` must be a function of `{name}`."
            raise MixlangError(
                message, expr.span, f"write `{name}` in the argument itself, not in a definition"
            )
        return marked

    return replace(
        right,
        args=tuple(mark_variable(arg, outcome) for arg in right.args),
        keywords=tuple(
            (key, mark_variable(value, ast.Name(("p",)) if key.id == "quantile" else outcome))
            for key, value in right.keywords
        ),
    )


def _replace_node(part: Any, variable: ast.Expr) -> Any:
    if isinstance(part, tuple):
        return tuple(_replace_node(item, variable) for item in part)
    if part == variable:
        # The call keeps a sign from being folded into the literal.
        return ast.Call(
            ast.Name(("identity",), span=part.span), (ast.Number(nan, span=part.span),), span=part.span
        )
    if not isinstance(part, ast.Node) or isinstance(part, ast.Index):
        return part
    return replace(
        part, **{field.name: _replace_node(getattr(part, field.name), variable) for field in fields(part)}
    )
