"""Named quantities of a fit as expressions of the parameters."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from mixlang.common.arrays import Floats
from mixlang.ir.design_spec import LEVEL_INDEX_KEY
from mixlang.ir.evaluate import Draws, evaluate_expression
from mixlang.ir.expressions import Apply, AxisData, Const, Data, Expr, Linear, Ref, Term, find_refs
from mixlang.ir.model import CheckedModel
from mixlang.results.variables import count_draws


@dataclass(frozen=True, eq=False)
class ExprGetter:
    """A quantity that is scalar, or runs along `dimension` and is optionally restricted to one `level`.

    `Ref(name, LEVEL_INDEX_KEY)` is a vector's own element. A correlation matrix is indexed in C order.
    """

    model: CheckedModel
    expr: Expr
    dimension: str | None = None
    level: int | None = None

    def __call__(self, draws: Draws) -> Floats:
        """Return the values for `draws` of the posterior or the prior, as draws by one or more columns."""
        if self.dimension is None or self.level is not None:
            return evaluate_scalar(self.get_scalar_expr(0), draws)[:, None]
        axis_data = self.model.design.get_axis_data(self.dimension)
        axis_data = replace(axis_data, codes={**axis_data.codes, LEVEL_INDEX_KEY: np.arange(axis_data.size)})
        with np.errstate(all="ignore"):
            return np.broadcast_to(
                evaluate_expression(self.expr, axis_data, draws), (count_draws(draws), axis_data.size)
            )

    def get_scalar_expr(self, column: int) -> Expr:
        """Return the scalar expression of `column`. A quantity with one column ignores it."""
        level = column if self.level is None else self.level
        return select_level(self.expr, self.model.design.get_axis_data(self.dimension), level)


def create_element_getter(model: CheckedModel, name: str, column: int) -> ExprGetter:
    """Return the getter of the scalar at index `column` of the parameter or definition `name`."""
    if name not in model.parameters:
        definition = next(other for other in model.derived if other.name == name)
        return ExprGetter(model, definition.expr, definition.dimension, column)
    if len(shape := model.get_shape(name)) == 2:
        rows, columns = np.triu_indices(shape[0], 1)
        return create_matrix_getter(model, name, rows[column], columns[column])
    return ExprGetter(model, Ref(name, column if shape else None))


def create_matrix_getter(model: CheckedModel, name: str, row: int, column: int) -> ExprGetter:
    """Return the getter of the element at `row` and `column` of the correlation matrix `name`."""
    return ExprGetter(model, Ref(name, int(row * model.get_shape(name)[0] + column)))


def evaluate_scalar(expr: Expr, draws: Draws) -> Floats:
    """Return the value of the scalar `expr` in each of `draws`."""
    inputs = {ref.name: draws[ref.name] for ref in find_refs(expr)}
    inputs |= {name: x.reshape(len(x), -1) for name, x in inputs.items() if x.ndim > 2}
    with np.errstate(all="ignore"):
        return np.broadcast_to(evaluate_expression(expr, AxisData(1), inputs), (count_draws(draws), 1))[:, 0]


def select_level(expr: Expr, axis_data: AxisData, level: int) -> Expr:
    """Return the scalar expression that `expr` has at index `level` of `axis_data`."""

    def select_leaf(leaf: Data | Ref) -> Expr:
        if isinstance(leaf, Data):
            return Const(float(axis_data.values[leaf.key][level]))
        if isinstance(leaf.index, str):
            return Ref(
                leaf.name, level if leaf.index == LEVEL_INDEX_KEY else int(axis_data.codes[leaf.index][level])
            )
        return leaf

    return map_leaves(expr, select_leaf)


def map_leaves(expr: Expr, transform: Callable[[Data | Ref], Expr]) -> Expr:
    """Return `expr` with `transform` applied to each column and parameter reference."""

    def map_term(term: Term) -> Expr:
        factors = (term.ref, term.column, *filter(None, [term.scale]))
        return combine_operands("*", *(map_leaves(factor, transform) for factor in factors))

    match expr:
        case Const():
            return expr
        case Data() | Ref():
            return transform(expr)
        case Apply(function, args):
            return Apply(function, tuple(map_leaves(arg, transform) for arg in args))
        case Linear(terms, offset):
            return combine_operands("+", map_leaves(offset, transform), *map(map_term, terms))


def combine_operands(operator: str, *operands: Expr) -> Expr:
    """Return `operands` joined by the binary `operator`, which must be associative for more than two.

    The tree is balanced, so that a sum of many terms stays within the recursion limit.
    """
    if not (middle := len(operands) // 2):
        return operands[0]
    return Apply(
        operator,
        (combine_operands(operator, *operands[:middle]), combine_operands(operator, *operands[middle:])),
    )
