"""Normalises the spacing of a model's text. Comments, line breaks, brackets and spellings stay."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import pairwise

from lark import Token

from mixlang.common.errors import MixlangError
from mixlang.syntax.line_joiner import split_statements
from mixlang.syntax.parser import parse_program, tokenize_source
from mixlang.syntax.postlexer import CLOSING_BRACKETS, OPENING_BRACKETS, OPERAND_ENDS, classify_keywords

INDENT = "    "
_SPACED_OPERATORS = frozenset({"_TILDE", "EQUALS", "PLUS", "MINUS", "TIMES", "DIVIDE", "COMPARE"})


def format_source(text: str) -> str:
    """Return the model `text` with uniform spacing. Raise if it has a syntax error."""
    source = parse_program(text).source
    segments, position = [], 0
    for tokens in split_statements(tokenize_source(source)):
        start, end = tokens[0].start_pos or 0, tokens[-1].end_pos or 0
        original_text, formatted_text = source.text[start:end], "".join(_iter_segments(source.text, tokens))
        segments += [source.text[position:start].rstrip(" \t"), original_text]
        with suppress(MixlangError):  # spacing can be significant, as in `N+(0, 1)`
            if parse_program(formatted_text) == parse_program(original_text):
                segments[-1] = formatted_text
        position = end
    lines = (line.rstrip() for line in ("".join(segments) + source.text[position:]).split("\n"))
    body = re.sub(r"\n{3,}", "\n\n", "\n".join(lines)).strip("\n")
    return body + "\n" * bool(body)


def _iter_segments(text: str, tokens: Sequence[Token]) -> Iterator[str]:
    """Yield the `tokens` of one statement in `text`, and the spacing between them."""
    tokens = classify_keywords(tokens, is_statement=True)
    depth, is_left_spaced, is_in_family_name = 0, False, False
    yield tokens[0]
    for left, right in pairwise(tokens):
        depth += (left.type in OPENING_BRACKETS) - (left.type in CLOSING_BRACKETS)
        # The hyphen of `Half-Cauchy` is no operator.
        is_in_family_name = left.type == "_TILDE" or (is_in_family_name and left.type in ("WORD", "MINUS"))
        is_keyword_argument = depth > 0 and "EQUALS" in (left.type, right.type)
        is_right_spaced = (
            right.type in _SPACED_OPERATORS and left.type in OPERAND_ENDS | {"DOT"} and not is_in_family_name
        )
        gap = text[left.end_pos : right.start_pos]
        if "\n" in gap:
            yield re.sub(r"\n[^\S\n]*", "\n" + INDENT, gap)
        elif is_keyword_argument or left.type in OPENING_BRACKETS:
            yield ""
        elif is_left_spaced or is_right_spaced or left.type == "_COMMA":
            yield " "
        elif right.type in CLOSING_BRACKETS | {"_COMMA"} or "POWER" in (left.type, right.type):
            yield ""
        else:
            yield " " * (bool(gap) and (is_in_family_name or left.type not in ("PLUS", "MINUS")))
        yield right
        is_left_spaced = is_right_spaced and not is_keyword_argument
