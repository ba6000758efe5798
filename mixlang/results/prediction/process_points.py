"""Draws of exact Gaussian processes at points that were not fitted.

The points join the basis, so the result is an ordinary model with more coefficients and their draws.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from mixlang.backends.composites.gaussian_process import draw_conditional_values
from mixlang.common.arrays import Floats
from mixlang.common.errors import MixlangError
from mixlang.common.rng import derive_rng
from mixlang.data.table import Table
from mixlang.ir.data_expressions import DataExpr, make_basis_column, make_product, walk_data_exprs
from mixlang.ir.distributions import GaussianProcessNode, iter_argument_exprs
from mixlang.ir.evaluate import Draws
from mixlang.ir.expressions import AxisData, Data, Expr, Linear, Ref, Term, walk_expression
from mixlang.ir.model import CheckedModel
from mixlang.ir.rewrite import map_linear_predictors
from mixlang.model_data.bases.evaluation import build_request
from mixlang.model_data.bases.processes import find_new_points
from mixlang.model_data.new_data import create_new_data_evaluator
from mixlang.results.fingerprints import hash_draws

MAX_NEW_POINTS = 1000  # they are drawn jointly, by one Cholesky factorisation for each draw


@dataclass(frozen=True, eq=False)
class ProcessExtension:
    """`model` and `draws` with the new points. `added_terms` is keyed by a process's first term."""

    model: CheckedModel
    draws: Draws
    added_terms: Mapping[Term, tuple[Term, ...]] = field(default_factory=dict)

    def add_terms[T](self, node: T) -> T:
        """Return the IR `node` with the terms of the new points in each predictor that lacks them."""
        return _add_terms(node, self.added_terms) if self.added_terms else node


def _add_terms[T](node: T, added_terms: Mapping[Term, tuple[Term, ...]]) -> T:
    def extend_predictor(linear: Linear) -> Linear:
        present = set(linear.terms)
        added = [new for term in linear.terms for new in added_terms.get(term, ()) if new not in present]
        return replace(linear, terms=(*linear.terms, *added))

    return map_linear_predictors(node, extend_predictor)


def _find_exact_processes(model: CheckedModel) -> dict[str, GaussianProcessNode]:
    return {
        prior.names[0]: prior.distribution
        for prior in model.priors
        if isinstance(prior.distribution, GaussianProcessNode)
    }


def _find_first_terms(name: str, exprs: Iterable[Expr]) -> list[Term]:
    """Return the distinct terms in `exprs` of the first coefficient of the process `name`."""
    parts = (part for expr in exprs for part in walk_expression(expr) if isinstance(part, Linear))
    return list(dict.fromkeys(term for part in parts for term in part.terms if term.ref == Ref(name, 0)))


def _get_column(model: CheckedModel, term: Term) -> DataExpr:
    assert isinstance(term.column, Data)
    return model.design_spec.data_exprs[term.column.key]


def _is_basis_column(expr: DataExpr, name: str) -> bool:
    return expr.basis is not None and expr.basis.key == name


def find_process_inputs(model: CheckedModel) -> set[str]:
    """Return the columns that are inputs of an exact process on the rows of `model`, except as `by`."""
    processes = _find_exact_processes(model)
    return {
        name
        for expr in walk_data_exprs(*map(model.design_spec.data_exprs.__getitem__, model.design.rows.values))
        if expr.basis and expr.basis.key in processes
        for arg in expr.args[: -1 if expr.basis.has_by else None]
        for name in arg.names
    }


def extend_processes(
    model: CheckedModel, draws: Draws, table: Table, exprs: Iterable[Expr], seed: int
) -> ProcessExtension:
    """Extend `model` and `draws` to the points of `table`, for each exact process in `exprs`."""
    result, exprs = ProcessExtension(model, draws), list(exprs)
    for name, process in _find_exact_processes(model).items():
        if not (terms := _find_first_terms(name, exprs)):
            continue
        column = next(e for e in walk_data_exprs(_get_column(model, terms[0])) if _is_basis_column(e, name))
        state = model.transform_state["bases"][name]
        request = build_request(create_new_data_evaluator(model, table), column, state["levels"])
        if not len(points := find_new_points(state, request)):
            continue
        if len(points) > MAX_NEW_POINTS:
            raise MixlangError(
                f"An exact Gaussian process predicts at most {MAX_NEW_POINTS:,} new points in one call, got "
                f"{len(points):,}.",
                column.span,
                "predict fewer rows, or fit the Hilbert-space approximation with `k`",
            )
        all_points = np.vstack([state["points"], points])
        request.validate_size(len(all_points))
        keys = (coordinate.key for coordinate in process.coordinates)
        axis_data = AxisData(len(all_points), dict(zip(keys, all_points.T / state["scale"], strict=True)))
        rng = derive_rng(seed, "process", name, hash_draws(model, draws), repr(points.tolist()))
        values = draw_conditional_values(process, axis_data, draws[name], draws, rng)
        result = _add_points(result, name, all_points, values)
    return result


def _add_points(extension: ProcessExtension, name: str, points: Floats, values: Floats) -> ProcessExtension:
    """Return `extension` with the process `name` on `points`, the last of which have the draws `values`."""
    model, indices = extension.model, range(len(points) - values.shape[1], len(points))
    exprs = (expr for each in model.likelihoods for expr in iter_argument_exprs(each.distribution))
    columns: dict[str, DataExpr] = {}
    added_terms = dict(extension.added_terms)
    for term in _find_first_terms(name, exprs):
        new_columns = [_select_basis_column(_get_column(model, term), name, index) for index in indices]
        columns |= {column.key: column for column in new_columns}
        added_terms[term] = tuple(
            Term(Ref(name, index), Data(column.key), term.scale)
            for index, column in zip(indices, new_columns, strict=True)
        )
    state, rows = model.transform_state.copy(), model.design.rows
    basis_state = state["bases"][name] | {"points": points.tolist(), "blocks": [len(points)]}
    state["bases"] = state["bases"] | {name: basis_state}
    rows = replace(rows, values={**rows.values, **dict.fromkeys(columns, np.zeros(rows.size))})
    likelihoods = (
        replace(each, distribution=_add_terms(each.distribution, added_terms)) for each in model.likelihoods
    )
    model = replace(
        model,
        likelihoods=tuple(likelihoods),
        transform_state=state,
        design=replace(model.design, rows=rows),
        design_spec=replace(model.design_spec, data_exprs={**model.design_spec.data_exprs, **columns}),
    )
    draws = {**extension.draws, name: np.hstack([extension.draws[name], values])}
    return ProcessExtension(model, draws, added_terms)


def _select_basis_column(product: DataExpr, name: str, index: int) -> DataExpr:
    """Return `product` with the column `index` of the basis `name` in place of that basis's factor."""
    if product.basis and _is_basis_column(product, name):
        return make_basis_column(product.basis, product.args, index, product.span)
    if product.kind == "operation" and product.name == "*":
        return make_product([_select_basis_column(factor, name, index) for factor in product.args])
    return product
