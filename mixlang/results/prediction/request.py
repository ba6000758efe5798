"""A validated prediction request, evaluated one block of rows at a time."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Literal, TypedDict

import numpy as np
import pandas as pd

from mixlang.backends.numpy import build_numpy_distribution
from mixlang.common.arrays import Bools, Floats, Ints
from mixlang.common.errors import MixlangError
from mixlang.common.parallel import map_in_threads
from mixlang.common.rng import derive_rng
from mixlang.common.validation import resolve_seed, validate_integer
from mixlang.data.read import read_table
from mixlang.data.table import Table
from mixlang.distributions.base import Distribution, UnivariateDistribution, stack_last_axis
from mixlang.inference.posterior import Posterior
from mixlang.ir.distributions import iter_argument_exprs
from mixlang.ir.evaluate import Draws, evaluate_expression
from mixlang.ir.expressions import AxisData, Data, Expr, find_refs, walk_expression
from mixlang.ir.model import CheckedModel, Design, Likelihood
from mixlang.ir.row_weights import find_observed_rows, find_subset_rows, reject_measured_vectors
from mixlang.model_data.new_data import build_design
from mixlang.results.fingerprints import hash_axis_data, hash_draws, hash_table
from mixlang.results.prediction.group_effects import (
    GroupSelection,
    get_excluded_effects,
    resample_group_effects,
)
from mixlang.results.prediction.intervals import find_censoring_intervals
from mixlang.results.prediction.linear_predictors import NamedPredictor, drop_dispersion
from mixlang.results.prediction.process_points import ProcessExtension, extend_processes
from mixlang.results.prediction.series import SeriesPredictor
from mixlang.results.row_blocks import count_entries, find_likelihood, is_worth_compiling, iter_row_blocks
from mixlang.results.variables import count_draws

if TYPE_CHECKING:
    from mixlang.results.prediction.kernels import PredictionKernels


class PredictionOptions(TypedDict, total=False):
    """The keywords of every method that predicts. `prepare_prediction` describes them."""

    ndraws: int | None
    response: str | None
    groups: GroupSelection
    new_levels: Literal["error", "sample"]
    seed: int | None


@dataclass(frozen=True, eq=False)
class PredictionRequest:
    """The rows and draws to predict from. Methods on a block return axes (draw, row[, entry])."""

    likelihood: Likelihood
    table: Table
    row_labels: pd.Index
    axis_data: AxisData
    draws: Draws
    draw_indices: Ints  # among the fit's draws, with the chains concatenated
    seed: int
    noise_key: tuple[str, ...] = ()  # identifies the fit, the outcome and the rows
    series: SeriesPredictor | None = None  # if the rows are dependent
    extension: ProcessExtension | None = None  # if the rows are new data
    kernels: PredictionKernels | None = None  # if the prediction is large
    response: str | None = None  # as requested; it may name one outcome of a multivariate likelihood

    @property
    def is_compiled(self) -> bool:
        """Return whether the prediction is large enough for compiled kernels."""
        return self._get_kernels() is not None

    def _get_kernels(self) -> PredictionKernels | None:
        """Return `kernels`, unless `replace` has changed what they were built for."""
        kernels, distribution = self.kernels, self.likelihood.distribution
        return (
            kernels
            if kernels and kernels.draws is self.draws and kernels.distribution is distribution
            else None
        )

    @property
    def is_categorical(self) -> bool:
        """Return whether the outcome is categorical or ordinal."""
        return bool(self.likelihood.categories) and len(self.likelihood.outcomes) == 1

    @property
    def entry_labels(self) -> tuple[str, ...]:
        """Return the labels of the expectation's last axis: categories, or multivariate outcomes."""
        outcomes = self.likelihood.outcomes if len(self.likelihood.outcomes) > 1 else ()
        return self.likelihood.categories or outcomes

    def map_blocks[T](self, function: Callable[[slice, AxisData], T]) -> Iterator[T]:
        """Yield `function(rows, block)` for successive blocks of rows, computed on all cores."""

        def run_block(block: tuple[slice, AxisData]) -> T:
            with np.errstate(all="ignore"):
                return function(*block)

        return map_in_threads(
            run_block,
            iter_row_blocks(
                self.axis_data,
                count_draws(self.draws) * count_entries(self.likelihood),
                is_compiled=self.is_compiled,
            ),
        )

    def build_distribution(self, block: AxisData) -> Distribution:
        """Return the outcome's distribution in the rows of `block`."""
        return build_numpy_distribution(self.likelihood.distribution, block, self.draws, self.likelihood.span)

    def evaluate_predictor(self, predictor: NamedPredictor, block: AxisData) -> Floats:
        """Return the values of `predictor` in the rows of `block`."""
        exprs = self.extension.add_terms(predictor.exprs) if self.extension else predictor.exprs
        kernels = self._get_kernels()
        if kernels and (result := kernels.evaluate_exprs(exprs, block)) is not None:
            return np.atleast_3d(result) if predictor.entry_labels else result
        values = tuple(evaluate_expression(expr, block, self.draws) for expr in exprs)
        return self._broadcast_to_block(
            stack_last_axis(values) if predictor.entry_labels else values[0], block, predictor.entry_labels
        )

    def compute_expectation(self, rows: slice, block: AxisData) -> Floats:
        """Return the outcome's mean in `block`. `rows` is unused, and is there for `map_blocks`."""
        distribution = drop_dispersion(self.likelihood.distribution)
        kernels = self._get_kernels()
        if (mean := kernels.compute_mean(distribution, block) if kernels else None) is None:
            mean = build_numpy_distribution(distribution, block, self.draws, self.likelihood.span).mean()
        mean = mean + self.series.compute_mean_residuals(block) if self.series else mean
        return self._broadcast_to_block(mean, block, self.entry_labels)

    def draw_outcomes(self, rows: slice, block: AxisData) -> Floats:
        """Draw uncensored outcomes for `block` with the noise of `rows`. A category is its index."""
        if self.series:
            return self.series.draw_outcomes(block)
        kernels, create_rng = self._get_kernels(), partial(derive_rng, self.seed, "outcome", *self.noise_key)
        if kernels and (outcomes := kernels.draw_outcomes(create_rng, rows.start, block)) is not None:
            if kernels.can_leave_pending:
                self._draw_pending_outcomes(outcomes, block, create_rng(str(rows.start)))
            return outcomes
        shape = count_draws(self.draws), block.size
        return self.build_distribution(block).draw(create_rng(str(rows.start)), shape)

    def _draw_pending_outcomes(self, outcomes: Floats, block: AxisData, rng: np.random.Generator) -> None:
        """Replace each NaN in `outcomes`, which a kernel has drawn for `block`, by a draw from `rng`."""
        is_pending = np.isnan(outcomes)
        if len(indices := np.flatnonzero(is_pending.any(axis=0))):
            distribution, mask = self.build_distribution(block.take(indices)), is_pending[:, indices]
            assert isinstance(distribution, UnivariateDistribution)
            outcomes[is_pending] = distribution.select_elements(mask).draw(rng, (int(mask.sum()),))

    def get_observed(self, block: AxisData) -> Floats:
        """Return the outcomes in `block`, with axes (row[, outcome]). A category is its index."""
        columns = tuple(block.values[key] for key in self.likelihood.outcomes)
        return stack_last_axis(columns) if columns[1:] else columns[0]

    def get_censored_mask(self) -> Bools:
        """Return whether each row is censored."""
        is_censored = find_censoring_intervals(self.likelihood.distribution, self.axis_data)[0].copy()
        for flag in filter(None, self.likelihood.distribution.censoring_flags):
            is_censored |= evaluate_expression(flag, self.axis_data, {})[0] != 0
        return is_censored

    def _broadcast_to_block(self, values: Floats, block: AxisData, entries: tuple[str, ...]) -> Floats:
        return np.broadcast_to(
            values, (count_draws(self.draws), block.size, *([len(entries)] if entries else []))
        )


def prepare_prediction(
    model: CheckedModel,
    posterior: Posterior,
    newdata: object = None,
    *,
    include_outcomes: bool = False,
    allow_forecasts: bool = True,
    draws_outcomes: bool = True,
    select_exprs: Callable[[Likelihood], Iterable[Expr]] | None = None,
    ndraws: int | None = None,
    response: str | None = None,
    groups: GroupSelection = "all",
    new_levels: Literal["error", "sample"] = "error",
    seed: int | None = None,
) -> PredictionRequest:
    """Validate the options, and return the request for `newdata`, by default the fitted rows.

    `newdata` is any table that `fit` takes; it must hold the outcome only if `include_outcomes` is set.
    Without `allow_forecasts`, dependent residuals are not conditioned on the fitted rows. A caller that only
    needs means unsets `draws_outcomes`, which saves hashing the fitted rows to key their noise.

    `select_exprs` returns the expressions that the caller will evaluate, by default every argument of the
    likelihood. `newdata` needs only the columns that they read.

    `ndraws` takes a random subset of the draws. `response` names the outcome if the model has several.
    `groups` is "all", "none" or the grouping factors to keep; the others' effects are set to their location.
    `new_levels="sample"` draws the effects of each unknown label once for each draw. The seed is by default
    the fit's, so that the same call gives the same result. Calls on different rows or fits have independent
    noise, and the same `ndraws` selects the same draws in each, so that their results can be subtracted.
    """
    if new_levels not in ("error", "sample"):
        raise MixlangError(
            f'`new_levels` must be "error" or "sample", got {new_levels!r}.', fix='give "error" or "sample"'
        )
    likelihood, excluded_effects = find_likelihood(model, response), get_excluded_effects(model, groups)
    reject_measured_vectors(model, excluded_effects, "A prediction without group effects")
    seed = posterior.settings.seed if seed is None else resolve_seed(seed)
    draws: Draws = posterior.draws
    draw_indices = np.arange(draw_count := count_draws(draws))
    if ndraws is not None:
        draw_indices = np.sort(
            derive_rng(seed, "ndraws").permutation(draw_count)[
                : validate_integer("ndraws", ndraws, 1, draw_count)
            ]
        )
        draws = {name: values[draw_indices] for name, values in draws.items()}
    noise_key = [hash_draws(model, draws), str(model.likelihoods.index(likelihood))]
    noise_key += [str(effect.parameter in excluded_effects) for effect in model.group_effects]
    exprs = list(select_exprs(likelihood) if select_exprs else iter_argument_exprs(likelihood.distribution))
    if likelihood.dependence and likelihood.dependence.structure.is_standardized:
        exprs += filter(None, [likelihood.distribution.scale])  # the mean of a forecast depends on it
    table, extension = model.table, None
    if newdata is not None:
        table = read_table(newdata)
        extension = extend_processes(model, draws, table, exprs, seed)
        likelihood = extension.model.likelihoods[model.likelihoods.index(likelihood)]
        model, draws, exprs = extension.model, extension.draws, list(map(extension.add_terms, exprs))
    fitted_model, fitted_draws = model, draws
    model = restrict_to_likelihood(model, likelihood, exprs)
    design = model.design
    if newdata is None:
        noise_key.append(hash_axis_data(design.rows) if draws_outcomes else "")
    else:
        noise_key.append(hash_table(table))
        design = build_design(
            model,
            table,
            include_outcomes=include_outcomes,
            excluded_effects=excluded_effects,
            allow_new_levels=new_levels == "sample",
            exprs=exprs,
        )
        reject_measured_vectors(fitted_model, _find_extended_effects(model, design), "A new row")
    if likelihood.row_keys and (newdata is None or include_outcomes):
        # The other rows hold placeholders.
        find_rows = find_observed_rows if include_outcomes else find_subset_rows
        if not len(indices := np.flatnonzero(find_rows(likelihood, design.rows))):
            message = f"No row of {table.origin} passes the condition of `{likelihood.name}`."
            raise MixlangError(message, likelihood.span, "give rows that pass it")
        table, design = table.take(indices), replace(design, rows=design.rows.take(indices))
    draws = resample_group_effects(
        model, design, draws, seed, fixed_at_location=excluded_effects, rows_key=noise_key[-1]
    )
    rows, series = design.rows, None
    if likelihood.dependence:
        series = SeriesPredictor(
            likelihood,
            fitted_model,
            fitted_draws,
            None if newdata is None else table,
            rows,
            draws,
            (seed, "".join(noise_key)),
            can_forecast=allow_forecasts
            and not (groups == "none" or excluded_effects or posterior.settings.prior_only),
        )
        rows = series.rows
    kernels = None
    if is_worth_compiling(rows.size * count_entries(likelihood), len(draw_indices)):
        from mixlang.results.prediction.kernels import PredictionKernels  # slow to import

        kernels = PredictionKernels(likelihood.distribution, draws)
    return PredictionRequest(
        likelihood,
        table,
        table.index,
        rows,
        draws,
        draw_indices,
        seed,
        tuple(noise_key),
        series,
        extension,
        kernels,
        response,
    )


def _find_extended_effects(model: CheckedModel, design: Design) -> list[str]:
    """Return the group effects of `model` that have new levels in `design`."""
    dimensions = {each.parameter: model.parameters[each.parameter].dimension for each in model.group_effects}
    return [
        name
        for name, dimension in dimensions.items()
        if design.get_axis_data(dimension).size > model.design.get_axis_data(dimension).size
    ]


def restrict_to_likelihood(
    model: CheckedModel, likelihood: Likelihood, exprs: Sequence[Expr] | None = None
) -> CheckedModel:
    """Restrict `model` to the outcome of `likelihood` and the data in `exprs`, by default its arguments."""
    exprs, rows = (
        list(iter_argument_exprs(likelihood.distribution)) if exprs is None else exprs,
        model.design.rows,
    )
    used_keys = {part.key for expr in exprs for part in walk_expression(expr) if isinstance(part, Data)}
    outcome_keys = frozenset(filter(None, (*likelihood.outcomes, likelihood.condition, likelihood.missing)))
    values = {key: x for key, x in rows.values.items() if key in used_keys or key in outcome_keys}
    indices = {ref.index for ref in find_refs(*exprs)}
    axis_data = AxisData(rows.size, values, {key: x for key, x in rows.codes.items() if key in indices})
    design_spec = replace(model.design_spec, outcome_keys=outcome_keys - used_keys)
    return replace(
        model,
        likelihoods=(likelihood,),
        design=replace(model.design, rows=axis_data),
        design_spec=design_spec,
    )
