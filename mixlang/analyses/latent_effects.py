"""Group effects as functions of independent standard normal variates.

For any distribution and nesting, an average over effects is then one over a standard normal.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import cache, partial
from typing import cast

import numpy as np

from mixlang.backends.numpy import build_numpy_distribution
from mixlang.common.arrays import Floats, Ints
from mixlang.distributions.base import UnivariateDistribution, stack_last_axis
from mixlang.distributions.joint import MVNormal, compute_cholesky
from mixlang.ir.distributions import DistributionNode, iter_argument_exprs
from mixlang.ir.evaluate import evaluate_expression
from mixlang.ir.expressions import AxisData, Data, Expr, find_refs, walk_expression
from mixlang.ir.model import CheckedModel, Design, Prior, collect_model_exprs


def get_vector_priors(model: CheckedModel) -> dict[str, Prior]:
    """Return the prior of each vector in `model` whose elements are conditionally independent."""
    return {
        name: prior
        for prior in model.priors
        for name in prior.names
        if model.parameters[name].dimension is not None and model.parameters[name].kind == "free"
        if name not in model.basis_coefficients
    }


def remove_latent_dependence(model: CheckedModel) -> CheckedModel:
    """Return `model` with each latent series replaced by independent levels of the same distribution.

    The mean of a row is unchanged, and no longer needs the row's series and time.
    """
    if not (keys := {key for prior in model.priors if prior.dependence for key in prior.dependence.keys}):
        return model
    exprs = [
        *collect_model_exprs(model),
        *(quantity.expr for quantity in model.derived if quantity.dimension),
    ]
    row_exprs = {x for each in model.likelihoods for x in iter_argument_exprs(each.distribution)}
    keys -= {
        x.key for expr in exprs if expr not in row_exprs for x in walk_expression(expr) if isinstance(x, Data)
    }
    dimensions = {
        name: replace(
            each,
            axis_data=replace(
                each.axis_data, values={k: x for k, x in each.axis_data.values.items() if k not in keys}
            ),
        )
        for name, each in model.design.dimensions.items()
    }
    priors = tuple(replace(prior, dependence=None) for prior in model.priors)
    return replace(model, priors=priors, design=replace(model.design, dimensions=dimensions))


def find_effect_dependencies(model: CheckedModel, design: Design, rows: AxisData) -> list[tuple[str, Ints]]:
    """Return a (vector name, level index of each row) pair for each dependency of `rows` on a vector.

    A row depends on the effects that it references, their multivariate groups, and the effects in their
    priors.
    """
    priors = get_vector_priors(model)

    def iter_dependencies(
        distribution: DistributionNode, axis_data: AxisData, indices: Ints
    ) -> Iterator[tuple[str, Ints]]:
        for ref in dict.fromkeys(find_refs(*iter_argument_exprs(distribution))):
            if ref.name in priors and ref.index is not None:
                index, prior = ref.index, priors[ref.name]
                codes = (
                    axis_data.codes[index][indices]
                    if isinstance(index, str)
                    else np.full(len(indices), index)
                )
                yield from ((name, codes) for name in prior.names)
                yield from iter_dependencies(
                    prior.distribution, design.get_axis_data(model.parameters[ref.name].dimension), codes
                )

    dependencies = (
        dependency
        for likelihood in model.likelihoods
        for dependency in iter_dependencies(likelihood.distribution, rows, np.arange(rows.size))
    )
    return list({(name, codes.tobytes()): (name, codes) for name, codes in dependencies}.values())


def set_effects_from_z(
    model: CheckedModel,
    design: Design,
    draws: Mapping[str, Floats],
    levels: Mapping[str, Ints],
    z_values: Mapping[str, Floats],
) -> None:
    """Overwrite `levels` in `draws` with the effects that correspond to `z_values` (draws by levels)."""
    build_effect_setter(model, design, draws, levels)(z_values)


def build_effect_setter(
    model: CheckedModel, design: Design, draws: Mapping[str, Floats], levels: Mapping[str, Ints]
) -> Callable[[Mapping[str, Floats]], None]:
    """Return `set_effects_from_z` as a function of `z_values`, while the other `draws` stay the same."""
    steps = []
    for prior in model.priors:
        if (level_indices := levels.get(prior.names[0])) is not None:
            axis_data = design.get_axis_data(model.parameters[prior.names[0]].dimension).take(level_indices)
            build_transform = partial(_build_z_transform, prior, axis_data, draws)
            is_nested = any(ref.name in levels for ref in find_refs(*iter_argument_exprs(prior.distribution)))
            steps.append((prior.names, build_transform if is_nested else cache(build_transform)))

    def set_effects(z_values: Mapping[str, Floats]) -> None:
        for names, get_transform in steps:
            for name, value in zip(names, get_transform()([z_values[name] for name in names]), strict=True):
                draws[name][:, levels[names[0]]] = value

    return set_effects


def _build_z_transform(
    prior: Prior, axis_data: AxisData, draws: Mapping[str, Floats]
) -> Callable[[list[Floats]], list[Floats]]:
    """Return the function from the z values of the members of `prior` to their effects."""
    distribution = prior.distribution
    if prior.covariance:
        distribution = prior.covariance.scale_to_unrelated_level(distribution)
    if distribution.is_normal:
        mean, sd = (
            evaluate_expression(cast(Expr, expr), axis_data, draws)
            for expr in (distribution.location, distribution.scale)
        )
        return lambda z_values: [mean + sd * z_values[0]]
    numpy_distribution = build_numpy_distribution(distribution, axis_data, draws, prior.span)
    if isinstance(numpy_distribution, MVNormal):
        factor = compute_cholesky(numpy_distribution.correlation)
        moments = list(zip(numpy_distribution.means, numpy_distribution.sds, strict=True))

        def correlate_values(z_values: list[Floats]) -> list[Floats]:
            correlated_z = stack_last_axis(tuple(z_values)) @ factor.mT
            return [m + s * correlated_z[..., k] for k, (m, s) in enumerate(moments)]

        return correlate_values
    assert isinstance(numpy_distribution, UnivariateDistribution)
    return lambda z_values: [_compute_quantiles(numpy_distribution, z_values[0])]


def _compute_quantiles(distribution: UnivariateDistribution, z_values: Floats) -> Floats:
    """Return the quantiles of `distribution` at `z_values`, each from its smaller tail."""
    from scipy.special import log_ndtr  # slow to import

    log_tails, is_upper = log_ndtr(-np.abs(z_values)), z_values > 0
    lower, upper = (
        distribution.inverse_tail(log_tails, side) if (is_upper == side).any() else np.zeros(())
        for side in (False, True)
    )
    values = np.where(is_upper, upper, lower)
    # A quantile that rounds to a bound of the support would make a `log` or `logit` of it infinite.
    return np.where(np.isfinite(values), np.nextafter(values, np.where(is_upper, -np.inf, np.inf)), values)
