"""`fit.diagnostics()`: one status line for a reliable fit, and tables and fixes for an unreliable one."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from mixlang.common.errors import Diagnostic
from mixlang.common.messages import format_count
from mixlang.inference.posterior import Posterior
from mixlang.ir.model import CheckedModel
from mixlang.results.base import TabularResult, make_text_block
from mixlang.results.diagnostics.checks import DiagnosticContext, find_problems
from mixlang.results.diagnostics.convergence import compute_convergence_table, compute_ebfmi
from mixlang.results.diagnostics.multimodality import check_prior_conflicts
from mixlang.results.variables import ReportedVariable, get_scalar_names, iter_column_blocks
from mixlang.tables import DisplayTable

MAX_DISPLAYED_PARAMETERS = 10


@dataclass(frozen=True, eq=False, repr=False)
class Diagnostics(TabularResult):
    """The diagnostics of a fit. `problems` holds the checker's warnings, then those from the draws."""

    problems: tuple[Diagnostic, ...]
    conflicts: tuple[Diagnostic, ...]  # the problems that are priors in conflict with the data
    _parameters: pd.DataFrame
    _chains: pd.DataFrame

    @property
    def parameters(self) -> pd.DataFrame:
        """Return Rhat, Bulk_ESS, Tail_ESS, ESS_ratio (bulk ESS per draw) and MCSE of every scalar."""
        return self._parameters.copy()

    @property
    def chains(self) -> pd.DataFrame:
        """Return each chain's divergences, depth, step size and E-BFMI. Prior draws have no chains."""
        return self._chains.copy()

    @property
    def ok(self) -> bool:
        """Return whether the draws represent the posterior. A prior conflict does not affect this."""
        return not self.failures

    @property
    def failures(self) -> tuple[Diagnostic, ...]:
        """Return the problems other than prior conflicts."""
        return tuple(problem for problem in self.problems if problem not in self.conflicts)

    @property
    def divergences(self) -> int:
        """Return the number of divergent transitions over all chains."""
        return int(self._chains["divergences"].sum())

    @property
    def max_rhat(self) -> float:
        """Return the maximum R-hat over all scalars."""
        return float(self._parameters["Rhat"].max())

    @property
    def min_ess(self) -> float:
        """Return the minimum bulk or tail ESS over all scalars."""
        return float(self._parameters[["Bulk_ESS", "Tail_ESS"]].min().min())

    def build_status_blocks(self) -> list[DisplayTable]:
        """Return one text block for each problem, or a single status line if there are none."""
        if self.problems:
            return [make_text_block(f"Warning: {problem}") for problem in self.problems]
        if self._chains.empty:
            return [make_text_block("The draws are independent ones from the prior.")]
        summary = f"R-hat at most {self.max_rhat:.3f}, ESS at least {int(self.min_ess):,}"
        if self._chains["step_size"].any():  # the Gibbs sampler has no trajectories
            summary = f"no divergences, {summary}, E-BFMI at least {self._chains['E-BFMI'].min():.2f}"
        return [make_text_block(f"No problems found: {summary}.")]

    def grids(self) -> list[DisplayTable]:
        """Return the status, preceded by the chain and parameter tables if a check failed."""
        if self.ok or self._chains.empty:
            return self.build_status_blocks()
        lowest_ess = self._parameters.nsmallest(MAX_DISPLAYED_PARAMETERS, "Bulk_ESS")
        title = f"Fewest effective draws, of {format_count(len(self._parameters), 'parameter')}:"
        return [
            DisplayTable(self._chains, "Chains:"),
            DisplayTable(lowest_ess, title, decimals={"Rhat": 3}),
            *self.build_status_blocks(),
        ]


def diagnose_fit(
    model: CheckedModel, posterior: Posterior, variables: Sequence[ReportedVariable]
) -> Diagnostics:
    """Compute the convergence statistics of `variables`, and run every check on `model` and `posterior`."""
    table = compute_convergence_table(
        iter_column_blocks(variables), get_scalar_names(variables), posterior.settings.chains
    )
    table.insert(3, "ESS_ratio", table["Bulk_ESS"] / len(variables[0].values))
    problems = find_problems(DiagnosticContext(model, posterior, variables, table))
    conflicts = tuple(check_prior_conflicts(model, posterior)) if posterior.stats else ()
    return Diagnostics(
        (*model.warnings, *conflicts, *problems), conflicts, table, _build_chain_table(posterior)
    )


def _build_chain_table(posterior: Posterior) -> pd.DataFrame:
    names = ["divergences", "depth", "at_max_depth", "step_size", "E-BFMI"]
    if not (stats := posterior.stats):
        return pd.DataFrame(columns=names)
    columns = [
        np.count_nonzero(stats["diverging"], axis=1),
        stats["depth"].max(axis=1),
        np.count_nonzero(stats["maxdepth_reached"], axis=1),
        stats["step_size"].mean(axis=1),
        compute_ebfmi(stats["energy"]),
    ]
    return pd.DataFrame(dict(zip(names, columns, strict=True))).rename_axis(index="chain")
