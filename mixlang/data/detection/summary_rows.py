"""Rows of statistics, such as Mean, SD or Total, that would otherwise be fitted as observations."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from math import prod

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mixlang.common.arrays import Bools, Floats
from mixlang.data.detection.numbers import match_pattern

type Statistic = Callable[[Floats], float]

_TAIL_ROWS = 30  # a block of summary rows starts among this many last rows
_MIN_OBSERVATIONS = 5  # fewer rows match a statistic too easily
# Upper bounds on the probability that an observation matches a statistic, with and without other evidence.
_MAX_SUPPORTED_PROBABILITY, _MAX_UNSUPPORTED_PROBABILITY = 0.02, 1e-5

_SUM, _MEAN, _COUNT = (np.sum,), (np.mean,), (len,)
_SD = (lambda values: np.std(values, ddof=1), np.std)
_SE = (lambda values: np.std(values, ddof=1) / np.sqrt(len(values)),)
_VARIANCE = (lambda values: np.var(values, ddof=1), np.var)
# Each pattern, its statistics, and whether it is also a common label: Max is a name, and SD a state.
_LABELS: tuple[tuple[str, tuple[Statistic, ...], bool], ...] = (
    ("total(s|e|es|t)?|totaal|sum(s|me|ma)?|somme|suma|gesamt(ergebnis|summe)?", _SUM + _MEAN, False),
    ("means?|averages?|avg|mittelwert|durchschnitt|moyenne|promedio|gemiddelde", _MEAN, False),
    ("mediana?|médiane", (np.median,), False),
    ("(std?|standard) ?dev(iation)?( [sp])?|std|standardabweichung|stabw|[ée]cart type", _SD, False),
    ("(std|standard) ?err(or)?", _SE, False),
    ("variance|varianz", _VARIANCE, False),
    ("m|mw|media|média", _MEAN, True),
    ("s ?d", _SD, True),
    ("s ?e( ?m)?", _SE, True),
    ("var", _VARIANCE, True),
    ("min(imum)?", (np.min,), True),
    ("max(imum)?", (np.max,), True),
    ("n|count|anzahl", _COUNT, True),
    ("all|overall|alle|σ", _SUM + _MEAN, True),
)
_LABEL_PATTERN = re.compile(
    "(?:(?:grand|overall|column|group|sample|total|sub) ?)?(?:"
    + "|".join(f"(?P<label{index}>{pattern})" for index, (pattern, _, _) in enumerate(_LABELS))
    + ")"
)
_SUBTOTAL = r"(?i)^(sub-?total|zwischensumme|sous-total|.+ (total|average|ergebnis)):?$"


@dataclass(frozen=True, eq=False)
class Cells:
    """One column: its `numbers`, NaN where there is none, and its `texts` if the source has text."""

    numbers: Floats
    texts: pa.Array | None = None


@dataclass(frozen=True)
class SummaryRow:
    """A detected summary row, with the evidence that an error message reports."""

    index: int
    evidence: str  # completes "Row 21 ..."
    is_certain: bool = False  # this row and all below it are safe to omit


@dataclass(frozen=True)
class _Label:
    """A cell's text, with the statistics that it may denote."""

    text: str
    statistics: tuple[Statistic, ...]
    is_ambiguous: bool


def find_summary_row(columns: Sequence[Cells], follows_blank: Bools) -> SummaryRow | None:
    """Find the first summary row at the end of `columns`. `follows_blank` marks rows below an empty row."""
    row_count = len(follows_blank)
    tail = range(max(2, row_count - _TAIL_ROWS), row_count)
    labels = _find_labels(columns, tail)
    numeric_rows = [row for row in tail if any(np.isfinite(column.numbers[row]) for column in columns)]
    for row in numeric_rows:
        # A blank row is evidence only if the table does not use blank rows between its blocks.
        is_separated = bool(follows_blank[row]) and not follows_blank[1:row].any()
        labels_below = [labels[other] for other in numeric_rows if other > row]
        if label := labels[row]:
            summary_row = _test_labelled_row(columns, row, label, labels_below, is_separated)
        elif is_separated or len(labels_below) < _MIN_OBSERVATIONS:
            summary_row = _test_unlabelled_row(columns, row, is_separated, is_last=not labels_below)
        else:
            continue
        if summary_row:
            return summary_row
    return None


def find_subtotal_row(columns: Sequence[Cells]) -> SummaryRow | None:
    """Find a row of `columns` that is labelled as a subtotal and summarizes the rows above it."""
    for column in columns:
        if column.texts is None or not np.isnan(column.numbers).any():
            continue
        for row in np.flatnonzero(match_pattern(column.texts, _SUBTOTAL))[:1].tolist():
            if _estimate_match_probability(columns, row, _SUM + _MEAN) <= _MAX_SUPPORTED_PROBABILITY:
                return SummaryRow(row, f"is labelled {column.texts[row].as_py()!r}")
    return None


def _find_labels(columns: Sequence[Cells], rows: range) -> dict[int, _Label | None]:
    """Return the leftmost summary label in `columns` for each of `rows`, which end at the last row."""
    labels: dict[int, _Label | None] = dict.fromkeys(rows)
    for column in columns:
        if column.texts is None or np.isfinite(column.numbers[rows.start :]).all():
            continue
        texts = column.texts[rows.start :].to_pylist()
        label_by_text = {text: _parse_label(text or "") for text in set(texts)}
        for row, text in zip(rows, texts, strict=True):
            if labels[row] or (label := label_by_text[text]) is None:
                continue
            if not np.isfinite(column.numbers[row]) and not _is_level(column.texts, row):
                has_numbers_above = bool(np.isfinite(column.numbers[:row]).all())
                labels[row] = replace(label, is_ambiguous=label.is_ambiguous and not has_numbers_above)
    return labels


def _parse_label(text: str) -> _Label | None:
    words = " ".join(re.findall(r"\w+", re.sub(r"\(.*\)$|_", " ", text[:80]).casefold()))
    if (match := _LABEL_PATTERN.fullmatch(words)) is None:
        return None
    _, statistics, is_ambiguous = _LABELS[int(str(match.lastgroup).removeprefix("label"))]
    return _Label(text, statistics, is_ambiguous)


def _is_level(texts: pa.Array, row: int) -> bool:
    """Test whether the text in `row` recurs as the levels of a factor do, and unlike identifiers."""
    first_row = pc.index(texts, texts[row]).as_py()
    if pc.equal(texts, texts[row]).true_count == 1:
        return False
    is_in_tail = first_row >= max(len(texts) - _TAIL_ROWS, len(texts) / 2, _MIN_OBSERVATIONS)
    above = texts[:first_row].drop_null()
    return not (is_in_tail and (len(above.unique()) == len(above) or match_pattern(above, r"^\d+$").all()))


def _test_labelled_row(
    columns: Sequence[Cells],
    row: int,
    label: _Label,
    labels_below: Sequence[_Label | None],
    is_separated: bool,
) -> SummaryRow | None:
    probability = _estimate_match_probability(columns, row, label.statistics)
    is_confirmed = probability <= _MAX_SUPPORTED_PROBABILITY and row >= _MIN_OBSERVATIONS
    if label.is_ambiguous:
        is_summary = is_separated or (
            all(labels_below) and (is_confirmed or (bool(labels_below) and probability <= 1))
        )
    else:
        is_summary = is_separated or is_confirmed or all(labels_below)
    if not is_summary:
        return None
    is_certain = all(labels_below) and (is_confirmed or (is_separated and probability <= 1))
    return SummaryRow(row, f"is labelled {label.text!r}", is_certain)


def _test_unlabelled_row(
    columns: Sequence[Cells], row: int, is_separated: bool, is_last: bool
) -> SummaryRow | None:
    if is_last and any(_ends_in_sum(column.numbers[: row + 1]) for column in columns):
        return SummaryRow(row, "holds the sum of the rows above it")
    is_supported = is_separated or any(_is_first_empty_cell(column, row) for column in columns)
    probability = _estimate_match_probability(columns, row, _SUM + _MEAN + _SD)
    if row >= _MIN_OBSERVATIONS and probability <= (
        _MAX_SUPPORTED_PROBABILITY if is_supported else _MAX_UNSUPPORTED_PROBABILITY
    ):
        return SummaryRow(row, "holds the sums, means or standard deviations of the rows above it")
    return None


def _is_first_empty_cell(column: Cells, row: int) -> bool:
    if column.texts is None:
        return bool(np.isnan(column.numbers[row]) and not np.isnan(column.numbers[:row]).any())
    return not column.texts[row].is_valid and not column.texts[:row].null_count


def _estimate_match_probability(columns: Sequence[Cells], row: int, statistics: Iterable[Statistic]) -> float:
    """Estimate the probability that an observation matches `statistics` as `row` does.

    The result is infinite if a number in `row` matches no statistic of the rows above it.
    """
    probabilities = []
    for column in columns:
        if not np.isfinite(value := float(column.numbers[row])):
            continue
        above = column.numbers[:row][np.isfinite(column.numbers[:row])]
        if len(above) < 2:
            continue
        decimal_count = len(np.format_float_positional(value).partition(".")[2])
        tolerance = 0.5 * 10.0**-decimal_count + 1e-12 * abs(value)
        with np.errstate(all="ignore"):
            if not any(abs(statistic(above) - value) <= tolerance for statistic in statistics):
                return np.inf
            probabilities.append(1.0 if value in above else min(1.0, 2 * tolerance / np.std(above)))
            if value > 2 * np.abs(above).max():  # a sum or a count, far outside the observed range
                probabilities[-1] = min(probabilities[-1], _MAX_SUPPORTED_PROBABILITY)
    return prod(probabilities) if probabilities else np.inf


def _ends_in_sum(values: Floats) -> bool:
    """Test whether the last of `values` is their sum. Small or signed numbers can match by chance."""
    above, last = values[:-1][~np.isnan(values[:-1])], values[-1]
    is_informative = (
        (above >= 0).all()
        and np.count_nonzero(above) >= _MIN_OBSERVATIONS
        and 2 * above.max() < last < np.inf
    )
    return bool(is_informative and abs(above.sum() - last) <= 1e-9 * last)
