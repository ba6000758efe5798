"""Resolves function calls, including summaries of columns such as `mean(x)`."""

from dataclasses import replace
from typing import TYPE_CHECKING

from mixlang.common.errors import MixlangError, Span
from mixlang.common.messages import find_closest_name, format_count, format_source_span
from mixlang.compiler.resolve.expressions import (
    ERROR_EXPR,
    LabelIndex,
    ResolvedCall,
    ResolvedExpr,
)
from mixlang.compiler.resolve.functions import resolve_basis_column, resolve_function_call
from mixlang.compiler.resolve.scopes import UNINDEXED_SCOPE, ResolutionScope
from mixlang.distributions.spec import find_distribution_spec
from mixlang.functions.registry import FUNCTION_ALIASES, FUNCTION_ARITY
from mixlang.ir.data_expressions import (
    DataExpr,
    make_operation,
    make_statistic,
)
from mixlang.model_data.bases.registry import DATA_BASES
from mixlang.model_data.evaluator import REDUCTIONS
from mixlang.syntax import ast

if TYPE_CHECKING:
    from mixlang.compiler.resolve.resolver import Resolver

SYNONYMS = {**FUNCTION_ALIASES, "centre": "center"}
SUMMARY_FUNCTIONS = (*REDUCTIONS, "scale", "center")


def resolve_call(resolver: Resolver, call: ast.Call, scope: ResolutionScope) -> ResolvedExpr:
    """Resolve `call` in `scope` as a model's function, a basis, a summary or a built-in function."""
    function = SYNONYMS.get(call.function.id, call.function.id)
    if call.function.id in resolver.declarations.functions:
        return resolve_function_call(resolver, call, scope) or ERROR_EXPR
    if function in DATA_BASES:
        return resolve_basis_column(resolver, call, scope) or ERROR_EXPR
    if function in SUMMARY_FUNCTIONS:
        return _resolve_summary(resolver, function, call, scope)
    if function not in (*FUNCTION_ARITY, "softmax"):
        raise _make_unknown_function_error(call)
    if call.keywords or len(call.args) != FUNCTION_ARITY.get(function, max(2, len(call.args))):
        expected_count = (
            format_count(FUNCTION_ARITY[function], "argument")
            if function in FUNCTION_ARITY
            else "2 or more arguments"
        )
        example = {"ifelse": "condition, a, b", "softmax": "0, z2[i], z3[i]"}.get(function, "x")
        raise MixlangError(f"`{function}` takes {expected_count}.", call.span, f"write {function}({example})")
    args = [resolver.resolve_numeric(arg, scope) for arg in call.args]
    if function == "softmax":
        return ResolvedCall(function, tuple(args), span=call.span)
    return apply_function(function, args, call.span)


def _resolve_summary(
    resolver: Resolver, function: str, call: ast.Call, scope: ResolutionScope
) -> ResolvedExpr:
    if len(call.args) != 1 or [name.id for name, _ in call.keywords] not in ([], ["by"]):
        fix = f"write {function}(x) or {function}(x, by=g)"
        fix += "; for the larger of two values, ifelse(a > b, a, b)" if function in ("min", "max") else ""
        raise MixlangError(f"`{function}` takes one column.", call.span, fix)
    groups = [g for _, by in call.keywords for g in (by.items if isinstance(by, ast.Vector) else [by])]
    arguments = [*call.args, *groups]
    resolved_arguments = [
        resolver.resolve_data(arg, UNINDEXED_SCOPE, f"The argument of `{function}`") for arg in arguments
    ]
    if len(data_exprs := [data_expr for data_expr in resolved_arguments if data_expr]) < len(
        resolved_arguments
    ):
        return ERROR_EXPR
    for data_expr, arg in zip(data_exprs, arguments, strict=True):
        if not data_expr.is_rowwise:
            message = f"`{function}` needs a column, but `{format_source_span(arg.span)}` is one value."
            raise MixlangError(message, arg.span, "name a column, without quotes")
    result = _build_summary(function, data_exprs[0], data_exprs[1:], call.span)
    if result.is_rowwise and (not scope.variables or isinstance(scope.level, LabelIndex)):
        message = f"`{format_source_span(call.span)}` has many values, but the left side has one."
        raise MixlangError(message, call.span, "put [i] on the left")
    return result


def apply_function(function: str, args: list[ResolvedExpr], span: Span | None) -> ResolvedExpr:
    """Return `function` applied to `args`, as a data expression if every argument is one."""
    data = [arg for arg in args if isinstance(arg, DataExpr)]
    if len(data) == len(args):
        return make_operation(function, *data, span=span)
    return ResolvedCall(function, tuple(args), span=span)


def _build_summary(function: str, column: DataExpr, groups: list[DataExpr], span: Span | None) -> DataExpr:
    if function in REDUCTIONS:
        return make_statistic(function, column, groups, span)
    centred = make_operation("-", column, make_statistic("mean", column, groups, span), span=span)
    if function == "scale":
        centred = make_operation("/", centred, make_statistic("sd", column, groups, span), span=span)
    return replace(centred, key=make_statistic(function, column, groups).key, is_abbreviated=True)


def _make_unknown_function_error(call: ast.Call) -> MixlangError:
    name, span = call.function.id, call.function.span
    if name == "diag":
        fix = "write Sigma = diag(s1, s2) * R * diag(s1, s2), and give Sigma to an MVNormal"
        return MixlangError("`diag` belongs in the covariance of an MVNormal.", span, fix)
    closest_name = find_closest_name(name, [*FUNCTION_ARITY, *SUMMARY_FUNCTIONS, "softmax"])
    if find_distribution_spec(name.removesuffix("+")) and not (
        closest_name and closest_name.lower() == name.lower()
    ):
        fix = f"give a parameter this prior, as in b ~ {format_source_span(call.span)}, and use its name here"
        return MixlangError(f"`{name}` is a distribution, where a value is needed.", span, fix)
    fix = (
        f"did you mean `{closest_name}`?"
        if closest_name
        else f"the functions are {', '.join([*FUNCTION_ARITY, *SUMMARY_FUNCTIONS])}"
    )
    return MixlangError(f"`{name}` is not a function.", span, fix)
