"""Writes a model as LaTeX that the reader translates back to the same statements."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache

from mixlang.common.errors import MixlangError
from mixlang.latex.document import DIRECTIVE_PREFIX
from mixlang.latex.normal_scales import get_positional_scale, is_square, is_variance_name, name_scale
from mixlang.latex.reader import translate_latex
from mixlang.latex.rewriting import rewrite_tree
from mixlang.syntax import ast
from mixlang.syntax.latex import format_latex_expression, format_latex_program
from mixlang.syntax.latex_symbols import VerbatimPart
from mixlang.syntax.printer import format_expression, format_statement


def format_latex_model(statements: Sequence[ast.Statement]) -> str:
    """Return `statements` as an `aligned` block. What is not an equation goes into `% mixlang:` comments."""
    indices = tuple(sorted({index.id for index in _iter_index_names(statements) if _is_letter(index)}))
    equations = [
        rewrite_tree(statement, lambda node: _disambiguate_node(node, indices))
        for statement in statements
        if isinstance(statement, ast.Tilde | ast.Definition)
    ]
    directives = [
        *(format_statement(each) for each in statements if not isinstance(each, ast.Tilde | ast.Definition)),
        " ".join(["indices", *indices]),
    ]
    opening, body = format_latex_program(ast.Program(tuple(equations))).split("\n", 1)
    return "\n".join([opening, *(DIRECTIVE_PREFIX + directive for directive in directives), body])


def _iter_index_names(statements: Sequence[ast.Statement]) -> list[ast.Name]:
    nodes = (node for statement in statements for node in ast.list_nodes(statement))
    indices = (index for node in nodes if isinstance(node, ast.Index) for index in node.indices)
    return [index for index in indices if isinstance(index, ast.Name)]


def _is_letter(expr: ast.Expr) -> bool:
    return isinstance(expr, ast.Name) and len(expr.id) == 1 and expr.id.isascii() and expr.id.isalpha()


def _disambiguate_node(node: ast.Node, indices: tuple[str, ...]) -> ast.Node:
    """Return `node` in a form that has one reading when typeset, given the letters in `indices`."""
    match node:
        case ast.Name(parts) if not _is_read_back(parts, indices):
            return replace(node, parts=tuple(map(VerbatimPart, parts)))
        case ast.Index(_, items) if not all(
            _is_letter(item) or isinstance(item, ast.Index | ast.Dot | ast.Text) for item in items
        ):
            return replace(node, indices=(ast.Vector(items),))  # `theta_{[1]}`, since `theta_{1}` is `theta1`
        case ast.Call() if (scale := get_positional_scale(node)) and (
            is_square(scale) or is_variance_name(scale)
        ):
            return name_scale(node, "sd")
    return node


@lru_cache(maxsize=4096)
def _is_read_back(parts: tuple[str, ...], indices: tuple[str, ...]) -> bool:
    """Return whether the reader restores the name `parts` from its usual typeset form."""
    name = ast.Name(parts)
    if name.id == "N+" or _is_letter(name):
        return True
    symbol, text = format_latex_expression(name), format_expression(name)
    try:
        document = f"{DIRECTIVE_PREFIX}indices {' '.join(indices)}\n$${symbol} &= {symbol} + {symbol}$$"
        return translate_latex(document).text == f"{text} = {text} + {text}\n"
    except MixlangError:
        return False
