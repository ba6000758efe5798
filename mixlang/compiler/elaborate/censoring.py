"""The upper limits of censoring intervals."""

from collections.abc import Callable, Iterable
from dataclasses import replace

import numpy as np

from mixlang.common.arrays import Bools
from mixlang.common.errors import MixlangError
from mixlang.common.messages import format_float
from mixlang.compiler.resolve.distributions import ResolvedDistribution
from mixlang.compiler.resolve.expressions import ResolvedExpr
from mixlang.compiler.resolve.program import ResolvedProgram, find_used_columns, iter_data_exprs
from mixlang.data.table import NumericColumn, Table
from mixlang.ir.data_expressions import DataExpr
from mixlang.model_data.evaluator import DataEvaluator


def validate_intervals(
    outcome: DataExpr, distribution: ResolvedDistribution, evaluator: DataEvaluator
) -> None:
    """Raise if an interval-censored row of `distribution` has an upper limit that is not above `outcome`."""
    flag, upper = distribution.args.get("interval"), distribution.args.get("upper")
    if not (distribution.is_censored and isinstance(flag, DataExpr) and isinstance(upper, DataExpr)):
        return
    flags, lows, highs = np.broadcast_arrays(*map(evaluator.evaluate_numeric, (flag, outcome, upper)))
    if (is_empty := (flags != 0) & (highs <= lows)).any():
        low, high = (format_float(values[is_empty.argmax()]) for values in (lows, highs))
        message = (
            f"The censoring interval is from {low} to {high} in {evaluator.format_row_location(is_empty)}."
        )
        raise MixlangError(message, upper.span, "make the outcome the lower limit, and `upper` more than it")


def fill_unused_limits(
    resolved: ResolvedProgram, table: Table, evaluate_flag: Callable[[DataExpr], Bools]
) -> Table:
    """Return `table` with 1 for each missing or infinite `upper` limit in a row that has no interval.

    Such a value is never read, so it must not make its row incomplete.
    """
    for distribution in (likelihood.distribution for likelihood in resolved.likelihoods):
        flag, upper = distribution.args.get("interval"), distribution.args.get("upper")
        if not (distribution.is_censored and isinstance(flag, DataExpr) and isinstance(upper, DataExpr)):
            continue
        others: Iterable[ResolvedExpr] = [
            *(expr for expr in resolved.iter_expressions() if expr is not upper),
            *(outcome for likelihood in resolved.likelihoods for outcome in likelihood.outcomes),
        ]
        if not find_used_columns(flag).keys() <= table.columns.keys():
            continue
        for name in upper.columns - find_used_columns(*iter_data_exprs(*others)).keys():
            if isinstance(column := table.columns.get(name), NumericColumn):
                values = np.where(np.isfinite(column.values) | evaluate_flag(flag), column.values, 1.0)
                table = replace(table, columns={**table.columns, name: NumericColumn(values)})
    return table
