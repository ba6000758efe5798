"""Resolution of the names in a hypothesis: the model's own names first, then those of brms."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import permutations, product

from mixlang.common.arrays import Floats
from mixlang.ir.evaluate import Draws
from mixlang.ir.model import CheckedModel, GroupEffect
from mixlang.results.estimates.brms_labels import BrmsLabel, BrmsLabels
from mixlang.results.estimates.effects import EffectScope, create_level_getter, get_effects_by_group
from mixlang.results.estimates.functions import get_brms_prefixes
from mixlang.results.estimates.getters import ExprGetter, create_element_getter, create_matrix_getter
from mixlang.results.estimates.variance_components import VarianceComponents, find_variance_components
from mixlang.results.variables import get_level_labels, get_variable

type DrawGetter = Callable[[Draws], Floats]
"""A function from posterior or prior draws of the parameters to an array with axes (draw, column)."""


def build_scalar_getters(model: CheckedModel, draws: Draws) -> dict[str, ExprGetter]:
    """Return the getter of every scalar name of `model`. The model's own names take precedence."""
    getters: dict[str, ExprGetter] = {}
    for name, getter in (*_generate_model_getters(model, draws), *_generate_brms_getters(model)):
        getters.setdefault(name, getter)
    return getters


def build_level_getters(model: CheckedModel, group: str, scope: EffectScope) -> dict[str, ExprGetter]:
    """Return the getter in `scope` of each term of `group`, with a column for each level."""
    effects = get_effects_by_group(model)[group]
    aliases = BrmsLabels(model).get_group_labels(effects)
    named_effects = [(str(label), effect) for effect in effects for label in aliases[effect.term]]
    named_effects += [(effect.term, effect) for effect in effects]
    return {name: create_level_getter(model, effect, scope) for name, effect in named_effects}


def _generate_model_getters(model: CheckedModel, draws: Draws) -> Iterator[tuple[str, ExprGetter]]:
    for name in (*model.parameters, *(definition.name for definition in model.derived)):
        for column, scalar in enumerate(get_variable(model, draws, name).names):
            yield scalar, create_element_getter(model, name, column)
    for effect in model.population_effects:
        yield effect.label, ExprGetter(model, effect.ref)


def _generate_brms_getters(model: CheckedModel) -> Iterator[tuple[str, ExprGetter]]:
    brms_labels, components_by_group = BrmsLabels(model), find_variance_components(model)
    for effect in model.population_effects:
        yield f"b_{effect.label}", ExprGetter(model, effect.ref)
    for group, effects in get_effects_by_group(model).items():
        aliases = brms_labels.get_group_labels(effects)
        yield from _generate_variance_getters(model, group, components_by_group[group], aliases)
        for group_effect in effects:
            yield from _generate_deviation_getters(model, group_effect, aliases[group_effect.term])
    yield from _generate_time_correlation_getters(model)
    aliases = brms_labels.get_population_labels()
    for effect in model.population_effects:
        for prefix, label in product(("b_", "", *get_brms_prefixes(model, effect)), aliases[effect.label]):
            yield f"{prefix}{label}", ExprGetter(model, effect.ref)
    yield from _generate_latent_term_getters(model, aliases)
    yield from _generate_rescor_getters(model)


def _generate_latent_term_getters(
    model: CheckedModel, aliases: Mapping[str, list[BrmsLabel]]
) -> Iterator[tuple[str, ExprGetter]]:
    """Yield brms's `bsp_` names of the coefficients of `me()` and `mi()`, and those of `corme`."""
    if any(likelihood.is_auxiliary or likelihood.missing for likelihood in model.likelihoods):
        for effect in model.population_effects:
            for label in aliases[effect.label]:
                if any(part.startswith(("me", "mi")) for part in label.coef.split(":")):
                    yield f"bsp_{label}", ExprGetter(model, effect.ref)
        for prior in model.priors:
            if prior.distribution.correlation_name == "corme":
                labels = (f"me{name.removesuffix('_true')}" for name in prior.names)
                yield from _generate_pair_getters(model, "corme", "corme", labels)


def _generate_rescor_getters(model: CheckedModel) -> Iterator[tuple[str, ExprGetter]]:
    for likelihood in model.likelihoods:
        if matrix := likelihood.distribution.correlation_name:
            labels = ("".join(filter(str.isalnum, outcome)) for outcome in likelihood.outcomes)
            yield from _generate_pair_getters(model, "rescor", matrix, labels)


def _generate_pair_getters(
    model: CheckedModel, prefix: str, matrix: str, labels: Iterable[str]
) -> Iterator[tuple[str, ExprGetter]]:
    for (row, a), (column, b) in permutations(enumerate(labels), 2):
        yield f"{prefix}__{a}__{b}", create_matrix_getter(model, matrix, *sorted((row, column)))


def _generate_time_correlation_getters(model: CheckedModel) -> Iterator[tuple[str, ExprGetter]]:
    for likelihood in model.likelihoods:
        if likelihood.dependence and (matrix := likelihood.dependence.structure.correlation_name):
            prefix = matrix if model.likelihoods[1:] else "cortime"
            yield from _generate_pair_getters(model, prefix, matrix, get_level_labels(model, matrix))


def _generate_variance_getters(
    model: CheckedModel, group: str, components: VarianceComponents, aliases: Mapping[str, list[BrmsLabel]]
) -> Iterator[tuple[str, ExprGetter]]:
    names = {term: dict.fromkeys([term, *map(str, spellings)]) for term, spellings in aliases.items()}
    for term, sd in components.sds.items():
        yield from ((f"sd_{group}__{name}", ExprGetter(model, sd)) for name in names.get(term, [term]))
    for (first, second), entry in components.correlations.items():
        getter = create_matrix_getter(model, *entry)
        for a, b in product(names[first], names[second]):
            yield f"cor_{group}__{a}__{b}", getter
            yield f"cor_{group}__{b}__{a}", getter


def _generate_deviation_getters(
    model: CheckedModel, effect: GroupEffect, aliases: list[BrmsLabel]
) -> Iterator[tuple[str, ExprGetter]]:
    deviations = create_level_getter(model, effect, "ranef")
    spellings = dict.fromkeys([BrmsLabel("", effect.term), *aliases])
    for column, level in enumerate(get_level_labels(model, effect.parameter)):
        getter = replace(deviations, level=column)
        for label in spellings:
            suffix = f"__{label.dpar}" if label.dpar else ""
            yield f"r_{effect.group}{suffix}[{level},{label.coef}]", getter
