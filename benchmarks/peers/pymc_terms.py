"""Hand-written PyMC models of `TERM_CASES`. A scalar that mixlang also samples has mixlang's name."""

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt

from benchmarks.term_cases import PROCESS_BASIS_SIZE, TERM_CASES


def _add_effects(name, location, sd, size, centered):
    if centered:
        return pm.Normal(name, location, sd, shape=size)
    return pm.Deterministic(name, location + sd * pm.Normal(f"_z_{name}", shape=size))


def _add_regression(data, column, suffix=""):
    """Return a centred intercept plus the slope of `column` in `data`."""
    values = data[column].to_numpy()
    intercept = pm.Normal(f"centered_intercept{suffix}", 0, 2)
    return intercept + pm.Normal(column + suffix, 0, 2) * (values - values.mean())


def _add_smooths(data, centered):
    # PyMC has no spline basis, so its users take that of mgcv or brms, which is mixlang's.
    checked = TERM_CASES["smooth"].build_model(data).build_checked_model()
    columns = {}
    for term in checked.likelihoods[0].distribution.location.terms[1:]:
        columns.setdefault(term.ref.name, []).append(checked.design.rows.values[term.column.key])
    coefficients, matrices = [], []
    for name in ("x", "z"):
        basis, sd = columns[f"s_s{name}"], pm.HalfNormal(f"sds_s{name}_1", 2)
        coefficients += [
            pm.Normal(f"s{name}_1", 0, 10)[None],
            _add_effects(f"s_{name}", 0, sd, len(basis), centered),
        ]
        matrices += [*columns[f"s{name}_1"], *basis]
    mean = pm.Normal("Intercept", 0, 2) + pt.dot(np.column_stack(matrices), pt.concatenate(coefficients))
    pm.Normal("y", mean, pm.HalfNormal("sigma", 2), observed=data["y"])


def _add_process(data, centered):
    kernel = pm.HalfNormal("sdgp_gpx", 2) ** 2 * pm.gp.cov.ExpQuad(1, pm.InverseGamma("lscale_gpx", 5, 1))
    basis, sds = pm.gp.HSGP([PROCESS_BASIS_SIZE], [1.25], cov_func=kernel).prior_linearized(
        data[["x"]].to_numpy()
    )
    mean = pm.Normal("Intercept", 0, 2) + basis @ _add_effects("f", 0, sds, PROCESS_BASIS_SIZE, centered)
    pm.Normal("y", mean, pm.HalfNormal("sigma", 2), observed=data["y"])


def _add_phylogeny(data, centered):
    matrix = TERM_CASES["phylogeny"].build_matrices()["A"]
    # The eigenvectors, unlike a Cholesky factor, nearly separate the likelihood as well as the prior.
    variances, vectors = np.linalg.eigh(matrix)
    sds = pm.HalfNormal("sigma_species", 2) * np.sqrt(variances)
    components = pm.Normal("_components", 0, sds) if centered else sds * pm.Normal("_z", shape=len(matrix))
    effects = pm.Deterministic("species", pt.dot(vectors, components))[
        matrix.index.get_indexer(data["species"])
    ]
    pm.Normal("y", _add_regression(data, "x") + effects, pm.HalfNormal("sigma", 2), observed=data["y"])


def _add_imputation(data, centered):
    is_missing = data["x"].isna().to_numpy()
    mean, sd = _add_regression(data, "z", "_x"), pm.HalfNormal("sigma_x", 2)
    pm.Normal("x", mean[~is_missing], sd, observed=data["x"].dropna())
    x = pt.as_tensor(data["x"].fillna(0).to_numpy())[np.flatnonzero(is_missing)].set(
        pm.Normal("x_imputed", mean[is_missing], sd)
    )
    mean = _add_regression(data, "z", "_y") + pm.Normal("mix_y", 0, 2) * x
    pm.Normal("y", mean, pm.HalfNormal("sigma_y", 2), observed=data["y"])


def _add_autoregression(data, centered):
    codes, levels = pd.factorize(data["g"])
    intercept, x = pm.Normal("centered_intercept", 0, 2), data["x"].to_numpy()
    effects = _add_effects("g", intercept, pm.HalfNormal("sigma_g", 2), len(levels), centered)
    mean = (effects[codes] + pm.Normal("x", 0, 2) * (x - x.mean())).reshape((len(levels), -1))
    y = data["y"].to_numpy().reshape(len(levels), -1)
    mean = mean[:, 1:].inc(pm.Normal("ar", 0, 2) * (y - mean)[:, :-1])
    pm.Normal("y", mean, pm.HalfNormal("sigma", 2), observed=y)


def _add_growth(data, centered):
    codes, levels = pd.factorize(data["g"])
    top, rate = (
        _add_effects(
            name,
            pm.Normal(f"Intercept_{name}", 0, 2),
            pm.HalfNormal(f"sigma_g_{name}", 2),
            len(levels),
            centered,
        )
        for name in ("top", "rate")
    )
    mean = top[codes] * (1 - pt.exp(-pt.exp(rate)[codes] * data["t"].to_numpy()))
    pm.Normal("y", mean, pm.HalfNormal("sigma", 2), observed=data["y"])


_BUILDERS = {
    "smooth": _add_smooths,
    "gp": _add_process,
    "phylogeny": _add_phylogeny,
    "imputation": _add_imputation,
    "autoregression": _add_autoregression,
    "nonlinear": _add_growth,
}


def build_term_model(name, data, *, centered):
    with pm.Model() as model:
        _BUILDERS[name](data, centered)
    return model
