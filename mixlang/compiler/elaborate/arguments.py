"""Builds IR distribution nodes from resolved distributions, and validates their data arguments."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import inf

import numpy as np

from mixlang.common.arrays import Bools, Floats
from mixlang.common.errors import MixlangError, Span
from mixlang.common.messages import format_count, format_float, format_source_span
from mixlang.compiler.elaborate.function_arguments import build_function_argument, build_knots
from mixlang.compiler.elaborate.linear_expansion import LinearExpander, build_balanced_tree
from mixlang.compiler.elaborate.symbol_table import ParameterSymbol, SymbolTable
from mixlang.compiler.elaborate.truncation import truncate_distribution
from mixlang.compiler.limits import MAX_WRAPPERS
from mixlang.compiler.resolve.distributions import ResolvedDistribution
from mixlang.compiler.resolve.expressions import (
    FullSlice,
    ParameterReference,
    ResolvedCall,
    ResolvedExpr,
    unwrap_definitions,
)
from mixlang.distributions.spec import DISTRIBUTION_SPECS, Constraint, DistributionSpec
from mixlang.ir.data_expressions import DataExpr
from mixlang.ir.distributions import (
    CensoredNode,
    DistributionCall,
    DistributionNode,
    HurdleNode,
    MixtureNode,
    MVNormalNode,
    ZeroInflatedNode,
)
from mixlang.ir.expressions import Apply, Const, Expr, Ref
from mixlang.model_data.evaluator import DataEvaluator

_CONSTRAINT_DESCRIPTIONS = {
    "real": "finite",
    "scale": "positive",
    "positive": "positive",
    "probability": "between 0 and 1",
    "count": "a whole number, 0 or more",
    "flag": "0 or 1",
}


@dataclass(frozen=True)
class DeferredConstraint:
    """A constraint on an argument with parameters, which is checked once their priors are known."""

    constraint: Constraint | None  # None: the expressions are probabilities that sum to 1
    exprs: tuple[Expr, ...]
    description: str  # "The `sd` of `N`"
    span: Span | None
    dimension: str | None


def iter_distribution_specs(distribution: ResolvedDistribution) -> Iterator[DistributionSpec]:
    """Yield the spec of each family in `distribution`."""
    if distribution.name in DISTRIBUTION_SPECS:
        yield DISTRIBUTION_SPECS[distribution.name]
    for child in distribution.children:
        yield from iter_distribution_specs(child)


def get_display_name(distribution: ResolvedDistribution) -> str:
    """Return the name of `distribution` as the source spells it."""
    return format_source_span(distribution.span, distribution.name).partition("(")[0].strip()


def validate_wrappers(distribution: ResolvedDistribution, depth: int = 0) -> None:
    """Raise if `distribution` wraps a family that does not support it, or is nested too deep."""
    if depth > MAX_WRAPPERS:
        raise MixlangError(
            f"A distribution has at most {MAX_WRAPPERS} wrappers.", distribution.span, "use fewer"
        )
    verb = {"Truncated": "truncated", "Censored": "censored"}.get(
        distribution.name, f"part of `{distribution.name}`"
    )
    for child in distribution.children:
        validate_wrappers(child, depth + 1)
        spec = child.spec
        is_supported = spec is None or (
            spec.can_truncate if distribution.name == "Truncated" else spec.can_censor
        )
        if not is_supported or child.is_censored:
            fix = "put Censored(...) outermost" if spec is None else "use a proper distribution of one number"
            raise MixlangError(f"`{get_display_name(child)}` cannot be {verb}.", child.span, fix)
    for spec in iter_distribution_specs(distribution) if distribution.children else ():
        needs_cdf = distribution.name == "Truncated" or distribution.is_censored
        if spec.point_masses or spec.is_custom or (needs_cdf and not spec.has_cdf):
            message = f"`{spec.display_name}` cannot be {verb}."
            raise MixlangError(message, distribution.span, "use it without a wrapper, or use another family")
    if len({spec.is_discrete for spec in iter_distribution_specs(distribution)}) > 1:
        message = "A mixture cannot join counts with continuous values."
        raise MixlangError(
            message, distribution.span, "for extra zeros, write Hurdle(p, D) or ZeroInflated(p, D)"
        )


class DistributionBuilder:
    """Builds distribution nodes, and collects the constraints that it cannot check yet."""

    def __init__(
        self, evaluator: DataEvaluator, symbols: SymbolTable, expander: LinearExpander, *, has_outcomes: bool
    ) -> None:
        self._has_outcomes = has_outcomes  # whether outcomes and censoring flags are in the data
        self._evaluator, self._symbols, self._expander = evaluator, symbols, expander
        self.deferred_constraints: list[DeferredConstraint] = []
        self.subject = ""  # the outcome or parameter that messages name
        self.dimension: str | None = None

    def build_distribution(
        self,
        distribution: ResolvedDistribution,
        term: ParameterSymbol | None = None,
        labels: Sequence[str] = (),
    ) -> DistributionNode:
        """Build `distribution`, the prior of `term` if given. `labels` name its categories or parts."""
        if distribution.name in DISTRIBUTION_SPECS:
            return self._build_family(distribution, term, labels)
        validate_wrappers(distribution)
        children = tuple(self.build_distribution(child, term) for child in distribution.children)
        if distribution.name == "Mixture":
            parts = [str(k + 1) for k in range(len(children))]
            return MixtureNode(
                self._build_probabilities(distribution, "weights", term, parts, "component"), children
            )
        if distribution.name == "Truncated":
            return self._build_truncated(distribution, children[0], term)
        if distribution.is_censored:
            return self._build_censored(distribution, children[0])
        p = self.build_argument(
            distribution.args["p"], "probability", f"The `p` of `{distribution.name}`", term
        )
        return (HurdleNode if distribution.name == "Hurdle" else ZeroInflatedNode)(p, children[0])

    def _build_truncated(
        self, distribution: ResolvedDistribution, base: DistributionNode, term: ParameterSymbol | None
    ) -> DistributionNode:
        self._validate_bound_order(distribution, "lower", "upper")
        lower, upper = (
            self._expander.expand_expression(distribution.args[side], term)
            if side in distribution.args
            else None
            for side in ("lower", "upper")
        )
        if lower == Const(inf) or upper == Const(-inf):
            message = f"The bounds of `{format_source_span(distribution.span)}` leave no values."
            raise MixlangError(message, distribution.span, "write T[lower, upper]")
        lower, upper = (None if bound in (Const(inf), Const(-inf)) else bound for bound in (lower, upper))
        return truncate_distribution(base, lower, upper, distribution.span)

    def _validate_bound_order(
        self, distribution: ResolvedDistribution, lower_name: str, upper_name: str
    ) -> None:
        lower, upper = distribution.args.get(lower_name), distribution.args.get(upper_name)
        if isinstance(lower, DataExpr) and isinstance(upper, DataExpr):
            is_inverted = self._evaluator.evaluate_numeric(lower) >= self._evaluator.evaluate_numeric(upper)
            if is_inverted.any():
                location = (
                    f" in {self._evaluator.format_row_location(is_inverted)}"
                    if lower.is_rowwise or upper.is_rowwise
                    else ""
                )
                message = (
                    f"The lower bound `{lower.display_name}` is not below the upper bound "
                    f"`{upper.display_name}`{location}."
                )
                raise MixlangError(message, distribution.span, "give the lower bound first")

    def _build_censored(self, distribution: ResolvedDistribution, base: DistributionNode) -> DistributionNode:
        values = {
            key: self._evaluate_data_argument(
                expr, "real" if key == "upper" else "flag", f"The `{key}` of `Censored`"
            )
            for key, expr in distribution.args.items()
            if self._has_outcomes or not isinstance(expr, DataExpr)
        }
        if (has_two_flags := np.asarray(sum(x for key, x in values.items() if key != "upper")) > 1).any():
            kinds = "in two ways" if "interval" in values else "on both sides"
            message = (
                f"The outcome is censored {kinds} in {self._evaluator.format_row_location(has_two_flags)}."
            )
            raise MixlangError(message, distribution.span, "set at most one of the two flags in a row")
        exprs = {
            key: self._expander.expand_expression(expr) for key, expr in sorted(distribution.args.items())
        }
        interval = (exprs["interval"], exprs["upper"]) if "interval" in exprs else None
        return CensoredNode(base, exprs.get("left"), exprs.get("right"), interval)

    def _build_family(
        self, distribution: ResolvedDistribution, term: ParameterSymbol | None, labels: Sequence[str]
    ) -> DistributionNode:
        args: dict[str, Expr | tuple[Expr, ...]] = {}
        for name, bound in distribution.bound_arguments.items():
            expr, description = (
                distribution.args[name],
                f"The `{bound.keyword or name}` of `{get_display_name(distribution)}`",
            )
            match constraint := bound.argument.constraint:
                case "ordered" | "thresholds" | "effects":
                    args[name] = self._build_step_vector(distribution, name, labels)
                case "function":
                    args[name] = build_function_argument(expr, self._expander)
                case "knots":
                    args[name] = build_knots(expr, self._expander)
                case "simplex":
                    knots = build_knots(distribution.args["knots"], self._expander)
                    parts = [str(k + 1) for k in range(len(knots) + 2)]
                    args[name] = self._build_probabilities(distribution, name, term, parts, "spline")
                case "softmax":
                    args[name] = self._build_logits(distribution, name, labels)
                case "concentrations":
                    items = self.broadcast_entries(expr, len(labels), description, "part")
                    args[name] = tuple(
                        self.build_argument(item, "scale", description, term) for item in items
                    )
                case _:
                    value = self.build_argument(
                        expr, "scale" if bound.keyword == "scale" else constraint, description, term
                    )
                    args[name] = value if bound.power == 1 else _build_power(value, bound.power)
        if distribution.spec and distribution.spec.is_uniform:
            self._validate_bound_order(distribution, "lower", "upper")
        return DistributionCall(distribution.name, args)

    def build_argument(
        self, argument: ResolvedExpr, constraint: Constraint, description: str, term: ParameterSymbol | None
    ) -> Expr:
        """Build `argument`. Check `constraint` now if it is data, and otherwise defer the check."""
        if isinstance(argument, DataExpr) or constraint == "count":
            self._evaluate_data_argument(argument, constraint, description)
            return self._expander.expand_expression(argument)
        expr = self._expander.expand_expression(argument, term)
        self.deferred_constraints.append(
            DeferredConstraint(constraint, (expr,), description, argument.span, self.dimension)
        )
        return expr

    def _evaluate_data_argument(self, expr: ResolvedExpr, constraint: str, description: str) -> Floats:
        if not isinstance(expr, DataExpr):
            text = format_source_span(expr.span)
            raise MixlangError(
                f"{description} must be data, but `{text}` is not.", expr.span, "use a column, as in n[i]"
            )
        values = self._evaluator.evaluate_numeric(expr)
        if (is_invalid := ~_satisfies_constraint(values, constraint)).any():
            actual = format_float(values[is_invalid.argmax()])
            actual = (
                f"`{expr.display_name}` is {actual} in {self._evaluator.format_row_location(is_invalid)}"
                if expr.is_rowwise
                else f"it is {actual}"
            )
            fix = (
                "correct the data, or leave such rows out with `where`"
                if expr.is_rowwise
                else "change the value"
            )
            fix = f"write a comparison, such as {expr.key}[i] == 1" if constraint == "flag" else fix
            raise MixlangError(
                f"{description} for {self.subject} must be "
                f"{_CONSTRAINT_DESCRIPTIONS[constraint]}, but {actual}.",
                expr.span,
                fix,
            )
        return values

    def broadcast_entries(
        self, expr: ResolvedExpr, size: int, description: str, entry_noun: str
    ) -> Sequence[ResolvedExpr]:
        """Return the `size` entries of the vector `expr`; a scalar is repeated."""
        vector = unwrap_definitions(expr)
        if not (isinstance(vector, ResolvedCall) and vector.function in ("vector", "softmax")):
            return [expr] * size
        if vector.function == "softmax":
            raise MixlangError(f"{description} cannot be a softmax.", expr.span, "write a vector: [a, b]")
        return self._get_vector_entries(vector, size, description, entry_noun)

    def _get_vector_entries(
        self, vector: ResolvedCall, size: int, description: str, entry_noun: str
    ) -> Sequence[ResolvedExpr]:
        if len(vector.args) != size:
            raise MixlangError(
                f"{description} has {format_count(len(vector.args), 'entry', 'entries')}, "
                f"but {self.subject} needs {size}.",
                vector.span,
                f"give one for each {entry_noun}",
            )
        return vector.args

    def _build_step_vector(
        self, distribution: ResolvedDistribution, name: str, labels: Sequence[str]
    ) -> tuple[Expr, ...]:
        """Build the argument `name`, which has an entry for each step between the categories `labels`."""
        assert distribution.spec is not None
        role = distribution.bound_arguments[name].argument.constraint
        noun, family = "effects" if role == "effects" else "thresholds", get_display_name(distribution)
        expr, description = unwrap_definitions(distribution.args[name]), f"The vector of {noun} of `{family}`"
        if (size := len(labels) - 1 - distribution.spec.unranked_category_count) < 1:
            message = f"`{family}` needs more than {len(labels)} categories."
            raise MixlangError(message, distribution.span, "for two categories, use Bernoulli")
        if isinstance(expr, ParameterReference) and isinstance(expr.index, FullSlice) and role != "effects":
            return self._symbols.make_element_refs(expr, role, [str(k + 1) for k in range(size)])
        if not (isinstance(expr, ResolvedCall) and expr.function == "vector"):
            fix = "write a name such as theta, with the prior theta[.] ~ N(0, 5)"
            fix = f"write {name}=[b[1] * x[i], b[2] * x[i]]" if role == "effects" else fix
            raise MixlangError(f"`{family}` takes a vector of {noun}.", distribution.args[name].span, fix)
        items = self._get_vector_entries(expr, size, description, "step between categories")
        self._symbols.declare_step_vectors(items, size)
        exprs = tuple(self.build_argument(item, "real", description, None) for item in items)
        if role == "ordered":
            self.deferred_constraints.append(DeferredConstraint(role, exprs, description, expr.span, None))
        return exprs

    def _build_logits(
        self, distribution: ResolvedDistribution, name: str, labels: Sequence[str]
    ) -> tuple[Expr, ...]:
        expr, description = (
            unwrap_definitions(distribution.args[name]),
            f"The softmax of `{get_display_name(distribution)}`",
        )
        entry_noun = f"category, in the order {', '.join(labels[:12])}"
        if isinstance(expr, ResolvedCall) and expr.function == "softmax":
            return tuple(
                self.build_argument(item, "real", description, None)
                for item in self._get_vector_entries(expr, len(labels), description, entry_noun)
            )
        return tuple(
            Apply("log", (probability,))
            for probability in self._build_probabilities(distribution, name, None, labels, entry_noun)
        )

    def _build_probabilities(
        self,
        distribution: ResolvedDistribution,
        name: str,
        term: ParameterSymbol | None,
        labels: Sequence[str],
        entry_noun: str,
    ) -> tuple[Expr, ...]:
        expr, description = (
            unwrap_definitions(distribution.args[name]),
            f"The vector `{name}` of `{get_display_name(distribution)}`",
        )
        if isinstance(expr, ParameterReference) and isinstance(expr.index, FullSlice):
            return self._symbols.make_element_refs(expr, "simplex", labels)
        if not (isinstance(expr, ResolvedCall) and expr.function in ("vector", "softmax")):
            fix = "write [w, 1 - w], softmax(0, z2[i], z3[i]), or a name with a Dirichlet prior"
            raise MixlangError(
                f"{description} must hold a probability for each {entry_noun.partition(',')[0]}.",
                distribution.args[name].span,
                fix,
            )
        items = self._get_vector_entries(expr, len(labels), description, entry_noun)
        if expr.function == "softmax":
            return _build_softmax([self.build_argument(item, "real", description, term) for item in items])
        probabilities = tuple(self.build_argument(item, "probability", description, term) for item in items)
        self.deferred_constraints.append(
            DeferredConstraint(None, probabilities, description, expr.span, self.dimension)
        )
        return probabilities

    def build_joint_distribution(
        self,
        distribution: ResolvedDistribution,
        entries: Sequence[tuple[int, ParameterSymbol | None]],
        labels: Sequence[str],
    ) -> DistributionNode:
        """Build the MVNormal `distribution`. `entries` pairs each coded entry with its source index."""
        size = entries[-1][0] + 1
        means = self.broadcast_entries(
            distribution.args["mean"], size, "The mean of `MVNormal`", "entry of the stack"
        )
        sds = self.broadcast_entries(distribution.args["sds"], size, "`diag`", "entry of the stack")
        assert distribution.correlation is not None
        nu = distribution.args.get("nu")
        return MVNormalNode(
            tuple(
                self.build_argument(means[index], "real", "The mean of `MVNormal`", term)
                for index, term in entries
            ),
            tuple(
                self.build_argument(sds[index], "scale", "An sd in `diag`", term) for index, term in entries
            ),
            self._symbols.declare_correlation(
                distribution.correlation, labels, shared=distribution.implied_covariance is None
            ),
            None if nu is None else self.build_argument(nu, "scale", "The `nu` of `MVStudentT`", None),
        )


def _satisfies_constraint(values: Floats, constraint: str) -> Bools:
    match constraint:
        case "scale" | "positive":
            return (values > 0) & (values < inf)
        case "probability":
            return (values >= 0) & (values <= 1)
        case "count":
            return (values >= 0) & (values < inf) & (values <= np.floor(values))
        case "flag":
            return np.isin(values, (0, 1))
    return np.isfinite(values)


def _build_power(value: Expr, power: float) -> Expr:
    return Const(value.value**power) if isinstance(value, Const) else Apply("^", (value, Const(power)))


def _build_softmax(logits: Sequence[Expr]) -> tuple[Expr, ...]:
    # As 1 / sum(exp(z - z_k)), an overflow gives a weight of 0 and not inf / inf.
    def build_probability(logit: Expr) -> Expr:
        ratios: list[Expr] = [
            Const(1.0) if z is logit else Apply("exp", (Apply("-", (z, logit)),)) for z in logits
        ]
        return Apply("/", (Const(1.0), build_balanced_tree("+", ratios)))

    return tuple(map(build_probability, logits))


def find_scale_parameters(constraints: Sequence[DeferredConstraint]) -> set[str]:
    """Return the parameters that `constraints` use directly as a scale."""
    return {
        deferred.exprs[0].name
        for deferred in constraints
        if deferred.constraint == "scale" and isinstance(deferred.exprs[0], Ref)
    }
