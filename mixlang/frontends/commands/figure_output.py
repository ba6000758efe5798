"""Output of figures to files, marked so that a later figure may replace them."""

import io
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from mixlang.common.atomic_write import make_marker_predicate, validate_output_path, write_output
from mixlang.common.errors import MixlangError
from mixlang.frontends import terminal
from mixlang.inference.progress import track_wait

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MARKER = "mixlang plot"
_CREATOR_FIELD = {"png": "Software", "svg": "Creator", "pdf": "Creator"}


def make_figure_writer(name: str) -> Callable[[Figure], None]:
    """Return a function that saves a figure as `name`. Validate `name` now, before any sampling."""
    if (format := Path(name).suffix.lower().removeprefix(".")) not in _CREATOR_FIELD:
        raise MixlangError(f"A plot cannot be written as {name}.", fix="end the name in .png, .svg or .pdf")
    path = validate_output_path(name, "a plot made by mixlang", make_marker_predicate(_MARKER))

    def write_figure(figure: Figure) -> None:
        write_output(path, _render_figure(figure, format))
        terminal.print_note(f"Wrote {name}.")

    return write_figure


@track_wait("drawing")
def _render_figure(figure: Figure, format: str) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format=format, dpi=150, metadata={_CREATOR_FIELD[format]: _MARKER})
    return buffer.getvalue()
