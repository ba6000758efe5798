"""Autoregressive residuals as independent rows, whose means read lagged copies of the columns."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from mixlang.backends.dependence.base import SeriesLayout
from mixlang.common.arrays import Floats, Ints
from mixlang.inference.native.compressed_likelihood import CompressedLikelihood
from mixlang.ir.algebra import ONE, Symbol, rename_keys
from mixlang.ir.distributions import DistributionCall
from mixlang.ir.expressions import AxisData, Data, Expr, is_scalar


def condition_on_lags(series: CompressedLikelihood) -> CompressedLikelihood | None:
    """Return the rows of the sorted `series` given their earlier rows, or None unless a few lags suffice."""
    likelihood, rows = series.likelihood, series.axis_data
    dependence, distribution = likelihood.dependence, likelihood.distribution
    if not (dependence and distribution.is_normal and distribution.location and distribution.scale):
        return None
    coefficients, is_stationary = dependence.structure.lag_coefficients, dependence.structure.is_standardized
    if not coefficients:
        return None
    positions = SeriesLayout.from_sorted(*(rows.values[key] for key in dependence.keys)).positions
    values, codes = dict(rows.values), dict(rows.codes)
    mean, sd = Symbol(distribution.location), Symbol(distribution.scale)
    residual = (Symbol(Data(likelihood.outcomes[0])) - mean).expr
    if is_stationary and not is_scalar(sd.expr):  # the structure then correlates the standardised residuals
        return None
    for lag, coefficient in enumerate(map(Symbol, coefficients), 1):
        key = f"\0has lag {lag}"  # no column of data has such a key
        values[key] = (positions >= lag).astype(float)
        sources = np.arange(rows.size) - lag * (positions >= lag)
        mean += coefficient * (
            Symbol(Data(key)) * Symbol(_lag_expression(residual, lag, sources, values, codes))
        )
        if is_stationary:  # which has one lag; the first row has the marginal sd
            sd /= (ONE - (ONE - Symbol(Data(key))) * coefficient * coefficient).sqrt()
    normal = DistributionCall("Normal", {"mu": mean.expr, "sd": sd.expr})
    return CompressedLikelihood(
        replace(likelihood, distribution=normal, dependence=None), AxisData(rows.size, values, codes)
    )


def _lag_expression(
    expr: Expr, lag: int, sources: Ints, values: dict[str, Floats], codes: dict[str, Ints]
) -> Expr:
    """Return `expr` at the rows `sources`, for `lag`, and add its arrays to `values` and `codes`."""

    def add_lagged(arrays: dict[str, Any], key: str) -> str:
        if np.array_equal(lagged := arrays[key][sources], arrays[key]):
            return key
        arrays[lagged_key := f"\0lag {lag} of {key}"] = lagged
        return lagged_key

    return rename_keys(expr, partial(add_lagged, values), partial(add_lagged, codes))
