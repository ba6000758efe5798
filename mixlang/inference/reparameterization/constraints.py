"""Transforms from unconstrained values to each kind of support, with their log-Jacobians."""

import math
from collections.abc import Sequence
from typing import cast

import numpy as np
import pytensor.tensor as pt

from mixlang.common.arrays import Floats
from mixlang.common.tensors import Tensor, make_constant, sum_tensors

type ConstrainedValue = tuple[Tensor, Tensor | None]
"""A value, and the log-Jacobian unless it is zero."""


def constrain_interval(raw: Tensor, lower: Tensor | None, upper: Tensor | None) -> ConstrainedValue:
    """Map `raw` to the interval from `lower` to `upper`, where None is no bound."""
    if lower is not None and upper is not None:
        width = upper - lower
        return lower + width * pt.sigmoid(raw), _sum_elements(
            pt.log(width) - pt.softplus(raw) - pt.softplus(-raw)
        )
    if lower is not None:
        return lower + pt.exp(raw), _sum_elements(raw)
    if upper is not None:
        return upper - pt.exp(raw), _sum_elements(raw)
    return raw, None


def unconstrain_interval(value: Floats, lower: Floats | float, upper: Floats | float) -> Floats:
    """Invert `constrain_interval` at `value`. An infinite `lower` or `upper` is no bound."""
    with np.errstate(all="ignore"):
        above, below = np.log(value - lower), np.log(upper - value)
        one_sided = np.where(np.isfinite(lower), above, np.where(np.isfinite(upper), below, value))
        return np.where(np.isfinite(lower) & np.isfinite(upper), above - below, one_sided)


def constrain_ordered(
    raw_values: Sequence[Tensor], lower: Tensor | None, upper: Tensor | None
) -> tuple[list[Tensor], Tensor]:
    """Map `raw_values` to increasing values between `lower` and `upper`; each bounds the next."""
    values, jacobians = [], []
    for raw in raw_values:
        lower, jacobian = constrain_interval(raw, lower, upper)
        values.append(lower)
        jacobians += [] if jacobian is None else [jacobian]
    return values, sum_tensors(jacobians)


def constrain_simplex(raw: Tensor) -> ConstrainedValue:
    """Map `raw` to a simplex with one more element."""
    logits = pt.concatenate([raw, make_constant(np.zeros(1))])
    log_fractions = logits - pt.log(pt.exp(logits).sum())
    return pt.exp(log_fractions), log_fractions.sum()


def constrain_symmetric_simplex(raw: Tensor, size: int) -> ConstrainedValue:
    """Map `raw` to a simplex of `size` elements, by isometric log-ratios.

    In `constrain_simplex` the last element is the reference, which correlates all coordinates of a long one.
    """
    value, jacobian = constrain_simplex(raw + raw.sum() / (math.sqrt(size) + 1))
    return value, sum_tensors([cast(Tensor, jacobian), make_constant(math.log(size) / 2)])


def constrain_correlation(raw: Tensor, size: int) -> ConstrainedValue:
    """Map `raw` to the Cholesky factor of a `size` by `size` correlation matrix.

    The partial correlations are `tanh(raw)` (Lewandowski, Kurowicka and Joe 2009). The Jacobian is that of
    the correlation matrix's elements below the diagonal.
    """
    rows, columns = np.tril_indices(size, -1)
    softplus_term = pt.softplus(-2 * raw)
    log_sech = math.log(2) - raw - softplus_term  # log sqrt(1 - tanh^2)
    partial = pt.sigmoid(2 * raw) - pt.sigmoid(-2 * raw)
    zeros = make_constant(np.zeros((size, size)))
    preceding_mask = make_constant(np.triu(np.ones((size, size)), 1))
    remaining_norms = pt.exp(pt.set_subtensor(zeros[rows, columns], log_sech) @ preceding_mask)
    factor = pt.set_subtensor(make_constant(np.eye(size))[rows, columns], partial) * remaining_norms
    return factor, (log_sech * make_constant(size - columns)).sum()


def _sum_elements(tensor: Tensor) -> Tensor:
    return tensor.sum() if tensor.ndim else tensor
