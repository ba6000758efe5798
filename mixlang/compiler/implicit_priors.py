"""Checks a model for maximum likelihood, where population parameters need no prior."""

from collections.abc import Iterator

from mixlang.common.diagnostic_collector import DiagnosticCollector
from mixlang.common.errors import MixlangError
from mixlang.compiler.pipeline import check_model
from mixlang.compiler.resolve.distributions import ResolvedDistribution
from mixlang.compiler.resolve.expressions import (
    FullSlice,
    ParameterReference,
    ResolvedCall,
    ResolvedExpr,
    unwrap_definitions,
)
from mixlang.compiler.resolve.incomplete_program import find_parameters_without_prior
from mixlang.compiler.resolve.program import ResolvedProgram, iter_parameter_references, resolve_program
from mixlang.data.table import Table
from mixlang.distributions.spec import DISTRIBUTION_SPECS
from mixlang.ir.data_expressions import DataExpr
from mixlang.ir.model import CheckedModel
from mixlang.notation.desugar import desugar_program
from mixlang.syntax.ast import Program
from mixlang.syntax.identifiers import quote_column_name
from mixlang.syntax.parser import parse_program

_POSITIVE = "flat() T[0, ]"
_PROBABILITY = "Uniform(0, 1)"


def check_with_implicit_priors(program: Program, table: Table) -> CheckedModel:
    """Check `program` on `table`, with a flat prior for each population parameter that has none."""
    try:
        return check_model(program, table)
    except MixlangError as error:
        original_error = error
        lines = list(
            _write_missing_priors(
                resolve_program(
                    desugar_program(program, table.columns),
                    table.columns,
                    DiagnosticCollector(),
                    has_outcomes=True,
                )
            )
        )
        if not lines:
            raise
    priors = parse_program("\n".join(lines), "the implicit priors")
    try:
        return check_model(program, table, extra_priors=priors.statements)
    except MixlangError as error:
        # The user wrote none of these priors, so an error in one only follows from another in the model.
        own = [each for each in error.diagnostics if not each.span or each.span.source is not priors.source]
        raise (MixlangError(own) if own else original_error) from None


def _write_missing_priors(program: ResolvedProgram) -> Iterator[str]:
    """Yield a prior for each scalar and each vector of thresholds in `program` that has none.

    A vector over levels gets none: only its distribution says whether it is a group effect.
    """
    distributions = [statement.distribution for statement in program.likelihoods] + [
        statement.distribution for statement in program.priors
    ]
    priors = dict(pair for distribution in distributions for pair in _list_constraints(distribution))
    priors |= {
        reference.canonical_name: _POSITIVE
        for expr in program.iter_expressions()
        for reference in _list_multipliers(expr)
    }
    for reference in find_parameters_without_prior(program):
        name = ":".join(map(quote_column_name, reference.parts))
        if isinstance(reference.index, FullSlice):
            yield f"{name}[.] ~ flat()"
        elif reference.index is None:
            yield f"{name} ~ {priors.get(reference.canonical_name, 'flat()')}"


def _list_constraints(distribution: ResolvedDistribution) -> Iterator[tuple[str, str]]:
    """Yield the parameters whose use in `distribution` restricts them, each with a prior on that range."""
    if distribution.correlation:
        yield distribution.correlation.canonical_name, "LKJCorr(1)"
        sds = distribution.args["sds"]
        assert isinstance(sds, ResolvedCall)
        for sd in sds.args:
            yield from ((reference.canonical_name, _POSITIVE) for reference in _list_positive_factors(sd))
    spec = DISTRIBUTION_SPECS.get(distribution.name)
    constraints = (
        {argument.name: argument.constraint for argument in spec.arguments} if spec else {"p": "probability"}
    )
    for name, expr in distribution.args.items():
        if constraints.get(name) == "probability" and isinstance(
            reference := unwrap_definitions(expr), ParameterReference
        ):
            yield reference.canonical_name, _PROBABILITY
        elif constraints.get(name) in ("scale", "positive"):
            yield from ((reference.canonical_name, _POSITIVE) for reference in _list_positive_factors(expr))
    for child in distribution.children:
        yield from _list_constraints(child)


def _list_positive_factors(expr: ResolvedExpr) -> Iterator[ParameterReference]:
    expr = unwrap_definitions(expr)
    if isinstance(expr, ParameterReference):
        yield expr
    elif isinstance(expr, ResolvedCall) and expr.function == "sqrt":
        yield from iter_parameter_references(expr)
    elif isinstance(expr, ResolvedCall) and expr.function in ("*", "/", "^"):
        for arg in expr.args[: 1 if expr.function == "^" else None]:
            yield from _list_positive_factors(arg)


def _list_multipliers(expr: ResolvedExpr) -> Iterator[ParameterReference]:
    """Yield each `tau` of a product `tau * z[g[i]]` in `expr`."""
    if isinstance(expr, ResolvedCall) and expr.function == "*":
        references = list(_list_positive_factors(expr))
        if any(reference.index is not None for reference in references):
            yield from (reference for reference in references if reference.index is None)
    for child in () if isinstance(expr, DataExpr) else expr.children:
        yield from _list_multipliers(child)
