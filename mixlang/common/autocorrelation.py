"""Effective sample size from autocorrelations, for many quantities at once.

The definition is that of Vehtari, Gelman, Simpson, Carpenter and Bürkner (2021), as in Stan.
"""

from collections.abc import Callable, Sequence

import numpy as np

from mixlang.common.arrays import Bools, Floats, Ints

MIN_DRAWS_PER_CHAIN = 4  # each half of a chain then has a variance
SHORT_LAG_COUNTS = (6, 24)  # a well-mixed chain needs only a few lags, which cost less than an FFT


def compute_ess(series: Floats) -> Floats:
    """Return the effective sample size for the mean of each quantity, by Geyer's initial monotone sequence.

    `series` has the axes (quantity, chain, draw). Chains are neither split nor rank-normalized here.
    """
    means = series.mean(axis=2)
    centered = series - means[:, :, None]

    def compute_rows(rows: Ints, lag_count: int) -> Floats:
        return compute_autocovariances(centered if len(rows) == len(centered) else centered[rows], lag_count)

    return estimate_ess(means, series.shape[2], compute_rows, SHORT_LAG_COUNTS)


def compute_indicator_ess(indicators: Bools) -> Floats:
    """Return `compute_ess` of Boolean `indicators`. Short lags are counted on packed bits."""
    draw_count = indicators.shape[2]
    packed = np.zeros((*indicators.shape[:2], 8 * (draw_count // 64 + 2)), np.uint8)
    packed[..., : -(-draw_count // 8)] = np.packbits(indicators, axis=2, bitorder="little")
    words = np.ascontiguousarray(packed.view("<u8").T)  # (word, chain, quantity); the last word is 0
    means = np.bitwise_count(words).sum(axis=0).T / draw_count

    def compute_rows(rows: Ints, lag_count: int) -> Floats:
        mean = means[rows, :, None]
        if lag_count == draw_count:
            return compute_autocovariances(indicators[rows] - mean, lag_count)
        lags, own = np.arange(lag_count), words.take(rows, axis=2)
        shifts = lags.astype(np.uint64)[:, None, None, None]
        shifted = (own[:-1] >> shifts) | (own[1:] << (64 - shifts))
        products = np.bitwise_count(shifted & own[:-1]).sum(axis=(1, 2), dtype=np.int32).T
        # The product at a lag omits that many draws at each end of a chain.
        ends = indicators[rows, :, : lag_count - 1] * 1.0 + indicators[rows, :, :-lag_count:-1]
        omitted = np.pad((mean * ends).sum(axis=1).cumsum(axis=1), ((0, 0), (1, 0)))
        totals = products + omitted - (mean**2).sum(axis=1) * (draw_count + lags)
        return np.asarray(totals / (draw_count * indicators.shape[1]))

    return estimate_ess(means, draw_count, compute_rows, SHORT_LAG_COUNTS)


def estimate_ess(
    means: Floats, draw_count: int, compute_rows: Callable[[Ints, int], Floats], lag_counts: Sequence[int]
) -> Floats:
    """Return the effective sample sizes of chains of `draw_count` draws, with `means` as (quantity, chain).

    `compute_rows(indices, lag_count)` returns `compute_autocovariances` of those quantities. It is called
    with each of `lag_counts` and then with `draw_count`, on the quantities that need more lags.
    """
    quantity_count, chain_count = means.shape
    between_variance = means.var(axis=1, ddof=1) if chain_count > 1 else np.zeros(quantity_count)
    times = np.empty(quantity_count)
    pending_rows = np.arange(quantity_count)
    for lag_count in (*(count for count in lag_counts if count < draw_count - 2), draw_count):
        times[pending_rows], is_complete = _compute_autocorrelation_time(
            compute_rows(pending_rows, lag_count), between_variance[pending_rows], draw_count
        )
        if is_complete.all():
            break
        pending_rows = pending_rows[~is_complete]
    total_count = chain_count * draw_count
    sizes: Floats = total_count / np.maximum(np.nan_to_num(times, nan=1), 1 / np.log10(total_count))
    return sizes


def compute_autocovariances(centered: Floats, lag_count: int) -> Floats:
    """Return the first `lag_count` autocovariances, averaged over chains, with axes (quantity, lag)."""
    draw_count = centered.shape[2]
    if lag_count < draw_count:
        products = [
            np.vecdot(centered[..., : draw_count - lag], centered[..., lag:]) for lag in range(lag_count)
        ]
        return np.asarray(np.mean(products, axis=2).T / draw_count)
    padded_length = 1 << (2 * draw_count - 1).bit_length()
    spectrum = np.fft.rfft(centered, padded_length)
    power = (spectrum.real**2 + spectrum.imag**2).mean(axis=1)
    return np.asarray(np.fft.irfft(power, padded_length)[:, :draw_count] / draw_count)


def _compute_autocorrelation_time(
    covariances: Floats, between_variance: Floats, draw_count: int
) -> tuple[Floats, Bools]:
    """Return the integrated autocorrelation time, and whether `covariances` reach a non-positive pair sum."""
    variance = covariances[:, :1]
    within_variance = variance * draw_count / (draw_count - 1)
    with np.errstate(invalid="ignore", divide="ignore"):
        rho = 1 - (within_variance - covariances) / (variance + between_variance[:, None])
    rho[:, 0] = 1
    pair_count = min(rho.shape[1] // 2, max(1, (draw_count - 1) // 2))
    even_lags = rho[:, : 2 * pair_count : 2]
    pair_sums = even_lags + rho[:, 1 : 2 * pair_count : 2]
    is_nonpositive = ~(pair_sums > 0)
    is_complete: Bools = np.any(is_nonpositive, axis=1)
    end = np.where(is_complete, is_nonpositive.argmax(axis=1), pair_count - 1)
    monotone = np.where(np.arange(pair_count) < end[:, None], np.minimum.accumulate(pair_sums, axis=1), 0)
    last_even = even_lags[np.arange(len(rho)), end]
    time = -1 + 2 * monotone.sum(axis=1) + np.where(is_complete, np.maximum(last_even, 0), last_even)
    return np.where(np.isnan(pair_sums[:, 0]), np.nan, time), is_complete
