"""Which fits use the Gibbs sampler, and what they keep of a fit's contract. All data is simulated."""

import threading
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import mixlang
from mixlang.inference.engine import run_inference
from mixlang.inference.gibbs import blocks, run
from mixlang.inference.gibbs.structure import UnsuitableModelError, recognize_model
from mixlang.inference.posterior import GIBBS_SAMPLER, Settings

SOURCE = """
y[i] ~ N(a + b * x[i] + u[f[i]] + v[g[i]], sigma)
u[.] ~ N(0, tau_u)
v[.] ~ N(0, tau_v)
a ~ t(3, 0, 5)
b ~ N(0, 5)
sigma ~ N(0, 3)
tau_u, tau_v ~ N(0, 2)
"""


def simulate_rows(noise_sd=1.0):
    rng = np.random.default_rng(0)
    f, g, x = rng.integers(0, 12, 150), rng.integers(0, 8, 150), rng.normal(size=150)
    y = 1 + 2 * x + rng.normal(size=12)[f] + rng.normal(size=8)[g] + rng.normal(0, noise_sd, 150)
    return pd.DataFrame({"y": y, "x": x, "f": f, "g": g, "w": 1 + f % 2})


DATA = simulate_rows()


def sample_with_gibbs(source=SOURCE, data=DATA):
    model = mixlang.Model(source).build_checked_model(data)
    return run.sample_with_gibbs(
        model, recognize_model(model), Settings(), cores=1, progress=False, stop=None
    )


@pytest.fixture(scope="module")
def fit():
    return mixlang.Model(SOURCE).fit(DATA, seed=1, cores=2)


def test_fit_names_its_sampler_and_has_clean_diagnostics(fit):
    assert fit.settings.sampler == GIBBS_SAMPLER
    assert fit.diagnostics().ok
    assert fit.diagnostics().min_ess > 1000
    assert GIBBS_SAMPLER in str(fit.summary())
    assert GIBBS_SAMPLER in str(fit.describe_methods())
    assert "No-U-Turn" not in str(fit.describe_methods())


def test_draws_depend_on_the_seed_and_not_on_the_cores(fit):
    model = mixlang.Model(SOURCE)
    pd.testing.assert_frame_equal(model.fit(DATA, seed=1, cores=1).draws(), fit.draws(), check_exact=True)
    assert not np.isin(model.fit(DATA, seed=2).draws().sigma, fit.draws().sigma).any()


def test_saved_fit_is_loaded_and_reused(fit, tmp_path):
    fit.save(path := tmp_path / "fit.nc")
    reused = mixlang.Model(SOURCE).fit(DATA, file=path)
    assert reused.settings == fit.settings
    pd.testing.assert_frame_equal(reused.draws(), fit.draws())
    np.testing.assert_array_equal(reused.posterior.stats["logp"], fit.posterior.stats["logp"])


def test_refit_by_nuts_does_not_inherit_the_name_of_the_sampler(fit):
    settings = replace(fit.settings, target_accept=0.9, draws=50, chains=1)
    assert run_inference(fit.checked_model, settings, cores=1, progress=False).settings.sampler == ""


def test_stop_event_interrupts_a_long_run(fit):
    stop, settings = threading.Event(), replace(fit.settings, thin=10**4)
    threading.Timer(0.3, stop.set).start()
    with pytest.raises(InterruptedError):
        run_inference(fit.checked_model, settings, cores=2, progress=False, stop=stop)


@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [
        ("y[i] ~ N(", "y[i] ~ t(4, ", "normal or log-normal"),
        ("g[i]], sigma)", "g[i]], exp(sigma * w[i]))", "scalar parameter"),
        ("u[.] ~ N(0,", "u[.] ~ t(4, 0,", "normal group effects"),
        ("v[.] ~ N(0, tau_v)", "v[.] ~ N(tau_v, tau_u)", "one role"),
        ("b ~ N(0, 5)", "b ~ N(a, 5)", "constant arguments"),
        ("b ~ N(0, 5)", "b ~ Exponential(1)", "unbounded"),
        ("sigma ~ N(0, 3)", "sigma ~ flat()", "proper"),
        ("b ~ N(0, 5)", "b ~ t(3, 0, 0.05)", "agree with the data"),
        ("tau_u, tau_v ~ N(0, 2)", "tau_u, tau_v ~ N(0, 0.05)", "agree with the data"),
        ("sigma ~ N(0, 3)", "sigma ~ Uniform(5, 10)", "agree with the data"),
    ],
)
def test_unsuitable_model_is_left_to_nuts(old, new, reason):
    with pytest.raises(UnsuitableModelError, match=reason):
        sample_with_gibbs(SOURCE.replace(old, new))


def test_residuals_below_the_rounding_error_are_left_to_nuts():
    with pytest.raises(UnsuitableModelError):
        sample_with_gibbs(data=simulate_rows(noise_sd=1e-8))


def test_chains_that_do_not_mix_are_left_to_nuts(monkeypatch):
    nested = DATA.assign(g=DATA.f // 2, y=DATA.f + simulate_rows(0.001).y - simulate_rows(0).y)
    source = SOURCE.replace("N(0, 3)", "Exponential(1)")
    assert sample_with_gibbs(source, nested).stats["n_steps"].max() < 10
    monkeypatch.setattr(run, "find_partner_bases", lambda *_: [{}, {}])
    assert sample_with_gibbs(source, nested).stats["n_steps"].max() < 10
    monkeypatch.setattr(blocks, "find_parent_levels", lambda *_: None)
    with pytest.raises(UnsuitableModelError, match="chains that mix"):
        sample_with_gibbs(source, nested)


def test_conflict_is_reported_after_the_fallback():
    with pytest.warns(mixlang.MixlangWarning, match="conflicts with the data"):
        fit = mixlang.Model(SOURCE.replace("b ~ N(0, 5)", "b ~ N(0, 0.1)")).fit(DATA, seed=1)
    assert fit.settings.sampler != GIBBS_SAMPLER
