"""Converts an index of row numbers, such as `-c(3, 7)`, to conditions on the language's `row`."""

from collections.abc import Collection
from itertools import groupby, pairwise

from mixlang.common.errors import MixlangError
from mixlang.formulas.r_calls.syntax import RCall, RName, RNode, RNumber
from mixlang.formulas.r_calls.values import ValueReader

ROW_NUMBER_COLUMN = "row"
MAX_EXCLUDED_RANGES = 100


def read_row_numbers(values: ValueReader, index: RNode, columns: Collection[str]) -> list[RNode] | None:
    """Return conditions that select the rows of `index` in a table of `columns`, or None without numbers."""
    sign, operand = 1, index
    match values.reduce_node(index):
        case RCall("-", (operand,), ()):
            sign = -1
    items = values.read_items(operand)
    numbers = [sign * int(x.value) for x in items if isinstance(x, RNumber) and x.value.is_integer()]
    if not numbers or len(numbers) < len(items):
        return None
    if ROW_NUMBER_COLUMN in columns:
        message = f"Row numbers are not supported for data with a column `{ROW_NUMBER_COLUMN}`."
        raise MixlangError(message, index.span, "rename that column, or select the rows in the data")

    def compare_row(operator: str, number: int) -> RNode:
        return RCall(operator, (RName(ROW_NUMBER_COLUMN), RNumber(float(number))), span=index.span)

    if max(numbers) < 0:
        conditions, excluded_ranges = [], _find_ranges(sorted({-number for number in numbers}))
    elif numbers[0] > 0 and all(low < high for low, high in pairwise(numbers)):
        conditions = [compare_row(">=", numbers[0]), compare_row("<=", numbers[-1])]
        excluded_ranges = [(low + 1, high - 1) for low, high in pairwise(numbers) if high - low > 1]
    else:
        message = "Row numbers must be all negative, or positive and increasing."
        raise MixlangError(message, index.span, "select the rows in the data")
    if len(excluded_ranges) > MAX_EXCLUDED_RANGES:
        message = f"Row numbers may exclude {MAX_EXCLUDED_RANGES} ranges, got {len(excluded_ranges):,}."
        raise MixlangError(message, index.span, "select the rows in the data")
    return conditions + [
        compare_row("!=", first)
        if first == last
        else RCall("|", (compare_row("<", first), compare_row(">", last)), span=index.span)
        for first, last in excluded_ranges
    ]


def _find_ranges(numbers: list[int]) -> list[tuple[int, int]]:
    """Return the first and last of each run of consecutive values in the sorted `numbers`."""
    runs = (list(run) for _, run in groupby(enumerate(numbers), key=lambda pair: pair[1] - pair[0]))
    return [(run[0][1], run[-1][1]) for run in runs]
