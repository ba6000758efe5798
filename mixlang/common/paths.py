"""Resolution of the file paths that users give."""

import os
import re
from pathlib import Path

from mixlang.common.errors import MixlangError


def resolve_local_path(name: str) -> Path:
    """Convert `name` to a path with `~` expanded. Reject a URL."""
    if re.match(r"[A-Za-z][\w+.-]+://", name):
        raise MixlangError("Files must be local: a URL is not fetched.", fix="download the file first")
    return Path(os.path.expanduser(name))  # noqa: PTH111  (Path's raises for a name like ~$book.xlsx)
