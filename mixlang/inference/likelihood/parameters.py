"""The map from a point to the model's parameters.

A point holds each predictor's whitened coefficients, the unconstrained scalars and the covariance parameters.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, combinations, pairwise

import numpy as np

from mixlang.common.arrays import Floats
from mixlang.inference.likelihood.design import MixedDesign, list_estimated_parameters
from mixlang.inference.likelihood.factors import CovarianceBlock, GroupFactor
from mixlang.inference.likelihood.inversion import solve_expression
from mixlang.inference.likelihood.terms import format_reference
from mixlang.ir.evaluate import evaluate_expression
from mixlang.ir.expressions import AxisData, Ref

_DIFFERENCE_STEP = 1e-6


@dataclass(frozen=True)
class ParameterKey:
    """An estimated number: the element `index` of the model's parameter `name`."""

    label: str
    name: str
    index: tuple[int, ...]


class ParameterMap:
    def __init__(self, design: MixedDesign) -> None:
        self._design = design
        sizes = [len(predictor.coefficients) for predictor in design.predictors] + [1] * len(design.scalars)
        ends = [0, *accumulate(sizes)]
        self.input_slices = [slice(start, stop) for start, stop in pairwise(ends)]
        self.size = ends[-1] + (len(design.factors[0].basis) if design.factors else 0)
        self.theta_slice = slice(ends[-1], self.size)
        self.keys = tuple(self._list_keys())
        self.indices = {(key.name, key.index): index for index, key in enumerate(self.keys)}

    def _list_keys(self) -> Iterator[ParameterKey]:
        model = self._design.model
        for ref in list_estimated_parameters(self._design):
            yield ParameterKey(format_reference(model, ref), *get_element(ref))
        for block in (block for factor in self._design.factors for block in factor.blocks):
            if name := block.correlation:
                labels = model.design.dimensions[str(model.parameters[name].dimension)].labels
                for (row, first), (column, second) in combinations(enumerate(labels), 2):
                    yield ParameterKey(f"{name}[{first},{second}]", name, (row, column))

    def compute_inputs(self, point: Floats) -> list[Floats]:
        """Return the inputs of the distribution at `point`, without the group effects."""
        parts, predictors = [point[part] for part in self.input_slices], self._design.predictors
        rows = [each.offset + each.matrix @ part for each, part in zip(predictors, parts, strict=False)]
        return rows + parts[len(predictors) :]

    def get_input_matrix(self, index: int) -> Floats:
        """Return the derivative of input `index` in each row for its coordinates."""
        predictors = self._design.predictors
        return (
            predictors[index].matrix if index < len(predictors) else np.ones((len(self._design.outcome), 1))
        )

    def compute_parameters(self, points: Floats) -> Floats:
        """Return the values of `keys` at each row of `points`."""
        design, values = self._design, np.empty((len(points), len(self.keys)))
        for predictor, part in zip(design.predictors, self.input_slices, strict=False):
            values[:, part] = points[:, part] @ predictor.transform.T
        shift = values[:, self.input_slices[0]] @ design.predictors[0].column_means
        scalar_parts = list(zip(design.input_names, self.input_slices, strict=True))[len(design.predictors) :]
        inputs = {name: points[:, part.start] for name, part in scalar_parts}
        for scalar, (_, part) in zip(design.scalars, scalar_parts, strict=True):
            values[:, part.start] = (
                evaluate_expression(scalar.expr, AxisData(1), inputs)[:, 0] + shift * scalar.is_threshold
            )
        for factor in design.factors:
            flat = points[:, self.theta_slice] @ factor.basis.reshape(len(factor.basis), -1)
            roots = factor.whitening @ flat.reshape(-1, *factor.whitening.shape)
            for block in factor.blocks:
                self._fill_block(values, block, roots[:, block.columns])
        return values

    def compute_bounds(self) -> Floats:
        """Return the lower and upper bound of each of `keys`, as rows."""
        design, infinities = self._design, np.array([-np.inf, np.inf])
        bounds = np.tile(infinities, (len(self.keys), 1))
        for scalar in (scalar for scalar in design.scalars if not scalar.is_threshold):
            inputs = dict.fromkeys(design.input_names, infinities)
            bounds[self.indices[get_element(scalar.ref)]] = evaluate_expression(
                scalar.expr, AxisData(1), inputs
            )[:, 0]
        for block in (block for factor in design.factors for block in factor.blocks):
            for expr, ref in zip(block.sds, block.sd_parameters, strict=True):
                bounds[self.indices[get_element(ref)]] = np.sort(
                    solve_expression(expr, np.array([0, np.inf]))
                )
        bounds[[len(key.index) == 2 for key in self.keys]] = -1, 1
        return bounds

    def _fill_block(self, values: Floats, block: CovarianceBlock, roots: Floats) -> None:
        sds = np.sqrt((roots * roots).sum(axis=2))
        for expr, ref, sd in zip(block.sds, block.sd_parameters, sds.T, strict=True):
            values[:, self.indices[get_element(ref)]] = solve_expression(expr, sd)
        if block.correlation:
            directions = roots / np.where(sds > 0, sds, 1.0)[:, :, None]
            correlations = np.clip(directions @ directions.mT, -1.0, 1.0)
            for pair in combinations(range(len(block.sds)), 2):
                values[:, self.indices[block.correlation, pair]] = correlations[:, *pair]

    def linearize_parameters(self, point: Floats, units: Floats) -> tuple[Floats, Floats]:
        """Return the values of `keys` at `point`, and their Jacobian as (keys, coordinates)."""
        steps = _DIFFERENCE_STEP * units
        values = self.compute_parameters(
            np.concatenate([point + (shifts := np.diag(steps)), point - shifts, point[None]])
        )
        jacobian = (values[: self.size] - values[self.size : -1]).T / (2 * steps)
        for predictor, part in zip(self._design.predictors, self.input_slices, strict=False):
            jacobian[part, part] = predictor.transform
        return values[-1].copy(), jacobian


def get_element(ref: Ref) -> tuple[str, tuple[int, ...]]:
    """Return the parameter name and array index of the scalar or vector element `ref`."""
    return ref.name, (ref.index,) if isinstance(ref.index, int) else ()


def fit_roots(factors: Sequence[GroupFactor], roots: Sequence[Floats]) -> Floats:
    """Return the covariance parameters at which the T of `factors` are closest to `roots`."""
    if not factors:
        return np.empty(0)
    basis = np.hstack([factor.basis.reshape(len(factor.basis), -1) for factor in factors])
    return np.asarray(basis @ np.concatenate([root.ravel() for root in roots]) / (basis**2).sum(axis=1))
