"""Interval plots of a fit's parameters and of its levels' effects."""

from collections.abc import Iterable, Iterator
from itertools import islice
from math import ceil

import pandas as pd
from matplotlib.axes import Axes

from mixlang.common.arrays import Floats
from mixlang.common.errors import MixlangError
from mixlang.common.validation import validate_boolean
from mixlang.inference.posterior import Posterior
from mixlang.ir.model import CheckedModel
from mixlang.plots.canvas import (
    FIGURE_WIDTH,
    PANEL_OPTIONS,
    Plot,
    add_caption,
    add_panels,
    add_stacked_panels,
    create_figure,
    escape_plot_text,
)
from mixlang.plots.intervals import (
    MAX_LABELED_ROWS,
    compute_panel_height,
    describe_intervals,
    draw_intervals,
    get_interval_columns,
    label_interval_rows,
)
from mixlang.plots.selection import NameSelection, select_quantities, to_name_list, validate_names
from mixlang.plots.target_axes import get_target_axes
from mixlang.results.estimates.effects import EffectScope, compute_level_draws, get_effects_by_group
from mixlang.results.summary_table import summarize_blocks
from mixlang.results.variables import ReportedVariable, get_level_labels, iter_column_blocks

DEFAULT_PROBS = (0.025, 0.25, 0.75, 0.975)
MAX_TERM_COLUMNS = 4
MAX_SEPARATE_AXES = 6


def plot_forest(
    model: CheckedModel,
    posterior: Posterior,
    *,
    parameters: NameSelection = None,
    group: NameSelection = None,
    probs: Iterable[float] = DEFAULT_PROBS,
    robust: bool = False,
) -> Plot:
    """Plot intervals at `probs` for `parameters` and for the sds and correlations of `group`.

    `robust` uses medians in place of means.
    """
    draws = posterior.draws
    sections: dict[str, list[pd.DataFrame]] = {}
    for quantity in select_quantities(model, draws, parameters, group):
        table = _summarize_values(quantity.getter(draws), quantity.names, probs, robust)
        sections.setdefault(quantity.section, []).append(table)
    tables = [
        (section, table) for section, parts in sections.items() for table in _split_by_scale(pd.concat(parts))
    ]
    heights = [compute_panel_height(len(table)) + 0.05 for _, table in tables]
    figure = create_figure(FIGURE_WIDTH, sum(heights) + 0.6 * len(tables) + 0.4)
    for axes, (section, table) in zip(add_stacked_panels(figure, heights), tables, strict=True):
        draw_intervals(axes, table)
        label_interval_rows(axes, list(table.index))
        axes.set_xlabel(section or "Value")
    add_caption(figure, [_format_interval_note(posterior, table, robust)])
    return figure


def _split_by_scale(table: pd.DataFrame) -> list[pd.DataFrame]:
    """Split a short `table` into single rows if a shared axis would make an interval too narrow to see."""
    low, high = (table[end] for end in get_interval_columns(table)[0])
    is_too_narrow = (high - low).between(0, (high.max() - low.min()) / 50, inclusive="neither").any()
    return (
        [table[k : k + 1] for k in range(len(table))]
        if is_too_narrow and len(table) <= MAX_SEPARATE_AXES
        else [table]
    )


def plot_ranef(
    model: CheckedModel,
    posterior: Posterior,
    *,
    group: NameSelection = None,
    parameters: NameSelection = None,
    scope: EffectScope = "ranef",
    sort: bool = True,
    probs: Iterable[float] = DEFAULT_PROBS,
    robust: bool = False,
) -> Plot:
    """Plot intervals at `probs` for each level of `group`.

    `parameters` are terms or their vectors. `scope="coef"` adds the population effect, `sort` orders levels
    by the first term, and `robust` uses medians.
    """
    if not (effects_by_group := get_effects_by_group(model)):
        raise MixlangError("The model has no group effects.", fix='plot its parameters with "forest"')
    validate_names(
        groups := to_name_list(group) or list(effects_by_group), effects_by_group, "grouping factor"
    )
    effects = [effect for name in groups for effect in effects_by_group[name]]
    validate_names(
        terms := to_name_list(parameters),
        [*(e.term for e in effects), *(e.parameter for e in effects)],
        "term",
    )
    validate_names([str(scope)], ("ranef", "coef"), "scope")
    tables: dict[str, dict[str, pd.DataFrame]] = {}
    for effect in effects:
        if not terms or {effect.term, effect.parameter}.intersection(terms):
            values = compute_level_draws(model, posterior.draws, effect, scope)
            table = _summarize_values(values, get_level_labels(model, effect.parameter), probs, robust)
            tables.setdefault(effect.group, {})[effect.term] = table
    heights = [
        (compute_panel_height(len(next(iter(by_term.values())))) + 0.7)
        * ceil(len(by_term) / MAX_TERM_COLUMNS)
        for by_term in tables.values()
    ]
    column_count = min(MAX_TERM_COLUMNS, max(map(len, tables.values())))
    figure = create_figure(max(FIGURE_WIDTH, 2.3 * column_count), sum(heights) + 0.3)
    term_counts = [len(by_term) for by_term in tables.values()]
    panels = iter(add_panels(sum(term_counts), lambda: _create_group_axes(figure, term_counts, heights)))
    for name, by_term in tables.items():
        _draw_group_effects(list(islice(panels, len(by_term))), name, by_term, validate_boolean("sort", sort))
    description = "deviation" if scope == "ranef" else "deviation plus the population effect"
    add_caption(figure, [f"Each level's {description}.", _format_interval_note(posterior, table, robust)])
    return figure


def _create_group_axes(figure: Plot, term_counts: list[int], heights: list[float]) -> Iterator[Axes]:
    """Yield the axes of a grid in `figure` for each grouping factor, by `term_counts` and `heights`."""
    subfigures = figure.subfigures(len(heights), 1, squeeze=False, height_ratios=heights)[:, 0]
    for subfigure, term_count in zip(subfigures, term_counts, strict=True):
        column_count = min(MAX_TERM_COLUMNS, term_count)
        grid = subfigure.add_gridspec(ceil(term_count / column_count), column_count)
        yield from (subfigure.add_subplot(grid[index], **PANEL_OPTIONS) for index in range(term_count))


def _draw_group_effects(panels: list[Axes], name: str, tables: dict[str, pd.DataFrame], sort: bool) -> None:
    first_estimates = next(iter(tables.values()))["Estimate"]
    order = (first_estimates.sort_values(ascending=False, kind="stable") if sort else first_estimates).index
    column_count = 1 if get_target_axes() else min(MAX_TERM_COLUMNS, len(tables))
    for index, (axes, (term, table)) in enumerate(zip(panels, tables.items(), strict=True)):
        # The vectors of one grouping factor may have different levels.
        has_same_levels = set(table.index) == set(order)
        table = table.loc[order] if has_same_levels else table
        draw_intervals(axes, table)
        is_first_column = index % column_count == 0
        label_interval_rows(axes, list(table.index), show_labels=is_first_column or not has_same_levels)
        axes.set_xlabel(escape_plot_text(term))
        if is_first_column:
            axes.set_ylabel(
                escape_plot_text(name) + f" ({len(table):,} levels)" * (len(table) > MAX_LABELED_ROWS)
            )


def _summarize_values(
    values: Floats, names: Iterable[str], probs: Iterable[float], robust: bool
) -> pd.DataFrame:
    blocks = iter_column_blocks([ReportedVariable("", values)])
    table = summarize_blocks(blocks, list(names), probs=probs, robust=validate_boolean("robust", robust))
    if not get_interval_columns(table):
        raise MixlangError(
            "An interval needs two probabilities.", fix="write probs=(0.05, 0.95), for example"
        )
    return table


def _format_interval_note(posterior: Posterior, table: pd.DataFrame, robust: bool) -> str:
    source = "Prior" if posterior.settings.prior_only else "Posterior"
    return f"{source} {'medians' if robust else 'means'} with {describe_intervals(table)}."
