"""Compares the rows that a model drops with those that R's model frame drops."""

from collections.abc import Collection

import numpy as np

from mixlang.common.errors import MixlangError
from mixlang.formulas.r_calls.call_context import CallContext
from mixlang.syntax import ast
from mixlang.syntax.parser import parse_program


def validate_dropped_rows(context: CallContext, source: str) -> None:
    """Raise an error if the model `source` and R's model frame may drop different rows of `context`.

    The model drops a row that lacks any column in it. R drops a row where a term is missing, even a
    removed term.
    """
    printer, span = context.printer, context.arguments["formula"].span
    names = (printer.used_columns & context.table.columns.keys()) - printer.lagged_columns
    masks = {name: mask for name in sorted(names) if (mask := context.table.columns[name].missing).any()}
    if not masks:
        return
    statements = parse_program(source, "the expansion").statements
    nodes = (node for statement in statements for node in ast.list_nodes(statement))
    model_columns = {node.id for node in nodes if isinstance(node, ast.Name)}

    def find_extra_column(columns: Collection[str], others: Collection[str]) -> str | None:
        """Return one of `columns` that is missing in a row where all `others` have a value."""
        is_dropped = np.zeros(len(context.table), bool)
        for name in masks.keys() & others:
            is_dropped |= masks[name]
        return next(
            (name for name, mask in masks.items() if name in columns and mask[~is_dropped].any()), None
        )

    if name := find_extra_column(printer.required_columns, model_columns):
        raise MixlangError(
            f"The formula removes `{name}` from its terms, but R still drops the rows that lack `{name}`.",
            span,
            f"list the terms without `{name}`; for R's rows, also write `data = subset(d, !is.na({name}))`",
        )
    if name := find_extra_column(model_columns, printer.required_columns):
        raise MixlangError(
            f"R keeps a row that lacks `{name}` if `ifelse()`, `&`, `|`, `%in%` or a summary has a value "
            "without it, and this model would drop that row.",
            span,
            "compute the term as a column of the data",
        )
