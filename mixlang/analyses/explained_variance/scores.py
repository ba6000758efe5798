"""R² from the model's residual variance and from leave-one-out residuals (Gelman et al. 2019)."""

from typing import Unpack

import numpy as np
import pandas as pd

from mixlang.analyses.explained_variance.residual_variance import (
    OUTCOME_VARIANCES,
    create_family_error,
    sum_variances,
    validate_residuals,
)
from mixlang.common.arrays import Floats
from mixlang.common.errors import MixlangError
from mixlang.common.rng import derive_rng
from mixlang.common.validation import resolve_seed
from mixlang.inference.posterior import Posterior
from mixlang.inference.progress import report_wait_progress
from mixlang.ir.expressions import AxisData
from mixlang.ir.model import CheckedModel
from mixlang.results.criteria.log_likelihood import map_log_lik_blocks
from mixlang.results.criteria.psis import compute_psis_weights
from mixlang.results.dependence import reject_dependent_rows
from mixlang.results.prediction.angles import reject_circular_outcome
from mixlang.results.prediction.request import PredictionRequest, prepare_prediction
from mixlang.results.prediction.tables import PredictionSummaryOptions, split_prediction_options
from mixlang.results.row_blocks import VALUES_PER_BLOCK
from mixlang.results.summary_table import SummaryOptions, summarize_draws
from mixlang.results.variables import count_draws


def compute_model_r2(
    model: CheckedModel,
    posterior: Posterior,
    newdata: object = None,
    **options: Unpack[PredictionSummaryOptions],
) -> pd.DataFrame:
    """Summarize var(expected) / (var(expected) + mean modelled variance) over the rows of `newdata`."""
    prediction_options, summary_options = split_prediction_options(options)
    if prediction_options.get("groups", "all") != "all":
        message = '`groups` must be "all" with method="model", which would omit the variance of the others.'
        raise MixlangError(message, fix="use multilevel_R2() for the population effects alone")
    names = _list_responses(model, prediction_options.pop("response", None))
    columns = [
        _compute_model_r2_draws(
            model, prepare_prediction(model, posterior, newdata, **prediction_options | {"response": name})
        )
        for name in names
    ]
    return summarize_draws(np.column_stack(columns), _label_rows("R2", names), **summary_options)


def compute_loo_r2(
    model: CheckedModel,
    posterior: Posterior,
    response: str | None,
    seed: int | None,
    **options: Unpack[SummaryOptions],
) -> pd.DataFrame:
    """Summarize 1 - var(leave-one-out residual) / var(outcome), by the Bayesian bootstrap from `seed`."""
    reject_dependent_rows(model, "loo_R2", "use bayes_R2()")
    for likelihood in model.likelihoods:
        reject_circular_outcome(likelihood, "R²")
        if likelihood.row_keys or likelihood.is_auxiliary:
            message = "loo_R2 is not available with weights, subsets, imputed values or `me()`."
            raise MixlangError(message, likelihood.span, "use loo()")
    names, seed = (
        _list_responses(model, response),
        posterior.settings.seed if seed is None else resolve_seed(seed),
    )
    columns = []
    for name in names:
        request = prepare_prediction(model, posterior, response=name)
        observed = _get_complete_outcomes(request)
        residuals = observed - _compute_loo_expectations(model, posterior, request)
        columns.append(
            _bootstrap_r2(observed, residuals, count_draws(request.draws), derive_rng(seed, "loo_R2"))
        )
    return summarize_draws(np.column_stack(columns), _label_rows("LOO R2", names), **options)


def _list_responses(model: CheckedModel, response: str | None) -> list[str]:
    return [likelihood.name for likelihood in model.likelihoods] if response is None else [response]


def _label_rows(label: str, names: list[str]) -> list[str]:
    return [f"{label} {name}" for name in names] if names[1:] else [label]


def _compute_model_r2_draws(model: CheckedModel, request: PredictionRequest) -> Floats:
    quantity, size = 'bayes_R2(method="model")', request.axis_data.size
    family = validate_residuals(model, request.likelihood, quantity)
    if (variance := OUTCOME_VARIANCES.get(family.name)) is None:
        raise create_family_error(request.likelihood, quantity)
    with np.errstate(all="ignore"):
        origin = request.compute_expectation(slice(1), request.axis_data.take(np.arange(1)))

    def sum_moments(rows: slice, block: AxisData) -> Floats:
        deviations = request.compute_expectation(rows, block) - origin  # avoids cancellation
        residual = sum_variances(variance, family, block, request.draws)
        return np.stack(
            np.broadcast_arrays(deviations.sum(axis=1), np.square(deviations).sum(axis=1), residual)
        )

    total, squares, residual = np.asarray(sum(request.map_blocks(sum_moments)))
    explained = (squares - total**2 / size) / max(1, size - 1)
    return np.asarray(explained / (explained + residual / size))


def _get_complete_outcomes(request: PredictionRequest) -> Floats:
    likelihood = request.likelihood
    if likelihood.outcomes[1:] or likelihood.distribution.has_unordered_categories:
        raise create_family_error(likelihood, "loo_R2")
    if request.get_censored_mask().any():
        message = f"loo_R2 requires every value of `{likelihood.name}`, and some are censored."
        raise MixlangError(message, likelihood.span, "use bayes_R2()")
    return request.get_observed(request.axis_data)


def _compute_loo_expectations(
    model: CheckedModel, posterior: Posterior, request: PredictionRequest
) -> Floats:
    """Return each row's expectation under the posterior without that row, by Pareto-smoothed weights."""

    def compute_block(rows: slice, log_lik: Floats, is_compiled: bool) -> Floats:
        with np.errstate(all="ignore"):
            values = request.compute_expectation(
                rows, request.axis_data.take(np.arange(rows.start, rows.stop))
            )
            log_lik = np.ascontiguousarray(log_lik)
            weights = compute_psis_weights(log_lik, posterior.settings.chains, is_compiled=is_compiled)
        if request.is_categorical:
            values = (np.arange(values.shape[-1], dtype=float) @ values.transpose(1, 2, 0)).T
        return np.asarray(np.einsum("rd,dr->r", weights, values))

    return np.concatenate(list(map_log_lik_blocks(compute_block, model, posterior.draws)))


def _bootstrap_r2(observed: Floats, residuals: Floats, count: int, rng: np.random.Generator) -> Floats:
    """Return `count` values of R² under flat Dirichlet weights on the rows, limited to [-1, 1]."""
    columns = np.column_stack([observed - observed.mean(), residuals - residuals.mean()])
    powers = np.vstack([np.ones(len(observed)), columns.T, columns.T**2])
    step, results = max(1, VALUES_PER_BLOCK // len(observed)), []
    for start in range(0, count, step):
        report_wait_progress(start, count)
        sums = np.inner(rng.standard_exponential((min(step, count - start), len(observed))), powers)
        moments = sums[:, 1:] / sums[:, :1]
        variances = moments[:, 2:] - moments[:, :2] ** 2
        results.append(1 - variances[:, 1] / variances[:, 0])
    return np.concatenate(results).clip(-1, 1)
