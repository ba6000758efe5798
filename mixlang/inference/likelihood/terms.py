"""Multiplies a linear predictor out into an offset, population columns and group columns on the rows."""

from dataclasses import dataclass, field
from typing import NoReturn

import numpy as np
from scipy.linalg import lapack

from mixlang.common.arrays import Floats, Ints
from mixlang.common.errors import MixlangError
from mixlang.ir.evaluate import evaluate_expression
from mixlang.ir.expressions import AxisData, Const, Expr, Linear, Ref, Term, find_refs
from mixlang.ir.model import CheckedModel, GroupEffect

MAX_DESIGN_ELEMENTS = 250_000_000


def reject_model(model: CheckedModel, feature: str, parameter: str | None = None) -> NoReturn:
    """Raise the error for an unsupported `feature`, at the prior of `parameter` or at the likelihood."""
    spans = (prior.span for prior in model.priors if parameter in prior.names)
    span = next(spans, None) or model.likelihoods[0].span
    raise MixlangError(f"Maximum likelihood does not support {feature}.", span, "sample the model with `fit`")


def format_reference(model: CheckedModel, ref: Ref) -> str:
    """Return the reported name of the scalar or vector element `ref`."""
    if not isinstance(ref.index, int):
        return ref.name
    labels = model.design.dimensions[str(model.parameters[ref.name].dimension)].labels
    return f"{ref.name}[{labels[ref.index]}]"


def compute_qr_triangle(matrix: Floats) -> Floats:
    """Return the R factor of `matrix`, without the overhead of NumPy's wrapper."""
    if not matrix.size:
        return np.empty((0, matrix.shape[1]))
    factored = lapack.dgeqrf(matrix, lwork=64 * matrix.shape[1])[0][: matrix.shape[1]]
    return np.triu(factored) if len(factored) > 1 else np.asarray(factored)


def list_smooth_effects(model: CheckedModel) -> list[GroupEffect]:
    """Return each vector of penalised coefficients in `model` as an effect whose group is its function."""
    distributions = {prior.names[0]: prior.distribution for prior in model.priors}
    return [
        GroupEffect(vector, function.name, vector, Const(0.0), distributions[vector].scale)
        for function in model.functions
        for vector in function.coefficients
    ]


@dataclass(frozen=True, eq=False)
class GroupColumn:
    """The level and the multiplier of a group effect's deviation in each row."""

    codes: Ints
    values: Floats


@dataclass(eq=False)
class PredictorColumns:
    offset: Floats
    population: dict[Ref, Floats] = field(default_factory=dict)
    groups: dict[str, GroupColumn] = field(default_factory=dict)
    penalized: dict[Ref, Floats] = field(default_factory=dict)  # the basis columns of smooths


def expand_predictor(model: CheckedModel, predictor: Ref | Linear) -> PredictorColumns:
    """Return the columns of `predictor`, with each group effect split into its location and deviation."""
    expander = _Expander(model)
    expander.add_expression(predictor, model.design.rows, None, np.ones(model.design.rows.size))
    return expander.columns


class _Expander:
    """`indices` map the rows to the elements of `frame`, and are None if `frame` is the rows."""

    def __init__(self, model: CheckedModel) -> None:
        self._model = model
        self._effects = {effect.parameter: effect for effect in model.group_effects}
        self._penalized_names = model.basis_coefficients
        self.columns = PredictorColumns(np.zeros(model.design.rows.size))

    def add_expression(self, expr: Expr, frame: AxisData, indices: Ints | None, multiplier: Floats) -> None:
        if not find_refs(expr):
            self.columns.offset += multiplier * _read_column(expr, frame, indices)
        elif isinstance(expr, Ref):
            self._add_term(Term(expr), frame, indices, multiplier)
        elif isinstance(expr, Linear):
            self.add_expression(expr.offset, frame, indices, multiplier)
            for term in expr.terms:
                self._add_term(term, frame, indices, multiplier * _read_column(term.column, frame, indices))
        else:
            name = find_refs(expr)[0].name
            reject_model(self._model, f"a group-level mean that is non-linear in `{name}`", name)

    def _add_term(self, term: Term, frame: AxisData, indices: Ints | None, column: Floats) -> None:
        ref, effect = term.ref, self._effects.get(term.ref.name)
        if not isinstance(term, Term):
            reject_model(self._model, f"the basis expansion `{ref.name}`", ref.name)
        if term.scale != (effect and effect.multiplier):
            reject_model(self._model, f"the product of `{ref.name}` and another parameter")
        if not isinstance(ref.index, str):
            if effect:
                reject_model(self._model, f"a single element of the group effect `{ref.name}`")
            self._add_population_column(ref, column)
            return
        codes = frame.codes[ref.index] if indices is None else frame.codes[ref.index][indices]
        if effect:
            self._add_group_column(effect, codes, column)
        else:
            for level in range(self._model.get_shape(ref.name)[0]):
                self._add_population_column(Ref(ref.name, level), column * (codes == level))

    def _add_population_column(self, ref: Ref, column: Floats) -> None:
        columns = self.columns
        population = columns.penalized if ref.name in self._penalized_names else columns.population
        if self._model.parameters[ref.name].kind != "free":
            reject_model(self._model, f"the constrained vector `{ref.name}` in a predictor", ref.name)
        if (len(columns.population) + len(columns.penalized) + 1) * len(column) > MAX_DESIGN_ELEMENTS:
            feature = f"more than {MAX_DESIGN_ELEMENTS:,} rows times population effects (at `{ref.name}`)"
            reject_model(self._model, feature, ref.name)
        population[ref] = population[ref] + column if ref in population else column

    def _add_group_column(self, effect: GroupEffect, codes: Ints, column: Floats) -> None:
        name = effect.parameter
        if effect.multiplier and effect.location != Const(0.0):
            reject_model(self._model, f"a scaled group effect `{name}` whose mean is not 0", name)
        earlier = self.columns.groups.get(name)
        if earlier and not np.array_equal(earlier.codes, codes):
            reject_model(self._model, f"several levels of the group effect `{name}` in one row")
        self.columns.groups[name] = GroupColumn(codes, column + earlier.values if earlier else column)
        frame = self._model.design.get_axis_data(self._model.parameters[name].dimension)
        self.add_expression(effect.location, frame, codes, column)


def _read_column(expr: Expr, frame: AxisData, indices: Ints | None) -> Floats:
    values: Floats = evaluate_expression(expr, frame, {})[0]
    return values if indices is None or len(values) == 1 else values[indices]
