"""Edits to a model's source that preserve its comments and layout."""

import os
import shlex
from collections.abc import Mapping, Set
from dataclasses import replace
from pathlib import Path

from mixlang.compiler.resolve.incomplete_program import get_left_side_keys, get_statement_keys
from mixlang.data.options import READ_OPTION_HELP
from mixlang.frontends import terminal
from mixlang.frontends.options import CommandOptions, select_options
from mixlang.syntax import ast
from mixlang.syntax.identifiers import canonicalize_name
from mixlang.syntax.parser import parse_program
from mixlang.syntax.printer import format_statement
from mixlang.tables.escape import escape_control_characters

type Keys = Set[tuple[str, str]]

_READ_OPTIONS_PREFIX = "  # read with "


def merge_statements(text: str, new_text: str) -> tuple[str, list[str]]:
    """Merge the statements of `new_text` into `text`, replacing those that define the same names.

    Return the new source and the replaced statements.
    """
    program = parse_program(new_text, "input")
    if not program.statements:
        return _append_line(text, program.source.text), []
    replaced: list[str] = []
    for statement in program.statements:
        assert statement.span is not None
        line = new_text.strip() if len(program.statements) == 1 else statement.span.text
        text, removed_lines = _replace_statements(text, get_statement_keys(statement), line)
        replaced += removed_lines
    return text, replaced


def remove_statements(text: str, name: str) -> tuple[str, list[str]]:
    """Remove from `text` the statements that define `name`, or else those with the keyword `name`.

    Return the new source and the removed statements.
    """
    keys = {key for statement in parse_program(text).statements for key in get_statement_keys(statement)}
    base_name = canonicalize_name(tuple(name.partition("[")[0].replace("`", "").split(":")))
    equation_keys = {key for key in keys if key[0] in ("parameter", "row", "outcome") and key[1] == base_name}
    return _replace_statements(
        text, equation_keys or {key for key in keys if key[0] == name or key == ("factor", base_name)}, None
    )


def _replace_statements(text: str, keys: Keys, line: str | None) -> tuple[str, list[str]]:
    program = parse_program(text)
    text, segments, removed_lines, position = program.source.text, [], [], 0
    for statement in program.statements:
        if not keys & get_statement_keys(statement):
            continue
        assert statement.span is not None
        start, end = (
            text.rfind("\n", 0, statement.span.start) + 1,
            text.find("\n", statement.span.end) + 1 or len(text),
        )
        removed, retained = _split_statement(statement, keys)
        segments += [text[position:start], *(f"{part}\n" for part in (retained, line) if part)]
        removed_lines.append(removed)
        position, line = end, None
    return _append_line("".join(segments) + text[position:], line), removed_lines


def _split_statement(statement: ast.Statement, keys: Keys) -> tuple[str, str | None]:
    """Split `statement` into the text that matches `keys` and the remainder, if any.

    For `a, b ~ D` and the key of `a`, the remainder is `b ~ D`.
    """
    if not isinstance(statement, ast.Tilde):
        return format_statement(statement), None
    removal_flags = [bool(keys & get_left_side_keys(left)) for left in statement.left]
    removed, retained = (
        tuple(
            left for left, is_removed in zip(statement.left, removal_flags, strict=True) if is_removed is side
        )
        for side in (True, False)
    )
    remainder = format_statement(replace(statement, left=retained)) if retained else None
    return format_statement(replace(statement, left=removed)), remainder


def _append_line(text: str, line: str | None) -> str:
    return text if not line else "".join(f"{part}\n" for part in (text.rstrip("\n"), line.strip()) if part)


def warn_of_read_options(text: str) -> None:
    """Warn if `text` records read options in a comment, which has no effect in a saved model file."""
    if flags := text.partition(_READ_OPTIONS_PREFIX)[2].partition("\n")[0]:
        terminal.print_warning(
            f"A model file cannot hold data options: give {flags} whenever you use this one."
        )


def _format_path(path: Path, base_directory: Path) -> str:
    """Format `path` as a model in `base_directory` refers to it."""
    file, base_directory = path.parent.resolve() / path.name, base_directory.resolve()
    # A relative path through the filesystem root would break whenever the model is moved.
    has_common_directory = (
        file.anchor == base_directory.anchor and os.path.commonpath([file, base_directory]) != file.anchor
    )
    return (Path(os.path.relpath(file, base_directory)) if has_common_directory else file).as_posix()


def set_matrix_files(
    text: str, files: Mapping[str, str] | None, base_directory: Path, old_directory: Path | None = None
) -> str:
    """Set the path of each `matrix` statement in `text`, relative to `base_directory`.

    The file is its entry in `files`, or else its current path. Both are relative to `old_directory`.
    """
    for statement in reversed(parse_program(text).statements):
        if not (isinstance(statement, ast.MatrixInput) and (span := statement.span)):
            continue
        if (path := (files or {}).get(statement.name.id, statement.path)) is not None:
            written_path = _format_path(Path(old_directory or "", Path(path).expanduser()), base_directory)
            line = format_statement(replace(statement, path=written_path))
            text = text[: span.start] + line + text[span.end :]
    return text


def set_data_file(text: str, path: Path, options: CommandOptions, base_directory: Path) -> str:
    """Set the `data` statement of `text` to `path`, relative to `base_directory`.

    Record the read options in `options` as a comment.
    """
    line = format_statement(ast.DataFile(_format_path(path, base_directory)))
    flags = [
        f"--{name} {shlex.quote(escape_control_characters(str(value)))}"
        for name, option_value in select_options(options, READ_OPTION_HELP).items()
        for value in (option_value if isinstance(option_value, tuple) else [option_value])
    ]
    line += _READ_OPTIONS_PREFIX + " ".join(flags) if flags else ""
    merged_text, replaced = merge_statements(text, line)
    return merged_text if replaced else f"{line}\n{text}"
