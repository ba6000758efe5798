"""The models of models.txt, simulated data for them, and their log densities."""

import re
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytensor.tensor as pt

from mixlang.backends.pytensor.log_density import build_log_likelihood, build_log_prior
from mixlang.codegen import evaluate_tensors


class Twins(NamedTuple):
    latex: str
    normal_scale: str | None
    twin_source: str


def load_twins():
    text = Path(__file__).with_name("models.txt").read_text(encoding="utf-8")
    matches = re.findall(r"^=== (\w+) ?(\w*)\n(.*?)^---\n(.*?)(?=^===|\Z)", text, re.MULTILINE | re.DOTALL)
    return {name: Twins(latex, scale or None, twin_source) for name, scale, latex, twin_source in matches}


def simulate_data(row_count=48):
    rng, rows = np.random.default_rng(1), np.arange(row_count)
    county = rows % 6
    columns = {
        name: rng.normal(size=row_count) for name in ("y", "Y", "x", "x1", "x2", "SES", "mom_iq", "vtl")
    }
    return pd.DataFrame(
        columns
        | {name: rng.integers(0, 2, row_count) for name in ("z", "female")}
        | {
            "county": [f"c{level}" for level in county],
            "state": [f"s{level // 2}" for level in county],
            "region": np.where(county % 3, "south", "far north"),
            "item": [f"i{level}" for level in rows // 12],
            "u": rng.normal(size=6)[county],
            "SECTOR": county % 2,
            "arm": rows // 6 % 2 + 1,
            "sex": rng.choice(["female", "male"], row_count),
            "count": rng.integers(0, 5, row_count),
            "n": rng.integers(5, 9, row_count),
            "height": rng.normal(160, 10, row_count),
            "A": rng.choice(["a", "c"], row_count),
            "L": [f"l{level}" for level in rows % 4],
            "S": [f"s{level}" for level in rows // 8],
        }
    )


def generate_values(checked, rng):
    """Return a value for each parameter of `checked`: positive, so that it is in every support."""
    values = {}
    for name, parameter in checked.parameters.items():
        if parameter.kind == "correlation":
            correlation = rng.uniform(-0.8, 0.8)
            values[name] = np.linalg.cholesky([[1, correlation], [correlation, 1]])
        else:
            size = (
                None
                if parameter.dimension is None
                else checked.design.get_axis_data(parameter.dimension).size
            )
            values[name] = np.asarray(rng.uniform(0.3, 1.2, size))
    return values


def compute_log_densities(checked, values):
    """Return the log prior and each row's log-likelihood of `checked` at `values`."""
    tensors = {name: pt.constant(value) for name, value in values.items()}
    graphs = [build_log_likelihood(each, checked.design.rows, tensors) for each in checked.likelihoods]
    return np.hstack(evaluate_tensors([build_log_prior(checked.priors, checked, tensors), *graphs], {}))
