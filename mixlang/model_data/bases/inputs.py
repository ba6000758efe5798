"""The columns and options that a basis receives."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from mixlang.common.arrays import Floats
from mixlang.common.errors import MixlangError
from mixlang.common.messages import format_list
from mixlang.ir.bases import OptionValue

MAX_BASIS_COLUMNS = 2_000
MAX_BASIS_CELLS = 100_000_000

type BasisState = dict[str, Any]
"""What a basis learns from the fitted rows, as JSON values."""


@dataclass(frozen=True, eq=False)
class BasisInput:
    """One argument of a basis. The `values` of a factor are indices into its `levels`."""

    name: str
    values: Floats
    levels: tuple[str, ...] | None = None
    is_ordered: bool = False


@dataclass(frozen=True, eq=False)
class BasisRequest:
    """The `inputs` and `options` of a basis, and the column `by` that multiplies it."""

    inputs: tuple[BasisInput, ...]
    options: Mapping[str, OptionValue]
    by: Floats | None = None
    is_by_level: bool = False  # `by` is the indicator of one level of a factor
    reference_by: Floats | None = None  # that of the first level with a smooth, which scales all their slopes

    def get_items(self, name: str) -> tuple[float | str, ...]:
        """Return the entries of the option `name`, or none if it is absent."""
        value = self.options.get(name, ())
        return value if isinstance(value, tuple) else (value,)

    def get_numbers(self, name: str) -> list[float]:
        """Return the entries of the option `name`, which must be finite numbers."""
        numbers = [item for item in self.get_items(name) if not isinstance(item, str) and np.isfinite(item)]
        if len(numbers) < len(self.get_items(name)):
            raise MixlangError(f"`{name}` must be numeric and finite, got {self.options[name]!r}.")
        return numbers

    def get_number(self, name: str, default: float) -> float:
        """Return the option `name`, which must be one number, or `default`."""
        if len(numbers := self.get_numbers(name) or [default]) > 1:
            raise MixlangError(f"`{name}` must be one number, got {len(numbers)}.")
        return numbers[0]

    def get_integer(self, name: str, default: int, minimum: int) -> int:
        """Return the option `name`, which must be an integer of at least `minimum`, or `default`."""
        return validate_integer(name, self.get_number(name, default), minimum)

    def get_flag(self, name: str, *, default: bool) -> bool:
        """Return the option `name`, which must be 0 or 1, or `default`."""
        if (value := self.get_number(name, default)) not in (0, 1):
            raise MixlangError(f"`{name}` must be 0 or 1 (FALSE or TRUE in a formula), got {value:g}.")
        return bool(value)

    def get_choice(self, name: str, choices: Sequence[str]) -> str:
        """Return the option `name`, which must be among `choices`, or else the first of them."""
        return validate_choice(name, self.options.get(name, choices[0]), choices)

    def validate_size(self, column_count: int) -> None:
        """Raise if a basis of `column_count` columns on the rows of the inputs exceeds a limit."""
        row_count = len(self.inputs[0].values)
        if column_count > MAX_BASIS_COLUMNS or column_count * row_count > MAX_BASIS_CELLS:
            raise MixlangError(
                f"This basis has {column_count:,} columns of {row_count:,} rows; the limits are "
                f"{MAX_BASIS_COLUMNS:,} columns and {MAX_BASIS_CELLS:,} cells.",
                fix="use fewer basis functions or levels",
            )


def validate_integer(name: str, value: float, minimum: int) -> int:
    """Return `value` of the option `name`, or raise unless it is an integer of at least `minimum`."""
    if value != int(value) or not minimum <= value <= MAX_BASIS_COLUMNS:
        message = f"`{name}` must be an integer from {minimum} to {MAX_BASIS_COLUMNS:,}, got {value:g}."
        raise MixlangError(message)
    return int(value)


def validate_choice(name: str, value: OptionValue, choices: Sequence[str]) -> str:
    """Return `value` of the option `name`, or raise unless it is among `choices`."""
    if not isinstance(value, str) or value not in choices:
        raise MixlangError(f"`{name}` must be {format_list(choices, '"', conjunction='or')}, got {value!r}.")
    return value


def stack_numeric(inputs: Sequence[BasisInput]) -> Floats:
    """Return `inputs` as the columns of a matrix, or raise if one is a factor."""
    for item in inputs:
        if item.levels is not None:
            fix = f"use a numeric column; for a curve per level of `{item.name}`, give it as `by`"
            raise MixlangError(f"`{item.name}` is a factor, where this basis needs a number.", fix=fix)
    return np.column_stack([item.values for item in inputs])


def validate_distinct_count(inputs: Sequence[BasisInput], count: int, required: int, option: str) -> None:
    """Raise if `inputs` have `count` distinct values, and `option`, such as `k=10`, needs `required`."""
    if count < required:
        raise MixlangError(
            f"`{option}` needs {required} distinct values of {format_list([item.name for item in inputs])}, "
            f"but the fitted rows have {count}.",
            fix=f"lower `{option.partition('=')[0]}`, or use a linear term or a factor",
        )
