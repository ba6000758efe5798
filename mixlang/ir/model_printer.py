"""Prints a checked model, for `mixlang check --dump ir`."""

from collections.abc import Iterator

from mixlang.ir.expressions import Expr
from mixlang.ir.model import CheckedModel
from mixlang.ir.printer import format_distribution, format_ir_expression


def format_checked_model(model: CheckedModel) -> str:
    """Return the design, parameters, distributions and effect roles of `model`, one on each line."""
    sections = (_iter_design_lines, _iter_parameter_lines, _iter_equation_lines, _iter_effect_lines)
    return "\n".join(line for iter_lines in sections for line in iter_lines(model))


def _iter_design_lines(model: CheckedModel) -> Iterator[str]:
    rows = model.design.rows
    yield f"rows {rows.size}: values [{', '.join(rows.values)}], indices [{', '.join(rows.codes)}]"
    for name, dimension in model.design.dimensions.items():
        yield f"dimension {name}: {len(dimension.labels)} levels"


def _iter_parameter_lines(model: CheckedModel) -> Iterator[str]:
    for name, parameter in model.parameters.items():
        kind = "real" if parameter.kind == "free" else parameter.kind
        shape = f"[{parameter.dimension}]" if parameter.dimension else ""
        bounds = _format_fields(model, lower=parameter.lower, upper=parameter.upper)
        yield f"parameter {name}: {kind}{shape}{bounds}"


def _iter_equation_lines(model: CheckedModel) -> Iterator[str]:
    for prior in model.priors:
        names = f"ordered({', '.join(prior.names)})" if prior.ordered else ", ".join(prior.names)
        shift = _format_fields(model, shift=prior.shift)
        if prior.dependence:
            shift += f", {prior.dependence.description}"
        if prior.covariance:
            shift += f", {prior.covariance.kind}={prior.covariance.name}"
        yield f"prior {names}" + f" ~ {format_distribution(prior.distribution, model)}{shift}" * (
            not prior.members
        )
        for member in prior.members:
            shift = _format_fields(model, shift=member.shift)
            yield f"prior {member.names[0]} ~ {format_distribution(member.distribution, model)}{shift}"
    for likelihood in model.likelihoods:
        keys = {"weight": likelihood.weight, "condition": likelihood.condition, "missing": likelihood.missing}
        clauses = "".join(f", {name}={key}" for name, key in keys.items() if key)
        yield f"likelihood {likelihood.name} ~ {format_distribution(likelihood.distribution, model)}{clauses}"
        if dependence := likelihood.dependence:
            structure = dependence.structure
            arguments = [format_ir_expression(expr, model) for expr in structure.exprs]
            yield f"{dependence.description}: {structure.correlation_name or ', '.join(arguments)}"
    for quantity in model.derived:
        yield f"derived {quantity.name} = {format_ir_expression(quantity.expr, model)}"


def _iter_effect_lines(model: CheckedModel) -> Iterator[str]:
    if model.population_effects:
        yield f"population effects {', '.join(effect.label for effect in model.population_effects)}"
    for function in model.functions:
        yield f"function {function.name}: {function.role}, coefficients {', '.join(function.coefficients)}"
    for effect in model.group_effects:
        details = _format_fields(model, location=effect.location, sd=effect.sd, multiplier=effect.multiplier)
        yield f"group effect {effect.parameter}: {effect.term} by {effect.group}{details}"


def _format_fields(model: CheckedModel, **fields: Expr | None) -> str:
    return "".join(f", {name}={format_ir_expression(expr, model)}" for name, expr in fields.items() if expr)
