"""Define the models of the suite. tests/reference/README.md credits their data."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks import simulated
from benchmarks.glmm import Glmm, Prior
from tests.reference.datasets import get_data_path


@dataclass(frozen=True)
class Case:
    data: str | Callable[[], pd.DataFrame]  # a file's name, or a simulation
    glmm: Glmm
    equations: bool = False  # mixlang fits the reference case's model file, and not the formula
    preprocess: Callable[[pd.DataFrame], pd.DataFrame] = lambda data: data  # what that file does to the data
    held_out: bool = False  # never used for tuning
    timeout: int = 60  # seconds after which a peer's run is terminated


def _make_student_prior(mean, scale):
    return Prior(mean, scale, 3)


def _expand_interactions(*names):
    return tuple(":".join(parts) for size in range(1, len(names) + 1) for parts in combinations(names, size))


def _make_height_model(terms, intercept=156, centered=True):
    return Glmm(
        "height",
        "student",
        terms,
        {"L": terms, "S": ()},
        _make_student_prior(intercept, 12),
        *[_make_student_prior(0, 12)] * 3,
        centered,
    )


def _make_weak_prior_model(outcome, family, terms, groups):
    return Glmm(outcome, family, terms, groups, Prior(0, 5), Prior(0, 2), Prior(0, 2), Prior(0, 2))


def _preprocess_diamonds(data):
    orders = {
        "cut": ["Fair", "Good", "Very Good", "Premium", "Ideal"],
        "color": sorted(set(data.color)),
        "clarity": ["I1", "SI2", "SI1", "VS2", "VS1", "VVS2", "VVS1", "IF"],
    }
    for name, levels in orders.items():
        polynomials = np.linalg.qr(np.vander(np.arange(len(levels)), increasing=True)).Q
        for power in range(1, len(levels)):
            data[f"{name}{power}"] = polynomials[data[name].map(levels.index), power]
    return data.assign(price=np.log(data.price), **{side: np.log1p(data[side]) for side in "xyz"})


_DIAMOND_TERMS = (
    *("carat", "x", "y", "z", "carat:x", "carat:y", "carat:z"),
    *(f"{name}{k + 1}" for name, count in (("cut", 4), ("color", 6), ("clarity", 7)) for k in range(count)),
)
_ONE_GROUP = ("x",), {"g": ()}

CASES = {
    "seed_6_11": Case(
        "exp_data.csv",
        _make_height_model(("A",), centered=False),
        equations=True,
        preprocess=lambda data: data[(data.C_v != "m") & (data.C != "m")],
    ),
    "posteriordb_eight_schools": Case(
        "pdb_eight_schools.csv",
        Glmm("y", "gaussian", (), {"school": ()}, Prior(0, 5), Prior(0, 1), Prior(0, 5, 1), known_sigma="se"),
        equations=True,
    ),
    "brms_sleepstudy": Case(
        "sleepstudy.csv",
        Glmm(
            "Reaction",
            "gaussian",
            ("Days",),
            {"Subject": ("Days",)},
            Prior(250, 50),
            Prior(0, 20),
            Prior(0, 50),
            Prior(0, 50),
            False,
        ),
        equations=True,
    ),
    "posteriordb_diamonds": Case(
        "pdb_diamonds.csv",
        Glmm(
            "price",
            "gaussian",
            _DIAMOND_TERMS,
            {},
            _make_student_prior(8, 10),
            Prior(0, 1),
            Prior(0, 1),
            _make_student_prior(0, 10),
        ),
        equations=True,
        preprocess=_preprocess_diamonds,
    ),
    "brms_verbagg": Case(
        "VerbAgg.csv",
        Glmm(
            "r2",
            "bernoulli",
            ("Anger", "Gender"),
            {"id": (), "item": ()},
            Prior(0, 1.5),
            Prior(0, 1.5),
            Prior(0, 2),
            centered=False,
        ),
        equations=True,
        preprocess=lambda d: d.assign(r2=(d.r2 == "Y") * 1, Anger=(d.Anger - d.Anger.mean()) / d.Anger.std()),
    ),
    "book_ch07_interaction": Case("exp_data.csv", _make_height_model(_expand_interactions("A", "G"))),
    "book_ch11_height_vtl_f0": Case(
        "exp_centred.csv", _make_height_model(_expand_interactions("vtl", "f0", "A", "G"), 0), timeout=200
    ),
    "book_ch12_ordinal": Case(
        "exp_centred.csv",
        Glmm(
            "SG", "cumulative", ("vtl", "f0"), {"L": ("vtl", "f0"), "S": ()}, *[_make_student_prior(0, 3)] * 3
        ),
    ),
    "InstEval": Case(
        "InstEval.csv",
        _make_weak_prior_model("y", "gaussian", ("service",), {"s": (), "d": (), "dept": ()}),
        timeout=300,
    ),
    "nested": Case(
        simulated.simulate_nested,
        _make_weak_prior_model("y", "gaussian", ("x", "funding"), {"school": (), "room": ()}),
    ),
    "sparse_binary": Case(
        partial(simulated.simulate_grouped, 3000, 1000, binary=True, intercept=-2),
        _make_weak_prior_model("y", "bernoulli", *_ONE_GROUP),
    ),
    "binary_10k": Case(
        partial(simulated.simulate_grouped, 10**4, 100, binary=True),
        _make_weak_prior_model("y", "bernoulli", *_ONE_GROUP),
    ),
    "normal_10k": Case(
        partial(simulated.simulate_grouped, 10**4, 100), _make_weak_prior_model("y", "gaussian", *_ONE_GROUP)
    ),
    "normal_100k": Case(
        partial(simulated.simulate_grouped, 10**5, 1000), _make_weak_prior_model("y", "gaussian", *_ONE_GROUP)
    ),
    "normal_1m": Case(
        partial(simulated.simulate_grouped, 10**6, 1000), _make_weak_prior_model("y", "gaussian", *_ONE_GROUP)
    ),
    "radon": Case(
        "radon.csv",
        _make_weak_prior_model("log_radon", "gaussian", ("floor", "log_uranium"), {"county": ("floor",)}),
        held_out=True,
    ),
    "grouseticks": Case(
        "grouseticks.csv",
        _make_weak_prior_model("TICKS", "poisson", ("cHEIGHT",), {"BROOD": (), "INDEX": (), "LOCATION": ()}),
        held_out=True,
    ),
    "counts_5k": Case(
        simulated.simulate_counts,
        _make_weak_prior_model("y", "poisson", ("x", "z"), {"site": ("x",), "year": ()}),
        held_out=True,
    ),
}


def get_case_data_path(name, temporary_directory):
    """Return the CSV path of the case `name`. Simulated data is written to `temporary_directory`."""
    source = CASES[name].data
    if isinstance(source, str):
        return get_data_path(source)
    path = Path(temporary_directory) / f"{name}.csv"
    if not path.exists():
        source().to_csv(path, index=False)
    return path
