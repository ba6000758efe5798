"""Resolves the calls of unknown functions, declared as `f(.) ~ Spline(...)`, and of bases such as `poly`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from mixlang.common.errors import MixlangError
from mixlang.common.messages import format_list, format_source_span
from mixlang.compiler.resolve.declarations import ROW_VARIABLES
from mixlang.compiler.resolve.expressions import FunctionCall, ResolvedExpr
from mixlang.ir.bases import BasisSpec, OptionValue
from mixlang.ir.data_expressions import DataExpr, make_basis_column
from mixlang.model_data.bases.evaluation import locate_errors
from mixlang.model_data.bases.inputs import BasisRequest
from mixlang.model_data.bases.registry import BASIS_KINDS, FUNCTION_PRIORS
from mixlang.syntax import ast
from mixlang.syntax.printer import format_expression

if TYPE_CHECKING:
    from mixlang.compiler.resolve.resolver import Resolver
    from mixlang.compiler.resolve.scopes import ResolutionScope


@dataclass(frozen=True)
class _Arguments:
    """The keywords of a basis, as constants and as unresolved expressions."""

    options: tuple[tuple[str, OptionValue], ...]
    others: Mapping[str, ast.Expr]


def read_option(name: str, expr: ast.Expr) -> OptionValue:
    """Return the value of the literal `expr`, which is the option `name`."""
    match expr:
        case ast.Number(value) | ast.Text(value):
            return value
        case ast.Unary("-", ast.Number(number)):
            return -number
        case ast.Binary("/", ast.Number(numerator), ast.Number(denominator)) if denominator:
            return numerator / denominator
        case ast.Vector(items) if not any(isinstance(item, ast.Vector) for item in items):
            values = (read_option(name, item) for item in items)
            return tuple(value for value in values if not isinstance(value, tuple))
    message = f"`{name}` must be a literal number or text, got `{format_expression(expr)}`."
    raise MixlangError(message, expr.span, "write its value")


def _split_keywords(call: ast.Call, other_names: Sequence[str]) -> _Arguments:
    option_names = BASIS_KINDS[call.function.id].options
    for name, _ in call.keywords:
        if name.id not in (*option_names, *other_names):
            fix = f"it takes {format_list([*other_names, *option_names])}"
            raise MixlangError(f"`{call.function.id}` has no argument `{name.id}`.", name.span, fix)
    keywords = {name.id: value for name, value in call.keywords}
    return _Arguments(
        tuple((name, read_option(name, keywords[name])) for name in option_names if name in keywords),
        {name: keywords[name] for name in other_names if name in keywords},
    )


def _resolve_inputs(
    resolver: Resolver, call: ast.Call, exprs: Sequence[ast.Expr], scope: ResolutionScope
) -> list[DataExpr] | None:
    """Resolve the arguments `exprs` of `call` to columns. Return None after reporting an error."""
    name = call.function.id
    if scope.variables != ROW_VARIABLES:
        raise MixlangError(
            f"`{name}()` has a value for each row.", call.span, "use it in a line with [i] on the left"
        )
    inputs = [resolver.resolve_data(expr, scope, f"The argument of `{name}`") for expr in exprs]
    for item, expr in zip(inputs, exprs, strict=True):
        if item and not item.is_rowwise:
            message = f"`{name}` needs a column, but `{format_source_span(expr.span)}` is one value."
            raise MixlangError(message, expr.span, "name the options, as in degree=2")
    return None if None in inputs else list(filter(None, inputs))


def resolve_basis_column(resolver: Resolver, call: ast.Call, scope: ResolutionScope) -> DataExpr | None:
    """Resolve `call`, such as `poly(x[i], degree=2, column=1)`. Return None after reporting an error."""
    name, arguments = call.function.id, _split_keywords(call, ["column"])
    count_columns = BASIS_KINDS[name].count_columns
    assert count_columns
    with locate_errors(call.span):
        count = count_columns(BasisRequest((), dict(arguments.options)))
    column = arguments.others.get("column")
    if len(call.args) != 1 or not isinstance(column, ast.Number) or column.value not in range(1, count + 1):
        fix = f"write {name}(x[i], {BASIS_KINDS[name].options[0]}=3, column=1), with a term for each column"
        raise MixlangError(f"`{name}` takes one predictor and a `column` from 1 to {count}.", call.span, fix)
    if (inputs := _resolve_inputs(resolver, call, call.args, scope)) is None:
        return None
    key = f"{name}({', '.join([inputs[0].key, *(f'{k}={v!r}' for k, v in arguments.options)])})"
    return make_basis_column(
        BasisSpec(key, name, arguments.options), inputs, int(column.value) - 1, call.span
    )


def resolve_function_call(resolver: Resolver, call: ast.Call, scope: ResolutionScope) -> FunctionCall | None:
    """Resolve `call` of a function that has a prior. Return None after reporting an error."""
    name = call.function.id
    prior = resolver.declarations.functions[name].right
    if not isinstance(prior, ast.Call) or prior.function.id not in FUNCTION_PRIORS or prior.args:
        message = f"A function's prior is {format_list(FUNCTION_PRIORS, conjunction='or')}, with keywords."
        raise MixlangError(
            message, prior.span, f"write {name}(.) ~ Spline(sd=sigma_{name}, slope=b_{name}, k=10)"
        )
    kind = BASIS_KINDS[prior.function.id]
    arguments, by = _split_keywords(prior, kind.hyperparameters), [value for _, value in call.keywords]
    if not call.args or any(key.id != "by" for key, _ in call.keywords):
        raise MixlangError(f"`{name}` takes columns, and optionally `by`.", call.span, f"write {name}(x[i])")
    if kind.is_univariate and (call.args[1:] or by):
        raise MixlangError(f"`{name}` takes one column.", call.span, f"write {name}(x[i])")
    spec = BasisSpec(
        name, prior.function.id, arguments.options, bool(by), is_discrete=kind.role == "monotonic"
    )
    match by:
        case [ast.Binary("==", factor, ast.Text(level))]:
            by, spec = [factor], replace(spec, by_level=level)
    if (inputs := _resolve_inputs(resolver, call, [*call.args, *by], scope)) is None:
        return None
    hyperparameters = {
        key: tuple(
            resolver.resolve_numeric(item, replace(scope, variables=(), allows_unindexed=False))
            for item in (value.items if isinstance(value, ast.Vector) else [value])
        )
        for key, value in arguments.others.items()
    }
    column = make_basis_column(spec, inputs, 0, call.span)
    args: tuple[ResolvedExpr, ...] = (column, *(item for items in hyperparameters.values() for item in items))
    return FunctionCall(name, args, column, hyperparameters, prior.span, span=call.span)
