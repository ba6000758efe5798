import json

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

from mixlang.compiler.pipeline import recheck_model
from tests.compiler.study import DATA, check_source
from tests.reference.datasets import CASE_DIRECTORY, get_data_path

W = DATA.w.to_numpy()


def compute_log_jacobian(text):
    model = check_source(f"{text}; a ~ N(0, 1)")
    key = model.likelihoods[0].log_jacobian
    return key and model.design.rows.values[key]


@pytest.mark.parametrize(
    ("left", "function"),
    [
        ("log(w[i])", np.log),
        ("-1000 / w[i]", lambda w: -1000 / w),
        ("(w[i]^0.3 - 1) / 0.3", lambda w: (w**0.3 - 1) / 0.3),
        ("scale(log10(w))", lambda w: np.log10(w) / np.log10(W).std(ddof=1)),
        ("probit(w[i] / (1 + w[i]))", lambda w: special.ndtri(w / (1 + w))),
        ("sqrt(log1p(w[i])) * w[i]", lambda w: np.sqrt(np.log1p(w)) * w),
    ],
)
def test_the_jacobian_matches_finite_differences(left, function):
    expected = np.log(np.abs(function(W * (1 + 1e-6)) - function(W * (1 - 1e-6))) / (2e-6 * W))
    assert_allclose(compute_log_jacobian(f"{left} ~ N(a, 1)"), expected, atol=1e-6)
    assert_allclose(compute_log_jacobian(f"v[i] = {left}; v[i] ~ N(a, 1)"), expected, atol=1e-6)


@pytest.mark.parametrize("left", ["w[i]", "z[i]^2", "abs(z[i])", "y[i] - x[i]"])
def test_only_monotone_functions_of_one_column_have_a_jacobian(left):
    assert compute_log_jacobian(f"{left} ~ N(a, 1)") is None


def test_a_probability_has_no_jacobian():
    assert_allclose(
        compute_log_jacobian("log(w[i]) ~ Censored(N(a, 1), right=flag[i])"), -np.log(W) * (1 - DATA.flag)
    )
    expected = np.where(DATA.k > 0, -np.log(2 * np.sqrt(DATA.k.clip(1))), 0)
    assert_allclose(compute_log_jacobian("sqrt(k[i]) ~ Hurdle(0.1, LogNormal(a, 1))"), expected)


def test_an_ordinal_scale_keeps_declared_levels_without_rows():
    model = check_source(
        "factor rating levels(5, 4, 3, 2, 1); rating[i] ~ OrderedLogistic(0, c); c[.] ~ N(0, 1)"
    )
    assert model.get_shape("c") == (4,)
    assert_array_equal(model.design.rows.values[model.likelihoods[0].outcomes[0]], 5 - DATA.rating)


def test_rows_are_filtered_then_dropped_and_statistics_follow():
    data = {
        "y": ["1.5", "2.5", "absent", "4.5", "5.5", "6.5"],
        "x": [1.0, None, None, 3.0, 8.0, 9.0],
        "keep": [1, 1, 1, 1, 1, None],
        "unused": [None, 1.0, np.inf, 1.0, 1.0, 1.0],
    }
    model = check_source(
        'where y != "absent" and keep == 1; missing drop; y[i] ~ N(b * center(x), 1); b ~ N(0, 1)', data
    )
    assert (model.rows_filtered, model.rows_dropped, model.table.row_numbers.tolist()) == (1, 2, [1, 4, 5])
    assert {key: values.tolist() for key, values in model.design.rows.values.items()} == {
        "center(x)": [-3, -1, 4],
        "y": [1.5, 4.5, 5.5],
    }
    assert list(model.table.columns) == ["y", "x"]


@pytest.mark.parametrize("outcome", [None, np.nan, "tbd"])
def test_a_design_needs_no_outcome(outcome):
    design = DATA.drop(columns=["w", "flag"]).assign(**{} if outcome is None else {"w": outcome})
    model = check_source(
        "log(w[i]) ~ Censored(N(a + x, 1), right=flag[i]); a, x ~ N(0, 1)", design, has_outcomes=False
    )
    assert model.likelihoods[0].columns == ("w",)
    assert_array_equal(model.design.rows.values["x"], DATA.x)


def test_a_design_takes_categories_from_its_column_or_the_model():
    text = "C[i] ~ Categorical(softmax(0, a, 1)); a ~ N(0, 1)"
    assert check_source(text, has_outcomes=False).likelihoods[0].categories == ("b", "g", "m")
    assert check_source(text, DATA.drop(columns="C"), has_outcomes=False).likelihoods[0].categories == (
        "1",
        "2",
        "3",
    )


SAVED = (
    "where x > median(x) and late[i]; late[i] = k[i] > 0; spare[i] = 2 * uranium[i]; factor site; "
    "y[i] ~ N(a + C + w * center(x, by=A) + u[L[i]], 1); centered(a), C, w, t ~ N(0, 1); u[.] ~ N(0, t)"
)


def test_recheck_rebuilds_the_model_without_filtering_again():
    model = check_source(SAVED)
    again = recheck_model(model.program, model.table, json.loads(json.dumps(model.transform_state)))
    for name in (
        "parameters",
        "priors",
        "likelihoods",
        "population_effects",
        "group_effects",
        "warnings",
        "rows_filtered",
        "transform_state",
    ):
        assert getattr(again, name) == getattr(model, name)
    for key, values in model.design.rows.values.items():
        assert_array_equal(again.design.rows.values[key], values)


def test_recheck_of_some_rows_keeps_statistics_and_codings():
    model = check_source(SAVED)
    rows = np.flatnonzero(model.table.columns["C"].codes != 0)
    again = recheck_model(model.program, model.table.take(rows), model.transform_state)
    assert again.priors == model.priors
    for key, values in model.design.rows.values.items():
        assert_array_equal(again.design.rows.values[key], values[rows])


def test_every_reference_model_checks():
    for path in sorted(CASE_DIRECTORY.glob("*.mix")):
        case = json.loads(path.with_suffix(".json").read_text(encoding="utf-8"))
        model = check_source(path.read_text(encoding="utf-8"), get_data_path(case["data"]))
        assert (len(model.table), model.warnings) == (case["nobs"], ())
        labels = {("fixef", effect.label) for effect in model.population_effects}
        labels |= {("sd", group.group, group.term) for group in model.group_effects}
        assert {
            tuple(expected["at"]) for expected in case["expect"] if expected["at"][0] in ("fixef", "sd")
        } <= labels
