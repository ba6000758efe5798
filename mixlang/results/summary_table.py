"""Draws to summary tables: an estimate, its error and quantiles for each quantity."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any, Literal, TypedDict, Unpack

import numpy as np
import pandas as pd

from mixlang.common.arrays import Floats
from mixlang.common.errors import MixlangError
from mixlang.common.validation import validate_boolean

DEFAULT_PROBS = (0.025, 0.975)
MAD_TO_SD = 1.4826  # R's constant: the median absolute deviation of normal draws then estimates their sd

type IndexLabels = pd.Index[Any] | Sequence[str]


class StatisticOptions(TypedDict, total=False):
    """The keywords that select the columns of a summary table. `summarize_blocks` describes them."""

    probs: float | Iterable[float]
    robust: bool
    interval: Literal["eti", "hdi"]
    p_direction: bool
    null_value: float
    rope: Sequence[float] | None


class SummaryOptions(StatisticOptions, total=False):
    """The keywords of every method that returns a summary table."""

    summary: bool


@dataclass(frozen=True)
class LazyBlocks:
    """Blocks of draws, to which `map_blocks` applies a function in the threads that compute them."""

    map_blocks: Callable[[Callable[[Floats], Floats]], Iterable[Floats]]
    is_compiled: bool


def to_index(labels: IndexLabels) -> pd.Index:
    """Return `labels` as a pandas index."""
    return labels if isinstance(labels, pd.Index) else pd.Index(list(labels))


def validate_probs(probs: float | Iterable[float]) -> tuple[float, ...]:
    """Return the distinct values of `probs` in order, or raise if one is outside [0, 1]."""
    candidates = list(probs) if isinstance(probs, Iterable) and not isinstance(probs, str) else [probs]
    if not all(isinstance(p, Real) and 0 <= float(p) <= 1 for p in candidates):
        raise MixlangError(
            f"`probs` must be numbers from 0 to 1, got {probs!r}.",
            fix="write probs=(0.05, 0.95), for example",
        )
    return tuple(dict.fromkeys(map(float, candidates)))


def summarize_draws(draws: Floats, index: IndexLabels, **options: Unpack[SummaryOptions]) -> pd.DataFrame:
    """Apply `summarize_blocks` with `options` to the columns of `draws`, which `index` labels."""
    return summarize_blocks([draws], index, **options)


def summarize_blocks(
    blocks: Iterable[Floats] | LazyBlocks,
    index: IndexLabels,
    *,
    probs: float | Iterable[float] = DEFAULT_PROBS,
    robust: bool = False,
    interval: Literal["eti", "hdi"] = "eti",
    p_direction: bool = False,
    null_value: float = 0.0,
    rope: Sequence[float] | None = None,
    summary: bool = True,
) -> pd.DataFrame:
    """Return a summary row for each column of `blocks`, or the labelled draws if `summary` is False.

    `probs` sets the quantiles, and `robust` selects the median and MAD. `interval="hdi"` replaces each
    symmetric pair of quantiles by the shortest interval of that coverage. `p_direction` adds the larger
    fraction of draws on one side of `null_value`, and `rope` the fraction between its two limits.
    """
    probabilities = validate_probs(probs)
    coverages = _find_hdi_coverages(interval, probabilities)
    _validate_references(null_value, rope)
    source = blocks if isinstance(blocks, LazyBlocks) else LazyBlocks(lambda f: map(f, blocks), False)
    if not summary:
        all_draws = np.hstack(list(source.map_blocks(np.asarray)) or [np.empty((0, 0))])
        return pd.DataFrame(all_draws, columns=to_index(index), copy=False).rename_axis(index="draw")
    quantile_probs = () if coverages else probabilities
    columns = ["Estimate", "Est.Error", *(f"Q{100 * p:.10g}" for p in quantile_probs)]
    columns += [f"{side}-{100 * coverage:.10g}% HDI" for coverage in coverages for side in "lu"]
    columns += ["pd"] * validate_boolean("p_direction", p_direction) + ["ROPE"] * (rope is not None)

    def sort_and_summarize(draws: Floats) -> Floats:
        values = np.array(draws.T, dtype=float, order="C")
        values.sort()  # NumPy's vectorised sort is faster than the partitions of `np.quantile`
        extras = [limit for coverage in coverages for limit in _compute_hdi(values, coverage)]
        if p_direction:
            extras.append(np.maximum((values > null_value).mean(axis=1), (values < null_value).mean(axis=1)))
        if rope is not None:
            extras.append(((values >= rope[0]) & (values <= rope[1])).mean(axis=1))
        extras = [np.where(np.isnan(values[:, -1]), np.nan, column) for column in extras]
        return np.column_stack([_compute_statistics(values, quantile_probs, robust), *extras])

    def summarize_block(draws: Floats) -> Floats:
        if not source.is_compiled or robust or len(columns) > 2 + len(quantile_probs):
            return sort_and_summarize(draws)
        table = _summarize_tails(draws, quantile_probs)
        if (is_pending := np.isnan(table[:, 1])).any():
            table[is_pending] = sort_and_summarize(draws.T[is_pending].T)
        return table

    rows = list(source.map_blocks(summarize_block))
    return pd.DataFrame(np.vstack(rows or [np.empty((0, len(columns)))]), to_index(index), columns)


def _summarize_tails(draws: Floats, probs: Sequence[float]) -> Floats:
    """Return the mean, sd and quantiles `probs` of each column of `draws`, or NaN if it needs a full sort."""
    from mixlang.codegen.rowwise.statistics import compute_moments_and_tails, compute_tail_length  # slow

    if (tail_length := compute_tail_length(len(draws), probs)) is None:
        return np.full((draws.shape[1], 2 + len(probs)), np.nan)
    mean, sd, tails = compute_moments_and_tails(np.ascontiguousarray(draws.T, float), tail_length)
    return np.column_stack([mean, sd, compute_sorted_quantiles(tails, probs, len(draws))])


def _find_hdi_coverages(interval: object, probs: Sequence[float]) -> list[float]:
    """Return the coverage of each symmetric pair in `probs` if `interval` is "hdi", the widest first."""
    if interval not in ("eti", "hdi"):
        raise MixlangError(f'`interval` must be "eti" or "hdi", got {interval!r}.', fix='give "eti" or "hdi"')
    if interval == "eti":
        return []
    limits = np.sort(probs)
    if not probs or len(probs) % 2 or not np.allclose(limits + limits[::-1], 1):
        message = f'`probs` must be symmetric pairs if `interval` is "hdi", got {tuple(probs)!r}.'
        raise MixlangError(message, fix="write probs=(0.055, 0.945) for an 89% interval")
    return [1 - 2 * float(limit) for limit in limits[: len(probs) // 2]]


def _validate_references(null_value: object, rope: Any) -> None:
    if not isinstance(null_value, Real) or not math.isfinite(null_value):
        raise MixlangError(f"`null_value` must be a finite number, got {null_value!r}.", fix="give a number")
    if rope is not None and not (
        isinstance(rope, list | tuple | np.ndarray)
        and len(rope) == 2
        and all(isinstance(limit, Real) for limit in rope)
        and rope[0] < rope[1]
    ):
        message = f"`rope` must be a lower and a higher limit, got {rope!r}."
        raise MixlangError(message, fix="write rope=(-0.1, 0.1), in the units of the table")


def _compute_hdi(sorted_values: Floats, coverage: float) -> tuple[Floats, Floats]:
    """Return the limits of the shortest interval that holds `coverage` of each row of `sorted_values`."""
    count, rows = sorted_values.shape[1], np.arange(len(sorted_values))
    offset = min(math.floor(coverage * count + 1e-9), count - 1)
    with np.errstate(invalid="ignore"):
        widths = sorted_values[:, offset:] - sorted_values[:, : count - offset]
    starts = np.where(np.isnan(widths), np.inf, widths).argmin(axis=1)
    return sorted_values[rows, starts], sorted_values[rows, starts + offset]


def compute_sorted_quantiles(
    sorted_values: Floats, probs: Sequence[float], count: int | None = None
) -> Floats:
    """Return R's type 7 quantiles of each row of `sorted_values`, with axes (row, element of `probs`).

    If a row had `count` values, `sorted_values` may omit central ones that no quantile depends on.
    """
    width = sorted_values.shape[1]
    position = np.asarray(probs, float) * ((count or width) - 1)
    omitted_count = np.where(position >= width // 2, (count or width) - width, 0)
    lower, upper = (
        sorted_values[:, np.floor(position).astype(int) - omitted_count],
        sorted_values[:, np.ceil(position).astype(int) - omitted_count],
    )
    with np.errstate(invalid="ignore"):
        interpolated = np.where(lower == upper, lower, lower + position % 1 * (upper - lower))
    return np.where(np.isnan(sorted_values[:, -1:]), np.nan, interpolated)


def _compute_statistics(sorted_values: Floats, probs: Sequence[float], robust: bool) -> Floats:
    with np.errstate(invalid="ignore", over="ignore", divide="ignore"):
        if robust:
            center = compute_sorted_quantiles(sorted_values, [0.5])
            error = MAD_TO_SD * compute_sorted_quantiles(np.sort(np.abs(sorted_values - center)), [0.5])[:, 0]
        else:
            is_constant = (
                sorted_values[:, :1] == sorted_values[:, -1:]
            )  # its mean is then exact, and its sd is 0
            center = np.where(is_constant, sorted_values[:, :1], sorted_values.mean(axis=1, keepdims=True))
            deviations = sorted_values - center
            error = np.sqrt(np.einsum("ij,ij->i", deviations, deviations) / (sorted_values.shape[1] - 1))
    return np.column_stack([center, error, compute_sorted_quantiles(sorted_values, probs)])
