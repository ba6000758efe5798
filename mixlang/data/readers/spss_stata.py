"""Reads SPSS and Stata files."""

from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from mixlang.data.options import ReadOptions
from mixlang.data.readers.dataframes import read_dataframe
from mixlang.data.table import Table, format_label


def read_spss_or_stata(path: Path, options: ReadOptions) -> Table:
    """Read `path` under `options`. Values that SPSS declares missing become missing."""
    import pyreadstat

    read_file = pyreadstat.read_dta if path.suffix.lower() == ".dta" else pyreadstat.read_sav
    frame, metadata = read_file(str(path), encoding=options.encoding)
    for name in frame.columns:
        if pd.api.types.is_string_dtype(frame[name]):
            frame[name] = frame[name].mask(frame[name] == "")  # these programs have no other missing text
    for name, labels in metadata.variable_value_labels.items():
        frame[name] = apply_value_labels(
            frame[name], labels, metadata.variable_measure.get(name) == "ordinal"
        )
    return read_dataframe(frame, path.name, options)


def apply_value_labels(values: pd.Series, labels: Mapping[Any, str], ordered: bool = False) -> pd.Series:
    """Convert `values` to a factor if all have `labels`: a numeric scale may label only its ends."""
    observed_codes = set(values.dropna())
    if not observed_codes <= labels.keys():
        return values
    # Labelled codes beyond the observed ones are mostly those of missing answers, such as 99.
    codes = [
        code
        for code in sorted(labels, key=_get_code_sort_key)
        if code in observed_codes or _is_within_range(code, observed_codes)
    ]
    label_counts = Counter(labels[code] for code in codes)
    names = {
        code: labels[code] if label_counts[labels[code]] == 1 else f"{labels[code]} ({format_label(code)})"
        for code in codes
    }
    return pd.Series(pd.Categorical(values.map(names), list(names.values()), ordered=ordered))


def _get_code_sort_key(code: Any) -> tuple[bool, Any]:
    return isinstance(code, str), code


def _is_within_range(code: Any, observed_codes: set[Any]) -> bool:
    sort_keys = list(map(_get_code_sort_key, observed_codes))
    return bool(sort_keys) and min(sort_keys) < _get_code_sort_key(code) < max(sort_keys)
