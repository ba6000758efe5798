"""Predictions and simulations are reproducible, and independent between rows, new levels and fits."""

import numpy as np
import pandas as pd
import pytest

import mixlang
from tests.results.synthetic_fits import CHAINS, DRAWS, LINE, make_synthetic_fit, simulate_study

NESTED = """
y[i] ~ N(b[L[i]], 1)
b[j] ~ N(a[school[j]], 3)
a[.] ~ N(m, 1)
m ~ N(0, 1)
"""
LATENT = "y[i] ~ N(b * x[i] + e[row[i]], 1)\ne[.] ~ N(0, s)\nb, s ~ Exp(1)"
GROUPED = "y[i] ~ N(b * x[i] + u[S[i]], 1)\nu[.] ~ N(0, s)\nb, s ~ Exp(1)"


def assert_uncorrelated(first, second):
    first, second = np.ravel(first), np.ravel(second)
    assert abs(np.corrcoef(first, second)[0, 1]) < 4 / np.sqrt(len(first))


def compute_noise(fit, newdata, **options):
    return (fit.posterior_predict(newdata, **options) - fit.posterior_epred(newdata, **options)).to_numpy()


@pytest.mark.parametrize("options", [{}, {"ndraws": 400}, {"seed": 5}])
@pytest.mark.parametrize(
    ("first", "second"),
    [
        ({"x": [0.0]}, {"x": [1.0]}),
        ({"x": [1.0], "name": ["Ann"]}, {"x": [1.0], "name": ["Bob"]}),
        (pd.DataFrame({"x": [1.0]}, index=[3]), pd.DataFrame({"x": [1.0]}, index=[4])),
        (None, simulate_study(seed=1)),
    ],
)
def test_noise_of_different_rows_is_independent_across_calls(first, second, options):
    fit = make_synthetic_fit(LINE)
    noise = compute_noise(fit, first, **options)

    assert_uncorrelated(noise, compute_noise(fit, second, **options))
    np.testing.assert_array_equal(noise, compute_noise(fit, first, **options))


def test_noise_of_equal_rows_in_one_call_is_independent():
    noise = compute_noise(make_synthetic_fit(LINE), pd.DataFrame({"x": 1.0}, index=[0] * 600))

    correlations = np.corrcoef(noise.T)[np.triu_indices(600, 1)]
    assert np.abs(correlations).max() < 6 / np.sqrt(CHAINS * DRAWS)


def test_ndraws_selects_same_draws_for_different_rows():
    fit = make_synthetic_fit(LINE)

    treated, control = (fit.posterior_epred({"x": [value]}, ndraws=50) for value in (1.0, 0.0))

    np.testing.assert_allclose((treated - control)[0], fit.draws()["b"][treated.index])


def test_fits_with_same_seed_have_independent_noise_and_new_levels():
    fits, new_rows = [make_synthetic_fit(GROUPED, seed=seed) for seed in (1, 2)], {"x": [0.0], "S": ["new"]}

    assert fits[0].seed == fits[1].seed
    assert_uncorrelated(*(compute_noise(fit, new_rows, new_levels="sample") for fit in fits))
    assert_uncorrelated(*(fit.posterior_epred(new_rows, new_levels="sample") for fit in fits))


def test_new_level_keeps_its_effect_across_calls():
    fit = make_synthetic_fit(GROUPED)

    treated, control, other = (
        fit.posterior_epred({"x": [x], "S": [label]}, new_levels="sample")[0]
        for x, label in ((1.0, "new"), (0.0, "new"), (0.0, "other"))
    )

    np.testing.assert_allclose(treated - control, fit.draws()["b"])
    assert_uncorrelated(control, other)


def test_latent_values_of_different_new_rows_are_independent():
    fit = make_synthetic_fit(LATENT)

    assert_uncorrelated(*(fit.posterior_epred({"x": [x]}, new_levels="sample") for x in (0.0, 1e-9)))


def test_new_levels_with_one_label_in_different_parents_are_independent():
    data = simulate_study()
    fit = make_synthetic_fit(NESTED, data.assign(school=np.where(data.L == 2, "north", "south")))

    assert_uncorrelated(
        *(
            fit.posterior_epred({"L": [99], "school": [name]}, new_levels="sample")
            for name in ("north", "south")
        )
    )


def test_simulations_of_different_designs_have_independent_noise():
    model, params = mixlang.Model(LINE), {"a": 0, "b": 0, "sigma": 1}

    first, second, repeated = (model.simulate({"x": [x] * 1000}, params, seed=1)["y"] for x in (0, 1, 0))

    assert_uncorrelated(first, second)
    np.testing.assert_array_equal(first, repeated)


def test_simulations_of_different_levels_have_independent_effects():
    model = mixlang.Model(GROUPED)

    first, second = (
        model.simulate({"x": 0, "S": np.arange(start, start + 1000)}, {"s": 10}, seed=1)["y"]
        for start in (0, 1000)
    )

    assert_uncorrelated(first, second)


def test_outcome_is_simulated_before_its_group_mean_is_read():
    model = mixlang.Model("y[i] ~ N(b * mean(m, by=g), 0.001)\nm[i] ~ N(5, 1)\nb ~ N(0, 1)")

    data = model.simulate({"g": np.repeat([1, 2], 10), "m": 0.0}, {"b": 1}, seed=1)

    np.testing.assert_allclose(data["y"], data.groupby("g")["m"].transform("mean"), atol=0.01)
