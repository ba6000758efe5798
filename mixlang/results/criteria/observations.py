"""The observations that a criterion scores, and their alignment between two criteria."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from mixlang.common.arrays import Floats, Ints
from mixlang.common.errors import MixlangError
from mixlang.common.messages import format_name_list
from mixlang.data.levels import drop_unused_table_levels
from mixlang.data.table import CategoricalColumn, Column, NumericColumn, Table, format_label
from mixlang.ir.distributions import (
    DistributionNode,
)
from mixlang.ir.evaluate import evaluate_expression
from mixlang.ir.expressions import AxisData
from mixlang.ir.model import CheckedModel, Likelihood
from mixlang.ir.row_weights import compute_row_weights
from mixlang.results.prediction.intervals import find_censoring_intervals

DENSITY_MEASURE, MASS_MEASURE, LEFT_CENSORED_MEASURE, RIGHT_CENSORED_MEASURE, INTERVAL_MEASURE = range(5)
MEASURES = (
    "a density",
    "a probability mass",
    "a left-censored probability",
    "a right-censored probability",
    "the probability of an interval",
)
SAME_ROWS_FIX = (
    "fit both models to the same rows; `where` and `missing drop` can each leave out different ones"
)


@dataclass(frozen=True, eq=False)
class ObservedOutcome:
    """An outcome on the log-likelihood's scale: `log(y) ~ N` keeps its Jacobian, so its outcome is `y`."""

    name: str
    values: Column
    measures: NDArray[np.int8]  # each row's index in `MEASURES`


@dataclass(frozen=True, eq=False)
class Observations:
    """The outcomes and the fitted rows of one model."""

    outcomes: tuple[ObservedOutcome, ...]
    table: Table
    source_row_count: int  # before `where` and `missing drop`
    loo_conditions: frozenset[str] = frozenset()  # the rows that a dependent row's score is conditioned on


def collect_observations(model: CheckedModel) -> Observations:
    """Return the outcomes of `model`, sorted by name, with its fitted rows."""
    outcomes = [
        outcome
        for likelihood in model.response_likelihoods
        for outcome in _collect_outcomes(model, likelihood)
    ]
    for likelihood in model.response_likelihoods:
        # Criteria are comparable only under equal weights, so these count as one more outcome.
        weights = compute_row_weights(likelihood, model.design.rows)
        if weights is not None and (weights != 1).any():
            name = f"{likelihood.name} (weights, total {weights.sum():.10g})"
            outcomes.append(ObservedOutcome(name, NumericColumn(weights), np.zeros(len(weights), np.int8)))
    source_row_count = len(model.table) + model.rows_filtered + model.rows_dropped
    outcomes.sort(key=lambda outcome: outcome.name)
    conditions = frozenset(
        likelihood.dependence.structure.loo_condition
        for likelihood in model.likelihoods
        if likelihood.dependence
    )
    return Observations(tuple(outcomes), get_fitted_table(model), source_row_count, loo_conditions=conditions)


def get_fitted_table(model: CheckedModel) -> Table:
    """Return the table of `model` without the labels of excluded rows, which may be private."""
    return drop_unused_table_levels(model.table, model.outcome_columns)


def align_observations(
    first: Observations, second: Observations, names: tuple[str, str], scores: Sequence[Floats] = ()
) -> Ints:
    """Return the index in `second` of each row of `first`, or raise if the rows do not correspond.

    `scores` are the two fits' values for each row. Indistinguishable rows may be paired in any order if
    one fit scores them equally. `names` label the fits in errors.
    """
    model_names = format_name_list(names)
    if len(first.table) != len(second.table):
        sizes = f"{len(first.table):,} and {len(second.table):,}"
        raise MixlangError(
            f"{model_names} were fitted to different rows: {sizes} of them.", fix=SAME_ROWS_FIX
        )
    outcomes = _encode_outcomes(first, second, model_names)
    shared_codes = {
        name: _encode_jointly(column, second.table.columns[name])
        for name, column in first.table.columns.items()
        if name in second.table.columns
    }
    differing_columns = [name for name, codes in shared_codes.items() if not np.array_equal(*codes)]
    keys = _combine_codes([*outcomes, *shared_codes.values()])
    if all(np.array_equal(*codes) for codes in outcomes) and _is_recoding(
        first, second, shared_codes, differing_columns
    ):
        order = np.arange(len(first.table))
    elif np.array_equal(*np.sort(keys)):
        order = _find_row_permutation(keys, scores, model_names)
    else:
        detail = (
            f": {format_name_list(differing_columns)} differ{'s' * (len(differing_columns) == 1)}"
            if differing_columns
            else ""
        )
        raise MixlangError(
            f"{model_names} were fitted to equally many but different rows{detail}.", fix=SAME_ROWS_FIX
        )
    if _are_different_subsets(first, second) and len(np.unique(keys[0])) < len(order):
        raise MixlangError(
            f"{model_names} were fitted to different rows of {first.table.origin}.", fix=SAME_ROWS_FIX
        )
    _validate_measures(first, second, order, names)
    return order


def _collect_outcomes(model: CheckedModel, likelihood: Likelihood) -> list[ObservedOutcome]:
    rows = model.design.rows
    measures = classify_row_measures(likelihood.distribution, rows.values[likelihood.outcomes[0]], rows)
    if likelihood.log_jacobian is not None and len(likelihood.columns) == len(likelihood.outcomes):
        return [ObservedOutcome(name, model.table.columns[name], measures) for name in likelihood.columns]
    if likelihood.categories and len(likelihood.outcomes) == 1:
        codes = rows.values[likelihood.outcomes[0]].astype(np.int64)
        return [ObservedOutcome(likelihood.name, CategoricalColumn(codes, likelihood.categories), measures)]
    names = likelihood.outcomes if len(likelihood.outcomes) > 1 else (likelihood.name,)
    keys = zip(names, likelihood.outcomes, strict=True)
    return [ObservedOutcome(name, NumericColumn(rows.values[key]), measures) for name, key in keys]


def classify_row_measures(
    distribution: DistributionNode, outcome: Floats, rows: AxisData
) -> NDArray[np.int8]:
    """Return the index in `MEASURES` of what `distribution` assigns to `outcome` in each of `rows`."""
    if not distribution.children:
        spec = distribution.family_spec
        is_mass = distribution.is_discrete | np.isin(outcome, spec.point_masses if spec else ())
        return np.where(is_mass, MASS_MEASURE, DENSITY_MEASURE).astype(np.int8)
    measures = classify_row_measures(distribution.children[0], outcome, rows)
    if distribution.zero_probability is not None:
        measures[outcome == 0] = MASS_MEASURE
    censored_measures = (LEFT_CENSORED_MEASURE, RIGHT_CENSORED_MEASURE)
    for measure, flag in zip(censored_measures, distribution.censoring_flags, strict=True):
        if flag is not None:
            measures[np.broadcast_to(evaluate_expression(flag, rows, {})[0] != 0, rows.size)] = measure
    measures[find_censoring_intervals(distribution, rows)[0]] = INTERVAL_MEASURE
    return measures


def _encode_outcomes(first: Observations, second: Observations, model_names: str) -> list[Ints]:
    names = [[outcome.name for outcome in observations.outcomes] for observations in (first, second)]
    if len(names[0]) == len(names[1]):
        codes = [
            _encode_jointly(a.values, b.values) for a, b in zip(first.outcomes, second.outcomes, strict=True)
        ]
        if names[0] == names[1] or all(np.array_equal(*np.sort(pair)) for pair in codes):
            return codes
    raise MixlangError(
        f"{model_names} predict different outcomes: {format_name_list(names[0])} against "
        f"{format_name_list(names[1])}.",
        fix="compare models of one outcome; write a transformation in the model, as in log(y[i]) ~ N(...), "
        "so that its Jacobian is kept",
    )


def _encode_jointly(first: Column, second: Column) -> Ints:
    """Return a row of codes for `first` and one for `second`, equal where the values are, up to rounding."""
    if isinstance(first, NumericColumn) and isinstance(second, NumericColumn):
        unique_values, inverse = np.unique(np.stack([first.values, second.values]), return_inverse=True)
        is_new_value = np.diff(unique_values) > 1e-14 * np.abs(unique_values[1:])
        return np.concatenate([[0], np.cumsum(is_new_value)])[inverse]
    labels = [column.to_categorical() for column in (first, second)]
    levels = pd.Index(list(dict.fromkeys(map(format_label, labels[0].levels + labels[1].levels))))
    return np.stack(
        [levels.get_indexer(pd.Index(categorical.levels))[categorical.codes] for categorical in labels]
    )


def _combine_codes(codes: Sequence[NDArray[Any]]) -> Ints:
    """Return one code for each distinct combination of `codes`."""
    keys = np.zeros(codes[0].shape, np.int64)
    for column in codes:
        keys = pd.factorize((keys * (column.max() + 1) + column).ravel())[0].reshape(keys.shape)
    return keys


def _is_recoding(
    first: Observations, second: Observations, shared_codes: Mapping[str, Ints], names: list[str]
) -> bool:
    """Return whether the columns `names` differ only by centring, rescaling or relabelling, row for row."""
    if names and not np.array_equal(first.table.row_numbers, second.table.row_numbers):
        return False
    for name in names:
        is_numeric = all(
            isinstance(observations.table.columns[name], NumericColumn) for observations in (first, second)
        )
        ranks = [
            np.unique(codes, return_inverse=True)[1] if is_numeric else pd.factorize(codes)[0]
            for codes in shared_codes[name]
        ]
        # The same values in another order are other rows, or the same rows reordered, but no recoding.
        if not np.array_equal(ranks[0], ranks[1]) or np.array_equal(*np.sort(shared_codes[name])):
            return False
    return True


def _find_row_permutation(keys: Ints, scores: Sequence[Floats], model_names: str) -> Ints:
    orders = np.argsort(keys, axis=1, kind="stable")
    is_tied = np.diff(keys[0, orders[0]]) == 0
    sorted_scores = (values[order] for values, order in zip(scores, orders, strict=False))
    if is_tied.any() and not any(
        np.allclose(x[1:][is_tied], x[:-1][is_tied], 1e-9, 0) for x in sorted_scores
    ):
        raise MixlangError(
            f"{model_names} have their rows in different orders, and the columns that both use "
            "do not tell which row is which.",
            fix="fit both models to the same table, in the same order",
        )
    order: Ints = orders[1][np.argsort(orders[0])]
    return order


def _are_different_subsets(first: Observations, second: Observations) -> bool:
    """Return whether the fits use different rows of one table. Their values may agree by chance."""
    is_same_source = (first.source_row_count, first.table.origin) == (
        second.source_row_count,
        second.table.origin,
    )
    return is_same_source and not np.array_equal(first.table.row_numbers, second.table.row_numbers)


def _validate_measures(
    first: Observations, second: Observations, order: Ints, names: tuple[str, str]
) -> None:
    for a, b in zip(first.outcomes, second.outcomes, strict=True):
        if len(mismatches := np.flatnonzero(a.measures != b.measures[order])):
            row = mismatches[0]
            raise MixlangError(
                f"For `{a.name}` in row {first.table.row_numbers[row]}, `{names[0]}` gives "
                f"{MEASURES[a.measures[row]]} and `{names[1]}` {MEASURES[b.measures[order[row]]]}, which "
                "are not on one scale.",
                fix="compare discrete models with discrete ones, and continuous with continuous ones that "
                "are censored alike",
            )
