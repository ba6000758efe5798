"""The methods paragraph, generated from a fit. Sentences that do not apply are omitted."""

from collections.abc import Iterator
from dataclasses import replace
from math import isfinite

from mixlang.common.errors import MixlangError, Span
from mixlang.common.messages import format_count, format_value_list
from mixlang.common.versions import get_installed_versions
from mixlang.inference.posterior import GIBBS_SAMPLER, IMPORTED_SAMPLER, NATIVE_SAMPLERS, Posterior, Settings
from mixlang.ir.model import CheckedModel, Likelihood
from mixlang.results.criteria.loo_waic import Loo
from mixlang.results.description import build_prior_table, format_family_name, get_factor_codings
from mixlang.results.diagnostics.report import Diagnostics
from mixlang.results.estimates.effects import get_effects_by_group
from mixlang.results.variables import get_level_labels
from mixlang.syntax import ast
from mixlang.syntax.latex import format_latex_program
from mixlang.syntax.printer import format_statement
from mixlang.tables.escape import escape_control_characters, escape_latex


def describe_methods(model: CheckedModel, posterior: Posterior, diagnostics: Diagnostics, format: str) -> str:
    """Return the methods paragraph with its priors, then the equations of `model`, as "text" or "latex"."""
    if format not in ("text", "latex"):
        raise MixlangError(f'`format` must be "text" or "latex", got {format!r}.', fix="give one of those")
    paragraph = write_methods_text(model, posterior, diagnostics, _describe_priors(model))
    paragraph = escape_control_characters(f"{paragraph} The model was:")
    # The priors are in the paragraph, as applied: with the truncation that follows from their use.
    statements = tuple(
        statement
        for statement in model.program.statements
        if not isinstance(statement, ast.DataFile | ast.MatrixInput)
        and not any(_contains_span(statement.span, prior.span) for prior in model.priors)
    )
    if format == "latex":
        equations = format_latex_program(replace(model.program, statements=statements))
        return f"{escape_latex(paragraph)}\n\\[\n{equations}\n\\]"
    return "\n".join([paragraph, *(escape_control_characters(format_statement(each)) for each in statements)])


def _contains_span(outer: Span | None, inner: Span | None) -> bool:
    return outer is not None and inner is not None and outer.start <= inner.start < outer.end


def _describe_priors(model: CheckedModel) -> str:
    table, targets_by_prior = build_prior_table(model), dict[str, list[str]]()
    for target, prior in table.frame["Prior"].items():
        targets_by_prior.setdefault(prior, []).append(str(target))
    priors = "; ".join(f"{', '.join(targets)} ~ {prior}" for prior, targets in targets_by_prior.items())
    legend = ["T[lower, upper] denotes truncation."] * (" T[" in priors)
    if any(prior.shift is not None for prior in model.priors):
        legend.append("A centered prior applies at the means of the predictors.")
    legend += [
        f"The values of {', '.join(prior.names)} were restricted to increase."
        for prior in model.priors
        if prior.members
    ]
    return " ".join([f"The priors were: {priors}.", *legend])


def _describe_codings(model: CheckedModel) -> Iterator[str]:
    for name, coding in get_factor_codings(model).items():
        kind = {"poly": "orthogonal polynomial", "matrix": "custom", "half": "half-sum"}.get(
            coding.name, coding.name
        )
        detail = (
            f"reference level {coding.levels[0]}"
            if coding.name == "treatment"
            else f"levels {format_value_list(coding.levels)}"
        )
        yield f"We coded {name} with {kind} contrasts ({detail})."


def write_methods_text(
    model: CheckedModel,
    posterior: Posterior,
    diagnostics: Diagnostics,
    specification: str,
    loo: Loo | None = None,
) -> str:
    """Describe `model`, its sampling and `diagnostics`, and any `loo`. `specification` states the priors."""
    settings, versions = posterior.settings, posterior.versions or get_installed_versions()
    sentences = [
        *_describe_model(model, settings, versions["mixlang"]),
        *_describe_codings(model),
        specification,
        *_describe_sampling(settings),
        *_describe_convergence(diagnostics, settings),
    ]
    if settings.sampler in NATIVE_SAMPLERS and not settings.prior_only:
        if settings.target_accept:
            sentences.append(f"The target acceptance rate was {settings.target_accept:g}.")
        omitted = ("mixlang", "nutpie") if settings.sampler else ("mixlang",)
        if libraries := [f"{name} {number}" for name, number in versions.items() if name not in omitted]:
            sentences.append(f"Sampling used {format_value_list(libraries)}.")
    source = "prior" if settings.prior_only else "posterior"
    sentences.append(f"Estimates are {source} means, with standard deviations and central 95% intervals.")
    if loo is not None:
        sentences.append(
            "Pareto-smoothed leave-one-out cross-validation over rows gave an expected log predictive "
            f"density of {loo.elpd:.1f} (SE {loo.se:.1f})."
        )
        if high_count := int((loo.pareto_k > loo.threshold).sum()):
            limit = f"{loo.threshold:.2g}"
            sentences.append(
                f"It may be too optimistic: Pareto k was above {limit} for {format_count(high_count, 'row')}."
            )
    return " ".join(sentences)


def _describe_row_clauses(likelihood: Likelihood, model: CheckedModel) -> Iterator[str]:
    values, name = model.design.rows.values, likelihood.name
    if likelihood.weight:
        yield f"We multiplied each row's log-likelihood of {name} by {likelihood.weight}."
    if likelihood.condition:
        yield f"We modelled {name} in {format_count(int(values[likelihood.condition].sum()), 'row')}."
    if likelihood.missing and (count := int(values[likelihood.missing].sum())):
        yield f"We imputed {format_count(count, 'value')} of {name} within the model, as missing at random."


def _describe_model(model: CheckedModel, settings: Settings, version: str) -> Iterator[str]:
    outcomes = " and ".join(
        f"{likelihood.name} ({format_family_name(likelihood.distribution)} likelihood)"
        for likelihood in model.likelihoods
    )
    kind = f"a Bayesian {'multilevel ' * bool(model.group_effects)}model of {outcomes}"
    action = f"drew from the priors of {kind}, for" if settings.prior_only else f"fitted {kind} to"
    yield f"We {action} {format_count(len(model.table), 'row')} of data, using mixlang {version}."
    for likelihood in model.likelihoods:
        if likelihood.dependence:
            yield f"We gave {likelihood.name} {likelihood.dependence.description}."
    if model.rows_filtered:
        yield f"A condition on the data excluded {format_count(model.rows_filtered, 'other row')}."
    if model.rows_dropped:
        yield f"We dropped {format_count(model.rows_dropped, 'row')} with missing values."
    for likelihood in model.likelihoods:
        yield from _describe_row_clauses(likelihood, model)
    for group, effects in get_effects_by_group(model).items():
        terms, level_count = (
            format_value_list(effect.term for effect in effects),
            len(get_level_labels(model, effects[0].parameter)),
        )
        levels = format_count(level_count, "level")
        yield f"We let {terms} vary over the {levels} of {group}, with partial pooling."


def _describe_sampling(settings: Settings) -> Iterator[str]:
    total_draws = format_count(settings.chains * settings.draws, "draw")
    if settings.prior_only:
        yield f"We took {total_draws} independently (seed {settings.seed}), without regard to the outcomes."
        return
    thinning_clause = f", keeping one in {settings.thin}" * (settings.thin > 1)
    if settings.sampler == IMPORTED_SAMPLER:
        chains = format_count(settings.chains, "chain")
        yield f"We ran {chains} of a No-U-Turn sampler in PyMC, for {total_draws}."
        return
    native_samplers = {name: name or "nutpie's No-U-Turn sampler" for name in NATIVE_SAMPLERS}
    sampler = native_samplers.get(settings.sampler, f"the No-U-Turn sampler in {settings.sampler}")
    yield (
        f"We ran {format_count(settings.chains, 'chain')} of {sampler} (seed {settings.seed}), "
        f"with {format_count(settings.warmup, 'warm-up iteration')} and {settings.draws * settings.thin:,} "
        f"further ones in each{thinning_clause}, which gave {total_draws}."
    )


def _describe_convergence(diagnostics: Diagnostics, settings: Settings) -> Iterator[str]:
    if not settings.prior_only:
        if isfinite(diagnostics.max_rhat) and isfinite(diagnostics.min_ess):
            yield (
                f"The largest rank-normalised R-hat was {diagnostics.max_rhat:.3f}, and the smallest "
                f"bulk or tail effective sample size {int(diagnostics.min_ess):,}."
            )
        if diagnostics.divergences:
            yield f"Of the draws, {diagnostics.divergences:,} diverged."
        elif settings.sampler != GIBBS_SAMPLER:  # which has no trajectory to diverge
            yield "No draw diverged."
    if not diagnostics.ok:
        yield (
            f"The diagnostics gave {format_count(len(diagnostics.failures), 'warning')}, so the results "
            "may mislead."
        )
