"""Compares `from_r` and `to_brms` with brms on generated calls of `brm`.

Run `python -m tests.generated.r_calls --count 30`. It needs Rscript with brms, and exits with 1 if any case
differs. R runs each call and the code that `to_brms` writes for it. For both, the rows, X, Z and every
parameter's prior must be those of the model that `from_r` builds.
"""

import argparse
import sys
import warnings
from collections import Counter
from dataclasses import dataclass

import numpy as np
import pandas as pd

import mixlang
from mixlang.ir.distributions import MVNormalNode
from mixlang.ir.evaluate import evaluate_expression
from mixlang.ir.printer import format_distribution
from tests.formulas.r_calls.simulated import simulate_table
from tests.generated import formula_designs as designs
from tests.generated.formula_cases import choose_option
from tests.generated.formulas import run_r_script

# Each term, with the name in brms of one of its coefficients under treatment coding.
TERMS = {
    "x1": "x1",
    "log(time + 1)": "logtimeP1",
    "scale(x2)": "scalex2",
    "I(x3^2)": "Ix3E2",
    "A": None,
    "C": None,
    "flag": None,
    "grade": "grade.L",
    "factor(n %in% c(3, 4, 5))": None,
    "I(x4 > 0 & x5 < 1)": None,
    'relevel(factor(k), ref = "s2")': None,
    'C(factor(B), "contr.helmert")': None,
    "cut(x6, breaks = c(-Inf, -0.5, 0.25, Inf))": None,
    "cut(x7, 3, right = FALSE)": None,
    "interaction(D, B)": None,
    "as.numeric(stage)": None,
    'factor(h == "s1", levels = c(TRUE, FALSE))': None,
    "ordered(g5 == 's1')": None,
    "x8 %in% A": None,
}
# The left side, the family's spellings, its link, and its other parameters.
FAMILIES = [
    ("y", ["gaussian", "gaussian()", '"gaussian"'], "identity", ["sigma"]),
    ("y", ["student", 'brmsfamily("student")'], "identity", ["sigma", "nu"]),
    ("size", ["lognormal()"], "identity", ["sigma"]),
    ("size", ['Gamma(link = "log")', '"Gamma"'], "log", ["shape"]),
    ("count", ["poisson", 'c("poisson", "log")'], "log", []),
    ("count", ["negbinomial()"], "log", ["shape"]),
    ("binary", ["bernoulli", "bernoulli(link = logit)"], "logit", []),
    ("hits | trials(n)", ["binomial", 'binomial("logit")'], "logit", []),
]
PREAMBLES = [
    *[""] * 4,
    'options(contrasts = c("contr.sum", "contr.poly"))',
    "d$A <- factor(d$A)\ncontrasts(d$A) <- c(-0.5, 0.5)",
    'd$C <- factor(d$C, levels = c("e", "c", "d"))\ncontrasts(d$C) <- contr.sum(3) / 2',
    'd$C <- relevel(factor(d$C), ref = "d")',
]
INVERSE_LINKS = {"identity": lambda x: x, "log": np.log, "logit": lambda p: np.log(p / (1 - p))}


@dataclass(frozen=True)
class Case:
    seed: int
    frame: pd.DataFrame
    script: str
    link: str


def generate_prior(rng, **selector):
    name = choose_option(rng, ["normal({}, {})", "student_t(4, {}, {})", "cauchy({}, {})"])
    text = name.format(choose_option(rng, [0, 0.5, -1]), rng.integers(1, 90) / 10)
    if selector["class"] == "cor":
        text = f"lkj({rng.integers(2, 6)})"
    arguments = "".join(f', {key} = "{value}"' for key, value in selector.items())
    if rng.random() < 0.5:
        return f'set_prior("{text}"{arguments})'
    return f"prior({text}{arguments.replace('"', '')})"


def generate_case(seed):
    rng = np.random.default_rng(seed)
    frame = simulate_table(seed)
    frame["grade"] = pd.Categorical(frame.rating.map(dict(enumerate("_wzyx"))), list("wzyx"), ordered=True)
    frame["stage"] = pd.Categorical(rng.choice(["lo", "mid", "hi"], len(frame)), ["lo", "mid", "hi"])
    frame.loc[rng.choice(len(frame), 5), choose_option(rng, ["x1", "x2", "y", "y2"])] = np.nan
    left, spellings, link, parameters = choose_option(rng, FAMILIES)
    terms = rng.permutation(list(TERMS))[: rng.integers(1, 4)].tolist()
    if "x8 %in% A" in terms or rng.random() < 0.3:
        terms = list(dict.fromkeys([choose_option(rng, ["A", "C"]), *terms]))
    right = choose_option(rng, [" + ", " + ", " * "] if len(terms) == 2 else [" + "]).join(terms)
    group_term = choose_option(rng, ["", "(1 | g)", "(1 + x9 | g)", "(x9 || g)", "(A | g) + (1 | g4)"])
    formula = f"{left} ~ {right}" + f" + {group_term}" * bool(group_term)
    selectors = [{"class": name} for name in ["b", "Intercept", *parameters[:1]]]
    selectors += [{"class": "b", "coef": TERMS[term]} for term in terms if TERMS[term]]
    selectors += [{"class": "sd"}, {"class": "sd", "group": "g", "coef": "Intercept"}] * bool(group_term)
    selectors += [{"class": "cor"}] * ("x9 | g" in group_term or "A | g" in group_term)
    if "sigma" in parameters and rng.random() < 0.4:
        formula = f"bf({formula}, sigma ~ B + x5)"
        selectors[2] = {"class": "b", "dpar": "sigma"}
    priors = [generate_prior(rng, **selector) for selector in selectors if rng.random() < 0.5]
    joined = choose_option(rng, [f"c({', '.join(priors)})", " +\n  ".join(priors)]) or "NULL"
    data = choose_option(rng, ["d", "d", 'subset(d, g4 != "s1" & y2 > -1)', "d[d$x9 < 1.5, ]"])
    script = (
        f"{choose_option(rng, PREAMBLES)}\np <- {joined}\ncount_of_iterations = 500 * 3\n"
        f"fit <- brm({formula}, data = {data}, family = {choose_option(rng, spellings)},\n"
        "  prior = p, iter = count_of_iterations, warmup = 500)"
    )
    return Case(seed, frame, script, link)


def serialize_columns(frame):
    columns = {}
    for name, series in frame.items():
        columns[name] = {"values": [None if pd.isna(value) else value for value in series.tolist()]}
        if isinstance(series.dtype, pd.CategoricalDtype):
            columns[name] |= {"levels": series.cat.categories.tolist(), "ordered": bool(series.cat.ordered)}
    return columns


def describe_prior(text, lower=""):
    """Return the prior `text` as the checker prints it, so that two spellings of it are equal."""
    bound = f" T[{lower}, ]" * bool(lower)
    model = mixlang.Model(f"y[i] ~ N(a, 1)\na ~ {text or 'flat()'}{bound}")
    checked = model.build_checked_model(pd.DataFrame({"y": [0.0, 1.0]}))
    return format_distribution(checked.priors[0].distribution, checked)


def resolve_r_prior(rows, cls, coef="", group="", dpar=""):
    """Return the prior that brms's table `rows` gives a parameter: that of the narrowest row that has one."""
    for key in [(coef, group), ("", group), ("", "")]:
        for row in rows:
            if (row["class"], row["dpar"], row["coef"], row["group"]) == (cls, dpar, *key) and row["prior"]:
                return row["prior"]
    return ""


def compute_design_columns(case, model, name):
    """Return the change in each row's linear predictor when each element of `name` goes from 0 to 1."""
    shape = model.get_shape(name)
    count = shape[0] if shape else 1
    draws = {other: np.zeros((count + 1, *model.get_shape(other))) for other in model.parameters}
    draws[name][1:] = np.eye(count).reshape(count, *shape)
    args = model.likelihoods[0].distribution.args
    is_sigma = name.endswith("_sigma")
    keys = ("sd", "scale") if is_sigma else ("mu", "mean", "p", "rate")
    values = evaluate_expression(next(args[key] for key in keys if key in args), model.design.rows, draws)
    values = INVERSE_LINKS["log" if is_sigma else case.link](values)
    values = np.broadcast_to(values, (count + 1, model.design.rows.size))
    return (values[1:] - values[0]).T


def find_differences(case, model, result):
    """Yield a message for each difference between the checked `model` and brms's `result`."""
    if result["row_count"] != model.design.rows.size:
        yield f"{model.design.rows.size} rows, expected {result['row_count']}"
        return
    rows = result["priors"]
    priors = {
        name: format_distribution(prior.distribution, model) for prior in model.priors for name in prior.names
    }
    unmatched = {effect.label for effect in model.population_effects}
    for key, matrix in result["X"].items():
        dpar = key.removeprefix("X").removeprefix("_")
        names = [name for name in unmatched if name.endswith("_sigma") == bool(dpar)]
        columns = {name: compute_design_columns(case, model, name)[:, 0] for name in names}
        for label, column in zip(matrix["labels"], matrix["columns"], strict=True):
            name = next((n for n in names if n in unmatched and designs.is_close(columns[n], column)), None)
            selector = ("Intercept", "") if label == "Intercept" else ("b", label)
            if name is None:
                yield f"no column equals {label} of {key}"
            elif priors[name] != (expected := describe_prior(resolve_r_prior(rows, *selector, dpar=dpar))):
                yield f"{name} ~ {priors[name]}, expected {expected}"
            unmatched.discard(name)
    if unmatched:
        yield f"brms has no columns for {unmatched}"
    yield from find_group_differences(case, model, result, priors)
    for row in rows:
        if row["class"] in ("sigma", "nu", "shape"):
            expected = describe_prior(
                row["prior"], "" if "gamma" in row["prior"] and row["lb"] == "0" else row["lb"]
            )
            if priors[row["class"]] != expected:
                yield f"{row['class']} ~ {priors[row['class']]}, expected {expected}"


def find_group_differences(case, model, result, priors):
    """Compare each group effect's Z and the prior of its sd, and the priors of the correlations."""
    data, rows = result["group_data"] or {}, result["priors"]
    effects = [
        designs.build_blocks([column], data["J_" + key.split("_")[1]], correlated=False)[0][0]
        for key, column in data.items()
        if key.startswith("Z")
    ]
    actual = [compute_design_columns(case, model, effect.parameter) for effect in model.group_effects]
    if not designs.is_permutation(actual, effects, designs.is_same_effect):
        yield "Z differs"
    sd_rows = [row for row in rows if row["class"] == "sd" and row["coef"]]
    expected = [
        describe_prior(resolve_r_prior(rows, "sd", row["coef"], row["group"]), "0") for row in sd_rows
    ]
    actual = [text for name, text in priors.items() if name.startswith("sigma_")]
    if Counter(actual) != Counter(expected):
        yield f"the sds have the priors {actual}, expected {expected}"
    groups = [row["group"] for row in rows if row["class"] == "L" and row["group"]]
    expected = [
        resolve_r_prior(rows, "L", group=group).replace("lkj_corr_cholesky", "LKJCorr") for group in groups
    ]
    stack_count = sum(isinstance(prior.distribution, MVNormalNode) for prior in model.priors)
    if [priors[name] for name in priors if name == "R"] != expected or stack_count != len(expected):
        yield f"the correlations have the prior {priors.get('R')}, expected {expected}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=30, help="number of calls")
    parser.add_argument("--seed", type=int, default=0, help="seed of the first call")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", mixlang.MixlangWarning)
    outcome_counts, converted = Counter(), []
    for case in map(generate_case, range(arguments.seed, arguments.seed + arguments.count)):
        try:
            model = mixlang.from_r(case.script, case.frame)
            converted.append((case, model.build_checked_model(), model.to_brms()))
        except mixlang.MixlangError as error:
            outcome_counts["refused by mixlang"] += 1
            print(f"seed {case.seed}, refused:\n{case.script}\n{error}")
    requests = [
        {"columns": serialize_columns(case.frame), "scripts": {"from_r": case.script, "to_brms": code}}
        for case, _, code in converted
    ]
    for (case, model, code), results in zip(converted, run_r_script("r_calls.R", requests), strict=True):
        differences = []
        for name, result in results.items():
            messages = [result["error"]] if "error" in result else list(find_differences(case, model, result))
            if "error" not in result and (result["settings"]["iter"], result["settings"]["warmup"]) != (
                1500,
                500,
            ):
                messages.append(f"the settings are {result['settings']}")
            differences += (f"{name}: {message}" for message in messages)
        outcome_counts["different" if differences else "equal"] += 1
        if differences:
            print(f"seed {case.seed}:\n{case.script}\n{code}", *differences, sep="\n  ")
    for outcome, count in outcome_counts.most_common():
        print(f"{count:5} {outcome}")
    return int(outcome_counts["equal"] < arguments.count)


if __name__ == "__main__":
    sys.exit(main())
