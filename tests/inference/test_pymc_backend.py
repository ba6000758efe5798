"""The PyMC backend and `Model.from_trace`. Most tests use PyTensor's Python linker, to save compilation."""

import signal
import threading
from pathlib import Path

import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytest
from scipy import stats

import mixlang
from mixlang.frontends.cli import main
from mixlang.inference.engine import run_inference
from mixlang.inference.posterior import Settings

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"
SCHOOLS = mixlang.Model.from_file(EXAMPLES / "eight_schools.mix")
SCHOOL_DATA = pd.read_csv(EXAMPLES / "eight_schools.csv")
MEAN = mixlang.Model("y[i] ~ N(mu, 1)\nmu ~ N(0, 1)")
DATA = pd.DataFrame({"y": np.random.default_rng(1).normal(1, 1, 8)})
SHORT_RUN = {"backend": "pymc", "chains": 1, "cores": 1, "warmup": 30, "draws": 20, "seed": 1}
PYMC_NUTS = {"nuts_sampler": "pymc"}

pytestmark = pytest.mark.filterwarnings("ignore::mixlang.MixlangWarning")


@pytest.fixture
def python_linker():
    with pytensor.config.change_flags(mode="FAST_COMPILE", cxx=""):
        yield


@pytest.fixture(scope="module")
def schools_fit():
    return SCHOOLS.fit(backend="pymc", seed=1, progress=False)


@pytest.fixture(scope="module")
def schools_trace():
    return pm.sample(model=SCHOOLS.to_pymc(), random_seed=1, progressbar=False)


def test_eight_schools_matches_numerical_integration(schools_fit):
    mu, tau = np.meshgrid(np.linspace(-25, 30, 221), np.arange(0.05, 80, 0.1))
    sd = np.hypot(tau[..., None], SCHOOL_DATA["se"].to_numpy())
    weights = stats.norm.pdf(SCHOOL_DATA["y"], mu[..., None], sd).prod(axis=-1)
    weights *= stats.norm.pdf(mu, 0, 5) * stats.halfcauchy.pdf(tau, 0, 5)
    diagnostics = schools_fit.diagnostics()
    assert diagnostics.ok, str(diagnostics)
    for name, grid in {"mu": mu, "tau": tau}.items():
        tolerance = 4 * diagnostics.parameters.loc[name, "MCSE"]
        assert schools_fit.draws()[name].mean() == pytest.approx(
            np.average(grid, weights=weights), abs=tolerance
        )


def test_fit_saves_and_loads(schools_fit, tmp_path):
    schools_fit.save(tmp_path / "fit.nc")
    loaded = mixlang.load(tmp_path / "fit.nc")
    assert loaded.settings == schools_fit.settings
    assert "PyMC" in str(loaded) and str(loaded) == str(schools_fit)
    assert loaded.loo().elpd == schools_fit.loo().elpd


def test_keywords_are_mapped_and_thinning_selects_every_nth_draw(python_linker):
    options = SHORT_RUN | {"sampler_options": PYMC_NUTS, "max_depth": 1, "warmup": 250}
    full, thinned = MEAN.fit(DATA, **options), MEAN.fit(DATA, **options | {"draws": 10, "thin": 2})
    np.testing.assert_array_equal(thinned.posterior.values["mu"], full.posterior.values["mu"][:, 1::2])
    assert full.posterior.stats["depth"].max() == 1
    small_steps, large_steps = (MEAN.fit(DATA, **options, target_accept=rate) for rate in (0.99, 0.5))
    assert small_steps.posterior.stats["step_size"].mean() < large_steps.posterior.stats["step_size"].mean()


def test_refits_receive_sampler_options_and_a_fit_file_does_not(python_linker, tmp_path):
    iterations = []
    options = SHORT_RUN | {"sampler_options": {"callback": lambda trace, draw: iterations.append(1)}}
    fit = MEAN.fit(DATA, **options)
    assert np.isfinite(fit.kfold(2).elpd)
    assert len(iterations) == 3 * 50
    assert len(MEAN.power(DATA, {"mu": 1}, "mu > 0", replicates=2, **options).replicates) == 2
    assert len(iterations) == 5 * 50
    fit.save(tmp_path / "fit.nc")
    settings = mixlang.load(tmp_path / "fit.nc").settings
    assert not settings.sampler_options
    assert "callback=<function>" in settings.sampler


@pytest.mark.parametrize("iteration", [5, 40], ids=["warmup", "sampling"])
def test_ctrl_c_raises_instead_of_returning_a_partial_fit(python_linker, iteration):
    def send_interrupt(trace, draw):
        if draw.draw_idx == iteration:
            signal.raise_signal(signal.SIGINT)

    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores SIGINT
    try:
        with pytest.raises(KeyboardInterrupt):
            MEAN.fit(DATA, **SHORT_RUN, sampler_options={"callback": send_interrupt})
        assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    finally:
        signal.signal(signal.SIGINT, inherited)


def test_stop_event_cancels_a_queued_fit():
    stop = threading.Event()
    stop.set()
    with pytest.raises(InterruptedError):
        run_inference(
            MEAN.build_checked_model(DATA), Settings(backend="pymc"), cores=1, progress=False, stop=stop
        )


def test_chains_start_in_every_mode_and_diagnostics_report_it(python_linker):
    model = mixlang.Model("y[i] ~ N(mu * (mu - 0.1), 0.1)\nmu ~ N(0, 2)")
    fit = model.fit(DATA, **SHORT_RUN | {"chains": 2}, sampler_options=PYMC_NUTS)
    assert sorted(np.sign(fit.posterior.values["mu"].mean(axis=1))) == [-1, 1]
    assert fit.diagnostics().max_rhat > 1.5


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"backend": "stan"}, "`backend` must be"),
        ({"sampler_options": PYMC_NUTS}, "no effect on backend='native'"),
        ({"backend": "pymc", "sampler_options": "pymc"}, "must be a dict"),
        ({"backend": "pymc", "sampler_options": {"tune": 5}}, "keyword `warmup`"),
        ({"backend": "pymc", "sampler_options": {"nuts": {"target_accept": 0.9}}}, "keyword `target_accept`"),
        ({"backend": "pymc", "sampler_options": {"var_names": []}}, "from_trace"),
        ({"backend": "pymc", "sampler_options": {"typo": 1}}, "typo"),
    ],
)
def test_invalid_arguments_are_rejected(keywords, message):
    with pytest.raises(mixlang.MixlangError, match=message):
        MEAN.fit(DATA, **keywords)


def test_command_line_writes_only_the_result_to_stdout(capfd):
    arguments = ["fit", str(EXAMPLES / "eight_schools.mix"), "--backend", "pymc", "--seed", "1", "-f", "json"]
    assert main(arguments) == 0
    output = capfd.readouterr().out
    assert output.startswith("[") and "PyMC" in output


def test_from_trace_matches_pymc_and_aligns_levels(schools_trace, python_linker):
    fit = SCHOOLS.from_trace(schools_trace.isel(school=slice(None, None, -1)))
    np.testing.assert_array_equal(fit.posterior.values["theta"], schools_trace["posterior"]["theta"])
    options = {"model": SCHOOLS.to_pymc(), "progressbar": False, "extend_inferencedata": False}
    expected = pm.compute_log_likelihood(schools_trace.isel(chain=[0], draw=slice(20)), **options)["y"]
    np.testing.assert_allclose(fit.log_lik()[:20], expected[0])
    assert fit.diagnostics().divergences == schools_trace["sample_stats"]["diverging"].sum()


@pytest.mark.parametrize(
    ("model", "data", "message"),
    [
        (SCHOOLS, SCHOOL_DATA.assign(y=SCHOOL_DATA["y"] + 1), "observed `y` in `trace` differs"),
        (SCHOOLS, SCHOOL_DATA.assign(se=SCHOOL_DATA["se"] + 1), "checksum"),
        (mixlang.Model(SCHOOLS.source.replace("N(0, 5)", "N(0, 6)")), SCHOOL_DATA, "checksum"),
    ],
    ids=["outcome", "predictor", "prior"],
)
def test_from_trace_rejects_another_model_or_data(schools_trace, model, data, message):
    with pytest.raises(mixlang.MixlangError, match=message):
        model.from_trace(schools_trace, data)


@pytest.mark.parametrize(
    ("group", "modify", "message"),
    [
        ("posterior", lambda group: group.drop_vars("tau"), "no draws of `tau`"),
        ("posterior", lambda group: group.where(group["draw"] < 900), "non-finite"),
        ("posterior", lambda group: group.isel(school=slice(3)), r"shape \(3,\), expected \(8,\)"),
        ("posterior", lambda group: group.isel(draw=slice(100)), "different chains or draws"),
        ("sample_stats", lambda group: group.drop_vars("diverging"), "no `diverging`"),
    ],
)
def test_from_trace_rejects_an_incomplete_trace(schools_trace, group, modify, message):
    trace = schools_trace.copy()
    trace[group] = modify(trace[group].to_dataset())
    with pytest.raises(mixlang.MixlangError, match=message):
        SCHOOLS.from_trace(trace)
