"""The profiled deviance of a normal outcome with a linear mean, for ML and REML.

The mean's coefficients are profiled out. So is the residual sd if it is one parameter times known weights:
a point is then the covariance parameters relative to that sd. Otherwise it is all other coordinates.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import lapack

from mixlang.common.arrays import Floats
from mixlang.common.errors import MixlangError
from mixlang.functions.registry import FUNCTIONS
from mixlang.inference.likelihood.design import MixedDesign
from mixlang.inference.likelihood.effects import ConditionalModes, GroupEffects, PairArrays
from mixlang.inference.likelihood.information import (
    apply_directions,
    compute_ml_information,
    compute_relative_directions,
    compute_reml_correction,
)
from mixlang.inference.likelihood.initialization import StartingPoint
from mixlang.inference.likelihood.inversion import solve_expression
from mixlang.inference.likelihood.moments import compute_level_moments, estimate_residual_variance
from mixlang.inference.likelihood.optimizer import Evaluation, Linearization
from mixlang.inference.likelihood.parameters import ParameterMap, fit_roots
from mixlang.ir.evaluate import evaluate_expression
from mixlang.ir.expressions import Apply, Const, Expr, Ref, find_refs

_DIFFERENCE_STEP = 1e-5
_MIN_RELATIVE_RESIDUAL = 1e-14
_MIN_EXACT_PARAMETERS = 3  # for fewer, finite differences of the gradient cost less than the exact Hessian
_ONE = np.ones(1)


@dataclass(frozen=True, eq=False)
class _WeightedProducts:
    weights: Floats
    log_weight_sum: float
    cross_products: PairArrays
    projections: Floats  # Z'W[X y]


@dataclass(frozen=True, eq=False)
class NormalState:
    point: Floats
    modes: ConditionalModes
    root_gradients: list[Floats]
    weights: Floats
    weight_jacobian: Floats  # of the log weights, as (rows, coordinates before the covariance parameters)
    residuals: Floats
    design_residuals: Floats  # inv(W) inv(V) X
    design_solutions: Floats  # minus the derivative of the spherical modes for `coefficients`
    score: Floats  # Z'W residuals
    penalized_sum: float
    coefficients: Floats  # whitened
    unscaled_covariance: Floats  # of `coefficients`, for a residual variance of 1


@dataclass(frozen=True, eq=False)
class _Information:
    """Products of the variates at `state`: the derivatives of V, times inv(V) times the residuals."""

    state: NormalState
    average: Floats  # the average information for a known residual variance
    hessian: Floats
    crossed: Floats  # with the design
    slopes: Floats  # with the residuals


class NormalObjective:
    """`constraint` is a pair (c, value) that fixes `c @ coefficients`."""

    def __init__(
        self,
        design: MixedDesign,
        parameters: ParameterMap,
        effects: GroupEffects,
        start: StartingPoint,
        *,
        reml: bool,
        profile_scale: bool = True,
        constraint: tuple[Floats, float] | None = None,
    ) -> None:
        self._design, self._parameters, self._effects, self._start = design, parameters, effects, start
        self._reml, self._constraint = reml, constraint
        mean, sd = design.predictors[0], design.family.args["sd"]
        assert not isinstance(sd, tuple)
        self._sd, self.coefficient_count = sd, len(mean.coefficients)
        # Subtracting the least-squares fit keeps a large mean from cancelling in the sums of squares.
        outcome = design.outcome - mean.offset
        self._least_squares = outcome @ mean.matrix / len(outcome)
        self._columns = np.column_stack([mean.matrix, outcome - mean.matrix @ self._least_squares])
        self.residual_df = len(outcome) - reml * self.coefficient_count
        self._constant = -2 * reml * float(np.log(np.abs(mean.transform.diagonal())).sum())
        self._scale, known_sd = _split_scale(design, sd) if profile_scale else (None, sd)
        self._information: _Information | None = None  # the last one, which the verification needs again
        self._fixed_products = None
        if not find_refs(known_sd):
            self._fixed_products = self._compute_products(
                evaluate_expression(known_sd, design.axis_data, {})[0]
            )
        if find_refs(sd):
            self._validate_residual_variance(known_sd)

    @property
    def is_profiled(self) -> bool:
        return self._scale is not None

    def _validate_residual_variance(self, known_sd: Expr) -> None:
        design, span = self._design, self._design.model.likelihoods[0].span
        residual_norm, outcome_norm = np.linalg.norm(self._columns[:, -1]), np.linalg.norm(design.outcome)
        if (
            residual_norm <= _MIN_RELATIVE_RESIDUAL * outcome_norm
            or len(design.outcome) <= self.coefficient_count
        ):
            message = "The population effects fit the outcome exactly, so the likelihood has no maximum."
            raise MixlangError(message, span, "remove terms or add rows")
        for factor in design.factors if isinstance(known_sd, Const) else ():
            if factor.level_count == len(design.outcome) and (np.ptp(factor.values[0], axis=1) == 0).any():
                raise MixlangError(
                    f"The grouping factor `{factor.name}` has one row per level, "
                    "so its sd cannot be separated from the residual sd.",
                    span,
                    f"remove the effect of `{factor.name}`",
                )

    def _compute_products(self, sd: Floats) -> _WeightedProducts:
        weights = np.broadcast_to(sd**-2.0, self._design.outcome.shape)
        projections = self._effects.transposes[0] @ (self._columns * weights[:, None])
        cross_products = self._effects.compute_cross_products({(0, 0): weights})
        return _WeightedProducts(weights, float(np.log(weights).sum()), cross_products, projections)

    def _compute_sd(self, inputs: list[Floats]) -> Floats:
        return _evaluate_with_inputs(self._design, self._sd, inputs)

    def _compute_weights(self, point: Floats) -> tuple[_WeightedProducts, Floats]:
        """Return the weighted products at `point`, and the Jacobian of the log weights."""
        jacobians = [np.empty((len(self._columns), 0))]
        if self._fixed_products:
            return self._fixed_products, jacobians[0]
        inputs = self._parameters.compute_inputs(np.concatenate([self._least_squares, point]))
        for index, part in list(enumerate(self._parameters.input_slices))[1:]:
            step = _DIFFERENCE_STEP * self._start.units[part].max(initial=0.0) or _DIFFERENCE_STEP
            upper, lower = (
                self._compute_sd([*inputs[:index], inputs[index] + shift, *inputs[index + 1 :]])
                for shift in (step, -step)
            )
            jacobians.append(
                (np.log(lower / upper) / step)[:, None] * self._parameters.get_input_matrix(index)
            )
        sd = self._compute_sd(inputs)
        return self._compute_products(np.where(sd > 0, sd, np.nan)), np.hstack(jacobians)

    def evaluate_point(
        self, point: Floats, previous: NormalState | None, /
    ) -> Evaluation[NormalState] | None:
        effects, count = self._effects, self.coefficient_count
        products, weight_jacobian = self._compute_weights(point)
        weights, roots = products.weights, effects.build_roots(point[weight_jacobian.shape[1] :])
        try:
            factor = effects.factor_precision(roots, products.cross_products)
            solutions = factor.solve_system(effects.apply_roots(roots, products.projections, transpose=True))
            remainders = self._columns - effects.matrices[0] @ effects.apply_roots(roots, solutions)
            weighted = remainders * weights[:, None]
            gram = remainders.T @ weighted + solutions.T @ solutions
            pivots, covariance = _invert_positive_definite(gram[:count, :count])
        except np.linalg.LinAlgError:
            return None
        shift = self._apply_constraint(covariance @ gram[:count, count], covariance)
        combination = np.concatenate([-shift, _ONE])
        residuals, spherical = remainders @ combination, solutions @ combination
        penalized_sum = float(residuals @ (weights * residuals) + spherical @ spherical)
        variance = penalized_sum / self.residual_df if self._scale else 1.0
        deviance = (
            factor.log_determinant - products.log_weight_sum + self._constant + penalized_sum / variance
        )
        deviance += self.residual_df * np.log(2 * np.pi * variance) + 2 * self._reml * np.log(pivots).sum()
        # The derivative of the deviance for `gram`, which is all that depends on X and y.
        adjoint = combination[:, None] * (combination / variance)
        adjoint[:count, :count] += self._reml * covariance
        inverse, scores = factor.compute_selected_inverse(), effects.transposes[0] @ weighted
        root_gradients = effects.differentiate_log_determinant(roots, products.cross_products, inverse)
        effects.add_outer_products(root_gradients, scores @ (-2 * adjoint), solutions)
        gradient = effects.project_gradients(root_gradients)
        if weight_jacobian.size:
            leverages = effects.compute_row_covariance(roots, inverse, 0, 0) * weights
            row_gradient = leverages + np.einsum("np,np->n", remainders @ adjoint, weighted) - 1
            gradient = np.concatenate([row_gradient @ weight_jacobian, gradient])
        if not (np.isfinite(deviance) and np.isfinite(gradient).all()):
            return None
        state = NormalState(
            point,
            ConditionalModes(roots, spherical, products.cross_products, factor, inverse, variance),
            root_gradients,
            weights,
            weight_jacobian,
            residuals,
            remainders[:, :count],
            solutions[:, :count],
            scores @ combination,
            penalized_sum,
            self._least_squares + shift,
            covariance,
        )
        return Evaluation(point, float(deviance), gradient, state, factor.rounding_error)

    def _apply_constraint(self, shift: Floats, covariance: Floats) -> Floats:
        if self._constraint is None:
            return shift
        contrast, value = self._constraint
        direction = covariance @ contrast
        return shift + direction * float(
            (value - contrast @ (self._least_squares + shift)) / (contrast @ direction)
        )

    def _compute_information(self, state: NormalState) -> _Information:
        if self._information and self._information.state is state:
            return self._information
        effects, modes = self._effects, state.modes
        variates = effects.matrices[0] @ effects.compute_directions(modes.roots, state.score)
        if state.weight_jacobian.size:
            variates = np.hstack([-state.weight_jacobian * state.residuals[:, None], variates])
        weighted = variates * state.weights[:, None]
        projected = effects.apply_roots(modes.roots, effects.transposes[0] @ weighted, transpose=True)
        crossed, slopes = state.design_residuals.T @ weighted, state.residuals @ weighted
        average = variates.T @ weighted - projected.T @ modes.factor.solve_system(projected)
        average = (average - crossed.T @ state.unscaled_covariance @ crossed) / modes.variance
        hessian = average - self.is_profiled * slopes[:, None] * slopes / (
            state.penalized_sum * modes.variance
        )
        first = state.weight_jacobian.shape[1]
        hessian[first:, first:] += effects.compute_root_curvature(modes.roots, state.root_gradients)
        self._information = _Information(state, average, hessian, crossed, slopes)
        return self._information

    def approximate_hessian(self, state: NormalState, /) -> Floats:
        """Return the average information matrix at `state` (Gilmour, Thompson and Cullis, 1995)."""
        return self._compute_information(state).hessian

    def linearize_evaluation(self, current: Evaluation[NormalState]) -> Linearization[NormalState] | None:
        """Return the first-order expansion of the gradient, coefficients and variances about `current`.

        Return None if the exact Hessian is not available.
        """
        state, effects = current.state, self._effects
        if not self._fixed_products or self._constraint or effects.parameter_count < _MIN_EXACT_PARAMETERS:
            return None
        information, modes = self._compute_information(state), state.modes
        directions = compute_relative_directions(
            effects, modes, information.hessian.diagonal(), self.coefficient_count
        )
        if directions is None:
            return None
        solutions, covariance = state.design_solutions, state.unscaled_covariance
        moved = apply_directions(effects, directions, solutions)
        # The average information is the mean of the observed and the expected one.
        hessian = (
            information.hessian + information.average - compute_ml_information(effects, modes, directions)
        )
        if self._reml and self.coefficient_count:
            hessian -= compute_reml_correction(modes, solutions, moved, covariance)
        covariance_jacobian = (covariance @ solutions.T @ moved @ covariance).T
        variance_gradient = -information.slopes * self.is_profiled / self.residual_df

        def extrapolate_evaluation(shift: Floats) -> Evaluation[NormalState]:
            shifted = replace(
                state,
                point=state.point + shift,
                modes=replace(modes, variance=modes.variance + float(variance_gradient @ shift)),
                coefficients=state.coefficients - covariance @ (information.crossed @ shift),
                unscaled_covariance=covariance + covariance_jacobian @ shift,
            )
            return Evaluation(
                shifted.point, current.deviance, current.gradient + hessian @ shift, shifted, 0.0
            )

        return extrapolate_evaluation

    def get_units(self, point: Floats, /) -> Floats:
        return self._relative_unit + np.abs(point) if self._scale else self._start.get_units(point)

    @property
    def _relative_unit(self) -> float:
        assert self._fixed_products
        return float(np.exp(-self._fixed_products.log_weight_sum / (2 * len(self._columns))))

    def estimate_start(self) -> Floats:
        """Return a point with the ANOVA estimates of the group covariances, which suit a balanced design."""
        point, effects = self._start.point[self.coefficient_count :].copy(), self._effects
        products, _ = self._compute_weights(point)
        moments = compute_level_moments(
            effects, products.cross_products, products.projections[:, -1], self._reml
        )
        variance = 1.0
        if self._scale:
            total = float(products.weights @ self._columns[:, -1] ** 2)
            variance = estimate_residual_variance(moments, total, self.residual_df)
        theta = fit_roots(effects.factors, [each.estimate_root(variance) for each in moments])
        point[len(point) - len(theta) :] = theta
        return point[len(point) - len(theta) :] if self._scale else point

    def expand_point(self, state: NormalState, log_scale_shift: float = 0.0) -> Floats:
        """Return the point of the `ParameterMap` at `state`, with the log residual sd shifted."""
        if not self._scale:
            return np.concatenate([state.coefficients, state.point])
        sd = np.sqrt(state.modes.variance) * np.exp(log_scale_shift)
        return np.concatenate([state.coefficients, [solve_expression(self._scale, sd)], sd * state.point])

    def reduce_point(self, point: Floats) -> Floats:
        """Return this objective's coordinates of `point`, which is a point of the `ParameterMap`."""
        if not self._scale:
            return point[self.coefficient_count :]
        sd = _evaluate_with_inputs(self._design, self._scale, self._parameters.compute_inputs(point))
        return point[self._parameters.theta_slice] / sd


def _invert_positive_definite(matrix: Floats) -> tuple[Floats, Floats]:
    """Return the Cholesky pivots and the inverse of `matrix`, without the overhead of NumPy's wrappers."""
    if not matrix.size:
        return np.empty(0), matrix
    root, status = lapack.dpotrf(matrix, lower=True)
    if status:
        raise np.linalg.LinAlgError("The matrix is not positive definite.")
    inverse_root, _ = lapack.dtrtri(root, lower=True)
    return root.diagonal(), inverse_root.T @ inverse_root


def _evaluate_with_inputs(design: MixedDesign, expr: Expr, inputs: list[Floats]) -> Floats:
    if isinstance(expr, Apply):
        return np.asarray(
            FUNCTIONS[expr.function].numpy(*(_evaluate_with_inputs(design, arg, inputs) for arg in expr.args))
        )
    if isinstance(expr, Ref):
        return inputs[design.input_names.index(expr.name)]
    return np.asarray(evaluate_expression(expr, design.axis_data, {})[0])


def _split_scale(design: MixedDesign, sd: Expr) -> tuple[Expr | None, Expr]:
    """Return `sd` as a free scalar times known data, or None and `sd` if it has another form."""
    scale: Expr = sd
    known: Expr = Const(1.0)
    if isinstance(sd, Apply) and sd.function in ("*", "/") and len(sd.args) == 2:
        index = 0 if find_refs(sd.args[0]) else 1
        if not find_refs(sd.args[1 - index]) and (index == 0 or sd.function == "*"):
            scale, known = sd.args[index], Apply(sd.function, (Const(1.0), sd.args[1 - index]))
    is_free = len(design.input_names) == 2 and len(design.scalars) == 1 and _has_positive_range(scale)
    return (scale, known) if is_free else (None, sd)


def _has_positive_range(expr: Expr) -> bool:
    """Return whether the scalar `expr` takes every positive value as its one input varies."""
    match expr:
        case Apply("exp", (Ref(),)):
            return True
        case Apply("sqrt", (base,)) | Apply("^", (base, Const())):
            return _has_positive_range(base)
        case _:
            return False
