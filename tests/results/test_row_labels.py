"""Row-wise results carry the labels by which pandas aligns them with the data."""

import pickle

import numpy as np
import pandas as pd
import pytest

import mixlang

MODEL = mixlang.Model(
    """
    where x != 3
    y[i] ~ N(a + b * x[i], sigma)
    a, b ~ N(0, 100)
    sigma ~ Exponential(1)
    """
)
SIZE = 12
INDEXES = {
    "default": pd.RangeIndex(SIZE),
    "shuffled": pd.Index(np.random.default_rng(0).permutation(40)[:SIZE]),
    "text": pd.Index([f"p{number}" for number in range(SIZE)], name="person"),
    "categorical": pd.CategoricalIndex(range(SIZE, 0, -1)),
    "times": pd.date_range("2020-03-25", periods=SIZE, tz="Europe/Paris"),
    "months": pd.period_range("2020-01", periods=SIZE, freq="M"),
    "integer pairs": pd.MultiIndex.from_product([[7, 5], range(SIZE // 2)], names=["site", "trial"]),
    "pairs": pd.MultiIndex.from_product([["u", "v"], range(SIZE // 2)]),
}


@pytest.mark.parametrize("index", INDEXES.values(), ids=INDEXES)
def test_results_align_with_a_pandas_source_and_only_an_integer_index_is_saved(index, tmp_path):
    x = np.arange(SIZE)
    data = pd.DataFrame({"x": x, "y": 10 * x + np.cos(x)}, index)
    fit = MODEL.fit(data, seed=1, progress=False)
    fit.save(tmp_path / "fit.nc")
    copies = [mixlang.load(tmp_path / "fit.nc"), pickle.loads(pickle.dumps(fit))]
    if not all(map(pd.api.types.is_integer, index.to_frame().to_numpy().ravel())):
        assert all(copy.fitted().index.tolist() == list(x[x != 3]) for copy in copies)
        copies = []
    for one in (fit, *copies):
        joined = data.assign(
            fitted=one.fitted()["Estimate"], used=one.data["x"], elpd=one.loo().pointwise["elpd"]
        )
        assert joined.isna().any(axis=1).tolist() == list(x == 3)
        assert (joined["fitted"] - joined["y"]).abs().max() < 2
        assert (joined["used"] - joined["x"]).abs().max() == 0
        assert len(one.log_lik().columns.intersection(index)) == SIZE - 1


def test_results_for_a_file_align_with_what_pandas_reads_from_it(tmp_path):
    x = np.arange(SIZE)
    pd.DataFrame({"x": x, "y": 10 * x + np.cos(x)}).to_csv(path := tmp_path / "line.csv", index=False)
    errors = pd.read_csv(path)["y"] - MODEL.fit(path, seed=1, progress=False).fitted()["Estimate"]
    assert errors.isna().tolist() == list(x == 3)
    assert errors.abs().max() < 2
