"""Export of any result to Word."""

import os

import pandas as pd

from mixlang.common.errors import MixlangError
from mixlang.inference.progress import track_wait
from mixlang.tables import DisplayTable


@track_wait("to_word")
def to_word(content: object, path: str | os.PathLike[str]) -> None:
    """Write `content` to the .docx file `path`: a result, a DataFrame, a paragraph, or a list of these."""
    from mixlang.tables.word import write_word

    items = content if isinstance(content, list | tuple) else [content]
    write_word([block for item in items for block in _to_blocks(item)], path)


def _to_blocks(item: object) -> list[DisplayTable | str]:
    if isinstance(item, str | DisplayTable):
        return [item]
    if isinstance(item, pd.Series):
        item = item.to_frame()
    if isinstance(item, pd.DataFrame) and not hasattr(type(item), "grids"):
        return [DisplayTable(item)]
    if (grids := getattr(item, "grids", None)) is None:
        message = f"`content` must be a result, a DataFrame or text, got {type(item).__name__}."
        raise MixlangError(message, fix="pass a table, such as fit.fixef(); save a figure with savefig")
    return list(grids() if callable(grids) else grids)
