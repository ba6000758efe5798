"""Queries on the clauses of likelihoods: each row's weight, and the imputed and auxiliary parameters."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from mixlang.common.arrays import Bools, Floats
from mixlang.common.errors import MixlangError
from mixlang.ir.distributions import iter_argument_exprs
from mixlang.ir.expressions import AxisData, find_refs
from mixlang.ir.model import CheckedModel, Likelihood


def find_subset_rows(likelihood: Likelihood, axis_data: AxisData) -> Bools:
    """Return the mask of the rows of `axis_data` that pass the `where` clause of `likelihood`."""
    if likelihood.condition is None:
        return np.ones(axis_data.size, bool)
    return np.asarray(axis_data.values[likelihood.condition] != 0)


def find_observed_rows(likelihood: Likelihood, axis_data: AxisData) -> Bools:
    """Return the mask of the rows of `axis_data` that are in the subset and have the outcome."""
    rows = find_subset_rows(likelihood, axis_data)
    return rows if likelihood.missing is None else rows & (axis_data.values[likelihood.missing] == 0)


def compute_row_weights(likelihood: Likelihood, axis_data: AxisData) -> Floats | None:
    """Return the factor of each row's log density, or None if `likelihood` counts every row once."""
    if not likelihood.row_keys:
        return None
    weights = 1.0 if likelihood.weight is None else axis_data.values[likelihood.weight]
    return np.where(find_observed_rows(likelihood, axis_data), weights, 0.0)


def select_weighted_rows(
    likelihood: Likelihood, axis_data: AxisData
) -> tuple[Likelihood, AxisData, Floats | None]:
    """Return `likelihood` without weights, the rows of positive weight, and any weights other than 1."""
    if (weights := compute_row_weights(likelihood, axis_data)) is None:
        return likelihood, axis_data, None
    rows = np.flatnonzero(weights)
    unweighted = replace(likelihood, weight=None, condition=None, missing=None)
    return unweighted, axis_data.take(rows), None if (weights[rows] == 1).all() else weights[rows]


def find_imputed_parameters(model: CheckedModel) -> set[str]:
    """Return the vectors of missing values in `model`, whose priors are the likelihoods of their columns."""
    spans = {likelihood.span for likelihood in model.likelihoods if likelihood.missing}
    return {prior.names[0] for prior in model.priors if prior.span in spans}


def find_auxiliary_parameters(model: CheckedModel) -> set[str]:
    """Return the parameters of the auxiliary likelihoods of `model`, which describe predictors."""
    distributions = (likelihood.distribution for likelihood in model.likelihoods if likelihood.is_auxiliary)
    return {ref.name for node in distributions for ref in find_refs(*iter_argument_exprs(node))}


def reject_measured_vectors(model: CheckedModel, vectors: Collection[str], purpose: str) -> None:
    """Raise if an auxiliary likelihood measures one of `vectors`, which `purpose` takes from its prior."""
    for name in sorted(find_auxiliary_parameters(model).intersection(vectors)):
        raise MixlangError(
            f"{purpose} would ignore the measurements of `{name}`.",
            next(likelihood.span for likelihood in model.likelihoods if likelihood.is_auxiliary),
            "use the fitted rows with their own values, or a formula with a single `me()` column",
        )
