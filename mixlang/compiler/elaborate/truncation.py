"""Computes the support bounds of a distribution, and truncates it without redundant bounds."""

from collections.abc import Sequence
from math import inf

from mixlang.common.errors import MixlangError, Span
from mixlang.common.messages import format_source_span
from mixlang.distributions.spec import DISTRIBUTION_SPECS
from mixlang.ir.distributions import DistributionCall, DistributionNode, MixtureNode, TruncatedNode
from mixlang.ir.expressions import Apply, Const, Expr


def get_support_bounds(distribution: DistributionNode) -> tuple[Expr | None, Expr | None]:
    """Return the lower and upper bounds of `distribution`, with None for an unbounded side."""
    match distribution:
        case DistributionCall(name, args):
            bounds = [
                args[bound] if isinstance(bound, str) else Const(bound) if abs(bound) < inf else None
                for bound in (DISTRIBUTION_SPECS[name].support.lower, DISTRIBUTION_SPECS[name].support.upper)
            ]
            lower, upper = (None if isinstance(bound, tuple) else bound for bound in bounds)
            return lower, upper
        case TruncatedNode(base, lower, upper):
            support_lower, support_upper = get_support_bounds(base)
            return _intersect_bounds(">", lower, support_lower), _intersect_bounds("<", upper, support_upper)
        case MixtureNode(_, components):
            lowers, uppers = zip(*map(get_support_bounds, components), strict=True)
            return _unite_bounds("<", lowers), _unite_bounds(">", uppers)
    return None, None


def _intersect_bounds(comparison: str, first: Expr | None, second: Expr | None) -> Expr | None:
    if first is None or second is None or first == second:
        return first or second
    if isinstance(first, Const) and isinstance(second, Const):
        return Const((max if comparison == ">" else min)(first.value, second.value))
    return Apply("ifelse", (Apply(comparison, (first, second)), first, second))


def _unite_bounds(comparison: str, bounds: Sequence[Expr | None]) -> Expr | None:
    if len(set(bounds)) == 1:
        return bounds[0]
    numbers = [bound.value for bound in bounds if isinstance(bound, Const)]
    return Const((max if comparison == ">" else min)(numbers)) if len(numbers) == len(bounds) else None


def truncate_distribution(
    base: DistributionNode, lower: Expr | None, upper: Expr | None, span: Span | None
) -> DistributionNode:
    """Truncate `base` to `lower` and `upper`, omitting a bound that its support already implies."""
    support_lower, support_upper = get_support_bounds(base)
    for low, high in ((lower, support_upper), (support_lower, upper)):
        if isinstance(low, Const) and isinstance(high, Const) and low.value >= high.value:
            message = f"`{format_source_span(span)}` has no range of values left between its bounds."
            raise MixlangError(message, span, "use a distribution that covers the range")
    lower = None if _intersect_bounds(">", lower, support_lower) == support_lower else lower
    upper = None if _intersect_bounds("<", upper, support_upper) == support_upper else upper
    if lower is None and upper is None:
        return base
    if isinstance(base, TruncatedNode):
        return TruncatedNode(
            base.base, _intersect_bounds(">", lower, base.lower), _intersect_bounds("<", upper, base.upper)
        )
    return TruncatedNode(base, lower, upper)
