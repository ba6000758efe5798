"""How well predictions match the outcomes: R², errors and the coverage of intervals.

Every function takes `newdata`, which must hold the outcome, and the keywords of `prepare_prediction`. Without
`response`, there is a result for each outcome. An ordinal outcome counts as its category indices.
A censored value is imputed from the model, beyond its limit, in each draw (Gelman et al. 2005).
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import Unpack

import numpy as np
import pandas as pd

from mixlang.common.arrays import Bools, Floats
from mixlang.common.errors import MixlangError
from mixlang.common.rng import derive_rng
from mixlang.distributions.base import UnivariateDistribution
from mixlang.inference.posterior import Posterior
from mixlang.ir.evaluate import evaluate_expression
from mixlang.ir.expressions import AxisData
from mixlang.ir.model import CheckedModel
from mixlang.results.prediction.angles import reject_circular_outcome, unwrap_draws, wrap_angles
from mixlang.results.prediction.intervals import draw_in_intervals, find_censoring_intervals
from mixlang.results.prediction.linear_predictors import drop_dispersion
from mixlang.results.prediction.request import PredictionOptions, PredictionRequest, prepare_prediction
from mixlang.results.prediction.tables import PredictionSummaryOptions, split_prediction_options
from mixlang.results.summary_table import summarize_draws, validate_probs
from mixlang.results.variables import count_draws

MEDIAN_IMPUTATIONS = 16  # imputed data sets that the median absolute error is pooled over


def compute_bayes_r2(
    model: CheckedModel,
    posterior: Posterior,
    newdata: object = None,
    **options: Unpack[PredictionSummaryOptions],
) -> pd.DataFrame:
    """Summarize var(expected) / (var(expected) + var(residual)) over the rows of `newdata`, for each draw."""
    prediction_options, summary_options = split_prediction_options(options)
    predictions = list(_prepare_predictions(model, posterior, newdata, prediction_options, "R²"))
    names = _get_outcome_names(predictions)
    labels = [f"R2 {name}" for name in names] if names[1:] else ["R2"]
    return summarize_draws(
        np.hstack([_compute_r2_draws(prediction) for prediction in predictions]), labels, **summary_options
    )


def compute_accuracy(
    model: CheckedModel, posterior: Posterior, newdata: object = None, **options: Unpack[PredictionOptions]
) -> pd.DataFrame:
    """Return the error statistics of each outcome in `newdata`: observed minus the mean expectation.

    `scaled_mse` divides each squared error by the row's predictive variance, so it should be near 1.
    """
    predictions = list(_prepare_predictions(model, posterior, newdata, options, "accuracy"))
    scores = np.vstack([_compute_error_statistics(prediction) for prediction in predictions])
    columns = ["mean_error", "rmse", "scaled_mse", "median_abs_error"]
    return pd.DataFrame(scores, pd.Index(_get_outcome_names(predictions), name="outcome"), columns)


def compute_calibration(
    model: CheckedModel,
    posterior: Posterior,
    probs: float | Iterable[float] = (0.5, 0.9),
    newdata: object = None,
    **options: Unpack[PredictionOptions],
) -> pd.DataFrame:
    """Return the fraction of outcomes inside their central predictive interval, for each of `probs`.

    A count on an interval's edge counts by the fraction of its mass inside (Czado, Gneiting and Held
    2009), so that a correct model has the nominal coverage for discrete outcomes too.
    """
    widths = np.array(validate_probs(probs))
    predictions = list(_prepare_predictions(model, posterior, newdata, options, "calibration"))
    names = _get_outcome_names(predictions)
    coverage = np.hstack([_compute_coverage(prediction, widths) for prediction in predictions])
    columns = [f"coverage {name}" for name in names] if names[1:] else ["coverage"]
    return pd.DataFrame(coverage, pd.Index(widths, name="prob"), columns)


def _prepare_predictions(
    model: CheckedModel, posterior: Posterior, newdata: object, options: PredictionOptions, score_name: str
) -> Iterator[PredictionRequest]:
    response = options.get("response")
    for name in (
        [likelihood.name for likelihood in model.response_likelihoods] if response is None else [response]
    ):
        prediction_options: PredictionOptions = {**options, "response": name}
        prediction = prepare_prediction(
            model, posterior, newdata, include_outcomes=True, **prediction_options
        )
        if prediction.likelihood.distribution.has_unordered_categories:
            fix = "compare models with loo(), or read predict()"
            raise MixlangError(
                f"The categories of `{name}` have no order, so it has no {score_name}.", fix=fix
            )
        if prediction.get_censored_mask().all():
            raise MixlangError(
                f"Every value of `{name}` is censored, so it has no {score_name}.", fix="use loo()"
            )
        yield prediction


def _get_outcome_names(predictions: Iterable[PredictionRequest]) -> list[str]:
    return [
        name
        for prediction in predictions
        for name in (
            prediction.entry_labels if prediction.likelihood.outcomes[1:] else [prediction.likelihood.name]
        )
    ]


def _get_observed_matrix(prediction: PredictionRequest, block: AxisData) -> Floats:
    """Return the observed values of `block`, with axes (row, outcome)."""
    return prediction.get_observed(block).reshape(block.size, -1)


def _find_censored(prediction: PredictionRequest, block: AxisData, *, right: bool) -> Bools:
    """Return which rows of `block` are right-censored if `right` is set, and left-censored otherwise."""
    left_flag, right_flag = prediction.likelihood.distribution.censoring_flags
    flag = right_flag if right else left_flag
    return np.broadcast_to(flag is not None and evaluate_expression(flag, block, {})[0] != 0, block.size)


def _impute_outcomes(prediction: PredictionRequest, rows: slice, block: AxisData) -> Floats:
    """Return the outcomes as draws by rows by outcomes, with one draw if the model has no censoring."""
    observed = _get_observed_matrix(prediction, block)[None]
    if not prediction.likelihood.distribution.is_censored:
        return observed
    outcomes = observed.repeat(count_draws(prediction.draws), axis=0).astype(float)
    rng = derive_rng(prediction.seed, "imputation", prediction.likelihood.name, str(rows.start))
    for right in (False, True):
        if len(indices := np.flatnonzero(_find_censored(prediction, block, right=right))):
            distribution = prediction.build_distribution(block.take(indices))
            assert isinstance(distribution, UnivariateDistribution)
            log_uniform = -rng.standard_exponential((len(outcomes), len(indices)))
            outcomes[:, indices, 0] = distribution.inverse_tail(
                distribution.log_tail(observed[:, indices, 0], right) + log_uniform, right
            )
    has_interval, limits = find_censoring_intervals(prediction.likelihood.distribution, block)
    if len(indices := np.flatnonzero(has_interval)):
        outcomes[:, indices, 0] = draw_in_intervals(
            prediction.build_distribution(block.take(indices)),
            observed[0, indices, 0],
            limits[indices],
            rng,
            len(outcomes),
        )
    return outcomes


def _compute_expected_values(prediction: PredictionRequest, rows: slice, block: AxisData) -> Floats:
    """Return the expectations of `block`, with axes (draw, row, outcome)."""
    expected = prediction.compute_expectation(rows, block)
    if prediction.is_categorical:
        expected = (np.arange(expected.shape[-1], dtype=float) @ expected.transpose(1, 2, 0)).T
    return np.atleast_3d(expected)


def _prepare_deviation_sums(
    prediction: PredictionRequest,
) -> tuple[Callable[[AxisData], Floats | None], Floats] | None:
    """Return `sum_deviations` of the kernels of `prediction` and its origin, or None if it does not apply."""
    likelihood, kernels = prediction.likelihood, prediction.kernels
    if not (kernels and prediction.is_compiled) or prediction.series:
        return None
    if likelihood.outcomes[1:] or likelihood.distribution.is_censored:
        return None
    first_row = prediction.axis_data.take(np.arange(1))
    with np.errstate(all="ignore"):
        expected = _compute_expected_values(replace(prediction, kernels=None), slice(1), first_row)[:, 0, 0]
    origin = np.stack([expected, prediction.get_observed(first_row) - expected])
    node = drop_dispersion(likelihood.distribution)
    return partial(kernels.sum_deviations, node, likelihood.outcomes[0], origin), origin


def _compute_r2_draws(prediction: PredictionRequest) -> Floats:
    reject_circular_outcome(prediction.likelihood, "R²")
    compiled = _prepare_deviation_sums(prediction)

    def compute_moments(rows: slice, block: AxisData) -> tuple[int, Floats, Floats]:
        if compiled and (totals := compiled[0](block)) is not None:
            sums, squares = np.split(totals.transpose(2, 0, 1), 2)
            mean = sums / block.size + compiled[1][..., None]
            return block.size, mean, np.maximum(squares - sums**2 / block.size, 0)
        expected = _compute_expected_values(prediction, rows, block)
        outcomes = _impute_outcomes(prediction, rows, block)
        # Axes (outcome, row, draw), shifted to near 0 so that the sums of products do not cancel.
        x, y = (values.T - values.T[:, :1] for values in (expected, outcomes))
        ones = np.ones(block.size)
        sums = np.stack(np.broadcast_arrays(ones @ x, ones @ y))
        x_squares, y_squares = np.einsum("ord,ord->od", x, x), np.einsum("ord,ord->od", y, y)
        products = (y.mT @ x)[:, 0] if y.shape[-1] == 1 else np.einsum("ord,ord->od", x, y)
        squares = np.stack([x_squares, y_squares - 2 * products + x_squares])
        sums[1] -= sums[0]
        mean = sums.mT / block.size + np.stack([expected[:, 0], outcomes[:, 0] - expected[:, 0]])
        return block.size, mean, np.maximum(squares - sums**2 / block.size, 0).mT

    # Sums of squares are merged about their own means, which avoids cancellation for a large offset.
    blocks = prediction.map_blocks(compute_moments)
    size, mean, squares = next(blocks)
    with np.errstate(all="ignore"):
        for block_size, block_mean, block_squares in blocks:
            mean_difference, size = block_mean - mean, size + block_size
            mean, squares = (
                mean + mean_difference * block_size / size,
                squares + block_squares + mean_difference**2 * block_size * (1 - block_size / size),
            )
        return np.asarray(squares[0] / squares.sum(axis=0))


def _compute_error_statistics(prediction: PredictionRequest) -> Floats:
    def compute_row_errors(rows: slice, block: AxisData) -> Floats:
        expected, outcome_draws = (
            _compute_expected_values(prediction, rows, block),
            np.atleast_3d(prediction.draw_outcomes(rows, block)),
        )
        if is_circular := prediction.likelihood.distribution.is_circular:
            expected, outcome_draws = unwrap_draws(expected), unwrap_draws(outcome_draws)
        error, variance = (
            _impute_outcomes(prediction, rows, block) - expected.mean(axis=0),
            outcome_draws.var(axis=0),
        )
        error = wrap_angles(error) if is_circular else error
        # Where every draw is the same count, a rare other one would give about this variance.
        variance = np.where(variance > 0, variance, 1 / len(outcome_draws))
        squared, step = (error**2).mean(axis=0), max(1, len(error) // MEDIAN_IMPUTATIONS)
        return np.stack([error.mean(axis=0), squared, squared / variance, *np.abs(error[::step])])

    row_errors = np.concatenate(list(prediction.map_blocks(compute_row_errors)), axis=1)
    mean_error, mse, scaled_mse = row_errors[:3].mean(axis=1)
    return np.column_stack([mean_error, np.sqrt(mse), scaled_mse, np.median(row_errors[3:], axis=(0, 1))])


def _compute_coverage(prediction: PredictionRequest, widths: Floats) -> Floats:
    low, high = (0.5 + sign * widths[:, None, None] / 2 for sign in (-1, 1))

    def count_covered(rows: slice, block: AxisData) -> Floats:
        outcome_draws, observed = (
            np.atleast_3d(prediction.draw_outcomes(rows, block)),
            _get_observed_matrix(prediction, block),
        )
        # The outcome's rank among the draws, with ties spread evenly.
        lower_rank, upper_rank = (
            (outcome_draws < observed).sum(axis=0),
            (outcome_draws <= observed).sum(axis=0) + 1,
        )
        # A censored outcome has any of the ranks beyond its limit.
        left, right = (_find_censored(prediction, block, right=side)[:, None] for side in (False, True))
        lower_rank, upper_rank = (
            np.select([left, right], [0, upper_rank - 1], lower_rank),
            np.where(right, len(outcome_draws) + 1, upper_rank),
        )
        overlap = np.minimum(upper_rank, high * (len(outcome_draws) + 1)) - np.maximum(
            lower_rank, low * (len(outcome_draws) + 1)
        )
        return np.asarray((overlap.clip(min=0) / (upper_rank - lower_rank)).sum(axis=1))

    return np.asarray(sum(prediction.map_blocks(count_covered)) / prediction.axis_data.size)
