import multiprocessing
import signal
import subprocess
import sys
from concurrent.futures import Executor, Future, ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pytest

import mixlang
from mixlang import MixlangError, MixlangWarning

SOURCE = "y[i] ~ N(u[g[i]], sigma)\nu[.] ~ N(m, 1)\nm ~ N(0, 2)\nsigma ~ Exp(1)"
LINE = "y[i] ~ N(b * x[i], 1)\nb ~ N(0, 3)"


@pytest.fixture(scope="module")
def fit():
    rows = mixlang.design(g=6, trial=5)
    return mixlang.Model(SOURCE).fit(
        rows.assign(y=np.random.default_rng(1).normal(size=30)), seed=1, chains=2
    )


def run_analyses(fit, **options):
    power = mixlang.Model(LINE).power({"x": [1, 2]}, {"b": 1}, "b > 0", replicates=2, seed=1, **options)
    return fit.kfold(2, by="g", **options).pointwise, power.replicates


@pytest.fixture(scope="module")
def local_results(fit):
    return run_analyses(fit, cores=1)


@contextmanager
def start_dask_cluster():
    from distributed import Client, LocalCluster

    settings = {"dashboard_address": "127.0.0.1:0", "scheduler_kwargs": {"dashboard": False}}
    with (
        LocalCluster(host="127.0.0.1", n_workers=1, threads_per_worker=2, **settings) as workers,
        Client(workers) as client,
    ):
        yield client.get_executor()


def start_process_pool():
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


@pytest.mark.parametrize("start_executor", [ThreadPoolExecutor, start_process_pool, start_dask_cluster])
def test_results_do_not_depend_on_the_executor(fit, local_results, start_executor):
    with start_executor() as executor:
        tables = run_analyses(fit, executor=executor)
    assert [table.equals(expected) for table, expected in zip(tables, local_results, strict=True)] == [
        True,
        True,
    ]


class Faulty(Executor):
    """Loses its first job."""

    lost = False

    def submit(self, job, *arguments):
        future = Future()
        if self.lost:
            future.set_result(job(*arguments))
        else:
            future.set_exception(OSError("the worker died"))
        self.lost = True
        return future


def test_a_failed_fold_leaves_no_total(fit):
    with pytest.raises(MixlangError, match=r"Fold 1 of 2 failed.*the worker died"):
        fit.kfold(2, executor=Faulty())


def test_a_failed_refit_keeps_its_warning():
    fit = mixlang.Model(LINE).fit({"x": [0.5, -0.5, 0.3, 20], "y": [0, 1, 0, 9]}, seed=1)
    with pytest.warns(MixlangWarning) as caught:
        result = fit.loo(refit=True, executor=Faulty())
    assert "without row 4 failed. OSError: the worker died" in str(caught[-1].message)
    assert result.pareto_k.iloc[-1] > 0.7
    assert np.isnan(result.mcse)


def test_a_failed_replicate_is_counted():
    with pytest.warns(MixlangWarning, match="1 of 2 replicates failed"):
        result = mixlang.Model(LINE).power({"x": [1, 2]}, {"b": 1}, "b > 0", replicates=2, executor=Faulty())
    assert result.failures == {1: "OSError: the worker died"}
    assert result.replicates["replicate"].tolist() == [2]


def test_closed_executor_raises_mixlang_error(fit):
    with ThreadPoolExecutor() as executor:
        pass
    with pytest.raises(MixlangError, match="takes no jobs"):
        fit.kfold(executor=executor)


SCRIPT = f"""
import signal, threading, mixlang
signal.signal(signal.SIGINT, signal.default_int_handler)
model, rows = mixlang.Model({LINE!r}), dict(x=[1, 2, 3, 4], y=[1, 2, 2, 5])
print(len(model.fit(rows, seed=1).kfold(2).pointwise), flush=True)
threading.Timer(1, print, ["running"], dict(flush=True)).start()
try:
    model.power(rows, dict(b=1), "b > 0", replicates=1000, chains=200, warmup=100_000)
except KeyboardInterrupt:
    print("stopped")
"""


@pytest.mark.skipif(sys.platform == "win32", reason="Windows cannot send SIGINT to one process")
def test_a_script_needs_no_main_guard_and_ctrl_c_stops_the_jobs(tmp_path):
    """Each of its jobs would run for minutes."""
    (script := tmp_path / "script.py").write_text(SCRIPT)
    with subprocess.Popen([sys.executable, script], stdout=subprocess.PIPE, text=True) as process:
        try:
            assert [process.stdout.readline() for _ in range(2)] == ["4\n", "running\n"]
            process.send_signal(signal.SIGINT)
            assert process.communicate(timeout=20)[0] == "stopped\n"
        finally:
            process.kill()
