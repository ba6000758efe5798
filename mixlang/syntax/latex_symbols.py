"""Users' names as LaTeX mathematics, using only commands that amsmath and latex2mathml both know."""

import re
import unicodedata

_LOWERCASE_NAMES = (
    "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau upsilon phi"
)
_UPPERCASE_NAMES = "Gamma Delta Theta Lambda Xi Pi Sigma Upsilon Phi Psi Omega"
_GREEK_NAMES = [*_LOWERCASE_NAMES.split(), "chi", "psi", "omega", *_UPPERCASE_NAMES.split()]


def _get_greek_letter(name: str) -> str:
    case = "SMALL" if name.islower() else "CAPITAL"
    return unicodedata.lookup(f"GREEK {case} LETTER {name.upper().replace('LAMBDA', 'LAMDA')}")


GREEK_LETTERS = {name: _get_greek_letter(name) for name in _GREEK_NAMES}
_GREEK = {spelling: f"\\{name}" for name in _GREEK_NAMES for spelling in (name, _get_greek_letter(name))}
TEXT_ESCAPES = {character: "\\" + character for character in "&%$#_{} "} | {
    "\\": r"\backslash",
    "~": r"\sim",
    "^": r"\wedge",
    "<": "<",
    ">": ">",
    "|": "|",
    '"': "''",
    **{letter: f"\\{name}" for name, letter in GREEK_LETTERS.items()},
}
_ACCENTS = {"bar": r"\bar", "hat": r"\hat", "tilde": r"\tilde"}
_ESCAPED_CHARACTER = re.compile(f"([{re.escape(''.join(TEXT_ESCAPES))}])")


class VerbatimPart(str):
    r"""A part of a name whose usual symbol would read as another name. It is spelled out in `\mathord`."""

    __slots__ = ()


def format_latex_word(parts: tuple[str, ...]) -> str:
    """Return the name `parts` of a function or keyword as upright text."""
    return "{:}".join(
        rf"\mathord{{{format_latex_text(part)}}}"
        if isinstance(part, VerbatimPart)
        else format_latex_text(part)
        for part in parts
    )


def format_latex_text(text: str) -> str:
    r"""Return `text` escaped. Special characters go outside `\text`, where latex2mathml escapes nothing."""
    printable = "".join(c if c.isprintable() else " " for c in text)
    runs = (run for run in _ESCAPED_CHARACTER.split(printable) if run)
    return "".join(f"{{{TEXT_ESCAPES[run]}}}" if run in TEXT_ESCAPES else rf"\text{{{run}}}" for run in runs)


def format_latex_symbol(parts: tuple[str, ...], index: str = "") -> str:
    """Return the name `parts` as a symbol, with `index` appended to the name's own subscript."""
    head, subscript = _split_subscript(parts[0])
    if len(parts) > 1 and subscript and _is_symbol(parts[0].partition("_")[0]):
        # `sigma_A:L` is sigma with the subscript A:L.
        return _attach_subscripts(head, "{:}".join([subscript, *map(_format_part, parts[1:])]), index)
    return "{:}".join(
        [*map(_format_part, parts[:-1]), _attach_subscripts(*_split_subscript(parts[-1]), index)]
    )


def _format_part(part: str) -> str:
    return _attach_subscripts(*_split_subscript(part))


def _attach_subscripts(head: str, *subscripts: str) -> str:
    subscript = ",".join(filter(None, subscripts))
    return f"{head}_{{{subscript}}}" if subscript else head


def _split_subscript(part: str) -> tuple[str, str]:
    """Return the symbol and subscript of `part`, as in `sigma_L`, `b0` or `A_sigma`. `mom_iq` has none."""
    head, _, tail = part.partition("_")
    if isinstance(part, VerbatimPart):
        if not (_is_symbol(head) and tail):
            return format_latex_word((part,)), ""
        symbol = _format_word(head) if head.isascii() else format_latex_word((VerbatimPart(head),))
        return symbol, format_latex_word((VerbatimPart(tail),))
    if _is_symbol(head) and tail in _ACCENTS:
        return f"{_ACCENTS[tail]}{{{_format_word(head)}}}", ""
    if head and tail and (_is_symbol(head) or tail in _GREEK):
        return _format_word(head), _format_word(tail)
    stem = part.rstrip("0123456789")
    return (_format_word(stem), part[len(stem) :]) if _is_symbol(stem) else (_format_word(part), "")


def _is_symbol(word: str) -> bool:
    return word in _GREEK or bool(re.fullmatch("[A-Za-z]", word))


def _format_word(word: str) -> str:
    return _GREEK.get(word, word) if _is_symbol(word) else format_latex_text(word)
