"""Spells Unicode subscripts with an underscore: `u₀ⱼ` is `u_0j`."""

import re
import unicodedata
from collections.abc import Collection, Sequence
from dataclasses import replace

from mixlang.syntax import ast
from mixlang.syntax.tree import (
    get_left_sides,
    get_name,
    iter_variables,
    map_equation,
    map_operands,
    select_equations,
)

_SUBSCRIPTED = re.compile(r"([^₀-₉ₐ-ₜᵢ-ᵥⱼ]++)([₀-₉ₐ-ₜᵢ-ᵥⱼ]++)")


def convert_unicode_subscripts(
    statements: Sequence[ast.Statement], columns: Collection[str]
) -> Sequence[ast.Statement]:
    """Return `statements` with an underscore for each Unicode subscript, except in the names `columns`.

    The parser has normalised `u₀ⱼ` to `u0j`, so the subscript is found in the source. Both stay one name.
    """
    exprs = (expr for each in select_equations(statements) for expr in (*get_left_sides(each), each.right))
    new_names: dict[ast.Name, tuple[str, ...]] = {}
    for name in map(get_name, iter_variables(*exprs)):
        if name.span and name.id not in columns and (match := _SUBSCRIPTED.fullmatch(name.span.text)):
            stem, subscript = (unicodedata.normalize("NFKC", each) for each in match.groups())
            if name.parts == (stem + subscript,):
                new_names[name] = (f"{stem.removesuffix('_')}_{subscript}",)
    if not new_names:
        return statements

    def convert_name(name: ast.Name) -> ast.Name:
        return replace(name, parts=new_names.get(name, name.parts))

    def convert_expression(expr: ast.Expr) -> ast.Expr:
        if isinstance(expr, ast.Name):
            return convert_name(expr)
        if isinstance(expr, ast.Index):
            expr = replace(expr, name=convert_name(expr.name))
        return map_operands(expr, convert_expression)

    return [
        map_equation(each, convert_expression, convert_expression)
        if isinstance(each, ast.Tilde | ast.Definition)
        else each
        for each in statements
    ]
