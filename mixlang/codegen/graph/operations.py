"""The scalar operations of the graph and their NumPy implementations. Booleans are 0.0 and 1.0."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from scipy import special


class UnsupportedOperationError(NotImplementedError):
    """The graph has an operation that the code generator lacks. The message names it."""


SPECIAL_FUNCTIONS = (
    *("betainc", "betaln", "erf", "erfc", "erfcinv", "erfcx", "erfinv", "expm1", "gammainc", "gammaincc"),
    *("gammaln", "log_ndtr", "ndtr", "ndtri", "owens_t", "psi"),
)
"""Names in `scipy.special`. Machine code calls the same compiled functions."""

NUMPY_FUNCTIONS: Mapping[str, Callable[..., Any]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "neg": np.negative,
    "pow": np.power,
    "abs": np.abs,
    "sqrt": np.sqrt,
    "floor": np.floor,
    "exp": np.exp,
    "log": np.log,
    "log1p": np.log1p,
    "sin": np.sin,
    "cos": np.cos,
    "atan": np.arctan,
    "tanh": np.tanh,
    "lt": lambda a, b: np.less(a, b) * 1.0,
    "le": lambda a, b: np.less_equal(a, b) * 1.0,
    "eq": lambda a, b: np.equal(a, b) * 1.0,
    "and": np.multiply,
    "or": np.maximum,
    "not": lambda a: 1.0 - a,
    "select": np.where,
    "sigmoid": special.expit,
    "softplus": lambda x: np.logaddexp(0.0, x),
    **{name: getattr(special, name) for name in SPECIAL_FUNCTIONS},
}

LOGICAL_OPS = frozenset({"lt", "le", "eq", "and", "or", "not"})

NEGATIVE_DOMAIN_OPS = {"gammaln_if_negative": "gammaln", "psi_if_negative": "psi"}
"""Each takes (x, value) and returns the special function of x where x < 0, and `value` elsewhere."""
