"""Fits a checked model by ML or REML, and refits it with a new outcome or one parameter fixed."""

from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from functools import cache, cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from threadpoolctl import ThreadpoolController

from mixlang.common.arrays import Floats, Ints
from mixlang.common.errors import MixlangError
from mixlang.common.messages import format_list
from mixlang.common.validation import validate_boolean, validate_integer
from mixlang.inference.likelihood.assembly import Optimum, build_estimate
from mixlang.inference.likelihood.constraints import minimize_with_constraint
from mixlang.inference.likelihood.design import MAIN_PREDICTOR, MixedDesign, build_mixed_design
from mixlang.inference.likelihood.effects import GroupEffects
from mixlang.inference.likelihood.estimate import LikelihoodEstimate, ProfilePoint, Satterthwaite
from mixlang.inference.likelihood.initialization import StartingPoint, compute_start
from mixlang.inference.likelihood.laplace import LaplaceObjective
from mixlang.inference.likelihood.normal import NormalObjective, NormalState
from mixlang.inference.likelihood.optimizer import (
    Evaluation,
    Minimum,
    Objective,
    locate_minimum,
    minimize_deviance,
)
from mixlang.inference.likelihood.parameters import ParameterMap
from mixlang.inference.likelihood.restriction import CovarianceRestriction, restrict_to_hyperplane
from mixlang.inference.likelihood.smooths import get_smooth_positions, search_smooth_optima
from mixlang.inference.likelihood.terms import reject_model
from mixlang.ir.expressions import find_refs
from mixlang.ir.model import CheckedModel

if TYPE_CHECKING:
    from mixlang.inference.likelihood.density import RowDensity

MAX_QUADRATURE_POINTS = 100
_MAX_SINGLE_THREAD_SIZE = 2000  # for smaller matrices, BLAS threads cost more than they save
_MAX_UNTHREADED_ROWS = 500  # BLAS builds a design of this size on one thread anyway
_LOG_SCALE_STEP = 1e-6

_get_thread_controller = cache(ThreadpoolController)


def _limit_threads(is_limited: bool) -> AbstractContextManager[object]:
    return _get_thread_controller().limit(limits=1) if is_limited else nullcontext()


class Estimator:
    """Holds all that fits of `model` share. `reml=None` selects REML wherever it is defined."""

    def __init__(self, model: CheckedModel, *, reml: bool | None = None, quadrature_points: int = 1) -> None:
        reml = None if reml is None else validate_boolean("reml", reml)
        quadrature_points = validate_integer("quadrature_points", quadrature_points, 1, MAX_QUADRATURE_POINTS)
        with _limit_threads(model.design.rows.size > _MAX_UNTHREADED_ROWS):
            self.design = design = build_mixed_design(model)
        self.reml = design.is_linear_normal if reml is None else reml
        self.quadrature_points = quadrature_points
        self._validate_method()
        self._parameters = ParameterMap(design)
        if not self._parameters.keys:
            raise MixlangError("The model has no parameter to fit.", model.likelihoods[0].span)
        self._effects = GroupEffects(design.factors, len(design.outcome))

    def _validate_method(self) -> None:
        design, points = self.design, self.quadrature_points
        if self.reml and not design.is_linear_normal:
            message = (
                "`reml=True` requires a normal outcome with a linear mean, no weights "
                "and no group effects on its sd."
            )
            raise MixlangError(message, design.model.likelihoods[0].span, "pass reml=False")
        if points > 1 and design.is_linear_normal:
            message = f"`quadrature_points` must be 1 for a normal outcome, got {points}."
            raise MixlangError(message, fix="omit `quadrature_points`")
        if points > 1 and design.model.functions:
            message = f"`quadrature_points` must be 1 for a model with a smooth, got {points}."
            raise MixlangError(message, fix="omit `quadrature_points`")
        if points > 1 and len(names := [effect.parameter for effect in design.model.group_effects]) != 1:
            message = f"`quadrature_points={points}` requires exactly one group effect, got "
            raise MixlangError(
                f"{message}{format_list(names) if names else 'none'}.", fix="omit `quadrature_points`"
            )

    @cached_property
    def _density(self) -> RowDensity:
        from mixlang.inference.likelihood.density import RowDensity  # a normal outcome does not need PyTensor

        return RowDensity(self.design)

    @cached_property
    def _start(self) -> StartingPoint:
        return compute_start(self.design, self._parameters)

    @contextmanager
    def _configure_numerics(self) -> Iterator[None]:
        is_small = self._effects.layout.trailing_size <= _MAX_SINGLE_THREAD_SIZE
        with np.errstate(all="ignore"), _limit_threads(is_small):
            yield

    def compute_bounds(self) -> Floats:
        """Return the lower and upper bound of each key of an estimate, as rows."""
        return self._parameters.compute_bounds()

    def fit_model(self) -> LikelihoodEstimate:
        """Return the estimate for the model's own outcome."""
        return self._fit_design(self.design, None)

    def refit_outcome(self, outcome: Floats, initial: LikelihoodEstimate) -> LikelihoodEstimate:
        """Return the estimate for `outcome`, starting from `initial`. Categories are coded 0, 1, ..."""
        outcome = np.asarray(outcome, float)
        if outcome.shape != self.design.outcome.shape or not np.isfinite(outcome).all():
            count = len(self.design.outcome)
            raise MixlangError(f"`outcome` must be {count:,} finite numbers, got shape {outcome.shape}.")
        return self._fit_design(replace(self.design, outcome=outcome), initial)

    def _fit_design(self, design: MixedDesign, initial: LikelihoodEstimate | None) -> LikelihoodEstimate:
        parameters, effects = self._parameters, self._effects
        with self._configure_numerics():
            start = compute_start(design, parameters)
            points = [_leave_boundary(initial, start, parameters)] if initial else []
            minimize = self._minimize_normal if design.is_linear_normal else self._minimize_laplace
            optimum = minimize(design, start, points)
            return build_estimate(
                design, parameters, effects, optimum, reml=self.reml, quadrature_points=self.quadrature_points
            )

    def _build_laplace(self, design: MixedDesign, start: StartingPoint) -> LaplaceObjective:
        effects = self._effects.replace_factors(design.factors)
        density = (
            self._density
            if design.outcome is self.design.outcome
            else self._density.replace_outcome(design.outcome)
        )
        return LaplaceObjective(design, self._parameters, effects, start, density, self.quadrature_points)

    def _minimize_laplace(self, design: MixedDesign, start: StartingPoint, points: list[Floats]) -> Optimum:
        objective, family = self._build_laplace(design, start), design.family
        if family.location and MAIN_PREDICTOR in find_refs(family.location):
            inputs = self._parameters.compute_inputs(start.point)
            if not self._density.has_curvature(inputs):
                reject_model(design.model, f"`{family.display_name}`, whose log density is piecewise linear")

        def iter_starts() -> Iterator[Floats]:
            yield from (*points, start.point)
            yield compute_start(design, self._parameters, slopes=False).point

        first = search_smooth_optima(objective, self._effects, self._evaluate_start(objective, iter_starts()))
        positions = get_smooth_positions(self._effects)
        minimum = minimize_deviance(objective, first, lambda state: state.modes.spherical[positions])
        result = minimum.evaluation
        return Optimum(
            result.point,
            start.get_units(result.point),
            result.deviance,
            minimum.covariance,
            minimum.flat_directions,
            result.state.modes,
            minimum.jacobian[: self._parameters.theta_slice.start],
            minimum.decrement,
            minimum.iteration_count,
        )

    def _minimize_normal(self, design: MixedDesign, start: StartingPoint, points: list[Floats]) -> Optimum:
        objective = NormalObjective(design, self._parameters, self._effects, start, reml=self.reml)

        def monitor_state(state: NormalState) -> Floats:
            covariance = state.modes.variance * state.unscaled_covariance
            return np.concatenate([objective.expand_point(state), covariance.ravel()])

        points = [*map(objective.reduce_point, points), objective.estimate_start()]
        first = search_smooth_optima(objective, self._effects, self._evaluate_start(objective, points))
        minimum = minimize_deviance(objective, first, monitor_state, objective.linearize_evaluation)
        return _expand_normal_minimum(design, objective, start, minimum, get_smooth_positions(self._effects))

    def _evaluate_start[S](self, objective: Objective[S], points: Iterable[Floats]) -> Evaluation[S]:
        for point in points:
            if evaluation := objective.evaluate_point(point, None):
                return evaluation
        raise MixlangError(
            "The likelihood is not finite at the initial values.",
            self.design.model.likelihoods[0].span,
            "use a link such as `log` or `logit` that keeps each argument in its range",
        )

    def profile_parameter(
        self, label: str, value: float, estimate: LikelihoodEstimate, initial: ProfilePoint | None = None
    ) -> ProfilePoint:
        """Maximise the likelihood with the parameter `label` fixed at `value`.

        `estimate` is this estimator's fit. The search starts from `initial` if given, else from `estimate`.
        """
        parameters = self._parameters
        labels = [key.label for key in parameters.keys]
        if label not in labels:
            raise MixlangError(
                f"`label` must be one of {format_list(labels, conjunction='or')}, got {label!r}."
            )
        index = labels.index(label)
        is_coefficient = index < self._profiled_count
        if is_coefficient and self.reml:
            message = f"The REML criterion does not depend on the coefficient `{label}`."
            raise MixlangError(message, fix="profile a fit with reml=False")
        with self._configure_numerics():
            start = self._start
            point = initial.point if initial else _leave_boundary(estimate, start, parameters)
            if is_coefficient:
                return self._profile_coefficient(index, value, start, point)
            if index >= parameters.theta_slice.start:
                return self._profile_covariance(index, value, start, point)
            for predictor, part in zip(self.design.predictors, parameters.input_slices, strict=False):
                if part.start <= index < part.stop:
                    normal = np.zeros(len(point))
                    normal[part] = predictor.transform[index - part.start]
                    return self._profile_hyperplane(normal, value, start, point)
            return self._profile_coordinates(index, value, start, point, estimate)

    def _profile_coefficient(
        self, index: int, value: float, start: StartingPoint, point: Floats
    ) -> ProfilePoint:
        constraint = self.design.predictors[0].transform[index], value
        objective = NormalObjective(
            self.design, self._parameters, self._effects, start, reml=False, constraint=constraint
        )
        first = self._evaluate_start(objective, [objective.reduce_point(point)])
        result, converged = locate_minimum(objective, first)
        return ProfilePoint(value, -result.deviance / 2, converged, objective.expand_point(result.state))

    def _profile_hyperplane(
        self, normal: Floats, value: float, start: StartingPoint, point: Floats
    ) -> ProfilePoint:
        profiled, point = np.split(point, [self._profiled_count])
        inner = self._build_unprofiled(self.design, start)
        objective, free = restrict_to_hyperplane(inner, point, normal[len(profiled) :], value)
        result, converged = locate_minimum(objective, self._evaluate_start(objective, [free]))
        point = np.concatenate([profiled, objective.expand_point(result.point)])
        return ProfilePoint(value, -result.deviance / 2, converged, point)

    def _profile_coordinates(
        self, index: int, value: float, start: StartingPoint, point: Floats, estimate: LikelihoodEstimate
    ) -> ProfilePoint:
        design, parameters = self.design, self._parameters
        profiled = point[: self._profiled_count]
        scale = np.sqrt(estimate.covariance[index, index])
        if not scale > 0:
            _, jacobian = parameters.linearize_parameters(start.point, start.units)
            scale = 0.1 * np.linalg.norm(jacobian[index] * start.units)

        def measure_violation(reduced: Floats) -> tuple[float, Floats]:
            full = np.concatenate([profiled, reduced])
            values, jacobian = parameters.linearize_parameters(full, start.get_units(full))
            return (values[index] - value) / scale, jacobian[index, len(profiled) :] / scale

        objective = self._build_unprofiled(design, start)
        first = self._evaluate_start(objective, [point[len(profiled) :]])
        result, converged = minimize_with_constraint(objective, first, measure_violation)
        return ProfilePoint(value, -result.deviance / 2, converged, np.concatenate([profiled, result.point]))

    def _profile_covariance(
        self, index: int, value: float, start: StartingPoint, point: Floats
    ) -> ProfilePoint:
        restriction = CovarianceRestriction(self.design, self._parameters.keys[index], value)
        profiled, point = np.split(restriction.rotate_point(point), [self._profiled_count])
        objective, free = restriction.restrict_objective(
            self._build_unprofiled(restriction.design, start), point
        )
        result, converged = locate_minimum(objective, self._evaluate_start(objective, [free]))
        point = np.concatenate([profiled, objective.expand_point(result.point)])
        log_likelihood = -result.deviance / 2
        return ProfilePoint(value, log_likelihood, converged, restriction.rotate_point(point, inverse=True))

    @property
    def _profiled_count(self) -> int:
        return self._parameters.input_slices[0].stop if self.design.is_linear_normal else 0

    def _build_unprofiled(self, design: MixedDesign, start: StartingPoint) -> Objective[Any]:
        """Return an objective of all coordinates except the coefficients of a normal mean."""
        if not design.is_linear_normal:
            return self._build_laplace(design, start)
        effects = self._effects.replace_factors(design.factors)
        return NormalObjective(design, self._parameters, effects, start, reml=self.reml, profile_scale=False)


def _leave_boundary(estimate: LikelihoodEstimate, start: StartingPoint, parameters: ParameterMap) -> Floats:
    """Return the point of `estimate`, moved towards `start` if it is on a boundary."""
    if np.isfinite(estimate.covariance).all() and not estimate.singular_terms:
        return estimate.point
    theta, point = parameters.theta_slice, estimate.point.copy()
    if np.isnan(estimate.covariance.diagonal()[: theta.start]).any():
        return start.point
    point[theta] = np.where(
        np.abs(point[theta]) < 0.1 * start.point[theta], 0.2 * start.point[theta], point[theta]
    )
    return point


def _expand_normal_minimum(
    design: MixedDesign,
    objective: NormalObjective,
    start: StartingPoint,
    minimum: Minimum[NormalState],
    smooth_positions: Ints,
) -> Optimum:
    """Add the profiled coefficients and residual sd to `minimum`, whose Jacobian monitors them."""
    state, count = minimum.evaluation.state, objective.coefficient_count
    point, coefficient_covariance = (
        objective.expand_point(state),
        state.modes.variance * state.unscaled_covariance,
    )
    point_jacobian, covariance_jacobian = np.hsplit(minimum.jacobian, [len(point)])
    covariance_jacobian = covariance_jacobian.reshape(len(covariance_jacobian), count, count)
    flat_directions, variance_covariance = point_jacobian.T @ minimum.flat_directions, minimum.covariance
    if objective.is_profiled:
        # The deviation of the log residual sd from its profile is independent of the other parameters.
        slope = (objective.expand_point(state, _LOG_SCALE_STEP) - point) / _LOG_SCALE_STEP
        point_jacobian = np.vstack([point_jacobian, slope])
        covariance_jacobian = np.concatenate([covariance_jacobian, [2 * coefficient_covariance]])
        variance_covariance = np.zeros((len(point_jacobian),) * 2)
        variance_covariance[:-1, :-1] = minimum.covariance
        variance_covariance[-1, -1] = 0.5 / objective.residual_df
    others = point_jacobian[:, count:]
    covariance = np.zeros((len(point), len(point)))
    covariance[:count, :count], covariance[count:, count:] = (
        coefficient_covariance,
        others.T @ variance_covariance @ others,
    )
    transform = design.predictors[0].transform
    return Optimum(
        point,
        start.get_units(point),
        minimum.evaluation.deviance,
        covariance,
        flat_directions,
        state.modes,
        -state.design_solutions[smooth_positions].T,
        minimum.decrement,
        minimum.iteration_count,
        Satterthwaite(transform, coefficient_covariance, covariance_jacobian, variance_covariance),
    )
