"""Run a quick subset of the reference cases. `make acceptance` runs them all."""

import pandas as pd
import pytest

from tests.reference.datasets import get_data_path
from tests.reference.run import load_cases, run_case

pytestmark = pytest.mark.filterwarnings("ignore::mixlang.MixlangWarning")

QUICK_CASES = load_cases(
    *("seed_*", "posteriordb_*", "mistakes"),
    *("book_ch05_treatment", "book_ch10_gender_vtl", "book_ch12_ordinal"),
    *("brms_cbpp", "brms_kidney", "brms_orange", "brms_penicillin", "brms_sleepstudy"),
)


@pytest.mark.parametrize("name", QUICK_CASES)
def test_case_matches_reference(name):
    assert run_case(name, QUICK_CASES[name], seed=1) == []


def test_runner_reports_shifted_mean_and_row_count():
    name = "posteriordb_eight_schools"
    figure = QUICK_CASES[name]["expect"][0]
    shifted_case = QUICK_CASES[name] | {
        "nobs": 9,
        "expect": [figure | {"mean": figure["mean"] + figure["sd"]}],
    }
    mean_failure, row_count_failure = run_case(name, shifted_case, seed=1)
    assert mean_failure.startswith("mean of")
    assert row_count_failure.startswith("row count is 8")


def test_every_case_has_data():
    for name, case in load_cases("*_*").items():
        assert len(pd.read_csv(get_data_path(case["data"]))) >= case["nobs"], name
