"""Rejects the sds or means of an MVNormal whose names are in another order than the entries of its stack."""

import re
from collections.abc import Sequence

from mixlang.common.diagnostic_collector import DiagnosticCollector
from mixlang.common.messages import format_list
from mixlang.compiler.resolve.distributions import ResolvedDistribution
from mixlang.compiler.resolve.expressions import (
    InlinedDefinition,
    ParameterReference,
    ResolvedCall,
    ResolvedExpr,
    iter_leaves,
    unwrap_definitions,
)
from mixlang.compiler.resolve.program import ResolvedProgram
from mixlang.ir.data_expressions import DataExpr
from mixlang.syntax.identifiers import canonicalize_name

_TOKEN = re.compile(r"\d+|[A-Z]?[^\W\d_A-Z]+|[A-Z]+")
_SEPARATOR = re.compile(r"[_.]")


def validate_multivariate_order(resolved: ResolvedProgram, collector: DiagnosticCollector) -> None:
    """Add to `collector` each MVNormal in `resolved` with an sd or a mean named after another entry."""
    stacks = [
        ([outcome.display_name for outcome in likelihood.outcomes], likelihood.distribution)
        for likelihood in resolved.likelihoods
    ]
    stacks += [
        ([target.name for target in prior.declaration.targets], prior.distribution)
        for prior in resolved.priors
    ]
    for entries, distribution in stacks:
        if distribution.is_multivariate_normal:
            _validate_argument(distribution, "sds", entries, collector)
            _validate_argument(distribution, "mean", entries, collector)


def _validate_argument(
    distribution: ResolvedDistribution, argument: str, entries: Sequence[str], collector: DiagnosticCollector
) -> None:
    vector = unwrap_definitions(distribution.args[argument])
    if (
        not isinstance(vector, ResolvedCall)
        or vector.function != "vector"
        or len(vector.args) != len(entries)
    ):
        return
    is_sd = argument == "sds"
    names = [_get_name(expr, through_calls=is_sd) for expr in vector.args]
    owners = _match_owners(names, entries)
    if is_sd and all(owners.get(index) == index for index in range(len(entries))):
        return
    for index, name in enumerate(names):
        owner = owners.get(index, index)
        is_misplaced = owner != index and _is_in_cycle(owners, index)
        if is_sd and not is_misplaced and names.count(name) == 1 and not _has_suffix(name, entries[index]):
            owner = next((k for k, entry in enumerate(entries) if _has_suffix(name, entry)), index)
            is_misplaced = owner != index
        if is_misplaced:
            collector.add(
                f"`{name}` is named after `{entries[owner]}`, but its position makes it the "
                f"{'sd' if is_sd else 'mean'} of `{entries[index]}`.",
                vector.args[index].span,
                f"list the {'sds' if is_sd else 'means'} in the order of the stack, {format_list(entries)}, "
                "or rename them",
            )
            return


def _get_name(expr: ResolvedExpr, *, through_calls: bool) -> str:
    """Return the name of `expr`, or with `through_calls` of its only parameter, as in `exp(log_sd_u)`."""
    if isinstance(expr, InlinedDefinition | ParameterReference):
        return expr.name
    if isinstance(expr, DataExpr):
        return expr.name if expr.kind in ("column", "derived") else ""
    names = {leaf.name for leaf in iter_leaves(expr) if isinstance(leaf, ParameterReference)}
    return names.pop() if through_calls and len(names) == 1 else ""


def _has_suffix(name: str, entry: str) -> bool:
    """Return whether `name` is a prefix, a separator and `entry`, with colon-separated parts in any order."""
    expected = canonicalize_name(tuple(entry.split(":")))
    return any(
        canonicalize_name(tuple(name[separator.end() :].split(":"))) == expected
        for separator in _SEPARATOR.finditer(name)
    )


def _match_owners(names: Sequence[str], entries: Sequence[str]) -> dict[int, int]:
    """Map the index of each of `names` to that of the entry with the same distinguishing part."""
    owners: dict[int, int] = {}
    for get_keys in (_get_distinct_tokens, _strip_common_affixes):
        name_keys, entry_keys = get_keys(names), get_keys(entries)
        for index, key in enumerate(name_keys):
            if names[index] and name_keys.count(key) == entry_keys.count(key) == 1:
                owners.setdefault(index, entry_keys.index(key))
    return owners


def _get_distinct_tokens(names: Sequence[str]) -> list[str]:
    """Return the words and numbers of each of `names`, without those that all of them have."""
    tokens = [set(_TOKEN.findall(name)) for name in names]
    common = set.intersection(*tokens)
    return [" ".join(sorted(name_tokens - common)) for name_tokens in tokens]


def _strip_common_affixes(names: Sequence[str]) -> list[str]:
    """Return `u` and `v` for the `names` `su` and `sv`."""
    for _ in range(2):  # the prefix, then the prefix of the reversed names
        columns = enumerate(zip(*names, strict=False))
        length = next((k for k, letters in columns if len(set(letters)) > 1), min(map(len, names)))
        names = [name[length:][::-1] for name in names]
    return list(names)


def _is_in_cycle(owners: dict[int, int], start: int) -> bool:
    """Return whether `owners` permutes `start`. `diag(s1, s2)` for `[u0, u1]` only counts from 1."""
    index: int | None = start
    for _ in owners:
        if index is None or (index := owners.get(index)) == start:
            break
    return index == start
