"""Separates the matrix from a prior whose levels are correlated: `MVNormal(0, s^2 * A)` or `ICAR(W, s)`."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Literal

from mixlang.common.diagnostic_collector import DiagnosticCollector
from mixlang.common.errors import MixlangError, Span
from mixlang.common.messages import format_source_span
from mixlang.compiler.resolve.declarations import PriorDeclaration, walk_ast, walk_program
from mixlang.compiler.resolve.distributions import is_joint
from mixlang.syntax import ast


@dataclass(frozen=True)
class MatrixReference:
    """The use of the matrix `name` in a prior."""

    name: str
    kind: Literal["covariance", "adjacency"]
    span: Span | None


def collect_matrix_names(program: ast.Program, collector: DiagnosticCollector) -> set[str]:
    """Return the matrices that `program` declares, and add duplicate and unused ones to `collector`."""
    names: set[str] = set()
    for statement in program.statements:
        if isinstance(statement, ast.MatrixInput):
            name = statement.name
            if name.id in names:
                collector.add(f"The matrix `{name.id}` is declared twice.", name.span, "keep one of the two")
            elif sum(node == name for node in walk_program(program)) == 1:
                fix = f"remove it, or write u[.] ~ MVNormal(0, sigma_u^2 * {name.id})"
                collector.add(f"The matrix `{name.id}` is declared but never used.", name.span, fix)
            names.add(name.id)
    return names


def split_level_covariance(
    declaration: PriorDeclaration, matrix_names: Collection[str]
) -> tuple[PriorDeclaration, MatrixReference | None]:
    """Return `declaration` as it would be with independent levels, and the matrix that correlates them."""
    call = declaration.right
    if isinstance(call, ast.Call) and call.function.id.lower() == "icar":
        right, reference = _split_icar(call, matrix_names)
    elif isinstance(call, ast.Call) and is_joint(call) and _has_matrix(call, matrix_names):
        right, reference = _split_mvnormal(call, matrix_names)
    else:
        return declaration, None
    expected_kind = "multivariate" if is_joint(right) else "independent"
    if declaration.kind != expected_kind or not declaration.targets[0].index_variables:
        raise MixlangError(
            f"`{format_source_span(call.span)}` is the prior of "
            f"{'a stack of vectors' if is_joint(right) else 'one vector'}.",
            declaration.span,
            "write u[.] ~ MVNormal(0, sigma_u^2 * A), or [u[.], v[.]] ~ MVNormal(0, kron(Sigma, A))",
        )
    return replace(declaration, right=right), reference


def _has_matrix(call: ast.Call, matrix_names: Collection[str]) -> bool:
    return any(
        isinstance(node, ast.Name) and (node.id in matrix_names or node.id == "kron")
        for covariance in call.args[1:]
        for node in walk_ast(covariance)
    )


def _make_normal(mean: ast.Expr, keyword: str, value: ast.Expr, span: Span | None) -> ast.Call:
    return ast.Call(ast.Name(("N",), span=span), (mean,), ((ast.Name((keyword,)), value),), span=span)


def _validate_matrix_name(name: ast.Name, matrix_names: Collection[str]) -> None:
    if name.id not in matrix_names:
        raise MixlangError(f"`{name.id}` is not a matrix.", name.span, f'add matrix {name.id} "file.csv"')


def _split_icar(call: ast.Call, matrix_names: Collection[str]) -> tuple[ast.Expr, MatrixReference]:
    match call.args, call.keywords:
        case ((ast.Name() as name, sd), ()) | ((ast.Name() as name,), ((ast.Name(("sd",)), sd),)):
            _validate_matrix_name(name, matrix_names)
            right = _make_normal(ast.Number(0.0, span=call.span), "sd", sd, call.span)
            return right, MatrixReference(name.id, "adjacency", name.span)
    raise MixlangError("`ICAR` takes an adjacency matrix and an sd.", call.span, "write ICAR(W, sigma_u)")


def _split_mvnormal(call: ast.Call, matrix_names: Collection[str]) -> tuple[ast.Expr, MatrixReference]:
    if len(call.args) != 2 or call.keywords:
        raise MixlangError("`MVNormal` takes a mean and a covariance.", call.span, "write MVNormal(0, Sigma)")
    mean, covariance = call.args
    variance: ast.Expr
    match covariance:
        case ast.Call(ast.Name(("kron",)), (stack_covariance, ast.Name() as name), ()):
            _validate_matrix_name(name, matrix_names)
            right = replace(call, args=(mean, stack_covariance))
            return right, MatrixReference(name.id, "covariance", name.span)
        case ast.Name() as name:
            variance = ast.Number(1.0, span=name.span)
        case ast.Binary("*", variance, ast.Name() as name) if name.id in matrix_names:
            pass
        case ast.Binary("*", ast.Name() as name, variance) if name.id in matrix_names:
            pass
        case _:
            raise MixlangError(
                f"`{format_source_span(covariance.span)}` is not a variance times a matrix.",
                covariance.span,
                "write sigma_u^2 * A, or kron(Sigma, A) for a stack",
            )
    _validate_matrix_name(name, matrix_names)
    match variance:
        case ast.Binary("^", sd, ast.Number(2)) | (ast.Number(1) as sd):
            right = _make_normal(mean, "sd", sd, call.span)
        case _:
            right = _make_normal(mean, "var", variance, call.span)
    return right, MatrixReference(name.id, "covariance", name.span)
