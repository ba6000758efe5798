"""`nl=True`: the first formula's right side is an expression, and the others predict its parameters."""

import re
from collections.abc import Collection, Mapping
from dataclasses import fields, replace
from typing import Any

from mixlang.common.errors import MixlangError
from mixlang.formulas.families import FormulaFamily
from mixlang.formulas.latent_terms import is_latent_call
from mixlang.formulas.r_functions import iter_value_names, translate_r_expression
from mixlang.formulas.term_algebra import RightSide
from mixlang.formulas.variables import VariableRegistry
from mixlang.syntax import ast
from mixlang.syntax.parser import parse_expression, parse_formula
from mixlang.syntax.printer import format_expression

_LEFT_SIDE = re.compile(r"""(?:[^~∼˜～"'`]|"[^"]*"|'[^']*'|`[^`]*`)*+[~∼˜～]""")


def parse_nonlinear_formula(text: str, name: str, family: FormulaFamily) -> tuple[ast.Formula, ast.Expr]:
    """Return the formula `text`, called `name` in errors, with the right side `1`, and its expression."""
    if family.response_kind not in ("number", "binary") or "{mu}" not in family.distribution_template:
        message = f"`nl=True` is not supported for the family `{family.name}`."
        raise MixlangError(message, fix="expand a linear formula, and edit the equation of its predictor")
    left = _LEFT_SIDE.match(text) if isinstance(text, str) else None
    if left is None:
        parse_formula(text, name)  # reports the syntax error
        raise MixlangError(f"The {name} has no `~`.", fix="write `y ~ a * exp(b * x)`")
    return parse_formula(f"{left[0]} 1", name), parse_expression(text[left.end() :], f"expression of {name}")


def remove_centering(right: RightSide) -> RightSide:
    """Return `right` with its intercept as a coefficient of the class `b`, as for a non-linear parameter."""
    return replace(right, has_uncentered_intercept=right.population.has_intercept)


def find_covariates(expression: ast.Expr, parameters: Collection[str]) -> list[ast.Expr]:
    """Return the names in `expression` other than `parameters`."""
    return [name for name in iter_value_names(expression) if name.id not in parameters]


def write_expression(
    expression: ast.Expr,
    right_sides: Mapping[str, RightSide],
    predictor_names: Mapping[str, str],
    variables: VariableRegistry,
) -> str:
    """Return `expression` in model syntax. Its parameters are the keys of the two mappings."""
    covariates = {name.id for name in iter_value_names(expression)} - right_sides.keys()
    for predictor in (expr for right in right_sides.values() for expr in right.get_predictors()):
        # The compiler does not code a factor inside a product that already has it as a column.
        is_shared = covariates & {name.id for name in iter_value_names(predictor)}
        if is_shared and not is_latent_call(predictor) and variables.get_variable(predictor).labels:
            message = f"The factor `{format_expression(predictor)}` is in the expression and in a formula."
            raise MixlangError(message, predictor.span, "give the expression a numeric column of its own")
    columns = {*variables.table.columns, *predictor_names.values()}
    return format_expression(translate_r_expression(_rename_values(expression, predictor_names), columns))


def _rename_values(node: Any, names: Mapping[str, str]) -> Any:
    match node:
        case ast.Name():
            return replace(node, parts=(names[node.id],)) if node.id in names else node
        case ast.Call(_, args, keywords):
            renamed = tuple((key, _rename_values(value, names)) for key, value in keywords)
            return replace(node, args=_rename_values(args, names), keywords=renamed)
        case ast.Node():
            return replace(
                node, **{f.name: _rename_values(getattr(node, f.name), names) for f in fields(node)}
            )
        case tuple():
            return tuple(_rename_values(item, names) for item in node)
    return node
