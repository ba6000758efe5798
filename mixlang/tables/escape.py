"""Escaping of user text for each output format."""

import re

# Unquoted in a text file, these are missing values.
MISSING = ("NA", "#N/A", "<NA>", "NaN", "NULL", "#NULL!")
# Control characters drive terminals, and the direction overrides reorder the cells beside them.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]")
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")
# An underscore inside a word starts no emphasis, so `sigma_L` stays readable.
_MARKDOWN = re.compile(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])|^[#=]|^[-+](?=[\s-])")
_LATEX = str.maketrans(
    {character: "\\" + character for character in "&%$#_{}"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        # After a row's closing \\ these would be read as its options.
        "[": "{[}",
        "]": "{]}",
        "*": "{*}",
    }
)


def escape_control_characters(text: str) -> str:
    """Replace the control characters in `text`, including newlines, with escape sequences."""
    return _UNPRINTABLE.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def escape_multiline_text(text: str) -> str:
    """Escape the control characters in `text`, but keep newlines and convert tabs to spaces."""
    return "\n".join(escape_control_characters(line.replace("\t", " ")) for line in text.split("\n"))


def escape_markdown(text: str) -> str:
    """Escape the Markdown syntax in `text`."""
    return _MARKDOWN.sub(r"\\\g<0>", text)


def escape_latex(text: str) -> str:
    """Escape the LaTeX special characters in `text`."""
    return text.translate(_LATEX)


def escape_spreadsheet_formula(text: str) -> str:
    """Prefix `text` with an apostrophe if a spreadsheet would evaluate it as a formula."""
    text = "".join(
        part if part in "\n\t" else escape_control_characters(part) for part in re.split("([\n\t])", text)
    )
    return "'" + text if _needs_apostrophe(text) else text


def unescape_spreadsheet_formula(text: str) -> str:
    """Remove from `text` the apostrophe that `escape_spreadsheet_formula` adds."""
    return text[1:] if text.startswith("'") and _needs_apostrophe(text[1:]) else text


def _needs_apostrophe(text: str) -> bool:
    # Leading apostrophes are skipped, so that the labels +a and '+a are written differently.
    unprefixed = text.lstrip("'")
    return unprefixed.lstrip().startswith(("=", "+", "-", "@")) and not _NUMBER.fullmatch(unprefixed)
