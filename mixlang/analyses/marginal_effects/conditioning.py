"""Treatment of group effects: fixed at their location, taken from fitted levels, or integrated out."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Literal

import pandas as pd

from mixlang.analyses.latent_effects import get_vector_priors
from mixlang.analyses.marginal_effects.nesting import Nesting
from mixlang.analyses.marginal_effects.predictor_roles import PredictorRoles
from mixlang.common.errors import MixlangError
from mixlang.common.messages import format_value_list
from mixlang.ir.distributions import iter_argument_exprs
from mixlang.ir.expressions import find_refs
from mixlang.ir.model import CheckedModel, Design
from mixlang.results.prediction.group_effects import GroupSelection, get_excluded_effects

type TargetName = Literal["typical", "population", "given"]


@dataclass(frozen=True, eq=False)
class GroupConditioning:
    """The treatment of each group effect in a marginal query.

    `marginalized_effects` are integrated out if `is_averaged`, and otherwise fixed at their prior's location.
    The other effects take the values of their fitted levels.
    """

    predictor_roles: PredictorRoles
    marginalized_effects: frozenset[str]
    is_averaged: bool

    @property
    def unused_columns(self) -> set[str]:
        """Return the columns that only index marginalized effects, so that their labels are irrelevant."""
        return self.predictor_roles.get_index_only_columns(
            self._marginalized_dimensions - self._conditioned_dimensions
        )

    @property
    def fixed_columns(self) -> set[str]:
        """Return the group-level predictors of conditioned groups, whose effects already include them."""
        levels = self.predictor_roles.level_values
        names = [
            name
            for name in levels
            if not self.predictor_roles.get_index_columns([name]) & self.unused_columns
        ]
        return {column for name in names for expr in levels[name] for column in expr.names}

    @property
    def _marginalized_dimensions(self) -> set[str]:
        return set(map(self.predictor_roles.get_dimension, self.marginalized_effects))

    @property
    def _conditioned_dimensions(self) -> set[str]:
        roles = self.predictor_roles
        return set(map(roles.get_dimension, roles.vector_names - self.marginalized_effects))

    def format_note(self) -> str:
        """Return the table note that states the treatment of each grouping factor."""
        groups = {
            effect.group: effect.parameter in self.marginalized_effects
            for effect in self.predictor_roles.group_effects
        }
        conditioned, marginalized = (
            [name for name, is_marginalized in groups.items() if is_marginalized == expected]
            for expected in (False, True)
        )
        parts = (
            [f"given levels of {format_value_list(conditioned)}, with their own effects"]
            if conditioned
            else []
        )
        if marginalized and self.is_averaged:
            parts.append(f"the population average over the distribution of {format_value_list(marginalized)}")
        elif marginalized:
            parts.append(
                f"a typical {format_value_list(marginalized)}, whose effects are at the centre of their "
                "distribution"
            )
        return f"Target: {'; '.join(parts) or 'the population (the model has no group effects)'}."

    def assign_new_levels(self, rows: pd.DataFrame) -> pd.DataFrame:
        """Return `rows` with new levels in `unused_columns`.

        Each combination of group-level predictors and parent levels gets one new level.
        """
        roles = self.predictor_roles
        level_predictors = {
            name for exprs in roles.level_values.values() for expr in exprs for name in expr.names
        }
        parents = roles.get_index_columns(roles.index_keys) - self.unused_columns
        columns = [name for name in sorted(level_predictors | parents) if name in rows]
        level_codes = (
            rows.groupby(columns, dropna=False, observed=True).ngroup()
            if columns
            else pd.Series(0, rows.index)
        )
        rows = rows.assign(
            **{name: f"(a new {name}) " + level_codes.astype(str) for name in self.unused_columns}
        )
        return rows if len(rows.columns) else rows.assign(_=0)  # a table needs a column to have rows


def select_conditioning(
    nesting: Nesting,
    target: TargetName | None,
    groups: GroupSelection | None,
    named_columns: Collection[str],
    newdata_columns: Collection[str],
) -> GroupConditioning:
    """Return the conditioning that `target` and `groups` request.

    A grouping factor is conditioned on if it is in `named_columns` or, when `target` and `groups` are None,
    in `newdata_columns`.

    A level of a nested factor identifies the levels that contain it, so those are given too.
    """
    if target not in (None, "typical", "population", "given"):
        raise MixlangError(
            f"`target` has the unknown value {target!r}.", fix='give "typical", "population" or "given"'
        )
    roles, model = nesting.roles, nesting.roles.model
    present = {*named_columns, *(newdata_columns if target is None and groups is None else ())}
    identified = present | nesting.find_grouping_parents(present)
    marginalized = set(
        get_excluded_effects(model, ("all" if target == "given" else "none") if groups is None else groups)
    )
    for effect in roles.group_effects:
        columns = roles.get_index_columns([roles.get_dimension(effect.parameter)])
        if columns and columns <= identified and (groups is None or columns & present):
            marginalized.discard(effect.parameter)
    priors = get_vector_priors(model)
    for name in reversed(priors):  # a fitted level fixes its parents and its correlated effects
        if name not in marginalized:
            marginalized -= {
                *priors[name].names,
                *(ref.name for ref in find_refs(*iter_argument_exprs(priors[name].distribution))),
            }
    return GroupConditioning(
        roles,
        frozenset(marginalized & {effect.parameter for effect in roles.group_effects}),
        target == "population",
    )


def reject_new_levels(model: CheckedModel, design: Design, conditioning: GroupConditioning) -> None:
    """Raise if `design` has a conditioned level that `model` lacks, such as a misspelt label."""
    level_counts: Mapping[str, int] = {
        name: dimension.axis_data.size for name, dimension in model.design.dimensions.items()
    }
    for effect in conditioning.predictor_roles.group_effects:
        name = conditioning.predictor_roles.get_dimension(effect.parameter)
        if effect.parameter not in conditioning.marginalized_effects and (
            new_labels := design.dimensions[name].labels[level_counts[name] :]
        ):
            raise MixlangError(
                f'`{effect.group}` is "{new_labels[0]}" in the new data, '
                "a level that the fitted data did not have.",
                fix='pass new_levels="sample" to draw its effects, or name another target',
            )
