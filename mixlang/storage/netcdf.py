"""Fits as netCDF files. docs/fit-files.md describes the format, which holds only numbers and text."""

import hashlib
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from mixlang.common.atomic_write import validate_output_path, write_output
from mixlang.common.errors import MixlangError
from mixlang.common.paths import resolve_local_path
from mixlang.inference.posterior import Posterior
from mixlang.ir.model import CheckedModel
from mixlang.results.datatree import ArrayGroup
from mixlang.storage.manifest import ArraysByPath, FitRecord, Json, serialize_fit
from mixlang.storage.netcdf_writer import serialize_groups

FORMAT_VERSION = 2  # that this version writes; it reads all earlier ones
FORMAT_KEY = "mixlang_format"
MANIFEST_PATH, CHECKSUM_PATH = "mixlang/manifest", "mixlang/sha256"

type FilePath = str | os.PathLike[str]


def save_fit(model: CheckedModel, posterior: Posterior, path: FilePath, request: Json | None = None) -> None:
    """Write `model` and `posterior` to `path`, atomically, with the `request` of `Model.fit(file=...)`."""
    output_path = validate_fit_path(path)
    record, groups = serialize_fit(model, posterior)
    if request is not None:
        record.manifest["request"] = request
    write_record(record, groups, output_path)


def write_record(record: FitRecord, groups: Mapping[str, ArrayGroup], output_path: Path) -> None:
    """Write `groups`, and `record` with its checksum, to `output_path`."""
    manifest = json.dumps(record.manifest).encode("ascii")
    private_arrays: ArraysByPath = {
        name: array for name, array in record.arrays.items() if name.startswith("mixlang/")
    }
    private_arrays[MANIFEST_PATH] = np.frombuffer(manifest, np.uint8)
    private_arrays[CHECKSUM_PATH] = np.frombuffer(_compute_checksum(manifest, record.arrays), np.uint8)
    variables = {
        name.removeprefix("mixlang/"): (tuple(f"axis{k}_{size}" for k, size in enumerate(array.shape)), array)
        for name, array in private_arrays.items()
    }
    # Serialize in memory: after a failed write to disk, HDF5 crashes the interpreter when it closes the file.
    contents = serialize_groups({**groups, "mixlang": ArrayGroup(variables)}, {FORMAT_KEY: FORMAT_VERSION})
    write_output(output_path, contents)


def load_record(path: FilePath) -> FitRecord:
    """Return the record in the file at `path`, after verifying its checksum."""
    input_path = resolve_local_path(_decode_path(path))
    if not input_path.is_file():
        raise MixlangError(f"There is no fit file {path}.", fix="give the path that was passed to save")
    try:
        with input_path.open("rb") as stream:
            if stream.read(4) != b"\x89HDF":
                raise _create_file_type_error(path)
            record = _read_record(stream, path)
    except PermissionError as error:
        raise MixlangError(f"{path} cannot be read: {error.strerror}.") from error
    return record


def is_fit_file(path: FilePath) -> bool:
    """Return whether `path` is a readable HDF5 file with the format attribute of a fit."""
    try:
        with Path(path).open("rb") as stream, h5py.File(stream, "r") as file:
            return FORMAT_KEY in file.attrs
    except OSError, RuntimeError, KeyError, ValueError:
        return False


def validate_fit_path(path: FilePath) -> Path:
    """Resolve `path`, and raise if `save` would reject it. Callers check this before a long fit."""
    return validate_output_path(_decode_path(path), "a mixlang fit", is_fit_file)


def _decode_path(path: object) -> str:
    if not isinstance(path, str | os.PathLike):
        raise MixlangError(
            f"`path` must be a string or a path, got {type(path).__name__}.", fix='write "fit.nc"'
        )
    return os.fsdecode(path)


def _read_record(stream: Any, path: FilePath) -> FitRecord:
    file_size = os.fstat(stream.fileno()).st_size
    try:
        with h5py.File(stream, "r") as file:
            if FORMAT_KEY not in file.attrs:
                raise _create_file_type_error(path)
            if (version := int(np.asarray(file.attrs[FORMAT_KEY]).item())) > FORMAT_VERSION:
                raise MixlangError(
                    f"{path} is in fit format {version}, which is newer than "
                    f"this mixlang reads ({FORMAT_VERSION}).",
                    fix="upgrade mixlang",
                )
            manifest_bytes = _read_array(file, MANIFEST_PATH, file_size).tobytes()
            manifest = json.loads(manifest_bytes)
            arrays = {name: _read_array(file, name, file_size) for name in manifest["arrays"]}
            if _read_array(file, CHECKSUM_PATH, file_size).tobytes() != _compute_checksum(
                manifest_bytes, arrays
            ):
                raise _create_corruption_error(path, "its contents do not match their checksum")
    except MixlangError:
        raise
    except Exception as error:  # HDF5 and JSON raise many exception types for corrupt input
        raise _create_corruption_error(path, "it is truncated or cannot be read") from error
    return FitRecord(manifest, arrays)


def _read_array(file: Any, name: str, file_size: int) -> Any:
    """Return the numeric dataset `name`, which must be stored in `file` and fit in `file_size` bytes."""
    dataset = file[name]
    is_external = dataset.external or dataset.is_virtual or dataset.file != file
    if is_external or dataset.dtype.kind not in "biuf" or dataset.nbytes > file_size:
        raise ValueError(f"{name} is not a numeric array stored in the file")
    return dataset[()]


def _compute_checksum(manifest: bytes, arrays: Mapping[str, Any]) -> bytes:
    digest = hashlib.sha256(manifest)
    for array in arrays.values():
        digest.update(np.array(array.shape, "<i8").tobytes())
        digest.update(np.ascontiguousarray(array, array.dtype.newbyteorder("<")).ravel().view(np.uint8))
    return digest.digest()


def _create_file_type_error(path: FilePath) -> MixlangError:
    return MixlangError(f"{path} is not a mixlang fit.", fix="give a file that was written by a fit's save")


def _create_corruption_error(path: FilePath, cause: str) -> MixlangError:
    return MixlangError(f"{path} is damaged: {cause}.", fix="restore it from a copy, or fit the model again")
