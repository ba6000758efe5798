"""Hand-written PyMC, sampled by nutpie."""

import time

import numpy as np
import nutpie
import pandas as pd
import pymc as pm
import pytensor.tensor as pt

from benchmarks.cases import CASES
from benchmarks.glmm import build_design_matrix, build_group_designs
from benchmarks.peers import CHAINS, DRAWS, WARMUP, RunResult
from benchmarks.peers.pymc_terms import build_term_model
from benchmarks.term_cases import TERM_CASES


def _add_real_variable(name, prior, **options):
    if prior.df:
        return pm.StudentT(name, nu=prior.df, mu=prior.mean, sigma=prior.scale, **options)
    return pm.Normal(name, prior.mean, prior.scale, **options)


def _add_positive_variable(name, prior, **options):
    if prior.df:
        return pm.HalfStudentT(name, nu=prior.df, sigma=prior.scale, **options)
    return pm.HalfNormal(name, prior.scale, **options)


def _add_group_effects(group, level_count, term_count, glmm, centered):
    if term_count == 1:
        sd = _add_positive_variable(f"sd_{group}", glmm.sd)
        if centered:
            return pm.Normal(f"u_{group}", 0, sd, shape=level_count)
        return pm.Deterministic(f"u_{group}", sd * pm.Normal(f"_z_{group}", shape=level_count))
    correlation = pm.LKJCorr(f"_factor_{group}", n=term_count, eta=2)  # a Cholesky factor
    pm.Deterministic(f"cor_{group}", (correlation @ correlation.T)[np.tril_indices(term_count, -1)])
    factor = _add_positive_variable(f"sd_{group}", glmm.sd, shape=term_count)[:, None] * correlation
    if centered:
        return pm.MvNormal(f"u_{group}", np.zeros(term_count), chol=factor, shape=(level_count, term_count))
    return pm.Deterministic(
        f"u_{group}", pm.Normal(f"_z_{group}", shape=(level_count, term_count)) @ factor.T
    )


def build_model(name, path, parameterization):
    if name in TERM_CASES:
        return build_term_model(name, pd.read_csv(path), centered=parameterization == "centred")
    case = CASES[name]
    glmm, data = case.glmm, case.preprocess(pd.read_csv(path))
    x, y = build_design_matrix(data, glmm.terms), data[glmm.outcome].to_numpy()
    with pm.Model() as model:
        eta = 0
        if x.size:
            eta = pt.dot(
                x - glmm.centered * x.mean(axis=0), _add_real_variable("b", glmm.b, shape=x.shape[1])
            )
        for group, codes, level_count, slopes in build_group_designs(glmm, data):
            u = _add_group_effects(
                group, level_count, 1 + slopes.shape[1], glmm, parameterization == "centred"
            )[codes]
            eta += (u * np.c_[np.ones(len(y)), slopes]).sum(axis=1) if slopes.size else u
        _add_likelihood(glmm, data, eta, y)
    return model


def _add_likelihood(glmm, data, eta, y):
    if glmm.family == "cumulative":
        start = np.linspace(-1, 1, y.max() - 1)
        order = {"shape": len(start), "transform": pm.distributions.transforms.ordered, "initval": start}
        thresholds = _add_real_variable("Intercept", glmm.intercept, **order)
        return pm.OrderedLogistic("y", eta=eta, cutpoints=thresholds, observed=y - 1, compute_p=False)
    eta += _add_real_variable("Intercept", glmm.intercept)
    if glmm.family == "bernoulli":
        return pm.Bernoulli("y", logit_p=eta, observed=y)
    if glmm.family == "poisson":
        return pm.Poisson("y", pt.exp(eta), observed=y)
    sigma = (
        data[glmm.known_sigma].to_numpy() if glmm.known_sigma else _add_positive_variable("sigma", glmm.sigma)
    )
    if glmm.family == "student":
        return pm.StudentT("y", nu=pm.Gamma("nu", 2, 0.1), mu=eta, sigma=sigma, observed=y)
    return pm.Normal("y", eta, sigma, observed=y)


def prepare_sampler(name, path, parameterization):
    compiled = nutpie.compile_pymc_model(build_model(name, path, parameterization))

    def sample(seed, adaptation):
        start_time = time.perf_counter()
        options = {
            "chains": CHAINS,
            "tune": WARMUP,
            "draws": DRAWS,
            "save_warmup": False,
            "progress_bar": False,
        }
        trace = nutpie.sample(compiled, seed=seed, adaptation=adaptation, **options)
        seconds, posterior = time.perf_counter() - start_time, trace["posterior"]
        for effect in {"Intercept", "b"} & set(posterior):
            posterior[effect].quantile([0.025, 0.975], dim=("chain", "draw"))
        draws = {key: posterior[key] for key in posterior.data_vars if "_" not in (key[0], key[-1])}
        return RunResult(seconds, int(trace["sample_stats"]["diverging"].sum()), lambda: draws)

    return sample
