"""Prints the structure of an AST, for `mixlang check --dump ast`."""

from collections.abc import Iterator
from dataclasses import fields

from mixlang.syntax import ast

_LINE_WIDTH = 100


def format_syntax_tree(program: ast.Program) -> str:
    """Return the statements of `program` as S-expressions."""
    return "\n".join(line for statement in program.statements for line in _iter_lines(statement, 0))


def _iter_lines(value: object, indent: int) -> Iterator[str]:
    """Yield `value` on one line if it fits after `indent` spaces, and otherwise one child on each line."""
    opening, children, closing = _decompose_value(value)
    text = " " * indent + _format_inline(value)
    if len(text) <= _LINE_WIDTH or not children:
        yield text
        return
    *lines, last_line = (line for child in children for line in _iter_lines(child, indent + 2))
    yield from (" " * indent + opening.rstrip(), *lines, last_line + closing)


def _format_inline(value: object) -> str:
    opening, children, closing = _decompose_value(value)
    return opening + " ".join(map(_format_inline, children)) + closing


def _decompose_value(value: object) -> tuple[str, tuple[object, ...], str]:
    """Return the opening text, the children and the closing text of a node or of a field's `value`."""
    match value:
        case ast.Name():
            return value.id, (), ""
        case ast.Number(number):
            return repr(number).removesuffix(".0"), (), ""
        case ast.Node():
            children = [getattr(value, field.name) for field in fields(value) if field.name != "span"]
            while children and children[-1] in (None, ()):
                children.pop()
            return f"({type(value).__name__}{' ' * bool(children)}", tuple(children), ")"
        case tuple():
            return "[", value, "]"
    return repr(value), (), ""
