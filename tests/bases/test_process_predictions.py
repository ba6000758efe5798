"""An exact Gaussian process at new points has the closed-form conditional distribution."""

import numpy as np
import pandas as pd
import pytest

from mixlang import MixlangError
from tests.dependence.test_predictions import assert_normal_moments
from tests.results.synthetic_fits import CHAINS, DRAWS, make_synthetic_fit

X = np.array([0.0, 0.7, 1.5, 3.0])
VALUES = np.array([1.0, -2.0, 0.5, 3.0])
DATA = pd.DataFrame({"x": np.tile(X, 2), "w": np.arange(1.0, 9), "g": list("aaaabbbb"), "y": np.arange(8.0)})
NEW = pd.DataFrame({"x": [2.2, 0.3, 4.0], "w": [1.0, -2.0, 3.0], "g": "a"})


def make_process_fit(likelihood="N(f(x[i]), 1)"):
    source = f'y[i] ~ {likelihood}\nf(.) ~ GP(sd=2, length=0.4, kernel="exponential")'
    return make_synthetic_fit(source, DATA, {"f": np.broadcast_to(VALUES, (CHAINS, DRAWS, 4))})


def compute_conditional(x):
    points = np.r_[X, x] / np.ptp(X)
    covariance = 4 * np.exp(-np.abs(points[:, None] - points) / 0.4)
    weights = np.linalg.solve(covariance[:4, :4], covariance[:4, 4:]).T
    return weights @ VALUES, covariance[4:, 4:] - weights @ covariance[:4, 4:]


@pytest.mark.parametrize(
    ("mean", "factor"),
    [
        ("f(x[i])", np.ones(3)),
        ("f(x[i], by=w[i])", NEW["w"].to_numpy()),
        ('f(x[i], by=g[i] == "a")', np.ones(3)),
        ("2 * w[i] * f(x[i]) + f(x[i])", 2 * NEW["w"].to_numpy() + 1),
    ],
)
def test_new_points_are_conditioned_on_the_fitted_ones(mean, factor):
    fit, (expected, covariance) = make_process_fit(f"N({mean}, 1)"), compute_conditional(NEW["x"])
    covariance = covariance * np.outer(factor, factor)
    assert_normal_moments(fit.posterior_epred(NEW), factor * expected, covariance)
    assert_normal_moments(fit.posterior_predict(NEW), factor * expected, covariance + np.eye(3))
    np.testing.assert_allclose(fit.posterior_linpred(NEW), fit.posterior_epred(NEW))


def test_fitted_and_repeated_points_keep_one_value():
    draws = make_process_fit().posterior_epred(pd.DataFrame({"x": [2.2, 0.7, 2.2]})).to_numpy()
    assert (draws[:, 0] == draws[:, 2]).all() and (draws[:, 1] == VALUES[1]).all()


def test_marginal_means_use_the_conditional_distribution():
    fit, x = make_process_fit("Poisson(exp(f(x[i])))"), np.sort(NEW["x"])
    means = fit.marginal_means("x", at={"x": list(x)}, summary=False)
    assert_normal_moments(np.log(means), *compute_conditional(x))
    with pytest.raises(MixlangError, match="exact Gaussian process"):
        fit.slopes("x")


def test_a_forecast_adds_the_process_at_its_new_time():
    fit = make_process_fit("AR(N(f(x[i]), 1), 0.5, time=x[i], by=g[i])")
    expected, covariance = compute_conditional([4.0])
    assert_normal_moments(fit.posterior_epred(NEW[2:]), expected + 0.5 * (3 - VALUES[3]), covariance)


def test_too_many_new_points_are_rejected():
    with pytest.raises(MixlangError, match="at most 1,000 new points in one call, got 1,001"):
        make_process_fit().fitted(pd.DataFrame({"x": np.linspace(4, 5, 1001)}))
