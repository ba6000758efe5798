"""Lowers resolved expressions to the IR: folds data, and expands linear subexpressions into terms."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import isfinite, prod

from mixlang.common.errors import MixlangError
from mixlang.compiler.elaborate.dimensions import DimensionResolver
from mixlang.compiler.elaborate.functions import FunctionExpander
from mixlang.compiler.elaborate.symbol_table import ParameterSymbol, SymbolTable, validate_term_count
from mixlang.compiler.resolve.expressions import (
    FunctionCall,
    ParameterReference,
    ResolvedCall,
    ResolvedExpr,
    iter_product_factors,
    unwrap_definitions,
)
from mixlang.ir.data_expressions import ONE, ZERO, DataExpr, make_literal, make_operation, make_product
from mixlang.ir.expressions import Apply, Const, Data, Expr, Linear, Ref, Term, is_scalar
from mixlang.model_data.evaluator import DataEvaluator


@dataclass(frozen=True)
class UnfoldedTerm:
    """A linear term whose data factors are not yet multiplied into one column."""

    ref: Ref
    reference: ParameterReference
    data_factors: tuple[DataExpr, ...] = ()
    scale: Expr | None = None


@dataclass(frozen=True)
class ExpandedPredictor:
    """A sum in one argument of a distribution, for the checks of its design."""

    linear: Linear
    unfolded_terms: tuple[UnfoldedTerm, ...]
    has_constant: bool  # one that is not linear, such as log(base)


@dataclass(frozen=True)
class _ExpandedSum:
    linear_terms: tuple[UnfoldedTerm, ...] = ()
    offsets: tuple[DataExpr, ...] = ()
    nonlinear_terms: tuple[Expr, ...] = ()  # the terms that are not linear


_MINUS_ONE = make_literal(-1)


class LinearExpander:
    """Expands resolved expressions into IR expressions, and records each linear predictor."""

    def __init__(self, evaluator: DataEvaluator, dimensions: DimensionResolver, symbols: SymbolTable) -> None:
        self._evaluator, self._dimensions, self._symbols = evaluator, dimensions, symbols
        self.predictors: list[ExpandedPredictor] = []
        self.functions = FunctionExpander(evaluator, dimensions)
        self._term_count = 0

    def expand_expression(self, expr: ResolvedExpr, term: ParameterSymbol | None = None) -> Expr:
        """Return the IR of `expr`. `term` is the coded parameter whose prior contains it."""
        if isinstance(expr, DataExpr) and expr.kind == "number" and expr.value:
            return self.build_data_node(expr)
        return self._build_expression(self._expand_sum(expr, term))

    def expand_definition(self, expr: ResolvedExpr) -> Expr | None:
        """Return the IR of the definition body `expr`, or None if it is categorical."""
        return (
            None
            if isinstance(expr, DataExpr) and self._evaluator.is_factor(expr)
            else self.expand_expression(expr)
        )

    def build_data_node(self, data_expr: DataExpr) -> Const | Data:
        """Return a design column for a row-wise `data_expr`, and otherwise its constant value."""
        return (
            self._dimensions.register_data(data_expr)
            if data_expr.is_rowwise
            else Const(self._evaluator.evaluate_scalar(data_expr))
        )

    def _expand_sum(self, expr: ResolvedExpr, term: ParameterSymbol | None) -> _ExpandedSum:
        match expr := unwrap_definitions(expr):
            case DataExpr():
                return _ExpandedSum(offsets=(expr,))
            case ParameterReference():
                return _ExpandedSum(self._expand_reference(expr, term))
            case FunctionCall():
                return self._expand_function(expr)
            case ResolvedCall("+", args):
                parts = [self._expand_sum(arg, term) for arg in args]
                return _ExpandedSum(
                    tuple(unfolded for part in parts for unfolded in part.linear_terms),
                    tuple(offset for part in parts for offset in part.offsets),
                    tuple(other for part in parts for other in part.nonlinear_terms),
                )
            case ResolvedCall("neg", (arg,)):
                return self._multiply_by_data(self._expand_sum(arg, term), (_MINUS_ONE,))
            case ResolvedCall("*" | "/"):
                return self._expand_product(expr, term)
        assert isinstance(expr, ResolvedCall)
        return _ExpandedSum(
            nonlinear_terms=(
                Apply(expr.function, tuple(self.expand_expression(arg, term) for arg in expr.args)),
            )
        )

    def _expand_function(self, call: FunctionCall) -> _ExpandedSum:
        function = self.functions.expand_call(call)
        self._term_count += len(function.coefficients)
        validate_term_count(self._term_count, call.span)
        reference = ParameterReference((call.function,), span=call.span)
        terms = [UnfoldedTerm(ref, reference, (column,)) for ref, column in function.coefficients]
        products = tuple(ResolvedCall("*", pair, span=call.span) for pair in function.slopes)
        slopes = self._expand_sum(ResolvedCall("+", products), None)
        return replace(slopes, linear_terms=(*slopes.linear_terms, *terms))

    def _expand_reference(
        self, reference: ParameterReference, term: ParameterSymbol | None
    ) -> tuple[UnfoldedTerm, ...]:
        coefficients = (
            self._symbols.expand_term(reference)
            if reference.columns
            else [(self._symbols.resolve_symbol(reference, term), ())]
        )
        self._term_count += len(coefficients)
        validate_term_count(self._term_count, reference.span)
        return tuple(
            UnfoldedTerm(self._symbols.make_ref(symbol, reference), reference, columns)
            for symbol, columns in coefficients
        )

    def _expand_product(self, expr: ResolvedExpr, term: ParameterSymbol | None) -> _ExpandedSum:
        data_factors: list[DataExpr] = []
        sds: list[ParameterReference] = []
        parameter_factors: list[tuple[_ExpandedSum, bool]] = []
        for factor, is_divisor in iter_product_factors(expr):
            if isinstance(factor, DataExpr):
                inverse = make_operation("/", ONE, factor, span=factor.span)
                data_factors += [inverse] if is_divisor else _split_data_factors(factor)
            elif isinstance(factor, ParameterReference) and factor.scaled_term and not is_divisor:
                sds.append(factor)
            else:
                parameter_factors.append((self._expand_sum(factor, term), is_divisor))
        for sd in sds:
            parameter_factors = [
                (self._apply_sd(expanded, sd), is_divisor) for expanded, is_divisor in parameter_factors
            ]
        vectors = [operand for operand in parameter_factors if not _is_scalar_sum(operand[0])]
        if len(parameter_factors) == 1 and not parameter_factors[0][1]:
            return self._multiply_by_data(parameter_factors[0][0], data_factors)
        if len(vectors) == 1 and not vectors[0][1] and _is_indexed_sum(expanded := vectors[0][0]):
            scale = self._build_product(
                [operand for operand in parameter_factors if operand is not vectors[0]]
            )
            return self._multiply_by_data(
                _ExpandedSum(tuple(_scale_term(unfolded, scale) for unfolded in expanded.linear_terms)),
                data_factors,
            )
        numerator = next((operand for operand in parameter_factors if not operand[1]), None)
        remaining = [operand for operand in parameter_factors if operand is not numerator]
        leading = self._multiply_by_data(
            numerator[0] if numerator else _ExpandedSum(offsets=(ONE,)), data_factors
        )
        return _ExpandedSum(nonlinear_terms=(self._build_product([(leading, False), *remaining]),))

    def _apply_sd(self, expanded: _ExpandedSum, sd: ParameterReference) -> _ExpandedSum:
        def scale_if_matching(unfolded: UnfoldedTerm) -> UnfoldedTerm:
            if unfolded.reference.canonical_name != sd.scaled_term:
                return unfolded
            return _scale_term(
                unfolded, Ref(self._symbols.resolve_symbol(sd, self._symbols.by_name[unfolded.ref.name]).name)
            )

        return replace(expanded, linear_terms=tuple(map(scale_if_matching, expanded.linear_terms)))

    def _build_product(self, factors: Sequence[tuple[_ExpandedSum, bool]]) -> Expr:
        numerators = [self._build_expression(expanded) for expanded, is_divisor in factors if not is_divisor]
        denominators = [self._build_expression(expanded) for expanded, is_divisor in factors if is_divisor]
        result = build_balanced_tree("*", numerators or [Const(1.0)])
        return Apply("/", (result, build_balanced_tree("*", denominators))) if denominators else result

    def _multiply_by_data(self, expanded: _ExpandedSum, data_factors: Sequence[DataExpr]) -> _ExpandedSum:
        if not data_factors:
            return expanded
        return _ExpandedSum(
            tuple(
                replace(unfolded, data_factors=(*unfolded.data_factors, *data_factors))
                for unfolded in expanded.linear_terms
            ),
            tuple(make_product([offset, *data_factors]) for offset in expanded.offsets),
            tuple(
                Apply("*", (other, self._build_column(data_factors))) for other in expanded.nonlinear_terms
            ),
        )

    def _build_column(self, data_factors: Sequence[DataExpr]) -> Const | Data:
        if not data_factors:
            return Const(1.0)
        weight = prod(self._evaluate_finite(factor) for factor in data_factors if not factor.is_rowwise)
        columns = [factor for factor in data_factors if factor.is_rowwise]
        return self.build_data_node(make_product([make_literal(weight), *columns]))

    def _evaluate_finite(self, data_expr: DataExpr) -> float:
        if not isfinite(value := self._evaluator.evaluate_scalar(data_expr)):
            raise MixlangError("A predictor cannot be infinite.", data_expr.span, "use `inf` only as a bound")
        return value

    def _build_expression(self, expanded: _ExpandedSum) -> Expr:
        offsets = [offset for offset in expanded.offsets if offset != ZERO] or [ZERO]
        offset = self.build_data_node(
            make_operation("+", *offsets, span=offsets[0].span) if offsets[1:] else offsets[0]
        )
        if not expanded.linear_terms:
            parts = [
                *expanded.nonlinear_terms,
                *([offset] if offset != Const(0.0) or not expanded.nonlinear_terms else []),
            ]
            return build_balanced_tree("+", parts)
        if isinstance(offset, Const):
            self._evaluate_finite(make_literal(offset.value, offsets[0].span))
        terms = tuple(
            Term(unfolded.ref, self._build_column(unfolded.data_factors), unfolded.scale)
            for unfolded in expanded.linear_terms
        )
        linear = Linear(terms, offset)
        self.predictors.append(
            ExpandedPredictor(linear, expanded.linear_terms, any(map(is_scalar, expanded.nonlinear_terms)))
        )
        is_single_ref = linear == Linear((Term(terms[0].ref),))
        return build_balanced_tree(
            "+", [terms[0].ref if is_single_ref else linear, *expanded.nonlinear_terms]
        )


def build_balanced_tree(function: str, parts: Sequence[Expr]) -> Expr:
    """Combine `parts` with the binary `function` in a tree of logarithmic depth."""
    if len(parts) == 1:
        return parts[0]
    half = (len(parts) + 1) // 2
    return Apply(
        function, (build_balanced_tree(function, parts[:half]), build_balanced_tree(function, parts[half:]))
    )


def _split_data_factors(data_expr: DataExpr) -> list[DataExpr]:
    if data_expr.kind == "operation" and data_expr.name == "*":
        return [factor for arg in data_expr.args for factor in _split_data_factors(arg)]
    return [data_expr]


def _is_scalar_sum(expanded: _ExpandedSum) -> bool:
    data = [
        *expanded.offsets,
        *(factor for unfolded in expanded.linear_terms for factor in unfolded.data_factors),
    ]
    parts = [*expanded.nonlinear_terms, *(unfolded.ref for unfolded in expanded.linear_terms)]
    return all(map(is_scalar, parts)) and not any(data_expr.is_rowwise for data_expr in data)


def _is_indexed_sum(expanded: _ExpandedSum) -> bool:
    is_linear = not (expanded.offsets or expanded.nonlinear_terms)
    return is_linear and all(isinstance(unfolded.ref.index, str) for unfolded in expanded.linear_terms)


def _scale_term(unfolded: UnfoldedTerm, scale: Expr) -> UnfoldedTerm:
    return replace(unfolded, scale=scale if unfolded.scale is None else Apply("*", (scale, unfolded.scale)))
