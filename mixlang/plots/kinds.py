"""Dispatch from a plot's name to its function."""

import inspect
from collections.abc import Callable, Mapping

from matplotlib.figure import Figure

from mixlang.common.errors import MixlangError
from mixlang.inference.posterior import Posterior
from mixlang.ir.model import CheckedModel
from mixlang.plots.canvas import Plot
from mixlang.plots.draws import plot_pairs, plot_prior_posterior, plot_trace
from mixlang.plots.estimates import plot_forest, plot_ranef
from mixlang.plots.lines import plot_lines
from mixlang.plots.replicated import (
    PredictiveCheckOptions,
    plot_bars_check,
    plot_density_check,
    plot_rootogram,
    plot_statistic_check,
)
from mixlang.plots.rowwise import plot_loo_pit, plot_pareto_k, plot_predictive_intervals
from mixlang.plots.target_axes import TARGET_OPTION_NAMES, draw_plot

PLOT_FUNCTIONS: Mapping[str, Callable[..., Plot]] = {
    "forest": plot_forest,
    "trace": plot_trace,
    "ranef": plot_ranef,
    "pairs": plot_pairs,
    "prior_posterior": plot_prior_posterior,
    "lines": plot_lines,
    "pareto_k": plot_pareto_k,
}
PREDICTIVE_CHECK_FUNCTIONS: Mapping[str, Callable[..., Plot]] = {
    "dens": plot_density_check,
    "bars": plot_bars_check,
    "stat": plot_statistic_check,
    "intervals": plot_predictive_intervals,
    "rootogram": plot_rootogram,
    "loo_pit": plot_loo_pit,
}


def plot_fit(model: CheckedModel, posterior: Posterior, kind: str = "forest", **options: object) -> Figure:
    """Draw `kind` with `options`: forest, trace, ranef, pairs, prior_posterior, lines or pareto_k."""
    function = _resolve_plot_function("plot", PLOT_FUNCTIONS, kind, options)
    return _call_plot_function(function, model, posterior, options)


def plot_predictive_check(
    model: CheckedModel, posterior: Posterior, kind: str = "dens", **options: object
) -> Figure:
    """Draw the check `kind` with `options`: dens, bars, stat, intervals, rootogram or loo_pit."""
    function = _resolve_plot_function("predictive check", PREDICTIVE_CHECK_FUNCTIONS, kind, options)
    return _call_plot_function(function, model, posterior, options)


def _call_plot_function(
    function: Callable[..., Plot], model: CheckedModel, posterior: Posterior, options: Mapping[str, object]
) -> Figure:
    keywords = dict(options)
    target_options = {name: keywords.pop(name, None) for name in TARGET_OPTION_NAMES}
    return draw_plot(lambda: function(model, posterior, **keywords), **target_options)


def _resolve_plot_function(
    category: str, functions: Mapping[str, Callable[..., Plot]], kind: object, options: Mapping[str, object]
) -> Callable[..., Plot]:
    if not isinstance(kind, str) or kind not in functions:
        fix = f"choose from {', '.join(functions)}"
        if str(kind) in {*PLOT_FUNCTIONS, *PREDICTIVE_CHECK_FUNCTIONS}:
            fix += f'; or write {"plot" if kind in PLOT_FUNCTIONS else "pp_check"}("{kind}")'
        raise MixlangError(f"There is no {category} {kind!r}.", fix=fix)
    parameters = inspect.signature(functions[kind]).parameters
    option_names = [
        name for name, parameter in parameters.items() if parameter.kind is parameter.KEYWORD_ONLY
    ]
    option_names += PredictiveCheckOptions.__annotations__ if "options" in parameters else ()
    option_names += TARGET_OPTION_NAMES
    for name in options:
        if name not in option_names:
            fix = f"its options are {', '.join(option_names)}"
            raise MixlangError(f"The {category} `{kind}` has no option `{name}`.", fix=fix)
    return functions[kind]
