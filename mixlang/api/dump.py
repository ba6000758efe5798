"""Formats the intermediate forms of a model, for `mixlang check --dump`."""

from collections.abc import Callable

from mixlang.common.errors import MixlangError
from mixlang.compiler.pipeline import check_model, resolve_names
from mixlang.compiler.resolve.printer import format_resolved_program
from mixlang.data.table import Table
from mixlang.ir.model_printer import format_checked_model
from mixlang.notation.desugar import desugar_program
from mixlang.syntax.ast import Program
from mixlang.syntax.tree_printer import format_syntax_tree


def format_stage(stage: str, program: Program, load_table: Callable[[], Table]) -> str:
    """Compile `program` as far as `stage` and format the result. Only "ast" does not call `load_table`."""
    match stage:
        case "ast":
            return format_syntax_tree(program)
        case "resolved":
            columns = load_table().columns
            return format_resolved_program(resolve_names(desugar_program(program, columns), columns))
        case "ir":
            return format_checked_model(check_model(program, load_table()))
        case "density":
            from mixlang.backends.pytensor.graph_printer import format_log_density

            return format_log_density(check_model(program, load_table()))
    raise MixlangError(f"`stage` must be ast, resolved, ir or density, got {stage!r}.")
