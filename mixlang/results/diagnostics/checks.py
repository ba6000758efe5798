"""Checks on a fit. Each problem has a span in the model and a fix."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from mixlang.common.arrays import Bools, Floats
from mixlang.common.autocorrelation import MIN_DRAWS_PER_CHAIN
from mixlang.common.errors import Diagnostic, Span
from mixlang.common.messages import format_count, format_name_list, format_value_list
from mixlang.inference.posterior import Posterior
from mixlang.ir.expressions import find_refs
from mixlang.ir.model import CheckedModel
from mixlang.results.diagnostics.convergence import compute_ebfmi
from mixlang.results.diagnostics.imputed_modes import check_imputed_modes
from mixlang.results.diagnostics.multimodality import check_mode_coverage
from mixlang.results.diagnostics.separation import find_separation
from mixlang.results.variables import ReportedVariable, get_scalar_names

MAX_RHAT = 1.02  # chains that mix well reach the customary 1.01 by chance too often to warn there
MAX_LEVEL_RHAT = 1.05  # among thousands of levels, some pass the stricter limit by chance
MIN_ESS_PER_CHAIN = 100
MIN_EBFMI = 0.3
MAX_SATURATED_FRACTION = 0.01  # the depth limit costs time, not validity, so a few draws at it are no problem
MAX_TAIL_RATIO = 100  # of the 95% range to the interquartile range; a Cauchy's is 12.7
MIN_DRIFT_ITERATIONS = 200  # iterations; shorter chains may disagree about a proper posterior too
MAX_CORRELATION = 0.95


@dataclass(frozen=True, eq=False)
class DiagnosticContext:
    """The input of the checks. `table` has the convergence statistics of the scalars of `variables`."""

    model: CheckedModel
    posterior: Posterior
    variables: Sequence[ReportedVariable]
    table: pd.DataFrame

    @cached_property
    def variables_by_scalar(self) -> dict[str, ReportedVariable]:
        """Return the variable that contains each scalar, by the scalar's name."""
        return {name: variable for variable in self.variables for name in variable.names}

    @cached_property
    def scalars(self) -> dict[str, Floats]:
        """Return the draws of the scalar parameters and of the correlations."""
        return {
            name: column
            for variable in self.variables
            if (parameter := self.model.parameters.get(variable.name))
            and (variable.dimension is None or parameter.kind == "correlation")
            for name, column in zip(variable.names, variable.values.T, strict=True)
        }

    @cached_property
    def improper_parameters(self) -> list[str]:
        """Return the names of the parameters that have an improper prior."""
        return [name for prior in self.model.priors if prior.distribution.is_improper for name in prior.names]

    def find_span(self, scalar: str | None) -> Span | None:
        """Return the span of the prior of `scalar` or of one of its inputs, else of the first likelihood."""
        name = self.variables_by_scalar[scalar].name if scalar in self.variables_by_scalar else scalar
        input_names = [
            ref.name
            for definition in self.model.derived
            if definition.name == name
            for ref in find_refs(definition.expr)
        ]
        spans = (
            prior.span
            for candidate in (name, *input_names)
            for prior in self.model.priors
            if candidate in prior.names
        )
        return next(spans, self.model.likelihoods[0].span)


def find_problems(context: DiagnosticContext) -> tuple[Diagnostic, ...]:
    """Return the problems in `context`, causes first. Independent draws from the prior have none."""
    if not context.posterior.stats:
        return ()
    causes = (
        *_check_separation(context),
        *check_mode_coverage(context.model, context.posterior),
        *check_imputed_modes(context.model, context.posterior),
    )
    if drifting := tuple(_check_drift(context)):
        return causes + drifting  # the other checks' fixes, such as more draws, would not help
    sampler_checks = (_check_divergences, _check_rhat, _check_ess, _check_tree_depth, _check_ebfmi)
    return causes + tuple(problem for check in sampler_checks for problem in check(context))


def _check_separation(context: DiagnosticContext) -> Iterator[Diagnostic]:
    for likelihood in () if context.posterior.settings.prior_only else context.model.likelihoods:
        effects, separated_count = find_separation(context.model, likelihood)
        if not effects:
            continue
        row_count = context.model.design.rows.size
        cause = (
            f"{'Complete' if separated_count == row_count else 'Quasi-complete'} separation: "
            f"{format_name_list(effect.label for effect in effects)} can predict "
            f"`{likelihood.name}` perfectly in {separated_count:,} of {format_count(row_count, 'row')}, "
            "so the data set no limit to the size of the effect."
        )
        if improper := [
            effect.ref.name for effect in effects if effect.ref.name in context.improper_parameters
        ]:
            message = f"{cause} Under flat() the posterior may not exist, and the estimates mean nothing."
            yield Diagnostic(
                message, context.find_span(improper[-1]), "write a proper prior, such as t(3, 0, 2.5)"
            )
        else:
            fix = "make sure that the prior says what you believe, and report how another changes the result"
            yield Diagnostic(f"{cause} Only the prior does.", context.find_span(effects[-1].ref.name), fix)


def _check_drift(context: DiagnosticContext) -> Iterator[Diagnostic]:
    def is_drifting(name: str, values: Floats) -> bool:
        with np.errstate(all="ignore"):
            low, lower, upper, high = np.quantile(values, [0.025, 0.25, 0.75, 0.975])
            if not high - low <= MAX_TAIL_RATIO * (upper - lower):
                return True
        return bool(context.table.loc[[name], "Rhat"].max() > 1.2)

    settings = context.posterior.settings
    if min(settings.warmup, settings.draws) < MIN_DRIFT_ITERATIONS:
        return
    improper = (variable for variable in context.variables if variable.name in context.improper_parameters)
    drifting = [
        name
        for variable in improper
        for name, x in zip(variable.names, variable.values.T, strict=True)
        if is_drifting(name, x)
    ]
    if drifting:
        yield Diagnostic(
            f"The draws of {format_name_list(drifting)} drift without bound under flat(): the "
            "posterior is probably improper, and the chains have not converged. "
            "Do not use these results.",
            context.find_span(drifting[0]),
            "write a proper prior, however wide",
        )


def _check_divergences(context: DiagnosticContext) -> Iterator[Diagnostic]:
    diverged = context.posterior.stats["diverging"].ravel().astype(bool)
    if not diverged.any():
        return
    message = f"{diverged.sum():,} of {diverged.size:,} draws ended in a divergence, which can bias results."
    target_accept = (
        context.posterior.settings.target_accept or 0.95
    )  # the sampler's maximum when it is not set
    fix = f"fit again with target_accept={0.95 if target_accept < 0.95 else 0.99}"
    if target_accept >= 0.99:
        fix = "simplify the model, or write more informative priors"
    name, shift = _find_largest_rank_shift(context.scalars, diverged)
    if name is not None:
        message += f" They gather where `{name}` is {'small' if shift < 0 else 'large'}."
        fix += f", or give `{name}` a prior that keeps it from there"
    yield Diagnostic(message, context.find_span(name), fix)


def _find_largest_rank_shift(scalars: dict[str, Floats], mask: Bools) -> tuple[str | None, float]:
    """Return the scalar with the most extreme mean rank in `mask`, if significant, and its shift."""
    shifts = {
        name: float(np.searchsorted(np.sort(values), values[mask]).mean() / len(values) - 0.5)
        for name, values in scalars.items()
    }
    name = max(shifts, key=lambda name: abs(shifts[name]), default=None)
    if name is None or abs(shifts[name]) < max(0.1, 3 / np.sqrt(12 * mask.sum())):
        return None, 0
    return name, shifts[name]


def _check_rhat(context: DiagnosticContext) -> Iterator[Diagnostic]:
    table = context.table
    if context.posterior.stats["diverging"].shape[1] < MIN_DRAWS_PER_CHAIN:
        yield Diagnostic("There are too few draws to judge convergence.", fix="fit again with draws=1000")
        return
    parameters = [variable for variable in context.variables if variable.name in context.model.parameters]
    if table.loc[get_scalar_names(parameters), "Rhat"].isna().all():
        fix = "look for a prior or a bound that the data contradict"
        yield Diagnostic("The sampler never moved, so the draws mean nothing.", context.find_span(None), fix)
    level_variables = {effect.parameter for effect in context.model.group_effects}
    level_variables |= {definition.name for definition in context.model.derived if definition.dimension}
    limits = [
        MAX_LEVEL_RHAT if variable.name in level_variables else MAX_RHAT
        for variable in context.variables
        for _ in variable.names
    ]
    rhats = table["Rhat"][table["Rhat"] > limits].sort_values(ascending=False)
    if rhats.empty:
        return
    worst_name = str(rhats.index[0])
    message = f"The chains disagree about {format_name_list(rhats.index)} (R-hat up to {rhats.iloc[0]:.3f})."
    fix = f"fit again with {_format_longer_run(context)}"
    if rhats.iloc[0] > MAX_LEVEL_RHAT:
        message += " Do not use these results."
        fix += f"; if that does not help, the data may not identify `{worst_name}`, "
        fix += "which then needs a firmer prior"
    yield Diagnostic(
        message + _describe_collinearity(context, worst_name), context.find_span(worst_name), fix
    )


def _check_ess(context: DiagnosticContext) -> Iterator[Diagnostic]:
    required_ess = MIN_ESS_PER_CHAIN * context.posterior.settings.chains
    sizes = context.table[["Bulk_ESS", "Tail_ESS"]].min(axis=1)
    if not (low := sizes[sizes < required_ess].sort_values()).empty:
        yield Diagnostic(
            f"There are too few effective draws of {format_name_list(low.index)} for reliable "
            f"estimates and intervals (ESS down to {int(low.iloc[0])}; {required_ess} are needed).",
            context.find_span(str(low.index[0])),
            f"fit again with draws={_suggest_draw_count(context, required_ess / low.iloc[0])}",
        )


def _check_tree_depth(context: DiagnosticContext) -> Iterator[Diagnostic]:
    is_saturated, limit = context.posterior.stats["maxdepth_reached"], context.posterior.settings.max_depth
    if is_saturated.mean() > MAX_SATURATED_FRACTION:
        sizes = context.table["Bulk_ESS"].dropna()
        slowest_name = None if sizes.empty else str(sizes.idxmin())
        yield Diagnostic(
            f"{is_saturated.mean():.0%} of draws reached the greatest tree depth, {limit}, so the sampler "
            f"explores slowly.{_describe_collinearity(context, slowest_name)}",
            context.find_span(slowest_name),
            f"fit again with max_depth={limit + 2}, or write more informative priors",
        )


def _check_ebfmi(context: DiagnosticContext) -> Iterator[Diagnostic]:
    energy = context.posterior.stats["energy"]
    fractions = compute_ebfmi(energy)
    if len(low := np.flatnonzero(fractions < MIN_EBFMI)):
        correlations = {
            name: _compute_rank_correlation(values, energy.ravel())
            for name, values in context.scalars.items()
        }
        name = max(correlations, key=correlations.__getitem__, default=None)
        yield Diagnostic(
            f"E-BFMI is as low as {fractions[low].min():.2f} (in chain{'s' * (len(low) > 1)} "
            f"{format_value_list(low)}), "
            "so the sampler may miss the posterior's tails.",
            context.find_span(name),
            f"give {f'`{name}`' if name else 'the scales'} a prior with lighter tails, or fit again with "
            f"{_format_longer_run(context)}",
        )


def _describe_collinearity(context: DiagnosticContext, name: str | None) -> str:
    """Return a sentence that names the scalars highly correlated with `name`, or "" if there are none."""
    if name not in context.scalars:
        return ""
    values = context.scalars[name]
    correlated_names = [
        other_name
        for other_name, x in context.scalars.items()
        if other_name != name and _compute_rank_correlation(values, x) > MAX_CORRELATION
    ]
    return (
        f" `{name}` trades off against {format_name_list(correlated_names)}: the data hardly tell them apart."
        if correlated_names
        else ""
    )


def _compute_rank_correlation(first: Floats, second: Floats) -> float:
    """Return the absolute Spearman correlation of `first` and `second`."""
    ranks = [np.argsort(np.argsort(values)) for values in (first, second)]
    return float(abs(np.corrcoef(ranks[0], ranks[1])[0, 1])) if len(first) > 1 else 0.0


def _format_longer_run(context: DiagnosticContext) -> str:
    return (
        f"warmup={max(1000, 2 * context.posterior.settings.warmup)}, draws={_suggest_draw_count(context, 1)}"
    )


def _suggest_draw_count(context: DiagnosticContext, ess_ratio: float) -> int:
    return int(np.ceil(context.posterior.settings.draws * np.clip(1.5 * ess_ratio, 2, 10) / 1000)) * 1000
