"""Unpenalised bases with the columns of R's `poly`, `bs` and `ns`."""

from collections.abc import Sequence

import numpy as np

from mixlang.common.arrays import Floats
from mixlang.common.errors import MixlangError
from mixlang.ir.bases import OptionValue
from mixlang.model_data.bases.inputs import (
    BasisInput,
    BasisRequest,
    BasisState,
    stack_numeric,
    validate_distinct_count,
)


def count_polynomial_columns(request: BasisRequest) -> int:
    """Return the degree in the options of `request`."""
    return request.get_integer("degree", 1, 1)


def learn_polynomials(request: BasisRequest) -> BasisState:
    """Return the three-term recurrence of the polynomials that are orthonormal on the input of `request`."""
    x, degree = stack_numeric(request.inputs)[:, 0], count_polynomial_columns(request)
    request.validate_size(degree)
    if request.get_flag("raw", default=False):
        return {"constant": 1.0, "recurrence": [[0.0, 0.0, 1.0]] * degree}
    validate_distinct_count(request.inputs, len(np.unique(x)), degree + 1, f"degree={degree}")
    if request.options.keys() & {"centers", "norms"}:
        return _read_recurrence(request, degree)
    constant, recurrence, norm = len(x) ** -0.5, [], 0.0
    previous, current = np.zeros(len(x)), np.full(len(x), constant)
    for _ in range(degree):
        center = float(x @ current**2)
        following = (x - center) * current - norm * previous
        recurrence.append([center, norm, norm := float(np.linalg.norm(following))])
        previous, current = current, following / norm
    return {"constant": constant, "recurrence": recurrence}


def _read_recurrence(request: BasisRequest, degree: int) -> BasisState:
    centers, norms = request.get_numbers("centers"), request.get_numbers("norms")
    if len(centers) != degree or len(norms) != degree + 1 or min(norms) <= 0:
        raise MixlangError(
            f"`degree={degree}` needs {degree} `centers` and {degree + 1} positive `norms`, "
            f"got {centers} and {norms}."
        )
    steps = zip(centers, [0.0, *norms[1:-1]], norms[1:], strict=True)
    return {"constant": 1 / norms[0], "recurrence": list(map(list, steps))}


def get_recurrence_options(state: BasisState) -> dict[str, OptionValue]:
    """Return the options that give the polynomials of `state` on any rows."""
    centers, _, norms = zip(*state["recurrence"], strict=True)
    is_raw = state["constant"] == 1
    return {} if is_raw else {"centers": centers, "norms": (1 / state["constant"], *norms)}


def evaluate_polynomials(state: BasisState, inputs: Sequence[BasisInput]) -> Floats:
    """Return the polynomials of `state` at the input, from degree 1."""
    x = stack_numeric(inputs)[:, 0]
    columns = [np.zeros(len(x)), np.full(len(x), state["constant"])]
    for center, weight, norm in state["recurrence"]:
        columns.append(((x - center) * columns[-1] - weight * columns[-2]) / norm)
    return np.column_stack(columns[2:])


def count_b_spline_columns(request: BasisRequest) -> int:
    """Return the column count of `bs` under the options of `request`."""
    return _count_columns(request, request.get_integer("degree", 3, 1))


def count_natural_spline_columns(request: BasisRequest) -> int:
    """Return the column count of `ns` under the options of `request`."""
    return _count_columns(request, 1)


def _count_columns(request: BasisRequest, count_without_knots: int) -> int:
    minimum = count_without_knots + request.get_flag("intercept", default=False)
    if "knots" in request.options:
        return minimum + len(request.get_numbers("knots"))
    return request.get_integer("df", minimum, minimum)


def learn_b_splines(request: BasisRequest) -> BasisState:
    """Return the knots of the B-splines that `request` describes."""
    degree = request.get_integer("degree", 3, 1)
    return _learn_knots(request, degree, degree)


def learn_natural_splines(request: BasisRequest) -> BasisState:
    """Return the knots of cubic B-splines, and their combinations with no curvature at the boundary."""
    state = _learn_knots(request, 3, 1)
    curvature = _evaluate_design(state, np.array(state["knots"])[[0, -1]], derivative=2)
    return state | {"transform": np.linalg.qr(curvature.T, mode="complete").Q[:, 2:].tolist()}


def _learn_knots(request: BasisRequest, degree: int, count_without_knots: int) -> BasisState:
    x, column_count = stack_numeric(request.inputs)[:, 0], _count_columns(request, count_without_knots)
    request.validate_size(column_count)
    has_intercept = request.get_flag("intercept", default=False)
    validate_distinct_count(
        request.inputs, len(np.unique(x)), column_count + 1 - has_intercept, f"df={column_count}"
    )
    boundary = sorted(request.get_numbers("boundary")) or [float(x.min()), float(x.max())]
    if len(boundary) != 2 or not len(inside := x[(x >= boundary[0]) & (x <= boundary[1])]):
        raise MixlangError(f"The boundary knots must be two numbers with data between them, got {boundary}.")
    probabilities = np.linspace(0, 1, column_count - count_without_knots - has_intercept + 2)[1:-1]
    interior = sorted(request.get_numbers("knots")) or np.quantile(inside, probabilities).tolist()
    if (
        not boundary[0] < min(interior, default=boundary[1])
        or max(interior, default=boundary[0]) >= boundary[1]
    ):
        raise MixlangError(
            f"The knots of `{request.inputs[0].name}` must lie strictly between {boundary[0]:g} and "
            f"{boundary[1]:g}, got {interior}.",
            fix="give other `knots`, or lower `df`",
        )
    knots = [*boundary[:1] * (degree + 1), *interior, *boundary[1:] * (degree + 1)]
    return {"knots": knots, "degree": degree, "intercept": has_intercept}


def get_knot_options(state: BasisState) -> dict[str, OptionValue]:
    """Return the options that give the splines of `state` on any rows."""
    lower, *interior, upper = state["knots"][state["degree"] : -state["degree"]]
    return {"boundary": (lower, upper)} | ({"knots": tuple(interior)} if interior else {})


def _evaluate_design(state: BasisState, x: Floats, derivative: int = 0) -> Floats:
    from scipy.interpolate import BSpline

    identity = np.eye(len(state["knots"]) - state["degree"] - 1)[:, 1 - state["intercept"] :]
    return np.asarray(BSpline(state["knots"], identity, state["degree"])(x, derivative))


def evaluate_b_splines(state: BasisState, inputs: Sequence[BasisInput]) -> Floats:
    """Return the B-splines of `state` at the input. Beyond the boundary, the end polynomials continue."""
    return _evaluate_design(state, stack_numeric(inputs)[:, 0])


def evaluate_natural_splines(state: BasisState, inputs: Sequence[BasisInput]) -> Floats:
    """Return the natural splines of `state` at the input. They are linear beyond the boundary."""
    x = stack_numeric(inputs)[:, 0]
    inside = x.clip(state["knots"][0], state["knots"][-1])
    design = _evaluate_design(state, inside) + (x - inside)[:, None] * _evaluate_design(state, inside, 1)
    return np.asarray(design @ state["transform"])
