"""PyTensor conditions and selections that are folded when their operands are constants.

A check on the data or on a literal then adds nothing to the graph.
"""

import operator
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np

from mixlang.common.deferred import pt

type Tensor = Any  # a float64 TensorVariable; PyTensor's annotations are too partial to check against
type Condition = Any  # a boolean TensorVariable, or True or False where that holds for every element

MAX_SWITCHES = 12  # past this many options, one gather is cheaper than a chain of switches


def make_constant(value: Any) -> Tensor:
    """Return `value` as a float64 constant; by default PyTensor makes 2.0, and so its log, a float32."""
    return pt.constant(np.asarray(value, dtype=float))


def get_constant_data(x: Tensor | float) -> Any:
    """Return the value of `x` if it is a constant, and otherwise None."""
    return x if isinstance(x, int | float) else x.data if isinstance(x, pt.TensorConstant) else None


def _make_comparison(numeric: Callable[..., Any], op_name: str) -> Callable[[Any, Any], Condition]:
    def compare_operands(a: Tensor | float, b: Tensor | float) -> Condition:
        if get_constant_data(a) is None or get_constant_data(b) is None:
            return getattr(pt, op_name)(a, b)
        result = np.asarray(numeric(get_constant_data(a), get_constant_data(b)))
        return True if result.all() else pt.constant(result) if result.any() else False

    return compare_operands


is_greater = _make_comparison(operator.gt, "gt")
is_greater_equal = _make_comparison(operator.ge, "ge")
is_equal = _make_comparison(operator.eq, "eq")


def combine_conditions(*conditions: Condition) -> Condition:
    """Return the conjunction of `conditions`."""
    if any(condition is False for condition in conditions):
        return False
    symbolic_conditions = sorted((c for c in conditions if c is not True), key=lambda c: c.ndim)
    return reduce(pt.and_, symbolic_conditions) if symbolic_conditions else True


def select_where(condition: Condition, a: Tensor | float, b: Tensor | float) -> Tensor:
    """Return `a` where `condition` holds, and `b` elsewhere."""
    a, b = (make_constant(x) if isinstance(x, int | float) else x for x in (a, b))
    return a if condition is True else b if condition is False else pt.switch(condition, a, b)


def mask_log_density(condition: Condition, logp: Tensor) -> Tensor:
    """Return `logp` where `condition` holds, and -inf elsewhere."""
    return select_where(condition, logp, -np.inf)


def is_scalar_zero(x: Tensor) -> bool:
    """Return whether `x` is the scalar constant 0."""
    return bool(x.ndim == 0 and get_constant_data(x) == 0)


def sums_to_one(proportions: Sequence[Tensor]) -> Condition:
    """Return whether `proportions` sum to 1, within rounding error."""
    return pt.abs(sum_tensors(proportions) - 1) < 1e-6


def is_increasing(values: Sequence[Tensor]) -> Condition:
    """Return whether `values` are strictly increasing."""
    return combine_conditions(*map(is_greater, values[1:], values[:-1], strict=True))


def sum_tensors(parts: Sequence[Tensor]) -> Tensor:
    """Return the sum of `parts`, adding scalars first so that they stay out of the loop over rows."""
    return reduce(operator.add, sorted(parts, key=lambda part: part.ndim)) if parts else make_constant(0.0)


def select_by_index(index: Tensor, options: Sequence[Tensor]) -> Tensor:
    """Return `options[index]`, element by element."""
    if len(options) > MAX_SWITCHES and get_constant_data(index) is not None:
        indices = get_constant_data(index).astype(int).clip(0, len(options) - 1)
        if not any(x.ndim for x in options):
            return pt.stack(options)[indices]
        # Unlike in a chain of switches, each option's gradient then needs only its own condition.
        return sum_tensors(
            [select_where(is_equal(make_constant(indices), k), x, 0.0) for k, x in enumerate(options)]
        )
    selected = options[-1]
    for k in reversed(range(len(options) - 1)):
        selected = select_where(is_equal(index, k), options[k], selected)
    return selected
