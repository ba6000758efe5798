"""Adds the row index to an outcome without one, and to a name defined as `a[i]` but used only as `a`."""

from collections.abc import Sequence
from dataclasses import replace

from mixlang.latex.commands import GREEK_NAMES
from mixlang.latex.normal_scales import Equation
from mixlang.latex.rewriting import rewrite_tree
from mixlang.syntax import ast
from mixlang.syntax.tree import (
    ROW_VARIABLE,
    create_index,
    get_left_sides,
    get_name,
    get_right_sides,
    get_summands,
    is_row_value,
    is_summary,
    iter_variables,
    map_operands,
    select_equations,
)


def index_bare_outcome(
    equations: Sequence[Equation], other_statements: Sequence[ast.Statement]
) -> list[Equation]:
    """Return `equations` with `y_i` for the `y` of `y ~ N(mu, s)` or of `y = a + b * x + u`.

    `y` must be the only left side that nothing reads, in a model without indices. `other_statements` are the
    rest of the model.
    """
    all_equations = [*equations, *select_equations(other_statements)]
    nodes = [node for each in (*equations, *other_statements) for node in ast.list_nodes(each)]
    if any(isinstance(node, ast.Index | ast.IndexBinding | ast.IndexRange) for node in nodes):
        return list(equations)
    used = set(iter_variables(*(right for each in all_equations for right in get_right_sides(each))))
    unused = [
        (node, each)
        for each in all_equations
        for node in iter_variables(*get_left_sides(each))
        if node not in used
    ]
    names = _find_bare_row_names(*unused[0], all_equations) if len(unused) == 1 else ()

    def add_subscript(node: ast.Node) -> ast.Node:
        if isinstance(node, ast.Name) and node in names:
            return replace(node, parts=(f"{node.id}_{ROW_VARIABLE}",))
        return node

    # A name in a plain line cannot be rewritten, and a function may have the outcome's name.
    if sum(node in names for each in equations for node in ast.list_nodes(each)) != 2 * len(names) - 1:
        return list(equations)
    return [rewrite_tree(each, add_subscript) for each in equations]


def _find_bare_row_names(
    outcome: ast.Name | ast.Index, equation: Equation, equations: Sequence[Equation]
) -> tuple[ast.Expr, ...]:
    """Return `outcome` and any error term, if `equation` is a regression on the others of `equations`."""
    if not isinstance(outcome, ast.Name) or "_" in outcome.id or outcome.id in GREEK_NAMES:
        return ()
    if isinstance(equation, ast.Definition):
        error = get_summands(equation.right)[-1][1]
        has_prior = any(isinstance(each, ast.Tilde) and each.left == (error,) for each in equations)
        return (outcome, error) if has_prior and error == ast.Name(("u",)) else ()
    defined = set(iter_variables(*(each.left for each in equations if isinstance(each, ast.Definition))))
    has_predictor = any(
        node in defined or isinstance(node, ast.Sum) for node in ast.list_nodes(equation.right)
    )
    return (outcome,) if has_predictor else ()


def index_row_definitions(
    equations: Sequence[Equation], other_statements: Sequence[ast.Statement]
) -> list[Equation]:
    """Return `equations` with `a[i]` for `a` in row-wise definitions, if `a[i] = ...` is otherwise unused.

    `other_statements` are the rest of the model, which may use `a[i]` or declare `a`.
    """
    all_equations = [*equations, *select_equations(other_statements)]
    definitions = [each for each in equations if isinstance(each, ast.Definition)]
    left_variables = iter_variables(*(left for each in all_equations for left in get_left_sides(each)))
    right_variables = iter_variables(*(right for each in all_equations for right in get_right_sides(each)))
    names = {
        each.left.name.id
        for each in definitions
        if isinstance(each.left, ast.Index) and is_row_value(each.left)
        if each.left.name not in iter_variables(each.right)
        # The bare name of a derived column is its coefficient.
        if not all(map(is_row_value, iter_variables(each.right, skips_summaries=True)))
    }
    names -= {node.id for node in left_variables if isinstance(node, ast.Name)}
    names -= {get_name(node).id for node in right_variables if isinstance(node, ast.Index)}

    def add_index(expr: ast.Expr) -> ast.Expr:
        if isinstance(expr, ast.Name) and expr.id in names:
            return create_index(expr, ROW_VARIABLE, expr.span)
        return expr if isinstance(expr, ast.Index) or is_summary(expr) else map_operands(expr, add_index)

    return [
        replace(each, right=add_index(each.right))
        if names and isinstance(each, ast.Definition) and any(map(is_row_value, iter_variables(each.left)))
        else each
        for each in equations
    ]
