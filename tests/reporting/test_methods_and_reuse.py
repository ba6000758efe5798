from dataclasses import replace

import numpy as np
import pytest

import mixlang
from mixlang.inference import engine
from mixlang.storage.netcdf import load_record

SETTINGS = {"chains": 2, "warmup": 300, "draws": 600, "progress": False}


def test_methods_text_states_the_model_and_settings(fit):
    text = fit.describe_methods()
    for claim in ("192 rows", "12 levels of subject", "treatment contrasts", "2 chains", "seed 1", "y[i] ~"):
        assert claim in text
    assert all(prior in text for prior in fit.prior_summary()["Prior"])
    assert f"NumPy {np.__version__}" in text
    latex = fit.describe_methods("latex")
    assert r"\begin{aligned}" in latex and "<b>" not in latex and "_a$" not in latex


def test_loaded_fit_reports_the_version_that_sampled(fit, tmp_path):
    old_fit = replace(fit, posterior=replace(fit.posterior, versions={"mixlang": "0.0.1"}))
    old_fit.save(tmp_path / "fit.nc")
    assert "mixlang 0.0.1" in mixlang.load(tmp_path / "fit.nc").describe_methods()


@pytest.fixture
def sampler_calls(fit, monkeypatch):
    """Replace the sampler with one that records its calls and, as the real one may, raises `thin`."""
    calls = []

    def run_inference(model, settings, **_):
        calls.append(settings)
        return replace(fit.posterior, settings=replace(settings, thin=3))

    monkeypatch.setattr(engine, "run_inference", run_inference)
    return calls


def test_matching_file_is_reused(model, trials, sampler_calls, tmp_path):
    first = model.fit(file=tmp_path / "fit.nc", seed=1, **SETTINGS)
    second = model.fit(trials.assign(z=0), file=tmp_path / "fit.nc", **SETTINGS)
    assert len(sampler_calls) == 1 and first.draws().equals(second.draws())


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda m, d: (m, d.assign(x=d.x + 1e-9), {}), "column `x` differs"),
        (lambda m, d: (m, d[1:], {}), "191 used rows"),
        (lambda m, d: (m, d, {"seed": 2}), "`seed` is 2 and was 1"),
        (lambda m, d: (m, d, {"thin": 3}), "`thin` is 3 and was 1"),
        (lambda m, d: (m.update(priors=mixlang.prior("normal(0, 9)")), d, {}), "priors differ"),
    ],
)
def test_any_difference_refits_with_its_reason(model, trials, sampler_calls, tmp_path, change, reason):
    model.fit(file=tmp_path / "fit.nc", seed=1, **SETTINGS)
    new_model, data, options = change(model, trials)
    with pytest.warns(mixlang.MixlangWarning, match=reason):
        new_model.fit(data, file=tmp_path / "fit.nc", **SETTINGS, **options)
    new_model.fit(data, file=tmp_path / "fit.nc", **SETTINGS, **options)
    assert len(sampler_calls) == 2


def test_other_version_refits(fit, model, sampler_calls, tmp_path):
    replace(fit, posterior=replace(fit.posterior, versions={"mixlang": "0.0.1"})).save(tmp_path / "fit.nc")
    with pytest.warns(mixlang.MixlangWarning, match=r"mixlang 0\.0\.1"):
        model.fit(file=tmp_path / "fit.nc", **SETTINGS)
    assert load_record(tmp_path / "fit.nc").manifest["versions"]["mixlang"] == mixlang.__version__


def test_other_file_is_rejected_before_sampling(model, sampler_calls, tmp_path):
    (path := tmp_path / "data.csv").write_text("y\n1\n")
    with pytest.raises(mixlang.MixlangError):
        model.fit(file=path)
    assert not sampler_calls and path.read_text() == "y\n1\n"
