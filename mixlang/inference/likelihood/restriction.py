"""Fixes a group sd or correlation by a change of coordinates.

A penalty would not be smooth where an sd is 0. The fixed terms are moved to the first rows of their block's
triangular factor, where an sd is one element, and a correlation is the direction of the second row.
"""

from dataclasses import dataclass, replace

import numpy as np

from mixlang.common.arrays import Bools, Floats
from mixlang.inference.likelihood.design import MixedDesign
from mixlang.inference.likelihood.optimizer import Evaluation, Objective
from mixlang.inference.likelihood.parameters import ParameterKey, get_element
from mixlang.ir.evaluate import evaluate_expression
from mixlang.ir.expressions import AxisData

_MIN_INITIAL_SD = 0.05  # in units: the gradient of a squared coordinate is 0 at 0


class CovarianceRestriction:
    """The coordinates of `design` in which the sd or correlation `key` can be held at `value`.

    A point's last coordinates are the covariance parameters, so all indices here are negative.
    """

    def __init__(self, design: MixedDesign, key: ParameterKey, value: float) -> None:
        factor, block = next(
            (factor, block)
            for factor in design.factors
            for block in factor.blocks
            if key.name == block.correlation or (key.name, key.index) in map(get_element, block.sd_parameters)
        )
        columns, size, self._is_correlation = block.columns, len(block.sds), key.name == block.correlation
        elements = [get_element(ref) for ref in block.sd_parameters]
        terms = list(key.index) if self._is_correlation else [elements.index((key.name, key.index))]
        whitening = factor.whitening[columns, columns]
        norms = np.linalg.norm(np.linalg.inv(whitening), axis=0)
        self._rotation = (whitening * norms[:, None])[terms + [t for t in range(size) if t not in terms]]
        indices = np.flatnonzero(factor.basis[:, columns, columns].any(axis=(1, 2)))
        basis, self._indices = factor.basis.copy(), indices - len(factor.basis)
        basis[indices, columns, columns] = np.linalg.inv(self._rotation) @ basis[indices, columns, columns]
        factors = tuple(replace(each, basis=basis) if each is factor else each for each in design.factors)
        self.design, self._value = replace(design, factors=factors), value
        if not self._is_correlation:
            draws = {key.name: np.full((1, *design.model.get_shape(key.name)), value)}
            weight = factor.basis[indices[0], columns.start, columns.start]
            self._value = (
                evaluate_expression(block.sds[terms[0]], AxisData(1), draws).item() * norms[terms[0]] / weight
            )

    def rotate_point(self, point: Floats, *, inverse: bool = False) -> Floats:
        """Return `point` in these coordinates, or with `inverse` in the original ones."""
        root, result, lower = (
            np.zeros_like(self._rotation),
            point.copy(),
            np.tril_indices(len(self._rotation)),
        )
        root[lower] = point[self._indices]
        rotation = np.linalg.inv(self._rotation) if inverse else self._rotation
        root = np.linalg.qr((rotation @ root).T, mode="r").T
        result[self._indices] = (root * np.where(root.diagonal() < 0, -1, 1))[lower]
        return result

    def restrict_objective[S](
        self, inner: Objective[S], point: Floats
    ) -> tuple[RestrictedObjective[S], Floats]:
        """Return `inner` on the coordinates that stay free, and those coordinates of the rotated `point`."""
        matrix, offset, point = np.eye(len(point)), np.zeros(len(point)), point.copy()
        is_squared = np.zeros(len(point), bool)
        if self._is_correlation:
            first, removed, second = self._indices[:3]
            matrix[[removed, second], second] = self._value, np.sqrt(1 - self._value**2)
            point[second] = np.hypot(point[removed], point[second])
            is_squared[[first, second]] = True  # opposite signs would negate the correlation
            point[is_squared] = np.sqrt(
                np.maximum(point, _MIN_INITIAL_SD * inner.get_units(point))[is_squared]
            )
        else:
            removed = self._indices[0]
            offset[removed] = self._value
        is_free = np.ones(len(point), bool)
        is_free[removed] = False
        return RestrictedObjective(inner, matrix[:, is_free], offset, is_free, is_squared[is_free]), point[
            is_free
        ]


def restrict_to_hyperplane[S](
    inner: Objective[S], point: Floats, normal: Floats, value: float
) -> tuple[RestrictedObjective[S], Floats]:
    """Return `inner` where `normal @ x` is `value`, and the free coordinates of the projection of `point`."""
    pivot, size = int(np.abs(normal).argmax()), len(point)
    matrix, offset, is_free = np.eye(size), np.zeros(size), np.arange(size) != pivot
    matrix[pivot], offset[pivot] = -normal / normal[pivot], value / normal[pivot]
    projection = point + normal * (value - normal @ point) / (normal @ normal)
    objective = RestrictedObjective(inner, matrix[:, is_free], offset, is_free, np.zeros(size - 1, bool))
    return objective, projection[is_free]


@dataclass(frozen=True, eq=False)
class RestrictedObjective[S]:
    """`inner` at `offset + matrix @ point`, with the coordinates `is_squared` of `point` squared first."""

    inner: Objective[S]
    matrix: Floats
    offset: Floats
    is_free: Bools
    is_squared: Bools

    def expand_point(self, point: Floats) -> Floats:
        """Return the point of `inner` for `point`."""
        return self.offset + self.matrix @ np.where(self.is_squared, point**2, point)

    def _compute_jacobian(self, point: Floats) -> Floats:
        return self.matrix * np.where(self.is_squared, 2 * point, 1.0)

    def evaluate_point(
        self, point: Floats, previous: tuple[Floats, Evaluation[S]] | None, /
    ) -> Evaluation[tuple[Floats, Evaluation[S]]] | None:
        inner = self.inner.evaluate_point(self.expand_point(point), previous[1].state if previous else None)
        if inner is None:
            return None
        gradient = inner.gradient @ self._compute_jacobian(point)
        return Evaluation(
            point, inner.deviance, gradient, (point, inner), inner.rounding_error, inner.truncation_error
        )

    def approximate_hessian(self, state: tuple[Floats, Evaluation[S]], /) -> Floats:
        point, inner = state
        jacobian, curvature = (
            self._compute_jacobian(point),
            2 * self.is_squared * (inner.gradient @ self.matrix),
        )
        hessian = self.inner.approximate_hessian(inner.state)
        return np.asarray(jacobian.T @ hessian @ jacobian + np.diag(curvature))

    def get_units(self, point: Floats, /) -> Floats:
        units = self.inner.get_units(self.expand_point(point))[self.is_free]
        return np.where(self.is_squared, np.sqrt(units), units)
