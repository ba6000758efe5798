"""A log density for one element, whose inputs can then be any arrays that broadcast."""

from collections.abc import Mapping
from dataclasses import dataclass

import pytensor.tensor as pt

from mixlang.backends.pytensor.expressions import ExpressionLowerer
from mixlang.common.tensors import Tensor
from mixlang.ir.expressions import AxisData, Data, Linear, Ref


@dataclass(frozen=True)
class CholeskyEntry:
    """One element of a correlation matrix's Cholesky factor."""

    name: str
    row: int
    column: int


type Leaf = Data | Ref | Linear | CholeskyEntry


class ElementwiseLowerer(ExpressionLowerer):
    """Lowers each leaf of an expression to its tensor in `leaves`, or else to a new scalar input."""

    def __init__(self, axis_data: AxisData, leaves: Mapping[Leaf, Tensor] | None = None) -> None:
        super().__init__(axis_data, {})
        self.leaves = dict(leaves or {})

    def lower_leaf(self, expr: Leaf) -> Tensor:
        if expr not in self.leaves:
            self.leaves[expr] = pt.dscalar()
        return self.leaves[expr]

    def get_cholesky_entry(self, name: str, row: int, column: int) -> Tensor:
        return self.lower_leaf(CholeskyEntry(name, row, column))
