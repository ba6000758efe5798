"""Traversal and construction of expression trees, for the passes that read printed notation."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

from mixlang.common.errors import Span
from mixlang.syntax import ast

type Equation = ast.Tilde | ast.Definition
type Transform = Callable[[ast.Expr], ast.Expr]

ROW_VARIABLE = "i"
_ROW_INDICES = (ast.Name((ROW_VARIABLE,)),)
ERROR_NAME = re.compile(r"(?:e|eps|epsilon|varepsilon|ε|err|error|r|R)(?![^\W\d_])")
_REDUCTION_NAMES = frozenset({"mean", "sd", "median", "min", "max", "sum"})


def get_operands(expr: ast.Expr) -> tuple[ast.Expr, ...]:
    """Return the subexpressions of `expr`, without the names of functions, keywords and indexed vectors."""
    match expr:
        case ast.Name() | ast.Number():
            return ()
        case ast.Index(_, items) | ast.Sum(items) | ast.Vector(items):
            return items
        case ast.Call(_, args, keywords):
            return (*args, *(value for _, value in keywords))
        case ast.Binary(_, left, right):
            return left, right
        case ast.Unary(_, operand):
            return (operand,)
        case ast.Truncation(distribution, lower, upper):
            return tuple(filter(None, (distribution, lower, upper)))
    return ()


def map_operands(expr: ast.Expr, transform: Transform) -> ast.Expr:
    """Return `expr` with `transform` applied to each of its operands."""
    match expr:
        case ast.Index(_, indices):
            return replace(expr, indices=tuple(map(transform, indices)))
        case ast.Sum(terms):
            return replace(expr, terms=tuple(map(transform, terms)))
        case ast.Vector(items):
            return replace(expr, items=tuple(map(transform, items)))
        case ast.Call(_, args, keywords):
            keywords = tuple((name, transform(value)) for name, value in keywords)
            return replace(expr, args=tuple(map(transform, args)), keywords=keywords)
        case ast.Binary(_, left, right):
            return replace(expr, left=transform(left), right=transform(right))
        case ast.Unary(_, operand):
            return replace(expr, operand=transform(operand))
        case ast.Truncation(distribution, lower, upper):
            lower, upper = lower and transform(lower), upper and transform(upper)
            return replace(expr, distribution=transform(distribution), lower=lower, upper=upper)
    return expr


def is_matrix(expr: ast.Expr) -> bool:
    """Return whether `expr` is a vector of rows."""
    return isinstance(expr, ast.Vector) and isinstance(expr.items[0], ast.Vector)


def is_summary(expr: ast.Expr) -> bool:
    """Return whether `expr` is a call such as `mean(x)`."""
    return isinstance(expr, ast.Call) and expr.function.id in _REDUCTION_NAMES


def iter_variables(*exprs: ast.Expr, skips_summaries: bool = False) -> Iterator[ast.Name | ast.Index]:
    """Yield the names and indexed names in `exprs`, in source order. The `i` of `x[i]` is not one."""
    pending = list(reversed(exprs))
    while pending:
        expr = pending.pop()
        if isinstance(expr, ast.Name):
            yield expr
        elif isinstance(expr, ast.Index):
            yield expr
            pending += (index for index in reversed(expr.indices) if not isinstance(index, ast.Name))
        elif not (skips_summaries and is_summary(expr)):
            pending += reversed(get_operands(expr))


def get_name(variable: ast.Name | ast.Index) -> ast.Name:
    """Return `variable` without its index."""
    return variable.name if isinstance(variable, ast.Index) else variable


def is_row_value(expr: ast.Expr) -> bool:
    """Return whether `expr` has the form `x[i]`."""
    return isinstance(expr, ast.Index) and expr.indices == _ROW_INDICES


def create_index(name: ast.Name, variable: str, span: Span | None) -> ast.Index:
    """Return `name[variable]` at `span`."""
    index = ast.Dot(span=span) if variable == "." else ast.Name((variable,), span=span)
    return ast.Index(replace(name, span=span), (index,), span=span)


def select_equations(statements: Iterable[ast.Statement]) -> list[Equation]:
    """Return those of `statements` that have a `~` or `=`."""
    return [statement for statement in statements if isinstance(statement, ast.Tilde | ast.Definition)]


def get_left_sides(equation: Equation) -> tuple[ast.Expr, ...]:
    """Return the comma-separated items on the left of `equation`."""
    return equation.left if isinstance(equation, ast.Tilde) else (equation.left,)


def get_right_sides(equation: Equation) -> tuple[ast.Expr, ...]:
    """Return the right side of `equation` and the values of its clauses."""
    clauses = equation.clauses if isinstance(equation, ast.Tilde) else ()
    return equation.right, *(clause.value for clause in clauses if clause.value)


def map_equation(equation: Equation, transform_left: Transform, transform_right: Transform) -> Equation:
    """Return `equation` with `transform_left` and `transform_right` applied to its sides."""
    if isinstance(equation, ast.Definition):
        return replace(equation, left=transform_left(equation.left), right=transform_right(equation.right))
    return replace(
        equation,
        left=tuple(map(transform_left, equation.left)),
        right=transform_right(equation.right),
        clauses=tuple(
            replace(clause, value=clause.value and transform_right(clause.value))
            for clause in equation.clauses
        ),
    )


def get_summands(expr: ast.Expr) -> list[tuple[str, ast.Expr]]:
    """Return the signs and terms of the sum `expr`, with added sums in parentheses flattened."""
    if not isinstance(expr, ast.Sum):
        return [("+", expr)]
    return [
        summand
        for sign, term in zip(expr.signs, expr.terms, strict=True)
        for summand in (get_summands(term) if sign == "+" else [(sign, term)])
    ]


def get_factors(expr: ast.Expr) -> list[ast.Expr]:
    """Return the factors of the product `expr`."""
    if isinstance(expr, ast.Binary) and expr.op == "*":
        return [*get_factors(expr.left), *get_factors(expr.right)]
    return [expr]
