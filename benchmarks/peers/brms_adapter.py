"""brms, through `Rscript` on the path. Compiled models are cached in the temporary directory."""

import json
import subprocess
import tempfile
from pathlib import Path

import pandas as pd

from benchmarks.cases import CASES
from benchmarks.peers import CHAINS, DRAWS, WARMUP, RunResult
from benchmarks.term_cases import TERM_CASES

_SETUP = """
options(contrasts = c("contr.sum", "contr.sum"))
cores <- parallel::detectCores()
files <- Sys.glob("matrix_*.csv")
data2 <- lapply(files, function(file) as.matrix(read.csv(file, row.names = 1, check.names = FALSE)))
names(data2) <- gsub("^matrix_|[.]csv$", "", files)
arguments <- list({formula}, read.csv("data.csv"), family = "{family}", prior = c({priors}), data2 = data2)
"""
_EXPORT = """
writeLines(do.call(brms::stancode, arguments), "model.stan")
jsonlite::write_json(unclass(do.call(brms::standata, arguments)), "data.json", auto_unbox = TRUE, digits = NA)
"""
_COMPILE = """
key <- do.call(brms::stancode, arguments)
key <- digest::digest(c(key, unname(tools::md5sum(c("data.csv", files)))))
model <- do.call(brms::brm, c(arguments, chains = 0, file = paste0(dirname(tempdir()), "/brms-", key)))
"""
_SAMPLE = """
seconds <- system.time(
  fit <- update(model, chains = {chains}, warmup = {warmup}, iter = {iterations}, seed = {seed},
                cores = cores, recompile = FALSE, refresh = 0)
)[["elapsed"]]
brms::fixef(fit)
saveRDS(fit, "fit.rds", compress = FALSE)
cat(seconds, sum(subset(brms::nuts_params(fit), Parameter == "divergent__")$Value), file = "run.txt")
"""
_DRAWS = 'library(brms); write.csv(as.matrix(readRDS("fit.rds")), "draws.csv")'


def _format_priors(glmm):
    # Without centring, brms counts the intercept among the slopes.
    priors = [(glmm.intercept, "Intercept", "") if glmm.centered else (glmm.intercept, "b", "Intercept")]
    priors += [(glmm.b, "b", "")] * bool(glmm.terms) + [(glmm.sd, "sd", "")] * bool(glmm.groups)
    priors += [("lkj(2)", "cor", "")] * any(glmm.groups.values()) + [(glmm.sigma, "sigma", "")] * bool(
        glmm.sigma
    )
    return ", ".join(f'brms::set_prior("{prior}", "{cls}", "{coef}")' for prior, cls, coef in priors)


def _write_glmm_case(case, path, directory):
    """Write the data of `case` from `path` to `directory`, and return the model's fields in the script."""
    glmm = case.glmm
    case.preprocess(pd.read_csv(path)).to_csv(Path(directory, "data.csv"), index=False)
    formula = glmm.formula.replace("~", f"| se({glmm.known_sigma}) ~") if glmm.known_sigma else glmm.formula
    formula = f"brms::bf({formula}, center = {str(glmm.centered).upper()})"
    return {"formula": formula, "family": glmm.family, "priors": _format_priors(glmm)}


def _write_term_case(case, path, directory):
    """Do the same as `_write_glmm_case` for one of `TERM_CASES`."""
    pd.read_csv(path).to_csv(Path(directory, "data.csv"), index=False)
    for name, matrix in case.build_matrices().items():
        matrix.to_csv(Path(directory, f"matrix_{name}.csv"))
    if case.is_nonlinear:
        formula = f"brms::bf({', '.join(case.formulas)}, nl = TRUE)"
    else:
        formula = " + ".join(f"brms::bf({each})" for each in case.formulas)
        formula += " + brms::set_rescor(FALSE)" * (len(case.formulas) > 1)
    priors = (
        f'brms::set_prior("{text}", "{cls}"'
        + "".join(f', {key} = "{x}"' for key, x in selector.items())
        + ")"
        for text, cls, selector in case.priors
    )
    return {"formula": formula, "family": "gaussian", "priors": ", ".join(priors)}


def _run_script(script, directory):
    Path(directory, "run.R").write_text(script)
    subprocess.run(["Rscript", "run.R"], cwd=directory, check=True, stdout=subprocess.DEVNULL)


def export_term_case(name, path):
    """Return brms's Stan program and data for the case `name` of `TERM_CASES`, with the rows in `path`."""
    with tempfile.TemporaryDirectory() as directory:
        _run_script(_SETUP.format(**_write_term_case(TERM_CASES[name], path, directory)) + _EXPORT, directory)
        return Path(directory, "model.stan").read_text(), json.loads(Path(directory, "data.json").read_text())


def prepare_sampler(name, path, parameterization):
    directory = tempfile.TemporaryDirectory()
    if name in TERM_CASES:
        model = _write_term_case(TERM_CASES[name], path, directory.name)
    else:
        model = _write_glmm_case(CASES[name], path, directory.name)

    def read_draws():
        _run_script(_DRAWS, directory.name)
        table = pd.read_csv(Path(directory.name, "draws.csv"), index_col=0).filter(regex="^(?!lp)")
        return {"all": table.to_numpy().reshape(CHAINS, DRAWS, -1)}

    def sample(seed, adaptation):
        settings = {"chains": CHAINS, "warmup": WARMUP, "iterations": WARMUP + DRAWS, "seed": seed}
        _run_script((_SETUP + _COMPILE + _SAMPLE).format(**model, **settings), directory.name)
        seconds, divergences = Path(directory.name, "run.txt").read_text().split()
        return RunResult(float(seconds), int(divergences), read_draws)

    return sample
