"""Serialization of a fit to a JSON manifest and to arrays keyed by their path in the file."""

from dataclasses import asdict, dataclass, replace
from importlib.metadata import version
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from mixlang.common.errors import Diagnostic, MixlangError
from mixlang.common.labelled_matrix import LabelledMatrix
from mixlang.common.versions import get_installed_versions
from mixlang.compiler.pipeline import recheck_model
from mixlang.data.table import (
    AmbiguousColumn,
    CategoricalColumn,
    Column,
    NumericColumn,
    StoredContrasts,
    Table,
)
from mixlang.inference.posterior import ModeSearch, Posterior, Settings
from mixlang.ir.model import CheckedModel
from mixlang.notation.desugar import desugar_program
from mixlang.results.datatree import ArrayGroup, assign_datatree_names, build_array_groups
from mixlang.results.variables import collect_variables, get_level_labels
from mixlang.syntax.parser import parse_program

type ArraysByPath = dict[str, NDArray[Any]]
type Json = dict[str, Any]


@dataclass(frozen=True, eq=False)
class FitRecord:
    """A serialized fit: the JSON `manifest` and the `arrays` that it references."""

    manifest: Json
    arrays: ArraysByPath


def serialize_fit(model: CheckedModel, posterior: Posterior) -> tuple[FitRecord, dict[str, ArrayGroup]]:
    """Return the record of `model` and `posterior`, and the groups with its arrays outside "mixlang/"."""
    variables = collect_variables(model, posterior.draws)
    names = assign_datatree_names(variable.name for variable in variables)
    arrays: ArraysByPath = {}

    def serialize_parameter(name: str) -> Json:
        # The DataTree has only the upper triangle of a correlation matrix, so store it separately.
        path = None if model.parameters[name].kind == "correlation" else f"posterior/{names[name]}"
        return {
            "levels": get_levels(model, name),
            "draws": store_array(arrays, posterior.values[name], path),
        }

    manifest = serialize_model(model, arrays) | {
        "settings": _select_settings(vars(posterior.settings)),
        "modes": asdict(posterior.modes),
        "timings": dict(posterior.timings),
        "versions": dict(posterior.versions or get_installed_versions()),
        "parameters": {name: serialize_parameter(name) for name in model.parameters},
        "stats": {
            name: {"type": values.dtype.name, "draws": store_array(arrays, values, f"sample_stats/{name}")}
            for name, values in posterior.stats.items()
        },
    }
    return FitRecord(manifest | {"arrays": list(arrays)}, arrays), build_array_groups(variables, posterior)


def deserialize_fit(record: FitRecord) -> tuple[CheckedModel, Posterior]:
    """Recheck the model text in `record`, and return the model and its posterior."""
    manifest, arrays = record.manifest, record.arrays
    model, saved_parameters = deserialize_model(record), manifest["parameters"]
    values = {name: arrays[saved_parameters[name]["draws"]] for name in model.parameters}
    stats = {name: arrays[entry["draws"]].astype(entry["type"]) for name, entry in manifest["stats"].items()}
    settings = Settings(**_select_settings(manifest["settings"]))
    modes = ModeSearch.from_dict(manifest.get("modes", {}))
    return model, Posterior(values, stats, settings, manifest["timings"], modes, get_saved_versions(manifest))


def get_saved_versions(manifest: Json) -> dict[str, str]:
    """Return the package versions that sampled the fit in `manifest`. Older files have only mixlang's."""
    return manifest.get("versions") or {"mixlang": manifest["written_by"].removeprefix("mixlang ")}


def serialize_model(model: CheckedModel, arrays: ArraysByPath) -> Json:
    """Return the manifest entries for the text and rows of `model`, and add their arrays to `arrays`."""
    table = model.export_table()
    matrices = {
        name: {"labels": matrix.labels, "values": store_array(arrays, matrix.values)}
        for name, matrix in model.program.matrices.items()
    }
    return {
        "written_by": f"mixlang {version('mixlang')}",
        "source": model.program.source.text,
        "name": model.program.source.name,
        "origin": table.origin,
        "frozen": model.transform_state,
        "row_numbers": store_array(arrays, table.row_numbers),
        "index": None if table.source_index is None else _serialize_index(table.source_index, arrays),
        "columns": {name: _serialize_column(column, arrays) for name, column in table.columns.items()},
    } | ({"matrices": matrices} if matrices else {})


def deserialize_model(record: FitRecord) -> CheckedModel:
    """Recheck the model text in `record`, and raise if its parameters are not the saved ones."""
    manifest, arrays = record.manifest, record.arrays
    columns = {name: _deserialize_column(entry, arrays) for name, entry in manifest["columns"].items()}
    index = _deserialize_index(levels, arrays) if (levels := manifest.get("index")) else None
    table = Table(columns, arrays[manifest["row_numbers"]], manifest["origin"], index)
    fix = f"open it with the version that wrote it, {manifest['written_by']}"
    incompatibility = Diagnostic(
        "This version of mixlang does not read the saved model as it was fitted.", fix=fix
    )
    try:
        program = parse_program(manifest["source"], manifest["name"])
        program = desugar_program(program, [*columns, *manifest["frozen"].get("columns", ())])
        if implicit_priors := manifest.get("implicit_priors"):
            statements = parse_program(implicit_priors, "the implicit priors").statements
            program = replace(program, statements=(*program.statements, *statements))
        matrices = {
            name: LabelledMatrix(tuple(entry["labels"]), arrays[entry["values"]])
            for name, entry in manifest.get("matrices", {}).items()
        }
        model = recheck_model(replace(program, matrices=matrices), table, manifest["frozen"])
    except MixlangError as error:
        raise MixlangError([incompatibility, *error.diagnostics]) from None
    saved_parameters = manifest["parameters"]
    if {name: get_levels(model, name) for name in model.parameters} != {
        k: v["levels"] for k, v in saved_parameters.items()
    }:
        raise MixlangError([incompatibility])
    return model


def _select_settings(settings: Json) -> Json:
    """Omit `sampler_options`: it holds arbitrary objects, which a file must neither store nor supply."""
    return {name: value for name, value in settings.items() if name != "sampler_options"}


def get_levels(model: CheckedModel, name: str) -> list[str] | None:
    return None if model.parameters[name].dimension is None else list(get_level_labels(model, name))


def store_array(arrays: ArraysByPath, values: NDArray[Any], path: str | None = None) -> str:
    """Add `values` to `arrays` at `path`, by default a generated one, and return the path."""
    path = path or f"mixlang/array{len(arrays)}"
    arrays[path] = values
    return path


def _serialize_index(index: pd.Index, arrays: ArraysByPath) -> list[Json]:
    """Serialize each level of an integer `index`."""
    return [
        {"name": name, "type": None, "values": store_array(arrays, index.get_level_values(level).to_numpy())}
        for level, name in enumerate(index.names)
    ]


def _deserialize_index(entries: list[Json], arrays: ArraysByPath) -> pd.Index:
    """Return the index in `entries`. Format 1 also allows text levels, with the dtype that parses them."""
    levels = [
        pd.Index(
            entry["values"] if entry["type"] else arrays[entry["values"]], entry["type"], name=entry["name"]
        )
        for entry in entries
    ]
    return pd.MultiIndex.from_arrays(levels) if levels[1:] else levels[0]


def _serialize_column(column: Column, arrays: ArraysByPath) -> Json:
    match column:
        case NumericColumn(values, source_labels, is_boolean):
            source_labels_entry = source_labels and _serialize_column(source_labels, arrays)
            return {
                "kind": "numbers",
                "values": store_array(arrays, values),
                "spelling": source_labels_entry,
                "is_boolean": is_boolean,
            }
        case CategoricalColumn(codes, levels, own_order, ordered, contrasts):
            return {
                "kind": "labels",
                "codes": store_array(arrays, codes),
                "levels": levels,
                "own_order": bool(own_order),
                "ordered": bool(ordered),
                "contrasts": contrasts and asdict(contrasts),
            }
        case AmbiguousColumn(labels, cause, fix):
            return {
                "kind": "unclear",
                "labels": _serialize_column(labels, arrays),
                "cause": cause,
                "fix": fix,
            }


def _deserialize_column(entry: Json, arrays: ArraysByPath) -> Column:
    if entry["kind"] == "numbers":
        source_labels = entry["spelling"] and _deserialize_categorical(entry["spelling"], arrays)
        return NumericColumn(arrays[entry["values"]], source_labels, entry.get("is_boolean", False))
    if entry["kind"] == "unclear":
        return AmbiguousColumn(
            _deserialize_categorical(entry["labels"], arrays), entry["cause"], entry["fix"]
        )
    return _deserialize_categorical(entry, arrays)


def _deserialize_categorical(entry: Json, arrays: ArraysByPath) -> CategoricalColumn:
    codes = arrays[entry["codes"]].astype(np.int64)
    contrasts = _deserialize_contrasts(entry["contrasts"]) if entry.get("contrasts") else None
    return CategoricalColumn(codes, tuple(entry["levels"]), entry["own_order"], entry["ordered"], contrasts)


def _deserialize_contrasts(entry: Json) -> StoredContrasts:
    matrix, column_names = entry["matrix"], entry["column_names"]
    return StoredContrasts(
        matrix and tuple(map(tuple, matrix)), column_names and tuple(column_names), entry["function_name"]
    )
