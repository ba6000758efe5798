"""Compares the default priors of every family and link with `brms::get_prior`, on simulated data.

Run `python -m tests.generated.default_priors`. It needs Rscript with brms, and exits with 1 if any differs.
"""

import re
import sys
from itertools import product

import numpy as np
import pandas as pd

from mixlang.data.read import read_table
from mixlang.formulas.expand import expand_formula
from mixlang.formulas.families import FORMULA_FAMILIES
from tests.generated.formulas import run_r_script

ROW_COUNT = 41
BRMS_SPELLINGS = {"t": "student_t", "N": "normal", "InvGamma": "inv_gamma", "LKJCorr": "lkj"}


def generate_responses(rng, family):
    """Yield a response's formula and columns, wide enough that a scale of 2.5 is never right by chance."""
    name, positive = family.name, np.exp(rng.normal(6, 4, ROW_COUNT))
    zeros = (np.arange(ROW_COUNT) > 5) if name.startswith(("hurdle", "zero")) else 1
    if family.response_kind == "counts":
        counts = rng.multinomial(30, [0.2, 0.3, 0.5], ROW_COUNT)
        if "trials" in family.additions:
            yield "cbind(a, b, c) | trials(n)", {**dict(zip("abc", counts.T, strict=True)), "n": 30}
        else:
            yield "cbind(a, b, c)", dict(zip("abc", (counts.T + 1) / 33, strict=True))
    elif family.has_decision:
        yield "y | dec(choice)", {"y": positive, "choice": np.arange(ROW_COUNT) % 2}
    elif family.response_kind != "number":
        yield (
            "y",
            {
                "y": np.arange(ROW_COUNT) % 2
                if family.response_kind == "binary"
                else np.arange(ROW_COUNT) % 3 + 1
            },
        )
    elif "trials" in family.additions:
        yield "y | trials(n)", {"y": rng.integers(0, 900, ROW_COUNT), "n": 900}
    elif name.endswith("beta"):
        yield "y", {"y": rng.uniform(0.01, 0.99, ROW_COUNT) * zeros}
    elif name.endswith(("poisson", "negbinomial", "geometric")):
        yield "y", {"y": positive.round().clip(max=1e9) * zeros}
    else:
        yield "y", {"y": positive * zeros}
        if len(family.links) > 1:
            yield "y", {"y": rng.normal(50, 80, ROW_COUNT)}


def generate_cases():
    rng = np.random.default_rng(0)
    predictors = {
        "x": rng.normal(size=ROW_COUNT),
        "o": rng.uniform(1, 3, ROW_COUNT),
        "g": np.arange(ROW_COUNT) % 5,
    }
    for family in (family for family in FORMULA_FAMILIES.values() if family.is_in_brms):
        dpar_formulas = [f"{auxiliary.name} ~ (1 | g)" for auxiliary in family.auxiliaries]
        for response, columns in generate_responses(rng, family):
            variants = [[f"{response} ~ x + (x | g)"], [f"{response} ~ offset(o)", *dpar_formulas]]
            case = {"family": family.name, "columns": pd.DataFrame(predictors | columns).to_dict("list")}
            for link, formulas in product(family.links, variants):
                yield case | {"formulas": formulas, "link": link, "auxiliary_links": {}}
            for link in ("identity", "softplus") if family.auxiliaries else ():
                links = {
                    f"link_{each.name}": link
                    for each in family.auxiliaries
                    if link == "identity" or each.link in ("log", "identity")
                }
                yield case | {"formulas": variants[1], "link": family.link, "auxiliary_links": links}


def parse_distribution(text):
    """Return the name and the arguments, to 4 decimals, of the distribution `text` of either language."""
    name, arguments = re.match(r"(\w+)\((.*)\)", text.replace("min(y)", "0").replace("min_Y", "0")).groups()
    numbers = tuple(round(float(argument), 4) + 0.0 for argument in arguments.split(",") if argument)
    return BRMS_SPELLINGS.get(name, name.lower()), numbers


def read_default_priors(case):
    """Return the distribution that the expansion of `case` gives to each class and `dpar` but the slopes'."""
    links = ", ".join(f"{key}={link!r}" for key, link in case["auxiliary_links"].items())
    family = f"{case['family']}({links})"
    source = expand_formula(case["formulas"], read_table(case["columns"]), family=family, link=case["link"])
    priors = {}
    for names, text in re.findall(
        r"^([^[\n].*) ~ (?!N\(0, sigma|flat)(.*)$", source.partition("Priors:")[2], re.M
    ):
        for name in re.sub(r"centered\(|\)|\[\.\]", "", names).split(", "):
            if match := re.fullmatch(r"(Intercept|sigma_(?:x:)?g)(?:_(\w+))?", name):
                priors["Intercept" if match[1] == "Intercept" else "sd", match[2] or ""] = parse_distribution(
                    text
                )
            elif not name.startswith("x"):
                priors["cor" if name.startswith("R") else name, ""] = parse_distribution(text)
    return priors


def main():
    cases = list(generate_cases())
    difference_count = 0
    for case, rows in zip(cases, run_r_script("default_priors.R", cases), strict=True):
        if rows is None:
            print("brms rejects", case["family"], case["link"], case["auxiliary_links"])
            continue
        expected = {(cls, dpar): parse_distribution(text) for text, cls, dpar in rows}
        if (actual := read_default_priors(case)) != expected:
            difference_count += 1
            print(case["family"], case["link"], case["auxiliary_links"], case["formulas"])
            print(
                "  actual:", actual.items() - expected.items(), "expected:", expected.items() - actual.items()
            )
    print(f"{difference_count} of {len(cases)} cases differ")
    return int(difference_count > 0)


if __name__ == "__main__":
    sys.exit(main())
