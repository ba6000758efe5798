"""Fits with synthetic draws, so that a result can be checked against direct arithmetic on them."""

import numpy as np
import pandas as pd
from scipy import stats

from mixlang import Fit, Model
from mixlang.inference.posterior import Posterior, Settings

CHAINS, DRAWS = 4, 250

SLOPES = """
y[i] ~ N(mu[i], sigma)
mu[i] = Intercept + A + L[L[i]] + A:L[L[i]] + S[S[i]]
S[.] ~ N(0, sigma_S)
[L[.], A:L[.]] ~ MVNormal([0, 0], Sigma)
Intercept, A ~ N(0, 5)
sigma, sigma_L, sigma_A:L, sigma_S ~ N(0, 2)
R ~ LKJCorr(2)
"""

LINE = """
y[i] ~ N(a + b * x[i], sigma)
a, b ~ N(0, 5)
sigma ~ Exp(1)
"""


def simulate_study(rows=48, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=rows)
    columns = {"A": np.resize(["a", "c"], rows), "L": np.resize([2, 7, 30], rows), "x": x}
    return pd.DataFrame(columns | {"S": rng.choice(list("pqrs"), rows), "y": x + rng.normal(size=rows)})


def make_converged_stats(rng):
    shape = (CHAINS, DRAWS)
    return {
        "diverging": np.zeros(shape, bool),
        "depth": np.full(shape, 3),
        "maxdepth_reached": np.zeros(shape, bool),
        "n_steps": np.full(shape, 7),
        "step_size": np.full(shape, 0.5),
        "energy": rng.normal(size=shape),
        "logp": rng.normal(size=shape),
    }


def make_synthetic_fit(source, data=None, values=None, seed=2, **sampler_stats):
    """Return a fit of `source` to `data`. Parameters absent from `values` get independent draws near 0.5."""
    checked = Model(source).build_checked_model(simulate_study() if data is None else data)
    rng = np.random.default_rng(seed)

    def generate_draws(name):
        shape = (CHAINS, DRAWS, *checked.get_shape(name))
        if checked.parameters[name].kind == "correlation":
            covariance = stats.wishart.rvs(9, np.eye(shape[2]), shape[:2], rng)
            sds = np.sqrt(np.diagonal(covariance, axis1=2, axis2=3))
            return covariance / (sds[..., None] * sds[..., None, :])
        if checked.parameters[name].kind == "ordered":
            return np.sort(rng.normal(size=shape))
        return 0.5 * np.exp(0.1 * rng.normal(size=shape))

    parameter_draws = {name: generate_draws(name) for name in checked.parameters} | (values or {})
    settings = Settings(chains=CHAINS, draws=DRAWS)
    timings = {"prepare": 0.0, "sample": 0.0}
    return Fit(
        checked,
        Posterior(parameter_draws, make_converged_stats(rng) | sampler_stats, settings, timings),
        Model(source),
    )
