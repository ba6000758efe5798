"""Writes what a mixture family adds to its components: the weights, and the order of the intercepts."""

from collections.abc import Callable, Mapping

from mixlang.common.errors import MixlangError
from mixlang.formulas.families import AuxiliaryParameter, FormulaFamily
from mixlang.formulas.name_allocator import NameAllocator, format_name
from mixlang.formulas.priors import PriorMatcher, PriorSelector
from mixlang.formulas.term_algebra import RightSide

_UNORDERED_FIX = 'keep the intercepts, or write `mixture(..., order="none")`'


class MixtureWriter:
    """Writes the weights of the mixture `family`, and collects the priors of its ordered intercepts."""

    def __init__(self, family: FormulaFamily, names: NameAllocator, priors: PriorMatcher) -> None:
        self._family, self._names, self._priors = family, names, priors
        self.weight_names = [f"theta{index + 1}" for index in range(len(family.components))]
        self._intercept_priors: list[tuple[str, str]] = []
        self.definitions: list[str] = []
        self.priors: list[tuple[str, str]] = []

    def validate_intercept(self, right: RightSide) -> None:
        """Raise if the components are ordered by their intercepts and the mean `right` has none."""
        if self._family.is_ordered and (right.has_uncentered_intercept or not right.population.has_intercept):
            message = "The components of this mixture are identified by the order of their intercepts."
            raise MixlangError(message, right.population.span, _UNORDERED_FIX)

    def write_intercept_priors(self, name: str, distribution: str, has_slopes: bool) -> list[tuple[str, str]]:
        """Record the prior of the intercept `name`, and return the joint prior after the last one."""
        self._intercept_priors.append((f"centered({name})" if has_slopes else name, distribution))
        if len(self._intercept_priors) < len(self._family.components):
            return []
        targets, distributions = zip(*self._intercept_priors, strict=True)
        joint = distribution if len(set(distributions)) == 1 else f"[{', '.join(distributions)}]"
        return [(f"ordered({', '.join(targets)})", joint)]

    def write_weights(
        self,
        right_sides: Mapping[str, RightSide],
        define_auxiliary: Callable[[AuxiliaryParameter, RightSide], str],
    ) -> str:
        """Return the weights: a simplex, or a softmax of the predictors among `right_sides`."""
        predicted = [name for name in self.weight_names if name in right_sides]
        if not predicted:
            simplex = self._allocate_name("theta")
            self.priors.append((simplex, self._priors.assign_prior(PriorSelector("theta"), "Dirichlet(1)")))
            for number, name in enumerate(self.weight_names, 1):
                self.definitions.append(f"{self._allocate_name(name)} = {simplex}[{number}]")
            return simplex
        if len(predicted) != len(self.weight_names) - 1:
            raise MixlangError(
                f"{len(predicted)} of the {len(self.weight_names)} weights of the mixture have a formula.",
                right_sides[predicted[0]].population.span,
                "give one to every weight but one, which is the reference",
            )
        logits = (
            define_auxiliary(AuxiliaryParameter(name, "", "identity", "Logistic(0, 1)"), right_sides[name])
            if name in predicted
            else "0"
            for name in self.weight_names
        )
        return f"softmax({', '.join(logits)})"

    def _allocate_name(self, name: str) -> str:
        return format_name(*self._names.allocate_parameter_name(self._names.allocate_column_name(name)))
