"""Medians and means of transformed outcomes on their original scale, against closed forms."""

import numpy as np
import pytest

from mixlang import MixlangError
from tests.results.synthetic_fits import make_synthetic_fit, simulate_study

DATA = simulate_study().assign(y=lambda data: np.exp(data["y"] / 4))
MEAN, SD = DATA["y"].mean(), DATA["y"].std()


def make_fit(outcome, family="N("):
    source = f"""
    {outcome} ~ {family}a + b * x[i] + u[S[i]], sigma)
    u[.] ~ N(0, tau)
    a, b ~ N(0, 5)
    sigma, tau ~ Exp(1)
    """
    return make_synthetic_fit(source, DATA)


@pytest.mark.parametrize(
    ("outcome", "compute_median", "compute_mean"),
    [
        ("log(y[i])", np.exp, lambda mu, sd: np.exp(mu + sd**2 / 2)),
        (
            "2 * log10(y[i] + 1)",
            lambda mu: 10 ** (mu / 2) - 1,
            lambda mu, sd: 10 ** (mu / 2) * np.exp((sd * np.log(10)) ** 2 / 8) - 1,
        ),
        ("sqrt(y[i])", np.square, lambda mu, sd: mu**2 + sd**2),
        ("(y[i] - mean(y)) / sd(y)", lambda mu: MEAN + SD * mu, lambda mu, sd: MEAN + SD * mu),
    ],
)
def test_expectations_match_closed_forms(outcome, compute_median, compute_mean):
    fit = make_fit(outcome)
    mu, sd = fit.posterior_linpred().to_numpy(), fit.posterior.draws["sigma"][:, None]
    np.testing.assert_allclose(fit.posterior_epred(back_transform="median"), compute_median(mu), atol=1e-10)
    np.testing.assert_allclose(fit.posterior_epred(back_transform="mean"), compute_mean(mu, sd), atol=1e-10)
    np.testing.assert_allclose(
        fit.posterior_predict(back_transform=True), compute_median(fit.posterior_predict())
    )
    assert fit.fitted(back_transform="mean").columns.name == "mean y"


def test_population_effects_of_a_log_outcome():
    fit = make_fit("log(y[i])")
    draws, options = fit.posterior.draws, {"target": "population", "summary": False}
    median = np.exp(draws["a"] + draws["b"])
    for statistic, factor in (("median", 1), ("mean", np.exp((draws["sigma"] ** 2 + draws["tau"] ** 2) / 2))):
        table = fit.marginal_means(at={"x": 1}, back_transform=statistic, **options)
        assert table.attrs["title"] == f"{statistic.title()} y"
        np.testing.assert_allclose(table.iloc[:, 0], median * factor, rtol=1e-9)
        ratios = fit.contrasts("x", at={"x": [0, 1]}, comparison="ratio", back_transform=statistic, **options)
        np.testing.assert_allclose(ratios.iloc[:, 0], np.exp(-draws["b"]), rtol=1e-9)


@pytest.mark.parametrize(
    ("outcome", "family", "options", "message"),
    [
        ("y[i]", "N(", {"back_transform": "mean"}, "monotone function"),
        ("log(y[i])", "t(4, ", {"back_transform": "mean"}, "normal outcome"),
        ("log(y[i])", "Gumbel(", {"back_transform": "median"}, "normal, t or Cauchy"),
        ("1 / y[i]", "N(", {"back_transform": "mean"}, "undefined"),
        ("log(y[i])", "N(", {"back_transform": "mode"}, "must be"),
        ("log(y[i])", "N(", {"back_transform": "mean", "scale": "linear"}, "excludes"),
    ],
)
def test_undefined_statistics_are_rejected(outcome, family, options, message):
    fit = make_fit(outcome, family)
    for method in (fit.fitted, fit.marginal_means):
        with pytest.raises(MixlangError, match=message):
            method(**options)
