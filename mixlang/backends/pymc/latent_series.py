"""The PyMC variable of a parameter vector whose levels follow an autoregression."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from mixlang.backends.dependence.latent_series import LatentSeries
from mixlang.backends.pytensor.expressions import ExpressionLowerer
from mixlang.common.arrays import Floats
from mixlang.common.tensors import Tensor
from mixlang.distributions.family import PyMCDistribution
from mixlang.ir.model import Prior


def build_latent_series(prior: Prior, lowerer: ExpressionLowerer) -> tuple[list[Tensor], PyMCDistribution]:
    """Return the positional parameters, class and options of the `pm.CustomDist` of the dependent `prior`."""
    series, size = LatentSeries.from_prior(prior, lowerer.axis_data), lowerer.axis_data.size
    assert prior.distribution.scale is not None

    def build_logp(value: Tensor, phi: Tensor, sd: Tensor) -> Tensor:
        whitened, log_jacobian = series.build_whitened(value, phi)
        return pm.logp(pm.Normal.dist(0, sd), whitened).sum() + log_jacobian

    def draw_values(phi: Floats, sd: Floats, rng: np.random.Generator, size: Any) -> Floats:
        return series.correlate_samples(rng.normal(0, sd).reshape(1, -1), phi.reshape(1, -1)).reshape(
            sd.shape
        )

    # PyMC reads the length of the vector from a parameter.
    inputs = [pt.broadcast_to(lowerer(expr), (size,)) for expr in (series.phi, prior.distribution.scale)]
    return inputs, (pm.CustomDist, {"logp": build_logp, "random": draw_values, "signature": "(k),(k)->(k)"})
