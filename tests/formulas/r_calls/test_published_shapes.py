"""Calls with the shapes of published ones expand and pass the checker, on simulated data."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import mixlang
from tests.formulas.r_calls.simulated import simulate_table

CALLS = Path(__file__).with_name("published_shapes.R").read_text().split("\n\n")[1:]
TABLE = simulate_table()
# A part of each call that is refused, and a part of its message.
EXPECTED_ERRORS = {
    "mat(k": "covariance structure `mat",  # glmmTMB fails too: the levels of `k` are no coordinates
    "share~C": "must be 0 or 1",  # rstanarm runs, but reads each proportion as 0
    "prepare(d)": "argument `data`",  # the script does not define the function, so R fails too
    "lag(x1)": "`lag` has two readings",  # neither script attaches dplyr
    "glmer.nb(size": "whole numbers",  # lme4 fits fractional counts, with a warning
    "mat(pos": "covariance structure `mat",
    "nbinom12": "`nbinom12` is not supported",
    ", QR = TRUE": "argument `QR`",
    "sourced_code": "`stanvars` must be",  # a custom family in another file
    "jitter(": "`jitter` is not a function",  # the response is random
    "(1|g) + X": "no column `X`",  # a matrix that code computes
    "as.numeric(C) + (1|g), family": "not a factor column",  # text has no order of levels
    "gp(x2, x3, scale = T)": "at most 200 distinct points",
    "gp(x1) + x2 + gp(x3)": "at most 200 distinct points",
    "y ~ y2 + (1|g)) + bf(y2": "among its own predictors",  # a mediation with correlated residuals
    "mi(size) ~ mi(y2)*x1": "not supported for the family `student`",
}


def check_call(text):
    table, options = TABLE, {}
    if "~ . " in text and "update(" not in text:
        table = TABLE[["y", "x1", "A", "g"]]
    if "~ .," in text:
        table = TABLE[["binary", "x1", "A"]]
    if "mi(latent)" in text:
        table = TABLE.assign(latent=np.nan)
    if "proportion" in text:
        table = TABLE.assign(proportion=TABLE.hits / TABLE.n)
    if "data2" in text:
        levels = sorted(set(TABLE.g))
        options["data2"] = {"V": pd.DataFrame(np.eye(len(levels)) * 0.8 + 0.2, levels, levels)}
    return mixlang.from_r(text, table, **options).build_checked_model()


@pytest.mark.filterwarnings("ignore::mixlang.MixlangWarning")
@pytest.mark.parametrize("text", CALLS, ids=range(len(CALLS)))
def test_published_shape_is_accepted_or_rejected_by_name(text):
    expected_message = next((message for part, message in EXPECTED_ERRORS.items() if part in text), None)
    if expected_message is None:
        assert check_call(text).parameters
    else:
        with pytest.raises(mixlang.MixlangError, match=expected_message):
            check_call(text)
