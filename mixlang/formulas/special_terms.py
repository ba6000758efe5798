"""The registry of formula terms that are made of a basis, and the parsing of their arguments."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from math import prod
from typing import Literal

from mixlang.common.errors import MixlangError
from mixlang.common.messages import format_list
from mixlang.compiler.resolve.functions import read_option
from mixlang.formulas.r_functions import R_TRUTH_VALUES
from mixlang.ir.bases import OptionValue
from mixlang.model_data.bases.evaluation import locate_errors
from mixlang.model_data.bases.inputs import MAX_BASIS_COLUMNS, BasisRequest
from mixlang.model_data.bases.registry import BASIS_KINDS
from mixlang.syntax import ast
from mixlang.syntax.printer import format_expression

type _Term = tuple[ast.Expr, ...]


@dataclass(frozen=True)
class SpecialTerm:
    """A formula function that stands for the basis `kind`.

    A "function" is a summand with priors of its own. "columns" are ordinary variables, one for each column.
    A "multiplier" is one variable whose values have parameters.
    """

    kind: str
    usage: Literal["function", "columns", "multiplier"]
    options: Mapping[str, str]  # the keyword in equations, by the keyword in R
    positional: tuple[str, ...] | None = None  # the options after one predictor; None for many predictors


_SMOOTH_OPTIONS = {"k": "k", "bs": "basis", "m": "order"}
_KNOT_OPTIONS = {"df": "df", "knots": "knots", "intercept": "intercept", "Boundary.knots": "boundary"}
SPECIAL_TERMS: Mapping[str, SpecialTerm] = {
    "s": SpecialTerm("Spline", "function", _SMOOTH_OPTIONS),
    "t2": SpecialTerm("TensorSpline", "function", _SMOOTH_OPTIONS),
    "gp": SpecialTerm(
        "GP",
        "function",
        {"k": "k", "c": "c", "cov": "kernel", "scale": "scale", "gr": "distinct", "iso": "iso"},
    ),
    "mo": SpecialTerm("Monotonic", "multiplier", {}, ()),
    "poly": SpecialTerm("poly", "columns", {"degree": "degree", "raw": "raw"}, ("degree",)),
    "ns": SpecialTerm("ns", "columns", _KNOT_OPTIONS, ("df", "knots")),
    "bs": SpecialTerm("bs", "columns", _KNOT_OPTIONS | {"degree": "degree"}, ("df", "knots", "degree")),
}


@dataclass(frozen=True)
class SpecialCall:
    """The arguments of `call`, with its `options` under their names in equations."""

    call: ast.Call
    term: SpecialTerm
    inputs: tuple[ast.Expr, ...]
    options: Mapping[str, OptionValue]
    by: ast.Expr | None = None


@dataclass(frozen=True)
class BasisColumn(ast.Call):
    """The column at `index` of a call such as `poly(x, 2)`."""

    index: int = 0


def get_usage(expr: ast.Expr) -> str | None:
    """Return the `usage` of the special term that `expr` calls, or None."""
    term = SPECIAL_TERMS.get(expr.function.id) if isinstance(expr, ast.Call) else None
    return term.usage if term else None


def parse_special_call(call: ast.Expr) -> SpecialCall:
    """Match the arguments of `call` to its entry in `SPECIAL_TERMS`."""
    assert isinstance(call, ast.Call)
    name, term = call.function.id, SPECIAL_TERMS[call.function.id]
    input_count = len(call.args) if term.positional is None else 1
    keywords = dict(zip(term.positional or (), call.args[input_count:], strict=False))
    allowed = [*term.options, *["by"] * (term.usage == "function")]
    fix = f"its options are {format_list(allowed)}" if allowed else f"write {name}(x)"
    if not call.args or len(call.args) > input_count + len(keywords):
        expected = "one or more predictors" if term.positional is None else "one predictor"
        raise MixlangError(f"`{name}()` takes {expected}, and then options.", call.span, fix)
    for key, value in call.keywords:
        if key.id in keywords:
            raise MixlangError(f"`{key.id}` is given twice.", key.span, "keep one")
        if key.id not in allowed:
            raise MixlangError(f"`{name}()` does not support the option `{key.id}`.", key.span, fix)
        keywords[key.id] = value
    by = keywords.pop("by", None)
    options = {
        term.options[key]: read_option(key, translate_literal(value))
        for key, value in keywords.items()
        if format_expression(value) not in ("NA", "NULL")
    }
    if options.get("k") == -1:  # R's spelling of the default
        del options["k"]
    if "order" in options:
        _validate_penalty_order(
            call, options.pop("order"), options.get("basis", "cr" if name == "t2" else "tp")
        )
    return SpecialCall(call, term, call.args[:input_count], options, by)


def _validate_penalty_order(call: ast.Call, order: OptionValue, basis: OptionValue) -> None:
    """Raise unless `order`, the `m` of `call`, leaves `basis` unchanged. mgcv's cubic bases ignore it."""
    bases, orders = (set(value) if isinstance(value, tuple) else {value} for value in (basis, order))
    if orders != {2} and not bases <= {"cr", "cc"}:
        message = f'`m` must be 2 unless `bs` is "cr" or "cc", got {order!r}.'
        raise MixlangError(message, call.span, "remove `m`, for a penalty on the second derivative")


def translate_literal(expr: ast.Expr) -> ast.Expr:
    """Return the R constant `expr`, such as `TRUE`, `c(1, 2)` or `rep(1, 3)`, as a literal of equations."""
    match expr:
        case ast.Name() if expr.id in R_TRUTH_VALUES:
            return ast.Number(R_TRUTH_VALUES[expr.id], span=expr.span)
        case ast.Call(ast.Name(("c",)), items, ()) if items:
            return ast.Vector(tuple(map(translate_literal, items)), span=expr.span)
        case ast.Call(ast.Name(("rep",)), (item, ast.Number(count)), ()) if count in range(
            1, MAX_BASIS_COLUMNS
        ):
            return ast.Vector((item,) * int(count), span=expr.span)
    return expr


def split_function_terms(terms: Sequence[_Term]) -> tuple[tuple[_Term, ...], tuple[ast.Expr, ...]]:
    """Return the `terms` that have coefficients, and the calls that are functions, such as `s(x)`."""
    functions = tuple(term[0] for term in terms if len(term) == 1 and get_usage(term[0]) == "function")
    return tuple(term for term in terms if term[1:] or term[0] not in functions), functions


def expand_basis_columns(terms: Sequence[_Term]) -> tuple[_Term, ...]:
    """Return `terms` with one term for each column of a call such as `poly(x, 2)`."""
    expanded: list[_Term] = []
    for term in terms:
        alternatives = [_list_columns(expr) for expr in reversed(term)]
        count = prod(map(len, alternatives))
        if count > 1 and len(expanded) + count > MAX_BASIS_COLUMNS:
            message = f"This expands to more than the limit of {MAX_BASIS_COLUMNS:,} terms."
            raise MixlangError(message, term[0].span, "use fewer basis functions")
        expanded += (combination[::-1] for combination in product(*alternatives))
    return tuple(expanded)


def _list_columns(expr: ast.Expr) -> list[ast.Expr]:
    if get_usage(expr) == "function":
        fix = "add it as a term of its own; for a curve per level write `g + s(x, by = g)`"
        raise MixlangError(
            "A smooth or Gaussian process cannot be in an interaction or a group term.", expr.span, fix
        )
    if get_usage(expr) != "columns":
        return [expr]
    special = parse_special_call(expr)
    call, count_columns = special.call, BASIS_KINDS[special.term.kind].count_columns
    assert count_columns
    with locate_errors(expr.span):
        count = count_columns(BasisRequest((), special.options))
    return [
        BasisColumn(call.function, call.args, call.keywords, index, span=expr.span) for index in range(count)
    ]
