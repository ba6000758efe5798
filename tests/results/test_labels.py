"""Labels in simulations, refits and new data, the columns that new data needs, and many categories."""

import tracemalloc
from datetime import date, datetime

import numpy as np
import pandas as pd
import pytest

import mixlang
from tests.results.synthetic_fits import CHAINS, DRAWS, make_synthetic_fit


def create_data(row_count=60):
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "x": rng.normal(size=row_count),
            "z": rng.uniform(1, 2, row_count),
            "y": rng.uniform(1, 5, row_count),
            "C": rng.choice(list("abc"), row_count, p=[0.5, 0.3, 0.2]),
            "A": rng.choice(list("uv"), row_count),
            "g": rng.choice(list("pqrs"), row_count),
            "answer": rng.choice(["No", "Yes"], row_count),
            "rating": rng.integers(1, 5, row_count),
            "status": rng.choice(["none", "right"], row_count),
            "size": 20,
        }
    )


DATA = create_data()


def create_fit(formulas, **options):
    return make_synthetic_fit(mixlang.formula(formulas, DATA, **options).source, DATA)


@pytest.mark.parametrize("labels", [("No", "Yes"), ("yes", "no"), (1, 2)])
@pytest.mark.parametrize("keeps_response", [False, True])
def test_simulated_binary_response_keeps_labels_and_success(labels, keeps_response):
    answers = np.resize(labels, len(DATA))
    data = DATA.assign(answer=pd.Categorical(answers, labels) if labels[0] == "yes" else answers)
    model = mixlang.formula("answer ~ 1", data, family="bernoulli")

    simulated = model.simulate(data if keeps_response else data[["x"]], {"Intercept": 2}, seed=1)

    assert list(simulated["answer"].value_counts().index) == [labels[1], labels[0]]
    successes = (
        mixlang.formula("answer ~ 1", simulated, family="bernoulli").build_checked_model().design.rows.values
    )
    np.testing.assert_array_equal(*successes.values(), simulated["answer"] == labels[1])


def test_simulated_boolean_response_is_boolean():
    model = mixlang.formula("answer ~ x", DATA.assign(answer=DATA.answer == "Yes"), family="bernoulli")

    assert model.simulate(params={"Intercept": 0, "x": 0}, seed=1)["answer"].dtype == bool


def test_simulated_rows_align_with_design_index():
    design = DATA[["x"]].sort_values("x")
    model = mixlang.Model("y[i] ~ N(b * x[i], 0.000001)\nb ~ N(0, 1)")

    design["y"] = model.simulate(design, {"b": 2}, seed=1)["y"]

    np.testing.assert_allclose(design["y"], 2 * design["x"], atol=1e-4)


@pytest.mark.parametrize(
    ("formula", "family", "column"),
    [("answer ~ x", "bernoulli", "answer"), ("y | cens(status) ~ x", "gaussian", "status")],
)
def test_refit_rejects_unknown_label(formula, family, column):
    model, data = mixlang.formula(formula, DATA, family=family), DATA.copy()
    data.loc[4, column] = "unsure"

    with pytest.raises(mixlang.MixlangError, match='"unsure" in row 5'):
        model.check(data)


@pytest.mark.parametrize("coding", ["sum", "treatment"])
@pytest.mark.parametrize("formula", ["y ~ C", "y ~ C * A", "y ~ C + (C | g)"])
@pytest.mark.parametrize("level", ["a", "c"])
def test_refit_without_predictor_level_drops_it(formula, coding, level):
    subset = DATA[level != DATA.C]

    refit = mixlang.formula(formula, DATA, coding=coding).build_checked_model(subset)

    expected = mixlang.formula(formula, subset, coding=coding).build_checked_model()
    assert list(refit.parameters) == list(expected.parameters)


@pytest.mark.parametrize(
    ("formula", "family", "condition"),
    [
        ("answer ~ x", "bernoulli", "answer == 'No'"),
        ("rating ~ x", "cumulative", "rating != 2"),
        ("rating ~ x", "cumulative", "rating != 4"),
        ("C ~ x", "categorical", "C != 'a'"),
        ("y | cens(status) ~ x", "gaussian", "status == 'none'"),
    ],
)
def test_refit_without_response_level_keeps_its_coding(formula, family, condition):
    model, subset = mixlang.formula(formula, DATA, family=family), DATA.query(condition)

    refit, full = model.build_checked_model(subset), model.build_checked_model()

    assert refit.likelihoods[0].categories == full.likelihoods[0].categories
    for key, values in refit.design.rows.values.items():
        np.testing.assert_array_equal(values, full.design.rows.values[key][subset.index])


DATE_TYPES = [str, date.fromisoformat, datetime.fromisoformat, pd.Timestamp, "{}T00:00:00".format]


@pytest.mark.parametrize("index", ["day[i]", "day[i], A[i]"])
@pytest.mark.parametrize("fitted_type", DATE_TYPES)
def test_date_is_one_level_in_every_type(index, fitted_type):
    days = ["2024-01-05", "2024-02-09", "2024-03-01"]
    data = DATA.assign(day=[fitted_type(day) for day in days] * 20)
    fit = make_synthetic_fit(f"y[i] ~ N(u[{index}], 1)\nu[.] ~ N(0, s)\ns ~ Exp(1)", data)

    for new_type in DATE_TYPES:
        new = {"day": [new_type(day) for day in days], "A": list(DATA.A[:3])}
        np.testing.assert_allclose(fit.fitted(new, new_levels="sample"), fit.fitted()[:3])


@pytest.mark.parametrize(
    ("formulas", "family", "options", "columns"),
    [
        ("rating | trials(size) ~ x", "binomial", {"scale": "linear"}, ["x"]),
        ("cbind(rating, size - rating) ~ x", "binomial", {"scale": "linear"}, ["x"]),
        ("cbind(rating, size - rating) ~ x", "binomial", {}, ["x", "size"]),
        ("y | se(z) ~ x", "gaussian", {}, ["x"]),
        ("y | cens(status) ~ x", "gaussian", {}, ["x"]),
        ("y | trunc(ub = z + 4) ~ x", "gaussian", {"scale": "linear"}, ["x"]),
        (["y ~ x", "sigma ~ z + (1 | g)"], "student", {"dpar": "mu"}, ["x"]),
        (["y ~ x", "sigma ~ z + (1 | g)"], "gaussian", {}, ["x"]),
        (["y ~ x + (1 | g)", "sigma ~ z"], "gaussian", {"dpar": "sigma"}, ["z"]),
    ],
)
def test_new_data_needs_only_columns_of_requested_quantity(formulas, family, options, columns):
    fit = create_fit(formulas, family=family)

    np.testing.assert_allclose(fit.fitted(DATA[columns], **options), fit.fitted(**options))


@pytest.mark.parametrize(
    ("formulas", "family"),
    [(["y ~ x", "sigma ~ z"], "lognormal"), (["y | trunc(lb = 0) ~ x", "sigma ~ z"], "gaussian")],
)
def test_new_data_needs_sd_where_mean_depends_on_it(formulas, family):
    with pytest.raises(mixlang.MixlangError, match="no column `z`"):
        create_fit(formulas, family=family).fitted(DATA[["x"]])


@pytest.mark.parametrize("method", ["fitted", "predict", "residuals"])
def test_memory_does_not_grow_with_rows_times_categories(method, monkeypatch):
    monkeypatch.setattr("mixlang.common.parallel.count_available_cores", lambda: 2)
    data = {"y": np.arange(200) % 100, "x": np.linspace(-1, 1, 200)}
    fit = make_synthetic_fit("y[i] ~ OrderedLogistic(b * x[i], theta)\nb, theta[.] ~ N(0, 1)", data)
    fit.fitted({"x": [0.0]})  # imports are not measured

    tracemalloc.start()
    try:
        getattr(fit, method)()
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()

    all_probabilities_bytes = 8 * CHAINS * DRAWS * 200 * 100
    assert peak_bytes < all_probabilities_bytes / 4
