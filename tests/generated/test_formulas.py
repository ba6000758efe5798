"""The share of the generated formulas that needs no R: formulaic gives the expected X and Z."""

import re

import formulaic
import numpy as np
import pandas as pd
import pytest

from mixlang.formulas.priors import prior
from mixlang.ir.expressions import Const
from tests.generated import formula_designs as designs
from tests.generated.formula_cases import generate_case

CONTRASTS = {
    "sum": "contr.sum",
    "treatment": "contr.treatment",
    "helmert": "contr.helmert",
    "successive": "contr.diff",
    "poly": "contr.poly",
}
CASES = [case for seed in range(90) if (case := generate_case(seed, hierarchical=True)).coding in CONTRASTS]
VARIABLE = re.compile(r"(?:([\w.]+)\()?([A-Za-z]\w*)(?(1)([^()]*)\))")


def compute_columns(case, terms):
    """Return formulaic's columns for `terms`, with each variable evaluated by pandas under a neutral name."""
    frame = pd.DataFrame(index=case.frame.index)

    def translate_variable(match):
        function, column, rest = match[1], case.frame[match[2]], match[3] or ""
        name = f"v{case.frame.columns.get_loc(match[2])}"
        if function == "I":
            column = pd.eval(
                "column" + rest.replace("^", "**").replace("FALSE", "False"), local_dict={"column": column}
            )
        elif function in ("log", "sqrt", "scale"):
            transforms = {
                "log": np.log,
                "sqrt": lambda x: np.sqrt(x + 1),
                "scale": lambda x: (x - x.mean()) / x.std(),
            }
            column = transforms[function](column)
        if column.dtype.kind == "f":
            frame[name] = column
            return name
        frame[name] = column.astype("category").cat.remove_unused_categories()
        return f"C({name}, {CONTRASTS['treatment' if column.dtype == bool else case.coding]})"

    formula = VARIABLE.sub(translate_variable, terms)
    return list(formulaic.model_matrix(formula, frame).to_numpy(dtype=float).T)


@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case.seed}: {case.right_side}")
def test_design_equals_formulaic(case):
    parts = [case.population, *(terms for terms, _, _ in case.group_terms)]
    expected = designs.build_design(case, [compute_columns(case, terms) for terms in parts])

    actual = designs.compute_design(case, designs.check_case(case))

    assert list(designs.find_differences(actual, expected)) == []


@pytest.mark.parametrize("case", CASES[:30], ids=lambda case: f"{case.seed}: {case.right_side}")
def test_each_coefficient_has_its_own_prior(case):
    labels = designs.get_population_labels(case, designs.check_case(case))
    sds = {label: index + 0.125 for index, label in enumerate(labels) if not label.startswith("Intercept")}
    suffix = "_sigma_*$" if case.dpar == "sigma" else "$"
    priors = [
        prior(f"N(0, {sd})", coef=re.sub(suffix, "", label), dpar=case.dpar) for label, sd in sds.items()
    ]

    model = designs.check_case(case, priors)

    actual = {each.names[0]: each.distribution.args["sd"] for each in model.priors if each.names[0] in sds}
    assert actual == {label: Const(sd) for label, sd in sds.items()}
