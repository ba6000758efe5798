"""The contract with nutpie's compiled core."""

import subprocess
import sys
import threading

import numpy as np
import pytensor.tensor as pt
import pytest
from scipy import stats

from mixlang.codegen import compile_density, compile_transform
from mixlang.inference.native.chain_config import SAMPLER_STATS, ChainConfig
from mixlang.inference.native.chains import run_chains

SDS = np.array([0.01, 1.0, 100.0])


@pytest.fixture(scope="module")
def kernels():
    x = pt.tensor(shape=(3,))
    return compile_density([x], -0.5 * ((x / SDS) ** 2).sum()), compile_transform([x], [x + 5, x.sum()])


def create_chain(kernels, seed=1, draws=2000, start=(0.0, 0.0, 0.0), max_depth=10):
    return ChainConfig(*kernels, np.array(start), seed, 300, draws, 0.8, max_depth)


def test_draws_follow_the_density_and_pass_through_the_mapper(kernels):
    counts = []
    (trace,) = run_chains([create_chain(kernels)], 1, lambda done, total: counts.append((done, total)))
    x = trace.draws[:, :3] - 5
    np.testing.assert_allclose(x.std(axis=0), SDS, rtol=5 / np.sqrt(2 * 800))
    np.testing.assert_allclose(trace.draws[:, 3], x.sum(axis=1), atol=1e-12)
    np.testing.assert_allclose(trace.stats["logp"], -0.5 * ((x / SDS) ** 2).sum(axis=1), rtol=1e-9)
    assert {name: len(values) for name, values in trace.stats.items()} == dict.fromkeys(SAMPLER_STATS, 2000)
    assert counts[0][1] == 2300


def test_the_split_integrator_takes_few_steps_and_samples_what_is_not_normal():
    x = pt.tensor(shape=(600,))
    logp = -0.5 * (x[1:] ** 2).sum() + 5 * x[0] - pt.exp(x[0])  # the first is the log of a Gamma(5)
    kernels = compile_density([x], logp), compile_transform([x], [x])
    start = np.random.default_rng(0).normal(size=600)
    split, leapfrog = run_chains(
        [ChainConfig(*kernels, start, 1, 500, 4000, 0.8, 10, on) for on in (True, False)], 2, lambda *_: None
    )
    assert split.stats["n_steps"].mean() < leapfrog.stats["n_steps"].mean() / 2
    assert stats.kstest(np.exp(split.draws[::4, 0]), stats.gamma(5).cdf).pvalue > 0.001
    assert stats.kstest((split.draws[::20, 1:] ** 2).sum(axis=1), stats.chi2(599).cdf).pvalue > 0.001


def test_a_chain_begins_at_its_start(kernels):
    far = ChainConfig(*kernels, np.array([0.01, 1.0, 1e4]), 1, 1, 1, 0.8, 1)
    (trace,) = run_chains([far], 1, lambda *_: None)
    assert trace.draws[0, 2] == pytest.approx(1e4, rel=0.05)


def test_a_point_without_density_is_a_divergence_and_no_error():
    x = pt.tensor(shape=(1,))
    kernels = compile_density([x], (pt.log(x) * 1e-9 - x).sum()), compile_transform([x], [x])
    (trace,) = run_chains([create_chain(kernels, start=[1.0])], 1, lambda *_: None)
    assert trace.stats["diverging"].any()
    assert trace.draws.min() > 0


def test_an_interrupt_stops_every_chain_and_returns_nothing(kernels):
    def interrupt(done, total):
        if done:
            raise KeyboardInterrupt

    threads = threading.active_count()
    with pytest.raises(KeyboardInterrupt):
        run_chains([create_chain(kernels, seed, draws=10**7) for seed in range(4)], 2, interrupt)
    assert threading.active_count() == threads


def test_the_core_loads_without_arviz_and_leaves_nutpie_importable():
    script = (
        "import sys, mixlang.inference.native.nutpie_adapter; assert 'arviz' not in sys.modules; "
        "import nutpie"
    )
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
