"""The prior distribution of a function of the parameters, and its density around 0.

Given the other parameters, a function that is monotone in one parameter has an exact distribution. That is
averaged over prior draws of the others, so the density has no error where there are none.
"""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
from scipy import special

from mixlang.backends.numpy import build_numpy_distribution
from mixlang.common.arrays import Floats
from mixlang.common.errors import MixlangError
from mixlang.distributions.base import UnivariateDistribution
from mixlang.inference.posterior import Posterior, Settings
from mixlang.inference.prior_sampling import sample_prior
from mixlang.ir.distributions import DistributionCall, DistributionNode, iter_argument_exprs
from mixlang.ir.evaluate import Draws, evaluate_expression
from mixlang.ir.expressions import Apply, AxisData, Const, Data, Expr, Ref, find_refs
from mixlang.ir.model import CheckedModel, Prior
from mixlang.results.estimates.density_ratio import (
    BaseMeasure,
    compute_mcse,
    create_uniform_base,
    estimate_log_density,
)
from mixlang.results.estimates.getters import combine_operands, evaluate_scalar, map_leaves, select_level
from mixlang.results.variables import count_draws

PRIOR_DRAWS = 40_000
MIN_PRIOR_DRAWS = 4000
MAX_VALUES = 10_000_000
MAX_PIVOTS = 8
TARGET_ERROR = 0.05  # relative
MAX_ERROR = 0.5
POLE_TAIL_INDEX = 0.75  # conditional densities whose Pareto tail index reaches 1 have an infinite mean

type Conditional = Callable[[Draws, Floats], Floats]
"""From draws and cell edges to the log mass of each cell, as draws (or one row, if exact) by cells."""


@dataclass(frozen=True, eq=False)
class PriorDensity:
    """The log density at 0, its Monte Carlo error, and the shape of the density around 0."""

    log_density: float
    mcse: float
    base: BaseMeasure


@dataclass(frozen=True, eq=False)
class PriorSampler:
    """Draws the priors of parts of a model, each part once."""

    settings: Settings
    _cache: dict[tuple[object, ...], Draws | None] = field(default_factory=dict)

    def sample(self, model: CheckedModel) -> Draws | None:
        """Return prior draws of the parameters of `model`, or None if a prior is improper."""
        key = tuple((prior.names, prior.shift) for prior in model.priors)
        if key not in self._cache:
            scalar_count = sum(int(np.prod(model.get_shape(name))) for name in model.parameters)
            draw_count = int(np.clip(MAX_VALUES // scalar_count, MIN_PRIOR_DRAWS, PRIOR_DRAWS))
            settings = replace(self.settings, chains=1, draws=draw_count, thin=1, prior_only=True)
            try:
                self._cache[key] = sample_prior(model, settings).draws
            except MixlangError:
                self._cache[key] = None
        return self._cache[key]


class _RecordingDraws(dict[str, Floats]):
    """Draws that record which parameters are read."""

    def __init__(self, draws: Draws) -> None:
        super().__init__(draws)
        self.read_names: set[str] = set()

    def __getitem__(self, name: str) -> Floats:
        self.read_names.add(name)
        return super().__getitem__(name)


def evaluate_under_prior(
    getter: Callable[[Draws], Floats], model: CheckedModel, posterior: Posterior
) -> Floats | None:
    """Return the prior draws of `getter`, or None if it is constant or its prior is improper."""
    getter(recorder := _RecordingDraws(posterior.draws))
    if not recorder.read_names:
        return None
    draws = PriorSampler(posterior.settings).sample(_select_ancestors(model, recorder.read_names))
    return None if draws is None else getter(draws)


def compute_prior_density(
    expr: Expr, model: CheckedModel, sampler: PriorSampler, resolution: float
) -> PriorDensity | None:
    """Return the prior density of the scalar `expr` at 0, averaged within `resolution` of it.

    Return None if the prior is improper, has an atom or a pole, or does not extend to both sides of 0.
    """
    expr, model = _remove_centring(expr, _select_ancestors(model, {ref.name for ref in find_refs(expr)}))
    if (draws := sampler.sample(model)) is None:
        return None
    values = evaluate_scalar(expr, draws)
    values = np.where(np.isnan(values), np.inf, values)
    if (np.abs(values) == 0).mean() > 0.001 or len(np.unique(values)) < len(values) / 100:
        return None
    edges, best = resolution * np.array([-1.0, 0.0, 1.0]), None
    for conditional in _find_conditionals(expr, model, draws):
        log_masses = np.nan_to_num(conditional(draws, edges), nan=-np.inf, neginf=-np.inf)
        if not np.isfinite(log_masses).any():
            continue
        masses = np.exp(log_masses - log_masses.max())
        totals = masses.sum(axis=1)
        if masses.sum(axis=0).min() < 1e-6 * totals.sum() and np.count_nonzero(totals) > len(totals) / 100:
            return None
        mcse = float(totals.std() / totals.mean() / np.sqrt(len(totals)))
        if _has_pole(totals):
            return None
        if best is None or mcse < best.mcse:
            log_density = float(np.log(totals.mean() / (2 * resolution)) + log_masses.max())
            subset_size = int(np.clip(len(totals) * (mcse / TARGET_ERROR) ** 2, 200, len(totals) + 200))
            subset = {name: x[:subset_size] for name, x in draws.items()}
            best = PriorDensity(log_density, mcse, partial(_average_masses, conditional, subset, resolution))
        if best.mcse < TARGET_ERROR / 4:
            break
    candidates = [best] if best and best.mcse < TARGET_ERROR else [best, _estimate_from_draws(values)]
    return min((x for x in candidates if x and x.mcse < MAX_ERROR), key=lambda x: x.mcse, default=None)


def _average_masses(conditional: Conditional, draws: Draws, resolution: float, edges: Floats) -> Floats:
    def sum_log_masses(cell_edges: Floats) -> Floats:
        log_masses = np.nan_to_num(conditional(draws, cell_edges), nan=-np.inf, neginf=-np.inf)
        return np.asarray(special.logsumexp(log_masses, axis=0))

    return np.asarray(
        sum_log_masses(edges) - sum_log_masses(np.array([-resolution, resolution])) + np.log(2 * resolution)
    )


def _has_pole(densities: Floats) -> bool:
    """Return whether the mean of the conditional `densities` is infinite, by Hill's tail index."""
    if len(densities) < MIN_PRIOR_DRAWS or np.median(densities) < 1e-3 * densities.mean():
        return False
    largest = np.sort(densities)[-200:]
    return bool(np.log(largest / largest[0]).mean() > POLE_TAIL_INDEX)


def _estimate_from_draws(values: Floats) -> PriorDensity | None:
    if not values.min() < 0 < values.max():
        return None
    base = create_uniform_base(values.min(), values.max())
    estimate = estimate_log_density(values[None], base)
    return None if estimate is None else PriorDensity(estimate.value, compute_mcse(estimate.influence), base)


def _find_parents(prior: Prior) -> set[str]:
    names = {
        ref.name for ref in find_refs(*iter_argument_exprs(prior.distribution), *filter(None, [prior.shift]))
    }
    return names.union(
        filter(None, [prior.distribution.correlation_name]), *map(_find_parents, prior.members)
    )


def _select_ancestors(model: CheckedModel, names: set[str]) -> CheckedModel:
    """Return `model` restricted to the parameters `names` and those on which their priors depend."""
    required_names, priors = set(names), []
    for prior in reversed(model.priors):
        if required_names.intersection(prior.names):
            priors.append(prior)
            required_names.update(prior.names, _find_parents(prior))
    parameters = {name: parameter for name, parameter in model.parameters.items() if name in required_names}
    return replace(model, parameters=parameters, priors=tuple(reversed(priors)))


def _remove_centring(expr: Expr, model: CheckedModel) -> tuple[Expr, CheckedModel]:
    """Return `expr` and `model` in terms of the centred parameters, which are independent of the slopes."""
    parents = set[str]().union(*map(_find_parents, model.priors))
    shifts = {
        prior.names[0]: prior.shift
        for prior in model.priors
        if prior.shift is not None and len(prior.names) == 1 and prior.names[0] not in parents
    }

    def substitute(leaf: Data | Ref) -> Expr:
        if isinstance(leaf, Ref) and leaf.name in shifts:
            return combine_operands("-", leaf, select_level(shifts[leaf.name], AxisData(1), 0))
        return leaf

    priors = tuple(
        replace(prior, shift=None) if prior.names[0] in shifts else prior for prior in model.priors
    )
    return map_leaves(expr, substitute), replace(model, priors=priors)


@dataclass(frozen=True, eq=False)
class _Pivot:
    """A scalar on which no other parameter depends, with its distribution given its parents."""

    ref: Ref
    distribution: DistributionNode
    axis_data: AxisData

    def build_distribution(self, draws: Draws) -> UnivariateDistribution:
        """Return the pivot's distribution given the `draws` of its parents."""
        distribution = build_numpy_distribution(self.distribution, self.axis_data, draws)
        assert isinstance(distribution, UnivariateDistribution)
        return distribution


def _find_conditionals(expr: Expr, model: CheckedModel, draws: Draws) -> Iterator[Conditional]:
    """Yield exact conditional distributions of `expr`, the cheapest and most precise first."""
    pivots = list(_find_pivots(expr, model))
    for pivot in pivots:
        if model.parameters[pivot.ref.name].kind == "correlation":  # the pivot is (correlation + 1) / 2
            correlation = combine_operands("-", combine_operands("*", Const(2.0), pivot.ref), Const(1.0))
            rescaled = _substitute_refs(expr, {pivot.ref: correlation})
            yield from _find_pivot_conditionals(rescaled, [pivot], draws)
    others = [pivot for pivot in pivots if model.parameters[pivot.ref.name].kind != "correlation"]
    yield from _find_pivot_conditionals(expr, others, draws)


def _find_pivot_conditionals(expr: Expr, pivots: list[_Pivot], draws: Draws) -> Iterator[Conditional]:
    normals: list[_Pivot] = []
    for pivot in pivots:
        if pivot.distribution.is_normal and _is_affine(expr, [other.ref for other in (*normals, pivot)]):
            normals.append(pivot)
    if normals:
        yield partial(_compute_normal_masses, expr, normals)
    affine = [pivot for pivot in pivots if _is_affine(expr, [pivot.ref])]
    for pivot in [pivot for pivot in affine if pivot not in normals][:MAX_PIVOTS]:
        yield partial(_compute_affine_masses, expr, pivot)
    for pivot in [] if affine else pivots[:MAX_PIVOTS]:
        if _is_monotone(expr, pivot, {name: x[:200] for name, x in draws.items()}):
            yield partial(_compute_monotone_masses, expr, pivot)


def _find_pivots(expr: Expr, model: CheckedModel) -> Iterator[_Pivot]:
    parents = set[str]().union(*map(_find_parents, model.priors))
    priors = {name: prior for prior in model.priors for name in prior.names}
    elements = list(dict.fromkeys(find_refs(expr)))
    for ref in (ref for ref in elements if ref.name not in parents):
        prior, parameter = priors[ref.name], model.parameters[ref.name]
        distribution, siblings = (
            prior.distribution,
            [other for other in elements if other != ref and other.name in prior.names],
        )
        if parameter.kind == "correlation" and not siblings:
            # Lewandowski, Kurowicka and Joe (2009): each correlation has a beta distribution on (-1, 1).
            shape = combine_operands(
                "+", next(iter_argument_exprs(distribution)), Const(model.get_shape(ref.name)[0] / 2 - 1)
            )
            yield _Pivot(ref, DistributionCall("Beta", {"a": shape, "b": shape}), AxisData(1))
        if parameter.kind != "free" or prior.ordered or prior.shift is not None or prior.covariance:
            continue
        if prior.dependence or (distribution.is_joint and not distribution.marginals):
            continue
        if distribution.marginals:
            if parents.intersection(prior.names) or any(other.index == ref.index for other in siblings):
                continue
            distribution = distribution.marginals[prior.names.index(ref.name)]
        yield _Pivot(
            ref,
            distribution,
            model.design.get_axis_data(parameter.dimension).take(np.array([ref.index or 0])),
        )


def _is_affine(expr: Expr, variables: Collection[Ref]) -> bool:
    if not isinstance(expr, Apply):
        return True
    depends = [any(ref in variables for ref in find_refs(arg)) for arg in expr.args]
    is_allowed = {"+": True, "-": True, "neg": True, "*": sum(depends) < 2, "/": not depends[-1]}
    return is_allowed.get(expr.function, not any(depends)) and all(
        _is_affine(arg, variables) for arg in expr.args
    )


def _substitute_refs(expr: Expr, replacements: Mapping[Ref, Expr]) -> Expr:
    return map_leaves(expr, lambda leaf: replacements.get(leaf, leaf) if isinstance(leaf, Ref) else leaf)


def _evaluate_at(expr: Expr, draws: Draws, values: Mapping[Ref, Floats]) -> Floats:
    """Return `expr` as draws by columns, with the 2-D `values` in place of some of its parameters."""
    expr = _substitute_refs(expr, {ref: Data(str(index)) for index, ref in enumerate(values)})
    axis_data = AxisData(1, {str(index): x for index, x in enumerate(values.values())})
    flat_draws = {ref.name: draws[ref.name].reshape(count_draws(draws), -1) for ref in find_refs(expr)}
    flat_draws = {name: x[:, 0] if draws[name].ndim == 1 else x for name, x in flat_draws.items()}
    result = evaluate_expression(expr, axis_data, flat_draws)
    return result.reshape(result.shape[-2:])


def _compute_normal_masses(expr: Expr, pivots: list[_Pivot], draws: Draws, edges: Floats) -> Floats:
    def get_argument(pivot: _Pivot, name: str) -> Floats:
        argument = pivot.distribution.get_argument(name)
        assert argument is not None
        return evaluate_expression(argument, pivot.axis_data, draws)

    means = {pivot.ref: get_argument(pivot, "mu") for pivot in pivots}
    mean = _evaluate_at(expr, draws, means)
    shifted = (means | {pivot.ref: means[pivot.ref] + get_argument(pivot, "sd")} for pivot in pivots)
    sd = np.sqrt(sum((_evaluate_at(expr, draws, values) - mean) ** 2 for values in shifted))
    standard = _Pivot(
        pivots[0].ref, DistributionCall("Normal", {"mu": Const(0.0), "sd": Const(1.0)}), AxisData(1)
    )
    return _compute_cell_masses(standard.build_distribution({}), (edges - mean) / sd)


def _compute_affine_masses(expr: Expr, pivot: _Pivot, draws: Draws, edges: Floats) -> Floats:
    intercept, at_one = (_evaluate_at(expr, draws, {pivot.ref: np.full((1, 1), x)}) for x in (0.0, 1.0))
    return _compute_cell_masses(pivot.build_distribution(draws), (edges - intercept) / (at_one - intercept))


def _compute_quantile_grid(pivot: _Pivot, draws: Draws, size: int) -> Floats:
    return np.atleast_2d(pivot.build_distribution(draws).quantile(special.ndtr(np.linspace(-7, 7, size))))


def _is_monotone(expr: Expr, pivot: _Pivot, draws: Draws) -> bool:
    steps = np.diff(_evaluate_at(expr, draws, {pivot.ref: _compute_quantile_grid(pivot, draws, 100)}))
    return bool(((steps >= 0).all(axis=1) | (steps <= 0).all(axis=1)).all())


def _compute_monotone_masses(expr: Expr, pivot: _Pivot, draws: Draws, edges: Floats) -> Floats:
    """Return the log masses between the roots of `expr` at `edges`, found by bisection in `arcsinh`."""
    limits = _compute_quantile_grid(pivot, draws, 2)
    is_increasing = np.diff(_evaluate_at(expr, draws, {pivot.ref: limits})) > 0
    lower, upper = np.hsplit(np.arcsinh(limits), 2)
    for _ in range(55):
        middle = (lower + upper) / 2
        is_below = (_evaluate_at(expr, draws, {pivot.ref: np.sinh(middle)}) < edges) == is_increasing
        lower, upper = np.where(is_below, middle, lower), np.where(is_below, upper, middle)
    return _compute_cell_masses(pivot.build_distribution(draws), np.sinh(lower))


def _compute_cell_masses(distribution: UnivariateDistribution, roots: Floats) -> Floats:
    return distribution.log_mass(
        np.minimum(roots[:, :-1], roots[:, 1:]), np.maximum(roots[:, :-1], roots[:, 1:])
    )
