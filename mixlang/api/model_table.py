"""A table of several fits, with a column for each."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from numbers import Real

import numpy as np
import pandas as pd

from mixlang.api.fit import Fit
from mixlang.api.likelihood_fit import LikelihoodFit
from mixlang.common.errors import MixlangError
from mixlang.common.messages import format_count, format_value_list
from mixlang.common.validation import validate_boolean
from mixlang.inference.progress import track_wait
from mixlang.results.base import TabularResult
from mixlang.results.description import format_family_name, get_factor_codings
from mixlang.results.fit_summary import FitSummary
from mixlang.results.likelihood.summary import LikelihoodSummary, describe_method
from mixlang.tables import DisplayTable, render
from mixlang.tables.cells import format_rounded

_SECTIONS = ("Population effects", "Group effects", "Other parameters", "Counts", "Criteria")


@dataclass(frozen=True, eq=False, repr=False)
class ModelTable(TabularResult):
    """The formatted `cells`, indexed by section and row label, with a column for each model."""

    cells: pd.DataFrame
    notes: tuple[str, ...]

    def to_frame(self) -> pd.DataFrame:
        """Return the cells as text."""
        return self.cells.copy()

    def render(self, format: str = "text") -> str:
        """Return the table in `format`: "text", "markdown", "latex", "html", "csv" or "json"."""
        is_machine_readable = format in ("csv", "json")
        return render(
            DisplayTable(self.cells, notes=self.notes) if is_machine_readable else self.grids(), format
        )

    def grids(self) -> list[DisplayTable]:
        """Return one table, in which each section is named on its first row."""
        sections, labels = (self.cells.index.get_level_values(level) for level in (0, 1))
        index = pd.MultiIndex.from_arrays(
            [sections.where(~sections.duplicated(), ""), labels], names=["", ""]
        )
        return [DisplayTable(self.cells.set_axis(index), notes=self.notes)]


@dataclass
class _ModelColumn:
    cells: dict[tuple[str, str], str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


@track_wait("model_table")
def model_table(
    fits: Mapping[str, Fit | LikelihoodFit], *, level: float = 0.95, criteria: bool = True
) -> ModelTable:
    """Tabulate the effects, sds, correlations and counts of `fits`, with intervals of coverage `level`.

    `criteria` adds the leave-one-out ELPD of a posterior, and the log-likelihood, AIC and BIC of an ML fit.
    """
    if not isinstance(fits, Mapping) or not fits:
        message = f"`fits` must be a non-empty dict of fits, got {type(fits).__name__}."
        raise MixlangError(message, fix='write model_table({"simple": a, "full": b})')
    for name, fit in fits.items():
        if not isinstance(fit, Fit | LikelihoodFit):
            message = f"`fits[{name!r}]` must be a fit, got {type(fit).__name__}."
            raise MixlangError(message, fix="pass the result of fit or fit_ml")
    if not isinstance(level, Real) or not 0 < level < 1:
        raise MixlangError(f"`level` must be between 0 and 1, got {level!r}.", fix="write level=0.95")
    criteria = validate_boolean("criteria", criteria)
    columns = {name: _build_column(fit, level, criteria) for name, fit in fits.items()}
    keys = sorted(
        dict.fromkeys(key for column in columns.values() for key in column.cells),
        key=lambda key: _SECTIONS.index(key[0]),
    )
    cells = pd.DataFrame(
        {name: [column.cells.get(key, "") for key in keys] for name, column in columns.items()},
        pd.MultiIndex.from_tuples(keys, names=["section", "row"]),
    )
    names_by_note: dict[str, list[str]] = {}
    for name, column in columns.items():
        for note in column.notes:
            names_by_note.setdefault(note, []).append(name)
    notes = [f"{format_value_list(names)}: {note}" for note, names in names_by_note.items()]
    first_fit, *other_fits = fits.values()
    if criteria and not all(_has_same_outcomes(first_fit, fit) for fit in other_fits):
        notes.append("The models differ in their rows or outcomes, so do not compare their criteria.")
    return ModelTable(cells, tuple(notes))


def _has_same_outcomes(first: Fit | LikelihoodFit, second: Fit | LikelihoodFit) -> bool:
    if isinstance(first, LikelihoodFit) or isinstance(second, LikelihoodFit):
        # A maximum log-likelihood omits the Jacobian of a transformed outcome, as lme4's does.
        first_names, second_names = (
            [x.name for x in fit.checked_model.likelihoods] for fit in (first, second)
        )
        if first_names != second_names:
            return False
    names = sorted(first.checked_model.outcome_columns)
    return names == sorted(second.checked_model.outcome_columns) and (
        first.data[names].reset_index(drop=True).equals(second.data[names].reset_index(drop=True))
    )


def _build_column(fit: Fit | LikelihoodFit, level: float, criteria: bool) -> _ModelColumn:
    model, column = fit.checked_model, _ModelColumn()
    is_posterior = isinstance(fit, Fit)
    summary: FitSummary | LikelihoodSummary
    if isinstance(fit, Fit):
        summary = fit.summary(probs=((1 - level) / 2, (1 + level) / 2))
        source = "prior" if fit.settings.prior_only else "posterior"
        method = f"{source} means with central {100 * level:g}% intervals"
    else:
        summary = fit.summary(level=level)
        method = f"{describe_method(model, fit.estimate)}; {100 * level:g}% Wald intervals"
    outcomes = (f"{each.name} ({format_family_name(each.distribution)})" for each in model.likelihoods)
    column.notes.append(f"{format_value_list(outcomes)}; {method}.")
    if codings := [f"{name} ({coding.name})" for name, coding in get_factor_codings(model).items()]:
        column.notes.append(f"coding of {', '.join(codings)}.")
    population, groups, other, counts, _ = _SECTIONS
    column.cells |= {(population, label): text for label, text in _format_rows(summary.population, True)}
    for group, table in summary.groups.items():
        column.cells |= {(groups, f"{group}: {label}"): x for label, x in _format_rows(table, is_posterior)}
    other_tables = [summary.family]
    if isinstance(summary, FitSummary):
        other_tables += [summary.correlation, *summary.functions.values(), summary.other]
    for table in other_tables:
        column.cells |= {(other, label): text for label, text in _format_rows(table, is_posterior)}
    column.cells[counts, "Observations"] = f"{fit.nobs:,}"
    column.cells |= {(counts, f"Levels of {group}"): f"{count:,}" for group, count in summary.levels.items()}
    if not fit.diagnostics().ok:
        column.notes.append("the diagnostics gave warnings, so the estimates may mislead.")
    if criteria:
        _add_criteria(fit, column)
    return column


def _format_rows(table: pd.DataFrame, has_intervals: bool) -> Iterator[tuple[str, str]]:
    limit_columns = [name for name in map(str, table) if name.startswith("Q")]
    for label, row in table.iterrows():
        estimate, *limits = (
            format_rounded(row[name], row["Est.Error"]) for name in ("Estimate", *limit_columns)
        )
        is_shown = has_intervals and limits and all(limits)
        yield str(label), f"{estimate} [{', '.join(limits)}]" if is_shown else estimate


def _add_criteria(fit: Fit | LikelihoodFit, column: _ModelColumn) -> None:
    section = _SECTIONS[-1]
    if isinstance(fit, LikelihoodFit):
        # Separate rows, since restricted and full likelihoods are not comparable.
        suffix = " (REML)" * fit.reml
        values = {"Log-likelihood": fit.log_likelihood, "AIC": fit.aic, "BIC": fit.bic}
        column.cells |= {(section, label + suffix): f"{value:.1f}" for label, value in values.items()}
        if fit.reml:
            column.notes.append("REML criteria compare only models with the same population effects.")
        return
    try:
        loo = fit.loo()
    except MixlangError as error:
        column.notes.append(f"no ELPD. {error.diagnostics[0].message}")
        return
    column.cells[section, "ELPD, leave-one-out (SE)"] = f"{loo.elpd:.1f} ({loo.se:.1f})"
    if high_count := int(np.sum(loo.pareto_k > loo.threshold)):
        column.notes.append(f"Pareto k is high for {format_count(high_count, 'row')}, so ELPD is unreliable.")
