"""Compares `fit_ml` with lme4, glmmTMB and `ordinal::clmm` on simulated designs.

    python -m tests.generated.mixed_models --count 200
    python -m tests.generated.mixed_models --count 60 --families other

A design fails if its log-likelihood is more than 0.01 below the reference, or if the fit does not converge.
Where both reach the same maximum, the coefficients, standard errors and degrees of freedom must agree too.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import warnings
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import special

import mixlang

LOG_LIKELIHOOD_TOLERANCE = 0.01
SAME_MAXIMUM_TOLERANCE = 1e-3
FAMILIES = {
    "lme4": ["gaussian"] * 7 + ["bernoulli", "binomial", "poisson"],
    "other": ["negbinomial", "gamma", "beta", "cumulative", "student", "zero_inflated_poisson", "scale"],
}
GROUP_TERMS = [
    "(1 | g)",
    "(x | g)",
    "(x || g)",
    "(1 | g) + (1 | h)",
    "(1 | g/k)",
    "(x | g) + (1 | h)",
    "(x + a | g) + (x | h)",
    "(x * a | g) + (x * a | h)",
]
REFERENCE_SCRIPT = """
fit_reference <- function(case, data) {
  formula <- as.formula(case$formula)
  tmb <- function(...) glmmTMB::glmmTMB(formula, data, ...)
  switch(case$family,
    gaussian = lmerTest::lmer(formula, data, REML = case$reml),
    bernoulli = , binomial = lme4::glmer(formula, data, binomial, nAGQ = case$quadrature_points),
    poisson = lme4::glmer(formula, data, poisson, nAGQ = case$quadrature_points),
    negbinomial = tmb(glmmTMB::nbinom2), gamma = tmb(Gamma("log")), beta = tmb(glmmTMB::beta_family),
    student = tmb(glmmTMB::t_family), zero_inflated_poisson = tmb(poisson, ziformula = ~1),
    scale = tmb(dispformula = ~x, REML = case$reml),
    cumulative = ordinal::clmm(formula, transform(data, y = ordered(y)), nAGQ = case$quadrature_points))
}
summarize_case <- function(case) {
  fit <- fit_reference(case, read.csv(paste0(case$seed, ".csv")))
  table <- coef(summary(fit))
  row <- (if (is.list(table)) table$cond else table)["x", ]
  list(log_likelihood = as.numeric(logLik(fit)), estimate = row[[1]], se = row[[2]], df = unname(row["df"]),
       has_warning = inherits(fit, "merMod") && length(fit@optinfo$conv$lme4$messages) > 0)
}
results <- lapply(jsonlite::read_json("cases.json"), function(case)
  tryCatch(suppressMessages(suppressWarnings(summarize_case(case))), error = function(e) NULL))
jsonlite::write_json(results, "results.json", auto_unbox = TRUE, digits = NA, null = "null", na = "null")
"""


@dataclass(frozen=True)
class Case:
    seed: int
    family: str
    formula: str
    reml: bool
    quadrature_points: int
    data: pd.DataFrame


def generate_case(seed, families):
    """Simulate an unbalanced design from `seed`, with an outcome from one of `families`."""
    rng = np.random.default_rng(seed)
    family = families[seed % len(families)]
    group_terms = rng.choice(GROUP_TERMS[: len(GROUP_TERMS) if family == "gaussian" else 6])
    level_count = rng.choice([3, 4, 6, 10, 25])
    row_count = level_count * rng.choice([6, 12, 25]) + (30 if family in FAMILIES["lme4"] else 100)
    data = pd.DataFrame(
        {"x": rng.normal(rng.choice([0, 2]), 1, row_count), "a": rng.integers(2, size=row_count)}
    )
    for name, count in {"g": level_count, "h": rng.choice([3, 5, 12]), "k": 3}.items():
        codes = rng.choice(count, row_count, p=rng.dirichlet(np.full(count, 2.0)))
        codes[:count] = np.arange(count)
        data[name] = codes
    predictor = 0.3 * data.x - 0.4 * data.a
    largest_sd = rng.choice([1.0, 1.0, 10.0]) if family == "gaussian" else 0.6
    for codes, columns in ((data.g, [1, data.x]), (data.h, [1, data.x]), (3 * data.g + data.k, [1])):
        shared = rng.normal(size=codes.max() + 1)
        for index, column in enumerate(columns):
            weight = 1.0 if family == "gaussian" or index == 0 else 0.4
            effects = shared if rng.random() < 0.3 else rng.normal(size=len(shared))
            sd = rng.choice([0.0, 0.3, 1.0]) * largest_sd * weight
            predictor = predictor + sd * effects[codes] * column
    data["n"] = rng.integers(1, 15, row_count)
    data["y"] = simulate_outcome(family, predictor.to_numpy(), data, rng)
    response = "cbind(y, n - y)" if family == "binomial" else "y"
    has_quadrature = group_terms == "(1 | g)" and family in ("bernoulli", "cumulative")
    reml = family in ("gaussian", "scale") and bool(rng.integers(2))
    return Case(seed, family, f"{response} ~ x * a + {group_terms}", reml, 9 if has_quadrature else 1, data)


def simulate_outcome(family, predictor, data, rng):
    """Draw an outcome of `family` with the linear predictor `predictor`."""
    mean, probability, size = np.exp(np.minimum(predictor, 20)), special.expit(predictor), len(predictor)
    return {
        "gaussian": lambda: rng.normal(predictor),
        "scale": lambda: rng.normal(predictor, np.exp(0.3 * data.x)),
        "student": lambda: predictor + rng.standard_t(4, size),
        "bernoulli": lambda: rng.binomial(1, probability),
        "binomial": lambda: rng.binomial(data.n, probability),
        "poisson": lambda: rng.poisson(mean),
        "zero_inflated_poisson": lambda: rng.poisson(3 * mean) * (rng.random(size) > 0.25),
        "negbinomial": lambda: rng.poisson(2 * mean * rng.gamma(3, 1 / 3, size)),
        "gamma": lambda: mean * rng.gamma(3, 1 / 3, size),
        "beta": lambda: rng.beta(12 * probability, 12 * (1 - probability)).clip(1e-6, 1 - 1e-6),
        "cumulative": lambda: 1 + np.digitize(rng.logistic(predictor), [-1, 0.3, 1.5]),
    }[family]()


def fit_case(case):
    """Return the `fit_ml` result for `case`."""
    formulas, family = (
        ([case.formula, "sigma ~ x"], "gaussian") if case.family == "scale" else (case.formula, case.family)
    )
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", mixlang.MixlangWarning)
        model = mixlang.formula(formulas, case.data, family=family)
        return model.fit_ml(reml=case.reml, quadrature_points=case.quadrature_points)


def fit_references(cases):
    """Return R's result for each of `cases`, or None where R fails, from one Rscript process."""
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        for case in cases:
            case.data.to_csv(directory / f"{case.seed}.csv", index=False)
        records = [{key: value for key, value in vars(case).items() if key != "data"} for case in cases]
        (directory / "cases.json").write_text(json.dumps(records), encoding="utf-8")
        (directory / "reference.R").write_text(REFERENCE_SCRIPT, encoding="utf-8")
        subprocess.run(["Rscript", "reference.R"], cwd=directory, check=True)
        return json.loads((directory / "results.json").read_text(encoding="utf-8"))


def find_differences(case, fit, reference):
    """Yield a description of each way in which `fit` is worse than or different from `reference`."""
    if not fit.converged:
        yield "did not converge"
    difference = fit.log_likelihood - reference["log_likelihood"]
    if difference < -LOG_LIKELIHOOD_TOLERANCE:
        yield f"log-likelihood is {-difference:.3f} below the reference"
    if abs(difference) > SAME_MAXIMUM_TOLERANCE or reference["se"] is None:
        return
    row = fit.fixef().loc["x"]
    if abs(row["Estimate"] - reference["estimate"]) > 0.05 * row["Est.Error"]:
        yield f"estimate {row['Estimate']:.5g}, expected {reference['estimate']:.5g}"
    # On a boundary or after a convergence warning, the reference's Hessian is not usable.
    if not fit.estimate.problems and not reference["has_warning"] and case.family != "scale":
        for column, key, tolerance in (("Est.Error", "se", 0.02), ("df", "df", 0.03)):
            if reference[key] and not abs(row[column] / reference[key] - 1) <= tolerance:
                yield f"{key} {row[column]:.5g}, expected {reference[key]:.5g}"


def compare_cases(cases, references):
    """Print each failure among `cases` and a summary line, and return the number of failures."""
    failure_count, singular_count, differences = 0, 0, []
    for case, reference in zip(cases, references, strict=True):
        if reference is None or reference["log_likelihood"] is None:
            continue
        try:
            fit = fit_case(case)
        except mixlang.MixlangError as error:
            failures = [str(error)]
        else:
            failures = list(find_differences(case, fit, reference))
            singular_count += fit.singular
            differences.append(fit.log_likelihood - reference["log_likelihood"])
        if failures:
            failure_count += 1
            print(f"seed {case.seed}, {case.family}, {case.formula}: {'; '.join(failures)}")
    higher_count = sum(difference > LOG_LIKELIHOOD_TOLERANCE for difference in differences)
    print(
        f"{len(differences)} of {len(cases)} compared, {singular_count} singular, {failure_count} failed. "
        f"Log-likelihood minus the reference: minimum {min(differences):.2g}, above 0.01 in {higher_count}."
    )
    return failure_count


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--count", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0, help="the seed of the first design")
    parser.add_argument("--families", choices=FAMILIES, default="lme4")
    options = parser.parse_args()
    seeds = range(options.seed, options.seed + options.count)
    cases = [generate_case(seed, FAMILIES[options.families]) for seed in seeds]
    return 1 if compare_cases(cases, fit_references(cases)) else 0


if __name__ == "__main__":
    sys.exit(main())
