"""The Wiener diffusion family: the joint distribution of a response time and a binary decision.

The series are those of Navarro and Fuss (2009), for unit boundary separation and the lower boundary.
"""

from dataclasses import dataclass
from functools import partial
from math import log, pi
from types import ModuleType
from typing import Any, cast

import numpy as np

from mixlang.common.arrays import Bools, Floats
from mixlang.common.deferred import pt
from mixlang.common.log_space import LOG_SQRT_2PI
from mixlang.common.tensors import Tensor, combine_conditions, is_equal, mask_log_density, select_where
from mixlang.distributions.base import Distribution, Shape, is_traced, stack_last_axis
from mixlang.distributions.family import Example, Family
from mixlang.distributions.signature import ArgumentSpec, DistributionSpec, Support

_MAX_SHORT_TIME = 0.3  # here both truncated series have a relative error under 1e-14
_MIN_DRIFT = 1e-3  # NumPy's inverse Gaussian draws lose precision below it; the density changes by 1e-6
_MIN_BIAS = 1e-12


def _compute_log_passage_density(library: ModuleType, time: Tensor, start: Tensor) -> Tensor:
    """Return the log density of absorption at 0 at `time`, without drift. `library` is NumPy or PyTensor."""
    is_short = time < _MAX_SHORT_TIME
    short, long = library.where(is_short, time, _MAX_SHORT_TIME), library.where(is_short, 1.0, time)
    images = start + sum((start + 2 * k) * library.exp(-2 * k * (start + k) / short) for k in (-2, -1, 1, 2))
    modes = library.sin(pi * start) + sum(
        k * library.exp((1 - k * k) * pi**2 / 2 * long) * library.sin(k * pi * start) for k in (2, 3, 4)
    )
    return library.log(library.where(is_short, images, modes)) + library.where(
        is_short,
        -LOG_SQRT_2PI - 1.5 * library.log(short) - start**2 / (2 * short),
        log(pi) - pi**2 / 2 * long,
    )


def _draw_passage_times(rng: np.random.Generator, speed: Floats, start: Floats) -> Floats:
    """Draw the times of absorption at 0, given that it occurs, at the absolute drift `speed`.

    The proposal is the passage time without the other boundary. Its acceptance rate is at least the
    probability of the decision, so a draw takes at most two proposals on average.
    """
    if is_traced(rng):
        return cast(Floats, cast(Any, rng).draw_accepted(partial(_propose_times, speed=speed, start=start)))
    times, pending = np.empty(speed.size), np.arange(speed.size)
    flat_speed, flat_start = speed.ravel(), start.ravel()
    while len(pending):
        times[pending], is_rejected = _propose_times(rng, flat_speed[pending], flat_start[pending])
        pending = pending[is_rejected]
    return times.reshape(speed.shape)


def _propose_times(rng: np.random.Generator, speed: Floats, start: Floats) -> tuple[Floats, Bools]:
    """Return the proposals of `_draw_passage_times` for `speed` and `start`, and which are rejected."""
    time = rng.wald(start / speed, start**2)
    log_proposal = np.log(start) - LOG_SQRT_2PI - 1.5 * np.log(time) - start**2 / (2 * time)
    log_ratio = _compute_log_passage_density(np, time, start) - log_proposal
    return time, -rng.standard_exponential(time.shape) > log_ratio


@dataclass(frozen=True, eq=False)
class Wiener(Distribution):
    """The response time and the decision (1 for the upper boundary), along the last axis."""

    drift: Floats
    bs: Floats
    ndt: Floats
    bias: Floats

    def _compute_upper_probability(self) -> Floats:
        drift = self.drift * self.bs
        rate = -2 * np.maximum(np.abs(drift), 1e-100)
        ratio = np.expm1(rate * self.bias) / np.expm1(rate)
        probability: Floats = ratio * np.exp(np.where(drift < 0, rate * (1 - self.bias), 0))
        return probability

    def draw(self, rng: np.random.Generator, shape: Shape) -> Floats:
        is_upper = rng.random(shape) < self._compute_upper_probability()
        start = np.where(is_upper, 1 - self.bias, self.bias).clip(_MIN_BIAS, 1 - _MIN_BIAS)
        speed = np.broadcast_to(np.maximum(np.abs(self.drift * self.bs), _MIN_DRIFT), shape)
        times = _draw_passage_times(rng, speed, start)
        return stack_last_axis((self.ndt + self.bs**2 * times, is_upper.astype(float)))

    def mean(self) -> Floats:
        drift, bias, probability = self.drift * self.bs, self.bias, self._compute_upper_probability()
        near_zero = bias * (1 - bias) * (1 + drift * (1 - 2 * bias) / 3)
        time = np.where(np.abs(drift) < 1e-5, near_zero, (probability - bias) / drift)
        return stack_last_axis((self.ndt + self.bs**2 * time, probability))


class WienerFamily(Family):
    """A unit-variance diffusion that starts at `bias * bs` after the time `ndt`, and ends at 0 or `bs`."""

    spec = DistributionSpec(
        "Wiener",
        (
            ArgumentSpec("mu", synonyms=("drift",)),
            ArgumentSpec("bs", "scale", ("boundary",)),
            ArgumentSpec("ndt", "positive"),
            ArgumentSpec("bias", "probability"),
        ),
        Support("decision", 0.0, open=True),
    )
    example = Example({"mu": 0.8, "bs": 1.5, "ndt": 0.25, "bias": 0.4})

    @staticmethod
    def build_numpy(mu: Floats, bs: Floats, ndt: Floats, bias: Floats) -> Distribution:
        return Wiener(mu, bs, ndt, bias)

    def _build_log_density(self, y: list[Tensor]) -> Tensor:
        response_time, decision = y
        mu, bs, ndt, bias = (self.args[name] for name in ("mu", "bs", "ndt", "bias"))
        is_upper, is_possible = is_equal(decision, 1), response_time > ndt.value
        start = select_where(is_upper, 1 - bias.value, bias.value)
        drift = select_where(is_upper, -mu.value, mu.value)
        time = pt.switch(is_possible, response_time - ndt.value, 1.0)
        log_density = _compute_log_passage_density(pt, time * bs.reciprocal**2, start)
        log_density -= drift * (bs.value * start + drift * time / 2) + 2 * bs.log
        return mask_log_density(combine_conditions(is_possible, start > 0, start < 1), log_density)
