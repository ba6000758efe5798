"""`missing impute x`: where `x` is a predictor, its missing values are the parameter vector `x_imputed`.

Before elaboration, each use of `x` is rewritten to read that vector in the missing rows, under a placeholder
prior. Afterwards the likelihood of `x` on those rows replaces the placeholder.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from math import isfinite

import numpy as np

from mixlang.common.diagnostic_collector import DiagnosticCollector
from mixlang.common.errors import MixlangError
from mixlang.compiler.elaborate.priors import sort_priors_topologically
from mixlang.compiler.resolve.declarations import DeclarationTarget, PriorDeclaration
from mixlang.compiler.resolve.distributions import ResolvedDistribution, resolve_distribution
from mixlang.compiler.resolve.expressions import (
    InlinedDefinition,
    ParameterReference,
    ResolvedCall,
    ResolvedExpr,
)
from mixlang.compiler.resolve.program import (
    ResolvedLikelihood,
    ResolvedPrior,
    ResolvedProgram,
    iter_data_exprs,
)
from mixlang.compiler.resolve.resolver import Resolver
from mixlang.compiler.resolve.scopes import SCALAR_SCOPE
from mixlang.data.table import Table
from mixlang.ir.data_expressions import (
    ZERO,
    DataExpr,
    make_derived_column,
    make_literal,
    make_operation,
    make_row_number,
)
from mixlang.ir.design_spec import LEVEL_INDEX_KEY
from mixlang.ir.distributions import iter_argument_exprs
from mixlang.ir.expressions import AxisData, Const, Data, find_refs, walk_expression
from mixlang.ir.model import CheckedModel, Likelihood
from mixlang.syntax.parser import parse_expression


@dataclass(frozen=True)
class ImputedVector:
    """The parameter `name` that holds the missing values of the outcome of `likelihood`."""

    name: str
    likelihood: ResolvedLikelihood
    index: DataExpr  # the row's number where the value is missing; elsewhere any of those numbers

    def build_value(self) -> ResolvedExpr:
        """Return the expression of a row's value, observed or imputed."""
        (column,), missing = self.likelihood.outcomes, self.likelihood.clauses.missing
        assert missing
        span = column.span
        reference = ParameterReference((self.name,), (self.index,), span=span)
        observed = make_operation("ifelse", missing, ZERO, column, span=span)
        return ResolvedCall("+", (observed, ResolvedCall("*", (missing, reference), span=span)), span=span)


def substitute_imputed_vectors(
    resolved: ResolvedProgram, table: Table
) -> tuple[ResolvedProgram, list[ImputedVector]]:
    """Rewrite `resolved` for each imputed predictor that lacks a value in `table`, and list the vectors."""
    used_columns = {name for expr in iter_data_exprs(*resolved.iter_expressions()) for name in expr.columns}
    vectors = {
        name: _create_vector(name, likelihood, resolved, table)
        for likelihood in resolved.likelihoods
        if likelihood.clauses.missing
        and (name := likelihood.clauses.missing.args[0].name) in used_columns
        and table.columns[name].missing.any()
    }
    for likelihood in resolved.likelihoods:
        name = likelihood.clauses.missing.args[0].name if likelihood.clauses.missing else ""
        if name and name not in vectors and table.columns[name].missing.all():
            message = f"No row is left for the likelihood of `{name}`."
            raise MixlangError(message, likelihood.span, "give it values, or use it as a latent predictor")
    if not vectors:
        return resolved, []
    likelihoods = tuple(
        replace(likelihood, distribution=_rewrite_distribution(likelihood.distribution, vectors))
        for likelihood in resolved.likelihoods
    )
    level_exprs = [expr for prior in resolved.priors for expr in prior.distribution.iter_arguments()]
    for expr in iter_data_exprs(*level_exprs, *resolved.reported_definitions.values()):
        _reject_imputed_columns(expr, vectors, "in a prior or a level-wise definition")
    return replace(
        resolved,
        likelihoods=likelihoods,
        priors=(*resolved.priors, *(_create_placeholder_prior(each, resolved) for each in vectors.values())),
        index_uses=(*resolved.index_uses, *((each.name, (each.index,), None) for each in vectors.values())),
    ), list(vectors.values())


def _create_vector(
    column: str, likelihood: ResolvedLikelihood, resolved: ResolvedProgram, table: Table
) -> ImputedVector:
    spec, clauses = likelihood.distribution.spec, likelihood.clauses
    message = f"The missing values of the predictor `{column}` cannot be sampled"
    if not spec or spec.support.kind != "real" or str in (type(spec.support.lower), type(spec.support.upper)):
        fix = "use a continuous distribution with a fixed support, without truncation or censoring"
        raise MixlangError(f"{message} from this distribution.", likelihood.distribution.span, fix)
    if likelihood.outcomes[0].kind != "column":
        fix = f"put {column}[i] itself on the left; for its logarithm use LogNormal"
        raise MixlangError(f"{message} on a transformed scale.", likelihood.outcomes[0].span, fix)
    if clauses.weight or clauses.condition:
        raise MixlangError(f"{message} with `weight` or `where`.", likelihood.span, "remove the clause")
    name = f"{column}_imputed"
    used_names = {reference.name for reference in resolved.iter_references()}
    while name in used_names or name in resolved.declarations.definitions:
        name += "_"
    first_row = make_literal(table.row_numbers[table.columns[column].missing.argmax()])
    assert clauses.missing
    row_number = make_operation("ifelse", clauses.missing, make_row_number(), first_row)
    return ImputedVector(name, likelihood, make_derived_column(f"row without {column}", row_number))


def _create_placeholder_prior(vector: ImputedVector, resolved: ResolvedProgram) -> ResolvedPrior:
    span, right = vector.likelihood.span, parse_expression("N(0, 1)")
    resolver = Resolver(resolved.declarations, (), DiagnosticCollector())
    declaration = PriorDeclaration(
        (DeclarationTarget((vector.name,), (".",), span),), "independent", right, span
    )
    return ResolvedPrior(declaration, resolve_distribution(resolver, right, SCALAR_SCOPE))


def _rewrite_distribution(
    distribution: ResolvedDistribution, vectors: Mapping[str, ImputedVector]
) -> ResolvedDistribution:
    return distribution.map_arguments(lambda node, name: _rewrite_expression(node.args[name], vectors))


def _rewrite_expression(expr: ResolvedExpr, vectors: Mapping[str, ImputedVector]) -> ResolvedExpr:
    match expr:
        case InlinedDefinition():
            return replace(expr, body=_rewrite_expression(expr.body, vectors))
        case ResolvedCall():
            return replace(expr, args=tuple(_rewrite_expression(arg, vectors) for arg in expr.args))
        case DataExpr() if expr.columns & vectors.keys():
            if expr.kind == "column":
                return vectors[expr.name].build_value()
            if expr.kind == "derived":
                return _rewrite_expression(expr.args[0], vectors)
            if expr.kind == "operation" and expr.name not in ("==", "!=", "<", "<=", ">", ">="):
                return _rewrite_expression(ResolvedCall(expr.name, expr.args, span=expr.span), vectors)
    for data_expr in iter_data_exprs(expr):
        _reject_imputed_columns(data_expr, vectors, "in a comparison, an index, a basis or a term's name")
    return expr


def _reject_imputed_columns(expr: DataExpr, vectors: Mapping[str, ImputedVector], context: str) -> None:
    for name in sorted(expr.columns & vectors.keys()):
        message = f"`{name}` has imputed values, so it cannot be used {context}."
        raise MixlangError(message, expr.span, f"write its term in the predictor, as in b * {name}[i]")


def apply_imputation_prior(model: CheckedModel, vector: ImputedVector) -> CheckedModel:
    """Return `model` with the likelihood of the missing rows as the prior of `vector`."""
    missing = vector.likelihood.clauses.missing
    likelihood = next(each for each in model.likelihoods if missing and each.missing == missing.key)
    parameter, spec = model.parameters[vector.name], likelihood.distribution.family_spec
    assert parameter.dimension and spec
    lower, upper = (
        Const(float(bound)) if isfinite(float(bound)) else None
        for bound in (spec.support.lower, spec.support.upper)
    )
    dimension = replace(
        model.design.dimensions[parameter.dimension],
        axis_data=_select_missing_rows(model.design.rows, likelihood, parameter.dimension),
    )
    priors = [
        replace(prior, distribution=likelihood.distribution) if prior.names == (vector.name,) else prior
        for prior in model.priors
    ]
    parameters = {name: each for name, each in model.parameters.items() if name != vector.name}
    return replace(
        model,
        priors=sort_priors_topologically(priors),
        parameters=parameters | {vector.name: replace(parameter, lower=lower, upper=upper)},
        design=replace(model.design, dimensions={**model.design.dimensions, dimension.name: dimension}),
        population_effects=tuple(each for each in model.population_effects if each.ref.name != vector.name),
    )


def _select_missing_rows(rows: AxisData, likelihood: Likelihood, code_key: str) -> AxisData:
    """Return the arrays that `likelihood` reads in its missing `rows`, ordered by the codes `code_key`."""
    assert likelihood.missing
    indices = np.flatnonzero(rows.values[likelihood.missing])
    selected = rows.take(indices[np.argsort(rows.codes[code_key][indices])])
    exprs = list(iter_argument_exprs(likelihood.distribution))
    value_keys = [part.key for expr in exprs for part in walk_expression(expr) if isinstance(part, Data)]
    codes = {ref.index: selected.codes[ref.index] for ref in find_refs(*exprs) if isinstance(ref.index, str)}
    values = {key: selected.values[key] for key in value_keys}
    return AxisData(selected.size, values, {LEVEL_INDEX_KEY: np.arange(selected.size), **codes})
