"""The families of glmmTMB that brms lacks, against that package's estimates on simulated data."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import mixlang
from mixlang.distributions.families.ordered_beta import OrderedBetaFamily

COLUMNS = {
    "x": """
        -0.96 -0.29 0.26 -1.15 0.2 0.03 0.09 1.12 -1.22 1.27 -0.74 -1.13 -0.72 0.25 0.15 -0.31 -0.95
        -0.65 1.22 0.2 -0.58 -0.94 -0.2 -1.67 -0.48 -0.74 1.16 1.01 -0.07 -1.14 0.9 0.85 0.73 0.74 -0.35
        0.71 1.3 0.04 -0.98 0.79 0.79 -0.31 1.7 -0.79 0.35 -2.27 -0.16 1.13 -0.46 -0.9 0.73 -0.81 0.27
        -1.74 -1.41 -0.45 -1.04 1.36 0.92 -0.79
    """,
    "k": """
        1 1 5 3 6 5 1 18 4 3 2 2 0 1 3 1 4 1 4 9 4 1 7 0 0 10 3 3 10 0 7 1 4 15 5 2 4 4 2 8 1 5 16 4 9 1
        4 6 1 1 5 2 2 0 2 2 1 10 4 7
    """,
    "s": """
        0.417 0.387 0 0.147 0.804 0.576 0 1 0.16 0.941 1 0 0 0.649 0.301 0.302 1 0.285 0.695 1 1 0.742 0
        0.073 0 0.893 0.88 0.778 0.973 0.468 1 0.891 0.64 0.895 1 0.603 0.806 0 0.364 0.814 1 0.55 1
        0.48 0.421 0.065 0.686 0.735 1 0.162 0.911 0.488 1 0.088 0.219 0.507 1 0.904 0.758 0.532
    """,
}
TABLE = pd.DataFrame({name: np.array(text.split(), float) for name, text in COLUMNS.items()})
TABLE["g"] = np.arange(60) % 6
# Each call with glmmTMB's `logLik`, and the intercept and slope of its conditional model.
ESTIMATES = {
    "k ~ x, d, family=nbinom1, dispformula=~x": (-139.5379578263, 1.354372562, 0.542796276),
    "k ~ x, d, family=truncated_nbinom1, ziformula=~1": (-142.3315638115, 1.190975258, 0.621918568),
    "s ~ x + (1|g), d, family=ordbeta": (-32.4093417432, 0.405739969, 0.818429408),
    "s ~ x, d, family=ordbeta, dispformula=~x": (-31.8046744000, 0.464352262, 0.787219367),
}


@pytest.mark.parametrize("arguments", ESTIMATES)
def test_maximum_likelihood_matches_glmmtmb(arguments):
    fit = mixlang.from_r(f"glmmTMB({arguments})", TABLE).fit_ml()
    log_likelihood, *coefficients = ESTIMATES[arguments]
    assert fit.log_likelihood == pytest.approx(log_likelihood, abs=1e-6)
    assert fit.fixef().loc[["Intercept", "x"], "Estimate"].tolist() == pytest.approx(coefficients, abs=1e-4)


def test_ordered_beta_draws_have_the_masses_and_mean_of_its_definition():
    distribution = OrderedBetaFamily.build_numpy(*map(np.array, (0.3, 10.0, -2.0, 3.0)))
    draws = distribution.draw(np.random.default_rng(1), (1, 40_000))
    zero, one = special.expit(-2 - special.logit(0.3)), special.expit(special.logit(0.3) - 1)
    assert [(draws == 0).mean(), (draws == 1).mean()] == pytest.approx([zero, one], abs=0.008)
    assert stats.kstest(draws[(draws > 0) & (draws < 1)], stats.beta(3, 7).cdf).pvalue > 0.01
    assert distribution.mean() == pytest.approx(one + (1 - zero - one) * 0.3)


def test_to_brms_rejects_a_family_that_brms_lacks():
    with pytest.raises(mixlang.MixlangError, match="brms has no family `nbinom1`"):
        mixlang.formula("k ~ x", TABLE, family="nbinom1").to_brms()
