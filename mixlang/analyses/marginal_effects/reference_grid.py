"""The rows on which an effect is computed, with notes that describe them."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from mixlang.analyses.arguments import to_value_list
from mixlang.analyses.marginal_effects.nesting import Nesting
from mixlang.analyses.marginal_effects.predictor_roles import PredictorRoles
from mixlang.common.arrays import Floats, Ints
from mixlang.common.errors import MixlangError
from mixlang.common.messages import format_count, format_name_list, format_value_list
from mixlang.data.levels import find_level_indices
from mixlang.data.pandas_export import to_dataframe
from mixlang.data.read import read_table
from mixlang.data.table import format_label
from mixlang.results.summary_table import to_index

MAX_ROWS = 1_000_000


@dataclass(frozen=True, eq=False)
class ReferenceGrid:
    """The `rows` to average over, their `weights`, and the `notes` that describe them."""

    rows: pd.DataFrame
    weights: Floats
    notes: tuple[str, ...]


def read_user_grid(newdata: object, weights: Any) -> ReferenceGrid | None:
    """Return the grid of `newdata` with `weights`, such as census cells, or None without `newdata`."""
    if newdata is None:
        if weights is not None:
            raise MixlangError("`weights` are for the rows of `newdata`.", fix="pass `newdata` too")
        return None
    rows = to_dataframe(read_table(newdata))
    if rows.empty:
        raise MixlangError("The new data has no rows.", fix="give data with at least one row")
    note = f"Averaged over the {format_count(len(rows), 'row')} given"
    if weights is None:
        return ReferenceGrid(rows, np.ones(len(rows)), (f"{note}.",))
    if isinstance(weights, str) and weights not in rows:
        raise MixlangError(
            f"The new data has no column `{weights}`.", fix=f"choose from {format_name_list(rows.columns)}"
        )
    if (
        isinstance(weights, pd.Series)
        and isinstance(newdata, pd.DataFrame)
        and not weights.index.equals(newdata.index)
    ):
        raise MixlangError("`weights` and `newdata` have different row labels.", fix="name a column instead")
    raw_weights = np.ravel(np.asarray(rows[weights] if isinstance(weights, str) else weights, object))
    values = np.asarray(pd.to_numeric(raw_weights, errors="coerce"), float)
    if len(values) != len(rows):
        message = f"There are {format_count(len(values), 'weight')} for {format_count(len(rows), 'row')}."
        raise MixlangError(message, fix="give one for each row, or the name of a column")
    if (is_invalid := ~(np.isfinite(values) & (values >= 0))).any():
        message = f"The weight of row {is_invalid.argmax() + 1} is {raw_weights[is_invalid.argmax()]}."
        raise MixlangError(message, fix="give numbers that are 0 or more")
    return ReferenceGrid(rows, values, (f"{note}, weighted{f' by {weights}' * isinstance(weights, str)}.",))


def build_reference_grid(
    nesting: Nesting,
    cell_columns: Sequence[str],
    at: Mapping[str, Any],
    user_grid: ReferenceGrid | None,
    unused_columns: Collection[str],
    slope_column: str | None,
) -> ReferenceGrid:
    """Return `user_grid` crossed with `at` and with default values of the other predictors.

    `cell_columns` label the estimates. `unused_columns` get no default values.
    """
    roles = nesting.roles
    base_grid = user_grid or ReferenceGrid(pd.DataFrame(index=range(1)), np.ones(1), ())
    settings = {name: _parse_at_values(roles, name, values) for name, values in at.items()}
    slope_columns = [] if slope_column is None else [slope_column]
    replaced = roles.find_replaced_columns(
        [*(name for name in cell_columns if name not in base_grid.rows), *at, *slope_columns]
    )
    default_columns = (
        []
        if user_grid
        else [*slope_columns, *(name for name in roles.columns if name not in {*unused_columns, *replaced})]
    )
    if user_grid:  # a nested group identifies its parents, so the new data need not hold them
        default_columns = sorted(
            nesting.find_grouping_parents([*cell_columns, *at, *user_grid.rows]) - {*unused_columns}
        )
    if user_grid and slope_column is not None and slope_column not in {*user_grid.rows, *at}:
        raise MixlangError(f"The new data has no column `{slope_column}`.", fix="add it, or hold it with at=")
    for name in [*cell_columns, *default_columns]:
        if name not in settings and name not in base_grid.rows:
            settings[name] = roles.get_default_values(name, include_range=name in cell_columns)
    # A derived column in the new data would contradict a new value of its source column.
    stale_columns = {*settings, *replaced, *roles.find_dependent_columns([*settings, *slope_columns])} - (
        set(cell_columns) - set(settings)
    )
    rows = base_grid.rows.drop(columns=list(stale_columns), errors="ignore")
    rows, source_rows, nested = _cross_settings(nesting, rows, settings)
    weights = base_grid.weights[source_rows]
    if nested:
        weights = weights * nesting.compute_weights(rows, source_rows, list(settings))
    split_columns = [name for name in cell_columns if name not in settings]
    notes = [
        *base_grid.notes,
        *_format_grid_notes(roles, settings, cell_columns, at, split_columns, user_grid is not None),
    ]
    notes += [f"Only the fitted combinations of {format_value_list(nested)} are used."] if nested else []
    return ReferenceGrid(rows, weights, tuple(notes))


def _cross_settings(
    nesting: Nesting, rows: pd.DataFrame, settings: Mapping[str, pd.Index[Any]]
) -> tuple[pd.DataFrame, Ints, list[str]]:
    """Return `rows` crossed with `settings`, the index of each source row, and the nested columns."""
    constraints = nesting.find_constraints(settings, list(rows.columns))
    source_rows, nested = np.arange(len(rows)), set[str]()
    column_names, constrained_names = [*rows, *settings], frozenset[str]().union(*constraints)
    constants = {name: x for name, x in settings.items() if len(x) == 1 and name not in constrained_names}
    for name, values in settings.items():
        if name in constants:
            continue
        pairs = nesting.find_valid_pairs(rows, name, values, constraints)
        row_count = len(rows) * len(values) if pairs is None else len(pairs[0])
        if row_count > MAX_ROWS:
            message = (
                f"The combinations of {format_name_list(settings)} exceed the limit of {MAX_ROWS:,} rows."
            )
            raise MixlangError(message, fix="hold some of them with at=, or pass the rows as newdata")
        if row_count == 0:
            raise MixlangError("No fitted group has these values together.", fix="choose others in at=")
        if row_count < len(rows) * len(values):
            nested.update(*(names for names in constraints if name in names))
        row_indices, value_indices = pairs or np.divmod(np.arange(row_count), len(values))
        rows = _append_columns(rows.iloc[row_indices], {name: values.take(value_indices)})
        source_rows = source_rows[row_indices]
    if constants:
        rows = _append_columns(rows, {name: values.repeat(len(rows)) for name, values in constants.items()})
    return rows[column_names], source_rows, [name for name in column_names if name in nested]


def _append_columns(rows: pd.DataFrame, columns: Mapping[str, pd.Index[Any]]) -> pd.DataFrame:
    """Return `rows` with `columns`. Inserting them one at a time would fragment the frame."""
    return pd.concat([rows.reset_index(drop=True), pd.DataFrame(columns, index=range(len(rows)))], axis=1)


def _parse_at_values(roles: PredictorRoles, name: str, requested: Any) -> pd.Index[Any]:
    """Return the distinct `requested` values of the predictor `name`, or raise if one is invalid."""
    requested_values = to_value_list(requested)
    if not roles.is_numeric(name):
        levels, requested_labels = (
            list(roles.get_default_values(name, include_range=True)),
            list(map(format_label, requested_values)),
        )
        indices = find_level_indices(requested_labels, list(map(format_label, levels)))
        if not requested_values or (indices < 0).any():
            invalid_level = requested_labels[indices.argmin()] if requested_labels else requested_values
            message = f"`{name}` has no level {invalid_level!r}."
            raise MixlangError(message, fix=f"choose from {format_value_list(levels)}")
        return to_index([levels[index] for index in dict.fromkeys(indices.tolist())])
    values = np.asarray(pd.to_numeric(np.array(requested_values, object).ravel(), errors="coerce"), float)
    if not requested_values or not np.isfinite(values).all():
        raise MixlangError(
            f"`at` for `{name}` must be finite numbers, got {requested!r}.", fix="give one number or several"
        )
    return to_index(pd.unique(values).tolist())


def _format_grid_notes(
    roles: PredictorRoles,
    settings: Mapping[str, pd.Index[Any]],
    cell_columns: Sequence[str],
    at: Mapping[str, Any],
    split_columns: Sequence[str],
    has_user_rows: bool,
) -> list[str]:
    unlabeled_settings = {name: values for name, values in settings.items() if name not in cell_columns}
    fixed_labels = [
        f"{name} = {values[0]:.6g}" + " (its mean)" * (name not in at)
        if roles.is_numeric(name)
        else f"{name} = {values[0]}"
        for name, values in unlabeled_settings.items()
        if len(values) == 1
    ]
    averaged_labels = [
        f"{name} ({format_value_list(map(format_label, values))})"
        for name, values in unlabeled_settings.items()
        if len(values) > 1
    ]
    varied = [name for name in cell_columns if name in settings and has_user_rows]
    parts = {
        "Each estimate uses only the rows with its own": split_columns,
        "Every row is set to each value of": varied,
        "Averaged with equal weights over": averaged_labels,
        "Held at": fixed_labels,
    }
    return [f"{prefix} {', '.join(items)}." for prefix, items in parts.items() if items]
