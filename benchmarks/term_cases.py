"""A model of simulated data for each mechanism behind the special terms."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

PROCESS_BASIS_SIZE = 20
SPECIES_COUNT = 400


@dataclass(frozen=True)
class TermCase:
    simulate_data: Callable[[], pd.DataFrame]
    formulas: tuple[str, ...]
    priors: tuple[tuple[str, str, dict[str, str]], ...]  # the text, the class and further selectors
    build_matrices: Callable[[], dict[str, pd.DataFrame]] = dict
    is_nonlinear: bool = False
    is_hierarchical: bool = True  # PyMC then has a centred and a non-centred form

    def build_model(self, data):
        import mixlang  # a peer's process must not pay for this import

        priors = [mixlang.prior(text, cls, **selector) for text, cls, selector in self.priors]
        options = {"nl": self.is_nonlinear, "rescor": False, "data2": self.build_matrices()}
        return mixlang.formula(self.formulas, data, priors=priors, **options)


def simulate_smooth(row_count=3000):
    rng = np.random.default_rng(1)
    x, z = rng.uniform(size=(2, row_count))
    return pd.DataFrame({"y": rng.normal(np.sin(7 * x) + 4 * (z - 0.5) ** 2, 0.5), "x": x, "z": z}).round(6)


def simulate_process(row_count=1000):
    x = np.linspace(-0.5, 0.5, row_count)  # centred and of range 1, so that every library has the same basis
    return pd.DataFrame({"y": np.random.default_rng(2).normal(np.sin(9 * x) + x, 0.5), "x": x})


def simulate_tree(species_count=SPECIES_COUNT):
    """Return the correlations of Brownian motion on a random ultrametric tree, as the matrix `A`."""
    rng, correlation = np.random.default_rng(3), np.eye(species_count)
    clades = [(0, species_count, 0.0)]
    while clades:
        start, stop, depth = clades.pop()
        if stop - start > 1:
            split = rng.integers(start + 1, stop)
            correlation[start:split, split:stop] = correlation[split:stop, start:split] = depth
            depths = depth + (1 - depth) * rng.uniform(0, 0.3, 2)
            clades += [(start, split, depths[0]), (split, stop, depths[1])]
    labels = [f"s{index:04}" for index in range(species_count)]
    return {"A": pd.DataFrame(correlation, labels, labels)}


def simulate_species(species_count=SPECIES_COUNT):
    rng, matrix = np.random.default_rng(4), simulate_tree(species_count)["A"]
    species = np.r_[np.arange(species_count), rng.integers(0, species_count, species_count)]
    x, effects = rng.normal(size=len(species)), np.linalg.cholesky(matrix) @ rng.normal(size=species_count)
    y = rng.normal(0.5 * x + effects[species], 0.7)
    return pd.DataFrame({"y": y, "x": x, "species": matrix.index[species]}).round(6)


def simulate_incomplete(row_count=3000):
    """Simulate a predictor that is missing at random, given `z`, in about a fifth of the rows."""
    rng = np.random.default_rng(5)
    z = rng.normal(size=row_count)
    x = rng.normal(0.6 * z, 0.8)
    y = rng.normal(1 + 0.7 * x - 0.3 * z, 0.6)
    return pd.DataFrame({"y": y, "x": np.where(rng.normal(z) > 1.2, np.nan, x), "z": z}).round(6)


def simulate_panel(series_count=150, length=40):
    rng = np.random.default_rng(6)
    x, residuals = rng.normal(size=(2, series_count, length))
    for time in range(1, length):
        residuals[:, time] += 0.6 * residuals[:, time - 1]
    y = 1 + 0.5 * x + rng.normal(size=(series_count, 1)) + residuals
    g, t = np.indices(y.shape)
    return pd.DataFrame({"y": y.ravel(), "x": x.ravel(), "g": g.ravel(), "t": t.ravel()}).round(6)


def simulate_growth(group_count=100, length=20):
    rng = np.random.default_rng(7)
    g, t = np.repeat(np.arange(group_count), length), rng.uniform(0, 4, group_count * length)
    top, rate = rng.normal(3, 0.6, group_count)[g], rng.normal(0, 0.3, group_count)[g]
    return pd.DataFrame({"y": rng.normal(top * (1 - np.exp(-np.exp(rate) * t)), 0.3), "t": t, "g": g}).round(
        6
    )


def _list_priors(*classes, **selector):
    return tuple(("normal(0, 2)", cls, selector) for cls in classes)


_list_regression_priors = partial(_list_priors, "Intercept", "b", "sigma")

TERM_CASES = {
    "smooth": TermCase(
        simulate_smooth,
        ("y ~ s(x) + s(z)",),
        (*_list_priors("Intercept", "sigma", "sds"), ("normal(0, 10)", "b", {})),
    ),
    "gp": TermCase(
        simulate_process,
        (f"y ~ gp(x, k={PROCESS_BASIS_SIZE})",),
        (*_list_priors("Intercept", "sigma", "sdgp"), ("inv_gamma(5, 1)", "lscale", {"coef": "gpx"})),
    ),
    "phylogeny": TermCase(
        simulate_species,
        ("y ~ x + (1 | gr(species, cov = A))",),
        _list_regression_priors("sd"),
        simulate_tree,
    ),
    "imputation": TermCase(
        simulate_incomplete,
        ("y ~ mi(x) + z", "x | mi() ~ z"),
        _list_regression_priors(resp="y") + _list_regression_priors(resp="x"),
        is_hierarchical=False,
    ),
    "autoregression": TermCase(
        simulate_panel, ("y ~ x + (1 | g) + ar(t, g)",), _list_regression_priors("sd", "ar")
    ),
    "nonlinear": TermCase(
        simulate_growth,
        ("y ~ top * (1 - exp(-exp(rate) * t))", "top ~ 1 + (1 | g)", "rate ~ 1 + (1 | g)"),
        _list_priors("b", "sd", nlpar="top") + _list_priors("b", "sd", nlpar="rate") + _list_priors("sigma"),
        is_nonlinear=True,
    ),
}
