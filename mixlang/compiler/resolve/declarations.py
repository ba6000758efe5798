"""Groups the statements of a program by kind. This pass reads no data."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Literal

from mixlang.common.diagnostic_collector import DiagnosticCollector
from mixlang.common.errors import MixlangError, Span
from mixlang.common.messages import format_line_reference, format_list, format_source_span
from mixlang.data.table import format_label
from mixlang.functions.registry import INVERSE_LINKS
from mixlang.ir.contrasts import CODINGS, Coding, create_matrix_coding, create_named_coding
from mixlang.ir.design_spec import FactorDeclaration
from mixlang.syntax import ast
from mixlang.syntax.identifiers import MultipartName, NameParts

ROW_VARIABLES = ("i",)


@dataclass(frozen=True)
class DeclarationTarget(MultipartName):
    """The left side of a prior or definition: `p`, `p[j]` or `p[.]`."""

    parts: NameParts
    index_variables: tuple[str, ...]
    span: Span | None


@dataclass(frozen=True)
class DefinitionDeclaration:
    """A statement `target = right`, with the inverse of any link function on its left side."""

    target: DeclarationTarget
    right: ast.Expr
    inverse_link: str | None


@dataclass(frozen=True)
class PriorDeclaration:
    """A statement `targets ~ right` without a row index."""

    targets: tuple[DeclarationTarget, ...]
    kind: Literal["independent", "multivariate", "ordered", "centered"]
    right: ast.Expr
    span: Span | None
    centered_indices: frozenset[int] = frozenset()  # of the targets in `ordered(centered(a), b)`


@dataclass(frozen=True)
class LikelihoodDeclaration:
    """A statement `left ~ right` with a row index in `left`."""

    left: ast.Expr
    right: ast.Expr
    span: Span | None
    clauses: tuple[ast.Clause, ...] = ()


@dataclass(frozen=True)
class Declarations:
    """The statements of a program, grouped by kind."""

    filters: tuple[ast.Expr, ...]
    drops_missing: bool
    factors: Mapping[str, FactorDeclaration]
    definitions: Mapping[str, DefinitionDeclaration]  # by canonical name
    priors: tuple[PriorDeclaration, ...]
    likelihoods: tuple[LikelihoodDeclaration, ...]
    self_indexed: frozenset[str]  # the `L` of `L[L[i]]`
    imputed: Mapping[str, Span | None]  # the columns of `missing impute`
    responses: frozenset[str]  # the names in `responses`
    functions: Mapping[str, ast.Tilde] = field(default_factory=dict)  # the statements `f(.) ~ ...`


def walk_ast(root: ast.Node) -> Iterator[ast.Node]:
    """Yield `root` and its descendants in pre-order."""
    return iter(ast.list_nodes(root))


def get_index_variables(index: ast.Index) -> tuple[str, ...] | None:
    """Return the `j` of `p[j]` or the "." of `p[.]`, or None if `index` has any other subscript."""
    variables = tuple(i.id if isinstance(i, ast.Name) else "." for i in index.indices)
    return variables if all(isinstance(i, ast.Name | ast.Dot) for i in index.indices) else None


def has_row_index(expr: ast.Expr) -> bool:
    """Return whether `expr` contains `x[i]`, `scale(x)` or `center(x)`."""
    return any(
        (isinstance(node, ast.Index) and get_index_variables(node) == ROW_VARIABLES)
        or (isinstance(node, ast.Call) and node.function.id in ("scale", "center"))
        for node in walk_ast(expr)
    )


def get_literal_label(expr: ast.Expr) -> str | None:
    """Return the level label that the literal `expr` denotes, or None if it is not a literal."""
    match expr:
        case ast.Text(value):
            return value
        case ast.Number(value):
            return format_label(value)
        case ast.Unary("-", ast.Number(value)):
            return format_label(-value)
    return None


def collect_declarations(program: ast.Program, collector: DiagnosticCollector) -> Declarations:
    """Group the statements of `program`, and add duplicate declarations to `collector`."""
    factors: dict[str, FactorDeclaration] = {}
    definitions: dict[str, DefinitionDeclaration] = {}
    functions: dict[str, ast.Tilde] = {}
    priors, likelihoods = [], []
    for statement in program.statements:
        with collector.catch_errors():
            match statement:
                case ast.Factor(column):
                    if first := factors.get(column.id):
                        raise _make_duplicate_error(
                            f"`{column.id}` is declared a factor", first.span, column.span
                        )
                    factors[column.id] = _parse_factor_declaration(statement)
                case ast.Definition():
                    target = (definition := parse_definition(statement)).target
                    if previous := definitions.get(target.canonical_name):
                        raise _make_duplicate_error(
                            f"`{target.name}` is defined", previous.target.span, target.span
                        )
                    definitions[target.canonical_name] = definition
                case ast.Tilde((ast.Call(name, (ast.Dot(),), ()),)):
                    if earlier := functions.get(name.id):
                        raise _make_duplicate_error(f"`{name.id}(.)` has a prior", earlier.span, name.span)
                    functions[name.id] = statement
                case ast.Tilde():
                    for left in statement.left:
                        if has_row_index(left):
                            likelihoods.append(_parse_likelihood_declaration(left, statement))
                        else:
                            priors.append(parse_prior_declaration(left, statement))
    collector.raise_if_errors()  # otherwise every name in an invalid statement is reported as undefined
    files = [statement for statement in program.statements if isinstance(statement, ast.DataFile)]
    if len(files) > 1:
        with collector.catch_errors():
            raise _make_duplicate_error("The data file is named", files[0].span, files[1].span)
    _reject_duplicate_priors(priors, definitions, collector)
    return Declarations(
        tuple(s.condition for s in program.statements if isinstance(s, ast.Where)),
        any(isinstance(s, ast.MissingDrop) for s in program.statements),
        factors,
        definitions,
        tuple(priors),
        tuple(likelihoods),
        frozenset(
            node.name.id
            for node in walk_program(program)
            if isinstance(node, ast.Index)
            and any(isinstance(i, ast.Index) and i.name == node.name for i in node.indices)
        ),
        {s.column.id: s.column.span for s in program.statements if isinstance(s, ast.MissingImpute)},
        frozenset(name.id for s in program.statements if isinstance(s, ast.Responses) for name in s.names),
        functions=functions,
    )


def walk_program(program: ast.Program) -> Iterator[ast.Node]:
    """Yield every AST node of `program`."""
    return (node for statement in program.statements for node in walk_ast(statement))


def _make_duplicate_error(description: str, first_span: Span | None, span: Span | None) -> MixlangError:
    return MixlangError(
        f"{description} twice: here and on {format_line_reference(first_span)}.", span, "keep one of the two"
    )


def _reject_duplicate_priors(
    priors: list[PriorDeclaration],
    definitions: Mapping[str, DefinitionDeclaration],
    collector: DiagnosticCollector,
) -> None:
    seen: dict[str, DeclarationTarget] = {}
    for target in (target for prior in priors for target in prior.targets):
        if first := seen.get(target.canonical_name):
            message = f"`{target.name}` has two priors: here and on {format_line_reference(first.span)}."
            collector.add(message, target.span, "keep one of the two")
        elif (
            other := definitions.get(target.canonical_name)
        ) and other.target.index_variables != ROW_VARIABLES:
            message = (
                f"`{target.name}` has a prior, but is defined on {format_line_reference(other.target.span)}."
            )
            collector.add(message, target.span, "keep either the prior or the definition")
        seen.setdefault(target.canonical_name, target)


def _parse_factor_declaration(statement: ast.Factor) -> FactorDeclaration:
    levels = None if statement.levels is None else _read_levels(statement.levels)
    coding: Coding | None
    match statement.coding:
        case ast.Call() as clause:
            coding = _read_matrix_coding(clause, levels)
        case ast.Name() as name:
            if name.id not in CODINGS:
                fix = f"use {format_list(CODINGS, conjunction='or')}"
                raise MixlangError(f"`{name.id}` is not a coding.", name.span, fix)
            coding = create_named_coding(name.id, ())
        case _:
            coding = None
    return FactorDeclaration(levels, coding, statement.column.span)


def _read_levels(levels: tuple[ast.Expr, ...]) -> tuple[str, ...]:
    labels: dict[str, None] = {}
    for level in levels:
        if (label := get_literal_label(level)) is None:
            fix = f'write it in quotes: "{format_source_span(level.span)}"'
            message = f"A level must be a number or quoted text, got `{format_source_span(level.span)}`."
            raise MixlangError(message, level.span, fix)
        if label in labels:
            raise MixlangError(f'The level "{label}" is listed twice.', level.span, "keep one of the two")
        labels[label] = None
    return tuple(labels)


def _read_matrix_coding(clause: ast.Call, levels: tuple[str, ...] | None) -> Coding:
    example = 'write `factor A levels("a", "b") coding([-0.5, 0.5])`, with one vector for each coefficient'
    if levels is None:
        raise MixlangError(
            "A `coding` of vectors needs `levels`, to order their weights.", clause.span, example
        )
    names = [name.id for name, _ in clause.keywords]
    if (names and clause.args) or len(set(names)) < len(names):
        message = "The vectors of `coding` must all have distinct names, or none may have a name."
        raise MixlangError(message, clause.span, "write `coding(linear=[-1, 0, 1], quadratic=[1, -2, 1])`")
    columns = []
    for vector in (*clause.args, *(value for _, value in clause.keywords)):
        if not isinstance(vector, ast.Vector) or len(vector.items) != len(levels):
            message = (
                f"`{format_source_span(vector.span)}` must be a vector of {len(levels)} weights, one "
                "for each level."
            )
            raise MixlangError(message, vector.span, example)
        columns.append([_read_weight(item) for item in vector.items])
    return create_matrix_coding(levels, columns, names)


def _read_weight(expr: ast.Expr) -> float:
    match expr:
        case ast.Number(value):
            return value
        case ast.Unary("-", operand):
            return -_read_weight(operand)
        case ast.Binary("/", numerator, ast.Number(denominator)) if denominator:
            return _read_weight(numerator) / denominator
    message = f"A weight in `coding` must be a number or a fraction, got `{format_source_span(expr.span)}`."
    raise MixlangError(message, expr.span, "write, say, -0.5 or 1/3")


def _parse_target(expr: ast.Expr) -> DeclarationTarget | None:
    if isinstance(expr, ast.Name):
        return DeclarationTarget(expr.parts, (), expr.span)
    if isinstance(expr, ast.Index) and (variables := get_index_variables(expr)):
        return DeclarationTarget(expr.name.parts, variables, expr.span)
    return None


def parse_definition(statement: ast.Definition) -> DefinitionDeclaration:
    """Return the target, link and right side of `statement`."""
    left, link = statement.left, None
    if isinstance(left, ast.Call):
        if left.function.id not in INVERSE_LINKS or len(left.args) != 1 or left.keywords:
            fix = (
                f"a link is {format_list(list(INVERSE_LINKS), conjunction='or')} of one name; or apply "
                "the inverse on the right"
            )
            raise MixlangError(f"`{format_source_span(left.span)}` is not a link of a name.", left.span, fix)
        link, left = INVERSE_LINKS[left.function.id], left.args[0]
    if (target := _parse_target(left)) is None:
        fix = "write name = ..., name[i] = ... for each row, or name[j] = ... for each level"
        raise MixlangError(f"`{format_source_span(left.span)}` cannot be defined.", left.span, fix)
    return DefinitionDeclaration(target, statement.right, link)


def get_left_items(left: ast.Expr) -> tuple[ast.Expr, ...]:
    """Return the entries of `left` if it is a vector, and otherwise `left` alone."""
    return left.items if isinstance(left, ast.Vector) else (left,)


def _parse_likelihood_declaration(left: ast.Expr, statement: ast.Tilde) -> LikelihoodDeclaration:
    for item in get_left_items(left):
        if isinstance(item, ast.Index) and any(map(has_row_index, item.indices)):
            message = (
                f"The left side of a likelihood is data, but `{format_source_span(item.span)}` is "
                "a parameter."
            )
            raise MixlangError(message, item.span, f"for its prior, write {item.name.id}[j] ~ ...")
    return LikelihoodDeclaration(left, statement.right, statement.span, statement.clauses)


def parse_prior_declaration(left: ast.Expr, statement: ast.Tilde) -> PriorDeclaration:
    """Return the prior that `statement` declares for `left`, one item of its left side."""
    for clause in statement.clauses:
        message = f"`{clause.keyword}` belongs to a likelihood, but this is a prior."
        raise MixlangError(message, clause.span, "remove it")
    kind: Literal["independent", "multivariate", "ordered", "centered"]
    match left:
        case ast.Vector(items):
            kind = "multivariate"
        case ast.Call(ast.Name(("ordered",)), items, ()) if items:
            operands = [_get_centered_operand(item) for item in items]
            targets = tuple(_parse_prior_target(a or b) for a, b in zip(operands, items, strict=True))
            indices = frozenset(index for index, operand in enumerate(operands) if operand)
            return PriorDeclaration(targets, "ordered", statement.right, statement.span, indices)
        case _ if item := _get_centered_operand(left):
            kind, items = "centered", (item,)
        case _:
            kind, items = "independent", (left,)
    return PriorDeclaration(tuple(map(_parse_prior_target, items)), kind, statement.right, statement.span)


def _get_centered_operand(expr: ast.Expr) -> ast.Expr | None:
    match expr:
        case ast.Call(ast.Name(("centered" | "centred",)), (operand,), ()):
            return operand
    return None


def _parse_prior_target(expr: ast.Expr) -> DeclarationTarget:
    if target := _parse_target(expr):
        return target
    if isinstance(expr, ast.Index):
        fix = f"give all its elements one prior: {expr.name.id}[.] ~ ..."
        raise MixlangError(f"One element of `{expr.name.id}` cannot have its own prior.", expr.span, fix)
    raise MixlangError(
        f"`{format_source_span(expr.span)}` is neither a parameter nor an outcome.",
        expr.span,
        "an outcome has a row index, as in log(y[i]) ~ ...; for a transformed parameter write "
        "u ~ ... and log(sigma) = u",
    )
