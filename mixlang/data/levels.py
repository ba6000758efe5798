"""Operations on the levels of categorical columns."""

import re
import unicodedata
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache

import numpy as np

from mixlang.common.arrays import Ints
from mixlang.data.dates import drop_utc_offset, normalize_date_label
from mixlang.data.table import CategoricalColumn, Column, NumericColumn, Table

_NUMERAL = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", re.ASCII)
_TRAILING_ZEROS = re.compile(r"(-?\d+)\.0*|(-?\d+\.\d*[1-9])0+", re.ASCII)
_TRUTH_VALUES = {"TRUE": "1", "FALSE": "0"}


def is_numeral(label: str) -> bool:
    """Test whether `label` is a decimal number."""
    return _NUMERAL.fullmatch(label) is not None


def sort_labels(labels: Iterable[str]) -> tuple[str, ...]:
    """Sort the distinct `labels`: numerically if all are numerals, and otherwise as text."""
    sorted_labels = sorted(set(labels))
    return tuple(sorted(sorted_labels, key=float) if all(map(is_numeral, sorted_labels)) else sorted_labels)


def _strip_trailing_zeros(label: str) -> str:
    match = _TRAILING_ZEROS.fullmatch(label)
    return label if match is None else match[1] or match[2]


def _normalize_across_types(label: str) -> str:
    if is_numeral(label):
        return _strip_trailing_zeros(label.removeprefix("+"))
    return _TRUTH_VALUES.get(label.upper()) or normalize_date_label(label)


def find_level_indices(labels: Sequence[str], levels: Sequence[str], *, across_types: bool = True) -> Ints:
    """Return the index of each of `labels` in `levels`, or -1. "308.0" matches 308, but "0308" does not.

    With `across_types`, other formats of a date or a truth value match too. Without it, two columns of a
    saved fit compare as they did when it was fitted.
    """
    if labels == levels:
        return np.arange(len(levels))
    index_by_level = {level: index for index, level in enumerate(levels)}
    indices = np.array([index_by_level.get(label, -1) for label in labels], dtype=np.int64)
    for get_key in (
        (_strip_trailing_zeros, _normalize_across_types, drop_utc_offset)
        if across_types
        else (_strip_trailing_zeros,)
    ):
        if not (unmatched := np.flatnonzero(indices < 0).tolist()):
            break
        index_by_key = _index_levels(tuple(levels), get_key)
        indices[unmatched] = [index_by_key.get(get_key(labels[index]), -1) for index in unmatched]
    return indices


@lru_cache(maxsize=12)  # an effect looks up new labels in the same levels many times
def _index_levels(levels: tuple[str, ...], get_key: Callable[[str], str]) -> Mapping[str, int]:
    """Return the index of each of `levels` under `get_key`, or -1 for a key that several share."""
    index_by_key: dict[str, int] = {}
    for index, key in enumerate(map(get_key, levels)):
        index_by_key[key] = -1 if key in index_by_key else index
    return index_by_key


def encode_levels(column: CategoricalColumn, levels: Sequence[str], *, across_types: bool = True) -> Ints:
    """Return the index in `levels` of each row of `column`, or -1. See `find_level_indices`."""
    return np.append(find_level_indices(column.levels, levels, across_types=across_types), -1)[column.codes]


def drop_unused_levels(column: CategoricalColumn) -> CategoricalColumn:
    """Return `column` without the levels that occur in no row."""
    is_used = np.bincount(column.codes + 1, minlength=len(column.levels) + 1)[1:] > 0
    if is_used.all():
        return column
    codes = np.append(np.cumsum(is_used) - 1, -1)[column.codes]
    levels = tuple(column.levels[index] for index in np.flatnonzero(is_used))
    # As in R, a factor that loses a level loses its contrasts.
    return replace(column, codes=codes, levels=levels, contrasts=None)


def drop_unused_table_levels(table: Table, outcomes: Collection[str]) -> Table:
    """Drop the labels that no row of `table` has, except the categories of ordered `outcomes`."""

    def prune_column(name: str, column: Column) -> Column:
        match column:
            case NumericColumn(_, source_labels):
                return replace(column, source_labels=source_labels and drop_unused_levels(source_labels))
            case CategoricalColumn():
                return column if column.ordered and name in outcomes else drop_unused_levels(column)
        # The original cause and fix quote a cell, whose row may not be in the table.
        cause, fix = f"Column {name} is not numeric.", f"convert it to numbers, or declare `factor {name}`"
        return replace(column, labels=drop_unused_levels(column.labels), cause=cause, fix=fix)

    return replace(
        table, columns={name: prune_column(name, column) for name, column in table.columns.items()}
    )


def find_similar_labels(column: CategoricalColumn) -> list[str]:
    """Return the first levels of `column` that differ only in case or outer punctuation: probable typos."""
    levels_by_key: dict[str, list[str]] = {}
    for level in drop_unused_levels(column).levels:
        key = unicodedata.normalize("NFKC", level).casefold().strip(".,;: ")
        if len(key) > 2 and not is_numeral(key):  # short codes, such as AA and Aa, differ on purpose
            levels_by_key.setdefault(key, []).append(level)
    return next((levels for levels in levels_by_key.values() if levels[1:]), [])


def merge_levels(columns: Sequence[CategoricalColumn]) -> tuple[str, ...]:
    """Return the union of the levels of `columns`, in the order of a column that has them all, if any."""
    largest_column = max(columns, key=lambda column: (len(column.levels), column.has_explicit_order))
    extra_levels = [
        column.levels[index]
        for column in columns
        for index in np.flatnonzero(
            find_level_indices(column.levels, largest_column.levels, across_types=False) < 0
        )
    ]
    return sort_labels([*largest_column.levels, *extra_levels]) if extra_levels else largest_column.levels


def cross_factors(columns: Sequence[CategoricalColumn]) -> CategoricalColumn:
    """Cross `columns` into one factor, with a level "a:b" for each observed combination."""
    crossed = drop_unused_levels(columns[0])
    for column in columns[1:]:
        level_count = len(column.levels)
        pair_codes, codes = np.unique(crossed.codes * level_count + column.codes, return_inverse=True)
        left = crossed.levels if column is not columns[1] else tuple(map(_quote_label, crossed.levels))
        right = tuple(map(_quote_label, column.levels))
        crossed = CategoricalColumn(
            codes,
            tuple(f"{left[code // level_count]}:{right[code % level_count]}" for code in pair_codes.tolist()),
        )
    return crossed


def _quote_label(label: str) -> str:
    """Quote `label` if necessary, so that ("a:b", "c") and ("a", "b:c") remain two levels."""
    return "'" + label.replace("'", "''") + "'" if ":" in label or label.startswith("'") else label


def normalize_labels(column: CategoricalColumn, levels: Sequence[str]) -> CategoricalColumn:
    """Return `column` with each label that matches one of `levels` replaced by that level."""
    indices = find_level_indices(column.levels, levels)
    labels = [
        label if index < 0 else levels[index] for label, index in zip(column.levels, indices, strict=True)
    ]
    code_by_label = {label: index for index, label in enumerate(dict.fromkeys(labels))}
    return CategoricalColumn(
        np.array([code_by_label[label] for label in labels])[column.codes], tuple(code_by_label)
    )
