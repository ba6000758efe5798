"""A multivariate t over each series: normal innovations that share one random scale."""

from dataclasses import dataclass

import numpy as np

from mixlang.backends.dependence.base import SeriesLayout
from mixlang.common.arrays import Bools, Floats
from mixlang.common.deferred import pt, stats
from mixlang.common.log_space import log_gamma_ratio
from mixlang.common.tensors import Tensor, make_constant


@dataclass(frozen=True, eq=False)
class StudentSeries:
    """The series of `layout`, with `nu` degrees of freedom. Arrays have axes (draw, row)."""

    layout: SeriesLayout
    nu: Floats

    def compute_log_conditionals(self, innovations: Floats, loo_innovations: Floats | None) -> Floats:
        """Return the log density of each of `innovations` given the earlier ones.

        With `loo_innovations`, return the log density of each of those given all other rows instead.
        """
        layout, squares = self.layout, innovations**2
        if loo_innovations is None:
            values, counts, distances = innovations, layout.positions, layout.sum_earlier_rows(squares)
        else:
            values, counts = loo_innovations, layout.sizes[layout.series] - 1
            distances = layout.sum_series(squares) - values**2
        degrees = self.nu + counts
        return np.asarray(stats.t.logpdf(values, degrees, 0, np.sqrt((self.nu + distances) / degrees)))

    def scale_innovations(self, innovations: Floats, is_observed: Bools, rng: np.random.Generator) -> Floats:
        """Scale the normal `innovations` by a draw from `rng`, given and except the rows `is_observed`."""
        layout = self.layout
        degrees = self.nu + np.bincount(layout.series, is_observed)
        chi_squares = rng.chisquare(degrees, (len(innovations), len(layout.sizes)))[:, layout.series]
        variances = (self.nu + layout.sum_series(is_observed * innovations**2)) / chi_squares
        return np.where(is_observed, innovations, innovations * np.sqrt(variances))


def build_student_log_kernel(layout: SeriesLayout, whitened: Tensor, nu: Tensor) -> Tensor:
    """Return terms by row that sum to the t log density of `whitened`, less the normal one at 0.

    Each series of `layout` has `nu` degrees of freedom.
    """
    sizes = make_constant(layout.sizes.astype(float))
    distances = layout.build_series_sums(pt.square(whitened))
    totals = log_gamma_ratio(nu / 2, sizes / 2) - (nu + sizes) / 2 * pt.log1p(distances / nu)
    return (totals / sizes)[layout.series]
