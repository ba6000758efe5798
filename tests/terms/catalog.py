"""A formula for each special term, on one simulated data set."""

import numpy as np
import pandas as pd

import mixlang
from mixlang import prior

LEVEL_COUNT, ROW_COUNT = 12, 72


def simulate_rows():
    rng, index = np.random.default_rng(5), np.arange(ROW_COUNT)
    x, z, effects = rng.uniform(0, 3, ROW_COUNT), rng.normal(size=ROW_COUNT), rng.normal(size=LEVEL_COUNT)
    g, o = index % LEVEL_COUNT, rng.integers(1, 5, ROW_COUNT)
    y = np.sin(2 * x) + 0.5 * z + 0.3 * o + effects[g] + rng.normal(0, 0.6, ROW_COUNT)
    columns = {"y": y, "v": 0.4 * y + rng.normal(size=ROW_COUNT), "x": x, "z": z, "o": o, "g": g}
    return pd.DataFrame(
        columns
        | {
            "h": (g + rng.integers(1, LEVEL_COUNT, ROW_COUNT)) % LEVEL_COUNT,
            "k": np.where(g < 6, "a", "b"),
            "t": index // LEVEL_COUNT,
            "d": np.round(2 * x) / 2,
            "w": rng.uniform(0.5, 2, ROW_COUNT),
            "se": rng.uniform(0.1, 0.3, ROW_COUNT),
            "n": rng.poisson(np.exp(0.3 * y)),
            "gaps": np.where(index % 7 == 3, np.nan, z),
        }
    )


DATA = simulate_rows()
_DISTANCES = np.abs(np.subtract.outer(*[np.arange(LEVEL_COUNT)] * 2))
_LABELS = list(range(LEVEL_COUNT))
MATRICES = {
    "A": pd.DataFrame(0.7**_DISTANCES, _LABELS, _LABELS),
    "W": pd.DataFrame(1 * (_DISTANCES == 1), _LABELS, _LABELS),
}
_NONLINEAR = {"nl": True, "priors": [prior("normal(1, 1)", nlpar="a"), prior("normal(0, 0.5)", nlpar="b")]}
_MEASURED = {"priors": [prior("normal(0, 2)", "meanme"), prior("normal(0, 2)", "sdme")]}

TERMS = {
    "s": ("y ~ z + s(x, k=6)", {}),
    "s by": ("y ~ z + k + s(x, by=k, bs='cr', k=4)", {}),
    "s cc": ("y ~ z + s(x, bs='cc', k=6)", {}),
    "s re": ("y ~ z + s(k, bs='re')", {}),
    "s fs": ("y ~ z + s(x, k, bs='fs', k=4)", {}),
    "t2": ("y ~ t2(x, z, k=3)", {}),
    "gp": ("y ~ z + gp(d)", {}),
    "gp by": ("y ~ z + gp(d, by=k, cov='matern32')", {}),
    "gp k": ("y ~ z + gp(x, k=8)", {}),
    "poly": ("y ~ poly(z, 2) + ns(x, df=3) + bs(w, df=4)", {}),
    "mo": ("y ~ z * mo(o) + (mo(o) | g)", {}),
    "cov": ("y ~ z + (1 | gr(g, cov=A))", {}),
    "cov slopes": ("y ~ z + (z | gr(g, cov=A))", {}),
    "by": ("y ~ z + (z || gr(g, by=k))", {}),
    "student effects": ("y ~ z + (1 | gr(g, dist='student'))", {}),
    "mm": ("y ~ z + (1 | mm(g, h, weights=cbind(w, se)))", {}),
    "icar": ("y ~ z + car(W, gr=g, type='icar')", {}),
    "bym2": ("y ~ z + car(W, gr=g, type='bym2')", {}),
    "arma": (
        "y ~ z + arma(t, g)",
        {"priors": [prior("normal(0, 0.5)", "ar"), prior("normal(0, 0.5)", "ma")]},
    ),
    "stationary ar": ("y ~ z + ar(t, g, cov=TRUE)", {"family": "student"}),
    "cosy": ("y ~ z + cosy(t, g)", {}),
    "unstr": ("y ~ z + unstr(t, g)", {}),
    "weights": ("y | weights(w) ~ z", {}),
    "rate": ("n | rate(w) ~ z", {"family": "poisson"}),
    "subset": (["y | subset(x > 1) ~ z", "v ~ z"], {"rescor": False}),
    "mi": (["y ~ z:x + mi(gaps)", "gaps | mi() ~ v"], {"rescor": False}),
    "mi se": ("y | mi(se) ~ z", {}),
    "me": ("y ~ z + me(x, se)", _MEASURED),
    "two me": ("y ~ me(z, se) + me(x, se)", _MEASURED),
    "rescor": ("mvbind(y, v) ~ z + (1 | p | g)", {}),
    "student rescor": ("mvbind(y, v) ~ z", {"family": "student"}),
    "horseshoe": ("y ~ z + x + w", {"priors": prior("horseshoe()")}),
    "R2D2": ("y ~ z + x + w", {"priors": prior("R2D2()")}),
    "nl": (["y ~ a * exp(b * z)", "a ~ mo(o) + (1 | g)", "b ~ 1"], _NONLINEAR),
}


def build_model(name):
    formulas, options = TERMS[name]
    data2 = {key: matrix for key, matrix in MATRICES.items() if key in str(formulas)}
    return mixlang.formula(formulas, DATA, data2=data2 or None, **options)
