"""Predictions of angles, and of one of several correlated outcomes."""

import numpy as np
import pandas as pd
import pytest

import mixlang

pytestmark = pytest.mark.filterwarnings("ignore::mixlang.MixlangWarning")
SETTINGS = {"chains": 2, "seed": 1, "progress": False}


def test_summaries_of_angles_do_not_depend_on_the_origin():
    y = np.random.default_rng(1).vonmises(3.1, 25, 200)
    errors = np.angle(np.exp(1j * y) / np.exp(1j * y).mean())
    fit = mixlang.Model("y[i] ~ VonMises(m, k)\nm ~ N(3, 0.5)\nk ~ Exp(0.05)").fit({"y": y}, **SETTINGS)
    for table, sd in ((fit.predict(), errors.std()), (fit.fitted(), errors.std() / len(y) ** 0.5)):
        np.testing.assert_allclose(np.cos(table.Estimate - 3.1), 1, atol=0.01)
        np.testing.assert_allclose(table["Est.Error"], sd, rtol=0.2)
    np.testing.assert_allclose(fit.residuals().Estimate, errors, atol=0.01)
    assert fit.accuracy().rmse.item() == pytest.approx(errors.std(), rel=0.01)
    for method in (fit.bayes_R2, fit.loo_R2):
        with pytest.raises(mixlang.MixlangError, match="is an angle"):
            method()


def test_response_selects_one_of_correlated_outcomes():
    data = pd.DataFrame(np.random.default_rng(2).normal([0, 0, 9], size=(30, 3)), columns=list("xyz"))
    fit = mixlang.formula("mvbind(y, z) ~ x", data).fit(draws=100, **SETTINGS)
    for method in (fit.predict, fit.fitted, fit.residuals):
        np.testing.assert_allclose(method(response="z"), method().xs("z", level="outcome"))
    assert fit.posterior_predict(response="z").shape == (200, 30)
    assert len(fit.joined_draws(response="z")) == 200 * 30
