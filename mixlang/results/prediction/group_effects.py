"""Draws of group effects that are fixed at their location, resampled, or extended to new levels."""

from collections.abc import Collection, Iterable, Iterator
from typing import Literal

import numpy as np

from mixlang.backends.dependence.latent_series import LatentSeries
from mixlang.common.arrays import Floats
from mixlang.common.errors import MixlangError
from mixlang.common.messages import suggest_names
from mixlang.common.rng import derive_rng
from mixlang.inference.correlated_levels import condition_new_levels
from mixlang.inference.prior_sampling import draw_prior_levels
from mixlang.ir.design_spec import LEVEL_INDEX_KEY
from mixlang.ir.distributions import DistributionNode
from mixlang.ir.evaluate import Draws, evaluate_expression
from mixlang.ir.expressions import find_refs
from mixlang.ir.model import CheckedModel, Design, Dimension, Prior
from mixlang.results.fingerprints import hash_draws
from mixlang.results.variables import count_draws

type GroupSelection = Literal["all", "none"] | str | Iterable[str]


def get_excluded_effects(model: CheckedModel, groups: GroupSelection) -> frozenset[str]:
    """Return the parameter names of the group effects whose grouping factor is not in `groups`."""
    group_names = list(dict.fromkeys(effect.group for effect in model.group_effects))
    if isinstance(groups, str):
        selected_groups = {"all": group_names, "none": []}.get(groups, [groups])
    elif isinstance(groups, Iterable):
        selected_groups = list(groups)
    else:
        fix = 'give "all", "none", or the names of the grouping factors to keep'
        raise MixlangError(f"`groups` must be a string or an iterable of strings, got {groups!r}.", fix=fix)
    for name in selected_groups:
        if name not in group_names:
            fix = suggest_names(str(name), [*group_names, "all", "none"])
            raise MixlangError(f"The model has no grouping factor `{name}`.", fix=fix)
    return frozenset(
        effect.parameter for effect in model.group_effects if effect.group not in selected_groups
    )


def resample_group_effects(
    model: CheckedModel,
    design: Design,
    draws: Draws,
    seed: int,
    *,
    fixed_at_location: Collection[str] = (),
    resampled: Collection[str] = (),
    rows_key: str = "",
    is_writeable: bool = True,
) -> dict[str, Floats]:
    """Return `draws` extended to every level of `design`.

    The effects in `fixed_at_location` are set to their location. Those in `resampled` (whole multivariate
    groups), and new levels, are drawn from their prior; the values depend on `seed`, `draws` and the labels
    of the level and its parents. A latent value per row has no label, and depends on `rows_key` instead. A
    retained level keeps its deviation from its parent level, so that nested effects behave the same
    whether they are written as a sum or as `b[j] ~ N(a[school[j]], s)`.

    Without `is_writeable`, the effects at their location are read-only views, which take no memory.
    """
    result, locations = dict(draws), {effect.parameter: effect.location for effect in model.group_effects}
    for prior_index, prior in enumerate(model.priors):
        parameter = model.parameters[prior.names[0]]
        if parameter.dimension is None or parameter.kind != "free":
            continue
        fitted_axis, dimension = (
            model.design.get_axis_data(parameter.dimension),
            design.dimensions[parameter.dimension],
        )
        for name in locations.keys() & prior.names if _is_additive(prior.distribution) else ():
            if any(result[ref.name] is not draws[ref.name] for ref in find_refs(locations[name])):
                location_shift = evaluate_expression(
                    locations[name], fitted_axis, result
                ) - evaluate_expression(locations[name], fitted_axis, draws)
                result[name] = draws[name] + location_shift
        first_new_level = 0 if prior.names[0] in resampled else fitted_axis.size
        if first_new_level < dimension.axis_data.size and not set(prior.names) <= set(fixed_at_location):
            key = ("level", hash_draws(model, draws), str(prior_index))
            rngs = (
                derive_rng(seed, *key, *_identify_level(model, design, dimension, level, rows_key))
                for level in range(first_new_level, dimension.axis_data.size)
            )
            new_draws = _draw_new_levels(prior, dimension, first_new_level, result, rngs)
            if prior.dependence:
                series = LatentSeries.from_prior(prior, dimension.axis_data)
                phi, known = series.evaluate_phi(result), result[prior.names[0]]
                new_draws = series.correlate_samples(new_draws[..., 0], phi, known)[..., None]
            if prior.covariance:
                new_draws = condition_new_levels(
                    prior, dimension.axis_data, dimension.labels, result, new_draws
                )
            for index, name in enumerate(prior.names):
                result[name] = np.hstack([result[name][:, :first_new_level], new_draws[..., index]])
        for name in set(prior.names).intersection(fixed_at_location):
            location = evaluate_expression(locations[name], dimension.axis_data, result)
            shape = count_draws(draws), dimension.axis_data.size
            result[name] = np.broadcast_to(location, shape)
            if is_writeable:
                result[name] = np.zeros(shape, order="F")
                if location.any():  # otherwise the pages of unused levels need not be touched
                    result[name][:] = location
    return result


def _is_additive(distribution: DistributionNode) -> bool:
    return all(entry.location is not None for entry in distribution.marginals or (distribution,))


def _identify_level(
    model: CheckedModel, design: Design, dimension: Dimension, level: int, rows_key: str
) -> Iterator[str]:
    """Yield the label of `level`, then those of its ancestors, which tell class "1" of two schools apart."""
    yield dimension.labels[level]
    if any(
        index.kind == "row"
        for key in model.design_spec.dimension_indices.get(dimension.name, ())
        for index in key
    ):
        yield rows_key
    for key in sorted(dimension.axis_data.codes.keys() - {LEVEL_INDEX_KEY}):
        parent = design.dimensions[model.design_spec.index_specs[key].dimension]
        if parent is not dimension:
            yield from _identify_level(model, design, parent, dimension.axis_data.codes[key][level], rows_key)


def _draw_new_levels(
    prior: Prior,
    dimension: Dimension,
    first_new_level: int,
    draws: Draws,
    rngs: Iterable[np.random.Generator],
) -> Floats:
    with np.errstate(all="ignore"):
        return np.hstack(
            [
                draw_prior_levels(
                    prior, dimension.axis_data.take(np.array([level])), draws, rng, count_draws(draws)
                )
                for level, rng in enumerate(rngs, first_new_level)
            ]
        )
