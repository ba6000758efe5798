"""Draws of the expectation along one predictor, over the data."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import repeat

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection

from mixlang.common.arrays import Floats, Ints
from mixlang.common.errors import MixlangError
from mixlang.common.messages import format_value_list
from mixlang.data.table import CategoricalColumn, Column, NumericColumn, Table
from mixlang.inference.posterior import Posterior
from mixlang.ir.evaluate import evaluate_expression
from mixlang.ir.expressions import is_scalar
from mixlang.ir.model import CheckedModel
from mixlang.model_data.complete_rows import select_complete_model
from mixlang.plots.canvas import (
    BLUE,
    DARK,
    Plot,
    add_caption,
    add_legend,
    get_color,
    label_axes,
    label_ticks,
    share_axis_limits,
)
from mixlang.plots.outcomes import (
    PanelSplit,
    PlottedOutcome,
    get_factor_column,
    get_model_column,
    is_factor,
    list_outcome_entries,
    prepare_outcomes,
    split_into_panels,
)
from mixlang.plots.rowwise import draw_observed_points, jitter_codes
from mixlang.plots.selection import NameSelection, to_name_list, validate_names
from mixlang.results.estimates.effects import get_effects_by_group
from mixlang.results.prediction.request import PredictionRequest, prepare_prediction
from mixlang.results.variables import count_draws

GRID_POINT_COUNT = 60
MAX_ROWS = 5000  # in a panel
BIN_COUNT = 8


def plot_lines(
    model: CheckedModel,
    posterior: Posterior,
    *,
    x: str | None = None,
    by: str | None = None,
    group: str | None = None,
    levels: NameSelection = None,
    response: str | None = None,
    ndraws: int | None = None,
    seed: int | None = None,
) -> Plot:
    """Plot `ndraws` draws of the expectation along `x`, in a panel for each of the `levels` of `by`.

    The effects of `by` or `group` are included, and those of other grouping factors excluded.
    """
    validate_names(to_name_list(group), get_effects_by_group(model), "grouping factor")
    by = group if by is None else by
    model = select_complete_model(model, [entry[1] for entry in list_outcome_entries(model, response)])
    panel_split = split_into_panels(
        model, by, levels, None, MAX_ROWS, posterior.settings.seed, response=response
    )
    ndraws = min(50, count_draws(posterior.draws)) if ndraws is None else ndraws
    outcomes = prepare_outcomes(model, posterior, panel_split.rows, response, ndraws, seed)
    # By default the first predictor that affects the expectation; a known standard error does not.
    for x_name in _rank_predictors(model, by) if x is None else [x]:
        grid, grid_positions, x_positions, tick_labels = _build_x_grid(model, x_name, panel_split.rows)
        included_groups = [name for name in get_effects_by_group(model) if name in (by, x_name, group)]
        table, fixed_labels = _build_prediction_table(model, panel_split, x_name, grid, included_groups)
        predict = partial(
            prepare_prediction,
            model,
            posterior,
            table,
            allow_forecasts=False,
            groups=included_groups,
            ndraws=ndraws,
            seed=seed,
        )
        expected = [
            np.split(_compute_expectation(outcome, predict), len(panel_split.panel_indices), 1)
            for outcome in outcomes
        ]
        if not all(
            np.allclose(row_indices, row_indices[:, :1], rtol=1e-9, atol=0)
            for outcome_curves in expected
            for row_indices in outcome_curves
        ):
            break
    figure, layout = panel_split.create_layout([outcome.name for outcome in outcomes])
    entries: dict[str, Artist] = {}
    for outcome, panels, by_panel in zip(outcomes, layout, expected, strict=True):
        for axes, row_indices, curves in zip(
            panels, panel_split.panel_indices.values(), by_panel, strict=True
        ):
            bins = _assign_bins(
                x_positions[row_indices],
                bool(tick_labels) or len(grid_positions) <= BIN_COUNT,
                bool(tick_labels),
            )
            entries |= _draw_panel(axes, outcome, grid_positions, curves, x_positions, row_indices, bins)
            if tick_labels:
                label_ticks(axes.xaxis, tick_labels)
        share_axis_limits(panels, "x")
        share_axis_limits(panels, "y")
    y_labels = [_format_y_label(outcome) for outcome in outcomes for _ in panel_split.panel_indices]
    label_axes([axes for panels in layout for axes in panels], repeat(x_name), y_labels)
    add_legend(figure, entries)
    source, excluded_groups = (
        "prior" if posterior.settings.prior_only else "posterior",
        get_effects_by_group(model).keys() - included_groups,
    )
    fixed_labels.pop(str(by), None)
    notes = [
        f"{ndraws:,} draws from the {source}.",
        f"Without the effects of {format_value_list(sorted(excluded_groups))}." if excluded_groups else "",
        f"Held at the median or commonest value: {format_value_list(fixed_labels.values())}."
        if fixed_labels
        else "",
    ]
    add_caption(figure, [*notes, *panel_split.notes])
    return figure


def _get_outcome_columns(model: CheckedModel) -> set[str]:
    """Return the columns of the outcomes, except those that may be predictors too."""
    likelihoods = (
        each for each in model.response_likelihoods if not (each.missing and model.likelihoods[1:])
    )
    return {name for likelihood in likelihoods for name in likelihood.columns}


def _rank_predictors(model: CheckedModel, by: str | None) -> list[str]:
    """Return the non-constant predictors: numeric, then 0/1 columns and factors, then grouping factors."""

    def get_values(name: str) -> Floats | Ints:
        column = model.table.columns[name]
        return column.values if isinstance(column, NumericColumn) else column.to_categorical().codes

    def get_sort_key(name: str) -> tuple[bool, bool]:
        return name in get_effects_by_group(model), is_factor(model, name) or bool(
            np.isin(get_values(name), (0, 1)).all()
        )

    excluded_columns = {by, *_get_outcome_columns(model)}
    names = [
        name for name in model.table.columns if name not in excluded_columns and np.ptp(get_values(name))
    ]
    if not names:
        raise MixlangError("The model has no predictor to draw lines along.", fix='use the check "dens"')
    return sorted(names, key=get_sort_key)


def _build_x_grid(model: CheckedModel, x: str, rows: Ints) -> tuple[Column, Floats, Floats, tuple[str, ...]]:
    """Return the grid of `x`, its axis positions, the positions of `rows`, and a factor's tick labels."""
    values = get_model_column(model, x)
    if x in _get_outcome_columns(model) and len(model.likelihoods) == 1:
        raise MixlangError(f"`{x}` is the outcome.", fix="give a predictor as `x`")
    if isinstance(values, NumericColumn) and not is_factor(model, x):
        grid_positions = np.linspace(values.values.min(), values.values.max(), GRID_POINT_COUNT)
        # Integers may be trials or flags, for which fractions are invalid.
        grid_positions = grid_positions if (values.values % 1).any() else np.unique(grid_positions.round())
        return NumericColumn(grid_positions), grid_positions, values.values[rows], ()
    labels = get_factor_column(model, x)
    present_codes, first_indices, codes = np.unique(
        labels.codes[rows], return_index=True, return_inverse=True
    )
    tick_labels = tuple(labels.levels[code] for code in present_codes)
    return (
        values.take(rows[first_indices]),
        np.arange(len(tick_labels), dtype=float),
        jitter_codes(codes),
        tick_labels,
    )


def _build_prediction_table(
    model: CheckedModel, panel_split: PanelSplit, x: str, grid: Column, included_groups: list[str]
) -> tuple[Table, dict[str, str]]:
    """Return `grid` repeated for each panel, and labels of the columns held at the panel's median or mode."""
    size, columns, fixed_labels = len(grid.missing), {}, {}
    row_count = size * len(panel_split.panel_indices)
    # Where a level's location follows its own predictors, a fitted label would bring that level's values.
    relabelled = {effect.group for effect in model.group_effects if not is_scalar(effect.location)} - set(
        included_groups
    )
    for name, values in model.table.columns.items():
        if name == x:
            columns[name] = grid.take(np.arange(row_count) % size)
        elif name in relabelled:
            columns[name] = CategoricalColumn(
                np.arange(row_count), tuple(f"typical {name} {k}" for k in range(row_count))
            )
        else:
            rows = np.array(
                [
                    _find_typical_row(model, name, panel_split.rows[row_indices])
                    for row_indices in panel_split.panel_indices.values()
                ]
            )
            columns[name] = values.take(rows.repeat(size))
            if name not in _get_outcome_columns(model) and name not in get_effects_by_group(model):
                fixed_labels[name] = _format_fixed_value(name, values.take(rows))
    return replace(model.table, columns=columns, row_numbers=np.arange(row_count) + 1), fixed_labels


def _find_typical_row(model: CheckedModel, name: str, rows: Ints) -> int:
    values = model.table.columns[name].take(rows)
    if isinstance(values, NumericColumn) and not is_factor(model, name):
        return int(rows[np.argsort(values.values)[(len(rows) - 1) // 2]])
    codes = values.to_categorical().codes
    return int(rows[np.argmax(codes == np.bincount(codes).argmax())])


def _format_fixed_value(name: str, values: Column) -> str:
    if isinstance(values, NumericColumn):
        texts = {f"{value:.4g}" for value in values.values}
    else:
        texts = {values.to_categorical().levels[code] for code in values.to_categorical().codes}
    return f"{name} = {texts.pop()}" if len(texts) == 1 else f"{name} (in each panel)"


def _draw_curves(axes: Axes, grid_positions: Floats, curves: Floats, color: str) -> Artist:
    segments = [np.column_stack([grid_positions, curve]) for curve in curves]
    collection = LineCollection(
        segments, colors=color, linewidths=0.8, alpha=min(1, 2 / np.sqrt(len(curves))), zorder=3
    )
    axes.add_collection(collection)
    axes.autoscale_view()
    return collection


def _evaluate_trials(prediction: PredictionRequest) -> Floats | None:
    distribution = prediction.likelihood.distribution
    # The components of a mixture may have different trials.
    if (trials := distribution.trials) is None or any(node.is_mixture for node in distribution.walk_nodes()):
        return None
    counts = np.broadcast_to(
        evaluate_expression(trials, prediction.axis_data, {})[0], prediction.axis_data.size
    )
    return np.where(counts > 0, counts, np.nan)


def _compute_expectation(outcome: PlottedOutcome, predict: Callable[..., PredictionRequest]) -> Floats:
    """Return the expectation of `outcome`.

    Successes are divided by their trials, so that rows are comparable.
    """
    prediction = predict(response=outcome.prediction.likelihood.name)
    expected = outcome.select_entry(
        np.concatenate(list(prediction.map_blocks(prediction.compute_expectation)), axis=1)
    )
    return expected if (trials := _evaluate_trials(prediction)) is None else expected / trials


def _format_y_label(outcome: PlottedOutcome) -> str:
    if outcome.categories:
        return f"P({outcome.name})"
    return outcome.name if _evaluate_trials(outcome.prediction) is None else f"{outcome.name} per trial"


def _assign_bins(positions: Floats, is_discrete: bool, by_level: bool) -> Ints:
    """Return the bin of each of `positions`: one for each value if `is_discrete`, else quantile bins."""
    x = positions.round() if by_level else positions
    edges = np.unique(x) if is_discrete else np.quantile(x, np.arange(BIN_COUNT) / BIN_COUNT)
    return np.unique(np.searchsorted(edges, x, "right"), return_inverse=True)[1]


def _draw_panel(
    axes: Axes,
    outcome: PlottedOutcome,
    grid_positions: Floats,
    curves: Floats,
    x_positions: Floats,
    row_indices: Ints,
    bins: Ints,
) -> dict[str, Artist]:
    """Draw `curves` and the data. A binary or categorical outcome is drawn as its proportion in each bin."""

    def draw_proportions(value: int, color: str) -> Artist:
        x, y = (
            np.bincount(bins, z) / np.bincount(bins) for z in (x_positions[row_indices], observed == value)
        )
        return axes.plot(x, y, "o", color=color, mec="white", zorder=4)[0]

    observed, trials, entries = outcome.observed[row_indices], _evaluate_trials(outcome.prediction), {}
    for code, category in enumerate(outcome.categories):
        _draw_curves(axes, grid_positions, curves[..., code], get_color(code))
        entries[f"{outcome.name} = {category}"] = draw_proportions(code, get_color(code))
    if entries:
        return entries
    if trials is None and outcome.is_discrete and np.isin(outcome.observed, (0, 1)).all():
        entries = {"observed share": draw_proportions(1, DARK)}
    else:
        alpha = min(0.7, 10 / np.sqrt(len(row_indices)))
        entries = draw_observed_points(
            axes, outcome, x_positions, row_indices, alpha, 1 if trials is None else trials[row_indices]
        )
    return entries | {"draws of the expectation": _draw_curves(axes, grid_positions, curves, BLUE)}
