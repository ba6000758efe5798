"""The line editor."""

import os
from collections.abc import Callable, Iterable
from contextlib import suppress

import platformdirs
from prompt_toolkit import PromptSession
from prompt_toolkit.completion import CompleteEvent, Completer, Completion
from prompt_toolkit.document import Document
from prompt_toolkit.enums import DEFAULT_BUFFER
from prompt_toolkit.filters import has_focus
from prompt_toolkit.history import FileHistory, History, InMemoryHistory
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
from prompt_toolkit.lexers import PygmentsLexer
from prompt_toolkit.styles import Style

from mixlang.frontends.repl.completion import iter_completions
from mixlang.frontends.repl.highlighting import PROMPT_STYLE, MixLexer
from mixlang.frontends.repl.interpreter import needs_continuation
from mixlang.frontends.repl.workspace import Workspace
from mixlang.tables.escape import escape_control_characters

_MAX_NAME_LIST_WIDTH = 40  # characters of the prompt


class _Completer(Completer):
    """The prompt_toolkit adapter for `iter_completions`."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace

    def get_completions(self, document: Document, complete_event: CompleteEvent) -> Iterable[Completion]:
        """Return the completions for the text before the cursor in `document`."""
        return iter_completions(self._workspace, document.current_line_before_cursor)


class _History(FileHistory):
    """A history file that ignores write errors."""

    def store_string(self, string: str) -> None:
        """Append `string` to the history file, if possible."""
        with suppress(OSError):  # a full disk must not discard the input
            super().store_string(string)


def _open_history() -> History:
    try:
        file = platformdirs.user_state_path("mixlang", ensure_exists=True) / "history"
        os.close(os.open(file, os.O_RDWR | os.O_CREAT, 0o600))
    except OSError:
        return InMemoryHistory()
    return _History(file)


def _create_key_bindings() -> KeyBindings:
    bindings = KeyBindings()

    @bindings.add("enter", filter=has_focus(DEFAULT_BUFFER))
    def handle_enter(event: KeyPressEvent) -> None:
        """Submit the input unless it is incomplete. A second Enter submits it regardless."""
        buffer = event.current_buffer
        if needs_continuation(buffer.text) and buffer.text.rpartition("\n")[2].strip():
            buffer.cursor_position = len(buffer.text)
            buffer.insert_text("\n")
        else:
            buffer.validate_and_handle()

    @bindings.add("escape", "enter")
    def insert_newline(event: KeyPressEvent) -> None:
        event.current_buffer.insert_text("\n")

    return bindings


def _format_prompt(workspace: Workspace) -> list[tuple[str, str]]:
    names = workspace.find_undefined_names()
    visible_names = names[:]
    while len(visible_names) > 1 and len(", ".join(visible_names)) > _MAX_NAME_LIST_WIDTH:
        visible_names.pop()
    name_list = escape_control_characters(", ".join(visible_names)) + (
        f" +{len(names) - len(visible_names)}" if visible_names != names else ""
    )
    return [("bold", "mix"), ("ansiyellow", f" (needs {name_list})" if names else ""), ("bold", "> ")]


def make_line_reader(workspace: Workspace) -> Callable[[], str]:
    """Return a function that prompts for one input, with completion from `workspace`."""
    session: PromptSession[str] = PromptSession(
        history=_open_history(),
        lexer=PygmentsLexer(MixLexer),
        style=Style.from_dict(PROMPT_STYLE),
        include_default_pygments_style=False,
        completer=_Completer(workspace),
        complete_while_typing=False,
        multiline=True,
        key_bindings=_create_key_bindings(),
        prompt_continuation="...  ",
    )
    return lambda: session.prompt(list(_format_prompt(workspace)))
