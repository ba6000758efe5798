"""Minimises a deviance with a scalar parameter fixed, by the method of multipliers."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from mixlang.common.arrays import Floats
from mixlang.inference.likelihood.optimizer import (
    Evaluation,
    Objective,
    descend_gradient,
    locate_minimum,
)

type ConstraintFunction = Callable[[Floats], tuple[float, Floats]]
"""From a point to the violation of the constraint, in standard errors, and its gradient."""

_MAX_ROUNDS = 14
_INITIAL_PENALTY = 10.0
_TOLERANCE = 1e-4  # in standard errors


@dataclass(frozen=True, eq=False)
class _PenalizedState[S]:
    inner: Evaluation[S]
    violation: float
    normal: Floats


@dataclass(frozen=True, eq=False)
class _PenalizedObjective[S]:
    inner: Objective[S]
    constraint: ConstraintFunction
    multiplier: float
    penalty: float

    def add_penalty(self, inner: Evaluation[S]) -> Evaluation[_PenalizedState[S]]:
        violation, normal = self.constraint(inner.point)
        deviance = inner.deviance + (self.multiplier + self.penalty * violation) * violation
        gradient = inner.gradient + (self.multiplier + 2 * self.penalty * violation) * normal
        state = _PenalizedState(inner, violation, normal)
        return Evaluation(
            inner.point, deviance, gradient, state, inner.rounding_error, inner.truncation_error
        )

    def evaluate_point(
        self, point: Floats, previous: _PenalizedState[S] | None, /
    ) -> Evaluation[_PenalizedState[S]] | None:
        inner = self.inner.evaluate_point(point, previous.inner.state if previous else None)
        return self.add_penalty(inner) if inner else None

    def approximate_hessian(self, state: _PenalizedState[S], /) -> Floats:
        curvature = 2 * self.penalty * np.outer(state.normal, state.normal)
        return self.inner.approximate_hessian(state.inner.state) + curvature

    def get_units(self, point: Floats, /) -> Floats:
        return self.inner.get_units(point)


def minimize_with_constraint[S](
    objective: Objective[S], current: Evaluation[S], constraint: ConstraintFunction
) -> tuple[Evaluation[S], bool]:
    """Return the minimum from `current` at which `constraint` is 0, and whether the search converged."""
    penalized = _PenalizedObjective(objective, constraint, 0.0, _INITIAL_PENALTY)
    for _ in range(_MAX_ROUNDS):
        result, _ = descend_gradient(penalized, penalized.add_penalty(current))
        if abs(result.state.violation) < _TOLERANCE:
            result, converged = locate_minimum(penalized, result)
            if abs(result.state.violation) < _TOLERANCE:
                return replace(result.state.inner, deviance=result.deviance), converged
        current = result.state.inner
        multiplier = penalized.multiplier + 2 * penalized.penalty * result.state.violation
        penalized = replace(penalized, multiplier=multiplier, penalty=4 * penalized.penalty)
    return current, False
