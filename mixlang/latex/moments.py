"""Reads variances and covariances, with which some books state their normal distributions."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

from mixlang.common.errors import MixlangError
from mixlang.latex.expressions import MOMENT_NAMES
from mixlang.latex.normal_scales import Equation
from mixlang.syntax import ast

_ZERO = ast.Number(0)
_MAX_STACK_SIZE = 100


def _find_names(root: ast.Node) -> set[str]:
    return {node.id for node in ast.list_nodes(root) if isinstance(node, ast.Name)}


def _shorten_chain(equation: Equation, use_counts: Mapping[str, int]) -> Equation:
    """Return `var(u) = a = b` with the side whose names other statements use, as counted in `use_counts`."""
    match equation:
        case ast.Definition(ast.Call(function), ast.Binary("==", first, second)) if (
            function.id in MOMENT_NAMES
        ):
            used = [
                side for side in (first, second) if any(use_counts[name] > 1 for name in _find_names(side))
            ]
            if len(used) > 1:
                fix = "keep one right side, and define the other on a line of its own"
                raise MixlangError("Other statements use both right sides.", equation.span, fix)
            return replace(
                equation, right=used[0] if used else first if isinstance(second, ast.Name) else second
            )
    return equation


def convert_moments(
    equations: Sequence[Equation], other_statements: Sequence[ast.Statement]
) -> list[Equation]:
    """Return `equations` with `var(u) = ...` and `cov(u, v) = ...` as normal distributions with mean 0.

    The names in `other_statements` help to choose a side of `var(u) = tau_00 = tau_0^2`.
    """
    use_counts = Counter(name for each in (*equations, *other_statements) for name in _find_names(each))
    equations = [_shorten_chain(equation, use_counts) for equation in equations]
    result = list[Equation]()
    variances: dict[ast.Expr, ast.Definition] = {}
    covariances: dict[tuple[ast.Expr, ...], ast.Definition] = {}
    for equation in equations:
        match equation:
            case ast.Definition(ast.Call(ast.Name(("var" | "Var" | "cov" | "Cov",)), (term,), ())):
                is_duplicate = variances.setdefault(term, equation) is not equation
            case ast.Definition(ast.Call(ast.Name(("cov" | "Cov",)), (_, _) as pair, ())):
                is_duplicate = (
                    pair[::-1] in covariances or covariances.setdefault(pair, equation) is not equation
                )
            case _:
                result.append(equation)
                continue
        if is_duplicate:
            raise MixlangError("This moment is given twice.", equation.span, "keep one")
    stacks = {term: [term] for term in variances}
    for pair, equation in covariances.items():
        if not all(term in stacks and isinstance(term, ast.Name) for term in pair):
            raise MixlangError(
                "A covariance needs both variances.", equation.span, r"add `\text{var}(u) = ...`"
            )
        first, second = (stacks[term] for term in pair)
        if equation.right != _ZERO and first is not second:
            if len(merged := first + second) > _MAX_STACK_SIZE:
                raise MixlangError(f"A stack has at most {_MAX_STACK_SIZE} entries.", equation.span)
            stacks |= dict.fromkeys(merged, merged)
    zero_means = {ast.Definition(ast.Call(ast.Name(("E",)), (term,)), _ZERO) for term in variances}
    result = [equation for equation in result if equation not in zero_means]
    for term, equation in variances.items():
        if stacks[term][0] == term:
            result.append(_build_moment_prior(stacks[term], equation, variances, covariances))
    return result


def _build_moment_prior(
    stack: Sequence[ast.Expr],
    equation: ast.Definition,
    variances: dict[ast.Expr, ast.Definition],
    covariances: dict[tuple[ast.Expr, ...], ast.Definition],
) -> ast.Tilde:
    def get_entry(first: ast.Expr, second: ast.Expr) -> ast.Expr:
        entry = variances[first] if first == second else covariances.get((first, second))
        if not (entry := entry or covariances.get((second, first))):
            message = "The covariances of this term with the others of its stack are not all given."
            raise MixlangError(message, variances[second].span, r"add each `\text{cov}(u, v) = ...`")
        return entry.right

    left, covariance = stack[0], equation.right
    if len(stack) > 1:
        rows = (ast.Vector(tuple(get_entry(first, second) for second in stack)) for first in stack)
        left, covariance = ast.Vector(tuple(stack)), ast.Vector(tuple(rows))
    if isinstance(left, ast.Vector):
        distribution = ast.Call(ast.Name(("MVNormal",)), (_ZERO, covariance))
    else:
        distribution = ast.Call(ast.Name(("N",)), (_ZERO,), ((ast.Name(("var",)), covariance),))
    return ast.Tilde((left,), distribution, ranges=equation.ranges, span=equation.span)
