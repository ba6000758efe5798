"""Hessians by finite differences of gradients, and their conversion to precision matrices."""

from collections.abc import Callable

import numpy as np

from mixlang.common.arrays import Floats
from mixlang.ir.model import CheckedModel

type LogDensityFunction = Callable[[Floats], tuple[float, Floats]]
"""A log density with its gradient."""

# In units of a direction, which should be about one posterior sd long. With kinks, the curvature is 0 or
# infinite at every point, and only its average over the posterior is informative.
SMOOTH_STEP, KINKED_STEP = 1e-3, 1.0
# Differences to one side take half the gradients. Their error is of first order, so their step is shorter.
ONE_SIDED_STEP = 1e-4
MIN_LARGE_SIZE = 150  # of a Hessian that takes such differences, and avoids eigendecompositions


def select_step(model: CheckedModel) -> float:
    """Return the step of finite differences for the posterior of `model`."""
    has_kink = any(likelihood.distribution.has_kink for likelihood in model.likelihoods)
    return KINKED_STEP if has_kink else SMOOTH_STEP


def compute_hessian_vector_product(
    density: LogDensityFunction, point: Floats, direction: Floats, step: float = SMOOTH_STEP
) -> Floats:
    """Return the negative Hessian of `density` at `point`, times `direction`, by differences over `step`."""
    offset = step * direction
    return (density(point - offset)[1] - density(point + offset)[1]) / (2 * step)


def compute_hessian_matrix_product(
    density: LogDensityFunction, point: Floats, part: slice, directions: Floats, step: float = SMOOTH_STEP
) -> Floats:
    """Return the Hessian-vector product for each column of `directions`, which span `point[part]`."""
    result, direction = np.empty((len(point), directions.shape[1])), np.zeros(len(point))
    is_one_sided = step == SMOOTH_STEP and directions.shape[1] >= MIN_LARGE_SIZE
    gradient = density(point)[1] if is_one_sided else None
    for column in range(directions.shape[1]):
        direction[part] = directions[:, column]
        if gradient is None:
            result[:, column] = compute_hessian_vector_product(density, point, direction, step)
        else:
            result[:, column] = (gradient - density(point + ONE_SIDED_STEP * direction)[1]) / ONE_SIDED_STEP
    return result


def make_positive_definite(matrices: Floats, floor: float = 1e-10, diagonal: Floats | None = None) -> Floats:
    """Symmetrise `matrices`, and replace each eigenvalue by its absolute value, at least `floor`.

    Eigenvalues are taken in units in which `diagonal`, by default that of `matrices`, is 1.
    """
    if diagonal is None:
        diagonal = np.abs(np.diagonal(matrices, axis1=-2, axis2=-1))
    root = np.sqrt(np.where(diagonal > 0, diagonal, 1.0))
    units = root[..., None] * root[..., None, :]
    scaled = (matrices + matrices.mT) / (2 * units)
    if scaled.shape[-1] >= MIN_LARGE_SIZE and _has_eigenvalues_above(scaled, floor):
        return np.asarray(scaled * units)
    values, vectors = np.linalg.eigh(scaled)
    return np.asarray((vectors * np.maximum(np.abs(values), floor)[..., None, :]) @ vectors.mT * units)


def _has_eigenvalues_above(matrices: Floats, limit: float) -> bool:
    """Return whether all eigenvalues of `matrices` exceed `limit`, at a tenth of the cost of finding them."""
    try:
        return bool(np.isfinite(np.linalg.cholesky(matrices - limit * np.eye(matrices.shape[-1]))).all())
    except np.linalg.LinAlgError:
        return False


def compute_inverse_root(precisions: Floats) -> Floats:
    """Return matrices `S` such that `S S'` is the inverse of `precisions`."""
    return np.asarray(np.linalg.inv(np.linalg.cholesky(precisions)).mT, float)


def compute_whitened_basis(
    density: LogDensityFunction, point: Floats, part: slice, basis: Floats, step: float = SMOOTH_STEP
) -> Floats:
    """Refine `basis` until the negative Hessian of `density` over `point[part]` is the identity in it.

    Differences are taken along the last estimate, so that neither the units of the data nor nearly
    collinear columns cost accuracy.
    """
    for _ in range(8):
        hessian = basis.T @ compute_hessian_matrix_product(density, point, part, basis, step)[part]
        if not np.isfinite(hessian).all():
            basis = basis * 1e-3
            continue
        diagonal = np.maximum(np.abs(np.diag(hessian)), 1e-6)
        precision = make_positive_definite(hessian, 1e-6, diagonal)
        basis = basis @ compute_inverse_root(precision)
        if _has_eigenvalues_above(precision, 1e-2) and _has_eigenvalues_above(-precision, -1e2):
            break
    return basis


def run_line_search(value: Callable[[Floats], float], point: Floats, step: Floats) -> tuple[Floats, float]:
    """Return a point on the ray from `point` along `step` with a higher `value`, and the gain."""
    start, length = value(point), 1.0
    while not (best := value(point + length * step)) >= start:
        if (length := length / 4) < 1e-24:
            return point, 0.0
    while 1 <= length < 1e12 and (next_value := value(point + 2 * length * step)) > best:
        best, length = next_value, 2 * length
    return point + length * step, best - start
