"""Checks that results are invariant under renaming, relabelling, row order, column type, and save then load.

Run `python -m tests.generated.invariance --count N`. Each case is fitted once. Its draws are transferred to
each transformed model, so that results must agree to rounding error. The model under all transformations is
also sampled, and must agree within Monte Carlo error.
"""

import argparse
import sys
import tempfile
import traceback
import warnings
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import mixlang
from tests.generated.invariance_cases import TRANSFORMATIONS, apply_all, generate_case

FIT_OPTIONS = {"chains": 2, "warmup": 300, "draws": 300, "cores": 1, "progress": False}
MAX_Z = 5.5  # two-sided probability 4e-8 for each of several thousand comparisons


def get_level_keys(case, checked, dimension):
    """Return an identifier of each level of `dimension` that no transformation changes."""
    labels = checked.design.dimensions[dimension].labels
    indices = checked.design_spec.dimension_indices.get(dimension)
    if not indices:
        return list(range(len(labels)))
    # A level is identified by the first source row that has it, under any of its index columns.
    row_ids, keys = get_row_ids(case, checked), np.full(len(labels), np.inf)
    for key, codes in checked.design.rows.codes.items():
        if (lookup := checked.design_spec.index_specs[key]).dimension == dimension:
            np.minimum.at(keys, codes, row_ids * len(indices) + indices.index(lookup.key))
    if np.isinf(keys).all():  # a parent level, which only a prior indexes
        role = next(role for role in case.data if case.get_name(role) == indices[0][0].name)
        originals = {new: str(old) for old, new in case.labels.get(role, {}).items()}
        return [originals.get(label, label) for label in labels]
    return keys.tolist()


def get_row_ids(case, checked):
    return case.data.index.to_numpy()[checked.table.row_numbers - 1]


def transfer_draws(case, fit, variant, checked):
    """Return a `Fit` of `checked`, the model of `variant`, with the draws of `fit`, the fit of `case`."""
    values = {}
    for source, target in zip(
        fit.checked_model.parameters.values(), checked.parameters.values(), strict=True
    ):
        draws = fit.posterior.values[source.name]
        if source.dimension is not None and source.kind == "free":
            keys = get_level_keys(case, fit.checked_model, source.dimension)
            draws = draws[
                ..., [keys.index(key) for key in get_level_keys(variant, checked, target.dimension)]
            ]
        values[target.name] = draws
    return mixlang.Fit(checked, replace(fit.posterior, values=values), fit.model)


def sort_rows(table):
    """Return the rows of `table` in an order that does not depend on their labels."""
    values = np.asarray(table, float)
    return values[np.lexsort(np.round(values, 6).T[::-1])]


def collect_results(case, fit, directory):
    """Return each result of `fit` as an array in a canonical order, or None where it is refused."""
    row_order = np.argsort(get_row_ids(case, fit.checked_model))
    new_rows = case.data.loc[np.sort(get_row_ids(case, fit.checked_model))[[7, 2, 2, 20]]]
    newdata = case.export_rows(new_rows, directory / "newdata")

    def order_by_row(table):
        return table.to_numpy(float).reshape(len(row_order), -1)[row_order]

    def collect_groups(tables):
        return sort_rows(tables.to_frame()) if tables else []

    methods = {
        "nobs": lambda: fit.nobs,
        "fixef": lambda: sort_rows(fit.fixef()),
        "parameters": lambda: sort_rows(fit.parameters()),
        "ranef": lambda: collect_groups(fit.ranef()),
        "coef": lambda: collect_groups(fit.coef()),
        "VarCorr": lambda: sort_rows(np.vstack([group.sd for group in fit.VarCorr().values()] or [[0]])),
        "prior_summary": lambda: sort_rows(fit.prior_summary().select_dtypes(float)),
        "fitted": lambda: order_by_row(fit.fitted()),
        "fitted, linear": lambda: order_by_row(fit.fitted(scale="linear")),
        "fitted, new data": lambda: fit.fitted(newdata),
        "fitted, no groups": lambda: fit.fitted(newdata, groups="none"),
        "residuals": lambda: order_by_row(fit.residuals()),
        "log_lik": lambda: order_by_row(fit.log_lik().T),
        "loo": lambda: order_by_row(fit.loo().pointwise),
        "waic": lambda: fit.waic().elpd,
    }
    if "censored" not in case.roles:  # the R2 of censored rows depends on random draws
        methods["bayes_R2"] = fit.bayes_R2
    for role in sorted(case.roles & {"A", "C"}):
        methods[f"marginal_means {role}"] = partial(fit.marginal_means, case.get_name(role))
        methods[f"contrasts {role}"] = partial(fit.contrasts, case.get_name(role), method="successive")
    if "g" in case.roles:
        methods["marginal_means g"] = lambda: sort_rows(fit.marginal_means(case.get_name("g")))
    for role in sorted(case.roles & {"x", "z"}):
        methods[f"slopes {role}"] = partial(fit.slopes, case.get_name(role))
    return {name: evaluate_result(method) for name, method in methods.items()}


def evaluate_result(method):
    try:
        return np.asarray(method(), float)
    except mixlang.MixlangError:
        return None


def compare_results(expected, actual):
    """Yield the name of each result in `actual` that differs from `expected`."""
    for name, values in expected.items():
        other = actual[name]
        if values is None or other is None:
            if values is not other:
                yield f"{name} is refused for only one of the two"
        elif values.shape != other.shape or not np.allclose(values, other, 1e-6, 1e-7, equal_nan=True):
            yield f"{name} differs"


def compare_posteriors(expected_fit, fit):
    """Yield each parameter whose mean differs by more than `MAX_Z` Monte Carlo standard errors."""
    difference = fit.parameters()["Estimate"] - expected_fit.parameters()["Estimate"]
    error = np.hypot(*(each.diagnostics().parameters["MCSE"] for each in (expected_fit, fit)))
    for name, z in (difference / error).items():
        if abs(z) > MAX_Z:
            yield f"the posterior mean of {name} differs by {z:.1f} standard errors"


def check_round_trip(case, fit, directory):
    """Yield each result that saving and loading `fit` changes, labels and random draws included."""
    fit.save(directory / "fit.nc")
    loaded = mixlang.load(directory / "fit.nc")
    yield from compare_results(
        collect_results(case, fit, directory), collect_results(case, loaded, directory)
    )
    for method in ("parameters", "fixef", "fitted", "posterior_predict"):
        if not pd.DataFrame.equals(getattr(fit, method)(), getattr(loaded, method)()):
            yield f"{method} differs"


def check_variant(case, fit, expected, variant, directory, *, resample):
    table = variant.export_rows(variant.data, directory / "data")
    model = variant.create_model(table)
    transferred = transfer_draws(case, fit, variant, model.build_checked_model(table))
    yield from compare_results(expected, collect_results(variant, transferred, directory))
    if resample:
        yield from compare_posteriors(transferred, model.fit(table, seed=fit.seed + 1, **FIT_OPTIONS))
        yield from (f"after loading, {text}" for text in check_round_trip(variant, transferred, directory))


def check_case(seed, transformations=TRANSFORMATIONS):
    """Return a description of each failure of the case that `seed` generates."""
    case, failures = generate_case(np.random.default_rng(seed)), []
    with tempfile.TemporaryDirectory() as name, warnings.catch_warnings():
        warnings.simplefilter("ignore", mixlang.MixlangWarning)
        directory = Path(name)
        fit = case.create_model(case.data).fit(case.data, seed=seed, **FIT_OPTIONS)
        expected = collect_results(case, fit, directory)
        for transform in transformations:
            variant = transform(case, np.random.default_rng([seed, TRANSFORMATIONS.index(transform)]))
            try:
                problems = list(
                    check_variant(case, fit, expected, variant, directory, resample=transform is apply_all)
                )
            except Exception:  # a crash is a failure of this variant, and the others still run
                problems = [traceback.format_exc(limit=-2)]
            if problems:
                title = f"seed {seed}, {transform.__name__}, {variant.container}: {variant.format_source()}"
                failures.append("\n  ".join([f"{title} {variant.options or ''}", *problems]))
    return failures


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=100, help="number of generated cases")
    parser.add_argument("--start", type=int, default=0, help="seed of the first case")
    parser.add_argument("--combined", action="store_true", help="apply the transformations only all at once")
    arguments = parser.parse_args()
    failed_count = 0
    for seed in range(arguments.start, arguments.start + arguments.count):
        if failures := check_case(seed, [apply_all] if arguments.combined else TRANSFORMATIONS):
            failed_count += 1
            print("\n".join(failures), flush=True)
    print(f"{arguments.count} cases, {failed_count} failed")
    return int(failed_count > 0)


if __name__ == "__main__":
    sys.exit(main())
