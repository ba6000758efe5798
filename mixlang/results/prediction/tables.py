"""Predictions as tables: draws by rows, their summaries, and draws joined to the rows.

Every function takes `newdata` and the keywords of `prepare_prediction`. Rows are labelled by their source
row number, from 1, or by the index of a pandas `newdata`. Where a row has several values (the probabilities
of categories, several outcomes) the labels have a second level. `attrs["scale"]` says what the values are,
and a summary prints it unless it is the outcome's own column.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, Unpack, cast

import numpy as np
import pandas as pd

from mixlang.common.arrays import Floats
from mixlang.common.errors import MixlangError
from mixlang.common.validation import validate_boolean
from mixlang.data.levels import is_numeral
from mixlang.data.pandas_export import to_dataframe
from mixlang.inference.posterior import Posterior
from mixlang.ir.distributions import iter_argument_exprs
from mixlang.ir.expressions import AxisData, Expr
from mixlang.ir.model import CheckedModel, Likelihood
from mixlang.results.prediction.angles import unwrap_draws, wrap_angles
from mixlang.results.prediction.back_transform import Statistic, find_outcome_inverse, resolve_back_transform
from mixlang.results.prediction.linear_predictors import (
    drop_dispersion,
    find_distribution_argument,
    remove_inverse_link,
)
from mixlang.results.prediction.request import PredictionOptions, PredictionRequest, prepare_prediction
from mixlang.results.row_blocks import find_likelihood, run_row_function
from mixlang.results.summary_table import LazyBlocks, SummaryOptions, summarize_blocks


class PredictionSummaryOptions(PredictionOptions, SummaryOptions, total=False):
    """The keywords of `fitted`, `predict` and `residuals`."""


@dataclass(frozen=True)
class _Quantity:
    """A predicted quantity, which `compute` evaluates one block of rows at a time."""

    prediction: PredictionRequest
    scale: str
    entries: tuple[str, ...]
    compute: Callable[[slice, AxisData], Floats]
    categories: tuple[str, ...] = ()  # the values are indices into these
    is_angle: bool = False

    @property
    def _selected_entry(self) -> int | None:
        """Return the index of the entry that `response=` names, if the entries are several outcomes."""
        likelihood, response = self.prediction.likelihood, self.prediction.response
        is_selected = self.entries == likelihood.outcomes and response in self.entries
        return self.entries.index(str(response)) if is_selected else None

    def build_labels(self) -> pd.Index:
        """Return the row labels, with a second level if a row has several entries."""
        rows = self.prediction.row_labels
        if not self.entries or self._selected_entry is not None:
            return rows
        levels = [rows.get_level_values(k).repeat(len(self.entries)) for k in range(rows.nlevels)]
        kind = "category" if self.prediction.likelihood.categories else "outcome"
        return pd.MultiIndex.from_arrays([*levels, pd.Index(self.entries * len(rows), name=kind)])

    def map_blocks(self, function: Callable[[Floats], Floats]) -> Iterator[Floats]:
        """Yield `function` of the values of each block of rows, which have axes (draw, row and entry)."""

        def process_block(rows: slice, block: AxisData) -> Floats:
            values = self.compute(rows, block)
            values = values if self._selected_entry is None else values[..., self._selected_entry]
            return function(values.reshape(len(values), -1))

        return self.prediction.map_blocks(process_block)

    def _map_unwrapped_blocks(self, function: Callable[[Floats], Floats]) -> Iterator[Floats]:
        return self.map_blocks(lambda values: function(unwrap_draws(values)))

    def build_draws_table(self) -> pd.DataFrame:
        """Return all values, with axes (draw, row and entry)."""
        labels, offset = self.build_labels(), 0
        values: Any = np.empty((len(labels), len(self.prediction.draw_indices)))
        for block in self.map_blocks(np.asarray):
            values[offset : offset + block.shape[1]] = block.T
            offset += block.shape[1]
        if self.categories:
            names = pd.Series(self.categories, dtype=object)
            values = (pd.to_numeric(names) if all(map(is_numeral, names)) else names).to_numpy()[
                values.astype(int)
            ]
        index = pd.Index(self.prediction.draw_indices, name="draw")
        return self.attach_scale(pd.DataFrame(values.T, index, labels, values.dtype, copy=False))

    def build_summary(self, options: SummaryOptions) -> pd.DataFrame:
        """Return the summary that `options` describe, or the proportions of a categorical outcome."""
        if not options.get("summary", True):
            return self.build_draws_table()
        for name in sorted(options.keys() & {"interval", "p_direction", "rope"}) if self.categories else ():
            raise MixlangError(f"`{name}` does not apply to proportions of categories.", fix="use fitted()")
        table = (
            self._compute_proportions()
            if self.categories
            else summarize_blocks(
                LazyBlocks(
                    self._map_unwrapped_blocks if self.is_angle else self.map_blocks,
                    self.prediction.is_compiled,
                ),
                self.build_labels(),
                **options,
            )
        )
        is_outcome_scale = self.scale in self.prediction.likelihood.columns
        return self.attach_scale(table.rename_axis(columns=None if is_outcome_scale else self.scale))

    def _compute_proportions(self) -> pd.DataFrame:
        def compute_block(codes: Floats) -> Floats:
            counts = run_row_function(
                _count_categories, codes.T, is_compiled=self.prediction.is_compiled, size=len(self.categories)
            )
            return np.hstack(counts) / len(codes)

        proportions = list(self.map_blocks(compute_block))
        return pd.DataFrame(
            np.vstack(proportions), self.build_labels(), [f"P(Y = {name})" for name in self.categories]
        )

    def attach_scale(self, table: pd.DataFrame) -> pd.DataFrame:
        """Record the scale in the `attrs` of `table`, and return it."""
        table.attrs["scale"] = self.scale
        return table


def _count_categories(codes: Floats, size: int) -> list[Floats]:
    return [(codes == code).sum(axis=1, keepdims=True) for code in range(size)]


def _prepare_argument(
    model: CheckedModel,
    posterior: Posterior,
    newdata: object,
    dpar: str | None,
    options: PredictionOptions,
    *,
    linear: bool,
) -> _Quantity:
    """Return the argument `dpar`, on its link scale if `linear`, reading only the columns that it uses."""
    likelihood = find_likelihood(model, options.get("response"))
    argument = find_distribution_argument(model, likelihood, dpar)
    argument = remove_inverse_link(argument) if linear else argument
    prediction = prepare_prediction(
        model, posterior, newdata, select_exprs=lambda _: argument.exprs, **options
    )
    outcome = likelihood.name
    scale = argument.scale if outcome in likelihood.columns else f"{argument.scale} of {outcome}"
    return _Quantity(
        prediction,
        scale,
        argument.entry_labels,
        lambda _, block: prediction.evaluate_predictor(argument, block),
    )


def _prepare_expectation(
    model: CheckedModel,
    posterior: Posterior,
    newdata: object,
    dpar: str | None,
    options: PredictionOptions,
    *,
    outcomes: bool = False,
    back_transform: Statistic | None = None,
) -> _Quantity:
    """Return the outcome's mean, or the argument `dpar`, reading only the columns that it depends on."""
    likelihood = find_likelihood(model, options.get("response"))
    if inverse := resolve_back_transform(model, likelihood, back_transform, dpar):
        request = prepare_prediction(model, posterior, newdata, **options)
        label = f"{inverse.statistic} {inverse.column}"
        return _Quantity(request, label, (), partial(inverse.compute_statistic, request))
    if dpar is not None:
        return _prepare_argument(model, posterior, newdata, dpar, options, linear=False)

    def select_exprs(likelihood: Likelihood) -> Iterable[Expr]:
        return iter_argument_exprs(drop_dispersion(likelihood.distribution))

    prediction = prepare_prediction(
        model, posterior, newdata, include_outcomes=outcomes, select_exprs=select_exprs, **options
    )
    name = prediction.likelihood.name
    scale = f"P({name})" if prediction.is_categorical else name
    return _Quantity(
        prediction,
        scale,
        prediction.entry_labels,
        prediction.compute_expectation,
        is_angle=likelihood.distribution.is_circular,
    )


def _prepare_outcome_draws(prediction: PredictionRequest) -> _Quantity:
    entries, categories = (
        ((), prediction.entry_labels) if prediction.is_categorical else (prediction.entry_labels, ())
    )
    name, is_angle = prediction.likelihood.name, prediction.likelihood.distribution.is_circular
    return _Quantity(prediction, name, entries, prediction.draw_outcomes, categories, is_angle)


def _prepare_new_outcomes(
    model: CheckedModel,
    posterior: Posterior,
    newdata: object,
    back_transform: bool,
    options: PredictionOptions,
) -> _Quantity:
    """Return draws of the outcome or, with `back_transform`, of the column that it transforms."""
    request = prepare_prediction(model, posterior, newdata, **options)
    if not validate_boolean("back_transform", back_transform):
        return _prepare_outcome_draws(request)
    inverse = find_outcome_inverse(model, request.likelihood)
    return _Quantity(
        request,
        inverse.column,
        (),
        lambda rows, block: inverse.invert_values(request.draw_outcomes(rows, block)),
    )


def split_prediction_options(options: PredictionSummaryOptions) -> tuple[PredictionOptions, SummaryOptions]:
    """Split `options` into those of the prediction and those of its summary."""
    summary_options = {key: value for key, value in options.items() if key in SummaryOptions.__annotations__}
    prediction_options = {key: value for key, value in options.items() if key not in summary_options}
    return cast(PredictionOptions, prediction_options), cast(SummaryOptions, summary_options)


def compute_posterior_linpred(
    model: CheckedModel,
    posterior: Posterior,
    newdata: object = None,
    *,
    dpar: str | None = None,
    transform: bool = False,
    **options: Unpack[PredictionOptions],
) -> pd.DataFrame:
    """Return the linear predictor of the location, or of the argument `dpar`, with axes (draw, row).

    `transform=True` applies the inverse link.
    """
    linear = not validate_boolean("transform", transform)
    return _prepare_argument(model, posterior, newdata, dpar, options, linear=linear).build_draws_table()


def compute_posterior_epred(
    model: CheckedModel,
    posterior: Posterior,
    newdata: object = None,
    *,
    dpar: str | None = None,
    back_transform: Statistic | None = None,
    **options: Unpack[PredictionOptions],
) -> pd.DataFrame:
    """Return the expectation, the category probabilities or the argument `dpar`, with axes (draw, row)."""
    return _prepare_expectation(
        model, posterior, newdata, dpar, options, back_transform=back_transform
    ).build_draws_table()


def draw_posterior_predictive(
    model: CheckedModel,
    posterior: Posterior,
    newdata: object = None,
    *,
    back_transform: bool = False,
    **options: Unpack[PredictionOptions],
) -> pd.DataFrame:
    """Draw uncensored outcomes for `newdata`, with axes (draw, row). Categories are given as labels."""
    return _prepare_new_outcomes(model, posterior, newdata, back_transform, options).build_draws_table()


def summarize_fitted(
    model: CheckedModel,
    posterior: Posterior,
    newdata: object = None,
    *,
    dpar: str | None = None,
    scale: Literal["response", "linear"] = "response",
    back_transform: Statistic | None = None,
    **options: Unpack[PredictionSummaryOptions],
) -> pd.DataFrame:
    """Summarize `posterior_epred` or, if `scale` is "linear", `posterior_linpred`."""
    if scale not in ("response", "linear"):
        raise MixlangError(
            f'`scale` must be "response" or "linear", got {scale!r}.', fix='give "response" or "linear"'
        )
    prediction_options, summary_options = split_prediction_options(options)
    if scale == "linear":
        resolve_back_transform(model, model.likelihoods[0], back_transform, dpar, scale)  # rejects any value
        return _prepare_argument(
            model, posterior, newdata, dpar, prediction_options, linear=True
        ).build_summary(summary_options)
    return _prepare_expectation(
        model, posterior, newdata, dpar, prediction_options, back_transform=back_transform
    ).build_summary(summary_options)


def summarize_predictions(
    model: CheckedModel,
    posterior: Posterior,
    newdata: object = None,
    *,
    back_transform: bool = False,
    **options: Unpack[PredictionSummaryOptions],
) -> pd.DataFrame:
    """Summarize `posterior_predict` for `newdata`; for categories, give the proportion of draws in each."""
    prediction_options, summary_options = split_prediction_options(options)
    return _prepare_new_outcomes(model, posterior, newdata, back_transform, prediction_options).build_summary(
        summary_options
    )


def summarize_residuals(
    model: CheckedModel,
    posterior: Posterior,
    newdata: object = None,
    **options: Unpack[PredictionSummaryOptions],
) -> pd.DataFrame:
    """Summarize observed minus expected for `newdata`: for a category, 1 or 0 minus its probability.

    A censored row, whose value was not observed, is NaN.
    """
    prediction_options, summary_options = split_prediction_options(options)
    expected = _prepare_expectation(model, posterior, newdata, None, prediction_options, outcomes=True)
    prediction = expected.prediction
    is_censored = prediction.get_censored_mask()

    def compute_residuals(rows: slice, block: AxisData) -> Floats:
        observed = prediction.get_observed(block).copy()
        if prediction.is_categorical:
            observed = 1.0 * (observed[:, None] == np.arange(len(prediction.entry_labels)))
        observed[is_censored[rows]] = np.nan
        residuals = observed - prediction.compute_expectation(rows, block)
        return wrap_angles(residuals) if expected.is_angle else residuals

    return _Quantity(
        prediction, expected.scale, expected.entries, compute_residuals, is_angle=expected.is_angle
    ).build_summary(summary_options)


def build_joined_draws(
    model: CheckedModel,
    posterior: Posterior,
    newdata: object = None,
    *,
    kind: Literal["linpred", "epred", "predict"] = "epred",
    dpar: str | None = None,
    **options: Unpack[PredictionOptions],
) -> pd.DataFrame:
    """Return a long table: the data's columns, `row`, any `category`, `draw`, and the value under `kind`.

    An added column that shares its name with one of the data's gets a leading dot.
    """
    fix = 'give "linpred" or "epred", which can take a `dpar`, or "predict"'
    if kind not in ("linpred", "epred", "predict"):
        raise MixlangError(f'`kind` must be "linpred", "epred" or "predict", got {kind!r}.', fix=fix)
    if kind == "predict" and dpar is not None:
        raise MixlangError(f'`dpar` must be None if `kind` is "predict", got {dpar!r}.', fix=fix)
    if kind == "linpred":
        quantity = _prepare_argument(model, posterior, newdata, dpar, options, linear=True)
    elif kind == "epred":
        quantity = _prepare_expectation(model, posterior, newdata, dpar, options)
    else:
        quantity = _prepare_outcome_draws(prepare_prediction(model, posterior, newdata, **options))
    prediction, draws_table = quantity.prediction, quantity.build_draws_table()
    rows = np.arange(prediction.axis_data.size).repeat(draws_table.size // prediction.axis_data.size)
    table = to_dataframe(prediction.table).iloc[rows].reset_index(drop=True)
    added_columns: dict[str, Any] = {"row": prediction.row_labels.to_flat_index()[rows]}
    if quantity.entries:
        added_columns[str(draws_table.columns.names[-1])] = draws_table.columns.get_level_values(-1).repeat(
            len(draws_table)
        )
    added_columns |= {
        "draw": np.tile(draws_table.index, draws_table.shape[1]),
        kind: draws_table.to_numpy().T.ravel(),
    }
    for name, column in added_columns.items():
        while name in table:
            name = f".{name}"
        table[name] = column
    return quantity.attach_scale(table)
