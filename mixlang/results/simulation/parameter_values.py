"""Parsing and validation of the `params` of a simulation."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from mixlang.common.arrays import Floats
from mixlang.common.errors import MixlangError
from mixlang.common.messages import format_name_list, suggest_names
from mixlang.data.table import format_label
from mixlang.ir.evaluate import Draws
from mixlang.ir.model import CheckedModel
from mixlang.ir.ordered_members import get_shifts
from mixlang.results.variables import ReportedVariable, evaluate_draws, get_variable


def parse_parameter_values(model: CheckedModel, params: object) -> dict[str, Floats]:
    """Return the values in `params` by parameter and in its shape, with NaN for those not specified."""
    if not isinstance(params, Mapping | pd.Series):
        fix = 'give a dict, such as {"sigma": 2}'
        raise MixlangError(f"`params` must be a mapping, got {type(params).__name__}.", fix=fix)
    nan_draws = {name: np.full((1, *model.get_shape(name)), np.nan) for name in model.parameters}
    variables = {name: get_variable(model, nan_draws, name) for name in model.parameters}
    flat_values = {name: candidate.values[0].copy() for name, candidate in variables.items()}
    scalar_indices = {
        scalar: (variable.name, index)
        for variable in variables.values()
        for index, scalar in enumerate(variable.names)
    }
    derived_names = {candidate.name for candidate in model.derived}
    # The true values of an earlier simulation hold definitions too, which then follow from the rest.
    is_complete = all(scalar in params for scalar in scalar_indices)
    for name, specified_value in params.items():
        for scalar, number in (
            _iter_elements(variables[name], specified_value)
            if name in variables
            else [(str(name), specified_value)]
        ):
            if scalar in scalar_indices:
                flat_values[scalar_indices[scalar][0]][scalar_indices[scalar][1]] = _validate_number(
                    scalar, number
                )
            elif scalar.partition("[")[0] not in derived_names:
                coded_names = [
                    candidate for candidate in variables if candidate.rstrip("0123456789") == scalar
                ]
                fix = (
                    f"give {format_name_list(coded_names)}"
                    if coded_names
                    else suggest_names(scalar, scalar_indices)
                )
                raise MixlangError(f"The model has no parameter `{scalar}`.", fix=fix)
            elif not is_complete:
                fix = "choose the parameters that it is made of"
                raise MixlangError(f"`{scalar}` is defined by the model, so it cannot be chosen.", fix=fix)
    return {name: _reshape_parameter(model, name, values) for name, values in flat_values.items()}


def _iter_elements(parameter: ReportedVariable, specified_value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(specified_value, Mapping | pd.Series):
        return (
            (f"{parameter.name}[{format_label(level)}]", number) for level, number in specified_value.items()
        )
    values = np.asarray(specified_value, object)
    if (
        values.ndim == 2
        and len(values) == values.shape[1]
        and (values == values.T).all()
        and (values.diagonal() == 1).all()
    ):
        values = values[np.triu_indices(len(values), 1)]
    if values.ndim and values.shape != (len(parameter.names),):
        raise MixlangError(
            f"`{parameter.name}` takes {len(parameter.names)} values, and {values.size} were given.",
            fix="give one for all, one for each, a dict by level, or a symmetric matrix for correlations",
        )
    return zip(parameter.names, np.broadcast_to(values, len(parameter.names)), strict=True)


def _validate_number(name: str, specified_value: Any) -> float:
    if not (
        isinstance(specified_value, int | float | np.integer | np.floating) and np.isfinite(specified_value)
    ):
        raise MixlangError(
            f"`{name}` must be a finite number, got {specified_value!r}.", fix="give a finite number"
        )
    return float(specified_value)


def _reshape_parameter(model: CheckedModel, name: str, values: Floats) -> Floats:
    kind, shape, is_unset = model.parameters[name].kind, model.get_shape(name), np.isnan(values)
    if is_unset.all():
        return np.full(shape, np.nan)
    if kind in ("simplex", "correlation") and is_unset.any():
        raise MixlangError(f"Only some elements of `{name}` are chosen.", fix="choose all of them, or none")
    if kind == "simplex" and abs(values.sum() - 1) > 1e-8:
        raise MixlangError(
            f"The simplex `{name}` must sum to 1, got {values.sum():.8g}.", fix="make them add up to 1"
        )
    if kind != "correlation":
        return values.reshape(shape)
    matrix, (rows, columns) = np.eye(shape[0]), np.triu_indices(shape[0], 1)
    matrix[rows, columns] = matrix[columns, rows] = values
    if np.linalg.eigvalsh(matrix)[0] <= 0:
        fix = "give correlations between -1 and 1 that make a positive definite matrix"
        raise MixlangError(f"The correlation matrix `{name}` is not positive definite.", fix=fix)
    return matrix


def validate_parameter_values(model: CheckedModel, values: Draws) -> None:
    """Raise if `values` are outside their priors' support or out of order. NaN (not yet drawn) passes."""
    for prior in model.priors:
        for name in prior.names:
            parameter, variable = model.parameters[name], get_variable(model, values, name)
            for bound, sign, side in ((parameter.lower, 1, "least"), (parameter.upper, -1, "most")):
                if bound is not None and parameter.kind != "correlation":
                    limits = evaluate_draws(bound, model, values, parameter.dimension)[0]
                    if (is_outside := sign * (variable.values[0] - limits) < 0).any():
                        index = int(is_outside.argmax())
                        message = f"`{variable.names[index]}` must be at {side} {limits[index]:g}, "
                        message += f"got {variable.values[0, index]:g}."
                        raise MixlangError(message, prior.span, f"choose at {side} {limits[index]:g}")
        if prior.ordered or model.parameters[prior.names[0]].kind == "ordered":
            sequence = np.ravel([values[name] for name in prior.names])
            for index, shift in enumerate(get_shifts(prior) if prior.members else ()):
                sequence[index] += 0 if shift is None else evaluate_draws(shift, model, values, None).item()
            if (np.diff(sequence[~np.isnan(sequence)]) <= 0).any():
                message = f"The values chosen for {format_name_list(prior.names)} do not increase."
                raise MixlangError(message, prior.span, "give them from low to high")
