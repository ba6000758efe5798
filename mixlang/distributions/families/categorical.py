"""The families of unordered categories: categorical and multinomial."""

from typing import Any

from mixlang.common.arrays import Floats
from mixlang.common.deferred import pm, pt, special, stats
from mixlang.common.log_space import log_softmax_denominator
from mixlang.common.tensors import (
    Tensor,
    is_equal,
    mask_log_density,
    select_by_index,
    select_where,
    sum_tensors,
)
from mixlang.distributions.base import Distribution
from mixlang.distributions.discrete import Categorical, compute_softmax
from mixlang.distributions.family import Example, Family, PyMCDistribution
from mixlang.distributions.joint import Multinomial
from mixlang.distributions.signature import LOGITS, TRIALS, DistributionSpec, Support


class CategoricalFamily(Family):
    """The categorical family; `p` holds logits."""

    spec = DistributionSpec("Categorical", (LOGITS,), Support("category"))
    example = Example({"p": (0, 0.5, -1)})

    @staticmethod
    def build_numpy(p: tuple[Floats, ...]) -> Distribution:
        return Categorical(compute_softmax(p))

    @staticmethod
    def build_scipy(p: tuple[Floats, ...]) -> Any:
        return stats.rv_discrete(values=(range(len(p)), special.softmax(p)))

    @staticmethod
    def build_pymc(p: Tensor) -> PyMCDistribution:
        return pm.Categorical, {"logit_p": p}

    def _build_log_density(self, y: Tensor) -> Tensor:
        logits = [arg.value for arg in self.vector_args["p"]]
        return select_by_index(y, logits) - log_softmax_denominator(logits)


class MultinomialFamily(Family):
    """The multinomial family; `p` holds logits."""

    spec = DistributionSpec("Multinomial", (TRIALS, LOGITS), Support("counts", 0.0, "n"))
    example = Example({"n": 9, "p": (0, 0.5, -1)})

    @staticmethod
    def build_numpy(n: Floats, p: tuple[Floats, ...]) -> Distribution:
        return Multinomial(n, compute_softmax(p))

    @staticmethod
    def build_scipy(n: Floats, p: tuple[Floats, ...]) -> Any:
        return stats.multinomial(n, special.softmax(p))

    @staticmethod
    def build_pymc(n: Tensor, p: Tensor) -> PyMCDistribution:
        return pm.Multinomial, {"n": n, "p": pt.special.softmax(p, axis=-1)}

    def _build_log_density(self, y: list[Tensor]) -> Tensor:
        n, logits = self.args["n"].value, [arg.value for arg in self.vector_args["p"]]
        log_coefficient = pt.gammaln(n + 1) - sum_tensors([pt.gammaln(count + 1) for count in y])
        weighted = [
            select_where(is_equal(count, 0), 0.0, count * z) for count, z in zip(y, logits, strict=True)
        ]
        return mask_log_density(
            is_equal(sum_tensors(y), n),
            log_coefficient + sum_tensors(weighted) - n * log_softmax_denominator(logits),
        )
