"""The `mixlang` command. Nothing heavy is imported until a subcommand runs."""

import atexit
import gc
import io
import logging
import os
import sys
from collections.abc import Sequence

import click

from mixlang.common.errors import MixlangError
from mixlang.frontends import terminal
from mixlang.frontends.commands import COMMANDS
from mixlang.frontends.commands.definition import Command, run_command
from mixlang.frontends.commands.options import DATA_OPTIONS, NORMAL_SCALE_OPTION
from mixlang.frontends.options import CommandOptions
from mixlang.frontends.session import Session

INTERRUPTED_EXIT_STATUS = 130


def _start_repl(session: Session, options: CommandOptions) -> None:
    """Build, fit and compare models line by line.

    Type :help at the prompt. Lines may also be piped in.
    """
    from mixlang.frontends.repl.loop import run_repl

    if not run_repl(options):
        raise click.exceptions.Exit(1)


@click.command("lsp")
@click.option("--stdio", is_flag=True, expose_value=False, hidden=True)  # some clients always pass it
def _start_language_server() -> None:
    """Serve an editor over standard input and output.

    The language server checks .mix files as you type. It never samples.
    """
    from mixlang.frontends.lsp.server import server

    logging.getLogger("pygls").addHandler(logging.NullHandler())  # the client already gets each error
    server.start_io()


class _OrderedGroup(click.Group):
    """A command group that lists its commands in registration order."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        """Return the command names, unsorted."""
        return list(self.commands)


@click.group(
    "mixlang",
    cls=_OrderedGroup,
    commands=[
        *COMMANDS.values(),
        Command(
            "repl",
            _start_repl,
            [click.Argument(["model"], required=False), *DATA_OPTIONS, NORMAL_SCALE_OPTION],
            is_interactive=True,
        ),
        _start_language_server,
    ],
    invoke_without_command=True,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(package_name="mixlang", message="mixlang %(version)s")
@click.pass_context
def root_command(context: click.Context) -> None:
    """Bayesian multilevel models, written as the equations in the textbook.

    \b
      mixlang fit heights.mix --out fit.nc
      mixlang fit "height ~ A + (A|L)" --data heights.csv
      mixlang ranef fit.nc --format csv

    A model is a .mix or .tex file, or a quoted formula. A command that reads a fit takes a saved one,
    or a model, which it fits first. `mixlang COMMAND --help` lists a command's options.
    """
    if context.invoked_subcommand is None:
        click.echo(context.get_help())


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command line on `arguments`. Return the exit status: 0, 1 on error, or 130 after Ctrl-C."""
    atexit.register(gc.freeze)  # skips the collections at exit, which traverse every imported library
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            # Files are UTF-8 in every locale; a terminal keeps its own encoding.
            stream.reconfigure(encoding=None if stream.isatty() else "utf-8", errors="backslashreplace")
    try:
        return run_command(
            root_command, "mixlang", sys.argv[1:] if arguments is None else arguments, Session()
        )
    except MixlangError as error:
        terminal.print_error(str(error))
        return 1
    except KeyboardInterrupt:
        terminal.print_note("Interrupted.")
        return INTERRUPTED_EXIT_STATUS
    except BrokenPipeError:
        # Prevents a second BrokenPipeError when Python flushes stdout at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
