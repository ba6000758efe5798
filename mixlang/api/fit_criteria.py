"""The methods of `Fit` that compute information criteria and cross-validate."""

from __future__ import annotations  # lets `inspect.signature` work with deferred imports

from functools import cached_property
from typing import TYPE_CHECKING, Unpack

import pandas as pd

from mixlang.api.fit_base import FitBase
from mixlang.common.errors import MixlangError, issue_warnings
from mixlang.common.validation import validate_boolean
from mixlang.results.criteria.loo_waic import Loo, Waic, compute_log_lik, compute_loo, compute_waic
from mixlang.results.summary_table import SummaryOptions

if TYPE_CHECKING:
    from mixlang.analyses.cross_validation.kfold import KFold
    from mixlang.analyses.evidence.results import MarginalLikelihood
    from mixlang.analyses.jobs import JobOptions


class CriteriaMixin(FitBase):
    """Methods that compute information criteria and cross-validate."""

    def log_lik(self) -> pd.DataFrame:
        """Return the pointwise log-likelihood, as draws by rows."""
        return compute_log_lik(self.checked_model, self.posterior.draws)

    def waic(self) -> Waic:
        """Compute the widely applicable information criterion."""
        issue_warnings(self._waic.warnings)
        return self._waic

    def loo(self, *, refit: bool = False, **options: Unpack[JobOptions]) -> Loo:
        """Estimate leave-one-out cross-validation by Pareto-smoothed importance sampling.

        `refit=True` fits the model again without each row whose Pareto k is too high.
        """
        result = self._compute_loo(refit, **options)
        issue_warnings(result.warnings)
        return result

    def loo_R2(
        self, *, response: str | None = None, seed: int | None = None, **options: Unpack[SummaryOptions]
    ) -> pd.DataFrame:
        """Summarize the R² of leave-one-out predictions of `response`, bootstrapped from `seed`."""
        from mixlang.analyses.explained_variance.scores import compute_loo_r2

        warnings = self._loo.warnings
        table = compute_loo_r2(self.checked_model, self.posterior, response, seed, **options)
        issue_warnings(warnings)
        return table

    def kfold(
        self,
        k: int = 10,
        *,
        by: str | None = None,
        data: object = None,
        seed: int | None = None,
        **options: Unpack[JobOptions],
    ) -> KFold:
        """Cross-validate in `k` folds of single rows, or of entire levels of the column `by`.

        `data` is the table that was fitted, and is needed only if the model does not use that column.
        """
        from mixlang.analyses.cross_validation.kfold import run_kfold

        result = run_kfold(self.checked_model, self.posterior, k, by=by, data=data, seed=seed, **options)
        issue_warnings(result.warnings)
        return result

    def log_marginal_likelihood(
        self, *, draws: int | None = None, seed: int | None = None
    ) -> MarginalLikelihood:
        """Estimate the log marginal likelihood by bridge sampling, as `estimate` and its Monte Carlo `error`.

        This runs four new chains of `draws` draws each, by default 1,000 to 2,100. `seed` defaults to
        the fit's.
        """
        result = self._compute_marginal_likelihood(draws, seed)
        issue_warnings(result.warnings)
        return result

    def _compute_marginal_likelihood(self, draws: int | None, seed: int | None) -> MarginalLikelihood:
        from mixlang.analyses.evidence.bridge_sampling import compute_marginal_likelihood

        return compute_marginal_likelihood(self.checked_model, self.posterior, draws=draws, seed=seed)

    def _compute_loo(self, refit: bool = False, **options: Unpack[JobOptions]) -> Loo:
        if validate_boolean("refit", refit):
            from mixlang.analyses.cross_validation.kfold import refit_loo

            return refit_loo(self.checked_model, self.posterior, self._loo, **options)
        for name in options:
            raise MixlangError(f"`{name}` has no use in loo without refits.", fix="leave it out")
        return self._loo

    @cached_property
    def _waic(self) -> Waic:
        return compute_waic(self.checked_model, self.posterior)

    @cached_property
    def _loo(self) -> Loo:
        return compute_loo(self.checked_model, self.posterior)
