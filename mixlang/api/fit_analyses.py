"""The methods of `Fit` that compute marginal effects and prior sensitivity."""

from __future__ import annotations  # lets `inspect.signature` work with deferred imports

from collections.abc import Iterable
from typing import TYPE_CHECKING, Unpack

import pandas as pd

from mixlang.api.fit_base import FitBase

if TYPE_CHECKING:
    from mixlang.analyses.marginal_effects.contrast_weights import Comparison, ContrastMethod
    from mixlang.analyses.marginal_effects.estimates import EffectOptions, PredictorNames
    from mixlang.analyses.sensitivity import Sensitivity


class AnalysesMixin(FitBase):
    """Methods that compute marginal effects and prior sensitivity."""

    def marginal_means(
        self, of: PredictorNames = None, by: PredictorNames = None, **options: Unpack[EffectOptions]
    ) -> pd.DataFrame:
        """Estimate the outcome's expectation at each value of the predictors `of`, within `by`.

        The table states which `target` it estimates.
        """
        from mixlang.analyses.marginal_effects.estimates import compute_marginal_means

        return compute_marginal_means(self.checked_model, self.posterior, of, by, **options)

    def contrasts(
        self,
        of: str | Iterable[str],
        by: PredictorNames = None,
        *,
        method: ContrastMethod = "pairwise",
        comparison: Comparison = "difference",
        interaction: bool = False,
        slope: str | None = None,
        **options: Unpack[EffectOptions],
    ) -> pd.DataFrame:
        """Estimate the contrasts `method` between the marginal means of `of`, within `by`, as a `comparison`.

        `interaction` crosses the contrasts of each predictor. `slope` compares slopes in that predictor.
        """
        from mixlang.analyses.marginal_effects.estimates import compute_contrasts

        return compute_contrasts(
            self.checked_model,
            self.posterior,
            of,
            by,
            method,
            comparison=comparison,
            interaction=interaction,
            slope=slope,
            **options,
        )

    def slopes(self, of: str, by: PredictorNames = None, **options: Unpack[EffectOptions]) -> pd.DataFrame:
        """Estimate the change in the expectation per unit of the numeric predictor `of`, within `by`."""
        from mixlang.analyses.marginal_effects.estimates import compute_slopes

        return compute_slopes(self.checked_model, self.posterior, of, by, **options)

    def sensitivity(
        self, parameters: PredictorNames = None, *, threshold: float = 0.05, group_priors: bool = False
    ) -> Sensitivity:
        """Measure by power-scaling how `parameters` depend on each prior line and on the likelihood.

        Values above `threshold` are flagged. `group_priors` also scales the distributions of group effects.
        """
        from mixlang.analyses.sensitivity import compute_sensitivity

        return compute_sensitivity(
            self.checked_model, self.posterior, parameters, threshold=threshold, group_priors=group_priors
        )

    def compare_ml(
        self, *, reml: bool | None = None, quadrature_points: int = 1, level: float = 0.95
    ) -> pd.DataFrame:
        """Tabulate each effect, sd and correlation beside its likelihood estimate, with intervals at `level`.

        `reml` and `quadrature_points` are those of `Model.fit_ml`. The table has a `plot` method.
        """
        from mixlang.analyses.likelihood_comparison import compare_with_likelihood

        return compare_with_likelihood(self.checked_model, self.posterior, reml, quadrature_points, level)
