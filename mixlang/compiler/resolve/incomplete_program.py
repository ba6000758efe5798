"""Queries on an incomplete program, as in the REPL."""

from collections.abc import Iterator
from contextlib import suppress

from mixlang.common.diagnostic_collector import DiagnosticCollector
from mixlang.common.errors import MixlangError
from mixlang.compiler.resolve.declarations import (
    ROW_VARIABLES,
    get_index_variables,
    has_row_index,
    parse_definition,
    parse_prior_declaration,
    walk_ast,
    walk_program,
)
from mixlang.compiler.resolve.expressions import ParameterReference, ResolvedExpr
from mixlang.compiler.resolve.program import (
    ResolvedProgram,
    describe_missing_prior,
    iter_parameter_references,
    report_all_missing,
    resolve_program,
)
from mixlang.data.table import Table
from mixlang.notation.desugar import desugar_program, find_undeclared_names
from mixlang.syntax import ast
from mixlang.syntax.identifiers import NameParts, canonicalize_name, find_sd_prefix


def may_be_coded_name(coded_parts: NameParts, parts: NameParts, columns: set[str]) -> bool:
    """Return whether `coded_parts` could be `parts` with coding suffixes, as `C1:L` is for `C:L`."""

    def matches_part(coded_part: str, part: str) -> bool:
        ends = (end for end in range(1, len(part) + 1) if part[:end] in columns)
        return any(coded_part.startswith(part[:end]) and coded_part.endswith(part[end:]) for end in ends)

    def normalize_parts(parts: NameParts) -> list[str]:
        return sorted([parts[0].removeprefix("sigma_"), *parts[1:]])

    pairs = zip(normalize_parts(coded_parts), normalize_parts(parts), strict=False)
    return len(coded_parts) == len(parts) and all(
        coded_part == part or matches_part(coded_part, part) for coded_part, part in pairs
    )


def find_parameters_without_prior(
    resolved: ResolvedProgram, *extra_exprs: ResolvedExpr
) -> list[ParameterReference]:
    """Return the parameters of `resolved` and `extra_exprs` that no prior matches under any coding."""
    prior_targets = {
        target.canonical_name: target.parts
        for line in resolved.declarations.priors
        for target in line.targets
    }
    all_references = [*resolved.iter_references(), *iter_parameter_references(*extra_exprs)]
    references = {reference.canonical_name: reference for reference in reversed(all_references)}
    terms = [reference.parts for reference in resolved.term_binder.references if reference.columns]
    columns = {
        column.name for reference in resolved.term_binder.references for _, column in reference.columns
    }
    in_predictors = {reference.canonical_name for reference in resolved.term_binder.references}
    unmatched_targets = [parts for key, parts in prior_targets.items() if key not in in_predictors]
    return [
        reference
        for key, reference in reversed(references.items())
        if key not in prior_targets
        and not any(
            _is_sd_name(parts) == _is_sd_name(reference.parts)
            and may_be_coded_name(parts, reference.parts, columns)
            for parts in unmatched_targets
        )
        and (
            reference.columns
            or not any(
                may_be_coded_name(reference.parts, term, columns)
                and not find_sd_prefix(reference.parts, term)
                for term in terms
            )
        )
    ]


def _is_sd_name(parts: NameParts) -> bool:
    return parts[0].startswith("sigma_")


def report_missing_priors(resolved: ResolvedProgram, collector: DiagnosticCollector) -> None:
    """Add to `collector` the parameters of `resolved` that have no prior under any factor coding."""
    targets = {target.name for prior in resolved.declarations.priors for target in prior.targets}
    unused_names = sorted(targets - {reference.name for reference in resolved.iter_references()})
    diagnostics = {
        each.name: describe_missing_prior(
            resolved, each.name, each.index is not None, each.span, unused_names
        )
        for each in find_parameters_without_prior(resolved)
    }
    report_all_missing(diagnostics, collector)


class _NullCollector(DiagnosticCollector):
    def add(self, *_: object, **__: object) -> None:
        """Discard the diagnostic."""
        pass


def find_undefined_names(program: ast.Program, table: Table | None) -> list[str]:
    """Return the names in `program` without a prior or definition, in source order, ignoring other errors.

    Without a table, an unknown `x[i]` is taken for a column, unless it is an argument of a likelihood.
    """
    try:
        program = desugar_program(program, table.columns if table else ())
    except MixlangError:
        return find_undeclared_names(program, table.columns if table else ())
    try:
        resolved = resolve_program(
            program, table.columns if table else None, _NullCollector(), has_outcomes=True
        )
    except MixlangError:
        return []
    occurrences = [
        (reference.span, reference.name)
        for reference in find_parameters_without_prior(resolved, *resolved.unused_definitions.values())
    ]
    defined_names = {*(table.columns if table else ()), *resolved.declarations.definitions, "row"}
    occurrences += [
        (node.span, node.name.id)
        for node in (walk_program(program) if table else _iter_likelihood_arguments(resolved))
        if isinstance(node, ast.Index) and get_index_variables(node) == ROW_VARIABLES
        if canonicalize_name(node.name.parts) not in defined_names and node.name.id not in defined_names
    ]
    occurrences.sort(key=lambda occurrence: occurrence[0].start if occurrence[0] else 0)
    return list(dict.fromkeys(name for _, name in occurrences))


def _iter_likelihood_arguments(resolved: ResolvedProgram) -> Iterator[ast.Node]:
    calls = (node for likelihood in resolved.declarations.likelihoods for node in walk_ast(likelihood.right))
    return (arg for call in calls if isinstance(call, ast.Call) for arg in call.args)


def get_statement_keys(statement: ast.Statement) -> frozenset[tuple[str, str]]:
    """Return what `statement` declares. It replaces an earlier statement that shares a key.

    A key is ("parameter", name) for a prior or a scalar or level-wise definition, ("row", name) for a
    row-wise definition, ("outcome", column), ("factor", column), ("where", columns), ("data", "") or
    ("missing", ""). `a, b ~ D` has two keys; `get_left_side_keys` gives those of one item.
    """
    match statement:
        case ast.DataFile():
            return frozenset({("data", "")})
        case ast.MissingDrop():
            return frozenset({("missing", "")})
        case ast.MissingImpute(column):
            return frozenset({("impute", column.id)})
        case ast.Responses():
            return frozenset({("responses", "")})
        case ast.MatrixInput(name):
            return frozenset({("matrix", name.id)})
        case ast.IndexBinding(variable):
            return frozenset({("index", variable.id)})
        case ast.Factor(column):
            return frozenset({("factor", column.id)})
        case ast.Where(condition):
            return frozenset({("where", ", ".join(sorted(_find_column_names(condition))))})
        case ast.Tilde(lefts):
            return frozenset(key for left in lefts for key in get_left_side_keys(left))
    with suppress(MixlangError):
        target = parse_definition(statement).target
        return frozenset(
            {("row" if target.index_variables == ROW_VARIABLES else "parameter", target.canonical_name)}
        )
    return _get_outcome_keys(statement.left)  # as of `Pr(y_i = 1)`


def get_left_side_keys(left: ast.Expr) -> frozenset[tuple[str, str]]:
    """Return the keys of `left`, one item on the left side of a `~`."""
    if has_row_index(left):
        return _get_outcome_keys(left)
    if isinstance(left, ast.Call) and left.args == (ast.Dot(),):
        return frozenset({("parameter", left.function.id)})
    with suppress(MixlangError):
        declaration = parse_prior_declaration(left, ast.Tilde((left,), left))
        return frozenset(("parameter", target.canonical_name) for target in declaration.targets)
    return _get_outcome_keys(left)  # as of `log(y_i)`


def _get_outcome_keys(left: ast.Expr) -> frozenset[tuple[str, str]]:
    return frozenset(("outcome", name) for name in _find_column_names(left))


def _find_column_names(expr: ast.Expr) -> set[str]:
    nodes = list(walk_ast(expr))
    functions = {node.function.id for node in nodes if isinstance(node, ast.Call)}
    return {node.id for node in nodes if isinstance(node, ast.Name)} - functions - {"i"}
