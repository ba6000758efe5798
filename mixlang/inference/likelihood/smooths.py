"""Penalised smooths as group effects (Wood, 2004), and the uncertainty of their coefficients."""

from dataclasses import dataclass
from itertools import product

import numpy as np

from mixlang.common.arrays import Floats, Ints
from mixlang.inference.likelihood.effects import ConditionalModes, GroupEffects
from mixlang.inference.likelihood.optimizer import Evaluation, Objective, descend_gradient

_RESTART_SDS = (10.0, 1.0, 0.05)  # in units: from almost unpenalised to almost 0
_MIN_DEVIANCE_DECREASE = 1e-4


@dataclass(frozen=True, eq=False)
class SmoothErrors:
    """The joint distribution of the penalised coefficients and the estimates, given the sds.

    The columns are the elements of the vectors `list_smooth_effects`, in that order.
    """

    jacobian: Floats  # (keys, coefficients): the change of the modes with each estimate
    root: Floats  # `root.T @ root` is the covariance given the estimates


def get_smooth_positions(effects: GroupEffects) -> Ints:
    """Return the positions of the penalised coefficients in the layout of `effects`."""
    pairs = zip(effects.factors, effects.layout.positions, strict=True)
    return np.concatenate([np.empty(0, int), *(each.ravel() for factor, each in pairs if factor.is_smooth)])


def search_smooth_optima[S](
    objective: Objective[S], effects: GroupEffects, first: Evaluation[S]
) -> Evaluation[S]:
    """Return the lowest local minimum found from `first` by restarting the sd of each smooth in `effects`.

    The deviance often has one minimum for a nearly linear function and another for a rapidly varying one.
    """
    smooths = [factor for factor in effects.factors if factor.is_smooth]
    if not smooths:
        return first
    best, _ = descend_gradient(objective, first)
    units = objective.get_units(np.zeros(len(first.point)))
    indices = np.flatnonzero(sum(factor.basis[:, 0, 0] for factor in smooths)) - effects.parameter_count
    for sd, index in product(_RESTART_SDS, indices):
        point = best.point.copy()
        point[index] = sd * units[index]
        if trial := objective.evaluate_point(point, None):
            trial, _ = descend_gradient(objective, trial)
            best = trial if trial.deviance < best.deviance - _MIN_DEVIANCE_DECREASE else best
    return best


def compute_smooth_estimates(
    effects: GroupEffects, modes: ConditionalModes, spherical_jacobian: Floats, zeros: set[str]
) -> tuple[dict[str, Floats], SmoothErrors]:
    """Return the penalised coefficients at `modes` by vector, and their errors. The vectors `zeros` are 0."""
    coefficients, scale_parts = {}, []
    for factor, root, part in zip(effects.factors, modes.roots, effects.layout.positions, strict=True):
        if factor.is_smooth:
            name = factor.blocks[0].effects[0].parameter
            scale_parts.append((factor.whitening * root).diagonal() * (name not in zeros))
            coefficients[name] = scale_parts[-1] * modes.spherical[part.ravel()] + 0.0
    positions, scales = get_smooth_positions(effects), np.concatenate(scale_parts)
    selection = np.zeros((effects.layout.size, len(positions)))
    selection[positions, np.arange(len(positions))] = 1.0
    variances, vectors = np.linalg.eigh(modes.variance * modes.factor.solve_system(selection)[positions])
    root = (vectors * np.sqrt(np.abs(variances))).T
    return coefficients, SmoothErrors(spherical_jacobian * scales, root * scales)
