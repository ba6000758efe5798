"""R-hat, effective sample sizes and Monte Carlo errors, for many quantities at once.

The definitions are those of Vehtari, Gelman, Simpson, Carpenter and Bürkner (2021), as in Stan. Arrays here
have the axes (quantity, chain, draw), so that each chain is contiguous.
"""

from collections.abc import Iterable, Iterator
from functools import lru_cache, partial
from statistics import NormalDist

import numpy as np
import pandas as pd

from mixlang.common.arrays import Floats, Ints
from mixlang.common.autocorrelation import MIN_DRAWS_PER_CHAIN, compute_ess, compute_indicator_ess
from mixlang.common.parallel import map_in_threads
from mixlang.results.summary_table import IndexLabels, compute_sorted_quantiles, to_index

COLUMNS = ("Rhat", "Bulk_ESS", "Tail_ESS", "MCSE")
VALUES_PER_BLOCK = 1 << 17  # a block and its temporaries stay in the cache


def compute_convergence_table(blocks: Iterable[Floats], index: IndexLabels, chain_count: int) -> pd.DataFrame:
    """Return R-hat, ESS and MCSE for each column of `blocks`, labelled by `index`.

    Blocks have axes (draw, quantity), with `chain_count` chains concatenated.
    A quantity that is constant or not finite has no statistics.
    """
    rows = list(map_in_threads(partial(_compute_statistics, chain_count=chain_count), _resize_blocks(blocks)))
    return pd.DataFrame(np.vstack(rows or [np.empty((0, len(COLUMNS)))]), to_index(index), COLUMNS)


def _resize_blocks(blocks: Iterable[Floats]) -> Iterator[Floats]:
    """Split and join `blocks` to about `VALUES_PER_BLOCK` values, which amortizes the calls."""
    pending: list[Floats] = []
    for block in blocks:
        width = max(1, VALUES_PER_BLOCK // len(block))
        for start in range(0, block.shape[1], width):
            pending.append(block[:, start : start + width].T)
            if 2 * sum(map(len, pending)) >= width:
                yield (np.concatenate(pending) if pending[1:] else pending[0]).T
                pending = []
    if pending:
        yield np.concatenate(pending).T


def compute_ebfmi(energy: Floats) -> Floats:
    """Return the E-BFMI of each chain from `energy`, which has axes (chain, draw)."""
    deviations = energy - energy.mean(axis=1, keepdims=True)
    with np.errstate(invalid="ignore", divide="ignore"):
        fraction: Floats = (np.diff(energy, axis=1) ** 2).sum(axis=1) / (deviations**2).sum(axis=1)
    return fraction


def _compute_statistics(draws: Floats, chain_count: int) -> Floats:
    result = np.full((draws.shape[1], len(COLUMNS)), np.nan)
    values = np.ascontiguousarray(draws.T, float)
    low, high = values.min(axis=1), values.max(axis=1)
    is_varying = np.isfinite(low) & np.isfinite(high) & (low < high)
    if len(draws) < MIN_DRAWS_PER_CHAIN * chain_count or not is_varying.any():
        return result
    # Dividing by a power of two is exact, and keeps the squares of very large or small draws in range.
    scale = np.ldexp(0.5, np.frexp(np.maximum(-low, high)[is_varying])[1])
    values = (values if is_varying.all() else values[is_varying]) / scale[:, None]
    halves = _split_chains(values.reshape(len(values), chain_count, -1))
    flat = halves.reshape(len(values), -1)
    sorted_values, scores = _compute_normal_scores(flat)
    middle = flat.shape[1] // 2
    distances = flat - (sorted_values[:, middle - 1, None] + sorted_values[:, middle, None]) / 2
    folded = _compute_normal_scores(np.abs(distances, out=distances))[1].reshape(halves.shape)
    scores = scores.reshape(halves.shape)
    tails = compute_sorted_quantiles(
        sorted_values if flat.shape == values.shape else np.sort(values), (0.05, 0.95)
    )
    tail_sizes = compute_indicator_ess(np.concatenate(halves <= tails.T[..., None, None])).reshape(2, -1)
    mcse = scale * values.std(axis=1, ddof=1) / np.sqrt(compute_ess(halves))
    rhat = np.fmax(_compute_rhat(scores), _compute_rhat(folded))
    result[is_varying] = np.column_stack([rhat, compute_ess(scores), np.minimum(*tail_sizes), mcse])
    return result


def _split_chains(series: Floats) -> Floats:
    """Split each chain of `series` in two, dropping the middle draw if the length is odd."""
    half, odd = divmod(series.shape[2], 2)
    return (np.delete(series, half, axis=2) if odd else series).reshape(len(series), -1, half)


@lru_cache(maxsize=4)
def _build_score_table(size: int) -> Floats:
    """Return Blom's normal scores of the ranks 1, 1.5, 2, ..., `size`."""
    probabilities = (np.arange(2, 2 * size + 1) / 2 - 3 / 8) / (size + 1 / 4)
    return np.array([NormalDist().inv_cdf(prob) for prob in probabilities.tolist()])


def _compute_normal_scores(values: Floats) -> tuple[Floats, Floats]:
    """Return the sorted rows of `values`, and the score of each value. Ties share their mean rank."""
    size = values.shape[1]
    table, (sorted_values, order) = _build_score_table(size), _sort_rows(values)
    scores = np.empty(values.size)
    scores[order] = table[::2].copy()
    is_repeat = np.zeros(values.shape, bool)
    np.equal(sorted_values[:, 1:], sorted_values[:, :-1], out=is_repeat[:, 1:])
    if len(tie_indices := np.flatnonzero(is_repeat)):
        starts = np.diff(tie_indices, prepend=-1) > 1
        first, last = tie_indices[starts] - 1, tie_indices[np.append(starts[1:], True)]
        tie_scores = table[first % size + last % size]
        scores[order.take(first)] = tie_scores
        scores[order.take(tie_indices)] = np.repeat(tie_scores, last - first)
    return sorted_values, scores


def _sort_rows(values: Floats) -> tuple[Floats, Ints]:
    """Return the sorted rows of the finite `values`, and the flat indices that sort them.

    Sorting values that carry their index in their lowest bits is several times faster than `argsort`. That
    serves only for the rare row whose order depends on those bits.
    """
    size = values.shape[1]
    mask, offsets = (1 << (size - 1).bit_length()) - 1, np.arange(0, values.size, size)[:, None]
    order = values.view(np.int64) & ~mask
    order |= np.arange(size)
    order.view(float).sort(axis=1)
    order &= mask
    order += offsets
    sorted_values = values.take(order, mode="clip")
    for row in np.flatnonzero((sorted_values[:, 1:] < sorted_values[:, :-1]).any(axis=1)):
        permutation = np.argsort(sorted_values[row], kind="stable")  # nearly linear on a nearly sorted row
        order[row], sorted_values[row] = order[row, permutation], sorted_values[row, permutation]
    return sorted_values, order


def _compute_rhat(series: Floats) -> Floats:
    draw_count = series.shape[2]
    means = series.mean(axis=2)
    centered = series - means[:, :, None]
    within_variance = np.vecdot(centered, centered).mean(axis=1) / (draw_count - 1)
    with np.errstate(invalid="ignore", divide="ignore"):
        rhat: Floats = np.sqrt((draw_count - 1) / draw_count + means.var(axis=1, ddof=1) / within_variance)
    return rhat
