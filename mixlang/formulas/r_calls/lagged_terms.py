"""Reads `lag()`, which shifts a column in dplyr, and leaves its values unchanged in stats."""

import re
from collections.abc import Collection

from mixlang.common.errors import MixlangError
from mixlang.data.lagged_columns import format_lagged_name
from mixlang.formulas.r_calls.script import CallSite, RScript
from mixlang.formulas.r_calls.syntax import RCall, RName
from mixlang.formulas.r_calls.values import ValueReader, match_arguments

ATTACHING_FUNCTIONS = ("library", "require", "detach")
_DPLYR_PACKAGES = frozenset({"dplyr", "tidyverse"})
_MASKING_PACKAGES = frozenset({"plm", "timeSeries", "tis", "tidytable", "poorman", "conflicted"})


def has_dplyr_lag(script: RScript, site: CallSite) -> bool:
    """Return whether `script` certainly makes an unqualified `lag` that of dplyr, before `site`."""
    is_attached = False
    for call in script.calls:
        if call.function in ATTACHING_FUNCTIONS and call.span.end <= site.span.start:
            names = script.get_names(call.tokens)
            if call.function == "detach" or {"exclude", "include.only", *_MASKING_PACKAGES} & set(names):
                return False
            is_attached |= call.scope is None and bool(_DPLYR_PACKAGES.intersection(names))
    return is_attached and not script.get_assignments("lag", site.span.start)


def read_lagged_name(call: RCall, values: ValueReader, columns: Collection[str], *, is_dplyr: bool) -> str:
    """Return the name of the column that `call` of `lag` gives. `is_dplyr` holds if it has no prefix."""
    prefix = re.match(r"([\w.]+)\s*::", call.span.text) if call.span else None
    if not (prefix[1] == "dplyr" if prefix else is_dplyr):
        message = "`lag` has two readings: dplyr's shifts the column, and that of stats leaves it unchanged."
        raise MixlangError(message, call.span, "write `dplyr::lag(x)`, or `x` alone")
    arguments = match_arguments(call, ["x", "n"])
    column, row_count = (
        arguments.get("x"),
        values.read_number(arguments["n"], "n") if "n" in arguments else 1.0,
    )
    if not (isinstance(column, RName) and column.id in columns):
        raise MixlangError(
            "The `x` of `lag()` must be a column.", call.span, "apply functions outside `lag()`"
        )
    if not (1 <= row_count < 1e9 and float(row_count).is_integer()):
        raise MixlangError(f"The `n` of `lag()` must be a positive integer, got {row_count:g}.", call.span)
    return format_lagged_name(column.id, int(row_count))
