"""The left side of a formula: the outcome, and the additions after `|`."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from itertools import pairwise

from mixlang.common.arrays import Floats
from mixlang.common.errors import MixlangError, Span
from mixlang.common.messages import format_list
from mixlang.compiler.limits import MAX_CATEGORIES
from mixlang.data.levels import drop_unused_levels, is_numeral, sort_labels
from mixlang.formulas.families import FormulaFamily
from mixlang.formulas.r_functions import iter_value_names
from mixlang.formulas.variables import VariableRegistry, unwrap_factor_call
from mixlang.syntax import ast
from mixlang.syntax.identifiers import format_brms_label, quote_string
from mixlang.syntax.parser import parse_expression
from mixlang.syntax.printer import format_expression

# Each addition's arguments in brms's order, and the number of required ones.
_ADDITION_SIGNATURES = {
    "trials": (("x",), 1),
    "cens": (("x", "y2"), 1),
    "se": (("x", "sigma"), 1),
    "trunc": (("lb", "ub"), 0),
    "dec": (("x",), 1),
    "bhaz": (("df",), 1),
    "thres": (("x", "gr"), 0),
}
_ADDITION_EXAMPLES = {
    "trials": "trials(n)",
    "cens": "cens(censored)",
    "se": "se(s)",
    "bhaz": "bhaz(df=5)",
    "dec": "dec(choice)",
    "thres": "thres(gr=item)",
    "trunc": "trunc(lb=0, ub=100)",
}
_CENSORING_CODES = {"left": -1, "none": 0, "right": 1, "interval": 2}

type Additions = Mapping[str, Mapping[str, ast.Expr]]


@dataclass(frozen=True, eq=False)
class Response:
    """The outcome of a formula, with the values or categories that the expansion depends on."""

    outcome: ast.Expr  # in model syntax
    values: Floats | None = None  # for a numeric response
    categories: tuple[str, ...] = ()  # if each but the first has a predictor
    levels: tuple[str, ...] = ()  # of an ordinal response


def parse_response(expr: ast.Expr, family: FormulaFamily, variables: VariableRegistry) -> Response:
    """Validate the response `expr` against `family`, and declare its levels in `variables`."""
    if not any(iter_value_names(expr)):
        raise MixlangError(
            "The response names no column.", expr.span, "write `y ~ x`, with the outcome on the left"
        )
    if family.response_kind == "counts":
        return _parse_count_response(expr, family, variables)
    if (
        isinstance(expr, ast.Sum)
        and all(isinstance(term, ast.Name) for term in expr.terms)
        and "-" not in expr.signs
    ):
        message = f"`{format_expression(expr)}` has two readings: one sum, and several responses."
        fix = f"write `I({format_expression(expr)})` for the sum; for several responses, write the equations"
        raise MixlangError(message, expr.span, fix)
    if family.response_kind == "number":
        if variables.is_factor(expr):
            message = (
                f"The family `{family.name}` needs numbers, but `{format_expression(expr)}` is a factor."
            )
            raise MixlangError(
                message, expr.span, 'use the family "bernoulli", "categorical" or "cumulative"'
            )
        return Response(variables.translate_expression(expr), variables.evaluate_numeric(expr))
    labels = variables.evaluate_categorical(expr)
    if family.response_kind == "binary":
        levels = drop_unused_levels(labels).levels
        is_valid = len(levels) == 2 if variables.is_factor(expr) else set(levels) <= {"0", "1"}
        if family.requires_zero_one and not is_valid:
            fix = "write `successes | trials(n)`; without it the response is 0 or 1, or has two levels"
            raise MixlangError("The family `binomial` needs the number of trials.", expr.span, fix)
        successes = labels.codes == labels.levels.index(levels[-1]) if levels != ("0",) else labels.codes < 0
        return Response(_build_success_indicator(expr, levels, variables), successes.astype(float))
    if not 2 <= len(drop_unused_levels(labels).levels) <= MAX_CATEGORIES:
        message = f"The family `{family.name}` needs 2 to {MAX_CATEGORIES} categories."
        raise MixlangError(message, expr.span, f"this has {len(labels.levels):,}: choose another family")
    is_category = family.response_kind == "category"
    if not is_category and not labels.ordered and not all(map(is_numeral, labels.levels)):
        message = f"The levels {format_list(labels.levels, '"', 5)} have no order."
        raise MixlangError(
            message, expr.span, "make the column an ordered categorical, or number its levels 1, 2, ..."
        )
    name = variables.ensure_column(unwrap_factor_call(expr))
    levels = drop_unused_levels(labels).levels if is_category else labels.levels
    if not is_category and not labels.ordered:
        levels = sort_labels(levels)
    if is_category or variables.is_factor(expr) or _are_consecutive_integers(levels):
        variables.declare_factor(name, levels=", ".join(map(quote_string, levels)))
    outcome = ast.Index(ast.Name((name,)), (ast.Name(("i",)),))
    return Response(outcome, categories=levels) if is_category else Response(outcome, levels=levels)


def _are_consecutive_integers(labels: Sequence[str]) -> bool:
    values = [float(label) for label in labels]
    return values[0].is_integer() and all(high - low == 1 for low, high in pairwise(values))


def _declare_levels(expr: ast.Expr, labels: Iterable[str], variables: VariableRegistry) -> None:
    """Declare `labels` if `expr` is a column, so that a refit accepts any subset of them and no other."""
    if isinstance(expr, ast.Name) and expr.id in variables.table.columns:
        variables.declare_factor(expr.id, levels=", ".join(map(quote_string, labels)))


def _build_success_indicator(
    expr: ast.Expr, levels: tuple[str, ...], variables: VariableRegistry
) -> ast.Expr:
    """Return `expr` as a 0/1 outcome. As in brms, the second of two `levels` is 1."""
    outcome = variables.translate_expression(unwrap_factor_call(expr))
    if not variables.is_factor(expr) and set(levels) <= {"0", "1"}:
        return outcome
    if len(levels) != 2:
        fix = f'compare it, as in `y == "{levels[-1]}"`; for counts use `y | trials(n)` and "binomial"'
        raise MixlangError(
            f"The family `bernoulli` needs two values, but `{format_expression(expr)}` has {len(levels):,}.",
            expr.span,
            fix,
        )
    _declare_levels(unwrap_factor_call(expr), levels, variables)
    if not variables.is_factor(unwrap_factor_call(expr)) and is_numeral(levels[1]):
        return ast.Binary("==", outcome, parse_expression(levels[1]))
    return ast.Binary("==", outcome, ast.Text(levels[1]))


def _parse_count_response(expr: ast.Expr, family: FormulaFamily, variables: VariableRegistry) -> Response:
    match expr:
        case ast.Call(ast.Name(("cbind",)), args, ()) if len(args) > 1:
            categories = tuple(format_brms_label(format_expression(arg)) for arg in args)
            return Response(ast.Vector(tuple(map(variables.translate_expression, args))), None, categories)
    noun, addition = ("counts", " | trials(n)") if "trials" in family.additions else ("shares", "")
    message = f"The family `{family.name}` needs a column of {noun} for each category."
    raise MixlangError(message, expr.span, f"write `cbind(a, b, c){addition}`")


def add_decision(response: Response, additions: Additions, variables: VariableRegistry) -> Response:
    """Return `response` stacked with the decision in `additions`, which is 1 for the upper boundary."""
    if "dec" not in additions:
        return response
    expr = additions["dec"]["x"]
    decision = variables.translate_expression(unwrap_factor_call(expr))
    if variables.is_factor(expr):
        for label in set(drop_unused_levels(variables.evaluate_categorical(expr)).levels) - {
            "lower",
            "upper",
        }:
            fix = f'use "lower" and "upper", or 0 and 1, or compare it: `dec(x == {quote_string(label)})`'
            raise MixlangError(f'"{label}" is not a valid `dec()` value.', expr.span, fix)
        _declare_levels(unwrap_factor_call(expr), ("lower", "upper"), variables)
        decision = ast.Binary("==", decision, ast.Text("upper"))
    return replace(response, outcome=ast.Vector((response.outcome, decision)))


def has_trials(formula: ast.Formula) -> bool:
    """Return whether `formula` has the addition term `trials()`."""
    calls = formula.additions.terms if isinstance(formula.additions, ast.Sum) else [formula.additions]
    return any(isinstance(x, ast.Call) and x.function.id.removeprefix("resp_") == "trials" for x in calls)


def rewrite_cbind_response(formula: ast.Formula, family: FormulaFamily) -> ast.Formula:
    """Rewrite lme4's `cbind(k, m)` in `formula` as brms's `k | trials(k + m)`, if `family` has trials."""
    match formula:
        case ast.Formula(ast.Call(ast.Name(("cbind",)), (successes, failures), ()) as pair, None):
            if family.response_kind == "number" and "trials" in family.additions:
                total = add_counts(successes, failures, pair.span)
                trials = ast.Call(ast.Name(("trials",)), (total,), span=pair.span)
                return replace(formula, response=successes, additions=trials)
    return formula


def add_counts(successes: ast.Expr, failures: ast.Expr, span: Span | None) -> ast.Expr:
    """Return `successes + failures`, as `n` for `cbind(k, n - k)`: new data then needs no `k`."""
    match failures:
        case ast.Sum((total, subtracted), ("+", "-")) if subtracted == successes:
            return total
    return ast.Sum((successes, failures), ("+", "+"), span=span)


def parse_additions(formula: ast.Formula, family: FormulaFamily) -> Additions:
    """Return the arguments of each addition term in `formula`, validated against `family`."""
    expr = formula.additions
    is_sum = isinstance(expr, ast.Sum) and "-" not in expr.signs
    additions: dict[str, Mapping[str, ast.Expr]] = {}
    for call in expr.terms if isinstance(expr, ast.Sum) and is_sum else filter(None, [expr]):
        name = call.function.id.removeprefix("resp_") if isinstance(call, ast.Call) else ""
        if not isinstance(call, ast.Call) or name not in family.additions:
            subject = f"`{name}()`" if name else f"`{format_expression(call)}`"
            context = f" for the family `{family.name}`" if name in _ADDITION_SIGNATURES else " after `|`"
            examples = [_ADDITION_EXAMPLES[addition] for addition in family.additions]
            fix = f"use {format_list(examples, conjunction='or')}" if examples else "remove it"
            raise MixlangError(f"{subject} is not supported{context}.", call.span, fix)
        if name in additions:
            raise MixlangError(f"`{name}()` is given twice.", call.span, "keep one")
        additions[name] = _bind_addition_arguments(name, call)
    if family.has_decision and "dec" not in additions:
        message = f"The family `{family.name}` needs the decision of each row."
        raise MixlangError(message, formula.response.span, "write `rt | dec(choice)`")
    if "trials" in family.additions and "trials" not in additions:
        fix = 'write `successes | trials(n)`; for a 0/1 outcome use the family "bernoulli"'
        raise MixlangError(
            f"The family `{family.name}` needs the number of trials.", formula.response.span, fix
        )
    return additions


def _bind_addition_arguments(name: str, call: ast.Call) -> dict[str, ast.Expr]:
    parameter_names, required_count = _ADDITION_SIGNATURES[name]
    arguments = dict(zip(parameter_names, call.args, strict=False)) | {
        key.id: value for key, value in call.keywords
    }
    are_all_bound = len(arguments) == len(call.args) + len(call.keywords)
    if not (
        arguments
        and are_all_bound
        and set(parameter_names[:required_count]) <= arguments.keys() <= set(parameter_names)
    ):
        raise MixlangError(
            f"These arguments of `{name}()` are not supported.",
            call.span,
            f"write `{_ADDITION_EXAMPLES[name]}`",
        )
    return arguments


def apply_additions(distribution: str, additions: Additions, variables: VariableRegistry) -> str:
    """Wrap the source text `distribution` in the truncation and censoring of `additions`."""
    if bounds := additions.get("trunc"):
        lower, upper = (
            format_expression(variables.translate_expression(bounds[bound_name]))
            if bound_name in bounds
            else ""
            for bound_name in ("lb", "ub")
        )
        distribution = f"{distribution} T[{lower}, {upper}]"
    if "cens" in additions and (conditions := _build_censoring_conditions(additions["cens"], variables)):
        flags = ", ".join(f"{side}={format_expression(condition)}" for side, condition in conditions.items())
        distribution = f"Censored({distribution}, {flags})"
    return distribution


def _build_censoring_conditions(
    arguments: Mapping[str, ast.Expr], variables: VariableRegistry
) -> dict[str, ast.Expr]:
    expr, upper = arguments["x"], arguments.get("y2")
    known_codes = {label: code for label, code in _CENSORING_CODES.items() if upper or label != "interval"}
    flag, levels = (
        variables.translate_expression(expr),
        drop_unused_levels(variables.evaluate_categorical(expr)).levels,
    )
    if invalid_labels := [
        label for label in levels if label not in (*known_codes, *map(str, known_codes.values()))
    ]:
        is_interval = invalid_labels[0] in ("2", "interval")
        message = (
            "Interval censoring needs the upper limit of each interval."
            if is_interval
            else f'"{invalid_labels[0]}" is not a valid `cens()` value.'
        )
        fix = 'use "left", "none", "right" and "interval", or -1, 0, 1 and 2'
        raise MixlangError(message, expr.span, "write `cens(status, upper)`" if is_interval else fix)
    is_text = variables.is_factor(expr)
    if not is_text and "-1" not in levels and not upper:
        return {"right": flag}
    if isinstance(expr, ast.Name):
        # A refit may have rows that are censored on a side that these rows are not.
        names = [*known_codes] if any(label in _CENSORING_CODES for label in levels) else []
        codes = [str(code) for code in known_codes.values()] if not set(levels) <= set(names) else []
        _declare_levels(expr, [*names, *codes], variables)
        levels = (*names, *codes)
    conditions = {
        side: [
            ast.Binary("==", flag, ast.Text(label) if is_text else parse_expression(label))
            for label in levels
            if label in (side, str(_CENSORING_CODES[side]))
        ]
        for side in ("left", "right", "interval")
    }
    flags = {side: reduce(partial(ast.Binary, "or"), parts) for side, parts in conditions.items() if parts}
    return flags | ({"upper": variables.translate_expression(upper)} if upper and "interval" in flags else {})
