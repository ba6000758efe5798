"""A posterior beside the likelihood fit of the same model: `Fit.compare_ml`."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from mixlang.common.errors import MixlangError, issue_warnings
from mixlang.inference.likelihood.estimator import Estimator
from mixlang.inference.posterior import Posterior
from mixlang.ir.model import CheckedModel
from mixlang.results.estimates.effects import summarize_population_effects
from mixlang.results.estimates.variance_components import summarize_variance_components
from mixlang.results.likelihood.delta_method import (
    DeltaMethod,
    compute_wald_limits,
    get_interval_probabilities,
)
from mixlang.results.likelihood.estimates import build_population_table, build_variance_tables
from mixlang.results.likelihood.summary import describe_method
from mixlang.tables import DisplayTable, render

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from mixlang.plots.target_axes import AxesOption, LabelOption

POPULATION = "population__"


class MethodComparison(pd.DataFrame):
    """A row for each (group, parameter). The columns are a summary under "Bayes" and one under "ML"."""

    def grids(self) -> list[DisplayTable]:
        """Return the table with its notes, for display."""
        return [DisplayTable(pd.DataFrame(self), notes=self.attrs.get("notes", ()))]

    def plot(  # type: ignore[override]
        self, *, ax: AxesOption = None, xlabel: LabelOption = None, ylabel: LabelOption = None
    ) -> Figure:
        """Plot both estimates of each parameter with their intervals, in `ax` with `xlabel` and `ylabel`."""
        from mixlang.plots.likelihood_comparison import plot_method_comparison  # slow to import
        from mixlang.plots.target_axes import draw_plot

        return draw_plot(
            lambda: plot_method_comparison(pd.DataFrame(self), POPULATION, self.attrs["notes"]),
            ax,
            xlabel,
            ylabel,
        )

    def __repr__(self) -> str:
        return render(self.grids())

    def _repr_html_(self) -> str:
        return render(self.grids(), "html")


def compare_with_likelihood(
    model: CheckedModel, posterior: Posterior, reml: bool | None, quadrature_points: int, level: float
) -> MethodComparison:
    """Fit `model` with `reml` and `quadrature_points`, and tabulate that beside `posterior` at `level`."""
    if posterior.settings.prior_only:
        raise MixlangError("The draws are from the prior alone.", fix="fit with prior_only=False")
    probs, draws = list(get_interval_probabilities(level).values()), posterior.draws
    estimate = Estimator(model, reml=reml, quadrature_points=quadrature_points).fit_model()
    issue_warnings(estimate.problems)
    delta = DeltaMethod(model, estimate)
    bayes = {POPULATION: summarize_population_effects(model, draws, probs=probs)}
    likelihood = {POPULATION: build_population_table(delta, level)[bayes[POPULATION].columns]}
    posterior_variances = summarize_variance_components(model, draws, probs=probs)
    for group, variances in build_variance_tables(delta).items():
        frame = variances.to_frame()
        bounds = np.array([(0, np.inf)] * len(variances.sd) + [(-1, 1)] * len(variances.cor))
        limits = compute_wald_limits(
            frame["Estimate"].to_numpy(), frame["Est.Error"].to_numpy(), bounds, level
        )
        bayes[group], likelihood[group] = posterior_variances[group].to_frame(), frame.assign(**limits)
    sides = {"Bayes": bayes, "ML": likelihood}
    frames = {name: pd.concat(side, names=["group", "parameter"]) for name, side in sides.items()}
    table = MethodComparison(pd.concat(frames, axis="columns"))
    table.attrs["notes"] = (
        f"Bayes: posterior mean, sd and quantiles. ML: {describe_method(model, estimate)}, without priors.",
        "ML intervals are Wald's, on the log scale for an sd and Fisher's z scale for a correlation.",
        *(problem.message for problem in estimate.problems),
    )
    return table
