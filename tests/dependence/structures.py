"""Residual structures with fixed values, and their dense covariances from textbook formulas."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import linalg, signal

from tests.results.synthetic_fits import CHAINS, DRAWS, make_synthetic_fit

TIMES = [2, 4, 8, 10, 11, 15, 30]
MATRIX = 0.7 ** np.abs(np.subtract.outer(*[np.arange(7)] * 2)) * np.outer(*[[1, 1, -1, 1, 1, -1, 1]] * 2)
MEAN_VALUES = {"a": 1.0, "b": -0.7, "s": 0.3}


@dataclass(frozen=True)
class Case:
    name: str
    arguments: str
    priors: str
    values: dict
    family: str = "N("  # the call up to its location

    @property
    def source(self):
        return f"""
        y[i] ~ {self.name}({self.family}a + b * x[i], exp(s * w[i])), {self.arguments}, time=t[i], by=g[i])
        a, b, s ~ N(0, 2)
        {self.priors}"""

    @property
    def is_conditional(self):
        return self.name in ("AR", "MA", "ARMA")

    def compute_covariance(self, rows):
        """Return the covariance of `rows`, which are one series in order of time."""
        size, sds = len(rows), np.exp(MEAN_VALUES["s"] * rows["w"].to_numpy())
        ar, ma = (np.atleast_1d(self.values.get(name, [])) for name in ("phi", "theta"))
        impulse = signal.lfilter(np.r_[1, ma], np.r_[1, -ar], np.arange(500) == 0)
        if self.is_conditional:
            root = np.tril(linalg.toeplitz(impulse[:size])) * sds
            return root @ root.T
        if self.name == "CompoundSymmetry":
            matrix = np.where(np.eye(size), 1, self.values["rho"])
        elif self.name == "Unstructured":
            matrix = MATRIX[np.ix_(*[np.searchsorted(TIMES, rows["t"])] * 2)]
        else:
            matrix = linalg.toeplitz([impulse[lag:] @ impulse[: 500 - lag] for lag in range(size)])
        return matrix * np.outer(sds, sds)

    def make_fit(self, data):
        """Return a fit to `data` in which every draw has the values of this case."""
        values = {
            name: np.broadcast_to(value, (CHAINS, DRAWS, *np.shape(value)))
            for name, value in (MEAN_VALUES | self.values).items()
        }
        return make_synthetic_fit(self.source, data, values)


BOUNDED = "Uniform(-1, 1)"
CASES = [
    Case("AR", "phi[.], p=2", "phi[.] ~ N(0, 1)", {"phi": [0.9, -0.3]}),
    Case("MA", "theta", "theta ~ N(0, 1)", {"theta": -0.8}),
    Case(
        "ARMA",
        "phi, theta[.], q=3",
        "phi ~ N(0, 1)\ntheta[.] ~ N(0, 1)",
        {"phi": 0.6, "theta": [0.5, -0.4, 0.3]},
    ),
    Case("StationaryAR", "phi", f"phi ~ {BOUNDED}", {"phi": 0.8}),
    Case("StationaryMA", "theta", f"theta ~ {BOUNDED}", {"theta": 0.9}),
    Case("StationaryARMA", "phi, theta", f"phi, theta ~ {BOUNDED}", {"phi": 0.7, "theta": 0.6}),
    Case("CompoundSymmetry", "rho", "rho ~ Beta(2, 2)", {"rho": 0.6}),
    Case("Unstructured", "R", "R ~ LKJCorr(2)", {"R": MATRIX}),
]


def simulate_panel(seed=0):
    """Return shuffled rows of series with 1 to 7 of `TIMES`. The outcome is noise."""
    rng = np.random.default_rng(seed)
    sizes = [7, 1, 2, 5, 5, rng.integers(1, 8)]
    times = np.concatenate([np.sort(rng.choice(TIMES, size, replace=False)) for size in sizes])
    columns = {name: rng.normal(size=len(times)) for name in "xwy"}
    data = pd.DataFrame({"g": np.repeat(list("uvwxyz"), sizes), "t": times, **columns})
    return data.sample(frac=1, random_state=seed).reset_index(drop=True)


def iter_series(data):
    """Yield the rows of each series of `data`, in order of time."""
    return (rows for _, rows in data.sort_values("t").groupby("g"))


def compute_mean(rows):
    return MEAN_VALUES["a"] + MEAN_VALUES["b"] * rows["x"].to_numpy()
