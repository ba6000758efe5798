"""The rows of an outcome that are censored to an interval."""

import numpy as np

from mixlang.common.arrays import Bools, Floats
from mixlang.distributions.base import Distribution, UnivariateDistribution
from mixlang.distributions.combinators import Truncated
from mixlang.ir.distributions import DistributionNode
from mixlang.ir.evaluate import evaluate_expression
from mixlang.ir.expressions import AxisData


def find_censoring_intervals(node: DistributionNode, rows: AxisData) -> tuple[Bools, Floats]:
    """Return which of `rows` are interval-censored under `node`, and the upper limit of each row."""
    if node.censoring_interval is None:
        return np.zeros(rows.size, bool), np.full(rows.size, np.inf)
    flags, limits = (evaluate_expression(expr, rows, {})[0] for expr in node.censoring_interval)
    is_flagged = np.broadcast_to(flags != 0, rows.size)
    return is_flagged, np.where(is_flagged, limits, np.inf)


def draw_in_intervals(
    distribution: Distribution, low: Floats, high: Floats, rng: np.random.Generator, draw_count: int
) -> Floats:
    """Draw from `distribution` given `low` < Y <= `high`, as `draw_count` by rows."""
    assert isinstance(distribution, UnivariateDistribution)
    truncated = Truncated(distribution, np.nextafter(low, np.inf)[None], high[None])
    return truncated.inverse_tail(-rng.standard_exponential((draw_count, len(low))), upper=False)
