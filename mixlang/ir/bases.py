"""Bases: matrices that are learned from the fitted rows and evaluated again on new ones."""

from dataclasses import dataclass
from typing import Literal

type OptionValue = float | str | tuple[float | str, ...]
type FunctionRole = Literal["smooth", "gp", "monotonic"]


@dataclass(frozen=True)
class BasisSpec:
    """A basis of the registered `kind`. If `has_by`, its last input multiplies every column."""

    key: str  # in `TransformState["bases"]`
    kind: str
    options: tuple[tuple[str, OptionValue], ...] = ()
    has_by: bool = False
    by_level: str | None = None  # the level of a factor `by` outside which the basis is 0
    is_discrete: bool = False  # it cannot be evaluated between the fitted values of its inputs

    def select_discrete_inputs[T](self, args: tuple[T, ...]) -> tuple[T, ...]:
        """Return those of `args`, the inputs and then any `by`, that can take only their fitted values."""
        inputs, by = (args[:-1], args[-1:]) if self.has_by else (args, ())
        return (inputs if self.is_discrete else ()) + (by if self.by_level is not None else ())


@dataclass(frozen=True)
class FunctionTerm:
    """An unknown function `name(.)`: a basis times coefficients, which are not reported as effects."""

    name: str
    role: FunctionRole
    coefficients: tuple[str, ...]  # vectors, each over a dimension of its own
    hyperparameters: tuple[str, ...] = ()  # the parameters of the coefficients' priors
    slopes: tuple[str, ...] = ()  # the population effects of a smooth's unpenalised columns
