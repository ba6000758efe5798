"""The negative binomial family whose variance is proportional to its mean."""

from typing import Any

from mixlang.common.arrays import Floats
from mixlang.common.deferred import pt, stats
from mixlang.common.log_space import log_betainc, log_gamma_ratio, log_sigmoid
from mixlang.common.tensors import Tensor, is_greater, select_where
from mixlang.distributions.base import Distribution
from mixlang.distributions.families.counts import NegBinomial
from mixlang.distributions.family import Example, Family
from mixlang.distributions.signature import COUNTS, MEAN, ArgumentSpec, DistributionSpec


class NegBinomial1Family(Family):
    """The negative binomial with the variance `mean * (1 + phi)`, so that its shape is `mean / phi`."""

    spec = DistributionSpec(
        "NegBinomial1",
        (MEAN, ArgumentSpec("phi", "scale")),
        COUNTS,
        aliases=("nbinom1",),
        center="mean",
        dispersion_arguments=("phi",),
    )
    example = Example({"mean": 3.5, "phi": 1.5}, (0, 1000))

    @staticmethod
    def build_numpy(mean: Floats, phi: Floats) -> Distribution:
        return NegBinomial(mean / phi, phi)

    @staticmethod
    def build_scipy(mean: Floats, phi: Floats) -> Any:
        return stats.nbinom(mean / phi, 1 / (1 + phi))

    def _build_shape(self) -> Tensor:
        return self.args["mean"].value * self.args["phi"].reciprocal

    def _build_log_density(self, y: Tensor) -> Tensor:
        shape, log_odds = self._build_shape(), self.args["phi"].log
        # The ratio is 1 at y = 0 for any shape, including the 0 of a row without exposure.
        log_ratio = log_gamma_ratio(select_where(is_greater(y, 0), shape, 1.0), y)
        log_coefficient = log_ratio - pt.gammaln(y + 1)
        return log_coefficient + self.args["mean"].times_log(y) - (y + shape) * pt.softplus(log_odds)

    def _build_log_tail(self, y: Tensor, upper: bool) -> Tensor:
        shape, log_odds = self._build_shape(), self.args["phi"].log
        logs = log_sigmoid(log_odds), log_sigmoid(-log_odds)
        return log_betainc(y + 1, shape, *logs) if upper else log_betainc(shape, y + 1, *logs[::-1])
