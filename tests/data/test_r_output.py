"""Files that R wrote from simulated data; r_output/generate.R describes them."""

import shutil
from pathlib import Path

import pandas as pd
import pytest

from mixlang.common.errors import MixlangError
from mixlang.data.levels import drop_unused_levels, encode_levels
from mixlang.data.read import read_table
from mixlang.data.table import AmbiguousColumn, StoredContrasts
from tests.data.contents import get_column_labels, get_column_values

DIRECTORY = Path(__file__).with_name("r_output")
TEXT_FILES = sorted(path.name for pattern in ("write_table*", "print*") for path in DIRECTORY.glob(pattern))


def read_labels(path):
    return {
        name: get_column_labels(column)
        for name, column in read_table(path).columns.items()
        if name != "rownames"
    }


@pytest.mark.parametrize("suffix", [".txt", ".csv", ".tsv"])
@pytest.mark.parametrize("name", TEXT_FILES)
def test_text_output_equals_csv_under_any_file_name(name, suffix, tmp_path):
    path = shutil.copy(DIRECTORY / name, tmp_path / f"data{suffix}")
    assert read_labels(path) == read_labels(DIRECTORY / "expected.csv")


@pytest.mark.parametrize("text", ['"y"\n"1" 5.1\n"2" 4.9\n', "g\ty\n1\ta\t5.1\n2\tb\t4.9\n"])
@pytest.mark.parametrize("suffix", [".csv", ".xls", ".rda"])
def test_text_is_read_under_a_binary_format_ending(text, suffix, tmp_path):
    (path := tmp_path / f"data{suffix}").write_text(text)
    assert get_column_values(read_table(path).columns["y"]) == [5.1, 4.9]


def test_workspace_with_other_objects_yields_its_data_frame():
    assert read_labels(DIRECTORY / "workspace.RData") == read_labels(DIRECTORY / "expected.csv")


@pytest.mark.parametrize("index", [True, False])
def test_frame_printed_by_pandas_is_read(index, tmp_path):
    frame = pd.DataFrame(
        {"home town": ["Los Angeles", "Oslo"] * 6, "y": range(95, 107), "x": [0.5, -1.5] * 6}
    )
    (path := tmp_path / "data.txt").write_text(frame.to_string(index=index))
    assert {
        name: get_column_values(column) for name, column in read_table(path).columns.items()
    } == frame.to_dict("list")


def test_truncated_output_is_rejected(tmp_path):
    (path := tmp_path / "data.txt").write_text(str(pd.DataFrame({"x": range(99), "y": 1.5})))
    for truncated in (path, DIRECTORY / "truncated.txt"):
        with pytest.raises(MixlangError, match="omitted"):
            read_table(truncated)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("home town\nNew York\nSan Jose\n", {"home town": ["New York", "San Jose"]}),
        ("net income\n1 234\n2 500\n", {"net income": ["1234", "2500"]}),
        ("x y z\n1  3\n4 5 6\n", {"x": ["1", "4"], "y": [None, "5"], "z": ["3", "6"]}),
        ("g    y\na    1\nbb   22\n", {"g": ["a", "bb"], "y": ["1", "22"]}),
    ],
)
def test_spaces_separate_cells_only_in_a_table(text, expected, tmp_path):
    (path := tmp_path / "data.csv").write_text(text)
    assert read_labels(path) == expected


@pytest.fixture(scope="module")
def columns():
    return read_table(DIRECTORY / "columns.rds").columns


def test_stored_contrasts_are_read(columns):
    assert columns["sum"].contrasts == StoredContrasts(((-0.5,), (0.5,)))
    assert columns["named"].contrasts == StoredContrasts(((-1, -1), (1, -1), (0, 2)), ("first", "second"))
    assert columns["by_name"].contrasts == StoredContrasts(function_name="contr.helmert")
    assert drop_unused_levels(columns["named"].take([0, 1])).contrasts is None


def test_matrix_and_list_columns_are_read(columns):
    assert get_column_values(columns["z"]) == [-1, 0, 1]
    assert (get_column_values(columns["m.lower"]), get_column_values(columns["m.upper"])) == (
        [1, 2, 3],
        [4, 5, 6],
    )
    assert get_column_values(columns["named_vector"]) == [7, 8, 9]
    assert isinstance(columns["list"], AmbiguousColumn)


def test_explicit_na_level_is_not_missing(columns):
    assert (get_column_labels(columns["explicit_na"]), columns["explicit_na"].levels) == (
        ["u", "NA", "v"],
        ("u", "v", "NA"),
    )
    assert get_column_labels(columns["implicit_na"]) == ["u", None, "v"]


def test_local_midnight_matches_its_date(columns):
    assert encode_levels(columns["midnight"].labels, columns["day"].labels.levels).tolist() == [0, 1, -1]
