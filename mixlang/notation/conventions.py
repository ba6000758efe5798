"""Names that books give a fixed meaning: variances, an undefined covariance and ordinal thresholds."""

import re
from collections.abc import Collection, Sequence
from dataclasses import replace

from mixlang.common.errors import MixlangError
from mixlang.distributions.spec import find_distribution_spec
from mixlang.notation.subscripts import split_name
from mixlang.syntax import ast
from mixlang.syntax.tree import create_index, get_left_sides, select_equations

_VARIANCE_NAME = re.compile(
    r"(?:tau|τ)_?(?:pi|π|beta|β)?_?(\d)\1+"  # a diagonal entry of a covariance matrix
    r"|(?:tau|τ)_(?:pi|π)"  # Raudenbush and Bryk's variance at level 2 of 3
    r"|[Vv]_[ijk]+"  # a sampling variance in a meta-analysis
    r"|(?:sigma|σ|tau|τ)(?:2|_?sq)(?:_.+)?"
)
_COVARIANCE_NAME = re.compile(r"(?:T|Tau|Omega|Ω|Psi|Ψ|G|D)(_.+)?")


def apply_conventions(statements: Sequence[ast.Statement]) -> list[ast.Statement]:
    """Return `statements` with the conventional names in them spelled as in the core notation."""
    equations = select_equations(statements)
    declared_names = {left for equation in equations for left in get_left_sides(equation)}
    thresholds = {name for each in equations if (name := _get_thresholds(each.right))} - declared_names
    return [
        _normalize_variance(_imply_covariance(_index_thresholds(each, thresholds), declared_names))
        if isinstance(each, ast.Tilde)
        else each
        for each in statements
    ]


def _get_thresholds(expr: ast.Expr) -> ast.Name | None:
    match expr:
        case ast.Call(function, (_, ast.Name() as name)) if spec := find_distribution_spec(function.id):
            return name if spec.is_ordinal else None
    return None


def _index_thresholds(statement: ast.Tilde, thresholds: Collection[ast.Expr]) -> ast.Tilde:
    """Return `kappa_k ~ D` as `kappa[k] ~ D` if `kappa` is among `thresholds`."""
    match statement.left:
        case (ast.Name() as name,) if (split := split_name(name)) and split[0] in thresholds:
            if split[1] in ("c", "k"):
                return replace(statement, left=(create_index(split[0], split[1], name.span),))
    return statement


def _imply_covariance(statement: ast.Tilde, declared_names: Collection[ast.Expr]) -> ast.Tilde:
    """Return a stack with an undefined `T` as one with an undefined `Sigma`, which implies its parts."""
    match statement:
        case ast.Tilde((ast.Vector(),), ast.Call(_, (mean, ast.Name() as name)) as call):
            if name not in declared_names and (match := _COVARIANCE_NAME.fullmatch(name.id)):
                covariance = replace(name, parts=(f"Sigma{match[1] or ''}",))
                return replace(statement, right=replace(call, args=(mean, covariance)))
    return statement


def _normalize_variance(statement: ast.Tilde) -> ast.Tilde:
    """Return `N(mu, var=s^2)` as `N(mu, sd=s)`. Raise if a positional sd has the name of a variance."""
    call = statement.right
    spec = find_distribution_spec(call.function.id) if isinstance(call, ast.Call) else None
    if not (spec and spec.is_normal) or isinstance(statement.left[0], ast.Vector):
        return statement
    match call:
        case ast.Call(function, (_, ast.Name() as scale)) if _VARIANCE_NAME.fullmatch(scale.id):
            message = f"`{scale.id}` has two readings: a variance, and the sd that `{function.id}` takes."
            raise MixlangError(message, scale.span, f"write var={scale.id} or sd={scale.id}")
        case ast.Call(_, _, ((keyword, ast.Binary("^", ast.Name() as sd, ast.Number(2))),)):
            if keyword.id == "var":
                return replace(
                    statement, right=replace(call, keywords=((replace(keyword, parts=("sd",)), sd),))
                )
    return statement
