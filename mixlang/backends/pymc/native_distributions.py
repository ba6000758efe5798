"""The lookup of PyMC's own equivalent of a distribution node."""

from dataclasses import dataclass

from mixlang.backends.composites.registry import COMPOSITES
from mixlang.backends.pytensor.expressions import ExpressionLowerer
from mixlang.common.deferred import pt
from mixlang.common.tensors import Tensor
from mixlang.distributions.family import PyMCDistribution
from mixlang.distributions.registry import FAMILIES
from mixlang.ir.distributions import DistributionCall, DistributionNode
from mixlang.ir.expressions import Apply, Expr

# These round to 0 or 1 at predictors that samplers do reach, and PyMC takes the log of the rounded value.
_SATURATING_LINKS = ("Phi", "inv_cloglog")


@dataclass(frozen=True)
class NativeBuilder:
    """Converts distribution nodes to PyMC distributions, with arguments from `lowerer`."""

    lowerer: ExpressionLowerer

    def lower_argument(self, argument: Expr | tuple[Expr, ...]) -> Tensor:
        """Return `argument` as a tensor, with the elements of a tuple along the last axis."""
        if isinstance(argument, tuple):
            return pt.stack(pt.broadcast_arrays(*map(self.lowerer, argument)), axis=-1)
        return self.lowerer(argument)

    def find_distribution(self, node: DistributionNode) -> PyMCDistribution | None:
        """Return PyMC's equivalent of `node`, or None if none is accurate in the tails."""
        if not isinstance(node, DistributionCall):
            return COMPOSITES[type(node)].build_pymc(node, self)
        family, p = FAMILIES[node.name], node.get_argument("p")
        if not family.has_pymc_form() or (isinstance(p, Apply) and p.function in _SATURATING_LINKS):
            return None
        return family.build_pymc(**{name: self.lower_argument(value) for name, value in node.args.items()})


def find_native_distribution(node: DistributionNode, lowerer: ExpressionLowerer) -> PyMCDistribution | None:
    """Return PyMC's equivalent of `node` with arguments from `lowerer`, or None if there is none."""
    return NativeBuilder(lowerer).find_distribution(node)
