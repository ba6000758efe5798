"""Splits the tokens of a display into statements and index ranges, and removes its layout and labels."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from mixlang.common.errors import MixlangError, Span
from mixlang.latex.commands import MATRIX_ENVIRONMENTS, PROBABILITY_NAMES
from mixlang.latex.equation_numbers import remove_equation_numbers
from mixlang.latex.grammar import (
    CLOSING_TYPES,
    OPENING_TYPES,
    OPERATOR_TYPES,
    RELATION_TYPES,
    Token,
    iter_depths,
    join_spans,
    make_chain_error,
)
from mixlang.latex.phrases import (
    IndexRange,
    classify_phrases,
    extract_ranges,
    is_heading,
    is_level_label,
    is_remark,
)
from mixlang.latex.summations import expand_summations

_SEPARATOR_TYPES = frozenset({"COMMA", "SEMICOLON", "PERIOD", "CONNECTIVE"})
_INFIX_TYPES = OPERATOR_TYPES | RELATION_TYPES | {"COMPARE", "AND", "OR", "CLAUSE", "AUXILIARY", "TRUNCATED"}
_LIST_CODES = {
    "WORD": "w",
    "SUB": "_",
    "LBRACE": "{",
    "NUMBER": "n",
    "RBRACE": "}",
    "COMMA": ",",
    "ELLIPSIS": "e",
}
_NUMBERED_LIST = re.compile(r"w_\{n\},e,?w_\{n\}")  # over one code for each token
_MAX_LEFT_SIDE_LENGTH = 40  # tokens
_CLOSING_BY_OPENING = {"LPAR": "RPAR", "LSQB": "RSQB", "LSET": "RSET"}


@dataclass
class StatementTokens:
    """The tokens of one statement, which are empty for a range on its own, and the ranges that follow it."""

    tokens: list[Token] = field(default_factory=list)
    ranges: list[IndexRange] = field(default_factory=list)


def split_statements(tokens: Sequence[Token], constants: Mapping[str, str]) -> Iterator[StatementTokens]:
    """Yield the statements in `tokens`, one display. `constants` has the values of the bounds of sums."""
    for row in _join_rows(_split_rows(_remove_layout_environments(classify_phrases(tokens)))):
        row, ranges = extract_ranges(row)
        statements = [
            StatementTokens(_classify_by_context(_expand_ellipses(expand_summations(each, constants))))
            for each in _split_row(row)
        ]
        statements = statements or [StatementTokens()]
        position = 0
        for index_range in ranges:  # a range belongs to the last statement that starts before it
            while position + 1 < len(statements) and (
                statements[position + 1].tokens[0].span.start < index_range.span.start
            ):
                position += 1
            statements[position].ranges.append(index_range)
        yield from statements


def _remove_layout_environments(tokens: Sequence[Token]) -> list[Token]:
    """Return `tokens` with only the environments that are matrices. Any that has a relation is layout."""
    result, stack = list[Token | None](), list[tuple[int, set[str]]]()
    for token in tokens:
        result.append(token)
        if token.type == "BEGIN":
            stack.append((len(result) - 1, set()))
        elif token.type == "END":
            start, types = stack.pop()
            is_layout = bool(types & RELATION_TYPES) if token.value == "array" else True
            if token.value in MATRIX_ENVIRONMENTS and (token.value != "array" or not is_layout):
                if (
                    token.value == "pmatrix" and "TOP_COMMA" in types
                ):  # `N \begin{pmatrix} a, b \end{pmatrix}`
                    result[start], result[-1] = (
                        each._replace(type=kind) for each, kind in ((tokens[start], "LPAR"), (token, "RPAR"))
                    )
            elif (
                token.value == "cases"
                and not types & RELATION_TYPES - {"EQUALS"}
                and _follows_relation(tokens, start)
            ):
                fix = r"write `\text{ifelse}(condition, a, b)`"
                raise MixlangError("A definition by cases is not read.", tokens[start].span, fix)
            elif stack and tokens[stack[-1][0]].value in MATRIX_ENVIRONMENTS and not types & RELATION_TYPES:
                # equatiomatic aligns the entries of a column vector.
                inner = (None if each and each.type == "CELL" else each for each in result[start + 1 : -1])
                result[start:] = [None, *inner, None]
            else:
                result[start] = tokens[start]._replace(type="ROW")
                result[-1] = token._replace(type="ROW")
        elif stack:
            previous = result[-2]
            is_top_comma = token.type == "COMMA" and previous and previous.type == "END"
            stack[-1][1].add("TOP_COMMA" if is_top_comma else token.type)
    return [token for token in result if token]


def _follows_relation(tokens: Sequence[Token], index: int) -> bool:
    return any(token.type in _INFIX_TYPES for token in tokens[max(0, index - 2) : index])


def _split_rows(tokens: Sequence[Token]) -> Iterator[list[Token]]:
    """Yield the rows of `tokens`. Outside matrices, an alignment mark becomes a gap."""
    row, matrix_depth = list[Token](), 0
    for token, depth in iter_depths(tokens):
        matrix_depth += (token.type == "BEGIN") - (token.type == "END")
        if token.type == "ROW" and not depth:
            yield row
            row = []
        elif token.type == "GAP" or (token.type in ("ROW", "CELL") and not matrix_depth):
            if not depth and row and row[-1].type != "GAP":
                row.append(token._replace(type="GAP"))
        else:
            while token.type in ("END", "ROW") and row and row[-1].type in ("ROW", "CELL"):
                row.pop()
            row.append(token)
    yield row


def _join_rows(rows: Iterator[list[Token]]) -> Iterator[list[Token]]:
    """Yield `rows` without headings, with each continuation joined to its start."""
    current: list[Token] = []
    has_relation = False
    for row in rows:
        row = _remove_labels(remove_equation_numbers(row))
        if not row:
            continue
        row_has_relation = any(each.type in RELATION_TYPES and not depth for each, depth in iter_depths(row))
        ends_in_operator = bool(current) and current[-1].type in OPERATOR_TYPES | RELATION_TYPES
        starts_with_operator = row[0].type in OPERATOR_TYPES and not row_has_relation
        if current and ends_in_operator and starts_with_operator and current[-1].type in OPERATOR_TYPES:
            if (current[-1].type, row[0].type) == ("MINUS", "MINUS"):
                fix = "write the sign once"
                raise MixlangError("A `-` on both sides of a line break has two readings.", row[0].span, fix)
            if current[-1].type == row[0].type:
                current.pop()
        if ends_in_operator or starts_with_operator or (current and not has_relation):
            is_list = current and (ends_in_operator or starts_with_operator or current[-1].type == "COMMA")
            if is_list or row[0].type in RELATION_TYPES:
                current += row
                has_relation |= row_has_relation
                continue
        if row[0].type in RELATION_TYPES:
            row = [*_copy_left_side(current, row[0]), *row]
        yield current
        current, has_relation = row, row_has_relation
    yield current


def _copy_left_side(previous_row: Sequence[Token], relation: Token) -> Sequence[Token]:
    """Return the left side of `previous_row`, for the next row, which starts with `relation`."""
    relations = [
        index
        for index, (token, depth) in enumerate(iter_depths(previous_row))
        if token.type in RELATION_TYPES and not depth
    ]
    types = {relation.type, *(previous_row[index].type for index in relations)}
    if types != {"EQUALS"} or len(relations) != 1 or not 0 < relations[0] <= _MAX_LEFT_SIDE_LENGTH:
        raise make_chain_error(relation.span)
    return previous_row[: relations[0]]


def _remove_labels(row: list[Token]) -> list[Token]:
    r"""Return `row` without a label such as `\text{Level 1:}` at its start or `\text{[prior]}` at its end."""
    while row and row[-1].type == "GAP":
        row.pop()
    start = max((index + 1 for index, token in enumerate(row) if token.type == "GAP"), default=0)
    has_tilde = any(token.type == "SIM" for token in row)
    if (
        start
        and row[start - 2].type not in _INFIX_TYPES
        and is_remark(row[start:], follows_distribution=has_tilde, is_in_margin=_is_margin(row, start))
    ):
        row = row[: start - 1]
    elif has_tilde and row[1:] and row[-2].type == "RPAR" and is_remark(row[-1:], follows_distribution=True):
        row = row[:-1]
    for length in range(min(len(row), 6), 0, -1):
        following = row[length].type if length < len(row) else "GAP"
        is_delimited = following == "GAP" or (row[length - 1].type == "TEXT" and ":" in row[length - 1].value)
        has_operator = following == "GAP" and any(each.type in _INFIX_TYPES for each in row[length:][:2])
        if (is_delimited and not has_operator and is_heading(row[:length])) or is_level_label(row[:length]):
            return row[length + (following == "GAP") :]
    return row


def _is_margin(row: Sequence[Token], start: int) -> bool:
    """Return whether the gap before index `start` of `row` ends an equation and starts another column."""
    has_relation = any(token.type in RELATION_TYPES for token in row[:start])
    return has_relation and (row[start - 1].value == "&" or row[start - 2].type == "END")


def _expand_ellipses(tokens: Sequence[Token]) -> list[Token]:
    r"""Return `tokens` with `\beta_1, \dots, \beta_3` written out."""
    result, position = list[Token](), 0
    for match in _NUMBERED_LIST.finditer("".join(_LIST_CODES.get(token.type, "?") for token in tokens)):
        first, last = tokens[match.start() : match.start() + 5], tokens[match.end() - 5 : match.end()]
        start, stop = first[3].value, last[3].value
        is_numbered = all(re.fullmatch("0|[1-9][0-9]?", each) for each in (start, stop))
        if first[0].value == last[0].value and is_numbered and int(start) < int(stop):
            _validate_list_step(tokens[max(0, match.start() - 6) : match.start()], first)
            result += tokens[position : match.start()]
            comma = first[4]._replace(type="COMMA", value=",")
            for number in range(int(start), int(stop)):
                result += [*first[:3], first[3]._replace(value=str(number)), first[4], comma]
            position = match.end() - 5
    return [*result, *tokens[position:]]


def _validate_list_step(preceding: Sequence[Token], first: Sequence[Token]) -> None:
    r"""Raise for `\beta_1, \beta_3, \dots`, in which `preceding` is `\beta_1,` and `first` is `\beta_3`."""
    text = "".join(token.value for token in preceding)
    if any(text == f"{first[0].value}_{{{number}}}," for number in range(int(first[3].value) - 1)):
        message = "The numbers before the dots of this list are not consecutive."
        raise MixlangError(message, join_spans(preceding[0].span, first[-1].span), "write each name")


def _split_row(row: Sequence[Token]) -> Iterator[list[Token]]:
    """Yield the statements of `row`. A right side ends at a separator, or at a gap between two operands."""
    current: list[Token] = []
    has_relation = has_clause = False
    for index, (token, depth) in enumerate(iter_depths(row)):
        following = row[index + 1].type if index + 1 < len(row) else "COMMA"
        if token.type == "COLON" and has_relation and not depth and current[-1].type == "RPAR":
            token = token._replace(type="SEMICOLON")  # MLwiN's `N(0, \Omega) : \Omega = ...`
        if depth or token.type not in _SEPARATOR_TYPES | {"GAP"}:
            has_relation |= not depth and token.type in RELATION_TYPES
            has_clause |= token.type == "CLAUSE"
            current.append(token)
        elif has_clause and token.type == "CONNECTIVE" and token.value == "and":
            current.append(token._replace(type="AND"))
        elif token.type == "GAP" and (
            not has_relation or current[-1].type in _INFIX_TYPES or following in _INFIX_TYPES
        ):
            continue
        elif has_relation:
            yield current
            current, has_relation, has_clause = [], False, False
        elif current:
            current.append(token._replace(type="COMMA") if token.value == "and" else token)
    if current:
        _reject_fragment(current, has_relation)
        yield current


def _reject_fragment(tokens: Sequence[Token], has_relation: bool) -> None:
    if not has_relation and not any(token.type == "COMPARE" for token in tokens):
        span: Span = join_spans(tokens[0].span, tokens[-1].span)
        fix = "remove it if it is a remark, or join it to its equation with an operator"
        raise MixlangError(r"This has no `=` or `\sim`, so it is not a statement.", span, fix)


def _classify_by_context(tokens: Sequence[Token]) -> list[Token]:
    """Return `tokens` with the types that depend on their neighbours."""
    result: list[Token] = []
    open_bars: list[int] = []
    paired_bars, term_has_bar = _find_paired_bars(tokens), False
    for index, (token, depth) in enumerate(iter_depths(tokens)):
        previous = result[-1].type if result else "COMMA"
        following = tokens[index + 1].type if index + 1 < len(tokens) else "COMMA"
        expects_operand = previous in OPENING_TYPES | _INFIX_TYPES | {"COMMA"}
        term_has_bar = previous == "RFUNCTION" or (term_has_bar and previous not in _INFIX_TYPES)
        is_dot = token.value == "." and token.type in ("TIMES", "PERIOD")
        if (is_dot and depth and (expects_operand or following in CLOSING_TYPES or previous == "DOT")) or (
            token.value == ".." and token.type == "ELLIPSIS" and previous == "LBRACE"
        ):
            token = token._replace(type="DOT")
        elif token.type == "BAR":
            if open_bars and open_bars[-1] == depth and not expects_operand:
                open_bars.pop()
                token = Token("RFUNCTION", "abs", token.span)
            # The third bar of `|a + b|x| + c|` or of `|a|b|c|` may close an inner absolute value.
            elif expects_operand or (
                index in paired_bars and not term_has_bar and following not in _INFIX_TYPES
            ):
                open_bars.append(depth)
                token = Token("LFUNCTION", "abs", token.span)
            else:
                token = token._replace(type="GIVEN")
        elif token.type == "CONNECTIVE" and token.value == "and":
            token = token._replace(type="AND")
        elif token.type == "INDICATOR" and following not in _CLOSING_BY_OPENING:
            token = token._replace(type="NUMBER") if token.value == "1" else token._replace(type="WORD")
        result.append(token)
    _validate_angle_brackets(result)
    return _remove_vector_name(_remove_conditions(result))


def _find_paired_bars(tokens: Sequence[Token]) -> set[int]:
    """Return the indices of the bars on the right side of `tokens` that have a later bar in their operand."""
    indices, last_by_depth, has_relation = set[int](), dict[int, int](), False
    for index, (token, depth) in enumerate(iter_depths(tokens)):
        has_relation |= not depth and token.type in RELATION_TYPES
        if token.type in OPENING_TYPES:
            last_by_depth.pop(depth + 1, None)
        elif token.type in RELATION_TYPES | {"COMMA"}:
            last_by_depth.pop(depth, None)
        elif token.type == "BAR" and has_relation:
            if depth in last_by_depth:
                indices.add(last_by_depth[depth])
            last_by_depth[depth] = index
    return indices


def _validate_angle_brackets(tokens: Sequence[Token]) -> None:
    """Raise if angle brackets in `tokens` are not around a vector in a statement with a distribution."""
    has_tilde = any(token.type == "SIM" for token in tokens)
    previous_types: dict[int, str] = {}  # the last comma or opening bracket, by the depth inside it
    for token, depth in iter_depths(tokens):
        if token.type in ("LPAR", "COMMA"):
            previous_types[depth + (token.type == "LPAR")] = token.type
        elif (token.type, token.value) == ("RPAR", ">") and (
            not has_tilde or previous_types.get(depth + 1) != "COMMA"
        ):
            message = "Angle brackets are read only around a stack and its mean."
            raise MixlangError(message, token.span, "write out a mean or an inner product")


def _remove_conditions(tokens: list[Token]) -> list[Token]:
    r"""Return `tokens` without the conditions in `y \mid \mu, \sigma \sim` and in `\Pr(y = 1 \mid x)`."""
    result, condition, condition_depth = list[Token](), list[Token](), 0
    openers: dict[int, str] = {}  # what precedes the open bracket at each depth
    for token, depth in iter_depths(tokens):
        if token.type in OPENING_TYPES and not condition:
            openers[depth + 1] = result[-1].value if result else ""
        if condition and (depth < condition_depth or token.type == "SIM"):
            condition = []
        elif condition and token.type in _INFIX_TYPES | {"LPAR"}:  # `y | z = 1` selects rows
            return tokens
        if condition or (token.type == "GIVEN" and (not depth or openers[depth] in PROBABILITY_NAMES)):
            condition_depth = condition_depth if condition else depth
            condition.append(token)
        else:
            result.append(token)
    return tokens if condition else result


def _remove_vector_name(tokens: list[Token]) -> list[Token]:
    r"""Return `tokens` without the `u_j =` of `u_j = (a_j, b_j)' \sim ...`."""
    types = [token.type for token in tokens]
    if "SIM" not in types or "EQUALS" not in types[: types.index("SIM")]:
        return tokens
    start = types.index("EQUALS") + 1
    is_name = types[0] in ("WORD", "TEXT") and not set(types[: start - 1]) & (_INFIX_TYPES | {"LPAR"})
    left_types = set(types[start : types.index("SIM")])
    is_vector = (
        types[start] in OPENING_TYPES and left_types & {"COMMA", "ROW"} and not left_types & _INFIX_TYPES
    )
    return tokens[start:] if is_name and is_vector else tokens
