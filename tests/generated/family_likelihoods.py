"""Compares the pointwise log-likelihood of each family with that of brms, on simulated values.

Run `python -m tests.generated.family_likelihoods`. It needs Rscript with brms, extraDistr, splines2 and
statmod, and exits with 1 if any value differs by more than 1e-8. For `wiener`, see
`tests/distributions/test_wiener.py`.
"""

import sys

import numpy as np

import mixlang
from mixlang.formulas.families import FORMULA_FAMILIES
from tests.distributions.test_brms_families import compute_model_log_likelihood
from tests.generated.formulas import run_r_script

ROW_COUNT, TOLERANCE = 40, 1e-8
INVERSE_LINKS = {
    "identity": lambda eta: eta,
    "log": np.exp,
    "logit": lambda eta: 1 / (1 + np.exp(-eta)),
    "tan_half": lambda eta: 2 * np.arctan(eta),
    "1/mu^2": lambda eta: eta**-0.5,
}
AUXILIARY_RANGES = {"nu": (2, 4), "alpha": (-4, 4), "ndt": (0.01, 0.04), "disc": (1, 1)}


def generate_response(rng, family):
    """Return the left side of a formula for `family`, and its columns."""
    name, indices = family.name, np.arange(ROW_COUNT)
    is_nonzero = (indices > 5) if name.startswith(("hurdle", "zero")) else 1
    if family.response_kind == "counts":
        counts = rng.multinomial(30, [0.2, 0.3, 0.5], ROW_COUNT).T
        if "trials" in family.additions:
            return "cbind(a, b, c) | trials(30)", dict(zip("abc", counts, strict=True))
        return "cbind(a, b, c)", dict(zip("abc", (counts + 1) / 33, strict=True))
    if "trials" in family.additions:
        return "y | trials(30)", {"y": rng.integers(0, 31, ROW_COUNT) * is_nonzero}
    if family.response_kind == "binary":
        y = indices % 2
    elif family.response_kind != "number":
        y = (indices % 3 + 1) * is_nonzero
    elif name.endswith(("beta", "von_mises")):
        y = rng.uniform(0.01, 0.99, ROW_COUNT) * is_nonzero
        y[-3:] = 1 if name.startswith("zero_one") else y[-3:]
    elif name.endswith(("poisson", "negbinomial", "geometric")):
        y = rng.poisson(4, ROW_COUNT) * is_nonzero
    else:
        y = (0.05 + rng.lognormal(size=ROW_COUNT)) * is_nonzero
    return "y", {"y": y}


def generate_case(rng, family):
    """Return the request to brms for `family`, and the same parameter values under mixlang's names."""
    response, columns = generate_response(rng, family)
    eta = rng.uniform(0.2, 1.5)
    values = {
        each.name: rng.uniform(*AUXILIARY_RANGES.get(each.name, (0.1, 0.9) if each.upper else (0.5, 4)))
        for each in family.auxiliaries
    }
    request = {"family": family.name, "formula": f"{response} ~ 1", "dpars": dict(values)}
    if family.response_kind == "ordinal":
        values["Intercept"] = request["thresholds"] = [-eta, eta / 2]
        request["dpars"]["mu"] = 0
    elif family.response_kind in ("category", "counts"):
        means = dict(zip(("mu2", "mu3") if "y" in columns else ("mub", "muc"), (eta, -eta / 2), strict=True))
        request["dpars"] |= means
        values |= {f"Intercept_{name}": mean for name, mean in means.items()}
    else:
        values["Intercept"], request["dpars"]["mu"] = eta, INVERSE_LINKS[family.link](eta)
    if family.has_baseline:
        values["sbhaz"] = request["sbhaz"] = rng.dirichlet(np.ones(5)).tolist()
    return request | {"columns": {name: column.tolist() for name, column in columns.items()}}, values


def main():
    rng = np.random.default_rng(0)
    families = [
        family for family in FORMULA_FAMILIES.values() if family.is_in_brms and not family.has_decision
    ]
    cases = [generate_case(rng, family) for family in families for _ in range(3)]
    results = run_r_script("family_likelihoods.R", [request for request, _ in cases])
    errors = {}
    for (request, values), expected in zip(cases, results, strict=True):
        if isinstance(expected[0], str):
            print(f"brms fails for {request['family']}: {expected[0]}")
            expected = np.nan
        model = mixlang.formula(request["formula"], request["columns"], family=request["family"])
        actual = compute_model_log_likelihood(model.build_checked_model(), values)
        errors[request["family"]] = np.max([errors.get(request["family"], 0), *np.abs(actual - expected)])
    failures = {name: error for name, error in errors.items() if not error <= TOLERANCE}
    print(f"{len(failures)} of {len(errors)} families differ: {failures}")
    print(f"The largest absolute error is {max(errors.values()):.1e}")
    return int(bool(failures))


if __name__ == "__main__":
    sys.exit(main())
