"""A monotone map of each scale and correlation coordinate, under which its posterior is nearly normal.

The log of a weakly identified sd has an exponential lower tail and a steep upper one. Short trajectories
explore the first slowly and diverge in the second. The map is a smoothed linear spline through the quantiles
of the density's profile. It is a bijection with a Jacobian, so a poor profile costs only speed.
"""

from collections.abc import Mapping, Sequence

import numpy as np
import pytensor.tensor as pt
from scipy.special import ndtr

from mixlang.codegen import CompiledTransform, Kernel, compose_kernels
from mixlang.common.arrays import Floats
from mixlang.common.tensors import Tensor, make_constant
from mixlang.inference.native.correlation_warp import (
    INITIAL_WIDTH,
    PROBE_SCORES,
    fit_correlation_warp,
    fit_normal,
)
from mixlang.inference.native.level_warp import LevelWarp

NORMAL_SCORES = np.arange(-4.0, 5.0)  # at which the spline passes through the quantiles
KNOT_WIDTH = 0.35  # of the softplus that smooths each knot
MAX_LOG_DENSITY_DROP = 13.0  # from the maximum of a profile to its ends
MAX_PROFILE_STEPS = 40  # on each side
MAX_SLOPE_RATIO = 3.0  # of adjacent segments; a sharper knot would make trajectories diverge
SHAPE_SCORE = -1.0  # of the sds, for a correlation's profile; its tails are longer where they are small
_GRID_POINTS_PER_STEP = 16
# The quantiles of atanh(r) for a partial correlation r; the quadratic tails are those of any LKJ prior.
_CORRELATION_QUANTILES = 0.6 * NORMAL_SCORES * np.sqrt(1 + (0.6 * NORMAL_SCORES) ** 2 / 4)


def warp_marginals(
    density: Kernel,
    transform: CompiledTransform,
    center: Floats,
    profiled_indices: Sequence[int],
    correlation_indices: Sequence[int],
    parents: Mapping[int, tuple[int, int]] | None = None,
    level_warps: Sequence[LevelWarp] = (),
) -> tuple[Kernel, CompiledTransform] | None:
    """Return `density` and `transform` with the given coordinates warped, and the origin at `center`.

    `parents` has the indices of the two sds of each correlation whose warp depends on them. `level_warps`
    apply to other coordinates.
    Return None if the profile through `center` of one of `profiled_indices` does not decay.
    """
    center, parents, widths = center.copy(), parents or {}, {}
    for index in parents:
        center[index], widths[index] = fit_normal(density, center, index, INITIAL_WIDTH)
    quantiles = {index: center[index] + _CORRELATION_QUANTILES for index in (*parents, *correlation_indices)}
    for index in profiled_indices:
        if (profile_quantiles := compute_profile_quantiles(density, center, index)) is None:
            return None
        quantiles[index] = profile_quantiles
    if not quantiles:  # the whitening has then put the origin at the mode
        return density, transform
    for index, pair in parents.items():
        sds = {parent: float(np.interp(SHAPE_SCORE, NORMAL_SCORES, quantiles[parent])) for parent in pair}
        quantiles[index] = _measure_shape(density, center, index, widths[index], sds)
    point, indices = pt.tensor("point", shape=(density.size,)), list(quantiles)
    values, log_jacobian = _build_splines(point[indices], np.array([*quantiles.values()]))
    if parents:
        probes = {index: np.interp(PROBE_SCORES, NORMAL_SCORES, row) for index, row in quantiles.items()}
        warp = fit_correlation_warp(density, center, parents, [*widths.values()], probes)
        correlations, log_widths = warp.build_values(point, values[: len(parents)])
        values = pt.concatenate([correlations, values[len(parents) :]])
        log_jacobian += log_widths
    inner_point = pt.set_subtensor((point + make_constant(center))[indices], values)
    for level_warp in level_warps:
        part, (values, log_slopes) = level_warp.indices.ravel(), level_warp.build_values(point)
        inner_point = pt.set_subtensor(inner_point[part], make_constant(center[part]) + values)
        log_jacobian += log_slopes
    return compose_kernels(density, transform, point, inner_point, log_jacobian)


def _measure_shape(
    density: Kernel, center: Floats, index: int, width: float, sds: Mapping[int, float]
) -> Floats:
    """Return the standardized quantiles of the correlation `index` at `center`, moved to `sds`."""
    point = center.copy()
    point[list(sds)] = list(sds.values())
    point[index], width = fit_normal(density, point, index, width)
    quantiles = compute_profile_quantiles(density, point, index)
    return NORMAL_SCORES if quantiles is None else (quantiles - point[index]) / width


def _build_splines(x: Tensor, quantiles: Floats) -> tuple[Tensor, Tensor]:
    """Return the spline through each row of `quantiles` at that element of `x`, and the log-Jacobian."""
    slopes, middle = np.diff(quantiles), len(NORMAL_SCORES) // 2
    for index in range(middle, slopes.shape[1]):
        for outer, inner in ((index, index - 1), (-1 - index, -index)):
            limits = slopes[:, inner] / MAX_SLOPE_RATIO, slopes[:, inner] * MAX_SLOPE_RATIO
            slopes[:, outer] = np.clip(slopes[:, outer], *limits)
    knots, changes = NORMAL_SCORES[1:-1], np.diff(slopes)
    offsets = quantiles[:, middle] - KNOT_WIDTH * changes @ np.logaddexp(0, -knots / KNOT_WIDTH)
    distances = (x[:, None] - make_constant(knots)) * make_constant(1 / KNOT_WIDTH)
    bends = (make_constant(KNOT_WIDTH * changes) * pt.softplus(distances)).sum(axis=1)
    derivatives = make_constant(slopes[:, 0]) + (make_constant(changes) * pt.sigmoid(distances)).sum(axis=1)
    return make_constant(offsets) + make_constant(slopes[:, 0]) * x + bends, pt.log(derivatives).sum()


def compute_profile_quantiles(density: Kernel, center: Floats, index: int) -> Floats | None:
    """Return the quantiles at `NORMAL_SCORES` of `density` along coordinate `index` through `center`."""
    below, above = (_trace_profile(density, center, index, sign) for sign in (-1.0, 1.0))
    if below is None or above is None:
        return None
    positions, values, slopes = np.array([*below[:0:-1], *above]).T[..., None]
    # Cubic Hermite interpolation of the log density.
    t, widths = np.arange(_GRID_POINTS_PER_STEP) / _GRID_POINTS_PER_STEP, np.diff(positions, axis=0)
    rises = np.diff(values, axis=0)
    curvature = (1 - t) * (widths * slopes[:-1] - rises) - t * (widths * slopes[1:] - rises)
    log_densities = (values[:-1] + t * rises + t * (1 - t) * curvature).ravel()
    grid, densities = (positions[:-1] + t * widths).ravel(), np.exp(log_densities - log_densities.max())
    masses = np.r_[0.0, np.cumsum(np.diff(grid) * (densities[1:] + densities[:-1]))]
    quantiles = np.interp(ndtr(NORMAL_SCORES), masses / masses[-1], grid)
    return quantiles if (np.diff(quantiles) > 0).all() else None


def _trace_profile(
    density: Kernel, center: Floats, index: int, sign: float
) -> list[tuple[float, float, float]] | None:
    """Return positions from `center` in the direction `sign`, each with the log density and its slope."""
    point, step = center.copy(), 0.25
    value, gradient = density(point)
    profile, maximum = [(center[index], value, gradient[index])], value
    for _ in range(MAX_PROFILE_STEPS):
        position, previous_value, previous_slope = profile[-1]
        point[index] = position + sign * step
        value, gradient = density(point)
        # The deviation from the tangent bounds the error of the interpolation.
        deviation = abs(value - previous_value - sign * step * previous_slope)
        if not (deviation < 4 and np.isfinite(gradient[index])):
            step /= 3
            continue
        profile.append((point[index], value, gradient[index]))
        if value < (maximum := max(maximum, value)) - MAX_LOG_DENSITY_DROP:
            return profile
        step = min(2 * step if deviation < 0.5 else step, 5.0)
    return None
