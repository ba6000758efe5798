"""Spline bases with their roughness penalties, before any constraint. See Wood (2017), chapter 5."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from mixlang.common.arrays import Floats
from mixlang.common.errors import MixlangError
from mixlang.model_data.bases.inputs import BasisInput, BasisState, stack_numeric, validate_distinct_count

MAX_THIN_PLATE_KNOTS = 2_000
_BLOCK_CELLS = 1 << 21


@dataclass(frozen=True, eq=False)
class Margin:
    """A spline basis: the functions of `state`, times `transform`. `values` are on the fitted rows."""

    state: BasisState
    transform: Floats
    values: Floats
    penalty: Floats
    null_count: int  # of the functions that have no penalty

    def apply_transform(self, matrix: Floats) -> Margin:
        """Return the basis whose columns are this one's times `matrix`."""
        return replace(
            self,
            transform=self.transform @ matrix,
            values=self.values @ matrix,
            penalty=matrix.T @ self.penalty @ matrix,
        )

    def export_state(self) -> BasisState:
        """Return the state from which `evaluate_margin` computes this basis."""
        return self.state | {"transform": self.transform.tolist()}


def learn_margin(kind: str, inputs: Sequence[BasisInput], size: int) -> Margin:
    """Return the basis `kind` ("tp", "cr" or "cc") of dimension `size` for `inputs`."""
    points = stack_numeric(inputs)
    if len(inputs) > (maximum := 2 if kind == "tp" else 1):
        message = f'The basis "{kind}" takes at most {maximum} of the {len(inputs)} predictors.'
        raise MixlangError(message, fix="use a tensor product, `t2`")
    if size < (minimum := 4 if kind == "cc" else len(inputs) + 2):
        raise MixlangError(f'`k` must be at least {minimum} for this "{kind}" basis, got {size}.')
    distinct = np.unique(points, axis=0)
    validate_distinct_count(inputs, len(distinct), size, f"k={size}")
    if kind == "tp":
        return _learn_thin_plate(points, distinct, size)
    knots = np.quantile(distinct[:, 0], np.linspace(0, 1, size))
    state, identity = {"kind": kind, "knots": knots.tolist()}, np.eye(size - (kind == "cc"))
    # The second derivative is linear between knots, so two Gauss points integrate its square exactly.
    widths = np.diff(knots)
    nodes = np.concatenate([knots[:-1] + widths * (0.5 + side / np.sqrt(12)) for side in (-1, 1)])
    curvature = _evaluate_cubic(kind, knots, identity, nodes, derivative=2)
    penalty = curvature.T @ (np.tile(widths / 2, 2)[:, None] * curvature)
    values = _evaluate_cubic(kind, knots, identity, points[:, 0])
    return Margin(state, identity, values, penalty, 1 if kind == "cc" else 2)


def evaluate_margin(state: BasisState, points: Floats) -> Floats:
    """Return the basis of `state` at `points`, which has a column for each predictor."""
    knots, transform = np.array(state["knots"]), np.array(state["transform"])
    if state["kind"] == "tp":
        return _evaluate_thin_plate(knots, transform, points - state["center"])
    return _evaluate_cubic(state["kind"], knots, transform, points[:, 0])


def _evaluate_cubic(kind: str, knots: Floats, heights: Floats, x: Floats, derivative: int = 0) -> Floats:
    """Interpolate `heights` at `knots`. Beyond them, "cc" repeats and "cr" is linear."""
    from scipy.interpolate import CubicSpline

    if kind == "cc":
        return np.asarray(
            CubicSpline(knots, np.vstack([heights, heights[:1]]), bc_type="periodic")(x, derivative)
        )
    spline, inside = CubicSpline(knots, heights, bc_type="natural"), x.clip(knots[0], knots[-1])
    return np.asarray(spline(inside, derivative) + (x - inside)[:, None] * spline(inside, derivative + 1))


def _compute_radial(points: Floats, knots: Floats) -> Floats:
    """Return the thin-plate kernel of order 2 between `points` and `knots`, in one or two dimensions."""
    from scipy.spatial.distance import cdist
    from scipy.special import xlogy

    squared = cdist(points, knots, "sqeuclidean")
    if knots.shape[1] == 1:
        return np.asarray(squared * np.sqrt(squared) / 12)
    return np.asarray(xlogy(squared, squared) / (16 * np.pi))


def _evaluate_thin_plate(knots: Floats, transform: Floats, points: Floats) -> Floats:
    radial, constant, linear = np.split(transform, [len(knots), len(knots) + 1])
    values, step = constant + points @ linear, _BLOCK_CELLS // len(knots)
    for start in range(0, len(points), step):
        values[start : start + step] += _compute_radial(points[start : start + step], knots) @ radial
    return values


def _learn_thin_plate(points: Floats, distinct: Floats, size: int) -> Margin:
    """Truncate the thin-plate spline on the `distinct` points to rank `size` (Wood 2003)."""
    from scipy.linalg import block_diag

    if len(distinct) > MAX_THIN_PLATE_KNOTS:
        distinct = distinct[np.linspace(0, len(distinct) - 1, MAX_THIN_PLATE_KNOTS).round().astype(int)]
    center = points.mean(axis=0)
    knots, null_count = distinct - center, 1 + points.shape[1]
    polynomials = np.column_stack([np.ones(len(knots)), knots])
    if np.linalg.matrix_rank(polynomials / np.abs(polynomials).max(axis=0).clip(1e-300)) < null_count:
        raise MixlangError("The two predictors of this smooth lie on a line.", fix="smooth one of them")
    eigenvalues, eigenvectors = _find_dominant_eigenvectors(_compute_radial(knots, knots), size)
    # The columns are rescaled below, so the prior depends on which basis of this null space is taken.
    # Householder reflections from the last row give that of brms.
    orthogonal = np.linalg.qr((eigenvectors.T @ polynomials)[::-1], mode="complete").Q
    null_space = orthogonal[::-1, ::-1][:, : size - null_count]
    transform = block_diag(eigenvectors @ null_space, np.eye(null_count))
    penalty = block_diag(
        null_space.T @ (eigenvalues[:, None] * null_space), np.zeros((null_count, null_count))
    )
    values = _evaluate_thin_plate(knots, transform, points - center)
    state = {"kind": "tp", "knots": knots.tolist(), "center": center.tolist()}
    margin = Margin(state, transform, values, penalty, null_count)
    return margin.apply_transform(np.diag(np.mean(values**2, axis=0) ** -0.5))


def _find_dominant_eigenvectors(matrix: Floats, count: int) -> tuple[Floats, Floats]:
    """Return the `count` eigenpairs of `matrix` of largest magnitude, in descending order of value."""
    from scipy.sparse.linalg import eigsh

    if len(matrix) > 20 * count:
        values, vectors = eigsh(matrix, count, v0=np.random.default_rng(0).normal(size=len(matrix)))
    else:
        values, vectors = np.linalg.eigh(matrix)
    selected = np.argsort(-np.abs(values))[:count]
    selected = selected[np.argsort(-values[selected])]
    return values[selected], vectors[:, selected]
