"""A quick share of the generated invariance cases."""

from dataclasses import replace

import numpy as np
import pytest

import mixlang
from tests.generated.invariance import FIT_OPTIONS, check_case
from tests.generated.invariance_cases import apply_all, generate_data

pytestmark = pytest.mark.filterwarnings("ignore::mixlang.MixlangWarning")


@pytest.mark.parametrize("seed", range(3))
def test_results_are_invariant(seed):
    assert check_case(seed, [apply_all]) == []


@pytest.mark.parametrize("name", ["object", "50%"])
def test_grouping_column_may_be_named_like_a_dtype(name):
    data = generate_data(np.random.default_rng(0)).rename(columns={"g": name})

    fit = mixlang.formula(f"y ~ 1 + (1 | `{name}`)", data).fit(seed=1, **FIT_OPTIONS)

    assert list(fit.ranef()) == [name]


def test_changed_data_is_detected(monkeypatch):
    def reverse_covariates(case, _):
        columns = {name: case.data[name].to_numpy()[::-1] for name in ("x", "z", "gappy", "flag", "A", "C")}
        return replace(case, data=case.data.assign(**columns))

    monkeypatch.setattr("tests.generated.invariance.TRANSFORMATIONS", [reverse_covariates])

    assert "log_lik differs" in check_case(0, [reverse_covariates])[0]
