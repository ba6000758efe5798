"""Resolves every name in a program against the column names, before any data value is read."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace

from mixlang.common.diagnostic_collector import DiagnosticCollector
from mixlang.common.errors import Diagnostic, MixlangError, Span
from mixlang.common.messages import find_closest_name, format_list, format_source_span
from mixlang.compiler.resolve.clauses import LikelihoodClauses, resolve_clauses, validate_imputed_columns
from mixlang.compiler.resolve.custom_density import mark_free_variables
from mixlang.compiler.resolve.declarations import (
    ROW_VARIABLES,
    Declarations,
    DeclarationTarget,
    LikelihoodDeclaration,
    PriorDeclaration,
    collect_declarations,
    get_left_items,
    has_row_index,
    walk_ast,
)
from mixlang.compiler.resolve.dependence import ResolvedDependence, split_dependence, split_latent_dependence
from mixlang.compiler.resolve.distributions import (
    ResolvedDistribution,
    is_censored,
    is_joint,
    is_multivariate_student,
    resolve_distribution,
    resolve_joint_distribution,
    resolve_ordered_distribution,
)
from mixlang.compiler.resolve.expressions import (
    ERROR_EXPR,
    LevelIndex,
    ParameterReference,
    ResolvedExpr,
    is_vector,
    iter_leaves,
)
from mixlang.compiler.resolve.level_covariance import (
    MatrixReference,
    collect_matrix_names,
    split_level_covariance,
)
from mixlang.compiler.resolve.resolver import Resolver, validate_node_count
from mixlang.compiler.resolve.scopes import ROW_SCOPE, UNINDEXED_SCOPE, ResolutionScope
from mixlang.compiler.resolve.shrinkage import resolve_shrinkage_prior
from mixlang.compiler.resolve.term_columns import TermColumnBinder
from mixlang.ir.data_expressions import DataExpr, IndexKey, walk_data_exprs
from mixlang.syntax import ast
from mixlang.syntax.identifiers import quote_column_name


@dataclass(frozen=True)
class ResolvedLikelihood:
    """The outcomes of a likelihood, with their distribution."""

    outcomes: tuple[DataExpr, ...]
    distribution: ResolvedDistribution
    span: Span | None
    dependence: ResolvedDependence | None = None
    clauses: LikelihoodClauses = field(default_factory=LikelihoodClauses)


@dataclass(frozen=True, eq=False)
class ResolvedPrior:
    """A prior declaration, with its distribution."""

    declaration: PriorDeclaration
    distribution: ResolvedDistribution
    matrix: MatrixReference | None = None  # correlates the levels
    dependence: ResolvedDependence | None = None  # orders the levels in time


@dataclass(frozen=True)
class ResolvedProgram:
    """A program after name resolution and inlining."""

    declarations: Declarations
    filters: tuple[DataExpr, ...]  # all of them must hold
    likelihoods: tuple[ResolvedLikelihood, ...]
    priors: tuple[ResolvedPrior, ...]
    reported_definitions: Mapping[DeclarationTarget, ResolvedExpr]  # the scalar and level-wise definitions
    unused_definitions: Mapping[DeclarationTarget, ResolvedExpr]  # the row-wise definitions that nothing uses
    index_uses: tuple[tuple[str, IndexKey | LevelIndex, Span | None], ...]
    term_binder: TermColumnBinder
    columns: tuple[str, ...]
    warnings: tuple[Diagnostic, ...]

    def iter_expressions(self) -> Iterator[ResolvedExpr]:
        """Yield the distribution arguments and reported definitions; the outcomes are excluded."""
        for distribution in (
            *(statement.distribution for statement in self.likelihoods),
            *(statement.distribution for statement in self.priors),
        ):
            yield from distribution.iter_arguments()
        yield from self.iter_dependence_arguments()
        yield from self.reported_definitions.values()

    def iter_dependence_arguments(self) -> Iterator[ResolvedExpr]:
        """Yield the arguments of the residual structures."""
        for dependence in [*(x.dependence for x in self.likelihoods), *(x.dependence for x in self.priors)]:
            yield from dependence.iter_arguments() if dependence else ()

    def get_index_exprs(self) -> list[DataExpr]:
        """Return the data expressions that are used as subscripts."""
        return [index for _, key, _ in self.index_uses if isinstance(key, tuple) for index in key]

    def iter_references(self) -> Iterator[ParameterReference]:
        """Yield every parameter reference, including correlation matrices."""
        yield from iter_parameter_references(*self.iter_expressions())
        distributions = (
            *(statement.distribution for statement in self.likelihoods),
            *(statement.distribution for statement in self.priors),
        )
        yield from (distribution.correlation for distribution in distributions if distribution.correlation)


def iter_parameter_references(*exprs: ResolvedExpr) -> Iterator[ParameterReference]:
    """Yield the parameter references in `exprs`."""
    return (
        leaf
        for leaf in iter_leaves(*exprs)
        if isinstance(leaf, ParameterReference) and leaf is not ERROR_EXPR
    )


def iter_data_exprs(*exprs: ResolvedExpr) -> Iterator[DataExpr]:
    """Yield the data that `exprs` read: as values, as subscripts and through the names of terms."""
    for leaf in iter_leaves(*exprs):
        if isinstance(leaf, DataExpr):
            yield leaf
        else:
            yield from leaf.index if isinstance(leaf.index, tuple) else ()
            yield from (column for _, column in leaf.columns)


def resolve_program(
    program: ast.Program,
    columns: Collection[str] | None,
    collector: DiagnosticCollector,
    *,
    has_outcomes: bool,
) -> ResolvedProgram:
    """Resolve the names in `program` against `columns`, and add errors to `collector`.

    An unknown `x[i]` is a column if `columns` is None, or if it is an outcome and `has_outcomes` is false.
    """
    declarations = collect_declarations(program, collector)
    resolver = Resolver(declarations, columns or (), collector)
    _reject_redefined_columns(resolver)
    resolver.assumes_columns = columns is None or not has_outcomes
    outcome_groups = [_resolve_outcomes(resolver, declaration) for declaration in declarations.likelihoods]
    for declaration in () if has_outcomes else declarations.likelihoods:
        for _, flag in (
            declaration.right.keywords
            if is_censored(declaration.right) and isinstance(declaration.right, ast.Call)
            else ()
        ):
            resolver.resolve_numeric(flag, ROW_SCOPE)
    validate_imputed_columns(resolver, outcome_groups)
    resolver.assumes_columns = columns is None
    conditions = [
        resolver.resolve_data(part, UNINDEXED_SCOPE, "A condition")
        for condition in declarations.filters
        for part in _split_conjunction(condition)
    ]
    binder, likelihoods, priors, node_count = TermColumnBinder(resolver), [], [], 0
    for declaration, outcomes in zip(declarations.likelihoods, outcome_groups, strict=True):
        with collector.catch_errors():
            right, dependence = split_dependence(resolver, declaration.right)
            distribution = _resolve_likelihood_distribution(resolver, replace(declaration, right=right))
            validate_node_count(
                node_count := node_count + sum(expr.size for expr in distribution.iter_arguments()),
                declaration.span,
            )
            likelihoods.append(
                ResolvedLikelihood(
                    outcomes,
                    distribution.map_arguments(binder.bind_argument),
                    declaration.span,
                    dependence=dependence,
                    clauses=resolve_clauses(resolver, declaration, outcomes),
                )
            )
    matrix_names = collect_matrix_names(program, collector)
    for prior in declarations.priors:
        with collector.catch_errors():
            prior, matrix = split_level_covariance(prior, matrix_names)
            prior, dependence = split_latent_dependence(resolver, prior)
            priors.append(
                ResolvedPrior(prior, _resolve_prior_distribution(resolver, prior), matrix, dependence)
            )
            validate_node_count(
                node_count := node_count
                + sum(expr.size for expr in priors[-1].distribution.iter_arguments()),
                prior.span,
            )
    reported = _resolve_reported_definitions(resolver)
    validate_node_count(node_count + sum(expr.size for expr in reported.values()), None)
    index_uses, unused = tuple(resolver.index_uses), _resolve_unused_definitions(resolver)
    warnings = [
        Diagnostic(f"`{condition.name}[i]` is defined but never used.", condition.span, "remove it")
        for condition in unused
    ]
    for name, factor in declarations.factors.items():
        if columns is not None and not resolver.find_column(name, None):
            with collector.catch_errors():
                raise resolver.make_unknown_column_error(name, factor.span)
    return ResolvedProgram(
        declarations,
        tuple(filter(None, conditions)),
        tuple(likelihoods),
        tuple(priors),
        reported,
        unused,
        index_uses,
        binder,
        tuple(resolver.columns),
        (*binder.warnings, *warnings),
    )


def _reject_redefined_columns(resolver: Resolver) -> None:
    for definition in resolver.declarations.definitions.values():
        target = definition.target
        if target.index_variables == ROW_VARIABLES and target.name in resolver.columns:
            message = f"`{target.name}[i]` is defined here, but the data has a column `{target.name}`."
            resolver.collector.add(message, target.span, "give the definition another name")


def _split_conjunction(condition: ast.Expr) -> list[ast.Expr]:
    if isinstance(condition, ast.Binary) and condition.op == "and":
        return [*_split_conjunction(condition.left), *_split_conjunction(condition.right)]
    return [condition]


def _is_latent(resolver: Resolver, name: ast.Name) -> bool:
    """Return whether the outcome `name` is latent, as `theta[i] ~ ...` is after `y[i] ~ N(theta[i], 1)`."""
    if resolver.assumes_columns or name.id in (*resolver.columns, *resolver.declarations.definitions):
        return False
    right_sides = [statement.right for statement in resolver.declarations.likelihoods]
    right_sides += [statement.right for statement in resolver.declarations.definitions.values()]
    return any(node == name for right in right_sides for node in walk_ast(right))


def _resolve_outcomes(resolver: Resolver, declaration: LikelihoodDeclaration) -> tuple[DataExpr, ...]:
    outcomes = []
    for item in get_left_items(declaration.left):
        if isinstance(item, ast.Index) and _is_latent(resolver, item.name):
            name = item.name.id
            fix = (
                f"for a latent value per row, write {name}[j] ~ ... here and {name}[row[i]] where it is used"
            )
            resolver.collector.add(f"`{name}` is neither a column nor defined for each row.", item.span, fix)
        elif data_expr := resolver.resolve_data(item, ROW_SCOPE, "The left side of a likelihood"):
            if not data_expr.columns:
                message = f"The outcome `{format_source_span(item.span)}` does not vary with any column."
                resolver.collector.add(message, item.span, "put a column on the left, as in y[i] ~ ...")
            outcomes.append(data_expr)
    return tuple(outcomes)


def _resolve_likelihood_distribution(
    resolver: Resolver, declaration: LikelihoodDeclaration
) -> ResolvedDistribution:
    if not (is_joint(declaration.right) or is_multivariate_student(declaration.right)):
        return resolve_distribution(
            resolver, mark_free_variables(declaration.left, declaration.right), ROW_SCOPE
        )
    items = get_left_items(declaration.left)
    names = [
        item.name.parts if isinstance(item, ast.Index) else (format_source_span(item.span),) for item in items
    ]
    return resolve_joint_distribution(
        resolver,
        declaration.right,
        ROW_SCOPE,
        tuple(DeclarationTarget(parts, ROW_VARIABLES, declaration.span) for parts in names),
    )


def _resolve_prior_distribution(resolver: Resolver, declaration: PriorDeclaration) -> ResolvedDistribution:
    first = declaration.targets[0]
    is_data = first.name in resolver.columns or resolver.declarations.definitions.get(first.canonical_name)
    if (
        is_data
        and first.index_variables != (".",)
        and declaration.kind == "independent"
        and _is_misindexed_likelihood(resolver, declaration)
    ):
        raise MixlangError(
            f"`{first.name}` is an outcome here, so it needs the row index `i`.",
            first.span,
            f"write {quote_column_name(first.name)}[i] ~ ..., and index every row-wise name with i",
        )
    if shrinkage := resolve_shrinkage_prior(resolver, declaration):
        return shrinkage
    scope = ResolutionScope(
        first.index_variables, LevelIndex(first.canonical_name) if first.index_variables else None
    )
    if declaration.kind == "ordered":
        return resolve_ordered_distribution(resolver, declaration, scope)
    if declaration.kind != "multivariate" and not (
        declaration.kind == "independent" and is_joint(declaration.right)
    ):
        return resolve_distribution(resolver, declaration.right, scope)
    for target in declaration.targets[1:]:
        if bool(target.index_variables) != bool(first.index_variables):
            fix = "write every entry with [.], or none"
            raise MixlangError("A stack cannot mix vectors with single numbers.", target.span, fix)
        if target.index_variables:
            resolver.index_uses.append((target.canonical_name, LevelIndex(first.canonical_name), target.span))
    return resolve_joint_distribution(resolver, declaration.right, scope, declaration.targets)


def _is_misindexed_likelihood(resolver: Resolver, declaration: PriorDeclaration) -> bool:
    """Return whether `declaration` parses as a prior but was meant as a likelihood."""
    return not resolver.declarations.likelihoods or (
        not declaration.targets[0].index_variables and has_row_index(declaration.right)
    )


def _resolve_reported_definitions(resolver: Resolver) -> dict[DeclarationTarget, ResolvedExpr]:
    definitions = {}
    for key, definition in resolver.declarations.definitions.items():
        target = definition.target
        if target.index_variables != ROW_VARIABLES and key not in resolver.matrix_definitions:
            with resolver.collector.catch_errors():
                expr = resolver.inline_definition(
                    definition, LevelIndex(key) if target.index_variables else None, target.span
                )
                if not is_vector(expr) and not (isinstance(expr, DataExpr) and expr.kind == "text"):
                    definitions[target] = expr
    return definitions


def _resolve_unused_definitions(resolver: Resolver) -> dict[DeclarationTarget, ResolvedExpr]:
    unused = [
        d for key, d in resolver.declarations.definitions.items() if key not in resolver.inlined_definitions
    ]
    definitions = {}
    for definition in unused:
        if (target := definition.target).index_variables == ROW_VARIABLES:
            with resolver.collector.catch_errors():
                definitions[target] = resolver.inline_definition(definition, None, target.span)
    return definitions


def find_used_columns(*data_exprs: DataExpr) -> dict[str, Span | None]:
    """Map each table column that `data_exprs` read, statistics included, to a span that names it."""
    return {part.name: part.span for part in walk_data_exprs(*data_exprs) if part.kind == "column"}


def describe_missing_prior(
    resolved: ResolvedProgram, name: str, is_vector: bool, span: Span | None, unused_names: Collection[str]
) -> Diagnostic:
    """Return the diagnostic for the parameter `name`. `unused_names` have a prior but no reference."""
    fix = f"give it one, such as {name}{'[.]' * is_vector} ~ N(0, 1), or define it"
    if span and span.text.startswith(("Sigma", "Σ")) and span.text != name:
        example = "LKJCorr(2)" if name[0] == "R" else "Exp(1)"
        fix = f"the undefined `{span.text}` implies it: add a prior such as {name} ~ {example}"
    elif closest_name := find_closest_name(name, unused_names):
        fix = f"`{closest_name}` has a prior but is not used: are they the same?"
    elif name in resolved.columns and not is_vector:
        fix = (
            f"for a slope add {quote_column_name(name)} ~ ...; for the column itself write "
            f"{quote_column_name(name)}[i]"
        )
    elif (closest_name := find_closest_name(name, resolved.columns)) and not name.startswith(closest_name):
        fix += f"; or did you mean the column `{closest_name}`?"
    return Diagnostic(f"`{name}` has no prior.", span, fix)


def report_all_missing(diagnostics: Mapping[str, Diagnostic], collector: DiagnosticCollector) -> None:
    """Add to `collector` the `diagnostics` of missing priors, by name. Several also get one complete list."""
    if len(diagnostics) > 2:
        listing = format_list(list(diagnostics), max_items=len(diagnostics))
        fix = "write their priors, or have `mixlang expand --default-priors` write the defaults of formulas"
        collector.add(f"{len(diagnostics):,} parameters have no prior: {listing}.", None, fix)
    for diagnostic in diagnostics.values():
        collector.add(diagnostic.message, diagnostic.span, diagnostic.fix)
