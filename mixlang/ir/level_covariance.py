"""A known covariance between the levels of a dimension."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from mixlang.common.arrays import Floats, Ints
from mixlang.common.labelled_matrix import LabelledMatrix
from mixlang.ir.distributions import DistributionCall, DistributionNode, MVNormalNode
from mixlang.ir.expressions import Apply, Const, Expr


@dataclass(frozen=True, eq=False)
class LevelCovariance:
    """The covariance between the levels of a normal prior, in units of the prior's variance.

    The deviations from the prior's mean are `factor` times independent ones from `Prior.distribution`.
    """

    name: str  # of the matrix in the model's text
    kind: Literal["covariance", "adjacency"]  # what that matrix holds
    matrix: LabelledMatrix  # the covariance of all its labels, fitted or not
    indices: Ints  # of the fitted levels in `matrix`
    factor: Floats  # the lower Cholesky factor over the fitted levels

    @property
    def log_determinant(self) -> float:
        """Return the log determinant of `factor`."""
        return float(np.log(np.diagonal(self.factor)).sum())

    @property
    def unrelated_sd(self) -> float:
        """Return the relative sd of a level that `matrix` lacks: its variance is the fitted levels' mean."""
        return float(np.sqrt(np.diagonal(self.matrix.values)[self.indices].mean()))

    def solve_factor(self, right_side: Floats, *, transpose: bool = False) -> Floats:
        """Return the inverse of `factor`, transposed if `transpose`, times `right_side`."""
        from scipy.linalg import solve_triangular  # slow to import

        return np.asarray(
            solve_triangular(
                self.factor, right_side, "T" if transpose else "N", lower=True, check_finite=False
            )
        )

    def scale_to_unrelated_level(self, distribution: DistributionNode) -> DistributionNode:
        """Return `distribution` for a level that `matrix` lacks."""
        factor = Const(self.unrelated_sd)

        def scale_sd(sd: Expr | None) -> Expr:
            assert sd is not None
            return Apply("*", (factor, sd))

        if isinstance(distribution, MVNormalNode):
            return replace(distribution, sds=tuple(map(scale_sd, distribution.sds)))
        (mean,) = get_normal_means(distribution)
        return DistributionCall("Normal", {"mu": mean, "sd": scale_sd(distribution.scale)})


def get_normal_means(distribution: DistributionNode) -> list[Expr]:
    """Return the mean of each entry of `distribution`, a normal or an MVNormal."""
    return [entry.location or Const(0.0) for entry in distribution.marginals or (distribution,)]
