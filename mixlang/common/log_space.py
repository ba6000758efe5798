"""PyTensor special functions in log space, accurate where the direct forms round to 0 or 1."""

from collections.abc import Sequence
from functools import reduce
from math import inf, log, pi, sqrt

from mixlang.common.deferred import pt
from mixlang.common.tensors import Tensor, select_where, sum_tensors

LOG_2 = log(2)
LOG_SQRT_2PI = log(2 * pi) / 2
MIN_DIRECT_TAIL = 1e-280  # below this, a few steps of the continued fraction suffice
MIN_STIRLING_ARGUMENT = 1e4


def log_sigmoid(x: Tensor) -> Tensor:
    """Return log(logistic(`x`))."""
    return -pt.softplus(-x)


def log_ndtr(z: Tensor) -> Tensor:
    """Return log Phi(`z`), with one call of the error function."""
    negative = z < 0
    scaled = 0.5 * pt.erfcx(pt.switch(negative, -z, z) * sqrt(0.5))
    exponent = -0.5 * z * z
    return pt.switch(negative, pt.log(scaled) + exponent, pt.log1p(-scaled * pt.exp(exponent)))


def log_inv_cloglog(x: Tensor) -> Tensor:
    """Return log(1 - exp(-exp(`x`)))."""
    return pt.switch(x < -40, x, pt.log1mexp(-pt.exp(pt.minimum(x, 40))))


def log_sum_exp(terms: Sequence[Tensor]) -> Tensor:
    """Return the log of the sum of the exponentials of `terms`."""
    largest = reduce(pt.maximum, terms)
    return select_where(
        pt.eq(largest, -inf), -inf, largest + pt.log(sum_tensors([pt.exp(x - largest) for x in terms]))
    )


def log_softmax_denominator(logits: Sequence[Tensor]) -> Tensor:
    """Return `log_sum_exp(logits)` with a cheaper gradient. One of `logits` must be finite."""
    # The result does not depend on the shift, and the floor keeps the maximum out of the gradient.
    shift = pt.floor(reduce(lambda a, b: pt.switch(a < b, b, a), logits) + 0.5)
    return shift + pt.log(sum_tensors([pt.exp(logit - shift) for logit in logits]))


def log_diff_exp(a: Tensor, b: Tensor) -> Tensor:
    """Return log(exp(`a`) - exp(`b`)), or -inf unless `a` > `b`."""
    return select_where(a > b, a + pt.log1mexp(b - a), -inf)


def log_beta(a: Tensor, b: Tensor) -> Tensor:
    """Return the log of the beta function at `a` and `b`."""
    return pt.gammaln(a) + pt.gammaln(b) - pt.gammaln(a + b)


def log_choose(n: Tensor, k: Tensor) -> Tensor:
    """Return the log of the binomial coefficient of `n` and `k`."""
    return pt.gammaln(n + 1) - pt.gammaln(k + 1) - pt.gammaln(n - k + 1)


def log_gamma_ratio(a: Tensor, k: Tensor | float) -> Tensor:
    """Return log(Gamma(a + k) / (Gamma(a) a^k)), without the cancellation of gammalns at large `a`."""
    stirling = (a + k - 0.5) * pt.log1p(k / a) - k - k / (12 * a * (a + k))
    return pt.switch(a > MIN_STIRLING_ARGUMENT, stirling, pt.gammaln(a + k) - pt.gammaln(a) - k * pt.log(a))


def _select_log_tail(tail: Tensor, log_prefactor: Tensor, fraction: Tensor) -> Tensor:
    has_underflow = tail < MIN_DIRECT_TAIL
    return pt.log(pt.switch(has_underflow, 1 / fraction, tail)) + select_where(
        has_underflow, log_prefactor, 0.0
    )


def log_gammainc(a: Tensor, x: Tensor) -> Tensor:
    """Return the log of the regularised lower incomplete gamma function of shape `a` at `x`."""
    fraction = a - a * x / (a + 1 + x / (a + 2 - (a + 1) * x / (a + 3 + 2 * x / (a + 4))))
    return _select_log_tail(pt.gammainc(a, x), a * pt.log(x) - x - pt.gammaln(a), fraction)


def log_gammaincc(a: Tensor, x: Tensor) -> Tensor:
    """Return the log of the regularised upper incomplete gamma function of shape `a` at `x`."""
    fraction = x + 1 - a - (1 - a) / (x + 3 - a - 2 * (2 - a) / (x + 5 - a))
    return _select_log_tail(pt.gammaincc(a, x), a * pt.log(x) - x - pt.gammaln(a), fraction)


def log_betainc(a: Tensor, b: Tensor, log_x: Tensor, log_complement: Tensor) -> Tensor:
    """Return the log of the regularised incomplete beta function at x, given log(x) and log(1 - x)."""
    x = pt.exp(log_x)
    fraction = 1.0
    for m in (1, 0):
        even = (m + 1) * (b - m - 1) * x / ((a + 2 * m + 1) * (a + 2 * m + 2))
        fraction = 1 - (a + m) * (a + b + m) * x / ((a + 2 * m) * (a + 2 * m + 1)) / (1 + even / fraction)
    log_prefactor = a * log_x + b * log_complement - pt.log(a) - log_beta(a, b)
    return _select_log_tail(pt.betainc(a, b, x), log_prefactor, fraction)
