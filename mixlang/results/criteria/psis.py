"""Pareto-smoothed importance sampling for leave-one-out, for a block of rows at once.

The method is that of Vehtari, Simpson, Gelman, Yao and Gabry (2024), as in R's loo: each row has its own
relative efficiency, and so its own length of tail. Arrays here are rows by draws.
"""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np

from mixlang.common.arrays import Floats, Ints
from mixlang.common.autocorrelation import MIN_DRAWS_PER_CHAIN, compute_ess
from mixlang.results.row_blocks import run_row_function

MIN_TAIL_LENGTH = 5
FLAT_TAIL_TOLERANCE = (
    1e-8  # ratios that differ by less than this fraction need no smoothing, and have no tail
)
MAX_SAFE_LOG_RANGE = 600  # of a row's log-likelihood: within it, exp neither overflows nor underflows
FACTORS_PER_LOG = 16  # multiplied before one logarithm is taken
MAX_SAFE_FACTOR = 1e15
MIN_COMPILED_CHAIN_LENGTH = 100
TAIL_WIDTH_STEP = 112  # each width has its own kernels


@dataclass(frozen=True, eq=False)
class PsisResult:
    """The leave-one-out estimates and diagnostics of each row."""

    elpd: Floats
    lpd: Floats  # the log predictive density with the row left in
    mcse: Floats
    pareto_k: Floats
    ess: Floats
    r_eff: Floats


@dataclass(frozen=True, eq=False)
class _SplitRatios:
    """Each row's largest importance ratios in descending order, and sums over the others, its body."""

    raw_tail: Floats
    body_sum: Floats
    body_squares: Floats
    lpd: Floats
    r_eff: Floats
    min_log_lik: Floats


def compute_pareto_threshold(draw_count: int) -> float:
    """Return the largest Pareto shape at which `draw_count` draws give a reliable estimate."""
    return float(min(1 - 1 / np.log10(max(draw_count, 10)), 0.7))


def compute_relative_likelihood(log_lik: Floats) -> tuple[Floats, Floats]:
    """Return `exp(log_lik)` divided by each row's maximum, and a column of the log mean likelihoods."""
    maximum = log_lik.max(axis=1, keepdims=True)
    likelihood = np.exp(log_lik - maximum)
    return likelihood, maximum + np.log(likelihood.mean(axis=1, keepdims=True))


def compute_psis_loo(log_lik: Floats, chain_count: int, *, is_compiled: bool = False) -> PsisResult:
    """Return the PSIS estimates for the rows of `log_lik`, whose draws are `chain_count` chains.

    `is_compiled` selects kernels, which give the same result and repay their compilation on many rows.
    """
    draw_count = log_lik.shape[1]
    is_compiled = is_compiled and draw_count >= MIN_COMPILED_CHAIN_LENGTH * chain_count
    parts = (_split_ratios_compiled if is_compiled else _split_ratios)(log_lik, chain_count)
    raw_tail, r_eff = parts.raw_tail, parts.r_eff
    smoothed_tail, shape = smooth_tails(raw_tail, _compute_tail_lengths(draw_count, r_eff), is_compiled)
    body = parts.body_sum[:, None], parts.body_squares[:, None]
    terms = run_row_function(
        _combine_ratios, raw_tail, smoothed_tail, *body, is_compiled=is_compiled, draw_count=draw_count
    )
    log_mean, variance, ess = (column[:, 0] for column in terms)
    elpd, mcse = parts.min_log_lik + log_mean, np.sqrt(np.log1p(variance / r_eff))
    result = PsisResult(elpd, parts.lpd, mcse, shape, ess * r_eff, r_eff)
    if is_compiled and (is_pending := np.isnan(elpd)).any():
        for name, values in vars(compute_psis_loo(log_lik[is_pending], chain_count)).items():
            getattr(result, name)[is_pending] = values
    return result


def _combine_ratios(
    raw_tail: Floats, smoothed_tail: Floats, body_sum: Floats, body_squares: Floats, draw_count: int
) -> list[Floats]:
    """Return the log of the weighted mean likelihood, its relative variance, and the weights' ESS."""
    body_count = draw_count - raw_tail.shape[1]
    # Likelihood times ratio is the same for every draw that was not smoothed, so no draw needs its index.
    gain = np.where(smoothed_tail != raw_tail, smoothed_tail / raw_tail, 1.0)
    total, gains = body_sum + _sum_rows(smoothed_tail), body_count + _sum_rows(gain)
    errors = gain / gains - smoothed_tail / total
    body_errors = body_count / gains**2 - 2 * body_sum / (gains * total) + body_squares / total**2
    variance = np.maximum(body_errors + _sum_rows(errors * errors), 0)
    return [np.log(gains / total), variance, total**2 / (body_squares + _sum_rows(smoothed_tail**2))]


def _sum_rows(values: Floats) -> Floats:
    sums: Floats = values.sum(axis=1, keepdims=True)
    return sums


def _split_ratios(log_lik: Floats, chain_count: int) -> _SplitRatios:
    ratios, lpd, r_eff = _compute_importance_ratios(log_lik, chain_count)
    start = log_lik.shape[1] - _compute_tail_lengths(log_lik.shape[1], r_eff).max() - 1
    ratios.partition(start, axis=1)
    body, raw_tail = ratios[:, :start], np.sort(ratios[:, start:], axis=1)[:, ::-1]
    return _SplitRatios(raw_tail, body.sum(axis=1), np.vecdot(body, body), lpd, r_eff, log_lik.min(axis=1))


def _split_ratios_compiled(log_lik: Floats, chain_count: int) -> _SplitRatios:
    """Return what `_split_ratios` does, with a `min_log_lik` of NaN in the rows that need that function."""
    from mixlang.results.criteria import compiled_psis  # slow to import

    draw_count = log_lik.shape[1]
    likelihood, lpd, minimum, min_log_lik = run_row_function(_compute_extremes, log_lik, is_compiled=True)
    r_eff = compiled_psis.compute_relative_efficiency(likelihood, chain_count)
    counts = _compute_tail_lengths(draw_count, r_eff) + 1
    width = _round_tail_width(int(counts.max()), draw_count)
    with np.errstate(all="ignore"):
        raw_tail, body_sum, body_squares = compiled_psis.split_ratios(likelihood, minimum, counts, width)
    is_pending = (minimum[:, 0] < np.exp(-MAX_SAFE_LOG_RANGE)) | np.isnan(raw_tail[:, 0])
    raw_tail[is_pending], body_sum[is_pending], min_log_lik[is_pending] = 1, 1, np.nan
    return _SplitRatios(raw_tail, body_sum, body_squares, lpd[:, 0], r_eff, min_log_lik[:, 0])


def _compute_extremes(log_lik: Floats) -> list[Floats]:
    likelihood, lpd = compute_relative_likelihood(log_lik)
    return [likelihood, lpd, likelihood.min(axis=1, keepdims=True), log_lik.min(axis=1, keepdims=True)]


def compute_psis_weights(log_lik: Floats, chain_count: int, *, is_compiled: bool = False) -> Floats:
    """Return, for each row of `log_lik`, the normalized weights of the draws that leave that row out.

    `is_compiled` is as in `compute_psis_loo`.
    """
    draw_count = log_lik.shape[1]
    is_compiled = is_compiled and draw_count >= MIN_COMPILED_CHAIN_LENGTH * chain_count
    ratios, _, r_eff = _compute_importance_ratios(log_lik, chain_count, is_compiled)
    lengths = _compute_tail_lengths(draw_count, r_eff)
    start = draw_count - _round_tail_width(int(lengths.max()) + 1, draw_count)
    # The lowest bits of each key hold its draw, since `partition` is much faster than `argpartition`.
    index_mask = (1 << (draw_count - 1).bit_length()) - 1
    keys = ratios.view(np.int64) & ~index_mask
    keys |= np.arange(draw_count)
    keys.partition(start, axis=1)
    indices = np.sort(keys[:, start:], axis=1)[:, ::-1] & index_mask
    raw_tail = -np.sort(-np.take_along_axis(ratios, indices, 1), axis=1)
    smoothed_tail = smooth_tails(raw_tail, lengths, is_compiled)[0]
    np.put_along_axis(ratios, indices, smoothed_tail, 1)
    ratios *= 1 / ratios.sum(axis=1, keepdims=True)
    return ratios


def _round_tail_width(width: int, draw_count: int) -> int:
    return min(
        math.ceil(width / TAIL_WIDTH_STEP) * TAIL_WIDTH_STEP, math.ceil(draw_count / 5) + 1, draw_count
    )


def _compute_importance_ratios(
    log_lik: Floats, chain_count: int, is_compiled: bool = False
) -> tuple[Floats, Floats, Floats]:
    """Return the importance ratios, scaled to a maximum of 1, and each row's lpd and relative efficiency."""
    row_count, draw_count = log_lik.shape
    likelihood, lpd, minimum, _ = run_row_function(_compute_extremes, log_lik, is_compiled=is_compiled)
    r_eff = np.ones(row_count)
    if is_compiled:
        from mixlang.results.criteria.compiled_psis import compute_relative_efficiency  # slow to import

        r_eff = compute_relative_efficiency(likelihood, chain_count)
    elif draw_count >= MIN_DRAWS_PER_CHAIN * chain_count:
        r_eff = compute_ess(likelihood.reshape(row_count, chain_count, -1)) / draw_count
    with np.errstate(all="ignore"):
        ratios = np.divide(minimum, likelihood, out=likelihood)  # far cheaper than a second exp
    if (is_wide := minimum[:, 0] < np.exp(-MAX_SAFE_LOG_RANGE)).any():
        ratios[is_wide] = np.exp(log_lik[is_wide].min(axis=1, keepdims=True) - log_lik[is_wide])
    return ratios, lpd[:, 0], r_eff


def _compute_tail_lengths(draw_count: int, r_eff: Floats) -> Ints:
    lengths: Ints = np.ceil(np.minimum(draw_count / 5, 3 * np.sqrt(draw_count / r_eff))).astype(np.int64)
    return np.minimum(lengths, draw_count - 1)


def smooth_tails(raw_tail: Floats, lengths: Ints, is_compiled: bool = False) -> tuple[Floats, Floats]:
    """Replace the first `lengths` of each row's descending ratios by the quantiles of a fitted tail."""
    rows = np.arange(len(raw_tail))
    cutoff = raw_tail[rows, lengths]
    quartile = raw_tail[rows, lengths - (lengths / 4 + 0.5).astype(int)] - cutoff
    is_flat = raw_tail[:, 0] - cutoff < FLAT_TAIL_TOLERANCE
    is_fitted = (
        ~is_flat & (lengths >= MIN_TAIL_LENGTH) & (quartile > 0) & (cutoff > np.exp(-MAX_SAFE_LOG_RANGE))
    )
    shapes = np.where(is_flat, 0.0, np.inf)
    if not is_fitted.any():
        return raw_tail, shapes
    selected = slice(None) if is_fitted.all() else is_fitted
    run = partial(run_row_function, is_compiled=is_compiled)
    tail, sizes = raw_tail[selected], lengths[selected, None]
    cutoff, quartile = cutoff[selected, None], quartile[selected, None]
    (excess,) = run(_scale_excess, tail, cutoff, quartile)
    theta = _estimate_theta(excess, sizes, is_compiled)
    tail, shape = run(_compute_tail_quantiles, tail, excess, theta, sizes.astype(float), cutoff, quartile)
    if is_fitted.all():
        return tail, shape[:, 0]
    smoothed_tail = raw_tail.copy()
    smoothed_tail[selected], shapes[selected] = tail, shape[:, 0]
    return smoothed_tail, shapes


def _scale_excess(tail: Floats, cutoff: Floats, quartile: Floats) -> list[Floats]:
    return [np.maximum(tail - cutoff, 0) / quartile]


def _compute_tail_quantiles(
    tail: Floats, excess: Floats, theta: Floats, sizes: Floats, cutoff: Floats, quartile: Floats
) -> list[Floats]:
    """Return `tail` with its first `sizes` values smoothed, and the Pareto shape, shrunk towards 0.5."""
    raw_shape = _sum_rows(np.log1p(-theta * excess)) / sizes
    shape, scale = (sizes * raw_shape + 5) / (sizes + 10), -raw_shape / theta
    ranks = np.arange(tail.shape[1])
    log_survival = np.log(ranks + 0.5) - np.log(sizes)
    quantiles = np.expm1(-shape * log_survival) * (scale * quartile / shape)
    return [np.where(ranks < sizes, np.minimum(cutoff + quantiles, 1), tail), shape]


def _estimate_theta(excess: Floats, sizes: Ints, is_compiled: bool) -> Floats:
    """Return Zhang and Stephens's (2009) estimate of minus shape over scale for `excess`, as a column.

    Each row descends, has zeros after its `sizes` values, and is in units of its first quartile.
    """
    grid_sizes = 30 + np.sqrt(sizes).astype(int)
    step = np.arange(30 + math.isqrt(excess.shape[1])) + 0.5
    theta = 1 / excess[:, :1] + (1 - np.sqrt(grid_sizes / np.minimum(step, grid_sizes - 0.5))) / 3
    with np.errstate(all="ignore"):
        if is_compiled:
            from mixlang.results.criteria.compiled_psis import sum_log_factors  # slow to import

            sums = sum_log_factors(theta, excess)
            if (has_overflow := ~np.isfinite(sums).all(axis=1)).any():
                sums[has_overflow] = _sum_log_factors(theta[has_overflow], excess[has_overflow])
        else:
            sums = _sum_log_factors(theta, excess)
    arrays = theta, sums, sizes.astype(float), grid_sizes.astype(float)
    return run_row_function(_average_theta, *arrays, is_compiled=is_compiled)[0]


def _average_theta(theta: Floats, sums: Floats, sizes: Floats, grid_sizes: Floats) -> list[Floats]:
    """Return the mean of the first `grid_sizes` values of `theta`, weighted by their profile likelihood."""
    shapes = sums / sizes
    profile = sizes * (np.log(-theta / shapes) - shapes - 1)
    profile = np.where(
        (np.arange(theta.shape[1]) < grid_sizes) & (np.abs(profile) < np.inf), profile, -np.inf
    )
    weights = np.exp(profile - profile.max(axis=1, keepdims=True))
    return [_sum_rows(theta * weights) / _sum_rows(weights)]


def _sum_log_factors(theta: Floats, excess: Floats) -> Floats:
    """Return the sum of `log(1 - theta * excess)` over each row of `excess`, for each `theta` of that row.

    A logarithm for each pair would be most of the cost of loo, so factors are multiplied first.
    """
    factor_count = FACTORS_PER_LOG if excess.max() < MAX_SAFE_FACTOR else 1
    padded = np.pad(excess.T, ((0, -excess.shape[1] % factor_count), (0, 0)))
    parts = np.ascontiguousarray(padded).reshape(factor_count, -1, 1, len(excess))
    slopes = np.ascontiguousarray(-theta.T)
    product = parts[0] * slopes + 1
    factor = np.empty(product.shape)
    for part in parts[1:]:
        np.multiply(part, slopes, out=factor)
        factor += 1
        product *= factor
    sums: Floats = np.log(product, out=product).sum(axis=0).T
    return sums
