"""The passes of PSIS over all the draws of a row, as compiled kernels. Arrays here are rows by draws."""

import numpy as np

from mixlang.codegen.rowwise.kernel import IndexedRows, run_compiled
from mixlang.codegen.rowwise.primitives import select_largest, shift_columns, sum_logs
from mixlang.codegen.rowwise.tracing import Array
from mixlang.common.arrays import Floats, Ints
from mixlang.common.autocorrelation import compute_autocovariances, estimate_ess

LAG_COUNTS = (8, 16, 32, 64)
MAX_FFT_ROWS = 4  # for so few rows, compiling a kernel for long lags does not pay


def compute_relative_efficiency(likelihood: Floats, chain_count: int) -> Floats:
    """Return the relative efficiency of each row of `likelihood`, which holds `chain_count` chains."""
    chains = likelihood.reshape(len(likelihood) * chain_count, -1)
    covariances, chain_length = np.empty((len(likelihood), LAG_COUNTS[-1])), chains.shape[1]

    def add_lags(rows: Ints, start: int, stop: int) -> Floats:
        selected = IndexedRows(chains, (rows[:, None] * chain_count + np.arange(chain_count)).ravel())
        chain_means, *sums = run_compiled(_trace_lagged_sums, selected, start=start, stop=stop)
        covariances[rows, start:stop] = np.hstack(sums).reshape(len(rows), chain_count, -1).mean(axis=1)
        return chain_means.reshape(-1, chain_count)

    def compute_rows(rows: Ints, lag_count: int) -> Floats:
        if lag_count == chain_length or (lag_count > LAG_COUNTS[1] and len(rows) <= MAX_FFT_ROWS):
            series = likelihood[rows].reshape(len(rows), chain_count, -1)
            return compute_autocovariances(series - means[rows, :, None], chain_length)
        if index := LAG_COUNTS.index(lag_count):
            add_lags(rows, LAG_COUNTS[index - 1], lag_count)
        return np.asarray(covariances[rows, :lag_count] / chain_length)

    means = add_lags(np.arange(len(likelihood)), 0, LAG_COUNTS[0])
    return np.asarray(estimate_ess(means, chain_length, compute_rows, LAG_COUNTS) / likelihood.shape[1])


def _trace_lagged_sums(chains: Array, start: int, stop: int) -> list[Array]:
    mean = chains.mean(axis=1, keepdims=True)
    centered = chains - mean
    products = (centered * shift_columns(centered, lag) for lag in range(start, stop))
    return [mean, *(product.sum(axis=1, keepdims=True) for product in products)]


def split_ratios(
    likelihood: Floats, minimum: Floats, counts: Ints, tail_width: int
) -> tuple[Floats, Floats, Floats]:
    """Split the ratios `minimum / likelihood` into a descending tail and a body's sum and sum of squares.

    The first `counts` of the `tail_width` values of a tail are the largest ratios. The others may be padding,
    which is subtracted from the body. A tail that was not found starts with NaN.
    """
    capacity = tail_width * 3 // 2
    candidates, threshold, count, total, squares = run_compiled(
        _trace_split,
        likelihood,
        minimum,
        counts[:, None].astype(float),
        tail_width=tail_width,
        capacity=capacity,
    )
    candidates.sort()
    padding_count, threshold = capacity - count[:, 0], threshold[:, 0]
    rest = candidates[:, :-tail_width]
    return (
        np.ascontiguousarray(candidates[:, : -tail_width - 1 : -1]),
        total[:, 0] + (rest.sum(axis=1) - padding_count * threshold),
        squares[:, 0] + (np.vecdot(rest, rest) - padding_count * threshold**2),
    )


def _trace_split(
    likelihood: Array, minimum: Array, counts: Array, tail_width: int, capacity: int
) -> list[Array]:
    ratios = 1.0 / likelihood * minimum
    candidates, threshold = select_largest(ratios, counts, tail_width, capacity)
    body = np.where(ratios > threshold, 0.0, ratios)
    return [
        candidates,
        threshold,
        *(x.sum(axis=1, keepdims=True) for x in (ratios > threshold, body, body * body)),
    ]


def sum_log_factors(theta: Floats, excess: Floats) -> Floats:
    """Return the sum of `log(1 - theta * excess)` over each row of `excess`, or infinity on overflow."""
    rows = IndexedRows(excess, np.arange(len(theta)).repeat(theta.shape[1]))
    return run_compiled(_trace_log_factors, rows, theta.reshape(-1, 1))[0].reshape(theta.shape)


def _trace_log_factors(excess: Array, theta: Array) -> list[Array]:
    return [sum_logs(1 - theta * excess)]
