"""The warp of the marginals, and the choice between short and full trajectories."""

import threading
from dataclasses import replace

import numpy as np
import pandas as pd
import pytensor.tensor as pt
import pytest
from scipy import stats

import mixlang
from mixlang.codegen import compile_density, compile_transform
from mixlang.inference.native import attempts, split_hmc
from mixlang.inference.native.chain_config import ChainConfig, DivergenceError
from mixlang.inference.native.marginal_warp import NORMAL_SCORES, compute_profile_quantiles, warp_marginals
from mixlang.inference.native.nutpie_adapter import run_chain
from mixlang.inference.native.split_hmc import run_split_chain
from mixlang.inference.posterior import SPLIT_SAMPLER


def compile_log_gamma(shapes):
    """Compile the density of the logs of independent gamma variables with `shapes`, and their values."""
    point = pt.tensor("point", shape=(len(shapes),))
    density = compile_density([point], (np.array(shapes) * point - pt.exp(point)).sum())
    return density, compile_transform([point], [pt.exp(point)])


@pytest.mark.parametrize("shape", [0.5, 1.0, 7.0, 1e5])
def test_profile_quantiles_match_scipy(shape):
    quantiles = compute_profile_quantiles(compile_log_gamma([shape])[0], np.log([shape]), 0)
    scores = stats.norm.ppf(stats.loggamma(shape).cdf(quantiles))
    np.testing.assert_allclose(scores, NORMAL_SCORES, atol=0.1)


def test_correlation_warp_removes_a_funnel_and_keeps_its_jacobian():
    point = pt.tensor("point", shape=(3,))
    log_width = -1 - pt.sigmoid(point[0]) - 0.5 * pt.sigmoid(point[1])
    standardized = (point[2] - 0.5 * pt.sigmoid(point[0])) * pt.exp(-log_width)
    density = compile_density([point], -((point[:2] ** 2).sum() + standardized**2) / 2 - log_width)
    identity = compile_transform([point], [point])
    warped, transform = warp_marginals(density, identity, np.zeros(3), [0, 1], [2], {2: (1, 0)})
    for z in np.random.default_rng(0).uniform(-1.5, 1.5, (10, 3)):
        jacobian = [(transform(z + step)[0] - transform(z - step)[0]) / 2e-5 for step in 1e-5 * np.eye(3)]
        value, gradient = warped(z)
        assert value == pytest.approx(density(transform(z)[0])[0] + np.linalg.slogdet(jacobian)[1], abs=1e-6)
        assert gradient[2] == pytest.approx(-z[2], abs=0.25)


def test_an_improper_profile_has_no_warp():
    assert warp_marginals(*compile_log_gamma([0.0, 1.0]), np.zeros(2), [0, 1], []) is None


@pytest.mark.parametrize("seed", range(4))
def test_warped_density_has_the_jacobian_and_its_gradient(seed):
    rng = np.random.default_rng(seed)
    size = [1, 2, 5, 11][seed]
    shapes, indices = rng.uniform(0.5, 5, size), rng.permutation(size).tolist()
    density, transform = compile_log_gamma(shapes)
    warped, warped_transform = warp_marginals(density, transform, np.log(shapes), indices[:3], indices[3:-1])

    def differentiate(function, point):
        return (
            np.array([function(point + step) - function(point - step) for step in 1e-5 * np.eye(size)]) / 2e-5
        )

    def compute_inner_point(point):
        return np.log(warped_transform(point)[0])

    for point in rng.normal(0, 2, (5, size)):
        value, gradient = warped(point)
        log_jacobian = np.linalg.slogdet(differentiate(compute_inner_point, point)).logabsdet
        assert value == pytest.approx(density(compute_inner_point(point))[0] + log_jacobian, abs=1e-6)
        np.testing.assert_allclose(gradient, differentiate(lambda x: warped(x)[0], point), 1e-5, 1e-6)


def test_short_trajectories_sample_a_warped_exponential():
    kernels = warp_marginals(*compile_log_gamma([1.0] * 3), np.zeros(3), [0, 1, 2], [])
    chain = ChainConfig(*kernels, np.ones(3), 1, 200, 8000, 0.8, 10, True, 0.85)
    trace = run_split_chain(chain, lambda _: None, threading.Event())
    assert trace.stats["n_steps"].mean() < 4
    assert stats.kstest(trace.draws[::4].ravel(), "expon").pvalue > 1e-5


@pytest.mark.parametrize("size", [1, 3, 45])
def test_split_hmc_samples_a_correlated_student_t_away_from_the_origin(size):
    rng, point, df = np.random.default_rng(size), pt.tensor("point", shape=(size,)), 30
    mean, root = rng.normal(size=size), np.eye(size) + rng.normal(size=(size, size)) / (3 * np.sqrt(size))
    whitened = pt.dot(np.linalg.inv(root), point - mean)
    logp = -(df + size) / 2 * pt.log1p((whitened**2).sum() / df)
    kernels = compile_density([point], logp), compile_transform([point], [whitened])
    chain = ChainConfig(*kernels, np.ones(size), 1, 200, 30000, 0.9, 10, True, 1.15)
    trace = run_split_chain(chain, lambda _: None, threading.Event())
    draws, squares = trace.draws[::15], (trace.draws**2).sum(axis=1)
    assert stats.kstest(draws[:, -1], stats.t(df).cdf).pvalue > 1e-6
    assert stats.kstest(squares[::15] / size, stats.f(size, df).cdf).pvalue > 1e-6
    np.testing.assert_allclose(trace.stats["logp"], -(df + size) / 2 * np.log1p(squares / df), atol=1e-9)
    # The energy's excess over the potential is that of a standard normal momentum.
    kinetic_energies = (trace.stats["energy"] + trace.stats["logp"])[::15]
    assert stats.kstest(2 * kinetic_energies, stats.chi2(size).cdf).pvalue > 1e-6


def test_split_hmc_draws_do_not_depend_on_the_batch_size(monkeypatch):
    chain = ChainConfig(*compile_log_gamma([5.0, 9.0]), np.ones(2), 1, 100, 300, 0.9, 10, True, 1.15)
    expected = run_split_chain(chain, lambda _: None, threading.Event()).draws
    monkeypatch.setattr(split_hmc, "MAX_BATCH_SECONDS", 0.0)
    np.testing.assert_array_equal(run_split_chain(chain, lambda _: None, threading.Event()).draws, expected)


def test_split_hmc_stops_on_request():
    chain = ChainConfig(*compile_log_gamma([5.0]), np.ones(1), 1, 100, 300, 0.9, 10, True, 1.15)
    stop = threading.Event()
    with pytest.raises(InterruptedError):
        run_split_chain(chain, lambda _: stop.set(), stop)


@pytest.mark.parametrize("run", [run_chain, run_split_chain])
def test_a_divergence_aborts_only_a_chain_that_requests_it(run):
    point = pt.tensor("point", shape=(2,))
    logp = pt.switch(point[0] > 0, -(point**2).sum() / 2, -np.inf)
    kernels = compile_density([point], logp), compile_transform([point], [point])
    chain = ChainConfig(*kernels, np.ones(2), 1, 100, 500, 0.8, 10, short_step_limit=1.0)
    assert run(chain, lambda _: None, threading.Event()).stats["diverging"].any()
    with pytest.raises(DivergenceError):
        run(replace(chain, raises_on_divergence=True), lambda _: None, threading.Event())


@pytest.fixture(scope="module")
def fit_counts():
    rng = np.random.default_rng(0)
    g = rng.integers(0, 12, 300)
    data = pd.DataFrame({"y": rng.poisson(np.exp(1 + rng.normal(0, 0.1, 12)[g])), "g": g})
    model = mixlang.formula("y ~ 1 + (1|g)", data, family="poisson")
    return lambda **options: model.fit(data, seed=1, progress=False, **options)


def test_default_warmup_is_short_and_an_explicit_one_is_obeyed(fit_counts):
    fit = fit_counts()
    assert (fit.settings.warmup, fit.settings.sampler) == (200, SPLIT_SAMPLER)
    assert SPLIT_SAMPLER in str(fit.describe_methods())
    assert fit_counts(max_depth=12).settings.sampler == ""
    assert fit.posterior.stats["n_steps"].mean() < 4
    assert [fit_counts(warmup=count).settings.warmup for count in (50, 1000)] == [50, 1000]


def test_a_low_ess_selects_full_trajectories_and_the_full_warmup(fit_counts, monkeypatch):
    short = fit_counts(draws=4000)
    monkeypatch.setattr(attempts, "MIN_SHORT_ESS_RATIO", 100.0)
    full = fit_counts(draws=4000)
    assert full.settings.warmup == 1000
    for name, draws in full.posterior.draws.items():
        samples = draws[::8].reshape(2000, -1)[:, 0], short.posterior.draws[name][::8].reshape(2000, -1)[:, 0]
        assert stats.ks_2samp(*samples).pvalue > 0.001


def test_a_saved_fit_with_a_short_warmup_is_reused(fit_counts, tmp_path):
    path = tmp_path / "counts.mixfit"
    fit_counts(file=path)
    modified_time = path.stat().st_mtime_ns
    assert fit_counts(file=path).settings.warmup == 200
    assert path.stat().st_mtime_ns == modified_time
