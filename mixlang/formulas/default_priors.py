"""Default priors: brms's for intercepts and scales, and a weakly informative one for slopes."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from mixlang.common.arrays import Floats
from mixlang.formulas.model_matrix import CodedTerm, DesignColumn
from mixlang.syntax.printer import format_number

DEFAULT_PRIOR_SCALE = 2.5
_MAD_TO_SD = 1.4826
_LINK_FUNCTIONS: Mapping[str, Callable[[Floats], Floats]] = {
    "log": np.log,
    "inverse": lambda y: 1 / y,
    "sqrt": np.sqrt,
    "1/mu^2": lambda y: 1 / y**2,
}
_BLOCK_CELLS = 4_000_000


@dataclass(frozen=True)
class ResponseScale:
    """Location and scale of the response on the scale of a linear predictor."""

    median: float | None = None
    scale: float = DEFAULT_PRIOR_SCALE  # of brms's Student t priors
    unit: float = 1.0  # a typical change in the predictor


def compute_response_scale(response: Floats | None, link: str) -> ResponseScale:
    """Compute the location and scale of `response` under `link`; as in brms, only some links use the data."""
    if response is not None and link in ("softplus", "squareplus"):  # these are near the identity
        return ResponseScale(unit=max(compute_response_scale(response, "identity").unit, 1.0))
    if response is None or link not in ("identity", *_LINK_FUNCTIONS):
        return ResponseScale()
    if link not in ("identity", "sqrt"):  # the other links are infinite at 0
        response = np.where(response == 0, 0.1, response)
    with np.errstate(all="ignore"):
        values = response if link == "identity" else _LINK_FUNCTIONS[link](response)
    if not np.isfinite(values).all():
        return ResponseScale(0.0)
    median = _compute_median(values)
    mad = round(_MAD_TO_SD * _compute_median(np.abs(values - median)), 1)
    sd = float(np.std(values, ddof=1)) if len(values) > 1 else 0.0
    return ResponseScale(median, max(DEFAULT_PRIOR_SCALE, mad), max(sd, 1.0) if link == "log" else sd or 1.0)


def _compute_median(values: Floats) -> float:
    """Return the median of the finite `values`. Sorting is several times faster than `np.median`."""
    ordered = np.sort(values)
    return float(ordered[(len(values) - 1) // 2] + ordered[len(values) // 2]) / 2 if len(values) else np.nan


def format_intercept_prior(response: ResponseScale, offset: float) -> str:
    """Format brms's intercept prior, centered on the median of `response` minus the mean `offset`."""
    location = 0.0 if response.median is None else round(round(response.median, 1) - offset, 4)
    return f"t(3, {format_number(location + 0.0)}, {format_number(response.scale)})"


def format_slope_priors(
    effects: Sequence[CodedTerm], row_count: int, response: ResponseScale, offset: float, *, is_centered: bool
) -> list[str]:
    """Return a prior for each column of `effects`: rstanarm's `N(0, 2.5 sd(y) / sd(x))`, or a wider one.

    The columns of one effect share their widest prior, so that it can be written under the effect's name and
    still applies to data that lacks a level. A nearly collinear column, such as `year:A` beside `A`, can have
    a far larger coefficient than its sd suggests. Unless `is_centered`, the slopes must also cover the
    location of `response` minus `offset`.
    """
    columns = [column for effect in effects for column in effect.columns]
    if not columns:
        return []
    means, scatter = _compute_moments(columns, row_count)
    variances = np.diag(scatter) / max(row_count - 1, 1)
    is_constant = variances <= (1e-12 * means) ** 2
    sds = np.where(is_constant, np.where(means == 0, 1.0, np.abs(means)), np.sqrt(variances))
    unit = response.unit
    if not is_centered:
        unit = float(np.hypot(unit, (response.median or 0.0) - offset))
        scatter = scatter + row_count * np.outer(means, means)
    standardized = scatter / np.outer(sds, sds) / max(row_count - 1, 1)
    if len(columns) == 1:
        inflation = 1 / standardized[0] if standardized.item() else standardized[0]
    else:
        inflation = np.diag(np.linalg.pinv(standardized, rcond=1e-14 * len(columns), hermitian=True))
    scales = unit / sds * np.sqrt(np.maximum(inflation, DEFAULT_PRIOR_SCALE**2))
    column_counts = np.array([len(effect.columns) for effect in effects])
    maximum_scales = np.maximum.reduceat(scales, np.cumsum(column_counts) - column_counts).repeat(
        column_counts
    )
    return [f"N(0, {format_number(float(f'{scale:.2g}'))})" for scale in maximum_scales]


def _compute_moments(columns: Sequence[DesignColumn], row_count: int) -> tuple[Floats, Floats]:
    """Return the means and centered cross-products of `columns`, computed in blocks to bound memory."""
    means = np.array([column.compute_values(slice(0, row_count)).mean() for column in columns])
    scatter = np.zeros((len(columns), len(columns)))
    block_size = _BLOCK_CELLS // len(columns)
    for start in range(0, row_count, block_size):
        block = np.array(
            [column.compute_values(slice(start, min(start + block_size, row_count))) for column in columns]
        )
        block -= means[:, None]
        scatter += block @ block.T
    return means, scatter
