"""Rewrites the spellings of printed equations into the tokens of the grammar. Source positions are kept."""

import re
from collections.abc import Callable, Sequence

from lark import Token

from mixlang.syntax.postlexer import (
    CLOSING_BRACKETS,
    MAX_RANGE_START_LENGTH,
    OPENING_BRACKETS,
    are_adjacent,
    is_range_start,
)

# The tokens that replace those from an index on, and the index after the replaced ones.
type Replacement = tuple[list[Token], int] | None

_INVERSE_FUNCTIONS = {
    "logit": "logistic",
    "probit": "Phi",
    "Phi": "probit",
    "Φ": "probit",
    "cloglog": "inv_cloglog",
}
_INVERSE_EXPONENT = re.compile(r"(?:[\^ˆ](?:[-−–]1|\{[-−–]1\}|\([-−–]1\))|⁻¹)")
_CORRELATION_MATRIX = re.compile(r"(?:R|Rho|Omega|Ω)(?:_.+)?")
_KEYWORDS = frozenset({"and", "or", "not", "where", "weight", "auxiliary"})
_LABEL_TYPES = frozenset({"WORD", "NUMBER", "_COMMA", "LPAR", "RPAR"})
_IID = ("iid", "i.i.d.")
_MAX_SUBSCRIPT_TOKENS = 40


def rewrite_printed_forms(tokens: Sequence[Token]) -> list[Token]:
    """Return the `tokens` of one statement without the spellings that only print uses."""
    result: list[Token] = []
    tokens, index = _bracket_tuple(tokens), 0
    while index < len(tokens):
        replacement = None
        if tokens[index].type == "WORD" and index + 1 < len(tokens):
            rewrite = _REWRITES_BY_NEXT_TYPE.get(tokens[index + 1].type)
            replacement = rewrite and rewrite(tokens, index)
        elif tokens[index].type == "_COMMA" and is_range_start(
            tokens[index + 1 : index + 1 + MAX_RANGE_START_LENGTH]
        ):
            replacement = [], index + 1
        new_tokens, index = replacement or ([tokens[index]], index + 1)
        result += new_tokens
    return result


def _create_token(token_type: str, value: str, first: Token, last: Token | None = None) -> Token:
    return Token(token_type, value, first.start_pos, end_pos=(first if last is None else last).end_pos)


def _bracket_tuple(tokens: Sequence[Token]) -> Sequence[Token]:
    """Return `tokens` with square brackets for the parentheses of a left side `(u, v) ~`."""
    if tokens[0].type != "LPAR":
        return tokens
    depth, has_comma = 0, False
    for index, token in enumerate(tokens[:-1]):
        depth += (token.type in OPENING_BRACKETS) - (token.type in CLOSING_BRACKETS)
        has_comma |= depth == 1 and token.type == "_COMMA"
        if depth == 0:
            if has_comma and (token.type, tokens[index + 1].type) == ("RPAR", "_TILDE"):
                opening, closing = _create_token("LSQB", "[", tokens[0]), _create_token("RSQB", "]", token)
                return [opening, *tokens[1:index], closing, *tokens[index + 1 :]]
            break
    return tokens


def _join_hyphenated_name(tokens: Sequence[Token], start: int) -> Replacement:
    """Read `~ Half-Cauchy(` as `~ HalfCauchy(`. No difference is a distribution."""
    if start == 0 or (tokens[start - 1].type != "_TILDE" and tokens[start - 1] not in _IID):
        return None
    end = start + 1
    while [token.type for token in tokens[end : end + 2]] == ["MINUS", "WORD"]:
        end += 2
    if end == len(tokens) or tokens[end].type != "LPAR":
        return None
    return [_create_token("WORD", "".join(tokens[start:end:2]), tokens[start], tokens[end - 1])], end


def _read_superscript(tokens: Sequence[Token], start: int) -> Replacement:
    """Read `logit^-1(` as `logistic(`, and `sigma^2_y` as `sigma_y^2`."""
    word = tokens[start]
    for end in range(start + 3, min(start + 7, len(tokens))) if word in _INVERSE_FUNCTIONS else ():
        if tokens[end].type == "LPAR" and _INVERSE_EXPONENT.fullmatch("".join(tokens[start + 1 : end])):
            return [_create_token("WORD", _INVERSE_FUNCTIONS[word], word, tokens[end - 1])], end
    end = start + (2 if tokens[start + 1].type == "SUPERSCRIPT" else 3)
    if end >= len(tokens) or tokens[end - 1].type not in ("NUMBER", "SUPERSCRIPT"):
        return None
    subscript = tokens[end]
    if subscript.type != "WORD" or subscript[0] != "_" or not are_adjacent(tokens[end - 1], subscript):
        return None
    name = _create_token("WORD", word + subscript, word, subscript)
    exponent = _create_token(tokens[end - 1].type, tokens[end - 1], tokens[end - 1], subscript)
    return [name, *tokens[start + 1 : end - 1], exponent], end + 1


def _read_braces(tokens: Sequence[Token], start: int) -> Replacement:
    """Read the subscripts that are not one word: `y_{i,j}`, `y_{[i]}`, `a_{j[i]}` and `a_{j[i], k[i]}`."""
    word = tokens[start]
    if tokens[start + 1] != "{" or not word.endswith("_") or len(word) == 1:
        return _read_superscript(tokens, start)
    depth = 0
    for end in range(start + 1, min(start + _MAX_SUBSCRIPT_TOKENS, len(tokens))):
        depth += (tokens[end] == "{") - (tokens[end] == "}")
        if depth == 0:
            break
    if depth or end == start + 2:
        return None
    content = rewrite_printed_forms(tokens[start + 2 : end])
    stem, closing = _create_token("WORD", word[:-1], word), _create_token("RSQB", "]", tokens[end])
    token_types = [token.type for token in content]
    label_length = token_types.index("LSQB") if "LSQB" in token_types else len(content)
    label, selector = content[:label_length], content[label_length:]
    if (selector and token_types[-1] != "RSQB") or set(token_types[:label_length]) - _LABEL_TYPES:
        return None
    if not label:
        return [stem, *selector[:-1], closing], end + 1
    if token_types.count("LSQB") > 1:
        return [stem, _create_token("LSQB", "[", tokens[start + 1]), *content, closing], end + 1
    name = _create_token("WORD", word + _join_label(label), word, label[-1] if selector else tokens[end])
    return ([name, *selector[:-1], closing] if selector else [name]), end + 1


def _join_label(tokens: Sequence[Token]) -> str:
    """Return `0j` for the `tokens` of `0, j`, `ijk` for `i(j, k)`, and `A_cafe` for those of `A, cafe`."""
    if "(" in tokens:
        return re.sub("[(),]", "", "".join(tokens))
    items = "".join(tokens).split(",")
    return ("" if all(len(item) == 1 for item in items) else "_").join(items)


def _read_adjacent_operands(tokens: Sequence[Token], start: int) -> Replacement:
    """Read `S R S` as `S * R * S`, where `S` may also be a call or a matrix, and `~ iid D` as `~ D`."""
    word = tokens[start]
    if start and tokens[start - 1].type == "_TILDE" and word in _IID and tokens[start + 1].type == "WORD":
        return [], start + 1
    if start < 2 or not _CORRELATION_MATRIX.fullmatch(word):
        return None
    previous, following = tokens[start - 1], tokens[start + 1]
    if previous.type not in ("WORD", *CLOSING_BRACKETS) or {str(previous), str(following)} & _KEYWORDS:
        return None
    times = _create_token("TIMES", "*", word)
    return [times, word, times], start + 1


_REWRITES_BY_NEXT_TYPE: dict[str, Callable[[Sequence[Token], int], Replacement]] = {
    "MINUS": _join_hyphenated_name,
    "POWER": _read_superscript,
    "SUPERSCRIPT": _read_superscript,
    "STRAY": _read_braces,
    "WORD": _read_adjacent_operands,
    "LSQB": _read_adjacent_operands,
}
