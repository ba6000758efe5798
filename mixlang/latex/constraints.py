r"""Reads a constraint such as `\sigma > 0` as the truncation of a prior."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise

from mixlang.common.errors import MixlangError
from mixlang.distributions.spec import find_distribution_spec
from mixlang.latex.grammar import RELATION_TYPES, Token, iter_depths
from mixlang.syntax import ast
from mixlang.syntax.printer import format_expression
from mixlang.syntax.tree import iter_variables

_MAX_BOUND_LENGTH = 20  # tokens, which are repeated for each name of a list
_FIX = r"truncate the distribution: `\mathcal{N}(0, 1)\ \text{T}[0, \infty]`"


def split_constraint(tokens: Sequence[Token]) -> list[list[Token]]:
    """Return each inequality of the statement `tokens` as `smaller = larger`, if it has only inequalities."""
    top_level = [(index, token) for index, (token, depth) in enumerate(iter_depths(tokens)) if not depth]
    signs = [index for index, token in top_level if token.type == "COMPARE"]
    if any(token.type in RELATION_TYPES or token.value == "!=" for _, token in top_level):
        return []
    inequalities = []
    for before, index, after in zip([-1, *signs], signs, [*signs[1:], len(tokens)], strict=False):
        right, equals = tokens[index + 1 : after], tokens[index]._replace(type="EQUALS", value="=")
        is_short_bound = len(right) <= _MAX_BOUND_LENGTH
        for left in (
            _split_list(tokens[before + 1 : index]) if is_short_bound else [tokens[before + 1 : index]]
        ):
            smaller, larger = (left, right) if tokens[index].value.startswith("<") else (right, left)
            inequalities.append([*smaller, equals, *larger])
    return inequalities


def _split_list(tokens: Sequence[Token]) -> list[Sequence[Token]]:
    commas = [
        index for index, (each, depth) in enumerate(iter_depths(tokens)) if each.type == "COMMA" and not depth
    ]
    return [tokens[start + 1 : end] for start, end in pairwise([-1, *commas, len(tokens)])]


def apply_constraints(
    statements: Sequence[ast.Statement], inequalities: Sequence[ast.Definition]
) -> list[ast.Statement]:
    """Return `statements` with their priors truncated by `inequalities`, whose left sides are the smaller."""
    priors = {left: each for each in statements if isinstance(each, ast.Tilde) for left in each.left}
    bounds: dict[ast.Expr, dict[str, ast.Expr]] = {}
    for each in inequalities:
        is_lower = isinstance(each.right, ast.Name)
        name, bound = (each.right, each.left) if is_lower else (each.left, each.right)
        prior, side = priors.get(name), "lower" if is_lower else "upper"
        if (
            not (isinstance(name, ast.Name) and prior and isinstance(prior.right, ast.Call))
            or any(iter_variables(bound, prior.right))
            or bounds.setdefault(name, {}).setdefault(side, bound) != bound
        ):
            message = (
                f"A constraint on `{format_expression(name)[:60]}` is read only as one constant bound on "
                "each side of a prior with constant arguments."
            )
            raise MixlangError(message, name.span, _FIX)
    return [new for statement in statements for new in _truncate_prior(statement, bounds)]


def _truncate_prior(
    statement: ast.Statement, bounds: dict[ast.Expr, dict[str, ast.Expr]]
) -> Iterator[ast.Statement]:
    if not isinstance(statement, ast.Tilde) or not any(left in bounds for left in statement.left):
        yield statement
        return
    call = statement.right
    spec = find_distribution_spec(call.function.id) if isinstance(call, ast.Call) else None
    is_positive = spec is not None and spec.support.lower == 0
    for left in statement.left:
        lower, upper = (bounds.get(left, {}).get(side) for side in ("lower", "upper"))
        lower = None if is_positive and lower == ast.Number(0) else lower
        right = ast.Truncation(call, lower, upper, span=call.span) if lower or upper else call
        yield replace(statement, left=(left,), right=right)
