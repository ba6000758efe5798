"""Normalisation of arguments that accept one value or several."""

from collections.abc import Iterable
from typing import Any


def to_value_list(value: Any) -> list[Any]:
    """Return the items of an iterable `value`, or else a list of `value` alone. A string is one value."""
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]
