"""A fit as the DataTree that ArviZ reads, built without ArviZ."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from mixlang.inference.posterior import Posterior
from mixlang.results.variables import ReportedVariable

if TYPE_CHECKING:
    import xarray as xr

SAMPLE_DIMS = ("chain", "draw")


@dataclass(frozen=True, eq=False)
class ArrayGroup:
    """The contents of an xarray Dataset. Each of `variables` has its dimensions' names and its values."""

    variables: Mapping[str, tuple[tuple[str, ...], NDArray[Any]]]
    coordinates: Mapping[str, NDArray[Any]] = field(default_factory=dict)
    attributes: Mapping[str, str] = field(default_factory=dict)


def assign_datatree_names(
    names: Iterable[str], reserved_names: Iterable[str] = SAMPLE_DIMS
) -> dict[str, str]:
    """Map `names` to unique DataTree names that have no `/` and are not in `reserved_names`."""
    used_names = set(reserved_names)
    unique_names = dict.fromkeys(names)
    tree_names = {}
    for name in unique_names:
        tree_name = "．" if name == "." else escape_text(name).replace("/", "∕")
        while tree_name in used_names or (tree_name != name and tree_name in unique_names):
            tree_name += "_"
        used_names.add(tree_name)
        tree_names[name] = tree_name
    return tree_names


def escape_text(text: str) -> str:
    """Make `text` storable in netCDF, whose strings are UTF-8 and end at a NUL."""
    return text.replace("\0", "␀").encode(errors="backslashreplace").decode()


def build_datatree(variables: Sequence[ReportedVariable], posterior: Posterior) -> xr.DataTree:
    """Return a DataTree of `variables` and the statistics of `posterior`, sharing their read-only arrays."""
    import xarray as xr  # slow to import, and loading a fit does without it

    groups = build_array_groups(variables, posterior).items()
    return xr.DataTree.from_dict(
        {name: xr.Dataset(x.variables, x.coordinates, x.attributes) for name, x in groups}
    )


def build_array_groups(variables: Sequence[ReportedVariable], posterior: Posterior) -> dict[str, ArrayGroup]:
    """Return the groups of `build_datatree` for `variables` and `posterior`."""
    chain_count, draw_count = next(iter(posterior.values.values())).shape[:2]
    sample_coords: dict[str, Any] = {"chain": np.arange(chain_count), "draw": np.arange(draw_count)}
    names = assign_datatree_names(variable.name for variable in variables)
    levels = {variable.dimension: variable.labels for variable in variables if variable.dimension is not None}
    # The textbook names an effect after its factor, `L[L[i]]`, but xarray has one namespace for both.
    requested_names = {name: f"{name}_level" if name in names else name for name in levels}
    dimension_names = assign_datatree_names(requested_names.values(), [*SAMPLE_DIMS, *names.values()])
    dims = {name: dimension_names[requested_names[name]] for name in levels}
    arrays = {
        names[variable.name]: (SAMPLE_DIMS, variable.values.reshape(chain_count, draw_count))
        if variable.dimension is None
        else ((*SAMPLE_DIMS, dims[variable.dimension]), variable.values.reshape(chain_count, draw_count, -1))
        for variable in variables
    }
    coords = {dims[name]: np.array([*map(escape_text, labels)], object) for name, labels in levels.items()}
    stats = dict(posterior.stats) or {"diverging": np.zeros((chain_count, draw_count), bool)}
    return {
        "posterior": ArrayGroup(arrays, sample_coords | coords, {"inference_library": "mixlang"}),
        "sample_stats": ArrayGroup(
            {name: (SAMPLE_DIMS, values) for name, values in stats.items()}, sample_coords
        ),
    }
