"""Gaussian processes: exact at the fitted points, or on a Hilbert-space basis (Solin and Särkkä 2020)."""

from collections.abc import Sequence

import numpy as np

from mixlang.common.arrays import Bools, Floats, Ints
from mixlang.common.errors import MixlangError
from mixlang.common.messages import format_list
from mixlang.model_data.bases.inputs import BasisInput, BasisRequest, BasisState, stack_numeric

KERNEL_SMOOTHNESS = {"exp_quad": np.inf, "matern52": 2.5, "matern32": 1.5, "exponential": 0.5}
MAX_DIMENSIONS = 3
MAX_EXACT_POINTS = 200  # each gradient factorises several matrices of this order
_APPROXIMATION_FIX = "use the Hilbert-space approximation, by giving a number of basis functions such as k=30"
_BLOCK_CELLS = 1 << 22


def learn_process(request: BasisRequest) -> BasisState:
    """Return the kernel and the scaling for `request`, with its distinct points or, given `k`, a basis."""
    points = select_points(request)
    if len(distinct := np.unique(points, axis=0)) < 2:
        names = format_list([item.name for item in request.inputs])
        raise MixlangError(f"A Gaussian process needs 2 distinct values of {names}, got {len(distinct)}.")
    is_exact = "k" not in request.options
    if is_exact and len(distinct) > MAX_EXACT_POINTS:
        message = (
            f"An exact Gaussian process takes at most {MAX_EXACT_POINTS} distinct points, "
            f"got {len(distinct):,}."
        )
        raise MixlangError(message, fix=_APPROXIMATION_FIX)
    if not is_exact and points.shape[1] > MAX_DIMENSIONS:
        message = (
            f"With `k`, a Gaussian process takes at most {MAX_DIMENSIONS} predictors, got {points.shape[1]}."
        )
        raise MixlangError(message, fix="use fewer predictors")
    scale = compute_diameter(distinct) if request.get_flag("scale", default=True) else 1.0
    state = {"kernel": request.get_choice("kernel", list(KERNEL_SMOOTHNESS)), "scale": scale}
    if is_exact:
        request.validate_size(len(distinct))
        return state | {"points": distinct.tolist(), "blocks": [len(distinct)]}
    center = (distinct if request.get_flag("distinct", default=True) else points).mean(axis=0)
    return state | {"center": center.tolist()} | _learn_frequencies(request, (distinct - center) / scale)


def _learn_frequencies(request: BasisRequest, points: Floats) -> BasisState:
    size, dimension_count = request.get_integer("k", 0, 1), points.shape[1]
    request.validate_size(size**dimension_count)
    if (factor := request.get_number("c", 1.25)) <= 0:
        raise MixlangError(f"`c` must be positive, got {factor:g}.")
    boundary = factor * max(1.0, float(np.ptp(points)))
    orders = 1 + np.indices([size] * dimension_count).reshape(dimension_count, -1)[::-1].T
    return {
        "boundary": boundary,
        "frequencies": (orders * np.pi / (2 * boundary)).tolist(),
        "blocks": [len(orders)],
    }


def select_points(request: BasisRequest) -> Floats:
    """Return the inputs of `request` on the rows that the process applies to."""
    points = stack_numeric(request.inputs)
    return points[request.by != 0] if request.is_by_level else points


def evaluate_process(state: BasisState, inputs: Sequence[BasisInput]) -> Floats:
    """Return the basis of `state` at `inputs`."""
    return (_evaluate_indicators if "points" in state else _evaluate_eigenfunctions)(state, inputs)


def _match_points(state: BasisState, points: Floats) -> tuple[Ints, Bools]:
    """Return the index of the nearest point of `state` to each of `points`, and whether the two differ."""
    from scipy.spatial import KDTree

    distances, indices = KDTree(state["points"]).query(points)
    return np.asarray(indices), np.asarray(distances > 1e-9 * np.ptp(state["points"], axis=0).max())


def find_new_points(state: BasisState, request: BasisRequest) -> Floats:
    """Return the distinct points of `request` at which the exact process of `state` has no coefficient."""
    points = stack_numeric(request.inputs)[slice(None) if request.by is None else request.by != 0]
    return np.unique(points[_match_points(state, points)[1]], axis=0)


def _evaluate_indicators(state: BasisState, inputs: Sequence[BasisInput]) -> Floats:
    """Return, for each fitted point of `state`, whether `inputs` equal it."""
    points = stack_numeric(inputs)
    indices, is_new = _match_points(state, points)
    if is_new.any():
        pairs = zip(inputs, points[is_new.argmax()], strict=True)
        raise MixlangError(
            "An exact Gaussian process has values only at the fitted points, and no fitted row has "
            f"{' and '.join(f'`{item.name}` = {value:g}' for item, value in pairs)}.",
            fix=f"to predict between them, {_APPROXIMATION_FIX}",
        )
    return np.asarray(np.eye(len(state["points"]))[indices])


def _evaluate_eigenfunctions(state: BasisState, inputs: Sequence[BasisInput]) -> Floats:
    """Return the eigenfunctions of `state` at `inputs`, which must lie within its boundary."""
    points, boundary = (stack_numeric(inputs) - state["center"]) / state["scale"], state["boundary"]
    values = np.ones((len(points), len(state["frequencies"])))
    for item, x, center, frequencies in zip(
        inputs, points.T, state["center"], np.transpose(state["frequencies"]), strict=True
    ):
        if (is_outside := np.abs(x) > boundary).any():  # there the basis would mirror the fitted curve
            radius = boundary * state["scale"]
            raise MixlangError(
                f"`{item.name}` is {item.values[is_outside.argmax()]:g}, outside the domain of the Gaussian "
                f"process, {center - radius:g} to {center + radius:g}.",
                fix="fit with a larger `c`, and raise `k` in proportion",
            )
        values *= np.sin((x[:, None] + boundary) * frequencies) / np.sqrt(boundary)
    return values


def compute_diameter(points: Floats) -> float:
    """Return the largest distance between two of `points`."""
    from scipy.spatial import ConvexHull
    from scipy.spatial.distance import cdist

    if points.shape[1] == 1:
        return float(np.ptp(points))
    if len(points) ** 2 > _BLOCK_CELLS:
        points = points[ConvexHull(points, qhull_options="QJ").vertices]
    step = max(1, _BLOCK_CELLS // len(points))
    return max(float(cdist(points[k : k + step], points).max()) for k in range(0, len(points), step))
