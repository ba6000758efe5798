"""R's term algebra: expands `a * b - a:b + (x | g/h)` to a list of terms, independently of the data."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from itertools import product

from mixlang.common.errors import MixlangError, Span
from mixlang.formulas.grouping_options import (
    GROUPING_FUNCTIONS,
    GroupingOptions,
    parse_car_call,
    parse_grouping_call,
)
from mixlang.formulas.special_terms import expand_basis_columns, split_function_terms
from mixlang.syntax import ast

MAX_TERMS = 2_000
_MAX_PAIRS = 50 * MAX_TERMS
_INTERCEPT = ast.Name(("Intercept",))

# A term is the set of variables that it multiplies, as indices in order of first mention.
type _Term = frozenset[int]
type FormulaTerm = tuple[ast.Expr, ...]


@dataclass(frozen=True)
class TermList:
    """Terms sorted by interaction order, as in R."""

    has_intercept: bool
    terms: tuple[FormulaTerm, ...]
    span: Span | None = field(default=None, compare=False)
    # brms's `0 + Intercept` in a group term: a column of ones, with factors coded as if there were none.
    explicit_constant: bool = False
    has_cell_means: bool = True  # brms's `cmc`: without an intercept, the first factor has all its levels

    @property
    def has_constant(self) -> bool:
        """Test whether the design has a column of ones."""
        return self.has_intercept or self.explicit_constant


@dataclass(frozen=True)
class GroupTerms:
    """`(terms | id | by)`. Terms with one id are correlated, across formulas too."""

    terms: TermList
    grouping: FormulaTerm
    correlated: bool
    id: ast.Expr | None
    options: GroupingOptions = field(default_factory=GroupingOptions)


@dataclass(frozen=True)
class RightSide:
    """The right side of a formula: population terms, group terms and offsets."""

    population: TermList
    groups: tuple[GroupTerms, ...]
    offsets: tuple[ast.Expr, ...]
    has_uncentered_intercept: bool = False  # brms's `0 + Intercept`: not centred, and of the class `b`
    functions: tuple[ast.Expr, ...] = ()  # smooths and Gaussian processes

    def get_predictors(self) -> list[ast.Expr]:
        """Return the variables that have coefficients, in the population part or in a group term."""
        parts = [self.population, *(group.terms for group in self.groups)]
        return list(dict.fromkeys(expr for part in parts for term in part.terms for expr in term))

    def iter_expressions(self) -> Iterator[ast.Expr]:
        """Iterate over the distinct variables and offsets."""
        terms = [
            *self.population.terms,
            *(term for group in self.groups for term in (*group.terms.terms, group.grouping)),
            *(group.options.expressions for group in self.groups),
        ]
        return iter(
            dict.fromkeys([*(expr for term in terms for expr in term), *self.offsets, *self.functions])
        )


def parse_right_side(expr: ast.Expr, dot_columns: Sequence[str], *, reserves_intercept: bool) -> RightSide:
    """Expand the terms in `expr`. `dot_columns` are the columns that `.` expands to.

    With `reserves_intercept`, the name `Intercept` is brms's column of ones.
    """
    expander = _TermExpander(dot_columns)
    population = expander.build_term_list(expr)
    groups, offsets = list[GroupTerms](), []
    has_cell_means = True
    for call in expander.special_calls:
        if call.function.id == "cmc":
            if call.args != (ast.Name(("FALSE",)),) or call.keywords:
                raise MixlangError("`cmc` takes only `FALSE`.", call.span, "write `0 + A + cmc(FALSE)`")
            has_cell_means = False
        elif call.function.id == "car":
            car = parse_car_call(call)
            groups.append(GroupTerms(TermList(True, (), call.span), car.columns, False, None, car.options))
        elif call.function.id != "offset":
            groups += _parse_group_terms(call, dot_columns)
        elif len(call.args) == 1 and not call.keywords:
            offsets.append(call.args[0])
        else:
            raise MixlangError("`offset` takes one expression.", call.span, "write `offset(log(exposure))`")
    has_uncentered_intercept = False
    if reserves_intercept:
        population = _extract_intercept(population)
        groups = [replace(group, terms=_extract_intercept(group.terms)) for group in groups]
        if has_uncentered_intercept := population.explicit_constant:
            population = TermList(True, population.terms, population.span)
    terms, functions = split_function_terms(population.terms)

    def complete_terms(part: TermList) -> TermList:
        return replace(part, terms=expand_basis_columns(part.terms), has_cell_means=has_cell_means)

    population = complete_terms(replace(population, terms=terms))
    groups = [replace(group, terms=complete_terms(group.terms)) for group in groups]
    return RightSide(
        population,
        tuple(groups),
        tuple(dict.fromkeys(offsets)),
        has_uncentered_intercept,
        functions=functions,
    )


def _extract_intercept(terms: TermList) -> TermList:
    """Return `terms` with `explicit_constant` set instead of the term `Intercept`."""
    remaining = tuple(term for term in terms.terms if term != (_INTERCEPT,))
    for expr in (expr for term in remaining for expr in term if expr == _INTERCEPT):
        message = "`Intercept` is a column of ones, so it cannot be part of an interaction."
        raise MixlangError(message, expr.span, "write `0 + Intercept + x`")
    if remaining == terms.terms:
        return terms
    if terms.has_intercept:
        message = "`Intercept` repeats the intercept that these terms already have."
        raise MixlangError(message, terms.span, "write `0 + Intercept`, or remove `Intercept`")
    return replace(terms, terms=remaining, explicit_constant=True)


def _parse_group_terms(call: ast.Call, dot_columns: Sequence[str]) -> list[GroupTerms]:
    effects_expr, *ids, grouping = call.args
    expander, grouping_expander = _TermExpander(dot_columns), _TermExpander(dot_columns)
    terms = expander.build_term_list(effects_expr)
    if expander.special_calls:
        raise MixlangError(
            "A group term or offset cannot be nested inside a group term.",
            expander.special_calls[0].span,
            "move it outside",
        )
    if not terms.has_intercept and not terms.terms:
        raise MixlangError("Nothing varies in this group term.", call.span, "remove it, or write `(1 | g)`")
    if isinstance(grouping, ast.Call) and grouping.function.id == "interaction" and not grouping.keywords:
        grouping = reduce(partial(ast.Binary, ":"), grouping.args or [grouping])
    if isinstance(grouping, ast.Call) and grouping.function.id in GROUPING_FUNCTIONS:
        parsed = parse_grouping_call(grouping)
        is_correlated, group_id = call.function.id == "|" and parsed.is_correlated, next(iter(ids), parsed.id)
        terms = replace(terms, span=call.span)
        return [GroupTerms(terms, parsed.columns, is_correlated, group_id, parsed.options)]
    groupings = grouping_expander.expand_terms(grouping)
    if not groupings:
        raise MixlangError("This group term has no grouping column.", call.span, "write `(1 | g)`")
    correlated = call.function.id == "|"
    # An id with several groupings, as in `(1 | p | g/h)`, correlates terms per grouping.
    return [
        GroupTerms(
            TermList(terms.has_intercept, terms.terms, call.span),
            grouping_expander.get_term_variables(grouping_term),
            correlated,
            next(iter(ids), None),
        )
        for grouping_term in groupings
    ]


class _TermExpander:
    """Expands formula operators on terms that are represented as sets of variable indices."""

    def __init__(self, dot_columns: Sequence[str]) -> None:
        self._dot_columns = dot_columns
        self._variable_indices: dict[ast.Expr, int] = {}
        self._variables: list[ast.Expr] = []
        self._has_intercept = True
        self.special_calls: list[ast.Call] = []  # group terms and offsets

    def build_term_list(self, expr: ast.Expr) -> TermList:
        """Expand the top-level `expr`, and collect its group terms and offsets in `special_calls`."""
        terms = sorted(self._expand_sum(expr, is_top_level=True), key=len)
        return TermList(self._has_intercept, tuple(map(self.get_term_variables, terms)), expr.span)

    def get_term_variables(self, term: _Term) -> FormulaTerm:
        """Return the variables of `term`, in order of first occurrence."""
        return tuple(self._variables[index] for index in sorted(term))

    def _expand_sum(self, expr: ast.Expr, *, is_top_level: bool) -> list[_Term]:
        """Expand the sum `expr`. Intercepts, offsets and group terms are valid only if `is_top_level`."""
        summed_terms: dict[_Term, None] = {}
        signed_operands = (
            zip(expr.terms, expr.signs, strict=True) if isinstance(expr, ast.Sum) else [(expr, "+")]
        )
        for operand, sign in signed_operands:
            is_added = sign == "+"
            while isinstance(operand, ast.Unary):
                operand, is_added = operand.operand, not is_added
            if is_top_level and operand in (ast.Number(0), ast.Number(1)):
                self._has_intercept = is_added == (operand == ast.Number(1))
            elif is_top_level and is_added and isinstance(operand, ast.Call) and _is_special_call(operand):
                self.special_calls.append(operand)
                _validate_term_count(len(self.special_calls), MAX_TERMS, expr)
            elif is_added:
                terms = (
                    self._expand_sum(operand, is_top_level=is_top_level)
                    if isinstance(operand, ast.Sum)
                    else self.expand_terms(operand)
                )
                summed_terms |= dict.fromkeys(terms)
                _validate_term_count(len(summed_terms), MAX_TERMS, expr)
            else:
                for term in self.expand_terms(operand):
                    summed_terms.pop(term, None)
        return list(summed_terms)

    def expand_terms(self, expr: ast.Expr) -> list[_Term]:
        """Expand the nested expression `expr` to its distinct terms."""
        match expr:
            case ast.Sum() | ast.Unary():
                return self._expand_sum(expr, is_top_level=False)
            case ast.Binary("^", base, exponent):
                return self._expand_power(base, exponent, expr)
            case ast.Binary(op, left, right):
                first, second = self.expand_terms(left), self.expand_terms(right)
                if op == "/":
                    outer = frozenset[int]().union(*first)
                    return _deduplicate_terms([*first, *(outer | term for term in second)], expr)
                pairs = _cross_terms(first, second, expr)
                return pairs if op == ":" else _deduplicate_terms([*first, *second, *pairs], expr)
            case ast.Dot():
                return _deduplicate_terms(
                    (self._intern_variable(ast.Name((name,), span=expr.span)) for name in self._dot_columns),
                    expr,
                )
            case ast.Number():
                fix = "add `1` or `0` on its own to keep or drop the intercept; put arithmetic inside `I()`"
                raise MixlangError(f"A number is not a term, got {expr.value:g}.", expr.span, fix)
            case ast.Call() if _is_special_call(expr):
                raise MixlangError("A group term or offset can only be added.", expr.span, "join it with `+`")
        return [self._intern_variable(expr)]

    def _expand_power(self, base: ast.Expr, exponent: ast.Expr, source_expr: ast.Expr) -> list[_Term]:
        if not (isinstance(exponent, ast.Number) and exponent.value.is_integer() and exponent.value >= 1):
            fix = "write `(a + b + c)^2` for all pairs, or `I(x^0.5)` for arithmetic"
            raise MixlangError("In a formula, `^` takes the order of interaction.", exponent.span, fix)
        terms = first = self.expand_terms(base)
        if len(first) == 1 and exponent.value > 1:
            # R reads `x^2` as `x`, which is never what was meant.
            source_text = source_expr.span.text if source_expr.span else "x^2"
            message = f"`{source_text}` has two readings: a power, and in R the term crossed with itself."
            raise MixlangError(
                message, source_expr.span, f"write `I({source_text})` for the power, or drop the exponent"
            )
        for _ in range(min(int(exponent.value), len(first)) - 1):
            terms = _cross_terms(first, terms, source_expr)
        return terms

    def _intern_variable(self, expr: ast.Expr) -> _Term:
        if expr not in self._variable_indices:
            self._variable_indices[expr] = len(self._variables)
            self._variables.append(expr)
        return frozenset({self._variable_indices[expr]})


def _is_special_call(call: ast.Call) -> bool:
    return call.function.id in ("|", "||", "offset", "car", "cmc")


def _cross_terms(first: list[_Term], second: list[_Term], source_expr: ast.Expr) -> list[_Term]:
    _validate_term_count(len(first) * len(second), _MAX_PAIRS, source_expr)
    return _deduplicate_terms((a | b for a, b in product(first, second)), source_expr)


def _deduplicate_terms(terms: Iterable[_Term], source_expr: ast.Expr) -> list[_Term]:
    """Return the distinct `terms` in order, or raise an error at `source_expr` if there are too many."""
    unique_terms = dict.fromkeys(terms)
    _validate_term_count(len(unique_terms), MAX_TERMS, source_expr)
    return list(unique_terms)


def _validate_term_count(count: int, limit: int, source_expr: ast.Expr) -> None:
    if count > limit:
        fix = "keep the interactions that matter: `(a + b + c)^2` stops at pairs"
        raise MixlangError(
            f"This expands to more than the limit of {MAX_TERMS:,} terms.", source_expr.span, fix
        )
