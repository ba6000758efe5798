"""The methods of `Fit` that produce the figures and text of a paper."""

from __future__ import annotations  # lets `inspect.signature` work with deferred imports

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, Literal

from mixlang.api.fit_analyses import AnalysesMixin
from mixlang.api.fit_predictions import PredictionsMixin
from mixlang.common.validation import validate_boolean

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from mixlang.plots.target_axes import AxesOption, LabelOption
    from mixlang.results.diagnostics.report import Diagnostics


class ReportingMixin(PredictionsMixin, AnalysesMixin, ABC):
    """Methods that produce figures and text for publication."""

    @abstractmethod
    def diagnostics(self) -> Diagnostics:
        """Return the convergence checks."""

    def describe_methods(self, format: Literal["text", "latex"] = "text") -> str:
        """Return a methods paragraph in `format`: the model, priors, coding, rows, sampler and versions."""
        from mixlang.analyses.methods_text import describe_methods

        return describe_methods(self.checked_model, self.posterior, self.diagnostics(), format)

    def conditional_effects(
        self,
        effects: str | Iterable[str] | None = None,
        *,
        points: bool = False,
        group_lines: str | None = None,
        ax: AxesOption = None,
        xlabel: LabelOption = None,
        ylabel: LabelOption = None,
        **options: Any,
    ) -> Figure:
        """Plot the marginal means along the terms `effects`, such as "x:g", or by default along every term.

        `points` adds the data, and `group_lines` a line for each level of that grouping factor. `ax`,
        `xlabel` and `ylabel` are as in `plot`. `options` are those of `marginal_means`.
        """
        from mixlang.analyses.marginal_effects.conditional_effects import build_effect_panels
        from mixlang.analyses.marginal_effects.query import MarginalQueryOptions, build_marginal_query
        from mixlang.common.errors import MixlangError
        from mixlang.plots.effects import plot_effect_panels
        from mixlang.plots.target_axes import draw_plot

        if not options.get("summary", True):
            raise MixlangError("`summary` must be True in a figure.", fix="call marginal_means for draws")
        query_options = {key: options[key] for key in options.keys() & MarginalQueryOptions.__annotations__}
        query = build_marginal_query(self.checked_model, self.posterior, [], **query_options)
        points = validate_boolean("points", points)
        panels, notes = build_effect_panels(
            self.checked_model, query, self.marginal_means, effects, points, group_lines, options
        )
        return draw_plot(lambda: plot_effect_panels(panels, notes), ax, xlabel, ylabel)

    def plot_meta_analysis(
        self,
        label: str | None = None,
        *,
        ax: AxesOption = None,
        xlabel: LabelOption = None,
        ylabel: LabelOption = None,
    ) -> Figure:
        """Plot the reported and estimated effect of each study, named by `label`, and the pooled one."""
        from mixlang.analyses.meta_analysis import plot_meta_analysis
        from mixlang.plots.target_axes import draw_plot

        return draw_plot(
            lambda: plot_meta_analysis(self.checked_model, self.posterior, self.fitted(), label),
            ax,
            xlabel,
            ylabel,
        )
