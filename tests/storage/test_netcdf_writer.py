"""xarray reads the groups that `serialize_groups` writes."""

import io

import h5py
import numpy as np
import xarray as xr

from mixlang.results.datatree import ArrayGroup
from mixlang.storage.netcdf_writer import serialize_groups


def test_xarray_reads_labels_types_and_unlabelled_dimensions(tmp_path):
    variables = {
        "β x": (("draw", "level"), np.asfortranarray(np.arange(6.0).reshape(3, 2))),
        "flag": (("draw",), np.array([True, False, True])),
        "bytes": (("axis",), np.arange(5, dtype=np.uint8)),
        "scalar": ((), np.array(np.nan)),
    }
    group = ArrayGroup(variables, {"draw": np.arange(3), "level": np.array(["é", ""], object)}, {"by": "me"})
    (path := tmp_path / "groups.nc").write_bytes(serialize_groups({"a": group, "b": group}, {"version": 2}))

    tree = xr.load_datatree(path, engine="h5netcdf")

    assert tree.attrs == {"version": 2}
    for name in "ab":
        xr.testing.assert_identical(
            tree[name].to_dataset(), xr.Dataset(variables, group.coordinates, {"by": "me"})
        )
        assert tree[name]["flag"].dtype == bool


def test_dimension_may_have_more_variables_than_fit_in_an_object_header():
    variables = {f"b{index}": (("draw",), np.zeros(2)) for index in range(4200)}

    with h5py.File(io.BytesIO(serialize_groups({"a": ArrayGroup(variables)}, {}))) as file:
        assert file["a/draw"].attrs["REFERENCE_LIST"].nbytes > 2**16
