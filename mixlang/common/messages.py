"""Formatting of the lists, counts, numbers and suggestions that messages share."""

from collections.abc import Iterable, Sequence
from difflib import get_close_matches

from mixlang.common.errors import Span

MAX_LISTED_ITEMS = 6


def find_closest_name(name: str, candidates: Iterable[str]) -> str | None:
    """Return the one of `candidates` most similar to `name`, ignoring case, or None if none is close."""
    by_casefold = {candidate.casefold(): candidate for candidate in candidates if candidate != name}
    matches = get_close_matches(name.casefold(), by_casefold, n=1, cutoff=0.66 if len(name) > 2 else 0.8)
    return by_casefold[matches[0]] if matches else None


def format_list(items: Sequence[str], quote: str = "`", max_items: int = 8, conjunction: str = "and") -> str:
    """Join up to `max_items` of `items` with commas and `conjunction`, each enclosed in `quote`."""
    quoted_items = [f"{quote}{item}{quote}" for item in items[:max_items]]
    if len(items) > max_items:
        quoted_items.append(f"{len(items) - max_items:,} more")
    return f" {conjunction} ".join(filter(None, [", ".join(quoted_items[:-1]), *quoted_items[-1:]]))


def format_count(count: int, noun: str, plural: str | None = None) -> str:
    """Format `count` with `noun`, or with `plural` (by default `noun` + "s") unless it is 1."""
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def format_float(value: float) -> str:
    """Format `value` with up to 12 significant digits."""
    return f"{value:.12g}"


def format_line_reference(span: Span | None) -> str:
    """Return "line N" for `span`, or "another line" if it is None."""
    return f"line {span.line}" if span else "another line"


def format_source_span(span: Span | None, otherwise: str = "this") -> str:
    """Return the text of `span` on one line of at most 60 characters, or `otherwise` if it is None."""
    text = " ".join(span.text.split()) if span else otherwise
    return text if len(text) <= 60 else text[:57] + "..."


def format_value_list(items: Iterable[object]) -> str:
    """Format `items` as "1, 2 and 3", truncating a long list with "and 40 more"."""
    return format_list(list(map(str, items)), quote="", max_items=MAX_LISTED_ITEMS)


def format_name_list(names: Iterable[str]) -> str:
    """Format `names` as a list in backticks, truncated to `MAX_LISTED_ITEMS`."""
    return format_list(list(names), max_items=MAX_LISTED_ITEMS)


def suggest_names(requested_name: str, names: Iterable[str]) -> str:
    """Return the fix for an unknown `requested_name`: the closest of `names`, or a list of them."""
    candidates = list(names)
    matches = get_close_matches(requested_name, candidates, n=1)
    return f"did you mean `{matches[0]}`?" if matches else f"choose from {format_name_list(candidates)}"
