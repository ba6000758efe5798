"""Marginal means, contrasts and slopes of generated designs, against two oracles on the same draws.

One averages `posterior_epred` over an explicit grid. The other is emmeans, in one Rscript process.
Run `python -m tests.generated.effects --count 200`; `--no-r` skips emmeans. All data are simulated.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import warnings
from dataclasses import dataclass
from functools import partial
from itertools import combinations, product
from pathlib import Path

import numpy as np
import pandas as pd

import mixlang

DRAW_COUNT = 6
LABEL_SETS = (
    ["placebo", "low", "high", "max"],
    ["10", "9", "100", "2"],
    ["b", "B2", "a", "c c"],
    [30, 4, 100, 7],
)
FAMILIES = {"gaussian": "identity", "poisson": "log", "bernoulli": "logit"}
CROSSED_TERMS = ("A + B + x", "A * B + x", "A * x + B", "A * B * x", "0 + A + B + x", "A + B + x + I(x^2)")
NESTED_TERMS = ("A / S + B + x", "A / S + A:x + B", "A * B + A:S + x", "A + S + B + x")
GROUP_TERMS = ("", "", "(1 | g)", "(1 + x | g)", "(1 | g/h)", "(1 | g) + (1 | h)")

EMMEANS_SCRIPT = """
suppressMessages({library(emmeans); library(jsonlite)})
paths <- commandArgs(trailingOnly = TRUE)
compute <- function(case) {
  data <- as.data.frame(case$data)
  for (name in names(case$levels)) data[[name]] <- factor(data[[name]], case$levels[[name]])
  formula <- as.formula(paste("~", case$terms))
  design <- model.matrix(formula, data)
  draws <- qr.coef(qr(design), t(case$linear))
  draws[is.na(draws)] <- 0
  colnames(draws) <- NULL
  grid <- qdrg(formula, data, mcmc = t(draws), link = case$link, at = as.list(case$at))
  if (case$scale == "response" && case$link != "identity") grid <- regrid(grid)
  by <- if (length(case$by)) case$by
  means <- emmeans(grid, case$of, by = by)
  differences <- contrast(means, case$method, by = by)
  get_draws <- function(x) t(x@post.beta %*% t(x@linfct))
  tables <- list(means = means, contrasts = differences, trends = contrast(means, "poly", by = by),
                 custom = contrast(means, list(custom = case$weights), by = by))
  if (case$has_interaction) {
    tables$interactions <- contrast(means, interaction = c(case$method, "consec"), by = NULL)
  }
  results <- lapply(tables, get_draws)
  if (case$link != "identity") {
    linked <- if (case$scale == "response") regrid(means, transform = case$link) else means
    results$ratios <- exp(get_draws(contrast(linked, case$method, by = by)))
  }
  if (case$scale == "linear" || case$link == "identity") {
    shift_means <- function(shift) {
      at <- list(x = (if (length(case$at)) case$at$x else mean(data$x)) + shift)
      shifted <- emmeans(qdrg(formula, data, mcmc = t(draws), at = at), case$of, by = by)
      get_draws(contrast(shifted, case$method, by = by))
    }
    results$slope_contrasts <- shift_means(0.5) - shift_means(-0.5)  # exact up to quadratic terms
  }
  results
}
cases <- fromJSON(paths[1], simplifyDataFrame = FALSE)
results <- lapply(cases, function(case) suppressMessages(compute(case)))
write_json(results, paths[2], digits = I(17))
"""


@dataclass(frozen=True)
class Case:
    """A fit with prior draws, and one request. `levels` holds each factor's expected order."""

    seed: int
    fit: mixlang.Fit
    data: pd.DataFrame
    levels: dict
    terms: str
    group_terms: str
    family: str
    of: str
    by: list
    method: str
    options: dict

    def __str__(self):
        model = f"y ~ {self.terms} + {self.group_terms or 1}, {self.family}"
        return f"seed {self.seed}: {model}; of={self.of}, by={self.by}, {self.method}, {self.options}"


def choose_option(rng, options):
    return options[rng.integers(len(options))]


def generate_design(rng, *, reuses_site_labels):
    """Return unbalanced rows: sites S in A, rooms h in schools g, and B crossed with all of them."""
    a_labels, b_labels = (choose_option(rng, LABEL_SETS)[: rng.integers(2, 5)] for _ in range(2))
    b_labels = [False, True] if rng.random() < 0.25 else b_labels
    sites = [(a, k) for a in a_labels for k in range(rng.integers(2, 4))]
    sites = [(a, f"s{k if reuses_site_labels else 20 - index}") for index, (a, k) in enumerate(sites)]
    cells = [(a, site, b) for (a, site), b in product(sites, b_labels) for _ in range(rng.integers(3, 6))]
    data = pd.DataFrame(cells, columns=["A", "S", "B"]).sample(frac=1, random_state=rng, ignore_index=True)
    rooms = np.resize(np.arange(7), len(data))
    data["h"], data["g"] = [f"room{k}" for k in rooms], np.array(list("qqqpprr"))[rooms]
    data["x"] = rng.normal(1, 0.5, len(data))
    levels = {name: sorted(set(data[name])) for name in ("S", "g", "h")}
    for name, labels in (("A", a_labels), ("B", b_labels)):
        if isinstance(labels[0], bool):
            levels[name] = labels
        elif isinstance(labels[0], int) or rng.random() < 0.6:
            levels[name] = list(map(str, labels))
            data[name] = pd.Categorical(
                data[name].astype(str), [*levels[name], "unused"][: rng.integers(4, 6)]
            )
        else:
            levels[name] = sorted(labels, key=int if labels[0].isdigit() else str)
            if labels[0].isdigit():  # text that is all numerals would be read as numbers
                data[name] = pd.Categorical(data[name], levels[name])
    return data, levels


def generate_case(seed):
    rng = np.random.default_rng(seed)
    terms = choose_option(rng, CROSSED_TERMS + NESTED_TERMS)
    data, levels = generate_design(rng, reuses_site_labels="+ S" not in terms and rng.random() < 0.4)
    family, group_terms = choose_option(rng, list(FAMILIES)), choose_option(rng, GROUP_TERMS)
    data["y"] = rng.integers(2, size=len(data)) + (family == "gaussian") * rng.normal(size=len(data))
    priors = [mixlang.prior("normal(0, 0.4)", name) for name in ("b", "sd")[: 1 + bool(group_terms)]]
    formula = f"y ~ {terms}" + f" + {group_terms}" * bool(group_terms)
    model = mixlang.formula(
        formula, data, family=family, coding=choose_option(rng, ["sum", "treatment"]), priors=priors
    )
    fit = model.fit(prior_only=True, chains=1, draws=DRAW_COUNT, seed=seed, progress=False)
    if rng.random() < 0.15:
        with tempfile.TemporaryDirectory() as directory:
            fit.save(Path(directory, "fit.nc"))
            fit = mixlang.load(Path(directory, "fit.nc"))
    groups = [name for name in "gh" if name in group_terms]
    has_unique_sites = "S" in terms and data.groupby("S")["A"].nunique().max() == 1
    of = choose_option(rng, ["A", "A", "B", *groups, *["S"] * int(has_unique_sites)])
    by = choose_option(rng, [[], ["A" if of == "B" else "B"]])
    options = {"scale": choose_option(rng, ["response", "linear"])}
    options |= choose_option(rng, [{}, {"at": {"x": round(rng.normal(), 2)}}])
    options |= choose_option(rng, [{}, {"target": "given"}]) if groups else {}
    method = choose_option(rng, ["pairwise", "reference", "successive"])
    return Case(seed, fit, data, levels, terms, group_terms, family, of, by, method, options)


def build_grid(case):
    """Return the grid's rows with a `weight` column, and the `groups` argument that goes with them."""
    data = case.data
    sites = data[["A", "S"] if "S" in case.terms else ["A"]].drop_duplicates()
    sites["weight"] = 1 / sites.groupby("A", observed=True)["A"].transform("size")
    grid = sites.merge(data[["B"]].drop_duplicates(), how="cross")
    names = [name for name in "gh" if name in case.group_terms]
    given = names if case.options.get("target") or case.of == "h" else ["g"] * (case.of == "g")
    if given:
        grid = grid.merge(data[given].drop_duplicates(), how="cross")
    grid["x"] = case.options.get("at", {}).get("x", data["x"].mean())
    return grid, "all" if given == names else given


def average_grid(case, shift=0.0):
    """Return the draws of each cell's mean, keyed in level order, with `shift` added to x."""
    grid, groups = build_grid(case)
    predict = case.fit.posterior_epred if case.options["scale"] == "response" else case.fit.posterior_linpred
    values = predict(grid.assign(x=grid["x"] + shift), groups=groups).to_numpy()
    names, means = [case.of, *case.by], {}
    for key in product(*(case.levels[name] for name in names)):
        weights = grid["weight"].to_numpy() * (grid[names].astype(object) == list(key)).all(axis=1).to_numpy()
        means[key] = values @ weights / weights.sum()
    return means


def format_level(level):
    return str(int(level)) if isinstance(level, bool) else str(level)


def compute_expected_contrasts(case, means):
    levels = case.levels[case.of]
    pairs = {
        "pairwise": list(combinations(levels, 2)),
        "reference": [(level, levels[0]) for level in levels[1:]],
        "successive": list(zip(levels[1:], levels, strict=False)),
    }[case.method]
    return {
        (f"{format_level(a)} - {format_level(b)}", *stratum): means[a, *stratum] - means[b, *stratum]
        for stratum in product(*(case.levels[name] for name in case.by))
        for a, b in pairs
    }


def compute_tables(case):
    fit, options = case.fit, case.options | {"summary": False}
    return {
        "means": fit.marginal_means(case.of, case.by, **options),
        "contrasts": fit.contrasts(case.of, case.by, method=case.method, **options),
        "slopes": fit.slopes("x", [case.of, *case.by], **options),
    }


def find_grid_differences(case, tables):
    """Yield a message for each of `tables` whose labels or draws differ from the explicit grid's."""
    means, above, below = (average_grid(case, shift) for shift in (0, 1e-5, -1e-5))
    slopes = {key: (above[key] - below[key]) / 2e-5 for key in means}
    oracles = {"means": means, "contrasts": compute_expected_contrasts(case, means), "slopes": slopes}
    for name, expected in oracles.items():
        keys = [key if isinstance(key, tuple) else (key,) for key in tables[name].columns]
        labels, expected_labels = ([tuple(map(format_level, key)) for key in x] for x in (keys, expected))
        values = np.column_stack(list(expected.values()))
        if labels != expected_labels:
            yield f"{case}: {name} has labels {labels}, expected {expected_labels}"
        elif not np.allclose(tables[name], values, rtol=1e-5, atol=1e-7 * (1 + np.abs(values).max())):
            yield f"{case}: {name} differs from the explicit grid"


def generate_weights(case):
    return np.random.default_rng(case.seed).normal(size=len(case.levels[case.of])).round(2).tolist()


def has_interaction(case):
    return bool(case.by) and "S" not in case.terms


def compute_further_contrasts(case):
    """Return the draws of the contrasts whose only oracle is emmeans, in its column order."""
    options = case.options | {"summary": False}
    compute = partial(case.fit.contrasts, case.of, case.by, **options)
    tables = {
        "trends": compute(method="poly"),
        "custom": compute(method={"c": dict(zip(case.levels[case.of], generate_weights(case), strict=True))}),
        "slope_contrasts": compute(method=case.method, slope="x"),
    }
    if case.family != "gaussian":
        comparison = "ratio" if case.family == "poisson" else "odds_ratio"
        tables["ratios"] = compute(method=case.method, comparison=comparison)
    if has_interaction(case):
        methods = [case.method, "successive"]
        table = case.fit.contrasts([case.of, *case.by], method=methods, interaction=True, **options)
        tables["interactions"] = reverse_column_order(table, len(case.levels[case.by[0]]) - 1)
    return tables


def reverse_column_order(table, inner_count):
    """Return the draws of `table` with its outer label varying fastest, as in emmeans."""
    return table.to_numpy().reshape(DRAW_COUNT, -1, inner_count).swapaxes(1, 2).reshape(DRAW_COUNT, -1)


def is_supported_by_emmeans(case):
    """Return whether `case` needs no group effects, and no `regrid` of nested draws, which emmeans lacks."""
    needs_regrid = case.options["scale"] == "response" and case.family != "gaussian"
    return case.of in "AB" and "target" not in case.options and not (needs_regrid and "S" in case.terms)


def create_emmeans_request(case):
    """Return the JSON input for `case`. R solves for its own coefficients from the linear predictor."""
    factors = [name for name in "ABS" if name in case.terms]
    return {
        "data": {name: case.data[name].astype(str).tolist() for name in factors}
        | {"x": case.data["x"].tolist()},
        "levels": {name: list(map(str, case.levels[name])) for name in factors},
        "linear": case.fit.posterior_linpred(groups="none").to_numpy().tolist(),
        "terms": case.terms,
        "link": FAMILIES[case.family],
        "scale": case.options["scale"],
        "at": case.options.get("at", {}),
        "of": case.of,
        "by": case.by,
        "weights": generate_weights(case),
        "has_interaction": has_interaction(case),
        "method": {"pairwise": "pairwise", "reference": "trt.vs.ctrl1", "successive": "consec"}[case.method],
    }


def find_emmeans_differences(results):
    """Yield a message for each (case, tables) in `results` whose draws differ from those of emmeans."""
    with tempfile.TemporaryDirectory() as directory:
        script, requests, responses = (Path(directory, name) for name in ("run.R", "in.json", "out.json"))
        script.write_text(EMMEANS_SCRIPT)
        requests.write_text(json.dumps([create_emmeans_request(case) for case, _ in results]))
        subprocess.run(["Rscript", script, requests, responses], check=True)
        expected_tables = json.loads(responses.read_text())
    for (case, tables), expected in zip(results, expected_tables, strict=True):
        means = reverse_column_order(tables["means"], tables["means"].shape[1] // len(case.levels[case.of]))
        actual_tables = tables | {"means": means} | compute_further_contrasts(case)
        for name, columns in expected.items():
            actual, values = np.asarray(actual_tables[name]), np.array(columns, float).T
            if actual.shape != values.shape or not np.allclose(actual, values, rtol=1e-8, atol=1e-8):
                yield f"{case}: {name} differs from emmeans"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=200)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--no-r", action="store_true")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", mixlang.MixlangWarning)
    differences, for_emmeans = [], []
    for seed in range(arguments.first_seed, arguments.first_seed + arguments.count):
        try:
            case = generate_case(seed)
            tables = compute_tables(case)
        except mixlang.MixlangError as error:
            differences.append(f"seed {seed}: {error}")
            continue
        differences += find_grid_differences(case, tables)
        if is_supported_by_emmeans(case) and not arguments.no_r:
            for_emmeans.append((case, tables))
    if for_emmeans:
        differences += find_emmeans_differences(for_emmeans)
    totals = (
        f"{arguments.count} designs, {len(for_emmeans)} also against emmeans: {len(differences)} differences"
    )
    print(*differences, totals, sep="\n")
    return int(bool(differences))


if __name__ == "__main__":
    sys.exit(main())
