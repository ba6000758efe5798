"""Every scalar that a fit reports, under the user's names."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np
import pandas as pd

from mixlang.common.arrays import Floats
from mixlang.common.errors import MixlangError
from mixlang.ir.evaluate import Draws, evaluate_expression
from mixlang.ir.expressions import Expr, Ref
from mixlang.ir.model import CheckedModel, DerivedQuantity

VALUES_PER_BLOCK = 1 << 21  # bounds the memory of a summary


@dataclass(frozen=True, eq=False)
class ReportedVariable:
    """A parameter or definition. A correlation matrix is its pairs above the diagonal."""

    name: str
    values: Floats  # draws by elements
    dimension: str | None = None
    labels: tuple[str, ...] = ()

    @property
    def names(self) -> list[str]:
        """Return the name of each scalar element."""
        return [self.name] if self.dimension is None else [f"{self.name}[{label}]" for label in self.labels]


def count_draws(draws: Draws) -> int:
    """Return the number of `draws`, over all chains."""
    return len(next(iter(draws.values())))


def get_level_labels(model: CheckedModel, name: str) -> tuple[str, ...]:
    """Return the labels of the dimension of the vector or matrix parameter `name`."""
    return model.design.dimensions[str(model.parameters[name].dimension)].labels


def evaluate_draws(expr: Expr, model: CheckedModel, draws: Draws, dimension: str | None = None) -> Floats:
    """Return the value of `expr` in `draws`, with axes (draw, level of `dimension`)."""
    axis_data = model.design.get_axis_data(dimension)
    with np.errstate(all="ignore"):
        return np.broadcast_to(
            evaluate_expression(expr, axis_data, draws), (count_draws(draws), axis_data.size)
        )


def format_element_name(model: CheckedModel, ref: Ref) -> str:
    """Return the reported name of `ref`, with its level label if it has a constant index."""
    return (
        f"{ref.name}[{get_level_labels(model, ref.name)[ref.index]}]"
        if isinstance(ref.index, int)
        else ref.name
    )


def collect_variables(model: CheckedModel, draws: Draws) -> list[ReportedVariable]:
    """Return the `draws` of the parameters of `model`, followed by its derived quantities."""
    parameters = [_build_parameter_variable(model, name, draws[name]) for name in model.parameters]
    return parameters + [_build_derived_variable(model, definition, draws) for definition in model.derived]


def get_variable(model: CheckedModel, draws: Draws, name: str) -> ReportedVariable:
    """Return the `draws` of the parameter or derived quantity `name`."""
    if name in model.parameters:
        return _build_parameter_variable(model, name, draws[name])
    return _build_derived_variable(
        model, next(definition for definition in model.derived if definition.name == name), draws
    )


def get_scalar_names(variables: Iterable[ReportedVariable]) -> list[str]:
    """Return the names of all scalar elements of `variables`, in order."""
    return [name for variable in variables for name in variable.names]


def iter_column_blocks(variables: Iterable[ReportedVariable]) -> Iterator[Floats]:
    """Yield the columns of `variables` in blocks of about `VALUES_PER_BLOCK` values."""
    for variable in variables:
        width = max(1, VALUES_PER_BLOCK // len(variable.values))
        for start in range(0, variable.values.shape[1], width):
            yield variable.values[:, start : start + width]


def build_draws_table(variables: Sequence[ReportedVariable], chains: int, format: str) -> pd.DataFrame:
    """Return the draws of `variables` in wide or long `format`. Indices count from 0, as in ArviZ."""
    if format not in ("wide", "long"):
        raise MixlangError(
            f'`format` must be "wide" or "long", got {format!r}.', fix='write format="wide" or format="long"'
        )
    values, names = np.hstack([variable.values for variable in variables]), get_scalar_names(variables)
    chain, draw = np.divmod(np.arange(len(values)), len(values) // chains)
    if format == "wide":
        table = pd.DataFrame(values, columns=names, copy=False)
        for index, (name, column) in enumerate((("chain", chain), ("draw", draw))):
            table.insert(index, f".{name}" if name in names else name, column)
        return table
    columns = {
        "chain": np.tile(chain, len(names)),
        "draw": np.tile(draw, len(names)),
        "parameter": pd.Categorical(names, list(dict.fromkeys(names))).repeat(len(values)),
        "value": values.T.ravel(),
    }
    return pd.DataFrame(columns, copy=False)


def _build_parameter_variable(model: CheckedModel, name: str, values: Floats) -> ReportedVariable:
    parameter = model.parameters[name]
    if parameter.dimension is None:
        return ReportedVariable(name, values[:, None])
    if parameter.kind != "correlation":
        return ReportedVariable(name, values, parameter.dimension, get_level_labels(model, name))
    rows, columns = np.triu_indices(values.shape[1], 1)
    pairs = tuple(f"{a},{b}" for a, b in combinations(get_level_labels(model, name), 2))
    return ReportedVariable(name, values[:, rows, columns], f"{name}_pair", pairs)


def _build_derived_variable(
    model: CheckedModel, definition: DerivedQuantity, draws: Draws
) -> ReportedVariable:
    values = evaluate_draws(definition.expr, model, draws, definition.dimension)
    if definition.dimension is None:
        return ReportedVariable(definition.name, values)
    levels = model.design.dimensions[definition.dimension].labels
    return ReportedVariable(definition.name, values, definition.dimension, levels)
