"""ArviZ's own functions run on `Fit.to_arviz`, and agree with mixlang's."""

from functools import cache
from pathlib import Path

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pytest
import xarray as xr
from scipy import stats

import mixlang
from mixlang.analyses.arviz_export import ALL_GROUPS, DEFAULT_GROUPS
from mixlang.inference.pymc_trace import read_settings
from tests.backends import models

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")  # short chains and high Pareto k


@cache
def fit_example(name):
    model = mixlang.Model.from_file(EXAMPLES / f"{name}.mix")
    return model.fit(seed=1, chains=2, warmup=150, draws=200, progress=False)


@pytest.mark.parametrize("name", sorted(path.stem for path in EXAMPLES.glob("*.mix")))
def test_arviz_loo_matches_fit_loo(name):
    fit = fit_example(name)
    actual, expected = az.loo(fit.to_arviz()), fit.loo()
    # ArviZ uses one relative efficiency for all rows, so it smooths tails of another length.
    monte_carlo_error = np.sqrt((expected.pointwise["mcse"] ** 2).sum())
    assert actual.elpd == pytest.approx(expected.elpd, abs=monte_carlo_error)
    assert actual.p == pytest.approx(expected.p, abs=monte_carlo_error)


def test_groups_match_the_fit_and_scipy(tmp_path):
    fit = fit_example("regression")
    assert set(fit.to_arviz().children) == set(DEFAULT_GROUPS)
    tree, data = fit.to_arviz(ALL_GROUPS), fit.data
    alpha, beta, sigma = (tree["posterior"][name].values[..., None] for name in ("alpha", "beta", "sigma"))
    mu = alpha + beta * (data["height"] - data["height"].mean()).to_numpy()
    np.testing.assert_allclose(tree["log_likelihood"]["weight"], stats.norm.logpdf(data["weight"], mu, sigma))
    np.testing.assert_allclose(tree["log_prior"]["alpha"], stats.norm.logpdf(alpha[..., 0], 50, 10))
    np.testing.assert_array_equal(tree["observed_data"]["weight"], data["weight"])
    assert list(tree["constant_data"].data_vars) == ["height"]
    predictive = tree["posterior_predictive"]["weight"].values.reshape(400, -1)
    np.testing.assert_array_equal(predictive, fit.posterior_predict())
    assert stats.kstest(tree["prior"]["alpha"].values.ravel(), stats.norm(50, 10).cdf).pvalue > 0.001
    assert {"tree_depth", "reached_max_treedepth", "lp"} < set(tree["sample_stats"].data_vars)
    tree.to_netcdf(tmp_path / "tree.nc", engine="h5netcdf")
    xr.testing.assert_equal(xr.load_datatree(tmp_path / "tree.nc", engine="h5netcdf"), tree)


def test_arviz_functions_run_unchanged():
    fit = fit_example("counts")
    tree = fit.to_arviz()
    assert tree["observed_data"]["birds"].dtype == tree["posterior_predictive"]["birds"].dtype == np.int64
    summary = az.summary(tree, var_names=["shape"], round_to="none")
    assert summary.loc["shape", "mean"] == pytest.approx(fit.parameters().loc["shape", "Estimate"])
    assert "treedepth" in az.diagnose(tree, return_diagnostics=True, show_diagnostics=False)[1]
    assert list(az.compare({"first": tree, "second": tree})["elpd_diff"]) == [0, 0]
    az.plot_trace(tree, var_names=["shape"], backend="matplotlib")
    az.plot_ppc_rootogram(tree, backend="matplotlib")
    assert len(plt.get_fignums()) >= 2
    plt.close("all")


def test_categories_are_codes_and_stacked_outcomes_share_a_dimension():
    observed = fit_example("ordinal").to_arviz("observed_data")["observed_data"]["rating"]
    labels = np.array(observed.attrs["categories"])[observed.values]
    assert list(labels) == list(fit_example("ordinal").data["rating"])
    fit = mixlang.Model(models.STACK).fit(models.DATA, seed=1, draws=10, prior_only=True)
    tree = fit.to_arviz()
    assert set(tree.children) == {"prior", "prior_predictive", "observed_data", "constant_data"}
    (predictive,) = tree["prior_predictive"].data_vars.values()
    assert predictive.shape == (4, 10, models.ROWS, 2)
    with pytest.raises(mixlang.MixlangError, match="prior_only=True has no group 'log_likelihood'"):
        fit.to_arviz("log_likelihood")


@pytest.mark.parametrize("groups", [[], "loglik", [["prior"]], 3])
def test_invalid_groups_are_rejected(groups):
    with pytest.raises(mixlang.MixlangError, match="`groups`"):
        fit_example("regression").to_arviz(groups)


def test_request_beyond_available_memory_is_rejected_with_its_size(monkeypatch):
    fit = fit_example("item_response")  # 400 draws of 1,800 rows take 5.76 MB
    monkeypatch.setattr("mixlang.analyses.arviz_export.get_available_memory", lambda: 8_000_000)
    with pytest.raises(mixlang.MixlangError, match=r"need 11\.5 MB .* 8\.0 MB is available"):
        fit.to_arviz()
    assert set(fit.to_arviz(["posterior", "log_likelihood"]).children) == {"posterior", "log_likelihood"}


def test_censored_outcome_warns_of_arviz_predictive_checks():
    model = mixlang.Model("y[i] ~ Censored(N(a, 1), right=c[i])\na ~ N(0, 2)")
    fit = model.fit({"y": [0.0, -1.0, 0.0], "c": [1, 0, 1]}, seed=1, draws=50, warmup=50, progress=False)

    with pytest.warns(mixlang.MixlangWarning, match="`y` is censored in `observed_data`"):
        fit.to_arviz()


def test_imported_trace_has_the_depth_limit_that_it_reached():
    dims, depths = ("chain", "draw"), np.array([[1, 2, 2]])
    stats = xr.Dataset({"tree_depth": (dims, depths), "reached_max_treedepth": (dims, depths == 2)})
    trace = xr.DataTree.from_dict(
        {"posterior": xr.Dataset({"a": (dims, 1.0 * depths)}), "sample_stats": stats}
    )

    assert read_settings(trace, seed=1).max_depth == 2
