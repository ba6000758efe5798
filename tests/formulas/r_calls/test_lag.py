"""dplyr's `lag()` in an R call, against a column shifted by pandas."""

import numpy as np
import pytest

import mixlang
from tests.formulas.r_calls.simulated import simulate_table

TABLE = simulate_table()[["y", "x1", "C", "g"]]
TABLE.loc[5, "y"] = np.nan  # rows are shifted before incomplete ones are dropped


@pytest.mark.parametrize(
    "script",
    [
        "lmer(y ~ dplyr::lag(x1) + dplyr::lag(C, 2) + (1 | g), d)",
        "library(tidyverse)\nlmer(y ~ lag(x1) + lag(C, n = 2) + (1 | g), d)",
    ],
)
def test_lag_matches_a_shifted_column(script, tmp_path):
    shifted = TABLE.assign(x1=TABLE.x1.shift(1), C=TABLE.C.shift(2))
    expected = mixlang.from_r("lmer(y ~ x1 + C + (1 | g), d)", shifted).fit_ml().fixef().to_numpy()
    model = mixlang.from_r(script, TABLE)
    assert model.fit_ml().fixef().to_numpy() == pytest.approx(expected)
    mixlang.Model(model.source).fit_ml(TABLE).save(tmp_path / "lag.fit")
    fit = mixlang.load(tmp_path / "lag.fit")
    assert fit.fixef().to_numpy() == pytest.approx(expected)
    new_rows = {"lag(x1)": [0.0], "lag(C, 2)": ["c"]}
    assert fit.fitted(new_rows, groups="none").Estimate.item() == pytest.approx(expected[0, 0])


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("lmer(y ~ lag(x1) + (1 | g), d)", "two readings"),
        ("library(dplyr)\nlmer(y ~ stats::lag(x1) + (1 | g), d)", "two readings"),
        ("library(dplyr)\nlibrary(plm)\nlmer(y ~ lag(x1) + (1 | g), d)", "two readings"),
        ("library(dplyr)\nlag <- function(x) x\nlmer(y ~ lag(x1) + (1 | g), d)", "two readings"),
        ("lmer(y ~ dplyr::lag(x1, default = 0) + (1 | g), d)", "`default`"),
        ("lmer(y ~ dplyr::lag(x1, 0) + (1 | g), d)", "positive integer"),
        ("lmer(y ~ dplyr::lag(x1) + (1 | g), subset(d, x1 > 0))", "row filter"),
    ],
)
def test_ambiguous_lag_is_rejected(script, message):
    with pytest.raises(mixlang.MixlangError, match=message):
        mixlang.from_r(script, TABLE)
