"""Marginal means, contrasts and slopes. Each is computed for every draw, and then summarised."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, Unpack, cast

import numpy as np
import pandas as pd

from mixlang.analyses.arguments import to_value_list
from mixlang.analyses.marginal_effects.contrast_weights import (
    COMPARISON_LINKS,
    MEAN_PRECISION,
    SLOPE_PRECISION,
    Comparison,
    ContrastMethod,
    apply_contrasts,
    build_contrasts,
    compute_ratios,
    describe_polynomial_weights,
)
from mixlang.analyses.marginal_effects.query import MarginalQuery, MarginalQueryOptions, build_marginal_query
from mixlang.common.arrays import Floats
from mixlang.common.errors import MixlangError
from mixlang.common.validation import validate_boolean
from mixlang.data.table import NumericColumn
from mixlang.inference.posterior import Posterior
from mixlang.ir.model import CheckedModel
from mixlang.results.prediction.process_points import find_process_inputs
from mixlang.results.summary_table import SummaryOptions, summarize_draws
from mixlang.tables import DisplayTable, render

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from mixlang.plots.target_axes import AxesOption, LabelOption

type PredictorNames = str | Iterable[str] | None

RELATIVE_STEP = 1e-5  # of a slope's finite difference, in sds of the predictor
JUMP_TEST_DRAW_COUNT = 8


class EffectOptions(MarginalQueryOptions, SummaryOptions, total=False):
    """The keywords of `marginal_means`, `contrasts` and `slopes`."""


class EffectTable(pd.DataFrame):
    """A summary table that also prints its target and the values of the other predictors."""

    def grids(self) -> list[DisplayTable]:
        """Return the table with its title and notes, for display."""
        return [DisplayTable(pd.DataFrame(self), self.attrs["title"] + ":", self.attrs["notes"])]

    def plot(  # type: ignore[override]
        self, *, ax: AxesOption = None, xlabel: LabelOption = None, ylabel: LabelOption = None
    ) -> Figure:
        """Plot each estimate with its interval, as a curve if these are means along a numeric predictor.

        `ax`, `xlabel` and `ylabel` are as in `Fit.plot`.
        """
        from mixlang.plots.target_axes import draw_plot  # slow to import

        return draw_plot(self._draw_figure, ax, xlabel, ylabel)

    def _draw_figure(self) -> Figure:
        from mixlang.plots import plot_intervals  # slow to import
        from mixlang.plots.canvas import add_caption

        title = self.attrs["title"]
        if self.attrs.get("is_curve"):
            from mixlang.plots.effects import EffectPanel, plot_effect_panels

            return plot_effect_panels([EffectPanel(pd.DataFrame(self), True, title)], self.attrs["notes"])
        table = pd.DataFrame(self)
        table.attrs["scale"] = title
        figure = plot_intervals(table, reference=self.attrs.get("null_value"))
        add_caption(figure, self.attrs["notes"])
        figure.set_figheight(figure.get_figheight() + 0.15 * len(self.attrs["notes"]))
        return figure

    def __repr__(self) -> str:
        return render(self.grids())

    def _repr_html_(self) -> str:
        return render(self.grids(), "html")


def compute_marginal_means(
    model: CheckedModel,
    posterior: Posterior,
    of: PredictorNames = None,
    by: PredictorNames = None,
    **options: Unpack[EffectOptions],
) -> pd.DataFrame:
    """Return the mean outcome for each combination of the predictors `of` and `by`."""
    query_options, summary_options = _split_options(options)
    query = build_marginal_query(model, posterior, [*_to_name_list(of), *_to_name_list(by)], **query_options)
    title = query.scale[0].upper() + query.scale[1:] if query.back_transform else f"Mean of {query.scale}"
    table = _build_effect_table(query, query.compute_cell_means(), query.cells, title, summary_options)
    x = table.index.names[0] if summary_options.get("summary", True) else table.columns.names[0]
    table.attrs["is_curve"] = x in query.numeric_columns and query.cells[x].nunique() > 2
    return table


def compute_contrasts(
    model: CheckedModel,
    posterior: Posterior,
    of: str | Iterable[str],
    by: PredictorNames = None,
    method: ContrastMethod = "pairwise",
    *,
    comparison: Comparison = "difference",
    interaction: bool = False,
    slope: str | None = None,
    **options: Unpack[EffectOptions],
) -> pd.DataFrame:
    """Return the contrasts `method` between values of `of` within each level of `by`, as a `comparison`.

    `interaction` crosses the contrasts of each predictor in `of`. With `slope`, the slopes in that predictor
    are compared instead of the means.
    """
    (query_options, summary_options), names = _split_options(options), _to_name_list(of)
    if not isinstance(comparison, str) or comparison not in COMPARISON_LINKS:
        message = f"`comparison` has the unknown value {comparison!r}."
        raise MixlangError(message, fix='give "difference", "ratio" or "odds_ratio"')
    is_ratio, slope = comparison != "difference", None if slope is None else str(slope)
    if is_ratio and slope is not None:
        raise MixlangError(
            f'`comparison` must be "difference" with `slope`, got {comparison!r}.', fix="leave it out"
        )
    query = build_marginal_query(
        model, posterior, [*names, *_to_name_list(by)], slope, names, **query_options
    )
    interaction = validate_boolean("interaction", interaction)
    contrasts, index = build_contrasts(
        query, names, method, interaction=interaction, operator="/" if is_ratio else "-"
    )
    methods = list(method) if isinstance(method, list | tuple) else [method]
    if "poly" in methods:
        query = replace(query, notes=(*query.notes, describe_polynomial_weights(contrasts)))
    values = query.compute_cell_means() if slope is None else _compute_cell_slopes(query, slope)
    quantity = query.scale if slope is None else f"the slope of {query.scale} per unit of {slope}"
    if is_ratio:
        kind = "Ratio" if comparison == "ratio" else "Odds ratio"
        title = f"{kind} of ratios" if interaction else kind
        title += f" from {quantity}" if query.link else f" of {quantity}"
        values = compute_ratios(query, values, contrasts, comparison)
    else:
        is_paired = all(isinstance(each, str) and each != "poly" for each in methods)
        kind = "Difference of differences" if interaction else "Difference"
        title, values = (
            f"{kind if is_paired else 'Contrast'} in {quantity}",
            apply_contrasts(values, contrasts, MEAN_PRECISION if slope is None else SLOPE_PRECISION),
        )
    return _build_effect_table(query, values, index, title, summary_options, float(is_ratio))


def compute_slopes(
    model: CheckedModel,
    posterior: Posterior,
    of: str,
    by: PredictorNames = None,
    **options: Unpack[EffectOptions],
) -> pd.DataFrame:
    """Return the derivative of the mean outcome with respect to `of`, within each level of `by`.

    The finite difference perturbs the data column, so it includes every transformation in the model.
    """
    query_options, summary_options = _split_options(options)
    query = build_marginal_query(model, posterior, _to_name_list(by), str(of), **query_options)
    title = f"Slope of {query.scale} per unit of {of}"
    return _build_effect_table(
        query, _compute_cell_slopes(query, of), query.cells, title, summary_options, 0.0
    )


def _compute_cell_slopes(query: MarginalQuery, of: str) -> Floats:
    roles, rows = query.conditioning.predictor_roles, query.rows
    if not (roles.is_numeric(of) and pd.api.types.is_numeric_dtype(rows[of])):
        raise MixlangError(f"`{of}` is a factor, so it has no slope.", fix=f'write contrasts("{of}")')
    if roles.data_exprs[of].names & find_process_inputs(roles.model):
        message = f"`{of}` is an input of an exact Gaussian process, whose draws have no derivative."
        raise MixlangError(message, fix=f'write contrasts("{of}") with at=, or fit the process with `k`')
    # Near 0 the step shrinks with the value, which may be under a logarithm.
    predictor_sd = float(roles.fitted_data[of].std()) or 1.0
    step = RELATIVE_STEP * (
        min(predictor_sd, rows[of].min())
        if roles.fitted_data[of].min() > 0 < rows[of].min()
        else predictor_sd
    )

    table, column = query.build_table(), rows[of].to_numpy(float)

    def compute_means(query: MarginalQuery, offset: float) -> Floats:
        return query.compute_cell_means(
            replace(table, columns={**table.columns, of: NumericColumn(column + offset)})
        )

    values = (compute_means(query, step) - compute_means(query, -step)) / (2 * step)
    if _has_jump(partial(compute_means, query.limit_draws(JUMP_TEST_DRAW_COUNT)), step):
        message = f"The prediction jumps at a value of `{of}` where its slope is requested."
        raise MixlangError(message, fix=f'choose other values with at=, or write contrasts("{of}")')
    return values


def _has_jump(compute_means: Callable[[float], Floats], step: float) -> bool:
    """Test `compute_means` for a discontinuity at 0, across which a difference does not scale with `step`."""
    far_lower, lower, upper, far_upper = (compute_means(k * step) for k in (-2, -1, 1, 2))
    difference, rounding_error = upper - lower, 1e-11 * np.abs(upper + lower) / 2
    is_irregular = np.abs(far_upper - far_lower - 2 * difference) > 0.5 * np.abs(difference) + rounding_error
    return bool(is_irregular.all(axis=0).any())


def _to_name_list(selection: Any) -> list[str]:
    names = [] if selection is None else to_value_list(selection)
    return list(dict.fromkeys(map(str, names)))


def _split_options(options: EffectOptions) -> tuple[MarginalQueryOptions, SummaryOptions]:
    summary_options = {key: value for key, value in options.items() if key in SummaryOptions.__annotations__}
    query_options = {key: value for key, value in options.items() if key not in summary_options}
    return cast(MarginalQueryOptions, query_options), cast(SummaryOptions, summary_options)


def _to_label_index(column: pd.Series[Any]) -> pd.Index[Any]:
    values = column.tolist()
    is_integer = all(isinstance(x, float) and x.is_integer() and abs(x) < 2**53 for x in values)
    return pd.Index(list(map(int, values)) if is_integer else values)


def _build_effect_table(
    query: MarginalQuery,
    values: Floats,
    cells: pd.DataFrame,
    title: str,
    options: SummaryOptions,
    null_value: float | None = None,
) -> pd.DataFrame:
    if entries := query.entry_labels:
        kind = "category" if query.prediction.likelihood.categories else "outcome"
        cells = cells.loc[cells.index.repeat(len(entries))]
        cells.insert(len(cells.columns), kind, list(entries) * values.shape[1], allow_duplicates=True)
    arrays = [_to_label_index(column).rename(name) for name, column in cells.items()] or [pd.Index(["all"])]
    index = pd.MultiIndex.from_arrays(arrays) if arrays[1:] else arrays[0]
    options = {"null_value": null_value or 0.0, **options}
    table = summarize_draws(values.reshape(len(values), -1), index, **options)
    table = EffectTable(table) if options.get("summary", True) else table
    table.attrs.update(
        title=title, scale=query.scale, target=query.notes[0], notes=query.notes, null_value=null_value
    )
    return table
