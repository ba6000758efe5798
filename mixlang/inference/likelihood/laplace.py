"""The deviance with the group effects integrated out by the Laplace approximation or adaptive quadrature.

The approximation uses the observed curvature at the conditional modes. The gradient follows the modes by
the implicit function theorem, which takes one more solve with the same Cholesky factor.

The search for the modes starts from the previous point's quadratic model. After a long step it stops early,
and the same solve corrects the deviance and the gradient for the remaining error.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import combinations_with_replacement, product
from operator import add, matmul
from typing import TYPE_CHECKING

import numpy as np
from scipy import special

from mixlang.common.arrays import Floats
from mixlang.inference.likelihood.cholesky import BlockedCholesky
from mixlang.inference.likelihood.design import MixedDesign
from mixlang.inference.likelihood.effects import ConditionalModes, GroupEffects, PairArrays, RowWeights
from mixlang.inference.likelihood.initialization import StartingPoint
from mixlang.inference.likelihood.optimizer import Evaluation
from mixlang.inference.likelihood.parameters import ParameterMap

if TYPE_CHECKING:
    from mixlang.inference.likelihood.density import RowDensity, RowTerms

_MAX_NEWTON_STEPS = 200
_MODE_DECREMENT = 1e-16
_MAX_MODE_DECREMENT = 0.1
_RELATIVE_MODE_DECREMENT = 1e-2  # times the square of the predicted change of the deviance
_MAX_CHORD_CHANGE = 1.0  # of the deviance: below this, the previous factor predicts the modes
_ROUNDING_DECREMENT = 1e-10  # below this, a Newton step that gains little has reached rounding error
_DIFFERENCE_STEP = 1e-5


@dataclass(frozen=True, eq=False)
class _ModeSearch:
    modes: ConditionalModes
    inputs: list[Floats]  # with the group effects at their modes
    penalized_deviance: float
    score: Floats  # the gradient of the log density for the coefficients L u
    terms: RowTerms
    gradient: Floats  # of the log joint density for u
    step: Floats  # the Newton step that was not taken
    error: float  # its decrement, or 0 if the search converged


@dataclass(frozen=True, eq=False)
class _Integral:
    """The deviance without log det H, and the terms of its gradient."""

    deviance: float
    row_gradients: list[Floats]  # for each input, with the modes and H held fixed
    root_gradients: list[Floats]  # likewise, for each T
    mode_gradient: Floats
    inverse: PairArrays  # the derivative of the whole deviance for H


@dataclass(frozen=True, eq=False)
class LaplaceState:
    point: Floats
    gradient: Floats
    terms: RowTerms
    modes: ConditionalModes
    inputs: list[Floats]
    score: Floats
    root_gradients: list[Floats]


class LaplaceObjective:
    def __init__(
        self,
        design: MixedDesign,
        parameters: ParameterMap,
        effects: GroupEffects,
        start: StartingPoint,
        density: RowDensity,
        quadrature_points: int,
    ) -> None:
        self._design, self._parameters, self._effects, self._start = design, parameters, effects, start
        self._density, self._grouped = density, list(enumerate(design.grouped))
        self._quadrature = special.roots_hermitenorm(quadrature_points) if quadrature_points > 1 else None

    def get_units(self, point: Floats, /) -> Floats:
        return self._start.get_units(point)

    def _add_group_effects(
        self, inputs: Sequence[Floats], roots: Sequence[Floats], spherical: Floats
    ) -> list[Floats]:
        result, coefficients = list(inputs), self._effects.apply_roots(roots, spherical)
        for position, index in self._grouped:
            result[index] = inputs[index] + self._effects.matrices[position] @ coefficients
        return result

    def _project_rows(self, rows: Sequence[Floats]) -> Floats:
        """Return Z' times `rows`, which has one array for each predictor with group effects."""
        parts = list(map(matmul, self._effects.transposes, rows, strict=False))
        return reduce(add, parts) if parts else np.zeros(self._effects.layout.size)

    def _factor_curvature(
        self, roots: Sequence[Floats], weights: RowWeights
    ) -> tuple[PairArrays | None, BlockedCholesky]:
        """Return Z'WZ and the factor of H. If H is indefinite, return None and the factor for |W|."""
        effects = self._effects
        cross_products = effects.compute_cross_products(weights)
        try:
            return cross_products, effects.factor_precision(roots, cross_products)
        except np.linalg.LinAlgError:
            magnitudes = {key: np.abs(weight) for key, weight in weights.items() if key[0] == key[1]}
            return None, effects.factor_precision(roots, effects.compute_cross_products(magnitudes))

    def _find_modes(
        self, fixed_inputs: list[Floats], roots: list[Floats], spherical: Floats, tolerance: float
    ) -> _ModeSearch | None:
        """Maximise the joint density over u from `spherical`, to the decrement `tolerance`."""
        step, best_deviance, last_decrement = spherical, np.inf, np.inf
        for _ in range(_MAX_NEWTON_STEPS):
            inputs = self._add_group_effects(fixed_inputs, roots, spherical)
            terms = self._density.compute_newton_terms(inputs)
            deviance = float(spherical @ spherical - 2 * terms[()].sum())
            if not (np.isfinite(deviance) and deviance <= best_deviance + 1e-9 * (1 + abs(deviance))):
                if not step.any():
                    return None
                step = step / 2
                spherical = spherical - step
                continue
            score = self._project_rows([terms[index,] for _, index in self._grouped])
            weights = {(a, b): -terms[i, j] for (a, i), (b, j) in product(self._grouped, repeat=2)}
            try:
                cross_products, factor = self._factor_curvature(roots, weights)
            except np.linalg.LinAlgError:
                return None
            gradient = self._effects.apply_roots(roots, score, transpose=True) - spherical
            step = factor.solve_system(gradient)
            if not np.isfinite(decrement := float(step @ gradient)):
                return None
            is_converged = decrement < _MODE_DECREMENT or last_decrement / 4 < decrement < _ROUNDING_DECREMENT
            if is_converged or (decrement < tolerance and cross_products is not None):
                if cross_products is None:
                    return None
                inverse = factor.compute_selected_inverse()
                modes = ConditionalModes(roots, spherical, cross_products, factor, inverse)
                return _ModeSearch(
                    modes, inputs, deviance, score, terms, gradient, step, 0.0 if is_converged else decrement
                )
            spherical, best_deviance, last_decrement = spherical + step, deviance, decrement
        return None

    def _predict_modes(
        self, fixed_inputs: list[Floats], roots: list[Floats], previous: LaplaceState, is_near: bool
    ) -> Floats:
        """Return the modes under the quadratic expansion of the log density at `previous`."""
        effects, modes, terms = self._effects, previous.modes, previous.terms
        inputs = self._add_group_effects(fixed_inputs, roots, modes.spherical)
        shifts = list(enumerate(map(np.subtract, inputs, previous.inputs, strict=True)))
        rows = [sum((terms[a, c] * shift for c, shift in shifts), terms[a,]) for _, a in self._grouped]
        gradient = effects.apply_roots(roots, self._project_rows(rows), transpose=True) - modes.spherical
        try:
            factor = modes.factor if is_near else effects.factor_precision(roots, modes.cross_products)
        except np.linalg.LinAlgError:
            return modes.spherical
        predicted = modes.spherical + factor.solve_system(gradient)
        return predicted if np.isfinite(predicted).all() else modes.spherical

    def _search_modes(self, point: Floats, previous: LaplaceState | None) -> _ModeSearch | None:
        """Find the modes at `point`, as accurately as its distance from `previous` requires."""
        roots = self._effects.build_roots(point[self._parameters.theta_slice])
        inputs, tolerance = self._parameters.compute_inputs(point), _MAX_MODE_DECREMENT
        initial = np.zeros(self._effects.layout.size)
        if previous:
            change = abs(float((point - previous.point) @ previous.gradient))
            initial = self._predict_modes(inputs, roots, previous, change < _MAX_CHORD_CHANGE)
            tolerance = min(tolerance, _RELATIVE_MODE_DECREMENT * change**2)
        return self._find_modes(inputs, roots, initial, 0.0 if self._quadrature else tolerance)

    def evaluate_point(
        self, point: Floats, previous: LaplaceState | None, /
    ) -> Evaluation[LaplaceState] | None:
        effects, parameters = self._effects, self._parameters
        if (search := self._search_modes(point, previous)) is None:
            return None
        modes, roots, inputs = search.modes, search.modes.roots, range(len(search.inputs))
        terms = (
            search.terms
            if self._density.has_one_pass
            else self._density.compute_gradient_terms(search.inputs)
        )
        if self._quadrature:
            integral = self._integrate_levels(search, *self._quadrature)
        else:
            scores = [-2 * terms[index,] for index in inputs]
            root_gradients = [np.zeros(root.shape) for root in roots]
            effects.add_outer_products(root_gradients, -2 * search.score, modes.spherical)
            integral = _Integral(
                search.penalized_deviance, scores, root_gradients, -2 * search.gradient, modes.inverse
            )
        # `indirect` is the derivative for each input that passes through H, and then through the modes too.
        indirect = [np.zeros(len(self._design.outcome)) for _ in inputs]
        for (a, first), (b, second) in combinations_with_replacement(self._grouped, 2):
            covariance = effects.compute_row_covariance(roots, integral.inverse, a, b) * (1 if a == b else 2)
            for index in inputs:
                indirect[index] -= covariance * terms[first, second, index]
        projected = self._project_rows([indirect[index] for _, index in self._grouped])
        mode_gradient = integral.mode_gradient + effects.apply_roots(roots, projected, transpose=True)
        adjoint = modes.factor.solve_system(mode_gradient)
        shifts = self._add_group_effects([np.zeros(1)] * len(inputs), roots, adjoint)
        for (_, grouped), index in product(self._grouped, inputs):
            indirect[index] += shifts[grouped] * terms[grouped, index]
        root_gradients = effects.differentiate_log_determinant(roots, modes.cross_products, integral.inverse)
        root_gradients = [
            left + right for left, right in zip(root_gradients, integral.root_gradients, strict=True)
        ]
        projected = self._project_rows([indirect[index] for _, index in self._grouped])
        effects.add_outer_products(root_gradients, projected, modes.spherical)
        effects.add_outer_products(root_gradients, search.score, adjoint)
        parts = [(integral.row_gradients[c] + indirect[c]) @ parameters.get_input_matrix(c) for c in inputs]
        gradient = np.concatenate([*parts, effects.project_gradients(root_gradients)])
        deviance = integral.deviance + modes.factor.log_determinant
        deviance += float(mode_gradient @ search.step) + search.error
        if not (np.isfinite(deviance) and np.isfinite(gradient).all()):
            return None
        state = LaplaceState(point, gradient, terms, modes, search.inputs, search.score, root_gradients)
        return Evaluation(point, deviance, gradient, state, modes.factor.rounding_error, search.error)

    def _integrate_levels(self, search: _ModeSearch, nodes: Floats, weights: Floats) -> _Integral:
        """Integrate each level's one effect by Gauss-Hermite quadrature about its mode."""
        modes, (factor,), outcome = search.modes, self._design.factors, self._design.outcome
        root, sds = modes.roots[0].item(), np.sqrt(modes.inverse[0].ravel())
        offsets = nodes[:, None] * sds
        points = modes.spherical + offsets
        log_terms = (np.log(weights / np.sqrt(2 * np.pi)) + nodes**2 / 2)[:, None] - points**2 / 2
        scores = np.empty((len(nodes), len(search.inputs), len(outcome)))
        for node, offset in enumerate(offsets):
            terms = self._density.compute_scores(self._add_group_effects(search.inputs, modes.roots, offset))
            log_terms[node] += np.bincount(factor.codes, terms[()], factor.level_count)
            scores[node] = [terms[index,] for index in range(len(search.inputs))]
        log_integrals = special.logsumexp(log_terms, axis=0)
        probabilities = np.exp(log_terms - log_integrals)
        row_probabilities = probabilities[:, None, factor.codes]
        scores = np.where(row_probabilities > 0, scores * row_probabilities, 0.0)
        level_scores = np.array(
            [self._project_rows([each[index] for _, index in self._grouped]) for each in scores]
        )
        slopes = root * level_scores - probabilities * points
        return _Integral(
            -2 * float(log_integrals.sum()),
            list(-2 * scores.sum(axis=0)),
            [np.full((1, 1), -2 * (level_scores * points).sum())],
            -2 * slopes.sum(axis=0),
            [modes.inverse[0] * (1 + (slopes * offsets).sum(axis=0))],
        )

    def _differentiate_scores(self, state: LaplaceState, index: int) -> list[Floats]:
        """Return the derivative of each input's score for the input `index`."""
        others = range(len(state.inputs))
        if index in self._design.grouped:
            return [state.terms[index, other] for other in others]
        units = self._start.units[self._parameters.input_slices[index]]
        step = _DIFFERENCE_STEP * units.max(initial=0.0) or _DIFFERENCE_STEP
        shifted = self._density.compute_scores(
            [*state.inputs[:index], state.inputs[index] + step, *state.inputs[index + 1 :]]
        )
        return [(shifted[other,] - state.terms[other,]) / step for other in others]

    def approximate_hessian(self, state: LaplaceState, /) -> Floats:
        """Return the Hessian of the penalised deviance, with average information for the covariances."""
        effects, parameters, modes = self._effects, self._parameters, state.modes
        theta = parameters.theta_slice
        directions = effects.compute_directions(modes.roots, state.score) / np.sqrt(2)
        # Each block is an input, some coordinates, and the input's derivative for those in each row.
        blocks = [(c, part, parameters.get_input_matrix(c)) for c, part in enumerate(parameters.input_slices)]
        blocks += [
            (index, theta, effects.matrices[position] @ directions) for position, index in self._grouped
        ]
        hessian = np.zeros((parameters.size, parameters.size))
        projected = np.zeros((effects.layout.size, parameters.size))
        for index in range(len(state.inputs)):
            weights = [-each[:, None] for each in self._differentiate_scores(state, index)]
            for _, columns, right in (block for block in blocks if block[0] == index):
                for other, rows, left in blocks:
                    hessian[rows, columns] += left.T @ (weights[other] * right)
                for position, other in self._grouped:
                    projected[:, columns] += effects.transposes[position] @ (weights[other] * right)
        projected = effects.apply_roots(modes.roots, projected, transpose=True)
        hessian -= projected.T @ modes.factor.solve_system(projected)
        hessian += hessian.T
        # Far below the optimum, the full negative curvature leaves almost none and the step overshoots.
        curvature = effects.compute_root_curvature(modes.roots, state.root_gradients)
        damping = np.where(curvature.diagonal() < 0, 0.8, 1.0)
        hessian[theta, theta] += curvature * damping * damping[:, None]
        return hessian
