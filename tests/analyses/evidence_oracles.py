"""Models whose marginal likelihoods are known from closed forms or quadrature. All data are simulated.

`python -m tests.analyses.evidence_oracles` compares each with ten seeds of bridge sampling.
"""

import sys
import time
import warnings
from itertools import product

import numpy as np
import pandas as pd
from scipy import special, stats

import mixlang


def simulate_rows(row_count=120, level_count=8, seed=0):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(
        {"g": np.resize(np.arange(level_count), row_count), "h": rng.integers(5, size=row_count)}
    )
    data["school"], data["x"] = data["g"] // 2, rng.normal(size=row_count).round(1)
    eta = 0.3 + 0.4 * data["x"] + 0.6 * rng.normal(size=level_count)[data["g"]]
    data["y"], data["k"] = eta + 0.8 * rng.normal(size=row_count), rng.poisson(np.exp(eta))
    return data.assign(rt=np.exp(data["y"]), category=np.digitize(data["y"], [-0.3, 0.8]))


DATA = simulate_rows()
X, Y, K = (DATA[name].to_numpy() for name in "xyk")
SAME = {name: np.equal.outer(*[DATA[name].to_numpy()] * 2) for name in ("g", "h", "school")}
FIXED_COVARIANCE = 4 * (1 + np.outer(X, X))


def integrate_log_scales(compute_log_density, *ranges, count=45):
    """Return the log integral of `compute_log_density` over positive scales, on a lattice of their logs."""
    axes = [np.linspace(*np.log(limits), count) for limits in ranges]
    values = [compute_log_density(*np.exp(point)) + sum(point) for point in product(*axes)]
    return special.logsumexp(values) + sum(np.log(axis[1] - axis[0]) for axis in axes)


def compute_normal_log_density(covariance):
    root = np.linalg.cholesky(FIXED_COVARIANCE + covariance)
    return stats.norm.logpdf(np.linalg.solve(root, Y)).sum() - np.log(root.diagonal()).sum()


def integrate_normal_scales(group_covariance, known_covariance=0):
    """Return the evidence under `tau ~ N(0, 1)`, truncated, and `sigma ~ Exp(1)`."""

    def compute_log_density(tau, sigma):
        covariance = tau**2 * group_covariance + known_covariance + sigma**2 * np.eye(len(Y))
        return compute_normal_log_density(covariance) + stats.halfnorm.logpdf(tau) - sigma

    return integrate_log_scales(compute_log_density, (1e-4, 6), (0.5, 1.3), count=35)


def integrate_correlation():
    rhos = np.linspace(-1, 1, 81)[1:-1]
    values = [
        compute_normal_log_density(
            SAME["g"] * (0.36 + 0.18 * rho * np.add.outer(X, X) + 0.09 * np.outer(X, X)) + np.eye(len(Y))
        )
        for rho in rhos
    ]
    return special.logsumexp(values + stats.beta.logpdf(rhos, 3, 3, -1, 2)) + np.log(rhos[1] - rhos[0])


def integrate_poisson_effects():
    effects, intercepts = np.linspace(-6, 6, 601), np.linspace(-3, 3, 121)
    by_level = pd.DataFrame(stats.poisson.logpmf(K[:, None], np.exp(effects))).groupby(DATA["g"]).sum()

    def compute_log_density(tau):
        weights = stats.norm.pdf(effects[:, None], intercepts, tau) * 0.02
        values = np.log(np.exp(by_level.to_numpy()) @ weights + 1e-300).sum(0) + stats.norm.logpdf(intercepts)
        return special.logsumexp(values) + np.log(0.05) - tau

    return integrate_log_scales(compute_log_density, (0.03, 6))


def integrate_thresholds():
    low, high = np.meshgrid(*[np.linspace(-2, 2, 201)] * 2)
    low, high = low[low < high], high[low < high]
    probabilities = np.diff(special.expit([-np.inf + low, low, high, np.inf + low]), axis=0)
    values = np.bincount(DATA["category"]) @ np.log(probabilities) + stats.norm.logpdf([low, high]).sum(0)
    return special.logsumexp(values) + np.log(2 * 0.02**2)


def compute_dirichlet_evidence():
    counts = np.bincount(DATA["category"])
    return special.gammaln(2 + counts).sum() - special.gammaln(6 + counts.sum()) + special.gammaln(6)


def compute_gamma_poisson_evidence():
    totals, sizes = (DATA.groupby("g")["k"].agg(name).to_numpy() for name in ("sum", "size"))
    by_level = (
        special.gammaln(3 + totals) - special.gammaln(3) + 3 * np.log(2) - (3 + totals) * np.log(2 + sizes)
    )
    return by_level.sum() - special.gammaln(K + 1).sum()


def compute_bounded_evidence():
    """Return the evidence under a flat prior on (0.3, 0.5), which cuts through the likelihood."""
    mass = np.diff(stats.norm.cdf([0.3, 0.5], Y.mean(), len(Y) ** -0.5))[0]
    return stats.norm.logpdf(Y, Y.mean()).sum() + np.log(np.sqrt(2 * np.pi / len(Y)) * mass / 0.2)


PRIORS = "\na, b ~ N(0, 2)\ntau ~ N(0, 1)\nsigma ~ Exp(1)"
INTERCEPTS = "y[i] ~ N(a + b * x[i] + u[g[i]], sigma)\nu[.] ~ N(0, tau)" + PRIORS
ORACLES = {
    "intercepts": (INTERCEPTS, lambda: integrate_normal_scales(SAME["g"])),
    "log outcome, non-centred": (
        "log(rt[i]) ~ N(a + b * x[i] + tau * z[g[i]], sigma)\nz[.] ~ N(0, 1)"
        + PRIORS.replace("tau ~ N", "tau ~ N+"),
        lambda: integrate_normal_scales(SAME["g"]) - Y.sum(),
    ),
    "crossed": (
        "y[i] ~ N(a + b * x[i] + u[g[i]] + v[h[i]], sigma)\nu[.] ~ N(0, 0.6)\nv[.] ~ N(0, tau)" + PRIORS,
        lambda: integrate_normal_scales(SAME["h"], 0.36 * SAME["g"]),
    ),
    "nested": (
        "y[i] ~ N(b * x[i] + u[g[i]], sigma)\nu[j] ~ N(v[school[j]], tau)\nv[.] ~ N(a, 0.5)" + PRIORS,
        lambda: integrate_normal_scales(SAME["g"], 0.25 * SAME["school"]),
    ),
    "correlated slopes": (
        "y[i] ~ N(a + u[g[i]] + (b + w[g[i]]) * x[i], 1)\n[u[.], w[.]] ~ MVNormal([0, 0], Sigma)\n"
        "Sigma = diag(0.6, 0.3) * R * diag(0.6, 0.3)\nR ~ LKJCorr(3)\na, b ~ N(0, 2)",
        integrate_correlation,
    ),
    "Poisson": (
        "k[i] ~ Poisson(exp(a + u[g[i]]))\nu[.] ~ N(0, tau)\na ~ N(0, 1)\ntau ~ Exp(1)",
        integrate_poisson_effects,
    ),
    "gamma effects": ("k[i] ~ Poisson(rate[g[i]])\nrate[.] ~ Gamma(3, 2)", compute_gamma_poisson_evidence),
    "thresholds": ("category[i] ~ OrderedLogistic(0, theta)\ntheta[.] ~ N(0, 1)", integrate_thresholds),
    "simplex": ("category[i] ~ Categorical(p)\np ~ Dirichlet(2)", compute_dirichlet_evidence),
    "bounded flat": ("y[i] ~ N(a, 1)\na ~ flat() T[0.3, 0.5]", compute_bounded_evidence),
}


def report_seeds(name, model, data, expected=np.nan):
    """Print the errors of ten estimates for `model`, and return whether they are within the targets."""
    start = time.process_time()
    fit = model.fit(data, seed=1, progress=False)
    fit_time, start = time.process_time() - start, time.process_time()
    results = [fit.log_marginal_likelihood(seed=seed) for seed in range(10)]
    ratio = (time.process_time() - start) / 10 / fit_time
    estimates, errors = np.array([(result.estimate, result.error) for result in results]).T
    largest = np.abs(estimates - (estimates.mean() if np.isnan(expected) else expected)).max()
    print(
        f"{name}: {estimates.mean():.3f} against {expected:.3f}, largest deviation {largest:.3f}, "
        f"sd {estimates.std(ddof=1):.4f}, stated {errors.mean():.4f}, {ratio:.2f} times the fit's CPU time",
        flush=True,
    )
    return largest < 0.05 and estimates.std(ddof=1) < 1.8 * errors.mean()


def main():
    warnings.simplefilter("ignore", mixlang.MixlangWarning)
    passed = [
        report_seeds(name, mixlang.Model(source), DATA, oracle())
        for name, (source, oracle) in ORACLES.items()
    ]
    passed.append(report_seeds("heights", mixlang.Model.from_file("examples/heights.mix"), None))
    return int(not all(passed))


if __name__ == "__main__":
    sys.exit(main())
