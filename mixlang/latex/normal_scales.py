"""Decides whether the second argument of each normal distribution is a variance or a standard deviation."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Literal

from mixlang.common.errors import Diagnostic, MixlangError
from mixlang.latex.rewriting import rewrite_tree
from mixlang.syntax import ast
from mixlang.syntax.parser import MAX_SYNTAX_ERRORS
from mixlang.syntax.printer import format_expression
from mixlang.syntax.tree import ERROR_NAME, get_name, get_summands, iter_variables

type NormalScale = Literal["sd", "variance"]
type Equation = ast.Tilde | ast.Definition

_NORMAL_NAMES = ("n", "normal", "n+", "lognormal")
_HALF_NORMAL_NAME = "halfnormal"
_SCALE_FAMILY_ARGUMENT_COUNTS = {"t": 3, "studentt": 3, "cauchy": 2}
# Raudenbush and Bryk's diagonal entries of a covariance matrix.
_VARIANCE_NAME = re.compile(r"tau_?(?:[^\W\d]+_?)?(\d)\1")
# Books use these for variances, but not by a convention that settles the reading.
_LIKELY_VARIANCE_NAME = re.compile(r"(?:[Vv]|[Vv]ar|Sigma|[Pp]si|Omega)(?![A-Za-z]).*|tau_(?:pi|beta)")
_BARE_TAU = re.compile(r"tau(?:_?\d)?")
_LEVEL_COEFFICIENT = re.compile(r"(?:beta|pi|delta)_\d*[a-z]+")
_SD_NAME = re.compile(r"(?:sigma|tau|s)(?![A-Za-z])")
_TWO = ast.Number(2)


def get_positional_scale(node: ast.Node) -> ast.Expr | None:
    """Return the scale of `node`, if it is a normal distribution of one number with an unnamed scale."""
    if not isinstance(node, ast.Call) or node.keywords:
        return None
    name = node.function.id.lower().replace("_", "")
    if name == _HALF_NORMAL_NAME and len(node.args) in (1, 2):
        return node.args[-1]
    return node.args[1] if name in _NORMAL_NAMES and len(node.args) == 2 else None


def _get_squared_scale(node: ast.Node) -> ast.Expr | None:
    """Return the `s` of `node`, if it is a t or Cauchy distribution whose last argument is `s^2`."""
    match node:
        case ast.Call(function, (*others, ast.Binary("^", scale, ast.Number(2))), ()):
            argument_count = _SCALE_FAMILY_ARGUMENT_COUNTS.get(function.id.lower().replace("_", ""))
            return scale if argument_count == len(others) + 1 else None
    return None


def is_square(expr: ast.Expr) -> bool:
    """Return whether `expr` is written as a variance: `s^2`, `v + tau^2`, `sigma^2 / n` or `w * sigma^2`."""
    match expr:
        case ast.Binary("^", _, exponent):
            return exponent == _TWO
        case ast.Sum(terms):
            return any(map(is_square, terms))
        case ast.Binary("/", numerator):
            return _has_squared_sd(numerator)
    return _has_squared_sd(expr)


def _has_squared_sd(expr: ast.Expr) -> bool:
    match expr:
        case ast.Binary("*", left, right):
            return _has_squared_sd(left) or _has_squared_sd(right)
        case ast.Binary("^", ast.Name() as name, exponent) | ast.Binary("^", ast.Index(name), exponent):
            return exponent == _TWO and bool(_SD_NAME.match(name.id))
    return False


def is_variance_name(expr: ast.Expr) -> bool:
    """Return whether `expr` is a name such as `tau_00`."""
    return isinstance(expr, ast.Name) and bool(_VARIANCE_NAME.fullmatch(expr.id))


def _has_error_terms(equations: Sequence[Equation]) -> bool:
    """Return whether a random summand in `equations` is a residual, or the error of a level equation."""
    random_names = set(
        iter_variables(*(left for each in equations if isinstance(each, ast.Tilde) for left in each.left))
    )
    return any(
        ERROR_NAME.match(term.id)
        or (isinstance(each.left, ast.Name) and _LEVEL_COEFFICIENT.fullmatch(each.left.id))
        for each in equations
        if isinstance(each, ast.Definition)
        for _, term in get_summands(each.right)[-1:]
        if isinstance(term, ast.Name) and term in random_names
    )


def _suggests_variance(scale: ast.Expr, *, has_error_terms: bool) -> bool:
    """Return whether `scale`, or a summand of it, has a name that books use for variances."""
    names = [get_name(term).id for _, term in get_summands(scale) if isinstance(term, ast.Name | ast.Index)]
    return any(
        _LIKELY_VARIANCE_NAME.fullmatch(name) or (has_error_terms and _BARE_TAU.fullmatch(name))
        for name in names
    )


def name_scale(call: ast.Call, keyword: Literal["sd", "var"]) -> ast.Call:
    """Return `call` with its last argument, the scale, passed as `keyword`."""
    scale = call.args[-1]
    if keyword == "var" and call.function.id.lower().replace("_", "") == _HALF_NORMAL_NAME:
        is_power = isinstance(scale, ast.Binary) and (scale.op, scale.right) == ("^", _TWO)
        sd = (
            scale.left
            if is_power and isinstance(scale, ast.Binary)
            else ast.Call(ast.Name(("sqrt",)), (scale,))
        )
        return replace(call, args=(*call.args[:-1], sd))
    return replace(call, args=call.args[:-1], keywords=((ast.Name((keyword,)), scale),))


def _iter_scales(equations: Sequence[Equation]) -> Iterator[ast.Expr]:
    for equation in equations:
        if isinstance(equation, ast.Tilde):
            yield from filter(None, map(get_positional_scale, ast.list_nodes(equation.right)))


def has_positional_scale(equation: Equation) -> bool:
    """Return whether a normal distribution in `equation` has an unnamed scale other than 1."""
    return any(scale != ast.Number(1) for scale in _iter_scales([equation]))


def has_named_variance(statements: Sequence[ast.Statement]) -> bool:
    """Return whether a distribution in `statements` has the argument `var=`."""
    nodes = (node for statement in statements for node in ast.list_nodes(statement))
    return any(key.id == "var" for node in nodes if isinstance(node, ast.Call) for key, _ in node.keywords)


def resolve_normal_scales(
    equations: Sequence[Equation],
    normal_scale: NormalScale | None,
    *,
    has_earlier_variance: bool,
    is_explicit: bool,
) -> list[Equation]:
    """Return `equations` with `var=` on each variance. `normal_scale` says what the other scales are.

    `has_earlier_variance` is whether a part of the model that was read before has a variance, and
    `is_explicit` whether `Model.latex` wrote the equations.
    """
    scales = list(_iter_scales(equations))
    has_square = has_earlier_variance or any(map(is_square, scales))
    nodes = (node for each in equations if isinstance(each, ast.Tilde) for node in ast.list_nodes(each.right))
    has_square |= not is_explicit and any(map(_get_squared_scale, nodes))
    # `N(0, tau_00)` is a variance by convention, except beside `N(0, sigma)`.
    symbols = [scale for scale in scales if isinstance(scale, ast.Name | ast.Index)]
    has_square |= bool(symbols) and all(map(is_variance_name, symbols))
    has_error_terms = _has_error_terms(equations)
    likely_variances = {
        scale
        for scale in scales
        if not is_explicit and _suggests_variance(scale, has_error_terms=has_error_terms)
    } | set(filter(is_variance_name, scales))
    # Raudenbush and Bryk's `tau_pi` is as much a variance as their `tau_00`, beside a square.
    variances = {
        scale
        for scale in likely_variances
        if has_square
        and (
            is_variance_name(scale)
            or (has_error_terms and not normal_scale and _suggests_variance(scale, has_error_terms=False))
        )
    }
    if normal_scale is None:
        ambiguous = [
            scale
            for scale in scales
            if not is_square(scale) and scale != ast.Number(1)
            if (scale not in variances if has_square else scale in likely_variances)
        ]
        if errors := [_describe_ambiguity(scale, has_square=has_square) for scale in ambiguous]:
            raise MixlangError(errors[:MAX_SYNTAX_ERRORS])

    def name_argument(node: ast.Node) -> ast.Node:
        if not is_explicit and isinstance(node, ast.Call) and (root := _get_squared_scale(node)):
            return replace(node, args=(*node.args[:-1], root))
        scale = get_positional_scale(node)
        if scale is None or not isinstance(node, ast.Call):
            return node
        if is_square(scale) or scale in variances or normal_scale == "variance":
            return name_scale(node, "var")
        is_half = node.function.id.lower().replace("_", "") == _HALF_NORMAL_NAME
        return name_scale(node, "sd") if scale in likely_variances and not is_half else node

    return [rewrite_tree(each, name_argument) if isinstance(each, ast.Tilde) else each for each in equations]


def _describe_ambiguity(scale: ast.Expr, *, has_square: bool) -> Diagnostic:
    reason = "another normal has a variance" if has_square else "its name suggests a variance"
    return Diagnostic(
        f"`{format_expression(scale)[:60]}` has two readings, a standard deviation and a variance, "
        f"since {reason}.",
        scale.span,
        'pass normal_scale="sd" or "variance" (--normal-scale in a command), or add the line '
        "`% mixlang: normal_scale sd`",
    )


def substitute_variance_parameters(equations: Sequence[Equation], taken_names: set[str]) -> list[Equation]:
    """Return `equations` with a parameter `sigma2` for each `sigma^2` that has a prior of its own."""
    variances: dict[ast.Name, ast.Name] = {}
    for left in (left for each in equations if isinstance(each, ast.Tilde) for left in each.left):
        match left:
            case ast.Binary("^", ast.Name((name,)) as sd, exponent) if exponent == _TWO and _SD_NAME.match(
                name
            ):
                stem, separator, rest = name.partition("_")
                variances[sd] = ast.Name((f"{stem}2{separator}{rest}",), span=left.span)
                if variances[sd].id in taken_names:
                    message = f"This variance would be named `{variances[sd].id}`, which is taken."
                    raise MixlangError(message, left.span, "rename one of the two")

    def substitute(node: ast.Node) -> ast.Node:
        match node:
            case ast.Binary("^", ast.Name() as sd, exponent) if exponent == _TWO and sd in variances:
                return replace(variances[sd], span=node.span)
        return node

    result = [rewrite_tree(equation, substitute) for equation in equations] if variances else list(equations)
    used = {node for each in result for node in ast.list_nodes(each) if isinstance(node, ast.Name)}
    square_root = ast.Name(("sqrt",))
    return result + [
        ast.Definition(sd, ast.Call(square_root, (variance,)), span=variance.span)
        for sd, variance in variances.items()
        if sd in used
    ]
