"""Output files. An existing file is replaced atomically, and only if it is of the kind being written."""

import os
import secrets
import shutil
from collections.abc import Buffer, Callable
from contextlib import suppress
from pathlib import Path

from mixlang.common.errors import MixlangError
from mixlang.common.paths import resolve_local_path

type FilePredicate = Callable[[Path], bool]

_MARKER_WINDOW_BYTES = 8192  # at each end of a file, where formats keep their metadata


def make_marker_predicate(marker: str) -> FilePredicate:
    """Return a predicate that tests for `marker` near the start or the end of a file."""

    def contains_marker(path: Path) -> bool:
        with path.open("rb") as file:
            head = file.read(_MARKER_WINDOW_BYTES)
            file.seek(max(0, path.stat().st_size - 8 * _MARKER_WINDOW_BYTES))
            return marker.encode() in head + file.read()

    return contains_marker


def validate_output_path(
    name: str, kind: str | None = None, is_replaceable: FilePredicate | None = None
) -> Path:
    """Resolve `name` to a writable path.

    Reject an existing file unless it is empty or satisfies `is_replaceable`. `kind` describes a replaceable
    file in the error message.
    """
    path = Path(os.path.realpath(resolve_local_path(name)))
    try:
        if not path.parent.is_dir():
            raise MixlangError(
                f"There is no directory {Path(name).parent}.", fix="create it, or choose another path"
            )
        if path.exists() and not (
            path.is_file() and (not path.stat().st_size or (is_replaceable and is_replaceable(path)))
        ):
            raise MixlangError(
                f"{name} exists{f' and is not {kind}' if kind else ''}, so it is not overwritten.",
                fix="choose another name, or delete it first",
            )
    except OSError as error:
        raise _make_write_error(name, error.strerror) from None
    if not os.access(path.parent, os.W_OK) or (path.exists() and not os.access(path, os.W_OK)):
        raise _make_write_error(name, "it is read-only")
    return path


def write_output(path: Path, content: str | Buffer) -> None:
    """Replace `path` with `content`. After a failure, `path` is unchanged and no temporary file remains."""
    temporary_path = path.with_name(f".mixlang-{secrets.token_hex(8)}.part")
    try:
        with temporary_path.open("xb") as file:
            if path.exists():
                shutil.copymode(path, temporary_path)
            file.write(content.encode() if isinstance(content, str) else content)
            file.flush()
            os.fsync(file.fileno())
        temporary_path.replace(path)  # after the close: Windows cannot rename an open file
    except OSError as error:
        raise _make_write_error(str(path), error.strerror) from None
    finally:
        with suppress(OSError):  # a failed cleanup must not hide the original error
            temporary_path.unlink()


def _make_write_error(name: str, cause: str | None) -> MixlangError:
    return MixlangError(f"{name} cannot be written: {cause}.", fix="choose another path")
