"""The order of the passes from the notation of textbooks to the core AST."""

import re
from collections.abc import Collection, Sequence
from dataclasses import replace

from mixlang.common.diagnostic_collector import DiagnosticCollector
from mixlang.notation.bare_names import find_bare_error_equations, index_bare_names
from mixlang.notation.conventions import apply_conventions
from mixlang.notation.covariances import rewrite_covariances
from mixlang.notation.error_terms import rewrite_error_terms, rewrite_probability
from mixlang.notation.levels import SubscriptRewriter
from mixlang.notation.subscripts import (
    build_index_system,
    find_label_column,
    find_outcome_subscripts,
    find_stem_columns,
    iter_selectors,
    split_name,
)
from mixlang.notation.unicode_subscripts import convert_unicode_subscripts
from mixlang.syntax import ast
from mixlang.syntax.tree import (
    get_left_sides,
    get_name,
    get_operands,
    is_row_value,
    iter_variables,
    select_equations,
)


def desugar_program(program: ast.Program, columns: Collection[str]) -> ast.Program:
    """Return `program` in the core notation, given the data's `columns`. Spans are those of its source.

    A program that is in the core notation already is returned as it is.
    """
    statements: Sequence[ast.Statement] = tuple(map(rewrite_probability, program.statements))
    assertions = program.assertions
    converted = convert_unicode_subscripts(statements, columns)
    if _uses_subscripts(converted, columns):
        statements, assertions = _rewrite_subscripts(apply_conventions(converted), columns)
        statements = index_bare_names(statements, columns)
    statements = tuple(rewrite_covariances(rewrite_error_terms(statements, columns)))
    if statements == program.statements:
        return program
    return replace(program, statements=statements, assertions=assertions, is_desugared=True)


def _uses_subscripts(statements: Sequence[ast.Statement], columns: Collection[str]) -> bool:
    """Return whether `statements` have subscripts. Each sign of them is an error in the core notation."""
    equations = select_equations(statements)
    if any(isinstance(each, ast.IndexBinding) for each in statements) or any(
        each.ranges for each in equations
    ):
        return True
    tilde_sides = [left for each in equations if isinstance(each, ast.Tilde) for left in each.left]
    has_one_index = any(
        isinstance(left, ast.Index) and len(left.indices) == 1 and left.name.id in columns
        for left in tilde_sides
    )
    if not (has_one_index or any(map(_has_row_index, tilde_sides))) and (
        find_outcome_subscripts(equations, (), columns) or find_bare_error_equations(equations, columns)
    ):
        return True
    left_variables = list(iter_variables(*(left for each in equations for left in get_left_sides(each))))
    unsubscripted_names = {
        *columns,
        *(node.name.id for node in left_variables if isinstance(node, ast.Index)),
    }
    if not (selectors := set(iter_selectors(equations, unsubscripted_names))):
        return False
    names = [get_name(node) for node in left_variables]
    stems = {*names, *(split[0] for split in map(split_name, names) if split)}
    return any(stem in stems and find_label_column(label, unsubscripted_names) for stem, label in selectors)


def _has_row_index(expr: ast.Expr) -> bool:
    is_row_function = isinstance(expr, ast.Call) and expr.function.id in ("scale", "center")
    return is_row_function or is_row_value(expr) or any(map(_has_row_index, get_operands(expr)))


def _rewrite_subscripts(
    statements: Sequence[ast.Statement], columns: Collection[str]
) -> tuple[list[ast.Statement], tuple[ast.DataAssertion, ...]]:
    rewriter = SubscriptRewriter(statements, build_index_system(statements, columns), columns)
    collector, rewritten = DiagnosticCollector(), list[ast.Statement]()
    for statement in statements:
        if isinstance(statement, ast.Tilde | ast.Definition):
            with collector.catch_errors(statement.span):
                rewritten += rewriter.rewrite_equation(statement)
        elif not isinstance(statement, ast.IndexBinding):
            rewritten.append(statement)
    collector.raise_if_errors()
    return rewritten, tuple(dict.fromkeys(rewriter.assertions))


def find_undeclared_names(program: ast.Program, columns: Collection[str]) -> list[str]:
    """Return the names on the right sides of `program` that are on no left side and are not `columns`.

    This needs no desugaring, so it serves a program that is too incomplete for that.
    """
    equations = select_equations(program.statements)
    declared = {get_name(node) for each in equations for node in iter_variables(*get_left_sides(each))}
    names = (get_name(node) for node in iter_variables(*(each.right for each in equations)))
    return [
        name.id
        for name in dict.fromkeys(names)
        if name not in declared and name.id not in columns
        if not ((split := split_name(name)) and find_stem_columns(split[0], columns))
    ]


def suggest_subscripts(program: ast.Program, columns: Collection[str]) -> str | None:
    """Return a fix if a left side of `program` is like `Yij`: one of `columns` and then index letters."""
    equations = select_equations(program.statements)
    for node in iter_variables(*(left for each in equations for left in get_left_sides(each))):
        name = get_name(node).id
        match = re.fullmatch(r"(.*?[^_])([ijkt]{1,3})", name)
        if match and name not in columns and match[1] in columns:
            return f"start each subscript with an underscore: write `{match[1]}_{match[2]}` for `{name}`"
    return None


def find_index_columns(statements: Sequence[ast.Statement], columns: Collection[str]) -> list[str]:
    """Return those of `columns` that an `index` line or a range in `statements` binds a letter to."""
    names = [each.column for each in statements if isinstance(each, ast.IndexBinding)]
    names += (
        each.column for equation in select_equations(statements) for each in equation.ranges if each.column
    )
    return [part for name in names for part in dict.fromkeys((name.id, *name.parts)) if part in columns]
