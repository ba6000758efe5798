"""The ordered beta family of Kubinec (2023), for proportions that can be exactly 0 or 1."""

import numpy as np

from mixlang.common.arrays import Floats
from mixlang.common.deferred import pt, special
from mixlang.common.log_space import log_sigmoid
from mixlang.common.tensors import Tensor, is_equal, select_where
from mixlang.distributions.base import ONE, ZERO, Distribution
from mixlang.distributions.combinators import Mixture, PointMass
from mixlang.distributions.families.beta import Beta, BetaMeanFamily
from mixlang.distributions.family import Example, Family
from mixlang.distributions.signature import PHI, ArgumentSpec, DistributionSpec, Support


class OrderedBetaFamily(Family):
    """A logistic variable around `logit(mu)` selects 0, a beta value with the mean `mu`, or 1.

    Its thresholds are `cutzero` and `cutzero + cutwidth`.
    """

    spec = DistributionSpec(
        "OrderedBeta",
        (ArgumentSpec("mu", "probability"), PHI, ArgumentSpec("cutzero"), ArgumentSpec("cutwidth", "scale")),
        Support(lower=0.0, upper=1.0),
        aliases=("ordbeta",),
        dispersion_arguments=("phi",),
        point_masses=(0.0, 1.0),
        has_cdf=False,
    )
    example = Example({"mu": 0.3, "phi": 10, "cutzero": -2, "cutwidth": 3})

    @staticmethod
    def build_numpy(mu: Floats, phi: Floats, cutzero: Floats, cutwidth: Floats) -> Distribution:
        excess = special.logit(mu) - cutzero
        interior = special.expit(excess) * special.expit(cutwidth - excess) * -np.expm1(-cutwidth)
        weights = (special.expit(-excess), special.expit(excess - cutwidth), interior)
        return Mixture(weights, (PointMass(ZERO), PointMass(ONE), Beta(mu * phi, (1 - mu) * phi)))

    def _build_log_density(self, y: Tensor) -> Tensor:
        mu, width = self.args["mu"], self.args["cutwidth"].value
        excess = mu.log - mu.log1m - self.args["cutzero"].value
        is_zero, is_one = is_equal(y, 0), is_equal(y, 1)
        # Keep log(0) out of the branch that is not taken: PyTensor's gradient would make it NaN.
        interior = select_where(is_zero, 0.5, select_where(is_one, 0.5, y))
        beta = BetaMeanFamily({"mean": mu, "phi": self.args["phi"]}, {}, self.evaluate_data)
        log_weight = log_sigmoid(excess) + log_sigmoid(width - excess) + pt.log1mexp(-width)
        return select_where(
            is_zero,
            log_sigmoid(-excess),
            select_where(is_one, log_sigmoid(excess - width), log_weight + beta.build_log_density(interior)),
        )
