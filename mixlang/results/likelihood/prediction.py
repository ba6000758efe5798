"""Fitted values, residuals, predictions and simulations at the estimates of a likelihood fit."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, Literal, TypedDict, Unpack

import numpy as np
import pandas as pd

from mixlang.common.arrays import Floats
from mixlang.common.errors import MixlangError
from mixlang.common.validation import resolve_seed, validate_integer
from mixlang.inference.likelihood.estimate import LikelihoodEstimate
from mixlang.inference.likelihood.terms import list_smooth_effects
from mixlang.inference.posterior import Posterior
from mixlang.ir.evaluate import Draws, evaluate_expression
from mixlang.ir.expressions import AxisData
from mixlang.ir.model import CheckedModel
from mixlang.results.likelihood.delta_method import (
    DeltaMethod,
    get_interval_probabilities,
    regularize_correlations,
    restrict_to_mean_range,
    wrap_draws,
)
from mixlang.results.prediction.group_effects import (
    GroupSelection,
    get_excluded_effects,
    resample_group_effects,
)
from mixlang.results.prediction.request import prepare_prediction
from mixlang.results.prediction.tables import (
    draw_posterior_predictive,
    summarize_fitted,
    summarize_predictions,
    summarize_residuals,
)

PREDICTION_DRAW_COUNT = 4000
MAX_SIMULATED_VALUES = 250_000_000
_BOOTSTRAP_BATCH_SIZE = 20
_DRAW_OPTION_NAMES = {
    *("ndraws", "robust", "summary", "probs", "seed"),
    *("interval", "p_direction", "null_value", "rope"),
}


class RowOptions(TypedDict, total=False):
    """The keywords of `fitted` and `residuals` that select the outcome and the group effects."""

    groups: GroupSelection
    response: str | None
    new_levels: Literal["error"]


def reject_draw_options(options: Mapping[str, Any]) -> None:
    """Raise if `options` has a keyword that needs posterior draws."""
    for name in options.keys() & _DRAW_OPTION_NAMES:
        fix = "pass `level`, such as level=0.9" if name == "probs" else f"omit `{name}`"
        raise MixlangError(f"`{name}` applies to posterior draws, and a likelihood fit has none.", fix=fix)
    if options.get("new_levels") == "sample":
        message = 'A likelihood fit accepts new_levels="sample" only in `predict` and `simulate`.'
        raise MixlangError(message, fix="leave that grouping factor out of `groups`, to set its effects to 0")


def compute_fitted(
    model: CheckedModel, estimate: LikelihoodEstimate, newdata: object, level: float, options: dict[str, Any]
) -> pd.DataFrame:
    """Return the expectation on `newdata` under `options`, with Wald intervals of coverage `level`."""
    reject_draw_options(options)
    delta = DeltaMethod(model, estimate, is_predictive=True)
    values = summarize_fitted(model, wrap_draws(delta.draws), newdata, summary=False, **options)
    table = delta.summarize_values(values.to_numpy(), values.columns, level, include_tests=False)
    if options["dpar"] is None and options["scale"] == "response":
        table = restrict_to_mean_range(table, model, level, _get_trial_counts(model, delta, newdata, options))
    table.attrs.update(values.attrs)
    return table


def _get_trial_counts(
    model: CheckedModel, delta: DeltaMethod, newdata: object, options: Mapping[str, Any]
) -> Floats | float:
    if (trials := model.likelihoods[0].distribution.trials) is None:
        return 1.0
    row_options = {name: options[name] for name in options.keys() & RowOptions.__annotations__.keys()}
    rows = prepare_prediction(model, wrap_draws(delta.draws), newdata, **row_options).axis_data
    return np.asarray(evaluate_expression(trials, rows, {})[0])


def compute_residuals(
    model: CheckedModel, estimate: LikelihoodEstimate, newdata: object, **options: Unpack[RowOptions]
) -> pd.DataFrame:
    """Return observed minus expected outcomes on `newdata`, at `estimate`."""
    reject_draw_options(options)
    return _evaluate_at_estimate(summarize_residuals, model, estimate, newdata, options)


def _evaluate_at_estimate(
    summarize: Callable[..., pd.DataFrame],
    model: CheckedModel,
    estimate: LikelihoodEstimate,
    newdata: object,
    options: Mapping[str, Any],
) -> pd.DataFrame:
    values = summarize(model, _repeat_estimate(model, estimate, 1, 1), newdata, summary=False, **options)
    return values.T.set_axis(["Estimate"], axis="columns")


def predict_outcomes(
    model: CheckedModel, estimate: LikelihoodEstimate, newdata: object, level: float, options: dict[str, Any]
) -> pd.DataFrame:
    """Summarize the distribution of new outcomes on `newdata` at `estimate`, with limits of coverage `level`.

    The sd and the limits are simulated. The mean is exact unless `options` samples new levels.
    """
    simulation_options = {name: options[name] for name in ("seed", "new_levels") if name in options}
    options = {name: value for name, value in options.items() if name not in simulation_options}
    reject_draw_options(options)
    probs = get_interval_probabilities(level).values()
    posterior = _repeat_estimate(model, estimate, PREDICTION_DRAW_COUNT, 1)
    table = summarize_predictions(model, posterior, newdata, probs=probs, **options, **simulation_options)
    if simulation_options.get("new_levels") != "sample":
        means = _evaluate_at_estimate(summarize_fitted, model, estimate, newdata, options).to_numpy()
        table[["Estimate"] if "Estimate" in table else table.columns] = means.reshape(len(table), -1)
    return table


def simulate_outcomes(
    model: CheckedModel,
    estimate: LikelihoodEstimate,
    nsim: int,
    newdata: object,
    groups: GroupSelection,
    seed: int | None,
) -> pd.DataFrame:
    """Return `nsim` columns of outcomes on `newdata`. Only the factors in `groups` keep their modes."""
    nsim = validate_integer("nsim", nsim, 1, max(1, MAX_SIMULATED_VALUES // len(model.table)))
    posterior = _repeat_estimate(model, estimate, nsim, seed := resolve_seed(seed), groups)
    outcomes = draw_posterior_predictive(model, posterior, newdata, new_levels="sample")
    table = outcomes.T.set_axis([f"sim_{number}" for number in range(1, nsim + 1)], axis="columns")
    table.attrs["seed"] = seed
    return table


def iter_bootstrap_outcomes(
    model: CheckedModel, estimate: LikelihoodEstimate, count: int, seed: int
) -> Iterator[Floats]:
    """Yield `count` outcomes with new group effects and smooths, coded for `Estimator.refit_outcome`."""
    seeds = np.random.default_rng(seed)
    for start in range(0, count, _BOOTSTRAP_BATCH_SIZE):
        size = min(_BOOTSTRAP_BATCH_SIZE, count - start)
        batch_seed = int(seeds.integers(2**31))
        draws = dict(_repeat_values(model, estimate, size, batch_seed, "none"))
        for effect in list_smooth_effects(model):
            assert effect.sd
            sd = evaluate_expression(effect.sd, AxisData(1), draws)
            draws[effect.parameter] = sd * seeds.normal(size=draws[effect.parameter].shape)
        request = prepare_prediction(model, wrap_draws(draws, batch_seed))
        yield from np.hstack(list(request.map_blocks(request.draw_outcomes)))


def _repeat_estimate(
    model: CheckedModel, estimate: LikelihoodEstimate, count: int, seed: int, groups: GroupSelection = "all"
) -> Posterior:
    return wrap_draws(_repeat_values(model, estimate, count, seed, groups), seed)


def _repeat_values(
    model: CheckedModel, estimate: LikelihoodEstimate, count: int, seed: int, groups: GroupSelection
) -> Draws:
    """Return `count` copies of `estimate`, with new effects for the factors that are not in `groups`."""
    values = regularize_correlations(model, {name: value[None] for name, value in estimate.values.items()})
    draws = {name: np.broadcast_to(value, (count, *value.shape[1:])) for name, value in values.items()}
    if resampled := get_excluded_effects(model, groups):
        draws = resample_group_effects(model, model.design, draws, seed, resampled=resampled)
    return draws
