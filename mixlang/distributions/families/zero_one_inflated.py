"""The zero-one-inflated beta family."""

from mixlang.common.arrays import Floats
from mixlang.common.tensors import Tensor, is_equal, select_where
from mixlang.distributions.base import ONE, ZERO, Distribution
from mixlang.distributions.combinators import Mixture, PointMass
from mixlang.distributions.families.beta import Beta, BetaMeanFamily
from mixlang.distributions.family import Example, Family
from mixlang.distributions.signature import MEAN_PROBABILITY, PHI, ArgumentSpec, DistributionSpec, Support


class ZeroOneInflatedBetaFamily(Family):
    """With probability `zoi` the value is 0 or 1, and then 1 with probability `coi`; otherwise it is beta."""

    spec = DistributionSpec(
        "ZeroOneInflatedBeta",
        (MEAN_PROBABILITY, PHI, ArgumentSpec("zoi", "probability"), ArgumentSpec("coi", "probability")),
        Support(lower=0.0, upper=1.0),
        dispersion_arguments=("phi",),
        point_masses=(0.0, 1.0),
        has_cdf=False,
    )
    example = Example({"mean": 0.3, "phi": 10, "zoi": 0.2, "coi": 0.6})

    @staticmethod
    def build_numpy(mean: Floats, phi: Floats, zoi: Floats, coi: Floats) -> Distribution:
        components = (PointMass(ZERO), PointMass(ONE), Beta(mean * phi, (1 - mean) * phi))
        return Mixture((zoi * (1 - coi), zoi * coi, 1 - zoi), components)

    def _build_log_density(self, y: Tensor) -> Tensor:
        zoi, coi = self.args["zoi"], self.args["coi"]
        is_zero, is_one = is_equal(y, 0), is_equal(y, 1)
        # Keep log(0) out of the branch that is not taken: PyTensor's gradient would make it NaN.
        interior = select_where(is_zero, 0.5, select_where(is_one, 0.5, y))
        log_beta = BetaMeanFamily(self.args, {}, self.evaluate_data).build_log_density(interior)
        return select_where(
            is_zero, zoi.log + coi.log1m, select_where(is_one, zoi.log + coi.log, zoi.log1m + log_beta)
        )
