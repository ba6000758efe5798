"""A square matrix whose rows and columns are identified by label."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from mixlang.common.arrays import Floats


@dataclass(frozen=True, eq=False)
class LabelledMatrix:
    """A finite, symmetric matrix. Rows and columns are both in the order of `labels`."""

    labels: tuple[str, ...]
    values: Floats

    def format_entry(self, name: str, row: int, column: int) -> str:
        """Format the entry at `row` and `column` of the matrix called `name`, with its value."""
        return f'`{name}["{self.labels[row]}", "{self.labels[column]}"]` is {self.values[row, column]:.8g}'
