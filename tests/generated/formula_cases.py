"""Seeded random formulas, each with a simulated table."""

from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np
import pandas as pd

from mixlang.data.read import read_table
from mixlang.data.table import StoredContrasts
from mixlang.ir.contrasts import CODINGS

ROW_COUNT = 48
# Among these, a factor's name and one of its suffixes spell another column or a name of the expansion.
COLLIDING_NAMES = [
    ["Q", "Q1", "Q11", "Q12", "Q2", "Q111", "Qb", "Q1b", "QTRUE", "Q1FALSE"],
    ["A", "Ab", "Ac", "A1", "A2", "Abc", "A_sigma", "A1_sigma", "Ab1", "ATRUE"],
    ["m", "n", "mu", "R", "sigma", "Sigma", "sigma_g", "u_g", "g1", "g_sigma"],
]
LEVEL_SETS = [
    list("abcd"),
    ["a", "u", "bc", "c"],
    ["0", "1", "11", "2"],
    ["lo", "b", "hi", "1"],
    ["a b", "c-d", "e", "f.g"],
]
COLUMN_KINDS = ["number", "number", "boolean", "boolean", "integer", "text", "category", "category"]


@dataclass(frozen=True)
class Case:
    seed: int
    frame: pd.DataFrame
    population: str
    group_terms: list  # of (terms, bar, grouping)
    coding: str
    stored_contrasts: dict  # a `Contrasts` for some factors
    dpar: str  # the parameter that the terms predict: "mu" or "sigma"

    @property
    def right_side(self):
        return " + ".join(
            [self.population, *(f"({terms} {bar} {by})" for terms, bar, by in self.group_terms)]
        )

    @property
    def formulas(self):
        return [f"y ~ {self.right_side}"] if self.dpar == "mu" else ["y ~ 1", f"sigma ~ {self.right_side}"]

    def build_table(self):
        table = read_table(self.frame)
        stored = {
            name: replace(table.columns[name], contrasts=c) for name, c in self.stored_contrasts.items()
        }
        return replace(table, columns={**table.columns, **stored})


def choose_option(rng, options):
    return options[rng.integers(len(options))]


def generate_labels(rng, levels):
    """Return a random column in which each of `levels` occurs."""
    return rng.permutation(np.resize(np.array(levels, object), ROW_COUNT))


def generate_column(rng, name, kind):
    """Return a column of this `kind`, and a term that uses it under `name`."""
    if kind == "number":
        transforms = ["{}"] * 5 + ["log({})", "scale({})", "I({}^2)", "I({} > 1)", "sqrt({} + 1)"]
        return rng.uniform(0.4, 1.6, ROW_COUNT).round(3), choose_option(rng, transforms).format(name)
    if kind == "boolean":
        term = choose_option(rng, ["{}"] * 6 + ["I({})", "I({} == FALSE)"])
        return generate_labels(rng, [False, True]).astype(bool), term.format(name)
    if kind == "integer":
        return generate_labels(rng, [1, 2, 11][: rng.integers(2, 4)]).astype(int), f"factor({name})"
    levels = choose_option(rng, LEVEL_SETS)[: rng.integers(2, 5)]
    values = generate_labels(rng, levels)
    if kind == "text" and levels[0] != "0":
        return values, choose_option(rng, ["{}"] * 8 + [f'I({{}} == "{levels[0]}")']).format(name)
    categories = rng.permutation(levels + ["unused"] * (rng.random() < 0.3)).tolist()
    term = choose_option(rng, ["{}"] * 8 + ["factor({})", "as.factor({})"]).format(name)
    return pd.Categorical(values, categories, ordered=rng.random() < 0.3), term


def generate_contrasts(rng, level_count):
    if rng.random() < 0.3:
        names = ["contr.treatment", "contr.sum", "contr.helmert", "contr.SAS"]
        return StoredContrasts(function_name=choose_option(rng, names))
    column_count = rng.integers(1, level_count)
    matrix = rng.normal(size=(level_count, column_count)).round(3)
    names = tuple(choose_option(rng, [[".L", ".Q", ".C", "^4"], ["b", "2", "x", "y"]])[:column_count])
    return StoredContrasts(tuple(map(tuple, matrix.tolist())), choose_option(rng, [None, names]))


def generate_terms(rng, variables, depth):
    """Return a random expression of `variables` in R's algebra of terms."""
    if depth == 0 or rng.random() < 0.2:
        return choose_option(rng, variables)
    if rng.random() < 0.1:
        return f"({' + '.join(rng.permutation(variables)[:3])})^2"
    left, right = (generate_terms(rng, variables, depth - 1) for _ in range(2))
    operator = choose_option(rng, ["+", "+", "*", "*", ":", ":", "/"])
    left, right = (f"({side})" if " " in side and rng.random() < 0.7 else side for side in (left, right))
    return f"{left} {operator} {right}"


def generate_hierarchical_part(rng, variables, depth):
    """Return terms that R and formulaic code alike. They differ on some terms that lack their margins."""
    templates = ["{0}", "0 + {0}", "{0} + {1}", "0 + {0} + {1}"]
    if depth > 1:
        templates += ["{0} * {1} + {2}", "{0} * {1} * {2}", "({0} + {1} + {2})^2 + {3}", "{0} / {1} + {2}"]
        templates += ["0 + {0} * {1}", "0 + {0}:{1}"]
    return choose_option(rng, templates).format(*rng.permutation(variables))


def generate_part(rng, variables, depth):
    """Return the terms of a population part or of a group term, with or without an intercept."""
    terms = generate_terms(rng, variables, depth)
    if depth > 1 and rng.random() < 0.2:
        terms += " - " + choose_option(rng, [*variables, *map(":".join, combinations(variables, 2))])
    templates = ["{}"] * 5 + ["1 + {}", "0 + {}", "0 + {}", "{} - 1", "0 + Intercept + {}"]
    return choose_option(rng, templates).format(terms)


def generate_case(seed, *, hierarchical=False):
    """Return the case for `seed`. With `hierarchical`, it has only what formulaic can check."""
    rng = np.random.default_rng(seed)
    name_pool = choose_option(rng, [*COLLIDING_NAMES, list("ABDxzw"), list("ABDxzw")])
    names = rng.permutation(name_pool)[:4].tolist()
    columns = {
        "y": rng.normal(size=ROW_COUNT).round(3),
        "exposure": rng.uniform(1, 2, ROW_COUNT).round(3),
        "g": generate_labels(rng, list("pqrs")),
        "h": generate_labels(rng, [3, 10, 20]).astype(int),
    }
    variables, stored_contrasts = [], {}
    for name in names:
        kind = choose_option(rng, COLUMN_KINDS)
        columns[name], term = generate_column(rng, name, kind)
        variables.append(term)
        if kind == "category" and not hierarchical and rng.random() < 0.4:
            stored_contrasts[name] = generate_contrasts(rng, len(columns[name].categories))
    frame = pd.DataFrame(columns)
    generate = generate_hierarchical_part if hierarchical else generate_part
    population = generate(rng, variables, 2)
    if not hierarchical:
        population += choose_option(rng, [""] * 7 + [" + offset(log(exposure))"])
        if rng.random() < 0.1:
            frame.loc[rng.choice(ROW_COUNT, 3), "y"] = np.nan
    group_terms = []
    for grouping in choose_option(rng, [[], [], ["g"], ["g"], ["g", "h"], ["g:h"], ["g/h"], ["h", "g:h"]]):
        terms = "1" if rng.random() < 0.25 else generate(rng, variables, rng.integers(2))
        if "Intercept" not in population:  # only then does brms know the name
            terms = terms.replace("Intercept + ", "")
        elif rng.random() < 0.5 and "Intercept" not in terms:
            terms = f"0 + Intercept + {choose_option(rng, variables)}"
        group_terms.append((terms, choose_option(rng, ["|", "|", "||"]), grouping))
    coding = choose_option(rng, ["sum", "treatment", *CODINGS])
    dpar = "sigma" if "sigma" not in names and rng.random() < 0.15 else "mu"
    return Case(seed, frame, population, group_terms, coding, stored_contrasts, dpar)
