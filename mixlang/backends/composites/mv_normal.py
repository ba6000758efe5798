"""The lowering of `MVNormal(mean, Sigma)` and `MVStudentT(nu, mean, Sigma)`."""

from functools import cached_property
from typing import TYPE_CHECKING

from mixlang.backends.composites.base import Composite
from mixlang.common.deferred import pm, pt
from mixlang.common.log_space import LOG_SQRT_2PI, log_gamma_ratio
from mixlang.common.tensors import Condition, Tensor, combine_conditions, sum_tensors
from mixlang.distributions.base import Distribution
from mixlang.distributions.family import Density, PyMCDistribution
from mixlang.distributions.joint import MVNormal
from mixlang.ir.distributions import MVNormalNode
from mixlang.ir.expressions import Const

if TYPE_CHECKING:
    from mixlang.backends.numpy import NumPyBuilder
    from mixlang.backends.pymc.native_distributions import NativeBuilder
    from mixlang.backends.pytensor.log_density import DensityBuilder

MAX_UNROLLED_SIZE = 4  # a longer vector is solved as a matrix, which keeps the graph small


class MVNormalComposite(Composite[MVNormalNode]):
    """A multivariate normal or t whose correlation matrix is lowered as its Cholesky factor."""

    def __init__(self, node: MVNormalNode, builder: DensityBuilder) -> None:
        self.node = node
        self.lowerer = builder.lowerer
        self.sds = list(map(builder.lower_argument, node.sds))
        self.nu = builder.lower_argument(node.nu) if node.nu else None

    @classmethod
    def build_density(cls, node: MVNormalNode, builder: DensityBuilder) -> Density:
        return cls(node, builder)

    @staticmethod
    def build_numpy(node: MVNormalNode, builder: NumPyBuilder) -> Distribution:
        sds = tuple(map(builder.evaluate_expr, node.sds))
        for sd in sds:
            builder.validate_values(sd >= 0, sd, "An sd of MVNormal must be positive")
        if (nu := builder.evaluate_expr(node.nu) if node.nu else None) is not None:
            builder.validate_values(nu > 0, nu, "The `nu` of MVStudentT must be positive")
        means = tuple(map(builder.evaluate_expr, node.mean))
        return MVNormal(means, sds, builder.draws[node.correlation], nu)

    @staticmethod
    def build_pymc(node: MVNormalNode, builder: NativeBuilder) -> PyMCDistribution:
        factor = builder.lower_argument(node.sds)[..., None] * builder.lowerer.values[node.correlation]
        arguments = {"mu": builder.lower_argument(node.mean), "chol": factor}
        if node.nu:
            return pm.MvStudentT, arguments | {"nu": builder.lower_argument(node.nu)}
        return pm.MvNormal, arguments

    @cached_property
    def has_valid_arguments(self) -> Condition:
        return combine_conditions(*(each.is_positive for each in (*self.sds, self.nu) if each is not None))

    def build_log_density(self, y: list[Tensor]) -> Tensor:
        name, size, lowerer = self.node.correlation, len(y), self.lowerer
        scaled = [
            (value if mean == Const(0.0) else value - lowerer(mean)) * sd.reciprocal
            for value, mean, sd in zip(y, self.node.mean, self.sds, strict=True)
        ]
        diagonal = [lowerer.get_cholesky_entry(name, k, k) for k in range(size)]
        if size > MAX_UNROLLED_SIZE and name in lowerer.values:
            whitened = pt.linalg.solve_triangular(lowerer.values[name], pt.stack(scaled), lower=True)
            squared_distance = pt.square(whitened).sum(axis=0)
        else:
            z: list[Tensor] = []
            for row, value in enumerate(scaled):
                for column, previous in enumerate(z):
                    value = value - lowerer.get_cholesky_entry(name, row, column) * previous
                z.append(value / diagonal[row])
            squared_distance = sum_tensors([pt.square(element) for element in z])
        log_scale = sum_tensors([*map(pt.log, diagonal), *(sd.log for sd in self.sds)])
        if (nu := self.nu) is None:
            return -0.5 * squared_distance - (log_scale + size * LOG_SQRT_2PI)
        log_kernel = (-0.5 * (nu.value + size)) * pt.log1p(squared_distance * nu.reciprocal)
        return log_kernel + (log_gamma_ratio(nu.value / 2, size / 2) - log_scale - size * LOG_SQRT_2PI)
