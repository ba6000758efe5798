"""Penalised splines as mixed models: blocks of columns with one sd each, then the unpenalised columns.

The columns have the scale that they have in brms, so that a prior on an sd or a slope means the same.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from itertools import product
from math import prod

import numpy as np

from mixlang.common.arrays import Floats
from mixlang.common.errors import MixlangError
from mixlang.model_data.bases.inputs import (
    BasisInput,
    BasisRequest,
    BasisState,
    stack_numeric,
    validate_choice,
    validate_integer,
)
from mixlang.model_data.bases.margins import Margin, evaluate_margin, learn_margin

_MARGIN_KINDS = ("tp", "cr", "cc")


def learn_spline(request: BasisRequest) -> BasisState:
    """Return the state of the smooth that `request` describes."""
    kind = request.get_choice("basis", (*_MARGIN_KINDS, "re", "fs"))
    if kind == "re":
        return _learn_random_effect(request)
    if kind == "fs":
        return _learn_factor_smooth(request)
    size = request.get_integer("k", 10 if len(request.inputs) == 1 else 30, 3)
    request.validate_size(size)
    margin = learn_margin(kind, request.inputs, size)
    margin = replace(margin, penalty=margin.penalty / _compute_penalty_scale(margin.values, margin.penalty))
    if _is_centered(request):
        margin = margin.apply_transform(_find_centered_combinations(margin.values))
        margin = replace(margin, null_count=margin.null_count - 1)
    margin = _diagonalize_penalty(margin)
    rank = margin.values.shape[1] - margin.null_count
    margin = _orient_slopes(margin, request)
    margin = margin.apply_transform(_decorrelate_blocks(margin.values, [rank], request.by))
    return {"margins": [margin.export_state()], "blocks": [rank], "slope_count": margin.null_count}


def learn_tensor_spline(request: BasisRequest) -> BasisState:
    """Return the state of the tensor product of Wood, Scheipl and Faraway (2013) for `request`."""
    count = len(request.inputs)
    kinds = [validate_choice("basis", kind, _MARGIN_KINDS) for kind in request.get_items("basis") or ["cr"]]
    sizes = [validate_integer("k", size, 3) for size in request.get_numbers("k") or [5]]
    for name, entries in (("basis", kinds), ("k", sizes)):
        if len(entries) not in (1, count):
            raise MixlangError(f"`{name}` must have 1 or {count} entries, got {len(entries)}.")
    kinds, sizes = (kinds * count)[:count], (sizes * count)[:count]
    request.validate_size(prod(sizes))
    margins = [
        _normalize_margin(_isolate_constant(_diagonalize_penalty(learn_margin(kind, [item], size))))
        for kind, item, size in zip(kinds, request.inputs, sizes, strict=True)
    ]
    indices = np.arange(prod(len(margin.penalty) for margin in margins)).reshape(
        [len(margin.penalty) for margin in margins]
    )
    parts = [(slice(-margin.null_count), slice(-margin.null_count, None)) for margin in reversed(margins)]
    *blocks, slopes = (indices[part[::-1]].ravel() for part in product(*parts))
    values = _multiply_rowwise([margin.values for margin in margins])
    identity = np.eye(indices.size)
    slope_columns = identity[:, slopes]
    if _is_centered(request):
        slope_columns = slope_columns @ _find_centered_combinations(values[:, slopes])
    penalized = identity[:, np.concatenate(blocks)] * np.sqrt(_compute_penalty_scale(values, identity))
    transform, block_sizes = np.hstack([penalized, slope_columns]), [len(block) for block in blocks]
    transform = transform @ _decorrelate_blocks(values @ transform, block_sizes, request.by)
    return {
        "margins": [margin.export_state() for margin in margins],
        "transform": transform.tolist(),
        "blocks": block_sizes,
        "slope_count": slope_columns.shape[1],
    }


def evaluate_smooth(state: BasisState, inputs: Sequence[BasisInput]) -> Floats:
    """Return the columns of the smooth `state` at `inputs`."""
    numeric = [item for item in inputs if item.levels is None]
    if len(margins := state["margins"]) == 1:
        factors = [evaluate_margin(margins[0], stack_numeric(numeric))]
    elif margins:
        factors = [evaluate_margin(m, item.values[:, None]) for m, item in zip(margins, numeric, strict=True)]
    else:
        factors = [item.values[:, None] for item in numeric]
    factors += [1.0 * (item.values[:, None] == np.arange(len(item.levels))) for item in inputs if item.levels]
    values = _multiply_rowwise(factors)
    return np.asarray(values @ state["transform"] if "transform" in state else values * state.get("scale", 1))


def _learn_random_effect(request: BasisRequest) -> BasisState:
    if "k" in request.options:
        raise MixlangError(
            'The basis "re" has a column for each level, so it takes no `k`.', fix="remove `k`"
        )
    size = prod(len(item.levels) for item in request.inputs if item.levels)
    request.validate_size(size)
    state = {"margins": [], "blocks": [size], "slope_count": 0}
    return state | {"scale": 1 / (float(np.linalg.norm(evaluate_smooth(state, request.inputs), np.inf)) or 1)}


def _learn_factor_smooth(request: BasisRequest) -> BasisState:
    """Give each level a curve. The wiggles share one sd, and each polynomial has another."""
    numeric = [item for item in request.inputs if item.levels is None]
    factors = [item.levels for item in request.inputs if item.levels]
    if len(factors) != 1 or not numeric:
        message = f'The basis "fs" takes numeric predictors and one factor, got {len(factors)} factors.'
        raise MixlangError(message, fix='write s(x, g, bs="fs"), with `factor(g)` if `g` is numeric')
    size, level_count = request.get_integer("k", 10 if len(numeric) == 1 else 30, 3), len(factors[0])
    request.validate_size(size * level_count)
    margin = learn_margin("tp", numeric, size)
    margin = margin.apply_transform(np.linalg.inv(np.linalg.qr(margin.values, mode="r")))
    margin = _normalize_margin(_isolate_constant(_diagonalize_penalty(margin)))
    return {
        "margins": [margin.export_state()],
        "blocks": [(size - margin.null_count) * level_count, *[level_count] * margin.null_count],
        "scale": 1 / float(np.linalg.norm(margin.values, np.inf)),
        "slope_count": 0,
    }


def _is_centered(request: BasisRequest) -> bool:
    """Return whether the smooth sums to 0. One that multiplies a numeric column keeps its constant."""
    return request.by is None or request.is_by_level or not np.ptp(request.by)


def _multiply_rowwise(factors: Sequence[Floats]) -> Floats:
    """Return the Kronecker product of `factors` within each row; the last one varies fastest."""
    return reduce(lambda a, b: (a[:, :, None] * b[:, None, :]).reshape(len(a), -1), factors)


def _compute_penalty_scale(values: Floats, penalty: Floats) -> float:
    return float(np.linalg.norm(penalty, 1) / np.linalg.norm(values, np.inf) ** 2)


def _find_centered_combinations(values: Floats) -> Floats:
    """Return an orthonormal basis of the combinations of the columns of `values` that sum to 0."""
    return np.linalg.qr(values.mean(axis=0)[:, None], mode="complete").Q[:, 1:]


def _diagonalize_penalty(margin: Margin) -> Margin:
    """Return `margin` with an identity penalty on its leading columns. The others get their mean norm."""
    from scipy.linalg import eigh

    eigenvalues, eigenvectors = eigh(
        margin.penalty, driver="evr"
    )  # its null vectors are usually those of brms
    rank = len(eigenvalues) - margin.null_count
    eigenvalues, eigenvectors = eigenvalues[::-1], eigenvectors[:, ::-1]
    if eigenvalues[rank - 1] <= 1e-15 * eigenvalues[0]:
        message = "The penalty of this smooth is singular: its predictor's values are spaced too unevenly."
        raise MixlangError(message, fix="transform the predictor, or lower `k`")
    squared_norms = np.sum((margin.values @ eigenvectors) ** 2, axis=0)
    divisors = np.r_[
        eigenvalues[:rank], squared_norms[rank:] / np.mean(squared_norms[:rank] / eigenvalues[:rank])
    ]
    return margin.apply_transform(eigenvectors / np.sqrt(divisors))


def _isolate_constant(margin: Margin) -> Margin:
    """Rotate the unpenalised columns of `margin` so that the last is constant."""
    rank, transform = len(margin.penalty) - margin.null_count, np.eye(len(margin.penalty))
    centered = margin.values[:, rank:] - margin.values[:, rank:].mean(axis=0)
    transform[rank:, rank:] = np.linalg.eigh(centered.T @ centered).eigenvectors[:, ::-1]
    return margin.apply_transform(transform)


def _normalize_margin(margin: Margin) -> Margin:
    """Scale `margin`, whose penalised and unpenalised columns have one mean square, so that it is 1."""
    return margin.apply_transform(np.eye(len(margin.penalty)) / np.sqrt(np.mean(margin.values**2)))


def _orient_slopes(margin: Margin, request: BasisRequest) -> Margin:
    """Make the unpenalised columns any constant, then the centred inputs, at the others' mean norm."""
    points, rank = stack_numeric(request.inputs), len(margin.penalty) - margin.null_count
    targets = np.column_stack([np.ones(len(points)), points - points.mean(axis=0)])
    targets = targets[:, int(_is_centered(request)) :][:, : margin.null_count]
    by = request.by if request.reference_by is None else request.reference_by
    weights = np.ones(len(points)) if by is None else by**2
    targets = targets * np.sqrt(np.mean(weights @ margin.values[:, :rank] ** 2) / (weights @ targets**2))
    transform = np.eye(len(margin.penalty))
    transform[rank:, rank:] = np.linalg.lstsq(margin.values[:, rank:], targets)[0] if margin.null_count else 0
    return margin.apply_transform(transform)


def _decorrelate_blocks(values: Floats, block_sizes: Sequence[int], by: Floats | None) -> Floats:
    """Return a rotation that makes the columns of each block orthogonal. It leaves the prior unchanged."""
    rotation, start = np.eye(values.shape[1]), 0
    for size in block_sizes:
        part = slice(start, start := start + size)
        block = values[:, part] if by is None else values[:, part] * by[:, None]
        rotation[part, part] = np.linalg.eigh(block.T @ block).eigenvectors[:, ::-1]
    return rotation
