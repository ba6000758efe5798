"""Prints a resolved program, for `mixlang check --dump resolved`."""

from mixlang.compiler.resolve.distributions import ResolvedDistribution
from mixlang.compiler.resolve.expressions import (
    FullSlice,
    InlinedDefinition,
    LabelIndex,
    LevelIndex,
    ParameterReference,
    ResolvedCall,
    ResolvedExpr,
    ResolvedIndex,
)
from mixlang.compiler.resolve.program import ResolvedProgram
from mixlang.ir.data_expressions import DataExpr


def format_resolved_program(program: ResolvedProgram) -> str:
    """Return the filters, likelihoods, priors and reported definitions of `program`."""
    lines = [f"where {_format_expression(condition)}" for condition in program.filters]
    for likelihood in program.likelihoods:
        outcomes = ", ".join(map(_format_expression, likelihood.outcomes))
        clauses = "".join(
            f", {name}={value.key}"
            for name, value in vars(likelihood.clauses).items()
            if isinstance(value, DataExpr)
        )
        lines.append(f"likelihood {outcomes} ~ {_format_distribution(likelihood.distribution)}{clauses}")
        if dependence := likelihood.dependence:
            arguments = ", ".join(map(_format_expression, dependence.iter_arguments()))
            lines.append(f"residuals {dependence.name}({arguments})")
    for prior in program.priors:
        targets, kind = prior.declaration.targets, prior.declaration.kind
        names = ", ".join(target.name + "[.]" * bool(target.index_variables) for target in targets)
        left = f"{kind}({names})" if kind in ("ordered", "centered") else names
        lines.append(f"prior {left} ~ {_format_distribution(prior.distribution)}")
    lines += [
        f"derived {target.name} = {_format_expression(expr)}"
        for target, expr in program.reported_definitions.items()
    ]
    return "\n".join(lines)


def _format_distribution(distribution: ResolvedDistribution) -> str:
    arguments = [_format_distribution(child) for child in distribution.children]
    for name, expr in distribution.args.items():
        bound_argument = distribution.bound_arguments.get(name)
        # `var=` and `precision=` are converted to an sd only during elaboration.
        keyword = bound_argument.keyword if bound_argument else None
        arguments.append(f"{keyword or name}={_format_expression(expr)}")
    if distribution.correlation:
        arguments.append(f"correlation={_format_expression(distribution.correlation)}")
    return f"{distribution.name}({', '.join(arguments)})"


def _format_expression(expr: ResolvedExpr) -> str:
    match expr:
        case DataExpr():
            return expr.key if expr.kind == "number" else f"data({expr.key})"
        case ParameterReference():
            columns = "".join(f", times {column.key}" for _, column in expr.columns)
            return f"param({expr.name}{_format_index(expr.index)}{columns})"
        case InlinedDefinition():
            return _format_expression(expr.body)
        case ResolvedCall(function, args) if len(args) > 1 and not function.isidentifier():
            return f"({f' {function} '.join(map(_format_expression, args))})"
        case ResolvedCall(function, args):
            return f"{function}({', '.join(map(_format_expression, args))})"


def _format_index(index: ResolvedIndex) -> str:
    match index:
        case None:
            return ""
        case LevelIndex():
            return "[.]"
        case FullSlice():
            return "[:]"
        case LabelIndex(label):
            return f"[{label!r}]"
        case _:
            return f"[{', '.join(column.key for column in index)}]"
