"""The records of the inverse links other than those of log, logit, probit and cloglog."""

from dataclasses import replace
from math import inf, pi
from typing import Any

import numpy as np

from mixlang.functions.elementary import ELEMENTARY_SPECS, define_increasing
from mixlang.functions.operators import ARITHMETIC_SPECS
from mixlang.functions.spec import FunctionSpec

_SPECS = {spec.name: spec for spec in (*ARITHMETIC_SPECS, *ELEMENTARY_SPECS)}


def _compute_squareplus(library: Any, x: Any) -> Any:
    """Return (x + sqrt(x^2 + 4)) / 2. Its value at -x is the reciprocal, which avoids the cancellation."""
    larger = (library.where(x < 0, -x, x) + library.sqrt(x * x + 4)) / 2
    return library.where(x < 0, 1 / larger, larger)


def _define_power(name: str, power: float, link: str) -> FunctionSpec:
    """Return the record of x^`power`, the inverse of `link` for positive values."""
    return FunctionSpec(
        name,
        numpy=lambda x: np.power(x, power),
        pytensor=lambda pt, x: x**power,
        interval=lambda x: _SPECS["^"].interval(x, (power, power)) if x[0] > 0 else (0.0, inf),
        derivative=lambda call, y, x: [call("*", power, call("^", x, power - 1))],
        inverses=(lambda y: np.power(y, 1 / power),),
        link=link,
    )


LINK_SPECS = (
    define_increasing(
        "identity",
        numpy=np.positive,
        inverse=np.positive,
        pytensor=lambda pt, x: x,
        derivative=lambda call, y, x: [1],
        link="identity",
    ),
    FunctionSpec(
        "reciprocal",
        numpy=lambda x: np.divide(1.0, x),
        pytensor=lambda pt, x: 1 / x,
        interval=lambda x: _SPECS["/"].interval((1.0, 1.0), x),
        derivative=lambda call, y, x: [call("neg", call("*", y, y))],
        inverses=(lambda y: np.divide(1.0, y),),
        link="inverse",
    ),
    _define_power("square", 2.0, "sqrt"),
    _define_power("inv_sqrt", -0.5, "inverse_square"),
    replace(_SPECS["softplus"], name="log1p_exp", link="log_expm1"),
    define_increasing(
        "squareplus",
        numpy=lambda x: _compute_squareplus(np, x),
        inverse=lambda y: y - 1 / y,
        pytensor=_compute_squareplus,
        derivative=lambda call, y, x: [call("/", y, call("sqrt", call("+", 4, call("*", x, x))))],
        codomain="positive",
        link="inv_squareplus",
    ),
    define_increasing(
        "inv_cauchit",
        numpy=lambda x: np.arctan2(1, -x) / pi,
        inverse=lambda y: np.tan(pi * (y - 0.5)),
        pytensor=lambda pt, x: 0.5 + pt.arctan(x) / pi,
        derivative=lambda call, y, x: [call("/", 1 / pi, call("+", 1, call("*", x, x)))],
        codomain="probability",
        link="cauchit",
    ),
    define_increasing(
        "inv_softit",
        numpy=lambda x: 1 / (1 + 1 / np.logaddexp(0.0, x)),
        inverse=lambda y: np.log(np.expm1(y / (1 - y))),
        pytensor=lambda pt, x: pt.softplus(x) / (1 + pt.softplus(x)),
        derivative=lambda call, y, x: [call("*", call("logistic", x), call("^", call("-", 1, y), 2))],
        codomain="probability",
        link="softit",
    ),
    define_increasing(
        "inv_tan_half",
        numpy=lambda x: 2 * np.arctan(x),
        inverse=lambda y: np.tan(y / 2),
        pytensor=lambda pt, x: 2 * pt.arctan(x),
        derivative=lambda call, y, x: [call("/", 2, call("+", 1, call("*", x, x)))],
        link="tan_half",
    ),
)
