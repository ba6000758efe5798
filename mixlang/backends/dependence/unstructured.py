"""Residuals with a free correlation matrix. Series with the same times share one Cholesky factor."""

from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from mixlang.backends.dependence.base import ResidualTransform
from mixlang.common.arrays import Bools, Floats, Ints
from mixlang.common.deferred import pt
from mixlang.common.tensors import Tensor, make_constant
from mixlang.distributions.joint import compute_cholesky
from mixlang.ir.dependence import UnstructuredStructure
from mixlang.ir.evaluate import Draws

if TYPE_CHECKING:
    from mixlang.backends.pytensor.expressions import ExpressionLowerer


class UnstructuredTransform(ResidualTransform[UnstructuredStructure]):
    """The Cholesky factor of the submatrix at each series' times, which are indices of the matrix."""

    @cached_property
    def _row_grid(self) -> Ints:
        """Return the row at each series and time, or -1."""
        times = self.layout.times.astype(np.int64)
        grid = np.full((len(self.layout.sizes), times.max() + 1), -1)
        grid[self.layout.series, times] = np.arange(len(times))
        return grid

    @cached_property
    def _patterns(self) -> tuple[Bools, Ints]:
        """Return the distinct masks of observed times, and the index of each series' mask."""
        masks, indices = np.unique(self._row_grid >= 0, axis=0, return_inverse=True)
        return masks, indices

    def _iter_factors(self, draws: Draws) -> Iterator[tuple[Ints, Floats]]:
        """Yield each pattern's rows, with axes (time, series), and its Cholesky factor in each draw."""
        masks, indices = self._patterns
        for index, times in enumerate(map(np.flatnonzero, masks)):
            submatrices = draws[self.structure.correlation][:, times[:, None], times]
            yield self._row_grid[indices == index][:, times].T, compute_cholesky(submatrices)

    def color_innovations(self, innovations: Floats, draws: Draws) -> Floats:
        residuals = np.empty(innovations.shape)
        for rows, factors in self._iter_factors(draws):
            residuals[:, rows] = factors @ innovations[:, rows]
        return residuals

    def whiten_residuals(self, residuals: Floats, draws: Draws) -> tuple[Floats, Floats]:
        innovations, sds = np.empty((2, *residuals.shape))
        for rows, factors in self._iter_factors(draws):
            innovations[:, rows] = np.linalg.solve(factors, residuals[:, rows])
            sds[:, rows] = factors.diagonal(axis1=1, axis2=2)[..., None]
        return innovations, sds

    def compute_loo_innovations(self, residuals: Floats, draws: Draws) -> tuple[Floats, Floats]:
        innovations, sds = np.empty((2, *residuals.shape))
        for rows, factors in self._iter_factors(draws):
            inverses = np.linalg.inv(factors)
            precisions = inverses.mT @ inverses
            sds[:, rows] = precisions.diagonal(axis1=1, axis2=2)[..., None] ** -0.5
            innovations[:, rows] = precisions @ residuals[:, rows] * sds[:, rows]
        return innovations, sds

    def build_whitened(self, residuals: Tensor, lowerer: ExpressionLowerer) -> tuple[Tensor, Tensor]:
        """Factor all patterns as one batch, in which an absent time has a row of the identity matrix."""
        (masks, indices), series = self._patterns, self.layout.series
        size, times = masks.shape[1], self.layout.times.astype(np.int64)
        factor, identity = lowerer.values[self.structure.correlation][:size], np.eye(size)
        matrices = (factor @ factor.T) * make_constant(1.0 * (masks[:, :, None] & masks[:, None]))
        factors = pt.linalg.cholesky(matrices + make_constant(identity * ~masks[:, None]))
        inverses = pt.linalg.solve_triangular(factors, make_constant(identity), lower=True, b_ndim=2)
        weights = inverses[indices[series][:, None], times[:, None], np.arange(size)]
        whitened = (weights * residuals[self._row_grid.clip(min=0)[series]]).sum(axis=1)
        log_diagonals = pt.log(factors[:, np.arange(size), np.arange(size)])
        return whitened, log_diagonals[indices[series], times]
