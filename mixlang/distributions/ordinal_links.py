"""The inverse links of ordinal families, as log probabilities that are accurate in both tails."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from math import pi
from typing import Any

import numpy as np

from mixlang.common.arrays import Floats
from mixlang.common.deferred import pt, special
from mixlang.common.log_space import log_inv_cloglog, log_ndtr, log_sigmoid
from mixlang.common.tensors import Tensor


@dataclass(frozen=True)
class OrdinalLink:
    """Two implementations of x -> (log F(x), log(1 - F(x))), for an inverse link F."""

    numpy: Callable[[Floats], tuple[Floats, Floats]]
    pytensor: Callable[[Tensor], tuple[Tensor, Tensor]]


def _define_symmetric(numpy: Callable[[Any], Any], pytensor: Callable[[Any], Any]) -> OrdinalLink:
    return OrdinalLink(lambda x: (numpy(x), numpy(-x)), lambda x: (pytensor(x), pytensor(-x)))


def _split_odds(library: Any, odds: Any) -> tuple[Any, Any]:
    return library.log(odds) - library.log1p(odds), -library.log1p(odds)


ORDINAL_LINKS: Mapping[str, OrdinalLink] = {
    "logit": _define_symmetric(lambda x: special.log_expit(x), log_sigmoid),
    **dict.fromkeys(("probit", "probit_approx"), _define_symmetric(lambda x: special.log_ndtr(x), log_ndtr)),
    "cloglog": OrdinalLink(
        lambda x: (np.where(x < -40, x, np.log(-np.expm1(-np.exp(x)))), -np.exp(x)),
        lambda x: (log_inv_cloglog(x), -pt.exp(x)),
    ),
    "cauchit": _define_symmetric(
        lambda x: np.log(np.arctan2(1, -x) / pi), lambda x: pt.log(0.5 + pt.arctan(x) / pi)
    ),
    "softit": OrdinalLink(
        lambda x: _split_odds(np, np.logaddexp(0, x)), lambda x: _split_odds(pt, pt.softplus(x))
    ),
}
"""By the link's name. The first is the default."""
