"""Reuse of a saved posterior, for `Model.fit(file=...)`."""

from mixlang.common.errors import Diagnostic, issue_warnings
from mixlang.common.messages import format_value_list
from mixlang.inference.posterior import Posterior, Settings
from mixlang.ir.model import CheckedModel
from mixlang.storage.manifest import deserialize_fit
from mixlang.storage.netcdf import FilePath, load_record, validate_fit_path
from mixlang.storage.reuse import find_differences


def load_matching_posterior(
    path: FilePath, model: CheckedModel, settings: Settings, has_seed: bool
) -> Posterior | None:
    """Return the posterior at `path` if it is that of `model` with `settings`, or else warn of the reason."""
    if not validate_fit_path(path).exists():
        return None
    record = load_record(path)
    if differences := find_differences(record, model, settings, has_seed):
        issue_warnings([Diagnostic(f"Fitting again and replacing {path}: {format_value_list(differences)}.")])
        return None
    return deserialize_fit(record)[1]
