"""Removes the equation numbers that are typed into mathematics, such as `(3)`, `(2a)` and `(A1)`."""

import re
from collections.abc import Sequence

from mixlang.common.errors import MixlangError
from mixlang.latex.expressions import is_function_name
from mixlang.latex.grammar import CLOSING_TYPES, RELATION_TYPES, Token, iter_depths, join_spans
from mixlang.latex.tokens import EQUATION_NUMBER

_MAX_NUMBER_LENGTH = 8  # tokens
_MAX_SPACING_LENGTH = 20  # characters
_MAX_SCRIPT_LENGTH = 6  # tokens
_MIN_WIDE_SPACING_LENGTH = 3  # spaces
_TRAILING_SPACING = re.compile(r"(?:[\s~]|\\[ ,;:])++\Z")
_PUNCTUATION_TYPES = frozenset({"COMMA", "SEMICOLON", "PERIOD"})
_OPERAND_END_TYPES = CLOSING_TYPES | {"WORD", "TEXT", "NUMBER", "PRIME", "BAR"}


def remove_equation_numbers(row: Sequence[Token]) -> list[Token]:
    """Return `row` without the numbers that end its statements. Raise for one that may be a factor."""
    result, start, relation = list[Token](), 0, ""
    for index, (token, depth) in enumerate(iter_depths(row)):
        result.append(token)
        if depth:
            continue
        if token.type in RELATION_TYPES:
            relation = token.type
        elif token.type == "LPAR":
            start = len(result) - 1
        elif token.type == "RPAR" and 0 < start >= len(result) - _MAX_NUMBER_LENGTH:
            before, number = result[max(0, start - _MAX_SCRIPT_LENGTH) : start], result[start:]
            if _is_statement_end(row[index + 1 : index + 3]) and _is_number(before, number, relation):
                del result[start:]
            start = 0
    return result


def _is_statement_end(following: Sequence[Token]) -> bool:
    types = [token.type for token in following]
    if types[:1] == ["GAP"]:
        return not types[1:] or types[1] in ("WORD", "TEXT", "FOR", "CONNECTIVE", "ACCENT")
    return not types or types[0] in _PUNCTUATION_TYPES | {"FOR", "CONNECTIVE"}


def _is_number(before: Sequence[Token], number: Sequence[Token], relation: str) -> bool:
    """Return whether `number`, after `before` on the right of `relation`, is an equation number."""
    text = "".join(token.value for token in number)
    if not EQUATION_NUMBER.fullmatch(text) or text[1] == "0":
        return False
    has_gap = before[-1].type == "GAP" and len(before) > 1
    before = before[:-1] if has_gap else before
    if before[-1].type in _PUNCTUATION_TYPES:
        return bool(relation)
    if relation == "SIM":  # the `(1)` of `Exponential (1)` is an argument
        return before[-1].type in ("RPAR", "RSQB", "END")
    if before[-1].type not in _OPERAND_END_TYPES or _ends_with_function(before):
        return False
    if has_gap:
        return True
    width, may_be_column = _measure_spacing(number[0]), text[1].isalpha()
    is_wide = width >= _MIN_WIDE_SPACING_LENGTH
    if not width or (may_be_column and not is_wide):
        return False
    if may_be_column or not is_wide:
        message = f"`{text}` has two readings: an equation number, and a factor."
        fix = r"write `\quad` before an equation number, or `\cdot` before a factor"
        raise MixlangError(message, join_spans(number[0].span, number[-1].span), fix)
    return True


def _measure_spacing(token: Token) -> int:
    r"""Return the width of the spacing before `token`, in spaces. A command such as `\,` counts as two."""
    start = token.span.start
    text = token.span.source.text[max(0, start - _MAX_SPACING_LENGTH) : start].removesuffix(r"\left")
    spacing = _TRAILING_SPACING.search(text)
    runs = re.split(r"~|\\.", spacing[0] if spacing else "")
    return max(2 * (len(runs) - 1), *(len(run.expandtabs()) for run in runs))


def _ends_with_function(tokens: Sequence[Token]) -> bool:
    r"""Return whether `tokens` end with a function, such as `\exp`, `\log_{10}` or `\Phi^{-1}`."""
    text = " ".join(token.value for token in tokens)
    head = re.search(r"(\S+)(?: \^ \{ - 1 \}|(?<=log) _ \{ \w+ \})?$", text[-80:])
    return bool(head and is_function_name(head[1]))
