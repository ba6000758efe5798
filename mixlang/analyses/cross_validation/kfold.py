"""Cross-validation by refitting: k folds of rows or groups, and single rows where PSIS is unreliable."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Unpack

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from mixlang.analyses.cross_validation.held_out import (
    HeldOutFold,
    build_folds,
    build_training_model,
    compute_log_scores,
)
from mixlang.analyses.jobs import JobOptions, StopEvent, derive_job_seed, refit_model, run_jobs
from mixlang.analyses.latent_effects import get_vector_priors
from mixlang.common.arrays import Floats, Ints
from mixlang.common.errors import Diagnostic, MixlangError
from mixlang.common.messages import format_count, format_value_list, suggest_names
from mixlang.common.rng import derive_rng
from mixlang.common.validation import resolve_seed, validate_integer
from mixlang.data.levels import drop_unused_levels
from mixlang.data.read import read_table
from mixlang.data.table import CategoricalColumn
from mixlang.inference.posterior import Posterior, Settings
from mixlang.ir.data_expressions import walk_data_exprs
from mixlang.ir.model import CheckedModel
from mixlang.results.base import make_text_block
from mixlang.results.criteria.comparison import FoldCriterion
from mixlang.results.criteria.loo_waic import Loo
from mixlang.results.criteria.observations import collect_observations
from mixlang.results.diagnostics.report import diagnose_fit
from mixlang.results.variables import collect_variables, count_draws
from mixlang.tables import DisplayTable

MAX_UNIT_MCSE = 0.5  # of one unit's elpd: beyond it few draws dominate the mean, which is biased low
SHORT_WARMUP, DEFAULT_WARMUP = 200, 1000
IN_SAMPLE_DRAW_COUNT = 500  # for a group's density under the full fit, which only `p` needs


@dataclass(frozen=True, eq=False, repr=False)
class KFold(FoldCriterion):
    """The result of k-fold cross-validation. `pointwise` also has each unit's `fold` and `mcse`."""

    problems: tuple[Diagnostic, ...] = ()
    integrated: tuple[str, ...] = ()  # the effects that some fold saw no row of

    @property
    def mcse(self) -> float:
        """Return the Monte Carlo standard error of the total elpd."""
        return float(np.sqrt((self._pointwise["mcse"] ** 2).sum()))

    @property
    def warnings(self) -> tuple[Diagnostic, ...]:
        """Return the diagnostics of the refits."""
        return self.problems

    def grids(self) -> list[DisplayTable]:
        """Return the display tables, titled with the fold and unit counts."""
        estimates, *other_tables = super().grids()
        unit_count = len(self._pointwise)
        units = f"{unit_count:,} whole levels of {self.unit}" if self.unit else f"{unit_count:,} single rows"
        return [
            replace(estimates, title=f"Based on {self.folds}-fold cross-validation of {units}."),
            *other_tables,
        ]

    def _build_detail_tables(self) -> list[DisplayTable]:
        note = (
            f"Integrated over {format_value_list(self.integrated)} at the levels that a fold had no row of."
        )
        return [
            make_text_block(*([note] if self.integrated else []), f"MCSE of elpd_kfold is {self.mcse:.1f}.")
        ]


@dataclass(frozen=True, eq=False, repr=False)
class RefittedLoo(Loo):
    """PSIS-LOO with exact refits. `pointwise` marks those rows as `refitted`, with a Pareto k of 0."""

    problems: tuple[Diagnostic, ...] = ()

    @property
    def mcse(self) -> float:
        """Return the Monte Carlo standard error of the total elpd, or NaN if PSIS still has warnings."""
        return np.nan if super().warnings else float(np.sqrt((self._pointwise["mcse"] ** 2).sum()))

    @property
    def warnings(self) -> tuple[Diagnostic, ...]:
        """Return the diagnostics of PSIS and of the refits."""
        return (*super().warnings, *self.problems)

    def _build_detail_tables(self) -> list[DisplayTable]:
        rows = self.observations.table.row_numbers[self._pointwise["refitted"]]
        note = (
            f"Refitted without each of {format_count(len(rows), 'row')}: {format_value_list(rows)}, "
            "counting from 1."
        )
        base_loo = Loo(self.name, self._pointwise, self.observations, self.draw_count)
        return [
            make_text_block(note if len(rows) else "No row was refitted."),
            *base_loo._build_detail_tables(),
        ]


@dataclass(frozen=True, eq=False)
class _FoldScores:
    """The `elpd` and `mcse` of a fold's units, and the diagnostics of its refit."""

    elpd: Floats
    mcse: Floats
    problems: tuple[Diagnostic, ...]


def run_kfold(
    model: CheckedModel,
    posterior: Posterior,
    k: int = 10,
    *,
    by: str | None = None,
    data: object = None,
    seed: int | None = None,
    **options: Unpack[JobOptions],
) -> KFold:
    """Cross-validate `model` on `k` folds of rows, or of levels of the column `by`.

    `data` supplies `by` if the model does not use it. Without `seed`, all models of the same rows get the
    same folds, which reduces the variance of their comparison.
    """
    index, codes = _assign_units(model, by, data)
    units = np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes))[:-1])
    k, seed = min(validate_integer("k", k, 2), len(units)), None if seed is None else resolve_seed(seed)
    fold_indices = derive_rng(seed or 0, "folds").permutation(len(units)) % k
    fold_units = [np.flatnonzero(fold_indices == fold_index) for fold_index in range(k)]
    folds = build_folds(model, [[units[unit] for unit in unit_indices] for unit_indices in fold_units])
    seed = posterior.settings.seed if seed is None else seed
    attempts = _plan_attempts(model, posterior, halve_chains=by is None)
    jobs = [
        partial(_score_fold, model, fold, attempts, derive_job_seed(seed, "fold", fold_index))
        for fold_index, fold in enumerate(folds)
    ]
    job_results = run_jobs("Refitting", jobs, backend=posterior.settings.backend, **options)
    if job_results.failures:
        raise MixlangError(
            Diagnostic(f"Fold {fold_index + 1} of {k} failed, so there is no total. {cause}")
            for fold_index, cause in job_results.failures.items()
        )
    elpd, mcse, lpd = np.empty((3, len(units)))
    for fold_index, scores in job_results.results.items():
        elpd[fold_units[fold_index]], mcse[fold_units[fold_index]] = scores.elpd, scores.mcse
        lpd[fold_units[fold_index]] = _compute_in_sample_scores(
            model, posterior, folds[fold_index], by is not None
        )
    columns = {"elpd": elpd, "p": lpd - elpd, "ic": -2 * elpd, "mcse": mcse, "fold": fold_indices + 1}
    table = pd.DataFrame(columns, index)
    integrated = tuple(dict.fromkeys(name for fold in folds for name, _ in fold.unobserved_effects))
    problems = (
        *_diagnose_refits(
            "fold", {fold_index + 1: scores for fold_index, scores in job_results.results.items()}
        ),
        *_diagnose_mcse(by or "row", model.table.row_numbers if by is None else index.to_numpy(), mcse),
        *_diagnose_unpooled_effects(model, integrated),
    )
    return KFold(
        "kfold",
        table,
        collect_observations(model),
        count_draws(posterior.draws),
        by,
        codes,
        problems,
        integrated,
    )


def refit_loo(
    model: CheckedModel, posterior: Posterior, loo: Loo, **options: Unpack[JobOptions]
) -> RefittedLoo:
    """Refit `model` without each row whose Pareto k in `loo` exceeds the threshold.

    A row whose refit fails keeps its estimate and its Pareto k, and is named in a warning.
    """
    row_indices, seed = np.flatnonzero(loo.pareto_k > loo.threshold), posterior.settings.seed
    attempts = _plan_attempts(model, posterior)
    jobs = [
        partial(_score_fold, model, fold, attempts, derive_job_seed(seed, "row", int(row_index)))
        for row_index, fold in zip(
            row_indices, build_folds(model, [[row] for row in row_indices[:, None]]), strict=True
        )
    ]
    job_results, rows = (
        run_jobs("Refitting", jobs, backend=posterior.settings.backend, **options),
        model.table.row_numbers[row_indices],
    )
    table = loo.pointwise.reset_index(drop=True).assign(refitted=False)  # its own labels may repeat
    lpd = (table["elpd"] + table["p"]).to_numpy()
    for job_index, scores in job_results.results.items():
        row_index, elpd = row_indices[job_index], scores.elpd[0]
        updated_columns = ["elpd", "p", "ic", "mcse", "pareto_k", "ess"]
        table.loc[row_index, updated_columns] = [
            elpd,
            lpd[row_index] - elpd,
            -2 * elpd,
            scores.mcse[0],
            0.0,
            np.nan,
        ]
        table.loc[row_index, "refitted"] = True
    failure_messages = (
        f"The refit without row {rows[job_index]} failed. {cause}"
        for job_index, cause in job_results.failures.items()
    )
    problems = (
        *map(Diagnostic, failure_messages),
        *_diagnose_refits(
            "row", {rows[job_index]: scores for job_index, scores in job_results.results.items()}
        ),
        *_diagnose_mcse("row", model.table.row_numbers, table["mcse"].where(table["refitted"], 0).to_numpy()),
    )
    return RefittedLoo(
        loo.name, table.set_axis(model.table.index), loo.observations, loo.draw_count, None, problems
    )


def _plan_attempts(
    model: CheckedModel, posterior: Posterior, *, halve_chains: bool = False
) -> list[Settings]:
    """Return the sampler settings to try in order.

    A model that sampled well rarely needs the full warm-up, since its parameters are whitened.

    With `halve_chains` the first attempt uses half of the chains, which suffices for most rows.
    """
    settings = posterior.settings
    if (
        settings.backend == "native"
        and settings.optimize
        and SHORT_WARMUP < settings.max_warmup <= DEFAULT_WARMUP
    ):
        problems = diagnose_fit(model, posterior, collect_variables(model, posterior.draws)).failures
        if problems == model.warnings:
            chains = settings.chains // 2 if halve_chains and settings.chains >= 4 else settings.chains
            return [replace(settings, warmup=SHORT_WARMUP, chains=chains, is_warmup_adaptive=False), settings]
    return [settings]


def _score_fold(
    model: CheckedModel, fold: HeldOutFold, attempts: Sequence[Settings], seed: int, stop: StopEvent
) -> _FoldScores:
    for settings in attempts:
        posterior, problems = refit_model(build_training_model(model, fold), settings, seed, stop)
        if problems and settings != attempts[-1]:
            continue
        elpd, mcse = compute_log_scores(model, posterior.draws, fold, derive_rng(seed, "effects"), stop)
        if settings.chains == attempts[-1].chains or (mcse <= MAX_UNIT_MCSE).all():
            break
    if not np.isfinite(elpd).all():
        row = model.table.row_numbers[fold.units[int(np.isfinite(elpd).argmin())][0]]
        raise MixlangError(f"Fitted to the other rows, the model gives row {row} or its group density 0.")
    return _FoldScores(elpd, mcse, problems)


def _compute_in_sample_scores(
    model: CheckedModel, posterior: Posterior, fold: HeldOutFold, is_grouped: bool
) -> Floats:
    """Return the log density of `fold` under the full fit.

    With `is_grouped`, each group is still predicted as a new one, so that `p` is comparable.
    """
    draws = posterior.draws
    if is_grouped and fold.unobserved_effects:
        draws = {
            name: values[:: max(1, count_draws(draws) // IN_SAMPLE_DRAW_COUNT)]
            for name, values in draws.items()
        }
    rng = derive_rng(posterior.settings.seed, "effects", str(fold.rows[0]))
    return compute_log_scores(
        model, draws, fold if is_grouped else replace(fold, unobserved_effects=()), rng
    )[0]


def _diagnose_refits(kind: str, scores: Mapping[int, _FoldScores]) -> list[Diagnostic]:
    first_problems = {
        number: fold_scores.problems[0] for number, fold_scores in scores.items() if fold_scores.problems
    }
    if not first_problems:
        return []
    number, first = next(iter(first_problems.items()))
    message = (
        f"{len(first_problems)} of {format_count(len(scores), 'refit')} had warnings (without "
        f"{kind}{'s' * (len(first_problems) > 1)} "
        f"{format_value_list(first_problems)}). Without {kind} {number}: {first.message}"
    )
    return [replace(first, message=message)]


def _diagnose_mcse(kind: str, labels: NDArray[Any], mcse: Floats) -> list[Diagnostic]:
    noisy_labels = labels[mcse > MAX_UNIT_MCSE]
    message = (
        f"The elpd of {kind} {format_value_list(noisy_labels)} rests on few draws, so it may be too low."
    )
    return [Diagnostic(message, fix="fit with more draws")] if len(noisy_labels) else []


def _diagnose_unpooled_effects(model: CheckedModel, integrated: Sequence[str]) -> list[Diagnostic]:
    """Warn of each `integrated` effect whose distribution is not estimated from the other groups."""
    pooled = {effect.parameter for effect in model.group_effects}
    return [
        Diagnostic(
            f"`{name}` is not pooled, so its left-out levels are predicted from this prior alone.",
            get_vector_priors(model)[name].span,
            "unless the prior describes the population, estimate its scale, or leave out single rows",
        )
        for name in integrated
        if name not in pooled
    ]


def _assign_units(model: CheckedModel, by: str | None, data: object) -> tuple[pd.Index, Ints]:
    """Return the labels of the units, and each row's unit index."""
    if by is None:
        if data is not None:
            raise MixlangError("`data` only supplies the column `by`.", fix="give `by`, or leave `data` out")
        index, codes = model.table.index, np.arange(len(model.table))
    else:
        column = _read_grouping_column(model, by, data)
        index, codes = pd.Index(column.levels, name=by), column.codes
    if len(index) < 2:
        message = f"There is only one {f'level of `{by}`' if by else 'row'}, so none can be left out."
        raise MixlangError(message, fix="cross-validation needs two or more")
    if by is not None:
        _reject_coded_factor(model, by)
    return index, codes


def _read_grouping_column(model: CheckedModel, by: str, data: object) -> CategoricalColumn:
    table = model.table
    if not isinstance(raw_by := by, str):
        raise MixlangError(
            f"`by` must be a string, got {type(raw_by).__name__}.", fix="give the name of one column"
        )
    if data is not None:
        source, row_count = read_table(data), collect_observations(model).source_row_count
        if len(source) != row_count:
            message = f"`data` has {format_count(len(source), 'row')}, and the fit was given {row_count:,}."
            raise MixlangError(message, fix="pass the table that was fitted")
        table = source.take(np.searchsorted(source.row_numbers, table.row_numbers).clip(max=row_count - 1))
        for name in table.columns.keys() & model.table.columns.keys():
            supplied, fitted = (
                drop_unused_levels(candidate.columns[name].to_categorical())
                for candidate in (table, model.table)
            )
            if len(set(zip(supplied.codes, fitted.codes, strict=True))) > len(fitted.levels):
                message = f"Column `{name}` of `data` is not the one that was fitted."
                raise MixlangError(message, fix="pass the table that was fitted, with its rows in order")
    if by not in table.columns:
        hint = "" if data is not None else " (for a column that the model does not use, pass the data too)"
        raise MixlangError(f"There is no column `{by}`{hint}.", fix=suggest_names(by, table.columns))
    if (missing := table.columns[by].missing).any():
        message = f"Column `{by}` has no value in row {table.row_numbers[missing.argmax()]}."
        raise MixlangError(message, fix="give every fitted row a group")
    return drop_unused_levels(table.columns[by].to_categorical())


def _reject_coded_factor(model: CheckedModel, by: str) -> None:
    for expr in walk_data_exprs(*model.design_spec.data_exprs.values()):
        if expr.kind == "contrast" and expr.args[0].name == by:
            raise MixlangError(
                f"Whole levels of `{by}` cannot be left out: it is a coded factor, so the other levels say "
                "nothing of them.",
                expr.span,
                f"pool its effects, as in u[{by}[i]] with u[.] ~ N(0, sigma_u), or leave out single rows",
            )
