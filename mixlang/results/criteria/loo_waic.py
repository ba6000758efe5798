"""Estimates of how well a model predicts new data: `waic` and `loo`."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from mixlang.common.arrays import Floats
from mixlang.common.errors import Diagnostic, MixlangError
from mixlang.common.messages import format_count, format_value_list
from mixlang.inference.posterior import Posterior
from mixlang.ir.evaluate import Draws
from mixlang.ir.model import CheckedModel
from mixlang.results.base import TabularResult, make_text_block
from mixlang.results.criteria.observations import Observations, collect_observations
from mixlang.results.criteria.psis import (
    compute_pareto_threshold,
    compute_psis_loo,
    compute_relative_likelihood,
)
from mixlang.results.row_blocks import run_row_function
from mixlang.results.variables import count_draws
from mixlang.tables import DisplayTable

MAX_WAIC_PENALTY = 0.4

type Columns = dict[str, Floats]


@dataclass(frozen=True, eq=False, repr=False)
class Criterion(TabularResult):
    """Expected log predictive density, summed over the units that are left out in turn.

    `unit` is None when they are rows, else the grouping column whose levels index `pointwise`.
    """

    name: str
    _pointwise: pd.DataFrame
    observations: Observations
    draw_count: int
    unit: str | None = None

    @property
    def pointwise(self) -> pd.DataFrame:
        """Return `elpd`, `p` and `ic` of each unit. Rows are labelled by their row number, from 1."""
        return self._pointwise.copy(deep=False)

    @property
    def elpd(self) -> float:
        """Return the expected log predictive density, summed over the units."""
        return float(self._pointwise["elpd"].sum())

    @property
    def p(self) -> float:
        """Return the effective number of parameters."""
        return float(self._pointwise["p"].sum())

    @property
    def ic(self) -> float:
        """Return the information criterion, `-2 * elpd`."""
        return -2 * self.elpd

    @property
    def se(self) -> float:
        """Return the standard error of `elpd`."""
        return compute_sum_standard_error(self._pointwise["elpd"].to_numpy())

    @property
    def p_se(self) -> float:
        """Return the standard error of `p`."""
        return compute_sum_standard_error(self._pointwise["p"].to_numpy())

    @property
    def ic_se(self) -> float:
        """Return the standard error of `ic`."""
        return 2 * self.se

    @property
    def warnings(self) -> tuple[Diagnostic, ...]:
        """Return the warnings about the reliability of the estimate."""
        return ()

    def to_frame(self) -> pd.DataFrame:
        """Return `elpd`, `p` and `ic` with their standard errors."""
        names = [f"elpd_{self.name}", f"p_{self.name}", self.name.removesuffix("ic") + "ic"]
        columns = {"Estimate": [self.elpd, self.p, self.ic], "SE": [self.se, self.p_se, self.ic_se]}
        return pd.DataFrame(columns, names)

    def grids(self) -> list[DisplayTable]:
        """Return the estimates, their diagnostics and the warnings."""
        title = f"Computed from {self.draw_count} by {len(self._pointwise)} log-likelihood matrix."
        for condition in sorted(() if self.unit else self.observations.loo_conditions):
            title += f" Each row is conditioned on {condition} of its series."
        estimates = DisplayTable(self.to_frame(), title, decimals={"Estimate": 1, "SE": 1})
        return [
            estimates,
            *self._build_detail_tables(),
            *(make_text_block(f"Warning: {warning}") for warning in self.warnings),
        ]

    def _build_detail_tables(self) -> list[DisplayTable]:
        return []


class Waic(Criterion):
    """The widely applicable information criterion."""

    @property
    def warnings(self) -> tuple[Diagnostic, ...]:
        """Return a warning if the penalty of any row exceeds `MAX_WAIC_PENALTY`."""
        is_high = self._pointwise["p"] > MAX_WAIC_PENALTY
        message = f"{is_high.sum()} ({is_high.mean():.1%}) p_waic estimates greater than {MAX_WAIC_PENALTY}."
        return (Diagnostic(message, fix="use loo instead"),) if is_high.any() else ()


class Loo(Criterion):
    """Leave-one-out cross-validation by PSIS. `pointwise` also has `mcse`, `pareto_k`, `ess` and `r_eff`."""

    @property
    def pareto_k(self) -> pd.Series[float]:
        """Return the Pareto shape estimate of each row."""
        return self._pointwise["pareto_k"]

    @property
    def threshold(self) -> float:
        """Return the largest Pareto k at which an estimate is reliable."""
        return compute_pareto_threshold(self.draw_count)

    @property
    def mcse(self) -> float:
        """Return the Monte Carlo error of `elpd`, or NaN if a Pareto k exceeds `threshold`."""
        return np.nan if self.warnings else float(np.sqrt((self._pointwise["mcse"] ** 2).sum()))

    @property
    def warnings(self) -> tuple[Diagnostic, ...]:
        """Return a warning that lists the rows whose Pareto k exceeds `threshold`."""
        k = self.pareto_k.set_axis(self.observations.table.row_numbers)
        high_values = k[k > self.threshold].sort_values(ascending=False)
        if high_values.empty:
            return ()
        message = (
            f"Found {format_count(len(high_values), 'observation')} with a pareto_k > {self.threshold:.2g} "
            f"(row{'s' * (len(high_values) > 1)} {format_value_list(high_values.index)}, counting from 1), "
            "so loo may be too optimistic."
        )
        fix = "check those rows for errors, then use loo(refit=True) or kfold()"
        if self.observations.loo_conditions:  # a refit cannot leave out part of a dependent series
            fix = (
                "check those rows for errors, and use a Student-t likelihood if they are outliers; "
                "with several series, use kfold(by=) with the column that identifies them"
            )
        return (Diagnostic(message, fix="fit with more draws" if high_values.iloc[0] <= 0.7 else fix),)

    def _build_detail_tables(self) -> list[DisplayTable]:
        limit = f"{self.threshold:.2g}"
        if not self.warnings:
            status = f"All Pareto k estimates are good (k < {limit})."
            return [make_text_block(f"MCSE of elpd_loo is {self.mcse:.1f}.", status)]
        categories = np.searchsorted([self.threshold, 1], self.pareto_k)
        counts = np.bincount(categories, minlength=3)
        min_ess = self._pointwise["ess"][categories == 0].min()
        table = pd.DataFrame(
            {"Count": counts, "Pct.": 100 * counts / len(categories), "Min. ESS": [min_ess, np.nan, np.nan]},
            [f"(-Inf, {limit}] good", f"({limit}, 1] bad", "(1, Inf) very bad"],
        )
        return [DisplayTable(table, "Pareto k diagnostic values:", decimals={"Pct.": 1, "Min. ESS": 0})]


def compute_sum_standard_error(values: Floats) -> float:
    """Return the standard error of the sum of `values`, or NaN for fewer than two."""
    return float(np.sqrt(len(values) * values.var(ddof=1))) if len(values) > 1 else np.nan


def compute_log_lik(model: CheckedModel, draws: Draws) -> pd.DataFrame:
    """Return the log-likelihood of `model` under `draws`, with axes (draw, row)."""
    values = np.empty((len(model.table), count_draws(draws))).T
    for rows, block in _map_log_lik_blocks(lambda rows, block, _: (rows, block.T), model, draws):
        values[:, rows] = block
    return pd.DataFrame(values, columns=model.table.index, copy=False).rename_axis(index="draw")


def compute_waic(model: CheckedModel, posterior: Posterior) -> Waic:
    """Return the WAIC of `model` under `posterior`."""
    return _compute_criterion(Waic, "waic", _compute_pointwise_waic, model, posterior)


def compute_loo(model: CheckedModel, posterior: Posterior) -> Loo:
    """Return the PSIS leave-one-out estimate of `model` under `posterior`."""
    return _compute_criterion(
        Loo, "loo", partial(_compute_pointwise_loo, chains=posterior.settings.chains), model, posterior
    )


def _compute_criterion[C: Criterion](
    result_type: type[C],
    name: str,
    compute_pointwise: Callable[[Floats, bool], Columns],
    model: CheckedModel,
    posterior: Posterior,
) -> C:
    def compute_block(rows: slice, values: Floats, is_compiled: bool) -> Columns:
        values = np.ascontiguousarray(values)
        if posterior.settings.prior_only:
            return _compute_pointwise_prior(values)
        with np.errstate(all="ignore"):
            columns = compute_pointwise(values, is_compiled)
        if not np.isfinite(columns["p"]).all() and not (is_finite := np.isfinite(values).all(axis=1)).all():
            raise MixlangError(
                f"The log-likelihood of row {model.table.row_numbers[rows.start + is_finite.argmin()]} "
                f"is not finite in some draws, so {name} is undefined.",
                model.likelihoods[0].span,
                "look at fit.diagnostics(), and at that row",
            )
        return columns

    draws = posterior.draws
    if (draw_count := count_draws(draws)) < 2:
        raise MixlangError(f"{name} cannot be estimated from one draw.", fix="fit again with more draws")
    pointwise: Columns = {}
    offset = 0
    for batch_columns in _map_log_lik_blocks(compute_block, model, draws):
        for key, values in batch_columns.items():
            if key not in pointwise:
                pointwise[key] = np.empty(len(model.table))
            pointwise[key][offset : offset + len(values)] = values
        offset += len(batch_columns["elpd"])
    table = pd.DataFrame(pointwise, model.table.index, copy=False)
    table.insert(2, "ic", -2 * table["elpd"])
    return result_type(
        name,
        table if result_type is Loo else table[["elpd", "p", "ic"]],
        collect_observations(model),
        draw_count,
    )


def _map_log_lik_blocks[T](
    function: Callable[[slice, Floats, bool], T], model: CheckedModel, draws: Draws
) -> Iterator[T]:
    from mixlang.results.criteria.log_likelihood import map_log_lik_blocks  # slow to import

    return map_log_lik_blocks(function, model, draws)


def _compute_waic_terms(log_lik: Floats) -> list[Floats]:
    squares = np.square(log_lik - log_lik.mean(axis=1, keepdims=True)).sum(axis=1, keepdims=True)
    return [compute_relative_likelihood(log_lik)[1], squares / (log_lik.shape[1] - 1)]


def _compute_pointwise_waic(log_lik: Floats, is_compiled: bool) -> Columns:
    lpd, penalty = run_row_function(_compute_waic_terms, log_lik, is_compiled=is_compiled)
    return {"elpd": (lpd - penalty)[:, 0], "p": penalty[:, 0]}


def _compute_pointwise_loo(log_lik: Floats, is_compiled: bool, chains: int) -> Columns:
    result = compute_psis_loo(log_lik, chains, is_compiled=is_compiled)
    details = {"mcse": result.mcse, "pareto_k": result.pareto_k, "ess": result.ess, "r_eff": result.r_eff}
    return {"elpd": result.elpd, "p": result.lpd - result.elpd} | details


def _compute_pointwise_prior(log_lik: Floats) -> Columns:
    """Return the pointwise columns for prior draws, which depend on no row and need no reweighting."""
    with np.errstate(invalid="ignore"):
        likelihood, lpd = compute_relative_likelihood(log_lik)
    draw_count, zeros = log_lik.shape[1], np.zeros(len(log_lik))
    mcse = np.sqrt(np.log1p(likelihood.var(axis=1) / likelihood.mean(axis=1) ** 2 / draw_count))
    lpd = lpd[:, 0]
    lpd[np.isneginf(log_lik).all(axis=1)] = -np.inf
    return {
        "elpd": lpd,
        "p": zeros,
        "mcse": mcse,
        "pareto_k": zeros,
        "ess": zeros + draw_count,
        "r_eff": zeros + 1,
    }
