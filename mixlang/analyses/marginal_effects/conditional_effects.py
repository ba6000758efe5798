"""Figures of the marginal means over a grid of each term's predictors."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from mixlang.analyses.arguments import to_value_list
from mixlang.analyses.marginal_effects.predictor_roles import PredictorRoles
from mixlang.analyses.marginal_effects.query import MarginalQuery
from mixlang.common.errors import MixlangError
from mixlang.common.messages import format_value_list, suggest_names
from mixlang.ir.evaluate import evaluate_expression
from mixlang.ir.model import CheckedModel
from mixlang.plots.effects import EffectPanel, iter_series
from mixlang.results.row_blocks import find_likelihood

GRID_POINT_COUNT = 60
MAX_PANEL_COUNT = 36


def build_effect_panels(
    model: CheckedModel,
    query: MarginalQuery,
    compute_means: Callable[..., pd.DataFrame],
    effects: str | Iterable[str] | None,
    points: bool,
    group_lines: str | None,
    options: Mapping[str, Any],
) -> tuple[list[EffectPanel], list[str]]:
    """Return the panels of the terms `effects`, and the notes of their caption.

    `compute_means` is a fit's `marginal_means`, which receives `options`. `query` is that of the grand mean.
    """
    roles = query.conditioning.predictor_roles
    terms = (
        list_default_terms(roles)
        if effects is None
        else [_parse_term(roles, term) for term in to_value_list(effects)]
    )
    if not 0 < len(terms) <= MAX_PANEL_COUNT:
        message = f"A figure needs from 1 to {MAX_PANEL_COUNT} terms, got {len(terms)}."
        raise MixlangError(message, fix='name predictors of the model, as in conditional_effects("x:g")')
    if group_lines is not None and group_lines not in sorted(roles.grouping_columns):
        fix = suggest_names(str(group_lines), sorted(roles.grouping_columns))
        raise MixlangError(f"`group_lines` must name a grouping factor, got {group_lines!r}.", fix=fix)
    observed = _get_observed_values(model, query, options) if points else None
    panels, notes = list[EffectPanel](), list[str]()
    for names in terms:
        x, at = names[0], dict(options.get("at") or {})
        if is_curve := _is_continuous(roles, x):
            column = roles.fitted_data[x]
            at = {x: np.linspace(column.min(), column.max(), GRID_POINT_COUNT).tolist()} | at
        keywords = {**options, "at": at}
        table = pd.DataFrame(means := compute_means(names, **keywords))
        panel = EffectPanel(table, is_curve, means.attrs["scale"])
        if observed is not None:
            predictors = roles.fitted_data[[name for name in table.index.names if name in roles.data_exprs]]
            values = pd.Series(observed, pd.MultiIndex.from_frame(predictors))
            panel = replace(panel, observations=values.dropna())
        if group_lines is not None and group_lines not in names:
            panel = replace(panel, group_means=compute_means([*names, group_lines], **keywords))
        panels += _split_by_moderators(panel) if query.entry_labels else [panel]
        notes += means.attrs["notes"] if len(terms) == 1 else means.attrs["notes"][:1]
    if len(terms) > 1:
        notes.append("Other predictors are held or averaged as in marginal_means.")
    if group_lines is not None:
        notes.append(f"Thin lines are the estimates for each {group_lines}.")
    if points:
        notes.append("Small points are the data, not adjusted for other predictors.")
    return panels, list(dict.fromkeys(notes))


def _is_continuous(roles: PredictorRoles, name: str) -> bool:
    return roles.is_numeric(name) and not roles.has_few_values(name, 2)


def list_default_terms(roles: PredictorRoles) -> list[list[str]]:
    """Return each predictor that varies, then each pair that shares a term, with a continuous one first."""
    names = [
        name
        for name in roles.columns
        if name not in roles.grouping_columns and not roles.has_few_values(name, 1)
    ]
    terms = dict.fromkeys(tuple(name for name in names if name in term) for term in roles.term_columns)
    pairs = [
        sorted(term, key=lambda name: not _is_continuous(roles, name)) for term in terms if len(term) == 2
    ]
    return [*([name] for name in names), *pairs]


def _parse_term(roles: PredictorRoles, term: object) -> list[str]:
    names = [str(term)] if str(term) in roles.data_exprs else map(str.strip, str(term).split(":"))
    return list(dict.fromkeys(map(roles.validate_name, names)))


def _split_by_moderators(panel: EffectPanel) -> list[EffectPanel]:
    """Return a panel for each level of the moderators in `panel`, so that its series are the categories."""
    table = panel.table
    if not (levels := list(range(1, table.index.nlevels - 1))):
        return [panel]
    if panel.group_means is not None:
        message = "`group_lines` is not available for an interaction when the outcome has categories."
        raise MixlangError(message, fix="name one predictor, and fix the other with at=")
    names = [table.index.names[level] for level in levels]
    return [
        replace(
            panel,
            table=rows.droplevel([*levels]),
            title=format_value_list(f"{name} = {label}" for name, label in zip(names, key, strict=True)),
        )
        for key, rows in iter_series(table, levels)
    ]


def _get_observed_values(model: CheckedModel, query: MarginalQuery, options: Mapping[str, Any]) -> Any:
    """Return the outcome of each fitted row on the scale of `query`, or NaN where it is not observed."""
    likelihood, rows = find_likelihood(model, options.get("response")), model.design.rows
    if query.predictor is not None or query.entry_labels:
        message = f"`points` needs the scale of a numeric outcome, and the figure shows {query.scale}."
        raise MixlangError(message, fix="leave out `points`")
    values = np.array(rows.values[likelihood.outcomes[0]], float)
    if query.back_transform:
        values = query.back_transform.invert_values(values)
    if query.scale.endswith(" per trial") and (trials := likelihood.distribution.trials) is not None:
        counts = evaluate_expression(trials, rows, {})[0]
        values = values / np.where(counts > 0, counts, np.nan)
    if likelihood.condition:
        values[rows.values[likelihood.condition] == 0] = np.nan
    if likelihood.missing:
        values[rows.values[likelihood.missing] == 1] = np.nan
    return values
