"""Compares the priors that `from_r` writes with `prior_summary` of rstanarm fits, on simulated data.

Run `python -m tests.generated.rstanarm_priors`. It needs Rscript with rstanarm, and exits with 1 if any
prior differs.
"""

import sys
import warnings
from itertools import product

import numpy as np

import mixlang
from tests.formulas.r_calls.simulated import simulate_table
from tests.generated.default_priors import parse_distribution
from tests.generated.formulas import run_r_script

TERMS = "x1 + binary + C + x1:A + (1 | g)"
MODELS = (
    f"y ~ {TERMS}",
    f"log(size) ~ offset(x2) + {TERMS}",
    f"y ~ {TERMS}, weights = n",
    "y ~ 0 + C + x1 + (1 | g)",
    "y ~ 0 + x1 + binary + (1 | g)",
    f"size ~ {TERMS}, family = gaussian('log')",
    f"binary ~ {TERMS.replace('binary', 'flag')}, family = binomial",
    f"cbind(hits, misses) ~ {TERMS}, family = binomial('probit')",
    f"cbind(hits, misses) ~ {TERMS}, family = binomial('cloglog')",
    f"count ~ {TERMS}, family = poisson, offset = log(n)",
    f"count ~ {TERMS}, family = neg_binomial_2",
    f"size ~ {TERMS}, family = Gamma('log')",
    f"size ~ {TERMS}, family = inverse.gaussian('log')",
    f"share ~ {TERMS}, family = mgcv::betar",
)
PRIORS = (
    "",
    "prior = normal(), prior_intercept = normal(), prior_aux = normal()",
    "prior = normal(1, 3), prior_intercept = student_t(4, 2, 7), prior_aux = exponential(3)",
    "prior = student_t(7, autoscale = TRUE), prior_intercept = cauchy(autoscale = TRUE), "
    "prior_aux = cauchy(autoscale = TRUE)",
    "prior = laplace(1, 2, autoscale = TRUE), prior_intercept = normal(3, 4, autoscale = TRUE), "
    "prior_aux = student_t(3, 0, 2, autoscale = TRUE)",
)


def list_expected_priors(summary):
    """Return the name and the arguments of each distribution in an entry of `prior_summary`."""
    if not summary.get("dist", [None])[0]:
        return []
    name = summary["dist"][0]
    scales = np.array(summary.get("adjusted_scale") or summary.get("scale") or [1 / summary["rate"][0]])
    if name == "exponential":
        return [(name, (1 / scales[0],))]
    columns = [summary.get("df")] * (name == "student_t") + [summary["location"], scales]
    return [(name, row) for row in zip(*np.broadcast_arrays(*columns), strict=True)]


def compare_priors(model, summaries):
    """Yield the actual and expected priors of each argument in which `model` differs from `summaries`."""
    actual = {"prior": [], "prior_intercept": [], "prior_aux": []}
    for item in dict.fromkeys(model.formula_record.priors):
        if item.selector.cls not in ("sd", "cor"):
            argument = {"b": "prior", "Intercept": "prior_intercept"}.get(item.selector.cls, "prior_aux")
            actual[argument].append(parse_distribution(item.text))
    if model.formula_record.options["family"] == "beta":
        del actual["prior_aux"]  # `prior_summary` omits the prior of `phi`
    for argument, priors in actual.items():
        expected = list_expected_priors(summaries.get(argument, {}))
        if [name for name, _ in priors] != [name for name, _ in expected] or not all(
            np.allclose(left, right, rtol=1e-5, atol=1e-4)
            for (_, left), (_, right) in zip(priors, expected, strict=True)
        ):
            yield f"  {argument}: actual {priors}, expected {[(k, np.round(v, 4)) for k, v in expected]}"


def main():
    warnings.simplefilter("ignore", mixlang.MixlangWarning)
    table = simulate_table().drop(columns="0-unit/site")
    calls = [
        f"stan_glmer({', '.join(filter(None, parts))})" for parts in product(MODELS, ["data = d"], PRIORS)
    ]
    requests = [{"call": call, "columns": table.to_dict("list")} for call in calls]
    difference_count = 0
    for call, summaries in zip(calls, run_r_script("rstanarm_priors.R", requests), strict=True):
        try:
            differences = list(compare_priors(mixlang.from_r(call, table), summaries))
        except mixlang.MixlangError as error:
            differences = [f"  {error.diagnostics[0].message} Expected {summaries}"]
        if differences:
            difference_count += 1
            print(call, *differences, sep="\n")
    print(f"{difference_count} of {len(calls)} calls differ")
    return int(difference_count > 0)


if __name__ == "__main__":
    sys.exit(main())
