"""R's `update` of formulas, in which `.` stands for that side of the existing formula."""

import re
from collections.abc import Collection, Sequence

from mixlang.common.errors import MixlangError

_TOKEN = re.compile(r"""`[^`]*`|"[^"]*"|'[^']*'|[\w.]+|\S|\s+""")

type SignedTerm = tuple[str, str]


def update_formulas(
    formulas: Sequence[str], update: object, columns: Collection[str], is_nonlinear: bool
) -> list[str]:
    """Apply `update` to the one of `formulas` with its left side, or else to the first.

    A left side that is a name outside `columns`, such as `sigma`, starts a new formula.
    """
    left, right = _split_sides(update)
    sides = list(map(_split_sides, formulas))
    left_sides = [_remove_spaces(old_left) for old_left, _ in sides]
    if _remove_spaces(left) in left_sides:
        index = left_sides.index(_remove_spaces(left))
    elif left.isidentifier() and left not in columns:
        return [*formulas, f"{left} ~ {_update_terms('1', right)}"]
    else:
        index = 0
    old_left, old_right = sides[index]
    if "|" not in left and "." in _TOKEN.findall(left):  # `log(.)` keeps the additions after the bar
        response, bar, additions = old_left.partition("|")
        left = f"{_replace_dots(left, response.strip())} {bar}{additions}".strip()
    else:
        left = _replace_dots(left or ".", old_left)
    if is_nonlinear and index == 0:
        right = old_right if right == "." else _replace_dots(right, f"({old_right})")
    else:
        right = _update_terms(old_right, right)
    return [*formulas[:index], f"{left} ~ {right}", *formulas[index + 1 :]]


def _split_sides(formula: object) -> tuple[str, str]:
    tokens = _TOKEN.findall(formula) if isinstance(formula, str) else []
    if tokens.count("~") != 1:
        raise MixlangError(f"`formulas` needs one `~` in each, got {formula!r}.", fix='write ". ~ . + x"')
    index = tokens.index("~")
    return "".join(tokens[:index]).strip(), "".join(tokens[index + 1 :]).strip()


def _replace_dots(text: str, replacement: str) -> str:
    return "".join(replacement if token == "." else token for token in _TOKEN.findall(text))


def _remove_spaces(text: str) -> str:
    return "".join(token for token in _TOKEN.findall(text) if not token.isspace())


def _split_terms(text: str) -> list[SignedTerm]:
    """Split `text` at each binary `+` and `-` outside parentheses."""
    terms, sign, term, depth = list[SignedTerm](), "+", "", 0
    for token in _TOKEN.findall(text):
        depth += (token in ("(", "[")) - (token in (")", "]"))
        if depth or token not in ("+", "-"):
            term += token
        elif term.strip():
            terms.append((sign, term.strip()))
            sign, term = token, ""
        else:
            sign = "+" if sign == token else "-"
    if not term.strip():
        raise MixlangError(f"A term is missing at the end of {text!r}.", fix='write ". ~ . + x"')
    return [*terms, (sign, term.strip())]


def _is_special_term(term: str) -> bool:
    return "|" in _TOKEN.findall(term) or term.startswith(("offset(", "car("))


def _update_terms(old: str, new: str) -> str:
    old_terms, terms = _split_terms(old), list[SignedTerm]()
    for sign, term in _split_terms(new):
        if (sign, term) == ("+", "."):
            terms += old_terms
            continue
        term = _replace_dots(term, f"({old})")
        others = [each for each in terms if (each[0], _remove_spaces(each[1])) != ("+", _remove_spaces(term))]
        # A term that an interaction may also generate is left to the term algebra, as is the intercept.
        is_generated = term in ("0", "1") or any(
            (text == "." or set(text) & set("*/^:(")) and not _is_special_term(text) for _, text in others
        )
        if sign == "+":
            is_repeated = len(others) < len(terms) and _is_special_term(term)
            terms += [] if is_repeated else [(sign, term)]
        elif len(others) < len(terms) and (_is_special_term(term) or not is_generated):
            terms = others
        elif _is_special_term(term):
            raise MixlangError(f"The formula has no term `{term}` to remove.", fix=f"copy it from `{old}`")
        else:
            terms.append((sign, term))
    return " ".join(f"{sign} {term}" for sign, term in terms).removeprefix("+ ") or "1"
