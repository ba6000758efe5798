"""The reported, estimated and pooled effects of a meta-analysis, as a figure."""

from statistics import NormalDist

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from mixlang.analyses.marginal_effects.estimates import compute_marginal_means
from mixlang.common.errors import MixlangError
from mixlang.common.messages import suggest_names
from mixlang.data.pandas_export import to_dataframe
from mixlang.data.table import format_label
from mixlang.inference.posterior import Posterior
from mixlang.ir.evaluate import evaluate_expression
from mixlang.ir.expressions import find_refs
from mixlang.ir.model import CheckedModel
from mixlang.plots.intervals import MAX_LABELED_ROWS
from mixlang.plots.meta_analysis import plot_study_forest


def plot_meta_analysis(
    model: CheckedModel,
    posterior: Posterior,
    estimated: pd.DataFrame,
    label: str | None,
) -> Figure:
    """Plot the rows of `model`, named by the column `label`, with their `estimated` expectations."""
    likelihood, rows, data = model.likelihoods[0], model.design.rows, to_dataframe(model.table)
    distribution = likelihood.distribution
    scale = None if distribution.children or distribution.location is None else distribution.scale
    if len(model.likelihoods) > 1 or likelihood.row_keys or scale is None or find_refs(scale):
        message = (
            "A meta-analysis plot needs one unweighted, fully observed outcome with known standard errors."
        )
        raise MixlangError(
            message, likelihood.span, "write `y[i] ~ N(theta[i], se[i])` or `y | se(se) ~ ...`"
        )
    if len(data) >= MAX_LABELED_ROWS:
        message = f"The data has {len(data):,} rows, and the plot labels at most {MAX_LABELED_ROWS - 1}."
        raise MixlangError(message, fix='write plot("ranef")')
    if label is None:
        label = next((effect.group for effect in model.group_effects if effect.group in data), None)
    elif label not in list(model.table.columns):
        message = f"`label` must name a column that the model uses, got {label!r}."
        raise MixlangError(message, fix=suggest_names(str(label), model.table.columns))
    labels = list(map(format_label, model.table.row_numbers.tolist() if label is None else data[label]))
    values = np.asarray(rows.values[likelihood.outcomes[0]], float)
    margins = NormalDist().inv_cdf(0.975) * evaluate_expression(scale, rows, {})[0]
    reported = pd.DataFrame({"Estimate": values, "Q2.5": values - margins, "Q97.5": values + margins})
    pooled = compute_marginal_means(model, posterior)
    notes = [f"Pooled row. {pooled.attrs['notes'][0]}", *pooled.attrs["notes"][1:]]
    return plot_study_forest(labels, reported, estimated, pd.DataFrame(pooled), notes, likelihood.name)
