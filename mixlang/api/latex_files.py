"""The statements that `Model.latex` writes, with file names that `Model.from_latex` can open."""

import os
from collections.abc import Collection, Iterator
from dataclasses import replace
from pathlib import Path

from mixlang.syntax import ast


def iter_relocated_statements(
    program: ast.Program, base_directory: Path | None, has_data: bool, supplied_matrices: Collection[str]
) -> Iterator[ast.Statement]:
    """Yield the statements of `program`, with paths from the working directory, not `base_directory`.

    A file is omitted if the caller overrides it: the data if `has_data`, and those of `supplied_matrices`.
    """
    for statement in program.statements:
        match statement:
            case ast.DataFile() if has_data:
                continue
            case ast.MatrixInput(name) if name.id in supplied_matrices:
                yield replace(statement, path=None)
            case ast.DataFile(path) | ast.MatrixInput(_, str(path)) if base_directory and not path.startswith(
                "~"
            ):
                file = Path(base_directory, path).absolute()
                is_on_drive = file.anchor == Path.cwd().anchor
                yield replace(statement, path=Path(os.path.relpath(file) if is_on_drive else file).as_posix())
            case _:
                yield statement
