"""The reader's driver: from a LaTeX document to the text of a model."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import cast

from mixlang.common.errors import LineOrigin, MixlangError, Source, Span
from mixlang.latex.constraints import apply_constraints, split_constraint
from mixlang.latex.document import Segment, split_document
from mixlang.latex.equatiomatic import add_residual_distribution, combine_levels
from mixlang.latex.expressions import Translator
from mixlang.latex.grammar import Token, make_nesting_error, parse_statement
from mixlang.latex.idioms import (
    inline_vector_names,
    merge_distribution_name,
    rewrite_idioms,
    rewrite_links,
)
from mixlang.latex.moments import convert_moments
from mixlang.latex.names import PART_SEPARATOR, NameFormatter
from mixlang.latex.nodes import Node, build_node
from mixlang.latex.normal_scales import (
    Equation,
    NormalScale,
    has_named_variance,
    has_positional_scale,
    resolve_normal_scales,
    substitute_variance_parameters,
)
from mixlang.latex.numbered_names import NumberedNames
from mixlang.latex.phrases import IndexRange
from mixlang.latex.restatements import remove_restatements
from mixlang.latex.row_definitions import index_bare_outcome, index_row_definitions
from mixlang.latex.stacks import rewrite_covariances, select_stack_entries
from mixlang.latex.statements import split_statements
from mixlang.latex.symbol_table import SymbolTable
from mixlang.latex.tokens import tokenize_math
from mixlang.latex.variants import validate_variants
from mixlang.syntax import ast
from mixlang.syntax.parser import MAX_NESTING_DEPTH, create_source, parse_program
from mixlang.syntax.printer import format_expression, format_statement
from mixlang.syntax.tree import select_equations

NORMAL_SCALES = ("sd", "variance")
_SETTING = re.compile(r"\s*(normal_scale|indices)((?:[ \t]+\w+)*)\s*")


@dataclass(frozen=True)
class Translation:
    """The `text` of a model, and the position in the LaTeX of each of its lines, by the line's text.

    In `assumed_sd_lines` a normal's scale is a standard deviation only because no other is a variance.
    """

    text: str
    origins: Mapping[str, LineOrigin]
    has_variance: bool = False
    assumed_sd_lines: frozenset[str] = frozenset()


@dataclass
class _Document:
    """The statements of a document before translation. `settings` holds the lines that `_SETTING` matches."""

    native_statements: list[ast.Statement] = field(default_factory=list)
    math_statements: list[tuple[Node, list[IndexRange]]] = field(default_factory=list)
    inequalities: list[Node] = field(default_factory=list)
    leading_ranges: list[IndexRange] = field(default_factory=list)
    settings: dict[str, list[str]] = field(default_factory=dict)


def translate_latex(
    text: str, normal_scale: str | None = None, name: str = "LaTeX", context: Sequence[ast.Statement] = ()
) -> Translation:
    """Translate the document `text`, called `name` in errors, into plain mixlang.

    `normal_scale` is what a normal's second argument is unless it is a square. `context` holds the statements
    that the model already has, if `text` adds to one.
    """
    if normal_scale is not None and normal_scale not in NORMAL_SCALES:
        raise MixlangError(f'`normal_scale` must be "sd", "variance" or None, got {normal_scale!r}.')
    document = _parse_document(create_source(text, name))
    if not (document.math_statements or document.native_statements):
        raise MixlangError(f"{name} has no equation.", fix=r"put the model between `$$` signs or in `align`")
    translator = _create_translator(document, context)
    equations = _translate_equations(document, context, translator)
    normal_scale = normal_scale or next(iter(document.settings.get("normal_scale", ())), None)
    is_explicit = "indices" in document.settings
    has_variance = not is_explicit and has_named_variance([*context, *equations])
    equations = resolve_normal_scales(
        equations,
        cast("NormalScale | None", normal_scale),
        has_earlier_variance=has_variance,
        is_explicit=is_explicit,
    )
    names = {
        node.id
        for statement in (*equations, *document.native_statements)
        for node in ast.list_nodes(statement)
        if isinstance(node, ast.Name)
    }
    statements = [*document.native_statements, *substitute_variance_parameters(equations, names)]
    if not is_explicit:
        statements = combine_levels(statements, translator.symbols.combined_coefficients)
        statements = add_residual_distribution(statements, context)
    inequalities = [
        ast.Definition(translator.translate(smaller), translator.translate(larger))
        for smaller, larger in (node.children for node in document.inequalities)
    ]
    statements = apply_constraints(statements, inequalities)
    assumed = () if normal_scale or is_explicit else filter(has_positional_scale, equations)
    return replace(
        _format_translation(sorted(statements, key=lambda each: each.span.start if each.span else 0)),
        has_variance=not is_explicit and has_named_variance(equations),
        assumed_sd_lines=frozenset(map(format_statement, assumed)),
    )


def _parse_document(source: Source) -> _Document:
    document, segments = _Document(), split_document(source)
    for segment in segments:
        if segment.kind == "plain":
            _add_native_segment(document, segment.span)
    constants = {
        each.left.id: f"{each.right.value:g}"
        for each in document.native_statements
        if isinstance(each, ast.Definition)
        and isinstance(each.left, ast.Name)
        and isinstance(each.right, ast.Number)
    }
    for segment in segments:
        if segment.kind != "plain":
            _add_math_segment(document, segment, constants)
    return document


def _add_native_segment(document: _Document, span: Span) -> None:
    if setting := _SETTING.fullmatch(span.text):
        values = setting[2].split()
        if setting[1] == "normal_scale" and " ".join(values) not in NORMAL_SCALES:
            raise MixlangError("`normal_scale` must be `sd` or `variance`.", span, "write `normal_scale sd`")
        document.settings[setting[1]] = values
        return

    def shift_span(inner: Span | None) -> Span:
        return Span(span.source, span.start + inner.start, span.start + inner.end) if inner else span

    try:
        statements = parse_program(span.text).statements
    except MixlangError as error:
        raise MixlangError(replace(each, span=shift_span(each.span)) for each in error.diagnostics) from None
    document.native_statements += (replace(each, span=shift_span(each.span)) for each in statements)


def _add_math_segment(document: _Document, segment: Segment, constants: Mapping[str, str]) -> None:
    for statement in split_statements(
        tokenize_math(segment.span, has_implicit_rows=segment.kind == "bare"), constants
    ):
        tokens = statement.tokens
        if binding := _parse_index_statement(tokens):
            document.native_statements.append(binding)
        elif inequalities := split_constraint(tokens):
            if segment.kind == "inline":
                message = "In prose, this has two readings: a constraint, and a remark on the model."
                raise MixlangError(message, tokens[0].span, "put it on a line of its own, or remove it")
            document.inequalities += (build_node(parse_statement(each)) for each in inequalities)
        elif tokens:
            node = build_node(
                parse_statement(tokens if "indices" in document.settings else merge_distribution_name(tokens))
            )
            if segment.kind == "inline" and node.kind == "definition" and node.children[1].kind == "NUMBER":
                message = "In prose, this has two readings: a part of the model, and a remark on it."
                raise MixlangError(message, node.span, "put it on a line of its own, or remove it")
            document.math_statements.append((node, []))
        ranges = document.math_statements[-1][1] if document.math_statements else document.leading_ranges
        ranges += statement.ranges


def _parse_index_statement(tokens: Sequence[Token]) -> ast.IndexBinding | None:
    match tokens:
        case [Token(value="index"), variable, Token("EQUALS"), column] if {variable.type, column.type} <= {
            "WORD",
            "TEXT",
        }:
            span = Span(column.span.source, tokens[0].span.start, column.span.end)
            return ast.IndexBinding(ast.Name((variable.value,)), ast.Name((column.value,)), span=span)
    return None


def _get_bindings(statements: Sequence[ast.Statement]) -> dict[str, str]:
    return {each.variable.id: each.column.id for each in statements if isinstance(each, ast.IndexBinding)}


def _create_translator(document: _Document, context: Sequence[ast.Statement]) -> Translator:
    native_statements = [*context, *document.native_statements]
    bindings = _get_bindings(native_statements)
    if document.math_statements:
        document.math_statements[0][1].extend(document.leading_ranges)
    ranges = [each for _, statement_ranges in document.math_statements for each in statement_ranges]
    table = SymbolTable({each.letter: each.column for each in ranges if each.column} | bindings)
    formatter = NameFormatter(document.settings.get("indices"), table.index_columns)
    table.add_native_statements(native_statements)
    for node, _ in document.math_statements:
        table.add_math_statement(node, formatter)
    if formatter.explicit_indices is None:
        validate_variants((node for node, _ in document.math_statements), formatter)
    return Translator(formatter, table)


def _translate_equations(
    document: _Document, context: Sequence[ast.Statement], translator: Translator
) -> list[Equation]:
    native_statements, equations = [*context, *document.native_statements], list[Equation]()
    bindings, is_explicit = _get_bindings(native_statements), "indices" in document.settings
    ranges: list[Sequence[IndexRange]] = []
    for node, statement_ranges in document.math_statements:
        for position, equation in enumerate(translator.translate_statement(node)):
            _validate_depth(equation, node.span)
            equations.append(equation)
            ranges.append(() if position else statement_ranges)
    pairs = list(zip(equations, ranges, strict=True))
    if not is_explicit:
        bound_letters = {*bindings, *(each.letter for items in ranges for each in items if each.column)}
        names = NumberedNames([*equations, *select_equations(native_statements)], bound_letters)
        pairs = [each for pair in pairs for each in names.expand_prior(*pair)]
    equations = [
        replace(equation, ranges=tuple(_translate_ranges(items, bindings, is_explicit)))
        for equation, items in pairs
    ]
    if not is_explicit:
        equations = rewrite_covariances(inline_vector_names(equations), native_statements)
        equations = rewrite_links([*map(rewrite_idioms, equations)])
        equations, factors = select_stack_entries(equations, bindings)
        document.native_statements += factors
        equations = remove_restatements(convert_moments(equations, native_statements))
        equations = index_row_definitions(index_bare_outcome(equations, native_statements), native_statements)
    return [*translator.symbols.group_means.values(), *equations]


def _translate_ranges(
    ranges: Sequence[IndexRange], bindings: Mapping[str, str], is_explicit: bool
) -> Iterator[ast.IndexRange]:
    for each in ranges:
        if each.first != "1":
            raise MixlangError(
                f"The range of `{each.letter}` must start at 1.", each.span, "number the levels from 1"
            )
        if each.last is not None:
            count = ast.Number(float(each.last)) if each.last[0] in "0123456789." else ast.Name((each.last,))
            # In "for county j", the word need not be the column's name, so an `index` line wins.
            has_column = each.column and (is_explicit or each.letter not in bindings)
            text = each.column or ""
            parts = (text if is_explicit else text.replace(":", PART_SEPARATOR)).split(PART_SEPARATOR)
            column = ast.Name(tuple(parts), span=each.span) if has_column else None
            yield ast.IndexRange(ast.Name((each.letter,)), count, column, span=each.span)


def _validate_depth(equation: Equation, span: Span) -> None:
    level: list[ast.Node] = [equation]
    for _ in range(MAX_NESTING_DEPTH):
        if not (level := [child for node in level for child in ast.iter_children(node)]):
            return
    raise make_nesting_error(span)


def _format_translation(statements: Sequence[ast.Statement]) -> Translation:
    lines, origins = list[str](), dict[str, LineOrigin]()
    for statement in statements:
        lines.append(line := format_statement(statement))
        if span := statement.span:
            parts = {
                format_expression(node): node.span
                for node in reversed(ast.list_nodes(statement))
                if isinstance(node, ast.Name | ast.Index | ast.Call)
                and node.span
                and node.span.source is span.source
            }
            origins.setdefault(line, LineOrigin(span, parts))
    return Translation("".join(f"{line}\n" for line in lines), origins)
