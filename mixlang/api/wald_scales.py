"""Wald tests and intervals of a likelihood fit, moved between a ratio and its logarithm."""

import numpy as np
import pandas as pd
from scipy import special

from mixlang.results.likelihood.delta_method import get_interval_probabilities


def convert_to_log_scale_wald(table: pd.DataFrame, level: float) -> None:
    """Recompute in place the tests (against 1) and limits at `level` of the ratios in `table`, from logs."""
    ratios = table["Estimate"].to_numpy()
    log_errors, df = (
        table["Est.Error"].to_numpy() / ratios,
        table["df"].to_numpy() if "df" in table else np.inf,
    )
    with np.errstate(divide="ignore", invalid="ignore"):
        table["t" if "df" in table else "z"] = statistics = np.log(ratios) / log_errors
    table["p"] = 2 * special.stdtr(df, -np.abs(statistics))
    for name, probability in get_interval_probabilities(level).items():
        table[name] = ratios * np.exp(special.stdtrit(df, probability) * log_errors)


def exponentiate_wald_table(table: pd.DataFrame, level: float) -> pd.DataFrame:
    """Return `table` with its estimates and limits at `level` exponentiated. The tests do not change."""
    result, columns = table.copy(), ["Estimate", *get_interval_probabilities(level)]
    result[columns] = np.exp(table[columns].to_numpy())
    result["Est.Error"] *= result["Estimate"]
    return result
