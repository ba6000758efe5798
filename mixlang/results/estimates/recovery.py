"""Parameter recovery: the estimates from simulated data, compared with the true values."""

from collections.abc import Mapping
from typing import Unpack

import numpy as np
import pandas as pd

from mixlang.common.errors import MixlangError
from mixlang.ir.evaluate import Draws
from mixlang.ir.model import CheckedModel
from mixlang.results.simulation.parameter_values import parse_parameter_values
from mixlang.results.summary_table import SummaryOptions, summarize_draws
from mixlang.results.variables import collect_variables


def summarize_recovery(
    model: CheckedModel, draws: Draws, truth: object, **options: Unpack[SummaryOptions]
) -> pd.DataFrame:
    """Summarize the `draws` of the scalars in `truth`.

    `z` is the error in posterior sds, and `covered` is whether the outer quantiles contain the true value.
    """
    true_values = _parse_true_values(model, truth)
    scalars = (
        pair
        for variable in collect_variables(model, draws)
        for pair in zip(variable.names, variable.values.T, strict=True)
    )
    if not (columns := {name: values for name, values in scalars if name in true_values}):
        fix = 'pass what model.simulate returned, or a dict such as {"sigma": 2}'
        raise MixlangError("`truth` holds the true values of none of the fit's parameters.", fix=fix)
    table = summarize_draws(np.column_stack(list(columns.values())), list(columns), **options)
    if not options.get("summary", True):
        return table
    bounds = table.iloc[:, 2:]
    table.insert(0, "Truth", [true_values[name] for name in columns])
    table["z"] = (table["Estimate"] - table["Truth"]) / table["Est.Error"]
    if len(bounds.columns) > 1:
        table["covered"] = table["Truth"].between(bounds.min(axis=1), bounds.max(axis=1))
    return table


def _parse_true_values(model: CheckedModel, truth: object) -> Mapping[str, float]:
    if isinstance(truth, pd.DataFrame):  # it may be simulated from a richer model than the one fitted
        return dict(truth.attrs.get("params", {}))
    true_draws = {name: value[None] for name, value in parse_parameter_values(model, truth).items()}
    scalars = (
        pair
        for variable in collect_variables(model, true_draws)
        for pair in zip(variable.names, variable.values[0], strict=True)
    )
    return {name: float(value) for name, value in scalars if not np.isnan(value)}
