"""In-memory tables and binary file formats."""

import datetime
from decimal import Decimal

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pyreadstat
import pytest
import rdata
from rdata.conversion import ConverterFromPythonToR, convert_python_to_r_data, convert_python_to_r_object
from rdata.conversion.to_r import build_r_list
from rdata.parser import RObject
from rdata.unparser import unparse_file

from mixlang.common.errors import MixlangError
from mixlang.data.pandas_export import to_dataframe
from mixlang.data.read import read_table
from mixlang.data.table import AmbiguousColumn, CategoricalColumn
from tests.data.contents import get_column_labels, get_column_values, get_table_contents
from tests.reference.datasets import get_data_path

COLUMNS = {"g": ["NA", "None", None], "id": ["007", "7", "7"], "y": [0.1, None, 3], "ok": [True, False, None]}
SCALE = pd.Categorical(["low", "high", "low"], ["low", "mid", "high"], ordered=True)


@pytest.mark.parametrize(
    "make_table",
    [
        dict,
        pd.DataFrame,
        lambda data: pd.DataFrame(data).convert_dtypes(),
        lambda data: pd.DataFrame(data).convert_dtypes(dtype_backend="pyarrow"),
        lambda data: pd.DataFrame(data, index=[5, 5, 1]).astype({"y": "float32"}),
        lambda data: pd.DataFrame(data).set_index(["g", "id"]),
        lambda data: [dict(zip(data, row, strict=True)) for row in zip(*data.values(), strict=True)],
        lambda data: pl.DataFrame(data, strict=False),
        lambda data: pl.DataFrame(data, strict=False).to_dict(),
        pa.table,
        lambda data: to_dataframe(read_table(data)),
    ],
)
def test_all_table_types_give_equal_columns(make_table):
    assert get_table_contents(read_table(make_table(COLUMNS))) == COLUMNS


def test_level_order(tmp_path):
    pd.DataFrame({"g": SCALE}).to_parquet(tmp_path / "a.parquet")
    enum = pl.DataFrame({"g": pl.Series(list(SCALE), dtype=pl.Enum(list(SCALE.categories)))})
    for source in ({"g": SCALE}, tmp_path / "a.parquet", enum, to_dataframe(read_table({"g": SCALE}))):
        column = read_table(source).columns["g"]
        assert (column.levels, column.has_explicit_order, column.ordered) == (
            ("low", "mid", "high"),
            True,
            True,
        )
    unordered = pl.DataFrame({"g": pl.Series(["b", "a"], dtype=pl.Categorical)})
    assert read_table(unordered).columns["g"].levels == ("a", "b")
    assert read_table({"g": ["10", "9", "1"]}).columns["g"].levels == ("1", "9", "10")


@pytest.mark.parametrize("make_table", [dict, pa.table, pl.DataFrame])
def test_long_ids_are_exact_with_missing_values(make_table):
    column = read_table(make_table({"id": [2**60, 2**60 + 1, None]})).columns["id"]
    assert get_column_labels(column) == [str(2**60), str(2**60 + 1), None]


@pytest.mark.parametrize(
    ("cells", "expected_text"),
    [
        (["4.1", "5.3", "absent"], "row 3 holds 'absent'"),
        ([4.1, "absent", 5], "row 2 holds 'absent'"),
        (["4.1", "5.3"], "numbers as text"),
        (["1", "NA", "3"], "row 2 is 'NA'"),
        (pd.date_range("2024-01-01", periods=2), "dates"),
        ([datetime.date(2024, 1, 1), None], "dates"),
        (pd.to_timedelta([1, 2], unit="D"), "times"),
        ([[1, 2], [3]], "list"),
        (np.array([1j, 2]), "complex"),
    ],
)
def test_ambiguous_column_reports_cause(cells, expected_text):
    column = read_table({"x": cells}).columns["x"]
    assert isinstance(column, AmbiguousColumn) and expected_text in column.cause


def test_options_convert_text():
    assert get_table_contents(read_table({"x": ["4,1", "5"]}, decimal=",")) == {"x": [4.1, 5]}
    assert get_table_contents(read_table({"x": [4.1, "absent"], "n": [-9, 2]}, na=["absent", -9])) == {
        "x": [4.1, None],
        "n": [None, 2],
    }


def test_dict_columns():
    data = {"a": range(2), "b": 5, "c": "x", "d": np.ma.array([1, 2], mask=[0, 1]), "e": [Decimal("1.5"), 2]}
    assert get_table_contents(read_table(data)) == {
        "a": [0, 1],
        "b": [5, 5],
        "c": ["x", "x"],
        "d": [1, None],
        "e": [1.5, 2],
    }


def test_table_is_independent_of_source_mutation():
    x = np.array([1.0, 2.0])
    table = read_table({"x": x})
    x[0] = 9
    assert get_table_contents(table) == {"x": [1, 2]}


@pytest.mark.parametrize(
    ("data", "expected_text"),
    [
        ({"a": [1, 2], "b": [1]}, "a has 2, b has 1"),
        ({"a": pd.Series([1, 2]), "b": pd.Series([1, 2], index=[1, 0])}, "different indexes"),
        ({"a": np.ones((2, 2))}, "single values"),
        ({}, "no columns"),
        (3, "type int"),
        (pl.DataFrame({"a": [1]}).lazy(), "collect"),
    ],
)
def test_invalid_data_is_rejected(data, expected_text):
    with pytest.raises(MixlangError, match=expected_text):
        read_table(data)


def test_workbook_is_read(tmp_path):
    book, path = openpyxl.Workbook(), tmp_path / "a.xlsx"
    day = datetime.date(2024, 1, 5)
    for row in [
        ["Results"],
        [],
        ["g", "y", "day", "z"],
        ["NA", 1.234, day, "#DIV/0!"],
        [],
        ["EU", "NA", day, 2],
    ]:
        book.active.append(row)
    book.create_sheet("empty")
    book.save(path)
    g, y, dates, z = read_table(path).columns.values()
    assert (get_column_labels(g), get_column_values(y)) == (["NA", "EU"], [1.234, None])
    assert "dates" in dates.cause and get_column_values(z) == [None, 2]
    book.create_sheet("more").append(["x"])
    book["more"].append([1])
    book.save(path)
    with pytest.raises(MixlangError, match=r"(?s)'Sheet', 'more'.*--sheet"):
        read_table(path)
    assert (
        get_table_contents(read_table(path, sheet="more"))
        == get_table_contents(read_table(path, sheet=3))
        == {"x": [1]}
    )


def test_spss_file_is_read(tmp_path):
    frame = pd.DataFrame({"g": [2.0, 1, 9], "likert": [1.0, 3, 5], "note": ["NA", "", "x"]})
    pyreadstat.write_sav(
        frame,
        str(tmp_path / "a.sav"),
        variable_value_labels={"g": {1: "low", 2: "high", 9: "refused"}, "likert": {1: "never", 5: "always"}},
        missing_ranges={"g": [9]},
        variable_measure={"g": "ordinal"},
    )
    table = read_table(tmp_path / "a.sav")
    assert get_table_contents(table) == {
        "g": ["high", "low", None],
        "likert": [1, 3, 5],
        "note": ["NA", None, "x"],
    }
    assert table.columns["g"].levels == ("low", "high") and table.columns["g"].ordered


def test_r_files_are_read(tmp_path):
    frame = pd.DataFrame({"g": pd.Categorical(["z", "NA"], ["z", "NA"]), "y": [1.5, 2]})
    rdata.write_rds(tmp_path / "a.rds", frame)
    rdata.write_rda(tmp_path / "a.rda", {"first": frame, "second": frame[["y"]]})
    assert read_table(tmp_path / "a.rds").columns["g"].levels == ("z", "NA")
    with pytest.raises(MixlangError, match=r"(?s)first, second.*--object"):
        read_table(tmp_path / "a.rda")
    assert get_table_contents(read_table(tmp_path / "a.rda", object="second")) == {"y": [1.5, 2]}


def test_r_classes_are_not_read_as_underlying_numbers(tmp_path):
    def classed(numbers, **attributes):
        vector = convert_python_to_r_object(numbers)
        vector.info.attributes = vector.info.object = True
        pairs = {
            k: v if isinstance(v, RObject) else convert_python_to_r_object(v) for k, v in attributes.items()
        }
        vector.attributes = build_r_list([(build_r_sym(name), value) for name, value in pairs.items()])
        return vector

    def build_r_sym(name):
        return ConverterFromPythonToR().convert_to_r_sym(name)

    codes = classed(np.array([1.0, 2]), names=np.array(["low", "high"]))
    data = convert_python_to_r_data(pd.DataFrame(dict.fromkeys(["day", "id", "g"], (1.0, 2.0))))
    data.object.value[:] = [
        classed(np.array([19000.0, 19001]), **{"class": "Date"}),
        classed(np.array([5, 2**60]).view(float), **{"class": "integer64"}),
        classed(np.array([2.0, 1]), labels=codes, **{"class": np.array(["haven_labelled", "double"])}),
    ]
    unparse_file(tmp_path / "a.rds", data)
    day, ids, g = read_table(tmp_path / "a.rds").columns.values()
    assert "dates" in day.cause and "2022-01-08" in day.cause
    assert (get_column_labels(ids), get_column_values(g), g.levels) == (
        ["5", str(2**60)],
        ["high", "low"],
        ("low", "high"),
    )


def test_book_r_file_equals_its_csv():
    from_r, from_text = (read_table(get_data_path(f"exp_data.{kind}")) for kind in ("rda", "csv"))
    assert get_table_contents(from_r) == get_table_contents(from_text)
    assert isinstance(from_r.columns["C_v"], CategoricalColumn) and from_r.columns["C_v"].has_explicit_order


@pytest.mark.parametrize("suffix", ["xlsx", "parquet", "rds", "sav", "dta"])
def test_corrupt_file_is_rejected(tmp_path, suffix):
    (tmp_path / f"a.{suffix}").write_text("a,b\n1,2\n")
    with pytest.raises(MixlangError, match="cannot be read as"):
        read_table(tmp_path / f"a.{suffix}")
