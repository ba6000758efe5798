"""Rejects a variance or a precision that is written in the position of a standard deviation or a scale."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from mixlang.common.diagnostic_collector import DiagnosticCollector
from mixlang.common.messages import format_source_span
from mixlang.compiler.resolve.distributions import ResolvedDistribution
from mixlang.compiler.resolve.expressions import (
    InlinedDefinition,
    ParameterReference,
    ResolvedCall,
    ResolvedExpr,
    ResolvedIndex,
)
from mixlang.compiler.resolve.program import ResolvedProgram
from mixlang.ir.data_expressions import DataExpr

type Quantity = Literal["variance", "precision"]

_QUANTITIES: Mapping[float, Quantity] = {2.0: "variance", -2.0: "precision"}
_DEGREES_BY_NAME = {"variance": 2.0, "precision": -2.0, "prec": -2.0}


@dataclass(frozen=True)
class _Base:
    """A factor that is not itself a product or a power."""

    key: object
    kind: Literal["parameter", "data", "literal"]
    is_symbol: bool = False  # one parameter or one column
    index: ResolvedIndex = None


type Monomial = Mapping[_Base, float]
"""The exponent of each base in a product."""


def validate_scale_arguments(resolved: ResolvedProgram, collector: DiagnosticCollector) -> None:
    """Add to `collector` each positional sd or scale in `resolved` that is a variance or a precision."""
    analyzer = _MonomialAnalyzer(_infer_degrees(resolved))
    distributions = [
        *(likelihood.distribution for likelihood in resolved.likelihoods),
        *(prior.distribution for prior in resolved.priors),
    ]
    for distribution in _walk_distributions(distributions):
        if distribution.is_multivariate_normal:
            _validate_diagonal(distribution, analyzer, collector)
        for name, bound in distribution.bound_arguments.items():
            has_keywords = "var" in bound.argument.powers
            is_scale = name == _get_sd_like_scale(distribution)
            if bound.keyword is not None or not (has_keywords or is_scale):
                continue
            expr, text, span = distribution.args[name], format_source_span(bound.value.span), bound.value.span
            family = format_source_span(distribution.span, distribution.name).partition("(")[0].strip()
            if quantity := analyzer.classify_quantity(expr):
                keyword, root = ("var", "sqrt") if quantity == "variance" else ("precision", "1 / sqrt")
                rewrite = f"{keyword}={text}" if has_keywords else f"{name}={root}({text})"
                origin = "print" if quantity == "variance" else "BUGS and JAGS"
                message = (
                    f"`{text}` has two readings: a {quantity}, as in {origin}, and the {name} that "
                    f"`{family}` takes."
                )
                collector.add(message, span, f"write {rewrite} or {name}={text}")
            elif has_keywords and analyzer.is_reciprocal(expr):
                message = (
                    f"`{text}` has three readings: a variance, a precision, and the sd that `{family}` takes."
                )
                collector.add(message, span, f"write var={text}, precision={text} or sd={text}")


def _get_sd_like_scale(distribution: ResolvedDistribution) -> str | None:
    """Return the scale argument of a location-scale family or its half, which texts also give as a square."""
    spec = distribution.spec
    if spec is None or spec.variant_of or not (spec.location or spec.zero_at is not None):
        return None
    return spec.scale


def _walk_distributions(distributions: Sequence[ResolvedDistribution]) -> Iterator[ResolvedDistribution]:
    for distribution in distributions:
        yield distribution
        yield from _walk_distributions(distribution.children)


def _validate_diagonal(
    distribution: ResolvedDistribution, analyzer: _MonomialAnalyzer, collector: DiagnosticCollector
) -> None:
    sds = distribution.args["sds"]
    assert isinstance(sds, ResolvedCall)
    for sd in sds.args:
        if quantity := analyzer.classify_quantity(sd):
            text = format_source_span(sd.span)
            root = "sqrt" if quantity == "variance" else "1 / sqrt"
            message = f"`{text}` is a {quantity}, but `diag` takes standard deviations."
            collector.add(message, sd.span, f"write {root}({text})")


def _infer_degrees(resolved: ResolvedProgram) -> dict[str, float]:
    """Return 2 for the `v` of a definition `s = sqrt(v)`, and -2 for the `tau` of `s = 1 / sqrt(tau)`."""
    analyzer, degrees = _MonomialAnalyzer({}), dict(_DEGREES_BY_NAME)
    for expr in resolved.reported_definitions.values():
        match list(analyzer.factorize(expr).items()):
            case [(_Base(str(name), "parameter", True), exponent)] if abs(exponent) == 0.5:
                degrees[name] = 1 / exponent
    return degrees


class _MonomialAnalyzer:
    """Reduces expressions to monomials, so that every spelling of a power is recognized."""

    def __init__(self, degrees: Mapping[str, float]) -> None:
        self._degrees = degrees
        self._monomials: dict[ResolvedExpr, Monomial] = {}

    def classify_quantity(self, expr: ResolvedExpr) -> Quantity | None:
        """Return the quantity that the exponents in `expr` indicate, or None for an sd."""
        function, args = _get_operation(expr)
        if function == "^" and (quantity := _QUANTITIES.get(_get_constant(args[1]) or 0)):
            return _classify_monomial(self.factorize(expr)) or quantity
        return _classify_monomial(self.factorize(expr))

    def is_reciprocal(self, expr: ResolvedExpr) -> bool:
        """Return whether `expr` is `1 / p` for one parameter `p`."""
        match list(self.factorize(expr).items()):
            case [(_Base(_, "parameter", True), -1)]:
                return True
        return False

    def factorize(self, expr: ResolvedExpr) -> Monomial:
        """Return `expr` as a product of powers."""
        if expr not in self._monomials:
            self._monomials[expr] = self._compute_monomial(expr)
        return self._monomials[expr]

    def _compute_monomial(self, expr: ResolvedExpr) -> Monomial:
        function, args = _get_operation(expr)
        kind: Literal["parameter", "data"] = "data" if isinstance(expr, DataExpr) else "parameter"
        opaque = _Base(expr.name if isinstance(expr, InlinedDefinition) else expr, kind)
        match function:
            case "*":
                return self._multiply_monomials([(arg, 1) for arg in args])
            case "/":
                return self._multiply_monomials([(args[0], 1), (args[1], -1)])
            case "^" if (exponent := _get_constant(args[1])) is not None:
                return self._multiply_monomials([(args[0], exponent)])
            case "sqrt" | "abs":
                return self._multiply_monomials([(args[0], 0.5 if function == "sqrt" else 1)])
            case "exp":
                return self._factorize_exponential(args[0]) or {opaque: 1}
            case "+":
                return {opaque: self._get_common_degree(args)}
            case "ifelse":
                return {opaque: self._get_common_degree(args[1:])}
        match leaf := _unwrap_derived(expr):
            case ParameterReference():
                base = _Base(leaf.canonical_name, "parameter", True, leaf.index)
                return {base: self._degrees.get(leaf.canonical_name, 1)}
            case DataExpr(kind="number"):
                return {} if leaf.value == 1 else {_Base(leaf, "literal"): 1}
            case DataExpr(kind="column"):
                return {_Base(leaf, "data", True): 1}
        return {opaque: 1}

    def _multiply_monomials(self, factors: Sequence[tuple[ResolvedExpr, float]]) -> Monomial:
        product: dict[_Base, float] = defaultdict(float)
        for expr, power in factors:
            for base, exponent in self.factorize(expr).items():
                product[base] += power * exponent
        return {base: exponent for base, exponent in product.items() if exponent}

    def _factorize_exponential(self, argument: ResolvedExpr) -> Monomial | None:
        """Return `exp(c * log(s))` as `s^c`, and `exp(c * log_s)` as a power of `exp(log_s)`."""
        function, args = _get_operation(argument)
        if function == "log":
            return self.factorize(args[0])
        if function == "neg":
            power, operand = -1.0, args[0]
        elif function == "*" and (constant := _get_constant(args[0])) is not None:
            power, operand = constant, args[1]
        elif function == "*" and (constant := _get_constant(args[1])) is not None:
            power, operand = constant, args[0]
        elif isinstance(leaf := _unwrap_derived(argument), ParameterReference):
            return {_Base(("exp", leaf.canonical_name), "parameter", index=leaf.index): 1}
        else:
            return None
        inner = self._factorize_exponential(operand)
        return inner and {base: power * exponent for base, exponent in inner.items()}

    def _get_common_degree(self, terms: Sequence[ResolvedExpr]) -> float:
        """Return 2 if `terms` are variances, -2 if they are precisions, and 1 otherwise.

        A lone symbol takes the degree of the other terms, as `v[i]` does in `v[i] + tau^2`.
        """
        quantities = {self.classify_quantity(term) for term in terms if not self._is_symbol(term)}
        return next((degree for degree, quantity in _QUANTITIES.items() if quantities == {quantity}), 1)

    def _is_symbol(self, expr: ResolvedExpr) -> bool:
        return [(base.is_symbol, exponent) for base, exponent in self.factorize(expr).items()] == [(True, 1)]


def _classify_monomial(monomial: Monomial) -> Quantity | None:
    """Classify by the parameters, else the data, else the literals: `sigma * x[i]^2` is an sd."""
    for kind in ("parameter", "data", "literal"):
        if exponents := {exponent for base, exponent in monomial.items() if base.kind == kind}:
            numerator = {exponent for exponent in exponents if exponent > 0}
            if -2 in exponents and not (kind == "literal" and numerator):
                return "precision"
            has_coefficient = kind == "data" and any(
                base.kind == "literal" and exponent == 1 for base, exponent in monomial.items()
            )
            return "variance" if numerator == {2} and not has_coefficient else None
    return None


def _unwrap_derived(expr: ResolvedExpr) -> ResolvedExpr:
    """Return the body of `expr` if it is a definition, of parameters or of data."""
    while isinstance(expr, InlinedDefinition) or (isinstance(expr, DataExpr) and expr.kind == "derived"):
        expr = expr.body if isinstance(expr, InlinedDefinition) else expr.args[0]
    return expr


def _get_operation(expr: ResolvedExpr) -> tuple[str, Sequence[ResolvedExpr]]:
    match _unwrap_derived(expr):
        case ResolvedCall(function, args) | DataExpr(_, "operation", function, args):
            return function, args
    return "", ()


def _get_constant(expr: ResolvedExpr) -> float | None:
    """Return the value of `expr` if it is a number, or a negation or a ratio of numbers."""
    if isinstance(expr, DataExpr) and expr.kind == "number":
        return expr.value
    if not isinstance(expr, DataExpr) or expr.is_rowwise or expr.name not in ("neg", "/"):
        return None
    match [_get_constant(arg) for arg in expr.args]:
        case [float(value)]:
            return -value
        case [float(numerator), float(denominator)] if denominator:
            return numerator / denominator
    return None
