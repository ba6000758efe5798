"""Command registration and execution. A command maps a session and its options to tables."""

import shlex
import sys
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from itertools import groupby
from typing import Any

import click
from click.core import ParameterSource

from mixlang.common.errors import MixlangError
from mixlang.frontends import terminal
from mixlang.frontends.commands.options import Option
from mixlang.frontends.options import CommandOptions, reject_options
from mixlang.frontends.session import Session
from mixlang.inference.progress import show_wait

type Action = Callable[[Any, CommandOptions], Any]
"""Takes a `Session`. Returns a DataFrame, a `DisplayTable`, an object with `grids()`, or None."""

_WORD_OPTION = Option("--out -o word_path", "Write the tables to a Word file instead.", metavar="FILE.docx")


class Command(click.Command):
    """A click command that calls `action` and prints its result, by default in `format`.

    A slow one shows a progress bar, unless it `is_interactive`.
    """

    def __init__(
        self,
        name: str,
        action: Action,
        params: Sequence[click.Parameter],
        format: str = "text",
        *,
        is_interactive: bool = False,
    ) -> None:
        super().__init__(name, params=list(params), help=action.__doc__)
        self.action, self.default_format, self.is_interactive = action, format, is_interactive
        names = [parameter.name for parameter in params]
        if "format" in names and "out" not in names:  # it prints tables, and writes no file of its own
            self.params.insert(names.index("format") + 1, _WORD_OPTION)

    def invoke(self, ctx: click.Context) -> None:
        """Run the action with the explicitly set options of `ctx`, then print its tables and warnings."""
        explicit_options = {
            name: value
            for name, value in ctx.params.items()
            if ctx.get_parameter_source(name) != ParameterSource.DEFAULT
        }
        format = explicit_options.get("format", self.default_format)
        shows_wait = show_wait(self.name or "", explicit_options.get("progress", True))
        with terminal.defer_warnings() as warnings, nullcontext() if self.is_interactive else shows_wait:
            if "word_path" in explicit_options:
                self._write_word_file(ctx.obj, explicit_options)
                return
            if (result := self.action(ctx.obj, explicit_options)) is None:
                return
            tables = _convert_to_tables(result)
            terminal.write_tables(tables, format)
            if format == "csv" or (format == "text" and sys.stdout.isatty()):  # the notes are visible
                note_text = "\n".join(note for table in tables for note in table.notes)
                warnings[:] = [text for text in warnings if text.partition("\n")[0] not in note_text]

    def _write_word_file(self, session: Session, options: CommandOptions) -> None:
        from mixlang.tables.word import validate_word_path, write_word

        reject_options(options, ["format", "dump"], "has no use with --out", "leave one out")
        path = options["word_path"]
        validate_word_path(path)  # before any sampling
        if (result := self.action(session, options)) is None:
            raise MixlangError(f"`{self.name}` gave no table to write to {path}.", fix="leave out --out")
        write_word(_convert_to_tables(result), path)
        terminal.print_note(f"Wrote {path}.")

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        """Write the help for the options to `formatter`, grouped by section."""
        records = [
            (getattr(parameter, "section", "Options"), parameter.get_help_record(ctx))
            for parameter in self.params
            if isinstance(parameter, click.Option)
        ]
        for section, rows in groupby((row for row in records if row[1]), key=lambda row: row[0]):
            with formatter.section(section):
                formatter.write_dl([record for _, record in rows if record])


COMMANDS: dict[str, Command] = {}


def register_command(
    *params: click.Parameter,
    name: str | None = None,
    format: str = "text",
    registry: dict[str, Command] = COMMANDS,
) -> Callable[[Action], Action]:
    """Return a decorator that adds a function to `registry` as a command with `params`.

    The function's docstring is the help text. `name` defaults to the function's name, and `format` is the
    default output format. In the REPL, a first argument called `model` or `fit` is optional and defaults to
    the current one.
    """

    def register(action: Action) -> Action:
        command_name = name or action.__name__
        registry[command_name] = Command(command_name, action, params, format)
        return action

    return register


def run_command(command: click.Command, name: str, arguments: Sequence[str], session: Session) -> int:
    """Run `command` as `name` with `arguments` in `session`, and return its exit status.

    Convert usage and memory errors to `MixlangError`. `KeyboardInterrupt` propagates.
    """
    try:
        with command.make_context(
            name, list(arguments), obj=session, help_option_names=["-h", "--help"]
        ) as context:
            command.invoke(context)
    except click.exceptions.Exit as exit_request:
        return exit_request.exit_code
    except click.UsageError as error:
        path = error.ctx.command_path if error.ctx else name
        raise MixlangError(error.format_message(), fix=f"see {path} --help") from None
    except MemoryError:
        raise MixlangError("There is not enough memory.", fix="use fewer draws, chains or rows") from None
    return 0


def split_arguments(text: str) -> list[str]:
    """Split `text` as a POSIX shell does, but with no backslash escapes or comments."""
    lexer = shlex.shlex(text, posix=True)
    lexer.whitespace_split, lexer.escape, lexer.commenters = True, "", ""  # Windows paths contain backslashes
    try:
        return list(lexer)
    except ValueError:
        raise MixlangError(f"A quote is not closed in {text!r}.", fix="add the closing quote") from None


def _convert_to_tables(result: Any) -> list[Any]:
    from pandas import DataFrame

    from mixlang.tables import DisplayTable

    if isinstance(result, DisplayTable):
        return [result]
    if isinstance(result, DataFrame):
        return [DisplayTable(result)]
    return list(result.grids() if callable(result.grids) else result.grids)
