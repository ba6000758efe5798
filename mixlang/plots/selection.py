"""Selection of the quantities of a fit to plot."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from mixlang.common.arrays import Floats
from mixlang.common.errors import MixlangError
from mixlang.common.messages import suggest_names
from mixlang.data.table import format_label
from mixlang.ir.evaluate import Draws
from mixlang.ir.expressions import Ref
from mixlang.ir.model import CheckedModel
from mixlang.results.estimates.effects import get_effects_by_group
from mixlang.results.estimates.name_lookup import DrawGetter, build_scalar_getters
from mixlang.results.estimates.variance_components import find_variance_components
from mixlang.results.fit_summary import MAX_SUMMARY_VECTOR_LENGTH
from mixlang.results.variables import evaluate_draws, format_element_name, get_variable

type NameSelection = str | Iterable[str] | None


@dataclass(frozen=True)
class PlottedQuantity:
    """A scalar or a vector. Those of one `section` share an axis."""

    names: Sequence[str]
    getter: DrawGetter
    section: str = ""


def to_name_list(selection: object) -> list[str]:
    """Return the distinct labels in `selection`, which is None, one name or several."""
    if selection is None:
        return []
    is_iterable = isinstance(selection, Iterable) and not isinstance(selection, str)
    return list(
        dict.fromkeys(
            map(format_label, selection if is_iterable and isinstance(selection, Iterable) else [selection])
        )
    )


def validate_names(names: Iterable[str], valid_names: Iterable[str], kind: str) -> None:
    """Raise if one of `names` is not in `valid_names`. `kind` describes them in the message."""
    options = dict.fromkeys(valid_names)
    for name in names:
        if name not in options:
            fix = suggest_names(name, options) if options else "the model has none"
            raise MixlangError(f"There is no {kind} `{name}`.", fix=fix)


def select_quantities(
    model: CheckedModel, draws: Draws, parameters: NameSelection, group: NameSelection
) -> list[PlottedQuantity]:
    """Return `parameters`, then the sds and correlations of `group`; by default, all but group effects."""
    names, groups = to_name_list(parameters), to_name_list(group)
    validate_names(groups, get_effects_by_group(model), "grouping factor")
    quantities = [
        *_iter_named_quantities(model, draws, names),
        *_iter_variance_components(model, draws, groups),
    ]
    quantities = quantities if names or groups else list(_iter_default_quantities(model, draws))
    if not quantities:
        raise MixlangError("There are no parameters to show by default.", fix="name some with `parameters`")
    return list({tuple(quantity.names): quantity for quantity in quantities}.values())


def take_first_scalars(
    quantities: Sequence[PlottedQuantity], draws: Draws, max_count: int
) -> tuple[dict[str, tuple[Floats, DrawGetter, int]], str]:
    """Return the draws, getter and column of the first `max_count` scalars, and a note if there are more."""
    scalars: dict[str, tuple[Floats, DrawGetter, int]] = {}
    for quantity in quantities:
        if names := quantity.names[: max_count - len(scalars)]:
            values = quantity.getter(draws)
            scalars |= {name: (values[:, k], quantity.getter, k) for k, name in enumerate(names)}
    scalar_count = len({name for quantity in quantities for name in quantity.names})
    return scalars, f"The first {max_count} of {scalar_count:,} parameters; name others to see them." * (
        scalar_count > max_count
    )


def _build_variable_quantity(
    model: CheckedModel, draws: Draws, name: str, section: str = ""
) -> PlottedQuantity:
    return PlottedQuantity(
        get_variable(model, draws, name).names,
        lambda other_draws: get_variable(model, other_draws, name).values,
        section,
    )


def _iter_named_quantities(model: CheckedModel, draws: Draws, names: list[str]) -> Iterator[PlottedQuantity]:
    variable_names = [*model.parameters, *(definition.name for definition in model.derived)]
    getters = {} if set(names) <= set(variable_names) else build_scalar_getters(model, draws)
    validate_names(names, [*variable_names, *getters], "parameter")
    for name in names:
        yield (
            _build_variable_quantity(model, draws, name)
            if name in variable_names
            else PlottedQuantity([name], getters[name])
        )


def _iter_variance_components(
    model: CheckedModel, draws: Draws, groups: Iterable[str]
) -> Iterator[PlottedQuantity]:
    components = find_variance_components(model)
    for group in groups:
        for term, sd in components[group].sds.items():
            name = format_element_name(model, sd) if isinstance(sd, Ref) else f"sd({term}) of {group}"
            yield PlottedQuantity([name], partial(evaluate_draws, sd, model), "Sds of group effects")
    for name in dict.fromkeys(
        cell[0] for group in groups for cell in components[group].correlations.values()
    ):
        yield _build_variable_quantity(model, draws, name, "Correlations")


def _iter_default_quantities(model: CheckedModel, draws: Draws) -> Iterator[PlottedQuantity]:
    # An intercept is often far from the other effects, so it gets a separate axis.
    effects = [
        PlottedQuantity(
            [effect.label],
            partial(evaluate_draws, effect.ref, model),
            "Intercept" if effect.label == "Intercept" else "Population effects",
        )
        for effect in model.population_effects
    ]
    components = list(_iter_variance_components(model, draws, get_effects_by_group(model)))
    included_names = {name for quantity in components for name in quantity.names}
    included_names |= {format_element_name(model, effect.ref) for effect in model.population_effects}
    pooled = {effect.parameter for effect in model.group_effects} | model.basis_coefficients
    other_quantities = [
        _build_variable_quantity(model, draws, name, "Other parameters")
        for name in model.parameters
        if name not in pooled and np.prod(model.get_shape(name)[:1]) <= MAX_SUMMARY_VECTOR_LENGTH
    ]
    remaining_quantities = [
        quantity for quantity in other_quantities if not included_names.issuperset(quantity.names)
    ]
    yield from sorted(
        [*effects, *components, *remaining_quantities],
        key=lambda quantity: quantity.section == "Correlations",
    )
