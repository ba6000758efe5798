"""LaTeX that is pasted at the prompt."""

from mixlang.common.errors import MixlangError
from mixlang.frontends.repl.editing import enter_equations
from mixlang.frontends.repl.highlighting import write_model
from mixlang.frontends.repl.workspace import Workspace
from mixlang.latex.document import has_open_math
from mixlang.latex.reader import translate_latex


def is_incomplete_latex(text: str) -> bool:
    r"""Return whether the LaTeX `text` has an open environment, ends in `\\`, or is only comments."""
    is_comment = all(line.lstrip().startswith("%") for line in text.strip().splitlines())
    return is_comment or text.rstrip().endswith("\\\\") or has_open_math(text)


def enter_latex(workspace: Workspace, text: str) -> None:
    """Merge the statements of the LaTeX `text` into the buffer of `workspace`, and print them."""
    context = workspace.buffer.model.program.statements
    translation = translate_latex(text, workspace.normal_scale, "input", context)
    assumed_lines = workspace.assumed_sd_lines.intersection(workspace.buffer.text.splitlines())
    if translation.has_variance and assumed_lines:
        message = (
            f"This has a variance, but the pasted `{min(assumed_lines)}` was read with a standard deviation."
        )
        raise MixlangError(message, fix="write `sd=` or `var=` in that line, then paste this again")
    enter_equations(workspace, translation.text)
    workspace.assumed_sd_lines = assumed_lines | translation.assumed_sd_lines
    write_model(translation.text)
