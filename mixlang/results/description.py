"""`Model.check`: tables that describe a checked model before it is fitted."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import inf, nan, prod

import pandas as pd

from mixlang.backends.numpy import compute_prior_quantiles
from mixlang.common.errors import Diagnostic
from mixlang.common.messages import format_count
from mixlang.compiler.analyze.effect_roles import iter_linear_parts
from mixlang.functions.registry import LINK_NAMES
from mixlang.ir.contrasts import Coding
from mixlang.ir.data_expressions import DataExpr, walk_data_exprs
from mixlang.ir.distributions import (
    DistributionNode,
    iter_argument_exprs,
)
from mixlang.ir.expressions import Apply, Const, Expr, Linear, Ref, is_scalar
from mixlang.ir.model import CheckedModel, Likelihood, Prior
from mixlang.ir.printer import format_distribution, format_index, format_ir_expression
from mixlang.model_data.evaluator import get_coding
from mixlang.syntax.printer import format_statement
from mixlang.tables import DisplayTable, render

_MAX_DISPLAYED_LEVELS = 12  # of a factor whose coding is shown as a matrix


@dataclass(frozen=True, eq=False, repr=False)
class ModelDescription:
    """`grids` are all the tables, in the order of printing; `terms` and `priors` repeat some as data."""

    nobs: int
    parameter_count: int
    terms: pd.DataFrame  # a row for each term of each predictor
    priors: pd.DataFrame
    warnings: tuple[Diagnostic, ...]
    grids: tuple[DisplayTable, ...]

    def __repr__(self) -> str:
        return render(self.grids)

    def _repr_html_(self) -> str:
        return render(self.grids, "html")


def describe_model(model: CheckedModel) -> ModelDescription:
    """Return the terms, codings, group effects, priors and warnings of `model`."""
    parameter_count = count_free_parameters(model)
    predictors = [
        predictor
        for likelihood in model.likelihoods
        for predictor in _build_predictor_tables(likelihood, model)
    ]
    terms = pd.DataFrame(
        [(name, *row) for name, display_table in predictors for row in display_table.frame.itertuples()],
        columns=["Predictor", "Parameter", "Multiplies", "One for each"],
    )
    priors = build_prior_table(model)
    grids = [
        _build_overview(model, parameter_count),
        *_build_equation_tables(model),
        *(display_table for _, display_table in predictors),
        *_build_coding_tables(model),
        *_build_group_tables(model),
        priors,
    ]
    if model.warnings:
        grids.append(DisplayTable(pd.DataFrame(), "Warnings", tuple(map(str, model.warnings))))
    return ModelDescription(
        len(model.table), parameter_count, terms, priors.frame, model.warnings, tuple(grids)
    )


def count_free_parameters(model: CheckedModel) -> int:
    """Return the number of unconstrained scalars in the parameters of `model`."""

    def count_free_values(name: str) -> int:
        shape, kind = model.get_shape(name), model.parameters[name].kind
        return shape[0] * (shape[0] - 1) // 2 if kind == "correlation" else prod(shape) - (kind == "simplex")

    return sum(map(count_free_values, model.parameters))


def _build_overview(model: CheckedModel, parameter_count: int) -> DisplayTable:
    exclusions = [f"{model.rows_filtered:,} left out by `where`"] * bool(model.rows_filtered)
    exclusions += [f"{model.rows_dropped:,} dropped for missing values"] * bool(model.rows_dropped)
    notes = [
        f"Rows: {len(model.table):,}" + (f" ({', '.join(exclusions)})" if exclusions else ""),
        f"Parameters: {parameter_count:,}",
    ]
    for likelihood in model.likelihoods:
        note = f"Outcome: {likelihood.name} ~ {format_family_name(likelihood.distribution)}"
        note += f", with {likelihood.dependence.description}" if likelihood.dependence else ""
        note += f", with categories {', '.join(likelihood.categories)}" * bool(likelihood.categories)
        notes.append(note + ", with its Jacobian in the log-likelihood" * bool(likelihood.log_jacobian))
    notes += [
        f"{definition.name} = {format_ir_expression(definition.expr, model)}" for definition in model.derived
    ]
    statistics = model.transform_state["statistics"].items()
    notes += [f"{key} = {value:.6g}" for key, value in statistics if not key.startswith("centre of ")]
    return DisplayTable(pd.DataFrame(), "", tuple(notes))


def _build_equation_tables(model: CheckedModel) -> Iterator[DisplayTable]:
    """Yield the equations of `model` in the core notation, if its source has another."""
    if model.program.is_desugared:
        equations = tuple(map(format_statement, model.program.statements))
        yield DisplayTable(pd.DataFrame(), "Equations as read", equations)


def format_family_name(distribution: DistributionNode) -> str:
    """Return the name of `distribution` and of those that it wraps, without arguments."""
    children = ", ".join(map(format_family_name, distribution.children))
    return f"{distribution.display_name}({children})" if children else distribution.display_name


def _iter_named_arguments(
    distribution: DistributionNode, labels: tuple[str, ...]
) -> Iterator[tuple[str, Expr]]:
    def label_elements(name: str, values: tuple[Expr, ...]) -> Iterator[tuple[str, Expr]]:
        names = labels if len(labels) == len(values) else range(1, len(values) + 1)
        return ((f"{name}[{label}]", value) for label, value in zip(names, values, strict=True))

    if distribution.is_mixture:
        yield from label_elements("weight", distribution.own_exprs)
        for index, component in enumerate(distribution.children, 1):
            yield from ((f"{name}[{index}]", expr) for name, expr in _iter_named_arguments(component, ()))
    elif distribution.children:
        yield from _iter_named_arguments(distribution.children[0], ())
        if distribution.zero_probability is not None:
            yield "p_zero", distribution.zero_probability
    elif marginals := distribution.marginals:
        yield from label_elements("mean", tuple(filter(None, (entry.location for entry in marginals))))
        yield from label_elements("sd", tuple(filter(None, (entry.scale for entry in marginals))))
        if nu := marginals[0].get_argument("nu"):
            yield "nu", nu
    else:
        (call,) = distribution.family_calls
        for name, value in call.args.items():
            if not isinstance(value, tuple):
                yield name, value
            elif not call.spec.is_ordinal:
                yield from label_elements("softmax", value)


def _build_predictor_tables(
    likelihood: Likelihood, model: CheckedModel
) -> Iterator[tuple[str, DisplayTable]]:
    for name, expr in _iter_named_arguments(
        likelihood.distribution, likelihood.categories or likelihood.outcomes
    ):
        if isinstance(expr, Apply) and expr.function in LINK_NAMES:
            name, expr = f"{LINK_NAMES[expr.function]}({name})", expr.args[0]
        terms = list(dict.fromkeys(term for part in iter_linear_parts(expr) for term in part.terms))
        if not terms or is_scalar(expr):
            continue
        rows = [
            (
                " * ".join(
                    format_ir_expression(part, model)
                    for part in (term.scale, _drop_row_index(term.ref))
                    if part
                ),
                format_ir_expression(term.column, model),
                format_index(term.ref.index, model) if isinstance(term.ref.index, str) else "",
            )
            for term in terms
            if term.ref.name not in model.basis_coefficients
        ]
        rows += [
            (f"{vector}[.]", format_count(model.get_shape(vector)[0], "basis column"), "")
            for vector in dict.fromkeys(term.ref.name for term in terms)
            if vector in model.basis_coefficients
        ]
        table = pd.DataFrame(rows, columns=["Parameter", "Multiplies", "One for each"]).set_index("Parameter")
        notes = []
        if isinstance(expr, Apply):
            notes = [f"Not linear: {name} = {format_ir_expression(expr, model)}"]
        elif isinstance(expr, Linear) and expr.offset != Const(0.0):
            notes = [f"Offset: {format_ir_expression(expr.offset, model)}"]
        title = f"{name} of {likelihood.name}"
        yield title, DisplayTable(table, f"Terms in {title}", tuple(notes))


def _drop_row_index(ref: Ref) -> Ref:
    return Ref(ref.name) if isinstance(ref.index, str) else ref


def _collect_codings(model: CheckedModel) -> dict[DataExpr, Coding]:
    coded_factors = [
        part.args[0]
        for part in walk_data_exprs(*model.design_spec.data_exprs.values())
        if part.kind == "contrast"
    ]
    return {
        factor: get_coding(factor, model.design_spec.factors, model.transform_state)
        for factor in coded_factors
    }


def get_factor_codings(model: CheckedModel) -> dict[str, Coding]:
    """Return the coding of each coded factor of `model`, by its name."""
    return {factor.name: coding for factor, coding in _collect_codings(model).items()}


def _build_coding_tables(model: CheckedModel) -> Iterator[DisplayTable]:
    for factor, coding in _collect_codings(model).items():
        levels, title = coding.levels, f"Coding of {factor.name}: {coding.name}"
        if len(levels) > _MAX_DISPLAYED_LEVELS:
            yield DisplayTable(
                pd.DataFrame(),
                title,
                (f'{format_count(len(levels), "level")}, from "{levels[0]}" to "{levels[-1]}"',),
            )
            continue
        columns = {
            f"{factor.key}[{suffix}]": coding.get_weights(k) + 0.0 for k, suffix in enumerate(coding.suffixes)
        }
        table = pd.DataFrame(columns, index=pd.Index(levels, name="Level"))
        digits = {"half": 1, "successive": 3, "poly": 3, "matrix": 3}.get(coding.name, 0)
        yield DisplayTable(table, title, decimals=dict.fromkeys(columns, digits))


def _build_group_tables(model: CheckedModel) -> Iterator[DisplayTable]:
    correlation_names = {
        name: prior.distribution.correlation_name for prior in model.priors for name in prior.names
    }
    rows = [
        (
            effect.group,
            effect.term,
            model.get_shape(effect.parameter)[0],
            effect.parameter,
            format_ir_expression(effect.sd, model) if effect.sd else "",
            correlation_names.get(effect.parameter) or "",
        )
        for effect in sorted(model.group_effects, key=lambda effect: effect.group)
    ]
    if rows:
        table = pd.DataFrame(rows, columns=["Group", "Term", "Levels", "Parameter", "Sd", "Correlation"])
        yield DisplayTable(table.set_index(["Group", "Term"]), "Group effects")


def build_prior_table(model: CheckedModel) -> DisplayTable:
    """Return each prior of `model` as applied, with its central 95% interval if it is fully constant."""
    parameter_indices = {name: index for index, name in enumerate(model.parameters)}
    ranges: dict[str, tuple[float, float]] = {}
    rows = []
    priors = [member for prior in model.priors for member in prior.members or (prior,)]
    for prior in sorted(priors, key=lambda prior: parameter_indices[prior.names[0]]):
        shape, text = model.get_shape(prior.names[0]), format_distribution(prior.distribution, model)
        if prior.dependence:
            text += f", marginally; {prior.dependence.description}"
        if prior.covariance:
            text += f", levels correlated by the {prior.covariance.kind} matrix {prior.covariance.name}"
            ranges[f"{text} {shape}"] = nan, nan
        if (key := f"{text} {shape}") not in ranges:
            ranges[key] = _compute_central_interval(prior.distribution, shape[0] if shape else 1)
        rows.append(
            (_format_prior_target(prior, model), text, *ranges[key], prior.span.line if prior.span else 0)
        )
    table = pd.DataFrame(rows, columns=["Parameter", "Prior", "Q2.5", "Q97.5", "Line"]).set_index("Parameter")
    notes = ["T[lower, upper] truncates and renormalises."] * any(" T[" in row[1] for row in rows)
    for prior in (prior for prior in model.priors if prior.members):
        targets = ", ".join(_format_prior_target(member, model) for member in prior.members)
        notes.append(f"These are restricted to increase: {targets}. Their ranges are before ordering.")
    if any(row[0].startswith("ordered(") for row in rows):
        notes.append("The range of ordered values is that of their prior before ordering.")
    return DisplayTable(table, "Priors", tuple(notes))


def _format_prior_target(prior: Prior, model: CheckedModel) -> str:
    text = ", ".join(name + "[.]" * (len(model.get_shape(name)) == 1) for name in prior.names)
    if prior.ordered or model.parameters[prior.names[0]].kind == "ordered":
        text = f"ordered({text})"
    if prior.shift is not None:
        return f"centered({text})"
    return f"[{text}]" if prior.distribution.marginals else text


def _compute_central_interval(distribution: DistributionNode, size: int) -> tuple[float, float]:
    if distribution.untruncated.family_spec is None or not all(
        isinstance(expr, Const) for expr in iter_argument_exprs(distribution)
    ):
        return nan, nan
    lower, upper = (
        bound.value if isinstance(bound, Const) else default
        for bound, default in zip(distribution.truncation_bounds, (-inf, inf), strict=True)
    )
    quantiles = compute_prior_quantiles(distribution, (0.025, 0.975), size).clip(lower, upper)
    return float(quantiles.min()), float(quantiles.max())
