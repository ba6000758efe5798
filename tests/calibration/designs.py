"""The models whose calibration is checked, each with a small fixed design."""

import numpy as np
import pandas as pd

_rng = np.random.default_rng(0)


def _simulate_rows(level_count, row_count):
    """Simulate `row_count` rows in `level_count` non-empty levels of very unequal size."""
    proportions = _rng.dirichlet(np.ones(level_count))
    return {
        "g": np.r_[np.arange(level_count), _rng.choice(level_count, row_count - level_count, p=proportions)],
        "x": _rng.normal(size=row_count),
    }


_nested_rows = _simulate_rows(18, 90)

# The labelled matrices of the designs that have any. Two levels have no rows.
_levels = np.arange(14)
MATRICES = {
    "known covariance": {
        "A": pd.DataFrame(1.5 * 0.8 ** np.abs(_levels[:, None] - _levels), list(_levels), list(_levels))
    }
}

DESIGNS = {
    "known covariance": (
        """
        matrix A
        y[i] ~ N(a + b * x[i] + u[g[i]], sigma)
        u[.] ~ MVNormal(0, tau^2 * A)
        a, b, sigma, tau ~ N(0, 2)""",
        {"g": np.r_[np.arange(12), np.arange(28) ** 2 % 12], "x": np.sin(np.arange(40))},
    ),
    "imputation": (  # `run_replicate` deletes x where y is low
        """
        missing impute x
        y[i] ~ N(a + b * x[i], sigma)
        x[i] ~ N(m + c * z[i], tau)
        a, b, c, m ~ N(0, 1)
        sigma, tau ~ LogNormal(0, 0.4)""",
        {"z": np.linspace(-2, 2, 60), "x": np.zeros(60)},
    ),
    "imputation, integrated out": (  # which takes 500 rows
        """
        missing impute x
        y[i] ~ N(a + b * x[i] + u[g[i]], sigma)
        x[i] ~ N(m + c * z[i], tau)
        u[.] ~ N(0, tau_u)
        a, b, c, m, tau_u ~ N(0, 1)
        sigma, tau ~ LogNormal(0, 0.4)""",
        {"z": np.linspace(-2, 2, 500), "x": np.zeros(500), "g": np.arange(500) % 12},
    ),
    "meta-analysis, integrated out": (
        """
        y[i] ~ N(u[g[i]], se[i])
        u[j] ~ N(a, tau)
        a, tau ~ N(0, 1)""",
        {"g": np.arange(500), "se": np.linspace(1, 8, 500)},
    ),
    "reduced rank": (
        """
        y[i] ~ N(a + l1 * f[g[i]] + (l2 * f[g[i]] + m1 * h[g[i]]) * x[i]
            + (l3 * f[g[i]] + m2 * h[g[i]]) * z[i], sigma)
        f[.], h[.] ~ N(0, 1)
        l1, m1, sigma ~ LogNormal(0, 0.3)
        a, l2, l3, m2 ~ N(0, 0.5)""",
        {"g": np.arange(200) % 25, "x": np.sin(np.arange(200.0) ** 2), "z": np.cos(np.arange(200.0) ** 2.1)},
    ),
    "latent series": (
        """
        y[i] ~ Poisson(exp(a + e[t[i]]))
        e[.] ~ StationaryAR(N(0, tau), phi, time=t[i], by=g[i])
        a ~ N(1, 0.3)
        tau ~ N(0, 0.4)
        phi ~ Uniform(-0.8, 0.8)""",
        {"t": np.arange(60), "g": np.arange(60) ** 2 // 900},
    ),
    "growth curves": (  # enough rows for short trajectories, and enough levels for their warp
        """
        y[i] ~ N((a + u[g[i]]) * (1 - exp(-exp(b + v[g[i]]) * t[i])), sigma)
        u[.] ~ N(0, tau_u)
        v[.] ~ N(0, tau_v)
        a ~ N(3, 0.3)
        b ~ N(0, 0.2)
        sigma, tau_u, tau_v ~ LogNormal(-1, 0.2)""",
        {"g": np.arange(900) % 90, "t": np.linspace(0, 4, 900)},
    ),
    "crossed": (
        """
        y[i] ~ t(nu, a + b * x[i] + u[g[i]] + v[h[i]], sigma)
        u[.] ~ N(0, tau_u)
        v[.] ~ N(0, tau_v)
        a, b, sigma, tau_u, tau_v ~ N(0, 2)
        nu ~ Gamma(4, 0.5)""",
        _simulate_rows(10, 90) | {"h": np.arange(90) % 6},
    ),
    "nested": (
        """
        y[i] ~ N(u[g[i]] + b * x[i], sigma)
        u[j] ~ N(v[h[j]], tau_u)
        v[j] ~ N(a, tau_v)
        a, b, sigma, tau_u, tau_v ~ N(0, 2)""",
        _nested_rows | {"h": _nested_rows["g"] // 3},
    ),
    "correlated slopes": (
        """
        y[i] ~ N(a + u[g[i]] + (b + v[g[i]]) * x[i], sigma)
        [u[.], v[.]] ~ MVNormal(0, Sigma)
        a, b, sigma, sigma_u, sigma_v ~ N(0, 2)
        R ~ LKJCorr(2)""",
        _simulate_rows(10, 80),
    ),
    "Gibbs, crossed slopes": (
        """
        y[i] ~ N(a + u[g[i]] + (b + v[g[i]]) * z[i] + w[g[i]] * x[i] + r[h[i]], sigma)
        [u[.], v[.], w[.]] ~ MVNormal(0, Sigma)
        r[.] ~ N(0, tau)
        a ~ t(3, 0, 2)
        b, sigma_u, sigma_v, sigma_w ~ N(0, 1)
        tau ~ Exponential(1)
        sigma ~ LogNormal(0, 0.5)
        R ~ LKJCorr(1.5)""",
        {"g": np.arange(90) ** 2 // 700, "h": np.arange(90) % 3}
        | {"x": np.sin(np.arange(90.0) ** 2), "z": 2 + np.cos(np.arange(90.0) ** 2.1)},
    ),
    "Gibbs, nested and crossed": (
        """
        y[i] ~ N(a + u[g[i]] + v[h[i]] + w[k[i]], sigma)
        u[.] ~ N(0, tau_u)
        v[.] ~ N(0, tau_v)
        w[.] ~ N(0, tau_w)
        a, tau_u, tau_v, tau_w ~ N(0, 1)
        sigma ~ LogNormal(0, 0.4)""",
        {"g": np.arange(200) ** 2 // 600, "h": np.arange(200) ** 2 // 1200, "k": np.arange(200) % 4},
    ),
    "Gibbs, many coefficients": (
        """
        y[i] ~ LogNormal(a + f + u[g[i]], sigma)
        u[.] ~ N(0, tau)
        f ~ N(0, 0.3)
        a ~ t(4, 0, 1)
        sigma, tau ~ Gamma(4, 8)""",
        {"f": [f"f{row % 150}" for row in range(600)], "g": np.arange(600) ** 2 % 7},
    ),
    "Gibbs, shifted outcome": (
        """
        y[i] ~ ShiftedLogNormal(a + u[g[i]] + (b + v[g[i]]) * x[i] + w[h[i]], sigma, shift)
        [u[.], v[.]] ~ MVNormal(0, Sigma)
        w[.] ~ N(0, tau)
        a, b, sigma_u, sigma_v, tau ~ N(0, 0.3)
        sigma ~ LogNormal(-1, 0.3)
        shift ~ Gamma(4, 4)
        R ~ LKJCorr(2)""",
        {"g": np.arange(120) ** 2 // 1300, "h": np.arange(120) % 5, "x": np.sin(np.arange(120.0) ** 2)},
    ),
    "funnel": (
        """
        y[i] ~ N(u[g[i]], se[i])
        u[j] ~ N(a, exp(log_tau))
        a ~ N(0, 5)
        log_tau ~ N(0, 2)""",
        {"g": np.arange(8), "se": np.linspace(1, 8, 8)},
    ),
    "sparse binary": (
        """
        y[i] ~ Bernoulli(logistic(a + b * x[i] + u[g[i]]))
        u[.] ~ N(0, tau)
        a ~ N(-1.5, 0.7)
        b, tau ~ N(0, 1.5)""",
        _simulate_rows(50, 120),
    ),
    "ordinal": (
        """
        factor y levels(1, 2, 3, 4)
        y[i] ~ OrderedLogistic(b * x[i] + u[g[i]], theta)
        u[.] ~ N(0, tau)
        theta[.] ~ N(0, 1.5)
        b, tau ~ N(0, 1)""",
        _simulate_rows(10, 90),
    ),
    "censored": (
        """
        y[i] ~ Censored(LogNormal(a + b * x[i] + u[g[i]], sigma), right=late[i])
        u[.] ~ N(0, tau)
        a, b, tau, sigma ~ N(0, 0.7)""",
        _simulate_rows(10, 70) | {"late": np.zeros(70)},
    ),
    "autoregressive residuals": (
        """
        y[i] ~ AR(N(a + b * x[i] + u[g[i]], sigma), phi[.], p=2, time=t[i], by=g[i])
        u[.] ~ N(0, tau)
        phi[.] ~ Uniform(-0.5, 0.5)
        a, b, sigma, tau ~ N(0, 2)""",
        {"g": np.arange(90) % 8, "t": np.arange(90) // 8, "x": np.sin(np.arange(90.0) ** 2)},
    ),
    "tight intercept prior": (
        """
        y[i] ~ N(a + u[g[i]] + v[h[i]], sigma)
        u[.] ~ N(0, tau_u)
        v[.] ~ N(0, tau_v)
        a ~ N(3, 0.02)
        sigma, tau_u, tau_v ~ N(0, 2)""",
        _simulate_rows(8, 80) | {"h": np.arange(80) % 5},
    ),
    "weak crossed slopes": (  # sds near 0, whose marginals the warp changes most
        """
        y[i] ~ Bernoulli(logistic(a + u[g[i]] + w[h[i]] + (b + v[g[i]]) * x[i]))
        [u[.], v[.]] ~ MVNormal(0, Sigma)
        w[.] ~ N(0, tau)
        a, b, sigma_u, sigma_v, tau ~ N(0, 0.7)
        R ~ LKJCorr(1)""",
        {"g": np.arange(330) % 14, "h": np.arange(330) % 3, "x": np.sin(np.arange(330.0) ** 2)},
    ),
    "three levels": (  # whose effects are whitened together
        """
        y[i] ~ Poisson(exp(a + b * x[i] + u[g[i]]))
        u[.] ~ N(0, tau)
        a, b, tau ~ N(0, 0.7)""",
        {"g": np.arange(150) ** 2 // 7500, "x": np.sin(np.arange(150.0) ** 2)},
    ),
    "160 coefficients": (  # enough for sparse columns and a low-rank root of their covariance
        """
        y[i] ~ Poisson(exp(a + f + u[g[i]]))
        u[.] ~ N(0, tau)
        a ~ N(1, 0.3)
        f ~ N(0, 0.05)
        tau ~ N(0, 0.5)""",
        {"f": [f"f{row % 161:03}" for row in range(805)], "g": np.arange(805) % 5},
    ),
    "600 levels": (  # enough for the split integrator
        """
        y[i] ~ Poisson(exp(a + b * x[i] + u[g[i]]))
        u[.] ~ N(0, tau)
        a, b, tau ~ N(0, 0.7)""",
        _simulate_rows(600, 1500),
    ),
    "smooth": (
        """
        y[i] ~ N(a + f(x[i]), sigma)
        f(.) ~ Spline(sd=tau, slope=b, k=8)
        a, b, sigma, tau ~ N(0, 2)""",
        {"x": np.linspace(0, 1, 60) ** 2},
    ),
    "Gaussian processes": (
        """
        y[i] ~ N(a + f(x[i]) + g(z[i]), sigma)
        f(.) ~ GP(sd=tau_f, length=l_f, k=12)
        g(.) ~ GP(sd=tau_g, length=l_g, kernel="matern32")
        l_f, l_g ~ InvGamma(5, 1)
        a, sigma, tau_f, tau_g ~ N(0, 1)""",
        {"x": np.linspace(0, 1, 60) ** 2, "z": np.arange(60) % 7},
    ),
}
