"""Residuals with one correlation within a series, in closed forms that are linear in the row count."""

from typing import TYPE_CHECKING

import numpy as np

from mixlang.backends.dependence.base import ResidualTransform
from mixlang.common.arrays import Floats, Ints
from mixlang.common.deferred import pt
from mixlang.common.tensors import Tensor, make_constant
from mixlang.ir.dependence import CompoundSymmetryStructure
from mixlang.ir.evaluate import Draws, evaluate_expression
from mixlang.ir.expressions import AxisData

if TYPE_CHECKING:
    from mixlang.backends.pytensor.expressions import ExpressionLowerer


class CompoundSymmetryTransform(ResidualTransform[CompoundSymmetryStructure]):
    """The Cholesky factor of an exchangeable correlation matrix for each series."""

    def color_innovations(self, innovations: Floats, draws: Draws) -> Floats:
        _, sds = self._regress_on_rows(self.layout.positions, draws)
        next_weights, _ = self._regress_on_rows(self.layout.positions + 1, draws)
        deviations = sds * innovations
        return deviations + self.layout.sum_earlier_rows(next_weights * deviations)

    def whiten_residuals(self, residuals: Floats, draws: Draws) -> tuple[Floats, Floats]:
        weights, sds = self._regress_on_rows(self.layout.positions, draws)
        return (residuals - weights * self.layout.sum_earlier_rows(residuals)) / sds, sds

    def compute_loo_innovations(self, residuals: Floats, draws: Draws) -> tuple[Floats, Floats]:
        layout = self.layout
        weights, sds = self._regress_on_rows(layout.sizes[layout.series] - 1, draws)
        return (residuals - weights * (layout.sum_series(residuals) - residuals)) / sds, sds

    def build_whitened(self, residuals: Tensor, lowerer: ExpressionLowerer) -> tuple[Tensor, Tensor]:
        """Apply the symmetric inverse root, which scales a series' mean and the deviations from it."""
        rho, series = lowerer(self.structure.rho), self.layout.series
        sizes = make_constant(self.layout.sizes.astype(float))
        means = self.layout.build_series_sums(residuals) / sizes
        eigenvalue_ratios = (1 + (sizes - 1) * rho) / (1 - rho)
        shifts = means * (1 / pt.sqrt(eigenvalue_ratios) - 1)
        log_scales = 0.5 * (pt.log1p(-rho) + pt.log(eigenvalue_ratios) / sizes)
        return (residuals + shifts[series]) / pt.sqrt(1 - rho), log_scales[series]

    def _regress_on_rows(self, counts: Ints, draws: Draws) -> tuple[Floats, Floats]:
        """Return the weight of the sum of `counts` other rows in a row's mean, and its conditional sd."""
        rho = evaluate_expression(self.structure.rho, AxisData(1), draws)
        weights = rho / (1 + np.maximum(counts - 1, 0) * rho)
        return weights, np.sqrt(1 - counts * rho * weights)
