"""Binds each parameter in a predictor to the columns that its name makes it multiply."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace

from mixlang.common.errors import Diagnostic, MixlangError
from mixlang.common.messages import format_line_reference, format_source_span
from mixlang.compiler.resolve.distributions import ResolvedDistribution
from mixlang.compiler.resolve.expressions import (
    FullSlice,
    FunctionCall,
    InlinedDefinition,
    ParameterReference,
    ResolvedCall,
    ResolvedExpr,
    iter_product_factors,
)
from mixlang.compiler.resolve.resolver import Resolver
from mixlang.ir.data_expressions import ZERO, DataExpr
from mixlang.syntax.identifiers import find_sd_prefix, quote_column_name


@dataclass
class PredictorSum:
    """A sum in the source. Slopes that are named after columns need a constant term in it."""

    has_constant: bool = False  # a leading `0 +`, or thresholds
    terms: list[ResolvedExpr] = field(default_factory=list)
    slopes: list[ParameterReference] = field(
        default_factory=list
    )  # the summands that are named after one column


@dataclass(frozen=True)
class _TermContext:
    definitions: tuple[str, ...] = ()  # the row-wise definitions around it, whose names may be suffixes
    non_row_definition: str | None = None  # a scalar or level-wise definition around it
    factor_columns: frozenset[str] = frozenset()  # the columns of the term's other factors
    vector_factors: tuple[ParameterReference, ...] = ()  # the vectors among the term's other factors
    term: ResolvedExpr | None = None  # the product or power that it is a factor of


class TermColumnBinder:
    """Rewrites likelihood arguments so that each `ParameterReference` has the columns that it multiplies."""

    def __init__(self, resolver: Resolver) -> None:
        self._resolver = resolver
        self.references: list[ParameterReference] = []
        self.sums: list[PredictorSum] = []
        self.warnings: list[Diagnostic] = []
        self._casefolded_columns = {name.casefold(): name for name in resolver.columns}
        self._non_slopes: dict[str, ParameterReference] = {}
        self._slopes: dict[str, ParameterReference] = {}

    def bind_argument(self, distribution: ResolvedDistribution, name: str) -> ResolvedExpr:
        """Return the argument `name` of `distribution`, with its parameters bound to columns."""
        bound = distribution.bound_arguments.get(name)
        if (
            bound
            and bound.argument.constraint == "scale"
            and isinstance(distribution.args[name], ParameterReference)
        ):
            return self._bind_expression(
                distribution.args[name], _TermContext(), None
            )  # a lone scale is no predictor
        has_thresholds = name == "eta" and "theta" in distribution.args
        return self._bind_sum(distribution.args[name], _TermContext(), has_thresholds)

    def _bind_sum(
        self, expr: ResolvedExpr, context: _TermContext, has_constant: bool = False
    ) -> ResolvedExpr:
        predictor_sum = PredictorSum(has_constant)
        expr = self._bind_expression(expr, replace(context, term=None, vector_factors=()), predictor_sum)
        if predictor_sum.slopes:
            self.sums.append(predictor_sum)
        return expr

    def _bind_expression(
        self, expr: ResolvedExpr, context: _TermContext, predictor_sum: PredictorSum | None
    ) -> ResolvedExpr:
        """Bind `expr`, which is a term of `predictor_sum`, or a factor if that is None."""
        match expr:
            case InlinedDefinition(name, body, is_row_definition):
                body_context = replace(
                    context,
                    definitions=(name, *context.definitions),
                    non_row_definition=None if is_row_definition else name,
                )
                return replace(expr, body=self._bind_expression(body, body_context, predictor_sum))
            case ResolvedCall("neg", (arg,)):
                return replace(expr, args=(self._bind_expression(arg, context, predictor_sum),))
            case ResolvedCall("+", args):
                if predictor_sum is None:
                    return self._bind_sum(expr, context)
                predictor_sum.has_constant |= args[0] == ZERO
                return replace(
                    expr, args=tuple(self._bind_expression(arg, context, predictor_sum) for arg in args)
                )
            case FunctionCall():
                pass  # its hyperparameters multiply no column
            case ResolvedCall():
                expr = self._bind_call(expr, replace(context, term=context.term or expr))
            case ParameterReference():
                with self._resolver.collector.catch_errors():
                    expr = self._bind_reference(expr, context, predictor_sum)
        if predictor_sum is not None:
            predictor_sum.terms.append(expr)
        return expr

    def _bind_call(self, call: ResolvedCall, context: _TermContext) -> ResolvedCall:
        # Only a product passes on its other factors: exp(a + x) * x[i] is not linear in x either way.
        isolated_context = replace(context, factor_columns=frozenset(), vector_factors=())
        if call.function in ("*", "/"):
            left, right = call.args
            right_context = _add_context_factor(context, left) if call.function == "*" else isolated_context
            args = (
                self._bind_expression(left, _add_context_factor(context, right), None),
                self._bind_expression(right, right_context, None),
            )
            return replace(call, args=args)
        if call.function == "^":
            return replace(
                call, args=tuple(self._bind_expression(arg, isolated_context, None) for arg in call.args)
            )
        argument_context = context if call.function == "ifelse" else isolated_context
        return replace(call, args=tuple(self._bind_sum(arg, argument_context) for arg in call.args))

    def _find_named_column(
        self, part: str, reference: ParameterReference, context: _TermContext
    ) -> DataExpr | None:
        responses = self._resolver.declarations.responses
        owners = [*context.definitions, *(name for name in responses if f"mu_{name}" in context.definitions)]
        for name in (part, *(part.removesuffix("_" + owner) for owner in owners)):
            if name not in context.definitions and (
                column := self._resolver.find_column(name, reference.span)
            ):
                return column
        return None

    def _bind_reference(
        self, reference: ParameterReference, context: _TermContext, predictor_sum: PredictorSum | None
    ) -> ParameterReference:
        if isinstance(reference.index, FullSlice):
            return reference
        if reference.index is None:
            for term in context.vector_factors:
                if find_sd_prefix(reference.parts, term.parts):
                    return replace(reference, scaled_term=term.canonical_name)
        indices = {index.name for index in reference.index} if isinstance(reference.index, tuple) else set()
        named_columns = [
            (part, column)
            for part in reference.parts
            if (column := self._find_named_column(part, reference, context))
            and column.name not in indices | context.factor_columns
        ]
        if (
            named_columns
            and len(reference.parts) == 1
            and (reference.index is not None or predictor_sum is None)
        ):
            self._validate_non_slope(
                reference, named_columns[0][1], context, is_summand=predictor_sum is not None
            )
        elif named_columns:
            self._reject_ambiguous_term(reference, [column for _, column in named_columns], context)
            reference = replace(reference, columns=tuple(named_columns))
            if predictor_sum is not None and len(reference.parts) == 1:
                predictor_sum.slopes.append(reference)
                self._slopes.setdefault(reference.canonical_name, reference)
        if predictor_sum is not None and (reference.index is None or len(reference.parts) > 1):
            self._warn_of_case_mismatch(reference, indices | context.factor_columns)
        self.references.append(reference)
        if (non_slope := self._non_slopes.get(reference.canonical_name)) and (
            slope := self._slopes.get(reference.canonical_name)
        ):
            raise MixlangError(
                f"`{reference.name}` multiplies its column on {format_line_reference(slope.span)}, but is "
                "only a multiplier here.",
                non_slope.span,
                "for an interaction join the names with a colon; for the column itself write "
                f"{reference.name}[i]",
            )
        return reference

    def _warn_of_case_mismatch(self, reference: ParameterReference, ignored_columns: Collection[str]) -> None:
        # `a` beside a column `A` is common; `Age` beside `age` is probably a typo.
        for part in (
            part for part in reference.parts if len(part) > 2 and part not in self._resolver.columns
        ):
            if (column := self._casefolded_columns.get(part.casefold())) and column not in ignored_columns:
                message = f"`{part}` does not multiply column `{column}`: their case differs."
                self.warnings.append(Diagnostic(message, reference.span, f"for a slope, write `{column}`"))

    def _validate_non_slope(
        self, reference: ParameterReference, column: DataExpr, context: _TermContext, *, is_summand: bool
    ) -> None:
        """Check `reference`, which has the name of `column` but does not multiply it."""
        if reference.index is None:
            self._reject_ambiguous_term(reference, [column], context, multiplies=False)
            if self._non_slopes.setdefault(reference.canonical_name, reference) is reference:
                message = (
                    f"`{reference.name}` is only a parameter here: "
                    f"it does not multiply column `{column.name}`."
                )
                fix = f"if that is meant, give it another name; for the column write {column.key}[i]"
                self.warnings.append(Diagnostic(message, reference.span, fix))
        elif (
            is_summand
            and isinstance(reference.index, tuple)
            and not any(column.name in i.names for i in reference.index)
        ):
            index = format_source_span(reference.span).partition("[")[2]
            raise MixlangError(
                f"`{format_source_span(reference.span)}` has two readings: an intercept for each level, "
                "and a slope of "
                f"column `{column.name}` for each level.",
                reference.span,
                "for the slope write "
                f"{reference.name}:{quote_column_name(reference.index[0].display_name)}[{index}; "
                "for the intercept use a name that no column has",
            )

    def _reject_ambiguous_term(
        self,
        reference: ParameterReference,
        columns: list[DataExpr],
        context: _TermContext,
        multiplies: bool = True,
    ) -> None:
        first_key = columns[0].key
        if context.term is not None and not context.term.is_rowwise:
            raise MixlangError(
                f"`{format_source_span(context.term.span)}` has two readings: arithmetic on "
                "parameters, and a term of the "
                "columns that they are named after.",
                context.term.span,
                "for an interaction write A + G + A:G; for arithmetic on a column, b * x[i]^2; "
                f"or give `{reference.name}` another name",
            )
        if multiplies and context.non_row_definition:
            raise MixlangError(
                f"`{reference.name}` would multiply column `{columns[0].name}`, but "
                f"`{context.non_row_definition}` is not "
                "defined for each row.",
                reference.span,
                f"define {context.non_row_definition}[i], or give the parameter another name",
            )
        if len(set(columns)) < len(columns):
            fix = f"name it once; for a square write b * {first_key}[i]^2"
            raise MixlangError(f"`{reference.name}` names one column twice.", reference.span, fix)


def _add_context_factor(context: _TermContext, factor: ResolvedExpr) -> _TermContext:
    vectors = [
        expr
        for expr, _ in iter_product_factors(factor)
        if isinstance(expr, ParameterReference) and expr.index is not None
    ]
    return replace(
        context,
        factor_columns=context.factor_columns | factor.names,
        vector_factors=(*context.vector_factors, *vectors),
    )
