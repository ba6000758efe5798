"""Power analysis: simulate, fit and test a planned study many times."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from numbers import Real
from typing import Unpack

import numpy as np
import pandas as pd

from mixlang.analyses.jobs import JobOptions, StopEvent, derive_job_seed, refit_model, run_jobs
from mixlang.common.errors import Diagnostic, MixlangError
from mixlang.common.messages import format_count, format_value_list
from mixlang.common.validation import validate_integer
from mixlang.compiler.pipeline import check_model
from mixlang.data.levels import drop_unused_table_levels
from mixlang.data.read import read_table
from mixlang.data.table import Table
from mixlang.functions.registry import FUNCTIONS
from mixlang.inference.posterior import Settings
from mixlang.ir.evaluate import Draws
from mixlang.ir.model import CheckedModel
from mixlang.results.base import TabularResult, make_text_block
from mixlang.results.estimates.hypothesis import (
    Hypothesis,
    normalize_hypotheses,
    parse_hypothesis,
    validate_difference,
)
from mixlang.results.estimates.name_lookup import build_scalar_getters
from mixlang.results.simulation.parameter_values import parse_parameter_values
from mixlang.results.simulation.simulate import simulate_data
from mixlang.syntax.ast import Program
from mixlang.tables import DisplayTable

MAX_REPLICATES = 100_000

type ReplicateRow = dict[str, object]


@dataclass(frozen=True, eq=False, repr=False)
class Power(TabularResult):
    """The result of a power analysis, with the `failures` of its replicates and its `seed`."""

    _replicates: pd.DataFrame
    failures: Mapping[int, str]  # by replicate, from 1
    notes: tuple[str, ...]
    seed: int

    @property
    def replicates(self) -> pd.DataFrame:
        """Return a row for each replicate and hypothesis, which summarises its left side minus its right."""
        return self._replicates.copy()

    def to_frame(self) -> pd.DataFrame:
        """Return `power`, `width`, `coverage` and `bias` of each hypothesis, each followed by its `_mcse`."""
        rows = self._replicates
        measures = {
            "power": rows["supported"],
            "width": rows["upper"] - rows["lower"],
            "coverage": rows["truth"].between(rows["lower"], rows["upper"]),
            "bias": rows["estimate"] - rows["truth"],
        }
        columns = {}
        for name, values in measures.items():
            groups = values.groupby(rows["hypothesis"], sort=False)
            columns[name], columns[f"{name}_mcse"] = groups.mean(), groups.sem()
            if values.dtype == bool:  # Agresti and Coull's, which is not 0 when every replicate agrees
                proportion = (groups.sum() + 2) / (groups.size() + 4)
                columns[f"{name}_mcse"] = (proportion * (1 - proportion) / (groups.size() + 4)) ** 0.5
        return pd.DataFrame(columns)

    @property
    def warnings(self) -> tuple[Diagnostic, ...]:
        """Return diagnostics for replicates that failed or had sampler warnings."""
        diagnostics, rows = [], self._replicates.drop_duplicates("replicate")
        if self.failures:
            first, cause = next(iter(self.failures.items()))
            message = (
                f"{len(self.failures)} of {len(rows) + len(self.failures)} replicates failed "
                f"({format_value_list(self.failures)}), and the figures leave them out. Replicate "
                f"{first}: {cause}"
            )
            diagnostics.append(
                Diagnostic(message, fix="read .failures; such data may be the least favourable")
            )
        if not (warned_rows := rows[rows["warning"] != ""]).empty:
            message = (
                f"{len(warned_rows)} of {len(rows)} fits had warnings, and are counted all the same. "
                f"Replicate {warned_rows['replicate'].iloc[0]}: {warned_rows['warning'].iloc[0]}"
            )
            diagnostics.append(
                Diagnostic(message, fix="read .replicates, and try more draws or a larger design")
            )
        return tuple(diagnostics)

    def grids(self) -> list[DisplayTable]:
        """Return the summary table and its warnings, for display."""
        table = self.to_frame()
        replicate_count = self._replicates["replicate"].nunique()
        title = f"From {format_count(replicate_count, 'simulated data set')} (seed {self.seed}):"
        decimals = dict.fromkeys(("power", "power_mcse", "coverage", "coverage_mcse"), 3)
        warnings = (make_text_block(f"Warning: {warning}") for warning in self.warnings)
        return [DisplayTable(table, title, self.notes, decimals), *warnings]


@dataclass(frozen=True, eq=False)
class _Study:
    """The picklable inputs that all replicates share."""

    program: Program
    design: Table
    params: object
    hypotheses: Mapping[str, str]
    level: float
    settings: Settings


def estimate_power(
    program: Program,
    design: Table,
    params: object,
    hypotheses: str | Iterable[str] | Mapping[str, str],
    replicates: int,
    level: float,
    settings: Settings,
    **options: Unpack[JobOptions],
) -> Power:
    """Simulate `program` on `design` with `params`, fit it and test `hypotheses`, `replicates` times.

    `>` and `<` are supported when their probability exceeds `level`.

    `=` is a null hypothesis: power is how often the central interval of that level excludes it.
    """
    if not (isinstance(level, Real) and 0.5 <= level < 1):
        raise MixlangError(
            f"`level` must be at least 0.5 and below 1, got {level!r}.", fix="give a probability such as 0.95"
        )
    replicates = validate_integer("replicates", replicates, 1, MAX_REPLICATES)
    design = _minimize_design(program, design)
    study = _Study(
        program, design, params, dict(zip(*normalize_hypotheses(hypotheses), strict=True)), level, settings
    )
    notes = _build_notes(study)
    jobs = [partial(_run_replicate, study, number + 1) for number in range(replicates)]
    job_results = run_jobs("Simulating and fitting", jobs, backend=settings.backend, **options)
    if not job_results.results:
        message = f"Every replicate failed. The first: {job_results.failures[0]}"
        raise MixlangError(message, fix="simulate one data set and fit it, to see the whole message")
    rows = pd.DataFrame([row for replicate_rows in job_results.results.values() for row in replicate_rows])
    return Power(
        rows, {number + 1: cause for number, cause in job_results.failures.items()}, notes, settings.seed
    )


def _minimize_design(program: Program, design: Table) -> Table:
    """Reduce `design` to the columns that `program` names, since each job sends it to the executor."""
    model = check_model(program, design, has_outcomes=False)
    names = {*model.transform_state["columns"], *model.table.columns}
    pruned = drop_unused_table_levels(design, ()).columns
    # An outcome column may supply categories that no row has yet.
    columns = {
        name: column if name in model.outcome_columns else pruned[name]
        for name, column in design.columns.items()
        if name in names
    }
    return Table(columns, design.row_numbers, design.origin)


def _build_notes(study: _Study) -> tuple[str, ...]:
    """Return the table's notes. Invalid parameter values or hypotheses raise here, before any fit."""
    model = check_model(study.program, study.design, has_outcomes=False)
    parameter_values = parse_parameter_values(model, {} if study.params is None else study.params)
    getters = build_scalar_getters(
        model, single_draw := {name: value[None] for name, value in parameter_values.items()}
    )
    hypotheses = [Hypothesis(parse_hypothesis(text), getters) for text in study.hypotheses.values()]
    for hypothesis in hypotheses:
        hypothesis.compute_difference(single_draw)
    simulate_data(study.program, study.design, study.params, study.settings.seed)
    pooled = [effect.parameter for effect in model.group_effects]
    unset = [name for name, value in parameter_values.items() if np.isnan(value).any()]
    redrawn, prior_drawn = (
        ", ".join(name for name in unset if (name in pooled) == is_pooled) for is_pooled in (True, False)
    )
    percent, relations = f"{100 * study.level:g}%", {hypothesis.comparison.op for hypothesis in hypotheses}
    notes = {
        f"Power for `=` is how often the {percent} interval excludes it.": "==" in relations,
        f"Power for `<` or `>` is how often its probability is above {percent}.": relations - {"=="},
        f"Width and coverage are those of the central {percent} interval of left minus right.": True,
        f"Group effects are redrawn for each data set: {redrawn}.": redrawn,
        f"Not set, so drawn from their priors for each data set: {prior_drawn}.": prior_drawn,
    }
    return tuple(note for note, applies in notes.items() if applies)


def _run_replicate(study: _Study, number: int, stop: StopEvent) -> list[ReplicateRow]:
    seed = derive_job_seed(study.settings.seed, "replicate", number)
    data = simulate_data(study.program, study.design, study.params, seed)
    model = check_model(study.program, read_table(data))
    truth = {name: value[None] for name, value in parse_parameter_values(model, data.attrs["params"]).items()}
    posterior, problems = refit_model(model, study.settings, seed, stop)
    warning = problems[0].message if problems else ""
    return [
        {"replicate": number, "hypothesis": title}
        | _test_hypothesis(model, text, posterior.draws, truth, study.level)
        | {"warning": warning, "seed": seed}
        for title, text in study.hypotheses.items()
    ]


def _test_hypothesis(
    model: CheckedModel, text: str, draws: Draws, truth: Draws, level: float
) -> ReplicateRow:
    hypothesis = Hypothesis(parse_hypothesis(text), build_scalar_getters(model, draws))
    values, relation = (
        validate_difference(hypothesis, hypothesis.compute_difference(draws)),
        hypothesis.comparison.op,
    )
    lower, upper = np.quantile(values, [(1 - level) / 2, (1 + level) / 2])
    supported = (
        not lower <= 0 <= upper if relation == "==" else FUNCTIONS[relation].numpy(values, 0).mean() > level
    )
    true_difference = hypothesis.compute_difference(truth).item()
    return {
        "truth": true_difference,
        "estimate": values.mean(),
        "lower": lower,
        "upper": upper,
        "supported": supported,
    }
