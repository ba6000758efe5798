"""Trace, pair and prior-posterior plots of the draws."""

from itertools import repeat

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes

from mixlang.common.arrays import Bools, Floats
from mixlang.common.validation import validate_integer
from mixlang.inference.posterior import Posterior
from mixlang.ir.model import CheckedModel
from mixlang.plots.canvas import (
    BLUE,
    GREY,
    PANEL_OPTIONS,
    RED,
    Plot,
    add_caption,
    add_legend,
    add_panels,
    create_figure,
    create_panels,
    escape_plot_text,
    get_color,
    label_axes,
)
from mixlang.plots.density import estimate_density
from mixlang.plots.selection import NameSelection, select_quantities, take_first_scalars
from mixlang.plots.target_axes import get_target_axes
from mixlang.results.estimates.name_lookup import DrawGetter
from mixlang.results.estimates.prior_density import evaluate_under_prior

# Maximum numbers of scalars: by default, and when `parameters` is given.
MAX_PANELS = (12, 40)
MAX_PAIRED_SCALARS = (5, 10)
MAX_POINTS = 4000
MAX_LEGEND_CHAINS = 8


def plot_trace(
    model: CheckedModel,
    posterior: Posterior,
    *,
    parameters: NameSelection = None,
    group: NameSelection = None,
) -> Plot:
    """Plot the density and trace of each chain for `parameters` and the sds and correlations of `group`."""
    scalars, note = _select_scalars(model, posterior, parameters, group, MAX_PANELS)
    chains, draw_count = posterior.settings.chains, posterior.settings.draws
    diverged = np.flatnonzero(_get_divergence_mask(posterior)) % draw_count
    figure = create_figure(9, 1.35 * len(scalars) + 0.8)
    panels = add_panels(
        2 * len(scalars),
        lambda: (
            figure.subplots(
                len(scalars), 2, squeeze=False, width_ratios=(1, 2.4), subplot_kw=PANEL_OPTIONS
            ).flat
        ),
    )
    rows = zip(panels[::2], panels[1::2], strict=True)
    entries: dict[str, Artist] = {}
    for (density_axes, trace_axes), (name, (values, _, _)) in zip(rows, scalars.items(), strict=True):
        for chain, chain_values in enumerate(values.reshape(chains, -1)):
            line = _draw_density(density_axes, chain_values, get_color(chain))
            trace_axes.plot(chain_values, color=get_color(chain), linewidth=0.5, alpha=0.8)
            entries |= {f"chain {chain}": line} if chains <= MAX_LEGEND_CHAINS else {}
        if len(diverged):
            marks = trace_axes.plot(
                diverged, 0 * diverged, "|", color=RED, transform=trace_axes.get_xaxis_transform()
            )
            entries["divergence"] = marks[0]
        density_axes.set(xlabel=escape_plot_text(name), ylabel="Density", yticks=[])
        trace_axes.set(ylabel=escape_plot_text(name, 18), xmargin=0)
    panels[-1].set_xlabel("Draw")
    if entries:
        add_legend(figure, entries)
    add_caption(figure, [note])
    return figure


def plot_pairs(
    model: CheckedModel,
    posterior: Posterior,
    *,
    parameters: NameSelection = None,
    group: NameSelection = None,
    ndraws: int | None = None,
) -> Plot:
    """Plot `ndraws` draws of each pair of `parameters` and of the sds and correlations of `group`."""
    scalars, note = _select_scalars(model, posterior, parameters, group, MAX_PAIRED_SCALARS)
    names, values = list(scalars), [column for column, _, _ in scalars.values()]
    diverged, draw_count = _get_divergence_mask(posterior), len(values[0])
    point_count = (
        min(draw_count, MAX_POINTS) if ndraws is None else validate_integer("ndraws", ndraws, 1, draw_count)
    )
    draw_indices = np.linspace(0, draw_count - 1, point_count).astype(int)
    figure_size = max(5, 1.7 * len(names))
    figure = create_figure(figure_size, figure_size)
    grid = figure.add_gridspec(len(names), len(names))
    entries: dict[str, Artist] = {}
    cells = [(row, column) for row in range(len(names)) for column in range(row + 1)]
    panels = add_panels(
        len(cells), lambda: (figure.add_subplot(grid[cell], **PANEL_OPTIONS) for cell in cells)
    )
    for (row, column), axes in zip(cells, panels, strict=True):
        axes.locator_params(nbins=4)
        x, y = values[column], values[row]
        if row == column:
            _draw_density(axes, x, BLUE, filled=True)
            axes.set_yticks([])
        else:
            alpha = min(0.7, 12 / np.sqrt(point_count))
            axes.plot(
                x[draw_indices], y[draw_indices], ".", color=BLUE, ms=3, mew=0, alpha=alpha, rasterized=True
            )
            if diverged.any():
                entries["divergence"] = axes.plot(x[diverged], y[diverged], ".", color=RED, ms=4)[0]
        if np.isfinite(x).all() and (margin := 0.04 * np.ptp(x)):
            axes.set_xlim(x.min() - margin, x.max() + margin)
        # The caller's axes may have any layout, so each gets its labels.
        has_xlabel, has_ylabel = (True, True) if get_target_axes() else (row == len(names) - 1, column == 0)
        axes.tick_params(labelbottom=has_xlabel, labelleft=has_ylabel)
        axes.set_xlabel(escape_plot_text(names[column], 20) * has_xlabel)
        axes.set_ylabel(("Density" if row == column else escape_plot_text(names[row], 20)) * has_ylabel)
    if entries:
        add_legend(figure, entries)
    add_caption(figure, [note])
    return figure


def plot_prior_posterior(
    model: CheckedModel,
    posterior: Posterior,
    *,
    parameters: NameSelection = None,
    group: NameSelection = None,
) -> Plot:
    """Plot prior and posterior densities of `parameters` and of the sds and correlations of `group`."""
    scalars, note = _select_scalars(model, posterior, parameters, group, MAX_PANELS)
    priors = {
        getter: evaluate_under_prior(getter, model, posterior)
        for getter in dict.fromkeys(getter for _, getter, _ in scalars.values())
    }
    figure, panels = create_panels([""] * len(scalars))
    entries: dict[str, Artist] = {}
    for axes, (values, getter, column) in zip(panels, scalars.values(), strict=True):
        if not posterior.settings.prior_only:
            entries["posterior"] = _draw_density(axes, values, BLUE, filled=True)
        if (prior := priors[getter]) is None:
            axes.set_title("The prior cannot be drawn from", fontsize=8)
        else:
            entries["prior"] = _draw_density(axes, prior[:, column], GREY, filled=True)
            _set_prior_limits(axes, prior[:, column], None if posterior.settings.prior_only else values)
        axes.set(yticks=[], ylim=(0, None))
    label_axes(panels, scalars, repeat("Density"))
    if entries:
        add_legend(figure, entries)
    add_caption(figure, [note])
    return figure


def _set_prior_limits(axes: Axes, prior: Floats, posterior: Floats | None) -> None:
    """Limit the x axis to the bulk of `prior`, within four widths of `posterior`."""
    low, high = np.nanquantile(np.clip(prior, -1e150, 1e150), [0.01, 0.99])
    if posterior is not None:
        start, stop = np.quantile(posterior, [0.001, 0.999])
        margin = 4 * (stop - start)
        low, high = np.clip(low, start - margin, start), np.clip(high, stop, stop + margin)
    if low < high:
        axes.set_xlim(low, high)


def _select_scalars(
    model: CheckedModel,
    posterior: Posterior,
    parameters: NameSelection,
    group: NameSelection,
    max_counts: tuple[int, int],
) -> tuple[dict[str, tuple[Floats, DrawGetter, int]], str]:
    draws = posterior.draws
    return take_first_scalars(
        select_quantities(model, draws, parameters, group), draws, max_counts[parameters is not None]
    )


def _get_divergence_mask(posterior: Posterior) -> Bools:
    shape = (posterior.settings.chains, posterior.settings.draws)
    return np.asarray(posterior.stats.get("diverging", np.zeros(shape)), bool).ravel()


def _draw_density(axes: Axes, values: Floats, color: str, filled: bool = False) -> Artist:
    points, densities = estimate_density(values)
    if not len(points):
        return axes.axvline(values[0], color=color)
    if filled:
        axes.fill_between(points, densities, color=color, alpha=0.2, linewidth=0)
    return axes.plot(points, densities, color=color, linewidth=1.2)[0]
