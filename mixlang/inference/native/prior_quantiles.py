"""The priors of the coefficients and dispersions as quantiles, in unconstrained coordinates."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from mixlang.backends.numpy import compute_prior_quantiles, get_plausible_range
from mixlang.common.arrays import Bools, Floats
from mixlang.inference.posterior import ParameterElement
from mixlang.inference.reparameterization.constraints import unconstrain_interval
from mixlang.inference.reparameterization.unconstrained_space import UnconstrainedSpace
from mixlang.ir.distributions import DistributionNode, iter_argument_exprs
from mixlang.ir.expressions import Const, Linear, Ref, find_refs, is_scalar
from mixlang.ir.model import Parameter, Prior, get_centered_parameter

_TAIL = np.array([1e-4, 1e-3, 0.005])
QUANTILE_PROBABILITIES = np.r_[_TAIL, np.linspace(0.02, 0.98, 49), 1 - _TAIL[::-1]]


@dataclass(frozen=True, eq=False)
class PriorQuantiles:
    """One row for each scalar of `part` of an unconstrained point whose prior has constant arguments.

    The prior of row k is that of `weights[k] @ point[part]`: one coordinate, or a centred intercept.
    """

    part: slice
    elements: tuple[ParameterElement, ...]
    indices: tuple[int, ...]  # in `part`
    weights: Floats
    quantiles: Floats  # at `PROBABILITIES`
    ranges: Floats  # the least and greatest plausible value
    component_medians: tuple[Floats, ...]  # of a mixture prior; otherwise empty

    @property
    def medians(self) -> Floats:
        return self.quantiles[:, len(QUANTILE_PROBABILITIES) // 2]

    def get_values(self, point: Floats) -> Floats:
        """Return the quantity that has each row's prior, at `point`."""
        return np.asarray(self.weights @ point[self.part])

    def set_values(self, point: Floats, rows: list[int], values: Floats) -> Floats:
        """Return a copy of `point` at which `rows` have `values`."""
        result = point.copy()
        for _ in range(2):  # a centred intercept depends on the other rows
            result[self.part][np.take(self.indices, rows)] += values - self.weights[rows] @ result[self.part]
        return result

    def find_tail_rows(self, point: Floats) -> Bools:
        """Return whether each row's value at `point` is outside the central 96% of its prior."""
        values, depth = self.get_values(point), len(_TAIL)
        below = (values < self.quantiles[:, depth]) & np.isfinite(self.ranges[:, 0])
        above = (values > self.quantiles[:, -depth - 1]) & np.isfinite(self.ranges[:, 1])
        return np.asarray(below | above)


def get_constant_bounds(parameter: Parameter) -> tuple[float, float] | None:
    """Return the bounds of `parameter`, or None if one of them is not a constant."""
    lower, upper = parameter.lower or Const(-np.inf), parameter.upper or Const(np.inf)
    return (lower.value, upper.value) if isinstance(lower, Const) and isinstance(upper, Const) else None


def get_scalar_part(space: UnconstrainedSpace) -> slice:
    """Return the slice of a point of `space` that holds the dispersions and the coefficients."""
    return slice(space.dispersion_slice.start, space.coefficient_slice.stop)


def find_coordinate(space: UnconstrainedSpace, ref: Ref) -> int | None:
    """Return the index in a point of `space` of the single coefficient or dispersion `ref`, if it is one."""
    part = space.slices.get(ref.name)
    if part is None or part.start < space.dispersion_slice.start or isinstance(ref.index, str):
        return None
    return int(part.start) + (ref.index or 0)


def tabulate_priors(space: UnconstrainedSpace) -> PriorQuantiles:
    """Tabulate the priors of the coefficients and dispersions of `space`."""
    part, cache = get_scalar_part(space), dict[str, tuple[Floats, Floats, Floats]]()
    elements, indices, weights, tables = [], [], [], []
    for prior, name, bounds in _find_constant_priors(space):
        if (key := repr((prior.distribution, bounds))) not in cache:
            cache[key] = _tabulate_prior(prior.distribution, bounds)
        if not np.isfinite(cache[key][0][len(QUANTILE_PROBABILITIES) // 2]):
            continue
        for position, index in enumerate(range(space.slices[name].start, space.slices[name].stop)):
            row = _get_shift_weights(space, prior)
            row[index - part.start] += 1
            elements.append(ParameterElement(name, position))
            indices.append(index - part.start)
            weights.append(row)
            tables.append(cache[key])
    return PriorQuantiles(
        part,
        tuple(elements),
        tuple(indices),
        np.reshape(weights, (len(elements), part.stop - part.start)),
        np.reshape([table[0] for table in tables], (-1, len(QUANTILE_PROBABILITIES))),
        np.reshape([table[1] for table in tables], (-1, 2)),
        tuple(table[2] for table in tables),
    )


def _find_constant_priors(space: UnconstrainedSpace) -> Iterator[tuple[Prior, str, tuple[float, float]]]:
    rescaled = space.partition.multipliers
    for prior in space.model.priors:
        name, exprs = prior.names[0], list(iter_argument_exprs(prior.distribution))
        parameter = get_centered_parameter(space.model, prior)
        if prior.names[1:] or parameter.kind != "free" or find_refs(*exprs) or not all(map(is_scalar, exprs)):
            continue
        bounds = get_constant_bounds(parameter)
        if bounds and name not in rescaled and find_coordinate(space, Ref(name)) is not None:
            yield prior, name, bounds


def _tabulate_prior(
    distribution: DistributionNode, bounds: tuple[float, float]
) -> tuple[Floats, Floats, Floats]:
    base = distribution.untruncated
    components = base.children if base.is_mixture else ()
    medians = unconstrain_interval(
        np.array([compute_prior_quantiles(component, [0.5])[0] for component in components]), *bounds
    )
    limits = np.array(get_plausible_range(distribution))
    limits = np.where(np.isfinite(limits), unconstrain_interval(limits, *bounds), limits)
    table = unconstrain_interval(compute_prior_quantiles(distribution, QUANTILE_PROBABILITIES), *bounds)
    if bounds[0] == -np.inf and np.isfinite(bounds[1]):  # this transform is decreasing
        limits, table = np.where(np.isinf(limits), -limits, limits)[::-1], table[::-1]
    return table, limits, medians[np.isfinite(medians)]


def _get_shift_weights(space: UnconstrainedSpace, prior: Prior) -> Floats:
    weights = np.zeros(space.coefficient_slice.stop)
    # The coordinate of a bounded intercept is a function of its centred value alone.
    is_bounded = get_constant_bounds(space.model.parameters[prior.names[0]]) is None
    for term in prior.shift.terms if isinstance(prior.shift, Linear) and not is_bounded else ():
        index = find_coordinate(space, term.ref)
        is_unbounded = get_constant_bounds(space.model.parameters[term.ref.name]) == (-np.inf, np.inf)
        if index is not None and is_unbounded and isinstance(term.column, Const) and term.scale is None:
            weights[index] += term.column.value
    return weights[space.dispersion_slice.start :]
