"""The steps of a monotonic effect (Bürkner and Charpentier 2020)."""

from collections.abc import Sequence

import numpy as np

from mixlang.common.arrays import Floats
from mixlang.common.errors import MixlangError
from mixlang.model_data.bases.inputs import BasisInput, BasisRequest, BasisState

MAX_STEPS = 200


def learn_steps(request: BasisRequest) -> BasisState:
    """Return the lowest value and the number of steps of the one input of `request`."""
    (item,) = request.inputs
    if item.levels is not None and not item.is_ordered:
        raise MixlangError(
            f"`{item.name}` is a factor with no order, so it can have no monotonic effect.",
            fix=f"make it an ordered categorical or integers, or declare `factor {item.name} levels(...)`",
        )
    _validate_integers(item)
    if not 2 <= (step_count := int(np.ptp(item.values))) <= MAX_STEPS:
        raise MixlangError(
            f"A monotonic effect has 2 to {MAX_STEPS} steps, but `{item.name}` has {step_count:,}.",
            fix="use a linear term, or a smooth",
        )
    return {"minimum": float(item.values.min()), "blocks": [step_count]}


def evaluate_steps(state: BasisState, inputs: Sequence[BasisInput]) -> Floats:
    """Return, for each step of `state`, the step count where the input is past that step and else 0."""
    (item,), (step_count,), minimum = inputs, state["blocks"], state["minimum"]
    _validate_integers(item)
    if (is_outside := (item.values < minimum) | (item.values > minimum + step_count)).any():
        raise MixlangError(
            f"`{item.name}` is {item.values[is_outside.argmax()]:g}, outside the range of its monotonic "
            f"effect, {minimum:g} to {minimum + step_count:g}.",
            fix="use values in that range",
        )
    return np.asarray(float(step_count) * (item.values[:, None] - minimum > np.arange(step_count)))


def _validate_integers(item: BasisInput) -> None:
    if (is_fractional := item.values != item.values.round()).any():
        raise MixlangError(
            f"The monotonic predictor `{item.name}` must be integers or an ordered factor, got "
            f"{item.values[is_fractional.argmax()]:g}.",
            fix="number its categories 1, 2, ...",
        )
