"""Recognises words in mathematics: connectives, clauses, labels and ranges such as `for j = 1, ..., J`."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

from mixlang.common.errors import MixlangError, Span
from mixlang.latex.grammar import Token, join_spans
from mixlang.latex.names import PART_SEPARATOR

_TYPES_BY_WORD = {
    **dict.fromkeys(("for", "all", "each", "every"), "FOR"),
    **dict.fromkeys(("and", "with", "where"), "CONNECTIVE"),
    "in": "IN",
    ",": "COMMA",
    ";": "SEMICOLON",
    ".": "PERIOD",
    "=": "EQUALS",
    "(": "LPAR",
    ")": "RPAR",
}
_PHRASE = re.compile(
    r"[\s,;(]*+(?:for(?:\s|$)|(?:and|with|where)[\s,:]*+$)|[\s,;.]*+$|\s*+,|\s*+index\s++\w++\s*+=|\s*+\w\s*+=\s*+1",
    re.IGNORECASE,
)
_PHRASE_PIECE = re.compile(r"\.{2,3}|…|[,;=()]|\d++|[^\s,;=().…]++(?:\.[^\s,;=().…]++)*+|\.")
_TEXT_CALL = re.compile(r"([A-Za-z -]++)(\((?: *+-?[0-9]++(?:\.[0-9]++)? *+[,)])++)")
_CODES = {
    "WORD": "w",
    "TEXT": "w",
    "NUMBER": "n",
    "EQUALS": "=",
    "IN": "=",
    "COMMA": ",",
    "ELLIPSIS": "e",
    "FOR": "f",
    "GAP": "g",
    "SEMICOLON": ";",
    "CONNECTIVE": "c",
    "LPAR": "(",
    "RPAR": ")",
    "LSET": "<",
    "RSET": ">",
    "LBRACE": "{",
    "RBRACE": "}",
    "SUB": "_",
    "COLON": ":",
}
# Over one code for each token.
_RANGE = re.compile(
    r"(?P<open>\()?(?:f{1,3}g?(?P<column>w(?::w){0,3})??)?(?P<letter>w)=<?(?P<first>n),?(?:n,){0,2}(?:e,?|:)"
    r"(?P<last>[wn])(?P<subscript>_\{[wn]{1,3}\})?>?(?(open)\))"
    r"|(?:f{1,3}g?|(?<=[g,;]))(?P<listed>w)=<?n(?:,n){1,20}>?(?=$|[g;c])"
    r"|f{1,3}(?P<letters>w(?:,w){0,3})(?![=_w])"
)
_LABEL_WORDS = re.compile(
    r"(?:(?:level|stage|l)\W{0,3}(?:\d|one|two|three)(?: model)?|(?:hyper\W?)?priors?|likelihood|"
    r"linear model|composite|combined)\W*+",
    re.IGNORECASE,
)
_LEVEL_LABEL = re.compile(r"(?:level|stage) \d\b|(?:combined|composite|mixed) model ", re.IGNORECASE)
# A remark with one of these may change the model, so it is not skipped.
_SIGNIFICANT_WORDS = re.compile(
    r"[=<>]|\b(?:if|when|only|unless|otherwise|trunc\w*|censor\w*|half|positive|precision|rate|scale|sd|"
    r"variance|centere?d|constrain\w*|ordered|except|given|non-?negative)\b|^\W*+(?:in|among|at|on)\b",
    re.IGNORECASE,
)
# In `prior for the scale`, the last word describes the left side.
_PRIOR_SUBJECT = re.compile(
    r"(?<=prior )(?:for|on|of) [\w ]{0,30}?(?:rate|scale|sd|variance)\b", re.IGNORECASE
)
_REMARK_WORDS = re.compile(
    r"^\W++[\d. ]++[a-z]?\W++$|\b(?:level\W?\d|model|equation|intercepts?|slopes?|link|predictor)\b",
    re.IGNORECASE,
)
_MAX_LABEL_LENGTH = 12  # tokens
_LABEL_TYPES = frozenset({"TEXT", "NUMBER", "LPAR", "RPAR", "LSQB", "RSQB", "COLON", "WORD", "PERIOD"})


@dataclass(frozen=True)
class IndexRange:
    """`for column letter = first, ..., last`. `last` is None if it is absent or varies by group."""

    letter: str
    column: str | None
    first: str
    last: str | None
    span: Span


def classify_phrases(tokens: Sequence[Token]) -> list[Token]:
    r"""Return `tokens` with keywords typed, phrases split into words, and `a\_b` joined into one name."""
    result: list[Token] = []
    for index, token in enumerate(tokens):
        following = tokens[index + 1].type if index + 1 < len(tokens) else ""
        previous = result[-1] if result else token._replace(type="ROW")
        is_name_part = token.type in ("WORD", "TEXT", "NUMBER") and previous.font == "joining"
        if (token.type == "UNDERSCORE" and previous.type in ("WORD", "TEXT")) or is_name_part:
            font = "joining" if token.type == "UNDERSCORE" and len(previous.value) < 1000 else ""
            result[-1] = Token(
                "TEXT", previous.value + token.value, join_spans(previous.span, token.span), font
            )
        elif token.type == "TEXT" and not token.font:
            result += _classify_text(token, previous.type, following)
        elif token.type == "WORD" and token.value in ("for", "where", "with", "and"):
            result.append(token._replace(type=_TYPES_BY_WORD[token.value]))
        else:
            result.append(token)
    return result


def _classify_text(token: Token, previous: str, following: str) -> Iterator[Token]:
    word = token.value.strip()
    if word == "T" and previous in ("RPAR", "RSQB") and following == "LSQB":
        yield token._replace(type="TRUNCATED")
    elif previous == "GAP" and token.value in ("weight ", "only where "):
        yield token._replace(type="CLAUSE", value=word.removeprefix("only "))
    elif previous == "GAP" and word == "(auxiliary)":
        yield token._replace(type="AUXILIARY", value="auxiliary")
    elif word in ("or", "not"):
        yield token._replace(type=word.upper(), value=word)
    elif word == "-":
        yield token._replace(type="MINUS", value=word)
    elif indexed := re.fullmatch(r"([\w.]++)\[([a-z])\]", word):  # `\text{actor[i]}`
        pieces = {"TEXT": indexed[1], "LSQB": "[", "WORD": indexed[2], "RSQB": "]"}
        yield from (Token(token_type, value, token.span) for token_type, value in pieces.items())
    elif previous == "SIM" and (call := _TEXT_CALL.fullmatch(word)):  # `\text{Normal(0, 1.5)}`
        yield token._replace(value=call[1])
        for piece in re.findall(r"[0-9.]++|\S", call[2]):
            yield Token((_TYPES_BY_WORD | {"-": "MINUS"}).get(piece, "NUMBER"), piece, token.span)
    elif _PHRASE.match(token.value):
        for piece in _PHRASE_PIECE.findall(token.value.rstrip(": ")):
            is_ellipsis = piece in ("..", "...", "…")
            default = (
                "ELLIPSIS" if is_ellipsis else "NUMBER" if piece.isascii() and piece.isdigit() else "TEXT"
            )
            token_type = _TYPES_BY_WORD.get(piece.lower(), default)
            yield Token(token_type, piece if token_type == "TEXT" else piece.lower(), token.span)
    else:
        yield token._replace(value=word)


def _get_label_text(tokens: Sequence[Token]) -> str:
    """Return the text of `tokens`, or "" if they cannot be skipped as a label."""
    if len(tokens) > _MAX_LABEL_LENGTH or any(token.type not in _LABEL_TYPES for token in tokens):
        return ""
    text = " ".join(token.value for token in tokens)
    has_name = any(token.font == "verbatim" for token in tokens)
    return "" if has_name or _SIGNIFICANT_WORDS.search(_PRIOR_SUBJECT.sub("", text)) else text


def is_heading(tokens: Sequence[Token]) -> bool:
    """Return whether `tokens` are a heading such as `Level 1` or `Priors:`."""
    text = _get_label_text(tokens)
    return bool(_LABEL_WORDS.fullmatch(text)) or text.endswith(":")


def is_level_label(tokens: Sequence[Token]) -> bool:
    """Return whether `tokens` are a label in math mode, such as `Level 2 Slope:` or `Mixed Model:`."""
    return tokens[-1].type == "COLON" and bool(_LEVEL_LABEL.match(_get_label_text(tokens)))


def is_remark(tokens: Sequence[Token], *, follows_distribution: bool, is_in_margin: bool = False) -> bool:
    """Return whether `tokens`, at the end of a row, are an equation number or a remark in brackets.

    Unless it `follows_distribution`, a word in brackets could be a factor, so only known words count.
    Text that `is_in_margin`, a column of its own, needs no brackets.
    """
    text = _get_label_text(tokens)
    is_text = all(token.type != "WORD" and not token.font for token in tokens)
    is_prose = follows_distribution or text.startswith("[") or re.search(r"[a-z]{2} [a-z]{2}", text)
    is_parenthesized = len(tokens) == 1 and text.startswith("(") and text.endswith(")")
    if is_in_margin and is_text and (is_prose or is_parenthesized) and re.search(r"[^\W\d_]{2}", text):
        return True
    if text[:1] + text[-1:] not in ("()", "[]") or any(token.type == "WORD" for token in tokens):
        return is_heading(tokens)
    return follows_distribution or bool(_REMARK_WORDS.search(text))


def extract_ranges(row: Sequence[Token]) -> tuple[list[Token], list[IndexRange]]:
    """Return `row` with a gap in place of each index range, and those ranges."""
    remaining, ranges, position = list[Token](), list[IndexRange](), 0
    for match in _RANGE.finditer("".join(_CODES.get(token.type, "?") for token in row)):
        span = join_spans(row[match.start()].span, row[match.end() - 1].span)
        if match["letters"]:
            letters = row[match.start("letters") : match.end("letters") : 2]
            if any(len(letter.value) > 1 for letter in letters):
                continue
            ranges += [IndexRange(letter.value, None, "1", None, span) for letter in letters]
        elif match["listed"]:
            variable, *items = row[match.start("listed") : match.end()]
            values = [item.value for item in items if item.type == "NUMBER"]
            if values not in ([str(start + offset) for offset in range(len(values))] for start in (0, 1)):
                continue
            ranges.append(IndexRange(variable.value, None, values[0], values[-1], span))
        else:
            letter, first, last = (row[match.start(name)].value for name in ("letter", "first", "last"))
            printed = row[match.end("first") : match.start("last")]
            values = [first, *(item.value for item in printed if item.type == "NUMBER")]
            if any(float(later) - float(earlier) != 1 for earlier, later in pairwise(values)):
                message = f"The values of `{letter}` must be consecutive, got {', '.join(values)}."
                raise MixlangError(message, span, "write a statement for each value")
            parts = row[match.start("column") : match.end("column") : 2] if match["column"] else ()
            column = PART_SEPARATOR.join(part.value for part in parts) or None
            ranges.append(IndexRange(letter, column, first, None if match["subscript"] else last, span))
        remaining += [*row[position : match.start()], Token("SEMICOLON", ";", span)]
        position = match.end()
    return [*remaining, *row[position:]], ranges
