"""Vectors and correlation matrices in NumPy."""

from dataclasses import dataclass
from functools import reduce
from itertools import accumulate

import numpy as np

from mixlang.common.arrays import Floats
from mixlang.distributions.base import Distribution, Shape, is_traced, stack_last_axis
from mixlang.distributions.discrete import compute_softmax


@dataclass(frozen=True, eq=False)
class Multinomial(Distribution):
    """The multinomial distribution."""

    n: Floats
    probabilities: tuple[Floats, ...]

    def draw(self, rng: np.random.Generator, shape: Shape) -> Floats:
        remainder, counts = np.broadcast_to(self.n, shape), []
        tail_sums = [*accumulate(reversed(self.probabilities))][::-1]
        for p, tail_sum in zip(self.probabilities[:-1], tail_sums, strict=False):
            share = np.where(tail_sum > 0, p / tail_sum, 0)
            counts.append(rng.binomial(remainder.astype(np.int64), share, shape).astype(float))
            remainder = remainder - counts[-1]
        return stack_last_axis((*counts, remainder))

    def mean(self) -> Floats:
        return stack_last_axis(tuple(self.n * p for p in self.probabilities))


@dataclass(frozen=True, eq=False)
class Dirichlet(Distribution):
    """The Dirichlet distribution."""

    alpha: tuple[Floats, ...]

    def draw(self, rng: np.random.Generator, shape: Shape) -> Floats:
        # Gamma(a) is Gamma(a + 1) * U^(1/a), whose log does not underflow when a is small.
        logs = (
            np.log(rng.standard_gamma(a + 1, shape)) - rng.standard_exponential(shape) / a for a in self.alpha
        )
        return stack_last_axis(
            tuple(np.maximum(p, np.finfo(float).tiny) for p in compute_softmax(tuple(logs)))
        )

    def mean(self) -> Floats:
        total = reduce(np.add, self.alpha)
        return stack_last_axis(tuple(alpha / total for alpha in self.alpha))


@dataclass(frozen=True, eq=False)
class MVNormal(Distribution):
    """A multivariate normal, or with `nu` a t, over draws by rows. Each draw has one `correlation`."""

    means: tuple[Floats, ...]
    sds: tuple[Floats, ...]
    correlation: Floats
    nu: Floats | None = None

    def draw(self, rng: np.random.Generator, shape: Shape) -> Floats:
        factor, size = compute_cholesky(self.correlation), len(self.means)
        if is_traced(rng):  # a kernel has no matrix product, and its draws are on the last axis
            z = [rng.standard_normal(shape) for _ in range(size)]
            entries = [sum(factor[:, j, k] * z[k] for k in range(j + 1)) for j in range(size)]
        else:
            entries = list(np.moveaxis(rng.standard_normal((*shape, size)) @ factor.mT, -1, 0))
        scale = 1.0 if self.nu is None else 1 / np.sqrt(rng.chisquare(self.nu, shape) / self.nu)
        parts = zip(self.means, self.sds, entries, strict=True)
        return stack_last_axis(tuple(mean + sd * (entry * scale) for mean, sd, entry in parts))

    def mean(self) -> Floats:
        return stack_last_axis(self.means)


def compute_cholesky(correlation: Floats) -> Floats:
    """Return the lower factors of `correlation`, adding jitter if a small LKJ eta has made it singular."""
    try:
        return np.asarray(np.linalg.cholesky(correlation), float)
    except np.linalg.LinAlgError:
        return np.asarray(np.linalg.cholesky(correlation + 1e-12 * np.eye(correlation.shape[-1])), float)


def draw_correlations(rng: np.random.Generator, eta: Floats, size: int) -> Floats:
    """Draw an LKJ matrix of order `size` for each `eta` (Lewandowski, Kurowicka and Joe 2009, 2.4)."""
    concentration = eta[..., None, None] + np.maximum(size - 2 - np.arange(size), 0) / 2
    partial = np.tril(2 * rng.beta(concentration, concentration, (*eta.shape, size, size)) - 1, -1)
    remainder = np.cumprod(np.sqrt(1 - partial**2), axis=-1)
    factor = (partial + np.eye(size)) * np.concatenate(
        [np.ones_like(remainder[..., :1]), remainder[..., :-1]], axis=-1
    )
    return np.where(np.eye(size, dtype=bool), 1.0, factor @ factor.mT)
