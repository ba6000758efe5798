"""Builds `ordered(centered(a), b) ~ [D1, D2]`: the product of the members' priors, where they increase."""

from mixlang.common.errors import MixlangError
from mixlang.compiler.elaborate.arguments import DistributionBuilder
from mixlang.compiler.elaborate.truncation import get_support_bounds
from mixlang.compiler.resolve.program import ResolvedPrior
from mixlang.ir.distributions import MixtureNode
from mixlang.ir.expressions import Const
from mixlang.ir.model import Prior


def build_ordered_members(
    prior: ResolvedPrior, names: tuple[str, ...], builder: DistributionBuilder
) -> Prior:
    """Return the IR of `prior`, whose distribution has a child for each of `names`."""
    span, children = prior.declaration.span, prior.distribution.children
    if len(names) != len(children):
        raise MixlangError("A coded term cannot be ordered in this form.", span, "list its coded names")
    nodes = tuple(map(builder.build_distribution, children))
    for name, child, node in zip(names, children, nodes, strict=True):
        if any(get_support_bounds(node)):
            message = f"The prior of `{name}` cannot have bounds, as it is one of several ordered priors."
            raise MixlangError(message, child.span, "use one such as N or t, or leave the values unordered")
    members = tuple(Prior((name,), node, span) for name, node in zip(names, nodes, strict=True))
    is_identical = all(node == nodes[0] for node in nodes)
    envelope = nodes[0] if is_identical else MixtureNode((Const(1 / len(nodes)),) * len(nodes), nodes)
    return Prior(names, envelope, span, ordered=True, members=members)
