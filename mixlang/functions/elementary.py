"""The records of the named functions. A new function is one more record here."""

from collections.abc import Callable
from math import inf, log, pi
from typing import Any

import numpy as np

from mixlang.functions.intervals import compute_abs_interval, make_increasing_rule
from mixlang.functions.spec import FunctionSpec


def defer_special(name: str) -> Callable[..., Any]:
    """Return `scipy.special.<name>`, imported on the first call: it is slow, and few models need it."""

    def call_special(*args: Any) -> Any:
        from scipy import special

        return getattr(special, name)(*args)

    return call_special


def _build_normal_density(call: Callable[..., Any], z: Any) -> Any:
    return call("*", (2 * pi) ** -0.5, call("exp", call("*", -0.5, z, z)))


def define_increasing(
    name: str, numpy: Callable[..., Any], inverse: Callable[..., Any], infimum: float = -inf, **fields: Any
) -> FunctionSpec:
    """Return the record of the strictly increasing function `name`, which has no value below `infimum`."""
    interval = make_increasing_rule(numpy, infimum)
    return FunctionSpec(name, numpy=numpy, inverses=(inverse,), interval=interval, **fields)


ELEMENTARY_SPECS = (
    define_increasing(
        "exp",
        numpy=np.exp,
        inverse=np.log,
        pytensor=lambda pt, x: pt.exp(x),
        derivative=lambda call, y, x: [y],
        codomain="positive",
        link="log",
        latex=r"\exp",
    ),
    define_increasing(
        "log",
        numpy=np.log,
        inverse=np.exp,
        pytensor=lambda pt, x: pt.log(x),
        derivative=lambda call, y, x: [call("/", 1, x)],
        aliases=("ln",),
        latex=r"\log",
    ),
    define_increasing(
        "log1p",
        numpy=np.log1p,
        inverse=np.expm1,
        pytensor=lambda pt, x: pt.log1p(x),
        derivative=lambda call, y, x: [call("/", 1, call("+", 1, x))],
    ),
    define_increasing(
        "log2",
        numpy=np.log2,
        inverse=np.exp2,
        pytensor=lambda pt, x: pt.log2(x),
        derivative=lambda call, y, x: [call("/", 1 / log(2), x)],
        latex=r"\log_{2}",
    ),
    define_increasing(
        "log10",
        numpy=np.log10,
        inverse=lambda y: 10**y,
        pytensor=lambda pt, x: pt.log10(x),
        derivative=lambda call, y, x: [call("/", 1 / log(10), x)],
        latex=r"\log_{10}",
    ),
    define_increasing(
        "sqrt",
        numpy=np.sqrt,
        inverse=np.square,
        infimum=0.0,
        pytensor=lambda pt, x: pt.sqrt(x),
        derivative=lambda call, y, x: [call("/", 0.5, y)],
        latex_delimiters=(r"\sqrt{", "}"),
    ),
    FunctionSpec(
        "abs",
        numpy=np.abs,
        pytensor=lambda pt, x: pt.abs(x),
        interval=compute_abs_interval,
        derivative=lambda call, y, x: [call("ifelse", call("<", x, 0), -1, 1)],
        latex_delimiters=(r"\left|", r"\right|"),
    ),
    FunctionSpec(
        "floor",
        numpy=np.floor,
        pytensor=lambda pt, x: pt.floor(x),
        interval=make_increasing_rule(np.floor, -inf),
        derivative=None,
        latex_delimiters=(r"\left\lfloor ", r"\right\rfloor"),
    ),
    FunctionSpec(
        "sin",
        numpy=np.sin,
        pytensor=lambda pt, x: pt.sin(x),
        interval=lambda x: (-1.0, 1.0),
        derivative=lambda call, y, x: [call("cos", x)],
        latex=r"\sin",
    ),
    FunctionSpec(
        "cos",
        numpy=np.cos,
        pytensor=lambda pt, x: pt.cos(x),
        interval=lambda x: (-1.0, 1.0),
        derivative=lambda call, y, x: [call("neg", call("sin", x))],
        latex=r"\cos",
    ),
    define_increasing(
        "tanh",
        numpy=np.tanh,
        inverse=np.arctanh,
        pytensor=lambda pt, x: pt.tanh(x),
        derivative=lambda call, y, x: [call("-", 1, call("*", y, y))],
        latex=r"\tanh",
    ),
    define_increasing(
        "logistic",
        numpy=defer_special("expit"),
        inverse=defer_special("logit"),
        pytensor=lambda pt, x: pt.sigmoid(x),
        derivative=lambda call, y, x: [call("*", y, call("-", 1, y))],
        codomain="probability",
        link="logit",
        aliases=("inv_logit",),
    ),
    define_increasing(
        "logit",
        numpy=defer_special("logit"),
        inverse=defer_special("expit"),
        pytensor=lambda pt, x: pt.log(x) - pt.log1p(-x),
        derivative=lambda call, y, x: [call("/", 1, call("*", x, call("-", 1, x)))],
    ),
    define_increasing(
        "Phi",
        numpy=defer_special("ndtr"),
        inverse=defer_special("ndtri"),
        pytensor=lambda pt, x: 0.5 * pt.erfc(-np.sqrt(0.5) * x),
        derivative=lambda call, y, x: [_build_normal_density(call, x)],
        codomain="probability",
        link="probit",
        aliases=("Φ",),
        latex=r"\Phi",
    ),
    define_increasing(
        "probit",
        numpy=defer_special("ndtri"),
        inverse=defer_special("ndtr"),
        pytensor=lambda pt, x: -np.sqrt(2) * pt.erfcinv(2 * x),
        derivative=lambda call, y, x: [call("/", 1, _build_normal_density(call, y))],
    ),
    define_increasing(
        "inv_cloglog",
        numpy=lambda x: -np.expm1(-np.exp(x)),
        inverse=lambda y: np.log(-np.log1p(-y)),
        pytensor=lambda pt, x: -pt.expm1(-pt.exp(x)),
        derivative=lambda call, y, x: [call("exp", call("-", x, call("exp", x)))],
        codomain="probability",
        link="cloglog",
    ),
    define_increasing(
        "softplus",
        numpy=lambda x: np.logaddexp(0.0, x),
        inverse=lambda y: y + np.log(-np.expm1(-y)),
        pytensor=lambda pt, x: pt.softplus(x),
        derivative=lambda call, y, x: [call("logistic", x)],
        codomain="positive",
    ),
)
