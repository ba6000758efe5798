"""Whether the draws cover the posterior's modes, and whether the data conflict with a prior."""

from collections.abc import Iterator

import numpy as np

from mixlang.backends.numpy import compute_prior_quantiles, get_plausible_range
from mixlang.common.arrays import Floats
from mixlang.common.errors import Diagnostic
from mixlang.inference.posterior import Mode, ModeSearch, ParameterElement, Posterior
from mixlang.ir.distributions import iter_argument_exprs
from mixlang.ir.evaluate import Draws, evaluate_expression
from mixlang.ir.expressions import AxisData, find_refs, is_scalar
from mixlang.ir.model import CheckedModel, Prior
from mixlang.results.variables import get_level_labels

MIN_COVERAGE = 1 / 3  # of a mode's weight, in the draws; it allows for the error of Laplace's method
MIN_CHAIN_COVERAGE = 0.1  # of the mode's fraction of all draws, in each chain
MAX_LISTED_MODES = 4


def check_mode_coverage(model: CheckedModel, posterior: Posterior) -> Iterator[Diagnostic]:
    """Yield a problem if the chains of `posterior` do not move between the relevant modes."""
    search = posterior.modes
    if not search.modes:
        return
    fractions = _compute_mode_fractions(search, posterior)
    relevant = [
        (mode, fraction) for mode, fraction in zip(search.modes, fractions, strict=True) if mode.is_relevant
    ]
    if all(
        fraction.mean() >= MIN_COVERAGE * mode.weight
        and fraction.min() >= MIN_CHAIN_COVERAGE * fraction.mean()
        for mode, fraction in relevant
    ):
        return
    descriptions = [
        _describe_mode(model, search, mode, fraction.mean()) for mode, fraction in relevant[:MAX_LISTED_MODES]
    ]
    if relevant[1:]:
        summary = f"The posterior has {len(relevant)} modes that matter, and the chains do not weigh them"
    else:
        summary = "The chains left the posterior's dominant mode"
    name = search.elements[0].parameter
    yield Diagnostic(
        f"{summary}: {'; '.join(descriptions)}. Do not use these results.",
        next(prior.span for prior in model.priors if name in prior.names),
        "check the priors' scales against the data, or choose one mode with a bound or `ordered(...)`",
    )


def _compute_mode_fractions(search: ModeSearch, posterior: Posterior) -> Floats:
    """Return the mean probability that a draw belongs to each mode, as modes by chains."""
    shape = (posterior.settings.chains, posterior.settings.draws, -1)
    values = np.stack(
        [
            posterior.values[element.parameter].reshape(shape)[..., element.index]
            for element in search.elements
        ],
        -1,
    )
    log_densities = []
    with np.errstate(all="ignore"):
        for mode in search.modes:
            low, median, high = np.transpose(mode.quantiles)
            sds = np.maximum(np.where(values < median, median - low, high - median), 1e-150)
            log_kernel = -(((values - median) / sds) ** 2) / 2 - np.log(np.maximum(high - low, 1e-150))
            log_densities.append(np.log(max(mode.weight, 1e-300)) + log_kernel.sum(-1))
        densities = np.exp(log_densities - np.max(log_densities, axis=0))
        return np.asarray((densities / densities.sum(0)).mean(-1))


def _describe_mode(model: CheckedModel, search: ModeSearch, mode: Mode, fraction: float) -> str:
    pairs = zip(search.elements, mode.quantiles, strict=True)
    location = ", ".join(
        f"`{_format_element(model, element)}` = {quantiles[1]:.3g}" for element, quantiles in pairs
    )
    return f"{location} (probability about {mode.weight:.2g}; {fraction:.0%} of the draws)"


def _format_element(model: CheckedModel, element: ParameterElement) -> str:
    if not (shape := model.get_shape(element.parameter)):
        return element.parameter
    levels = get_level_labels(model, element.parameter)
    return f"{element.parameter}[{','.join(levels[k] for k in np.unravel_index(element.index, shape))}]"


def check_prior_conflicts(model: CheckedModel, posterior: Posterior) -> Iterator[Diagnostic]:
    """Yield each prior under which the estimate from the data alone, or the posterior, is implausible."""
    ranges: dict[str, tuple[float, float]] = {}
    draws = posterior.draws
    for prior in model.priors:
        exprs = list(iter_argument_exprs(prior.distribution))
        if prior.names[1:] or model.parameters[prior.names[0]].kind != "free":
            continue
        if find_refs(*exprs) or not all(map(is_scalar, exprs)):
            continue
        if (key := repr(prior.distribution)) not in ranges:
            ranges[key] = get_plausible_range(prior.distribution)
        if cause := _describe_conflict(model, posterior, draws, prior, ranges[key]):
            low, high = compute_prior_quantiles(prior.distribution, [0.025, 0.975])
            yield Diagnostic(
                f"This prior conflicts with the data: {cause}, and 95% of the prior is between {low:.3g} and "
                f"{high:.3g}. The estimates depend on this prior.",
                prior.span,
                "check the units of the data, and write the prior on that scale",
            )


def _describe_conflict(
    model: CheckedModel, posterior: Posterior, draws: Draws, prior: Prior, limits: tuple[float, float]
) -> str | None:
    name, suffix = prior.names[0], "" if prior.shift is None else " (before centring)"
    for conflict in posterior.modes.conflicts:
        if conflict.element.parameter == name:
            label = _format_element(model, conflict.element)
            return f"the data alone put `{label}` near {conflict.estimate:.3g}{suffix}"
    if model.get_shape(name):  # among many elements, some are in a tail by chance
        return None
    values = draws[name]
    if prior.shift is not None:
        values = values + evaluate_expression(prior.shift, AxisData(1), draws)[:, 0]
    if np.mean((values < limits[0]) | (values > limits[1])) > 0.9:
        return f"the posterior of `{name}` is near {np.median(draws[name]):.3g}{suffix}"
    return None
