"""The declarative part of a family: its names, arguments, support and capabilities."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from math import inf
from typing import Literal

type Constraint = Literal[
    "real",
    "scale",  # a scale, shape or degrees of freedom: a parameter used here is truncated at 0
    "positive",  # a mean or rate: an unbounded parameter needs a link
    "probability",
    "count",  # non-negative integers computed from data
    "ordered",
    "thresholds",  # one for each step between categories, in any order
    "effects",  # a vector with an entry for each threshold
    "simplex",  # the weights of the splines on the argument `knots`
    "knots",  # increasing constants
    "function",  # an expression with a free variable
    "concentrations",  # a vector of positive numbers
    "softmax",  # logits; probabilities known to sum to 1 are passed as their logs
]
VECTOR_CONSTRAINTS: frozenset[Constraint] = frozenset(
    {"ordered", "thresholds", "effects", "simplex", "knots", "concentrations", "softmax"}
)

type Formula = str | float | tuple[str, *tuple[Formula, ...]]
"""An argument's name, a number, or a function's name and its operands: `("/", "shape", "rate")`."""


@dataclass(frozen=True)
class ArgumentSpec:
    """One argument of a family."""

    name: str
    constraint: Constraint = "real"
    synonyms: tuple[str, ...] = ()
    powers: Mapping[str, float] = field(default_factory=dict)  # the argument is `keyword's value ^ power`
    optional: bool = False
    choices: tuple[str, ...] = ()  # the value is one of these strings, and is stored as its index

    @property
    def keywords(self) -> dict[str, float]:
        """Return the power that converts the value of each accepted keyword to this argument."""
        return {**dict.fromkeys((self.name, *self.synonyms), 1.0), **self.powers}


@dataclass(frozen=True)
class Support:
    """The values of a family. A bound is a number or an argument's name; `open` excludes both bounds.

    A value of kind "category" is coded 0, 1, ... A "decision" is a time within the bounds, and 0 or 1.
    """

    kind: Literal["real", "integer", "category", "counts", "simplex", "decision", "correlation"] = "real"
    lower: float | str = -inf
    upper: float | str = inf
    open: bool = False


@dataclass(frozen=True)
class DistributionSpec:
    """What the compiler and the results know about a family.

    A parameterization that differs by more than a power, such as `Gamma(mean=, shape=)`, is a family of its
    own ("GammaMean") whose `variant_of` names the positional form.
    """

    name: str
    arguments: tuple[ArgumentSpec, ...]
    support: Support = Support()
    aliases: tuple[str, ...] = ()
    location: str | None = None  # Y is `location + scale * z`, for a z that depends on neither
    scale: str | None = None
    variant_of: str | None = None
    zero_at: int | None = None  # index of the redundant 0 in `HalfCauchy(0, 1)`
    half_family: str | None = None  # this family at location 0, truncated below at 0
    center: Formula | None = None  # the mean or median of a family that has no location
    log_location_scale: tuple[str, str] | None = None  # the location and scale of a normal log(Y)
    shifted_log_arguments: tuple[str, str, str] | None = None  # those of a normal log(Y - shift), and shift
    # For a bounded support: the mode of log(Y) or logit(Y), and the sd of its normal approximation.
    unconstrained_approximation: tuple[Formula, Formula] | None = None
    dispersion_arguments: tuple[str, ...] = ()  # those on which the mean does not depend
    point_masses: tuple[float, ...] = ()  # of a family that is otherwise continuous
    unranked_category_count: int = 0  # the first categories of an ordinal family that need no threshold
    has_cdf: bool = True
    is_normal: bool = False
    is_symmetric: bool = False  # about its location
    is_uniform: bool = False  # the density is constant on the support
    is_improper: bool = False
    has_heavy_tails: bool = False  # polynomial on both sides
    is_circular: bool = False  # a value is an angle in radians
    has_kink: bool = False  # the log density has no derivative at the location

    @property
    def display_name(self) -> str:
        """Return the name under which users call the family."""
        return self.variant_of or self.name

    @property
    def is_discrete(self) -> bool:
        """Return whether the values are integers or categories."""
        return self.support.kind in ("integer", "category", "counts")

    @property
    def is_univariate(self) -> bool:
        """Return whether a value is one real number or integer."""
        return self.support.kind in ("real", "integer")

    @property
    def is_joint(self) -> bool:
        """Return whether a value is a vector or a matrix."""
        return self.support.kind in ("counts", "simplex", "decision", "correlation")

    @property
    def is_binary(self) -> bool:
        """Return whether the only values are 0 and 1."""
        return self.support == Support("integer", 0.0, 1.0)

    @property
    def has_categories(self) -> bool:
        """Return whether a value is the index of a category."""
        return self.support.kind == "category"

    @property
    def is_ordinal(self) -> bool:
        """Return whether the values are ordered categories."""
        constraints = {argument.constraint for argument in self.arguments}
        return self.has_categories and bool(constraints & {"ordered", "thresholds"})

    @property
    def is_custom(self) -> bool:
        """Return whether the model itself gives the density, as an argument."""
        return any(argument.constraint == "function" for argument in self.arguments)

    @property
    def trials(self) -> str | None:
        """Return the name of the argument that counts the trials, if there is one."""
        return next((argument.name for argument in self.arguments if argument.constraint == "count"), None)

    @property
    def can_truncate(self) -> bool:
        """Return whether `T[lower, upper]` applies to the family."""
        return self.is_univariate

    @property
    def can_censor(self) -> bool:
        """Return whether the family has tail probabilities."""
        return self.is_univariate and not self.is_improper

    @property
    def signature(self) -> str:
        """Return the call as messages show it: `Gamma(mean=, shape=)`."""
        parts = [
            argument.name
            + "=" * (argument.optional or (bool(self.variant_of) and argument.name != self.trials))
            for argument in self.arguments
        ]
        return f"{self.display_name}({', '.join(parts)})"


# Supports and arguments that several families share.
POSITIVE = Support(lower=0.0, open=True)
NON_NEGATIVE = Support(lower=0.0)
UNIT_INTERVAL = Support(lower=0.0, upper=1.0, open=True)
COUNTS = Support("integer", 0.0)
COUNTS_TO_N = Support("integer", 0.0, "n")

VARIANCE_POWERS = {"var": 0.5, "variance": 0.5, "precision": -0.5}
MU = ArgumentSpec("mu", synonyms=("mean", "location", "loc"))
MODE = ArgumentSpec("mu", synonyms=("location", "loc"))  # a location that is not the mean
SD = ArgumentSpec("sd", "scale", ("sigma", "scale"), VARIANCE_POWERS)
SCALE = ArgumentSpec("scale", "scale", ("sigma",))
NU = ArgumentSpec("nu", "scale", ("df",))
SHAPE = ArgumentSpec("shape", "scale", ("alpha",))
MEAN = ArgumentSpec("mean", "positive", ("mu",))
MEAN_PROBABILITY = ArgumentSpec("mean", "probability", ("mu",))
PHI = ArgumentSpec("phi", "scale", ("kappa", "precision"))
SHAPE_A = ArgumentSpec("a", "scale", ("alpha", "shape1"))
SHAPE_B = ArgumentSpec("b", "scale", ("beta", "shape2"))
TRIALS = ArgumentSpec("n", "count", ("size", "trials"))
PROBABILITY = ArgumentSpec("p", "probability", ("prob",))
LOGITS = ArgumentSpec("p", "softmax", ("prob",))
