r"""Expands a summation with numeric bounds, such as `\sum_{h=1}^{2} \gamma_h x_{hij}`, into its terms."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import pairwise

from mixlang.common.errors import MixlangError
from mixlang.latex.grammar import CLOSING_TYPES, OPENING_TYPES, OPERATOR_TYPES, Token, iter_depths

_MAX_BOUND = 20
_PLACEHOLDER = "#"  # an index that no word contains
_HEADER_TYPES = [
    "SUM",
    "SUB",
    "LBRACE",
    "WORD",
    "EQUALS",
    "NUMBER",
    "RBRACE",
    "SUP",
    "LBRACE",
    "NUMBER",
    "RBRACE",
]
_TERMINATOR_TYPES = CLOSING_TYPES | {
    "COMMA",
    "EQUALS",
    "SIM",
    "COMPARE",
    "CELL",
    "ROW",
    "CLAUSE",
    "AND",
    "OR",
}
_INDEX_CHARACTERS = frozenset("ijklt0123456789")


def expand_summations(tokens: Sequence[Token], constants: Mapping[str, str]) -> list[Token]:
    """Return the statement `tokens` with each summation written out. A bound may be in `constants`."""
    tokens = _expand_elided_terms(tokens, constants)
    result, position, letters = list[Token](), 0, set[str]()
    while position < len(tokens):
        token = tokens[position]
        if token.type != "SUM":
            result.append(token)
            position += 1
            continue
        start = position + len(_HEADER_TYPES)
        letter, values = _parse_header(tokens[position:start], constants)
        position = _find_summand_end(tokens, start)
        summand = tokens[start:position]
        if any(each.type == "SUM" for each in summand):
            raise MixlangError("Nested summations are not read.", token.span, "write out each term")
        if not _find_index_positions(summand, letter):
            message = f"The summand has no subscript with the index `{letter}`."
            raise MixlangError(message, token.span, "write out each term")
        plus = token._replace(type="PLUS", value="+")
        terms = [each for value in values for each in (plus, *_substitute_index(summand, letter, value))][1:]
        if result and result[-1].type not in ("PLUS", "EQUALS"):
            terms = [token._replace(type="LPAR", value="("), *terms, token._replace(type="RPAR", value=")")]
        result += terms
        letters.add(letter)
    for letter in sorted(letters):
        if positions := _find_index_positions(result, letter):
            message = f"The summation index `{letter}` also occurs outside its summand."
            fix = "put the summand in parentheses, or use another letter"
            raise MixlangError(message, result[min(positions)].span, fix)
    return result


def _expand_elided_terms(tokens: Sequence[Token], constants: Mapping[str, str]) -> list[Token]:
    r"""Return `tokens` with the terms that the dots of `b_1 x_1 + \dots + b_4 x_4` denote."""
    result, position = list[Token](), 0
    for index in range(1, len(tokens) - 2):
        if [each.type for each in tokens[index - 1 : index + 2]] != ["PLUS", "ELLIPSIS", "PLUS"]:
            continue
        end = _find_summand_end(tokens, index + 2)
        if index < position or not (first := _find_previous_term(tokens[position : index - 1])):
            break
        if tokens[index - 2 - len(first)].type == "MINUS":
            break
        progression = _parse_progression(first, tokens[index + 2 : end], constants)
        if not progression:
            raise MixlangError(
                "The terms beside these dots must differ only in one index, whose bounds are known.",
                tokens[index].span,
                "for a last index `p`, add a plain line such as `p = 3`; or write each term",
            )
        preceding = tokens[position : index - 1 - len(first)]
        has_next_term = end < len(tokens) and tokens[end].type == "PLUS"
        next_term = tokens[end + 1 : _find_summand_end(tokens, end + 1)] if has_next_term else ()
        template, symbol, values = progression
        step = _find_step(_format_template(template, symbol), values, preceding, next_term)
        if step is None:
            message = "The step of the index at these dots is unknown: the terms are not evenly spaced."
            raise MixlangError(message, tokens[index].span, "write each term")
        terms = (_substitute_index(template, symbol, value) for value in values[::step])
        result += preceding
        result += [token for term in terms for token in (tokens[index - 1], *term)][1:]
        position = end
    return [*result, *tokens[position:]]


def _find_previous_term(tokens: Sequence[Token]) -> Sequence[Token]:
    """Return the product at the end of `tokens`."""
    depth = 0
    for index in reversed(range(len(tokens))):
        token_type = tokens[index].type
        depth += (token_type in CLOSING_TYPES) - (token_type in OPENING_TYPES)
        if depth < 0 or (not depth and token_type in ("PLUS", "MINUS", "EQUALS", "COMMA")):
            return tokens[index + 1 :]
    return ()


def _parse_progression(
    first: Sequence[Token], last: Sequence[Token], constants: Mapping[str, str]
) -> tuple[list[Token], str, range] | None:
    """Return the general term from `first` to `last`, its index, and the values between their indices.

    Return None if they do not differ in exactly one index.
    """
    first_text, last_text = _join_values(first), _join_values(last)
    if len(first_text) != len(last_text):
        return None
    differences = {pair for pair in zip(first_text, last_text, strict=True) if pair[0] != pair[1]}
    if len(differences) != 1:
        return None
    ((lower, symbol),) = differences
    upper = constants.get(symbol, symbol)
    if not (re.fullmatch("[0-9] [0-9]{1,2}", f"{lower} {upper}") and int(lower) < int(upper) <= _MAX_BOUND):
        return None
    template = list(last)
    if symbol == upper:
        template = [
            each._replace(type="WORD", value=each.value.replace(symbol, _PLACEHOLDER))
            if symbol in each.value and each.type in ("WORD", "NUMBER")
            else each
            for each in last
        ]
        symbol = _PLACEHOLDER
    if _join_values(_substitute_index(template, symbol, int(lower))) != first_text:
        return None
    return template, symbol, range(int(lower), int(upper) + 1)


def _join_values(tokens: Iterable[Token]) -> str:
    return "".join(token.value for token in tokens)


def _format_template(template: Sequence[Token], symbol: str) -> str:
    """Return the text of `template` with `_PLACEHOLDER` for the index `symbol`."""
    positions = _find_index_positions(template, symbol)
    return "".join(
        token.value.replace(symbol, _PLACEHOLDER) if position in positions else token.value
        for position, token in enumerate(template)
    )


def _find_index_value(template: str, term: Sequence[Token]) -> int | None:
    """Return the index for which `term` is the text `template`, in which a first power may be omitted."""
    text = _join_values(term).replace("^{1}", "")
    for value in range(_MAX_BOUND + 1):
        if template.replace(_PLACEHOLDER, str(value)).replace("^{1}", "") == text:
            return value
    return None


def _find_step(
    template: str, values: range, preceding: Sequence[Token], next_term: Sequence[Token]
) -> int | None:
    """Return the step through `values` that the terms in `preceding` and `next_term` show, if there is one.

    `preceding` ends with the sign of the first term, and `template` is the text of the general term.
    """
    printed = [values[0]]
    while (term := _find_previous_term(preceding[:-1])) and preceding[-1].type == "PLUS":
        if (value := _find_index_value(template, term)) is None:
            break
        if value >= printed[-1] or preceding[-2 - len(term)].type == "MINUS":
            return None
        printed.append(value)
        preceding = preceding[: -1 - len(term)]
    steps = {later - earlier for later, earlier in pairwise(printed)}
    if not steps and term:  # `b_0 + b_2 x^2 + ...` shows a step in its coefficients only
        coefficient = template[: template.find("}", template.find(_PLACEHOLDER)) + 1]
        text = _join_values(term)
        if any(
            text.startswith(coefficient.replace(_PLACEHOLDER, str(each))) for each in range(values[0] - 1)
        ):
            return None
    step = printed[0] - printed[1] if steps else 1
    is_even = (step == 1 or len(steps) == 1) and values[-1] in values[::step]
    return step if is_even and _find_index_value(template, next_term) in (None, values[-1] + step) else None


def _parse_header(header: Sequence[Token], constants: Mapping[str, str]) -> tuple[str, range]:
    r"""Return the index letter and its values for `header`, the tokens of `\sum_{h=1}^{2}`."""
    if header[1:] and header[1].type == "SUP":
        header = [header[0], *header[5:], *header[1:5]]
    if header[9:] and header[9].type == "WORD" and header[9].value in constants:
        header = [
            *header[:9],
            header[9]._replace(type="NUMBER", value=constants[header[9].value]),
            *header[10:],
        ]
    if [token.type for token in header] == _HEADER_TYPES:
        letter, lower, upper = (header[index].value for index in (3, 5, 9))
        is_numeric = re.fullmatch(r"[A-Za-z] [0-9]{1,2} [0-9]{1,2}", f"{letter} {lower} {upper}")
        if is_numeric and int(lower) <= int(upper) <= _MAX_BOUND:
            return letter, range(int(lower), int(upper) + 1)
    message = f"A summation needs a Latin index letter and integer bounds from 0 to {_MAX_BOUND}."
    fix = r"write `\sum_{h=1}^{3}`; for a bound `K`, add a plain line such as `K = 3`"
    raise MixlangError(message, header[0].span, fix)


def _find_summand_end(tokens: Sequence[Token], start: int) -> int:
    """Return the index in `tokens` after the product that begins at `start`."""
    depth = 0
    for index in range(start, len(tokens)):
        token_type = tokens[index].type
        is_binary_sign = token_type in ("PLUS", "MINUS") and tokens[index - 1].type not in OPERATOR_TYPES
        if not depth and (is_binary_sign or token_type in _TERMINATOR_TYPES):
            return index
        depth += (token_type in OPENING_TYPES) - (token_type in CLOSING_TYPES)
    return len(tokens)


def _find_index_positions(tokens: Sequence[Token], letter: str) -> set[int]:
    """Return the positions in `tokens` of `letter`, alone or among the indices of a subscript."""
    positions, subscript_depth = set[int](), None
    for position, (token, depth) in enumerate(iter_depths(tokens)):
        if subscript_depth is None and token.type == "SUB":
            subscript_depth = depth
        elif depth == subscript_depth and token.type == "RBRACE":
            subscript_depth = None
        elif token.type == "WORD" and letter in token.value:
            is_index_run = subscript_depth is not None and set(token.value) - {letter} <= _INDEX_CHARACTERS
            if is_index_run or token.value == letter:
                positions.add(position)
    return positions


def _substitute_index(summand: Sequence[Token], letter: str, value: int) -> Iterator[Token]:
    """Yield the tokens of `summand` with `value` for the index `letter`."""
    positions = _find_index_positions(summand, letter)
    for position, token in enumerate(summand):
        if position not in positions:
            yield token
            continue
        text = token.value.replace(letter, str(value))
        word = text.lstrip("0123456789")
        if digits := text.removesuffix(word):
            yield token._replace(type="NUMBER", value=digits, font="index")
        if word:
            yield token._replace(value=word)
