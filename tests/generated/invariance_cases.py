"""Seeded models on simulated data, and transformations of both that must not change any result."""

import re
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy.special import expit

import mixlang

# Models name a column as {role}, so that a transformation can rename it.
POPULATION_TERMS = [
    "{x}",
    "{A}",
    "{C}",
    "{A} * {C}",
    "{x} * {A}",
    "scale({z})",
    "log({z})",
    "{flag}",
    "{C}:{z}",
]
GROUP_TERMS = [
    "",
    "(1 | {g})",
    "(1 + {x} | {g})",
    "({A} || {g})",
    "(1 | {g}) + (1 | {h})",
    "(1 | {school} / {g})",
    "(1 | {g}:{A})",
]
RESPONSES = {
    "gaussian": "{y}",
    "student": "{y} | cens({censored})",
    "lognormal": "{time}",
    "bernoulli": "{answer}",
    "binomial": "{count} | trials({size})",
    "negbinomial": "{count}",
    "cumulative": "{rating}",
    "categorical": "{choice}",
}
EQUATIONS = [
    "{y}[i] ~ N(u[{g}[i]] + slope * {x}[i], noise)\nu[j] ~ N(v[{school}[j]], spread)\nv[.] ~ N(base, 1)\n"
    "base, slope ~ N(0, 2)\nnoise, spread ~ Gamma(3, 3)",
    "{y}[i] ~ N(base + slope * center({x}, by={g}) + between * mean({x}, by={g}) + u[{C}[i]], noise)\n"
    "base, slope, between, u[.] ~ N(0, 2)\nnoise ~ Exp(1)",
    "where {z} > 1.2\nmissing drop\nlog({time}[i]) ~ N(base + slope * {gappy}[i] + u[{h}[i]], noise)\n"
    "u[.] ~ N(0, spread)\nbase, slope ~ N(0, 2)\nnoise, spread ~ Gamma(3, 3)",
    "{count}[i] ~ Poisson(exp(base + slope * {x}[i] + skill[{g}[i]] - skill[{rival}[i]]))\n"
    "skill[.] ~ N(0, spread)\nbase, slope ~ N(0, 2)\nspread ~ Gamma(3, 6)",
    "{count}[i] ~ Poisson(exp(base + slope * scale({x}) + u[{A}[i], {h}[i]]))\n"
    "u[.] ~ N(0, spread)\nbase, slope ~ N(0, 2)\nspread ~ Gamma(3, 6)",
]
# Names that need quotes, or that resemble each other's coded names or the names that mixlang generates.
COLUMN_NAMES = [
    *("Q1", "Q11", "Q12", "Q111", "item", "item1", "item2", "reaction time", "größe", "α", "年齢"),
    *("a.b", "a_b", "t", "data", "object", "half", "factor", "where", "value"),
    *("2nd", "dose (mg)", "km/h", "50%", "mu", "sigma", "nu", "shape", "R", "Sigma", "Intercept"),
    *("draw", "chain", "level", "category", "Estimate", "mean", "pi", "index", "it's", "N", "e", "disc"),
]  # fmt: skip
LABELS = [
    *("a b", "ü", "Ω", "x:y", "it's", 'say "no"', "a,b", "a/b", "[1]", "1st", "+", "-", "a.1", "<5", "50%"),
    *("Intercept", "new", "all", "b", "B", "ab", "z", "zz", "10+", "#3", "中"),
]  # fmt: skip
CODED_ROLES = ("A", "C", "answer", "choice")
GROUP_ROLES = ("g", "h", "school")


@dataclass(frozen=True)
class Case:
    """A model and its data. `data` has the roles as its column names, and keeps its index when permuted."""

    template: str
    options: dict | None  # keywords of `mixlang.formula`; None for equations
    data: pd.DataFrame
    names: dict = field(default_factory=dict)  # role -> column name
    labels: dict = field(default_factory=dict)  # role -> original label -> label
    container: str = "pandas"

    @property
    def roles(self):
        return set(re.findall(r"\{(\w+)\}", self.template))

    def get_name(self, role):
        return self.names.get(role, role)

    def format_source(self):
        return self.template.format(**{role: f"`{self.get_name(role)}`" for role in self.data})

    def create_model(self, table):
        source = self.format_source()
        return (
            mixlang.Model(source) if self.options is None else mixlang.formula(source, table, **self.options)
        )

    def export_rows(self, frame, path: Path):
        """Return `frame` under the case's column names, in its container. A file is written near `path`."""
        frame = frame.rename(columns=self.names)
        match self.container:
            case "dict":
                return {name: column.array for name, column in frame.items()}
            case "arrow":
                return pa.Table.from_pandas(frame, preserve_index=False)
            case "parquet":
                frame.to_parquet(path := path.with_suffix(".parquet"), index=False)
                return path
            case "csv":
                frame.to_csv(path := path.with_suffix(".csv"), index=False)
                return path
        return frame


def generate_data(rng):
    group_count, rows_per_group = 2 * rng.integers(3, 6), rng.integers(8, 13)
    size = group_count * rows_per_group
    g = np.repeat(np.arange(group_count), rows_per_group)
    x, h = rng.normal(size=size), rng.permutation(np.arange(size) % 5)
    cell = rng.permutation(np.arange(size) % 6)
    eta = 0.5 * x + 0.3 * (cell % 2) + rng.normal(0, 0.6, group_count)[g] + rng.normal(0, 0.4, 5)[h]
    ranks = (eta + rng.logistic(size=size)).argsort().argsort()
    columns = {
        "x": x,
        "z": rng.uniform(1, 3, size),
        "gappy": np.where(rng.random(size) < 0.1, np.nan, x),
        "flag": rng.random(size) < 0.5,
        "A": np.array(["ctl", "trt"])[cell % 2],
        "C": np.array(["high", "low", "mid"])[cell // 2],
        "g": 3 * g + 5,
        "rival": 3 * ((g + rng.integers(1, group_count, size)) % group_count) + 5,
        "h": 7 * h + 1,
        "school": g // 2 + 9,
        "y": eta + rng.normal(size=size),
        "censored": 1 * (rng.random(size) < 0.1),
        "time": np.exp(0.5 * eta + rng.normal(0, 0.4, size)),
        "answer": np.where(ranks < size / 2, "no", "yes"),
        "size": np.full(size, 12),
        "count": rng.binomial(12, expit(eta - 0.5)),
        "rating": 1 + 4 * ranks // size,
        "choice": np.array(["bus", "car", "rail"])[3 * ranks // size],
    }
    return pd.DataFrame(columns)


def generate_case(rng):
    data = generate_data(rng)
    if rng.random() < 0.25:
        return Case(str(rng.choice(EQUATIONS)), None, data)
    family = str(rng.choice(list(RESPONSES)))
    terms = [*rng.choice(POPULATION_TERMS, rng.integers(1, 4), replace=False), rng.choice(GROUP_TERMS)]
    options = {"family": family, "coding": str(rng.choice(["sum", "treatment", "helmert", "successive"]))}
    return Case(f"{RESPONSES[family]} ~ {' + '.join(filter(None, terms))}", options, data)


def rename_columns(case, rng):
    names = rng.choice(COLUMN_NAMES, len(case.data.columns), replace=False).tolist()
    return replace(case, names=dict(zip(case.data, names, strict=True)))


def relabel_levels(case, rng):
    """Return `case` with new labels. Coded factors keep their order, which defines their coefficients."""
    data, labels = case.data.copy(), {}
    for role in (*CODED_ROLES, *GROUP_ROLES):
        levels = sorted(set(data[role]))
        new_labels = rng.choice(LABELS, len(levels), replace=False).tolist()
        is_categorical = role in CODED_ROLES and rng.random() < 0.5
        if role in CODED_ROLES and not is_categorical:
            new_labels.sort()
        labels[role] = dict(zip(levels, new_labels, strict=True))
        data[role] = data[role].map(labels[role])
        if is_categorical:
            data[role] = pd.Categorical(data[role], new_labels)
    data["rival"] = data["rival"].map(labels["g"])
    return replace(case, data=data, labels=labels)


def permute_rows(case, rng):
    return replace(case, data=case.data.iloc[rng.permutation(len(case.data))])


def convert_types(case, rng):
    """Return `case` with other dtypes and another container. A CSV file cannot hold a categorical's order."""
    data = case.data.copy()
    has_order = any(isinstance(dtype, pd.CategoricalDtype) for dtype in data.dtypes)
    for role, column in case.data.items():
        if isinstance(column.dtype, pd.CategoricalDtype):
            continue
        dtypes = {
            "f": ["float64", "Float64", "object", "double[pyarrow]"],
            "i": ["int16", "uint8", "Int64", "float64", "float32", "object", "int64[pyarrow]"],
            "b": ["bool", "boolean", "object", "bool[pyarrow]"],
        }.get(column.dtype.kind, ["str", "object", "category", "string[pyarrow]"])
        if role in (*GROUP_ROLES, "rival") and column.dtype.kind == "i":
            dtypes += ["str", "category"]
        data[role] = column.astype(rng.choice(dtypes))
    containers = ["pandas", "dict", "arrow", "parquet", *["csv"] * (not has_order)]
    return replace(case, data=data, container=str(rng.choice(containers)))


def apply_all(case, rng):
    for transform in (rename_columns, relabel_levels, permute_rows, convert_types):
        case = transform(case, rng)
    return case


TRANSFORMATIONS = [rename_columns, relabel_levels, permute_rows, convert_types, apply_all]
