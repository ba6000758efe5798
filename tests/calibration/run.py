"""Simulation-based calibration (Talts et al. 2018) of the default, optimised path: `make calibration`.

Each replicate draws parameters from the priors and data from the model, fits, and ranks every true value
among thinned posterior draws. If the posterior is right, the ranks are uniform. The last row repeats the
funnel with one term of the Jacobian left out, and must fail. `python -m tests.calibration.run smooth nested`
runs only the named designs. Those not named "Gibbs" use Hamiltonian samplers, so that all are checked.
"""

import argparse
import sys
import warnings
from concurrent.futures import ProcessPoolExecutor
from contextlib import nullcontext
from functools import partial
from unittest.mock import patch

import numpy as np
import pandas as pd
from scipy import stats

import mixlang
from mixlang.common.parallel import count_available_cores
from mixlang.inference import engine
from mixlang.inference.reparameterization import whitening
from tests.calibration.designs import DESIGNS, MATRICES

DRAWS, THIN, BINS = 99, 8, 10
LEVEL = 0.01  # for a model, shared among its quantities and tests
CENSORED_AT = 1.5


def patch_jacobian():
    """Return a patch that omits the log determinant of the whitening transform."""
    return patch.object(
        whitening, "Whitening", lambda *parts, make=whitening.Whitening: make(*parts[:2], 0.0)
    )


def run_replicate(name, omit_jacobian, seed):
    """Return the rank of each scalar and of each vector's first level, and whether any draw diverged."""
    source, design = DESIGNS[name]
    model = mixlang.Model(source, data2=MATRICES.get(name))
    data = model.simulate(design, seed=seed)
    truth = data.attrs["params"]
    if name.startswith("imputation"):  # missing at random, since y is observed
        data = data.assign(x=data.x.mask(data.y < data.y.quantile(0.3)))
    if "late" in data:
        data = data.assign(late=(data.y > CENSORED_AT) * 1, y=data.y.clip(upper=CENSORED_AT))
    with (
        warnings.catch_warnings(action="ignore"),
        patch_jacobian() if omit_jacobian else nullcontext(),
        nullcontext()
        if name.startswith("Gibbs")
        else patch.object(engine, "allows_gibbs", return_value=False),
    ):
        fit = model.fit(
            data, chains=1, warmup=500, draws=DRAWS, thin=THIN, seed=seed, cores=1, progress=False
        )
    true_values = fit.recovery(truth)["Truth"]
    draws = fit.parameters(summary=False)
    ranks = {
        key: int((draws[key] < true_values[key]).sum())
        for key in true_values.index
        if "[" not in key or key.endswith("[0]") or key.startswith(("theta", "phi", "R"))
    }
    return ranks | {"divergent": fit.posterior.stats["diverging"].any()}


def compute_min_p_value(ranks):
    """Return the smallest Bonferroni-corrected p-value of tests of the histogram and mean of `ranks`."""
    counts = np.array([np.bincount(ranks[key] * BINS // (DRAWS + 1), minlength=BINS) for key in ranks])
    shift = (ranks.mean() - DRAWS / 2) / np.sqrt(DRAWS * (DRAWS + 2) / 12 / len(ranks))
    p = np.r_[stats.chisquare(counts, axis=1).pvalue, 2 * stats.norm.sf(np.abs(shift))]
    return min(1.0, float(p.min()) * len(p))


def calibrate_design(name, replicates, omit_jacobian=False, map_function=map):
    results = pd.DataFrame(
        map_function(partial(run_replicate, name, omit_jacobian), range(1, replicates + 1))
    )
    divergent = int(results.pop("divergent").sum())
    return {
        "quantities": results.shape[1],
        "p": compute_min_p_value(results),
        "fits with a divergence": divergent,
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--replicates", type=int, default=200)
    parser.add_argument("--cores", type=int, default=count_available_cores())
    parser.add_argument(
        "designs", nargs="*", choices=list(DESIGNS), help="default: all, then the wrong Jacobian"
    )
    args = parser.parse_args()
    runs = [(name, False) for name in args.designs or DESIGNS]
    if not args.designs:
        runs.append(("funnel", True))
    as_expected = True
    with ProcessPoolExecutor(args.cores) as pool:
        for name, omit_jacobian in runs:
            result = calibrate_design(name, args.replicates, omit_jacobian, pool.map)
            uniform = result["p"] > LEVEL
            as_expected &= uniform != omit_jacobian
            print(
                name + ", wrong Jacobian" * omit_jacobian,
                result,
                "uniform" if uniform else "NOT UNIFORM",
                flush=True,
            )
    return int(not as_expected)


if __name__ == "__main__":
    sys.exit(main())
