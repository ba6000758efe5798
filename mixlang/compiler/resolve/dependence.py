"""Resolves a residual structure around a likelihood, such as `AR(N(mu[i], sigma), phi, time=t[i])`."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from mixlang.common.errors import MixlangError, Span
from mixlang.compiler.limits import MAX_LAG
from mixlang.compiler.resolve.declarations import PriorDeclaration
from mixlang.compiler.resolve.expressions import (
    FullSlice,
    ParameterReference,
    ResolvedCall,
    ResolvedExpr,
    unwrap_definitions,
)
from mixlang.compiler.resolve.resolver import Resolver
from mixlang.compiler.resolve.scopes import ROW_SCOPE, SCALAR_SCOPE
from mixlang.ir.data_expressions import DataExpr
from mixlang.syntax import ast

# The names of the positional arguments that follow the distribution.
_ARGUMENT_NAMES = {
    "AR": ("phi",),
    "MA": ("theta",),
    "ARMA": ("phi", "theta"),
    "StationaryAR": ("phi",),
    "StationaryMA": ("theta",),
    "StationaryARMA": ("phi", "theta"),
    "CompoundSymmetry": ("rho",),
    "Unstructured": ("R",),
}
_ORDER_KEYWORDS = {"phi": "p", "theta": "q"}


@dataclass(frozen=True)
class ResolvedDependence:
    """A call of the structure `name`. `orders` holds the length of each argument written as `phi[.]`."""

    name: str
    args: Mapping[str, ResolvedExpr]
    orders: Mapping[str, int]
    time: DataExpr
    groups: tuple[DataExpr, ...]
    span: Span | None

    def iter_arguments(self) -> Iterator[ResolvedExpr]:
        """Yield the parameters' expressions, the time and the grouping columns."""
        yield from (*self.args.values(), self.time, *self.groups)


def is_residual_structure(expr: ast.Expr) -> bool:
    """Return whether `expr` is a call of a residual structure."""
    return isinstance(expr, ast.Call) and expr.function.id in _ARGUMENT_NAMES


def split_dependence(resolver: Resolver, expr: ast.Expr) -> tuple[ast.Expr, ResolvedDependence | None]:
    """Return the distribution inside the residual structure `expr`, and the structure, if it is one."""
    if not (isinstance(expr, ast.Call) and is_residual_structure(expr)):
        return expr, None
    name, keywords = expr.function.id, {key.id: value for key, value in expr.keywords}
    argument_names = _ARGUMENT_NAMES[name]
    allowed_keywords = {"time", "by", *(_ORDER_KEYWORDS.get(argument) for argument in argument_names)}
    if (
        len(expr.args) != len(argument_names) + 1
        or len(keywords) != len(expr.keywords)
        or not {"time"} <= keywords.keys() <= allowed_keywords
    ):
        fix = f"write {name}(N(mu[i], sigma), {', '.join(argument_names)}, time=t[i], by=g[i])"
        raise MixlangError(f"`{name}` has invalid arguments.", expr.span, fix)
    args, orders = {}, {}
    for argument, value in zip(argument_names, expr.args[1:], strict=True):
        if argument in _ORDER_KEYWORDS:
            keyword = _ORDER_KEYWORDS[argument]
            args[argument], orders[argument] = _resolve_lags(resolver, value, keyword, keywords.get(keyword))
        else:
            args[argument] = resolver.resolve_numeric(value, SCALAR_SCOPE)
    by = keywords.get("by", ast.Vector(()))
    time, *groups = (
        _resolve_column(resolver, value, f"The `{keyword}` of `{name}`")
        for keyword, value in [
            ("time", keywords["time"]),
            *(("by", group) for group in (by.items if isinstance(by, ast.Vector) else [by])),
        ]
    )
    if time is None or None in groups:  # the error is already reported
        return expr.args[0], None
    return expr.args[0], ResolvedDependence(name, args, orders, time, tuple(filter(None, groups)), expr.span)


def split_latent_dependence(
    resolver: Resolver, declaration: PriorDeclaration
) -> tuple[PriorDeclaration, ResolvedDependence | None]:
    """Return the prior of a vector in `declaration` without its `StationaryAR`, and that structure."""
    right, (target, *others) = declaration.right, declaration.targets
    is_vector = declaration.kind == "independent" and target.index_variables and not others
    if not (is_vector and isinstance(right, ast.Call) and right.function.id == "StationaryAR"):
        return declaration, None
    innovation, dependence = split_dependence(resolver, right)
    return replace(declaration, right=innovation), dependence


def _resolve_column(resolver: Resolver, expr: ast.Expr, role: str) -> DataExpr | None:
    column = resolver.resolve_data(expr, ROW_SCOPE, role)
    if column and not column.is_rowwise:
        raise MixlangError(f"{role} must be a column, got `{column.key}`.", expr.span, "write x[i]")
    return column


def _resolve_lags(
    resolver: Resolver, expr: ast.Expr, keyword: str, order_expr: ast.Expr | None
) -> tuple[ResolvedExpr, int]:
    """Return the coefficients `expr` and their count, which `order_expr` states for a vector `phi[.]`."""
    if isinstance(expr, ast.Index) and expr.indices == (ast.Dot(),):
        order = 1 if order_expr is None else parse_order(keyword, order_expr)
        return ParameterReference(expr.name.parts, FullSlice(), span=expr.span), order
    coefficients = resolver.resolve_expression(expr, SCALAR_SCOPE)
    body = unwrap_definitions(coefficients)
    if not (isinstance(body, ResolvedCall) and body.function == "vector"):
        body = ResolvedCall("vector", (resolver.resolve_numeric(expr, SCALAR_SCOPE),), span=expr.span)
    order = parse_order(keyword, order_expr or ast.Number(float(len(body.args)), span=expr.span))
    if order != len(body.args):
        message = f"`{keyword}` is {order}, but the number of coefficients is {len(body.args)}."
        raise MixlangError(message, expr.span, "write a vector parameter, as in phi[.], or list them: [a, b]")
    return body, order


def parse_order(keyword: str, expr: ast.Expr, minimum: int = 1) -> int:
    """Return `expr`, the value of `keyword`, as a number of lags that is at least `minimum`."""
    if isinstance(expr, ast.Number) and expr.value in range(minimum, MAX_LAG + 1):
        return int(expr.value)
    actual = f"{expr.value:g}" if isinstance(expr, ast.Number) else expr.span and expr.span.text
    message = f"`{keyword}` must be an integer from {minimum} to {MAX_LAG}, got {actual}."
    raise MixlangError(message, expr.span, f"write {keyword}=1")
