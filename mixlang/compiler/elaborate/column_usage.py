"""Finds the table columns that a program reads or names."""

from mixlang.common.errors import Span
from mixlang.compiler.elaborate.likelihoods import iter_predictor_arguments
from mixlang.compiler.resolve.declarations import walk_program
from mixlang.compiler.resolve.program import ResolvedProgram, find_used_columns, iter_data_exprs
from mixlang.data.table import Table
from mixlang.syntax.ast import Name, Program


def find_named_columns(program: Program, table: Table) -> list[str]:
    """Return the columns of `table` that `program` names, alone or before a suffix as in `A_sigma`."""
    names = [node for node in walk_program(program) if isinstance(node, Name)]
    parts = {part for name in names for part in (name.id, *name.parts)}
    prefixes = {part[:end] for part in parts for end, character in enumerate(part) if character == "_"}
    casefolded_names = {name.casefold() for name in parts | prefixes}
    return [name for name in table.columns if name.casefold() in casefolded_names]


def find_required_columns(resolved: ResolvedProgram, *, has_outcomes: bool) -> dict[str, Span | None]:
    """Map each column that `resolved` reads to a span. Outcomes and censoring flags need `has_outcomes`."""
    if has_outcomes:
        exprs = [outcome for likelihood in resolved.likelihoods for outcome in likelihood.outcomes]
        exprs += iter_data_exprs(*resolved.iter_expressions())
        exprs += (expr for likelihood in resolved.likelihoods for expr in likelihood.clauses.data_exprs)
    else:
        exprs = list(iter_data_exprs(*resolved.iter_dependence_arguments()))
        for likelihood in resolved.likelihoods:
            exprs += iter_data_exprs(*iter_predictor_arguments(likelihood.distribution))
        for prior in resolved.priors:
            exprs += iter_data_exprs(*prior.distribution.iter_arguments())
        exprs += iter_data_exprs(*resolved.reported_definitions.values())
    return find_used_columns(*exprs, *resolved.get_index_exprs())
