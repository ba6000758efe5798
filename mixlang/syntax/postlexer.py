"""Classifies tokens by context. No word is reserved, so adjacent tokens decide whether it is a keyword."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

from lark import Token

from mixlang.common.errors import Source, Span

OPENING_BRACKETS = {"LPAR": "RPAR", "LSQB": "RSQB"}
CLOSING_BRACKETS = frozenset(OPENING_BRACKETS.values())
RELATIONS = frozenset({"_TILDE", "EQUALS"})
OPERATORS = frozenset({"PLUS", "MINUS", "TIMES", "DIVIDE", "POWER", "COMPARE", "AND", "OR"})
OPERAND_STARTS = frozenset({"WORD", "NUMBER", "TEXT", "LPAR"})
OPERAND_ENDS = frozenset({"WORD", "NUMBER", "TEXT", "SUPERSCRIPT"}) | CLOSING_BRACKETS
STATEMENT_KEYWORDS = ("data", "matrix", "where", "missing", "factor")
_CLAUSE_KEYWORDS = frozenset({"weight", "where", "auxiliary"})


def get_token_span(source: Source, first: Token, last: Token | None = None) -> Span:
    """Return the span in `source` from the token `first` to `last`, by default `first` itself."""
    return Span(source, first.start_pos or 0, (first if last is None else last).end_pos or 0)


def are_adjacent(left: Token, right: Token) -> bool:
    """Return whether no whitespace separates `left` from `right`."""
    return left.end_pos == right.start_pos


def iter_top_level_tokens(tokens: Sequence[Token], depth: int = 0) -> Iterator[Token]:
    """Yield the `tokens` outside all brackets, given the initial bracket `depth`."""
    for token in tokens:
        depth += (token.type in OPENING_BRACKETS) - (token.type in CLOSING_BRACKETS)
        if depth <= 0:
            yield token


def is_equation(tokens: Sequence[Token]) -> bool:
    """Return whether `tokens` have a `~` or `=` outside all brackets, other than that of a range."""
    token_types = [token.type for token in iter_top_level_tokens(tokens)]
    return any(first in RELATIONS and second != "FROM_ONE" for first, second in pairwise([*token_types, ""]))


def classify_keywords(tokens: Sequence[Token], *, is_statement: bool) -> list[Token]:
    """Return `tokens` with keyword types assigned. Statement keywords apply only if `is_statement`."""
    token_types = ["", *(token.type for token in tokens), ""]
    if is_statement and tokens[0] in STATEMENT_KEYWORDS and not is_equation(tokens):
        token_types[1] = tokens[0].upper()
    if is_statement and tokens[0] == "responses" and token_types[2] == "WORD" and not is_equation(tokens):
        token_types[1] = "RESPONSES"
    if is_statement and tokens[0] == "index" and token_types[2:4] == ["WORD", "EQUALS"]:
        token_types[1] = "INDEX"
    if "FROM_ONE" in token_types:
        _classify_range_keywords(tokens, token_types)
    argument_list_starts = _find_argument_lists(tokens)
    takes_clauses = is_statement and "_TILDE" in token_types
    for index, token in enumerate(tokens):
        previous_type, token_type, next_type = token_types[index : index + 3]
        if takes_clauses and token in _CLAUSE_KEYWORDS and previous_type in OPERAND_ENDS | {"AUXILIARY"}:
            token_types[index + 1] = token.upper()
        elif token_type == "WORD":
            token_types[index + 1] = _classify_word(token.value, previous_type, next_type)
        elif (previous_type, token_type, next_type) == ("WORD", "PLUS", "LPAR"):
            # `N+(a, b)` cannot be a sum, and nor can the whole right side of a `~`.
            if index + 1 in argument_list_starts or (
                is_statement and token_types[index - 1] == "_TILDE" and tokens[index - 1] == "N"
            ):
                token_types[index + 1] = "HALF"
        elif (previous_type, next_type) == ("LSQB", "RSQB") and token in ("·", "⋅"):
            token_types[index + 1] = "DOT"
    pairs = zip(tokens, token_types[1:], strict=False)
    return [
        token if token.type == token_type else token.update(type=token_type) for token, token_type in pairs
    ]


MAX_RANGE_START_LENGTH = 11  # tokens, for an interaction of four columns


def is_range_start(tokens: Sequence[Token]) -> bool:
    """Return whether `tokens` start with `for j = 1, ...` or `for class:school j = 1, ...`."""
    if len(tokens) <= 3 or tokens[0] != "for":
        return False
    start = 3
    while start < len(tokens) and tokens[start - 1].type == "_COLON":
        start += 2
    return any(token.type == "FROM_ONE" for token in tokens[start : start + 2])


def _classify_range_keywords(tokens: Sequence[Token], token_types: list[str]) -> None:
    """Assign the types of `for` and `in` in `token_types`, whose indices are those of `tokens` plus 1."""
    for index, token in enumerate(tokens):
        if is_range_start(tokens[index : index + MAX_RANGE_START_LENGTH]):
            token_types[index + 1] = "FOR"
        elif token in ("in", "∈") and token_types[index + 2] == "FROM_ONE":
            token_types[index + 1] = "IN"


def _classify_word(word: str, previous_type: str, next_type: str) -> str:
    if previous_type in OPERAND_ENDS:
        if word in ("and", "or"):
            return word.upper()
        if word == "T" and next_type == "LSQB":
            return "TRUNCATED"
    elif word == "not" and next_type in OPERAND_STARTS and previous_type not in ("_COLON", "FACTOR"):
        return "NOT"
    return "WORD"


def _find_argument_lists(tokens: Sequence[Token]) -> set[int]:
    """Return the indices in `tokens` of the brackets that open an argument list."""
    argument_list_starts, stack = set(), []
    for index, token in enumerate(tokens):
        if token.type in OPENING_BRACKETS:
            stack.append(index)
        elif stack and token.type in CLOSING_BRACKETS:
            stack.pop()
        elif stack and token.type in ("_COMMA", "EQUALS"):
            argument_list_starts.add(stack[-1])
    return argument_list_starts
