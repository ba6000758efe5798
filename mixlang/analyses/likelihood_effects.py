"""Marginal means, contrasts and slopes of a likelihood fit: the posterior's code under the delta method."""

from collections.abc import Callable, Mapping
from typing import Any

import pandas as pd

from mixlang.analyses.marginal_effects.estimates import EffectTable, compute_marginal_means, compute_slopes
from mixlang.inference.likelihood.estimate import LikelihoodEstimate
from mixlang.ir.model import CheckedModel
from mixlang.results.likelihood.delta_method import DeltaMethod, restrict_to_mean_range, wrap_draws
from mixlang.results.likelihood.prediction import reject_draw_options


def summarize_effects(
    compute: Callable[..., pd.DataFrame],
    model: CheckedModel,
    estimate: LikelihoodEstimate,
    level: float,
    options: Mapping[str, Any],
) -> pd.DataFrame:
    """Apply `compute` with `options` to `estimate`, and add Wald intervals of coverage `level`."""
    reject_draw_options(options)
    # A slope is itself a finite difference, whose rounding error needs the larger step.
    is_slope = compute is compute_slopes or options.get("slope") is not None
    delta = DeltaMethod(model, estimate, 1e-3 if is_slope else 1e-5, is_predictive=True)
    values = compute(model, wrap_draws(delta.draws), summary=False, **options)
    include_tests = compute is not compute_marginal_means
    summary = delta.summarize_values(values.to_numpy(), values.columns, level, include_tests=include_tests)
    if not include_tests and options.get("dpar") is None and options.get("scale", "response") == "response":
        summary = restrict_to_mean_range(summary, model, level)
    table = EffectTable(summary)
    notes = [*values.attrs["notes"], "Intervals and tests are Wald's, with no adjustment for multiplicity."]
    if table["Est.Error"].isna().any():
        notes.append(
            "An estimate has no error if it depends on conditional modes or an unidentified parameter."
        )
    table.attrs = {**values.attrs, "notes": tuple(notes)}
    return table
