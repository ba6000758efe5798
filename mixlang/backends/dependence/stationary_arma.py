"""Stationary ARMA(1, 1) residuals: the filter that starts at 0, with a rank-one term for the initial state.

With A the whitening filter, A r has the covariance I + v h h', where h[t] = (-theta)^t is the trace of the
state before the first row, and v = (phi + theta)^2 / (1 - phi^2) is its variance.
"""

from typing import TYPE_CHECKING, Any

import numpy as np

from mixlang.backends.dependence.arma import ArmaTransform
from mixlang.backends.dependence.base import ResidualTransform, SeriesLayout
from mixlang.common.arrays import Floats
from mixlang.common.deferred import pt
from mixlang.common.tensors import Tensor, make_constant
from mixlang.ir.dependence import ArmaStructure, StationaryArmaStructure
from mixlang.ir.evaluate import Draws, evaluate_expression
from mixlang.ir.expressions import AxisData

if TYPE_CHECKING:
    from mixlang.backends.pytensor.expressions import ExpressionLowerer


class StationaryArmaTransform(ResidualTransform[StationaryArmaStructure]):
    """The Cholesky factor of each series' stationary covariance, for innovations of variance 1."""

    def __init__(self, structure: StationaryArmaStructure, layout: SeriesLayout) -> None:
        super().__init__(structure, layout)
        self._filter = ArmaTransform(ArmaStructure(structure.ar, structure.ma), layout)
        self._ma_filter = ArmaTransform(ArmaStructure((), structure.ma), layout)
        self._impulse = (layout.positions == 0).astype(float)

    def _compute_state_terms(self, draws: Draws) -> tuple[Floats, Floats, Floats]:
        """Return h, and the variance of the initial state before and after each row is observed."""
        coefficients = [evaluate_expression(expr, AxisData(1), draws) for expr in self.structure.exprs]
        variance = _compute_state_variance(coefficients, self.structure)
        trace = self._ma_filter.whiten_residuals(self._impulse[None], draws)[0]
        information = self.layout.sum_earlier_rows(trace**2)
        return (
            trace,
            variance / (1 + variance * information),
            variance / (1 + variance * (information + trace**2)),
        )

    def color_innovations(self, innovations: Floats, draws: Draws) -> Floats:
        trace, prior_variances, posterior_variances = self._compute_state_terms(draws)
        deviations = np.sqrt(1 + trace**2 * prior_variances) * innovations
        states = self.layout.sum_earlier_rows(posterior_variances * trace * deviations)
        return self._filter.color_innovations(deviations + trace * states, draws)

    def whiten_residuals(self, residuals: Floats, draws: Draws) -> tuple[Floats, Floats]:
        trace, variances, _ = self._compute_state_terms(draws)
        filtered, sds = self._filter.whiten_residuals(residuals, draws)[0], np.sqrt(1 + trace**2 * variances)
        return (filtered - trace * variances * self.layout.sum_earlier_rows(trace * filtered)) / sds, sds

    def compute_loo_innovations(self, residuals: Floats, draws: Draws) -> tuple[Floats, Floats]:
        layout, (trace, _, variances) = self.layout, self._compute_state_terms(draws)
        # Reversing each series turns the lower-triangular Toeplitz matrix A into its transpose.
        reversal = np.arange(len(layout.series)) + layout.sizes[layout.series] - 1 - 2 * layout.positions
        variances = variances[:, np.maximum.reduceat(reversal, np.flatnonzero(self._impulse))[layout.series]]

        def apply_transpose(values: Floats) -> Floats:
            return self._filter.whiten_residuals(values[:, reversal], draws)[0][:, reversal]

        filtered = self._filter.whiten_residuals(residuals, draws)[0]
        gradients = apply_transpose(filtered - trace * variances * layout.sum_series(trace * filtered))
        squares = self._filter.whiten_residuals(self._impulse[None], draws)[0] ** 2
        column_norms = (layout.sum_earlier_rows(squares) + squares)[:, reversal]
        sds = (column_norms - variances * apply_transpose(trace) ** 2) ** -0.5
        return gradients * sds, sds

    def build_whitened(self, residuals: Tensor, lowerer: ExpressionLowerer) -> tuple[Tensor, Tensor]:
        """Apply A, and then the symmetric inverse root of I + v h h'."""
        layout, impulse = self.layout, make_constant(self._impulse)
        variance = _compute_state_variance(list(map(lowerer, self.structure.exprs)), self.structure)
        filtered = self._filter.build_whitened(residuals, lowerer)[0]
        trace = self._ma_filter.build_whitened(impulse, lowerer)[0]
        roots = pt.sqrt(1 + variance * layout.build_series_sums(pt.square(trace)))
        shifts = layout.build_series_sums(trace * filtered) * variance / (roots * (1 + roots))
        return filtered - trace * shifts[layout.series], impulse * pt.log(roots)[layout.series]


def _compute_state_variance(coefficients: list[Any], structure: StationaryArmaStructure) -> Any:
    phi = coefficients[0] if structure.ar else 0.0
    return sum(coefficients) ** 2 / ((1 - phi) * (1 + phi))
