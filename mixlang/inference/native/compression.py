"""Compression of a likelihood to fewer rows with the same total, for sampling only."""

from collections import Counter

import numpy as np

from mixlang.backends.dependence.base import sort_series_rows
from mixlang.codegen import MAX_LANES
from mixlang.inference.native.compressed_likelihood import (
    CompressedLikelihood,
    assign_cells,
    select_used_arrays,
)
from mixlang.inference.native.lagged_rows import condition_on_lags
from mixlang.inference.native.row_rotation import rotate_normal_rows
from mixlang.ir.distributions import iter_argument_exprs
from mixlang.ir.expressions import AxisData, Data, find_refs
from mixlang.ir.model import Likelihood
from mixlang.ir.row_weights import select_weighted_rows

ROW_COST = 3  # of evaluating a density, in units of the cost of one indexed term


def compress_rows(likelihood: Likelihood, axis_data: AxisData) -> list[CompressedLikelihood]:
    """Return likelihoods with the same total as `likelihood` over `axis_data`, on as few rows as possible."""
    if dependence := likelihood.dependence:
        series = CompressedLikelihood(likelihood, axis_data.take(sort_series_rows(dependence, axis_data)))
        independent = condition_on_lags(series)
        return (independent and rotate_normal_rows(independent)) or [series]
    likelihood, axis_data, weights = select_weighted_rows(likelihood, axis_data)
    if not axis_data.size:  # a latent variable, whose likelihood is the prior of its values
        return []
    axis_data = select_used_arrays(
        axis_data, [*iter_argument_exprs(likelihood.distribution), *map(Data, likelihood.outcomes)]
    )
    rows = CompressedLikelihood(likelihood, axis_data, weights)
    merged, rotated = [_merge_duplicate_rows(rows)], rotate_normal_rows(rows)
    smallest = min(
        merged, rotated or merged, key=lambda pieces: sum(piece.axis_data.size for piece in pieces)
    )
    return [_group_rows(piece) or _shuffle_rows(piece) for piece in smallest]


def _group_rows(rows: CompressedLikelihood) -> CompressedLikelihood | None:
    """Order `rows` so that each SIMD vector has one level of a factor, or return None if that gains nothing.

    A kernel then reads and updates that level once for a vector. Rows of weight 0 pad each level.
    """
    size, exprs = rows.axis_data.size, iter_argument_exprs(rows.likelihood.distribution)
    term_counts = Counter(ref.index for ref in set(find_refs(*exprs)) if isinstance(ref.index, str))
    best_gain, best_codes = 0.0, None
    for key, codes in rows.axis_data.codes.items():
        padding_count = (-np.bincount(codes) % MAX_LANES).sum()
        row_cost = ROW_COST + term_counts.total() - term_counts[key]
        if (gain := term_counts[key] * size / 2 - row_cost * padding_count) > best_gain:
            best_gain, best_codes = gain, codes
    if best_codes is None:
        return None
    _, first_rows, level_sizes = np.unique(best_codes, return_index=True, return_counts=True)
    sources = np.r_[
        np.random.default_rng(0).permutation(size), np.repeat(first_rows, -level_sizes % MAX_LANES)
    ]
    order = np.argsort(best_codes[sources], kind="stable")
    counts = (order < size) * (1.0 if rows.counts is None else rows.counts[sources[order]])
    return CompressedLikelihood(rows.likelihood, rows.axis_data.take(sources[order]), counts)


def _shuffle_rows(rows: CompressedLikelihood) -> CompressedLikelihood:
    """Shuffle `rows`, since adjacent rows of one level serialise the additions to its gradient."""
    order = np.random.default_rng(0).permutation(rows.axis_data.size)
    return CompressedLikelihood(
        rows.likelihood, rows.axis_data.take(order), None if rows.counts is None else rows.counts[order]
    )


def _merge_duplicate_rows(rows: CompressedLikelihood) -> CompressedLikelihood:
    axis_data = rows.axis_data
    cells = assign_cells([*axis_data.values.values(), *axis_data.codes.values()], axis_data.size)
    _, first = np.unique(cells, return_index=True)
    if len(first) == axis_data.size:
        return rows
    return CompressedLikelihood(
        rows.likelihood, axis_data.take(first), np.bincount(cells, rows.counts).astype(float)
    )
