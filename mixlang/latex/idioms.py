"""Rewrites the idioms of books and of equatiomatic that plain mixlang spells in another way."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace

from mixlang.common.errors import MixlangError
from mixlang.functions.registry import INVERSE_LINKS
from mixlang.latex.commands import PROBABILITY_NAMES
from mixlang.latex.expressions import EVENT_KEYWORD
from mixlang.latex.grammar import Token, join_spans
from mixlang.latex.normal_scales import Equation
from mixlang.latex.rewriting import rewrite_tree
from mixlang.syntax import ast
from mixlang.syntax.tree import ERROR_NAME, create_index, get_name, is_matrix, map_operands

_DISTRIBUTION_SPELLINGS = {
    **dict.fromkeys(("mvn", "multinormal", "multivariatenormal", "bvn"), "MVNormal"),
    **dict.fromkeys(("nid", "norm", "gaussian"), "N"),
    **dict.fromkeys(("u", "unif"), "Uniform"),
    **dict.fromkeys(("bin", "binom"), "Binomial"),
    **dict.fromkeys(("bern", "ber"), "Bernoulli"),
    **dict.fromkeys(("pois", "poi"), "Poisson"),
    **dict.fromkeys(("ig", "inversegamma"), "InvGamma"),
    "negbin": "NegBinomial",
    "expon": "Exp",
    "halfn": "HalfNormal",
    "halfstudentt": "HalfT",
}
_ONE, _ZERO = ast.Number(1), ast.Number(0)


def merge_distribution_name(tokens: Sequence[Token]) -> list[Token]:
    r"""Return `tokens` with the words after `\sim` as one name: `\text{Half-}\mathcal{N}` is `HalfNormal`."""
    start = next((index + 1 for index, token in enumerate(tokens) if token.type == "SIM"), len(tokens))
    end = start
    while end < len(tokens) and tokens[end].type in ("WORD", "TEXT", "MINUS", "PERIOD"):
        end += 1
    name = re.sub(r"[\s.\-–−]", "", "".join(token.value for token in tokens[start:end])).removeprefix("iid")
    if not name:
        return list(tokens)
    span = join_spans(tokens[start].span, tokens[end - 1].span)
    return [
        *tokens[:start],
        Token("TEXT", _DISTRIBUTION_SPELLINGS.get(name.lower(), name), span),
        *tokens[end:],
    ]


def rewrite_idioms(equation: Equation) -> Equation:
    """Return `equation` with its distribution, link and matrices as plain mixlang writes them."""
    equation = rewrite_tree(equation, _rewrite_node)
    if isinstance(equation, ast.Definition):
        return _rewrite_log_variance(equation)
    call = equation.right
    if not isinstance(call, ast.Call):
        return equation
    keywords = dict(call.keywords)
    if event := keywords.pop(EVENT_KEYWORD, None):
        trial_count = keywords.pop(ast.Name(("n",)), _ONE if call.function.id == "Bernoulli" else None)
        if trial_count != _ONE or len(keywords) != 1 or call.args:
            raise MixlangError(
                "Only a binomial with `n = 1` may name its event.", call.span, "write `Binomial(n, p)`"
            )
        assert isinstance(event, ast.Binary)
        outcome = equation.left[0]
        if isinstance(outcome, ast.Name) and event.left == ast.Name((f"{outcome.id}_i",)):
            outcome = event.left
        left = outcome if event.right == _ONE else replace(event, left=outcome)
        return replace(
            equation, left=(left,), right=ast.Call(ast.Name(("Bernoulli",)), tuple(keywords.values()))
        )
    if isinstance(stack := equation.left[0], ast.Vector) and _is_scalar_prior(call):
        return replace(equation, left=(*stack.items, *equation.left[1:]))
    if isinstance(equation.left[0], ast.Vector) and call.function.id.lower() in ("n", "normal"):
        return replace(equation, right=replace(call, function=replace(call.function, parts=("MVNormal",))))
    return equation


def _rewrite_log_variance(definition: ast.Definition) -> ast.Definition:
    """Return the `definition` `log(sigma^2) = eta` as `log(sigma) = eta / 2`, and any other unchanged."""
    match definition.left:
        case ast.Call(
            ast.Name(("log",)), (ast.Binary("^", ast.Name() | ast.Index() as sd, ast.Number(2)),), ()
        ) as call if get_name(sd).id.partition("_")[0] in ("sigma", "tau"):
            right = ast.Binary("/", definition.right, ast.Number(2), span=definition.right.span)
            return replace(definition, left=replace(call, args=(sd,)), right=right)
    return definition


def _is_scalar_prior(call: ast.Call) -> bool:
    """Return whether `call` is like `HalfCauchy(0, 1)`, which has no joint form with such arguments."""
    is_scalar = call.function.id.lower().startswith(("half", "exp", "n+"))
    return is_scalar and not call.keywords and all(isinstance(each, ast.Number) for each in call.args)


def _rewrite_node(node: ast.Node) -> ast.Node:
    match node:
        case ast.Call(
            ast.Name(("log" | "ln",)), (ast.Binary("/", odds, ast.Sum((one, other), ("+", "-"))),), ()
        ):
            if one == _ONE and odds == other:
                return replace(node, function=ast.Name(("logit",)), args=(odds,))
        case ast.Call(
            ast.Name(("log" | "ln",)),
            (ast.Binary("/", ast.Call(name, (ast.Binary("==", outcome, ast.Number(1)),)) as odds, other),),
            (),
        ) if name.id in PROBABILITY_NAMES:
            if other == replace(odds, args=(ast.Binary("==", outcome, _ZERO),)):
                return replace(node, function=ast.Name(("logit",)), args=(odds,))
        case ast.Vector(rows) if all(
            isinstance(row, ast.Vector) and len(row.items) == len(rows) for row in rows
        ):
            return _scale_correlations(node)
        case ast.Call(ast.Name(("offset",)), (offset,), ()):
            return _index_columns(offset)
        case ast.Call(ast.Name(("ZIPoisson",)), (probability, rate), ()):
            counts = ast.Call(ast.Name(("Poisson",)), (rate,))
            return replace(node, function=ast.Name(("ZeroInflated",)), args=(probability, counts))
    return _rewrite_half_distribution(node)


def _index_columns(expr: ast.Expr) -> ast.Expr:
    if isinstance(expr, ast.Name):
        return expr if expr.id.endswith(("_i", "_ij")) else create_index(expr, "i", expr.span)
    return expr if isinstance(expr, ast.Index) else map_operands(expr, _index_columns)


def rewrite_links(equations: Sequence[Equation]) -> list[Equation]:
    """Return `equations` with Raudenbush and Bryk's link functions and sampling models in plain form.

    Beside another definition of `eta`, `eta = logit(phi)` defines `phi`.
    """
    counts = Counter(each.left for each in equations if isinstance(each, ast.Definition))

    def swap_sides(equation: Equation) -> Equation:
        match equation:
            case ast.Definition(ast.Name() as name, ast.Call(link, (ast.Name() as mean,), ()) as call):
                if link.id in INVERSE_LINKS and counts[name] == 2 and not counts[mean]:
                    return replace(equation, left=call, right=name)
        return equation

    equations = [*map(swap_sides, equations)]
    left_sides = {each.left for each in equations if isinstance(each, ast.Definition)}

    def name_distribution(equation: Equation) -> Equation:
        match equation:
            case ast.Tilde(_, ast.Call(ast.Name((letter,)), (size, mean), ()) as call):
                if letter == "B" and ast.Call(ast.Name(("logit",)), (mean,)) in left_sides:
                    return replace(equation, right=replace(call, function=ast.Name(("Binomial",))))
                if letter == "P" and ast.Call(ast.Name(("log",)), (mean,)) in left_sides:
                    rate = mean if size == _ONE else ast.Binary("*", size, mean)  # `size` is the exposure
                    return replace(equation, right=ast.Call(ast.Name(("Poisson",)), (rate,), span=call.span))
        return equation

    return _rewrite_binary_residual([*map(name_distribution, equations)], left_sides)


def _rewrite_binary_residual(equations: list[Equation], left_sides: Collection[ast.Expr]) -> list[Equation]:
    """Return `equations` with Snijders and Bosker's `Y = P + R`, beside `logit(P) = ...`, as a Bernoulli."""
    for equation in equations:
        match equation:
            case ast.Definition(
                ast.Name() as outcome, ast.Sum((ast.Name() as mean, ast.Name() as residual), ("+", "+"))
            ) if ast.Call(ast.Name(("logit",)), (mean,)) in left_sides and ERROR_NAME.match(residual.id):
                variance = ast.Binary("*", mean, ast.Sum((_ONE, mean), ("+", "-")))
                implied = [
                    ast.Definition(ast.Call(ast.Name((name,)), (residual,)), value)
                    for name, value in (("E", _ZERO), ("var", variance), ("Var", variance))
                ]
                others = [each for each in equations if each is not equation and each not in implied]
                if any(residual in ast.list_nodes(each) for each in others):
                    return equations
                bernoulli = ast.Call(ast.Name(("Bernoulli",)), (mean,))
                return [ast.Tilde((outcome,), bernoulli, (), equation.ranges, span=equation.span), *others]
    return equations


def _rewrite_half_distribution(node: ast.Node) -> ast.Node:
    """Return `node` as a truncation at 0 if it is a distribution with a superscript `+`, other than `N+`."""
    if not isinstance(node, ast.Call) or node.function.id == "N+" or not node.function.id.endswith("+"):
        return node
    name = node.function.id.removesuffix("+")
    if name.lower() == "normal":
        return replace(node, function=replace(node.function, parts=("N+",)))
    return ast.Truncation(
        replace(node, function=replace(node.function, parts=(name,))), _ZERO, None, span=node.span
    )


def _scale_correlations(matrix: ast.Vector) -> ast.Vector:
    """Return `matrix` with covariances where equatiomatic prints correlations: `rho_a_b` and `rho_b_a`."""
    rows = [list(row.items) for row in matrix.items if isinstance(row, ast.Vector)]
    sds: list[ast.Name] = []
    for index, row in enumerate(rows):
        match row[index]:
            case ast.Binary("^", ast.Name((name,)) as sd, ast.Number(2)) if name.startswith("sigma_"):
                sds.append(sd)
            case _:
                return matrix
    labels = [sd.id.removeprefix("sigma_") for sd in sds]
    for row_index, first in enumerate(labels):
        for column_index, second in enumerate(labels[:row_index]):
            upper, lower = rows[column_index][row_index], rows[row_index][column_index]
            if (upper, lower) == (ast.Name((f"rho_{second}_{first}",)), ast.Name((f"rho_{first}_{second}",))):
                covariance = ast.Binary("*", ast.Binary("*", upper, sds[column_index]), sds[row_index])
                rows[column_index][row_index] = rows[row_index][column_index] = covariance
    return replace(matrix, items=tuple(ast.Vector(tuple(row)) for row in rows))


def inline_vector_names(equations: Sequence[Equation]) -> list[Equation]:
    """Return `equations` with the pair `u = [a, b]` and `u ~ D` as `[a, b] ~ D`."""
    drawn = {each.left[0] for each in equations if isinstance(each, ast.Tilde) and len(each.left) == 1}
    vectors: dict[ast.Expr, Equation] = {}
    for each in equations:
        is_vector = isinstance(each.right, ast.Vector) and not is_matrix(each.right)
        if isinstance(each, ast.Definition) and is_vector and each.left in drawn:
            vectors.setdefault(each.left, each)
    return [
        replace(each, left=(vectors[each.left[0]].right,))
        if isinstance(each, ast.Tilde) and len(each.left) == 1 and each.left[0] in vectors
        else each
        for each in equations
        if not (isinstance(each, ast.Definition) and vectors.get(each.left) is each)
    ]
