"""Terminal output: results to stdout and messages to stderr, coloured only on a TTY."""

import os
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, TextIO

import click

from mixlang.common.errors import MixlangError, MixlangWarning
from mixlang.inference.progress import suspend_wait, track_wait

if TYPE_CHECKING:
    from mixlang.tables import DisplayTable


def supports_color(stream: TextIO) -> bool:
    """Return whether `stream` is a TTY and the environment permits colour."""
    return stream.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"


def write_stdout(text: str) -> None:
    """Print `text` and flush. Convert a write error other than a broken pipe to `MixlangError`."""
    try:
        with suspend_wait():
            print(text, flush=True)
    except BrokenPipeError:
        raise
    except OSError as error:
        raise MixlangError(f"The output cannot be written: {error.strerror}.") from None


def write_source(text: str) -> None:
    """Print model source or LaTeX `text`, escaped on a TTY because it may contain data labels."""
    write_stdout(_escape_controls(text) if sys.stdout.isatty() else text)


def write_tables(tables: Sequence[DisplayTable], format: str) -> None:
    """Print `tables` to stdout in `format`."""
    write_stdout(_render_tables(tables, format, format == "text" and supports_color(sys.stdout)))
    if format == "csv":  # CSV cannot represent notes
        for text in (text for table in tables for text in table.notes):
            print_note(text)


@track_wait("formatting")
def _render_tables(tables: Sequence[DisplayTable], format: str, has_bold_titles: bool) -> str:
    from mixlang.tables import render

    if has_bold_titles:
        return "\n\n".join(filter(None, (_embolden_title(table, render(table)) for table in tables)))
    return render(tables, format)


def _embolden_title(table: DisplayTable, text: str) -> str:
    title, newline, rest = text.partition("\n")
    return click.style(title, bold=True) + newline + rest if table.title else text


def print_note(text: str) -> None:
    """Print `text` to stderr."""
    _print_message("", text, "")


def print_warning(text: str) -> None:
    """Print `text` to stderr with the prefix "warning:"."""
    _print_message("warning: ", text, "yellow")


def print_error(text: str) -> None:
    """Print `text` to stderr with the prefix "error:"."""
    _print_message("error: ", text, "red")


def _print_message(prefix: str, text: str, colour: str) -> None:
    with suspend_wait():
        if prefix and supports_color(sys.stderr):
            prefix = click.style(prefix, fg=colour, bold=True)
        print(prefix + _escape_controls(text), file=sys.stderr, flush=True)


def _escape_controls(text: str) -> str:
    """Escape the control characters in `text`, which may come from an untrusted file."""
    if text.replace("\n", "").isprintable():
        return text
    from mixlang.tables.escape import escape_multiline_text

    return escape_multiline_text(text)


@contextmanager
def defer_warnings() -> Iterator[list[str]]:
    """Collect mixlang's warnings in the yielded list, and print those that remain in it on exit."""
    deferred_messages: list[str] = []
    with warnings.catch_warnings():
        default_handler = warnings.showwarning

        def handle_warning(
            message: Warning | str, category: type[Warning], *args: Any, **kwargs: Any
        ) -> None:
            if issubclass(category, MixlangWarning):
                deferred_messages.append(str(message))
            else:
                default_handler(message, category, *args, **kwargs)

        warnings.simplefilter("always", MixlangWarning)
        warnings.showwarning = handle_warning
        try:
            yield deferred_messages
        finally:
            for text in dict.fromkeys(deferred_messages):
                print_warning(text)
