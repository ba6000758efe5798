import os
import sys
from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import mixlang
from mixlang import Fit, MixlangError
from tests.results.synthetic_fits import LINE, SLOPES, make_synthetic_fit, simulate_study

FORMAT_1 = Path(__file__).with_name("format_1.nc")


@pytest.fixture(scope="module")
def fit():
    return make_synthetic_fit(SLOPES)


@pytest.fixture
def saved_path(fit, tmp_path):
    fit.save(tmp_path / "fit.nc")
    return tmp_path / "fit.nc"


def assert_fits_equal(first, second):
    assert first.draws().equals(second.draws())
    assert first.data.equals(second.data)
    assert first.idata.identical(second.idata)
    assert (str(first), first.settings, first.timings) == (str(second), second.settings, second.timings)


def test_fit_round_trips(fit, saved_path):
    assert_fits_equal(mixlang.load(saved_path), fit)


def test_arviz_opens_the_file(fit, saved_path):
    from arviz import from_netcdf

    with from_netcdf(saved_path) as tree:
        assert tree["posterior"].equals(fit.idata["posterior"])
        assert tree["sample_stats"]["diverging"].dtype == bool


def test_any_name_and_label_round_trips(tmp_path):
    labels = {"p": "a/b:c", "q": "日本 🙂", "r": "nul\0", "s": "007"}
    data = simulate_study().replace({"S": labels}).rename(columns={"S": "g/h", "x": "km/h", "A": "."})
    source = """
        y[i] ~ N(draw + `km/h` + `.` + `u/v`[`g/h`[i]], σ)
        draw, `km/h`, `.`, σ, τ ~ N(0, 1)
        `u/v`[.] ~ N(0, τ)
    """
    fit = make_synthetic_fit(source, data)
    fit.save(tmp_path / "σ fit.nc")
    loaded = mixlang.load(tmp_path / "σ fit.nc")
    assert_fits_equal(loaded, fit)
    assert {"km/h", "u/v[a/b:c]", "u/v[nul\0]"} < set(loaded.parameters().index)


def test_only_the_used_columns_and_rows_are_saved(tmp_path):
    data = simulate_study().assign(S=np.resize(["kept", "kept too", "left out"], 48), name="private")
    make_synthetic_fit("where L < 30" + SLOPES, data).save(tmp_path / "f.nc")
    content = (tmp_path / "f.nc").read_bytes()
    assert b"kept too" in content
    assert b"private" not in content
    assert b"left out" not in content


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no POSIX permissions")
def test_an_earlier_fit_is_replaced_through_its_link_with_its_permissions(saved_path):
    saved_path.chmod(0o600)
    (link := saved_path.with_name("latest.nc")).symlink_to(saved_path)
    make_synthetic_fit(LINE).save(link)
    assert list(mixlang.load(saved_path).fixef().index) == ["a", "b"]
    assert saved_path.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(
    "write", [lambda path: path.write_text("x,y\n1,2\n"), xr.Dataset({"x": 1}).to_netcdf]
)
def test_another_kind_of_file_is_neither_overwritten_nor_loaded(fit, tmp_path, write):
    write(path := tmp_path / "precious.nc")
    before = path.read_bytes()
    for action in (fit.save, mixlang.load):
        with pytest.raises(MixlangError, match="not a mixlang fit"):
            action(path)
    assert path.read_bytes() == before


@pytest.mark.parametrize(
    ("error", "raised"), [(KeyboardInterrupt(),) * 2, (OSError(28, ""), MixlangError(""))]
)
def test_failed_save_preserves_the_old_file(saved_path, monkeypatch, error, raised):
    def raise_error(_):
        raise error

    before = saved_path.read_bytes()
    monkeypatch.setattr(os, "fsync", raise_error)
    with pytest.raises(type(raised)):
        make_synthetic_fit(LINE).save(saved_path)
    assert saved_path.read_bytes() == before
    assert list(saved_path.parent.iterdir()) == [saved_path]


def test_invalid_paths_raise(fit, tmp_path):
    for action, path, expected_message in (
        (fit.save, tmp_path / "no" / "fit.nc", "no directory"),
        (fit.save, tmp_path, "not a mixlang fit"),
        (fit.save, None, "path"),
        (mixlang.load, tmp_path / "fit.nc", "no fit file"),
    ):
        with pytest.raises(MixlangError, match=expected_message):
            action(path)


@pytest.mark.parametrize("fraction", [0.001, 0.5, 0.999])
def test_truncated_file_is_rejected(saved_path, fraction):
    os.truncate(saved_path, int(saved_path.stat().st_size * fraction))
    with pytest.raises(MixlangError, match="damaged"):
        mixlang.load(saved_path)


def test_checksum_detects_modified_values(fit, saved_path):
    file_bytes = saved_path.read_bytes()
    for value in (fit.posterior.values["S"][1, 5, 2], fit.data["y"].iloc[3]):
        content = bytearray(file_bytes)
        content[file_bytes.index(value.tobytes())] ^= 1
        saved_path.write_bytes(content)
        with pytest.raises(MixlangError, match="checksum"):
            mixlang.load(saved_path)


def test_a_newer_format_asks_for_an_upgrade(saved_path):
    with h5py.File(saved_path, "r+") as file:
        file.attrs["mixlang_format"] = 3
    with pytest.raises(MixlangError, match="upgrade mixlang"):
        mixlang.load(saved_path)


def test_model_with_different_parameters_is_rejected(fit, tmp_path):
    other = make_synthetic_fit(SLOPES.replace("sigma_S", "tau")).checked_model.program
    Fit(replace(fit.checked_model, program=other), fit.posterior, fit.model).save(tmp_path / "fit.nc")
    with pytest.raises(MixlangError, match="version that wrote it"):
        mixlang.load(tmp_path / "fit.nc")


@pytest.mark.filterwarnings("ignore::mixlang.MixlangWarning")
def test_format_1_file_loads():
    """format_1.nc is a short fit of simulated data, and format_1.csv what it gave. Never write them again."""
    fit = mixlang.load(FORMAT_1)
    by_row_number = fit.waic().pointwise["elpd"].rename(lambda label: str(label + 1))
    actual = pd.concat([fit.parameters()["Estimate"], by_row_number])
    expected = pd.read_csv(FORMAT_1.with_suffix(".csv"), index_col=0)["value"]
    assert sorted(actual.index) == sorted(expected.index)
    np.testing.assert_allclose(actual[expected.index], expected, rtol=1e-9)


"""Saving and loading of fit files."""
