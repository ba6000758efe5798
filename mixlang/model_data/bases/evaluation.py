"""Learns a basis on the first table that it meets, and evaluates it on any table."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Protocol

import numpy as np

from mixlang.common.arrays import Floats, Ints
from mixlang.common.errors import MixlangError, Span
from mixlang.common.messages import format_list
from mixlang.data.levels import drop_unused_levels, find_level_indices
from mixlang.data.table import CategoricalColumn
from mixlang.ir.data_expressions import DataExpr
from mixlang.ir.design_spec import TransformState
from mixlang.model_data.bases.inputs import BasisInput, BasisRequest, BasisState
from mixlang.model_data.bases.registry import BASIS_KINDS


class ColumnSource(Protocol):
    """The methods of a `DataEvaluator` that a basis needs."""

    transform_state: TransformState

    def is_factor(self, expr: DataExpr) -> bool: ...
    def evaluate_numeric(self, expr: DataExpr) -> Floats: ...
    def evaluate_categorical(self, expr: DataExpr) -> CategoricalColumn: ...
    def encode_known_levels(
        self, display_name: str, column: CategoricalColumn, levels: list[str], span: Span | None
    ) -> Ints: ...


@contextmanager
def locate_errors(span: Span | None) -> Iterator[None]:
    """Give `span` to each diagnostic that is raised in the block without one."""
    try:
        yield
    except MixlangError as error:
        raise MixlangError(replace(item, span=item.span or span) for item in error.diagnostics) from None


def learn_basis(source: ColumnSource, expr: DataExpr) -> BasisState:
    """Return the state of the basis of the column `expr`, and learn it from `source` if there is none."""
    assert expr.basis
    states = source.transform_state.setdefault("bases", {})
    if expr.basis.key not in states:
        is_factor = [source.is_factor(arg) for arg in expr.args]
        is_factor[-1] |= expr.basis.by_level is not None
        levels = [
            list(drop_unused_levels(source.evaluate_categorical(arg)).levels) if flag else None
            for arg, flag in zip(expr.args, is_factor, strict=True)
        ]
        with locate_errors(expr.span):
            state = BASIS_KINDS[expr.basis.kind].learn(build_request(source, expr, levels))
        states[expr.basis.key] = state | {"levels": levels}
    return states[expr.basis.key]


def evaluate_basis(source: ColumnSource, expr: DataExpr) -> Floats:
    """Return all columns of the basis of `expr` on the rows of `source`. Each is contiguous in memory."""
    assert expr.basis
    state = learn_basis(source, expr)
    with locate_errors(expr.span):
        request, evaluate = (
            build_request(source, expr, state["levels"]),
            BASIS_KINDS[expr.basis.kind].evaluate,
        )
        if request.by is None:
            return np.asfortranarray(evaluate(state, request.inputs))
        rows = np.flatnonzero(request.by)
        values = np.zeros((len(request.by), sum(state["blocks"]) + state.get("slope_count", 0)), order="F")
        if len(rows):
            inputs = [replace(item, values=item.values[rows]) for item in request.inputs]
            values[rows] = evaluate(state, inputs) * request.by[rows, None]
        return values


def build_request(source: ColumnSource, expr: DataExpr, levels: list[list[str] | None]) -> BasisRequest:
    """Evaluate the arguments of the basis column `expr`. Those with `levels` are factors."""
    assert expr.basis
    spec = expr.basis
    inputs = [_read_input(source, arg, labels) for arg, labels in zip(expr.args, levels, strict=True)]
    if not spec.has_by:
        return BasisRequest(tuple(inputs), dict(spec.options))
    by = inputs.pop()
    if by.levels is None:
        return BasisRequest(tuple(inputs), dict(spec.options), by.values)
    if spec.by_level is None or (code := find_level_indices([spec.by_level], by.levels)[0]) < 0:
        raise MixlangError(
            f"`by` must select one level of `{by.name}`: {format_list(by.levels, '"', conjunction='or')}.",
            fix=f'write by={expr.args[-1].key}[i] == "{by.levels[0]}", with a function for each level',
        )
    indicator, reference = 1.0 * (by.values == code), 1.0 * (by.values == min(code, by.is_ordered))
    return BasisRequest(
        tuple(inputs), dict(spec.options), indicator, is_by_level=True, reference_by=reference
    )


def _read_input(source: ColumnSource, expr: DataExpr, levels: list[str] | None) -> BasisInput:
    if levels is None:
        return BasisInput(expr.display_name, source.evaluate_numeric(expr))
    column = source.evaluate_categorical(expr)
    codes = source.encode_known_levels(expr.display_name, column, levels, expr.span)
    return BasisInput(expr.display_name, codes.astype(float), tuple(levels), column.ordered)
