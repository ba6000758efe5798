"""The non-centred Stan program that brms would write, run by the stanli interpreter."""

import time

import numpy as np
import pandas as pd
import stanli

from benchmarks.cases import CASES
from benchmarks.glmm import build_design_matrix, build_group_designs
from benchmarks.peers import CHAINS, DRAWS, WARMUP, RunResult
from benchmarks.peers.brms_adapter import export_term_case
from benchmarks.term_cases import TERM_CASES

_LIKELIHOODS = {
    "gaussian": "y ~ normal(Intercept + eta, sigma);",
    "student": "nu ~ gamma(2, 0.1); y ~ student_t(nu, Intercept + eta, sigma);",
    "bernoulli": "y ~ bernoulli_logit(Intercept + eta);",
    "poisson": "y ~ poisson_log(Intercept + eta);",
    "cumulative": "y ~ ordered_logistic(eta, Intercept);",
}


def generate_program(glmm, frame):
    x, y, row_count = build_design_matrix(frame, glmm.terms), frame[glmm.outcome].to_numpy(), len(frame)
    continuous = glmm.family in ("gaussian", "student")
    values = {"y": y}
    data = [f"vector[{row_count}] y;" if continuous else f"array[{row_count}] int y;"]
    parameters = [f"ordered[{y.max() - 1}] Intercept;" if glmm.family == "cumulative" else "real Intercept;"]
    effects, generated, terms, priors = [], [], [], [f"Intercept ~ {glmm.intercept};"]
    if x.size:
        values["X"] = x - glmm.centered * x.mean(axis=0)
        data.append(f"matrix[{row_count}, {x.shape[1]}] X;")
        parameters.append(f"vector[{x.shape[1]}] b;")
        terms.append("X * b")
        priors.append(f"b ~ {glmm.b};")
    if glmm.known_sigma:
        values["sigma"] = frame[glmm.known_sigma].to_numpy(float)
        data.append(f"vector[{row_count}] sigma;")
    elif continuous:
        parameters.append("real<lower=0> sigma;" + " real<lower=0> nu;" * (glmm.family == "student"))
        priors.append(f"sigma ~ {glmm.sigma};")
    for g, codes, level_count, slopes in build_group_designs(glmm, frame):
        size = 1 + slopes.shape[1]
        values[f"J_{g}"] = codes + 1
        data.append(f"array[{row_count}] int J_{g};")
        priors += [f"sd_{g} ~ {glmm.sd};", f"to_vector(z_{g}) ~ std_normal();"]
        if size == 1:
            parameters.append(f"real<lower=0> sd_{g}; vector[{level_count}] z_{g};")
            effects.append(f"vector[{level_count}] u_{g} = sd_{g} * z_{g};")
            terms.append(f"u_{g}[J_{g}]")
            continue
        values[f"Z_{g}"] = np.c_[np.ones(row_count), slopes]
        data.append(f"matrix[{row_count}, {size}] Z_{g};")
        parameters.append(f"vector<lower=0>[{size}] sd_{g}; matrix[{size}, {level_count}] z_{g};")
        parameters.append(f"cholesky_factor_corr[{size}] L_{g};")
        effects.append(f"matrix[{level_count}, {size}] u_{g} = (diag_pre_multiply(sd_{g}, L_{g}) * z_{g})';")
        generated.append(f"matrix[{size}, {size}] cor_{g} = multiply_lower_tri_self_transpose(L_{g});")
        terms.append(f"rows_dot_product(u_{g}[J_{g}], Z_{g})")
        priors.append(f"L_{g} ~ lkj_corr_cholesky(2);")
    model = [f"vector[{row_count}] eta = {' + '.join(terms)};", *priors, _LIKELIHOODS[glmm.family]]
    blocks = {"data": data, "parameters": parameters, "transformed parameters": effects, "model": model}
    blocks["generated quantities"] = generated
    return "\n".join(f"{name} {{ {' '.join(lines)} }}" for name, lines in blocks.items()), values


def prepare_sampler(name, path, parameterization):
    if name in TERM_CASES:
        code, values = export_term_case(name, path)
    else:
        code, values = generate_program(CASES[name].glmm, CASES[name].preprocess(pd.read_csv(path)))
    model = stanli.Model(stan_code=code, data=values)

    def sample(seed, adaptation):
        start_time = time.perf_counter()
        fit = model.sample(seed=seed, chains=CHAINS, warmup=WARMUP, samples=DRAWS, refresh=0)
        seconds = time.perf_counter() - start_time
        intercept = next(key for key in fit.variables if key.startswith(("Intercept", "b_")))
        np.quantile(fit.draws(intercept), [0.025, 0.975], axis=(0, 1))
        names = [key for key in fit.variables if not key.startswith(("z_", "zs_", "zgp_", "L_", "lprior"))]
        return RunResult(seconds, int(fit.divergences.sum()), lambda: {key: fit.draws(key) for key in names})

    return sample
