"""Conversion of the chains' states to the model's parameters."""

import numpy as np

from mixlang.common.arrays import Floats
from mixlang.inference.gibbs.chain import StateLayout
from mixlang.ir.evaluate import evaluate_expression
from mixlang.ir.expressions import Const
from mixlang.ir.model import CheckedModel


def extract_values(model: CheckedModel, layout: StateLayout, states: Floats) -> dict[str, Floats]:
    """Return each parameter of `model` with axes (chain, draw, ...), from `states` (element, chain, draw).

    Group effects are views of `states`, which this modifies.
    """
    system, flat = layout.system, states.reshape(len(states), -1)
    values = layout.get_scales(flat)  # here the last axis has the draws
    coefficients = layout.get_coefficients(flat)
    for index, weights in system.model.shifts.items():
        coefficients[index] -= weights @ coefficients
    for ref, row in zip(system.model.coefficients, coefficients, strict=True):
        if isinstance(ref.index, int):
            if ref.name not in values:
                values[ref.name] = np.empty((*model.get_shape(ref.name), len(row)))
            values[ref.name][ref.index] = row
        else:
            values[ref.name] = row
    locations = {}
    for factor in system.factors:
        for terms, part in zip(factor.covariances, factor.term_slices, strict=True):
            for effect, rows in zip(terms.effects, layout.get_effects(flat, factor)[part], strict=True):
                values[effect.parameter], locations[effect.parameter] = rows, effect.location
            if terms.correlation:
                values[terms.correlation] = _compute_correlations(layout.get_root(flat, terms))
    draws = {name: np.moveaxis(value, -1, 0) for name, value in values.items()}
    for name in (name for prior in model.priors for name in prior.names):  # parents first
        if (location := locations.get(name, Const(0.0))) != Const(0.0):
            axis_data = model.design.get_axis_data(model.parameters[name].dimension)
            draws[name] += evaluate_expression(location, axis_data, draws)
    return {name: draws[name].reshape(*states.shape[1:], *model.get_shape(name)) for name in model.parameters}


def _compute_correlations(roots: Floats) -> Floats:
    """Return the correlation matrices of `roots`. Both have the axes (term, term, draw)."""
    rows = np.ascontiguousarray(np.moveaxis(roots / np.linalg.norm(roots, axis=1, keepdims=True), -1, 0))
    products = np.triu(rows @ rows.mT, 1)
    return np.moveaxis(products + products.mT + np.eye(len(roots)), 0, -1)
