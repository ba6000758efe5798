"""The parsed options of a command, and their selection and rejection by name."""

from collections.abc import Iterable, Mapping
from typing import Any

from mixlang.common.errors import MixlangError

type CommandOptions = Mapping[str, Any]
"""A command's arguments by name. Those that were not given are absent."""
FORMULA_OPTION_NAMES = ("family", "link", "coding", "prior", "drop_missing", "nl", "rescor", "data2")
SAMPLING_OPTION_NAMES = (
    *("chains", "warmup", "draws", "thin", "seed", "cores"),
    *("target_accept", "max_depth", "prior_only", "backend", "progress"),
)


def select_options(options: CommandOptions, names: Iterable[str]) -> dict[str, Any]:
    """Return the entries of `options` whose keys are in `names`."""
    return {name: options[name] for name in names if name in options}


def reject_options(options: CommandOptions, names: Iterable[str], reason: str, fix: str) -> None:
    """Raise an error with `reason` and `fix` if `options` contains any of `names`."""
    for name in select_options(options, names):
        raise MixlangError(f"--{name.replace('_', '-')} {reason}.", fix=fix)
