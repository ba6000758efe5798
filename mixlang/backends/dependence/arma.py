"""ARMA residuals, as polynomials in the lag operator B that NumPy and PyTensor apply alike."""

from collections.abc import Callable, Sequence
from functools import reduce
from operator import add
from typing import TYPE_CHECKING, Any

import numpy as np

from mixlang.backends.dependence.base import ResidualTransform
from mixlang.common.arrays import Floats
from mixlang.common.tensors import Tensor, make_constant
from mixlang.ir.dependence import ArmaStructure
from mixlang.ir.evaluate import Draws, evaluate_expression
from mixlang.ir.expressions import AxisData

if TYPE_CHECKING:
    from mixlang.backends.pytensor.expressions import ExpressionLowerer

type Shift = Callable[[Any, int], Any]
"""Maps values and a lag to the values that many rows earlier in the series, or 0 before its start."""


class ArmaTransform(ResidualTransform[ArmaStructure]):
    """The map `(1 + ma(B)) / (1 - ar(B))`, whose diagonal is 1."""

    def color_innovations(self, innovations: Floats, draws: Draws) -> Floats:
        negated_ar, ma = self._evaluate_coefficients(draws)
        return np.asarray(self._apply_filter(innovations, ma, negated_ar, self._shift_array))

    def whiten_residuals(self, residuals: Floats, draws: Draws) -> tuple[Floats, Floats]:
        negated_ar, ma = self._evaluate_coefficients(draws)
        return self._apply_filter(residuals, negated_ar, ma, self._shift_array), np.ones((1, 1))

    def compute_loo_innovations(self, residuals: Floats, draws: Draws) -> tuple[Floats, Floats]:
        """Return `whiten_residuals`: as in brms, a row is conditioned on the earlier rows of its series."""
        return self.whiten_residuals(residuals, draws)

    def build_whitened(self, residuals: Tensor, lowerer: ExpressionLowerer) -> tuple[Tensor, None]:
        negated_ar, ma = [-lowerer(expr) for expr in self.structure.ar], list(map(lowerer, self.structure.ma))
        return self._apply_filter(residuals, negated_ar, ma, self._shift_tensor), None

    def _evaluate_coefficients(self, draws: Draws) -> tuple[list[Floats], list[Floats]]:
        values = [evaluate_expression(expr, AxisData(1), draws) for expr in self.structure.exprs]
        ar_order = len(self.structure.ar)
        return [-value for value in values[:ar_order]], values[ar_order:]

    def _shift_array(self, values: Floats, lag: int) -> Floats:
        return np.where(self.layout.positions >= lag, np.roll(values, lag, axis=1), 0.0)

    def _shift_tensor(self, values: Tensor, lag: int) -> Tensor:
        has_predecessor = self.layout.positions >= lag
        indices = np.arange(len(has_predecessor)) - lag * has_predecessor
        return values[indices] * make_constant(has_predecessor.astype(float))

    def _apply_filter(
        self, values: Any, numerator: Sequence[Any], denominator: Sequence[Any], shift: Shift
    ) -> Any:
        """Return `(1 + numerator(B)) / (1 + denominator(B))` applied to `values`.

        The recursion is solved by cyclic reduction, in log2(series length) vectorised steps: 1 / d(B) equals
        d(-B) / e(B^2), where e(B^2) = d(B) d(-B). It ends exactly once the lags exceed every series.
        """
        values, step = self._apply_polynomial(values, numerator, 1, shift), 1
        while step < self.layout.sizes.max() and not all(map(_has_underflowed, denominator)):
            reflected = [-value if lag % 2 else value for lag, value in enumerate(denominator, 1)]
            values = self._apply_polynomial(values, reflected, step, shift)
            denominator, step = _multiply_even_terms([1.0, *denominator], [1.0, *reflected]), 2 * step
        return values

    def _apply_polynomial(self, values: Any, coefficients: Sequence[Any], step: int, shift: Shift) -> Any:
        """Return `1 + coefficients(B^step)` applied to `values`."""
        lags = range(step, self.layout.sizes.max(), step)
        terms = (value * shift(values, lag) for value, lag in zip(coefficients, lags, strict=False))
        return reduce(add, terms, values)


def _has_underflowed(coefficient: Any) -> bool:
    return isinstance(coefficient, np.ndarray) and bool((np.abs(coefficient) < 1e-30).all())


def _multiply_even_terms(left: Sequence[Any], right: Sequence[Any]) -> list[Any]:
    """Return the coefficients of B^2, B^4, ... in the product of two polynomials of equal degree."""
    degree = len(left) - 1
    return [
        reduce(
            add, (left[k] * right[power - k] for k in range(max(0, power - degree), min(power, degree) + 1))
        )
        for power in range(2, 2 * degree + 1, 2)
    ]
