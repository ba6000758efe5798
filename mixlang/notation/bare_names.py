"""Adds the index to names that are printed without one, as in `y = a + b * x + e`."""

from collections.abc import Collection, Sequence
from functools import partial

from mixlang.syntax import ast
from mixlang.syntax.tree import (
    ERROR_NAME,
    ROW_VARIABLE,
    Equation,
    create_index,
    get_factors,
    get_left_sides,
    get_name,
    get_summands,
    is_row_value,
    is_summary,
    iter_variables,
    map_equation,
    map_operands,
    select_equations,
)


def find_bare_error_equations(equations: Sequence[Equation], columns: Collection[str]) -> set[str]:
    """Return the `y` and the `e` of each `y = ... + e` in `equations` in which `y` is a column."""
    return {
        name.id
        for equation in equations
        if isinstance(equation, ast.Definition)
        for outcome in iter_variables(equation.left)
        if isinstance(outcome, ast.Name) and outcome.id in columns
        for _, term in get_summands(equation.right)[-1:]
        if isinstance(term, ast.Name) and ERROR_NAME.fullmatch(term.id)
        for name in (outcome, term)
    }


def index_bare_names(statements: Sequence[ast.Statement], columns: Collection[str]) -> list[ast.Statement]:
    """Index the outcomes, the predictors and the row-wise definitions in `statements` that lack an index."""
    equations = select_equations(statements)
    left_variables = [node for each in equations for node in iter_variables(*get_left_sides(each))]
    right_variables = list(iter_variables(*(each.right for each in equations), skips_summaries=True))
    row_names = find_bare_error_equations(equations, columns)
    if not any(map(is_row_value, left_variables)):
        bare_names = {node.id for node in left_variables if isinstance(node, ast.Name)}
        row_names |= bare_names.intersection(columns) - {get_name(node).id for node in right_variables}
    rewritten: Sequence[Equation] = equations
    if not any(_has_indexed_column(equation.right, columns) for equation in equations):
        declared_names = {get_name(node).id for node in left_variables} - row_names
        rewritten = [_index_predictors(each, columns, declared_names) for each in equations]
    row_names |= _find_row_definitions(rewritten)
    add_index = partial(_index_names, names=row_names)
    indexed = (map_equation(each, add_index, add_index) for each in rewritten)
    return [next(indexed) if isinstance(each, ast.Tilde | ast.Definition) else each for each in statements]


def _has_indexed_column(expr: ast.Expr, columns: Collection[str]) -> bool:
    """Return whether a factor of a product in `expr` reads a column through an index."""
    found = False

    def visit_expression(node: ast.Expr, *, is_in_product: bool) -> ast.Expr:
        nonlocal found
        if isinstance(node, ast.Index):
            found |= is_in_product and node.name.id in columns and isinstance(node.indices[0], ast.Name)
            return node
        is_product = isinstance(node, ast.Binary) and node.op == "*"
        return map_operands(node, partial(visit_expression, is_in_product=is_in_product or is_product))

    visit_expression(expr, is_in_product=False)
    return found


def _index_predictors(
    equation: Equation, columns: Collection[str], declared_names: Collection[str]
) -> Equation:
    """Index each column that multiplies a coefficient in `equation`: `b * x` and `b * sex_male`."""
    left = next(iter_variables(*get_left_sides(equation)), None)
    index = left.indices[0] if isinstance(left, ast.Index) else ast.Name((ROW_VARIABLE,))
    variable = index.id if isinstance(index, ast.Name) else "."

    def read_column(name: ast.Name) -> ast.Expr | None:
        if name.id in declared_names:
            return None
        if name.id in columns:
            return create_index(name, variable, name.span)
        column, _, label = name.id.rpartition("_")
        if column in columns and label[:1].isalpha():
            values = create_index(ast.Name((column,)), variable, name.span)
            return ast.Binary("==", values, ast.Text(label, span=name.span), span=name.span)
        return None

    def index_factor(expr: ast.Expr) -> ast.Expr:
        if isinstance(expr, ast.Name):
            return read_column(expr) or expr
        return expr if isinstance(expr, ast.Index) or is_summary(expr) else map_operands(expr, index_factor)

    def index_products(expr: ast.Expr) -> ast.Expr:
        match expr:  # an offset
            case ast.Call(ast.Name(("log",)), (ast.Name() as name,), ()) if name.id in columns:
                return index_factor(expr)
        factors = get_factors(expr)
        variables = iter_variables(*factors[:1], *factors[1:][-1:], skips_summaries=True)
        if factors[1:] and any(isinstance(each, ast.Index) or not read_column(each) for each in variables):
            return index_factor(expr)
        return expr if isinstance(expr, ast.Index) else map_operands(expr, index_products)

    return map_equation(equation, lambda expr: expr, index_products)


def _find_row_definitions(equations: Sequence[Equation]) -> set[str]:
    """Return the names that `equations` define without an index, but in terms of row-wise values."""
    dependents: dict[str, list[str]] = {}
    for equation in equations:
        target = next(iter_variables(*get_left_sides(equation)), None)
        if isinstance(equation, ast.Definition) and isinstance(target, ast.Name):
            for node in iter_variables(equation.right, skips_summaries=True):
                dependents.setdefault("" if is_row_value(node) else get_name(node).id, []).append(target.id)
    pending = dependents.pop("", [])
    for name in pending:
        pending += dependents.pop(name, [])
    return set(pending)


def _index_names(expr: ast.Expr, names: Collection[str]) -> ast.Expr:
    if isinstance(expr, ast.Name) and expr.id in names:
        return create_index(expr, ROW_VARIABLE, expr.span)
    if isinstance(expr, ast.Index) or is_summary(expr):
        return expr
    return map_operands(expr, partial(_index_names, names=names))
