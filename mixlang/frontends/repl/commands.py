"""The commands that only the REPL has."""

from pathlib import Path

import click
import numpy as np
import pandas as pd

import mixlang
from mixlang.api.model import Model
from mixlang.common.atomic_write import validate_output_path, write_output
from mixlang.common.errors import MixlangError
from mixlang.common.messages import find_closest_name, format_count, format_list
from mixlang.common.paths import resolve_local_path
from mixlang.data.table import AmbiguousColumn, CategoricalColumn, Column, NumericColumn, format_label
from mixlang.frontends import terminal
from mixlang.frontends.commands import COMMANDS
from mixlang.frontends.commands.definition import Command, register_command
from mixlang.frontends.commands.options import DATA_OPTIONS, MODEL_INPUT_OPTIONS, NORMAL_SCALE_OPTION, Option
from mixlang.frontends.likelihood import AnyFit
from mixlang.frontends.options import CommandOptions
from mixlang.frontends.repl.editing import enter_formula
from mixlang.frontends.repl.highlighting import write_model
from mixlang.frontends.repl.workspace import CURRENT_TARGET, Workspace
from mixlang.frontends.session import get_data_file, is_saved_fit
from mixlang.frontends.source_edits import (
    remove_statements,
    set_data_file,
    set_matrix_files,
    warn_of_read_options,
)
from mixlang.tables import DisplayTable

REPL_COMMANDS: dict[str, Command] = {}
_HELP_INTRODUCTION = """\
Type a model's lines in any order. A line about the same name replaces the old one, and the prompt
shows what is still undefined.

  :data heights.csv
  height[i] ~ N(mu[i], sigma)
  mu[i] = Intercept + A + L[L[i]]
  ...or a formula, which is written out for you:
  height ~ A + (1|L) --family student
  :fit

Commands work on the model so far or the latest fit, unless you name a fit. :help COMMAND lists options.
"""


class QuitRequest(Exception):
    """Raised by `:quit` to end the input loop."""


def get_all_commands() -> dict[str, Command]:
    """Return the REPL's own commands and those of the command line, by name."""
    return REPL_COMMANDS | COMMANDS


def find_command(name: str) -> Command:
    """Return the command with the name or alias `name`, or raise an error with a suggestion."""
    commands = get_all_commands()
    name = {"q": "quit", "exit": "quit", "h": "help", "?": "help"}.get(name, name.lower())
    if name not in commands:
        closest_name = find_closest_name(name, commands)
        raise MixlangError(
            f"There is no command :{name}.",
            fix=f"did you mean :{closest_name}?" if closest_name else "type :help",
        )
    return commands[name]


@register_command(
    click.Argument(["data"], required=False, metavar="[FILE]"),
    *DATA_OPTIONS[1:],
    name="data",
    registry=REPL_COMMANDS,
)
def load_data(workspace: Workspace, options: CommandOptions) -> object:
    """Read a data file, or list the columns of the current one."""
    path, read_options = workspace.get_data_source(options)
    table = workspace.read_table(path, read_options)
    workspace.update_buffer(set_data_file(workspace.buffer.text, path, read_options, Path()), read_options)
    column_rows = [
        (*_describe_column(column), int(column.missing.sum())) for column in table.columns.values()
    ]
    frame = pd.DataFrame(column_rows, pd.Index(list(table.columns)), ["kind", "values", "missing"])
    notes = tuple(column.cause for column in table.columns.values() if isinstance(column, AmbiguousColumn))
    return DisplayTable(frame, f"{table.origin}: {format_count(len(table), 'row')}", notes)


def _describe_column(column: Column) -> tuple[str, str]:
    match column:
        case NumericColumn(values) if not column.missing.all():
            minimum, maximum = (
                format_label(float(f"{bound:.6g}")) for bound in (np.nanmin(values), np.nanmax(values))
            )
            return "number", f"{minimum} to {maximum}"
        case CategoricalColumn(levels=levels):
            return "factor", format_list([level[:20] for level in levels], quote="", max_items=4)
    return "unclear" if isinstance(column, AmbiguousColumn) else "empty", ""


@register_command(click.Argument(["formula"]), *MODEL_INPUT_OPTIONS, name="formula", registry=REPL_COMMANDS)
def set_formula(workspace: Workspace, options: CommandOptions) -> None:
    """Make a formula the model. The word :formula may be left out."""
    enter_formula(workspace, options["formula"], options)


@register_command(click.Argument(["name"], required=False), name="show", registry=REPL_COMMANDS)
def show_model(workspace: Workspace, options: CommandOptions) -> None:
    """Print the model so far, or that of a named fit."""
    text = workspace.get_source(options.get("name", CURRENT_TARGET))
    if text.strip():
        write_model(text)
    else:
        terminal.print_note("The model is empty.")


@register_command(click.Argument(["names"], nargs=-1, required=True), name="drop", registry=REPL_COMMANDS)
def drop_statements(workspace: Workspace, options: CommandOptions) -> None:
    """Remove the lines about a name, or `where` or `missing`."""
    text, removed_lines = workspace.buffer.text, []
    for name in options["names"]:
        text, lines = remove_statements(text, name)
        if not lines:
            raise MixlangError(f"No line is about `{name}`.", fix="type :show to see the model")
        removed_lines += lines
    workspace.update_buffer(text)
    terminal.print_note("\n".join(f"drops {line}" for line in removed_lines))


@register_command(name="undo", registry=REPL_COMMANDS)
def undo_edit(workspace: Workspace, options: CommandOptions) -> None:
    """Revert the last change to the model."""
    old_lines = workspace.buffer.text.splitlines()
    workspace.undo()
    new_lines = workspace.buffer.text.splitlines()
    changes = [f"- {line}" for line in old_lines if line and line not in new_lines]
    terminal.print_note(
        "\n".join(changes + [f"+ {line}" for line in new_lines if line and line not in old_lines])
    )


@register_command(name="clear", registry=REPL_COMMANDS)
def clear_model(workspace: Workspace, options: CommandOptions) -> None:
    """Start a new model on the same data. The fits stay."""
    path = get_data_file(workspace.buffer.model)
    workspace.update_buffer(set_data_file("", path, workspace.buffer.read_options, Path()) if path else "")


@register_command(name="fits", registry=REPL_COMMANDS)
def list_fits(workspace: Workspace, options: CommandOptions) -> object:
    """List the stored fits."""
    if not workspace.fits_by_name:
        raise MixlangError("There is no fit yet.", fix="type :fit")
    rows = [
        (fit.nobs, *_describe_fit_method(fit), len(fit.diagnostics().problems))
        for fit in workspace.fits_by_name.values()
    ]
    return pd.DataFrame(
        rows, pd.Index(list(workspace.fits_by_name)), ["rows", "seed", "method", "warnings"], object
    )


def _describe_fit_method(fit: AnyFit) -> tuple[int | None, str]:
    """Return the seed of `fit`, and the value of `--method` that made it."""
    return (fit.seed, "bayes") if isinstance(fit, mixlang.Fit) else (None, "reml" if fit.reml else "ml")


@register_command(
    click.Argument(["source"]), *DATA_OPTIONS, NORMAL_SCALE_OPTION, name="load", registry=REPL_COMMANDS
)
def load_source(workspace: Workspace, options: CommandOptions) -> None:
    """Load a model file, a named fit's model, or a saved fit."""
    source = options["source"]
    if source in workspace.buffers_by_fit:
        workspace.update_buffer(
            workspace.buffers_by_fit[source].text, workspace.buffers_by_fit[source].read_options
        )
    elif source not in workspace.fits_by_name and is_saved_fit(source):
        stem = Path(source).stem
        workspace.store_fit(
            mixlang.load(source), stem if stem.isidentifier() and stem not in workspace.fits_by_name else None
        )
        return
    else:
        _load_model(workspace, source, options)
    write_model(workspace.buffer.text)


def _load_model(workspace: Workspace, source: str, options: CommandOptions) -> None:
    is_fit = source in workspace.fits_by_name
    normal_scale = options.get("normal_scale")
    model = workspace.fits_by_name[source].model if is_fit else Model.from_file(source, normal_scale)
    # A saved fit does not record the base directory of its `data` statement.
    path = None if is_fit or "data" in options else get_data_file(model)
    text, read_options = remove_statements(model.source, "data")[0] if is_fit else model.source, options
    text = set_matrix_files(text, None, Path(), model.base_directory)
    if path is None and ("data" in options or get_data_file(workspace.buffer.model)):
        path, read_options = workspace.get_data_source(options)
    workspace.update_buffer(set_data_file(text, path, read_options, Path()) if path else text, read_options)
    if not is_fit:
        workspace.managed_files.add(resolve_local_path(source).resolve())


@register_command(
    click.Argument(["file"]),
    click.Argument(["name"], required=False),
    Option("--force", "Replace a model file that was not loaded or saved here.", is_flag=True),
    name="save",
    registry=REPL_COMMANDS,
)
def save_file(workspace: Workspace, options: CommandOptions) -> None:
    """Write the model as FILE.mix, or a fit as FILE.nc.

    NAME picks a kept fit, or its model.
    """
    file, name = options["file"], options.get("name", CURRENT_TARGET)
    if file.endswith(".nc"):
        workspace.resolve_any_fit(name, {}).save(file)
    else:
        file = file if Path(file).suffix else f"{file}.mix"
        _save_model(workspace, file, name, force="force" in options)
    terminal.print_note(f"Wrote {file}.")


def _save_model(workspace: Workspace, file: str, name: str, force: bool) -> None:
    if not file.endswith(".mix"):
        raise MixlangError(f"{file} names neither a model nor a fit.", fix="end it in .mix or .nc")
    path = validate_output_path(file, "a model file", _is_model_file)
    if path.exists() and path not in workspace.managed_files and not force:
        raise MixlangError(f"{file} holds another model.", fix="choose another name, or add --force")
    buffer = workspace.buffer if name == CURRENT_TARGET else workspace.buffers_by_fit.get(name)
    text = workspace.get_source(name)
    if not text.strip():
        raise MixlangError("There is no model yet.", fix="type its equations or a formula")
    if buffer and (data_path := get_data_file(buffer.model)):
        text = set_data_file(text, data_path, buffer.read_options, path.parent)
    text = set_matrix_files(text, None, path.parent)
    write_output(path, text)
    workspace.managed_files.add(path)
    warn_of_read_options(text)


def _is_model_file(path: Path) -> bool:
    try:
        Model.from_file(path)
    except MixlangError:
        return False
    return True


@register_command(click.Argument(["command"], required=False), name="help", registry=REPL_COMMANDS)
def show_help(workspace: Workspace, options: CommandOptions) -> None:
    """List the commands, or one command's options."""
    if "command" in options:
        command = find_command(options["command"].removeprefix(":"))
        terminal.write_stdout(command.get_help(click.Context(command, info_name=f":{command.name}")))
        return
    lines = (f"  :{name:<16}{command.get_short_help_str(80)}" for name, command in get_all_commands().items())
    terminal.write_stdout("\n".join([_HELP_INTRODUCTION, *lines]))


@register_command(name="quit", registry=REPL_COMMANDS)
def quit_repl(workspace: Workspace, options: CommandOptions) -> None:
    """Exit, as Ctrl-D does."""
    raise QuitRequest
