"""`Model.expand`: the equations of a model in the core notation, optionally with default priors."""

from dataclasses import replace
from typing import TYPE_CHECKING

from mixlang.common.validation import validate_boolean
from mixlang.compiler.implicit_priors import check_with_implicit_priors
from mixlang.data.table import Table
from mixlang.formulas.missing_priors import write_default_priors
from mixlang.notation.desugar import desugar_program
from mixlang.syntax.printer import format_program

if TYPE_CHECKING:
    from mixlang.api.model import Model


def expand_model(model: Model, table: Table, *, default_priors: bool, binds_table: bool) -> Model:
    """Return `model` in the core notation, with the missing priors for `table` if `default_priors`.

    With `binds_table`, the result uses `table` when a call passes no data.
    """
    check_with_implicit_priors(model.program, table)  # the text that is returned has no ranges to check
    program = desugar_program(model.program, table.columns)
    source = model.source if program is model.program else format_program(program)
    if validate_boolean("default_priors", default_priors) and (
        lines := write_default_priors(model.program, table)
    ):
        source = "\n".join(
            (source.rstrip("\n"), "", "# Default priors, from the scale of the data", *lines, "")
        )
    return replace(model, source=source, data=table if binds_table else model.data)
