"""Bambi on its defaults. It has no correlated group effects."""

import bambi
import pandas as pd

from benchmarks.cases import CASES
from benchmarks.peers import CHAINS, DRAWS, WARMUP, RunResult


def _convert_prior(prior, half=False):
    options = (
        {"sigma": prior.scale} | ({"nu": prior.df} if prior.df else {}) | ({} if half else {"mu": prior.mean})
    )
    return bambi.Prior(("Half" if half else "") + ("StudentT" if prior.df else "Normal"), **options)


def prepare_sampler(name, path, parameterization):
    case = CASES[name]
    glmm, data = case.glmm, case.preprocess(pd.read_csv(path))
    for term in glmm.terms:
        if term in data and not pd.api.types.is_numeric_dtype(data[term]):
            data[term] = 1 - 2 * pd.factorize(data[term], sort=True)[0]  # all such factors have two levels
    priors = {
        "Intercept": _convert_prior(glmm.intercept),
        "common": _convert_prior(glmm.b),
        "group_specific": bambi.Prior("Normal", mu=0, sigma=_convert_prior(glmm.sd, half=True)),
    }
    if glmm.family == "gaussian":
        priors["sigma"] = _convert_prior(glmm.sigma, half=True)
    model = bambi.Model(
        glmm.formula, data, family=glmm.family, priors=priors, center_predictors=glmm.centered
    )

    def sample(seed, adaptation):
        trace = model.fit(draws=DRAWS, tune=WARMUP, chains=CHAINS, random_seed=seed, progressbar=False)
        posterior = trace["posterior"]
        posterior["Intercept"].quantile([0.025, 0.975])
        divergences = int(trace["sample_stats"]["diverging"].sum())
        return RunResult(posterior.attrs["sampling_time"], divergences, lambda: dict(posterior.data_vars))

    return sample
