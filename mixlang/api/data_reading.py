"""Reading data: the public function, and the table of a model."""

from dataclasses import replace
from pathlib import Path

from mixlang.common.errors import MixlangError
from mixlang.data.lagged_columns import add_lagged_columns
from mixlang.data.read import read_table
from mixlang.data.table import Table
from mixlang.inference.progress import track_wait
from mixlang.syntax import ast

read_data = track_wait("reading data")(read_table)
read_data.__name__ = read_data.__qualname__ = "read_data"
read_data.__module__ = __name__  # pickle finds a function by its module and name


def read_model_data(program: ast.Program, data: object, base_directory: Path | None) -> Table:
    """Return `data`, or if it is None the file that `program` names, with the lagged columns of `program`."""
    statements = program.statements if "lag(" in program.source.text else ()
    nodes = (node for statement in statements for node in ast.list_nodes(statement))
    names = (part for node in nodes if isinstance(node, ast.Name) for part in node.parts)
    table = _read_data_statement(program, base_directory) if data is None else read_table(data)
    return add_lagged_columns(table, names)


def _read_data_statement(program: ast.Program, base_directory: Path | None) -> Table:
    data_statement = next(
        (statement for statement in program.statements if isinstance(statement, ast.DataFile)), None
    )
    if not program.statements:
        raise MixlangError("The model is empty.", fix="write its equations, such as y[i] ~ N(mu, sigma)")
    if data_statement is None:
        fix = 'pass a table or the path of a file, or add a line such as data "file.csv"'
        raise MixlangError("The model has no data.", fix=fix)
    try:
        return read_table(Path(base_directory or "") / Path(data_statement.path).expanduser())
    except MixlangError as error:
        diagnostics = (
            replace(diagnostic, span=diagnostic.span or data_statement.span)
            for diagnostic in error.diagnostics
        )
        raise MixlangError(diagnostics) from None
