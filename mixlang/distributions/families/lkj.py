"""The LKJ family of correlation matrices."""

from collections.abc import Mapping
from math import log, pi

import numpy as np

from mixlang.common.arrays import Floats
from mixlang.common.deferred import pt
from mixlang.common.tensors import Tensor, make_constant
from mixlang.distributions.families.beta import Beta
from mixlang.distributions.family import Family
from mixlang.distributions.signature import ArgumentSpec, DistributionSpec, Support


class LKJCorrFamily(Family):
    """The density of a correlation matrix's elements below the diagonal, given its Cholesky factor.

    The order of the matrix is not an argument, so the draws come from `joint.draw_correlations`.
    """

    spec = DistributionSpec(
        "LKJCorr",
        (ArgumentSpec("eta", "scale"),),
        Support("correlation", -1.0, 1.0),
        aliases=("lkj", "lkj_corr_cholesky"),
    )

    @classmethod
    def compute_quantiles(
        cls, p: Floats, args: Mapping[str, Floats], lower: Floats, upper: Floats, size: int
    ) -> Floats:
        shape = args["eta"] - 1 + size / 2
        return 2 * Beta(shape, shape).quantile(p) - 1

    def _build_log_density(self, y: Tensor) -> Tensor:
        size, eta = y.type.shape[0], self.args["eta"].value
        # Lewandowski, Kurowicka and Joe (2009), equation 17, with the beta functions written out.
        k = np.arange(1, size)
        log_volume = (
            make_constant(k / 2 * log(pi)) + pt.gammaln(eta + make_constant((size - 1 - k) / 2))
        ).sum()
        log_volume -= (size - 1) * pt.gammaln(eta + (size - 1) / 2)
        return 2 * (eta - 1) * pt.log(y[k, k]).sum() - log_volume
