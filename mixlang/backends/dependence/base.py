"""The layout of rows in series, and the interface through which the backends lower a residual structure."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from mixlang.common.arrays import Floats, Ints
from mixlang.common.deferred import pt
from mixlang.common.tensors import Tensor, make_constant
from mixlang.ir.dependence import RowDependence
from mixlang.ir.evaluate import Draws
from mixlang.ir.expressions import AxisData

if TYPE_CHECKING:
    from mixlang.backends.pytensor.expressions import ExpressionLowerer


def sort_series_rows(dependence: RowDependence, axis_data: AxisData) -> Ints:
    """Return the indices that sort `axis_data` by the series and then the time of `dependence`."""
    return np.lexsort((axis_data.values[dependence.time_key], axis_data.values[dependence.series_key]))


@dataclass(frozen=True, eq=False)
class SeriesLayout:
    """Rows that are sorted by series and then by time."""

    times: Floats  # of each row
    series: Ints  # of each row: 0, 1, ...
    positions: Ints  # of each row in its series: 0, 1, ...
    sizes: Ints  # of each series

    @classmethod
    def from_sorted(cls, series_codes: Floats, times: Floats) -> SeriesLayout:
        """Return the layout of rows with the sorted `series_codes` and `times`."""
        _, starts, series, sizes = np.unique(
            series_codes, return_index=True, return_inverse=True, return_counts=True
        )
        return cls(times, series, np.arange(len(times)) - starts[series], sizes)

    def sum_earlier_rows(self, values: Floats) -> Floats:
        """Return the sum of `values`, with axes (draw, row), over the earlier rows of each row's series."""
        sums = np.cumsum(values, axis=1) - values
        return np.asarray(sums - sums[:, np.arange(values.shape[1]) - self.positions])

    def sum_series(self, values: Floats) -> Floats:
        """Return the sum of `values`, with axes (draw, row), over all rows of each row's series."""
        return np.add.reduceat(values, np.flatnonzero(self.positions == 0), axis=1)[:, self.series]

    def build_series_sums(self, values: Tensor) -> Tensor:
        """Return the sum of the row-wise `values` in each series."""
        return pt.inc_subtensor(make_constant(np.zeros(len(self.sizes)))[self.series], values)


class ResidualTransform[Structure](ABC):
    """The lower-triangular map from independent innovations to the residuals of `structure` on `layout`.

    NumPy arrays have axes (draw, row).
    """

    def __init__(self, structure: Structure, layout: SeriesLayout) -> None:
        self.structure, self.layout = structure, layout

    @abstractmethod
    def color_innovations(self, innovations: Floats, draws: Draws) -> Floats:
        """Return the residuals of `innovations` under `draws`."""

    @abstractmethod
    def whiten_residuals(self, residuals: Floats, draws: Draws) -> tuple[Floats, Floats]:
        """Return the innovations of `residuals` under `draws`, and the diagonal of the map."""

    @abstractmethod
    def compute_loo_innovations(self, residuals: Floats, draws: Draws) -> tuple[Floats, Floats]:
        """Return the same as `whiten_residuals`, for the conditional distributions that `loo` scores."""

    @abstractmethod
    def build_whitened(self, residuals: Tensor, lowerer: ExpressionLowerer) -> tuple[Tensor, Tensor | None]:
        """Return `residuals` decorrelated, and terms by row that sum to the log determinant, unless it is 0.

        `lowerer` has the values of the parameters.
        """
