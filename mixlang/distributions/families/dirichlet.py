"""The Dirichlet family."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from mixlang.common.arrays import Floats
from mixlang.common.deferred import pm, pt, stats
from mixlang.common.log_space import log_sum_exp
from mixlang.common.tensors import (
    Tensor,
    combine_conditions,
    is_greater,
    mask_log_density,
    sum_tensors,
    sums_to_one,
)
from mixlang.distributions.base import Distribution
from mixlang.distributions.discrete import compute_softmax
from mixlang.distributions.families.beta import Beta
from mixlang.distributions.family import Example, Family, PyMCDistribution
from mixlang.distributions.joint import Dirichlet
from mixlang.distributions.signature import LOGITS, PHI, ArgumentSpec, DistributionSpec, Support


class DirichletFamily(Family):
    """The Dirichlet family, on a simplex."""

    spec = DistributionSpec(
        "Dirichlet", (ArgumentSpec("alpha", "concentrations"),), Support("simplex", 0.0, 1.0, open=True)
    )
    example = Example({"alpha": (0.5, 2, 3)})

    @staticmethod
    def build_numpy(alpha: tuple[Floats, ...]) -> Distribution:
        return Dirichlet(alpha)

    @staticmethod
    def build_scipy(alpha: tuple[Floats, ...]) -> Any:
        return stats.dirichlet(alpha)

    @staticmethod
    def build_pymc(alpha: Tensor) -> PyMCDistribution:
        return pm.Dirichlet, {"a": alpha}

    @classmethod
    def compute_quantiles(
        cls, p: Floats, args: Mapping[str, Floats], lower: Floats, upper: Floats, size: int
    ) -> Floats:
        alpha = args["alpha"][:, None]
        return Beta(alpha, alpha.sum() - alpha).quantile(p)

    def _build_concentrations(self) -> list[Tensor]:
        return [arg.value for arg in self.vector_args["alpha"]]

    def _build_log_density(self, y: list[Tensor]) -> Tensor:
        alpha = self._build_concentrations()
        terms = [(a - 1) * pt.log(proportion) - pt.gammaln(a) for a, proportion in zip(alpha, y, strict=True)]
        inside = combine_conditions(*(is_greater(proportion, 0) for proportion in y), sums_to_one(y))
        return mask_log_density(inside, sum_tensors([pt.gammaln(sum_tensors(alpha)), *terms]))


class DirichletMeanFamily(DirichletFamily):
    """The Dirichlet family by its mean shares and their precision, for outcomes."""

    spec = DistributionSpec(
        "DirichletMean",
        (replace(LOGITS, synonyms=("mean", "mu")), PHI),
        DirichletFamily.spec.support,
        variant_of="Dirichlet",
        dispersion_arguments=("phi",),
    )
    example = Example({"p": (0, 0.7, -0.4), "phi": 6})

    @staticmethod
    def build_numpy(p: tuple[Floats, ...], phi: Floats) -> Distribution:  # type: ignore[override]
        return Dirichlet(tuple(phi * share for share in compute_softmax(p)))

    @staticmethod
    def build_scipy(p: tuple[Floats, ...], phi: Floats) -> Any:  # type: ignore[override]
        return stats.dirichlet([phi * share for share in compute_softmax(p)])

    def _build_concentrations(self) -> list[Tensor]:
        logits = [arg.value for arg in self.vector_args["p"]]
        log_factor = self.args["phi"].log - log_sum_exp(logits)
        return [pt.exp(logit + log_factor) for logit in logits]
