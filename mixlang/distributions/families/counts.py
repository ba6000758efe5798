"""The count families: Bernoulli, binomial, beta-binomial, Poisson and negative binomial."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from mixlang.common.arrays import Floats
from mixlang.common.deferred import pm, pt, special, stats
from mixlang.common.errors import MixlangError
from mixlang.common.log_space import (
    log_betainc,
    log_choose,
    log_gamma_ratio,
    log_gammainc,
    log_gammaincc,
    log_sigmoid,
    log_sum_exp,
)
from mixlang.common.tensors import Tensor, get_constant_data, make_constant, mask_log_density
from mixlang.distributions.base import ONE, Distribution, Shape, is_known_true, is_traced
from mixlang.distributions.discrete import Count
from mixlang.distributions.families.beta import Beta, get_beta_shapes
from mixlang.distributions.family import Example, Family, PyMCDistribution
from mixlang.distributions.signature import (
    COUNTS,
    COUNTS_TO_N,
    MEAN,
    MEAN_PROBABILITY,
    PHI,
    PROBABILITY,
    SHAPE_A,
    SHAPE_B,
    TRIALS,
    ArgumentSpec,
    DistributionSpec,
    Support,
)

MAX_SUMMED_TRIALS = 200
MAX_POISSON_RATE = 1e15  # NumPy rejects larger rates, which wide priors produce


def _build_count_gamma_ratio(a: Tensor, counts: Tensor) -> Tensor:
    """Return `log_gamma_ratio(a, counts)`, evaluated once for each distinct count if `a` is a scalar."""
    if a.ndim or not counts.ndim or get_constant_data(counts) is None:
        return log_gamma_ratio(a, counts)
    distinct, indices = np.unique(get_constant_data(counts), return_inverse=True)
    return log_gamma_ratio(a, make_constant(distinct))[indices]


@dataclass(frozen=True, eq=False)
class Binomial(Count):
    """The binomial distribution."""

    n: Floats
    p: Floats

    def draw(self, rng: np.random.Generator, shape: Shape) -> Floats:
        if is_known_true(self.n == 1):
            return (rng.random(shape) < self.p).astype(float)
        return rng.binomial(self.n.astype(np.int64), self.p, shape).astype(float)

    def mean(self) -> Floats:
        return self.n * self.p

    def _get_maximum(self) -> Floats:
        return self.n

    def _compute_tail(self, k: Floats, upper: bool) -> Floats:
        return (special.betainc if upper else special.betaincc)(k + 1, self.n - k, self.p)

    def _build_size_biased(self) -> Count:
        return Binomial(self.n - 1, self.p)


class BernoulliFamily(Family):
    """The Bernoulli family."""

    spec = DistributionSpec("Bernoulli", (PROBABILITY,), Support("integer", 0.0, 1.0), aliases=("Bern",))
    example = Example({"p": 0.3})

    @staticmethod
    def build_numpy(p: Floats) -> Distribution:
        return Binomial(ONE, p)

    @staticmethod
    def build_scipy(p: Floats) -> Any:
        return stats.bernoulli(p)

    @staticmethod
    def build_pymc(p: Tensor) -> PyMCDistribution:
        return pm.Bernoulli, {"p": p}

    def _build_log_density(self, y: Tensor) -> Tensor:
        return self.args["p"].log_bernoulli(y)

    def _build_log_tail(self, y: Tensor, upper: bool) -> Tensor:
        return self.args["p"].log if upper else self.args["p"].log1m


class BinomialFamily(Family):
    """The binomial family."""

    spec = DistributionSpec("Binomial", (TRIALS, PROBABILITY), COUNTS_TO_N, aliases=("Bin", "binom"))
    example = Example({"n": 12, "p": 0.3}, (0, 11))
    pymc_zero_inflated = "ZeroInflatedBinomial"

    @staticmethod
    def build_numpy(n: Floats, p: Floats) -> Distribution:
        return Binomial(n, p)

    @staticmethod
    def build_scipy(n: Floats, p: Floats) -> Any:
        return stats.binom(n, p)

    @staticmethod
    def build_pymc(n: Tensor, p: Tensor) -> PyMCDistribution:
        return pm.Binomial, {"n": n, "p": p}

    def _build_log_density(self, y: Tensor) -> Tensor:
        n, p = self.args["n"].value, self.args["p"]
        return log_choose(n, y) + p.times_log(y) + p.times_log1m(n - y)

    def _build_log_tail(self, y: Tensor, upper: bool) -> Tensor:
        n, p = self.args["n"].value, self.args["p"]
        return (
            log_betainc(y + 1, n - y, p.log, p.log1m) if upper else log_betainc(n - y, y + 1, p.log1m, p.log)
        )


@dataclass(frozen=True, eq=False)
class BetaBinomial(Count):
    """The beta mixture of binomial distributions."""

    n: Floats
    p: Beta

    def draw(self, rng: np.random.Generator, shape: Shape) -> Floats:
        return Binomial(self.n, self.p.draw(rng, shape)).draw(rng, shape)

    def mean(self) -> Floats:
        return self.n * self.p.mean()

    def _get_maximum(self) -> Floats:
        return self.n

    def _compute_tail(self, k: Floats, upper: bool) -> Floats:
        n, a, b = self.n, self.p.a, self.p.b
        log_mass, total = special.betaln(a, b + n) - special.betaln(a, b), np.zeros(())
        for count in range(int(n.max(initial=0)) + 1):
            total = total + np.where((count <= n) & ((count > k) == upper), np.exp(log_mass), 0)
            log_mass = log_mass + np.log((n - count) * (a + count) / ((count + 1) * (b + n - count - 1)))
        return total

    def _build_size_biased(self) -> Count:
        return BetaBinomial(self.n - 1, Beta(self.p.a + 1, self.p.b))


class _BetaBinomialDensity(Family):
    """The mass function of both parameterizations of the beta-binomial family."""

    def _build_log_density(self, y: Tensor) -> Tensor:
        n, (a, b) = self.args["n"].value, get_beta_shapes(self)
        concentration = self.args["phi"].value if "phi" in self.args else a + b
        binomial = log_choose(n, y) + y * pt.log(a / concentration) + (n - y) * pt.log(b / concentration)
        return (
            binomial
            + log_gamma_ratio(a, y)
            + log_gamma_ratio(b, n - y)
            - _build_count_gamma_ratio(concentration, n)
        )

    def _build_log_tail(self, y: Tensor, upper: bool) -> Tensor:
        """Sum the masses by their recurrence, as the tail at `y` has no closed form."""
        n, (a, b) = self.args["n"], get_beta_shapes(self)
        max_trials = int(self.evaluate_data(n).max())
        if max_trials > MAX_SUMMED_TRIALS:
            raise MixlangError(
                f"A truncated or censored BetaBinomial has at most {MAX_SUMMED_TRIALS} trials, "
                f"not {max_trials}.",
                fix="use a Binomial with a latent value for each row: `logit(p[i]) = ... + e[row[i]]`",
            )
        mass, terms = self._build_log_density(make_constant(0.0)), []
        for k in range(max_trials + 1):
            terms.append(mask_log_density((y < k) & (n.value >= k) if upper else y >= k, mass))
            remaining_trials = pt.maximum(n.value - k, 1)
            mass = mass + pt.log(remaining_trials * (a + k) / ((k + 1) * (b + remaining_trials - 1)))
        return log_sum_exp(terms)


class BetaBinomialFamily(_BetaBinomialDensity):
    """The beta-binomial family by the shapes of its beta distribution."""

    spec = DistributionSpec("BetaBinomial", (TRIALS, SHAPE_A, SHAPE_B), COUNTS_TO_N)
    example = Example({"n": 9, "a": 2.5, "b": 4}, (0, 8))

    @staticmethod
    def build_numpy(n: Floats, a: Floats, b: Floats) -> Distribution:
        return BetaBinomial(n, Beta(a, b))

    @staticmethod
    def build_scipy(n: Floats, a: Floats, b: Floats) -> Any:
        return stats.betabinom(n, a, b)

    @staticmethod
    def build_pymc(n: Tensor, a: Tensor, b: Tensor) -> PyMCDistribution:
        return pm.BetaBinomial, {"n": n, "alpha": a, "beta": b}


class BetaBinomialMeanFamily(_BetaBinomialDensity):
    """The beta-binomial family by the mean and precision of its beta distribution."""

    spec = DistributionSpec(
        "BetaBinomialMean",
        (TRIALS, MEAN_PROBABILITY, PHI),
        COUNTS_TO_N,
        variant_of="BetaBinomial",
        dispersion_arguments=("phi",),
    )
    example = Example({"n": 7, "mean": 0.3, "phi": 10})

    @staticmethod
    def build_numpy(n: Floats, mean: Floats, phi: Floats) -> Distribution:
        return BetaBinomial(n, Beta(mean * phi, (1 - mean) * phi))

    @staticmethod
    def build_scipy(n: Floats, mean: Floats, phi: Floats) -> Any:
        return stats.betabinom(n, mean * phi, (1 - mean) * phi)

    @staticmethod
    def build_pymc(n: Tensor, mean: Tensor, phi: Tensor) -> PyMCDistribution:
        return BetaBinomialFamily.build_pymc(n, mean * phi, (1 - mean) * phi)


def _draw_poisson(rng: np.random.Generator, rate: Floats, shape: Shape) -> Floats:
    if is_traced(rng):  # a traced generator accepts any rate
        return rng.poisson(rate, shape).astype(float)
    counts = rng.poisson(np.minimum(rate, MAX_POISSON_RATE), shape).astype(float)
    if np.any(rate > MAX_POISSON_RATE):
        normal = np.round(rate * (1 + rng.standard_normal(shape) / np.sqrt(rate)))
        return np.where(rate > MAX_POISSON_RATE, normal, counts)
    return counts


@dataclass(frozen=True, eq=False)
class Poisson(Count):
    """The Poisson distribution."""

    rate: Floats

    def draw(self, rng: np.random.Generator, shape: Shape) -> Floats:
        return _draw_poisson(rng, self.rate, shape)

    def draw_nonzero(self, rng: np.random.Generator, shape: Shape) -> Floats:
        """Draw the time of the first event of a Poisson process in [0, 1], and count the later ones."""
        log_survival = np.log1p(rng.random(shape) * np.expm1(-self.rate))
        return 1 + _draw_poisson(rng, np.maximum(self.rate + log_survival, 0), shape)

    def mean(self) -> Floats:
        return self.rate

    def _compute_tail(self, k: Floats, upper: bool) -> Floats:
        if is_known_true(k == 0):  # a hurdle
            return -np.expm1(-self.rate) if upper else np.exp(-self.rate)
        return (special.gammainc if upper else special.gammaincc)(k + 1, self.rate)

    def _build_size_biased(self) -> Count:
        return self


class PoissonFamily(Family):
    """The Poisson family."""

    spec = DistributionSpec("Poisson", (ArgumentSpec("rate", "positive", ("mean", "mu", "lambda")),), COUNTS)
    example = Example({"rate": 3.5}, (0, 400))
    pymc_zero_inflated = "ZeroInflatedPoisson"

    @staticmethod
    def build_numpy(rate: Floats) -> Distribution:
        return Poisson(rate)

    @staticmethod
    def build_scipy(rate: Floats) -> Any:
        return stats.poisson(rate)

    @staticmethod
    def build_pymc(rate: Tensor) -> PyMCDistribution:
        return pm.Poisson, {"mu": rate}

    def _build_log_density(self, y: Tensor) -> Tensor:
        rate = self.args["rate"]
        return rate.times_log(y) - rate.value - pt.gammaln(y + 1)

    def _build_log_tail(self, y: Tensor, upper: bool) -> Tensor:
        return (log_gammainc if upper else log_gammaincc)(y + 1, self.args["rate"].value)


@dataclass(frozen=True, eq=False)
class NegBinomial(Count):
    """The gamma mixture of Poisson distributions."""

    shape: Floats
    odds: Floats  # mean / shape

    def draw(self, rng: np.random.Generator, shape: Shape) -> Floats:
        return _draw_poisson(rng, np.nan_to_num(self.odds * rng.standard_gamma(self.shape, shape)), shape)

    def draw_nonzero(self, rng: np.random.Generator, shape: Shape) -> Floats:
        """Draw the time of the first event of a Pólya process in [0, 1], and count the later ones."""
        log_growth = np.log1p(self.odds)
        log_survival = np.log1p(rng.random(shape) * np.expm1(-self.shape * log_growth))
        odds = np.maximum(np.expm1(log_growth + log_survival / self.shape), 0)
        return 1 + NegBinomial(self.shape + 1, odds).draw(rng, shape)

    def mean(self) -> Floats:
        return self.shape * self.odds

    def _compute_tail(self, k: Floats, upper: bool) -> Floats:
        if is_known_true(k == 0):
            log_zero = -self.shape * np.log1p(self.odds)
            return -np.expm1(log_zero) if upper else np.exp(log_zero)
        if upper:
            return special.betainc(k + 1, self.shape, 1 / (1 + 1 / self.odds))
        return special.betainc(self.shape, k + 1, 1 / (1 + self.odds))

    def _build_size_biased(self) -> Count:
        return NegBinomial(self.shape + 1, self.odds)


class NegBinomialFamily(Family):
    """The negative binomial family by mean and shape."""

    spec = DistributionSpec(
        "NegBinomial",
        (MEAN, ArgumentSpec("shape", "scale", ("phi", "size"))),
        COUNTS,
        aliases=("neg_binomial_2", "negative_binomial", "NegBin", "gamma_poisson"),
        center="mean",
        dispersion_arguments=("shape",),
    )
    example = Example({"mean": 3.5, "shape": 2}, (0, 2000))
    pymc_zero_inflated = "ZeroInflatedNegativeBinomial"

    @staticmethod
    def build_numpy(mean: Floats, shape: Floats) -> Distribution:
        return NegBinomial(shape, mean / shape)

    @staticmethod
    def build_scipy(mean: Floats, shape: Floats) -> Any:
        return stats.nbinom(shape, shape / (shape + mean))

    @staticmethod
    def build_pymc(mean: Tensor, shape: Tensor) -> PyMCDistribution:
        return pm.NegativeBinomial, {"mu": mean, "alpha": shape}

    def _build_log_odds(self) -> Tensor:
        return self.args["mean"].log - self.args["shape"].log

    def _build_log_density(self, y: Tensor) -> Tensor:
        shape = self.args["shape"].value
        log_coefficient = _build_count_gamma_ratio(shape, y) - pt.gammaln(y + 1)
        return (
            log_coefficient
            + self.args["mean"].times_log(y)
            - (y + shape) * pt.softplus(self._build_log_odds())
        )

    def _build_log_tail(self, y: Tensor, upper: bool) -> Tensor:
        shape = self.args["shape"].value
        logs = log_sigmoid(self._build_log_odds()), log_sigmoid(-self._build_log_odds())
        return log_betainc(y + 1, shape, *logs) if upper else log_betainc(shape, y + 1, *logs[::-1])
