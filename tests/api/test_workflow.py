"""The public interface from end to end, against Barreda and Silbert's book and least squares."""

import pickle
import shutil
import subprocess
import sys
from functools import cache

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import mixlang
from mixlang import MixlangError, MixlangWarning, Model
from tests.reference.datasets import CASE_DIRECTORY, get_data_path
from tests.simulated_weights import LINEAR_MODEL, fit_least_squares, simulate_weights

pytestmark = pytest.mark.filterwarnings("ignore::mixlang.MixlangWarning")

WEIGHTS = simulate_weights()
LOG_LOG = """
a, b ~ N(0, 10)
sigma ~ Exp(1)
mu[i] = a + b * center(log(height))
"""
RESULT_EXPRESSIONS = """
fit.summary() fit.fixef() fit.ranef() fit.coef() fit.VarCorr() fit.parameters() fit.draws() fit.idata
fit.diagnostics() fit.prior_summary() fit.nobs fit.timings fit.data fit.log_lik() fit.waic()
fit.loo().pointwise fit.hypothesis(["A1=8","A1>0"],group="L") fit.recovery({"A1":8})
fit.posterior_linpred(ndraws=9) fit.posterior_epred(groups="none") fit.posterior_predict() fit.fitted()
fit.residuals() fit.joined_draws(ndraws=2) fit.bayes_R2() fit.accuracy() fit.calibration()
fit.predict(dict(A=["a"],L=["new"],S=[1],vtl=[14]),new_levels="sample")
""".split()  # noqa: SIM905


@pytest.fixture(scope="module")
def get_reference_fit():
    @cache
    def fit(case):
        if case == "weights":
            return Model(LINEAR_MODEL).fit(WEIGHTS, seed=1, progress=False)
        model = Model.from_file(CASE_DIRECTORY / f"seed_{case}.mix")
        return model.fit(get_data_path("exp_data.csv"), seed=1, progress=False)

    return fit


def test_the_books_comparison(get_reference_fit):
    table = mixlang.loo_compare(
        {case: get_reference_fit(case) for case in ("sum_coding", "6_11", "sum_coding_t")}
    )
    assert list(table.index) == ["6_11", "sum_coding_t", "sum_coding"]
    # Each elpd has a Monte Carlo error of about 0.2, and a difference here and in the book holds four.
    assert_allclose(table["elpd_diff"], [0, -204.4, -224.1], atol=1.5)
    assert_allclose(table["se_diff"], [0, 19.2, 19.6], atol=0.2)


def test_waic_warns_of_the_books_points(get_reference_fit):
    with pytest.warns(MixlangWarning, match=r"^(2[3-9]|3[01]) \(.*greater than 0.4"):
        get_reference_fit("sum_coding").waic()


def test_loo_equals_arvizs(get_reference_fit):
    import arviz

    fit = get_reference_fit("weights")
    tree = fit.idata
    tree["log_likelihood"] = arviz.from_dict({"y": {"y": fit.log_lik().to_numpy().reshape(4, 1000, -1)}})["y"]
    arviz_loo = arviz.loo(tree)
    assert (fit.loo().elpd, fit.loo().p) == pytest.approx((arviz_loo.elpd, arviz_loo.p), abs=0.01)
    rhat = arviz.rhat(fit.idata)
    assert float(rhat["sigma"]) == pytest.approx(fit.diagnostics().parameters.loc["sigma", "Rhat"])


@pytest.mark.parametrize("newdata", [{"height": [160]}, {"height_c": [160 - WEIGHTS.height.mean()]}])
def test_predictions_match_least_squares_intervals(get_reference_fit, newdata):
    fit, probs = get_reference_fit("weights"), (0.05, 0.5, 0.95)
    coefficients, covariance = np.polyfit(WEIGHTS.height, WEIGHTS.weight, 1, cov=True)
    row, (_, _, sigma) = np.array([160, 1]), fit_least_squares(WEIGHTS)
    mean_se = np.sqrt(row @ covariance @ row)
    for method, scale in ((fit.fitted, mean_se), (fit.predict, np.hypot(mean_se, sigma))):
        expected = stats.t.ppf(probs, len(WEIGHTS) - 2, row @ coefficients, scale)
        # The 5% quantile of 2,000 effective draws has a Monte Carlo error of 0.047 sds.
        assert_allclose(method(newdata, probs=probs).iloc[0, 2:], expected, atol=0.15 * scale)


def test_accuracy_and_calibration_match_least_squares(get_reference_fit):
    fit = get_reference_fit("weights")
    residuals, leverages, sigma = fit_least_squares(WEIGHTS)
    scores = fit.accuracy().loc["weight"]
    assert scores["rmse"] == pytest.approx(np.sqrt(np.mean(residuals**2)), abs=0.01)
    assert scores["median_abs_error"] == pytest.approx(np.median(np.abs(residuals)), abs=0.015)
    z_scores = np.abs(residuals) / (sigma * np.sqrt(1 + leverages))
    expected = [np.mean(z_scores < limit) for limit in stats.norm.ppf([0.75, 0.95])]
    assert_allclose(fit.calibration([0.5, 0.9])["coverage"], expected, atol=0.02)


def test_a_log_log_model_ranks_first_in_either_notation(get_reference_fit):
    fits = {"linear": get_reference_fit("weights")}
    for name, line in (("log", "log(weight[i]) ~ N"), ("lognormal", "weight[i] ~ LogNormal")):
        model = Model(f"{line}(mu[i], sigma){LOG_LOG}")
        fits[name] = model.fit(WEIGHTS, seed=1, progress=False)
    table = mixlang.loo_compare(fits)
    assert table.index[-1] == "linear"
    assert table.loc["linear", "elpd_diff"] < -4 * table.loc["linear", "se_diff"]
    log, lognormal = fits["log"].loo(), fits["lognormal"].loo()
    assert log.elpd == pytest.approx(lognormal.elpd, abs=4 * np.hypot(log.mcse, lognormal.mcse))


def test_comparison_rejects_fits_of_different_rows():
    model = Model(f"weight[i] ~ LogNormal(mu[i], sigma){LOG_LOG}")
    halves = [model.fit(half, draws=100, progress=False) for half in (WEIGHTS[:272], WEIGHTS[272:])]
    with pytest.raises(MixlangError, match="equally many but different rows"):
        mixlang.loo_compare(halves)


@pytest.mark.parametrize("case", ["weights", "6_11"])
def test_any_subset_of_the_rows_has_its_fitted_values(get_reference_fit, case):
    fit = get_reference_fit(case)
    fitted = fit.fitted()
    for size in (1, 7, 300):
        rows = fit.data.sample(size, random_state=size)
        assert_allclose(fit.fitted(rows), fitted.loc[rows.index], rtol=1e-9)


def test_a_loaded_fit_gives_the_same_results_in_a_new_process(tmp_path, request):
    for name in ("heights.mix", "heights.csv"):
        shutil.copy(request.config.rootpath / "examples" / name, tmp_path)
    text = (tmp_path / "heights.mix").read_text().replace("+ A +", "+ A + b * scale(vtl) +")
    fit = Model(text + "b ~ N(0, 5)", base_directory=tmp_path).fit(
        draws=100, warmup=200, seed=1, progress=False
    )
    fit.save(tmp_path / "fit.nc")
    (tmp_path / "heights.csv").unlink()
    script = f"""
import pickle, sys, mixlang
fit = mixlang.load("fit.nc")
print(fit, fit.ranef(), fit.coef(), fit.VarCorr(), fit.parameters(), fit.prior_summary())
assert not {{"pymc", "pytensor", "arviz", "scipy.stats"}} & set(sys.modules)
with open("answers", "wb") as file:
    pickle.dump([{", ".join(RESULT_EXPRESSIONS)}], file)
"""
    process = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    for call, loaded in zip(
        RESULT_EXPRESSIONS, pickle.loads((tmp_path / "answers").read_bytes()), strict=True
    ):
        original = eval(call, {"fit": fit})
        assert original.equals(loaded) if hasattr(original, "equals") else repr(original) == repr(loaded), (
            call
        )
