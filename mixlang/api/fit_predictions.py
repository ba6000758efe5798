"""The methods of `Fit` that predict rows and score the predictions."""

from __future__ import annotations  # lets `inspect.signature` work with deferred imports

from collections.abc import Iterable
from typing import TYPE_CHECKING, Literal, Unpack

import pandas as pd

from mixlang.api.fit_base import FitBase
from mixlang.common.errors import MixlangError

if TYPE_CHECKING:
    from mixlang.results.prediction.back_transform import Statistic
    from mixlang.results.prediction.request import PredictionOptions
    from mixlang.results.prediction.tables import PredictionSummaryOptions


class PredictionsMixin(FitBase):
    """Methods that predict rows and score the predictions."""

    def posterior_linpred(
        self,
        newdata: object = None,
        *,
        dpar: str | None = None,
        transform: bool = False,
        **options: Unpack[PredictionOptions],
    ) -> pd.DataFrame:
        """Return the linear predictor of `dpar` on `newdata`, as draws by rows.

        `transform=True` applies the inverse link.
        """
        from mixlang.results.prediction.tables import compute_posterior_linpred

        return compute_posterior_linpred(
            self.checked_model, self.posterior, newdata, dpar=dpar, transform=transform, **options
        )

    def posterior_epred(
        self,
        newdata: object = None,
        *,
        dpar: str | None = None,
        back_transform: Statistic | None = None,
        **options: Unpack[PredictionOptions],
    ) -> pd.DataFrame:
        """Return the outcome's expectation, or the argument `dpar`, on `newdata`, as draws by rows.

        `back_transform` selects the "median" or the "mean" of the column of a transformed outcome.
        """
        from mixlang.results.prediction.tables import compute_posterior_epred

        return compute_posterior_epred(
            self.checked_model, self.posterior, newdata, dpar=dpar, back_transform=back_transform, **options
        )

    def posterior_predict(
        self, newdata: object = None, *, back_transform: bool = False, **options: Unpack[PredictionOptions]
    ) -> pd.DataFrame:
        """Draw new outcomes for `newdata`, as draws by rows. `back_transform` undoes their transformation."""
        from mixlang.results.prediction.tables import draw_posterior_predictive

        return draw_posterior_predictive(
            self.checked_model, self.posterior, newdata, back_transform=back_transform, **options
        )

    def fitted(
        self,
        newdata: object = None,
        *,
        dpar: str | None = None,
        scale: Literal["response", "linear"] = "response",
        back_transform: Statistic | None = None,
        **options: Unpack[PredictionSummaryOptions],
    ) -> pd.DataFrame:
        """Summarize `posterior_epred` on `newdata` or, with `scale="linear"`, `posterior_linpred`."""
        from mixlang.results.prediction.tables import summarize_fitted

        return summarize_fitted(
            self.checked_model,
            self.posterior,
            newdata,
            dpar=dpar,
            scale=scale,
            back_transform=back_transform,
            **options,
        )

    def predict(
        self,
        newdata: object = None,
        *,
        back_transform: bool = False,
        **options: Unpack[PredictionSummaryOptions],
    ) -> pd.DataFrame:
        """Summarize `posterior_predict` on `newdata`; for categories, give the proportion of each."""
        from mixlang.results.prediction.tables import summarize_predictions

        return summarize_predictions(
            self.checked_model, self.posterior, newdata, back_transform=back_transform, **options
        )

    def residuals(self, newdata: object = None, **options: Unpack[PredictionSummaryOptions]) -> pd.DataFrame:
        """Summarize observed minus expected outcomes on `newdata`."""
        from mixlang.results.prediction.tables import summarize_residuals

        return summarize_residuals(self.checked_model, self.posterior, newdata, **options)

    def joined_draws(
        self,
        newdata: object = None,
        *,
        kind: Literal["linpred", "epred", "predict"] = "epred",
        dpar: str | None = None,
        **options: Unpack[PredictionOptions],
    ) -> pd.DataFrame:
        """Return predictions of type `kind` as a long table, joined to the columns of `newdata`."""
        from mixlang.results.prediction.tables import build_joined_draws

        return build_joined_draws(
            self.checked_model, self.posterior, newdata, kind=kind, dpar=dpar, **options
        )

    def bayes_R2(
        self,
        newdata: object = None,
        *,
        method: Literal["residual", "model"] = "residual",
        **options: Unpack[PredictionSummaryOptions],
    ) -> pd.DataFrame:
        """Summarize the proportion of outcome variance that the expectation explains on `newdata`.

        `method` takes the unexplained variance from the residuals, as brms does, or from the model, as
        rstanarm does.
        """
        if method == "model":
            from mixlang.analyses.explained_variance.scores import compute_model_r2

            return compute_model_r2(self.checked_model, self.posterior, newdata, **options)
        if method != "residual":
            message = f'`method` must be "residual" or "model", got {method!r}.'
            raise MixlangError(message, fix='give "residual" or "model"')
        from mixlang.results.prediction.scores import compute_bayes_r2

        return compute_bayes_r2(self.checked_model, self.posterior, newdata, **options)

    def accuracy(self, newdata: object = None, **options: Unpack[PredictionOptions]) -> pd.DataFrame:
        """Compute mean error, RMSE, scaled mean squared error and median absolute error on `newdata`."""
        from mixlang.results.prediction.scores import compute_accuracy

        return compute_accuracy(self.checked_model, self.posterior, newdata, **options)

    def calibration(
        self,
        probs: float | Iterable[float] = (0.5, 0.9),
        newdata: object = None,
        **options: Unpack[PredictionOptions],
    ) -> pd.DataFrame:
        """Compute the coverage, on `newdata`, of the central predictive interval for each of `probs`."""
        from mixlang.results.prediction.scores import compute_calibration

        return compute_calibration(self.checked_model, self.posterior, probs, newdata, **options)
