"""The search for a posterior's modes in unconstrained coordinates, from the data and from the priors."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from mixlang.codegen import compile_density
from mixlang.common.arrays import Floats
from mixlang.common.tensors import Tensor
from mixlang.inference.native.dispersion_modes import find_dispersion_modes, may_have_dispersion_modes
from mixlang.inference.native.initialization import draw_initial_point
from mixlang.inference.native.level_modes import find_level_alternatives
from mixlang.inference.native.mode_search_starts import (
    SearchStart,
    generate_prior_starts,
    generate_random_starts,
    generate_scan_starts,
    generate_subset_starts,
    has_heavy_tails,
    is_nonlinear_model,
)
from mixlang.inference.native.prior_quantiles import PriorQuantiles, tabulate_priors
from mixlang.inference.posterior import ModeSearch, PriorConflict
from mixlang.inference.reparameterization.hessian import (
    LogDensityFunction,
    compute_whitened_basis,
    select_step,
)
from mixlang.inference.reparameterization.mode_finder import ModeFinder
from mixlang.inference.reparameterization.optimizer import (
    Maximum,
    Subspace,
    maximize_in_subspace,
    restrict_basis,
    select_distinct,
)
from mixlang.inference.reparameterization.unconstrained_space import UnconstrainedSpace

MAX_CANDIDATES = 8
MAX_EVIDENCE_DEFICIT = 20.0  # in log probability; the estimate from one Newton search is rough
START_COUNT = 24  # of each random kind; a quarter of it in a multilevel model that is linear
MIN_ANCHOR_DISTANCE = 3.0  # in posterior sds, given the group effects
CONFLICT_ERRORS = 3.0  # standard errors between an estimate and the plausible range of its prior


@dataclass(frozen=True, eq=False)
class ModeCandidates:
    """Normal approximations at the candidate modes, and the priors that conflict with the data."""

    mode_finders: list[ModeFinder]  # the most probable first, as far as they can tell
    conflicts: tuple[PriorConflict, ...]
    dispersion_modes: ModeSearch = field(default_factory=ModeSearch)


@dataclass(frozen=True, eq=False)
class _Problem:
    """The densities of a model, and the maximisation over its scalars with the group effects at 0."""

    space: UnconstrainedSpace
    likelihood: LogDensityFunction
    prior: LogDensityFunction
    priors: PriorQuantiles
    get_precisions: Callable[[Floats], list[Floats]]

    @property
    def dispersion_count(self) -> int:
        """The number of coordinates of `priors.part` that precede the coefficients."""
        return int(self.space.coefficient_slice.start - self.priors.part.start)

    def select_coefficient_rows(self, rows: Iterable[int]) -> list[int]:
        """Return those `rows` of `priors` that belong to coefficients."""
        return [row for row in rows if self.priors.indices[row] >= self.dispersion_count]

    def evaluate_posterior(self, point: Floats) -> tuple[float, Floats]:
        likelihood, prior = self.likelihood(point), self.prior(point)
        return likelihood[0] + prior[0], likelihood[1] + prior[1]

    def run_finder(
        self, start: Floats, prior: LogDensityFunction | None = None, constraints: Floats | None = None
    ) -> ModeFinder:
        finder = ModeFinder(
            self.space, self.likelihood, prior or self.prior, start, self.get_precisions(start)
        )
        finder.run(constraints)
        return finder

    def maximize(self, start: SearchStart, basis: Floats) -> Maximum:
        point, part = start.point, self.priors.part
        if 0 < len(start.constraints) < len(basis):
            restricted = Subspace(point, part, restrict_basis(basis, start.constraints))
            point = maximize_in_subspace(self.evaluate_posterior, restricted).point
        return maximize_in_subspace(self.evaluate_posterior, Subspace(point, part, basis), 200)


def find_mode_candidates(space: UnconstrainedSpace, likelihood: Tensor) -> ModeCandidates:
    """Return normal approximations at the modes of the posterior with the log-likelihood `likelihood`."""
    kernels = (
        compile_density(space.inputs, likelihood),
        compile_density(space.inputs, space.non_block_log_prior, tune=False),
    )
    precisions = [space.build_prior_precision(block) for block in space.partition.blocks]
    problem = _Problem(
        space, *kernels, tabulate_priors(space), lambda point: space.evaluate_at(point, precisions)
    )
    rng = np.random.default_rng(0)
    first = problem.run_finder(draw_initial_point(space, kernels, rng, central=True))
    alternatives: list[ModeFinder] = []
    if has_heavy_tails(space.model) or is_nonlinear_model(space.model):
        alternatives += _collect_finite_results(
            partial(first.restart_at, x) for x in find_level_alternatives(first)
        )
    if not (basis := first.scalar_basis).size:
        return ModeCandidates([first, *alternatives], ())

    origin = first.point.copy()
    origin[space.deviation_slice] = 0.0
    data_point = maximize_in_subspace(problem.likelihood, Subspace(origin, problem.priors.part, basis)).point
    tail_rows = _find_tail_rows(problem.priors, [data_point, first.point])
    maxima = _search_scalars(problem, basis, origin, data_point, tail_rows, rng)
    if space.blocks:
        anchor_rows = _select_distant_rows(problem.priors, first, tail_rows)
        finders = [first, *alternatives, *_run_multilevel_finders(problem, maxima, data_point, anchor_rows)]
    else:
        others = select_distinct(problem.evaluate_posterior, maxima)
        finders = _rank_finders([first, *_run_finders(problem, _exclude_known(problem, others, first.point))])
    conflicts = _find_conflicts(problem, data_point, basis, tail_rows)
    if may_have_dispersion_modes(first, _compute_prior_cost(problem, data_point)):
        return ModeCandidates(finders, conflicts, find_dispersion_modes(first))
    return ModeCandidates(finders, conflicts)


def _compute_prior_cost(problem: _Problem, point: Floats) -> float:
    """Return the fall of the log prior from the coefficients' medians to their values at `point`."""
    priors = problem.priors
    rows = problem.select_coefficient_rows(range(len(priors.indices)))
    median_point = priors.set_values(point, rows, priors.medians[rows]) if rows else point
    return problem.prior(median_point)[0] - problem.prior(point)[0]


def _find_tail_rows(priors: PriorQuantiles, points: Sequence[Floats]) -> list[int]:
    """Return the rows that are in a tail of their priors at any of `points`, the furthest first."""
    is_in_tail = np.any([priors.find_tail_rows(point) for point in points], axis=0)
    distances = np.abs(priors.get_values(points[0]) - priors.medians) / np.ptp(priors.quantiles[:, 15:-15], 1)
    return [int(row) for row in np.argsort(-distances) if is_in_tail[row]]


def _select_distant_rows(priors: PriorQuantiles, finder: ModeFinder, rows: list[int]) -> list[int]:
    """Return the `rows` whose prior medians are outside the mode of `finder`; the others lead back to it."""
    sds = np.linalg.norm(priors.weights[rows] @ finder.scalar_basis, axis=1)
    distances = np.abs(priors.get_values(finder.point) - priors.medians)[rows]
    return [
        row for row, is_near in zip(rows, distances < MIN_ANCHOR_DISTANCE * sds, strict=True) if not is_near
    ]


def _search_scalars(
    problem: _Problem,
    basis: Floats,
    origin: Floats,
    data_point: Floats,
    tail_rows: list[int],
    rng: np.random.Generator,
) -> list[Maximum]:
    """Maximise from the data, from the priors and, where the model calls for it, from random points."""
    space, priors, density = problem.space, problem.priors, problem.evaluate_posterior
    unconstrained, all_rows = np.zeros((0, len(basis))), list(range(len(priors.elements)))
    points = [SearchStart(origin, unconstrained), SearchStart(data_point, unconstrained)]
    if all_rows:
        points.append(SearchStart(priors.set_values(origin, all_rows, priors.medians), unconstrained))
    points += generate_prior_starts(priors, origin, tail_rows)
    if tail_rows:
        points += generate_prior_starts(priors, data_point, tail_rows)
    maxima = [problem.maximize(start, basis) for start in points]

    is_nonlinear = is_nonlinear_model(space.model)
    count = START_COUNT // 4 if space.blocks and not is_nonlinear else START_COUNT
    best = max(maxima, key=lambda maximum: maximum.log_density).point
    points = generate_subset_starts(density, space, best, count, rng)
    if is_nonlinear:
        points += generate_random_starts(density, priors, best, count, rng)
    maxima += [problem.maximize(start, basis) for start in points]

    # A second cause of modes can combine with the first, so these start from the best modes so far.
    for maximum in select_distinct(density, maxima)[:3]:
        points = generate_prior_starts(priors, maximum.point, [])
        if is_nonlinear:
            points += generate_scan_starts(density, priors, maximum.point)
        maxima += [problem.maximize(start, basis) for start in points]
    return maxima


def _exclude_known(problem: _Problem, maxima: Sequence[Maximum], point: Floats) -> list[Floats]:
    """Return the points of the `maxima` that are not the mode at `point`."""
    reference = Maximum(point, problem.evaluate_posterior(point)[0])
    return [
        maximum.point
        for maximum in maxima
        if maximum.log_density > reference.log_density + 1
        or select_distinct(problem.evaluate_posterior, [reference, maximum])[1:]
    ]


def _run_finders(problem: _Problem, points: Sequence[Floats]) -> Iterator[ModeFinder]:
    return _collect_finite_results(
        partial(problem.run_finder, point) for point in points[: 2 * MAX_CANDIDATES]
    )


def _collect_finite_results(runs: Iterable[Callable[[], ModeFinder]]) -> Iterator[ModeFinder]:
    """Yield the result of each of `runs` whose Hessian is finite, unlike at the edge of a support."""
    for run in runs:
        try:
            yield run()
        except np.linalg.LinAlgError:
            continue


def _rank_finders(finders: Sequence[ModeFinder]) -> list[ModeFinder]:
    evidences = np.nan_to_num([finder.estimate_log_evidence() for finder in finders], nan=-np.inf)
    order = np.argsort(-evidences)[:MAX_CANDIDATES]
    return [finders[k] for k in order if evidences[k] >= evidences[order[0]] - MAX_EVIDENCE_DEFICIT]


def _run_multilevel_finders(
    problem: _Problem, maxima: Sequence[Maximum], data_point: Floats, tail_rows: list[int]
) -> Iterator[ModeFinder]:
    """Yield finders from the other `maxima`, and with coefficients held at their priors.

    Group effects can absorb the difference between a prior and the data, which `maxima` do not show.
    """
    others = select_distinct(problem.evaluate_posterior, maxima)
    yield from _run_finders(problem, _exclude_known(problem, others, maxima[0].point)[: MAX_CANDIDATES // 2])
    dispersion_count, rows = problem.dispersion_count, problem.select_coefficient_rows(tail_rows)
    anchors = generate_prior_starts(problem.priors, data_point, rows)[: MAX_CANDIDATES // 2]
    yield from _collect_finite_results(
        partial(problem.run_finder, start.point, constraints=start.constraints[:, dispersion_count:])
        for start in anchors
        if not start.constraints[:, :dispersion_count].any()
    )


def _find_conflicts(
    problem: _Problem, point: Floats, basis: Floats, rows: list[int]
) -> tuple[PriorConflict, ...]:
    """Return the `rows` whose estimates from the likelihood alone, near `point`, are implausible a priori."""
    priors, space = problem.priors, problem.space

    def get_excess(point: Floats) -> Floats:
        values = priors.get_values(point)
        return np.asarray(np.maximum(priors.ranges[:, 0] - values, values - priors.ranges[:, 1]))

    if not (get_excess(point)[rows] > 0).any():
        return ()
    likelihood, design_effect = problem.likelihood, 1.0
    try:
        if space.blocks:
            finder = problem.run_finder(point, prior=lambda point: (0.0, np.zeros(len(point))))
            point, likelihood, design_effect = finder.point, finder.evaluate_likelihood, finder.design_effect
        basis = compute_whitened_basis(likelihood, point, priors.part, basis, select_step(space.model))
    except np.linalg.LinAlgError:
        return ()
    errors = np.linalg.norm(priors.weights @ basis, axis=1) * np.sqrt(design_effect)
    elements = [
        priors.elements[row] for row in rows if get_excess(point)[row] > CONFLICT_ERRORS * errors[row]
    ]
    names = list(space.slices)
    values = (
        dict(zip(names, space.evaluate_at(point, [space[name] for name in names]), strict=True))
        if elements
        else {}
    )
    return tuple(
        PriorConflict(element, float(values[element.parameter].flat[element.index])) for element in elements
    )
