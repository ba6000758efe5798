"""The methods of `Fit` that summarize parameters."""

from collections.abc import Iterable, Mapping
from typing import Literal, Unpack

import pandas as pd

from mixlang.api.fit_base import FitBase
from mixlang.results.estimates.effects import (
    EffectScope,
    GroupTables,
    summarize_group_effects,
    summarize_population_effects,
)
from mixlang.results.estimates.variance_components import VarCorrTables, summarize_variance_components
from mixlang.results.summary_table import SummaryOptions, summarize_blocks, summarize_draws
from mixlang.results.variables import (
    build_draws_table,
    get_scalar_names,
    iter_column_blocks,
)


class EstimatesMixin(FitBase):
    """Methods that summarize parameters."""

    def fixef(self, *, exponentiate: bool = False, **options: Unpack[SummaryOptions]) -> pd.DataFrame:
        """Summarize the population effects or, with `exponentiate`, the exponential of each draw."""
        return summarize_population_effects(
            self.checked_model, self.posterior.draws, exponentiate=exponentiate, **options
        )

    def ranef(self, **options: Unpack[SummaryOptions]) -> GroupTables:
        """Summarize each level's deviation, indexed as `ranef()[group][term]`."""
        return summarize_group_effects(self.checked_model, self.posterior.draws, "ranef", **options)

    def coef(self, **options: Unpack[SummaryOptions]) -> GroupTables:
        """Summarize each level's deviation plus the population effect, as `coef()[group][term]`."""
        return summarize_group_effects(self.checked_model, self.posterior.draws, "coef", **options)

    def VarCorr(self, **options: Unpack[SummaryOptions]) -> VarCorrTables:
        """Summarize the `sd`, `cor` and `cov` of each grouping factor and of `"residual__"`."""
        return summarize_variance_components(self.checked_model, self.posterior.draws, **options)

    def parameters(self, **options: Unpack[SummaryOptions]) -> pd.DataFrame:
        """Summarize every scalar parameter under its name in the model."""
        variables = self._collect_variables()
        return summarize_blocks(iter_column_blocks(variables), get_scalar_names(variables), **options)

    def draws(self, format: Literal["wide", "long"] = "wide") -> pd.DataFrame:
        """Return every scalar's draws in wide or long `format`, with `chain` and `draw` columns."""
        return build_draws_table(self._collect_variables(), self.settings.chains, format)

    def hypothesis(
        self,
        hypotheses: str | Iterable[str] | Mapping[str, str],
        *,
        group: str | None = None,
        scope: EffectScope | None = None,
        **options: Unpack[SummaryOptions],
    ) -> pd.DataFrame:
        """Test `hypotheses` such as "A1 > 0": left minus right side, evidence ratio and probability.

        With `group`, test in each of its levels. `scope` selects "coef" or "ranef" values.
        """
        from mixlang.results.estimates.hypothesis import evaluate_hypotheses

        return evaluate_hypotheses(self.checked_model, self.posterior, hypotheses, group, scope, **options)

    def derive(
        self,
        expressions: str | Iterable[str] | Mapping[str, str],
        *,
        group: str | None = None,
        scope: EffectScope | None = None,
        **options: Unpack[SummaryOptions],
    ) -> pd.DataFrame:
        """Summarize `expressions` of the parameters, such as "exp(b)". The rest is as for `hypothesis`."""
        from mixlang.results.estimates.hypothesis import derive_quantities

        values, index = derive_quantities(self.checked_model, self.posterior.draws, expressions, group, scope)
        return summarize_draws(values, index, **options)

    def icc(self, *, response: str | None = None, **options: Unpack[SummaryOptions]) -> pd.DataFrame:
        """Summarize the intraclass correlation of each grouping factor of `response`, on the link's scale."""
        from mixlang.analyses.explained_variance.partition import compute_icc
        from mixlang.analyses.explained_variance.tables import summarize_ratio_draws

        return summarize_ratio_draws(
            compute_icc(self.checked_model, self.posterior.draws, response), **options
        )

    def multilevel_R2(
        self, *, response: str | None = None, **options: Unpack[SummaryOptions]
    ) -> pd.DataFrame:
        """Summarize the marginal and the conditional R² of `response`, on the link's scale."""
        from mixlang.analyses.explained_variance.partition import compute_multilevel_r2
        from mixlang.analyses.explained_variance.tables import summarize_ratio_draws

        ratios = compute_multilevel_r2(self.checked_model, self.posterior.draws, response)
        return summarize_ratio_draws(ratios, **options)

    def prior_summary(self) -> pd.DataFrame:
        """List each prior as applied, with its central 95% interval and its source line."""
        from mixlang.results.description import build_prior_table

        return build_prior_table(self.checked_model).frame

    def recovery(self, truth: object, **options: Unpack[SummaryOptions]) -> pd.DataFrame:
        """Compare the estimates with `truth`, which is a result of `Model.simulate` or a dict."""
        from mixlang.results.estimates.recovery import summarize_recovery

        return summarize_recovery(self.checked_model, self.posterior.draws, truth, **options)
