"""Random variates for traced arrays, from a counter-based generator.

A variate depends only on the seed, its row and its column, so blocks of rows may be drawn in any order.
The generator is SplitMix64 (Steele, Lea and Flood 2014), in which each element owns one counter.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import special

from mixlang.codegen.graph import nodes as graph
from mixlang.codegen.graph.nodes import Node
from mixlang.codegen.graph.operations import UnsupportedOperationError
from mixlang.codegen.rowwise.primitives import iterate_while
from mixlang.codegen.rowwise.special import evaluate_polynomial
from mixlang.codegen.rowwise.tracing import Array, TracedArray, apply_traced, to_node
from mixlang.common.arrays import Floats, Ints

GOLDEN_GAMMA = np.uint64(0x9E3779B97F4A7C15)
MAX_INVERSION_RATE = 40.0  # above it, rejection is faster than a search from 0
MAX_INVERSION_COUNT = 200.0  # ends a search whose remainder is only rounding error
MAX_REJECTION_RATE = 1e10  # above it, rounding error dominates the exact acceptance test


def encode_counters(counters: Ints) -> Floats:
    """Return the generator's states at `counters`, as doubles with the same bits."""
    return (counters.astype(np.uint64) * GOLDEN_GAMMA).view(float)


def _hash_to_uniform(first: Array, second: Array | float) -> Array:
    """Return a uniform variate in (0, 1), from the sum of the bit patterns of `first` and `second`."""
    nodes = to_node(first), to_node(second)
    shape = max((node.shape for node in nodes), key=len)
    return TracedArray(Node("uniform", shape, tuple(graph.broadcast_scalar(node, shape) for node in nodes)))


def _advance_uniform(uniform: Array) -> Array:
    """Return the uniform variate that follows `uniform` within one element's rejection loop."""
    return _hash_to_uniform(uniform, math.pi)


def _evaluate_sinusoid(uniform: Array, parity: int) -> Array:
    """Return the sine of pi (`uniform` - 1/2) if `parity` is 1, and its cosine if it is 0."""
    angle = to_node((uniform - 0.5) * math.pi)
    coefficients = [(-1) ** k / math.factorial(2 * k + parity) for k in range(11 - parity)]
    return TracedArray(evaluate_polynomial(angle * angle, coefficients) * (angle if parity else 1.0))


def _transform_to_normal(first: Array, second: Array) -> Array:
    """Return Box and Muller's transform of the uniform variates `first` and `second`."""
    return np.sqrt(-2 * np.log(first)) * _evaluate_sinusoid(second, 1)


class TracedGenerator:
    """The methods of `np.random.Generator` that have a traced form. Each ignores its `size`.

    `row_states` holds `encode_counters(row index * width)`, and `rng` seeds the stream of each call.
    """

    def __init__(self, rng: np.random.Generator, row_states: Array, width: int) -> None:
        self._rng, self._row_states, self._width = rng, row_states, width
        self.is_pending: Array = np.False_  # the elements that `draw_accepted` leaves to the caller

    def __getattr__(self, name: str) -> Any:
        raise UnsupportedOperationError(f"the random variate {name}")

    def random(self, size: object = None) -> Array:
        """Draw from the uniform distribution on (0, 1)."""
        return self._draw_uniform(self._width)

    def _draw_uniform(self, width: int) -> Array:
        start = self._rng.integers(2**64, dtype=np.uint64)
        counters: Any = np.arange(width, dtype=np.uint64) + start
        return _hash_to_uniform(self._row_states, encode_counters(counters))

    def standard_normal(self, size: object = None) -> Array:
        """Draw from the standard normal distribution. One radius and one angle give two columns."""
        first, second = (self._draw_uniform((self._width + 1) // 2) for _ in range(2))
        radius = np.sqrt(-2 * np.log(first))
        sine, cosine = _evaluate_sinusoid(second, 1), _evaluate_sinusoid(second, 0)
        halves = radius * (cosine * cosine - sine * sine), radius * (2 * sine * cosine)  # of twice the angle
        return TracedArray(Node("concatenate", (self._width,), tuple(map(to_node, halves))))

    def draw_accepted(
        self, propose: Callable[[Any], tuple[Array, Array]], max_proposals: float = math.inf
    ) -> Array:
        """Draw by rejection. `propose(generator)` returns a value and whether it is rejected.

        An element with no accepted value after `max_proposals` is marked in `is_pending`. Drawing it again
        is exact only if the rejection rate does not depend on an earlier variate.
        """

        def run_proposal(_: Array, __: Array, count: Array, uniform: Array) -> list[Array]:
            generator = _LoopGenerator(self._rng, uniform, self._width)
            value, is_rejected = propose(generator)
            is_active = is_rejected & (count < max_proposals)
            return [is_active, np.where(is_rejected, np.nan, value), count + 1, generator.random()]

        values = iterate_while(run_proposal, 1.0, 0.0, 1.0, self.random())
        if max_proposals < math.inf:
            self._mark_pending(np.isnan(values))
        return values

    def _mark_pending(self, mask: Array) -> None:
        self.is_pending = self.is_pending | mask

    def uniform(self, low: Array, high: Array, size: object = None) -> Array:
        """Draw from the uniform distribution from `low` to `high`."""
        return low + (high - low) * self.random()

    def logistic(self, size: object = None) -> Array:
        """Draw from the standard logistic distribution."""
        uniform = self.random()
        return np.log(uniform / (1 - uniform))

    def laplace(self, size: object = None) -> Array:
        """Draw from the standard Laplace distribution."""
        return np.log(self.random() / self.random())

    def chisquare(self, df: Array, size: object = None) -> Array:
        """Draw from the chi-squared distribution with `df` degrees of freedom."""
        return 2 * self.standard_gamma(df / 2)

    def wald(self, mean: Array, scale: Array, size: object = None) -> Array:
        """Draw from the inverse Gaussian of `mean` and `scale`, as in Michael, Schucany and Haas (1976)."""
        half = np.square(self.standard_normal()) * (0.5 * mean / scale)
        ratio = 1 + half + np.sqrt(half * (half + 2))  # of the larger root to `mean`; it has no cancellation
        return mean * np.where(self.random() * (1 + ratio) < ratio, 1 / ratio, ratio)

    def standard_exponential(self, size: object = None) -> Array:
        """Draw from the standard exponential distribution."""
        return -np.log(self.random())

    def standard_t(self, df: Array, size: object = None) -> Array:
        """Draw from Student's t distribution with `df` degrees of freedom, by Bailey's (1994) transform."""
        df = np.minimum(df, 1e100)
        radius = np.sqrt(df * np.expm1(np.log(self.random()) * (-2 / df)))
        return radius * _evaluate_sinusoid(self.random(), 1)

    def standard_gamma(self, shape: Array, size: object = None) -> Array:
        """Draw from the gamma distribution of `shape`, by Marsaglia and Tsang's (2000) method."""
        if graph.get_uniform_value(to_node(shape)) == 1:
            return self.standard_exponential()
        variate, log_factor = self._draw_gamma_factors(shape)
        return variate * np.exp(log_factor)

    def _draw_gamma_factors(self, shape: Array) -> tuple[Array, Array]:
        """Return two factors of a gamma variate of `shape`, the second as a logarithm lest it underflow."""
        is_small = TracedArray(to_node(shape < 1))
        d = shape + is_small - 1 / 3
        c, z, uniform = 1 / np.sqrt(9 * d), self.standard_normal(), self.random()
        root = 1 + c * z
        # The remainder of the logarithm's series bounds the rejection rate, so few vectors need the loop.
        is_uncertain = (1 - uniform) * np.minimum(root, 1) * (108 * d) <= (z * z) * (z * z)
        variate = iterate_while(_test_gamma, is_uncertain & (d < np.inf), d * root**3, d, c, z, uniform)
        if graph.get_uniform_value(is_small.node) == 0:
            return variate, 0.0
        seed = self._rng.random()

        def draw_log_factor(_: Array, __: Array, state: Array) -> list[Array]:
            return [0.0, np.log(_hash_to_uniform(state, seed)) / shape, state]

        return variate, iterate_while(draw_log_factor, is_small, 0.0, uniform)

    def poisson(self, rate: Array, size: object = None) -> Array:
        """Draw from the Poisson distribution of `rate`, by inversion or Hörmann's (1993) rejection."""
        uniform, mass = self.random(), np.exp(-rate)
        is_active = (rate <= MAX_INVERSION_RATE) & (uniform > mass)
        count = iterate_while(_search_poisson, is_active, 0.0, rate, mass, uniform - mass, 0.0)
        is_large = (rate > MAX_INVERSION_RATE) & (rate < np.inf)
        return iterate_while(_propose_poisson, is_large, np.where(rate < np.inf, count, rate), rate, uniform)

    def beta(self, a: Array, b: Array, size: object = None) -> Array:
        """Draw from the beta distribution of `a` and `b`, as a ratio of gamma variates in log space."""
        (first, first_log), (second, second_log) = map(self._draw_gamma_factors, (a, b))
        return first / (first + second * np.exp(second_log - first_log))

    def vonmises(self, mu: Array, kappa: Array, size: object = None) -> Array:
        """Draw from the von Mises distribution of `mu` and `kappa`, by Best and Fisher's (1979) rejection."""
        kappa = np.maximum(kappa, 1e-100)
        half = 0.5 / kappa
        excess = half + half * half / (1 + np.sqrt(1 + half * half))  # of the envelope's parameter over 1

        def propose_tangent(generator: TracedGenerator) -> tuple[Array, Array]:
            uniform = generator.random()
            cauchy = _evaluate_sinusoid(uniform, 1) / _evaluate_sinusoid(uniform, 0)
            tangent = np.sqrt(excess / (excess + 2)) * cauchy  # of half the angle
            y = kappa * (excess + 2 * tangent**2 / (1 + tangent**2))
            return tangent, np.log(y / generator.random()) + 1 < y

        return (mu + 2 * np.arctan(self.draw_accepted(propose_tangent)) + math.pi) % math.tau - math.pi

    def binomial(self, n: Array, p: Array, size: object = None) -> Array:
        """Draw from the binomial distribution of `n` and `p`, by inversion or Hörmann's (1993) rejection."""
        q, uniform = np.minimum(p, 1 - p), self.random()
        mass, is_large = np.exp(n * np.log1p(-q)), n * q > MAX_INVERSION_RATE
        is_active = (n * q <= MAX_INVERSION_RATE) & (uniform > mass)
        count = iterate_while(_search_binomial, is_active, 0.0, n, q / (1 - q), mass, uniform - mass, 0.0)
        count = iterate_while(_propose_binomial, is_large & (n < np.inf) & (q > 0), count, n, q, uniform)
        return np.where(p > 0.5, n - count, count)


class _LoopGenerator(TracedGenerator):
    """The generator of one iteration of a loop. Its `row_states` hold a uniform variate for each element."""

    def random(self, size: object = None) -> Array:
        """Draw from the uniform distribution on (0, 1)."""
        return _hash_to_uniform(self._row_states, self._rng.random())

    def standard_normal(self, size: object = None) -> Array:
        """Draw from the standard normal distribution, without sharing a radius between columns."""
        return _transform_to_normal(self.random(), self.random())

    def _mark_pending(self, mask: Array) -> None:
        raise UnsupportedOperationError("a limited rejection loop inside another loop")


def _test_gamma(_: Array, __: Array, d: Array, c: Array, z: Array, uniform: Array) -> list[Array]:
    """Apply the exact acceptance test to the proposal from `z` and `uniform`, and draw the next ones."""
    root = 1 + c * z
    cube = root * root * root
    # The threshold's rounding error grows with `d`, while the rejection rate falls as 1 / `d`.
    is_rejected = (np.log(uniform) > 0.5 * z * z + d * (1 - cube + np.log(cube))) & (d < MAX_REJECTION_RATE)
    second = _advance_uniform(uniform)
    third = _advance_uniform(second)
    return [
        (root <= 0) | is_rejected,
        d * cube,
        d,
        c,
        _transform_to_normal(second, third),
        _advance_uniform(third),
    ]


def _search_poisson(_: Array, __: Array, rate: Array, mass: Array, remainder: Array, k: Array) -> list[Array]:
    """Subtract the masses of the four counts after `k` from `remainder`, with one division."""
    a, b, c, d = (k + step for step in (1.0, 2.0, 3.0, 4.0))
    scaled, count = mass / (a * b * (c * d)), a
    for cofactor in (b * (c * d), c * d, d, 1.0):
        scaled = scaled * rate
        remainder = remainder - scaled * cofactor
        count = count + (remainder > 0)
    return [(remainder > 0) & (d < MAX_INVERSION_COUNT), count, rate, scaled, remainder, d]


def _propose_poisson(_: Array, __: Array, rate: Array, uniform: Array) -> list[Array]:
    second = _advance_uniform(uniform)
    b = 0.931 + 2.53 * np.sqrt(rate)
    a, u = 0.02483 * b - 0.059, uniform - 0.5
    reciprocal = 1 / (0.5 - np.abs(u))
    count = apply_traced("floor", (2 * a * reciprocal + b) * u + rate + 0.43)
    log_envelope = np.log(second * (1.1239 + 1.1328 / (b - 3.4)) / (a * reciprocal * reciprocal + b))
    log_mass = np.where(
        rate > MAX_REJECTION_RATE,
        -0.5 * ((count - rate) ** 2 / rate + np.log(rate) + math.log(2 * math.pi)),
        count * np.log(rate) - rate - special.gammaln(np.abs(count) + 1),
    )
    return [(count < 0) | (log_envelope > log_mass), count, rate, _advance_uniform(second)]


def _search_binomial(
    _: Array, __: Array, n: Array, odds: Array, mass: Array, remainder: Array, k: Array
) -> list[Array]:
    """Subtract the masses of the four counts after `k` from `remainder`, with one division."""
    a, b, c, d = (k + step for step in (1.0, 2.0, 3.0, 4.0))
    scaled, count = mass * (1 / (a * b * (c * d))), a
    for previous, cofactor in ((k, b * (c * d)), (a, c * d), (b, d), (c, 1.0)):
        scaled = scaled * ((n - previous) * odds)
        remainder = remainder - scaled * cofactor
        count = count + (remainder > 0)
    is_active = (remainder > 0) & (d < n) & (d < MAX_INVERSION_COUNT)
    return [is_active, np.minimum(count, n), n, odds, scaled, remainder, d]


def _propose_binomial(_: Array, __: Array, n: Array, p: Array, uniform: Array) -> list[Array]:
    second, sd = _advance_uniform(uniform), np.sqrt(n * p * (1 - p))
    b, mode = 1.15 + 2.53 * sd, apply_traced("floor", (n + 1) * p)
    a, u = 0.0248 * b + 0.01 * p - 0.0873, uniform - 0.5
    reciprocal = 1 / (0.5 - np.abs(u))
    count = apply_traced("floor", (2 * a * reciprocal + b) * u + n * p + 0.5)
    log_envelope = np.log(second * (2.83 + 5.1 / b) * sd / (a * reciprocal * reciprocal + b))
    at_mode, at_count = (sum(special.gammaln(np.abs(x) + 1) for x in (k, n - k)) for k in (mode, count))
    log_ratio = np.where(
        n * p > MAX_REJECTION_RATE,
        -0.5 * ((count - n * p) / sd) ** 2,
        at_mode - at_count + (count - mode) * np.log(p / (1 - p)),
    )
    is_rejected = (count < 0) | (count > n) | (log_envelope > log_ratio)
    return [is_rejected, count, n, p, _advance_uniform(second)]
