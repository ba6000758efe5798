"""Parses models, expressions and formulas into syntax trees."""

import json
import os
import re
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Any, cast

from lark import Token, Tree

from mixlang.common.errors import Diagnostic, MixlangError, Source, Span
from mixlang.syntax import ast
from mixlang.syntax.ast_builder import AstBuilder
from mixlang.syntax.identifiers import LINE_BREAKS
from mixlang.syntax.lalr import PARSE_TABLE_PATH, LalrParser, UnexpectedTokenError
from mixlang.syntax.line_joiner import ends_with_operator, find_unclosed_brackets, split_statements
from mixlang.syntax.postlexer import CLOSING_BRACKETS, OPENING_BRACKETS, classify_keywords, get_token_span
from mixlang.syntax.printed_forms import rewrite_printed_forms
from mixlang.syntax.syntax_errors import describe_parse_error, find_ambiguous_syntax

MAX_CHARACTERS = 200_000
# Later stages recurse over the tree, with several stack frames per level.
MAX_NESTING_DEPTH = 64
MAX_SYNTAX_ERRORS = 10


def parse_program(text: str, name: str = "model") -> ast.Program:
    """Parse the model `text`, called `name` in errors. Up to `MAX_SYNTAX_ERRORS` are reported at once."""
    program, diagnostics = parse_valid_statements(text, name)
    if diagnostics:
        raise MixlangError(diagnostics)
    return program


def parse_valid_statements(text: str, name: str = "model") -> tuple[ast.Program, tuple[Diagnostic, ...]]:
    """Return the statements of the model `text` that parse, and the errors of the others."""
    source = create_source(text, name)
    statements, diagnostics = [], list[Diagnostic]()
    for tokens in split_statements(tokenize_source(source)):
        try:
            statements.append(
                cast(ast.Statement, _parse_tokens(source, rewrite_printed_forms(tokens), "statement"))
            )
        except MixlangError as error:
            diagnostics += error.diagnostics
        if len(diagnostics) >= MAX_SYNTAX_ERRORS:
            break
    return ast.Program(tuple(statements), source), tuple(diagnostics)


def parse_expression(text: str, name: str = "expression") -> ast.Expr:
    """Parse the single expression `text`, called `name` in errors."""
    return cast(ast.Expr, _parse_fragment(text, name, "expression"))


def parse_formula(text: str, name: str = "formula") -> ast.Formula:
    """Parse the brms formula `text`, called `name` in errors."""
    return cast(ast.Formula, _parse_fragment(text, name, "formula"))


def is_incomplete(text: str) -> bool:
    """Return whether `text` ends inside a bracket or after an operator, so that a line must follow."""
    statements = list(split_statements(_load_parser().iter_tokens(text[:MAX_CHARACTERS])))
    return bool(statements) and (
        bool(find_unclosed_brackets(statements[-1])) or ends_with_operator(statements[-1])
    )


def read_source(path: str | os.PathLike[str]) -> str:
    """Return the text of the model file at `path`: UTF-8, with or without a byte-order mark."""
    try:
        with Path(path).open(encoding="utf-8-sig") as file:
            text = file.read(MAX_CHARACTERS + 1)
    except OSError as error:
        raise MixlangError(
            f"Cannot read the model file {path}: {error.strerror}.", fix="check the path"
        ) from None
    except UnicodeDecodeError:
        fix = "if it is a model file, save it with the encoding UTF-8"
        raise MixlangError(f"{path} is not UTF-8 text.", fix=fix) from None
    return create_source(text, str(path)).text


def create_source(text: str, name: str) -> Source:
    """Return the source of `text`, called `name`, with normalised line breaks. Raise if it is too long."""
    if not isinstance(text, str):
        raise MixlangError(f"The {name} must be text, not {type(text).__name__}.", fix="pass a string")
    if len(text) > MAX_CHARACTERS:
        fix = "keep data in a data file, and index parameters (`p[g[i]]`) instead of listing them"
        raise MixlangError(f"{name} is longer than the limit of {MAX_CHARACTERS:,} characters.", fix=fix)
    text = text.removeprefix("\ufeff").replace("\r\n", "\n")
    return Source(re.sub(f"[{LINE_BREAKS}]", "\n", text), name)


@cache
def _load_parser() -> LalrParser:
    return LalrParser(json.loads(PARSE_TABLE_PATH.read_bytes()))


def tokenize_source(source: Source) -> Iterator[Token]:
    """Yield the tokens of `source`. Brackets beyond `MAX_NESTING_DEPTH` raise before parsing begins."""
    depth = 0
    for token in _load_parser().iter_tokens(source.text):
        if token.type in OPENING_BRACKETS and (depth := depth + 1) > MAX_NESTING_DEPTH:
            raise _make_nesting_error(get_token_span(source, token))
        if depth and token.type in CLOSING_BRACKETS:
            depth -= 1
        yield token


def _make_nesting_error(span: Span) -> MixlangError:
    fix = "each bracket, product, `and` and `or` is a level: write it with fewer"
    return MixlangError(f"This nests deeper than the limit of {MAX_NESTING_DEPTH} levels.", span, fix)


def _parse_fragment(text: str, name: str, start_rule: str) -> ast.Node:
    source = create_source(text, name)
    tokens = [token for token in tokenize_source(source) if token.type != "NEWLINE"]
    if not tokens:
        raise MixlangError(f"The {name} is empty.")
    return _parse_tokens(source, tokens, start_rule)


def _parse_tokens(source: Source, tokens: Sequence[Token], start_rule: str) -> ast.Node:
    tokens = classify_keywords(tokens, is_statement=start_rule == "statement")
    if diagnostic := find_ambiguous_syntax(source, tokens, is_statement=start_rule == "statement"):
        raise MixlangError([diagnostic])
    try:
        tree = _load_parser().parse_tokens(tokens, start_rule)
    except UnexpectedTokenError as error:
        raise MixlangError([describe_parse_error(source, tokens, error.index, start_rule)]) from None
    if 2 * len(tokens) > MAX_NESTING_DEPTH - 2 and _is_too_deep(tree):  # a token adds at most two levels
        raise _make_nesting_error(get_token_span(source, tokens[0], tokens[-1]))
    return cast(ast.Node, _build_ast(tree, AstBuilder(source)))


def _is_too_deep(tree: Tree[Token]) -> bool:
    level = [tree]
    for _ in range(MAX_NESTING_DEPTH):
        level = [child for node in level for child in node.children if isinstance(child, Tree)]
        if not level:
            return False
    return True


def _build_ast(tree: Tree[Token], builder: AstBuilder) -> Any:
    children = [_build_ast(child, builder) if isinstance(child, Tree) else child for child in tree.children]
    return getattr(builder, str(tree.data))(*children)
