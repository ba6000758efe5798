"""The table type that all results use for display."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import pandas as pd


@dataclass(frozen=True, eq=False)
class DisplayTable:
    """A DataFrame with a title and notes. Without columns, only the title and notes are displayed.

    The index labels the rows, unless it is pandas' default one. `decimals` fixes the rounding of named
    columns in the human-readable formats.
    """

    frame: pd.DataFrame
    title: str = ""
    notes: tuple[str, ...] = ()
    decimals: Mapping[str, int] = field(default_factory=dict)

    def __post_init__(self) -> None:
        # Copy-on-write makes this free, and the caller's later edits cannot change the table.
        object.__setattr__(self, "frame", self.frame.copy(deep=False))
        notes = (self.notes,) if isinstance(self.notes, str) else tuple(self.notes)
        object.__setattr__(self, "notes", notes)

    @property
    def label_count(self) -> int:
        """Return the number of leading columns of `get_columns()` that come from the index."""
        index = self.frame.index
        return 0 if isinstance(index, pd.RangeIndex) and index.name is None else index.nlevels

    def get_columns(self) -> list[tuple[str, pd.Series]]:
        """Return each heading with its values, index levels first."""
        index = self.frame.index
        labels = [
            ("" if name is None else str(name), pd.Series(index.get_level_values(level)))
            for level, name in enumerate(index.names[: self.label_count])
        ]
        return labels + [(_format_heading(name), values) for name, values in self.frame.items()]


def _format_heading(name: object) -> str:
    return " ".join(map(str, name)).strip() if isinstance(name, tuple) else str(name)
