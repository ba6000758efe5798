"""Rewrites a binomial proportion whose weights are its trials, as in R's `glm`, as successes and trials."""

import numpy as np

from mixlang.data.table import Table
from mixlang.formulas.families import find_family
from mixlang.formulas.name_allocator import NameAllocator
from mixlang.formulas.variables import VariableRegistry, select_complete_rows
from mixlang.syntax import ast
from mixlang.syntax.parser import parse_expression, parse_formula
from mixlang.syntax.printer import format_expression

_COUNT_TOLERANCE = 1e-3  # that of R's binomial family


def format_success_count(proportion: ast.Expr, trials: ast.Expr, variables: VariableRegistry) -> str | None:
    """Return the text of `proportion` times `trials`, or None unless that and `trials` are whole numbers."""
    sizes = variables.evaluate_numeric(trials)
    counts = np.array([sizes, sizes * variables.evaluate_numeric(proportion)])
    if not np.allclose(counts, counts.round(), rtol=0, atol=_COUNT_TOLERANCE):
        return None
    product = f"({format_expression(proportion)}) * ({format_expression(trials)})"
    return format_expression(parse_expression(f"floor({product} + 0.5)"))


def rewrite_weighted_proportion(text: str, table: Table, family: object) -> str:
    """Rewrite `p | weights(n)` in the formula `text` with `trials(n)`, if `family` is binomial.

    A response that is only 0 or 1 in `table` keeps its weights.
    """
    if not (isinstance(text, str) and "weights" in text and isinstance(family, str)):
        return text
    if find_family(family).name != "binomial":
        return text
    match parse_formula(text, "formula"):
        case ast.Formula(response, ast.Call(ast.Name(("weights",)), (trials,), ()) as addition) if (
            addition.span
        ):
            rows = select_complete_rows(table, [response, trials], drop_missing=True)
            variables = VariableRegistry(rows, table, NameAllocator(()), "treatment")
        case _:
            return text
    is_pair = isinstance(response, ast.Call) and response.function.id in ("cbind", "mvbind")
    if is_pair or variables.is_factor(response):
        return text
    values = variables.evaluate_numeric(response)
    if not ((values > 0) & (values < 1)).any():
        return text
    match response:
        case ast.Binary("/", ast.Name() as count, total) if total == trials:
            successes: str | None = format_expression(count)
        case _:
            successes = format_success_count(response, trials, variables)
    if successes is None:
        return text
    return f"{successes} | trials({format_expression(trials)}){text[addition.span.end :]}"
