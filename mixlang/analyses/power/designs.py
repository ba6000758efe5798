"""Tables of crossed and nested factors, to simulate from."""

from collections.abc import Iterable, Mapping
from math import prod
from typing import Any

import numpy as np
import pandas as pd

from mixlang.analyses.arguments import to_value_list
from mixlang.common.errors import MixlangError
from mixlang.common.messages import suggest_names
from mixlang.common.validation import validate_integer

MAX_ROWS = 10_000_000


def design(
    factors: Mapping[str, Any] | None = None,
    /,
    *,
    nested: Mapping[str, str | Iterable[str]] | None = None,
    repeats: int = 1,
    **keyword_factors: Any,
) -> pd.DataFrame:
    """Return every combination of the levels of `factors`, `repeats` times.

    A factor, which may also be a keyword, is a list of levels or a level count.

    `nested={"subject": "group"}` gives each group subjects of its own, as many as `subject` says.
    """
    example = 'write design(group=["control", "treated"], subject=20, nested={"subject": "group"})'
    if (
        not isinstance(factors or {}, Mapping)
        or not isinstance(nested or {}, Mapping)
        or not (factors or keyword_factors)
    ):
        raise MixlangError("A design is made of named factors.", fix=example)
    specifications = {**(factors or {}), **keyword_factors}
    levels = {name: _parse_levels(name, value) for name, value in specifications.items()}
    sizes = [*map(len, levels.values()), validate_integer("repeats", repeats, 1)]
    if prod(sizes) > MAX_ROWS:
        raise MixlangError(f"The design has {prod(sizes):,} rows.", fix=f"keep it to {MAX_ROWS:,}")
    codes = dict(zip(levels, np.unravel_index(np.arange(prod(sizes)), sizes), strict=False))
    columns: dict[str, Any] = {name: levels[name].take(codes[name]).to_numpy() for name in levels}
    for name in nested or {}:
        ancestors = _find_ancestors(name, nested or {}, levels)
        if isinstance(specifications[name], Iterable):
            raise MixlangError(f"`{name}` is nested, so its levels are numbered afresh.", fix=example)
        hierarchy = [*(factor for factor in levels if factor in ancestors), name]
        columns[name] = 1 + np.ravel_multi_index(
            [codes[n] for n in hierarchy], [len(levels[n]) for n in hierarchy]
        )
    for name, values in levels.items():
        if pd.api.types.is_string_dtype(values):  # the order given decides the coding
            columns[name] = pd.Categorical(columns[name], values)
    return pd.DataFrame(columns)


def _parse_levels(name: str, specification: Any) -> pd.Index[Any]:
    if isinstance(specification, str) or not isinstance(specification, Iterable):
        return pd.RangeIndex(1, validate_integer(name, specification, 1, MAX_ROWS) + 1)
    levels: pd.Index[Any] = pd.Index(list(specification))
    if levels.empty or levels.has_duplicates or levels.hasnans:
        raise MixlangError(
            f"`{name}` has no levels, or a missing or repeated one.", fix="list each level once"
        )
    return levels


def _find_ancestors(
    name: str, nested: Mapping[str, str | Iterable[str]], levels: Mapping[str, Any]
) -> set[str]:
    """Return the factors that `name` is nested in, directly or indirectly."""
    ancestors, pending = set[str](), [name]
    while pending:
        if (child := pending.pop()) not in levels:
            raise MixlangError(f"The design has no factor `{child}`.", fix=suggest_names(str(child), levels))
        specification = nested.get(child, ())
        parents = set(to_value_list(specification))
        pending += parents - ancestors
        ancestors |= parents
    if name in ancestors:
        raise MixlangError(f"`{name}` is nested in itself.", fix="nest each factor in those above it")
    return ancestors
