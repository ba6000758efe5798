"""An ordered prior whose members differ in their distribution or their centring."""

import numpy as np

from mixlang.ir.distributions import DistributionNode, MixtureNode
from mixlang.ir.expressions import AxisData, Data, Expr
from mixlang.ir.model import Prior


def get_shifts(prior: Prior) -> list[Expr | None]:
    """Return the centring shift of each name of `prior`."""
    return [member.shift for member in prior.members] or [prior.shift] * len(prior.names)


def has_identical_members(prior: Prior) -> bool:
    """Return whether every member of `prior` has the same distribution."""
    return all(member.distribution == prior.distribution for member in prior.members)


def build_elementwise_distribution(prior: Prior) -> tuple[DistributionNode, AxisData]:
    """Return a node that is the distribution of member k of `prior` at element k, and the element axis."""
    size = len(prior.members)
    indicators = {f"#member {index}": row for index, row in enumerate(np.eye(size))}
    components = tuple(member.distribution for member in prior.members)
    return MixtureNode(tuple(map(Data, indicators)), components), AxisData(size, indicators)
