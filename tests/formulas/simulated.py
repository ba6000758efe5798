"""A small simulated table with a column for every kind of formula, and a way to check an expansion."""

import numpy as np
import pandas as pd

from mixlang.compiler.pipeline import check_model
from mixlang.data.read import read_table
from mixlang.formulas.expand import expand_formula
from mixlang.syntax.parser import parse_program

ROW_COUNT = 120


def _simulate_frame():
    rng = np.random.default_rng(1)

    def pick(*values):
        return rng.choice(values, ROW_COUNT)

    columns = {
        "y": rng.normal(160, 12, ROW_COUNT),
        "rt": np.exp(rng.normal(6, 3, ROW_COUNT)),
        "spend": rng.gamma(2, 5, ROW_COUNT) * pick(0, 1),
        "share": rng.uniform(0.05, 0.95, ROW_COUNT),
        "k": rng.poisson(2, ROW_COUNT),
        "n": pick(20, 30),
        "hit": pick(0, 1),
        "rating": pick(1, 2, 3, 4),
        "side": pick("left", "none", "right"),
        "x": rng.uniform(1, 3, ROW_COUNT),
        "z": rng.normal(0, 10, ROW_COUNT),
        "dose": pick(1, 2, 10),
        "A": pick("a", "c"),
        "B": pick("p", "q"),
        "C": pick("b", "g", "w"),
        "g": pick(1, 2, 3, 5),
        "h": pick("u", "v", "w"),
    }
    return pd.DataFrame(columns).assign(rest=lambda rows: rows.n - rows.k - rows.hit)


FRAME = _simulate_frame()


def expand_to_text(formulas, frame=FRAME, **options):
    return expand_formula(formulas, read_table(frame), **options)


def check_formula(formulas, frame=FRAME, **options):
    return check_model(parse_program(expand_to_text(formulas, frame, **options)), read_table(frame))


def get_population_labels(model):
    return [effect.label for effect in model.population_effects]


def get_group_labels(model):
    return [f"{effect.term}|{effect.group}" for effect in model.group_effects]
