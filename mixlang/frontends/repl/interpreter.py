"""Interpretation of one REPL input: a command, a formula or equations."""

import os
import re
from collections.abc import Callable

import click

from mixlang.formulas.detect import is_formula
from mixlang.frontends import terminal
from mixlang.frontends.commands import COMMANDS
from mixlang.frontends.commands.definition import Command, run_command, split_arguments
from mixlang.frontends.repl.commands import find_command
from mixlang.frontends.repl.editing import enter_equations, find_model_error
from mixlang.frontends.repl.pasting import enter_latex, is_incomplete_latex
from mixlang.frontends.repl.workspace import CURRENT_TARGET, Workspace
from mixlang.frontends.session import MODEL_SUFFIXES, is_formula_text
from mixlang.inference.progress import show_wait
from mixlang.latex.document import is_latex
from mixlang.syntax.parser import is_incomplete

_FIRST_FLAG = re.compile(r"(?:^|\s)(?:--[a-z]|-[dfgop]\s)")
_UNPREFIXED_COMMANDS = ("help", "quit", "exit", "q", "?", "quit()", "exit()", "q()")


def needs_continuation(text: str) -> bool:
    """Return whether `text` is an incomplete statement that the next line continues."""
    if text.lstrip().startswith(":") or text.strip() == "?":
        return False
    return is_incomplete_latex(text) if is_latex(_strip_flags(text)) else is_incomplete(text)


def interpret_input(workspace: Workspace, text: str, wait_for_imports: Callable[[], None]) -> None:
    """Execute `text` in `workspace`. `wait_for_imports` blocks until the sampler is imported."""
    previous_buffer = workspace.buffer
    for entry in _split_entries(text):
        if entry in _UNPREFIXED_COMMANDS:
            entry = f":{entry.removesuffix('()')}"
        if entry.startswith(":"):
            name, rest = [*entry[1:].split(maxsplit=1), "", ""][:2]
            command = find_command(name)
            if command.name in COMMANDS:
                with show_wait(command.name):
                    wait_for_imports()
            _run_repl_command(workspace, command, rest)
        elif is_latex(_strip_flags(entry)):
            with show_wait("checking"):
                enter_latex(workspace, entry)
        elif is_formula(_strip_flags(entry).partition(";")[0]):
            _run_repl_command(workspace, find_command("formula"), entry)
        else:
            with show_wait("checking"):
                enter_equations(workspace, entry)
    with show_wait("checking"):
        if workspace.buffer != previous_buffer and (error := find_model_error(workspace)):
            terminal.print_warning(str(error))


def _split_entries(text: str) -> list[str]:
    """Split `text` into commands and runs of equations, since pasted input may contain both."""
    return [part.strip() for part in re.split(r"(?m)^([ \t]*:.*)$", text) if part.strip()]


def _strip_flags(text: str) -> str:
    flag = _FIRST_FLAG.search(text)
    return text[: flag.start()] if flag else text


def _run_repl_command(workspace: Workspace, command: Command, text: str) -> None:
    first_parameter = command.params[0] if command.params else None
    has_target = isinstance(first_parameter, click.Argument) and first_parameter.name in ("model", "fit")
    name, rest = [*text.split(maxsplit=1), "", ""][:2]
    # In `:hypothesis b > 0`, b is a parameter even if a fit has that name.
    is_fit_name = name in workspace.fits_by_name and not re.match(r"[<>=+*/^~]|-\s", rest)
    if has_target and (is_fit_name or name.endswith((".nc", *MODEL_SUFFIXES))):
        arguments = [name, *_split_repl_arguments(rest)]
    else:
        arguments = _split_repl_arguments(text)
        if has_target and not (arguments and _is_target(arguments[0], command)):
            arguments.insert(0, CURRENT_TARGET)
    run_command(command, f":{command.name}", arguments, workspace)


def _is_target(word: str, command: Command) -> bool:
    has_one_argument = sum(isinstance(param, click.Argument) for param in command.params) == 1
    return not word.startswith("-") and (
        has_one_argument or word.endswith((".nc", *MODEL_SUFFIXES)) or is_formula_text(word)
    )


def _split_repl_arguments(text: str) -> list[str]:
    """Split `text` as a shell does, except that a formula, hypothesis or file name needs no quotes."""
    positional_text = _strip_flags(text)
    is_relation = re.search("[~∼<>=]", positional_text) and not positional_text.startswith(("'", '"', "~"))
    if is_relation or os.path.isfile(positional_text.strip()):  # noqa: PTH113  (Path's raises for a long name)
        return [positional_text.strip(), *_split_repl_arguments(text[len(positional_text) :])]
    return split_arguments(text)
