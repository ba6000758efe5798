"""Binds the `matrix` statements of a program to their files, or to the caller's `data2`."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from mixlang.common.errors import MixlangError, Span
from mixlang.common.labelled_matrix import LabelledMatrix
from mixlang.syntax import ast
from mixlang.syntax.parser import parse_program


def attach_matrices(program: ast.Program, data2: object, base_directory: Path | None) -> ast.Program:
    """Return `program` with its matrices: those in `data2`, else files relative to `base_directory`."""
    statements = _find_statements(program)
    if not statements and data2 is None:
        return program
    from mixlang.data.matrices import MatrixSources, validate_data2

    supplied = validate_data2(data2)
    for name in supplied.keys() - statements.keys():
        message = f"`data2` has the matrix `{name}`, which the model does not declare."
        raise MixlangError(message, fix=f"add the line `matrix {name}`")
    sources: dict[str, tuple[object, Span | None]] = {}
    for name, statement in statements.items():
        if name in supplied:
            sources[name] = supplied[name], statement.span
        elif statement.path is not None:
            sources[name] = Path(base_directory or "") / Path(statement.path).expanduser(), statement.span
    return replace(program, matrices=MatrixSources(sources))


def read_data2(data2: object) -> dict[str, LabelledMatrix]:
    """Read and validate each matrix in `data2`."""
    from mixlang.data.matrices import read_matrix, validate_data2

    return {name: read_matrix(name, source) for name, source in validate_data2(data2).items()}


def select_declared_matrices(
    source: str, matrices: Mapping[str, LabelledMatrix]
) -> dict[str, LabelledMatrix] | None:
    """Return the `matrices` that the model text `source` declares, or None if `matrices` is empty."""
    return {name: matrices[name] for name in _find_statements(parse_program(source))} if matrices else None


def _find_statements(program: ast.Program) -> dict[str, ast.MatrixInput]:
    return {
        statement.name.id: statement
        for statement in program.statements
        if isinstance(statement, ast.MatrixInput)
    }
