"""`decov`, `rr()` and a latent `mi()` column, against figures from R on simulated data."""

import numpy as np
import pytest
from scipy import stats

import mixlang
from mixlang.ir.evaluate import evaluate_expression
from tests.formulas.r_calls.simulated import simulate_table

TABLE = simulate_table()
DECOV_CALL = """stan_lmer(y ~ ({terms} | A), d, prior_covariance = decov(2, 0.8, 3, 1.5),
    prior_aux = exponential(2, autoscale = FALSE), prior_PD = TRUE, seed = 1)"""


def test_decov_has_the_prior_draws_of_rstanarm():
    draws = mixlang.from_r(DECOV_CALL.format(terms="1 + x1"), TABLE).fit(progress=False).draws()
    log_sds = np.log(draws[["sigma_A", "sigma_x1:A"]].div(draws["sigma"], axis=0))
    # rstanarm 2.32.2, 8,000 draws: the mean and sd of each log(sd / sigma), and the correlation's sd.
    assert log_sds.mean().tolist() == pytest.approx([1.116, 1.126], abs=0.06)
    assert log_sds.std().tolist() == pytest.approx([0.894, 0.873], abs=0.06)
    assert draws.filter(regex=r"^(R|cor)\b").iloc[:, 0].std() == pytest.approx(0.446, abs=0.02)


def test_decov_warns_where_rstanarm_departs_from_its_definition():
    with pytest.warns(mixlang.MixlangWarning, match="third effect"):
        model = mixlang.from_r(DECOV_CALL.format(terms="C"), TABLE)
    assert "sigma_Ce:A = tau_A * sqrt(3 * shares_A[3])" in model.source


def test_reduced_rank_has_the_marginal_likelihood_of_glmmtmb():
    checked = mixlang.from_r("glmmTMB(y ~ x1 + rr(1 + x1 + C | g), d)", TABLE).build_checked_model()
    estimates = {
        **{"Intercept": 1.2613588959, "x1": 0.9767435793, "loading1_Intercept_g": 0.9341238485},
        **{"loading1_x1_g": 0.1383408337, "loading1_Cd_g": -0.1075266286, "loading1_Ce_g": 0.0487513913},
        **{"loading2_x1_g": 0.1602515887, "loading2_Cd_g": 0.3375200609, "loading2_Ce_g": -0.0811193457},
    }
    assert checked.parameters.keys() == {*estimates, "sigma", "factor1_g", "factor2_g"}
    factors = np.vstack([np.zeros(24), np.eye(24)])
    draws = {name: np.full(25, value) for name, value in estimates.items()}
    draws |= {"factor1_g": factors[:, :12], "factor2_g": factors[:, 12:]}
    means = evaluate_expression(checked.likelihoods[0].distribution.location, checked.design.rows, draws)
    columns = means[1:] - means[0]
    covariance = columns.T @ columns + np.exp(2 * -0.1903039464) * np.eye(len(TABLE))
    assert stats.multivariate_normal(means[0], covariance).logpdf(TABLE.y) == pytest.approx(-319.6819128)


def test_full_rank_is_an_unstructured_term_and_a_higher_rank_is_rejected():
    assert "MVNormal" in mixlang.from_r("glmmTMB(y ~ x1 + rr(x1 | g, 2), d)", TABLE).source
    with pytest.raises(mixlang.MixlangError, match="`rank` of 3 needs"):
        mixlang.from_r("glmmTMB(y ~ x1 + rr(x1 | g, d = 3), d)", TABLE)
    with pytest.raises(mixlang.MixlangError, match="brms has no `rank`"):
        mixlang.from_r("glmmTMB(y ~ x1 + rr(x1 | g, d = 1), d)", TABLE).to_brms()


def test_latent_column_has_the_conditional_normal_posterior():
    table = TABLE[["y"]][:20].assign(z=np.nan)
    source = "missing impute z\ny[i] ~ N(2 * z[i], 1)\nz[i] ~ N(m, 1)\nm ~ N(0, 0.001)"
    draws = (
        mixlang.Model(source).fit(table, chains=2, seed=1, progress=False).draws().filter(like="z_imputed")
    )
    assert draws.mean().to_numpy() == pytest.approx(0.4 * table.y.to_numpy(), abs=0.05)
    assert draws.var().mean() == pytest.approx(0.2, abs=0.02)


def test_outcome_without_values_is_rejected_unless_it_is_a_predictor():
    with pytest.raises(mixlang.MixlangError, match="No row is left"):
        mixlang.formula("z | mi() ~ x1", TABLE.assign(z=np.nan)).check()
