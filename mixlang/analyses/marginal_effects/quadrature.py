"""Averages over the distribution of group effects, by quadrature, for every draw at once."""

import threading
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import fields, is_dataclass, replace
from functools import cache, partial, reduce
from itertools import product
from typing import TYPE_CHECKING, Any

import numpy as np

from mixlang.analyses.latent_effects import find_effect_dependencies, get_vector_priors, set_effects_from_z
from mixlang.common.arrays import Floats
from mixlang.common.errors import MixlangError
from mixlang.common.messages import format_count
from mixlang.functions.registry import FUNCTIONS
from mixlang.ir.distributions import DistributionNode, MVNormalNode, iter_argument_exprs
from mixlang.ir.evaluate import Draws, evaluate_expression
from mixlang.ir.expressions import Apply, AxisData, Expr, Linear, Ref, find_refs
from mixlang.ir.model import CheckedModel, Design

if TYPE_CHECKING:
    from mixlang.results.prediction.kernels import PredictionKernels

# By dimension count: spacing, default radius, and the radius for an integrand with heavier tails.
LATTICES = {1: (0.35, 8.5, 37.0), 2: (0.6, 7.0, 20.0), 3: (0.9, 6.5, 13.0)}
PROBE_RADII = (30.0, 37.0)  # the normal density underflows beyond 37
TAIL_TOLERANCE = 1e-5  # of the integrand, relative to the integral
SOBOL_POINTS = 512
MAX_ERROR = 0.25  # between two halves of Sobol's points, in posterior sds
MAX_UNREDUCED_SLOPES = 16  # effects times predictors, each an array of rows by draws
VALUES_PER_BATCH = 1 << 16  # of the nodes that NumPy evaluates at once
_EFFECTS_LOCK = threading.RLock()  # held while the effects in a shared `draws` are overwritten and read
_SYNTHETIC_KEY = "\0own"  # no column or parameter has such a name

type QuadratureOperand = DistributionNode | tuple[Expr, ...]
type _NodeSum = Callable[[Floats, Floats], Floats]
"""Returns the weighted sum of an integrand, given points and their weights."""


def integrate_group_effects[S: QuadratureOperand](
    model: CheckedModel,
    design: Design,
    draws: Draws,
    marginalized: Collection[str],
    block: AxisData,
    operand: S,
    evaluate: Callable[[S, AxisData, Draws], Floats],
    kernels: PredictionKernels | None = None,
) -> Floats:
    """Return the mean of `evaluate(operand, block, draws)` over the effects in `marginalized`.

    Their levels in `draws` are overwritten. `kernels` may stand in for `evaluate`, if that gives the
    expressions `operand` or the mean of the distribution `operand`.
    """
    dependencies = [
        (name, codes)
        for name, codes in find_effect_dependencies(model, design, block)
        if name in marginalized
    ]
    levels = {
        name: np.unique([codes for other_name, codes in dependencies if other_name == name])
        for name, _ in dependencies
    }
    if block.size > 1 and sum(map(len, levels.values())) < sum(len(set(codes)) for _, codes in dependencies):
        # One level has two roles, as a team does at home and away, and needs a z value for each.
        rows = (block.take(np.array([row])) for row in range(block.size))
        return np.hstack(
            [
                integrate_group_effects(model, design, draws, marginalized, row, operand, evaluate)
                for row in rows
            ]
        )
    z_values = {name: np.zeros((1, len(level_indices))) for name, level_indices in levels.items()}

    def set_effects(node: Floats) -> Draws:
        for (name, codes), z_value in zip(dependencies, node, strict=True):
            z_values[name][0, np.searchsorted(levels[name], codes)] = z_value
        set_effects_from_z(model, design, draws, levels, z_values)
        return draws

    exprs = operand if isinstance(operand, tuple) else iter_argument_exprs(operand)
    linear_exprs = list(
        dict.fromkeys(part for expr in exprs for part in _iter_linear_exprs(expr, marginalized))
    )
    if not linear_exprs:
        return evaluate(operand, block, draws)
    is_reducible = len(linear_exprs) == 1 or len(linear_exprs) < len(dependencies)
    is_small = len(linear_exprs) * len(dependencies) <= MAX_UNREDUCED_SLOPES
    if not (is_reducible or is_small) or not is_jointly_normal(model, marginalized):
        with _EFFECTS_LOCK:
            return _integrate_standard_normal(
                len(dependencies),
                partial(_sum_values, lambda node: evaluate(operand, block, set_effects(node))),
            )

    def evaluate_predictors(node: Floats) -> Floats:
        node_draws = set_effects(node)
        return np.array(
            np.broadcast_arrays(*(evaluate_expression(x, block, node_draws).T for x in linear_exprs)),
            order="C",
        )

    with _EFFECTS_LOCK:
        centre = evaluate_predictors(np.zeros(len(dependencies)))  # axes (predictor, row, draw)
        slopes = [evaluate_predictors(unit) for unit in np.eye(len(dependencies))]
    for values in slopes:
        values -= centre
    slopes = _reduce_dimensions(slopes) if len(linear_exprs) < len(dependencies) else slopes
    names = [f"{_SYNTHETIC_KEY}{k}" for k in range(len(linear_exprs))]
    reduced_operand = _substitute_exprs(
        operand, {part: Ref(name, _SYNTHETIC_KEY) for part, name in zip(linear_exprs, names, strict=True)}
    )
    forms = {expr: [centre[k], *(x[k] for x in slopes)] for k, expr in enumerate(linear_exprs)}

    def sum_batch(points: Floats, weights: Floats) -> Floats:
        """Evaluate `points` in one call, on a copy of the rows for each."""
        values = np.repeat(centre[:, None], len(points), axis=1)  # axes (predictor, point, row, draw)
        for z, slope in zip(points.T, slopes, strict=True):
            values += z[:, None, None] * slope[:, None]
        rows = block.take(np.tile(np.arange(block.size), len(points)))
        rows = replace(rows, codes={**rows.codes, _SYNTHETIC_KEY: np.arange(rows.size)})
        values = np.broadcast_to(values, (len(names), len(points), block.size, values.shape[-1]))
        predictors = dict(zip(names, values.reshape(len(names), rows.size, -1).mT, strict=True))
        result = evaluate(reduced_operand, rows, {**draws, **predictors}).swapaxes(0, 1)
        return np.tensordot(weights, result.reshape(len(points), -1, *result.shape[1:]), 1).swapaxes(0, 1)

    def sum_nodes(points: Floats, weights: Floats) -> Floats:
        total = kernels.sum_over_nodes(operand, forms, block, points, weights) if kernels else None
        if total is not None:
            return total
        step = max(1, VALUES_PER_BATCH // centre.size)
        batches = (slice(start, start + step) for start in range(0, len(points), step))
        return reduce(np.add, (sum_batch(points[batch], weights[batch]) for batch in batches))

    return _integrate_standard_normal(len(slopes), sum_nodes)


def _reduce_dimensions(slopes: list[Floats]) -> list[Floats]:
    """Return an array for each predictor that together give the same covariance as `slopes`.

    A sum of normal effects is normal, so each predictor is one dimension however many effects it has.
    """
    if len(slopes[0]) == 1:  # a QR decomposition for each row and draw would dominate the time
        return [np.sqrt(sum(np.square(values) for values in slopes))]
    factor = np.linalg.qr(np.stack(slopes).transpose(2, 3, 0, 1), mode="r")
    return list(np.ascontiguousarray(factor.transpose(2, 3, 0, 1)))


def _iter_linear_exprs(expr: Expr, marginalized: Collection[str]) -> Iterator[Expr]:
    """Yield the largest subexpressions of `expr` that are linear in the `marginalized` effects."""
    if isinstance(expr, Apply):
        yield from (part for arg in expr.args for part in _iter_linear_exprs(arg, marginalized))
    elif any(ref.name in marginalized for ref in find_refs(expr)):
        yield expr


def is_jointly_normal(model: CheckedModel, marginalized: Collection[str]) -> bool:
    """Return whether the effects `marginalized` of `model` are jointly normal, given the other parameters."""

    def is_normal(distribution: DistributionNode) -> bool:
        if isinstance(distribution, MVNormalNode):
            means, sds = distribution.mean, distribution.sds
        elif distribution.is_normal and distribution.location is not None and distribution.scale is not None:
            means, sds = (distribution.location,), (distribution.scale,)
        else:
            return False
        nonlinear_means = [mean for mean in means if not isinstance(mean, Linear | Ref)]
        return not any(ref.name in marginalized for ref in find_refs(*nonlinear_means, *sds))

    return all(is_normal(get_vector_priors(model)[name].distribution) for name in marginalized)


def _substitute_exprs(node: Any, replacements: Mapping[Expr, Expr]) -> Any:
    """Return `node`, a distribution or expression, with `replacements` applied to its linear terms."""
    if isinstance(node, Linear | Ref):
        return replacements.get(node, node)
    if isinstance(node, tuple):
        return tuple(_substitute_exprs(child, replacements) for child in node)
    if isinstance(node, Mapping):
        return {key: _substitute_exprs(child, replacements) for key, child in node.items()}
    if is_dataclass(node) and not isinstance(node, type):
        return replace(
            node, **{f.name: _substitute_exprs(getattr(node, f.name), replacements) for f in fields(node)}
        )
    return node


def _integrate_standard_normal(size: int, sum_nodes: _NodeSum) -> Floats:
    """Return the mean of `sum_nodes`'s integrand over a normal of `size` dimensions; raise if it diverges."""
    total = _sum_over_nodes(size, sum_nodes, wide=False)
    min_tolerance = TAIL_TOLERANCE * np.abs(total)

    @cache
    def get_tolerance() -> Floats:
        deviation: Floats = np.median(np.abs(total - np.median(total, axis=0)), axis=0)
        return min_tolerance + TAIL_TOLERANCE * deviation

    def probe_tail(*points: Floats) -> Floats | None:
        """Return the absolute sum of the integrand at `points`, or None if it is negligible everywhere."""
        values = np.abs(_probe_integrand(sum_nodes, np.array(points)))
        return None if (values < min_tolerance).all() else values

    directions = _get_probe_directions(size)
    for direction in (*directions, *-directions):
        if (outer := probe_tail(PROBE_RADII[1] * direction)) is None:
            continue
        inner = np.abs(_probe_integrand(sum_nodes, PROBE_RADII[0] * direction[None]))
        if (diverges := np.isinf(outer) | ((outer > get_tolerance()) & (outer > inner / 2))).any():
            draw_count = int(diverges.reshape(len(total), -1).any(axis=1).sum())
            raise MixlangError(
                f"The population average is infinite or undefined in {draw_count:,} of {len(total):,} draws: "
                "its integral over the group effects does not converge, as with Student t effects under a "
                "log link.",
                fix='ask for target="typical" or "given", or use effects with lighter tails',
            )
    if size not in LATTICES:
        return total

    def is_truncated(radius: float) -> bool:
        tail_sums = (probe_tail(radius * x, -radius * x) for x in directions)
        return any(tails is not None and (tails > get_tolerance()).any() for tails in tail_sums)

    _, radius, wide_radius = LATTICES[size]
    if not is_truncated(radius):
        return total
    if is_truncated(wide_radius):
        raise _create_precision_error(size)
    return _sum_over_nodes(size, sum_nodes, wide=True)


def _get_probe_directions(size: int) -> Floats:
    """Return unit vectors along the axes and, in up to three dimensions, the diagonals, up to their sign."""
    if size not in LATTICES:
        return np.eye(size)
    vectors = np.array([x for x in product((-1.0, 0.0, 1.0), repeat=size) if x > (0.0,) * size])
    return np.asarray(vectors / np.linalg.norm(vectors, axis=1, keepdims=True))


def _probe_integrand(sum_nodes: _NodeSum, points: Floats) -> Floats:
    """Return the integrand times the unnormalised normal density, summed over `points` where defined."""
    try:
        return sum_nodes(points, np.exp(-np.vecdot(points, points) / 2))
    except MixlangError:  # an argument leaves its range only beyond the nodes, as under an identity link
        if len(points) == 1:
            return np.zeros(())
        return np.asarray(sum(_probe_integrand(sum_nodes, point[None]) for point in points))


def _sum_values(function: Callable[[Floats], Floats], points: Floats, weights: Floats) -> Floats:
    total: Floats = weights[0] * function(points[0])
    for point, weight in zip(points[1:], weights[1:], strict=True):
        total += weight * function(point)
    return total


def _sum_over_nodes(size: int, sum_nodes: _NodeSum, *, wide: bool) -> Floats:
    points, weights = build_quadrature_rule(size, wide)
    if size in LATTICES:
        return sum_nodes(points, weights)
    first, second = map(sum_nodes, np.split(points, 2), np.split(weights, 2), strict=True)
    total: Floats = first + second
    tolerance = MAX_ERROR * total.std(axis=0) + 1e-3 * np.abs(total.mean(axis=0))
    if (np.abs((first - second).mean(axis=0)) > tolerance).any():
        raise _create_precision_error(size)
    return total


def _create_precision_error(size: int) -> MixlangError:
    return MixlangError(
        f"The average over {format_count(size, 'group effect')} cannot be computed precisely enough.",
        fix='ask for target="typical", or keep some grouping factors with groups=',
    )


@cache
def build_quadrature_rule(size: int, wide: bool = False) -> tuple[Floats, Floats]:
    """Return nodes and weights for a standard normal of `size` dimensions.

    `wide` selects the larger lattice radius.

    An even lattice follows a steep logistic better than Gauss-Hermite's nodes do. Beyond three dimensions the
    points are two runs of Sobol's, each mirrored and scaled so that its mean and covariance are exact.
    """
    if size in LATTICES:
        step, radius = LATTICES[size][0], LATTICES[size][1 + wide]
        axis_points = step * np.arange(-(radius // step), radius // step + 1)
        points = np.array(
            [point for point in product(axis_points, repeat=size) if np.linalg.norm(point) <= radius]
        )
        weights = np.exp(-(points**2).sum(axis=1) / 2)
        return points, weights / weights.sum()
    from scipy.stats import qmc  # slow to import

    def draw_sobol_points(seed: int) -> Floats:
        half = FUNCTIONS["probit"].numpy(
            qmc.Sobol(size, rng=np.random.default_rng(seed)).random(SOBOL_POINTS)
        )
        half = np.linalg.solve(np.linalg.cholesky(half.T @ half / len(half)), half.T).T
        return np.vstack([half, -half])

    points = np.vstack([draw_sobol_points(0), draw_sobol_points(1)])
    return points, np.full(len(points), 1 / len(points))
