"""Generated linear mixed models, by Gibbs and by NUTS: `python -m tests.generated.mixed_posteriors`."""

import argparse
import sys
import warnings
from collections import Counter

import numpy as np
import pandas as pd

import mixlang
from mixlang.common.autocorrelation import compute_indicator_ess
from mixlang.inference.posterior import GIBBS_SAMPLER

PROBABILITIES = np.array([0.05, 0.5, 0.95])
MAX_ERRORS = 5.5  # Monte Carlo standard errors; a run makes tens of thousands of comparisons
SD_PRIORS = ("t(3, 0, {0})", "N(0, {0})", "Cauchy(0, {0})", "Uniform(0, 5 * {0})", "Exponential(1 / {0})")
COEFFICIENT_PRIORS = ("t(3, 0, {0})", "N(0, {0})", "Cauchy(0, {0})", "Laplace(0, {0})", "flat()")


def generate_case(seed):
    """Return a model and simulated, unbalanced data. One prior in ten is far too narrow."""
    rng = np.random.default_rng(seed)
    row_count, unit = int(rng.integers(40, 400)), 10 ** rng.uniform(-3, 3)
    x = rng.normal(rng.choice([0, 0, 3, 30], 3), 1, (row_count, 3))
    data = pd.DataFrame({f"x{k}": x[:, k] for k in range(3)})
    y, terms, priors = rng.normal(size=row_count) + 0.5 * (x[:, 0] - x[:, 0].mean()), ["a", "b * x0[i]"], []

    def add_prior(name, templates, scale):
        scale *= unit * (0.02 if rng.random() < 0.1 else 1)
        priors.append(f"{name} ~ {rng.choice(templates).format(f'{scale:.3g}')}")

    codes = None
    for factor in "fgh"[: rng.integers(1, 4)]:
        level_count = int(rng.choice([3, 4, 6, 12, 25]))
        if codes is not None and rng.random() < 0.3 and codes.max() > 5:
            codes = codes // 3
        else:
            codes = rng.choice(level_count, row_count, p=rng.dirichlet(np.full(level_count, 2.0)))
        data[factor] = [f"{factor}{code}" for code in codes]
        names = [f"{factor}u{k}" for k in range(rng.choice([1, 1, 2, 3]))]
        for k, name in enumerate(names):
            column = x[:, k - 1] - x[:, k - 1].mean() if k else 1
            y += rng.normal(0, rng.choice([0, 0.3, 1, 3]), codes.max() + 1)[codes] * column
            terms.append(f"{name}[{factor}[i]]" + f" * x{k - 1}[i]" * (k > 0))
            add_prior(f"sigma_{name}", SD_PRIORS, 3 if k else 10)
        if names[1:] and rng.random() < 0.7:
            priors.append(f"[{', '.join(f'{name}[.]' for name in names)}] ~ MVNormal(0, Sigma_{factor})")
            priors.append(f"R_{factor} ~ LKJCorr({rng.choice([1, 2, 4])})")
        else:
            priors += (f"{name}[.] ~ N(0, sigma_{name})" for name in names)
    add_prior("centered(a)", COEFFICIENT_PRIORS[:-1], 10)
    add_prior("b", COEFFICIENT_PRIORS, 3)
    add_prior("sigma", SD_PRIORS, 3)
    return "\n".join([f"y[i] ~ N({' + '.join(terms)}, sigma)", *priors]), data.assign(y=unit * y)


def compute_max_error(first, second):
    """Return the greatest difference of the two fits' distribution functions, in standard errors."""
    draws = [fit.parameters(summary=False) for fit in (first, second)]
    limits = np.quantile(pd.concat(draws), PROBABILITIES, axis=0)
    means, variance = [], 0
    for table in draws:
        indicators = (limits[..., None] >= table.to_numpy().T).reshape(limits.size, first.settings.chains, -1)
        means.append(indicators.mean(axis=(1, 2)))
        variance += np.repeat(PROBABILITIES * (1 - PROBABILITIES), limits.shape[1]) / compute_indicator_ess(
            indicators
        )
    return np.abs((means[0] - means[1]) / np.sqrt(variance)).max()


def run_case(seed):
    source, data = generate_case(seed)
    model = mixlang.Model(source)
    with warnings.catch_warnings(action="ignore"):
        gibbs = model.fit(data, seed=seed, cores=1, progress=False)
        if gibbs.settings.sampler != GIBBS_SAMPLER:
            return "left to NUTS"
        nuts = model.fit(data, seed=seed, cores=1, progress=False, target_accept=0.9)
    if len(nuts.diagnostics().conflicts) > len(gibbs.diagnostics().conflicts):
        return "FAILED: a conflict is not reported"
    if not gibbs.diagnostics().ok:
        return "flagged"
    if not nuts.diagnostics().ok and nuts.diagnostics().min_ess < 400:
        return "flagged by NUTS only"
    return "agree" if compute_max_error(gibbs, nuts) < MAX_ERRORS else "FAILED: the posteriors differ"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=100)
    parser.add_argument("--first", type=int, default=0)
    args, outcomes = parser.parse_args(), Counter()
    for seed in range(args.first, args.first + args.count):
        outcomes[outcome := run_case(seed)] += 1
        print(seed, outcome, flush=True)
    print(dict(outcomes))
    return int(any(outcome.startswith("FAILED") for outcome in outcomes))


if __name__ == "__main__":
    sys.exit(main())
