"""Compares generated formulas with R's `model.matrix` and `brms::standata`.

Run `python -m tests.generated.formulas --count 1000`. It needs Rscript with brms, and exits with 1 if any
case differs. Beside X, Z, the correlated blocks and the offset, it checks that R's name of a coefficient
selects that coefficient's prior alone, and that brms's names of the group sds exist.
"""

import argparse
import json
import re
import subprocess
import sys
import tempfile
from collections import Counter
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pandas as pd

from mixlang.common.errors import MixlangError
from mixlang.formulas.priors import prior
from mixlang.ir.expressions import Const
from mixlang.results.estimates.name_lookup import build_scalar_getters
from mixlang.syntax.identifiers import format_brms_label
from tests.generated import formula_designs as designs
from tests.generated.formula_cases import generate_case

MARKER_SD = 0.123456


def run_r_script(script_name, requests):
    """Return the JSON value that the R script `script_name` writes for each of `requests`."""
    with tempfile.TemporaryDirectory() as directory:
        input_path, output_path = Path(directory, "input.jsonl"), Path(directory, "output.jsonl")
        input_path.write_text("".join(json.dumps(request) + "\n" for request in requests))
        subprocess.run(
            ["Rscript", Path(__file__).with_name(script_name), input_path, output_path], check=True
        )
        return [json.loads(line) for line in output_path.read_text().splitlines()]


def serialize_case(case):
    columns = {}
    for name, series in case.frame.items():
        columns[name] = {"values": [None if pd.isna(value) else value for value in series.tolist()]}
        if isinstance(series.dtype, pd.CategoricalDtype):
            columns[name] |= {"levels": series.cat.categories.tolist(), "ordered": bool(series.cat.ordered)}
        if name in case.stored_contrasts:
            columns[name]["contrasts"] = asdict(case.stored_contrasts[name])
    parts = [case.population, *(terms for terms, _, _ in case.group_terms)]
    return {
        "columns": columns,
        "formulas": case.formulas,
        "parts": parts,
        "coding": case.coding,
        "dpar": case.dpar,
    }


def read_expected_designs(case, result):
    """Return the design from each oracle that accepts `case`. Only brms has the reserved `Intercept`."""
    expected = {}
    if "error" not in (brms := result["brms"]):
        blocks = [
            block
            for term in brms["blocks"]
            for block in designs.build_blocks(term["columns"], term["codes"], correlated=term["correlated"])
        ]
        expected["standata"] = designs.Design(brms["columns"], blocks, brms["offset"] or 0.0)
    if not any("error" in part for part in result["parts"]):
        expected["model.matrix"] = designs.build_design(case, [part["columns"] for part in result["parts"]])
    return expected


def check_with_marker_prior(case, label):
    """Give the coefficient `label` a prior. If that name has two readings, take the fix for R's."""
    try:
        return designs.check_case(case, prior(f"N(0, {MARKER_SD})", coef=label, dpar=case.dpar))
    except MixlangError as error:
        if not (match := re.search(r"for R's reading coef=\"(.*)\"", error.diagnostics[0].fix or "")):
            raise
        return designs.check_case(case, prior(f"N(0, {MARKER_SD})", coef=match[1], dpar=case.dpar))


def find_prior_differences(case, brms):
    """Give one coefficient a prior under its name in brms, and check that no other column has that prior."""
    indices = [index for index, label in enumerate(brms["labels"]) if label != "Intercept"]
    if not indices:
        return
    index = indices[case.seed % len(indices)]
    label = brms["labels"][index]
    try:
        model = check_with_marker_prior(case, label)
    except MixlangError as error:
        yield f"the prior of coef={label!r} is refused: {error.diagnostics[0].message}"
        return
    labels = designs.get_population_labels(case, model)
    columns = dict(zip(labels, designs.compute_design(case, model).population, strict=True))
    marked = [
        p.names[0] for p in model.priors if getattr(p.distribution, "args", {}).get("sd") == Const(MARKER_SD)
    ]
    if len(marked) != 1 or not designs.is_close(columns[marked[0]], brms["columns"][index]):
        yield f"the prior of coef={label!r} applies to {marked}"


def find_missing_sd_names(case, model, parts):
    getters = build_scalar_getters(
        model, {name: np.ones((1, *model.get_shape(name))) for name in model.parameters}
    )
    prefix = "sigma_" * (case.dpar == "sigma")
    for (_, _, grouping), part in zip(case.group_terms, parts[1:], strict=True):
        for names in designs.expand_grouping(grouping):
            for label in part.get("labels", ()):
                name = f"sd_{':'.join(names)}__{prefix}{format_brms_label(label)}"
                # A hypothesis can hold only names that need no quotes.
                if name.replace(":", "").isidentifier() and name not in getters:
                    yield f"there is no {name}"


def compare_case(case, result):
    """Return the outcome of `case` against R's `result`, and its details."""
    expected = read_expected_designs(case, result)
    if not expected:
        return "refused by R", []
    try:
        model = designs.check_case(case)
    except MixlangError as error:
        return "refused by mixlang", [error.diagnostics[0].message]
    actual = designs.compute_design(case, model)
    differences = [
        f"{oracle}: {message}"
        for oracle, design in expected.items()
        for message in designs.find_differences(actual, design)
    ]
    if "standata" in expected:
        differences += find_prior_differences(case, result["brms"])
        differences += find_missing_sd_names(case, model, result["parts"])
    return ("different", differences) if differences else (f"equal to {' and '.join(expected)}", [])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=1000, help="number of formulas")
    parser.add_argument("--seed", type=int, default=0, help="seed of the first formula")
    arguments = parser.parse_args()
    cases = [generate_case(seed) for seed in range(arguments.seed, arguments.seed + arguments.count)]
    outcome_counts = Counter()
    for case, result in zip(cases, run_r_script("formulas.R", map(serialize_case, cases)), strict=True):
        outcome, details = compare_case(case, result)
        outcome_counts[outcome] += 1
        if details:
            print(f"seed {case.seed}, {outcome}: {case.formulas}, {case.coding}", *details, sep="\n  ")
    for outcome, count in outcome_counts.most_common():
        print(f"{count:5} {outcome}")
    return int(outcome_counts["different"] > 0 or outcome_counts["refused by R"] == len(cases))


if __name__ == "__main__":
    sys.exit(main())
