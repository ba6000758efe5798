"""A fit depends on its seed alone, and leaves nothing behind."""

import gc
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import mixlang
from tests.inference.reparameterization.models import MODELS, simulate_dataset

pytestmark = pytest.mark.filterwarnings("ignore::mixlang.MixlangWarning")
ROOT = Path(__file__).resolve().parents[2]


def sample_draws(name, seed=1, **options):
    fit = mixlang.Model(MODELS[name]).fit(
        simulate_dataset(), warmup=150, draws=50, seed=seed, progress=False, **options
    )
    return fit.draws().to_numpy()


def test_the_draws_depend_on_the_seed_and_not_on_the_cores():
    one = sample_draws("non-centred by hand", cores=1)
    np.testing.assert_array_equal(one, sample_draws("non-centred by hand", cores=3))
    assert not np.array_equal(one, sample_draws("non-centred by hand", seed=2))


def test_fits_in_threads_do_not_disturb_each_other():
    names = ["raw years", "non-centred by hand", "pooled scalars"] * 2
    with ThreadPoolExecutor(3) as pool:
        together = list(pool.map(sample_draws, names))
    for name, got in zip(names[:3], together[3:], strict=True):
        np.testing.assert_array_equal(got, sample_draws(name))


def test_fits_in_two_processes_need_no_home_directory_and_no_compiler(tmp_path):
    # Permissions do not bind root, but nobody can make a folder inside a file.
    (tmp_path / "file").touch()
    environment = {"HOME": str(tmp_path / "file" / "home"), "PATH": str(tmp_path)}
    script = (
        "from tests.inference.test_isolation import sample_draws;"
        "print(sample_draws('pooled scalars').sum().hex())"
    )
    command = [sys.executable, "-c", script]
    runs = [
        subprocess.Popen(command, env=environment, cwd=ROOT, stdout=subprocess.PIPE, text=True)
        for _ in range(2)
    ]
    assert [run.communicate()[0].strip() for run in runs] == [sample_draws("pooled scalars").sum().hex()] * 2


def measure_megabytes_after(fit_count):
    for seed in range(fit_count):
        model = mixlang.Model(f"y[i] ~ N(a + b * x[i], {1 + seed / 100})\na, b ~ N(0, 5)")
        model.fit(simulate_dataset(seed=seed), chains=2, warmup=50, draws=50, seed=seed, progress=False)
    gc.collect()
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 2**20


@pytest.mark.skipif(not Path("/proc/self/statm").exists(), reason="reads Linux's account of memory")
def test_200_fits_do_not_grow_the_process():
    # The heap of this process depends on the earlier tests, and each malloc arena keeps its own free memory.
    script = (
        "from tests.inference.test_isolation import measure_megabytes_after as measure;"
        "print(measure(20), measure(200))"
    )
    environment = os.environ | {"MALLOC_ARENA_MAX": "1"}
    output = subprocess.check_output([sys.executable, "-c", script], env=environment, cwd=ROOT, text=True)
    before, after = map(float, output.split())
    assert after - before < 10
