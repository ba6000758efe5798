"""Each row's log density and its partial derivatives for the inputs, from the density in `lowering`."""

from collections.abc import Callable, Sequence
from copy import copy
from functools import cached_property
from itertools import combinations_with_replacement, product

import numpy as np
import pytensor
import pytensor.tensor as pt

from mixlang.backends.pytensor.expressions import ExpressionLowerer
from mixlang.backends.pytensor.log_density import build_log_density
from mixlang.codegen import ElementwisePartials
from mixlang.common.arrays import Floats
from mixlang.common.tensors import Tensor
from mixlang.inference.likelihood.design import MixedDesign
from mixlang.ir.expressions import Data, Expr, Ref

type Order = tuple[int, ...]
"""The inputs that a derivative is for: `()` is the log density."""
type RowTerms = dict[Order, Floats]


class _ScalarScope(ExpressionLowerer):
    """Lowers each input and each data column to a scalar variable."""

    def __init__(self, design: MixedDesign) -> None:
        super().__init__(design.axis_data, {})
        self.variables: dict[Expr, Tensor] = {Ref(name): pt.dscalar() for name in design.input_names}

    def lower_leaf(self, expr: Expr) -> Tensor:
        return self.variables.setdefault(expr, pt.dscalar())


class PartialsFunction:
    """Evaluates the derivatives `orders`. Equal derivatives in another order are computed once.

    `data` has the arrays of the data columns and then the outcome.
    """

    def __init__(
        self, partials: ElementwisePartials, orders: Sequence[Order], data: Sequence[Floats]
    ) -> None:
        self._partials, self._data = partials, data
        self._distinct = list(dict.fromkeys(tuple(sorted(order)) for order in orders))
        self._indices = {order: self._distinct.index(tuple(sorted(order))) for order in orders}

    @cached_property
    def _function(self) -> Callable[..., list[Floats]]:
        return self._partials.build_function(self._distinct, self._data)

    def __call__(self, inputs: Sequence[Floats]) -> RowTerms:
        arrays, shape = self._function(*inputs), self._data[-1].shape
        rows = [each if each.shape == shape else np.broadcast_to(each, shape) for each in arrays]
        return {order: rows[index] for order, index in self._indices.items()}


class RowDensity:
    """`c` is any input of `design`, and `a` and `b` are predictors with group effects."""

    def __init__(self, design: MixedDesign) -> None:
        with pytensor.config.change_flags(traceback__limit=0):  # recording stacks slows each operation
            scope, outcome = _ScalarScope(design), pt.dscalar()
            log_probability = build_log_density(design.distribution, scope, [outcome])
        if weight := design.model.likelihoods[0].weight:
            log_probability = log_probability * scope(Data(weight))
        self._partials = ElementwisePartials([*scope.variables.values(), outcome], log_probability)
        self._columns = [
            design.axis_data.values[leaf.key] for leaf in scope.variables if isinstance(leaf, Data)
        ]
        self._grouped, self._input_count = design.grouped, len(design.input_names)
        self._build_functions(design.outcome)

    def _build_functions(self, outcome: Floats) -> None:
        partials, data = self._partials, [*self._columns, outcome]
        inputs = [(index,) for index in range(self._input_count)]
        first: list[Order] = [(index,) for index in self._grouped]
        second: list[Order] = list(product(self._grouped, repeat=2))
        third: list[Order] = list(combinations_with_replacement(self._grouped, 2))
        orders = [(*order, *last) for order in [(), *first, *third] for last in inputs]
        self.compute_scores = PartialsFunction(partials, [(), *inputs], data)
        """The derivatives `()` and `(c,)`."""
        self.compute_gradient_terms = PartialsFunction(partials, orders, data)
        """The derivatives `(c,)`, `(a, c)` and `(a, b, c)` with `a <= b`."""
        self.has_one_pass = self._input_count == len(self._grouped) == 1
        """Whether `compute_newton_terms` includes the gradient terms, which then add few operations."""
        extra_orders = orders if self.has_one_pass else []
        self.compute_newton_terms = PartialsFunction(partials, [(), *first, *second, *extra_orders], data)
        """The derivatives `()`, `(a,)` and `(a, b)`."""
        self._compute_curvature = PartialsFunction(partials, [(0, 0)], data)

    def replace_outcome(self, outcome: Floats) -> RowDensity:
        """Return this density at `outcome`, without building its graph again."""
        result = copy(self)
        result._build_functions(outcome)
        return result

    def has_curvature(self, inputs: Sequence[Floats]) -> bool:
        """Return whether the second derivative for the main predictor is nonzero in any row of `inputs`."""
        return bool(self._compute_curvature(inputs)[0, 0].any())
