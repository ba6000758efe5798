"""A stationary autoregression of order 1 between the levels of a parameter vector.

`Prior.distribution` is the marginal normal of a level, and `Prior.dependence` orders the levels in series.
"""

from dataclasses import dataclass

import numpy as np

from mixlang.common.arrays import Floats, Ints
from mixlang.common.deferred import pt
from mixlang.common.errors import MixlangError, Span
from mixlang.common.tensors import Tensor, make_constant
from mixlang.ir.evaluate import Draws, evaluate_expression
from mixlang.ir.expressions import AxisData, Expr
from mixlang.ir.model import Prior


@dataclass(frozen=True, eq=False)
class LatentSeries:
    """The order in time of the levels of the vector `name`, and their lag-one correlation `phi`."""

    name: str
    phi: Expr
    order: Ints  # of the levels, by series and then by time
    previous: Ints  # each level's predecessor in its series, or -1
    sources: Ints  # the first level with each level's series and time; only a new row can repeat them
    span: Span | None

    @classmethod
    def from_prior(cls, prior: Prior, axis_data: AxisData) -> LatentSeries:
        """Return the series that the dependence of `prior` forms on the levels of `axis_data`."""
        assert prior.dependence is not None
        series, times = (axis_data.values[key] for key in prior.dependence.keys)
        _, order, ranks = np.unique(np.c_[series, times], axis=0, return_index=True, return_inverse=True)
        previous = np.full(axis_data.size, -1)
        previous[order[1:]] = np.where(np.diff(series[order]) == 0, order[:-1], -1)
        return cls(
            prior.names[0], prior.dependence.structure.exprs[0], order, previous, order[ranks], prior.span
        )

    def evaluate_phi(self, draws: Draws) -> Floats:
        """Return `phi` as a column with a row for each of `draws`, or one row if it is constant."""
        return evaluate_expression(self.phi, AxisData(1), draws)

    def build_whitened(self, values: Tensor, phi: Tensor) -> tuple[Tensor, Tensor]:
        """Return `values` made independent with the same marginal sd, and the log Jacobian, at `phi`."""
        weights = phi * make_constant(1.0 * (self.previous >= 0))
        variances = (1 - weights) * (1 + weights)
        whitened = (values - weights * values[self.previous.clip(min=0)]) / pt.sqrt(variances)
        return whitened, -0.5 * pt.log(variances).sum()

    def compute_whitened(self, values: Floats, phi: Floats) -> tuple[Floats, Floats]:
        """Return the same for `values`, which are draws by levels."""
        weights = phi * (self.previous >= 0)
        variances = (1 - weights) * (1 + weights)
        whitened = (values - weights * values[:, self.previous]) / np.sqrt(variances)
        return whitened, -0.5 * np.log(variances).sum(axis=1)

    def correlate_samples(self, samples: Floats, phi: Floats, known: Floats | None = None) -> Floats:
        """Turn independent marginal `samples` of the last levels into draws given the `known` others."""
        known_count = len(self.previous) - samples.shape[1]
        if (self.previous[:known_count] >= known_count).any():
            raise MixlangError(
                f"A new time of `{self.name}` precedes a fitted time of its series, where a lag is one row.",
                self.span,
                'use a fitted time, a later time or a new series, or pass groups="none"',
            )
        values = np.hstack([samples] if known is None else [known[:, :known_count], samples])
        correlation = phi[:, 0]
        innovation_scale = np.sqrt((1 - correlation) * (1 + correlation))
        for level in self.order[(self.order >= known_count) & (self.previous[self.order] >= 0)]:
            values[:, level] = (
                correlation * values[:, self.previous[level]] + innovation_scale * values[:, level]
            )
        return values[:, self.sources[known_count:]]
