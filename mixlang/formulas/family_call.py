"""Parses the text of a family, such as `mixture(gaussian, student("log"))`. Nothing in it is evaluated."""

import ast
from collections.abc import Mapping
from dataclasses import dataclass

from mixlang.common.errors import MixlangError

_MAX_LENGTH = 2000


@dataclass(frozen=True)
class FamilyCall:
    """A name, string or number with its arguments. `has_arguments` is false without parentheses."""

    name: str
    args: tuple[FamilyCall, ...]
    keywords: Mapping[str, FamilyCall]
    has_arguments: bool


def parse_family_call(text: object) -> FamilyCall:
    """Return the call that `text` spells. R's syntax for it is a subset of Python's."""
    try:
        if not isinstance(text, str) or len(text) > _MAX_LENGTH:
            raise ValueError(text)
        return _convert_node(ast.parse(text.strip(), mode="eval").body)
    except SyntaxError, ValueError, RecursionError, MemoryError:
        fix = 'write a name with at most a link, such as "poisson" or \'bernoulli(link="probit")\''
        raise MixlangError(
            f"Cannot read the family {text!r}: `family` must be a name with an optional link.", fix=fix
        ) from None


def _convert_node(node: ast.expr) -> FamilyCall:
    match node:
        case ast.Call(ast.Name() | ast.Attribute() as function, args, keywords):
            by_name = {str(keyword.arg): _convert_node(keyword.value) for keyword in keywords}
            if len(by_name) == len(keywords):
                return FamilyCall(ast.unparse(function), tuple(map(_convert_node, args)), by_name, True)
        case ast.Constant(str(value) | int(value)):
            return FamilyCall(str(value), (), {}, False)
        case ast.Name() | ast.Attribute() | ast.BinOp(op=ast.BitXor()):  # the last is `1/mu^2`
            return FamilyCall(ast.unparse(node).replace(" ", ""), (), {}, False)
    raise ValueError(node)
