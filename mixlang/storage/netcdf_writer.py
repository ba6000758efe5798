"""Serialization of groups of arrays as netCDF-4, which is HDF5 with a dimension scale on each axis.

xarray's writer takes several milliseconds for each variable, and a model may have thousands.
"""

import io
from collections.abc import Iterator, Mapping
from itertools import count
from typing import Any

import h5py
import numpy as np

from mixlang.results.datatree import ArrayGroup

_UNLABELLED_DIMENSION = "This is a netCDF dimension but not a netCDF variable.{:10}"  # netCDF's own marker


def serialize_groups(groups: Mapping[str, ArrayGroup], attributes: Mapping[str, int]) -> bytes:
    """Return the contents of a file with `groups`, whose root has `attributes`."""
    buffer, dimension_ids = io.BytesIO(), count()
    with h5py.File(buffer, "w", track_order=True) as file:
        file.attrs.update({name: [value] for name, value in attributes.items()})
        for name, group in groups.items():
            _write_group(file.create_group(name, track_order=True), group, dimension_ids)
    return buffer.getvalue()


def _write_group(target: Any, group: ArrayGroup, dimension_ids: Iterator[int]) -> None:
    target.attrs.update(group.attributes)
    sizes = {name: len(labels) for name, labels in group.coordinates.items()}
    for dimensions, values in group.variables.values():
        sizes.update(zip(dimensions, values.shape, strict=True))
    scales = {}
    for name, size in sizes.items():
        # With `track_order`, the attribute that lists a scale's variables may exceed 64 kB.
        if (labels := group.coordinates.get(name)) is None:
            scale = target.create_dataset(name, (size,), ">f4", track_order=True)
        else:
            dtype = h5py.string_dtype() if labels.dtype == object else labels.dtype
            scale = target.create_dataset(name, data=labels, dtype=dtype, track_order=True)
        scale.make_scale(_UNLABELLED_DIMENSION.format(size) if labels is None else name)
        scale.attrs["_Netcdf4Dimid"] = np.int32(next(dimension_ids))
        scales[name] = scale
    for name, (dimensions, values) in group.variables.items():
        is_boolean = values.dtype == bool
        dataset = target.create_dataset(name, data=values.astype(np.int8) if is_boolean else values)
        if is_boolean:
            dataset.attrs["dtype"] = "bool"  # xarray's convention, since netCDF has no such type
        for axis, dimension in enumerate(dimensions):
            h5py.h5ds.attach_scale(dataset.id, scales[dimension].id, axis)
