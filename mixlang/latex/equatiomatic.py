r"""Reads the output of R's equatiomatic as the `lm`, `lmer` or `glmer` model that it was printed from.

For `\alpha_{j[i],k[i]}`, equatiomatic prints the one population coefficient in the mean of every grouping
factor, and restarts the numbers of the group-level coefficients in each.
"""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace

from mixlang.common.errors import MixlangError
from mixlang.common.messages import format_list
from mixlang.latex.rewriting import rewrite_tree
from mixlang.syntax import ast
from mixlang.syntax.tree import get_factors, get_summands, iter_variables, select_equations

type Summand = tuple[str, ast.Expr]

_POPULATION_NAME = re.compile(r"mu_.+|gamma_.+_0")
_GAMMA_NAME = re.compile(r"(gamma_.+)_(\d+)")
_ZERO = ast.Number(0)
_MAX_LEVEL_COUNT = 8


def combine_levels(
    statements: Sequence[ast.Statement], coefficients: Collection[tuple[str, ...]]
) -> list[ast.Statement]:
    """Return `statements` with one population value and distinct gammas for each of `coefficients`.

    Each of those lists the vectors that one symbol adds up, such as `alpha_j` and `alpha_k`.
    """
    means = dict(pair for statement in statements for pair in _iter_means(statement))
    summands = {name: get_summands(mean) for name, mean in means.items()}
    tildes = [each for each in statements if isinstance(each, ast.Tilde)]
    priors = {left: tilde for tilde in tildes for left in tilde.left}
    new_names: dict[ast.Expr, list[ast.Name]] = {}
    combined_names = {name for names in coefficients for name in names if name in summands}
    for names in coefficients:
        if combined_names.issuperset(names):
            levels = {name: summands[name] for name in names}
            summands |= _rename_gammas(_keep_one_population_term(levels, priors), new_names)
    row_terms = _extract_row_terms(statements, summands, combined_names)
    new_means = {
        name: _create_sum(terms) for name, terms in summands.items() if terms != get_summands(means[name])
    }
    if not new_means:
        return list(statements)
    statements = [_replace_means(_expand_prior(each, new_names), new_means) for each in statements]
    return [_insert_row_terms(each, row_terms) for each in statements]


def _iter_means(statement: ast.Statement) -> Iterator[tuple[str, ast.Expr]]:
    """Yield each name on the left of `statement` with its mean, if the distribution is normal."""
    match statement:
        case ast.Tilde((ast.Name() as name,), ast.Call(ast.Name(("N" | "Normal",)), (mean, *_))):
            yield name.id, mean
        case ast.Tilde((ast.Vector(names),), ast.Call(ast.Name(("MVNormal",)), (ast.Vector(means), *_))):
            if len(names) == len(means):
                pairs = zip(names, means, strict=True)
                yield from ((name.id, mean) for name, mean in pairs if isinstance(name, ast.Name))


def _keep_one_population_term(
    levels: Mapping[str, list[Summand]], priors: Mapping[ast.Expr, ast.Tilde]
) -> dict[str, list[Summand]]:
    """Return the means `levels` with one population term: that which has one of `priors`, or the first."""
    terms = {
        name: term
        for name, ((_, term), *_) in levels.items()
        if isinstance(term, ast.Name) and _POPULATION_NAME.fullmatch(term.id)
    }
    with_prior = list(dict.fromkeys(term for term in terms.values() if term in priors))
    if len(with_prior) > 1:
        raise MixlangError(
            f"{format_list([term.id for term in with_prior])} are one population coefficient, which is "
            "printed for each grouping factor, but each has a prior.",
            priors[with_prior[1]].span,
            f"keep only the prior of `{with_prior[0].id}`",
        )
    kept = next((name for name, term in terms.items() if term in with_prior or not with_prior), None)
    return {name: each[1:] if name in terms and name != kept else each for name, each in levels.items()}


def _rename_gammas(
    levels: Mapping[str, list[Summand]], new_names: dict[ast.Expr, list[ast.Name]]
) -> dict[str, list[Summand]]:
    """Return the means `levels` with its level's letter in each gamma that several of them have.

    `new_names` receives the names that replace each such gamma.
    """
    counts = Counter(
        node for each in levels.values() for node in set(iter_variables(*(term for _, term in each)))
    )

    def rename_term(term: ast.Expr, letter: str) -> ast.Expr:
        def rename_node(node: ast.Node) -> ast.Node:
            if isinstance(node, ast.Name) and counts[node] > 1 and (match := _GAMMA_NAME.fullmatch(node.id)):
                renamed = replace(node, parts=(f"{match[1]}_{letter}_{match[2]}",))
                new_names.setdefault(node, []).append(renamed)
                return renamed
            return node

        return rewrite_tree(term, rename_node)

    return {
        name: [(sign, rename_term(term, name[-1])) for sign, term in each] for name, each in levels.items()
    }


def _extract_row_terms(
    statements: Sequence[ast.Statement], summands: dict[str, list[Summand]], combined_names: Collection[str]
) -> dict[str, list[Summand]]:
    """Remove from the means `summands` the terms that may vary within a level, and return them.

    Those are the terms whose coefficient varies by another factor, and the cross-level interactions.
    """
    outer_sides = [each.right for each in select_equations(statements) if not _is_level_equation(each)]
    row_variables = set(iter_variables(*outer_sides))
    selected = [
        node.name.id
        for node in iter_variables(*(each.right for each in select_equations(statements)))
        if isinstance(node, ast.Index) and _is_row_element(node)
    ]
    use_counts = Counter(selected)

    def is_row_term(name: str, term: ast.Expr) -> bool:
        coefficient, *predictors = get_factors(term)
        variables = list(iter_variables(coefficient))
        if not (predictors and variables) or any(not _is_gamma(each) for each in variables):
            return False
        is_cross_level = name in combined_names or not row_variables.isdisjoint(iter_variables(*predictors))
        return any(map(_is_row_element, variables)) or (len(predictors) > 1 and is_cross_level)

    row_terms: dict[str, list[Summand]] = {}
    for name, terms in summands.items():
        if use_counts[name] == 1:  # this also bounds the size of the result
            row_terms[name] = [each for each in terms if is_row_term(name, each[1])]
            summands[name] = [each for each in terms if not is_row_term(name, each[1])]
    return row_terms


def _is_level_equation(equation: ast.Tilde | ast.Definition) -> bool:
    return isinstance(equation, ast.Tilde) and any(
        name.startswith(("alpha_", "beta_", "gamma_")) for name, _ in _iter_means(equation)
    )


def _is_gamma(variable: ast.Name | ast.Index) -> bool:
    return (variable.name if isinstance(variable, ast.Index) else variable).id.startswith("gamma_")


def _is_row_element(node: ast.Node) -> bool:
    return isinstance(node, ast.Index) and node.indices == (ast.Name(("i",)),)


def _create_sum(summands: Sequence[Summand]) -> ast.Expr:
    if not summands:
        return _ZERO
    (sign, first), *rest = summands
    first = first if sign == "+" else ast.Unary("-", first)
    signs, terms = zip(("+", first), *rest, strict=True)
    return ast.Sum(terms, signs) if rest else first


def _expand_prior(statement: ast.Statement, new_names: Mapping[ast.Expr, list[ast.Name]]) -> ast.Statement:
    """Return `statement` with a prior on a printed gamma applied to each of its `new_names`."""
    if not isinstance(statement, ast.Tilde):
        return statement
    items = (each for left in statement.left for each in dict.fromkeys(new_names.get(left, [left])))
    return replace(statement, left=tuple(items))


def _replace_means(statement: ast.Statement, means: Mapping[str, ast.Expr]) -> ast.Statement:
    own_means = [means.get(name, mean) for name, mean in _iter_means(statement)]
    if not own_means:
        return statement
    assert isinstance(statement, ast.Tilde) and isinstance(statement.right, ast.Call)
    call = statement.right
    if isinstance(stack := statement.left[0], ast.Vector) and len(stack.items) != len(own_means):
        return statement
    mean = ast.Vector(tuple(own_means)) if isinstance(stack, ast.Vector) else own_means[0]
    return replace(statement, right=replace(call, args=(mean, *call.args[1:])))


def _insert_row_terms(statement: ast.Statement, row_terms: dict[str, list[Summand]]) -> ast.Statement:
    """Return `statement` with its `row_terms` added to each `alpha_j[i]`. Those terms are consumed."""

    def insert_terms(node: ast.Node, depth: int) -> ast.Node:
        if not (isinstance(node, ast.Index) and _is_row_element(node) and row_terms.get(node.name.id)):
            return node
        if depth > _MAX_LEVEL_COUNT:
            raise MixlangError(f"This has more than {_MAX_LEVEL_COUNT} levels.", node.span, "combine them")
        terms = [
            (sign, rewrite_tree(term, lambda inner: insert_terms(inner, depth + 1)))
            for sign, term in row_terms.pop(node.name.id)
        ]
        return _create_sum([("+", node), *terms])

    if not isinstance(statement, ast.Tilde | ast.Definition):
        return statement
    return replace(statement, right=rewrite_tree(statement.right, lambda node: insert_terms(node, 0)))


def add_residual_distribution(
    statements: Sequence[ast.Statement], context: Sequence[ast.Statement]
) -> list[ast.Statement]:
    r"""Return `statements` with the distribution that `lm` gives the `\epsilon` of its equation.

    Nothing is added if they or `context` have another use of `epsilon`, or use `sigma` already.
    """
    equations = select_equations([*context, *statements])
    epsilon, sigma = ast.Name(("epsilon",)), ast.Name(("sigma",))
    use_count = sum(node == epsilon for each in equations for node in ast.list_nodes(each))
    if use_count == 1 and sigma not in iter_variables(*(each.right for each in equations)):
        for each in statements:
            if not isinstance(each, ast.Definition) or get_summands(each.right)[-1] != ("+", epsilon):
                continue
            if each.span and r"\operatorname" in each.span.text:
                normal = ast.Call(ast.Name(("N",)), (_ZERO, sigma))
                return [*statements, ast.Tilde((epsilon,), normal, span=each.span)]
    return list(statements)
