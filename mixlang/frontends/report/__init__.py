"""One self-contained HTML page about a fit."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

from mixlang.common.atomic_write import make_marker_predicate, validate_output_path, write_output
from mixlang.common.deferred import pause_garbage_collection
from mixlang.inference.progress import track_wait

if TYPE_CHECKING:
    from mixlang.api.fit import Fit

_MARKER = '<meta name="generator" content="mixlang report">'


def validate_report_path(path: str | os.PathLike[str]) -> Path:
    """Resolve `path` for a report. Reject an existing file unless it is an earlier report."""
    return validate_output_path(os.fspath(path), "a report made by mixlang", make_marker_predicate(_MARKER))


@track_wait("report")
def write_report(fit: Fit, path: str | os.PathLike[str]) -> None:
    """Write the HTML report of `fit` to `path`."""
    # Matplotlib allocates so many objects that the collector would take a tenth of the time.
    with pause_garbage_collection():
        from mixlang.frontends.report.page import render_page  # slow to import

        write_output(validate_report_path(path), render_page(fit))
