"""What leaves the process with a fit: files, pickles, reports and jobs. All data is simulated."""

import copy
import pickle
import subprocess
import sys
from concurrent.futures import Executor, Future
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import mixlang
from mixlang import Fit, MixlangError, Model
from mixlang.data.read import read_table
from mixlang.frontends.report import write_report
from tests.results.synthetic_fits import make_synthetic_fit

SOURCE = """
where x > 0
y[i] ~ N(a + u[g[i]] + v[day[i]], sigma)
a, u[.], v[.] ~ N(0, 1)
sigma ~ Exp(1)
"""
DATA = pd.DataFrame(
    {
        "x": np.arange(24),
        "y": np.cos(np.arange(24)),
        "g": pd.Categorical(["private level", *"pq" * 11, "p"], [*"pq", "private level", "private 2"], True),
        "day": ["1999-12-31", *["2024-01-05"] * 12, *["2024-01-06"] * 11],
        "notes": "private column",
    },
    pd.Index([f"private{row}@example.org" for row in range(24)]),
)


class RecordingExecutor(Executor):
    """Pickles each job, and fails it in place of running it."""

    content = b""

    def submit(self, job, *arguments):
        self.content += pickle.dumps(job)
        future = Future()
        future.set_exception(MixlangError("The job was not run."))
        return future


@pytest.fixture(scope="module")
def fit():
    synthetic_fit = make_synthetic_fit(SOURCE, DATA)
    return Fit(synthetic_fit.checked_model, synthetic_fit.posterior, Model(SOURCE, data=read_table(DATA)))


def assert_no_disclosure(content):
    assert b"2024-01-05" in content
    assert b"private" not in content
    assert b"1999-12-31" not in content


@pytest.mark.filterwarnings("ignore::mixlang.MixlangWarning")
def test_file_pickle_and_report_hold_only_the_fitted_data(fit, tmp_path):
    fit.loo(), fit.waic()  # cached on the fit, with the index
    fit.save(tmp_path / "fit.nc")
    write_report(fit, tmp_path / "report.html")
    for content in (pickle.dumps(fit), *(path.read_bytes() for path in tmp_path.iterdir())):
        assert_no_disclosure(content)
    for restored in (mixlang.load(tmp_path / "fit.nc"), pickle.loads(pickle.dumps(fit))):
        np.testing.assert_array_equal(restored.fitted(), fit.fitted())


def test_copy_keeps_the_index(fit):
    assert copy.deepcopy(fit).fitted().index.equals(DATA.index[1:])


def test_jobs_hold_only_the_fitted_data(fit):
    executor, model = RecordingExecutor(), Model(SOURCE.replace("where x > 0", ""))
    with pytest.raises(MixlangError, match="not run"):
        fit.kfold(2, executor=executor, progress=False)
    with pytest.raises(MixlangError, match="not run"):
        model.power(DATA[1:], {}, "a > 0", replicates=1, executor=executor, progress=False)
    assert_no_disclosure(executor.content)


def test_file_that_holds_a_text_index_loads_with_it():
    """format_1_index.nc is a short fit of simulated data by the first release. Never write it again."""
    loaded = mixlang.load(Path(__file__).with_name("format_1_index.nc"))
    assert loaded.fitted().index.equals(pd.Index([f"p{row}" for row in range(6)], name="person"))
    # Its levels are spelled as timestamps, and match dates.
    new_rows = {"day": pd.to_datetime(["2024-01-05", "2024-01-06"] * 3).date}
    np.testing.assert_array_equal(loaded.fitted(new_rows), loaded.fitted())


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no limit on file size")
def test_write_that_fails_part_way_raises_and_leaves_no_file(tmp_path):
    script = """
import resource, signal, sys, mixlang
fit = mixlang.load(sys.argv[1])
signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
resource.setrlimit(resource.RLIMIT_FSIZE, (5_000, 5_000))
try:
    fit.save(sys.argv[2])
except mixlang.MixlangError as error:
    print(error)
"""
    paths = [Path(__file__).with_name("format_1.nc"), tmp_path / "fit.nc"]
    output = subprocess.check_output([sys.executable, "-B", "-c", script, *paths], text=True, timeout=120)
    assert "cannot be written" in output
    assert not list(tmp_path.iterdir())
