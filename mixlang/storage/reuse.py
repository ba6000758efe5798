"""Comparison of a saved fit with a requested one, for `Model.fit(file=...)`."""

import json
from collections.abc import Iterator
from dataclasses import fields
from importlib.metadata import version
from typing import Any

import numpy as np

from mixlang.inference.posterior import IMPORTED_SAMPLER, NATIVE_SAMPLERS, Settings
from mixlang.ir.model import CheckedModel
from mixlang.storage.likelihood_file import is_likelihood_record
from mixlang.storage.manifest import ArraysByPath, FitRecord, Json, get_saved_versions, serialize_model
from mixlang.syntax import ast
from mixlang.syntax.parser import parse_program

_LEARNED_STATE_KEYS = ("statistics", "by_group", "levels", "codings", "bases")


def serialize_request(settings: Settings) -> Json:
    """Return the requested `settings` that a fit's own do not determine: sampling may raise `thin`."""
    try:
        options = json.dumps(dict(settings.sampler_options), sort_keys=True)
    except TypeError, ValueError:
        options = None  # arbitrary objects, which cannot be compared
    return {"thin": settings.thin, "sampler_options": options}


def find_differences(record: FitRecord, model: CheckedModel, settings: Settings, has_seed: bool) -> list[str]:
    """Describe how the fit in `record` differs from one of `model` with `settings`.

    Any saved seed matches unless `has_seed`.
    """
    if is_likelihood_record(record):
        return ["it holds a maximum-likelihood fit"]
    manifest = record.manifest
    if (saved_version := get_saved_versions(manifest)["mixlang"]) != version("mixlang"):
        return [f"it was fitted by mixlang {saved_version}, and this is {version('mixlang')}"]
    source = model.program.source
    if _get_equations(parse_program(manifest["source"], manifest["name"])) != _get_equations(
        parse_program(source.text, source.name)
    ):
        differences = ["the model's equations or priors differ"]
    else:
        differences = list(_find_data_differences(record, model))
    return [*differences, *_find_setting_differences(manifest, settings, has_seed)]


def _get_equations(program: ast.Program) -> list[ast.Statement]:
    return [statement for statement in program.statements if not isinstance(statement, ast.DataFile)]


def _find_data_differences(record: FitRecord, model: CheckedModel) -> Iterator[str]:
    arrays: ArraysByPath = {}
    saved, current = record.manifest, json.loads(json.dumps(serialize_model(model, arrays)))

    def is_equal(old: Any, new: Any, key: str = "") -> bool:
        if isinstance(old, dict) and isinstance(new, dict):
            return old.keys() == new.keys() and all(is_equal(old[name], new[name], name) for name in old)
        if key in ("values", "codes") and isinstance(old, str) and isinstance(new, str):
            return np.array_equal(record.arrays[old], arrays[new], equal_nan=True)
        return bool(old == new)

    if (row_count := len(record.arrays[saved["row_numbers"]])) != len(model.table):
        yield f"the data has {len(model.table):,} used rows and had {row_count:,}"
    elif names := [
        name
        for name in saved["columns"] | current["columns"]
        if not is_equal(saved["columns"].get(name), current["columns"].get(name))
    ]:
        yield from (f"column `{name}` differs" for name in names)
    elif not is_equal(saved.get("matrices"), current.get("matrices")):
        yield "a matrix in `data2` differs"
    elif any(saved["frozen"].get(key) != current["frozen"].get(key) for key in _LEARNED_STATE_KEYS):
        yield "the levels, codings or statistics of the data differ"


def _find_setting_differences(manifest: Json, settings: Settings, has_seed: bool) -> Iterator[str]:
    saved, request = manifest["settings"], serialize_request(settings)
    # `save` records no request, so its options are known only for the native sampler, which has none.
    is_native = saved.get("sampler", "") in NATIVE_SAMPLERS
    saved_request = manifest.get("request") or {"sampler_options": "{}" if is_native else None}
    if saved.get("sampler") == IMPORTED_SAMPLER:
        yield "it holds an imported trace"
    elif request["sampler_options"] is None or saved_request["sampler_options"] is None:
        yield "`sampler_options` cannot be compared"
    elif request["sampler_options"] != saved_request["sampler_options"]:
        yield "`sampler_options` differ"
    ignored_names = {"sampler", "sampler_options", "is_warmup_adaptive", *([] if has_seed else ["seed"])}
    if settings.is_warmup_adaptive and saved.get("is_warmup_adaptive"):
        ignored_names.add("warmup")
    for field in fields(Settings):
        old, new = (saved | saved_request).get(field.name, field.default), getattr(settings, field.name)
        if field.name not in ignored_names and old != new:
            yield f"`{field.name}` is {new!r} and was {old!r}"
