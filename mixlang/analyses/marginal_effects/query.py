"""Queries for the outcome's expectation, averaged within the cells of a table for each draw."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, TypedDict

import numpy as np
import pandas as pd

from mixlang.analyses.latent_effects import remove_latent_dependence
from mixlang.analyses.marginal_effects.conditioning import (
    GroupConditioning,
    TargetName,
    reject_new_levels,
    select_conditioning,
)
from mixlang.analyses.marginal_effects.nesting import Nesting
from mixlang.analyses.marginal_effects.predictor_roles import PredictorRoles, sort_levels
from mixlang.analyses.marginal_effects.quadrature import QuadratureOperand, integrate_group_effects
from mixlang.analyses.marginal_effects.reference_grid import build_reference_grid, read_user_grid
from mixlang.analyses.marginal_effects.true_values import substitute_true_values
from mixlang.common.arrays import Floats, Ints
from mixlang.common.errors import MixlangError
from mixlang.common.messages import format_value_list
from mixlang.common.parallel import map_in_threads
from mixlang.data.read import read_table
from mixlang.data.table import Table, format_label
from mixlang.inference.posterior import Posterior
from mixlang.ir.distributions import (
    DistributionCall,
    DistributionNode,
    ZeroInflatedNode,
    iter_argument_exprs,
)
from mixlang.ir.evaluate import Draws
from mixlang.ir.expressions import AxisData, Const
from mixlang.ir.model import CheckedModel, Likelihood
from mixlang.model_data.complete_rows import select_complete_model
from mixlang.model_data.new_data import build_design
from mixlang.results.prediction.back_transform import BackTransform, Statistic, resolve_back_transform
from mixlang.results.prediction.group_effects import GroupSelection, resample_group_effects
from mixlang.results.prediction.linear_predictors import (
    NamedPredictor,
    drop_dispersion,
    find_distribution_argument,
    remove_inverse_link,
)
from mixlang.results.prediction.process_points import extend_processes
from mixlang.results.prediction.request import PredictionRequest, prepare_prediction, restrict_to_likelihood
from mixlang.results.row_blocks import count_entries, find_likelihood, is_worth_compiling, iter_row_blocks
from mixlang.results.variables import count_draws

MIN_NODE_COUNT = 50  # of a quadrature over group effects


class MarginalQueryOptions(TypedDict, total=False):
    """The keywords that select the reference grid, the group conditioning and the scale of an effect."""

    at: Mapping[str, Any] | None
    target: TargetName | None
    groups: GroupSelection | None
    newdata: object
    weights: Any
    new_levels: Literal["error", "sample"]
    response: str | None
    dpar: str | None
    scale: Literal["response", "linear"]
    back_transform: Statistic | None
    ndraws: int | None
    seed: int | None


@dataclass(frozen=True, eq=False)
class MarginalQuery:
    """A prepared marginal effect. `cells` has a row for each estimate, and `codes` maps `rows` to cells."""

    conditioning: GroupConditioning
    prediction: PredictionRequest
    predictor: NamedPredictor | None  # None for the outcome's expectation
    rows: pd.DataFrame
    row_weights: Floats  # sum to 1 in each cell
    codes: Ints
    cells: pd.DataFrame
    new_levels: bool
    scale: str
    notes: tuple[str, ...]
    back_transform: BackTransform | None = None
    link: str | None = None  # if the values are on the scale of one
    is_outcome_transformed: bool = False  # whether the values are on the scale of, for example, `log(y)`
    is_probability: bool = False

    @property
    def numeric_columns(self) -> set[str]:
        """Return the columns of `cells` that the model reads as numbers."""
        roles = self.conditioning.predictor_roles
        return {str(name) for name in self.cells if name in roles.data_exprs and roles.is_numeric(str(name))}

    @property
    def entry_labels(self) -> tuple[str, ...]:
        """Return the labels of the categories or multivariate outcomes; a scalar outcome has none."""
        return self.prediction.entry_labels if self.predictor is None else self.predictor.entry_labels

    def limit_draws(self, max_draw_count: int) -> MarginalQuery:
        """Return the query on its first `max_draw_count` draws."""
        draws = {name: values[:max_draw_count] for name, values in self.prediction.draws.items()}
        return replace(self, prediction=replace(self.prediction, draws=draws))

    def rank_cells(self, names: list[str]) -> Ints:
        """Return each cell's index among the combinations of the columns `names`, in level order."""
        return _assign_cells(self.conditioning.predictor_roles, self.cells, names)[1]

    def build_table(self) -> Table:
        """Return `rows` as a table, with new levels for the effects that are marginalized."""
        return read_table(self.conditioning.assign_new_levels(self.rows))

    def compute_cell_means(self, table: Table | None = None) -> Floats:
        """Return the means, as draws by cells by entries. `table` replaces `build_table()`, row for row."""
        conditioning = self.conditioning
        model, draw_count = conditioning.predictor_roles.model, count_draws(self.prediction.draws)
        table = self.build_table() if table is None else table
        distribution, seed = self.prediction.likelihood.distribution, self.prediction.seed
        extension = extend_processes(
            model, self.prediction.draws, table, iter_argument_exprs(distribution), seed
        )
        model = extension.model
        design = build_design(model, table, allow_new_levels=True)
        if not self.new_levels:
            reject_new_levels(model, design, conditioning)
        totals = np.zeros((len(self.cells), draw_count, len(self.entry_labels) or 1))
        draws = resample_group_effects(
            model,
            design,
            extension.draws,
            seed,
            fixed_at_location=conditioning.marginalized_effects,
            is_writeable=conditioning.is_averaged,
        )
        if not self.back_transform:  # the group effects of a dispersion then need no quadrature
            distribution = drop_dispersion(distribution)
        operand = extension.add_terms(self.predictor.exprs if self.predictor else distribution)
        likelihood, kernels = self.prediction.likelihood, None
        values_per_row = count_entries(likelihood) * (MIN_NODE_COUNT if conditioning.is_averaged else 1)
        if is_worth_compiling(design.rows.size * values_per_row, draw_count) and not self.back_transform:
            from mixlang.results.prediction.kernels import PredictionKernels  # slow to import

            kernels = PredictionKernels(likelihood.distribution, draws)

        def sum_block(task: tuple[slice, AxisData]) -> tuple[Ints, Floats]:
            (row_slice, block), weights = task, self.row_weights[task[0]]
            cells, codes = np.unique(self.codes[row_slice], return_inverse=True)
            with np.errstate(all="ignore"):
                if conditioning.is_averaged:
                    effects = conditioning.marginalized_effects
                    values = integrate_group_effects(
                        model, design, draws, effects, block, operand, self._evaluate_operand, kernels
                    )
                elif kernels and (sums := kernels.sum_over_rows(operand, block, codes, weights)) is not None:
                    return cells, np.atleast_3d(sums).swapaxes(0, 1)
                else:
                    values = self._evaluate_operand(operand, block, draws)
                weight_matrix = (np.arange(len(cells))[:, None] == codes) * weights
                return cells, np.tensordot(weight_matrix, np.atleast_3d(values).transpose(1, 2, 0), 1).mT

        is_summed = bool(kernels) and not conditioning.is_averaged
        blocks = iter_row_blocks(design.rows, draw_count * count_entries(likelihood), is_compiled=is_summed)
        for cells, sums in map_in_threads(sum_block, blocks):
            totals[cells] += sums
        if nonfinite_count := int((~np.isfinite(totals)).any(axis=(0, 2)).sum()):
            raise MixlangError(
                f"The expectation of `{self.prediction.likelihood.name}` is not finite in "
                f"{nonfinite_count:,} draws.",
                self.prediction.likelihood.span,
                'ask about an argument of its distribution, as with dpar="mu" or scale="linear"',
            )
        if self.back_transform and self.back_transform.statistic == "median":
            totals = self.back_transform.invert_values(totals)
        return totals.transpose(1, 0, 2)

    def _evaluate_operand(self, operand: QuadratureOperand, block: AxisData, draws: Draws) -> Floats:
        request = replace(self.prediction, draws=draws, kernels=None)
        if isinstance(operand, tuple):
            return request.evaluate_predictor(NamedPredictor(self.scale, operand, self.entry_labels), block)
        request = replace(request, likelihood=replace(request.likelihood, distribution=operand))
        if self.back_transform is None:
            return request.compute_expectation(slice(0), block)
        if self.back_transform.statistic == "median":  # inverted after the average
            return self.back_transform.compute_location(request, slice(0), block)
        return self.back_transform.compute_statistic(request, slice(0), block)


def find_predictor_roles(model: CheckedModel, draws: Draws, response: str | None) -> PredictorRoles:
    """Return the predictors of `response` that `build_marginal_query` uses, without building a grid."""
    model = substitute_true_values(model, draws)[0]
    model = select_complete_model(model, [find_likelihood(model, response)])
    return PredictorRoles(_restrict_to_single_trial(model, find_likelihood(model, response)))


def _restrict_to_single_trial(model: CheckedModel, likelihood: Likelihood) -> CheckedModel:
    likelihood = replace(likelihood, distribution=_with_single_trial(likelihood.distribution.uncensored))
    return remove_latent_dependence(restrict_to_likelihood(model, likelihood))


def build_marginal_query(
    model: CheckedModel,
    posterior: Posterior,
    cell_columns: Sequence[str],
    slope_column: str | None = None,
    contrast_columns: Sequence[str] = (),
    /,
    *,
    at: Mapping[str, Any] | None = None,
    target: TargetName | None = None,
    groups: GroupSelection | None = None,
    newdata: object = None,
    weights: Any = None,
    new_levels: Literal["error", "sample"] = "error",
    response: str | None = None,
    dpar: str | None = None,
    scale: Literal["response", "linear"] = "response",
    back_transform: Statistic | None = None,
    ndraws: int | None = None,
    seed: int | None = None,
) -> MarginalQuery:
    """Return the query with an estimate for each combination of `cell_columns`.

    A column with several values in `at` also labels the estimates. `slope_column` is the predictor to
    differentiate by.

    Values of `contrast_columns` in `newdata` are ignored, or its other columns would confound the comparison.
    """
    if scale not in ("response", "linear"):
        raise MixlangError(f"`scale` has the unknown value {scale!r}.", fix='give "response" or "linear"')
    if not isinstance(at := {} if at is None else at, Mapping):
        raise MixlangError(f"`at` must be a mapping, got {at!r}.", fix='give a dict, such as {"x": [0, 1]}')
    model, measurement_notes = substitute_true_values(model, posterior.draws)
    fitted_count = len(model.table)
    model = select_complete_model(model, [find_likelihood(model, response)])
    likelihood = find_likelihood(model, response)
    inverse = resolve_back_transform(model, likelihood, back_transform, dpar, scale)
    distribution = likelihood.distribution.uncensored
    model = _restrict_to_single_trial(model, likelihood)
    (likelihood,) = model.likelihoods
    roles, user_grid = PredictorRoles(model), read_user_grid(newdata, weights)
    if user_grid:
        ignored_columns = (set(contrast_columns) & set(roles.data_exprs)) - roles.grouping_columns
        user_grid = replace(
            user_grid, rows=user_grid.rows.drop(columns=list(ignored_columns), errors="ignore")
        )
    newdata_columns = list(map(str, user_grid.rows)) if user_grid else []
    multivalued_columns = [
        name for name, x in at.items() if isinstance(x, Iterable) and not isinstance(x, str)
    ]
    cell_columns = list(dict.fromkeys([*cell_columns, *multivalued_columns]))
    varied_columns = [
        *(name for name in cell_columns if name not in newdata_columns),
        *at,
        *([] if slope_column is None else [slope_column]),
    ]
    varied_columns = list(map(roles.validate_name, varied_columns))
    nesting = Nesting(roles)
    conditioning = select_conditioning(nesting, target, groups, [*cell_columns, *at], newdata_columns)
    for name in conditioning.fixed_columns.intersection(varied_columns):
        message = f"`{name}` describes whole groups, so it cannot vary while the group is given."
        raise MixlangError(message, roles.data_exprs[name].span, 'ask for target="typical" or "population"')
    grid = build_reference_grid(
        nesting,
        cell_columns,
        at,
        user_grid,
        conditioning.unused_columns | conditioning.fixed_columns,
        slope_column,
    )
    prediction = prepare_prediction(
        model,
        posterior,
        allow_forecasts=False,
        draws_outcomes=False,
        ndraws=ndraws,
        new_levels=new_levels,
        seed=seed,
    )
    predictor, link, name = None, None, likelihood.name
    scale_label = (
        f"P({name})"
        if prediction.is_categorical
        else name + " per trial" * (likelihood.distribution != distribution)
    )
    if dpar is not None or scale == "linear":
        predictor = find_distribution_argument(model, likelihood, dpar)
        if scale == "linear" and (linear_predictor := remove_inverse_link(predictor)) != predictor:
            predictor, link = linear_predictor, linear_predictor.scale.partition("(")[0]
        scale_label = f"{predictor.scale} of {name}"
    cells, codes = _assign_cells(roles, grid.rows, cell_columns)
    if not (totals := np.bincount(codes, grid.weights)).all():
        cell_label = (
            format_value_list(f"{n} = {format_label(x)}" for n, x in cells.iloc[int(totals.argmin())].items())
            if cell_columns
            else "all rows"
        )
        raise MixlangError(
            f"The weights of {cell_label} add up to 0.", fix="give some of those rows a weight"
        )
    row_weights, notes = grid.weights / totals[codes], (conditioning.format_note(), *grid.notes)
    notes += measurement_notes
    if len(model.table) < fitted_count:
        notes += (f"Only the {len(model.table):,} fitted rows that have every predictor of {name} are used.",)
    if inverse:
        scale_label, notes = f"{inverse.statistic} {inverse.column}", (*notes, inverse.format_note(name))
    allow_new_levels = new_levels == "sample"
    return MarginalQuery(
        conditioning,
        prediction,
        predictor,
        grid.rows,
        row_weights,
        codes,
        cells,
        allow_new_levels,
        scale_label,
        notes,
        inverse,
        link,
        is_outcome_transformed=likelihood.log_jacobian is not None and not inverse and dpar in (None, "mu"),
        is_probability=str(dpar).startswith(("zi", "hu", "theta")) or _has_probability_mean(likelihood),
    )


def _has_probability_mean(likelihood: Likelihood) -> bool:
    """Return whether the mean of `likelihood`, for one trial, is a probability or a proportion."""
    specs = [call.spec for call in likelihood.distribution.family_calls]
    return bool(specs) and all(
        spec.trials or spec.has_categories or spec.support.upper == 1 for spec in specs
    )


def _assign_cells(
    roles: PredictorRoles, rows: pd.DataFrame, cell_columns: list[str]
) -> tuple[pd.DataFrame, Ints]:
    if not cell_columns:
        return pd.DataFrame(index=range(1)), np.zeros(len(rows), np.int64)
    for name in cell_columns:
        if rows[name].isna().any():
            raise MixlangError(f"Column `{name}` of the new data has a missing value.", fix="fill it in")
    ranks = pd.DataFrame({name: _rank_levels(roles, name, rows[name]) for name in cell_columns})
    codes = np.asarray(ranks.groupby(cell_columns).ngroup(), np.int64)
    return rows[cell_columns].iloc[np.unique(codes, return_index=True)[1]].reset_index(drop=True), codes


def _rank_levels(roles: PredictorRoles, name: str, column: pd.Series[Any]) -> Ints:
    """Return sort keys for `column`. A factor's fitted levels come first, in the model's order."""
    ranks = np.asarray(sort_levels(column).get_indexer(pd.Index(column)), np.int64)
    if name not in roles.data_exprs or roles.is_numeric(name):
        return ranks
    codes = roles.encode(name, column)
    return np.where(codes < 0, len(roles.get_levels(name)) + ranks, codes)


def _with_single_trial(distribution: DistributionNode) -> DistributionNode:
    """Return `distribution` with one trial, so that successes are reported as a probability."""
    if isinstance(distribution, DistributionCall) and (trials_name := distribution.spec.trials):
        return replace(distribution, args={**distribution.args, trials_name: Const(1.0)})
    # A hurdle or a truncation renormalises its base, so its mean is not proportional to the trials.
    if distribution.is_mixture or isinstance(distribution, ZeroInflatedNode):
        return distribution.map_children(_with_single_trial)
    return distribution
