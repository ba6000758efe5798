"""Marginal effects of a predictor with measurement error, which refer to its true value."""

from dataclasses import replace

import numpy as np

from mixlang.common.errors import MixlangError
from mixlang.ir.evaluate import Draws, evaluate_expression
from mixlang.ir.expressions import Const, Data, Expr, Linear, Ref, find_refs
from mixlang.ir.model import CheckedModel, Likelihood
from mixlang.ir.rewrite import map_linear_predictors
from mixlang.results.estimates.getters import combine_operands


def substitute_true_values(model: CheckedModel, draws: Draws) -> tuple[CheckedModel, tuple[str, ...]]:
    """Return `model` with each measured column in place of its true values, and a note for each.

    The first of `draws` identifies the vectors of true values.
    """
    measurements = [each for each in model.likelihoods if each not in model.response_likelihoods]
    draws = {name: values[:1] for name, values in draws.items()}
    columns = {_find_true_values(model, each, draws): Data(each.outcomes[0]) for each in measurements}
    if not columns:
        return model, ()

    def substitute_terms(linear: Linear) -> Expr:
        measured = [term for term in linear.terms if term.ref in columns]
        products = (
            combine_operands("*", columns[term.ref], term.column, term.scale or Const(1.0))
            for term in measured
        )
        others = tuple(term for term in linear.terms if term not in measured)
        return combine_operands("+", replace(linear, terms=others) if others else linear.offset, *products)

    likelihoods = tuple(
        replace(each, distribution=map_linear_predictors(each.distribution, substitute_terms, columns))
        for each in model.likelihoods
    )
    notes = tuple(f"{each.name} denotes the true value, without measurement error." for each in measurements)
    return replace(model, likelihoods=likelihoods), notes


def _find_true_values(model: CheckedModel, measurement: Likelihood, draws: Draws) -> Ref:
    """Return the value by row that `measurement` is centred on, or that equals it if its error is 0."""
    location, key, rows = measurement.distribution.location, measurement.outcomes[0], model.design.rows
    row_dimensions = {
        code: spec.dimension
        for code, spec in model.design_spec.index_specs.items()
        if [index.kind for index in spec.key] == ["row"] and code in rows.codes
    }
    if isinstance(location, Ref) and location.index in row_dimensions:
        return location
    for code, dimension in row_dimensions.items():
        axis_data = model.design.get_axis_data(dimension)
        values = {name: x * (name == key) for name, x in axis_data.values.items()}
        for prior in (
            each for each in model.priors if model.parameters[each.names[0]].dimension == dimension
        ):
            if key in values and (mean := prior.distribution.location) and find_refs(mean):
                with np.errstate(all="ignore"):
                    exact = evaluate_expression(mean, replace(axis_data, values=values), draws)
                if np.allclose(exact, values[key], atol=1e-8 * np.abs(values[key]).max()):
                    return Ref(prior.names[0], code)
    raise MixlangError(
        f"Marginal effects need the true value of `{measurement.name}` in each row, and the model has none.",
        measurement.span,
        "read fixef(), or call fitted() on new data",
    )
