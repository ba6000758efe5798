"""Likelihood fits as files of format 2: the container and model entries of format 1, with an estimate."""

from dataclasses import asdict
from typing import Any

import numpy as np

from mixlang.common.errors import Diagnostic, Span
from mixlang.inference.likelihood.estimate import LikelihoodEstimate, Satterthwaite
from mixlang.inference.likelihood.parameters import ParameterKey
from mixlang.inference.likelihood.smooths import SmoothErrors
from mixlang.ir.model import CheckedModel
from mixlang.storage.manifest import (
    ArraysByPath,
    FitRecord,
    Json,
    deserialize_model,
    get_levels,
    serialize_model,
    store_array,
)
from mixlang.storage.netcdf import FilePath, validate_fit_path, write_record
from mixlang.syntax.printer import format_statement

_SCALAR_FIELDS = (
    "reml",
    "quadrature_points",
    "log_likelihood",
    "converged",
    "newton_decrement",
    "iteration_count",
)
_ARRAY_FIELDS = ("estimates", "covariance", "point")
_MAPPING_FIELDS = ("values", "conditional_modes", "conditional_sds")


def is_likelihood_record(record: FitRecord) -> bool:
    """Return whether `record` holds a likelihood fit, and not a posterior."""
    return "estimate" in record.manifest


def save_likelihood_fit(model: CheckedModel, estimate: LikelihoodEstimate, path: FilePath) -> None:
    """Write `model` and `estimate` to `path`, atomically."""
    output_path, source = validate_fit_path(path), model.program.source
    arrays: ArraysByPath = {}
    implicit_priors = (each for each in model.program.statements if each.span and each.span.source != source)
    manifest = serialize_model(model, arrays) | {
        "implicit_priors": "\n".join(map(format_statement, implicit_priors)),
        "parameters": {name: {"levels": get_levels(model, name)} for name in model.parameters},
        "estimate": _serialize_estimate(model, estimate, arrays),
    }
    record = FitRecord(manifest | {"arrays": list(arrays)}, arrays)
    write_record(record, {}, output_path)


def _serialize_estimate(model: CheckedModel, estimate: LikelihoodEstimate, arrays: ArraysByPath) -> Json:
    def store_mapping(mapping: Any) -> Json:
        return {name: store_array(arrays, values) for name, values in mapping.items()}

    def serialize_problem(problem: Diagnostic) -> Json:
        span = problem.span
        offsets = [span.start, span.end] if span and span.source == model.program.source else None
        return {"message": problem.message, "span": offsets, "fix": problem.fix}

    return {
        **{name: np.asarray(getattr(estimate, name)).item() for name in _SCALAR_FIELDS},
        **{name: store_array(arrays, getattr(estimate, name)) for name in _ARRAY_FIELDS},
        **{name: store_mapping(getattr(estimate, name)) for name in _MAPPING_FIELDS},
        "keys": list(map(asdict, estimate.keys)),
        "satterthwaite": estimate.satterthwaite and store_mapping(vars(estimate.satterthwaite)),
        "smooth_errors": estimate.smooth_errors and store_mapping(vars(estimate.smooth_errors)),
        "singular_terms": estimate.singular_terms,
        "problems": list(map(serialize_problem, estimate.problems)),
    }


def deserialize_likelihood_fit(record: FitRecord) -> tuple[CheckedModel, LikelihoodEstimate]:
    """Recheck the model text in `record`, and return the model and its estimate."""
    model, entry = deserialize_model(record), record.manifest["estimate"]

    def read_mapping(paths: Json) -> ArraysByPath:
        return {name: np.asarray(record.arrays[path]) for name, path in paths.items()}

    def read_problem(problem: Json) -> Diagnostic:
        span = Span(model.program.source, *problem["span"]) if problem["span"] else None
        return Diagnostic(problem["message"], span, problem["fix"])

    attributes: dict[str, Any] = {
        **{name: entry[name] for name in _SCALAR_FIELDS},
        **{name: record.arrays[entry[name]] for name in _ARRAY_FIELDS},
        **{name: read_mapping(entry[name]) for name in _MAPPING_FIELDS},
        "keys": tuple(ParameterKey(key["label"], key["name"], tuple(key["index"])) for key in entry["keys"]),
        "satterthwaite": entry["satterthwaite"] and Satterthwaite(**read_mapping(entry["satterthwaite"])),
        "smooth_errors": entry.get("smooth_errors") and SmoothErrors(**read_mapping(entry["smooth_errors"])),
        "singular_terms": tuple(map(tuple, entry["singular_terms"])),
        "problems": tuple(map(read_problem, entry["problems"])),
    }
    return model, LikelihoodEstimate(**attributes)
