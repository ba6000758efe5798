"""A short run under weak reference priors, which shows what the data alone say.

A prior in conflict with the data can give the posterior several modes. Such a model is left to the mode
search and NUTS, which weigh the modes and report the conflict.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from mixlang.common.arrays import Floats
from mixlang.inference.gibbs.blocks import BlockArrays
from mixlang.inference.gibbs.chain import ChainPriors, GibbsChain, StateLayout
from mixlang.inference.gibbs.priors import ConstantPrior, build_reference_prior
from mixlang.inference.gibbs.routines.records import Population
from mixlang.inference.gibbs.selection import MIN_MANY_COEFFICIENTS
from mixlang.inference.gibbs.structure import require_property

WARMUP_COUNT, DRAW_COUNT = 30, 70
DIAGONALIZED_SD = 1e3  # as a multiple of the prior's sd
SHIFT_PRIOR_SCALE = 5.0  # in sds of the observations
EXTRA_ERRORS = 1.7  # beyond a quartile; the total stays under the 3 at which a conflict is reported
MAX_JOINT_DEVIATION = 4.0  # in sds of a chi-squared statistic over all coefficients


@dataclass(frozen=True, eq=False)
class PreliminaryRun:
    scales: Mapping[str, float]  # the medians of the sds and of the outcome's shift
    units: Mapping[str, float]  # each sd at which its term explains the outcome's whole variance
    penalties: list[Floats]  # each factor's prior precision times the residual variance


def run_preliminary_chain(
    layout: StateLayout, blocks: list[BlockArrays], rng: np.random.Generator, check_stop: Callable[[], None]
) -> PreliminaryRun:
    """Sample `blocks` under reference priors, and raise an `UnsuitableModelError` at a conflicting prior."""
    system, units = layout.system, _compute_units(layout)
    zeros = np.zeros(len(system.xx))
    scale_priors = {name: build_reference_prior(unit) for name, unit in units.items()}
    starts = {name: unit / 2 for name, unit in units.items()}
    if shifted := system.model.shifted_outcome:
        prior = build_reference_prior(SHIFT_PRIOR_SCALE * float(shifted.observations.std()))
        scale_priors[shifted.name] = replace(prior, location=shifted.minimum, lower=-np.inf)
        starts[shifted.name] = shifted.central_value
    priors = ChainPriors(scale_priors, Population(zeros, zeros, (), zeros), DIAGONALIZED_SD)
    chain = GibbsChain(layout, blocks, priors, starts, rng)
    states, start = np.empty((layout.size, WARMUP_COUNT + DRAW_COUNT)), 0
    while start < states.shape[1]:
        check_stop()
        batch = chain.run_batch(states.shape[1] - start, 1, is_tuning=True)
        states[:, start : (start := start + len(batch))] = batch.T
    states = states[:, WARMUP_COUNT:]
    scales, coefficients = layout.get_scales(states), layout.get_coefficients(states)
    _reject_conflicts([system.priors[name] for name in scales], np.array([*scales.values()]))
    _reject_conflicts(system.coefficient_priors, coefficients)
    _reject_joint_conflict(system.coefficient_priors, coefficients)
    medians = {name: float(np.median(values)) for name, values in scales.items()}
    penalties = []
    for factor in system.factors:
        covariance = np.eye(len(factor.gram))
        for terms, part in zip(factor.covariances, factor.term_slices, strict=True):
            root = layout.get_root(states, terms)
            covariance[part, part] = np.einsum("ikd,jkd->ij", root, root) / DRAW_COUNT
        penalties.append(np.linalg.inv(covariance) * medians[system.model.sigma] ** 2)
    return PreliminaryRun(medians, units, penalties)


def _compute_units(layout: StateLayout) -> dict[str, float]:
    system = layout.system
    require_property(system.yy > 0, "an outcome that varies")
    units = {system.model.sigma: float(np.sqrt(system.yy / system.row_count))}
    for factor in (factor for factor in system.factors if factor.covariances):
        names = [name for terms in factor.covariances for name in terms.sds]
        units |= zip(names, np.sqrt(system.yy / factor.gram.sum(axis=-1).diagonal()).tolist(), strict=True)
    return units


def _reject_conflicts(priors: list[ConstantPrior], draws: Floats) -> None:
    """Require the central half of each row of `draws` to overlap the plausible range of its prior.

    Among many coefficients some estimates are in a tail by chance, so normal priors get a wider interval.
    """
    lower, upper = np.quantile(draws, [0.25, 0.75], axis=1)
    if len(priors) >= MIN_MANY_COEFFICIENTS:
        margins = EXTRA_ERRORS * draws.std(axis=1) * [prior.distribution.is_normal for prior in priors]
        lower, upper = lower - margins, upper + margins
    limits = np.array([prior.plausible_range for prior in priors]).reshape(-1, 2)
    require_property(
        ((upper >= limits[:, 0]) & (lower <= limits[:, 1])).all(), "priors that agree with the data"
    )


def _reject_joint_conflict(priors: list[ConstantPrior], draws: Floats) -> None:
    """Require that mild conflicts of many coefficients with their `priors` do not add up to a large one."""
    means, precisions = np.array([prior.normal_surrogate for prior in priors]).reshape(-1, 2).T
    distances = (np.abs(draws.mean(axis=1) - means) - draws.std(axis=1)).clip(0)
    limit = len(priors) + MAX_JOINT_DEVIATION * np.sqrt(2 * len(priors)) + MAX_JOINT_DEVIATION
    require_property(precisions @ distances**2 <= limit, "priors that jointly agree with the data")
