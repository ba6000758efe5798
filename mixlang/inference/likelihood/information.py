"""The expected information of the covariance parameters of a normal model, from the factor of H.

The derivative of LL' for parameter i is L N_i L', where N_i repeats one symmetric matrix for each level of a
factor. The information is tr(R N_i R N_j), with R = I - inv(H) under ML.
"""

from collections.abc import Sequence

import numpy as np

from mixlang.common.arrays import Floats
from mixlang.inference.likelihood.effects import ConditionalModes, GroupEffects

_MAX_ELEMENTS = 20_000_000  # of the work arrays for all parameters
_MAX_RELATIVE_ERROR = 1e-7


def compute_relative_directions(
    effects: GroupEffects, modes: ConditionalModes, curvatures: Floats, coefficient_count: int
) -> list[Floats] | None:
    """Return the blocks of all N_i for each factor of `effects`, or None if there is no exact information.

    It needs too much memory for a large model. Near a singular covariance its rounding error is not small
    beside `curvatures`, which approximate the diagonal of the Hessian.
    """
    layout = effects.layout
    size = layout.border_start + layout.trailing_size**2 + layout.size * coefficient_count
    if effects.parameter_count * size > _MAX_ELEMENTS or not layout.keeps_inverse:
        return None
    try:
        halves = [np.linalg.inv(root) @ f.basis for f, root in zip(effects.factors, modes.roots, strict=True)]
    except np.linalg.LinAlgError:
        return None
    pairs = zip(effects.factors, halves, strict=True)
    errors = modes.factor.rounding_error * sum(
        f.level_count * (half**2).sum(axis=(1, 2)) for f, half in pairs
    )
    return [half + half.mT for half in halves] if (errors < _MAX_RELATIVE_ERROR * curvatures).all() else None


def apply_directions(effects: GroupEffects, directions: Sequence[Floats], matrix: Floats) -> Floats:
    """Return each N_i of `directions` times the coefficient array `matrix`, stacked on a new first axis."""
    result = np.zeros((effects.parameter_count, *matrix.shape))
    for blocks, positions in zip(directions, effects.layout.positions, strict=True):
        part = matrix.take(positions, axis=0)
        result[:, positions] = (blocks @ part.reshape(len(part), -1)).reshape(len(blocks), *part.shape)
    return result


def compute_ml_information(
    effects: GroupEffects, modes: ConditionalModes, directions: Sequence[Floats]
) -> Floats:
    """Return the expected Hessian of the ML deviance at `modes`, for the N_i in `directions`."""
    total = modes.factor.compute_trace_products(directions)
    for blocks, inverse in zip(directions, effects.get_diagonal_blocks(modes.inverse), strict=True):
        weight = inverse.shape[2] * np.eye(len(inverse)) - 2 * inverse.sum(axis=2)
        total += _sum_products(blocks, blocks @ weight)
    return total


def compute_reml_correction(
    modes: ConditionalModes, solutions: Floats, moved: Floats, covariance: Floats
) -> Floats:
    """Return the change of the information when R loses `solutions @ covariance @ solutions.T`.

    `moved` is each N_i times `solutions`.
    """
    stacked = moved.transpose(1, 0, 2)
    solved = modes.factor.solve_system(stacked.reshape(len(stacked), -1)).reshape(stacked.shape)
    inner = solutions.T @ moved @ covariance
    remainder = moved - solved.transpose(1, 0, 2)
    return _sum_products(inner, inner.mT) - 2 * _sum_products(moved @ covariance, remainder)


def _sum_products(left: Floats, right: Floats) -> Floats:
    """Return the sum of `left[i] * right[j]` for each i and j."""
    return left.reshape(len(left), -1) @ right.reshape(len(right), -1).T
