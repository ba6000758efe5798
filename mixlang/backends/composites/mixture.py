"""The lowering of `Mixture(weights, D1, D2, ...)`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from mixlang.backends.composites.base import Composite
from mixlang.common.deferred import pm
from mixlang.common.log_space import log_sum_exp
from mixlang.common.tensors import Condition, Tensor, combine_conditions, sums_to_one
from mixlang.distributions.base import Distribution, UnivariateDistribution
from mixlang.distributions.combinators import JointMixture, Mixture
from mixlang.distributions.family import Density, PyMCDistribution
from mixlang.ir.distributions import MixtureNode

if TYPE_CHECKING:
    from mixlang.backends.numpy import NumPyBuilder
    from mixlang.backends.pymc.native_distributions import NativeBuilder
    from mixlang.backends.pytensor.arguments import LoweredArgument
    from mixlang.backends.pytensor.log_density import DensityBuilder


class MixtureComposite(Composite[MixtureNode]):
    """A finite mixture."""

    def __init__(self, weights: Sequence[LoweredArgument], components: Sequence[Density]) -> None:
        self.terms = list(zip(weights, components, strict=True))
        self.is_discrete = all(component.is_discrete for component in components)

    @classmethod
    def build_density(cls, node: MixtureNode, builder: DensityBuilder) -> Density:
        weights = list(map(builder.lower_argument, node.weights))
        return cls(weights, list(map(builder.build_density, node.components)))

    @staticmethod
    def build_numpy(node: MixtureNode, builder: NumPyBuilder) -> Distribution:
        weights = tuple(builder.evaluate_probability(weight, "A mixture's weight") for weight in node.weights)
        total = np.asarray(sum(weights))
        builder.validate_values(np.abs(total - 1) < 1e-6, total, "The sum of a mixture's weights must be 1")
        components = tuple(map(builder.build_distribution, node.components))
        if univariate := tuple(part for part in components if isinstance(part, UnivariateDistribution)):
            return Mixture(weights, univariate)
        return JointMixture(weights, components)

    @staticmethod
    def build_pymc(node: MixtureNode, builder: NativeBuilder) -> PyMCDistribution | None:
        spec = node.components[0].family_spec
        if not (spec and spec.is_joint):
            return None
        components = [
            cls.dist(**args) for cls, args in filter(None, map(builder.find_distribution, node.components))
        ]
        return pm.Mixture, {"w": builder.lower_argument(node.weights), "comp_dists": components}

    @property
    def has_valid_arguments(self) -> Condition:
        conditions = (
            combine_conditions(weight.is_non_negative, component.has_valid_arguments)
            for weight, component in self.terms
        )
        return combine_conditions(sums_to_one([weight.value for weight, _ in self.terms]), *conditions)

    def build_log_density(self, y: Tensor) -> Tensor:
        return log_sum_exp([weight.log + component.build_log_density(y) for weight, component in self.terms])

    def build_log_tail(self, y: Tensor, upper: bool, strict: bool = False) -> Tensor:
        return log_sum_exp(
            [weight.log + component.build_log_tail(y, upper, strict) for weight, component in self.terms]
        )
