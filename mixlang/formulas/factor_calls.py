"""R's functions that build or recode a factor in a formula: `relevel`, `cut`, `as.numeric` and others."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise, product
from typing import Protocol

import numpy as np

from mixlang.common.arrays import Floats
from mixlang.common.errors import MixlangError
from mixlang.common.messages import format_list
from mixlang.data.levels import drop_unused_levels, encode_levels, find_level_indices, is_numeral
from mixlang.data.table import CategoricalColumn, StoredContrasts, Table
from mixlang.syntax import ast
from mixlang.syntax.identifiers import quote_string
from mixlang.syntax.printer import format_expression

MAX_BUILT_LEVELS = 200  # of `cut` and `interaction`, whose definitions list every level
_MAX_CHAIN_LENGTH = 40  # of nested `ifelse` calls, within the parser's nesting limit
# These keep each row's label, and change only the levels' order or contrasts.
_RECODING_PARAMETERS = {
    "factor": ("x", "levels", "ordered"),
    "as.factor": ("x",),
    "ordered": ("x", "levels"),
    "as.ordered": ("x",),
    "relevel": ("x", "ref"),
    "C": ("object", "contr"),
}
_CUT_PARAMETERS = ("x", "breaks", "labels", "include.lowest", "right")
_NO_LEVEL = "<NA>"  # R's missing value. It is never declared, so such a row in new data is an error.


class FormulaEvaluator(Protocol):
    """Evaluates a formula's expressions on its table."""

    table: Table

    def is_factor(self, expr: ast.Expr) -> bool:
        """Test whether `expr` is categorical."""

    def evaluate_numeric(self, expr: ast.Expr) -> Floats:
        """Evaluate `expr` to one number per row."""

    def evaluate_categorical(self, expr: ast.Expr) -> CategoricalColumn:
        """Evaluate `expr` as a categorical column."""

    def evaluate_before_dropping(self, expr: ast.Expr) -> Floats:
        """Return the finite values of `expr` on all rows, dropped or not."""

    def evaluate_labels_before_dropping(self, expr: ast.Expr) -> CategoricalColumn:
        """Evaluate `expr` as a categorical column on all rows that have its columns, dropped or not."""

    def declare_factor(self, name: str, **clauses: str) -> None:
        """Add `clauses` to the declaration of the factor `name`."""


def unwrap_factor_call(expr: ast.Expr) -> ast.Expr:
    """Return `x` if `expr` is `factor(x)`, `relevel(x, ...)` or another recoding of it, else `expr`."""
    while isinstance(expr, ast.Call) and expr.function.id in _RECODING_PARAMETERS and expr.args:
        expr = expr.args[0]
    return expr


def sets_levels(expr: ast.Expr) -> bool:
    """Test whether `expr` determines its factor's levels or their order, so that they must be declared."""
    match expr:
        case ast.Call(ast.Name(("cut" | "interaction" | "relevel",))):
            return True
        case ast.Call(ast.Name((name,)), (operand, *options), keywords) if name in _RECODING_PARAMETERS:
            return bool(options or keywords) or sets_levels(operand)
    return False


def recode_factor(
    expr: ast.Expr, column: CategoricalColumn, evaluator: FormulaEvaluator
) -> CategoricalColumn:
    """Give `column`, which holds the labels of `expr`, the levels and contrasts that R gives `expr`."""
    if not isinstance(expr, ast.Call):
        return column
    name = expr.function.id
    if name in ("cut", "interaction"):
        levels, _ = _build_cut(expr, evaluator) if name == "cut" else _build_interaction(expr, evaluator)
        return _reorder_levels(column, levels, expr)
    if name not in _RECODING_PARAMETERS or not expr.args:
        return column
    column = recode_factor(expr.args[0], column, evaluator)
    arguments = _bind_arguments(expr, _RECODING_PARAMETERS[name])
    if name == "C":
        return replace(column, contrasts=_read_contrast_name(arguments.get("contr"), expr))
    if name == "relevel":
        column = _move_reference_level(column, arguments.get("ref"), expr)
    elif "levels" in arguments:
        column = _reorder_levels(column, _read_labels(arguments["levels"]), expr)
    is_ordered = _read_flag(arguments.get("ordered"), default=column.ordered or name.endswith("ordered"))
    return replace(column, ordered=is_ordered, contrasts=column.contrasts if name == "as.factor" else None)


def expand_factor_calls(expr: ast.Expr, evaluator: FormulaEvaluator) -> ast.Expr:
    """Replace each `cut`, `interaction` and `as.numeric` in `expr` by comparisons and arithmetic."""
    match expr:
        case ast.Call(ast.Name(("cut",))):
            return expand_factor_calls(_build_cut(expr, evaluator)[1], evaluator)
        case ast.Call(ast.Name(("interaction",))):
            return expand_factor_calls(_build_interaction(expr, evaluator)[1], evaluator)
        case ast.Call(ast.Name(("as.numeric" | "as.double" | "as.integer",)), (operand,), ()):
            return expand_factor_calls(_convert_to_number(expr, operand, evaluator), evaluator)
        case ast.Call(_, args):
            return replace(expr, args=tuple(expand_factor_calls(arg, evaluator) for arg in args))
        case ast.Sum(terms):
            return replace(expr, terms=tuple(expand_factor_calls(term, evaluator) for term in terms))
        case ast.Unary(_, operand):
            return replace(expr, operand=expand_factor_calls(operand, evaluator))
        case ast.Binary(_, left, right):
            return replace(
                expr, left=expand_factor_calls(left, evaluator), right=expand_factor_calls(right, evaluator)
            )
    return expr


def _bind_arguments(call: ast.Call, parameters: Sequence[str]) -> dict[str, ast.Expr]:
    arguments = {key.id: value for key, value in call.keywords}
    free_names = [name for name in parameters if name not in arguments]
    # The third argument of `factor` is `labels`.
    positional_count = min(len(free_names), 2) if call.function.id == "factor" else len(free_names)
    unknown_names = sorted(arguments.keys() - set(parameters[1:]))
    if unknown_names or not 1 <= len(call.args) <= positional_count:
        subject = f"The argument `{unknown_names[0]}`" if unknown_names else "This number of arguments"
        fix = f"give it only {format_list(parameters)}, or recode the column in the data"
        raise MixlangError(f"{subject} of `{call.function.id}()` is not supported.", call.span, fix)
    return arguments | dict(zip(free_names, call.args, strict=False))


def _get_items(expr: ast.Expr) -> tuple[ast.Expr, ...]:
    return expr.args if isinstance(expr, ast.Call) and expr.function.id == "c" else (expr,)


def _read_number(expr: ast.Expr) -> float:
    match expr:
        case ast.Number(value):
            return value
        case ast.Name(("Inf" | "inf",)):
            return math.inf
        case ast.Name(("TRUE" | "FALSE" as name,)):
            return float(name == "TRUE")
        case ast.Unary("-", operand):
            return -_read_number(operand)
    raise MixlangError(f"A number is needed, got `{format_expression(expr)}`.", expr.span, "write its value")


def _read_labels(expr: ast.Expr) -> list[str]:
    return [
        item.value if isinstance(item, ast.Text) else f"{_read_number(item):.15g}"
        for item in _get_items(expr)
    ]


def _read_flag(expr: ast.Expr | None, *, default: bool) -> bool:
    match expr:
        case None:
            return default
        case ast.Name(("TRUE" | "T" | "FALSE" | "F" as name,)):
            return name.startswith("T")
    raise MixlangError(f"TRUE or FALSE is needed, got `{format_expression(expr)}`.", expr.span)


def _read_contrast_name(expr: ast.Expr | None, call: ast.Call) -> StoredContrasts:
    match expr:
        case ast.Name((name,)) | ast.Text(name):
            return StoredContrasts(function_name="contr." + name.removeprefix("contr."))
    raise MixlangError("`C()` takes the name of a contrast function.", call.span, "write `C(A, contr.sum)`")


def _reorder_levels(column: CategoricalColumn, levels: Sequence[str], call: ast.Call) -> CategoricalColumn:
    if len(set(levels)) < len(levels):
        raise MixlangError(f"`{call.function.id}()` has a repeated level.", call.span, "make them distinct")
    codes = encode_levels(column, levels)
    if (is_unmatched := (codes < 0) & ~column.missing).any():
        label = column.levels[column.codes[is_unmatched][0]]
        detail = (
            "a value outside the `breaks`" if label == _NO_LEVEL else f'"{label}", which is not in `levels`'
        )
        message = f"`{call.function.id}()` meets {detail}, and R would drop such rows."
        raise MixlangError(message, call.span, "include every value, or remove those rows from the data")
    return replace(column, codes=codes, levels=tuple(levels), has_explicit_order=True, contrasts=None)


def _move_reference_level(
    column: CategoricalColumn, reference: ast.Expr | None, call: ast.Call
) -> CategoricalColumn:
    match reference:
        case ast.Text(label):
            index = int(find_level_indices([label], column.levels)[0])
        case ast.Number(position) if position.is_integer():  # as in R, a number is a position
            index = int(position) - 1
        case _:
            index = -1
    if not 0 <= index < len(column.levels):
        fix = f"use {format_list(column.levels, '"', conjunction='or')}"
        raise MixlangError("The `ref` of `relevel()` must be one of the levels.", call.span, fix)
    return _reorder_levels(
        column, [column.levels[index], *column.levels[:index], *column.levels[index + 1 :]], call
    )


def _make_number(value: float) -> ast.Expr:
    return ast.Unary("-", ast.Number(-value)) if value < 0 else ast.Number(value + 0.0)


def _make_ifelse(condition: ast.Expr, if_true: ast.Expr, if_false: ast.Expr) -> ast.Expr:
    return ast.Call(ast.Name(("ifelse",)), (condition, if_true, if_false), span=condition.span)


def _make_level_test(expr: ast.Expr, label: str, evaluator: FormulaEvaluator) -> ast.Expr:
    operand = unwrap_factor_call(expr)
    value = ast.Text(label) if evaluator.is_factor(operand) else _make_number(float(label))
    return ast.Binary("==", operand, value, span=expr.span)


def _validate_level_count(count: float, call: ast.Call) -> None:
    if not 2 <= count <= MAX_BUILT_LEVELS:
        message = f"`{call.function.id}()` must give 2 to {MAX_BUILT_LEVELS} levels, got {count:,g}."
        raise MixlangError(message, call.span, "compute the factor in the data")


def _build_cut(call: ast.Call, evaluator: FormulaEvaluator) -> tuple[list[str], ast.Expr]:
    """Return the levels of the `cut` in `call`, and an expression for each row's label."""
    arguments = _bind_arguments(call, _CUT_PARAMETERS)
    operand, is_right = arguments["x"], _read_flag(arguments.get("right"), default=True)
    is_closed = _read_flag(arguments.get("include.lowest"), default=False)
    breaks = sorted(map(_read_number, _get_items(arguments.get("breaks", ast.Number(0)))))
    _validate_level_count(len(breaks) - 1 or breaks[0], call)
    if len(breaks) == 1:  # a number of intervals, whose outer limits move out by 0.1% of the range
        values = np.append(evaluator.evaluate_numeric(operand), evaluator.evaluate_before_dropping(operand))
        breaks = np.linspace(values.min(), values.max(), int(breaks[0]) + 1).tolist()
        margin = (breaks[-1] - breaks[0]) / 1000
        breaks[0], breaks[-1] = breaks[0] - margin, breaks[-1] + margin
    if len(set(breaks)) < len(breaks):
        raise MixlangError("The `breaks` of `cut()` must be distinct.", call.span)
    labels = _format_intervals(breaks, is_right=is_right, is_closed=is_closed)
    if "labels" in arguments:
        labels = _read_labels(arguments["labels"])
        if len(labels) != len(breaks) - 1:
            raise MixlangError(f"`cut()` needs {len(breaks) - 1} `labels`, got {len(labels)}.", call.span)
    outcomes = [_NO_LEVEL, *labels, _NO_LEVEL]

    def build_search(first: int, last: int) -> ast.Expr:
        """Select among `outcomes[first : last + 1]` by bisection."""
        if first == last:
            return ast.Text(outcomes[first])
        middle = (first + last) // 2
        is_flipped = is_closed and middle == (0 if is_right else len(labels))
        test = ast.Binary(
            "<=" if is_right != is_flipped else "<", operand, _make_number(breaks[middle]), span=call.span
        )
        return _make_ifelse(test, build_search(first, middle), build_search(middle + 1, last))

    return labels, build_search(int(math.isinf(breaks[0])), len(breaks) - math.isinf(breaks[-1]))


def _format_intervals(breaks: Sequence[float], *, is_right: bool, is_closed: bool) -> list[str]:
    """Label the intervals between `breaks` with the fewest digits, from 3, that tell the breaks apart."""
    for digit_count in range(3, 18):
        texts = [
            f"{value + 0.0:.{digit_count}g}".replace("-inf", "-Inf").replace("inf", " Inf")
            for value in breaks
        ]
        if len(set(texts)) == len(texts):
            break
    labels = [f"({low},{high}]" if is_right else f"[{low},{high})" for low, high in pairwise(texts)]
    if is_closed:
        index = 0 if is_right else -1
        labels[index] = f"[{labels[index][1:-1]}]"
    return labels


def _build_interaction(call: ast.Call, evaluator: FormulaEvaluator) -> tuple[list[str], ast.Expr]:
    """Return the levels of the `interaction` in `call`, and an expression for each row's label."""
    options = {key.id: value for key, value in call.keywords}
    separator = options.pop("sep", ast.Text("."))
    if options.keys() - {"drop"} or not isinstance(separator, ast.Text):
        raise MixlangError("The only options of `interaction()` are `sep` and `drop`.", call.span)
    level_lists = [drop_unused_levels(evaluator.evaluate_categorical(arg)).levels for arg in call.args]
    _validate_level_count(math.prod(map(len, level_lists)), call)
    if sum(map(len, level_lists)) > _MAX_CHAIN_LENGTH:
        message = f"The factors of `interaction()` must have at most {_MAX_CHAIN_LENGTH} levels in all."
        raise MixlangError(message, call.span, "compute the factor in the data")

    def build_choice(chosen: tuple[str, ...]) -> ast.Expr:
        """Select the label among those that start with the levels `chosen`."""
        if len(chosen) == len(call.args):
            return ast.Text(separator.value.join(chosen))
        choice: ast.Expr = ast.Text(_NO_LEVEL)
        for label in reversed(level_lists[len(chosen)]):
            test = _make_level_test(call.args[len(chosen)], label, evaluator)
            choice = _make_ifelse(test, build_choice((*chosen, label)), choice)
        return choice

    # As in R, the first factor varies fastest.
    return [
        separator.value.join(reversed(labels)) for labels in product(*reversed(level_lists))
    ], build_choice(())


def _drops_unused_levels(expr: ast.Expr, evaluator: FormulaEvaluator) -> bool:
    """Test whether R gives the factor `expr` only the levels that occur in the data."""
    match expr:
        case ast.Call(ast.Name(("factor" | "ordered" as name,))):
            return "levels" not in _bind_arguments(expr, _RECODING_PARAMETERS[name])
        case ast.Call(ast.Name((name,)), (operand, *_)) if name in _RECODING_PARAMETERS:
            return _drops_unused_levels(operand, evaluator)
    return not evaluator.evaluate_categorical(expr).has_explicit_order


def _convert_to_number(call: ast.Call, operand: ast.Expr, evaluator: FormulaEvaluator) -> ast.Expr:
    """Return the value of the `as.numeric` in `call`: a factor's level numbers, or `operand` itself."""
    is_text = (
        isinstance(operand, ast.Call) and operand.function.id == "as.character" and len(operand.args) == 1
    )
    operand = operand.args[0] if is_text and isinstance(operand, ast.Call) else operand
    if not evaluator.is_factor(operand):
        if call.function.id == "as.integer" and (evaluator.evaluate_numeric(operand) % 1).any():
            raise MixlangError("`as.integer()` would truncate these values.", call.span, "write `floor(x)`")
        return operand
    column, source = evaluator.evaluate_labels_before_dropping(operand), unwrap_factor_call(operand)
    if not is_text and _drops_unused_levels(operand, evaluator):
        column = drop_unused_levels(column)
    are_numerals = all(map(is_numeral, column.levels))
    values = [
        float(label) if is_text and are_numerals else index + 1.0 for index, label in enumerate(column.levels)
    ]
    if are_numerals and values != list(map(float, column.levels)):
        message = (
            f"`{format_expression(call)}` has two readings: the labels as numbers, and in R 1, 2, 3, ..."
        )
        raise MixlangError(
            message,
            call.span,
            "write `as.numeric(as.character(x))` for the labels, or number the levels in the data",
        )
    is_factor_in_r = not is_text and (column.has_explicit_order or source is not operand)
    if not (are_numerals or is_factor_in_r) or not isinstance(source, ast.Name):
        message = f"`{format_expression(operand)}` is not a factor column, so it has no numbers."
        raise MixlangError(message, call.span, 'write `as.numeric(factor(x))`, or compare: `I(x == "a")`')
    if not evaluator.is_factor(source):
        return source
    # Otherwise an unknown level in new data would count as 0.
    source_levels = evaluator.evaluate_categorical(source).levels
    evaluator.declare_factor(source.id, levels=", ".join(map(quote_string, source_levels)))
    used_levels = set(drop_unused_levels(evaluator.evaluate_categorical(operand)).levels)
    terms = tuple(
        ast.Binary("*", _make_number(value), _make_level_test(source, label, evaluator))
        for label, value in zip(column.levels, values, strict=True)
        if label in used_levels
    )
    return ast.Sum(terms, ("+",) * len(terms), span=call.span) if terms[1:] else terms[0]
