"""Parsing, quoting and equivalence of identifiers, and quoting of string literals."""

import re
import unicodedata

from mixlang.common.errors import MixlangError

_SEGMENT = re.compile(r"`((?:[^`]|``)+)`|([^`]+)")
_UNQUOTED_IDENTIFIER = re.compile(r"[^\W\d][\w.]*")
LINE_BREAKS = "\n\r\x85\u2028\u2029"
OPERATOR_WORDS = ("and", "or", "not")

type NameParts = tuple[str, ...]
_SD_PREFIX = re.compile(r"(sigma|σ|tau|τ|sd)_(?=.)")
_UNQUOTED_COLUMN_NAME = re.compile(r"(?!(inf|nan)$)[^\W\d][\w.]*")
_BRMS_TRANSLATION = str.maketrans(
    {"+": "P", "-": "M", "*": "MU", "/": "D", "^": "E", "=": "EQ", "$": "USD"} | dict.fromkeys(" ()[],\"'?`")
)


def parse_identifier(word: str) -> list[str]:
    """Split `word` at its colons. Outside backticks, NFKC unifies variants such as µ and μ, or ﬁ and fi."""
    if word.isascii() and word.isidentifier():
        return [str(word)]
    if word == "∞":
        return ["inf"]
    parts = [""]
    for quoted, unquoted in _SEGMENT.findall(word):
        first, *rest = _normalize_unicode(unquoted).replace("{", "").replace("}", "").split(":")
        parts[-1] += first + quoted.replace("``", "`")
        parts += rest
    return parts


def _normalize_unicode(unquoted: str) -> str:
    if unquoted.isascii():
        return unquoted
    # Before a letter the micro sign is a unit's prefix, and must match its column: `dose_µg`.
    return "µ".join(unicodedata.normalize("NFKC", segment) for segment in re.split("µ(?=[A-Za-z])", unquoted))


def quote_identifier(part: str) -> str:
    """Return `part` of a name, in backticks unless it parses as itself without them."""
    is_identifier = (
        _UNQUOTED_IDENTIFIER.fullmatch(part) and _normalize_unicode(part) == part and "ˆ" not in part
    )
    return part if is_identifier and part not in OPERATOR_WORDS else _quote_text(part, "`")


def parse_string_literal(literal: str) -> str:
    """Return the value of `literal`, in which a doubled quote is an escaped one."""
    quote, content = literal[0], literal[1:-1]
    return content.replace(quote * 2, quote)


def quote_string(value: str) -> str:
    """Return the string literal for `value`."""
    return _quote_text(value, '"')


def _quote_text(text: str, quote: str) -> str:
    if any(character in text for character in LINE_BREAKS):
        message = f"{text!r} contains a line break, so it cannot be written in a model."
        raise MixlangError(message, fix="rename it in the data")
    return quote + text.replace(quote, quote * 2) + quote


def format_brms_label(text: str) -> str:
    """Return the term `text` as brms labels it: `log(x + 1)` is `logxP1`."""
    return text.translate(_BRMS_TRANSLATION)


def canonicalize_name(parts: NameParts) -> str:
    """Return a key that ignores the order of `parts`, also after an sd prefix: `sigma_A:L` is `sigma_L:A`."""
    if len(parts) == 1:
        return parts[0]
    prefix = match[0] if (match := _SD_PREFIX.match(parts[0])) else ""
    return prefix + ":".join(sorted((parts[0].removeprefix(prefix), *parts[1:])))


class MultipartName:
    """A mixin for a name that consists of colon-separated `parts`."""

    parts: NameParts

    @property
    def name(self) -> str:
        """Return `parts` joined by colons."""
        return ":".join(self.parts)

    @property
    def canonical_name(self) -> str:
        """Return the key that all orderings of `parts` share."""
        return canonicalize_name(self.parts)


def find_sd_prefix(parts: NameParts, term: NameParts) -> str | None:
    """Return the `sigma_` of `sigma_C:L`, if `parts` names an sd after the interaction `term`."""
    if len(parts) == len(term) > 1:
        for first in term:
            if parts[0].endswith("_" + first) and sorted((first, *parts[1:])) == sorted(term):
                return parts[0].removesuffix(first)
    return None


def quote_column_name(name: str) -> str:
    """Return the column `name`, in backticks if a model needs them."""
    return name if _UNQUOTED_COLUMN_NAME.fullmatch(name) else "`" + name.replace("`", "``") + "`"
