"""Recovers a column from the values of an outcome expression, such as `log(rt)` or `G == 1`."""

from functools import reduce
from typing import Any

import numpy as np

from mixlang.common.arrays import Bools, Floats
from mixlang.common.errors import MixlangError
from mixlang.data.levels import find_level_indices, is_numeral, sort_labels
from mixlang.data.table import CategoricalColumn, Column, NumericColumn
from mixlang.functions.registry import FUNCTIONS
from mixlang.ir.data_expressions import DataExpr, walk_data_exprs
from mixlang.ir.design_spec import FactorDeclaration
from mixlang.model_data.evaluator import DataEvaluator

# The offsets from a comparison's threshold that make it false and true.
_COMPARISON_OFFSETS = {">": (0, 1), ">=": (-1, 0), "<": (0, -1), "<=": (1, 0)}
_SWAPPED_COMPARISONS = {">": "<", ">=": "<=", "<": ">", "<=": ">="}


def solve_for_column(expr: DataExpr, values: Floats, column: str, evaluator: DataEvaluator) -> Column:
    """Return the `column` for which `expr` equals `values`, given the other columns of `evaluator`.

    A comparison such as `y > 0` determines only the side, so the column gets the threshold or a value 1
    beyond it.
    """
    if expr.kind == "column":
        design_column = evaluator.table.columns.get(column)
        is_boolean = (
            isinstance(design_column, NumericColumn)
            and design_column.is_boolean
            and np.isin(values, (0, 1)).all()
        )
        return NumericColumn(values, is_boolean=bool(is_boolean))
    if expr.kind == "derived":
        return solve_for_column(expr.args[0], values, column, evaluator)
    if expr.kind == "category":
        return _invert_category_code(expr, values, column, evaluator)
    unknown_indices = [index for index, arg in enumerate(expr.args) if column in arg.columns]
    if expr.kind != "operation" or len(unknown_indices) != 1:
        raise _make_inversion_error(expr, column)
    inner, known_args = expr.args[unknown_indices[0]], [arg for arg in expr.args if column not in arg.columns]
    if expr.name in ("==", "!=") and inner.kind == "column" and not known_args[0].is_rowwise:
        return _invert_equality(inner, known_args[0], (values != 0) == (expr.name == "=="), evaluator)
    if (
        any(
            column in part.args[0].columns
            for part in walk_data_exprs(*known_args)
            if part.kind == "statistic"
        )
        and column not in evaluator.table.columns
    ):
        message = f"`{expr.key}` is scaled by the values of `{column}`, which the design does not have."
        raise MixlangError(
            message, expr.span, f"write the centre and scale as numbers, or give a column `{column}`"
        )
    inner_values = _invert_operation(
        expr.name, unknown_indices[0] == 0, values, [evaluator.evaluate_numeric(arg) for arg in known_args]
    )
    if inner_values is None:
        raise _make_inversion_error(expr, column)
    return solve_for_column(inner, inner_values, column, evaluator)


def _invert_operation(function: str, is_first: bool, result: Floats, known_args: list[Floats]) -> Any:
    """Return the unknown argument for which `function` gives `result`, or None if it is not determined."""
    if function == "not":
        return 1 - result
    if function in _COMPARISON_OFFSETS:
        false_offset, true_offset = _COMPARISON_OFFSETS[
            function if is_first else _SWAPPED_COMPARISONS[function]
        ]
        return known_args[0] + np.where(result != 0, true_offset, false_offset)
    spec = FUNCTIONS[function]
    if not spec.inverses:
        return None
    operands = [reduce(spec.numpy, known_args)] if spec.is_variadic and known_args else known_args
    return spec.inverses[0 if is_first else 1](result, *operands)


def _invert_category_code(
    expr: DataExpr, category_codes: Floats, column: str, evaluator: DataEvaluator
) -> Column:
    names, codes, inner = (
        tuple(evaluator.transform_state["levels"][expr.key]),
        category_codes.astype(np.int64),
        expr.args[0],
    )
    is_numeric = all(map(is_numeral, names)) and names == sort_labels(names)
    # Numbers alone would lose a category that no row happened to get.
    preserves_levels = (
        len(np.unique(codes)) == len(names) or inner.name in evaluator.factors or inner.kind != "column"
    )
    if (
        is_numeric
        and preserves_levels
        and not isinstance(evaluator.table.columns.get(column), CategoricalColumn)
    ):
        return solve_for_column(inner, np.array(names, float)[codes], column, evaluator)
    while inner.kind == "derived":
        inner = inner.args[0]
    if inner.kind != "column":
        raise _make_inversion_error(inner, column)
    return CategoricalColumn(codes, names, has_explicit_order=True, ordered=True)


def _invert_equality(
    column: DataExpr, label_expr: DataExpr, matches: Bools, evaluator: DataEvaluator
) -> Column:
    """Return `label_expr` where `matches`, and elsewhere the most frequent other label of `column`."""
    label = evaluator.evaluate_categorical(label_expr).levels[0]
    candidate_levels = list(
        declared_levels := evaluator.factors.get(column.name, FactorDeclaration()).levels or ()
    )
    if (design_column := evaluator.table.columns.get(column.name)) is not None:
        labels = design_column.to_categorical()
        counts = np.bincount(labels.codes[~labels.missing], minlength=len(labels.levels))
        levels_by_frequency = [labels.levels[k] for k in np.argsort(-counts, kind="stable")]
        candidate_levels = [
            x
            for x in levels_by_frequency
            if not declared_levels or find_level_indices([x], declared_levels)[0] >= 0
        ] + candidate_levels
    default = f"not {label}" if label_expr.kind == "text" else "1" if label == "0" else "0"
    other_label = next(
        (level for level in candidate_levels if find_level_indices([level], [label])[0] < 0), default
    )
    if is_numeral(label) and is_numeral(other_label) and not isinstance(design_column, CategoricalColumn):
        return NumericColumn(np.where(matches, float(label), float(other_label)))
    # A formula reads the second level as the success, so an order that was given must be kept.
    pair = sorted_pair = sort_labels([label, other_label])
    order = declared_levels or (design_column.levels if isinstance(design_column, CategoricalColumn) else ())
    if (indices := find_level_indices(pair, order))[0] > indices[1] >= 0:
        pair = pair[::-1]
    return CategoricalColumn(
        np.where(matches, pair.index(label), pair.index(other_label)),
        pair,
        has_explicit_order=pair != sorted_pair,
    )


def _make_inversion_error(expr: DataExpr, column: str) -> MixlangError:
    return MixlangError(
        f"A simulated `{expr.key}` does not tell what `{column}` is.",
        expr.span,
        "to simulate, put a plain column on the left of `~`",
    )
