"""Lowering of distribution nodes to NumPy, over draws by rows. Nothing here imports PyTensor."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from mixlang.backends.composites.registry import COMPOSITES
from mixlang.common.arrays import Bools, Floats
from mixlang.common.errors import MixlangError, Span
from mixlang.distributions.base import Distribution, UnivariateDistribution
from mixlang.distributions.registry import FAMILIES
from mixlang.distributions.signature import ArgumentSpec
from mixlang.functions.registry import FUNCTIONS
from mixlang.ir.distributions import DistributionCall, DistributionNode, iter_argument_exprs
from mixlang.ir.evaluate import Draws, evaluate_expression
from mixlang.ir.expressions import AxisData, Expr, is_scalar
from mixlang.ir.free_variable import substitute_variable

MAX_PROPOSALS = 2000


def build_numpy_distribution(
    node: DistributionNode, axis_data: AxisData, draws: Draws, span: Span | None = None
) -> Distribution:
    """Return `node`, uncensored, at each of `draws` and each row of `axis_data`. An error points at `span`.

    Call this and the result's methods under `np.errstate(all="ignore")`.
    """
    return NumPyBuilder(axis_data, draws, span).build_distribution(node)


def compute_prior_quantiles(node: DistributionNode, probs: Sequence[float] | Floats, size: int = 2) -> Floats:
    """Return the quantiles `probs` of `node`, whose arguments are constants; infinite if it is improper.

    For a correlation matrix of order `size` they are those of one correlation; for a simplex there is a row
    for each component.
    """
    p, builder, base = np.asarray(probs, float), NumPyBuilder(AxisData(1), {}, None), node.untruncated
    if node.is_improper:
        return np.where(p < 0.5, -np.inf, np.inf)
    with np.errstate(all="ignore"):
        if not isinstance(base, DistributionCall) or not (base.is_joint or base.is_improper):
            return builder.build_univariate(node).quantile(p).reshape(p.shape)
        args = {
            name: np.squeeze(
                [builder.evaluate_expr(x) for x in (value if isinstance(value, tuple) else [value])]
            )
            for name, value in base.args.items()
        }
        lower, upper = (
            np.array(default) if bound is None else builder.evaluate_expr(bound).squeeze()
            for bound, default in zip(node.truncation_bounds, (-np.inf, np.inf), strict=True)
        )
        return FAMILIES[base.name].compute_quantiles(p, args, lower, upper, size)


def get_plausible_range(node: DistributionNode) -> tuple[float, float]:
    """Return the central 99.9% of `node`, whose arguments are constants.

    A side on which the density does not fall, as at 0 for a half-normal, has an infinite limit.
    """
    tail = 0.0005
    low, next_low, *quartiles, next_high, high = compute_prior_quantiles(
        node, [tail, 2 * tail, 0.25, 0.75, 1 - 2 * tail, 1 - tail]
    )
    with np.errstate(invalid="ignore"):
        spacing = 3 * tail * (quartiles[1] - quartiles[0]) / 0.5  # at a third of the central density
        return low if next_low - low > spacing else -np.inf, high if high - next_high > spacing else np.inf


def draw_ordered(
    node: DistributionNode, propose: Callable[[], Floats], fixed_values: Floats, span: Span | None = None
) -> Floats:
    """Draw increasing vectors from `node` by rejection. `propose` returns independent draws by elements.

    An element is held at its entry of `fixed_values`, unless that is NaN.
    """
    is_free, proposals = np.isnan(fixed_values), propose()
    values, pending = np.empty_like(proposals), np.ones(len(proposals), bool)
    for _ in range(MAX_PROPOSALS):
        if is_identically_distributed(node):  # sorting is then exact, and avoids nearly all rejections
            proposals[:, is_free] = np.sort(proposals[:, is_free])
        proposals = np.where(is_free, proposals, fixed_values)
        accepted = pending & (np.diff(proposals) >= 0).all(axis=1)
        values[accepted] = proposals[accepted]
        if not (pending := pending & ~accepted).any():
            return values
        proposals = propose()
    raise MixlangError(
        "This prior so rarely puts its values in order that it cannot be drawn from.",
        span,
        "centre the priors on increasing values, or choose a value for every element",
    )


def is_identically_distributed(node: DistributionNode) -> bool:
    """Return whether all the elements of a vector with the prior `node` have the same distribution."""
    return all(map(is_scalar, iter_argument_exprs(node)))


@dataclass(frozen=True, eq=False)
class NumPyBuilder:
    """Evaluates and validates the arguments of distribution nodes. An error points at `span`."""

    axis_data: AxisData
    draws: Draws
    span: Span | None

    def evaluate_expr(self, expr: Expr) -> Floats:
        """Return `expr` as an array of draws by rows."""
        return evaluate_expression(expr, self.axis_data, self.draws)

    def evaluate_probability(self, expr: Expr, label: str) -> Floats:
        """Return `expr`, validated as a probability. An error refers to it as `label`."""
        p = self.evaluate_expr(expr)
        self.validate_values((p >= 0) & (p <= 1), p, f"{label} must be from 0 to 1")
        return p

    def validate_values(self, is_valid: Bools, values: Floats, requirement: str) -> None:
        """Raise an error with `requirement` and the first of `values` at which `is_valid` is false."""
        if not is_valid.all():
            invalid_value = np.broadcast_to(values, is_valid.shape)[~is_valid][0]
            raise MixlangError(
                f"{requirement}, but for some rows and parameter values it is {invalid_value:.4g}.",
                self.span,
                "keep it in range with a link such as `log` or `logit`, or with narrower priors",
            )

    def build_distribution(self, node: DistributionNode) -> Distribution:
        """Return the NumPy distribution of `node`."""
        if isinstance(node, DistributionCall):
            return self._build_family(node)
        return COMPOSITES[type(node)].build_numpy(node, self)

    def build_univariate(self, node: DistributionNode) -> UnivariateDistribution:
        """Return the NumPy distribution of a `node` that the compiler has checked to be scalar."""
        distribution = self.build_distribution(node)
        assert isinstance(distribution, UnivariateDistribution)
        return distribution

    def _build_family(self, call: DistributionCall) -> Distribution:
        if call.is_improper:
            raise MixlangError(
                "`flat()` is improper, so nothing can be drawn from it.",
                self.span,
                "give it a proper prior, such as N(0, 10) on a scale that suits the data",
            )
        family = FAMILIES[call.name]
        args = {
            argument.name: self._evaluate_argument(argument, call.args[argument.name], call.display_name)
            for argument in call.spec.arguments
            if argument.name in call.args
        }
        for check in family.iter_argument_checks(args):
            self.validate_values(*check)
        return family.build_numpy(**args)

    def _evaluate_argument(
        self, argument: ArgumentSpec, value: Expr | tuple[Expr, ...], family_name: str
    ) -> Floats | tuple[Floats, ...] | Callable[[Floats], Floats]:
        if argument.constraint == "function" and not isinstance(value, tuple):
            return lambda x: substitute_variable(
                value, x, self.evaluate_expr, lambda name, *args: FUNCTIONS[name].numpy(*args)
            )
        label = f"The `{argument.name}` of {family_name}"
        if argument.constraint == "probability" and not isinstance(value, tuple):
            return self.evaluate_probability(value, label)
        arrays = tuple(map(self.evaluate_expr, value if isinstance(value, tuple) else [value]))
        for x in arrays:
            match argument.constraint:
                case "count":
                    self.validate_values((x >= 0) & (x % 1 == 0), x, f"{label} must be a whole number")
                case "scale" | "concentrations" | "positive":
                    self.validate_values(x >= 0, x, f"{label} must be positive")
                case _:
                    self.validate_values(~np.isnan(x), x, f"{label} must be a number")
        if argument.constraint in ("scale", "concentrations"):  # `exp` of a wide prior can round to 0
            arrays = tuple(np.maximum(x, np.finfo(float).tiny) for x in arrays)
        if argument.constraint == "ordered":
            for low, high in pairwise(arrays):
                self.validate_values(low <= high, high, f"{label} must be no less than the one before")
        return arrays if isinstance(value, tuple) else arrays[0]
