"""Random models of one to three parameters with simulated data, and their densities written in SciPy."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import special, stats


@dataclass(frozen=True)
class Parameter:
    name: str
    prior_text: str
    components: tuple  # frozen SciPy distributions
    weights: tuple
    is_positive: bool
    data_range: tuple  # where the likelihood can be high

    def compute_log_prior(self, values):
        pairs = zip(self.weights, self.components, strict=True)
        return special.logsumexp([np.log(weight) + each.logpdf(values) for weight, each in pairs], axis=0)


@dataclass(frozen=True)
class Case:
    kind: str
    equations: str
    data: dict
    parameters: tuple
    compute_log_likelihood: Callable  # of one broadcasting array for each parameter

    @property
    def source(self):
        return "\n".join([self.equations, *(f"{p.name} ~ {p.prior_text}" for p in self.parameters)])


def round_significant(value):
    return float(f"{value:.3g}")


def generate_location(rng, name, truth, unit, data_range):
    """Return a parameter whose prior fits `truth` or, half the time, conflicts with it."""
    scale = round_significant(unit * 10 ** rng.uniform(-0.7, 1))
    distance = rng.normal() if rng.random() < 0.5 else rng.choice([-1, 1]) * 10 ** rng.uniform(0.4, 1.8)
    center = float(f"{truth + distance * scale:.5g}")
    other = float(f"{truth - distance * scale * rng.uniform(0.5, 1.5) + rng.normal() * unit:.5g}")
    narrow = round_significant(scale * 10 ** rng.uniform(-1, 0))
    text, components, weights = [
        (f"N({center}, {scale})", [stats.norm(center, scale)], [1]),
        (f"N({center}, {scale})", [stats.norm(center, scale)], [1]),
        (f"t(3, {center}, {scale})", [stats.t(3, center, scale)], [1]),
        (f"t(7, {center}, {scale})", [stats.t(7, center, scale)], [1]),
        (f"Cauchy({center}, {scale})", [stats.cauchy(center, scale)], [1]),
        (f"Laplace({center}, {scale})", [stats.laplace(center, scale)], [1]),
        (
            f"Mixture([0.7, 0.3], N({center}, {scale}), N({other}, {narrow}))",
            [stats.norm(center, scale), stats.norm(other, narrow)],
            [0.7, 0.3],
        ),
    ][rng.integers(7)]
    return Parameter(name, text, tuple(components), tuple(weights), False, data_range)


def generate_scale(rng, name, truth):
    scale = round_significant(truth * 10 ** rng.uniform(-1.2, 1.2))
    rate, log_scale = round_significant(1 / scale), round_significant(np.log(scale))
    text, distribution = [
        (f"N+(0, {scale})", stats.norm(0, scale)),
        (f"HalfT(3, {scale})", stats.t(3, 0, scale)),
        (f"HalfCauchy({scale})", stats.cauchy(0, scale)),
        (f"Exp({rate})", stats.expon(0, 1 / rate)),
        (f"Gamma(3, {rate})", stats.gamma(3, 0, 1 / rate)),
        (f"LogNormal({log_scale}, 1)", stats.lognorm(1, 0, np.exp(log_scale))),
    ][rng.integers(6)]
    return Parameter(name, text, (distribution,), (1,), True, (truth / 300, truth * 3000))


def generate_errors(rng, row_count):
    """Return standard normal errors, half the time with a cluster of outliers."""
    errors = rng.normal(size=row_count)
    if rng.random() < 0.5:
        errors[: rng.integers(1, row_count // 2 + 2)] += rng.choice([-1, 1]) * rng.uniform(5, 40)
    return rng.permutation(errors)


def choose_error_family(rng):
    """Return a format for the distribution's text, and the log density of a standardised error."""
    nu = int(rng.choice([1, 3, 7]))
    return [
        ("N({}, {})", lambda z: -(z**2) / 2),
        (f"t({nu}, {{}}, {{}})", lambda z: -(nu + 1) / 2 * np.log1p(z**2 / nu)),
    ][rng.integers(2)]


def pad_range(values, margin):
    return values.min() - margin, values.max() + margin


def generate_mean_case(rng, unit):
    truth, (text, log_kernel) = rng.normal() * 10 * unit, choose_error_family(rng)
    y = truth + unit * generate_errors(rng, rng.choice([2, 5, 12, 40, 100]))
    parameters = [generate_location(rng, "m", truth, unit, pad_range(y, 5 * unit))]
    if is_estimated := rng.random() < 0.7:
        parameters.append(generate_scale(rng, "s", unit))

    def compute_log_likelihood(m, s=unit):
        return sum(log_kernel((value - m) / s) for value in y) - len(y) * np.log(s)

    equations = "y[i] ~ " + text.format("m", "s" if is_estimated else unit)
    return Case("mean", equations, {"y": y}, tuple(parameters), compute_log_likelihood)


def generate_line_case(rng, unit):
    intercept, slope = rng.normal(size=2) * 4 * unit
    x, (text, log_kernel) = rng.normal(size=rng.choice([8, 16])), choose_error_family(rng)
    x -= x.mean()
    y = intercept + slope * x + unit * generate_errors(rng, len(x))
    parameters = [
        generate_location(rng, "a", intercept, unit, pad_range(y, 5 * unit)),
        generate_location(rng, "b", slope, unit, (slope - np.ptp(y), slope + np.ptp(y))),
    ]
    if is_estimated := rng.random() < 0.5:
        parameters.append(generate_scale(rng, "s", unit))

    def compute_log_likelihood(a, b, s=unit):
        return sum(log_kernel((v - a - b * u) / s) for u, v in zip(x, y, strict=True)) - len(y) * np.log(s)

    equations = "y[i] ~ " + text.format("a + b * x[i]", "s" if is_estimated else unit)
    return Case("line", equations, {"x": x, "y": y}, tuple(parameters), compute_log_likelihood)


def generate_multilevel_case(rng, unit):
    """Return a balanced one-way model, whose group effects integrate out in closed form."""
    level_count, size = rng.choice([6, 12, 30]), rng.choice([3, 10])
    truth, group_sd = rng.normal() * 10 * unit, unit * 10 ** rng.uniform(-0.5, 0.5)
    y = (
        truth
        + group_sd * generate_errors(rng, level_count)[:, None]
        + unit * rng.normal(size=(level_count, size))
    )
    means = y.mean(axis=1)
    within, between = np.sum((y - means[:, None]) ** 2), np.sum((means - means.mean()) ** 2)

    def compute_log_likelihood(a, s, tau):
        variance = tau**2 + s**2 / size
        squares = between + level_count * (means.mean() - a) ** 2
        of_means = -level_count / 2 * np.log(variance) - squares / (2 * variance)
        return of_means - level_count * (size - 1) * np.log(s) - within / (2 * s**2)

    parameters = (
        generate_location(rng, "a", truth, unit, pad_range(means, 3 * unit)),
        generate_scale(rng, "s", unit),
        generate_scale(rng, "tau", group_sd),
    )
    equations = rng.choice(
        ["y[i] ~ N(a + u[g[i]], s)\nu[.] ~ N(0, tau)", "y[i] ~ N(u[g[i]], s)\nu[.] ~ N(a, tau)"]
    )
    data = {"y": y.ravel(), "g": np.repeat(np.arange(level_count), size)}
    return Case("multilevel", str(equations), data, parameters, compute_log_likelihood)


def generate_count_case(rng, unit):
    truth = rng.uniform(0, 6)
    y = rng.negative_binomial(5, 5 / (5 + np.exp(truth)), rng.choice([5, 25]))
    location = generate_location(rng, "a", truth, 0.3, (truth - 4, truth + 4))
    if rng.random() < 0.3:
        equations = "y[i] ~ Poisson(exp(a))"
        return Case("count", equations, {"y": y}, (location,), lambda a: y.sum() * a - len(y) * np.exp(a))

    def compute_log_likelihood(a, k):
        log_odds = a - np.log(k)
        coefficients = -sum(special.betaln(k, value + 1) + np.log(k + value) for value in y)
        return (
            coefficients + y.sum() * special.log_expit(log_odds) + len(y) * k * special.log_expit(-log_odds)
        )

    parameters = location, generate_scale(rng, "k", 5)
    return Case("count", "y[i] ~ NegBinomial(exp(a), k)", {"y": y}, parameters, compute_log_likelihood)


def generate_nonlinear_case(rng, unit):
    text, function = [
        ("b^2 * x[i] + b / 5", lambda b, x: b**2 * x + b / 5),
        ("3 * sin(b * x[i])", lambda b, x: 3 * np.sin(b * x)),
        ("(b - x[i])^2", lambda b, x: (b - x) ** 2),
    ][rng.integers(3)]
    truth, x = rng.uniform(0.5, 3), rng.uniform(0, 4, rng.choice([4, 15]))
    y = function(truth, x) + rng.normal(size=len(x))
    center, scale = round_significant(rng.normal()), round_significant(rng.uniform(0.5, 4))
    parameters = (
        Parameter("b", f"N({center}, {scale})", (stats.norm(center, scale),), (1,), False, (-6, 6)),
        generate_scale(rng, "s", 1),
    )

    def compute_log_likelihood(b, s):
        return -sum((v - function(b, u)) ** 2 for u, v in zip(x, y, strict=True)) / (2 * s**2) - len(
            y
        ) * np.log(s)

    return Case("nonlinear", f"y[i] ~ N({text}, s)", {"x": x, "y": y}, parameters, compute_log_likelihood)


def generate_mixture_case(rng, unit):
    weight, gap = float(rng.choice([0.5, 0.7, 0.9])), unit * rng.uniform(2, 12)
    row_count = rng.choice([10, 40])
    y = unit * rng.normal(size=row_count) + gap * (rng.random(row_count) > weight)
    parameters = [
        generate_location(rng, *pair, unit, pad_range(y, 4 * unit)) for pair in (("m1", 0), ("m2", gap))
    ]

    def compute_log_likelihood(m1, m2):
        first, second = np.log(weight), np.log1p(-weight)
        return sum(
            np.logaddexp(first - ((v - m1) / unit) ** 2 / 2, second - ((v - m2) / unit) ** 2 / 2) for v in y
        )

    equations = f"y[i] ~ Mixture([{weight}, {1 - weight:.1f}], N(m1, {unit}), N(m2, {unit}))"
    return Case("mixture", equations, {"y": y}, tuple(parameters), compute_log_likelihood)


GENERATORS = (
    generate_mean_case,
    generate_line_case,
    generate_multilevel_case,
    generate_mean_case,
    generate_count_case,
    generate_nonlinear_case,
    generate_multilevel_case,
    generate_mixture_case,
)


def generate_case(seed):
    rng = np.random.default_rng([11, seed])
    return GENERATORS[seed % len(GENERATORS)](rng, round_significant(10 ** rng.uniform(-2, 3)))
