"""Whether the draws cover each missing value's posterior, which has a mode at each root of a curved mean."""

from collections.abc import Iterator

import numpy as np

from mixlang.backends.numpy import build_numpy_distribution
from mixlang.common.arrays import Floats
from mixlang.common.errors import Diagnostic
from mixlang.common.messages import format_count
from mixlang.distributions.base import UnivariateDistribution
from mixlang.functions.registry import LINK_NAMES
from mixlang.inference.posterior import Posterior
from mixlang.ir.distributions import iter_argument_exprs
from mixlang.ir.evaluate import Draws, evaluate_expression
from mixlang.ir.expressions import Apply, Expr, Linear, find_refs, walk_expression
from mixlang.ir.model import CheckedModel, Likelihood, Prior, get_prior_dependencies
from mixlang.ir.row_weights import find_imputed_parameters
from mixlang.results.variables import count_draws, get_level_labels

SCANNED_DRAW_COUNT = 10
GRID_SIZE, MAX_SCORE = 400, 4.5  # the grid is even in the normal scores of the value's prior
MIN_MISSED_WEIGHT = 0.01
MIN_DRAW_COUNT = 1000  # the range of fewer draws can omit that weight by chance


def check_imputed_modes(model: CheckedModel, posterior: Posterior) -> Iterator[Diagnostic]:
    """Yield a problem if the draws in `posterior` omit a mode of a missing value of `model`."""
    imputed, draws = find_imputed_parameters(model), posterior.draws
    parents = {name for prior in model.priors for name in get_prior_dependencies(prior)}
    for prior in (prior for prior in model.priors if prior.names[0] in imputed - parents):
        name = prior.names[0]
        likelihoods = [
            x for x in model.likelihoods if _count_uses(name, *iter_argument_exprs(x.distribution))
        ]
        is_scannable = count_draws(draws) >= MIN_DRAW_COUNT and not any(x.dependence for x in likelihoods)
        if not (is_scannable and any(_is_curved(likelihood, name) for likelihood in likelihoods)):
            continue
        indices = np.linspace(0, count_draws(draws) - 1, SCANNED_DRAW_COUNT).astype(int)
        with np.errstate(all="ignore"):
            weights = np.mean(
                [_compute_missed_weights(model, prior, likelihoods, draws, k) for k in indices], 0
            )
        if count := int(np.sum(weights > MIN_MISSED_WEIGHT)):
            level = int(np.nanargmax(weights))
            yield Diagnostic(
                f"The chains miss a mode of {format_count(count, 'imputed value')}: about "
                f"{weights[level]:.0%} of the posterior of `{name}[{get_level_labels(model, name)[level]}]` "
                "is outside its draws. Do not use these results.",
                prior.span,
                "make the mean monotone in the imputed column, or use `missing drop`",
            )


def _count_uses(name: str, *exprs: Expr) -> int:
    """Return how many of `exprs` refer to the parameter `name`."""
    return sum(any(ref.name == name for ref in find_refs(expr)) for expr in exprs)


def _iter_nodes(likelihood: Likelihood) -> Iterator[Expr]:
    return (node for expr in iter_argument_exprs(likelihood.distribution) for node in walk_expression(expr))


def _is_curved(likelihood: Likelihood, name: str) -> bool:
    """Return whether an argument of `likelihood` is not linear in the vector `name`, apart from a link."""
    return any(
        _count_uses(name, *node.args) > (node.function == "*")
        for node in _iter_nodes(likelihood)
        if isinstance(node, Apply) and node.function not in ("+", "-", *LINK_NAMES)
    )


def _compute_missed_weights(
    model: CheckedModel, prior: Prior, likelihoods: list[Likelihood], draws: Draws, index: int
) -> Floats:
    """Return each value's probability outside the range of its `draws`, given the rest of draw `index`."""
    from scipy.special import ndtr

    from mixlang.results.criteria.log_likelihood import build_log_lik_function

    name, rows = prior.names[0], model.design.rows
    state = {key: np.broadcast_to(x[index], (GRID_SIZE, *x.shape[1:])) for key, x in draws.items()}
    scores = np.linspace(-MAX_SCORE, MAX_SCORE, GRID_SIZE)[:, None]
    axis_data = model.design.get_axis_data(model.parameters[name].dimension)
    distribution = build_numpy_distribution(prior.distribution, axis_data, state)
    assert isinstance(distribution, UnivariateDistribution)
    state[name] = grid = np.broadcast_to(distribution.quantile(ndtr(scores)), (GRID_SIZE, axis_data.size))
    log_weights = np.tile(-0.5 * scores.T**2, (axis_data.size, 1))
    for likelihood in likelihoods:
        terms = (term for node in _iter_nodes(likelihood) if isinstance(node, Linear) for term in node.terms)
        term = next(term for term in terms if term.ref.name == name)
        block = rows.take(np.flatnonzero(evaluate_expression(term.column, rows, {})[0]))
        log_densities = build_log_lik_function(likelihood, block, state)(block)
        np.add.at(log_weights, block.codes[str(term.ref.index)], np.nan_to_num(log_densities, nan=-np.inf))
    weights = np.exp(log_weights - log_weights.max(axis=1, keepdims=True)).T
    # The neighbour must be outside too, because a narrow mode can lie between two points of the grid.
    missed = weights[:-1] * (grid[1:] < draws[name].min(axis=0))
    missed += weights[1:] * (grid[:-1] > draws[name].max(axis=0))
    return np.asarray(missed.sum(axis=0) / weights.sum(axis=0))
