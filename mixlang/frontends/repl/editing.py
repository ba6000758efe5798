"""Application of typed equations and formulas to the model buffer."""

import re
from collections import Counter
from difflib import get_close_matches
from pathlib import Path

from mixlang.api.model import Model
from mixlang.common.errors import MixlangError
from mixlang.compiler.resolve.declarations import has_row_index, walk_program
from mixlang.compiler.resolve.distributions import is_joint
from mixlang.distributions.spec import (
    COMPOSITE_NAMES,
    bind_arguments,
    find_distribution_spec,
    normalize_distribution_name,
)
from mixlang.frontends import terminal
from mixlang.frontends.options import CommandOptions
from mixlang.frontends.repl.highlighting import write_model
from mixlang.frontends.repl.workspace import CURRENT_TARGET, Workspace
from mixlang.frontends.session import get_data_file, parse_data2_option
from mixlang.frontends.source_edits import merge_statements, set_data_file, set_matrix_files
from mixlang.notation.desugar import desugar_program
from mixlang.syntax import ast
from mixlang.syntax.printer import format_statement

_CONTINUATION_LINE = re.compile(r"[-+*/−·×][^~∼=]*")


def enter_equations(workspace: Workspace, text: str) -> None:
    """Merge the statements in `text` into the buffer of `workspace`, and report those replaced."""
    if _CONTINUATION_LINE.fullmatch(text) and workspace.last_entry:  # as it would in a file
        text = f"{workspace.last_entry}\n  {text}"
    workspace.last_entry = ""
    input_model = Model(text, name="input")
    for statement in input_model.program.statements:
        _validate_distribution_name(statement)
    merged_text, replaced = merge_statements(workspace.buffer.text, text)
    workspace.update_buffer(merged_text, {} if get_data_file(input_model) else None)
    workspace.last_entry = text
    for replaced_line in replaced:
        terminal.print_note(f"replaces {replaced_line}")
    _report_likely_typos(workspace, input_model.program)


def _validate_distribution_name(statement: ast.Statement) -> None:
    """Reject an unknown distribution in `statement` now, since the full check needs a complete model."""
    match statement:
        case ast.Tilde((ast.Vector(),)):
            pass  # the notation pass knows more names for a joint distribution
        case ast.Tilde(_, ast.Call(function) as call) if not is_joint(call):
            name = function.id.removesuffix("+")
            if find_distribution_spec(name) is None and normalize_distribution_name(name) not in map(
                normalize_distribution_name, COMPOSITE_NAMES
            ):
                bind_arguments(name, call.args, {}, function.span, is_zero=ast.Number(0).__eq__)


def _report_likely_typos(workspace: Workspace, program: ast.Program) -> None:
    """Report each unused prior in `program` whose name is similar to an undefined name."""
    if not (undefined_names := workspace.find_undefined_names()):
        return
    use_counts = Counter(
        node.id for node in walk_program(workspace.buffer.model.program) if isinstance(node, ast.Name)
    )
    left_sides = (
        left
        for statement in program.statements
        if isinstance(statement, ast.Tilde)
        for left in statement.left
    )
    for name in (left.id for left in left_sides if isinstance(left, ast.Name) and use_counts[left.id] == 1):
        candidates = [
            candidate
            for candidate in undefined_names
            if not name.startswith(candidate) and abs(len(candidate) - len(name)) < 2
        ]
        if matches := get_close_matches(name, candidates, n=1, cutoff=0.75):
            terminal.print_note(f"Nothing uses {name} yet. If you meant {matches[0]}, type :undo.")


def enter_formula(workspace: Workspace, formula: str, options: CommandOptions) -> None:
    """Replace the buffer of `workspace` with the expansion of `formula`, keeping its row filters."""
    statements = workspace.buffer.model.program.statements
    row_filters = [
        statement for statement in statements if isinstance(statement, ast.Where | ast.MissingDrop)
    ]
    missing_options = {"drop_missing": True} if ast.MissingDrop() in row_filters else {}
    expansion = workspace.build_formula_model(formula, {**options, **missing_options}).source
    expansion = set_matrix_files(expansion, parse_data2_option(options), Path())
    filters = "".join(
        f"{format_statement(statement)}\n" for statement in row_filters if isinstance(statement, ast.Where)
    )
    path, read_options = workspace.get_data_source(options)
    workspace.update_buffer(set_data_file(filters + expansion, path, read_options, Path()), read_options)
    write_model(workspace.buffer.text)
    for statement in statements:
        if isinstance(statement, ast.Factor) and statement not in workspace.buffer.model.program.statements:
            terminal.print_note(f"drops {format_statement(statement)}")


def find_model_error(workspace: Workspace) -> MixlangError | None:
    """Return the error that a fit of the buffer of `workspace` would raise, if any.

    Return None until the model has data, a likelihood and no undefined names.
    """
    if not workspace.columns or workspace.find_undefined_names():
        return None
    try:
        program = desugar_program(workspace.buffer.model.program, workspace.columns)
        if not any(map(_is_likelihood, program.statements)):
            return None
        workspace.resolve_model(CURRENT_TARGET, {}).build_checked_model()
    except MixlangError as error:
        return error
    return None


def _is_likelihood(statement: ast.Statement) -> bool:
    return isinstance(statement, ast.Tilde) and any(map(has_row_index, statement.left))
