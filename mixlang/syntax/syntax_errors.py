"""Describes syntax errors in terms of the source text, never of the parser's terminals."""

import re
import unicodedata
from collections.abc import Sequence
from difflib import get_close_matches
from itertools import pairwise

from lark import Token

from mixlang.common.errors import Diagnostic, Source, Span
from mixlang.syntax.line_joiner import find_unclosed_brackets
from mixlang.syntax.postlexer import (
    CLOSING_BRACKETS,
    OPENING_BRACKETS,
    OPERAND_ENDS,
    OPERAND_STARTS,
    STATEMENT_KEYWORDS,
    are_adjacent,
    get_token_span,
    is_equation,
)

_BRACE_MESSAGE = (
    "Braces only group a subscript, as in `sigma_{A:L}`.",
    "group with `( )`; `[i]` stands for every row",
)
# The syntax of other languages, matched against the text where the parser stopped.
_FOREIGN_SYNTAX = {
    r"\*\*": ("`**` is not an operator.", "write a power with `^`"),
    r"~~": ("`~~` is not an operator.", "write one `~`"),
    r":=|=:": ("A definition takes a plain `=`.", "write `name = expression`"),
    r"===": ("`===` is not an operator.", "compare with `==`"),
    r"=<|=>": ("The `=` of a comparison comes second.", "write `<=` or `>=`"),
    r"<>|~=|/=": ("This is not a comparison.", "write `!=` for 'is not equal to'"),
    r"[-+*]=": ("A name is defined once and never updated.", "write all of its terms in one definition"),
    r";": (
        "A statement ends with its line, not with `;`.",
        "remove the `;` and put each statement on its own line",
    ),
    r"&&?": ("`&` is not an operator.", "join conditions with `and`"),
    r"!": ("`!` is not an operator.", "write `not` before a condition, or `!=` between two values"),
    r"%\*%|@|\.\*": ("There is one sign for products.", "write `*`, for matrices too"),
    r"//|%|/\*": ("This is neither an operator nor a comment.", "start a comment with `#`; divide with `/`"),
    r"\$": ("`$` cannot be part of a name.", "write the column's name alone, as in `height[i]`"),
    r"\\": ("A backslash has no meaning here.", "write `sigma` or `σ`; a line continues after an operator"),
    r"[{}]": _BRACE_MESSAGE,
    r"[\"'“”‘’„]": ("This quote is never closed.", "close it on the same line"),
    r"`": ("This backtick does not enclose a name.", "put one on each side, as in `Divorce SE`[i]"),
    r"[±]": ("`±` is not an operator.", "write a distribution, such as `N(0, 1)`"),
    r"√": ("`√` is not an operator.", "write `sqrt(x)`"),
}
_STATEMENT_FIXES = {
    "DATA": 'write `data "file.csv"`, with the path in quotes',
    "MATRIX": 'write `matrix A "file.csv"`, with the path in quotes',
    "WHERE": "write a condition, such as `where age >= 18`",
    "INDEX": "write `index j = school`, one index a line",
    "MISSING": "write `missing drop`",
    "FACTOR": 'write `factor C levels("a", "b") coding(treatment)`, one column a line',
}
_EQUATION_FIX = "write `name ~ distribution` or `name = expression`"


def find_ambiguous_syntax(
    source: Source, tokens: Sequence[Token], *, is_statement: bool
) -> Diagnostic | None:
    """Return an error in `tokens` that the grammar would accept, or report at the wrong location."""
    first = tokens[0]
    if is_statement and first.type == "HEADING":
        message = "This line has two readings: a heading, and a statement."
        return Diagnostic(
            message, get_token_span(source, first), "start a heading with `#`; end a statement without `:`"
        )
    if (
        is_statement
        and len(tokens) > 2
        and tokens[1].type == "_COLON"
        and not are_adjacent(tokens[1], tokens[2])
    ):
        name = f"{first}:{tokens[2]}"
        message = f"This line has two readings: the heading `{first}:`, and the name `{name}`."
        fix = f"put the heading on a line of its own, or write `{name}` without the space"
        return Diagnostic(message, get_token_span(source, first, tokens[2]), fix)
    may_be_assignment = is_statement and first.type != "WHERE" and not is_equation(tokens)
    for left, right in pairwise(tokens):
        if may_be_assignment and left + right in ("<-", "->") and are_adjacent(left, right):
            return Diagnostic(
                "An arrow does not define a name.", get_token_span(source, left, right), "write `name = ...`"
            )
    for left, comma, right in zip(tokens, tokens[1:], tokens[2:], strict=False):
        if left.type == "NUMBER" and comma == "," and are_adjacent(comma, right) and re.match(r"0\d", right):
            span = get_token_span(source, left, right)
            joined = f"{left}.{right}" if left == "0" else f"{left}{right}"
            fix = f"write `{joined}` for one number, or `{left}, {right}` for two"
            return Diagnostic(f"`{span.text}` has two readings: one number, and two.", span, fix)
    return None


def describe_parse_error(
    source: Source, tokens: Sequence[Token], error_index: int, start_rule: str
) -> Diagnostic:
    """Describe why parsing `start_rule` stopped at `tokens[error_index]`, or at the end of `tokens`."""
    if start_rule == "formula" and tokens[error_index : error_index + 1] and tokens[error_index] == ";":
        return Diagnostic(
            "A formula has no `;`.",
            get_token_span(source, tokens[error_index]),
            "pass several formulas as a list",
        )
    return (
        _describe_foreign_syntax(source, tokens, error_index)
        or _describe_bracket_error(source, tokens, error_index)
        or (_describe_invalid_statement(source, tokens, error_index) if start_rule == "statement" else None)
        or _describe_unexpected_token(source, tokens, error_index, start_rule)
    )


def _describe_foreign_syntax(source: Source, tokens: Sequence[Token], error_index: int) -> Diagnostic | None:
    if error_index == len(tokens):
        return None
    error_span = get_token_span(source, tokens[error_index])
    for pattern, (message, fix) in _FOREIGN_SYNTAX.items():
        for token in tokens[max(error_index - 1, 0) : error_index + 1]:
            match = re.compile(pattern).match(source.text, get_token_span(source, token).start)
            if match and match.end() > error_span.start and token.type not in ("TEXT", "WORD", "COMPARE"):
                return Diagnostic(message, Span(source, *match.span()), fix)
    if error_index and tokens[error_index - 1] + tokens[error_index] == "<>":
        return Diagnostic(
            "`<>` is not a comparison.",
            get_token_span(source, *tokens[error_index - 1 : error_index + 1]),
            "write `!=`",
        )
    if tokens[error_index].type == "STRAY":
        name = unicodedata.name(tokens[error_index], "control character").lower()
        message = f"The character U+{ord(tokens[error_index]):04X} ({name}) has no meaning here."
        return Diagnostic(
            message, error_span, "remove it; if it belongs to a column's name, put the name in backticks"
        )
    return None


def _describe_bracket_error(source: Source, tokens: Sequence[Token], error_index: int) -> Diagnostic | None:
    open_brackets = find_unclosed_brackets(tokens[:error_index])
    if error_index < len(tokens) and tokens[error_index].type in CLOSING_BRACKETS:
        if not open_brackets:
            message = f"This `{tokens[error_index]}` closes nothing."
            return Diagnostic(
                message, get_token_span(source, tokens[error_index]), "remove it, or add the opening bracket"
            )
        if OPENING_BRACKETS[open_brackets[-1].type] != tokens[error_index].type:
            return _describe_unclosed_bracket(source, open_brackets[-1])
    # Compared by position: equal brackets are equal tokens.
    unclosed_offsets = {token.start_pos for token in find_unclosed_brackets(tokens)}
    unclosed_brackets = [token for token in open_brackets if token.start_pos in unclosed_offsets]
    return _describe_unclosed_bracket(source, unclosed_brackets[-1]) if unclosed_brackets else None


def _describe_unclosed_bracket(source: Source, bracket: Token) -> Diagnostic:
    closing_bracket = ")" if bracket == "(" else "]"
    return Diagnostic(
        f"This `{bracket}` is never closed.", get_token_span(source, bracket), f"add the `{closing_bracket}`"
    )


def _describe_invalid_statement(
    source: Source, tokens: Sequence[Token], error_index: int
) -> Diagnostic | None:
    first, statement_span = tokens[0], get_token_span(source, tokens[0], tokens[-1])
    error_span = get_token_span(source, tokens[error_index]) if error_index < len(tokens) else statement_span
    if first.type in _STATEMENT_FIXES and (first.type != "WHERE" or len(tokens) == 1):
        return Diagnostic(
            f"This `{first}` statement cannot be read.", error_span, _STATEMENT_FIXES[first.type]
        )
    equals_indices = [index for index, token in enumerate(tokens) if token.type == "EQUALS"]
    if first == "where" and error_index == 1 and equals_indices:
        message = "`=` defines a name, and `where` needs a comparison."
        default_diagnostic = Diagnostic(
            message, get_token_span(source, tokens[equals_indices[0]]), "write `==`"
        )
        return _describe_foreign_syntax(source, tokens, equals_indices[0]) or default_diagnostic
    if first == "for":
        return Diagnostic(
            "There are no loops.", statement_span, "remove the loop: `y[i]` stands for every row"
        )
    if first.type == "WHERE" or is_equation(tokens) or (error_index < len(tokens) and error_index != 1):
        return None
    if error_index == len(tokens) and tokens[-1].type not in OPERAND_ENDS:
        return None
    if similar_keywords := get_close_matches(first.lower(), STATEMENT_KEYWORDS, 1, 0.7):
        return Diagnostic(
            f"`{first}` does not start a statement.",
            get_token_span(source, first),
            _STATEMENT_FIXES[similar_keywords[0].upper()],
        )
    fix = f"{_EQUATION_FIX}; to continue the line above, start with an operator; start a remark with `#`"
    return Diagnostic("This line has no `~` or `=`.", statement_span, fix)


def _describe_unexpected_token(
    source: Source, tokens: Sequence[Token], error_index: int, start_rule: str
) -> Diagnostic:
    if error_index == len(tokens):
        last = tokens[-1]
        if last.type in OPERAND_ENDS:
            return Diagnostic(
                "This is not complete.", get_token_span(source, tokens[0], last), _get_example_fix(start_rule)
            )
        return Diagnostic(
            f"Nothing follows this `{last}`.", get_token_span(source, last), "complete the line, or remove it"
        )
    token, error_span = tokens[error_index], get_token_span(source, tokens[error_index])
    if error_index == 0:
        return Diagnostic(f"Nothing comes before this `{token}`.", error_span, _get_example_fix(start_rule))
    previous = tokens[error_index - 1]
    if previous.type in OPERAND_ENDS:
        if token.type in OPERAND_STARTS:
            return _describe_missing_operator(source, tokens, error_index, start_rule)
        if message_and_fix := _describe_misplaced_token(
            token, start_rule, is_in_brackets=bool(find_unclosed_brackets(tokens[:error_index]))
        ):
            return Diagnostic(message_and_fix[0], error_span, message_and_fix[1])
    if token.type == "RSQB" and any(t.type == "TRUNCATED" for t in tokens[:error_index]):
        return Diagnostic(
            "A truncation has two bounds.", error_span, "write `T[lower, upper]`; either may be left empty"
        )
    if (previous.type, token.type) == ("LSQB", "RSQB"):
        return Diagnostic(
            "These brackets are empty.", error_span, "write `[i]` for each row, or `[.]` for each level"
        )
    if previous.type in OPERAND_ENDS:
        return Diagnostic(f"`{token}` cannot follow `{previous}`.", error_span, _get_example_fix(start_rule))
    fix = "put a name or number there, or remove one of the two"
    return Diagnostic(
        f"Something is missing between `{previous}` and `{token}`.",
        get_token_span(source, previous, token),
        fix,
    )


def _get_example_fix(start_rule: str) -> str:
    examples = {"statement": _EQUATION_FIX, "formula": "write a formula such as `y ~ x + (1 | g)`"}
    return examples.get(start_rule, "write an expression such as `a + b > 0`")


def _describe_missing_operator(
    source: Source, tokens: Sequence[Token], error_index: int, start_rule: str
) -> Diagnostic:
    previous, token = tokens[error_index - 1], tokens[error_index]
    span = get_token_span(source, previous, token)
    if token == "for":
        fix = "write `for j = 1, ..., J`, or remove it: `y[i]` stands for every row"
        return Diagnostic("There are no loops, and a range starts at 1.", get_token_span(source, token), fix)
    if token == "in":
        return Diagnostic(
            "`in` is not an operator.", get_token_span(source, token), 'write `x == "a" or x == "b"`'
        )
    if token.lower() in ("and", "or"):
        return Diagnostic(
            f"`{token}` is not an operator.", get_token_span(source, token), f"write `{token.lower()}`"
        )
    sign = "+" if start_rule == "formula" else "*"
    fix = f"write `{previous} {sign} {token}`"
    if find_unclosed_brackets(tokens[:error_index]) and not are_adjacent(previous, token):
        fix += f" or `{previous}, {token}`"
    if token.type == "WORD" and previous.type in ("WORD", "NUMBER"):
        fix += f"; if this is one column, put its name in backticks: `{span.text}`"
    return Diagnostic(f"An operator is missing between `{previous}` and `{token}`.", span, fix)


def _describe_misplaced_token(
    token: Token, start_rule: str, *, is_in_brackets: bool
) -> tuple[str, str] | None:
    match token.type:
        case "EQUALS" if start_rule == "formula" and not is_in_brackets:
            return "A formula has no `=`.", _get_example_fix(start_rule)
        case "EQUALS":
            return (
                "`=` defines a name, and cannot stand here.",
                "to compare, write `==`; give each definition a line",
            )
        case "_TILDE" if start_rule == "formula" and is_in_brackets:
            return "A formula cannot stand inside brackets.", "drop `bf()` and pass the formulas as a list"
        case "_TILDE":
            return "This `~` cannot stand here.", "give each `~` or `=` a statement of its own"
        case "_BAR" | "_BARS" if start_rule == "formula":
            return "A group term needs its brackets.", "write `(1 | g)`, `(x || g)` or `(x | id | g)`"
        case "_BAR" | "_BARS":
            fix = "join conditions with `or`; write a group effect as `u[g[i]]`, or expand the formula first"
            return f"`{token}` belongs to formulas, not to equations.", fix
        case "_COMMA":
            return (
                "This comma separates nothing.",
                "write decimals with a point, and give each definition a line",
            )
        case "DOT":
            return f"`{token}` only stands as an index, as in `p[.]`.", "write a product with `*`"
        case "LSQB":
            fix = (
                "a formula's columns take no index"
                if start_rule == "formula"
                else "write two indices as `p[a, b]`"
            )
            return "An index cannot stand here.", fix
        case "_COLON":
            return "A colon only joins names, as in `A:L[L[i]]`.", "write a product with `*`"
    return None
