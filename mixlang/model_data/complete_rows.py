"""Restricts a model with subsets or imputation to the fitted rows whose predictors are all known."""

from collections.abc import Collection, Sequence
from dataclasses import fields, is_dataclass, replace
from typing import Any

import numpy as np

from mixlang.common.errors import MixlangError
from mixlang.ir.distributions import iter_argument_exprs
from mixlang.ir.expressions import Data, Linear, find_refs, walk_expression
from mixlang.ir.model import CheckedModel, Likelihood
from mixlang.ir.row_weights import find_imputed_parameters, find_subset_rows


def select_complete_model(model: CheckedModel, likelihoods: Sequence[Likelihood]) -> CheckedModel:
    """Return `model` on the rows that pass the conditions of `likelihoods` and have all their predictors.

    No such row reads an imputed value, so the terms for those are removed.
    """
    if not any(each.condition or each.missing for each in model.likelihoods):
        return model
    spec, rows = model.design_spec, model.design.rows
    is_selected = np.all([find_subset_rows(each, rows) for each in likelihoods], axis=0)
    exprs = [expr for each in likelihoods for expr in iter_argument_exprs(each.distribution)]
    inputs = [
        spec.data_exprs[part.key]
        for expr in exprs
        for part in walk_expression(expr)
        if isinstance(part, Data)
    ]
    for name in {name for data_expr in inputs for name in data_expr.columns}:
        is_selected &= ~model.table.columns[name].missing
    if not len(indices := np.flatnonzero(is_selected)):
        message = f"No fitted row has every predictor of `{likelihoods[0].name}`."
        raise MixlangError(message, likelihoods[0].span, "use `fitted` on new data")
    imputed = find_imputed_parameters(model)
    return replace(
        model,
        table=model.table.take(indices),
        design=replace(model.design, rows=rows.take(indices)),
        likelihoods=tuple(
            replace(each, distribution=_remove_terms(each.distribution, imputed))
            if imputed.intersection(ref.name for ref in find_refs(*iter_argument_exprs(each.distribution)))
            else each
            for each in model.likelihoods
        ),
    )


def _remove_terms(node: Any, names: Collection[str]) -> Any:
    """Return the distribution or expression `node` without the linear terms of the parameters `names`."""
    if isinstance(node, Linear):
        terms = tuple(term for term in node.terms if term.ref.name not in names)
        return replace(node, terms=terms) if terms else node.offset
    if isinstance(node, tuple):
        return tuple(_remove_terms(item, names) for item in node)
    if isinstance(node, dict):
        return {key: _remove_terms(item, names) for key, item in node.items()}
    if is_dataclass(node) and not isinstance(node, type):
        return replace(
            node, **{each.name: _remove_terms(getattr(node, each.name), names) for each in fields(node)}
        )
    return node
