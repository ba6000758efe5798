"""Time a Python package on a job of `benchmarks.likelihood`, and print a JSON line for each repetition."""

import json
import sys
import time
import warnings

import numpy as np
import pandas as pd
from scipy import stats

MAX_REPETITIONS, REPETITION_SECONDS = 9, 1.0


def fit_mixlang(data, outcome, predictors, family, reml):
    import mixlang

    left = f"{outcome} | trials(trials)" if family == "binomial" else outcome
    fit = mixlang.formula(f"{left} ~ {predictors}", data, family=family, coding="treatment").fit_ml(reml=reml)
    return lambda: fit.log_likelihood


def fit_mixedlm(data, outcome, predictors, family, reml):
    import mixedlm

    if family == "gaussian":
        fit = mixedlm.lmer(f"{outcome} ~ {predictors}", data, REML=reml)
    else:
        left = f"{outcome} / trials" if family == "binomial" else outcome
        distribution = mixedlm.families.Poisson() if family == "poisson" else mixedlm.families.Binomial()
        fit = mixedlm.glmer(f"{left} ~ {predictors}", data, family=distribution)
    return lambda: fit.logLik().value


def fit_lme_python(data, outcome, predictors, family, reml):
    import lme_python

    formula = f"{outcome} ~ {predictors}"
    if family == "gaussian":
        fit = lme_python.lmer(formula, data, reml=reml)
    elif family == "binomial":
        proportions = data.with_columns(data[outcome] / data["trials"])
        fit = lme_python.glmer_weighted(formula, proportions, family, weights=data["trials"].to_list())
    else:
        fit = lme_python.glmer(formula, data, "binomial" if family == "bernoulli" else family)
    if reml:
        return lambda: -fit.reml_criterion / 2
    return lambda: fit.log_likelihood + compute_saturated_log_likelihood(data, outcome, family)


def compute_saturated_log_likelihood(data, outcome, family):
    """Return the constant that lme-python omits from the log-likelihood of a count `outcome`."""
    counts = np.asarray(data[outcome])
    if family == "binomial":
        trials = np.asarray(data["trials"])
        return stats.binom.logpmf(counts, trials, counts / trials).sum()
    return stats.poisson.logpmf(counts, counts).sum() if family == "poisson" else 0.0


def convert_table(package, data):
    """Return `data` in the table type of `package`."""
    if package != "lme-python":
        return data
    import polars

    return polars.DataFrame({name: column.tolist() for name, column in data.items()})


def main(package, job):
    fit = {"mixlang": fit_mixlang, "mixedlm": fit_mixedlm, "lme-python": fit_lme_python}[package]
    clock = time.process_time if job["cpu_time"] else time.perf_counter
    rng, groups = np.random.default_rng(0), np.arange(200) % 10
    x, effects = rng.normal(size=200), rng.normal(size=10)[groups]
    warmup = pd.DataFrame({"x": x, "g": [f"g{k}" for k in groups], "normal": effects + rng.normal(size=200)})
    warmup["binary"] = 1 * (warmup.normal > 0)
    fit(convert_table(package, warmup), "normal", "x + (1|g)", "gaussian", True)
    if job["family"] != "gaussian":
        fit(convert_table(package, warmup), "binary", "x + (1|g)", "bernoulli", False)
    data, total_seconds = pd.read_csv(job["path"]), 0.0
    for repetition in range(MAX_REPETITIONS):
        outcome = f"outcome{repetition}"
        table = convert_table(package, data.rename(columns={job["outcome"]: outcome}))
        start = clock()
        get_log_likelihood = fit(table, outcome, job["predictors"], job["family"], job["reml"])
        seconds = clock() - start
        print(json.dumps({"seconds": seconds, "log_likelihood": float(get_log_likelihood())}), flush=True)
        if (total_seconds := total_seconds + seconds) > REPETITION_SECONDS:
            break


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    main(sys.argv[1], json.loads(sys.argv[2]))
