"""Options for reading data. This module has no heavy import, since `--help` lists them."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from mixlang.common.errors import MixlangError

READ_OPTION_HELP = {
    "sep": "The character between cells, or 'tab'.",
    "decimal": "The decimal mark: '.' or ','.",
    "thousands": "The mark between groups of three digits.",
    "encoding": "The text encoding, such as utf-8 or cp1252.",
    "sheet": "The sheet of a workbook: its name, or its number from 1.",
    "object": "The data frame to take from an R file.",
    "skip": "The number of lines above the header.",
    "rows": "The number of rows to read below the header.",
    "na": "Text that means a missing value, instead of NA and the other defaults.",
}
THOUSANDS_MARK_BY_DECIMAL = {".": ",", ",": "."}
DIGIT_GROUP_MARKS = " '’\u00a0\u202f\u2009"  # never a decimal mark, so unambiguous


@dataclass(frozen=True)
class ReadOptions:
    """Validated options of `read_table`. None means detection or the default."""

    sep: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    sheet: str | int | None = None
    object: str | None = None
    skip: int | None = None
    rows: int | None = None
    na: tuple[str, ...] | None = None


def format_option_usage(option: str, value: str | int) -> str:
    """Format `option` with `value` in both Python and command-line syntax."""
    python_value = f'"{value}"' if isinstance(value, str) else value
    shell_value = value if str(value).isalnum() or value in (",", ".") else f'"{value}"'
    return f"mixlang.read_data(path, {option}={python_value}) or --{option} {shell_value}"


def parse_read_options(options: dict[str, Any]) -> ReadOptions:
    """Validate and normalize the keyword `options` of `read_table`."""
    options = {name: value for name, value in options.items() if value is not None}
    for name, value in options.items():
        if name not in READ_OPTION_HELP:
            raise MixlangError(f"There is no data option {name}.", fix=f"use {', '.join(READ_OPTION_HELP)}")
        if constraint := _find_violated_constraint(name, value):
            raise MixlangError(f"The data option {name} must be {constraint}, got {value!r}.")
    # Whichever of the two marks is not the decimal one may separate thousands.
    thousands = options.pop("thousands", None)
    if (
        thousands in THOUSANDS_MARK_BY_DECIMAL
        and options.setdefault("decimal", THOUSANDS_MARK_BY_DECIMAL[thousands]) == thousands
    ):
        raise MixlangError(f"The options decimal and thousands cannot both be {thousands!r}.")
    if options.get("sep") in ("tab", r"\t"):
        options["sep"] = "\t"
    if (na := options.get("na")) is not None:
        is_sequence = isinstance(na, Iterable) and not isinstance(na, str)
        options["na"] = tuple(str(value).strip() for value in (na if is_sequence else [na]))
    return ReadOptions(**options)


def _find_violated_constraint(name: str, value: object) -> str | None:
    match name:
        case "skip" | "rows":
            return None if isinstance(value, int) and value >= 0 else "a non-negative integer"
        case "decimal":
            return None if value in (".", ",") else "'.' or ','"
        case "thousands":
            return None if value in (".", ",", *DIGIT_GROUP_MARKS) else "'.', ',', a space or an apostrophe"
        case "sep":
            is_one_character = (
                isinstance(value, str) and len(value) == 1 and value.isascii() and value not in '"\r\n\0'
            )
            return (
                None
                if is_one_character or value in ("tab", r"\t")
                else "one character, such as ';', or 'tab'"
            )
        case "encoding" | "object":
            return None if isinstance(value, str) else "text"
    return None
