"""The interface through which the backends lower a composite distribution node."""

from abc import abstractmethod
from typing import TYPE_CHECKING

from mixlang.distributions.base import Distribution
from mixlang.distributions.family import Density, PyMCDistribution

if TYPE_CHECKING:
    from mixlang.backends.numpy import NumPyBuilder
    from mixlang.backends.pymc.native_distributions import NativeBuilder
    from mixlang.backends.pytensor.log_density import DensityBuilder


class Composite[Node](Density):
    """The lowering of one node type to PyTensor, NumPy and PyMC. An instance is the PyTensor density."""

    @classmethod
    @abstractmethod
    def build_density(cls, node: Node, builder: DensityBuilder) -> Density:
        """Return the PyTensor density of `node`; `builder` lowers its arguments and children."""

    @staticmethod
    @abstractmethod
    def build_numpy(node: Node, builder: NumPyBuilder) -> Distribution:
        """Return the NumPy distribution of `node`; `builder` evaluates its arguments and children."""

    @staticmethod
    def build_pymc(node: Node, builder: NativeBuilder) -> PyMCDistribution | None:
        """Return PyMC's equivalent of `node`, or None if it needs a `pm.CustomDist`."""
        return None
