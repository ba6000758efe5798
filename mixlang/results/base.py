"""Base classes of results that render as tables in a terminal and in a notebook."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping

import pandas as pd

from mixlang.common.errors import MixlangError
from mixlang.common.messages import suggest_names
from mixlang.tables import DisplayTable, render


class TabularResult(ABC):
    """A result made of tables, which `mixlang.tables.render` writes in any format."""

    @abstractmethod
    def grids(self) -> list[DisplayTable]:
        """Return the tables to render, in display order."""

    def to_word(self, path: str | os.PathLike[str]) -> None:
        """Write the tables to the .docx file `path`."""
        from mixlang.tables.word import write_word

        write_word(self.grids(), path)

    def __repr__(self) -> str:
        return render(self.grids())

    def _repr_html_(self) -> str:
        return render(self.grids(), "html")


class UnknownNameError(MixlangError, KeyError):
    """A failed lookup by name. It is also a KeyError, so that `in` and `get` work on result mappings."""


class ResultMapping[T](TabularResult, Mapping[str, T]):
    """Results by name, such as one for each grouping factor."""

    def __init__(self, items: Mapping[str, T], kind: str) -> None:
        self._items, self._kind = dict(items), kind

    def __getitem__(self, name: str) -> T:
        if name not in self._items:
            fix = suggest_names(str(name), self._items) if self._items else "the model has no group effects"
            raise UnknownNameError(f"There is no {self._kind} `{name}`.", fix=fix)
        return self._items[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._items)

    def __len__(self) -> int:
        return len(self._items)


def make_text_block(*lines: str, title: str = "") -> DisplayTable:
    """Return a table with no cells that displays `lines` under `title`."""
    return DisplayTable(pd.DataFrame(), title, lines)
