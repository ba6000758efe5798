"""Results of likelihood fits on simulated data, against lme4 1.1.38, lmerTest, emmeans and closed forms."""

import pickle

import h5py
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import mixlang
from mixlang import MixlangError
from mixlang.inference.likelihood.estimator import Estimator

FORMULA = "y ~ A * B + x + A:x + (x | g)"


def simulate_data():
    """Return an unbalanced simulated design, with a normal, a count and an ordinal outcome."""
    rng, row_count = np.random.default_rng(14), 240
    a, b = rng.choice(3, row_count, p=[0.5, 0.3, 0.2]), rng.choice(2, row_count, p=[0.35, 0.65])
    g, x = rng.integers(14, size=row_count), rng.normal(1, 1, row_count)
    intercepts, slopes = rng.normal(size=(2, 14))
    mean = 0.5 * a + 0.4 * b * a + (0.5 + 0.6 * slopes[g]) * x + intercepts[g]
    y = 10 + mean + rng.normal(size=row_count)
    columns = {"A": np.array(list("abc"))[a], "B": np.array(list("uv"))[b], "g": g, "x": x, "y": y}
    count = rng.poisson(np.exp(0.3 * a + 0.1 * x + 0.5 * intercepts[g]))
    return pd.DataFrame(columns | {"count": count, "rating": 1 + np.digitize(y, [10, 11.5, 13])})


DATA = simulate_data()


def fit_formula(formula, data=DATA, reml=None, **options):
    return mixlang.formula(formula, data, **options).fit_ml(reml=reml)


@pytest.fixture(scope="module")
def fit():
    return fit_formula(FORMULA, coding="treatment")


@pytest.fixture(scope="module")
def poisson_fit():
    return fit_formula("count ~ A * B + (1 | g)", family="poisson", coding="treatment")


@pytest.fixture(scope="module")
def singular_fit():
    noise = DATA.y - DATA.groupby("g").y.transform("mean")
    with pytest.warns(mixlang.MixlangWarning, match="singular"):
        return fit_formula(
            "y ~ A + (x | g) + (1 | h)", DATA.assign(y=noise + 0.1 * DATA.g * DATA.x, h=DATA.g % 2)
        )


@pytest.mark.parametrize("coding", ["sum", "treatment", "helmert", "poly"])
def test_type_three_tests_match_lmertest_for_every_coding(coding):
    table = fit_formula(FORMULA, coding=coding).anova()
    assert list(table.index) == ["A", "B", "x", "A:B", "A:x"]
    assert table.NumDF.tolist() == [2, 1, 1, 2, 2]
    assert_allclose(table.DenDF, [212.37773, 210.50751, 13.41909, 209.51371, 213.65599], rtol=1e-3)
    assert_allclose(table.F, [18.354105, 8.710719, 3.645351, 0.632379, 0.044894], rtol=1e-3)
    assert_allclose(table.p, [4.440763e-08, 3.522043e-03, 0.07784114, 0.5323376, 0.9561075], rtol=2e-3)


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        # The row of A is `contest` on sum-coded coefficients, which averages over B.
        ("y ~ A / B + (1 | g)", [[2, 222.2013, 20.72042], [3, 222.9621, 2.254812]]),
        ("y ~ 0 + A + A:x + (1 | g)", [[3, 40.27143, 431.5760], [3, 222.38719, 11.7868]]),
    ],
)
def test_type_three_tests_without_a_marginal_term_match_lmertest(formula, expected):
    assert_allclose(fit_formula(formula).anova()[["NumDF", "DenDF", "F"]], expected, rtol=1e-3)


def test_type_three_tests_read_indexed_vectors_and_group_level_means():
    source = "y[i] ~ N(a[g[i]] + b[B[i]] * x[i], sigma)\na[j] ~ N(mu, tau)\nb[k] ~ flat()"
    expected = fit_formula("y ~ B:x + (1 | g)").anova()
    assert_allclose(mixlang.Model(source).fit_ml(DATA).anova(), expected, rtol=1e-4)


def test_columns_of_a_basis_share_one_test():
    full, reduced = fit_formula("y ~ poly(x, 3)", reml=False), fit_formula("y ~ 1", reml=False)
    ((numerator_df, _, statistic, _),) = full.anova().to_numpy()
    variance_ratio = np.exp(2 * (full.log_likelihood - reduced.log_likelihood) / len(DATA))
    assert_allclose([numerator_df, statistic], [3, len(DATA) * (variance_ratio - 1) / 3], rtol=1e-6)


@pytest.mark.parametrize(("term", "message"), [("gp(x, k=5)", "the function"), ("ar(gr=g)", "AR residuals")])
def test_terms_that_the_estimator_lacks_are_rejected(term, message):
    with pytest.raises(MixlangError, match=f"does not support {message}"):
        fit_formula(f"y ~ A + {term}")


def test_marginal_effects_match_emmeans(fit):
    columns = ["Estimate", "Est.Error", "df"]
    means = fit.marginal_means("A")
    expected = [[10.19944, 0.2869075, 14.6], [10.75874, 0.3016752, 17.8], [11.67036, 0.3062918, 18.9]]
    assert_allclose(means[columns], expected, rtol=2e-3)
    assert_allclose(means["Q2.5"], [9.586444, 10.124446, 11.029056], rtol=1e-4)
    expected = [
        [-0.5593004, 0.1596814, 209.47],
        [-1.4709221, 0.1695349, 210.63],
        [-0.9116217, 0.1925678, 208.74],
    ]
    assert_allclose(fit.contrasts("A")[columns], expected, rtol=1e-3)
    expected = [[0.4119767, 0.2100443, 14.60], [0.4098798, 0.2258041, 19.22], [0.3562163, 0.2550024, 30.56]]
    assert_allclose(fit.slopes("x", "A")[columns], expected, rtol=1e-3)
    assert_allclose(fit.marginal_means("A", target="population")[columns], means[columns], rtol=1e-4)


def test_population_mean_of_a_count_matches_the_closed_form():
    fit = fit_formula("count ~ 1 + (1 | g)", family="poisson")
    intercept, sd = fit.estimate.estimates
    mean = np.exp(intercept + sd**2 / 2)
    gradient = mean * np.array([1, sd])
    expected = [mean, np.sqrt(gradient @ fit.estimate.covariance @ gradient)]
    assert_allclose(fit.marginal_means(target="population").iloc[0, :2], expected, rtol=1e-4)


def test_fitted_values_match_lme4(fit):
    fitted = fit.fitted()
    assert_allclose(fitted.Estimate[:3], [11.729417, 9.222779, 10.942074], rtol=1e-5)
    assert fitted["Est.Error"].isna().all()
    typical = fit.fitted(DATA[:2].drop(columns=["g", "y"]), groups="none")
    assert_allclose(typical.iloc[:, :2], [[11.33885, 0.3415919], [10.00489, 0.2692220]], rtol=1e-4)
    assert_allclose(fit.residuals().Estimate, DATA.y - fitted.Estimate, atol=1e-12)
    assert_allclose(fit.coef()["g"]["x"].Estimate[:2], [0.1352532, 0.4952002], rtol=1e-3)


def test_predictions_have_the_exact_mean_and_the_residual_sd(fit):
    predictions, sigma = fit.predict(DATA[:20]), fit.parameters().Estimate["sigma"]
    assert_allclose(predictions.Estimate, fit.fitted(DATA[:20]).Estimate)
    assert_allclose(predictions["Est.Error"], sigma, rtol=4.5 / np.sqrt(2 * 4000))


def test_simulations_draw_new_group_effects_unless_kept(fit):
    rows, count = DATA[:1].assign(x=0.0), 2000
    sds = fit.VarCorr().to_frame().Estimate
    sigma, tolerance = sds.iloc[-1], 4 / np.sqrt(2 * count)
    simulated = fit.simulate(count, rows, seed=1)
    assert_allclose(simulated.std(axis=1), np.hypot(sds.iloc[0], sigma), rtol=tolerance)
    assert_allclose(fit.simulate(count, rows, groups="all", seed=1).std(axis=1), sigma, rtol=tolerance)
    assert simulated.equals(fit.simulate(count, rows, seed=1))


def test_likelihood_ratio_test_matches_lme4(fit):
    table = mixlang.anova({"full": fit, "reduced": fit_formula("y ~ x + (x | g)")})
    assert list(table.index) == ["reduced", "full"]
    expected = [13, 724.3094, 769.5577, -349.1547, 698.3094, 76.29799, 7, 7.813813e-14]
    assert_allclose(table.loc["full"], expected, rtol=1e-4)


@pytest.mark.parametrize(
    ("formula", "data", "message"),
    [
        ("y ~ x + (1 | g)", DATA[1:], "different rows"),
        ("log(y) ~ x + (1 | g)", DATA, "different outcomes"),
        ("x ~ A", DATA, "different outcomes"),
    ],
)
def test_likelihood_ratio_test_rejects_different_data(fit, formula, data, message):
    with pytest.raises(MixlangError, match=message):
        mixlang.anova(fit, fit_formula(formula, data))


def test_profile_intervals_of_a_normal_sample_match_the_closed_form():
    table, y, cutoff = fit_formula("y ~ 1").confint(), DATA.y, stats.chi2.ppf(0.95, 1)
    half_width = y.std(ddof=0) * np.sqrt(np.expm1(cutoff / len(y)))
    assert_allclose(table.iloc[0, 1:], y.mean() + half_width * np.array([-1, 1]), rtol=1e-6)
    ratios = (y.std(ddof=0) / table.iloc[1, 1:]) ** 2
    assert_allclose(len(y) * (ratios - 1 - np.log(ratios)), cutoff, rtol=1e-3)


def test_profile_intervals_match_lme4():
    expected = [[9.823505, 10.820637], [0.035660, 0.846371], [0.975085, 1.179442]]
    expected += [[0.530227, 1.301243], [0.440274, 1.065421], [-0.600114, 0.499860]]
    assert_allclose(fit_formula("y ~ x + (x | g)").confint().iloc[:, 1:], expected, atol=5e-4)


def test_count_model_matches_glmmtmb_and_emmeans(poisson_fit):
    assert_allclose(poisson_fit.anova()[["Df", "Chisq"]], [[2, 21.768], [1, 1.114], [2, 1.920]], rtol=1e-3)
    expected = [[-0.0623998, 0.1545297], [0.1598992, 0.1753030], [0.6262003, 0.1635906]]
    assert_allclose(poisson_fit.marginal_means("A", scale="linear").iloc[:, :2], expected, atol=5e-5)
    assert_allclose(poisson_fit.confint("sigma_g").iloc[0, 1:], np.exp([-1.31292, -0.3067669]), atol=5e-4)


def test_bootstrap_interval_of_a_coefficient_is_close_to_wald():
    fit = fit_formula("y ~ x + (1 | g)")
    limits, error = (
        fit.confint("Intercept", method="bootstrap", level=0.8, replicates=200, seed=1),
        fit.fixef().iloc[0, 1],
    )
    quantile_error = error * np.sqrt(0.1 * 0.9 / 200) / stats.norm.pdf(stats.norm.ppf(0.1))
    assert_allclose(limits, fit.confint("Intercept", method="wald", level=0.8), atol=4 * quantile_error)


def test_ordinal_fit_predicts_simulates_and_bootstraps():
    fit = fit_formula("rating ~ A + (1 | g)", family="cumulative")
    assert_allclose(fit.predict().sum(axis=1), 1)
    assert set(fit.simulate(seed=1).sim_1) == {1, 2, 3, 4}
    assert list(fit.anova().index) == ["A"]
    table = fit.confint(method="bootstrap", replicates=12, seed=1)
    assert table.Estimate.between(table["Q2.5"], table["Q97.5"]).all()


def test_singular_fit_names_its_term_and_has_every_result(singular_fit):
    text = str(singular_fit.summary())
    assert "singular" in text and "`h`" in text and "population parameters were ignored" in text
    typical = singular_fit.marginal_means("A")
    assert_allclose(singular_fit.marginal_means("A", target="population"), typical, rtol=1e-3)
    assert np.isfinite(singular_fit.simulate(3, seed=1)).all(axis=None)
    limits = singular_fit.confint("sigma_h").iloc[0]
    assert limits["Q2.5"] == 0 < limits["Q97.5"] < np.inf


@pytest.mark.parametrize("name", ["fit", "poisson_fit", "singular_fit"])
def test_files_and_pickles_reproduce_the_fit(name, request, tmp_path):
    fit = request.getfixturevalue(name)
    fit.save(tmp_path / "fit.nc")
    for copy in (mixlang.load(tmp_path / "fit.nc"), pickle.loads(pickle.dumps(fit))):
        assert str(copy) == str(fit)
        assert copy.anova().equals(fit.anova()) and copy.fitted().equals(fit.fitted())


def test_file_holds_implicit_priors_and_no_unused_data(tmp_path):
    data = DATA.assign(g=np.where(DATA.g == 0, "private level", DATA.g.astype(str)), note="private note")
    source = "where x > 0\ny[i] ~ N(a[g[i]] + b * x[i], sigma)\na[j] ~ N(mu, tau)"
    fit = mixlang.Model(source).fit_ml(data.assign(x=data.x.where(DATA.g > 0, -1.0)))
    fit.save(path := tmp_path / "fit.nc")
    assert str(mixlang.load(path)) == str(fit)
    assert b"private" not in path.read_bytes() and b"private" not in pickle.dumps(fit)
    with h5py.File(path) as file:
        assert file.attrs["mixlang_format"] == 2


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda fit: fit.confint(method="boot"), "`method` must be"),
        (lambda fit: fit.confint("absent"), "no parameter `absent`"),
        (lambda fit: fit.confint(seed=1), "bootstrap"),
        (lambda fit: fit.fixef(level=95), "`level` must be"),
        (lambda fit: fit.marginal_means("A", ndraws=2), "`ndraws` applies to posterior draws"),
        (lambda fit: fit.fitted(new_levels="sample"), "only in `predict`"),
        (lambda fit: mixlang.loo_compare(fit, fit), "requires posterior draws"),
        (lambda fit: mixlang.anova(fit, 3), "not a likelihood fit"),
    ],
)
def test_invalid_arguments_are_rejected(fit, call, message):
    with pytest.raises(MixlangError, match=message):
        call(fit)


def test_profile_of_a_poisson_coefficient_matches_the_closed_form_in_few_fits(monkeypatch):
    counts, values, profile_parameter = np.array([12, 30]), [], Estimator.profile_parameter

    def record_value(self, label, value, *args):
        values.append(value)
        return profile_parameter(self, label, value, *args)

    monkeypatch.setattr(Estimator, "profile_parameter", record_value)
    fit = mixlang.formula("y ~ x", {"y": counts, "x": [0.0, 1.0]}, family="poisson").fit_ml()

    limits = fit.confint("x").iloc[0, 1:].to_numpy()

    # With the intercept profiled out, the second count is binomial given the total.
    log_likelihoods = stats.binom.logpmf(30, 42, [30 / 42, *stats.logistic.cdf(limits)])
    assert_allclose(2 * (log_likelihoods[0] - log_likelihoods[1:]), stats.chi2.ppf(0.95, 1), atol=1e-4)
    assert len(values) <= 6
