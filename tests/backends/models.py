"""Checked models of small simulated data, and draws for them that need no sampler."""

import numpy as np
import pandas as pd

from mixlang.compiler.pipeline import check_model
from mixlang.data.read import read_table
from mixlang.inference.posterior import Settings
from mixlang.inference.prior_sampling import sample_prior
from mixlang.syntax.parser import parse_program

ROWS = 48


def _simulate_data():
    rng, row = np.random.default_rng(7), np.arange(ROWS)
    return pd.DataFrame(
        {
            "y": rng.normal(size=ROWS),
            "y2": rng.normal(size=ROWS),
            "x": rng.normal(2, 1, ROWS),
            "rt": rng.lognormal(size=ROWS),
            "k": rng.poisson(1.5, ROWS),
            "rating": row % 4 + 1,
            "flag": (row % 5 == 0) * 1,
            "A": np.array(["a", "c"])[row % 2],
            "C": np.array(["b", "g", "m"])[row % 3],
            "L": 300 + row // 8,
            "S": row % 4 // 2 + 2 * (row % 3),
            "school": np.array(["north", "south"])[row // 24],
        }
    )


DATA = _simulate_data()
HEIGHT = """
y[i] ~ t(nu, mu[i], sigma)
mu[i] = Intercept + A + L[L[i]] + A:L[L[i]] + S[S[i]]
S[.] ~ N(0, sigma_S)
[L[.], A:L[.]] ~ MVNormal([0, 0], Sigma)
Intercept ~ t(3, 1, 2)
A ~ t(3, 0, 2)
sigma, sigma_L, sigma_A:L, sigma_S ~ t(3, 0, 2)
nu ~ gamma(2, 0.1)
R ~ LKJCorr(2)
"""
ORDINAL = """
rating[i] ~ OrderedProbit(b * x[i], theta)
centered(theta[.]) ~ N(0, 2)
b ~ N(0, 1)
"""
MIXTURE = """
y[i] ~ Mixture(w, N(m1, s), N(m2, s))
ordered(m1, m2) ~ N(0, 2) T[, 3]
w ~ Dirichlet(2, 3)
s ~ Gamma(3, 2) T[0.1, top]
top ~ Uniform(2, 4)
gap = m2 - m1
"""
CENSORED = """
log(rt[i]) ~ Censored(N(mu[i], sigma), right=flag[i])
mu[i] = Intercept + b * x[i]
centered(Intercept) ~ N(1, 2)
b ~ N(0, 1)
sigma ~ N(1, 2)
"""
COUNTS = """
k[i] ~ ZeroInflated(idle[i], Poisson(rate[i] * rt[i]))
log(rate[i]) = a + tau * z[L[i]]
logit(idle[i]) = c * x[i]
a, c, z[.] ~ N(0, 0.5)
tau ~ Exp(mean=0.5)
"""
STACK = """
[y[i], y2[i]] ~ MVNormal([a * x[i], b], diag(s1, s2) * R * diag(s1, s2))
a, b ~ N(0, 1)
s1, s2 ~ LogNormal(0, 0.3)
R ~ LKJCorr(3)
"""


def check_source(source, data=DATA):
    return check_model(parse_program(source), read_table(data))


def sample_prior_fit(source, data=DATA, draws=50, **fixed):
    model = check_source(source, data)
    values = {name: np.array(value, float) for name, value in fixed.items()}
    return model, sample_prior(model, Settings(chains=2, draws=draws // 2, prior_only=True), values)
