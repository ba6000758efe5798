"""A starting point, and the size of a large change in each coordinate, from the moments of the outcome."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
from scipy import special

from mixlang.common.arrays import Floats
from mixlang.functions.registry import LINK_NAMES
from mixlang.inference.likelihood.design import MAIN_PREDICTOR, MixedDesign
from mixlang.inference.likelihood.inversion import find_unknown, solve_expression
from mixlang.inference.likelihood.parameters import ParameterMap, fit_roots
from mixlang.ir.distributions import HurdleNode, ZeroInflatedNode
from mixlang.ir.evaluate import evaluate_expression
from mixlang.ir.expressions import Apply, Const, Expr, Ref, find_refs, walk_expression

_TYPICAL_ARGUMENTS: Mapping[str, float] = {"nu": 8.0, "shape": 2.0, "phi": 5.0, "disc": 1.0}
_TYPICAL_ZERO_PROBABILITY = 0.2
_THRESHOLD_SCALE = 1.3  # between the probit (1) and the logit (1.7)


@dataclass(frozen=True, eq=False)
class StartingPoint:
    point: Floats
    units: Floats
    growth: Floats  # 1 where the unit grows with the coordinate, and 0 for logarithms

    def get_units(self, point: Floats) -> Floats:
        """Return the units at `point`, which may lack leading coordinates."""
        part = slice(len(self.units) - len(point), None)
        return self.units[part] + self.growth[part] * np.abs(point)


def compute_start(design: MixedDesign, parameters: ParameterMap, *, slopes: bool = True) -> StartingPoint:
    """Return the start for `design`. Without `slopes`, each predictor is constant, which suits any link."""
    point, units, growth = np.zeros(parameters.size), np.ones(parameters.size), np.ones(parameters.size)
    input_units = np.ones(len(parameters.input_slices))
    residual_sd, location, is_ordinal = 1.0, design.location_argument, design.family.spec.is_ordinal
    for expr, argument in _list_arguments(design):
        unknown = find_unknown(expr) or (MAIN_PREDICTOR if MAIN_PREDICTOR in find_refs(expr) else None)
        if unknown is None:
            continue
        index = design.input_names.index(unknown.name)
        value = _estimate_argument(design, argument, residual_sd)
        target = _solve_for_input(design, expr, unknown, value)
        matrix, part = parameters.get_input_matrix(index), parameters.input_slices[index]
        if index < len(design.predictors):
            target = target - design.predictors[index].offset
        point[part] = (target if slopes else np.full(len(target), target.mean())) @ matrix / len(target)
        deviation = float(np.sqrt(np.mean((target - matrix @ point[part]) ** 2)))
        if argument == location.name and location.constraint == "real" and not is_ordinal:
            residual_sd = float(np.std(value)) if expr != unknown else deviation
            residual_sd = residual_sd or 1.0
        has_link = any(_is_link_of(each, unknown) for each in walk_expression(expr))
        if not has_link and not (is_ordinal and argument == location.name):
            input_units[index] = deviation or float(np.abs(target).mean()) or 1.0
    for index, part in enumerate(parameters.input_slices):
        units[part], growth[part] = input_units[index], index < len(design.predictors)
    _fill_thresholds(design, parameters, point)
    term_units = [
        each.pool_terms(input_units[list(design.grouped)] @ np.mean(each.values**2, axis=2))
        for each in design.factors
    ]
    point[parameters.theta_slice] = fit_roots(design.factors, list(map(np.diag, term_units))) / 2
    for factor, factor_units in zip(design.factors, term_units, strict=True):
        indices, rows, columns = np.nonzero(factor.basis)
        units[parameters.theta_slice][indices] = factor_units[rows] / factor.basis[indices, rows, columns]
    return StartingPoint(point, units, growth)


def _is_link_of(expr: Expr, unknown: Ref) -> bool:
    return isinstance(expr, Apply) and expr.function in LINK_NAMES and unknown in find_refs(expr)


def _list_arguments(design: MixedDesign) -> Iterator[tuple[Expr, str]]:
    """Yield the scalar arguments of the distribution with their names, the location first."""
    family, distribution = design.family, design.distribution
    for name in sorted(family.args, key=lambda name: name != design.location_argument.name):
        if not isinstance(expr := family.args[name], tuple):
            yield expr, name
    while isinstance(distribution, ZeroInflatedNode | HurdleNode):
        yield distribution.p, "zero_probability"
        distribution = distribution.base


def _estimate_argument(design: MixedDesign, argument: str, residual_sd: float) -> Floats | float:
    """Return a rough value of the distribution's `argument` for each row."""
    spec, outcome, location = design.family.spec, design.outcome, design.location_argument
    if argument != location.name:
        return _estimate_nuisance_argument(design, argument, residual_sd)
    if spec.is_ordinal:
        return 0.0
    if spec.is_binary or spec.trials:
        trials = design.family.trials or Const(1.0)
        return np.asarray((outcome + 0.5) / (evaluate_expression(trials, design.axis_data, {})[0] + 1))
    if spec.is_discrete:
        return outcome + 0.5
    if location.constraint == "real" and not spec.log_location_scale:
        return outcome
    positive = np.where(outcome > 0, outcome, outcome.mean())
    if spec.log_location_scale:
        return np.log(positive)
    is_rate = isinstance(spec.center, tuple) and (spec.center[0], spec.center[-1]) == ("/", location.name)
    return 1 / positive if is_rate else positive


def _estimate_nuisance_argument(design: MixedDesign, argument: str, residual_sd: float) -> float:
    spec, outcome = design.family.spec, design.outcome
    constraint = next((each.constraint for each in spec.arguments if each.name == argument), "probability")
    if argument in _TYPICAL_ARGUMENTS or constraint == "probability":
        return _TYPICAL_ARGUMENTS.get(argument, _TYPICAL_ZERO_PROBABILITY)
    if constraint == "real":  # a skewness, at whose 0 the gradient vanishes
        return float(np.copysign(1.0, np.mean((outcome - outcome.mean()) ** 3)))
    return residual_sd  # 1 unless the family has a location


def _solve_for_input(design: MixedDesign, expr: Expr, unknown: Ref, value: Floats | float) -> Floats:
    """Return the input `unknown` at which `expr` is `value` in each row, with the other inputs at 0."""
    expr = _zero_other_inputs(expr, unknown)
    if find_unknown(expr) is None:
        return np.zeros(len(design.outcome))
    target = np.broadcast_to(solve_expression(expr, value, design.axis_data), design.outcome.shape)
    is_finite = np.isfinite(target)
    fallback = target[is_finite].mean() if is_finite.any() else np.log(np.abs(np.mean(value)) or 1.0)
    return np.where(is_finite, target, fallback)


def _zero_other_inputs(expr: Expr, unknown: Ref) -> Expr:
    if isinstance(expr, Apply):
        return Apply(expr.function, tuple(_zero_other_inputs(arg, unknown) for arg in expr.args))
    return Const(0.0) if isinstance(expr, Ref) and expr != unknown else expr


def _fill_thresholds(design: MixedDesign, parameters: ParameterMap, point: Floats) -> None:
    parts = parameters.input_slices[len(design.predictors) :]
    indices = [part.start for part, scalar in zip(parts, design.scalars, strict=True) if scalar.is_threshold]
    if indices:
        counts = np.bincount(design.outcome.astype(int), minlength=len(indices) + 1) + 0.5
        thresholds = _THRESHOLD_SCALE * special.ndtri(np.cumsum(counts)[:-1] / counts.sum())
        point[indices] = [thresholds[0], *np.log(np.diff(thresholds))]
