"""Replicates, simulations and forecasts have the moments of dense multivariate normals."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import linalg, stats

import mixlang
from mixlang import MixlangError, Model
from mixlang.results import dependence
from tests.dependence.structures import CASES, MEAN_VALUES, TIMES, compute_mean, iter_series, simulate_panel
from tests.results.synthetic_fits import make_synthetic_fit

each_case = pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)


def assert_normal_moments(samples, mean, covariance):
    """Assert that whitened `samples` have mean 0 and covariance I, within 4.5 standard errors."""
    z = linalg.solve_triangular(np.linalg.cholesky(covariance), (np.asarray(samples) - mean).T, lower=True)
    identity, error = np.eye(len(z)), 4.5 / np.sqrt(z.shape[1])
    assert np.abs(z.mean(axis=1)).max() < error
    assert (np.abs(z @ z.T / z.shape[1] - identity) < error * np.sqrt(1 + identity)).all()


@each_case
def test_predictions_of_fitted_rows_and_of_a_shuffled_subset(case, monkeypatch):
    monkeypatch.setattr(dependence, "VALUES_PER_PAGE", 7_000)  # pages split the series
    data = simulate_panel()
    fit, series = case.make_fit(data), list(iter_series(data))
    ordered = pd.concat(series)
    covariance = pd.DataFrame(
        linalg.block_diag(*map(case.compute_covariance, series)), ordered.index, ordered.index
    )
    mean = compute_mean(ordered)
    if case.name in ("AR", "MA", "ARMA"):
        factor = np.linalg.cholesky(covariance)
        mean = ordered["y"] - np.diagonal(factor) * np.linalg.solve(factor, ordered["y"] - mean)
        covariance.loc[:] = np.diag(np.diagonal(factor) ** 2)
    mean = pd.Series(np.asarray(mean), ordered.index)
    subset = data.drop(columns="y").sample(12, random_state=1)
    for rows, newdata in ((data, None), (subset, subset)):
        expected = covariance.loc[rows.index, rows.index]
        assert_normal_moments(fit.posterior_predict(newdata), mean[rows.index].to_numpy(), expected)
        np.testing.assert_allclose(fit.fitted(newdata)["Estimate"], mean[rows.index])
        np.testing.assert_allclose(fit.fitted(newdata, groups="none")["Estimate"], compute_mean(rows))


@each_case
def test_forecast_is_conditioned_on_the_fitted_rows(case):
    data = simulate_panel()
    rows = next(iter_series(data))
    history, future = rows.head(4), rows.tail(3)
    fit = case.make_fit(pd.concat([data.drop(future.index), rows.assign(g="complete")]))
    covariance = case.compute_covariance(rows)
    weights = np.linalg.solve(covariance[:4, :4], covariance[:4, 4:]).T
    mean = compute_mean(future) + weights @ (history["y"] - compute_mean(history))
    newdata = pd.concat([future[::-1], future.assign(g="new")]).drop(columns="y")
    np.testing.assert_allclose(fit.fitted(newdata)["Estimate"], np.r_[mean[::-1], compute_mean(future)])
    np.testing.assert_allclose(fit.fitted(future, groups="none")["Estimate"], compute_mean(future))
    assert_normal_moments(
        fit.posterior_predict(newdata).iloc[:, [2, 1, 0, 3, 4, 5]],
        np.r_[mean, compute_mean(future)],
        linalg.block_diag(covariance[4:, 4:] - weights @ covariance[:4, 4:], case.compute_covariance(future)),
    )


@each_case
def test_simulated_series(case):
    rows = next(iter_series(simulate_panel())).drop(columns="y")
    design = pd.concat([rows] * 600, ignore_index=True).assign(g=np.arange(600).repeat(len(TIMES)))
    simulated = Model(case.source).simulate(design[::-1], MEAN_VALUES | case.values, seed=1)
    samples = simulated.pivot(index="g", columns="t", values="y")
    assert_normal_moments(samples, compute_mean(rows), case.compute_covariance(rows))


def test_multivariate_t_forecasts_and_replicates():
    """The Mahalanobis distance of a multivariate t, divided by its size, has an F distribution."""
    case, rows = replace(CASES[-2], family="t(3, "), next(iter_series(simulate_panel()))
    rows = rows.assign(y=5 * rows["y"])  # outliers widen the forecast
    fit, shape, mean = case.make_fit(rows.head(4)), case.compute_covariance(rows), compute_mean(rows)

    def assert_student(samples, location, scale_matrix, nu):
        deviations = np.asarray(samples) - location
        distances = (deviations * np.linalg.solve(scale_matrix, deviations.T).T).mean(axis=1)
        assert stats.kstest(distances, stats.f(len(location), nu).cdf).pvalue > 0.001

    assert_student(fit.posterior_predict(), mean[:4], shape[:4, :4], 3)
    residuals, precision = rows["y"].to_numpy()[:4] - mean[:4], np.linalg.inv(shape[:4, :4])
    weights, inflation = shape[4:, :4] @ precision, (3 + residuals @ precision @ residuals) / 7
    conditional = inflation * (shape[4:, 4:] - weights @ shape[:4, 4:])
    assert_student(fit.posterior_predict(rows.tail(3)), mean[4:] + weights @ residuals, conditional, 7)


def test_row_numbers_of_new_data_do_not_continue_a_series():
    data = simulate_panel()
    fit = make_synthetic_fit("y[i] ~ AR(N(0, s), 0.9, time=row[i])\ns ~ Exp(1)", data.head(5))
    assert (fit.fitted(data)["Estimate"] == 0).all()


def test_dates_are_ordered_and_forecast():
    data = simulate_panel()
    future = pd.DataFrame({"g": ["u"], "t": [400], "x": [0.0], "w": [0.0]})

    def convert_to_dates(rows):
        return rows.assign(t=pd.Timestamp("2020-12-25") + pd.to_timedelta(rows["t"], "D"))

    expected = CASES[0].make_fit(data).fitted(future)["Estimate"]
    actual = CASES[0].make_fit(convert_to_dates(data)).fitted(convert_to_dates(future))["Estimate"]
    assert actual.item() == pytest.approx(expected.item()) != MEAN_VALUES["a"]


def test_expectation_needs_no_time_but_a_prediction_does():
    fit, grid = CASES[-1].make_fit(simulate_panel()), pd.DataFrame({"x": [0.0], "w": [0.0]})
    assert fit.fitted(grid)["Estimate"].item() == fit.fitted(grid.assign(g="v", t=99))["Estimate"].item() == 1
    with pytest.raises(MixlangError, match="no column `t`"):
        fit.predict(grid.assign(g="u"))
    with pytest.raises(MixlangError, match="`t` in row 1 of the new data is not among the fitted times"):
        fit.predict(grid.assign(g="u", t=99))


def test_saved_fit_forecasts_the_same(tmp_path):
    data = simulate_panel()
    fit, future = CASES[2].make_fit(data), data.assign(t=data["t"] + 20)
    fit.save(tmp_path / "fit.nc")
    pd.testing.assert_frame_equal(mixlang.load(tmp_path / "fit.nc").predict(future), fit.predict(future))
