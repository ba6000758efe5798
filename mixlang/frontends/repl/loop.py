"""The input loop, for a terminal or a pipe."""

import io
import sys
import threading
import traceback
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from importlib import import_module

from mixlang.common.errors import MixlangError
from mixlang.data.options import READ_OPTION_HELP
from mixlang.frontends import terminal
from mixlang.frontends.options import CommandOptions, reject_options
from mixlang.frontends.repl import commands
from mixlang.frontends.repl.interpreter import interpret_input, needs_continuation
from mixlang.frontends.repl.workspace import Workspace

_BANNER = "mixlang: type equations or a formula. :help lists the commands, and Ctrl-D leaves."


def run_repl(options: CommandOptions) -> bool:
    """Run the REPL on the model or data in `options`. Return False if piped input caused an error."""
    workspace = Workspace()
    workspace.normal_scale = options.get("normal_scale")
    if "model" in options:
        commands.load_source(workspace, {**options, "source": options["model"]})
    elif "data" in options:
        terminal.write_tables([commands.load_data(workspace, options)], "text")
    else:
        reject_options(options, READ_OPTION_HELP, "needs a data file", "add --data FILE")
    if sys.stdin.isatty():
        _run_interactive_loop(workspace)
        return True
    return _run_piped_loop(workspace)


def _run_interactive_loop(workspace: Workspace) -> None:
    from mixlang.frontends.repl.prompt import make_line_reader

    read_line = make_line_reader(workspace)
    terminal.print_note(_BANNER)
    # Import what input handling needs first, so that two threads never import the same package.
    for module in ("mixlang.compiler.pipeline", "mixlang.formulas.expand", "scipy.special"):
        import_module(module)
    import_thread = threading.Thread(target=_preload_sampler, name="mixlang imports")
    import_thread.start()
    while True:
        try:
            text = read_line()
        except KeyboardInterrupt:
            continue
        except EOFError:
            return
        try:
            _try_input(workspace, text, import_thread.join)
        except KeyboardInterrupt:
            terminal.print_note("\nInterrupted.")
        except commands.QuitRequest:
            return


def _preload_sampler() -> None:
    with suppress(Exception):  # the first fit raises the same error and reports it
        import_module("mixlang.inference.native.run")


def _run_piped_loop(workspace: Workspace) -> bool:
    if isinstance(sys.stdin, io.TextIOWrapper):
        sys.stdin.reconfigure(encoding="utf-8-sig", errors="replace")
    succeeded = True
    with suppress(commands.QuitRequest):
        for text in _join_continuation_lines(sys.stdin):
            succeeded &= _try_input(workspace, text)
    return succeeded


def _join_continuation_lines(lines: Iterable[str]) -> Iterator[str]:
    text = ""
    for line in lines:
        text += line
        if not needs_continuation(text) or line.lstrip().startswith(":"):
            yield text
            text = ""
    yield text


def _try_input(workspace: Workspace, text: str, wait_for_imports: Callable[[], None] = lambda: None) -> bool:
    try:
        interpret_input(workspace, text, wait_for_imports)
    except MixlangError as error:
        terminal.print_error(str(error))
    except commands.QuitRequest, BrokenPipeError:
        raise
    except Exception:  # the model and the fits must survive an internal error
        terminal.print_error(f"Internal error in mixlang. Please report it.\n{traceback.format_exc()}")
    else:
        return True
    return False
