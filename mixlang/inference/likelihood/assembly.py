"""Builds an `Estimate` from the minimum of a deviance, and describes boundaries and flat directions."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from mixlang.common.arrays import Bools, Floats
from mixlang.common.errors import Diagnostic
from mixlang.common.messages import format_list
from mixlang.inference.likelihood.design import MixedDesign
from mixlang.inference.likelihood.effects import ConditionalModes, GroupEffects
from mixlang.inference.likelihood.estimate import LikelihoodEstimate, Satterthwaite
from mixlang.inference.likelihood.factors import CovarianceBlock, GroupFactor
from mixlang.inference.likelihood.inversion import solve_expression
from mixlang.inference.likelihood.optimizer import ACCEPTED_DECREMENT
from mixlang.inference.likelihood.parameters import ParameterMap, get_element
from mixlang.inference.likelihood.smooths import compute_smooth_estimates
from mixlang.ir.evaluate import evaluate_expression
from mixlang.ir.model import GroupEffect

SINGULAR_RATIO = 1e-5
"""A group variance counts as 0 below this fraction of the sampling variance of one level's effect."""
_MIN_FLAT_LOADING = 0.01
_MAX_ROUNDING_ERROR = 1e-3


@dataclass(frozen=True, eq=False)
class Optimum:
    """A minimum of the deviance in the coordinates of the `ParameterMap`."""

    point: Floats
    units: Floats
    deviance: float
    covariance: Floats
    flat_directions: Floats
    modes: ConditionalModes
    smooth_jacobian: Floats  # of the smooths' spherical coefficients, as (leading coordinates, coefficients)
    decrement: float
    iteration_count: int
    satterthwaite: Satterthwaite | None = None


@dataclass(frozen=True, eq=False)
class SingularBlock:
    block: CovarianceBlock
    rank: int
    is_zero: Bools  # for each sd
    is_smooth: bool = False


def find_singular_blocks(effects: GroupEffects, modes: ConditionalModes) -> Iterator[SingularBlock]:
    """Yield the covariance blocks whose rank at `modes` is less than their size."""
    diagonal_blocks = effects.get_diagonal_blocks(modes.cross_products)
    for factor, root, products in zip(effects.factors, modes.roots, diagonal_blocks, strict=True):
        information = np.abs(np.einsum("kkl->k", products)) / factor.level_count
        if factor.is_smooth:
            if root[0, 0] ** 2 * information.sum() < SINGULAR_RATIO:
                yield SingularBlock(factor.blocks[0], 0, np.ones(1, bool), is_smooth=True)
            continue
        if root.size == 1 and root.item() ** 2 * information.item() >= SINGULAR_RATIO:
            continue
        column_information = information @ np.linalg.inv(factor.whitening) ** 2
        is_zero = ((factor.whitening @ root) ** 2).sum(axis=1) * column_information < SINGULAR_RATIO
        for block in factor.blocks:
            scaled = (root * np.sqrt(information)[:, None])[block.columns, block.columns]
            rank = int((np.linalg.svd(scaled, compute_uv=False) ** 2 >= SINGULAR_RATIO).sum())
            if rank < len(block.effects):
                yield SingularBlock(block, rank, is_zero[block.columns] | (rank == 0))


def build_estimate(
    design: MixedDesign,
    parameters: ParameterMap,
    effects: GroupEffects,
    optimum: Optimum,
    *,
    reml: bool,
    quadrature_points: int,
) -> LikelihoodEstimate:
    """Return the estimate at `optimum`, with variances that count as 0 set to exactly 0."""
    estimates, jacobian = parameters.linearize_parameters(optimum.point, optimum.units)
    singular = list(find_singular_blocks(effects, optimum.modes))
    on_boundary = _round_to_boundary(parameters, singular, estimates)
    undetermined = _find_undetermined(jacobian, optimum) & ~on_boundary
    covariance = jacobian @ optimum.covariance @ jacobian.T
    covariance[on_boundary | undetermined] = covariance[:, on_boundary | undetermined] = np.nan
    zeros = {
        e.parameter
        for each in singular
        for e, zero in zip(each.block.effects, each.is_zero, strict=True)
        if zero
    }
    modes, sds = _compute_conditional_modes(effects, optimum.modes, zeros)
    coefficients: dict[str, Floats] = {}
    smooth_errors = None
    if design.model.functions:
        key_jacobian = _convert_smooth_jacobian(jacobian, optimum.smooth_jacobian, undetermined)
        coefficients, smooth_errors = compute_smooth_estimates(effects, optimum.modes, key_jacobian, zeros)
    problems = list(_describe_failures(optimum))
    converged = not problems
    if undetermined.any():
        problems.append(
            _describe_undetermined([parameters.keys[i].label for i in np.flatnonzero(undetermined)])
        )
    return LikelihoodEstimate(
        reml=reml,
        quadrature_points=quadrature_points,
        log_likelihood=-optimum.deviance / 2,
        keys=parameters.keys,
        estimates=estimates,
        covariance=covariance,
        values=_build_values(design, parameters, estimates, modes) | coefficients,
        conditional_modes=modes,
        conditional_sds=sds,
        satterthwaite=optimum.satterthwaite,
        singular_terms=tuple((e.group, e.term) for each in singular for e in _list_singular_effects(each)),
        converged=converged,
        newton_decrement=optimum.decrement,
        iteration_count=optimum.iteration_count,
        problems=(*problems, *map(_describe_singular, singular)),
        point=optimum.point,
        smooth_errors=smooth_errors,
    )


def _convert_smooth_jacobian(jacobian: Floats, smooth_jacobian: Floats, undetermined: Bools) -> Floats:
    """Convert the rows of `smooth_jacobian` from coordinates to keys, given the keys' `jacobian`."""
    result = np.zeros((len(jacobian), smooth_jacobian.shape[1]))
    count = len(smooth_jacobian)
    indices = np.flatnonzero(~undetermined[:count] & (jacobian.diagonal()[:count] != 0))
    result[indices] = np.linalg.solve(jacobian[np.ix_(indices, indices)].T, smooth_jacobian[indices])
    return result


def _round_to_boundary(
    parameters: ParameterMap, singular: Sequence[SingularBlock], estimates: Floats
) -> Bools:
    """Move the `estimates` of `singular` blocks onto their boundary, and return which ones are there."""
    on_boundary = np.zeros(len(estimates), bool)
    for each in singular:
        block = each.block
        for term in np.flatnonzero(each.is_zero):
            index = parameters.indices[get_element(block.sd_parameters[term])]
            estimates[index], on_boundary[index] = solve_expression(block.sds[term], 0.0), True
        for index, key in enumerate(parameters.keys):
            if key.name == block.correlation and (has_zero := each.is_zero[list(key.index)].any()) | (
                each.rank == 1
            ):
                estimates[index], on_boundary[index] = 0.0 if has_zero else np.sign(estimates[index]), True
    return on_boundary


def _find_undetermined(jacobian: Floats, optimum: Optimum) -> Bools:
    """Return which parameters change along a direction in which the deviance is flat."""
    if not optimum.flat_directions.size:
        return np.zeros(len(jacobian), bool)
    directions = optimum.flat_directions / np.linalg.norm(
        optimum.flat_directions / optimum.units[:, None], axis=0
    )
    loadings = np.linalg.norm(jacobian @ directions, axis=1)
    return np.asarray(loadings > _MIN_FLAT_LOADING * np.linalg.norm(jacobian * optimum.units, axis=1))


def _compute_conditional_modes(
    effects: GroupEffects, modes: ConditionalModes, zeros: set[str]
) -> tuple[dict[str, Floats], dict[str, Floats]]:
    means, sds = {}, {}
    inverses = effects.get_diagonal_blocks(modes.inverse)
    for factor, root, positions, inverse in zip(
        effects.factors, modes.roots, effects.layout.positions, inverses, strict=True
    ):
        if factor.is_smooth:
            continue
        for name, row in zip(_list_parameter_names(factor), factor.whitening @ root, strict=True):
            weights = row * (name not in zeros)
            means[name] = weights @ modes.spherical[positions] + 0.0
            sds[name] = np.sqrt(np.abs(modes.variance * weights @ (weights @ inverse)))
    return means, sds


def _list_parameter_names(factor: GroupFactor) -> list[str]:
    return [effect.parameter for block in factor.blocks for effect in block.effects]


def _build_values(
    design: MixedDesign, parameters: ParameterMap, estimates: Floats, modes: dict[str, Floats]
) -> dict[str, Floats]:
    model = design.model
    draws = {name: np.ones((1, *model.get_shape(name))) for name in model.parameters}
    for key, estimate in zip(parameters.keys, estimates, strict=True):
        draws[key.name][0, *key.index] = draws[key.name][0, *key.index[::-1]] = estimate
    groups = {effect.parameter: effect for effect in model.group_effects}
    for name in (name for prior in model.priors for name in prior.names if name in groups):
        effect, frame = groups[name], model.design.get_axis_data(model.parameters[name].dimension)
        multiplier = evaluate_expression(effect.multiplier, frame, draws).item() if effect.multiplier else 1.0
        draws[name][:] = evaluate_expression(effect.location, frame, draws) + modes[name] / (
            multiplier or 1.0
        )
    return {name: values[0, ...] for name, values in draws.items()}


def _list_singular_effects(singular: SingularBlock) -> list[GroupEffect]:
    """Return the effects with an sd of 0 if these explain the rank, or else the whole block."""
    effects = singular.block.effects
    zeros = [effect for effect, is_zero in zip(effects, singular.is_zero, strict=True) if is_zero]
    return zeros if len(zeros) + singular.rank >= len(effects) else list(effects)


def _describe_singular(singular: SingularBlock) -> Diagnostic:
    effects = _list_singular_effects(singular)
    if singular.is_smooth:
        message = f"The fit is singular: the sd of the penalised coefficients `{effects[0].term}` is 0."
        return Diagnostic(message, fix="the estimates are a valid maximum, at which these coefficients are 0")
    terms = f"{format_list([effect.term for effect in effects])} by `{effects[0].group}`"
    cause = f"the covariance of {terms} has rank {singular.rank}"
    if singular.is_zero.sum() == len(effects):
        cause = f"the sd of {terms} is 0"
    elif len(effects) == 2:
        cause = f"the correlation of {terms} is 1 or -1"
    fix = "the estimates are a valid maximum; simplify the group effects, or sample the model with `fit`"
    return Diagnostic(f"The fit is singular: {cause}.", fix=fix)


def _describe_undetermined(labels: Sequence[str]) -> Diagnostic:
    return Diagnostic(
        f"The likelihood is flat in {format_list(labels)}: the maximum is on a boundary, at infinity or "
        "not unique, so there is no standard error.",
        fix="check for separation or a redundant parameter, or sample the model with `fit`",
    )


def _describe_failures(optimum: Optimum) -> Iterator[Diagnostic]:
    if optimum.modes.factor.rounding_error > _MAX_ROUNDING_ERROR:
        yield Diagnostic(
            "The optimiser did not converge: a group sd is so many times the residual variation that "
            "rounding errors dominate. Do not use the estimates.",
            fix="check whether the outcome is constant within the levels of a grouping factor",
        )
    elif not optimum.decrement < ACCEPTED_DECREMENT:
        yield Diagnostic(
            f"The optimiser did not converge in {optimum.iteration_count} iterations: the Newton decrement "
            f"is {optimum.decrement:.2g}, above {ACCEPTED_DECREMENT:g}. Do not use the estimates.",
            fix="simplify the model, or sample it with `fit`",
        )
