"""Minimises a deviance with exact gradients, and verifies the minimum with its Hessian.

Steps use the objective's approximate Hessian, and BFGS updates near the minimum. The verification uses
the exact Hessian or finite differences of the gradient. Negative curvature reveals a false optimum at a
variance of 0.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from scipy.linalg import lapack

from mixlang.common.arrays import Floats

MAX_ROUNDS = 25
TARGET_DECREMENT = 1e-8  # the minimum is then within 0.0001 standard errors
ACCEPTED_DECREMENT = 1e-5  # the minimum is then within 0.003 standard errors
_UPDATE_DECREMENT = 0.5  # below this, BFGS updates replace the approximate Hessian
_DIFFERENCE_STEP = 1e-4  # in standard errors
_MAX_FORWARD_ROUNDING_ERROR = 1e-9  # above this, differences are central and wider
_MAX_CENTRAL_STEP = 0.1
_MIN_CURVATURE = 1e-3  # per squared unit: scales a coordinate in which the deviance is flat
_MIN_EIGENVALUE = 1e-9
_FLAT_EIGENVALUE = 1e-4
_MIN_TRUSTED_EIGENVALUE = 0.01  # of an approximate Hessian with a unit diagonal
_MAX_STEP = 2.0  # in units
_MAX_HALVINGS = 20


@dataclass(frozen=True, eq=False)
class Evaluation[S]:
    point: Floats
    deviance: float
    gradient: Floats
    state: S
    rounding_error: float  # of the deviance and of the gradient per standard error, from cancellation
    truncation_error: float = 0.0  # of the deviance; a second evaluation at the same point removes it


type Linearization[S] = Callable[[Floats], Evaluation[S] | None]
"""From a small shift of a point to the evaluation there, which is exact to first order."""


class Objective[S](Protocol):
    def evaluate_point(self, point: Floats, previous: S | None, /) -> Evaluation[S] | None:
        """Return the deviance and gradient at `point`, or None if they are not finite."""

    def approximate_hessian(self, state: S, /) -> Floats:
        """Return a symmetric approximation of the Hessian, which may be indefinite."""

    def get_units(self, point: Floats, /) -> Floats:
        """Return the size of a large change of each coordinate of `point`."""


@dataclass(frozen=True, eq=False)
class Minimum[S]:
    evaluation: Evaluation[S]
    covariance: Floats  # twice the inverse Hessian, without the flat directions
    flat_directions: Floats  # (coordinates, directions) in which the deviance does not change
    jacobian: Floats  # of the monitored values, as (coordinates, values)
    decrement: float  # g' inv(H) g: twice the decrease of the deviance that a Newton step predicts
    iteration_count: int


@dataclass(frozen=True, eq=False)
class _Spectrum:
    """The eigenvalues of a rescaled Hessian. `directions` are in the original coordinates."""

    eigenvalues: Floats
    directions: Floats

    def invert_magnitudes(self, minimum: float) -> Floats:
        return self.directions / np.maximum(np.abs(self.eigenvalues), minimum) @ self.directions.T


def _decompose_symmetric(matrix: Floats) -> tuple[Floats, Floats]:
    """Return the result of `np.linalg.eigh`, whose wrapper takes longer than a small decomposition."""
    if len(matrix) < 2:
        return matrix.diagonal(), np.ones(matrix.shape)
    eigenvalues, vectors, status = lapack.dsyevd(matrix, lower=True)
    return np.linalg.eigh(matrix) if status else (eigenvalues, vectors)


def _decompose_approximation[S](objective: Objective[S], current: Evaluation[S]) -> _Spectrum:
    hessian = objective.approximate_hessian(current.state)
    hessian = np.where(np.isfinite(hessian), hessian, 0.0)
    units = objective.get_units(current.point)
    scales = 1 / np.sqrt(np.abs(hessian.diagonal()) + _MIN_CURVATURE / units**2)
    eigenvalues, vectors = _decompose_symmetric(hessian * scales * scales[:, None])
    return _Spectrum(eigenvalues, vectors * scales[:, None])


def descend_gradient[S](
    objective: Objective[S], current: Evaluation[S], inverse: Floats | None = None
) -> tuple[Evaluation[S], int]:
    """Take quasi-Newton steps from `current`. Return the last evaluation and the number of steps.

    `inverse` is the inverse Hessian for the first step.
    """
    step_count = 0
    while step_count < 40 + 2 * len(current.point):
        if inverse is None:
            inverse = _decompose_approximation(objective, current).invert_magnitudes(_MIN_EIGENVALUE)
        step = -inverse @ current.gradient
        decrement = -float(step @ current.gradient)
        is_resolved = decrement >= TARGET_DECREMENT + current.rounding_error**2 + current.truncation_error
        if not is_resolved or (following := _search_line(objective, current, step)) is None:
            if (refined := _refine_evaluation(objective, current)) is current:
                break
            current = refined
            continue
        step, change = following.point - current.point, following.gradient - current.gradient
        current, curvature, step_count = following, float(step @ change), step_count + 1
        if decrement < _UPDATE_DECREMENT and curvature > 0:
            projection = np.eye(len(step)) - step[:, None] * (change / curvature)
            inverse = projection @ inverse @ projection.T + step[:, None] * (step / curvature)
        else:
            inverse = None
    return _refine_evaluation(objective, current), step_count


def _refine_evaluation[S](objective: Objective[S], current: Evaluation[S]) -> Evaluation[S]:
    """Return `current` without its truncation error."""
    return (current.truncation_error and objective.evaluate_point(current.point, current.state)) or current


def minimize_deviance[S](
    objective: Objective[S],
    current: Evaluation[S],
    monitor: Callable[[S], Floats] = lambda _: np.empty(0),
    linearize: Callable[[Evaluation[S]], Linearization[S] | None] = lambda _: None,
) -> Minimum[S]:
    """Return the minimum that is reached from `current`, with the Jacobian of `monitor` there.

    Where `linearize` gives a result, that replaces the evaluations for the finite differences.
    """
    inverse, iteration_count = None, 0
    for round_index in range(MAX_ROUNDS):
        current, step_count = descend_gradient(objective, current, inverse)
        iteration_count += step_count
        spectrum, jacobian, is_finite = _differentiate_gradient(objective, current, monitor, linearize)
        inverse = spectrum.invert_magnitudes(_FLAT_EIGENVALUE)
        lower = _follow_negative_curvature(objective, current, spectrum)
        decrement = (
            float(current.gradient @ inverse @ current.gradient) if is_finite and not lower else np.inf
        )
        is_stalled = round_index > 0 and step_count == 0 and not lower
        if decrement < 10 * TARGET_DECREMENT or is_stalled or round_index == MAX_ROUNDS - 1:
            break
        if lower:
            current, inverse = lower, None
    is_flat = spectrum.eigenvalues < _FLAT_EIGENVALUE
    curved = spectrum.directions[:, ~is_flat]
    covariance = 2 * curved / spectrum.eigenvalues[~is_flat] @ curved.T
    return Minimum(current, covariance, spectrum.directions[:, is_flat], jacobian, decrement, iteration_count)


def locate_minimum[S](objective: Objective[S], current: Evaluation[S]) -> tuple[Evaluation[S], bool]:
    """Return the minimum that is reached from `current`, and whether the search converged.

    Finite differences take an evaluation for each coordinate, so they verify the minimum only where the
    approximate Hessian is not clearly positive definite, as near a variance of 0.
    """
    current, _ = descend_gradient(objective, current)
    spectrum = _decompose_approximation(objective, current)
    decrement = current.gradient @ spectrum.invert_magnitudes(_MIN_EIGENVALUE) @ current.gradient
    if spectrum.eigenvalues.min(initial=1.0) > _MIN_TRUSTED_EIGENVALUE and decrement < 10 * TARGET_DECREMENT:
        return current, True
    minimum = minimize_deviance(objective, current)
    return minimum.evaluation, minimum.decrement < ACCEPTED_DECREMENT


def _compute_rounding_error[S](evaluation: Evaluation[S]) -> float:
    return 1e-10 + 1e-13 * abs(evaluation.deviance) + evaluation.rounding_error


def _search_line[S](objective: Objective[S], current: Evaluation[S], step: Floats) -> Evaluation[S] | None:
    step = step / max(1.0, np.abs(step / objective.get_units(current.point)).max() / _MAX_STEP)
    rounding_error = _compute_rounding_error(current) + current.truncation_error
    for _ in range(_MAX_HALVINGS):
        slope = float(step @ current.gradient)
        trial = objective.evaluate_point(current.point + step, current.state)
        if trial and trial.deviance <= current.deviance + 1e-3 * slope + rounding_error:
            return trial
        if -slope < rounding_error:
            break
        excess = trial.deviance - current.deviance - slope if trial else np.inf
        step = step * min(max(-slope / (2 * excess), 0.2), 0.5)
    return None


def _follow_negative_curvature[S](
    objective: Objective[S], current: Evaluation[S], spectrum: _Spectrum
) -> Evaluation[S] | None:
    """Return a lower point along the direction of most negative curvature, or None if there is none."""
    if spectrum.eigenvalues.min(initial=0.0) > -_FLAT_EIGENVALUE:
        return None
    step = (
        spectrum.directions[:, 0]
        / np.abs(spectrum.directions[:, 0] / objective.get_units(current.point)).max()
    )
    step *= -0.5 if step @ current.gradient > 0 else 0.5
    for _ in range(8):
        trial = objective.evaluate_point(current.point + step, current.state)
        if trial and trial.deviance < current.deviance - 100 * _compute_rounding_error(current):
            return trial
        step /= 3
    return None


def _differentiate_gradient[S](
    objective: Objective[S],
    current: Evaluation[S],
    monitor: Callable[[S], Floats],
    linearize: Callable[[Evaluation[S]], Linearization[S] | None],
) -> tuple[_Spectrum, Floats, bool]:
    """Return the Hessian's spectrum and the Jacobian of `monitor`, and whether all differences were finite.

    The differences follow the eigenvectors of the approximate Hessian, each scaled to a standard
    error, so a large curvature does not add its truncation error to a small one.
    """
    approximation, monitored = _decompose_approximation(objective, current), monitor(current.state)
    lengths = np.linalg.norm(approximation.directions / objective.get_units(current.point)[:, None], axis=0)
    basis = approximation.directions / np.maximum(np.sqrt(np.abs(approximation.eigenvalues)), lengths)
    hessian, jacobian = np.eye(len(basis)), np.zeros((len(basis), len(monitored)))
    is_central, is_finite = current.rounding_error > _MAX_FORWARD_ROUNDING_ERROR, True
    step = min(current.rounding_error ** (1 / 3), _MAX_CENTRAL_STEP) if is_central else _DIFFERENCE_STEP
    evaluate_shift = (None if is_central else linearize(current)) or (
        lambda shift: objective.evaluate_point(current.point + shift, current.state)
    )
    for index, shift in enumerate(step * basis.T):
        upper, lower = evaluate_shift(shift), evaluate_shift(-shift) if is_central else current
        if upper and lower:
            width = 2 * step if is_central else step
            hessian[index] = (upper.gradient - lower.gradient) @ basis / width
            jacobian[index] = (monitor(upper.state) - monitor(lower.state)) / width
        else:
            is_finite = False
    eigenvalues, vectors = _decompose_symmetric((hessian + hessian.T) / 2)
    return _Spectrum(eigenvalues, basis @ vectors), np.linalg.solve(basis.T, jacobian), is_finite
