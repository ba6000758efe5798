"""Population effects and the effects of each level: `fixef`, `ranef` and `coef`."""

from collections.abc import Sequence
from typing import Literal, Unpack

import numpy as np
import pandas as pd

from mixlang.common.arrays import Floats
from mixlang.common.validation import validate_boolean
from mixlang.compiler.analyze.effect_roles import find_linear_predictors
from mixlang.ir.design_spec import LEVEL_INDEX_KEY
from mixlang.ir.evaluate import Draws
from mixlang.ir.expressions import Apply, Expr, Linear, Ref, Term, find_refs, is_scalar
from mixlang.ir.model import CheckedModel, GroupEffect
from mixlang.results.base import ResultMapping, make_text_block
from mixlang.results.estimates.getters import ExprGetter, combine_operands
from mixlang.results.summary_table import SummaryOptions, summarize_draws
from mixlang.results.variables import count_draws, evaluate_draws, get_level_labels
from mixlang.tables import DisplayTable

type EffectScope = Literal["ranef", "coef"]


class TermTables(ResultMapping[pd.DataFrame]):
    """One grouping factor's tables, by term."""

    def to_frame(self) -> pd.DataFrame:
        """Return the tables concatenated, with the term as the outer index level."""
        return pd.concat(dict(self), names=["term"])

    def grids(self) -> list[DisplayTable]:
        """Return one table for each term."""
        return [DisplayTable(level_table, term) for term, level_table in self.items()]


class GroupTables(ResultMapping[TermTables]):
    """Tables by grouping factor, then by term."""

    def to_frame(self) -> pd.DataFrame:
        """Return the tables concatenated, with the group and the term as the outer index levels."""
        frames = {group: terms.to_frame() for group, terms in self.items()}
        return pd.concat(frames, names=["group"]) if frames else pd.DataFrame()

    def grids(self) -> list[DisplayTable]:
        """Return one table for each group and term."""
        grids = [
            DisplayTable(level_table, f"{term} by {group}")
            for group in self
            for term, level_table in self[group].items()
        ]
        return grids or [make_text_block("The model has no group effects.")]


def get_effects_by_group(model: CheckedModel) -> dict[str, list[GroupEffect]]:
    """Return the group effects of `model` by grouping factor, in alphabetical order."""
    groups: dict[str, list[GroupEffect]] = {}
    for effect in sorted(model.group_effects, key=lambda effect: effect.group):
        groups.setdefault(effect.group, []).append(effect)
    return groups


def evaluate_scalars(exprs: Sequence[Expr], model: CheckedModel, draws: Draws) -> Floats:
    """Return the scalar `exprs` under `draws`, with axes (draw, expression)."""
    return np.hstack(
        [np.empty((count_draws(draws), 0)), *(evaluate_draws(expr, model, draws) for expr in exprs)]
    )


def summarize_population_effects(
    model: CheckedModel, draws: Draws, *, exponentiate: bool = False, **options: Unpack[SummaryOptions]
) -> pd.DataFrame:
    """Summarize the `draws` of the population effects of `model`, or their exponentials if `exponentiate`."""
    values = evaluate_scalars([effect.ref for effect in model.population_effects], model, draws)
    labels = [effect.label for effect in model.population_effects]
    if not validate_boolean("exponentiate", exponentiate):
        return summarize_draws(values, labels, **options)
    options.setdefault("null_value", 1.0)
    with np.errstate(over="ignore"):
        table = summarize_draws(np.exp(values), labels, **options)
    table.attrs["scale"] = "exp(effect)"
    return table


def compute_level_draws(model: CheckedModel, draws: Draws, effect: GroupEffect, scope: EffectScope) -> Floats:
    """Return draws by levels of the deviations ("ranef"), or of those plus the term's mean ("coef")."""
    return create_level_getter(model, effect, scope)(draws)


def create_level_getter(model: CheckedModel, effect: GroupEffect, scope: EffectScope) -> ExprGetter:
    """Return the getter of `effect` in `scope`, with a column for each level."""
    expr: Expr = Ref(effect.parameter, LEVEL_INDEX_KEY)
    # The mean of a measured predictor's true values has a label, but is no population effect.
    population = next(
        (other.ref for other in model.population_effects if other.label == effect.population_label), None
    )
    if scope == "ranef" or population is not None:
        expr = combine_operands("-", expr, effect.location)
    expr = _apply_multiplier(effect, expr)
    if scope == "coef" and population is not None:
        means = (
            _apply_multiplier(other, part)
            for other in _find_effects_of_term(model, effect)
            for part in _find_scalar_summands(other.location, population)
        )
        expr = combine_operands("+", expr, population, *means)
    return ExprGetter(model, expr, model.parameters[effect.parameter].dimension)


def _apply_multiplier(effect: GroupEffect, expr: Expr) -> Expr:
    return expr if effect.multiplier is None else combine_operands("*", expr, effect.multiplier)


def _find_effects_of_term(model: CheckedModel, effect: GroupEffect) -> list[GroupEffect]:
    """Return the group effects that vary the population effect of `effect` in the same linear predictor."""
    candidates = {
        other.parameter: other
        for other in model.group_effects
        if other.population_label == effect.population_label
    }
    for predictor in find_linear_predictors(model):
        names = [ref.name for ref in find_refs(predictor) if ref.name in candidates]
        for name in names:  # grows by the parents of nested effects
            names += {ref.name for ref in find_refs(candidates[name].location)} & candidates.keys() - {*names}
        if effect.parameter in names:
            return [other for name, other in candidates.items() if name in names]
    return [effect]


def _find_scalar_summands(location: Expr, population: Ref) -> list[Expr]:
    """Return the summands of `location` that all levels share, except for `population` itself."""
    if isinstance(location, Apply) and location.function == "+":
        return [part for arg in location.args for part in _find_scalar_summands(arg, population)]
    if isinstance(location, Linear):
        terms = [Linear((term,)) for term in location.terms if term != Term(population)]
        return [part for part in (location.offset, *terms) if is_scalar(part)]
    return [location] if is_scalar(location) and location != population else []


def summarize_group_effects(
    model: CheckedModel, draws: Draws, scope: EffectScope, **options: Unpack[SummaryOptions]
) -> GroupTables:
    """Summarize the `draws` of every group effect of `model` in `scope`, by group and term."""

    def summarize_effect(effect: GroupEffect) -> pd.DataFrame:
        levels = pd.Index(get_level_labels(model, effect.parameter), name="level")
        return summarize_draws(compute_level_draws(model, draws, effect, scope), levels, **options)

    groups = {
        group: TermTables(
            {effect.term: summarize_effect(effect) for effect in effects}, f"term of `{group}` called"
        )
        for group, effects in get_effects_by_group(model).items()
    }
    return GroupTables(groups, "grouping factor")
