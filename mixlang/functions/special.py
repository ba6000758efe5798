"""The records of special functions, which densities written in the language need."""

from collections.abc import Callable
from math import inf
from typing import Any

import numpy as np

from mixlang.functions.elementary import defer_special
from mixlang.functions.spec import FunctionSpec

_RECURRENCE_STEPS = 12  # from here on, the asymptotic series has an error under 1e-14
_ASYMPTOTIC_COEFFICIENTS = {1: -1 / 2, 2: -1 / 12, 4: 1 / 120, 6: -1 / 252, 8: 1 / 240, 10: -1 / 132}


def _build_digamma(call: Callable[..., Any], x: Any) -> Any:
    shifted = call("+", x, _RECURRENCE_STEPS)
    total = call("log", shifted)
    for power, coefficient in _ASYMPTOTIC_COEFFICIENTS.items():
        total = call("+", total, call("/", coefficient, call("^", shifted, power)))
    for step in range(_RECURRENCE_STEPS):
        total = call("-", total, call("/", 1, call("+", x, step)))
    return total


SPECIAL_SPECS = (
    FunctionSpec(
        "lgamma",
        numpy=lambda x: np.where(np.less(x, 0), np.nan, defer_special("gammaln")(x)),
        pytensor=lambda pt, x: pt.switch(x < 0, np.nan, pt.gammaln(x)),
        interval=lambda x: (-0.13, inf),  # the minimum is -0.1215
        derivative=lambda call, y, x: [_build_digamma(call, x)],
    ),
)
