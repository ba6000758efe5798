"""Starting points for the search for modes, from each thing that can give a posterior several."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from mixlang.common.arrays import Floats
from mixlang.functions.registry import LINK_NAMES
from mixlang.inference.native.prior_quantiles import (
    QUANTILE_PROBABILITIES,
    PriorQuantiles,
    find_coordinate,
    get_constant_bounds,
)
from mixlang.inference.reparameterization.constraints import unconstrain_interval
from mixlang.inference.reparameterization.hessian import LogDensityFunction
from mixlang.inference.reparameterization.unconstrained_space import UnconstrainedSpace
from mixlang.ir.distributions import (
    iter_argument_exprs,
)
from mixlang.ir.evaluate import evaluate_expression
from mixlang.ir.expressions import Apply, Expr, Linear, Ref, Term, find_refs, walk_expression
from mixlang.ir.model import CheckedModel

MAX_ANCHORED_ROWS = 8
MAX_SCANNED_ROWS = 8
CANDIDATES_PER_START = 8
MAX_SUBSET_COEFFICIENTS = 30  # with more, no small subset of rows determines them
MAX_FITTED_OUTLIERS = 48
MAX_REGRESSION_CELLS = 20_000_000  # rows times coefficients


@dataclass(frozen=True, eq=False)
class SearchStart:
    """A point, and linear constraints that hold while the other coordinates first adapt to it."""

    point: Floats
    constraints: Floats  # rows of weights on the coefficients and dispersions


def has_heavy_tails(model: CheckedModel) -> bool:
    """Return whether a likelihood of `model` can treat a cluster of rows as outliers."""
    return any(likelihood.distribution.has_heavy_tails for likelihood in model.likelihoods)


def is_nonlinear_model(model: CheckedModel, ignored: Collection[str] = ()) -> bool:
    """Return whether `model` has a mixture with parameters, or a predictor that is not linear.

    The priors of the `ignored` parameters do not count, nor do sums and products that contain one.
    """
    for distribution in [each.distribution for each in model.likelihoods] + [
        prior.distribution for prior in model.priors if prior.names[0] not in ignored
    ]:
        exprs = list(iter_argument_exprs(distribution))
        if find_refs(*exprs) and len(list(distribution.family_calls)) > 1:
            return True
        if any(_is_nonlinear_node(node, ignored) for expr in exprs for node in walk_expression(expr)):
            return True
    return False


def _is_nonlinear_node(node: Expr, ignored: Collection[str]) -> bool:
    if isinstance(node, Apply) and node.function in "+*" and any(r.name in ignored for r in find_refs(node)):
        return False
    if isinstance(node, Linear):
        return any(term.scale is not None and not isinstance(term.ref.index, str) for term in node.terms)
    return isinstance(node, Apply) and node.function not in LINK_NAMES and bool(find_refs(node))


def generate_prior_starts(
    priors: PriorQuantiles, point: Floats, tail_rows: Sequence[int]
) -> list[SearchStart]:
    """Return `point` with `tail_rows` at their priors' medians, and with a row at each mixture component."""
    groups = [list(tail_rows)] if tail_rows[1:] else []
    groups += [[row] for row in tail_rows[:MAX_ANCHORED_ROWS]]
    anchors = [(rows, priors.medians[rows]) for rows in groups]
    mixture_rows = [row for row, medians in enumerate(priors.component_medians) if medians.size]
    anchors += [
        ([row], np.array([median]))
        for row in mixture_rows[: 4 * MAX_ANCHORED_ROWS]
        for median in priors.component_medians[row]
    ]
    return [SearchStart(priors.set_values(point, rows, x), priors.weights[rows]) for rows, x in anchors]


def generate_scan_starts(
    density: LogDensityFunction, priors: PriorQuantiles, point: Floats
) -> Iterator[SearchStart]:
    """Yield the highest local maxima of `density` along each prior's quantiles, through `point`."""
    levels = np.linspace(0, len(QUANTILE_PROBABILITIES) - 1, 2 * len(QUANTILE_PROBABILITIES))
    for row, table in enumerate(priors.quantiles[:MAX_SCANNED_ROWS]):
        grid = np.interp(levels, np.arange(len(table)), table)
        points = [priors.set_values(point, [row], np.array([value])) for value in grid]
        values = np.nan_to_num([density(each)[0] for each in points], nan=-np.inf)
        maxima = 1 + np.flatnonzero((values[1:-1] > values[:-2]) & (values[1:-1] >= values[2:]))
        for index in maxima[np.argsort(-values[maxima])][:4]:
            yield SearchStart(points[index], priors.weights[[row]])


def generate_random_starts(
    density: LogDensityFunction, priors: PriorQuantiles, point: Floats, count: int, rng: np.random.Generator
) -> list[SearchStart]:
    """Return `count` draws from the priors. Coordinates with no tabulated prior vary around +-`point`."""
    size, rows = priors.part.stop - priors.part.start, list(range(len(priors.elements)))

    def draw_point() -> Floats:
        result = point.copy()
        result[priors.part] *= rng.normal(size=size) * 10 ** rng.uniform(-1, 0.5)
        result[priors.part] += rng.normal(size=size)
        if not rows or rng.random() < 0.2:  # a vague prior seldom gives a plausible value
            return result
        values = [np.interp(rng.random(), QUANTILE_PROBABILITIES, table) for table in priors.quantiles]
        return priors.set_values(result, rows, np.array(values))

    points = _select_points(density, [draw_point() for _ in range(CANDIDATES_PER_START * count)], count)
    return [SearchStart(each, np.zeros((0, size))) for each in points]


def _select_points(density: LogDensityFunction, points: Sequence[Floats], count: int) -> list[Floats]:
    """Return `count` valid `points`: half with the highest `density`, and half regardless of it."""
    values = np.array([density(point)[0] for point in points])
    valid = np.flatnonzero(np.isfinite(values))
    indices = dict.fromkeys([*valid[np.argsort(-values[valid])][: count // 2], *valid])
    return [points[index] for index in list(indices)[:count]]


@dataclass(frozen=True, eq=False)
class _Regression:
    """The coefficients of one component's location, with their columns and the outcome."""

    indices: list[int]
    bounds: Floats
    columns: Floats
    outcome: Floats

    def fit_subset(self, point: Floats, rng: np.random.Generator) -> None:
        """Set the coefficients in `point` to an exact fit of as few random rows as determine them."""
        row_count, column_count = self.columns.shape
        rows = rng.choice(row_count, min(row_count, column_count + rng.choice([0, column_count])), False)
        self._set_values(point, np.linalg.lstsq(self.columns[rows], self.outcome[rows])[0])

    def fit_outliers(self, point: Floats) -> Iterator[Floats]:
        """Yield `point` changed to fit each of the worst rows, with the least change to the other rows."""
        values = point[self.indices]
        if np.isfinite(self.bounds).any():  # `point` is then not on the scale of the columns
            values = np.linalg.lstsq(self.columns, self.outcome)[0]
        residuals = self.outcome - self.columns @ values
        covariance = np.linalg.pinv(self.columns.T @ self.columns)
        for row in np.argsort(-np.abs(residuals))[:MAX_FITTED_OUTLIERS]:
            direction, result = covariance @ self.columns[row], point.copy()
            self._set_values(result, values + direction * residuals[row] / (direction @ self.columns[row]))
            yield result

    def _set_values(self, point: Floats, values: Floats) -> None:
        raw = unconstrain_interval(values, *self.bounds.T)
        point[self.indices] = np.where(np.isfinite(raw), raw, point[self.indices])


def generate_subset_starts(
    density: LogDensityFunction,
    space: UnconstrainedSpace,
    point: Floats,
    count: int,
    rng: np.random.Generator,
) -> list[SearchStart]:
    """Return `count` fits of a few rows each, since heavy tails or a mixture can fit any cluster of rows.

    The scales start below their values at `point`, so that the other clusters have little influence.
    """
    if not (regressions := list(_find_regressions(space))):
        return []
    first = space.dispersion_slice.start
    scales = [
        index for ref in _find_scale_refs(space.model) if (index := find_coordinate(space, ref)) is not None
    ]

    def draw_point() -> Floats:
        result = point.copy()
        for regression in (each for each in regressions if len(each.indices) <= MAX_SUBSET_COEFFICIENTS):
            regression.fit_subset(result, rng)
        result[scales] -= rng.uniform(0, 3)
        return result

    points = _select_points(density, [draw_point() for _ in range(CANDIDATES_PER_START * count)], count)
    outlier_fits = [fit for regression in regressions for fit in regression.fit_outliers(point)]
    points += sorted(outlier_fits, key=lambda fit: np.nan_to_num(-density(fit)[0], nan=np.inf))[: count // 2]
    constraints = np.eye(space.coefficient_slice.stop - first)[[index - first for index in set(scales)]]
    return [SearchStart(each, constraints) for each in points]


def _find_scale_refs(model: CheckedModel) -> Iterator[Ref]:
    for family in (family for each in model.likelihoods for family in each.distribution.family_calls):
        if isinstance(scale := family.scale, Ref):
            yield scale


def _find_regressions(space: UnconstrainedSpace) -> Iterator[_Regression]:
    axis_data = space.model.design.rows
    for likelihood in space.model.likelihoods:
        families = list(likelihood.distribution.family_calls)
        for family in families:
            location = family.location
            location = Linear((Term(location),)) if isinstance(location, Ref) else location
            if not (families[1:] or family.has_heavy_tails) or not isinstance(location, Linear):
                continue
            columns = dict(_generate_columns(space, location))
            if 0 < len(columns) * axis_data.size <= MAX_REGRESSION_CELLS:
                offset = evaluate_expression(location.offset, axis_data, {})[0]
                yield _Regression(
                    list(columns),
                    np.array([bounds for bounds, _ in columns.values()]),
                    np.column_stack([compute_column() for _, compute_column in columns.values()]),
                    axis_data.values[likelihood.outcomes[0]] - offset,
                )


def _generate_columns(
    space: UnconstrainedSpace, location: Linear
) -> Iterator[tuple[int, tuple[tuple[float, float], Callable[[], Floats]]]]:
    """Yield the index of each coefficient in `location`, with its bounds and its deferred column."""
    rows = space.model.design.rows

    def compute_column(term: Term, level: int | None) -> Floats:
        column = np.broadcast_to(evaluate_expression(term.column, rows, {})[0], rows.size)
        return column if level is None else column * (rows.codes[str(term.ref.index)] == level)

    for term in location.terms:
        name, bounds = term.ref.name, get_constant_bounds(space.model.parameters[term.ref.name])
        if not bounds or term.scale is not None or name not in space.slices:
            continue
        levels = range(space.model.get_shape(name)[0]) if isinstance(term.ref.index, str) else [None]
        for level in levels:
            if (index := find_coordinate(space, term.ref if level is None else Ref(name, level))) is not None:
                yield index, (bounds, partial(compute_column, term, level))
