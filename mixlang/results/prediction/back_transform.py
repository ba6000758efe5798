"""The median and the mean of a column whose transformation, such as `log(rt)`, is a likelihood's outcome."""

import math
from dataclasses import dataclass
from functools import reduce
from typing import Literal

import numpy as np

from mixlang.common.arrays import Floats
from mixlang.common.errors import MixlangError
from mixlang.functions.registry import FUNCTIONS
from mixlang.ir.data_expressions import DataExpr
from mixlang.ir.evaluate import evaluate_expression
from mixlang.ir.expressions import AxisData
from mixlang.ir.model import CheckedModel, Likelihood
from mixlang.model_data.evaluator import DataEvaluator
from mixlang.results.prediction.linear_predictors import NamedPredictor
from mixlang.results.prediction.request import PredictionRequest

type Statistic = Literal["median", "mean"]

_LOG_BASES = {"log": 1.0, "log1p": 1.0, "log2": math.log(2), "log10": math.log(10)}  # natural logs of them
_NODES = 0.25 * np.arange(-34, 35)  # an even lattice on a standard normal


@dataclass(frozen=True)
class _InverseStep:
    """The inverse of `function` in its argument at `position`, given the other `operands`."""

    function: str
    position: int
    operands: tuple[float, ...]

    def __call__(self, values: Floats) -> Floats:
        return np.asarray(FUNCTIONS[self.function].inverses[self.position](values, *self.operands))

    @property
    def is_affine(self) -> bool:
        return self.function in ("+", "-", "*", "neg", "identity") or (self.function, self.position) == (
            "/",
            0,
        )

    @property
    def has_pole(self) -> bool:
        is_negative_power = (self.function, self.position) == ("^", 0) and self.operands[0] < 0
        return (
            is_negative_power or self.function == "reciprocal" or (self.function, self.position) == ("/", 1)
        )


@dataclass(frozen=True)
class BackTransform:
    """Maps an outcome to its `column` by `steps`. Without a `statistic` it applies to outcome draws."""

    column: str
    steps: tuple[_InverseStep, ...]
    statistic: Statistic | None

    def format_note(self, outcome_name: str) -> str:
        """Return a note on how an average is mapped from the scale of `outcome_name`."""
        if self.statistic == "median":
            return f"Averages are taken on the scale of {outcome_name}, and then back-transformed."
        return f"The residual variance of {outcome_name} is integrated out before any average."

    def invert_values(self, values: Floats) -> Floats:
        """Return `values` of the outcome on the scale of the column."""
        with np.errstate(all="ignore"):
            result = _apply_steps(self.steps, values)
        if np.isnan(result).any():
            message = (
                f"The model gives weight to outcomes that no value of `{self.column}` is transformed to."
            )
            raise MixlangError(message, fix="leave out `back_transform`")
        return result

    def compute_location(self, request: PredictionRequest, rows: slice, block: AxisData) -> Floats:
        """Return the centre of the outcome's symmetric distribution in `block`, as draws by rows."""
        location = request.likelihood.distribution.uncensored.location
        if request.series or location is None:
            return request.compute_expectation(rows, block)
        return request.evaluate_predictor(NamedPredictor("", (location,)), block)

    def compute_statistic(self, request: PredictionRequest, rows: slice, block: AxisData) -> Floats:
        """Return the median or the mean of the column in `block`, as draws by rows."""
        if self.statistic == "median":
            return self.invert_values(self.compute_location(request, rows, block))
        mean = request.compute_expectation(rows, block)
        nonlinear_indices = [index for index, step in enumerate(self.steps) if not step.is_affine]
        scale = request.likelihood.distribution.uncensored.scale
        if not nonlinear_indices or scale is None:
            return self.invert_values(mean)
        sd, index = evaluate_expression(scale, block, request.draws), nonlinear_indices[0]
        if not nonlinear_indices[1:] and (log_base := _LOG_BASES.get(self.steps[index].function)):
            slope = log_base * np.diff(_apply_steps(self.steps[:index], np.array([0.0, 1.0])))[0]
            return self.invert_values(mean + slope * sd**2 / 2)  # the mean of a lognormal
        weights = np.exp(-(_NODES**2) / 2)
        terms = (
            weight * self.invert_values(mean + sd * z) for z, weight in zip(_NODES, weights, strict=True)
        )
        return np.asarray(sum(terms) / weights.sum())


def resolve_back_transform(
    model: CheckedModel, likelihood: Likelihood, statistic: object, dpar: str | None, scale: str = "response"
) -> BackTransform | None:
    """Return the inverse of the outcome of `likelihood` for `statistic`, or None if `statistic` is None."""
    if statistic is None:
        return None
    if dpar is not None or scale == "linear":
        message = '`back_transform` applies to the outcome, so it excludes `dpar` and scale="linear".'
        raise MixlangError(message, fix="leave one out")
    if statistic not in ("median", "mean"):
        raise MixlangError(
            f'`back_transform` must be "median" or "mean", got {statistic!r}.', fix='give "median" or "mean"'
        )
    inverse, distribution = find_outcome_inverse(model, likelihood), likelihood.distribution.uncensored
    nonlinear_steps = [step for step in inverse.steps if not step.is_affine]
    name, problem, fix = f"The {statistic} of `{inverse.column}`", None, 'give back_transform="median"'
    if statistic == "median":
        if not (distribution.is_normal or (distribution.has_heavy_tails and distribution.location)):
            problem = f"requires a normal, t or Cauchy outcome, got {distribution.display_name}"
            fix = "summarize posterior_predict(back_transform=True)"
    elif any(step.has_pole for step in nonlinear_steps):
        problem = f"is undefined, because the inverse of `{likelihood.name}` is infinite at 0"
    elif nonlinear_steps and not distribution.is_normal:
        problem = (
            f"requires a normal outcome, got {distribution.display_name}, under which it may be infinite"
        )
    elif nonlinear_steps and likelihood.dependence:
        problem = "requires independent residuals"
    if problem:
        raise MixlangError(f"{name} {problem}.", likelihood.span, fix)
    return BackTransform(inverse.column, inverse.steps, "median" if statistic == "median" else "mean")


def find_outcome_inverse(model: CheckedModel, likelihood: Likelihood) -> BackTransform:
    """Return the function from the outcome of `likelihood` to the column that it transforms."""
    if likelihood.log_jacobian is None or likelihood.outcomes[1:] or likelihood.columns[1:]:
        message = f"`back_transform` requires a monotone function of one column, got `{likelihood.name}`."
        raise MixlangError(message, likelihood.span, "leave out `back_transform`")
    evaluator = DataEvaluator(
        model.table, model.design_spec.factors, model.transform_state, validate_labels=False
    )
    expr, steps = model.design_spec.data_exprs[likelihood.outcomes[0]], []
    while expr.kind != "column":
        if expr.kind == "derived":
            expr = expr.args[0]
            continue
        step, expr = _invert_operation(expr, evaluator, likelihood)
        steps.append(step)
    return BackTransform(expr.name, tuple(steps), None)


def _invert_operation(
    expr: DataExpr, evaluator: DataEvaluator, likelihood: Likelihood
) -> tuple[_InverseStep, DataExpr]:
    """Return the inverse of the outermost operation of `expr`, and its argument that varies by row."""
    indices = [index for index, arg in enumerate(expr.args) if arg.is_rowwise]
    if expr.kind != "operation" or len(indices) != 1 or not (spec := FUNCTIONS[expr.name]).inverses:
        message = f"`back_transform` cannot invert `{expr.key}` with constants alone."
        raise MixlangError(message, likelihood.span, "leave out `back_transform`")
    operands = [evaluator.evaluate_scalar(arg) for arg in expr.args if not arg.is_rowwise]
    if spec.is_variadic and operands:
        operands = [float(reduce(spec.numpy, operands))]
    return _InverseStep(expr.name, min(indices[0], 1), tuple(operands)), expr.args[indices[0]]


def _apply_steps(steps: tuple[_InverseStep, ...], values: Floats) -> Floats:
    for step in steps:
        values = step(values)
    return values
