"""Checks the text of an open model file against its data, which is read once."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple, cast

from mixlang.api.model import Model
from mixlang.common.errors import Diagnostic, MixlangError
from mixlang.common.labelled_matrix import LabelledMatrix
from mixlang.common.paths import resolve_local_path
from mixlang.data.matrices import read_matrix
from mixlang.data.read import read_table
from mixlang.data.table import Table
from mixlang.ir.model import CheckedModel
from mixlang.syntax import ast
from mixlang.syntax.parser import parse_valid_statements

MAX_CACHED_FILES = 8


class TextEdit(NamedTuple):
    """The replacement of the offsets `start:end` by `text`."""

    start: int
    end: int
    text: str


@dataclass(frozen=True)
class Analysis:
    """What is known of the model `text`, whose paths are relative to `directory`."""

    text: str
    directory: Path
    statements: tuple[ast.Statement, ...] = ()  # those that parse
    table: Table | None = None
    model: Model | None = None  # bound to `table`, if the whole text parses
    checked_model: CheckedModel | None = None
    errors: tuple[Diagnostic, ...] = ()

    def apply_edits(self, edits: Iterable[TextEdit]) -> Analysis:
        """Return the analysis of the text after the disjoint `edits`."""
        segments, position = [], 0
        for edit in sorted(edits):
            segments += [self.text[position : edit.start], edit.text]
            position = edit.end
        return analyze_text("".join(segments) + self.text[position:], self.directory)


def analyze_text(text: str, directory: Path) -> Analysis:
    """Parse `text` and, if it names a data file in `directory`, check it. Errors are part of the result."""
    analysis = Analysis(text, directory)
    try:
        program, syntax_errors = parse_valid_statements(text)
        analysis = replace(analysis, statements=program.statements, errors=syntax_errors)
        data_file = next((each for each in program.statements if isinstance(each, ast.DataFile)), None)
        if data_file:  # also after a syntax error, since completion needs the columns
            analysis = replace(analysis, table=cast(Table, _load_file(data_file, directory)))
        if syntax_errors or analysis.table is None:
            return analysis
        matrices = {
            each.name.id: _load_file(each, directory)
            for each in program.statements
            if isinstance(each, ast.MatrixInput) and each.path is not None
        }
        model = Model(text, base_directory=directory, data=analysis.table, data2=matrices or None)
        analysis = replace(analysis, model=model)
        return replace(analysis, checked_model=model.build_checked_model())
    except MixlangError as error:
        return replace(analysis, errors=(*analysis.errors, *error.diagnostics))


def _load_file(statement: ast.DataFile | ast.MatrixInput, directory: Path) -> Table | LabelledMatrix:
    """Return the content of the file of `statement`, from the cache unless the file has changed."""
    path, version = directory / Path(statement.path or ""), None
    with suppress(OSError, ValueError, MixlangError):  # the reader reports a missing file
        status = (path := directory / resolve_local_path(statement.path or "")).stat()
        version = status.st_mtime_ns, status.st_size, status.st_ino
    if version and not path.is_file():  # a pipe could block, or be the server's own input
        raise MixlangError(f"{path} is not a regular file.", statement.span, "name a data file")
    content = _read_file(path, version, statement.name.id if isinstance(statement, ast.MatrixInput) else None)
    if isinstance(content, MixlangError):
        raise MixlangError(replace(diagnostic, span=statement.span) for diagnostic in content.diagnostics)
    return content


@lru_cache(MAX_CACHED_FILES)
def _read_file(
    path: Path, version: tuple[int, ...] | None, matrix_name: str | None
) -> Table | LabelledMatrix | MixlangError:
    """Read the table or the matrix at `path`. An error is returned, so that it is cached with `version`."""
    try:
        return read_table(path) if matrix_name is None else read_matrix(matrix_name, path)
    except MixlangError as error:
        return error
