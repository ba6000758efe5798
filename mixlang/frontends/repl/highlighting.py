"""Syntax highlighting of model source, at the prompt and in output."""

import sys
from typing import ClassVar

from pygments import highlight
from pygments.formatters import TerminalFormatter
from pygments.lexer import RegexLexer
from pygments.token import Comment, Keyword, Name, Number, Operator, String, Text

from mixlang.frontends import terminal
from mixlang.tables.escape import escape_multiline_text


class MixLexer(RegexLexer):  # type: ignore[misc]  # Pygments ships no types
    """A Pygments lexer for model source and REPL commands."""

    name = "mix"
    tokens: ClassVar = {
        "root": [
            (r"#.*", Comment),
            (r"^\s*:[\w-]+", Keyword),
            (r"^(data|where|missing drop|factor)\b(?![^\n]*(~|(?<![=!<>])=(?!=)))", Keyword),
            (r"\"[^\"\n]*\"?|'[^'\n]*'", String),
            (r"`[^`\n]*`", Text),
            (r"(and|or|not)\b", Operator.Word),
            (r"[^\W\d][\w.]*\+?(?=\()", Name.Function),
            (r"[^\W\d][\w.]*", Text),
            (r"(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", Number),
            (r"[~∼]", Keyword),
            (r"(?s).", Text),
        ]
    }


def write_model(text: str) -> None:
    """Print the model source `text`, highlighted if stdout supports colour."""
    text = escape_multiline_text(text)
    if terminal.supports_color(sys.stdout):
        text = highlight(text, MixLexer(), TerminalFormatter(colorscheme=_SCHEME))
    terminal.write_stdout(text.rstrip("\n"))


_COLOURS = {
    Comment: "brightblack",
    Keyword: "magenta",
    Operator.Word: "magenta",
    Name.Function: "blue",
    String: "green",
    Number: "cyan",
}
_SCHEME = {Text.parent: ("", ""), **{token: (colour, colour) for token, colour in _COLOURS.items()}}
PROMPT_STYLE = {f"pygments.{'.'.join(token).lower()}": f"ansi{colour}" for token, colour in _COLOURS.items()}
