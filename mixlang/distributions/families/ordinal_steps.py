"""Ordinal families with a choice of link: cumulative, sequential and adjacent-category.

Each threshold is a binary step. A family combines the log probabilities of each step's two outcomes.
"""

from abc import abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import reduce
from itertools import accumulate
from math import inf
from typing import Any, ClassVar

import numpy as np

from mixlang.common.arrays import Floats
from mixlang.common.deferred import pt, stats
from mixlang.common.log_space import LOG_2, log_sum_exp
from mixlang.common.tensors import (
    Tensor,
    is_equal,
    is_greater,
    make_constant,
    select_by_index,
    select_where,
    sum_tensors,
)
from mixlang.distributions.base import log_diff_exp
from mixlang.distributions.discrete import Categorical
from mixlang.distributions.family import ArgumentCheck, Example, Family
from mixlang.distributions.ordinal_links import ORDINAL_LINKS, OrdinalLink
from mixlang.distributions.signature import ArgumentSpec, DistributionSpec, Support

_ETA = ArgumentSpec("eta")
_THETA = ArgumentSpec("theta", "thresholds", ("thresholds", "cutpoints"))
_OPTIONS = (
    ArgumentSpec("disc", "scale", optional=True),
    ArgumentSpec("link", optional=True, choices=tuple(ORDINAL_LINKS)),
    ArgumentSpec("steps", optional=True),  # the number of thresholds that a row uses
)
_STEP_ARGUMENTS = (_ETA, _THETA, ArgumentSpec("cs", "effects", optional=True), *_OPTIONS)
_CUMULATIVE_ARGUMENTS = (_ETA, replace(_THETA, constraint="ordered"), *_OPTIONS)

type Step = tuple[Any, Any]
"""The log probabilities of the lower and of the higher outcome of a step."""


def _get_link(index: Any) -> OrdinalLink:
    return list(ORDINAL_LINKS.values())[int(np.asarray(index).item())]


class _StepFamily(Family):
    """An ordinal family that a subclass defines by its rule for combining steps."""

    example = Example({"eta": 0.3, "theta": (1, -0.5, 2), "cs": (0.2, -0.4, 0.1), "disc": 1.7})
    models_higher_outcome: ClassVar[bool] = False  # whether the inverse link gives its probability

    @staticmethod
    @abstractmethod
    def _compute_log_probabilities(steps: Sequence[Step]) -> list[Floats]:
        """Return the log probability of each category, from `steps` of arrays."""

    @classmethod
    def build_numpy(cls, eta: Floats, theta: tuple[Floats, ...], **options: Any) -> Categorical:
        link, steps = _get_link(options.get("link", 0)), []
        for index, threshold in enumerate(theta):
            effect = options["cs"][index] if "cs" in options else 0.0
            distance = options.get("disc", 1.0) * (threshold - effect - eta)
            low, high = link.numpy(-distance)[::-1] if cls.models_higher_outcome else link.numpy(distance)
            is_used = index < options.get("steps", inf)
            steps.append((np.where(is_used, low, 0.0), np.where(is_used, high, -inf)))
        return Categorical(tuple(np.exp(x) for x in cls._compute_log_probabilities(steps)))

    @classmethod
    def build_scipy(cls, **args: Any) -> Any:
        probabilities = cls.build_numpy(**args).mean()
        return stats.rv_discrete(values=(range(len(probabilities)), probabilities))

    @staticmethod
    def iter_argument_checks(args: Mapping[str, Any]) -> Iterable[ArgumentCheck]:
        if "steps" in args:
            count = len(args["theta"])
            is_valid = np.isin(args["steps"], np.arange(1, count + 1))
            yield is_valid, args["steps"], f"`steps` must be a whole number from 1 to {count}"

    @property
    def _thresholds(self) -> list[Tensor]:
        thresholds = [arg.value for arg in self.vector_args["theta"]]
        if "cs" not in self.vector_args:
            return thresholds
        return [x - effect.value for x, effect in zip(thresholds, self.vector_args["cs"], strict=True)]

    @property
    def _step_count(self) -> Tensor:
        return self.args["steps"].value if "steps" in self.args else len(self.vector_args["theta"])

    def _build_step(self, threshold: Tensor) -> Step:
        link = _get_link(self.evaluate_data(self.args["link"]) if "link" in self.args else 0)
        distance = threshold - self.args["eta"].value
        distance = self.args["disc"].value * distance if "disc" in self.args else distance
        if self.models_higher_outcome:
            high, low = link.pytensor(-distance)
            return low, high
        return link.pytensor(distance)

    def build_log_density(self, y: Tensor) -> Tensor:
        return select_where(is_greater(y, self._step_count), -inf, self._build_log_density(y))


class _SequentialFamily(_StepFamily):
    """The value is the first step whose outcome is the lower one."""

    @staticmethod
    def _compute_log_probabilities(steps: Sequence[Step]) -> list[Floats]:
        log_reached = accumulate((high for _, high in steps), initial=np.zeros(()))
        return [x + low for x, low in zip(log_reached, [*(low for low, _ in steps), 0.0], strict=True)]

    def _build_log_density(self, y: Tensor) -> Tensor:
        terms = []
        for index, (low, high) in enumerate(map(self._build_step, self._thresholds)):
            term = select_where(is_greater(y, index), high, select_where(is_equal(y, index), low, 0.0))
            terms.append(select_where(is_greater(self._step_count, index), term, 0.0))
        return sum_tensors(terms)


class StoppingRatioFamily(_SequentialFamily):
    """P(Y = k | Y >= k) = F(disc * (theta[k] - cs[k] - eta))."""

    spec = DistributionSpec("StoppingRatio", _STEP_ARGUMENTS, Support("category"), aliases=("sratio",))


class ContinuationRatioFamily(_SequentialFamily):
    """P(Y > k | Y >= k) = F(disc * (eta + cs[k] - theta[k]))."""

    spec = DistributionSpec("ContinuationRatio", _STEP_ARGUMENTS, Support("category"), aliases=("cratio",))
    models_higher_outcome = True


class AdjacentCategoryFamily(_StepFamily):
    """P(Y = k + 1 | Y is k or k + 1) = F(disc * (eta + cs[k] - theta[k]))."""

    spec = DistributionSpec("AdjacentCategory", _STEP_ARGUMENTS, Support("category"), aliases=("acat",))
    models_higher_outcome = True

    @staticmethod
    def _compute_log_probabilities(steps: Sequence[Step]) -> list[Floats]:
        log_odds = (np.minimum(high - low, 1e300) for low, high in steps)
        logits = list(accumulate(log_odds, initial=np.zeros(())))
        largest = reduce(np.maximum, logits)
        log_total = np.log(sum(np.exp(x - largest) for x in logits))
        return [x - largest - log_total for x in logits]

    def _build_log_density(self, y: Tensor) -> Tensor:
        log_odds = (high - low for low, high in map(self._build_step, self._thresholds))
        logits = list(accumulate(log_odds, initial=make_constant(0.0)))
        used = [select_where(is_greater(index, self._step_count), -inf, x) for index, x in enumerate(logits)]
        return select_by_index(y, logits) - log_sum_exp(used)


class CumulativeFamily(_StepFamily):
    """P(Y <= k) = F(disc * (theta[k] - eta))."""

    spec = DistributionSpec("Cumulative", _CUMULATIVE_ARGUMENTS, Support("category"))
    example = Example({"eta": 0.3, "theta": (-1, 0.5, 2), "disc": 1.7})

    @staticmethod
    def _compute_log_probabilities(steps: Sequence[Step]) -> list[Floats]:
        bottom, top = (np.array(-inf), np.zeros(())), (np.zeros(()), np.array(-inf))
        return [
            np.where(below[0] < -LOG_2, log_diff_exp(above[0], below[0]), log_diff_exp(below[1], above[1]))
            for below, above in zip([bottom, *steps], [*steps, top], strict=True)
        ]

    def _build_log_density(self, y: Tensor) -> Tensor:
        theta = self._thresholds
        below = self._build_step(select_by_index(y, [theta[0], *theta]))
        above = self._build_step(select_by_index(y, [*theta, theta[-1]]))
        # Subtract in the smaller tail, which is the precise one.
        is_last = pt.ge(y, self._step_count)
        is_interior = (y > 0) & ~is_last
        is_mirrored = is_last | (is_interior & (below[0] > -LOG_2))
        larger, smaller = (
            pt.switch(is_mirrored, below[1], above[0]),
            pt.switch(is_mirrored, above[1], below[0]),
        )
        return larger + pt.log1mexp(select_where(is_interior, smaller - larger, -inf))


class HurdleCumulativeFamily(CumulativeFamily):
    """The first category has probability `hu`, and the others follow a cumulative family."""

    spec = DistributionSpec(
        "HurdleCumulative",
        (ArgumentSpec("hu", "probability"), *_CUMULATIVE_ARGUMENTS),
        Support("category"),
        unranked_category_count=1,
    )
    example = Example({"hu": 0.2, **CumulativeFamily.example.args})

    @classmethod
    def build_numpy(cls, eta: Floats, theta: tuple[Floats, ...], **options: Any) -> Categorical:
        ranked = super().build_numpy(eta, theta, **options).probabilities
        return Categorical((options["hu"], *((1 - options["hu"]) * p for p in ranked)))

    def build_log_density(self, y: Tensor) -> Tensor:
        hu, rank = self.args["hu"], pt.maximum(y - 1, 0)
        return select_where(is_equal(y, 0), hu.log, hu.log1m + super().build_log_density(rank))
