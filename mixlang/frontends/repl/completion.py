"""Completion of commands, options, files, columns and distributions."""

import re
from collections.abc import Iterable, Iterator

import click
from prompt_toolkit.completion import CompleteEvent, Completion, PathCompleter
from prompt_toolkit.document import Document

from mixlang.formulas.families import FORMULA_FAMILIES
from mixlang.frontends.builtin_names import iter_distribution_names
from mixlang.frontends.repl.commands import get_all_commands
from mixlang.frontends.repl.workspace import Workspace
from mixlang.functions.registry import FUNCTION_ARITY
from mixlang.syntax.identifiers import quote_identifier
from mixlang.tables.escape import escape_control_characters

_FILE_ARGUMENT_WORDS = (":data", ":load", ":save", "--data", "--newdata", "--out", "-d", "-o")
_NAME = r"[^\W\d][\w.]*"


def iter_completions(workspace: Workspace, prefix: str) -> Iterator[Completion]:
    """Yield the completions in `workspace` for `prefix`, the text before the cursor."""
    *previous_words, word = re.split(r"\s+", prefix.lstrip())
    commands = get_all_commands()
    if not previous_words and word.startswith(":"):
        yield from _filter_candidates(
            word, ((f":{name}", entry.get_short_help_str(60)) for name, entry in commands.items())
        )
    elif previous_words and previous_words[-1] in _FILE_ARGUMENT_WORDS:
        yield from PathCompleter(expanduser=True).get_completions(Document(word), CompleteEvent())
    elif previous_words and (
        previous_words[0].startswith(":") or word.startswith("--") or previous_words[-1].startswith("--")
    ):
        command = commands.get(previous_words[0][1:] if previous_words[0].startswith(":") else "formula")
        yield from _filter_candidates(
            word,
            _iter_argument_candidates(workspace, command.params if command else [], previous_words[-1], word),
        )
    else:
        partial_name = re.search(rf"(`[^`]*|{_NAME})?$", re.sub("`[^`]*`", " ", prefix))
        yield from _filter_candidates(
            partial_name[0] if partial_name else "", _iter_equation_candidates(workspace, prefix)
        )


def _filter_candidates(word: str, candidates: Iterable[tuple[str, str]]) -> Iterator[Completion]:
    yielded_texts = set()
    for text, kind in candidates:
        if text not in yielded_texts and text.lstrip("`").lower().startswith(word.lstrip("`").lower()):
            yielded_texts.add(text)
            yield Completion(text, -len(word), display=escape_control_characters(text), display_meta=kind)


def _iter_argument_candidates(
    workspace: Workspace, params: list[click.Parameter], previous_word: str, word: str
) -> Iterator[tuple[str, str]]:
    options = [param for param in params if isinstance(param, click.Option)]
    if word.startswith("-"):
        yield from ((option.opts[0], "") for option in options)
        return
    if previous_word == "--family":
        yield from ((name, "family") for name in FORMULA_FAMILIES)
        return
    pending_options = [option for option in options if previous_word in option.opts and not option.is_flag]
    positional = [param for param in params if param not in options]
    for param in pending_options if pending_options else positional:
        yield from ((str(choice), "") for choice in getattr(param.type, "choices", ()))
    if not pending_options:
        yield from ((name, "fit") for name in workspace.fits_by_name)
    if not any(isinstance(option.type, click.Choice) for option in pending_options):
        yield from _iter_workspace_names(workspace)


def _iter_workspace_names(workspace: Workspace) -> Iterator[tuple[str, str]]:
    yield from ((quote_identifier(name), "column") for name in workspace.columns)
    equations = re.sub(r'#.*|"[^"\n]*"|(?m:^\w+:$)', "", workspace.buffer.text)
    yield from ((name, "") for name in re.findall(rf"(?<![\w.]){_NAME}(?![\w.(])", equations))


def _iter_equation_candidates(workspace: Workspace, prefix: str) -> Iterator[tuple[str, str]]:
    distributions = [(f"{name}(", signature) for name, signature in iter_distribution_names()]
    after_tilde = bool(re.search(r"[~∼]\s*\w*$", prefix))
    yield from distributions if after_tilde else ()
    yield from _iter_workspace_names(workspace)
    yield from ((f"{name}(", "function") for name in FUNCTION_ARITY)
    yield from distributions if re.search("[~∼]", prefix) else ()
