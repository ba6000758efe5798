"""Summary tables of variance ratios, for a posterior and for a likelihood fit."""

from collections.abc import Callable
from typing import Unpack

import numpy as np
import pandas as pd

from mixlang.analyses.explained_variance.partition import VarianceRatios
from mixlang.analyses.marginal_effects.estimates import EffectTable
from mixlang.inference.likelihood.estimate import LikelihoodEstimate
from mixlang.ir.evaluate import Draws
from mixlang.ir.model import CheckedModel
from mixlang.results.likelihood.delta_method import DeltaMethod, compute_wald_limits
from mixlang.results.summary_table import SummaryOptions, summarize_draws

type RatioFunction = Callable[[CheckedModel, Draws, str | None], VarianceRatios]


def summarize_ratio_draws(ratios: VarianceRatios, **options: Unpack[SummaryOptions]) -> pd.DataFrame:
    """Summarize the posterior draws in `ratios`."""
    table = summarize_draws(ratios.values, ratios.labels, **options)
    return _attach_title(table, ratios, ratios.notes) if options.get("summary", True) else table


def summarize_ratio_estimates(
    compute: RatioFunction,
    model: CheckedModel,
    estimate: LikelihoodEstimate,
    response: str | None,
    level: float,
) -> pd.DataFrame:
    """Apply `compute` to `estimate`, with Wald intervals of coverage `level` on the logit scale."""
    delta = DeltaMethod(model, estimate, is_predictive=True)
    ratios = compute(model, delta.draws, response)
    table = delta.propagate_errors(ratios.values, ratios.labels)
    table.loc[table["Est.Error"] == 0, "Est.Error"] = np.nan  # a ratio on its boundary
    bounds = np.tile([0.0, 1.0], (len(table), 1))
    limits = compute_wald_limits(table["Estimate"].to_numpy(), table["Est.Error"].to_numpy(), bounds, level)
    return _attach_title(
        table.assign(**limits), ratios, (*ratios.notes, "Intervals are Wald's, on the logit scale.")
    )


def _attach_title(table: pd.DataFrame, ratios: VarianceRatios, notes: tuple[str, ...]) -> pd.DataFrame:
    table = EffectTable(table)
    table.attrs.update(title=ratios.title, scale=ratios.title, notes=notes)
    return table
